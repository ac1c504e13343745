"""Trees and bucket searches in ops that TensorFlow, XLA, TFLite and ONNX all have built in.

The results have the bits of TensorFlow 2.8.4.

`predict` loops over groups of trees, and adds their leaves to the logits. Tensors have a row for
each tree of the group and a column for each example. The larger the batch, the smaller the group,
so that they stay in the processor's cache and memory does not grow with examples x trees.
The kernel's faster bit masks are not an option, since TFLite and ONNX lack bit operations.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops import raw_ops
from tf_custom_ops._base import tf_private
from tf_custom_ops._quantiles import take

_PAIRS_IN_A_GROUP = 2**14  # Of an example and a tree.
_LOGITS_IN_A_GROUP = 2**16
# In the top levels every split is tested on all examples, at a tenth of the cost of a level's
# gathers. The fourth level has 8 splits, and the fifth would have 16.
_TOP_LEVELS = 4
# One iteration of a while loop costs as much as a cumsum of this many numbers.
_LONG_ROW = 1024
_INT32_MIN = np.iinfo(np.int32).min


class NodeTables(NamedTuple):
    """The outputs of Tfco>EnsembleNodeTables. cc/core/trees/node_tables.h describes them."""

    depth: int
    roots: np.ndarray
    features: np.ndarray
    dimensions: np.ndarray
    lowest_left: np.ndarray
    highest_left: np.ndarray
    left: np.ndarray
    right: np.ndarray
    leaf_values: np.ndarray

    @property
    def is_split(self) -> np.ndarray:
        return self.features >= 0

    @property
    def is_categorical(self) -> np.ndarray:
        return self.is_split & (self.lowest_left > _INT32_MIN)


def features_needing_buckets(tables: NodeTables, count: int) -> set[int]:
    """Returns which of `count` features `predict` cannot take as the floats before Bucketize."""
    operands = tables.highest_left[tables.is_split]
    # One matrix holds all features, and float32 would round larger integers.
    if (np.abs(operands, dtype=np.int64) >= 2**24).any():
        return set(range(count))
    return set(tables.features[tables.is_categorical | (tables.dimensions != 0)].tolist())


def predict(
    tables: NodeTables,
    features: Sequence[tf.Tensor],
    boundaries: Mapping[int, np.ndarray],
    dimension: int,
) -> tf.Tensor:
    """Returns [examples, dimension] logits.

    A feature whose index is in `boundaries` holds floats, and counts as their buckets. The others
    hold integers.
    """
    if (last := tables.features.max(initial=-1)) >= len(features):
        raise ValueError(f"a split has feature_id {last}, but there are {len(features)}")
    examples, trees = tf.shape(features[0])[0], tables.roots.size
    zeros = tf.zeros([examples, dimension])
    if not trees or not dimension:
        return zeros
    forest = _Forest(tables, features, boundaries, examples) if tables.depth else None
    pairs = min(_PAIRS_IN_A_GROUP, _LOGITS_IN_A_GROUP // dimension)
    largest_group = tf.maximum(pairs // tf.maximum(examples, 1), 1)
    size = _divide_up(trees, _divide_up(trees, largest_group))
    group = tf.range(size)

    def add_group(first: tf.Tensor, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # XLA needs groups of one size, so the last is padded with repeats, which the sum skips.
        roots = tf.gather(tables.roots[:, np.newaxis], tf.minimum(first + group, trees - 1))
        leaves = forest.find_leaves(roots) if forest else tf.tile(roots, [1, examples])
        # TFLite's optimizer would change the leaves' bits behind a tf.gather.
        values = take(tables.leaf_values.reshape(-1, dimension), leaves)
        return first + size, _add_in_order(logits, values, tf.minimum(size, trees - first))

    _, logits = tf.while_loop(
        lambda first, _: (first < trees) & (examples > 0),
        add_group,
        (0, zeros),
        parallel_iterations=1,
        name="groups_of_trees",
    )
    return tf.stop_gradient(logits)


def _add_in_order(start: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Returns `start + rows[0] + ... + rows[count - 1]`. reduce_sum would round differently."""

    def by_running_sum() -> tf.Tensor:
        return tf.gather(tf.cumsum(tf.concat([tf.expand_dims(start, 0), rows], 0)), count)

    def row_by_row() -> tf.Tensor:
        _, total = tf.while_loop(
            lambda index, _: index < count,
            lambda index, total: (index + 1, total + tf.gather(rows, index)),
            (0, start),
            parallel_iterations=1,
            name="row_by_row",
        )
        return total

    total = tf.cond(tf.size(start) < _LONG_ROW, by_running_sum, row_by_row, name="add_in_order")
    total.set_shape(start.shape)
    return total


def _divide_up(dividend: int, divisor: tf.Tensor) -> tf.Tensor:
    return (divisor + (dividend - 1)) // divisor


class _Splits(NamedTuple):
    """A tensor for each field of some nodes. A leaf is a split whose children are itself."""

    column: tf.Tensor
    left: tf.Tensor
    right: tf.Tensor
    highest_left: tf.Tensor
    lowest_left: tf.Tensor | None = None  # Only if the forest has categorical splits.

    def sends_right(self, values: tf.Tensor) -> tf.Tensor:
        """NaN goes left, as it falls in the lowest bucket."""
        above = values > self.highest_left
        return above if self.lowest_left is None else above | (values < self.lowest_left)


class _Forest:
    """The splits of all trees, and the columns of a batch that they read."""

    def __init__(
        self,
        tables: NodeTables,
        features: Sequence[tf.Tensor],
        boundaries: Mapping[int, np.ndarray],
        examples: tf.Tensor,
    ) -> None:
        self._depth = tables.depth
        self._first_split = np.count_nonzero(~tables.is_split)
        self._examples, self._example_ids = examples, tf.range(examples)
        columns, self._matrix = _read_columns(tables, features, boundaries)
        has_categorical = tables.is_categorical.any()
        if boundaries:
            tables = _split_on_floats(tables, boundaries)
        limits = [tables.highest_left, *([tables.lowest_left] if has_categorical else [])]
        self._links = tf.constant(np.stack([columns, tables.left, tables.right], 1))
        self._limits = tf.constant(np.stack(limits, 1))

    def find_leaves(self, roots: tf.Tensor) -> tf.Tensor:
        """Takes [trees, 1] roots to [trees, examples] leaves."""
        nodes = self._pass_top_levels(roots, min(self._depth, _TOP_LEVELS))
        if self._depth <= _TOP_LEVELS:
            return nodes
        (leaves,) = tf.while_loop(
            lambda nodes: tf.reduce_any(nodes >= self._first_split),
            lambda nodes: [self._step_down(nodes)],
            [nodes],
            parallel_iterations=1,
            name="lower_levels",
        )
        return leaves

    def _pass_top_levels(self, nodes: tf.Tensor, levels: int) -> tf.Tensor:
        """Takes [n, 1] nodes to the [n, examples] nodes that lie `levels` below them.

        Every example is tested at every node on the way, and so gets an answer from both children.
        The test at the parent says which of the two counts.
        """
        splits = self._look_up(nodes)
        goes_right = splits.sends_right(tf.gather(self._matrix, tf.reshape(splits.column, [-1])))
        left, right = splits.left, splits.right
        if levels > 1:
            left, right = tf.split(
                self._pass_top_levels(tf.concat([left, right], 0), levels - 1), 2
            )
        return tf.where(goes_right, right, left)

    def _step_down(self, nodes: tf.Tensor) -> tf.Tensor:
        splits = self._look_up(nodes)
        indices = splits.column * self._examples + self._example_ids
        values = take(tf.reshape(self._matrix, [-1]), indices)
        return tf.where(splits.sends_right(values), splits.right, splits.left)

    def _look_up(self, nodes: tf.Tensor) -> _Splits:
        links, limits = take(self._links, nodes), take(self._limits, nodes)
        return _Splits(*tf.unstack(links, axis=2), *tf.unstack(limits, axis=2))


def _read_columns(
    tables: NodeTables, features: Sequence[tf.Tensor], boundaries: Mapping[int, np.ndarray]
) -> tuple[np.ndarray, tf.Tensor]:
    """Returns which column each node reads, and those columns as [columns, examples]."""

    @functools.cache
    def as_matrix(index: int) -> tf.Tensor:
        matrix = tf.reshape(features[index], [tf.shape(features[index])[0], -1])
        return tf.cast(matrix, tf.float32) if boundaries else matrix

    reads = np.stack([tables.features, tables.dimensions], 1)[tables.is_split]
    used, positions = np.unique(reads, axis=0, return_inverse=True)
    column_of_node = np.zeros_like(tables.features)
    column_of_node[tables.is_split] = positions.ravel()
    columns = [
        tf.reshape(features[i], [-1]) if i in boundaries else tf.gather(as_matrix(i), d, axis=1)
        for i, d in used.tolist()
    ]
    return column_of_node, tf.stack(columns)


def _split_on_floats(tables: NodeTables, boundaries: Mapping[int, np.ndarray]) -> NodeTables:
    """Turns each test of a bucket into a test of the float that was put in it."""
    highest, left = tables.highest_left.astype(np.float32), tables.left.copy()
    for index, nodes in _indices_by_key(tables.features).items():
        if index in boundaries:
            highest[nodes] = largest_up_to(tables.highest_left[nodes], boundaries[index])
            always_right = nodes[tables.highest_left[nodes] < 0]
            left[always_right] = tables.right[always_right]
    # No value compares above NaN. It reindices infinity, which TFLite would make finite.
    highest[highest == np.inf] = np.nan
    lowest = np.where(tables.is_categorical, tables.lowest_left, np.nan).astype(np.float32)
    return tables._replace(highest_left=highest, lowest_left=lowest, left=left)


def _indices_by_key(keys: np.ndarray) -> dict[int, np.ndarray]:
    """Returns where each key occurs, by ascending key."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


def bucketize(values: tf.Tensor, boundaries: tf.Tensor) -> tf.Tensor:
    """BoostedTreesBucketize. It bisects just as 2.8.4 does, since boundaries may be unsorted."""
    values = tf.reshape(values, [tf.shape(values)[0]])
    passed = _bisect(values, boundaries, lambda boundary: boundary < values)
    return tf.minimum(passed, tf.maximum(tf.size(boundaries) - 1, 0))


def contrib_bucketize(values: tf.Tensor, boundaries: tf.Tensor) -> tf.Tensor:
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


def largest_up_to(buckets: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """Returns for each of `buckets` the largest float that falls in it or in a lower one.

    Even among unsorted or NaN boundaries, a bisection never gives a larger float a lower bucket,
    and its answer changes only just above a boundary. With boundaries 3 1 2, floats up to 1 fall in
    bucket 0 and all others in bucket 2, so buckets 0 1 2 give 1 1 inf.
    """
    candidates = np.sort(
        np.append(boundaries[~np.isnan(boundaries)], np.array([-np.inf, np.inf], np.float32))
    )
    with tf_private.eager_mode():
        (their_buckets,) = raw_ops.BoostedTreesBucketize(
            float_values=[candidates], bucket_boundaries=[boundaries]
        )
    return candidates[np.searchsorted(their_buckets.numpy(), buckets, "right") - 1]


def _bisect(
    values: tf.Tensor, boundaries: tf.Tensor, has_passed: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """Returns where each value's bisection ends. Beyond the last boundary it may overshoot by 1."""
    count = tf.size(boundaries)
    # A finished search keeps reading the boundary at its result, which may be `count`.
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
            name="bisection",
        )
    return low
