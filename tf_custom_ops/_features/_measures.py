"""What is gathered about each list's values. These statistics have several results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops._groups import Input, Request, Role, Statistic
from tf_custom_ops._quantiles import Summaries
from tf_custom_ops._tables import Array, ColumnType


class Moments(NamedTuple):
    """The variance is that of the population. Without weight, it and the mean are NaN."""

    weights: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


@dataclass(eq=False)
class MomentsOf(Statistic):
    column: str

    def _requests(self) -> list[Request]:
        values: dict[Role, Input] = {"value": Input(self.column, takes_vectors=True)}
        return [Request("count", values), Request("mean", values), Request("variance", values, [0])]

    def _finish(self, results: Sequence[Array], types: Mapping[Role, ColumnType]) -> Moments:
        """Of vectors, it gives those of all groups for each index in turn."""
        return Moments(*(np.asarray(cells.values, np.float64).T.ravel() for cells in results))


@dataclass(eq=False)
class SummaryOf(Statistic):
    column: str
    epsilon: float

    def _requests(self) -> list[Request]:
        return [Request("summary", {"value": Input(self.column)}, [self.epsilon], (None,))]

    def _finish(self, results: Sequence[Array], types: Mapping[Role, ColumnType]) -> Summaries:
        """A row of a summary comes as four words: the value, and the bits of its three ranks."""
        [cells], dtype = results, types["value"].dtype
        assert cells.row_splits is not None
        words = np.asarray(cells.values).reshape(-1, 4)
        values = words[:, 0].copy()
        if dtype.is_floating:
            values = values.view(np.float64).astype(dtype.as_numpy_dtype, copy=False)
        elif dtype == tf.uint64:
            values ^= np.int64(-(2**63))
        return Summaries(values, words[:, 1:].copy().view(np.float64), cells.row_splits // 4)


def from_both_ends(
    values: np.ndarray, splits: np.ndarray, share: float, lists: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Returns the entries this share in from each end of the lists, or 0s for an empty one."""
    starts, ends = splits[:-1][lists], splits[1:][lists] - 1
    inset = ((ends - starts) * share).astype(np.int64)
    if not len(values):
        return np.zeros([2, len(starts)], values.dtype)
    return np.where(ends < starts, 0, values.take([starts + inset, ends - inset], mode="clip"))


def ranges_of(measured: Summaries | Moments, groups: np.ndarray) -> np.ndarray:
    """Returns what `_input_types.is_too_coarse` takes about some groups, and their weights."""
    if isinstance(measured, Moments):
        weights, mean, variance = (np.nan_to_num(part[groups]) for part in measured)
        deviation = np.sqrt(variance)
        size = np.abs(mean) + deviation
        return np.array([size, 2 * deviation * (deviation > 1e-15 * size), size, weights])
    values, ranks, splits = measured
    lower, upper = middle = from_both_ends(values, splits, 0.25, groups).astype(np.longdouble)
    ends = from_both_ends(values, splits, 0, groups).astype(np.float64)
    size = np.abs(middle).max(0)
    noise = 4 * np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0
    with np.errstate(invalid="ignore", over="ignore"):  # Of infinite values.
        spread = np.where(upper - lower > noise * size, upper - lower, 0)
        weights = from_both_ends(ranks[:, 2], splits, 0, groups)[1]
        return np.array([size, spread, np.abs(ends).max(0), weights], np.float64)
