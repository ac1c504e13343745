"""Reads the fractions at which quantiles are asked for."""

from types import ModuleType
from typing import TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_custom_ops import _tables

Floats = TypeVar("Floats", np.ndarray, tf.Tensor)


def as_fractions(fractions: ArrayLike) -> tf.Tensor:
    """Returns fractions as float64. The op checks their range."""
    given = _tables.as_numbers(fractions, "fractions")
    if given.dtype == tf.float32:
        return _as_decimals(given, tf.experimental.numpy)
    return tf.cast(given, tf.float64)


def check_fractions(fractions: ArrayLike) -> np.ndarray:
    """Returns fractions that are known before any data is read, as float64."""
    array = _tables.to_array(fractions, "fractions")
    array = _as_decimals(array, np) if array.dtype == np.float32 else array.astype(np.float64)
    outside = array[~((array >= 0) & (array <= 1))]
    if outside.size:
        raise ValueError(f"fractions must be between 0 and 1, got {outside[0]}")
    return array


def _as_decimals(fractions: Floats, numpy: ModuleType) -> Floats:
    """Widens float32, whose 0.1 lies just past that rank, to the short decimal it stands for."""
    widened = numpy.asarray(fractions, np.float64)
    decimal = numpy.floor(widened * 1e6 + 0.5) / 1e6
    return numpy.where(numpy.asarray(decimal, np.float32) == fractions, decimal, widened)
