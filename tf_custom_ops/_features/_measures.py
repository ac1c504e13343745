"""What is gathered about each list's values. These statistics have several results."""

from __future__ import annotations

import numpy as np

from tf_custom_ops._analysis import Moments as Moments
from tf_custom_ops._analysis import MomentsOf as MomentsOf
from tf_custom_ops._analysis import SummaryOf as SummaryOf
from tf_custom_ops._quantiles import Summaries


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
