"""`tfco.rolling`."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Data, ops
from tf_custom_ops._groups._state import column_arguments
from tf_custom_ops._groups._timed_rows import Definition, Rows
from tf_custom_ops._groups._times import Amount, common_unit
from tf_custom_ops._groups.statistics import Input, Statistic
from tf_custom_ops._tables import Array, ColumnType, Text


def rolling(
    events: Data,
    by: str | Iterable[str],
    time: str,
    window: Amount | None,
    statistics: Mapping[str, Statistic],
    *,
    at: Data | None = None,
    at_time: str | None = None,
    lag: Amount = 0,
) -> Any:
    """Computes statistics of each key's recent past, as of each row. Eager only.

    A row that asks at `t` sees the events of its key with `t - lag - window <= time < t - lag`, so
    never a tie or the future. A row without a key or a time sees nothing and is seen by none.
    Neither table needs to be sorted. `RollingState` gives the same in a served model.

    Args:
      events: Any table that `aggregate` takes. The columns in use are held in memory.
      by: The name of the key column, or a list of any number.
      time: The column that says when each event became known: times or numbers.
      window: A duration for times, a number for numbers, or None for all the past.
      statistics: For each name, a `Count`, `Sum`, `Mean`, `Variance`, `Min`, `Max` or
        `List(column, last=n)` of `tfco.data`. A list is in order of time, ties in input order.
      at: The rows that ask, with the same key columns. By default the events themselves.
      at_time: The column of the times at which they ask. By default `time`.
      lag: How long before that time the window ends.

    Returns:
      The statistics of each asking row, in its order, as the kind of table that `aggregate` gives.
      A pandas frame keeps its index.

    >>> sales = {"shop": ["a", "a", "b", "a"], "day": [1, 2, 2, 4], "sold": [5, 7, 1, 9]}
    >>> tfco.rolling(sales, "shop", "day", 2, {"sold": tfco.data.Sum("sold")})
    {'sold': array([0, 5, 0, 7])}
    """
    definition = Definition(by, time, window, statistics, lag)
    if not tf.executing_eagerly():
        raise RuntimeError("tfco.rolling works only eagerly: in a graph, use tfco.RollingState")
    event_uses, asking_uses = definition.event_uses, definition.asking_uses(at_time)
    table = _tables.Table(events, "events")
    if at is not None and at is not events:
        [event_rows] = definition.read(table, event_uses)
        table = _tables.Table(at, "at")
        [asking] = definition.read(table, asking_uses)
        _match_keys(event_rows, asking)
    elif at_time in (None, time):
        [event_rows] = [asking] = definition.read(table, event_uses)
    else:
        event_rows, asking = definition.read(table, event_uses, asking_uses)
    results = _roll(definition, event_rows, asking, at_time or time)

    if table.frame is None:
        return {name: _tables.to_numpy(array) for name, array in results.items()}
    frame = _tables.to_frame(results, table.frame).to_native()
    if (index := nw.maybe_get_index(table.frame)) is not None:
        frame.index = index
    return frame


def _match_keys(events: Rows, asking: Rows) -> None:
    """Gives each key one dtype in both tables."""
    for key in asking.arrays:
        if events.types[key] == asking.types[key]:
            continue
        arrays = [rows.arrays[key] for rows in (events, asking)]
        ours, theirs = (ColumnType.of(array, array, types_may_differ=True) for array in arrays)
        if tf.uint64 in (dtypes := (ours.dtype, theirs.dtype)) and tf.string not in dtypes:
            arrays = [_as_unsigned(array) for array in arrays]
            ours = theirs = ColumnType(tf.uint64)
        try:
            joined = ours.joined(theirs, "")
        except TypeError:
            raise TypeError(
                f"the key {key.name!r} is {ours} in events, but {theirs} in at"
            ) from None
        for rows, array in zip((events, asking), arrays, strict=True):
            rows.arrays[key], rows.types[key] = joined.cast(array), joined


def _as_unsigned(keys: Array) -> Array:
    """Casts keys to uint64. A negative key becomes missing, since no uint64 equals it."""
    values = np.asarray(keys.values)
    return Array(values.astype(np.uint64), keys.missing).with_missing_rows(values < 0)


def _roll(definition: Definition, events: Rows, asking: Rows, at_time: str) -> dict[str, Array]:
    """Runs the kernel, and returns each statistic for the `asking` rows."""
    plan, requests = definition.plan, definition.plan.all_requests
    tick = common_unit([events.times, asking.times])
    scale, asking_scale = (rows.times.scale(tick) if tick else 1 for rows in (events, asking))
    types = events.types | {definition.event_uses[-1].input: ColumnType(events.times.dtype)}
    arguments = plan.arguments(types, requests)
    columns = [*events.arrays.values(), events.times.array]
    dtypes = [each.dtype for each in types.values()]
    if asking is not events:
        columns += [*asking.arrays.values(), asking.times.array]
        dtypes += [*(each.dtype for each in asking.types.values()), asking.times.dtype]
        arguments["column_names"] += [*plan.keys, at_time]
    del arguments["column_widths"]
    _, specs = plan.start(types)
    pairs = ([tf.int64, tf.int64] if spec.shape.rank else [spec.dtype, tf.bool] for spec in specs)
    outputs = ops.tfco_rolling(
        window=definition.window.in_ticks(tick or Fraction(1)),
        column_types=dtypes,
        output_types=[dtype for pair in pairs for dtype in pair],
        time_scale=scale,
        asking_scale=asking_scale,
        num_asking_columns=len(columns) - len(types),
        **arguments,
        **column_arguments(columns),
    )
    results = {}
    for name, request in zip(plan.statistics, requests, strict=True):
        first, second = (outputs.pop(0).numpy() for _ in range(2))
        if request.shape:
            results[name] = _lists(events, request.inputs["value"], first, second)
        else:
            results[name] = Array(first, _tables.if_any(second))
    return results


def _lists(events: Rows, column: Input, runs: np.ndarray, order: np.ndarray) -> Array:
    """Gathers each row's list. `runs` has its start and length in `order`, the events' indices."""
    starts, lengths = runs[::2], runs[1::2]
    items = events.arrays[column].take(order[_tables.concat_ranges(starts, lengths)]).values
    if isinstance(items, Text):  # Frames are written from offsets.
        strings = items.to_bytes() if items.size else []
        offsets = _tables.splits_of(np.fromiter(map(len, strings), np.int64, len(strings)))
        data = np.frombuffer(b"".join(strings), np.uint8)
        items = Text("offsets", (offsets, data), items.shape)
    return events.types[column].restore(Array(items, row_splits=_tables.splits_of(lengths)))


rolling.__module__ = "tf_custom_ops"
