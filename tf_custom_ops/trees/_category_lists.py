"""Works out which features LightGBM's lists of category names belong to.

LightGBM stores the names of each pandas categorical of the training frame, in order, but not which
columns those were. They need not be its categorical features: an ordered categorical is numeric,
and `categorical_feature=` can leave one out or add a column of integers. So any assignment is
possible that keeps the order and gives each list a feature whose values can be its codes.
"""

import enum
import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tf_custom_ops.trees._forest import Feature

Names: TypeAlias = Sequence[str | int | float]
NO_LIST = -1


class Kind(enum.Enum):
    """The type of an input column, as far as it tells which list the column has."""

    CATEGORICAL = enum.auto()
    TEXT = enum.auto()
    NUMBERS = enum.auto()
    BOOLEANS = enum.auto()
    UNKNOWN = enum.auto()  # It is absent, all missing, or holds the codes of a matrix.


class CategoryLists:
    """The possible assignments of `lists` to features. A list is known by its first index.

    `greatest_codes` has each feature's greatest value in training, or None if its values cannot be
    codes. `undecided` has the features on which the assignments differ.
    """

    def __init__(self, lists: Sequence[Names], greatest_codes: Sequence[int | None]) -> None:
        self.lists = lists
        self._first: dict[tuple[str | int | float, ...], int] = {}
        self._ids = [self._first.setdefault(tuple(names), i) for i, names in enumerate(lists)]
        self._greatest = np.array([np.inf if x is None else x for x in greatest_codes], float)
        self._sizes = np.array(list(map(len, lists)), int)[:, None]
        self._costs = np.where(self._greatest < self._sizes, 0, np.inf)
        self.undecided = [i for i, x in enumerate(self._options(self._costs)) if len(x) > 1]

    def likeliest(self, is_categorical: Sequence[bool]) -> list[Names | None]:
        """Returns each feature's list. It prefers categorical features that have the last code."""
        costs = self._costs + np.where(is_categorical, self._greatest < self._sizes - 1, 2)
        chosen = (x.pop() if len(x) == 1 else NO_LIST for x in self._options(costs))
        return [None if x == NO_LIST else self.lists[x] for x in chosen]

    def place(self, features: Sequence[Feature], kinds: Sequence[Kind]) -> dict[int, int]:
        """Returns the list of each undecided feature that the `kinds` of those features decide.

        It keeps the assignments that fit the kinds best. If the columns have the types of
        training, the true one is among them.
        """
        costs, columns = self._costs.copy(), list(zip(self.undecided, kinds, strict=True))
        for index, kind in columns:
            costs[:, index] += self._costs_of_kinds[kind]
        options, placed = self._options(costs), {}
        # A list on a column of unknown kind could hide that its own column has the wrong type.
        may_hide = any(kind is Kind.UNKNOWN and options[i] != {NO_LIST} for i, kind in columns)
        for index, kind in columns:
            likeliest = self._first.get(tuple(features[index].categories or ()), NO_LIST)
            if may_hide and likeliest != NO_LIST and kind is Kind.NUMBERS:
                options[index].add(likeliest)
            if (own := self._choose(options[index], kind, likeliest)) is not None:
                placed[index] = own
        return placed

    def _choose(self, options: set[int], kind: Kind, likeliest: int) -> int | None:
        fitting = {x for x in options if x == NO_LIST or self._costs_of_kinds[kind][x] < 1}
        if fitting == {likeliest} or likeliest in options - fitting:
            return likeliest  # If the column does not fit it, reading it says so.
        if kind in (Kind.CATEGORICAL, Kind.TEXT):
            return fitting.pop() if len(fitting) == 1 else None
        # Numbers get only the likeliest list, since the limits of float32 are known only for that.
        return NO_LIST if kind is Kind.UNKNOWN or fitting <= {NO_LIST} else None

    @functools.cached_property
    def _costs_of_kinds(self) -> dict[Kind, np.ndarray]:
        """For each list, -1 if a column of this kind speaks for it, and 1 if against it."""
        is_text = np.array(list(map(has_text, self.lists)))
        return {
            Kind.CATEGORICAL: np.full(len(is_text), -1),
            Kind.TEXT: np.where(is_text, -1, 1),
            Kind.NUMBERS: is_text,
            Kind.BOOLEANS: np.array([not set(names) <= {False, True} for names in self.lists]),
            Kind.UNKNOWN: np.zeros(len(is_text)),
        }

    def _options(self, costs: np.ndarray) -> list[set[int]]:
        """Returns what each feature gets in the assignments of least cost: lists, or `NO_LIST`."""
        before, after = _least_costs(costs), _least_costs(costs[::-1, ::-1])[::-1, ::-1]
        least = before[-1, -1]
        is_paired = before[:-1, :-1] + costs + after[1:, 1:] == least
        is_skipped = (before[:, :-1] + after[:, 1:] == least).any(axis=0)
        ids = np.array([*self._ids, NO_LIST])
        return [set(ids[own].tolist()) for own in np.vstack([is_paired, is_skipped]).T]


def has_text(names: Names) -> bool:
    return any(isinstance(name, str) for name in names)


def _least_costs(costs: np.ndarray) -> np.ndarray:
    """Entry [i, j] is the least cost of assigning the first i lists among the first j features."""
    table = np.zeros((costs.shape[0] + 1, costs.shape[1] + 1))
    for row, own in enumerate(costs):
        table[row + 1] = np.minimum.accumulate(np.append(np.inf, table[row, :-1] + own))
    return table
