"""Bucket search in ops that XLA, TFLite and ONNX all have."""

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np
import tensorflow as tf

Side = Literal["left", "right"]

_SMALLEST_FLOAT32 = np.finfo(np.float32).tiny
# A gather costs as much as three comparisons, or six with a single number.
_MOST_BLOCKS = 6
_MOST_BLOCKS_OF_ONE_LIST = 12


def count_passed(
    values: tf.Tensor,
    table: tf.Tensor,
    starts: tf.Tensor,
    lengths: tf.Tensor,
    max_length: int,
    side: Side = "right",
) -> tf.Tensor:
    """Returns `np.searchsorted(its_list, value, side)` for each value, and 0 for NaN.

    That is how many numbers of its ascending list the value has passed. The list is
    `table[start : start + length]`, with `starts` and `lengths` broadcast to the values. Every
    start must be an index of `table`, even that of an empty list. Memory is a few tensors of the
    shape of `values`.
    """
    passes = tf.greater_equal if side == "right" else tf.greater
    # Past the end the last number stands in, so a count may overshoot only if all are passed.
    before, last = starts - 1, starts + tf.maximum(lengths - 1, 0)
    is_one_list = last.shape.num_elements() == 1
    bits, ends = _cut_into_blocks(max_length, _MOST_BLOCKS_OF_ONE_LIST if is_one_list else 1)
    count = tf.zeros_like(values, starts.dtype)
    if ends:
        places = tf.minimum(tf.expand_dims(starts, -1) + ends, tf.expand_dims(last, -1))
        count = _sum_comparisons(passes, values, take(table, places), len(ends), starts.dtype)
    if bits:
        passed = count * 2**bits + before if ends else before  # The last index passed.
        for bit in reversed(range(bits)):
            probe = tf.minimum(passed + 2**bit, last)
            is_passed = passes(values, take(table, probe))
            if is_one_list:
                passed = tf.where(is_passed, probe, passed)
            else:  # `tf.where` is slow on a few columns.
                passed += tf.cast(is_passed, passed.dtype) * (probe - passed)
        count = passed - before
    return tf.minimum(count, lengths)


def count_passed_in_rows(values: tf.Tensor, matrix: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """A faster `count_passed` for lists of one length: a value's list is `matrix[row]`.

    The largest integer also passes the padding, so its count needs a cap.
    """
    width = matrix.shape[1]
    is_one_list = rows.shape.num_elements() == 1
    bits, ends = _cut_into_blocks(width, _MOST_BLOCKS_OF_ONE_LIST if is_one_list else _MOST_BLOCKS)
    if not ends:
        return tf.zeros_like(values, tf.int32)
    padded = (len(ends) + 1) << bits
    never = np.nan if matrix.dtype.is_floating else matrix.dtype.max
    table = tf.reshape(tf.pad(matrix, [[0, 0], [0, padded - width]], constant_values=never), [-1])
    starts = rows * padded
    numbers = take(table, tf.expand_dims(starts, -1) + ends)
    count = _sum_comparisons(tf.greater_equal, values, numbers, len(ends), tf.int32)
    if not bits:
        return count
    places = count * 2**bits + starts
    for bit in reversed(range(bits)):
        places += tf.cast(values >= take(table[2**bit - 1 :], places), tf.int32) * 2**bit
    return places - starts


def _cut_into_blocks(length: int, most: int) -> tuple[int, list[int]]:
    """Cuts a list into blocks of 2**bits numbers. Returns the bits, and where full blocks end.

    Comparing with each end finds the block, and a gather for each bit finds the place in it. With
    11 numbers in blocks of 2, the ends are at 1, 3, 5, 7 and 9; a value that passes two of them has
    passed 4 numbers, and one gather tells if it passes a fifth.
    """
    bits = (length // most).bit_length()
    return bits, list(range(2**bits - 1, length, 2**bits))


def _sum_comparisons(
    passes: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    values: tf.Tensor,
    numbers: tf.Tensor,
    length: int,
    dtype: tf.DType,
) -> tf.Tensor:
    """Counts along the last axis of `numbers`, without giving the values such an axis."""
    each = tf.unstack(numbers, length, axis=-1)
    return functools.reduce(tf.add, (tf.cast(passes(values, number), dtype) for number in each))


def take(table: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """`tf.gather` of single numbers, by an op that takes half its time."""
    return tf.gather_nd(table, tf.expand_dims(places, -1))


def narrow_boundaries(boundaries: tf.Tensor) -> tf.Tensor:
    """Rounds float64 boundaries up to float32, which keeps every float32 value in its bin."""
    nearest = tf.cast(boundaries, tf.float32)
    above = tf.math.nextafter(nearest, np.float32(np.inf))
    narrow = tf.where(tf.cast(nearest, tf.float64) < boundaries, above, nearest)
    # TensorFlow compares a subnormal as 0.
    return tf.where(boundaries > 0, tf.maximum(narrow, _SMALLEST_FLOAT32), narrow)
