"""Statistics by group over a PCollection of tables."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

from tf_custom_ops import _tables
from tf_custom_ops._groups import Groups, Part, _results
from tf_custom_ops.data._plan import Plan
from tf_custom_ops.data._statistics import Statistic

# Groups are dealt by key into this many parts, and a worker merges one part at a time.
_PARTS = 1024
# A worker passes its groups on after this many rows, so that it never holds more groups.
_MAX_HELD_ROWS = 2**22


class Aggregate(beam.PTransform):
    """Turns a PCollection of tables into one dict for each group, in each window.

    Workers exchange partial states and merge them by key, so none holds every group. A dict has
    the group's keys and results as Python values, with None for a missing key. Groups come in no
    fixed order, and so do the values of a `List` without `order_by`.

    Args:
      by: The name of the key column, or a list of any number.
      **results: A statistic of `tfco.data` for each name.

    >>> import apache_beam as beam
    >>> from tf_custom_ops.beam import Aggregate
    >>> tables = [{"carrier": ["UA", "UA"], "delay": [4, 12]}, {"carrier": ["UA"], "delay": [2]}]
    >>> delays = Aggregate("carrier", delay=tfco.data.Mean("delay"))
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     _ = pipeline | beam.Create(tables) | delays | beam.Map(print)
    {'carrier': 'UA', 'delay': 6.0}
    """

    def __init__(self, /, by: str | Iterable[str], **results: Statistic) -> None:
        super().__init__()
        self._plan = Plan(by, results)

    def expand(self, tables: beam.PCollection) -> beam.PCollection:
        return (
            tables
            | "Partial" >> beam.ParDo(_AggregateBundle(self._plan))
            | "ByPart" >> beam.GroupByKey()
            | beam.Values()
            | "Merge" >> beam.FlatMap(_merge, self._plan)
        )


class _Partial(NamedTuple):
    part: Part
    forms: dict[str, str]


class _Held:
    """What a worker has read of one window."""

    def __init__(self, plan: Plan, timestamp: Any) -> None:
        self.groups = Groups(plan.keys, plan.results)
        self.forms: dict[str, str] = {}
        self.timestamp = timestamp


class _AggregateBundle(beam.DoFn):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def start_bundle(self) -> None:
        self._held: dict[Any, _Held] = {}
        self._held_rows = 0

    def process(
        self,
        element: Any,
        window: Any = beam.DoFn.WindowParam,
        timestamp: Any = beam.DoFn.TimestampParam,
    ) -> Iterator[Any]:
        table = _tables.Table(element, "a table of the PCollection")
        if table.is_weighted:
            raise TypeError("Aggregate takes weights from a column, not from a tuple's third part")
        for batch in Groups(self._plan.keys, self._plan.results).batches(table):
            if window not in self._held:
                self._held[window] = _Held(self._plan, timestamp)
            held = self._held[window]
            held.forms |= _results.forms_of(table, self._plan)
            self._held_rows += held.groups.add(batch)
            if self._held_rows >= _MAX_HELD_ROWS:
                yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        for window, held in self._held.items():
            for index, part in held.groups.split(_PARTS).items():
                yield WindowedValue((index, _Partial(part, held.forms)), held.timestamp, [window])
        self.start_bundle()


def _merge(partials: Iterable[_Partial], plan: Plan) -> Iterator[dict[str, Any]]:
    groups = Groups(plan.keys, plan.results)
    forms: dict[str, str] = {}
    for partial in partials:
        groups.merge(partial.part)
        forms |= partial.forms
    keys, statistics = groups.results()
    columns = {
        name: _results.as_python(result, forms.get(name))
        for name, result in (keys | statistics).items()
    }
    for row in zip(*columns.values(), strict=True):
        yield dict(zip(columns, row, strict=True))
