"""`QuantileNormalization`: ranks between 0 and 1, or their normal scores."""

import functools
import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays, SummaryOf
from tf_custom_ops._base import Data, Names, check_bool, check_epsilon, check_integer
from tf_custom_ops._quantiles import MAX_BINS, Lists, Summaries
from tf_custom_ops.layers._column_transform import ColumnTransform, Lookup, from_both_ends
from tf_custom_ops.layers._columnwise import ColumnwiseLayer

_DISTRIBUTIONS = ("uniform", "normal")
_SMALLEST_TAIL = 1e-7  # Ranks are clipped to this far from 0 and 1: 5.2 standard deviations.


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class QuantileNormalization(ColumnwiseLayer):
    """Maps each value to its rank in its column, as scikit-learn's `QuantileTransformer` does.

    The minimum gets 0 and the maximum 1. Other tied values get the middle of their ranks, and a
    value between two quantiles gets a rank between theirs.

    >>> layer = tfco.layers.QuantileNormalization()
    >>> layer.adapt([1, 10, 100, 1000, 10000], verbose=False)
    >>> layer([0, 55, 100]).numpy().tolist()
    [0.0, 0.375, 0.5]

    Args:
      num_quantiles: How many quantiles to keep for each column, at most.
      output_distribution: "uniform" gives the rank, and "normal" the value of the standard normal
        distribution that has this rank, within +-5.2.
      fill_missing: Whether to read a missing value as the median. By default it gives NaN.
      epsilon: The largest rank error of a quantile, as a fraction of the total weight.
      columns, by, min_count, missing_is_key, resumable: As in `RobustScaling`.
    """

    def __init__(
        self,
        num_quantiles: int = 1000,
        output_distribution: str = "uniform",
        *,
        fill_missing: bool = False,
        epsilon: float = 0.001,
        columns: Names | None = None,
        by: Names | None = None,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: object,
    ) -> None:
        if output_distribution not in _DISTRIBUTIONS:
            raise ValueError(
                f"output_distribution must be one of {_DISTRIBUTIONS}, got {output_distribution!r}"
            )
        transform = _Ranks(
            check_integer(num_quantiles, "num_quantiles", 2, MAX_BINS),
            output_distribution == "normal",
            check_bool(fill_missing, "fill_missing"),
            check_epsilon(epsilon),
        )
        super().__init__(transform, columns, by, min_count, missing_is_key, resumable, **kwargs)
        self._check_gives_floats()
        self.num_quantiles, self.epsilon = transform.max_length, transform.epsilon
        self.output_distribution, self.fill_missing = output_distribution, transform.fill_missing

    def get_config(self) -> dict[str, object]:
        options = ("num_quantiles", "output_distribution", "fill_missing", "epsilon")
        return super().get_config() | {name: getattr(self, name) for name in options}

    def inverse(self, y: Data) -> Any:
        """Returns the values that the layer maps to `y`, as `RobustScaling.inverse` does."""
        return self(y, invert=True)


@dataclass
class _Ranks(ColumnTransform[Summaries]):
    """Interpolates ranks between up to `max_length` quantiles."""

    max_length: int
    is_normal: bool
    fill_missing: bool
    epsilon: float

    def __post_init__(self) -> None:
        # Evenly spaced quantiles, and for each the rank of a value that equals it.
        self.tables = dict.fromkeys(["quantiles", "ranks"], np.float64(np.nan))

    def statistic(self, column: str) -> SummaryOf:
        return SummaryOf(column, self.epsilon)

    def fit(self, summary: Summaries) -> dict[str, Lists]:
        quantiles = summary.interpolated_quantiles(2, self.max_length)
        return {"quantiles": quantiles, "ranks": Lists(_ranks_of_ties(quantiles), quantiles.splits)}

    def handle_constants(
        self, tables: Mapping[str, Lists], overall: Mapping[str, Lists] | None
    ) -> np.ndarray | bool:
        """A key whose values are all equal is ranked among all rows."""
        least, greatest = from_both_ends(*tables["quantiles"], 0)
        return least == greatest

    def is_infinite(self, tables: Mapping[str, Lists]) -> np.ndarray | bool:
        """A few infinite values get the ranks 0 and 1. An infinite quartile is more than a few."""
        return np.isinf(from_both_ends(*tables["quantiles"], 0.25)).any(0)

    def apply(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        values = lookup.as_floats(values)
        dtype, last = values.dtype, lookup.lengths - 1
        quantiles, ranks = (tf.cast(lookup.table(name), dtype) for name in self.tables)
        if self.fill_missing:
            median = lookup.at(quantiles, last // 2) / 2 + lookup.at(quantiles, (last + 1) // 2) / 2
            values = tf.where(tf.math.is_nan(values), lookup.as_floats(median), values)

        above = lookup.count_passed(values, quantiles)
        low, high = lookup.at(quantiles, above - 1), lookup.at(quantiles, above)
        # Outside the quantiles, low equals high. A span of 1 keeps the gradients finite there.
        span = _fill_nan(high - low, 1)
        part = _fill_nan((values - low) / (span + tf.cast(tf.equal(span, 0), dtype)), 0.5)
        steps = tf.cast(tf.maximum(last, 1), dtype)
        rank = tf.clip_by_value((tf.cast(above - 1, dtype) + part) / steps, 0, 1)
        if dtype == tf.float64:  # A value that Keras has rounded to float32 is still a tie.
            for quantile, index in ((high, above), (low, above - 1)):
                rounded = tf.cast(tf.cast(quantile, tf.float32), dtype)
                rank = tf.where(tf.equal(values, rounded), lookup.at(ranks, index), rank)
        rank = tf.where(tf.equal(values, low), lookup.at(ranks, above - 1), rank)

        missing = (0 if self.is_normal else 0.5) if self.fill_missing else np.nan
        scores = _inverse_normal_cdf(rank) if self.is_normal else rank
        return tf.where(tf.math.is_nan(values), tf.constant(missing, dtype), scores)

    def invert(self, scores: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        scores = lookup.as_floats(scores)
        rank = _fill_nan(scores, 0)
        rank = _normal_cdf(rank) if self.is_normal else tf.clip_by_value(rank, 0, 1)
        quantiles = tf.cast(lookup.table("quantiles"), rank.dtype)
        position = rank * tf.cast(lookup.lengths - 1, rank.dtype)
        index = tf.cast(position, lookup.lengths.dtype)
        low, high = lookup.at(quantiles, index), lookup.at(quantiles, index + 1)
        part = position - tf.cast(index, rank.dtype)
        # Beside an infinite quantile, take the nearer one instead of interpolating.
        nearest = lookup.at(quantiles, tf.cast(position + 0.5, index.dtype))
        is_steep = tf.math.is_nan((high - low) * 0)
        span = tf.where(is_steep, tf.zeros_like(low), high - low)
        values = tf.where(is_steep, nearest, low) + part * span
        return tf.where(tf.math.is_nan(scores), tf.constant(np.nan, rank.dtype), values)

    def describe(self, tables: Mapping[str, Lists]) -> tuple[np.ndarray, Arrays]:
        quantiles = tables["quantiles"]
        return quantiles.owners, {"quantile": quantiles.values, "rank": tables["ranks"].values}


def _fill_nan(numbers: tf.Tensor, other: float) -> tf.Tensor:
    return tf.where(tf.math.is_nan(numbers), tf.constant(other, numbers.dtype), numbers)


def _ranks_of_ties(quantiles: Lists) -> np.ndarray:
    """Gives each run of equal quantiles its middle rank, but the first run 0 and the last 1."""
    values, splits = quantiles
    starts_run = np.ones(len(values) + 1, bool)
    starts_run[1:-1] = values[1:] != values[:-1]
    starts_run[splits] = True
    edges = np.flatnonzero(starts_run)
    num_runs = np.diff(np.searchsorted(edges, splits))
    start, end = np.repeat(splits[:-1], num_runs), np.repeat(quantiles.lengths - 1, num_runs)
    first, last = edges[:-1] - start, edges[1:] - 1 - start
    ranks = (first + last) / 2 / end
    ranks[last == end] = 1
    ranks[first == 0] = 0
    return np.repeat(ranks, np.diff(edges))


def _normal_cdf(score: tf.Tensor) -> tf.Tensor:
    """Returns the ranks of normal scores. The clipped extremes give exactly 0 and 1 again."""
    tail = tf.math.erfc(tf.abs(score) / math.sqrt(2)) / 2
    tail *= tf.cast(tail > 1.001 * _SMALLEST_TAIL, tail.dtype)
    return tf.where(score < 0, tail, 1 - tail)


def _inverse_normal_cdf(rank: tf.Tensor) -> tf.Tensor:
    """`tf.math.ndtri` within 1e-6, in ops that TFLite and ONNX have."""
    is_low = rank < 0.5
    tail = tf.maximum(tf.where(is_low, rank, 1 - rank), _SMALLEST_TAIL)
    x = tf.math.log(-tf.math.log(tail))
    distance = functools.reduce(lambda total, term: total * x + term, _distance_polynomial())
    # At 0.5 this gives exactly 0, and still has the gradient.
    distance -= tf.stop_gradient(distance * tf.cast(tf.equal(rank, 0.5), rank.dtype))
    return tf.where(is_low, -distance, distance)


@functools.cache
def _distance_polynomial() -> list[float]:
    """Fits -ndtri(p) as a polynomial in x = log(-log(p)), in which it is smooth."""
    x = np.linspace(np.log(np.log(2)), np.log(-np.log(_SMALLEST_TAIL)), 200)
    distances = [-statistics.NormalDist().inv_cdf(p) for p in np.exp(-np.exp(x))]
    return np.polyfit(x, distances, 7).tolist()
