"""Encodes bins as Keras's `Discretization` does."""

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import AnyTensor, Shape

MODES = ("int", "one_hot", "multi_hot", "count")


def keeps_last_axis(shape: Shape, mode: str, in_table: bool) -> bool:
    """A vector holds the values of one row, as in Keras, unless it is a column of a table."""
    if mode == "one_hot":
        return len(shape) < 2 or shape[-1] != 1
    return not shape or (in_table and len(shape) == 1)


def encode(bins: AnyTensor, mode: str, depth: int, dtype: str, keeps_last: bool) -> AnyTensor:
    if mode == "int":
        return bins if bins.dtype.name == dtype else tf.cast(bins, dtype)
    if mode == "one_hot":
        if isinstance(bins, tf.SparseTensor):
            indices = tf.concat([bins.indices, tf.cast(bins.values, tf.int64)[:, None]], axis=1)
            shape = tf.concat([bins.dense_shape, [depth]], axis=0)
            return tf.SparseTensor(indices, tf.ones_like(bins.values, dtype), shape)
        return tf.one_hot(bins if keeps_last else tf.squeeze(bins, -1), depth, dtype=dtype)
    values, rows = _tables.stored_values(bins)
    if rows is not None:
        num_rows = bins.dense_shape[0] if isinstance(bins, tf.SparseTensor) else bins.nrows()
        counts = _count(values, tf.cast(rows, tf.int32), tf.cast(num_rows, tf.int32), depth)
    else:
        bins = tf.expand_dims(bins, -1) if keeps_last else bins
        outer = tf.shape(bins)[:-1]
        num_rows = tf.reduce_prod(outer)
        matrix = tf.reshape(bins, [num_rows, tf.shape(bins)[-1]])
        counts = _count(matrix, tf.expand_dims(tf.range(num_rows), -1), num_rows, depth)
        counts = tf.reshape(counts, tf.concat([outer, [depth]], axis=0))
        counts.set_shape(bins.shape[:-1].concatenate([depth]))
    return tf.cast(counts if mode == "count" else tf.minimum(counts, 1), dtype)


def _count(bins: tf.Tensor, rows: tf.Tensor, num_rows: tf.Tensor, depth: int) -> tf.Tensor:
    """Adds each value to its cell, so that nothing has the size rows x columns x bins."""
    cells = tf.reshape(rows * depth + bins, [-1])
    counts = tf.math.unsorted_segment_sum(tf.ones_like(cells, tf.float32), cells, num_rows * depth)
    return tf.reshape(counts, [num_rows, depth])
