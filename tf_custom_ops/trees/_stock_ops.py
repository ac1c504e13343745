"""Tfco>ForestPredict in TensorFlow's own ops, for exports and XLA.

Those ops read subnormal numbers as 0, and the libraries that train forests do not. So inputs are
compared by their bits, and leaves that are small enough to matter are scaled up for the sum.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_custom_ops._graphs import builtin_ops
from tf_custom_ops._quantiles import take
from tf_custom_ops.trees._forest import Link, Output
from tf_custom_ops.trees._packing import floor_to_float32
from tf_custom_ops.trees._stored import Arrays, Header, Kind

_LINKS: dict[int, Callable[[tf.Tensor], tf.Tensor]] = {
    Link.IDENTITY: lambda z: z,
    Link.SIGMOID: lambda z: 1 / (1 + tf.exp(-z)),
    Link.SOFTMAX: tf.nn.softmax,
    Link.EXP: tf.exp,
    Link.SOFTPLUS: lambda z: tf.nn.relu(z) + tf.math.log1p(tf.exp(-tf.abs(z))),
    Link.SIGNED_SQUARE: lambda z: z * tf.abs(z),
    Link.STEP: lambda z: tf.cast(_ordered_bits(z) > 0, z.dtype),
    Link.SORT: lambda z: tf.sort(z, axis=1),
}
_INTEGER_LIKE = {tf.float32: tf.int32, tf.float64: tf.int64}


class StockForest:
    """Predicts from a stored forest. It holds arrays and no tensor, so any graph may use it."""

    def __init__(self, header: Header, arrays: Arrays) -> None:
        self._header, self._arrays = header, arrays
        is_leaf = arrays.kinds == Kind.LEAF
        # The leaves come first, and then one more that adds nothing.
        empty_leaf = int(is_leaf.sum())
        numbers = np.where(is_leaf, is_leaf.cumsum() - 1, empty_leaf + (~is_leaf).cumsum())
        roots = arrays.tree_sizes.cumsum() - arrays.tree_sizes
        self._roots = numbers[roots].astype(np.int32)
        self._leaf_ids = arrays.operands[is_leaf]
        self._nodes = _nodes(arrays, numbers, roots)
        self._rounds = _in_rounds(
            self._roots, arrays.tree_outputs, len(arrays.base) // header.leaf_width, empty_leaf
        )

        dtype = np.float32 if header.score_bytes == 4 else np.float64
        values = np.append(arrays.leaf_values, np.full(header.leaf_width, -0.0)).astype(dtype)
        base = arrays.base.astype(dtype)
        self._shift = _shift_past_subnormals(np.append(values, base), len(roots) + 1)
        self._values = np.ldexp(values, self._shift).reshape(-1, header.leaf_width)
        self._base = np.ldexp(base, self._shift).reshape(-1, 1, header.leaf_width)

    def predict(self, inputs: list[tf.Tensor], output: Output) -> tf.Tensor:
        """`inputs` are vectors and matrices of known width, with a column for each feature."""
        matrices = [tf.stop_gradient(x[:, tf.newaxis] if x.shape.rank == 1 else x) for x in inputs]
        rows = tf.shape(matrices[0])[0]
        walk = builtin_ops.Walk(self._nodes, self._find_buckets(matrices), rows)
        if output == "leaf":
            result = tf.transpose(walk.list_leaves(self._roots, self._leaf_ids))
        else:
            result = self._raw_scores(walk, rows)
        if output == "value":
            result = _LINKS[self._header.link](result * self._header.scale)
        width = len(self._roots if output == "leaf" else self._arrays.base)
        result.set_shape([inputs[0].shape[0], width])
        return result

    def _raw_scores(self, walk: builtin_ops.Walk, rows: tf.Tensor) -> tf.Tensor:
        lanes, _, width = self._base.shape
        start = tf.reshape(tf.tile(self._base, [1, rows, 1]), [-1, width])
        sums = walk.add_leaves(self._rounds, self._values, start, _add_by_scatter)
        sums = tf.transpose(tf.reshape(sums, [lanes, rows, width]), [1, 0, 2])
        sums = tf.reshape(sums, [rows, lanes * width])
        raw, divisor = sums, self._header.divisor
        if divisor != 1:
            # Grappler and XLA would multiply by the reciprocal of a constant.
            raw = sums / tf.where(tf.math.is_nan(sums), sums, divisor)
        return _shift_back(raw, self._shift, sums, divisor) if self._shift else raw

    def _find_buckets(self, matrices: list[tf.Tensor]) -> tf.Tensor | None:
        """Returns [2 * columns, rows]. In the second half, NaN has the bucket -1."""
        arrays = self._arrays
        if not len(arrays.column_features):
            return None
        widths = [matrix.shape[1] for matrix in matrices]
        is_double = np.repeat([matrix.dtype == tf.float64 for matrix in matrices], widths)
        found, order = [], []
        for dtype, has_dtype in ((tf.float32, ~is_double), (tf.float64, is_double)):
            if len(columns := np.flatnonzero(has_dtype[arrays.column_features])):
                joined = tf.concat([x for x in matrices if x.dtype == dtype], 1)
                places = (has_dtype.cumsum() - 1)[arrays.column_features[columns]]
                found.append(_search(tf.gather(tf.transpose(joined), places), arrays, columns))
                order.append(columns)
        buckets = tf.gather(tf.concat(found, 0), np.concatenate(order).argsort())
        is_nan = buckets > arrays.column_sizes[:, np.newaxis]
        return tf.concat([buckets, tf.where(is_nan, -1, buckets)], 0)


def _nodes(arrays: Arrays, numbers: np.ndarray, roots: np.ndarray) -> builtin_ops.Nodes:
    """Reorders the stored nodes with the leaves first. `numbers` has each node's new index."""
    is_split = arrays.kinds != Kind.LEAF
    kinds, operands = arrays.kinds[is_split], arrays.operands[is_split]
    # Before a tree's first child lie the roots so far, and two children for each earlier split.
    tree = np.repeat(np.arange(len(roots)), arrays.tree_sizes // 2)
    left = 2 * np.arange(len(tree)) + tree + 1
    leaves = np.arange(len(numbers) - len(tree) + 1)

    def join(at_leaves: np.ndarray | int, at_splits: np.ndarray) -> np.ndarray:
        return np.append(np.broadcast_to(at_leaves, leaves.shape), at_splits).astype(np.int32)

    second_half = len(arrays.column_features) * (kinds == Kind.MISSING_LEFT)
    nodes = builtin_ops.Nodes(
        depth=0,
        first_split=len(leaves),
        column=join(0, arrays.columns[is_split] + second_half),
        left=join(leaves, numbers[left]),
        right=join(leaves, numbers[left + 1]),
        highest_left=join(0, np.where(kinds == Kind.SET, ~operands, operands)),
        sets=arrays.sets if len(arrays.sets) else None,
    )
    depth, level = 0, numbers[roots]
    while len(level := level[level >= len(leaves)]):
        depth, level = depth + 1, np.append(nodes.left[level], nodes.right[level])
    return nodes._replace(depth=depth)


def _in_rounds(roots: np.ndarray, outputs: np.ndarray, lanes: int, filler: int) -> np.ndarray:
    """Returns [rounds, lanes] roots. Each lane has the trees of one output, in their order."""
    counts = np.bincount(outputs, minlength=lanes)
    rounds = np.full((lanes, counts.max()), filler, np.int32)
    rounds[np.arange(counts.max()) < counts[:, np.newaxis]] = roots[outputs.argsort(kind="stable")]
    return rounds.T


def _ordered_bits(floats: tf.Tensor) -> tf.Tensor:
    """Returns integers that compare as the floats do."""
    bits = tf.bitcast(floats, _INTEGER_LIKE[floats.dtype])
    return tf.where(bits < 0, -tf.bitwise.bitwise_and(bits, bits.dtype.max), bits)


def _search(values: tf.Tensor, arrays: Arrays, columns: np.ndarray) -> tf.Tensor:
    """Returns the buckets of [columns, rows] values, by one bisection for all columns."""
    # With this padding, a position reads the last boundary that it has passed.
    boundaries = np.append(0.0, arrays.boundaries)
    if values.dtype == tf.float32:
        boundaries = floor_to_float32(boundaries)
    bits = np.abs(boundaries).view(f"i{boundaries.itemsize}")
    table, keys = tf.constant(np.where(boundaries < 0, -bits, bits)), _ordered_bits(values)
    sizes = arrays.column_sizes[columns, np.newaxis]
    ends = arrays.column_sizes.cumsum(dtype=np.int32)[columns, np.newaxis]

    def halve(step: tf.Tensor, position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        further = tf.minimum(position + step, ends)
        return step // 2, tf.where(take(table, further) < keys, further, position)

    _, position = tf.while_loop(
        lambda step, _: step > 0,
        halve,
        (2 ** int(sizes.max()).bit_length() // 2, tf.broadcast_to(ends - sizes, tf.shape(keys))),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None])),
        parallel_iterations=1,
        name="bisection",
    )
    return tf.where(tf.math.is_nan(values), sizes + 1, position - (ends - sizes))


def _add_by_scatter(start: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """As `builtin_ops.add_in_order`, whose running sum XLA computes in another order."""
    is_padding = tf.cast(tf.range(tf.shape(rows)[0]) >= count, tf.int32)
    total = tf.tensor_scatter_nd_add(tf.stack([start, start]), is_padding[:, tf.newaxis], rows)[0]
    total.set_shape(start.shape)
    return total


def _shift_past_subnormals(terms: np.ndarray, count: int) -> int:
    """Returns an exponent that keeps sums of `count` terms normal, or 0 if they need none.

    It is also 0 if the scaled sums could overflow.
    """
    info, sizes = np.finfo(terms.dtype), np.abs(terms[np.isfinite(terms) & (terms != 0)])
    # Above this, a number is a multiple of a normal one, even after a forest's division.
    shift = 2 * (info.nmant + 1)
    if not len(sizes) or sizes.min() >= np.ldexp(info.tiny, shift):
        return 0
    return shift if sizes.max() < np.ldexp(info.max, -shift) / count else 0


def _shift_back(scaled: tf.Tensor, shift: int, sums: tf.Tensor, divisor: float) -> tf.Tensor:
    """Returns `scaled / 2^shift`, where `scaled` is `sums / divisor`."""
    info, integer = np.finfo(scaled.dtype.as_numpy_dtype), _INTEGER_LIKE[scaled.dtype]
    is_subnormal = tf.abs(scaled) < np.ldexp(info.tiny, shift)
    # The bits of a subnormal number count the smallest one.
    unit = np.ldexp(info.smallest_subnormal, shift)
    units = tf.where(is_subnormal, tf.abs(scaled), 0) / unit
    # A quotient may have been rounded to a half. Its remainder tells from which side.
    side = tf.sign(tf.abs(sums) % (unit * abs(divisor)) - unit * abs(divisor) / 2)
    count = tf.cast(tf.math.rint(tf.where(units % 1 == 0.5, units + side / 2, units)), integer)
    sign = tf.bitwise.bitwise_and(tf.bitcast(scaled, integer), integer.min)
    subnormal = tf.bitcast(tf.bitwise.bitwise_or(count, sign), scaled.dtype)
    return tf.where(is_subnormal, subnormal, scaled * 2.0**-shift)
