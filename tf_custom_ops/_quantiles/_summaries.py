"""Quantile summaries of columns or of groups, and what can be learned from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_custom_ops import _tables
from tf_custom_ops._base import ops


class Lists(NamedTuple):
    """Lists that lie end to end: list i is `values[splits[i] : splits[i + 1]]`."""

    values: np.ndarray
    splits: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[Lists]) -> Lists:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), _tables.splits_of(lengths))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.splits)

    @property
    def owners(self) -> np.ndarray:
        """The list of each value."""
        return np.repeat(np.arange(len(self.splits) - 1), self.lengths)

    def padded(self, width: int, filler: float | np.generic) -> np.ndarray:
        matrix = np.full([len(self.splits) - 1, width], filler, self.values.dtype)
        matrix[np.arange(width) < self.lengths[:, None]] = self.values
        return matrix


class Summaries(NamedTuple):
    """Rows of several summaries, end to end. `ranks` holds [weight, min_rank, max_rank] of each.

    cc/core/quantiles/summary.h says what those mean.
    """

    values: np.ndarray
    ranks: np.ndarray
    row_splits: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """The total of each summary."""
        greatest = np.append(0, self.ranks[:, 2])
        return np.where(np.diff(self.row_splits) > 0, greatest[self.row_splits[1:]], 0)

    def bins(self, num_bins: int) -> tuple[Lists, Lists]:
        """Returns the boundaries for floats, and those for integers."""
        floats, integers, splits = map(np.asarray, ops.tfco_summary_bins(*self, num_bins))
        return Lists(floats, splits), Lists(integers, splits)

    def interpolated_quantiles(self, fewest: int, most: int) -> Lists:
        return Lists(*map(np.asarray, ops.tfco_summary_interpolate(*self, fewest, most)))

    def shares_below(self, cuts: Lists) -> np.ndarray:
        """Returns the share of its summary's weight below each cut, which lies between two rows."""
        owners = cuts.owners
        below, above = self.row_splits[owners], self.row_splits[owners + 1] - 1
        while np.any(above - below > 1):
            middle = (below + above) // 2
            is_below = (self.values[middle] < cuts.values) | (middle == below)
            below, above = np.where(is_below, middle, below), np.where(is_below, above, middle)
        weight, least, greatest = self.ranks.T
        bounds = (least + weight)[below] / 2 + (greatest - weight)[above] / 2
        return bounds / self.weights[owners]
