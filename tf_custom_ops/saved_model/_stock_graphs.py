"""Bucketize and Predict in stock ops that TFLite has built in, with the bits of 2.8.4."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_MAX_DEPTH = 1000


def bucketize(values: tf.Tensor, boundaries: tf.Tensor) -> tf.Tensor:
    """Makes the very probes of 2.8.4's bisection, as boundaries may be unsorted or NaN."""
    values = tf.reshape(values, [tf.shape(values)[0]])
    passed = _bisect(values, boundaries, lambda boundary: boundary < values)
    return tf.minimum(passed, tf.maximum(tf.size(boundaries) - 1, 0))


def count_passed(values: tf.Tensor, boundaries: tf.Tensor) -> tf.Tensor:
    """BucketizeWithInputBoundaries, for boundaries that ascend."""
    dtype, boundaries = values.dtype, tf.reshape(boundaries, [-1])
    if dtype.is_integer:
        truncated = tf.cast(tf.maximum(boundaries, float(dtype.min)), dtype)
        boundaries = tf.where(boundaries < -float(dtype.min), truncated, dtype.max)
    flat = tf.reshape(values, [-1])
    # NaN passes every boundary. `~(flat < x)` would say so too, until Grappler made it `flat >= x`.
    is_nan = tf.not_equal(flat, flat)
    passed = _bisect(flat, tf.cast(boundaries, dtype), lambda x: (x <= flat) | is_nan)
    return tf.reshape(tf.minimum(passed, tf.size(boundaries)), tf.shape(values))


def _bisect(
    values: tf.Tensor, boundaries: tf.Tensor, has_passed: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """Returns where each value's bisection ends. Beyond the last boundary it may overshoot by 1."""
    count = tf.size(boundaries)
    # A finished search probes its answer again, and stays. This lets it do so past the end.
    padded = tf.concat([boundaries, tf.zeros([1], boundaries.dtype)], 0)

    def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        middle = (low + high) // 2
        above = has_passed(tf.gather(padded, middle))
        return tf.where(above, middle + 1, low), tf.where(above, high, middle)

    low = tf.zeros_like(values, tf.int32)
    high = low + count
    if boundaries.shape.is_fully_defined():
        for _ in range(boundaries.shape.num_elements().bit_length()):
            low, high = halve(low, high)
    else:
        low, high = tf.while_loop(
            lambda low, high: tf.reduce_any(low < high),
            halve,
            (low, high),
            name="stock_bisection",
        )
    return low


def predict(tables: Any, features: Sequence[tf.Tensor], dimension: int) -> tf.Tensor:
    """Takes all rows down all trees together. `tables` is the output of Tfco>EnsembleNodeTables."""
    if tables.depth > _MAX_DEPTH:
        raise ValueError(f"a tree has depth {tables.depth}, and the limit is {_MAX_DEPTH}")
    rows = tf.shape(features[0])[0]
    if not tables.roots.size or not dimension:
        return tf.zeros([rows, dimension])
    nodes = tf.tile(tables.roots[np.newaxis], [rows, 1])
    if tables.depth:
        nodes = _descend(nodes, tables, features, rows)
    leaves = tf.gather(tables.leaf_values.reshape(-1, dimension), nodes)
    # A running sum adds in tree order. reduce_sum would round differently.
    return tf.gather(tf.cumsum(leaves, axis=1), tables.roots.size - 1, axis=1)


def _descend(
    nodes: tf.Tensor, tables: Any, features: Sequence[tf.Tensor], rows: tf.Tensor
) -> tf.Tensor:
    is_split = tables.features >= 0
    reads = np.stack([tables.features, tables.dimensions], axis=1)[is_split]
    used, positions = np.unique(reads, axis=0, return_inverse=True)
    if used[-1, 0] >= len(features):
        raise ValueError(f"a split has feature_id {used[-1, 0]}, but there are {len(features)}")
    columns = [
        tf.gather(tf.reshape(features[i], [rows, -1]), used[used[:, 0] == i, 1], axis=1)
        for i in np.unique(used[:, 0])
    ]
    matrix = tf.concat(columns, axis=1)
    column_of = np.zeros_like(tables.features)
    column_of[is_split] = positions.ravel()
    is_categorical = tables.lowest_left > np.iinfo(np.int32).min

    column_table, highest = tf.constant(column_of), tf.constant(tables.highest_left)
    lowest = tf.constant(tables.lowest_left) if is_categorical.any() else None
    children = tf.constant(np.stack([tables.left, tables.right], axis=1).ravel())
    for _ in range(tables.depth):
        x = tf.gather(matrix, tf.gather(column_table, nodes), batch_dims=1)
        goes_right = x > tf.gather(highest, nodes)
        if lowest is not None:
            goes_right |= x < tf.gather(lowest, nodes)
        nodes = tf.gather(children, 2 * nodes + tf.cast(goes_right, tf.int32))
    return nodes
