"""The output modes of `QuantileDiscretization`."""

from typing import Any

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops.layers._layout import Shape

MODES = ("int", "one_hot", "multi_hot", "count")


def encode(bins: Any, mode: str, depth: int, dtype: str, in_table: bool) -> Any:
    """A vector holds the values of one row, as in Keras, unless it is a column of a table."""
    if mode == "int":
        return tf.cast(bins, dtype)
    if mode == "one_hot":
        if isinstance(bins, tf.SparseTensor):
            indices = tf.concat([bins.indices, tf.cast(bins.values, tf.int64)[:, None]], axis=1)
            shape = tf.concat([bins.dense_shape, [depth]], axis=0)
            return tf.SparseTensor(indices, tf.ones_like(bins.values, dtype), shape)
        is_one_column = (
            isinstance(bins, tf.Tensor) and bins.shape.rank and _is_one_column(bins.shape)
        )
        return tf.one_hot(tf.squeeze(bins, -1) if is_one_column else bins, depth, dtype=dtype)
    values, rows = _tables.stored_values(bins)
    if rows is not None:
        num_rows = bins.dense_shape[0] if isinstance(bins, tf.SparseTensor) else bins.nrows()
        counts = _count(values, tf.cast(rows, tf.int32), tf.cast(num_rows, tf.int32), depth)
    else:
        if bins.shape.rank == 0 or (in_table and bins.shape.rank == 1):
            bins = tf.expand_dims(bins, -1)
        outer = tf.shape(bins)[:-1]
        num_rows = tf.reduce_prod(outer)
        matrix = tf.reshape(bins, [num_rows, tf.shape(bins)[-1]])
        counts = _count(matrix, tf.expand_dims(tf.range(num_rows), -1), num_rows, depth)
        counts = tf.reshape(counts, tf.concat([outer, [depth]], axis=0))
        counts.set_shape(bins.shape[:-1].concatenate([depth]))
    return tf.cast(counts if mode == "count" else tf.minimum(counts, 1), dtype)


def encoded_shape(shape: Shape, mode: str, depth: int, in_table: bool) -> Shape:
    if mode == "int":
        return shape
    keeps_last_axis = (
        not _is_one_column(shape) if mode == "one_hot" else in_table and len(shape) == 1
    )
    return (*(shape if keeps_last_axis else shape[:-1]), depth)


def _count(bins: tf.Tensor, rows: tf.Tensor, num_rows: tf.Tensor, depth: int) -> tf.Tensor:
    """Adds each value to its cell, so that nothing has the size rows x columns x bins."""
    cells = tf.reshape(rows * depth + bins, [-1])
    counts = tf.math.unsorted_segment_sum(tf.ones_like(cells, tf.float32), cells, num_rows * depth)
    return tf.reshape(counts, [num_rows, depth])


def _is_one_column(shape: Any) -> bool:
    return len(shape) > 1 and shape[-1] == 1
