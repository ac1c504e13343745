"""Finds the columns and the weights in an element, which may be a tuple as in Keras."""

from typing import NamedTuple

import numpy as np

from tf_custom_ops._base import Weights
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._kinds import is_array
from tf_custom_ops._tables._names import Name, is_table, read_columns, require


class Element(NamedTuple):
    columns: dict[Name, Column]
    weights: Column | None
    num_joined: int = 1  # The elements of a dataset that this one stands for.

    @property
    def has_rows(self) -> bool:
        return any(column.num_rows != 0 for column in self.columns.values())


class Parts:
    """The first element tells how all are made up. The other arguments are those of `Table`.

    Attributes:
      weights_part: The place of the weights in a tuple, if they are in one.
      weights_column: The name of the column of weights, in a list that is empty if there is none.
    """

    def __init__(
        self,
        first: object,
        label: str,
        weights: Weights | None,
        weighted: bool | None,
        *,
        is_in_memory: bool,
    ) -> None:
        self._label, self._weights = label, weights
        self.weights_column: list[Name] = [weights] if isinstance(weights, str) else []
        self.weights_part: int | None = None
        self._is_tuple = False
        # In memory, a tuple may also be a row of numbers.
        if isinstance(first, tuple) and (
            not is_in_memory or (first and (weighted or is_table(first[0])))
        ):
            self._is_tuple = True
            self.weights_part = self._find_weights_part(first, weighted)
        if weights is not None and not (self.weights_column or is_in_memory):
            raise ValueError(
                f"weights given as {type(weights).__name__} cannot follow the batches of {label}: "
                "name a column, or make them (values, weights) pairs"
            )
        if weighted and not self.is_weighted:
            raise ValueError(f"weighted=True needs (values, weights) pairs, but {label} has none")

    @property
    def is_weighted(self) -> bool:
        return self._weights is not None or self.weights_part is not None

    def features(self, element: object) -> object:
        return self._part(element, 0) if self._is_tuple else element

    def weights(self, element: object) -> object:
        """Returns them unless they are a column."""
        return (
            self._weights if self.weights_part is None else self._part(element, self.weights_part)
        )

    def split(self, element: object, columns: dict[Name, Column] | None = None) -> Element:
        """Takes the `columns` of the element, if they are known already."""
        columns = columns or read_columns(self.features(element), self._label)
        if self.weights_column:
            require(columns, self.weights_column, "weights")
            return Element(columns, columns[self.weights_column[0]])
        weights = self.weights(element)
        return Element(columns, None if weights is None else Column(weights, "weights"))

    def _part(self, element: object, place: int) -> object:
        if not (isinstance(element, tuple) and len(element) > place):
            raise TypeError(f"{self._label} began with a tuple, but goes on with {element!r:.80}")
        return element[place]

    def _find_weights_part(self, first: tuple[object, ...], weighted: bool | None) -> int | None:
        label, size = self._label, len(first)
        if not 1 <= size <= 3:
            raise ValueError(
                f"tuples in {label} must be (x, y), (x, weights) or (x, y, weights), "
                f"got {size} parts"
            )
        if not (size == 3 or (size == 2 and weighted)):
            return None
        if self._weights is not None:
            raise ValueError(f"{label} holds its own weights, so give no other weights")
        return size - 1


def refuse_numbers_as_parts(first: object, label: str) -> None:
    if isinstance(first, tuple) and all(map(np.isscalar, first)):
        raise TypeError(
            f"{label} yields the tuple {first!r:.80}: yield a list for a batch of values, "
            "or say with weighted= what the second number is"
        )


def refuse_unclear_tuple(data: object, label: str) -> None:
    """For data in memory, where a tuple may have been meant as several batches."""
    if not (isinstance(data, tuple) and len(data) > 1):
        return
    if is_array(data[0]) and not is_table(data[0]):
        raise TypeError(
            f"{label} is a tuple of arrays: pass x alone if it is (x, y), say weighted=True if it "
            f"is (values, weights), or pass np.stack({label}) if they are rows"
        )
    if len(data) == 2 and all(map(is_table, data)):
        features, labels = (set(read_columns(part, label)) for part in data)
        if features == labels:
            raise TypeError(
                f"{label} is a pair of tables with the same columns, but a pair is (features, "
                f"labels): pass list({label}) if they are two batches, or else the first alone"
            )
