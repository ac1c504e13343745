"""Ranks between 0 and 1, or their normal scores."""

import functools
import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._features._lookup import Lookup
from tf_custom_ops._features._measures import SummaryOf, from_both_ends
from tf_custom_ops._features._recipe import Recipe
from tf_custom_ops._quantiles import Lists, Summaries

_SMALLEST_TAIL = 1e-7  # Ranks 0 and 1 count as this far in, which is 5.2 standard deviations.


@dataclass
class Ranks(Recipe[Summaries]):
    max_length: int
    is_normal: bool
    fill_missing: bool
    epsilon: float

    # Evenly spaced quantiles, and for each the rank of a value that equals it.
    BLANKS: ClassVar = {"quantiles": np.float64(np.nan), "ranks": np.float64(np.nan)}

    def measure(self, column: str) -> SummaryOf:
        return SummaryOf(column, self.epsilon)

    def learn(self, measured: Summaries) -> dict[str, Lists]:
        quantiles = measured.interpolated_quantiles(2, self.max_length)
        return {"quantiles": quantiles, "ranks": Lists(_ranks_of_ties(quantiles), quantiles.splits)}

    def fill_spreads(
        self, tables: Mapping[str, Lists], overall: Mapping[str, Lists] | None
    ) -> np.ndarray | bool:
        """A key whose values are all equal is ranked among all rows."""
        least, greatest = from_both_ends(*tables["quantiles"], 0)
        return least == greatest

    def is_infinite(self, tables: Mapping[str, Lists]) -> np.ndarray | bool:
        """A few infinite values get the ranks 0 and 1. An infinite quartile is more than a few."""
        return np.isinf(from_both_ends(*tables["quantiles"], 0.25)).any(0)

    def map(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        values = lookup.as_floats(values)
        dtype, last = values.dtype, lookup.lengths - 1
        quantiles, ranks = (tf.cast(lookup.table(name), dtype) for name in self.BLANKS)
        if self.fill_missing:
            median = lookup.at(quantiles, last // 2) / 2 + lookup.at(quantiles, (last + 1) // 2) / 2
            values = tf.where(tf.math.is_nan(values), lookup.as_floats(median), values)

        above = lookup.count_passed(values, quantiles)
        low, high = lookup.at(quantiles, above - 1), lookup.at(quantiles, above)
        # Outside the quantiles, low equals high. A span of 1 keeps the gradients finite there.
        span = _or_if_nan(high - low, 1)
        part = _or_if_nan((values - low) / (span + tf.cast(tf.equal(span, 0), dtype)), 0.5)
        steps = tf.cast(tf.maximum(last, 1), dtype)
        rank = tf.clip_by_value((tf.cast(above - 1, dtype) + part) / steps, 0, 1)
        if dtype == tf.float64:  # A value that Keras has rounded to float32 is still a tie.
            for quantile, index in ((high, above), (low, above - 1)):
                rounded = tf.cast(tf.cast(quantile, tf.float32), dtype)
                rank = tf.where(tf.equal(values, rounded), lookup.at(ranks, index), rank)
        rank = tf.where(tf.equal(values, low), lookup.at(ranks, above - 1), rank)

        gap = (0 if self.is_normal else 0.5) if self.fill_missing else np.nan
        mapped = _inverse_normal(rank) if self.is_normal else rank
        return tf.where(tf.math.is_nan(values), tf.constant(gap, dtype), mapped)

    def invert(self, mapped: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        mapped = lookup.as_floats(mapped)
        rank = _or_if_nan(mapped, 0)
        rank = _normal(rank) if self.is_normal else tf.clip_by_value(rank, 0, 1)
        quantiles = tf.cast(lookup.table("quantiles"), rank.dtype)
        position = rank * tf.cast(lookup.lengths - 1, rank.dtype)
        index = tf.cast(position, lookup.lengths.dtype)
        low, high = lookup.at(quantiles, index), lookup.at(quantiles, index + 1)
        part = position - tf.cast(index, rank.dtype)
        # Beside an infinite quantile there is no line, so the nearer one stands.
        nearest = lookup.at(quantiles, tf.cast(position + 0.5, index.dtype))
        is_steep = tf.math.is_nan((high - low) * 0)
        span = tf.where(is_steep, tf.zeros_like(low), high - low)
        values = tf.where(is_steep, nearest, low) + part * span
        return tf.where(tf.math.is_nan(mapped), tf.constant(np.nan, rank.dtype), values)

    def describe(self, tables: Mapping[str, Lists]) -> tuple[np.ndarray, Arrays]:
        quantiles = tables["quantiles"]
        return quantiles.owners, {"quantile": quantiles.values, "rank": tables["ranks"].values}


def _or_if_nan(numbers: tf.Tensor, other: float) -> tf.Tensor:
    return tf.where(tf.math.is_nan(numbers), tf.constant(other, numbers.dtype), numbers)


def _ranks_of_ties(quantiles: Lists) -> np.ndarray:
    """Gives each run of equal quantiles its middle rank, but the first run 0 and the last 1."""
    values, splits = quantiles
    starts_run = np.ones(len(values) + 1, bool)
    starts_run[1:-1] = values[1:] != values[:-1]
    starts_run[splits] = True
    edges = np.flatnonzero(starts_run)
    owner = np.searchsorted(splits, edges[:-1], "right") - 1
    first, last = edges[:-1] - splits[owner], edges[1:] - 1 - splits[owner]
    end = np.diff(splits)[owner] - 1
    ranks = np.where(first == 0, 0, np.where(last == end, 1, (first + last) / 2 / end))
    return np.repeat(ranks, np.diff(edges))


def _normal(score: tf.Tensor) -> tf.Tensor:
    """The scores of the minimum and the maximum give 0 and 1 again."""
    tail = tf.math.erfc(tf.abs(score) / math.sqrt(2)) / 2
    tail *= tf.cast(tail > 1.001 * _SMALLEST_TAIL, tail.dtype)
    return tf.where(score < 0, tail, 1 - tail)


def _inverse_normal(rank: tf.Tensor) -> tf.Tensor:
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
    """How far from 0 a normal tail of weight p begins is smooth in x = log(-log(p))."""
    x = np.linspace(np.log(np.log(2)), np.log(-np.log(_SMALLEST_TAIL)), 200)
    distances = [-statistics.NormalDist().inv_cdf(p) for p in np.exp(-np.exp(x))]
    return np.polyfit(x, distances, 7).tolist()
