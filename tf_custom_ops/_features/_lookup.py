"""Finds the list of learned numbers that each value goes by."""

import abc
import functools

import numpy as np
import tensorflow as tf

from tf_custom_ops._features._feature import Tensors
from tf_custom_ops._quantiles import count_passed, count_passed_in_rows, take


class Lookup(abc.ABC):
    """The list of each value is `table(name)[start : start + length]`, once they are broadcast."""

    starts: tf.Tensor
    lengths: tf.Tensor

    def __init__(self, tensors: Tensors, max_length: int) -> None:
        self._tensors, self._max_length = tensors, max_length

    def table(self, name: str) -> tf.Tensor:
        return self._tensors[name]

    def count_passed(self, values: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        return count_passed(values, table, self.starts, self.lengths, self._max_length)

    def at(self, table: tf.Tensor, index: tf.Tensor | int) -> tf.Tensor:
        """Returns an entry of each list: the nearest that it has, and anything if it is empty."""
        index = tf.minimum(self.lengths - 1, index)
        return take(table, self.starts + tf.maximum(index, 0))

    @abc.abstractmethod
    def float_dtype(self, values: tf.Tensor) -> tf.DType:
        """The dtype to compute in."""

    def as_floats(self, values: tf.Tensor) -> tf.Tensor:
        """A value without a list has nothing to go by, so it becomes a gap.

        tf2onnx turns a `tf.where` into products unless it tests `is_nan` or has a constant NaN, so
        no other in a mapper may see NaN or infinity.
        """
        dtype = self.float_dtype(values)
        zero, nan = tf.constant(-0.0, dtype), tf.constant(np.nan, dtype)
        return tf.cast(values, dtype) + tf.where(self.lengths > 0, zero, nan)


class RowLookup(Lookup):
    """Each table is a matrix with a row for each list. NaN fills the rows of the first table."""

    def __init__(
        self,
        tensors: Tensors,
        shape: tuple[int, int],
        first_table: str,
        rows: tf.Tensor | np.ndarray,
    ) -> None:
        super().__init__(tensors, shape[1])
        self._num_rows, self._first_table, self.rows = shape[0], first_table, rows

    @functools.cached_property
    def starts(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.rows * self._max_length, tf.int32)

    @functools.cached_property
    def lengths(self) -> tf.Tensor:
        is_used = ~tf.math.is_nan(self._tensors[self._first_table])
        return tf.gather(tf.reduce_sum(tf.cast(is_used, tf.int32), axis=1), self.rows)

    def table(self, name: str) -> tf.Tensor:
        matrix = self._tensors[name]
        return tf.reshape(matrix, [-1]) if self._max_length else tf.zeros([1], matrix.dtype)

    def matrix(self, name: str) -> tf.Tensor:
        """Returns the rows in use, in their order. Eager only."""
        matrix, rows = self._tensors[name], np.asarray(self.rows).ravel()
        is_whole = rows.tolist() == list(range(self._num_rows))
        return matrix if is_whole else tf.gather(matrix, rows)

    def count_passed(self, values: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        if not self._max_length:
            return super().count_passed(values, table)
        matrix = tf.reshape(table, [-1, self._max_length])
        count = count_passed_in_rows(values, matrix, tf.convert_to_tensor(self.rows))
        return count if values.dtype.is_floating else tf.minimum(count, self.lengths)

    def float_dtype(self, values: tf.Tensor) -> tf.DType:
        return tf.float32 if values.dtype == tf.float32 else tf.float64  # TFLite has no float64.


class KeyedLookup(Lookup):
    """The lists lie end to end in the tables.

    "starts" and "lengths" have a row for each list of the layout, and a column for each key's
    number. A key without a list of its own points at that of all rows, which has the number 0.
    """

    def __init__(
        self, tensors: Tensors, max_length: int, lists: tf.Tensor | np.ndarray, groups: tf.Tensor
    ) -> None:
        super().__init__(tensors, max_length)
        starts, lengths = tensors["starts"], tensors["lengths"]
        shape = tf.shape(starts, tf.int64)
        # Before anything is learned there is one empty list, which stands for all.
        cells = tf.minimum(tf.cast(lists, tf.int64), shape[0] - 1) * shape[1] + groups
        self.starts = take(tf.reshape(starts, [-1]), cells)
        self.lengths = take(tf.reshape(lengths, [-1]), cells)

    def float_dtype(self, values: tf.Tensor) -> tf.DType:
        return tf.float64
