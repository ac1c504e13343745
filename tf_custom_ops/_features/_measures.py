"""What is gathered about each list's values. These statistics have several results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops._groups import Input, Request, Role, Statistic
from tf_custom_ops._summaries import Summaries
from tf_custom_ops._tables import Cells, ColumnType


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

    def _finish(self, results: Sequence[Cells], types: Mapping[Role, ColumnType]) -> Moments:
        """Of vectors, it gives those of all groups for each index in turn."""
        return Moments(*(np.asarray(cells.values, np.float64).T.ravel() for cells in results))


@dataclass(eq=False)
class SummaryOf(Statistic):
    column: str
    epsilon: float

    def _requests(self) -> list[Request]:
        return [Request("summary", {"value": Input(self.column)}, [self.epsilon], (None,))]

    def _finish(self, results: Sequence[Cells], types: Mapping[Role, ColumnType]) -> Summaries:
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
