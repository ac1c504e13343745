"""Analyzers that gather plain statistics of named columns, and leave their use to the caller."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._groups import Groups, Plan, Results
from tf_custom_ops._quantiles import SketchedColumn, Summaries


class Tallies:
    """Several group-bys, each of its own columns. No column's dtype may drift."""

    def __init__(self, plans: Mapping[str, Plan]) -> None:
        self._groups = {name: Groups(plan, may_drift=False) for name, plan in plans.items()}

    def update(self, batch: _tables.Batch) -> None:
        for groups in self._groups.values():
            groups.add(batch)

    def merge(self, other: Tallies) -> None:
        for name, groups in self._groups.items():
            groups.merge(other._groups[name])

    def finish(self) -> dict[str, Results]:
        return {name: groups.results() for name, groups in self._groups.items()}


class Sketches:
    """A quantile summary of the vector `name` or, given a width, of each column of that matrix.

    `weights` names a vector with a weight for each row.
    """

    def __init__(
        self, name: str, weights: str | None, dtype: tf.DType, epsilon: float, width: int | None
    ) -> None:
        self._weights = weights
        self._column = SketchedColumn(name, dtype, epsilon, width)

    def update(self, batch: _tables.Batch) -> None:
        weights = None if self._weights is None else batch.columns[self._weights]
        self._column.update(_tables.Batch(batch.columns, weights, batch.first_row))

    def merge(self, other: Sketches) -> None:
        self._column.merge(other._column.sketch)

    def finish(self) -> Summaries:
        return self._column.sketch._summaries()


class Covariance:
    """That of the population, between the columns of the matrix `name`. None without rows.

    Products are summed about each batch's own mean, so a large mean costs no precision.
    """

    def __init__(self, name: str, width: int) -> None:
        self._name = name
        self._count, self._mean, self._products = 0, np.zeros(width), np.zeros([width, width])

    def update(self, batch: _tables.Batch) -> None:
        rows = tf.cast(batch.columns[self._name].numbers(), tf.float64)
        mean = tf.reduce_mean(rows, axis=0)
        rows -= mean
        self._join(len(rows), mean.numpy(), tf.matmul(rows, rows, transpose_a=True).numpy())

    def merge(self, other: Covariance) -> None:
        self._join(other._count, other._mean, other._products)

    def finish(self) -> np.ndarray | None:
        return self._products / self._count if self._count else None

    @np.errstate(invalid="ignore")
    def _join(self, count: int, mean: np.ndarray, products: np.ndarray) -> None:
        if count:
            share, step = count / (self._count + count), mean - self._mean
            self._products = self._products + products + np.outer(step, step) * self._count * share
            self._mean = self._mean + step * share
            self._count += count
