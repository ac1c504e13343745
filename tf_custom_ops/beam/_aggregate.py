"""Statistics by group over a PCollection of tables."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.transforms.window import BoundedWindow, TimestampCombiner, TimestampedValue
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from tf_custom_ops import _tables
from tf_custom_ops._base import Untyped
from tf_custom_ops._groups import Groups, Max, Min, Part, Plan, Statistic

# Groups are partitioned by key into this many parts, and a worker merges one part at a time.
_PARTS = 1024
# A worker emits its groups after this many rows, which bounds the groups that it holds.
_MAX_HELD_ROWS = 2**22

# An added column with each table's timestamp, and the statistic that picks a group's from it.
_TIME = "(the time of the table)"
_PICK_TIME = {
    TimestampCombiner.OUTPUT_AT_EARLIEST: Min(_TIME),
    TimestampCombiner.OUTPUT_AT_EARLIEST_TRANSFORMED: Min(_TIME),
    TimestampCombiner.OUTPUT_AT_LATEST: Max(_TIME),
}


class Aggregate(beam.PTransform):
    """Turns a PCollection of tables into one dict for each group, in each window.

    Workers exchange partial states and merge them by key, so none holds every group. A dict has
    the group's keys and results as Python values, with None for a missing key. Groups come in no
    fixed order, and so do the values of a `List` without `order_by`. Windows that merge, such as
    sessions, are refused unless `by` is empty.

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
        plan, windowing = self._plan, tables.windowing
        if plan.keys and windowing.windowfn.is_merging():
            raise ValueError(
                f"Aggregate by {list(plan.keys)} cannot merge windows for each key, as "
                f"{type(windowing.windowfn).__name__} needs: use fixed or sliding windows"
            )
        if windowing.timestamp_combiner in _PICK_TIME:
            plan = plan.with_statistic(_TIME, _PICK_TIME[windowing.timestamp_combiner])
        return (
            tables
            | "Partial" >> beam.ParDo(_AggregateBundle(plan))
            | "ByPart" >> beam.GroupByKey()
            | beam.Values()
            | "Merge" >> beam.FlatMap(_merge, plan)
        )


class _Categories(dict[_tables.Name, list[object]]):
    """The categories of each `order_by` column. Rows sort by their codes, so tables must agree."""

    def add(self, name: _tables.Name, categories: list[object]) -> None:
        shorter, longer = sorted([self.get(name, []), categories], key=len)
        if shorter != longer[: len(shorter)]:
            raise ValueError(
                f"the column {name!r} is ordered, but its tables differ in their categories, such "
                f"as {shorter!r:.80} and {longer!r:.80}: give them all the same"
            )
        self[name] = longer


class _Partial(NamedTuple):
    """A worker's partial aggregate of one window."""

    groups: Groups
    timestamp: Timestamp
    categories: _Categories


class _NoRows(NamedTuple):
    """The aggregate of an empty table. Its dtypes are arbitrary, so it is used only if alone."""

    part: Part


class _AggregateBundle(beam.DoFn):
    """Aggregates a bundle's tables by window, and emits (index, part) pairs for `_merge`."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan

    def start_bundle(self) -> None:
        # By window, and by whether the tables had rows.
        self._partials: dict[tuple[BoundedWindow, bool], _Partial] = {}
        self._held_rows = 0

    def process(
        self,
        element: Untyped,
        window: BoundedWindow = beam.DoFn.WindowParam,
        timestamp: Timestamp = beam.DoFn.TimestampParam,
    ) -> Iterator[Untyped]:
        table = _tables.Table(element, "a table of the PCollection")
        if table.is_weighted:
            raise TypeError("Aggregate takes weights from a column, not from a tuple's third part")
        uses = [use for use in self._plan.uses if use.input.name != _TIME]
        for use in uses:
            table.require([use.input.name], use.user)
        order_columns = [
            use.input.name for use in uses if use.input.conversion is _tables.conversions.as_order
        ]
        for batch in table.batches([use.input.name for use in uses]):
            if _TIME in self._plan.statistics:
                times = _tables.Column(np.full(batch.num_rows, timestamp.micros), _TIME)
                batch = dataclasses.replace(batch, columns=batch.columns | {_TIME: times})
            place = window, batch.num_rows > 0
            if place not in self._partials or not batch.num_rows:
                self._partials[place] = _Partial(Groups(self._plan), timestamp, _Categories())
            partial = self._partials[place]
            partial.groups.add(batch)
            for name in order_columns if batch.num_rows else ():
                partial.categories.add(name, batch.columns[name].ranked_categories)
            self._held_rows += batch.num_rows
            if self._held_rows >= _MAX_HELD_ROWS:
                yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Untyped]:
        for (window, has_rows), (groups, timestamp, categories) in self._partials.items():
            if any(categories.values()):
                yield WindowedValue((0, categories), timestamp, [window])
            groups.compact(keep_exact=True)
            for index, part in groups.split(_PARTS).items():
                yield WindowedValue(
                    (index, part if has_rows else _NoRows(part)), timestamp, [window]
                )
        self.start_bundle()


def _merge(parts: Iterable[Part | _NoRows | _Categories], plan: Plan) -> Iterator[Untyped]:
    """Merges the parts of one index, and yields a dict for each of their groups."""
    groups, of_no_rows, categories = Groups(plan), None, _Categories()
    for part in parts:
        if isinstance(part, _NoRows):
            of_no_rows = part.part
        elif isinstance(part, _Categories):
            for name, listed in part.items():
                categories.add(name, listed)
        else:
            groups.merge(part)
    if groups.is_empty and of_no_rows is not None:
        groups.merge(of_no_rows)
    keys, statistics = groups.results()
    columns = {name: _tables.to_python(array) for name, array in (keys | statistics).items()}
    for row in zip(*columns.values(), strict=True):
        group = dict(zip(columns, row, strict=True))
        micros = group.pop(_TIME, None)
        yield group if micros is None else TimestampedValue(group, Timestamp(micros=micros))
