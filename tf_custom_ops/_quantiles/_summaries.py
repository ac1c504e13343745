"""Quantile summaries of columns or groups, and the bins and quantiles computed from them."""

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
        """For each value, the index of its list."""
        return np.repeat(np.arange(len(self.splits) - 1), self.lengths)

    def padded(self, width: int, filler: float | np.generic) -> np.ndarray:
        """Returns a matrix with a list in each row, followed by `filler`."""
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
        """The total weight of each summary."""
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
        first, last = self.row_splits[owners], self.row_splits[owners + 1] - 1
        below = _bisect(self.values[1:], first, last - 1, cuts.values, np.less)
        return self._ranks_between(below, np.minimum(below + 1, last)) / self.weights[owners]

    def boundary_rows(self, num_buckets: int) -> np.ndarray:
        """Returns the rows that cut each summary into buckets of equal weight; -1 if it is empty.

        Entry [s, i] is the first row of summary s whose cumulative weight exceeds the share
        `(i + 1) / num_buckets`, which is TensorFlow Transform's rule.
        """
        ends = self._ranks_between(slice(None, -1), slice(1, None))
        is_filled = np.diff(self.row_splits) > 0
        first, last = (
            self.row_splits[:-1][is_filled, None],
            self.row_splits[1:][is_filled, None] - 1,
        )
        totals, step = self.weights[is_filled, None], 2**20 // max(len(is_filled), 1) + 1
        rows = np.full([len(is_filled), num_buckets - 1], -1)
        for start in range(1, num_buckets, step):  # About a million boundaries at a time.
            targets = np.arange(start, min(start + step, num_buckets)) * totals / num_buckets
            found = _bisect(ends, first, last, targets, np.less_equal)
            rows[is_filled, start - 1 : start - 1 + step] = found
        return rows

    def _ranks_between(self, below: np.ndarray | slice, above: np.ndarray | slice) -> np.ndarray:
        """Estimates the weight below a point between two adjacent rows. Exact if the summary is."""
        weight, least, greatest = self.ranks.T
        return (least + weight)[below] / 2 + (greatest - weight)[above] / 2


def _bisect(
    keys: np.ndarray, low: np.ndarray, high: np.ndarray, targets: np.ndarray, precedes: np.ufunc
) -> np.ndarray:
    """For each target, returns the first index in [low, high) whose key does not precede it.

    Gives `high` if there is none. All searches advance together.
    """
    while np.any(is_open := low < high):
        middle = (low + high) // 2
        is_later = is_open & precedes(keys.take(middle, mode="clip"), targets)
        low, high = np.where(is_later, middle + 1, low), np.where(is_later, high, middle)
    return low
