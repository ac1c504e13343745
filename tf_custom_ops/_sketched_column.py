"""The sketch of one column of a table."""

from __future__ import annotations

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._sketch import QuantileSketch


class SketchedColumn:
    """Feeds batches to a sketch of the column's dtype. It can be merged and pickled.

    Where a later batch may have another dtype, as integers do in a chunk of a CSV file that has a
    gap, integers go to an int64 and a float64 sketch. One is dropped once it cannot hold a batch.

    Args:
      num_columns: The size of the last axis, to sketch each of its indices apart.
    """

    def __init__(
        self, name: _tables.Name, dtypes: list[tf.DType], epsilon: float, num_columns: int | None
    ) -> None:
        self._name, self._num_columns = name, num_columns
        self._sketches = [QuantileSketch(epsilon, dtype=d, num_columns=num_columns) for d in dtypes]

    @staticmethod
    def dtypes(table: _tables.Table, name: _tables.Name) -> list[tf.DType]:
        """Returns the dtypes that a column's sketch may need, the preferred one first."""
        column = table.columns[name]
        dtype = getattr(column.spec, "dtype", tf.variant)
        dtype = tf.int64 if dtype == tf.uint64 else _tables.exact_dtype(dtype, column.label)
        if table.has_fixed_dtypes:
            return [dtype]
        return [tf.float64] if dtype.is_floating else [tf.int64, tf.float64]

    @property
    def sketch(self) -> QuantileSketch:
        return self._sketches[0]

    def update(self, batch: _tables.Batch) -> None:
        values, weights = batch.weighted_values(self._name)
        if (self._num_columns or 1) > 1 and not batch.is_from_dataset:
            self._check_width(batch)
        if self._num_columns and values.shape.rank in (0, 1):
            # One column, or rows that a dataset gave one by one and that now lie end to end.
            if weights is not None and weights.shape.num_elements() != 1:
                weights = tf.reshape(weights, [-1, self._num_columns])
            values = tf.reshape(values, [-1, self._num_columns])
        if len(self._sketches) > 1 and values.dtype.is_floating:
            del self._sketches[0]
        with _tables.naming(_tables.describe(batch.label, self._name)):
            self.sketch.update(values, weights)
        if len(self._sketches) > 1:
            try:
                self._sketches[1].update(values, weights)
            except tf.errors.InvalidArgumentError:  # Float64 would round them.
                del self._sketches[1]

    def _check_width(self, batch: _tables.Batch) -> None:
        column = batch.numbers[self._name]
        if column.shape[-1:] != [self._num_columns]:
            raise ValueError(
                f"{_tables.describe(batch.label, self._name)} began with {self._num_columns} "
                f"columns, but has the shape {column.shape} from row {batch.first_row}"
            )

    def merge(self, other: SketchedColumn) -> None:
        theirs = {sketch.dtype: sketch for sketch in other._sketches}
        self._sketches = [sketch for sketch in self._sketches if sketch.dtype in theirs]
        if not self._sketches:
            label = _tables.describe("data", self._name)
            raise TypeError(f"{label} mixes floats with integers that float64 would round")
        for sketch in self._sketches:
            sketch.merge(theirs[sketch.dtype])
