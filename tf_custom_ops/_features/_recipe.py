"""What tells one feature of numeric columns from another."""

import abc
from collections.abc import Mapping
from typing import ClassVar, Generic, TypeVar

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._features._lookup import Lookup
from tf_custom_ops._features._measures import Moments
from tf_custom_ops._groups import Statistic
from tf_custom_ops._quantiles import Lists, Summaries
from tf_custom_ops._tables import AnyTensor, Shape

Measured = TypeVar("Measured", bound=Summaries | Moments)


class Recipe(abc.ABC, Generic[Measured]):
    """Learns a list of numbers from some values, and maps a value by its list.

    It knows nothing of columns, keys or tables: `ColumnFeature` does that for every recipe.
    """

    max_length: int

    # The tables of lists that `map` reads, each with what fills it before anything is learned.
    BLANKS: ClassVar[Mapping[str, np.generic]]
    # Those that only `describe` reads.
    NOTES: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def measure(self, column: str) -> Statistic:
        """Returns what to gather about the values. Its result has the `weights` of each group."""

    @abc.abstractmethod
    def learn(self, measured: Measured) -> dict[str, Lists]:
        """Returns tables of one shape, with a list for each group: an empty one for no values."""

    @abc.abstractmethod
    def map(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        """`values` are float32, float64 or int64."""

    @abc.abstractmethod
    def describe(self, tables: Mapping[str, Lists]) -> tuple[np.ndarray, Arrays]:
        """Returns the list that each row of a table for people is about, and its columns."""

    def invert(self, mapped: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        raise TypeError(f"{type(self).__name__} has no inverse")

    def fill_spreads(
        self, tables: Mapping[str, Lists], overall: Mapping[str, Lists] | None
    ) -> np.ndarray | bool:
        """Mends the lists without spread, or marks them to be replaced by that of all rows.

        Args:
          overall: The tables of all rows, if `tables` are those of the keys.
        """
        return False

    def is_infinite(self, tables: Mapping[str, Lists]) -> np.ndarray | bool:
        """Marks the lists that infinite values make useless."""
        return False

    def encode(self, mapped: AnyTensor, shape: Shape, dtype: str, in_table: bool) -> AnyTensor:
        """`mapped` is a column of this `shape`, or several that are stacked on a first axis."""
        return tf.cast(mapped, dtype)

    def encoded_shape(self, shape: Shape, in_table: bool) -> Shape:
        return shape

    @property
    def keeps_structure(self) -> bool:
        """Whether ragged or sparse values stay so."""
        return True
