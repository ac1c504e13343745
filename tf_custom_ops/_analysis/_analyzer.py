"""The analyzer protocol, and the statistics that analyzers of numbers are built on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import tensorflow as tf

from tf_custom_ops._groups import Input, Request, Role, Statistic
from tf_custom_ops._quantiles import Summaries
from tf_custom_ops._tables import Array, Batch, ColumnType

Arrays = dict[str, np.ndarray]

Result = TypeVar("Result", covariant=True)
Self = TypeVar("Self")


class SupportsUpdate(Protocol):
    def update(self, batch: Batch) -> None: ...


class Analyzer(SupportsUpdate, Protocol[Result]):
    """Accumulates batches, eagerly. Beam pickles it, so it holds no Keras layer."""

    def merge(self: Self, other: Self) -> None:
        """Adds the state of an analyzer with the same arguments, which stays unchanged."""

    def finish(self) -> Result:
        """Returns the result so far. More batches may follow."""


def feed(analyzers: Collection[SupportsUpdate], batches: Iterable[Batch]) -> None:
    """Updates every analyzer with every batch, in one pass."""
    for batch in batches:
        for analyzer in analyzers:
            analyzer.update(batch)


def pack_strings(strings: tf.Tensor) -> Arrays:
    """Returns a vector of strings as two numeric arrays, which any weights file can hold."""
    return {
        "key_bytes": np.frombuffer(tf.strings.reduce_join(strings).numpy(), np.uint8),
        "key_lengths": tf.strings.length(strings).numpy(),
    }


class Moments(NamedTuple):
    """Mergeable count, mean and population variance. Where the weight is 0, ignore the others."""

    weights: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, axes: tuple[int, ...]) -> Moments:
        """Reduces `values` over `axes`, skipping NaN."""
        is_missing = np.isnan(values)
        count = np.sum(~is_missing, axes, np.float64, keepdims=True)
        mean = np.where(is_missing, 0, values).sum(axes, keepdims=True) / np.maximum(count, 1)
        squares = np.square(np.where(is_missing, 0, values - mean)).sum(axes, keepdims=True)
        parts = count, mean, squares / np.maximum(count, 1)
        return cls(*(np.squeeze(part, axes) for part in parts))

    @np.errstate(invalid="ignore", divide="ignore")  # In terms without weight, which are skipped.
    def pooled(self) -> Moments:
        """Merges the entries along the first axis. With no weight, all three results are 0."""

        def total(terms: np.ndarray) -> np.ndarray:
            return np.sum(terms, 0, where=self.weights > 0)

        weights = total(self.weights)
        shares = self.weights / weights
        mean = total(shares * self.mean)
        return Moments(weights, mean, total(shares * (self.variance + (self.mean - mean) ** 2)))

    def merged(self, other: Moments) -> Moments:
        return Moments(*map(np.stack, zip(self, other, strict=True))).pooled()


@dataclass(eq=False)
class MomentsOf(Statistic):
    """The `Moments` of each group. For vectors, they are ordered by index and then by group."""

    column: str

    def _requests(self) -> list[Request]:
        values: dict[Role, Input] = {"value": Input(self.column, takes_vectors=True)}
        return [Request("count", values), Request("mean", values), Request("variance", values, [0])]

    def _finish(self, results: Sequence[Array], types: Mapping[Role, ColumnType]) -> Moments:
        return Moments(*(np.asarray(array.values, np.float64).T.ravel() for array in results))


@dataclass(eq=False)
class SummaryOf(Statistic):
    """The quantile summary of each group."""

    column: str
    epsilon: float

    def _requests(self) -> list[Request]:
        return [Request("summary", {"value": Input(self.column)}, [self.epsilon], (None,))]

    def _finish(self, results: Sequence[Array], types: Mapping[Role, ColumnType]) -> Summaries:
        """The kernel gives four 64-bit words for each entry: its value and its three ranks."""
        [array], dtype = results, types["value"].dtype
        assert array.row_splits is not None
        words = np.asarray(array.values).reshape(-1, 4)
        values = words[:, 0].copy()
        if dtype.is_floating:
            values = values.view(np.float64).astype(dtype.as_numpy_dtype, copy=False)
        elif dtype == tf.uint64:
            values ^= np.int64(-(2**63))
        return Summaries(values, words[:, 1:].copy().view(np.float64), array.row_splits // 4)
