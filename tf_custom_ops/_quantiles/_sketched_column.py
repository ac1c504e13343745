"""The sketch of one column of a table."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._quantiles._sketch import QuantileSketch
from tf_custom_ops._quantiles._summaries import Summaries
from tf_custom_ops._tables import ColumnType


class Rows(NamedTuple):
    label: str
    values: tf.Tensor
    weights: tf.Tensor | None


class SketchedColumn:
    """Feeds batches to a sketch, and widens it if their dtype drifts. It can be merged and pickled.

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

    def read(self, batch: _tables.Batch) -> Rows:
        """Checks the column, and changes nothing."""
        label, width = batch.columns[self._name].label, self.sketch.num_columns
        values, weights = batch.weighted_values(self._name)
        if (width or 1) > 1 and not batch.is_from_dataset:
            self._check_width(batch)
        if width and values.shape.rank in (0, 1):
            # One column, or rows that a dataset gave one by one and that now lie end to end.
            if weights is not None and weights.shape.num_elements() != 1:
                weights = tf.reshape(weights, [-1, width])
            values = tf.reshape(values, [-1, width])
        return Rows(label, values, weights)

    def add(self, rows: Rows) -> None:
        with _tables.naming(rows.label):
            self._widen(rows.values.dtype, rows.label)
            self.sketch.update(rows.values, rows.weights)

    def merge(self, sketch: QuantileSketch) -> None:
        label = _tables.describe("data", self._name)
        with _tables.naming(label):
            self._widen(sketch.dtype, label)
            self.sketch.merge(sketch if sketch.dtype == self.sketch.dtype else sketch._as_float64())

    def compact(self, *, keep_exact: bool = False) -> None:
        """With `keep_exact`, a column that still has all its values is left alone."""
        self.sketch._compact(keep_exact=keep_exact)

    def summaries(self) -> Summaries:
        """Eager only."""
        return self.sketch._summaries()

    def _widen(self, dtype: tf.DType, label: str) -> None:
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
