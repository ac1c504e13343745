"""Checks of arguments other than data."""

import numbers
from collections.abc import Hashable, Iterable

import numpy as np

from tf_custom_ops._base._typing import Names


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
