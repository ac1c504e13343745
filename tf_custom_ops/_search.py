"""Bucket search in ops that XLA, TFLite and ONNX all have."""

from typing import Literal

import numpy as np
import tensorflow as tf

Side = Literal["left", "right"]

_SMALLEST_FLOAT32 = np.finfo(np.float32).tiny


def count_passed(
    values: tf.Tensor,
    table: tf.Tensor,
    starts: tf.Tensor,
    lengths: tf.Tensor,
    max_length: int,
    side: Side = "right",
) -> tf.Tensor:
    """Returns how many numbers of its own ascending list each value has passed. NaN passes none.

    A value's list is `table[start : start + length]`, with `starts` and `lengths` broadcast to the
    values. Every start must be an index of `table`, even that of an empty list. Memory is a few
    tensors of the shape of `values`.
    """
    passes = tf.greater_equal if side == "right" else tf.greater
    count = tf.zeros_like(values, starts.dtype)
    last = tf.maximum(lengths - 1, 0)
    for bit in reversed(range(max_length.bit_length())):
        # Past the end the last number stands in, so the count may overshoot only if all are passed.
        probe = tf.minimum(count + (2**bit - 1), last)
        count += tf.cast(passes(values, tf.gather(table, starts + probe)), count.dtype) * 2**bit
    return tf.minimum(count, lengths)


def narrow_boundaries(boundaries: tf.Tensor, side: Side = "right") -> tf.Tensor:
    """Returns float32 boundaries that put every float32 in the bin that float64 `boundaries` do."""
    sign = 1.0 if side == "right" else -1.0  # On the left side they round down instead of up.
    wide = sign * boundaries
    nearest = tf.cast(wide, tf.float32)
    above = tf.math.nextafter(nearest, np.float32(np.inf))
    narrow = tf.where(tf.cast(nearest, tf.float64) < wide, above, nearest)
    return sign * tf.where(wide > 0, tf.maximum(narrow, _SMALLEST_FLOAT32), narrow)
