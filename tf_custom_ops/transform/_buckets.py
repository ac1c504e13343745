"""Transform's buckets. A value that equals a boundary goes right, and NaN goes last."""

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._quantiles import count_passed
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _analyzers, _quantiles, _reductions, _tracing, _values
from tf_custom_ops.transform._tracing import describe, scope
from tf_custom_ops.transform._values import TensorLike


def bucketize(
    x: AnyTensor,
    num_buckets: int,
    epsilon: float | None = None,
    weights: tf.Tensor | None = None,
    elementwise: bool = False,
    name: str | None = None,
) -> AnyTensor:
    """Returns each value's int64 bucket between the `quantiles` of `x`."""
    with scope(name, "bucketize"):
        x = _values.numbers(x)
        epsilon = _epsilon(x, num_buckets, epsilon)
        boundaries = _quantiles.exact_quantiles(x, num_buckets, epsilon, weights, elementwise)
        if not elementwise:
            return apply_buckets(x, boundaries)
        width = x.shape[1:].num_elements()
        columns = tf.transpose(tf.reshape(x, [-1, width]))
        buckets = _search_rows(tf.reshape(boundaries, [width, -1]), columns)
        return tf.reshape(tf.transpose(buckets), [-1, *x.shape[1:]])


def bucketize_per_key(
    x: AnyTensor,
    key: AnyTensor,
    num_buckets: int,
    epsilon: float | None = None,
    weights: AnyTensor | None = None,
    name: str | None = None,
) -> AnyTensor:
    """`bucketize` with the quantiles of each key. An unseen key gets -1."""
    with scope(name, "bucketize_per_key"):
        x = _values.numbers(x)
        epsilon, keys = _epsilon(x, num_buckets, epsilon), _values.keys_for(x, key)
        reply, boundaries = _quantiles.quantiles_by_key(x, keys, num_buckets, epsilon, weights)
        rows, last = reply.find(keys) + 1, int(num_buckets) - 1
        values, table = tf.cast(_values.stored(x), boundaries.dtype), tf.reshape(boundaries, [-1])
        length = tf.constant(last, tf.int64)
        buckets = count_passed(values, table, rows * last, length, last)
        if values.dtype.is_floating:
            buckets = tf.where(tf.math.is_nan(values), length, buckets)
        buckets = tf.where(rows > 0, buckets, -1)
        buckets.set_shape(values.shape)
        _tracing.note_range(buckets, 0, last)
        return _tables.with_stored_values(x, buckets)


def apply_buckets(
    x: AnyTensor, bucket_boundaries: TensorLike, name: str | None = None
) -> AnyTensor:
    """Returns each value's int64 bucket. The ascending boundaries are a matrix of one row."""
    with scope(name, "apply_buckets"):
        x = _values.numbers(x)
        boundaries = _one_row(x, bucket_boundaries)
        buckets = _search_row(boundaries, _values.stored(x))
        _tracing.note_range(buckets, 0, boundaries.shape[1] or tf.size(boundaries, tf.int64))
        return _tables.with_stored_values(x, buckets)


def apply_buckets_with_interpolation(
    x: AnyTensor, bucket_boundaries: TensorLike, name: str | None = None
) -> AnyTensor:
    """Maps the finite boundaries evenly onto [0, 1], and values linearly between. NaN gives 0.5."""
    with scope(name, "buckets_with_interpolation"):
        x = _values.as_tensor(x)
        if not (x.dtype.is_floating or x.dtype.is_integer):
            raise ValueError(f"{describe('x', x)} must hold numbers, got {x.dtype.name}")
        boundaries = tf.reshape(_one_row(x, bucket_boundaries), [-1])
        if boundaries.dtype.is_floating:
            boundaries = tf.boolean_mask(boundaries, tf.math.is_finite(boundaries))
        last = tf.size(boundaries, tf.int64) - 1
        message = f"{describe('bucket_boundaries', x)} must hold a finite number"
        with tf.control_dependencies([tf.debugging.Assert(last >= 0, [message])]):
            buckets = _search_row(tf.expand_dims(boundaries, 0), _values.stored(x))
        dtype = tf.float64 if x.dtype == tf.float64 else tf.float32
        values, edges = _comparable(_values.stored(x), boundaries)
        below, above = tf.maximum(buckets - 1, 0), tf.minimum(buckets, last)
        start = tf.gather(edges, below)
        width = _values.difference(tf.gather(edges, above), start)
        half = tf.constant(0.5, dtype)
        inside = tf.cast(_values.difference(values, start) / width, dtype)
        inside = tf.where(tf.equal(width, 0), half, inside)
        place = tf.cast(below, dtype) + tf.where(below < above, inside, tf.zeros_like(half))
        shares = place / tf.cast(tf.maximum(last, 1), dtype)
        if values.dtype.is_floating:
            shares = tf.where(tf.math.is_nan(values), half, shares)
        return _tables.with_stored_values(x, tf.where(last > 0, shares, tf.cast(buckets, dtype)))


def estimated_probability_density(
    x: tf.Tensor,
    boundaries: TensorLike | None = None,
    categorical: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Returns the float32 density of each value's bin in a `histogram`, or its category's share.

    NaN stays NaN.
    """
    with scope(name, "estimated_probability_density"):
        x = _values.as_tensor(x)
        if not isinstance(x, tf.Tensor) or x.shape[1:].num_elements() != 1:
            raise NotImplementedError(
                f"{describe('x', x)} must be dense with one value in a row, got {_values.kind(x)}"
            )
        if categorical:
            reply = _reductions.count_keys(_values.flat(_values.tokens(x)))
            shares = _shares(reply.tensor("counts", tf.int64, [None]))
            return tf.gather(tf.pad(shares, [[1, 0]]), reply.find(_values.as_text(x)) + 1)
        counts, edges = _analyzers.histogram(x, boundaries)
        widths = tf.cast(edges[0, 1:] - edges[0, :-1], tf.float32)
        densities = tf.gather(
            tf.pad(_shares(counts) / widths, [[1, 0]], constant_values=np.nan),
            _analyzers.histogram_bins(_values.flat(x), edges) + 1,
        )
        return tf.reshape(densities, tf.shape(x))


def _shares(counts: tf.Tensor) -> tf.Tensor:
    return tf.cast(counts, tf.float32) / tf.cast(tf.reduce_sum(counts), tf.float32)


def _epsilon(x: AnyTensor, num_buckets: int, epsilon: float | None) -> float:
    _quantiles.check_num_buckets(x, num_buckets)
    return min(1 / num_buckets, 0.01) if epsilon is None else epsilon


def _one_row(x: AnyTensor, boundaries: TensorLike) -> tf.Tensor:
    matrix = _values.boundaries_for(x, boundaries, "bucket_boundaries")
    if not matrix.shape.is_compatible_with([1, None]):
        raise ValueError(
            f"{describe('bucket_boundaries', x)} must be a matrix of one row, "
            f"got the shape {matrix.shape}"
        )
    if (known := tf.get_static_value(matrix)) is not None:
        finite = known[np.isfinite(known)]
        if np.any(finite[1:] < finite[:-1]):
            raise ValueError(f"{describe('bucket_boundaries', x)} must ascend, got {known}")
    return matrix if matrix.shape[:1] == [1] else tf.reshape(matrix, [1, -1])


def _search_row(boundaries: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    buckets = _search_rows(boundaries, tf.reshape(values, [1, -1]))
    buckets = tf.reshape(buckets, tf.shape(values))
    buckets.set_shape(values.shape)
    return buckets


def _search_rows(boundaries: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    values, boundaries = _comparable(values, boundaries)
    return tf.raw_ops.UpperBound(sorted_inputs=boundaries, values=values, out_type=tf.int64)


def _comparable(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Casts both to a dtype that holds both, or else to float64."""
    dtypes = {a.dtype, b.dtype}
    if all(each.is_integer and each != tf.uint64 for each in dtypes):
        dtype = tf.int64
    else:
        dtype = tf.float32 if all(map(_values.fits_float32, dtypes)) else tf.float64
    return tf.cast(a, dtype), tf.cast(b, dtype)
