"""Columns whose dtype changes from batch to batch.

The chunks of one file do that: integers turn into floats at the first gap, and a chunk of nothing
but gaps has whichever dtype its reader likes. The groups move to a dtype that holds all batches.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops.data._plan import ColumnType

# No other dtype holds their values, and they hold no other's.
_APART = {tf.string, tf.uint64}


@dataclasses.dataclass(frozen=True)
class Seen:
    """What a column has held so far."""

    type: ColumnType
    has_values: bool = True
    largest_integer: int = 0

    def joined(self, other: Seen, name: Hashable) -> Seen:
        (ours, shape), (theirs, their_shape) = self.type, other.type
        largest = max(self.largest_integer, other.largest_integer)
        conflict = f"the column {name!r} holds {self.type} in one batch and {other.type} in another"
        if shape != their_shape:
            raise ValueError(conflict)
        if ours == theirs:
            dtype = ours
        elif _APART & {ours, theirs}:
            if self.has_values and other.has_values:
                raise TypeError(conflict)
            dtype = theirs if other.has_values else ours
        else:
            dtype = tf.float64 if ours.is_floating or theirs.is_floating else tf.int64
        if dtype.is_floating and largest > 2**53:
            raise TypeError(f"{conflict}, and floats would round {largest}")
        return Seen(ColumnType(dtype, shape), self.has_values or other.has_values, largest)


class PlainColumn(NamedTuple):
    """One column of a batch, as the kernel takes it."""

    values: tf.Tensor
    row_splits: tf.Tensor | None = None
    missing: tf.Tensor | None = None

    def seen(self, before: Seen | None) -> Seen:
        own = ColumnType(self.values.dtype, tuple(self.values.shape[1:]))
        is_settled = before is not None and before.has_values and before.type == own
        largest = 0
        if own.dtype == tf.int64 and self.values.shape.num_elements():
            numbers = np.asarray(memoryview(self.values))
            largest = max(int(numbers.max()), -int(numbers.min()))
        return Seen(own, is_settled or not self._is_all_gaps(), largest)

    def cast(self, dtype: tf.DType) -> PlainColumn:
        """`dtype` is one that the column's own was joined to."""
        values = self.values
        if values.dtype == dtype:
            return self
        if _APART & {values.dtype, dtype}:
            gaps = tf.ones(values.shape, tf.bool)
            return self._replace(values=tf.zeros(values.shape, dtype), missing=gaps)
        return self._replace(values=tf.cast(values, dtype))

    def with_gaps_in(self, rows: np.ndarray) -> PlainColumn:
        """Returns this column with gaps for all values of the rows that are marked."""
        if not rows.any():
            return self
        if self.row_splits is not None:
            rows = np.repeat(rows, np.diff(self.row_splits))
        gaps = rows.reshape(rows.shape + (1,) * (self.values.shape.rank - rows.ndim))
        gaps = np.broadcast_to(gaps, self.values.shape)
        if self.missing is not None:
            gaps = gaps | self.missing.numpy()
        return self._replace(missing=tf.constant(gaps))

    def _is_all_gaps(self) -> bool:
        if self.missing is not None:
            return bool(tf.reduce_all(self.missing))
        if self.values.dtype.is_floating:
            return bool(tf.reduce_all(tf.math.is_nan(self.values)))
        return self.values.shape.num_elements() == 0
