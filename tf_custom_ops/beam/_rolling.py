"""Statistics of each key's recent past, over PCollections of tables."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Untyped, as_list, check_integer
from tf_custom_ops._groups import Amount, Definition, Statistic, Use, rolling

Piece = dict[_tables.Name, Untyped]  # The rows of one table that go to one part.


class Rolling(beam.PTransform):
    """`tfco.rolling` for a PCollection of tables, in each of Beam's windows.

    The input holds the events. They and the rows of `at` are split by key into parts, and a worker
    holds one part at a time. The result is a PCollection of tables, each a dict of NumPy arrays:
    some rows of `at` and their statistics. Rows come in no fixed order, and so do ties from several
    tables in a `List`.

    Args:
      by, time, window, statistics, at_time, lag: As in `tfco.rolling`.
      at: A PCollection of tables with the rows to compute statistics for. By default the events.
      columns: The columns of those rows to keep in the result. By default all.
      parts: The number of parts. Raise it until one fits in a worker's memory.

    >>> import apache_beam as beam
    >>> from tf_custom_ops.beam import Rolling
    >>> tables = [{"shop": ["a", "a"], "day": [1, 2], "sold": [5, 7]}]
    >>> recent = Rolling("shop", "day", 7, {"before": tfco.data.Sum("sold")}, columns="day")
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     _ = pipeline | beam.Create(tables) | recent | beam.Map(print)
    {'day': array([1, 2]), 'before': array([0, 5])}
    """

    def __init__(
        self,
        by: str | Iterable[str],
        time: str,
        window: Amount | None,
        statistics: Mapping[str, Statistic],
        *,
        at: beam.PCollection | None = None,
        at_time: str | None = None,
        lag: Amount = 0,
        columns: str | Iterable[str] | None = None,
        parts: int = 256,
    ) -> None:
        super().__init__()
        if not isinstance(at, beam.PCollection | None):
            raise TypeError(f"at must be a PCollection of tables, got {type(at).__name__}")
        definition = Definition(by, time, window, statistics, lag)
        self._at = at
        self._job = _Job(
            {
                "by": list(definition.plan.keys),
                "time": time,
                "window": window,
                "statistics": dict(statistics),
                "at_time": at_time,
                "lag": lag,
            },
            definition.event_uses,
            definition.asking_uses(at_time),
            None if columns is None else as_list(columns),
            check_integer(parts, "parts", 1, 2**20),
        )

    def expand(self, events: beam.PCollection) -> beam.PCollection:
        if events.windowing.windowfn.is_merging():
            raise ValueError(
                f"Rolling cannot merge windows for each key, as "
                f"{type(events.windowing.windowfn).__name__} needs: use fixed or sliding windows"
            )
        at = events if self._at is None else self._at
        pieces = {
            "events": events | "SplitEvents" >> beam.FlatMap(_split, self._job, is_at=False),
            "at": at | "SplitRows" >> beam.FlatMap(_split, self._job, is_at=True),
        }
        parts = pieces | "ByPart" >> beam.CoGroupByKey() | beam.Values()
        return parts | "Roll" >> beam.FlatMap(_roll, self._job)


class _Job(NamedTuple):
    """The checked arguments of `Rolling`, which are sent to the workers."""

    arguments: dict[str, Untyped]  # Of `rolling`.
    event_uses: list[Use]
    at_uses: list[Use]
    columns: list[_tables.Name] | None
    parts: int


class _KeyKind(NamedTuple):
    """Whether a table's key is text. All go to part 0, since 1 and "1" would never meet."""

    name: _tables.Name
    is_text: bool


def _split(element: Untyped, job: _Job, *, is_at: bool) -> Iterator[Untyped]:
    """Partitions a table of events, or of `at`, by key. Yields (part, `Piece` or `_KeyKind`)."""
    table = _tables.Table(element, "a table of the PCollection")
    if table.is_weighted:
        raise TypeError("Rolling takes weights from a column, not from a tuple's third part")
    uses = job.at_uses if is_at else job.event_uses
    for use in uses:
        table.require([use.input.name], use.user)
    kept = (table.names if job.columns is None else job.columns) if is_at else []
    table.require(kept, "columns")
    for name in set(kept) & set(job.arguments["statistics"]):
        raise ValueError(f"the result {name!r} has the name of a column: give it another")
    for batch in table.batches([*kept, *(use.input.name for use in uses)]):
        batch.require_equal_lengths(batch.columns)
        if not batch.num_rows:
            continue
        hashes = np.zeros(batch.num_rows, np.uint64)
        for name in job.arguments["by"]:
            keys = batch.columns[name].without_unit_axis().read(_tables.conversions.as_keys)
            hashes = (hashes + _stable_hashes(keys)) * np.uint64(0x9E3779B97F4A7C15)
            if not batch.columns[name].is_all_null:
                yield 0, _KeyKind(name, keys.is_text)
        parts = (hashes >> np.uint64(32)) * np.uint64(job.parts) >> np.uint64(32)
        order = np.argsort(parts, kind="stable")
        columns = {name: _take(column, order) for name, column in batch.columns.items()}
        found, starts, counts = np.unique(parts[order], return_index=True, return_counts=True)
        for part, start, end in zip(found.tolist(), starts, starts + counts, strict=True):
            yield part, {name: column[start:end] for name, column in columns.items()}


def _stable_hashes(keys: _tables.Array) -> np.ndarray:
    """Returns numbers that are the same for equal keys, in every process and for every dtype."""
    values = keys.values
    if keys.is_text:
        values = tf.strings.to_hash_bucket_fast(keys.strings(), 2**62).numpy()
    numbers = np.asarray(values).astype(np.uint64)
    if keys.missing is not None:  # Missing keys match nothing, so any part will do.
        numbers[keys.missing] = np.flatnonzero(keys.missing)
    return numbers


def _take(column: _tables.Column, rows: np.ndarray) -> Untyped:
    """Gathers rows. A tensor stays a tensor: its integers may be times, and "" is null in it."""
    if isinstance(column.tensor, tf.Tensor):
        return tf.gather(column.tensor, rows)
    array = column.array
    if array.missing is not None and array.row_splits is None and array.values.dtype.kind in "biu":
        return np.ma.masked_array(array.values, array.missing)[rows]  # So that they stay integers.
    return _tables.to_numpy(array)[rows]


def _as_numpy(column: Untyped) -> np.ndarray:
    if type(column) is np.ndarray:
        return column
    return _tables.to_numpy(_tables.Column(column, "a column").array)


def _roll(part: Mapping[str, Iterable[Piece | _KeyKind]], job: _Job) -> Iterator[Untyped]:
    """Runs `rolling` on one part, and yields a table for each of its pieces of `at`."""
    given = {side: list(pieces) for side, pieces in part.items()}
    kinds = {each for side in given.values() for each in side if isinstance(each, _KeyKind)}
    for name, is_text in kinds:
        if (name, not is_text) in kinds:
            raise TypeError(f"the key {name!r} holds strings in one table and numbers in another")
    events, at = ([p for p in given[side] if isinstance(p, dict)] for side in ("events", "at"))
    if not at:
        return
    no_events = {use.input.name: np.empty(0) for use in job.event_uses}
    results, start = rolling(events or no_events, at=at, **job.arguments), 0
    for piece in at:
        end = start + len(piece[job.at_uses[-1].input.name])
        names = piece if job.columns is None else job.columns
        kept = {n: _as_numpy(piece[n]) for n in names}
        yield kept | {name: result[start:end] for name, result in results.items()}
        start = end
