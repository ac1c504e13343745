"""The types of arguments, their checks, and warnings to the caller."""

import inspect
import numbers
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

Leaf = TypeVar("Leaf")

# An object of pandas, Polars, pyarrow or DuckDB. None of them need be installed.
Foreign: TypeAlias = Any
Frame: TypeAlias = nw.DataFrame[Foreign]

# An element of a Beam pipeline. Beam would enforce a narrower type, and pick a coder by it.
Untyped: TypeAlias = Any

# A config or a header, as JSON can hold it.
Json: TypeAlias = Mapping[str, Any]

# A structure as `tf.nest` and `keras.tree` walk it.
Nested: TypeAlias = (
    Leaf | tuple["Nested[Leaf]", ...] | list["Nested[Leaf]"] | Mapping[Hashable, "Nested[Leaf]"]
)


class ArrowStreamable(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class LazyFrame(Protocol):
    def collect_schema(self) -> object: ...


# Numbers, a table, or batches of either. docs/reference/tables.md lists the kinds.
Data: TypeAlias = (
    ArrayLike | tf.Tensor | tf.SparseTensor | ArrowStreamable | LazyFrame | Iterable[object]
)
# The name of a column, or several.
Names: TypeAlias = Hashable | Iterable[Hashable]
# The name of the column that holds the weights, or the weights themselves.
Weights: TypeAlias = str | ArrayLike


def as_list(names: Names) -> list[Hashable]:
    """Returns one name, or an iterable of names, as a list."""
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


def warn(message: str) -> None:
    """Warns at the user's line, since Python shows a warning only once for each line."""
    # This is `skip_file_prefixes`, which `warnings.warn` lacks before Python 3.12.
    packages = "tf_custom_ops", "tensorflow", "tensorflow_estimator", "keras"
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in packages:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
