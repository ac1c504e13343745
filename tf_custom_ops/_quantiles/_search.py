"""Bucket search in ops that XLA, TFLite and ONNX all have."""

import functools
from typing import Literal

import numpy as np
import tensorflow as tf

Side = Literal["left", "right"]

_SMALLEST_FLOAT32 = np.finfo(np.float32).tiny
_MOST_BLOCKS = 6  # A gather costs as much as three comparisons.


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
        count += tf.cast(passes(values, take(table, starts + probe)), count.dtype) * 2**bit
    return tf.minimum(count, lengths)


def count_passed_in_rows(values: tf.Tensor, matrix: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The same for lists of one length, in half the time: a value's list is `matrix[row]`.

    A list is cut into a few blocks. Comparing with the end of each finds the block, and a gather
    for each bit of the count finds the place in it. With 11 numbers, the ends are at 1, 3, 5, 7 and
    9; a value that passes two of them has passed 4 numbers, and one gather tells if it passes a
    fifth. The largest integer also passes the padding, so its count needs a cap.
    """
    width = matrix.shape[1]
    bits = (width // _MOST_BLOCKS).bit_length()
    num_blocks = width // 2**bits + 1
    never = np.nan if matrix.dtype.is_floating else matrix.dtype.max
    matrix = tf.pad(matrix, [[0, 0], [0, (num_blocks << bits) - width]], constant_values=never)
    table = tf.reshape(matrix, [-1])
    starts = rows * (num_blocks << bits)

    def passes(places: tf.Tensor, offset: int) -> tf.Tensor:
        return tf.cast(values >= take(table[offset:], places), tf.int32)

    blocks = [passes(starts, (block << bits) - 1) for block in range(1, num_blocks)]
    if not blocks:
        return tf.zeros_like(values, tf.int32)
    count = functools.reduce(tf.add, blocks)
    if not bits:
        return count
    places = count * 2**bits + starts
    for bit in reversed(range(bits)):
        places += passes(places, 2**bit - 1) * 2**bit
    return places - starts


def take(table: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """`tf.gather` of single numbers, by an op that takes half its time."""
    return tf.gather_nd(table, tf.expand_dims(places, -1))


def narrow_boundaries(boundaries: tf.Tensor) -> tf.Tensor:
    """Rounds float64 up to float32, so that a float32 reaches both or neither."""
    nearest = tf.cast(boundaries, tf.float32)
    above = tf.math.nextafter(nearest, np.float32(np.inf))
    narrow = tf.where(tf.cast(nearest, tf.float64) < boundaries, above, nearest)
    # TensorFlow compares a subnormal as 0.
    return tf.where(boundaries > 0, tf.maximum(narrow, _SMALLEST_FLOAT32), narrow)
