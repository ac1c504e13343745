"""`tfco.quantiles`, and the sketch of one of a table's columns."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf
from numpy.typing import ArrayLike

from tf_custom_ops import _tables
from tf_custom_ops._base import Data, Names, Weights, check_epsilon, check_names
from tf_custom_ops._quantiles._sketch import QuantileSketch, check_fractions
from tf_custom_ops._quantiles._summaries import Summaries
from tf_custom_ops._tables import ColumnType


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
      weighted: True if pairs are (values, weights). Otherwise they are (features, labels).
      columns: The columns of a table to use. By default all that hold numbers, but the weights.
      verbose: Whether to show a progress bar.

    Returns:
      A float32, float64 or int64 tensor, as the data is, or a dict of them for a table.
    """
    if not tf.is_tensor(fractions):
        fractions = check_fractions(fractions)
    epsilon = check_epsilon(epsilon)
    table = _tables.Table(data, weights=weights, weighted=weighted)
    names = table.pick_numbers(None if columns is None else check_names(columns, "columns"))
    if per_column:
        table.look_ahead(names)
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
        with _tables.prefix_errors(table.columns[name].label):
            results[name] = column.sketch.quantiles(fractions)
    return _tables.nest(results)


quantiles.__module__ = "tf_custom_ops"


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
    # A dataset's vector of fixed size is one row, unless `batch` made it.
    has_only_rows = shape.rank == 1 and table.dataset is not None
    has_only_rows = has_only_rows and (shape[0] is None or _tables.is_batched(table.dataset))
    is_flat = shape.rank == 0 or has_only_rows or (shape.rank == 1 and table.dataset is None)
    if name is not _tables.WHOLE and is_flat:
        return None
    size = shape[-1] if shape.rank and not has_only_rows else None
    if shape.rank == 1 and table.dataset is None:
        size = size or column.num_rows
    if not size or isinstance(column.spec, tf.SparseTensorSpec):
        raise ValueError(
            f"per_column needs a dense last axis of known size; {column.label} is {shape}"
        )
    return size


class CheckedBatch(NamedTuple):
    """One column of a batch, as `SketchedColumn.read` gives it."""

    label: str
    values: tf.Tensor
    weights: tf.Tensor | None


class SketchedColumn:
    """Feeds batches to a sketch, and widens it if their dtypes differ. Mergeable and picklable.

    Args:
      dtype: The dtype that the sketch starts with, or None for that of the first batch.
      num_columns: The size of the last axis, to sketch each of its indices apart.
    """

    def __init__(
        self, name: _tables.Name, dtype: tf.DType | None, epsilon: float, num_columns: int | None
    ) -> None:
        self._name = name
        self._is_dtype_open = dtype is None
        self.sketch = QuantileSketch(epsilon, dtype=dtype or tf.float64, num_columns=num_columns)

    def update(self, batch: _tables.Batch) -> None:
        self.add(self.read(batch))

    def read(self, batch: _tables.Batch) -> CheckedBatch:
        """Checks the column and changes nothing, so that a caller can check all before it adds."""
        label, width = batch.columns[self._name].label, self.sketch.num_columns
        values, weights = batch.weighted_values(self._name)
        if (width or 1) > 1 and not batch.is_from_dataset:
            self._check_width(batch)
        if width and values.shape.rank in (0, 1):
            # One column, or rows that a dataset gave one by one and that now lie end to end.
            if weights is not None and weights.shape.num_elements() != 1:
                weights = tf.reshape(weights, [-1, width])
            values = tf.reshape(values, [-1, width])
        return CheckedBatch(label, values, weights)

    def add(self, rows: CheckedBatch) -> None:
        with _tables.prefix_errors(rows.label):
            self._widen(rows.values.dtype, rows.label)
            self.sketch.update(rows.values, rows.weights)

    def merge(self, sketch: QuantileSketch) -> None:
        label = _tables.describe("data", self._name)
        with _tables.prefix_errors(label):
            self._widen(sketch.dtype, label)
            self.sketch.merge(sketch if sketch.dtype == self.sketch.dtype else sketch._as_float64())

    def compact(self, *, keep_exact: bool = False) -> None:
        """Compacts the sketch. `keep_exact` spares the columns that are still exact."""
        self.sketch._compact(keep_exact=keep_exact)

    def summaries(self) -> Summaries:
        """Returns a summary for each column of the sketch. Eager only."""
        return self.sketch._summaries()

    def _widen(self, dtype: tf.DType, label: str) -> None:
        """Changes the sketch to a dtype that also holds `dtype`, if its own does not."""
        sketch, own = self.sketch, ColumnType(self.sketch.dtype)
        if dtype != own.dtype and self._is_dtype_open:
            self.sketch = QuantileSketch(
                sketch.epsilon, dtype=dtype, num_columns=sketch.num_columns
            )
        elif dtype != own.dtype and own.joined(ColumnType(dtype), label) != own:
            self.sketch = sketch._as_float64()
        self._is_dtype_open = False

    def _check_width(self, batch: _tables.Batch) -> None:
        column = batch.columns[self._name]
        shape = column.numbers().shape
        if shape[-1:] != [self.sketch.num_columns]:
            raise ValueError(
                f"{column.label} began with {self.sketch.num_columns} columns, "
                f"but has the shape {shape} from row {batch.first_row}"
            )
