"""Gathers the statistics of `GroupStatistics`, for all rows and for each key."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._groups import Groups
from tf_custom_ops._tables import WHOLE, Name
from tf_custom_ops.data._statistics import Count, CountDistinct, Mean, Statistic, Sum
from tf_custom_ops.layers import _key_index
from tf_custom_ops.layers._layout import Layout
from tf_custom_ops.layers._stores import Arrays

# For no values these are 0. The others fall back on all rows.
_TOTALS = (Count, CountDistinct, Sum)


class GroupLearner:
    def __init__(
        self, by: Sequence[Name], statistics: Mapping[str, Statistic], weighted: bool
    ) -> None:
        self._by, self._statistics = list(by), dict(statistics)
        typical = {name: s for name, s in statistics.items() if not isinstance(s, _TOTALS)}
        # A statistic may have the name of a key, which a result of `Groups` may not.
        results = {_result_of(name): statistic for name, statistic in statistics.items()}
        results |= {_count_of(name): _count_for(statistic) for name, statistic in typical.items()}
        self._by_key = Groups(list(map(str, by)), results, weighted)
        # The mean of all rows follows from those of the groups.
        others = {_result_of(name): s for name, s in typical.items() if not isinstance(s, Mean)}
        self._overall = Groups([], others, weighted) if others else None
        self._has_rows = False

    def wanted(self, table: _tables.Table) -> _tables.Wanted:
        if not table.names and len(self._by) == 1 and not self._reads_values:
            return _tables.Wanted(keys=[WHOLE])
        table.require(self._by, "by")
        if not self._reads_values:
            return _tables.Wanted(keys=self._by)
        return Groups([], self._statistics).wanted(table)._replace(keys=self._by)

    def update(self, batch: _tables.Batch) -> None:
        if WHOLE in batch.keys:
            batch = dataclasses.replace(batch, keys={self._by[0]: batch.keys[WHOLE]})
        numbers = {name: _without_unit_axis(column) for name, column in batch.numbers.items()}
        keys = _key_index.by_row(batch, list(batch.keys))
        batch = dataclasses.replace(batch, numbers=numbers, keys=keys)
        self._has_rows |= self._by_key.add(batch) > 0
        if self._overall is not None:
            self._overall.add(batch)

    def merge(self, other: GroupLearner) -> None:
        self._has_rows |= other._has_rows
        self._by_key.merge(other._by_key)
        if self._overall is not None and other._overall is not None:
            self._overall.merge(other._overall)

    def conclude(self, smoothing: float) -> tuple[Layout, Arrays]:
        """Returns the statistics side by side, in a row for an unseen key and one for each key."""
        if not self._has_rows:
            raise ValueError("data holds no values to adapt to: it is empty")
        keys, results = self._by_key.results()
        arrays, has_key = _key_index.from_results(keys)
        overall = {} if self._overall is None else self._overall.results()[1]
        widths: dict[Name, int | None] = {}
        columns = []
        for name, statistic in self._statistics.items():
            own = results[_result_of(name)].astype(np.float64)
            unseen = np.zeros_like(own[:1])
            if not isinstance(statistic, _TOTALS):
                count = results[_count_of(name)]
                if not count.any():
                    raise ValueError(f"{name} has no values to adapt to in {statistic._column!r}")
                count = count.reshape(count.shape + (1,) * (own.ndim - count.ndim))
                is_mean = isinstance(statistic, Mean)
                unseen = _mean_of_means(own, count) if is_mean else overall[_result_of(name)]
                own = np.where(count > 0, own, unseen)
                if smoothing and is_mean:
                    own = _smoothed(own, count, unseen, smoothing)
            widths[name] = own.shape[1] if own.ndim > 1 + len(statistic._shape) else None
            column = np.concatenate([unseen, own[has_key]])
            columns.append(column.reshape(len(column), math.prod(own.shape[1:])))
        return Layout(widths), arrays | {"statistics": np.hstack(columns)}

    @property
    def _reads_values(self) -> bool:
        return any(s._column is not None or s._weights for s in self._statistics.values())


def _mean_of_means(means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # An element of a vector may have had no values.
        shares = counts / counts.sum(axis=0)
    return np.sum(np.where(counts > 0, means, 0) * shares, axis=0, keepdims=True)


def _smoothed(
    means: np.ndarray, counts: np.ndarray, overall: np.ndarray, smoothing: float
) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # An infinite mean makes the overall one infinite too.
        drawn = means + (overall - means) * (smoothing / (counts + smoothing))
    return np.where(means == overall, means, drawn)


def _result_of(name: str) -> str:
    return f"statistics[{name!r}]"


def _count_of(name: str) -> str:
    return f"the count of {name}"


def _count_for(statistic: Statistic) -> Statistic:
    count = Count(statistic._column)
    return count if statistic._weights is None else count._weighted_by(statistic._weights)


def _without_unit_axis(column: tf.Tensor) -> tf.Tensor:
    """Keras gives a column the shape [n, 1]."""
    return tf.squeeze(column, 1) if _tables.dense_shape(column)[1:] == (1,) else column
