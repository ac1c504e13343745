"""(x - center) / scale."""

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._features._lookup import Lookup
from tf_custom_ops._features._recipe import Measured, Recipe
from tf_custom_ops._quantiles import Lists


@dataclass
class Scaling(Recipe[Measured]):
    """A subclass says what the center and the spread are."""

    fill_missing: bool

    max_length = 2
    CENTER: ClassVar[str]  # Its name.

    def __init_subclass__(cls) -> None:
        cls.BLANKS = {f"{cls.CENTER}_and_scale": np.float64(np.nan)}

    @abc.abstractmethod
    def center_and_spread(self, measured: Measured) -> tuple[np.ndarray, np.ndarray]:
        """Returns them for each group that has values."""

    def learn(self, measured: Measured) -> dict[str, Lists]:
        center, spread = self.center_and_spread(measured)
        pairs = np.stack([center, spread], axis=1)
        splits = np.append(0, 2 * np.cumsum(measured.weights > 0))
        return dict.fromkeys(self.BLANKS, Lists(pairs.ravel(), splits))

    def fill_spreads(
        self, tables: Mapping[str, Lists], overall: Mapping[str, Lists] | None
    ) -> np.ndarray | bool:
        """A key without spread takes that of all rows, and they take 1."""
        [(values, splits)] = tables.values()
        places = 2 * np.flatnonzero(values[1::2] == 0) + 1
        if overall is None:
            values[places] = 1
        else:
            [pairs] = overall.values()
            num_keys = (len(splits) - 1) // (len(pairs.splits) - 1)
            lists = (np.searchsorted(splits, places) - 1) // num_keys
            values[places] = pairs.values[pairs.splits[lists] + 1]
        return False

    def is_infinite(self, tables: Mapping[str, Lists]) -> np.ndarray | bool:
        [(values, splits)] = tables.values()
        marks = np.zeros(len(splits) - 1, bool)
        marks[np.searchsorted(splits, np.flatnonzero(~np.isfinite(values)), "right") - 1] = True
        return marks

    def map(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        values = lookup.as_floats(values)
        center, scale = self._look_up(lookup, values.dtype)
        scaled = (values - center) / scale
        if not self.fill_missing:
            return scaled
        return tf.where(tf.math.is_nan(values), tf.zeros_like(scaled), scaled)

    def invert(self, mapped: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        mapped = lookup.as_floats(mapped)
        center, scale = self._look_up(lookup, mapped.dtype)
        return mapped * scale + center

    def describe(self, tables: Mapping[str, Lists]) -> tuple[np.ndarray, Arrays]:
        [pairs] = tables.values()
        return pairs.owners[::2], {self.CENTER: pairs.values[::2], "scale": pairs.values[1::2]}

    def _look_up(self, lookup: Lookup, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
        [name] = self.BLANKS
        table = tf.cast(lookup.table(name), dtype)
        scale = lookup.at(table, 1)
        # An empty list has NaN or anything, which would spoil the gradients of other columns.
        is_unusable = tf.math.is_nan(scale / scale)
        return lookup.at(table, 0), tf.where(is_unusable, tf.ones_like(scale), scale)


def without_noise(spread: np.ndarray, magnitude: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A spread that rounding numbers of this magnitude and dtype could cause is none."""
    if dtype.kind != "f":
        return spread
    return np.where(
        (spread <= 4 * np.finfo(dtype).eps * magnitude) & np.isfinite(spread), 0, spread
    )
