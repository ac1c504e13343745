"""Deals rows into folds, and finds what the other folds gave without using a row's own."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._features import _keys


def read(column: _tables.Column) -> tf.Tensor:
    """Returns a tensor for `fold_of`. A gap reads as the empty string, as it does in a dataset."""
    if column.tensor is not None:
        return column.tensor
    cells = _exact(column)
    if cells.is_text or cells.values.dtype.kind in "biu":
        keys = _tables.Column(cells, column.label).keys()
        text = _keys.as_text(_tables.Keys(keys.values))
        return text if keys.missing is None else tf.where(keys.missing, "", text)
    return column.numbers()


def fold_of(columns: Sequence[tf.Tensor], folds: int) -> tf.Tensor:
    """Returns a vector of int64. A number goes by its value, whatever dtype holds it."""
    texts = []
    for column in columns:
        text = _as_text(column)
        if text.shape.rank not in (0, 1):
            text = tf.strings.reduce_join(text, list(range(1, text.shape.rank)), separator=",")
        texts.append(text)
    return tf.strings.to_hash_bucket_fast(_keys.joined(texts), folds)


def changes_as_float32(column: _tables.Column) -> bool:
    """Whether rounding it, as Keras does, would move rows to other folds."""
    cells = _exact(column)
    if cells.is_text or cells.values.dtype == np.float32:
        return False
    large = np.asarray(cells.values, np.float64)[... if cells.missing is None else ~cells.missing]
    large = large[np.abs(large) > 2**24]
    return bool(np.any((large.astype(np.float32) != large) & (large == np.trunc(large))))


def _exact(column: _tables.Column) -> _tables.Array:
    """Times and whole decimals become integers, which floats might round."""
    cells = column.array
    if cells.is_time:
        return column.read(_tables.conversions.as_values)
    if cells.values.dtype == object and not cells.is_text:
        with contextlib.suppress(TypeError):
            return column.read(_tables.conversions.as_keys)
    return cells


def _as_text(column: tf.Tensor) -> tf.Tensor:
    if not column.dtype.is_floating:
        return _keys.as_text(_tables.Keys(column))
    # A fraction counts as the float32 nearest to it, which is all that most models are given.
    exact = tf.cast(column, tf.float64)
    rounded = tf.cast(column, tf.float32)
    number = tf.where(tf.equal(exact, tf.floor(exact)), exact, tf.cast(rounded, tf.float64))
    is_integer = tf.equal(number, tf.floor(number)) & (tf.abs(number) < 2.0**63)
    integers = tf.cast(tf.where(is_integer, number, tf.zeros_like(number)), tf.int64)
    bits = "f" + tf.strings.as_string(tf.bitcast(rounded, tf.int32))
    text = tf.where(is_integer, tf.strings.as_string(integers), bits)
    return tf.where(tf.math.is_nan(exact), "", text)


class Sums(NamedTuple):
    """What two sets of values can be combined by. All are 0 for no values."""

    weight: np.ndarray
    total: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # Of the deviations from the mean.

    def combined(self, axis: int, where: np.ndarray | bool = True) -> "Sums":
        """Combines the entries along `axis`, which stays with the size 1."""

        def add(terms: np.ndarray) -> np.ndarray:
            return np.sum(terms, axis, keepdims=True, where=where & (self.weight > 0))

        with np.errstate(invalid="ignore", divide="ignore"):  # Of terms that are left out.
            weight = add(self.weight)
            mean = add(self.mean * (self.weight / weight))
            squares = add(self.squares + self.weight * (self.mean - mean) ** 2)
        return Sums(weight, add(self.total), mean, squares)

    def without_each_fold(self) -> "Sums":
        """The first axis is the fold. Subtracting would leave a trace of a row in its result."""

        def both(first: Sums, second: Sums) -> Sums:
            return Sums(*map(np.concatenate, zip(first, second, strict=True))).combined(0)

        folds = [Sums(*(part[i : i + 1] for part in self)) for i in range(len(self.weight))]
        nothing = Sums(*map(np.zeros_like, folds[0]))
        before = itertools.accumulate(folds[:-1], both, initial=nothing)
        after = list(itertools.accumulate(folds[:0:-1], both, initial=nothing))
        others = map(both, before, reversed(after))
        return Sums(*map(np.concatenate, zip(*others, strict=True)))
