"""`tfco.quantiles`."""

from typing import Any

import tensorflow as tf
from numpy.typing import ArrayLike

from tf_custom_ops import _arguments, _tables
from tf_custom_ops._sketched_column import SketchedColumn
from tf_custom_ops._typing import Data, Names, Weights
from tf_custom_ops._warnings import warn


@tf.autograph.experimental.do_not_convert
def quantiles(
    data: Data,
    fractions: ArrayLike,
    epsilon: float = 0.01,
    *,
    weights: Weights | None = None,
    per_column: bool = False,
    weighted: bool | None = None,
    columns: Names | None = None,
    verbose: bool = False,
) -> Any:
    """Returns quantiles of `data` within a rank error of `epsilon`, reading it once.

    >>> medians = tfco.quantiles({"delay": [4, None, 30, 10], "city": list("abcd")}, 0.5)
    >>> float(medians["delay"])
    10.0

    Args:
      data: Numbers or a table, such as a dict of columns, a frame or a Parquet dataset. Or a finite
        `tf.data.Dataset` or another iterable of either.
      fractions: Numbers in [0, 1], of any shape.
      epsilon: See `QuantileSketch`.
      weights: The name of the column that holds them or, for data in memory, numbers as
        `QuantileSketch.update` takes them.
      per_column: Whether each index of the last axis gets its own quantiles, as the first axis of
        the result. By default all values are pooled, as in `np.quantile`. The columns of a table
        are never pooled.
      weighted: For batches that are pairs, True if they are (values, weights) and False if they are
        (features, labels). Left out, they are read as weights, with a warning.
      columns: The columns of a table to use. By default all that hold numbers, but the weights.
      verbose: Whether to show a progress bar.

    Returns:
      A float32, float64 or int64 tensor, as the data is, or a dict of them for a table.
    """
    if not tf.is_tensor(fractions):
        fractions = _arguments.check_fractions(fractions)
    epsilon = _arguments.check_epsilon(epsilon)
    table = _tables.Table(data, weights=weights, weighted=weighted, pairs="weights")
    names = table.pick_numbers(
        None if columns is None else _arguments.check_names(columns, "columns")
    )
    sketched = {
        name: SketchedColumn(
            name,
            _first_dtype(table, name),
            epsilon,
            _count_columns(table, name) if per_column else None,
        )
        for name in names
    }

    def add(batch: _tables.Batch) -> None:
        for column in sketched.values():
            column.update(batch)

    table.for_each(add, names, verbose=verbose)
    results = {}
    for name, column in sketched.items():
        with _tables.naming(table.columns[name].label):
            results[name] = column.sketch.quantiles(fractions)
    return _tables.nest(results)


def _first_dtype(table: _tables.Table, name: _tables.Name) -> tf.DType | None:
    """Returns the dtype that the column's sketch starts with, or None to take the first batch's."""
    column = table.columns[name]
    if not tf.executing_eagerly():
        dtype = getattr(column.spec, "dtype", tf.variant)
        return tf.int64 if dtype == tf.uint64 else _tables.exact_dtype(dtype, column.label)
    return tf.float64 if table.is_iterable and column.spec.dtype.is_floating else None


def _count_columns(table: _tables.Table, name: _tables.Name) -> int | None:
    """Returns the size of a column's last axis, or None if that is the axis of a table's rows."""
    column = table.columns[name]
    shape = column.spec.shape
    if name is not _tables.WHOLE and shape.rank in (0, 1):
        if table.dataset is None or shape.rank == 0 or shape[0] is None:
            return None
        warn(
            f"{column.label} has the fixed shape {shape}, so it is read as one row of {shape[0]} "
            "columns. If it is a batch, leave per_column out"
        )
    size = shape[-1] if shape.rank else None
    if shape.rank == 1 and table.dataset is None:
        size = size or column.num_rows
    if not size or isinstance(column.spec, tf.SparseTensorSpec):
        raise ValueError(
            f"per_column needs a dense last axis of known size; {column.label} is {shape}"
        )
    return size
