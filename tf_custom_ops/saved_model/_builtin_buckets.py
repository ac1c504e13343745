"""The old bucketizing ops, in ops that TensorFlow, XLA, TFLite and ONNX all have built in."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_custom_ops import raw_ops
from tf_custom_ops._base import tf_private


def bucketize(values: tf.Tensor, boundaries: tf.Tensor) -> tf.Tensor:
    """Makes the very probes of 2.8.4's bisection, as boundaries may be unsorted or NaN."""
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
            name="bisection",
        )
    return low
