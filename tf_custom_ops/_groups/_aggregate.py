"""`tfco.aggregate`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Data
from tf_custom_ops._groups._plan import Plan
from tf_custom_ops._groups._state import Groups
from tf_custom_ops._groups.statistics import Request, Statistic

_FIRST_ROW = "(the first row of the group)"


@dataclass(eq=False)
class _FirstRow(Statistic):
    """The index of each group's first row."""

    def _requests(self) -> list[Request]:
        return [Request("first_row", {})]


def aggregate(
    table: Data, /, by: str | Iterable[str], *, verbose: bool = False, **results: Statistic
) -> Any:
    """Computes statistics for each group of a table's rows, in one pass. Eager only.

    Args:
      table: A dict of columns, a pandas, Polars or Arrow frame, a Parquet dataset, a lazy frame, a
        DuckDB relation, a batched `tf.data.Dataset` of dicts, or an iterable of tables.
      by: The name of the key column, or a list of any number. `[]` makes one group of all rows.
      verbose: Whether to show progress.
      **results: A statistic of `tfco.data` for each name.

    Returns:
      The keys and the results, with a row for each group, in ascending order of key and with
      missing keys last. A frame, also a lazy one, gives a frame of its own library, whose keys have
      their own dtypes. A Parquet dataset, a relation or another Arrow stream gives an Arrow table.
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
    frame, keys = source.frame, list(plan.keys)
    source.require(keys, "by")
    # A key that is taken from a row of the frame comes back just as it was, whatever its dtype.
    takes_keys = can_take_all = False
    if frame is not None and keys and source.is_in_memory:
        takes_keys, can_take_all = True, _tables.can_take_rows(frame, keys)
        plan = plan.with_statistic(_FIRST_ROW, _FirstRow())
    groups = Groups(plan, types_may_differ=source.types_may_differ)
    groups.read(source, verbose)
    key_arrays, statistics = groups.results(with_keys=not can_take_all)

    if frame is None:
        return {name: _tables.to_numpy(array) for name, array in (key_arrays | statistics).items()}
    if not keys:
        return _tables.to_frame(statistics, frame).to_native()
    if can_take_all:
        key_frame = nw.maybe_reset_index(frame[keys][statistics.pop(_FIRST_ROW).values])
    elif takes_keys:
        key_frame = _tables.take_keys(frame, key_arrays, statistics.pop(_FIRST_ROW).values)
    else:
        key_frame = _tables.keys_to_frame(key_arrays, frame)
    parts = [key_frame, _tables.to_frame(statistics, frame)] if statistics else [key_frame]
    return nw.concat(parts, how="horizontal").to_native()


aggregate.__module__ = "tf_custom_ops"
