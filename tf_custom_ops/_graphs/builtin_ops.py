"""Trees and bucket searches in ops that TensorFlow, XLA, TFLite and ONNX all have built in.

`predict` and the searches have the bits of TensorFlow 2.8.4.

`Walk` loops over groups of trees, and adds their leaves to the logits. Tensors have a row for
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

_PAIRS_IN_A_GROUP = 2**14  # The most examples x trees that one step of the loop takes.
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
    columns, matrix = _read_columns(tables, features, boundaries)
    first_split, has_categorical = int((~tables.is_split).sum()), tables.is_categorical.any()
    if boundaries:
        tables = _split_on_floats(tables, boundaries)
    limits = tables.highest_left, tables.lowest_left if has_categorical else None
    nodes = Nodes(tables.depth, first_split, columns, tables.left, tables.right, *limits)
    roots, values = tables.roots[:, np.newaxis], tables.leaf_values.reshape(-1, dimension)
    logits = Walk(nodes, matrix, examples).add_leaves(roots, values, zeros, add_in_order)
    return tf.stop_gradient(logits)


def add_in_order(start: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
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


class Nodes(NamedTuple):
    """The nodes of all trees, leaves first. A leaf is a split whose children are itself."""

    depth: int
    first_split: int
    column: np.ndarray
    left: np.ndarray
    right: np.ndarray
    highest_left: np.ndarray
    lowest_left: np.ndarray | None = None
    # Bytes with a bit for each value that goes right, lowest bit first. A split whose
    # `highest_left` is negative has its bits from the byte `~highest_left` on.
    sets: np.ndarray | None = None


class _Splits(NamedTuple):
    """A tensor for each field of some nodes."""

    column: tf.Tensor
    left: tf.Tensor
    right: tf.Tensor
    highest_left: tf.Tensor
    lowest_left: tf.Tensor | None = None  # Only if the forest has categorical splits.


class Walk:
    """Takes a batch down trees. `matrix` is [columns, examples], or None if there is no split."""

    def __init__(self, nodes: Nodes, matrix: tf.Tensor | None, examples: tf.Tensor) -> None:
        self._depth, self._first_split = nodes.depth, nodes.first_split
        self._matrix, self._examples, self._example_ids = matrix, examples, tf.range(examples)
        limits = [x for x in (nodes.highest_left, nodes.lowest_left) if x is not None]
        self._links = tf.constant(np.stack([nodes.column, nodes.left, nodes.right], 1))
        self._limits = tf.constant(np.stack(limits, 1))
        self._sets = None if nodes.sets is None else tf.constant(nodes.sets)

    def add_leaves(
        self,
        roots: np.ndarray,
        leaf_values: np.ndarray,
        start: tf.Tensor,
        add: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor],
    ) -> tf.Tensor:
        """Adds the leaves of [rounds, lanes] trees to `start`, round by round.

        A lane is the trees that add to the same outputs, and a round takes one tree from each.
        `start` is [lanes * examples, width], `leaf_values` is [leaves, width], and `add` has the
        contract of `add_in_order`.
        """
        (rounds, lanes), width = roots.shape, leaf_values.shape[1]
        if not rounds:
            return start
        size = self._group_size(
            rounds, min(_PAIRS_IN_A_GROUP, _LOGITS_IN_A_GROUP // width) // lanes
        )
        group = tf.range(size)

        def add_group(first: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # XLA needs groups of one size, so the last is padded with repeats, which the sum skips.
            own = tf.gather(roots, tf.minimum(first + group, rounds - 1))
            if lanes == 1:
                leaves = self._find_leaves(own)
            else:
                leaves = tf.reshape(self._find_leaves(tf.reshape(own, [-1, 1])), [size, -1])
            # TFLite's optimizer would change the leaves' bits behind a tf.gather.
            values = take(leaf_values, leaves)
            return first + size, add(sums, values, tf.minimum(size, rounds - first))

        _, total = tf.while_loop(
            lambda first, _: (first < rounds) & (self._examples > 0),
            add_group,
            (0, start),
            parallel_iterations=1,
            name="groups_of_trees",
        )
        return total

    def list_leaves(self, roots: np.ndarray, leaf_ids: np.ndarray) -> tf.Tensor:
        """Returns the [trees, examples] ids of the leaves."""
        if not (trees := len(roots)):
            return tf.zeros([0, self._examples], leaf_ids.dtype)
        size = self._group_size(trees, _PAIRS_IN_A_GROUP)
        padded = _divide_up(trees, size) * size
        groups = tf.reshape(
            tf.gather(roots, tf.minimum(tf.range(padded), trees - 1)), [-1, size, 1]
        )
        ids = tf.map_fn(
            lambda own: take(leaf_ids, self._find_leaves(own)), groups, parallel_iterations=1
        )
        return tf.reshape(ids, [padded, self._examples])[:trees]

    def _group_size(self, count: int, pairs: int) -> tf.Tensor:
        largest = tf.maximum(pairs // tf.maximum(self._examples, 1), 1)
        return _divide_up(count, _divide_up(count, largest))

    def _find_leaves(self, roots: tf.Tensor) -> tf.Tensor:
        """Takes [trees, 1] roots to [trees, examples] leaves."""
        if not self._depth:
            return tf.tile(roots, [1, self._examples])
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

    def _sends_right(self, splits: _Splits, values: tf.Tensor) -> tf.Tensor:
        """NaN goes left, as it falls in the lowest bucket."""
        right = values > splits.highest_left
        if splits.lowest_left is not None:
            right |= values < splits.lowest_left
        if self._sets is None:
            return right
        bitwise, is_set = tf.bitwise, splits.highest_left < 0
        place = tf.where(is_set, bitwise.right_shift(values, 3) - splits.highest_left - 1, 0)
        byte = tf.cast(take(self._sets, place), tf.int32)
        bit = bitwise.bitwise_and(bitwise.right_shift(byte, bitwise.bitwise_and(values, 7)), 1)
        return tf.where(is_set, bit > 0, right)

    def _pass_top_levels(self, nodes: tf.Tensor, levels: int) -> tf.Tensor:
        """Takes [n, 1] nodes to the [n, examples] nodes that lie `levels` below them.

        Every example goes down both children of each node, and the node's test then selects one of
        the two results.
        """
        splits = self._look_up(nodes)
        values = tf.gather(self._matrix, tf.reshape(splits.column, [-1]))
        goes_right = self._sends_right(splits, values)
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
        return tf.where(self._sends_right(splits, values), splits.right, splits.left)

    def _look_up(self, nodes: tf.Tensor) -> _Splits:
        links, limits = take(self._links, nodes), take(self._limits, nodes)
        return _Splits(*tf.unstack(links, axis=2), *tf.unstack(limits, axis=2))


def _read_columns(
    tables: NodeTables, features: Sequence[tf.Tensor], boundaries: Mapping[int, np.ndarray]
) -> tuple[np.ndarray, tf.Tensor | None]:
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
    return column_of_node, tf.stack(columns) if columns else None


def _split_on_floats(tables: NodeTables, boundaries: Mapping[int, np.ndarray]) -> NodeTables:
    """Turns each test of a bucket into a test of the float that was put in it."""
    highest, left = tables.highest_left.astype(np.float32), tables.left.copy()
    for index, nodes in _indices_by_key(tables.features).items():
        if index in boundaries:
            highest[nodes] = largest_up_to(tables.highest_left[nodes], boundaries[index])
            always_right = nodes[tables.highest_left[nodes] < 0]
            left[always_right] = tables.right[always_right]
    # No value compares above NaN. It replaces infinity, which TFLite would make finite.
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
