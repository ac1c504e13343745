"""Checks of arguments other than data."""

import numbers
from collections.abc import Hashable, Iterable
from types import ModuleType
from typing import TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_custom_ops import _tables
from tf_custom_ops._typing import Names

Floats = TypeVar("Floats", np.ndarray, tf.Tensor)


def as_fractions(fractions: ArrayLike) -> tf.Tensor:
    """Returns fractions as float64. The op checks their range."""
    given = _tables.as_numbers(fractions, "fractions")
    if given.dtype == tf.float32:
        return _as_decimals(given, tf.experimental.numpy)
    return tf.cast(given, tf.float64)


def as_list(names: Names) -> list[Hashable]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        return [names]
    return list(names)


def check_bool(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_ | int) or value not in (False, True):
        raise TypeError(f"{name} must be a bool, got {value!r}")
    return bool(value)


def check_epsilon(epsilon: object) -> float:
    if not isinstance(epsilon, numbers.Real):
        raise TypeError(f"epsilon must be a number, got {epsilon!r}")
    if not 0 < float(epsilon) < 1:
        raise ValueError(f"epsilon must be above 0 and below 1, got {epsilon!r}")
    return float(epsilon)


def check_fractions(fractions: ArrayLike) -> np.ndarray:
    """Returns fractions that are known before any data is read, as float64."""
    array = _tables.to_array(fractions, "fractions")
    array = _as_decimals(array, np) if array.dtype == np.float32 else array.astype(np.float64)
    outside = array[~((array >= 0) & (array <= 1))]
    if outside.size:
        raise ValueError(f"fractions must be between 0 and 1, got {outside[0]}")
    return array


def check_integer(value: object, name: str, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be between {low} and {high}, got {value}")
    return int(value)


def check_names(names: Names, argument: str) -> list[Hashable]:
    """Returns the name of one column, or the names of several, as a list."""
    listed = as_list(names)
    if not all(isinstance(name, Hashable) for name in listed):
        raise TypeError(
            f"{argument} must be the name of a column or a list of names, got {names!r}"
        )
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"{argument} must name at least one column and none twice, got {listed}")
    return listed


def _as_decimals(fractions: Floats, numpy: ModuleType) -> Floats:
    """Widens float32, whose 0.1 lies just past that rank, to the short decimal it stands for."""
    widened = numpy.asarray(fractions, np.float64)
    decimal = numpy.floor(widened * 1e6 + 0.5) / 1e6
    return numpy.where(numpy.asarray(decimal, np.float32) == fractions, decimal, widened)
