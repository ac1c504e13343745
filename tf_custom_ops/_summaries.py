"""Quantile summaries of columns or of groups, and what can be learned from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops._library import ops


class Lists(NamedTuple):
    """Ascending lists that lie end to end: list i is `values[splits[i] : splits[i + 1]]`."""

    values: np.ndarray
    splits: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[Lists]) -> Lists:
        lengths = np.concatenate([[0], *(np.diff(part.splits) for part in parts)])
        return cls(np.concatenate([part.values for part in parts]), np.cumsum(lengths))

    def padded(self, width: int, filler: float | np.generic) -> np.ndarray:
        matrix = np.full([len(self.splits) - 1, width], filler, self.values.dtype)
        matrix[np.arange(width) < np.diff(self.splits)[:, None]] = self.values
        return matrix


class Summaries(NamedTuple):
    """As cc/ops/summary_ops.cc lays them out."""

    values: tf.Tensor
    ranks: tf.Tensor
    row_splits: tf.Tensor

    def bins(self, num_bins: int) -> tuple[Lists, Lists]:
        """Returns the boundaries for floats, and those for integers."""
        floats, integers, splits = map(np.asarray, ops.tfco_summary_bins(*self, num_bins))
        return Lists(floats, splits), Lists(integers, splits)

    def interpolated_quantiles(self, fewest: int, most: int) -> Lists:
        return Lists(*map(np.asarray, ops.tfco_summary_interpolate(*self, fewest, most)))
