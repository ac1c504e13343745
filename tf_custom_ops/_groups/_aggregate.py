"""`tfco.aggregate`."""

from collections.abc import Iterable
from typing import Any

import narwhals.stable.v2 as nw
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._groups import _results
from tf_custom_ops._groups._state import Groups
from tf_custom_ops.data._plan import Plan
from tf_custom_ops.data._statistics import Min, Statistic

_FIRST_ROW = "(the first row of the group)"


def aggregate(
    table: Any, /, by: str | Iterable[str], *, verbose: bool = False, **results: Statistic
) -> Any:
    """Computes statistics for each group of a table's rows, in one pass. Eager only.

    Args:
      table: A dict of columns, a pandas, Polars or Arrow frame, a batched dataset of dicts, or an
        iterator of tables.
      by: The name of the key column, or a list of any number. `[]` makes one group of all rows.
      verbose: Whether to show progress.
      **results: A statistic of `tfco.data` for each name.

    Returns:
      The keys and the results, with a row for each group, in ascending order of key and with
      missing keys last. A frame gives a frame of its own kind, whose keys have their own dtypes.
      Anything else gives a dict of NumPy arrays, with `str` for strings unless they were bytes.

    >>> flights = {"carrier": ["UA", "AA", "UA"], "delay": [4.0, -2.0, 12.0]}
    >>> tfco.aggregate(flights, by="carrier", delay=tfco.data.Mean("delay"))
    {'carrier': array(['AA', 'UA'], dtype=object), 'delay': array([-2.,  8.])}
    """
    if not isinstance(verbose, int):
        raise TypeError(f"verbose must be a bool, so no result can have that name, got {verbose!r}")
    plan = Plan(by, results)
    if not tf.executing_eagerly():
        raise RuntimeError("tfco.aggregate works only eagerly: in a graph, use tfco.data.aggregate")
    source = _tables.Table(table, "table")
    if (frame := _tables.as_frame(table, "table")) is not None:
        return _aggregate_frame(frame, source, plan, verbose)
    groups = Groups(plan.keys, results, source.is_weighted)
    groups.read(source, verbose)
    keys, statistics = groups.results()
    forms = _results.forms_of(source, plan)
    return {name: _results.key_column(key, forms.get(name)) for name, key in keys.items()} | {
        name: _results.statistic_column(result, forms.get(name))
        for name, result in statistics.items()
    }


def _aggregate_frame(
    frame: nw.DataFrame[Any], source: _tables.Table, plan: Plan, verbose: bool
) -> Any:
    """Takes each group's key from a row of the frame, so that every dtype comes back as it was."""
    batches = Groups(plan.keys, plan.results).batches(source, verbose)
    first_rows = {_FIRST_ROW: Min(_FIRST_ROW)} if plan.keys else {}
    groups = Groups(plan.keys, plan.results | first_rows)
    row_dtype = tf.int32 if len(frame) < 2**31 else tf.int64
    for batch in batches:
        if plan.keys:
            end = batch.first_row + batch.keys[plan.keys[0]].values.shape[0]
            batch.numbers[_FIRST_ROW] = tf.range(batch.first_row, end, dtype=row_dtype)
        groups.add(batch)
    statistics = groups.results()[1]
    rows = statistics.pop(_FIRST_ROW, None)
    forms, backend = _results.forms_of(source, plan), frame.implementation
    columns = [
        _results.as_series(name, result, forms.get(name), backend)
        for name, result in statistics.items()
    ]
    if not plan.keys:
        return nw.from_dict({column.name: column for column in columns}).to_native()
    return nw.maybe_reset_index(frame[plan.keys][rows]).with_columns(*columns).to_native()
