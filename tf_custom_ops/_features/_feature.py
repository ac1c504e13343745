"""A feature: an analyzer and a mapper that belong together, with the arrays between them."""

import abc
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Analyzer, Arrays
from tf_custom_ops._base import Json, Names, check_bool, check_integer
from tf_custom_ops._features._layout import Layout, check_names
from tf_custom_ops._tables import Name

# The arrays as a mapper gets them, with the keys as `_keys.searchable` makes them.
Tensors = Mapping[str, tf.Tensor]


class Learned(NamedTuple):
    """`arrays` are what the mapper needs, and `notes` what only `to_table` or a later pass does."""

    layout: Layout
    arrays: Arrays
    notes: Arrays


class FeatureAnalyzer(Analyzer[Learned], Protocol):
    def columns(self, table: _tables.Table) -> list[Name]:
        """Returns those that `update` needs."""

    def compact(self, *, keep_exact: bool = False) -> None:
        """Makes the state smaller, within the error that it is allowed.

        With `keep_exact`, a sketch that still has all its values is left alone.
        """

    def save(self) -> list[bytes]:
        """Returns the state in a form that is safe to load, which a pickle is not."""


class Keying(NamedTuple):
    """How rows are grouped.

    Attributes:
      by: The key columns. Without any, all rows are one group.
      min_count: A key whose values weigh less gets what all rows gave. With 1, any value will do.
      missing_is_key: Whether a missing key is a key like any other, and not an unseen one.
    """

    by: tuple[Name, ...] = ()
    min_count: int = 1
    missing_is_key: bool = False

    @classmethod
    def checked(cls, by: Names | None, min_count: int, missing_is_key: bool) -> "Keying":
        keying = cls(
            () if by is None else check_names(by, "by"),
            check_integer(min_count, "min_count", 1, 2**53),
            check_bool(missing_is_key, "missing_is_key"),
        )
        if by is None and keying != cls():
            raise ValueError(f"min_count={min_count} and missing_is_key={missing_is_key} need by=")
        return keying

    @property
    def settings(self) -> dict[str, object]:
        """Those that decide what a stored key means. A lone key column may have any name."""
        order = {"by": list(self.by)} if len(self.by) > 1 else {}
        return {"num_keys": len(self.by), "missing_is_key": self.missing_is_key, **order}

    def is_enough(self, weights: np.ndarray) -> np.ndarray:
        return weights > 0 if self.min_count == 1 else weights >= self.min_count


class Feature(abc.ABC):
    """Holds settings alone, and can be pickled."""

    keying: Keying
    has_free_order = False  # Whether the data decides the order of the layout's columns.

    @property
    @abc.abstractmethod
    def settings(self) -> Json:
        """Those that decide what the arrays mean, as JSON can hold them."""

    @abc.abstractmethod
    def resumed(self, layout: Layout, state: Sequence[bytes]) -> FeatureAnalyzer:
        """Returns the analyzer that saved `state`."""

    @abc.abstractmethod
    def blank(self, layout: Layout) -> Arrays:
        """Returns the arrays before anything is learned, which the mapper can be traced with."""

    @abc.abstractmethod
    def check(self, layout: Layout, arrays: Arrays) -> None:
        """Raises ValueError, with a clause on what is wrong, unless the mapper can use `arrays`."""

    @abc.abstractmethod
    def has_learned(self, tensors: Tensors) -> tf.Tensor: ...

    @abc.abstractmethod
    def to_table(self, learned: Learned) -> Arrays: ...


def require_shapes(arrays: Arrays, shapes: Mapping[str, Sequence[int]]) -> None:
    for name, shape in shapes.items():
        if name not in arrays:
            raise ValueError(f"it needs {name}, but got {sorted(arrays)}")
        if arrays[name].shape != tuple(shape):
            raise ValueError(f"it needs {name} of shape {tuple(shape)}, got {arrays[name].shape}")
