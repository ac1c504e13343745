"""Where a layer keeps what it has learned: lists of numbers, in tables of one shape.

Both stores keep everything in variables and assign to them in place, so that a function which was
traced before `adapt` uses what is learned after. Neither needs an initializer when it is served.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _search
from tf_custom_ops.layers._key_index import KeyIndex

Arrays = dict[str, np.ndarray]


class Lookup(NamedTuple):
    """The list of each value is `table(name)[start : start + length]`, once they are broadcast."""

    table: Callable[[str], tf.Tensor]
    starts: tf.Tensor
    lengths: tf.Tensor
    max_length: int
    rows: tf.Tensor | None = None  # Given if the tables are matrices, with a list in each row.

    def count_passed(self, values: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        if self.rows is None or not self.max_length:
            return _search.count_passed(values, table, self.starts, self.lengths, self.max_length)
        matrix = tf.reshape(table, [-1, self.max_length])
        count = _search.count_passed_in_rows(values, matrix, self.rows)
        return count if values.dtype.is_floating else tf.minimum(count, self.lengths)

    def at(self, table: tf.Tensor, index: Any) -> tf.Tensor:
        """Returns an entry of each list: the nearest that it has, and anything if it is empty."""
        index = tf.minimum(self.lengths - 1, index)
        return _search.take(table, self.starts + tf.maximum(index, 0))


class WeightStore:
    """A Keras weight for each table, with a row for each list. NaN fills a row of the first."""

    def __init__(self, weights: Mapping[str, keras.Variable], blank: np.generic) -> None:
        self._weights = weights
        self._first = next(iter(weights))
        self._blank = blank

    def has_learned(self) -> bool:
        first = self._weights[self._first].numpy()
        return not first.size or not np.array_equal(
            first, np.full_like(first, self._blank), equal_nan=True
        )

    def read(self) -> Arrays:
        return {name: weight.numpy() for name, weight in self._weights.items()}

    def check(self, arrays: Arrays, owner: str) -> None:
        for name, weight in self._weights.items():
            if name not in arrays or arrays[name].shape != tuple(weight.shape):
                shapes = {name: array.shape for name, array in arrays.items()}
                raise ValueError(f"{owner} needs {name} of shape {weight.shape}, got {shapes}")

    def assign(self, arrays: Arrays) -> None:
        for name, weight in self._weights.items():
            weight.assign(arrays[name])

    def overall(self, name: str) -> np.ndarray:
        return self._weights[name].numpy()

    def matrix(self, name: str) -> tf.Tensor:
        return tf.convert_to_tensor(self._weights[name].value)

    def look_up(self, lists: tf.Tensor, groups: None = None) -> Lookup:
        first = self.matrix(self._first)
        width = first.shape[1]
        lengths = tf.reduce_sum(tf.cast(~tf.math.is_nan(first), tf.int32), axis=1)

        def table(name: str) -> tf.Tensor:
            matrix = self.matrix(name)
            return tf.reshape(matrix, [-1]) if width else tf.zeros([1], matrix.dtype)

        return Lookup(table, lists * width, tf.gather(lengths, lists), width, lists)


class KeyedStore(tf.Module):
    """Keys, and arrays of any size. Group 0 is all rows, and the keys' groups follow."""

    def __init__(self, empty: Arrays) -> None:
        super().__init__()
        self.keys = KeyIndex()
        self._variables = {
            name: tf.Variable(array, trainable=False, shape=[None] * array.ndim, name=name)
            for name, array in empty.items()
        }

    def has_learned(self) -> bool:
        return len(self.keys) > 0

    def read(self) -> Arrays:
        return {name: part.numpy() for name, part in self._variables.items()} | self.keys.read()

    def check(self, arrays: Arrays, owner: str) -> None:
        if missing := {*self._variables, *KeyIndex.NAMES} - set(arrays):
            raise ValueError(f"{owner} has keys, but the stored layer lacks {sorted(missing)}")

    def assign(self, arrays: Arrays) -> None:
        self.keys.assign(arrays)
        for name, variable in self._variables.items():
            variable.assign(arrays[name])

    def table(self, name: str) -> tf.Tensor:
        return tf.convert_to_tensor(self._variables[name])


class ListsByKey(KeyedStore):
    """Lists of any length, which lie end to end in the tables.

    `starts` and `lengths` have a row for each list of the layout and a column for each group. A key
    that had no values points at the list of all rows.
    """

    def __init__(self, dtypes: Mapping[str, Any], max_length: int) -> None:
        tables = {name: np.zeros([1], dtype) for name, dtype in dtypes.items()}
        super().__init__(tables | dict.fromkeys(("starts", "lengths"), np.zeros([1, 1], np.int64)))
        self._max_length = max_length

    def overall(self, name: str) -> np.ndarray:
        """Returns the lists of all rows, as a `WeightStore` would hold them."""
        starts, lengths = (self._variables[part][:, :1].numpy() for part in ("starts", "lengths"))
        places = np.arange(self._max_length)
        is_used = places < lengths
        return np.where(is_used, self._variables[name].numpy()[starts + places * is_used], np.nan)

    def look_up(self, lists: tf.Tensor, groups: tf.Tensor) -> Lookup:
        shape = tf.shape(self.table("starts"), tf.int64)
        # Before adapt there is one empty list, which stands for all.
        cells = tf.minimum(tf.cast(lists, tf.int64), shape[0] - 1) * shape[1] + groups
        starts, lengths = (
            _search.take(tf.reshape(self.table(name), [-1]), cells)
            for name in ("starts", "lengths")
        )
        return Lookup(self.table, starts, lengths, self._max_length)
