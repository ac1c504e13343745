"""`QuantileNormalization`."""

import functools
import statistics
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _arguments, _sketch
from tf_custom_ops._summaries import Lists, Summaries
from tf_custom_ops.layers._scaling import ScalingLayer

_DISTRIBUTIONS = ("uniform", "normal")
_SMALLEST_TAIL = 1e-7  # Ranks 0 and 1 count as this far in, which is 5.2 standard deviations.


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class QuantileNormalization(ScalingLayer):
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
      fill_missing: Whether to read a gap as the median. By default it gives NaN.
      epsilon: The largest rank error of a quantile, as a fraction of the total weight.
      columns: The columns of a table to map. By default all that hold numbers, but the keys.
      by: The name of a key column, or several, to learn for each key.
    """

    # Evenly spaced quantiles, and for each the rank of a value that equals it.
    _BLANKS: ClassVar = {"quantiles": np.float64(np.nan), "ranks": np.float64(np.nan)}

    def __init__(
        self,
        num_quantiles: int = 1000,
        output_distribution: str = "uniform",
        *,
        fill_missing: bool = False,
        epsilon: float = 0.001,
        columns: Any = None,
        by: Any = None,
        **kwargs: Any,
    ) -> None:
        num_quantiles = _arguments.check_integer(
            num_quantiles, "num_quantiles", 2, _sketch.MAX_BINS
        )
        if output_distribution not in _DISTRIBUTIONS:
            raise ValueError(
                f"output_distribution must be one of {_DISTRIBUTIONS}, got {output_distribution!r}"
            )
        super().__init__(num_quantiles, fill_missing, epsilon, columns, by, **kwargs)
        self.num_quantiles = num_quantiles
        self.output_distribution = output_distribution

    def get_config(self) -> dict[str, Any]:
        options = {
            "num_quantiles": self.num_quantiles,
            "output_distribution": self.output_distribution,
        }
        return {**super().get_config(), **options}

    def _learn_lists(self, summaries: Summaries) -> dict[str, Lists]:
        quantiles = summaries.interpolated_quantiles(2, self.num_quantiles)
        return {"quantiles": quantiles, "ranks": Lists(_ranks_of_ties(quantiles), quantiles.splits)}

    def _map(self, values: tf.Tensor, lists: tf.Tensor, groups: tf.Tensor | None) -> tf.Tensor:
        lookup = self._store.look_up(lists, groups)
        values, [quantiles, ranks] = self._in_one_dtype(values, lookup, groups)
        dtype, last = values.dtype, lookup.lengths - 1
        if self.fill_missing:
            median = lookup.at(quantiles, last // 2) / 2 + lookup.at(quantiles, (last + 1) // 2) / 2
            median, _ = self._in_one_dtype(median, lookup, groups)
            values = tf.where(tf.math.is_nan(values), median, values)

        above = lookup.count_passed(values, quantiles)
        low, high = lookup.at(quantiles, above - 1), lookup.at(quantiles, above)
        part = (values - low) / (high - low)
        part = tf.where(tf.math.is_nan(part), tf.constant(0.5, dtype), part)  # Beside infinity.
        # Outside the quantiles, low equals high and the part is infinite.
        rank = tf.clip_by_value((tf.cast(above - 1, dtype) + part) / tf.cast(last, dtype), 0, 1)
        if dtype == tf.float64:  # A value that Keras has rounded to float32 is still a tie.
            for quantile, index in ((high, above), (low, above - 1)):
                rounded = tf.cast(tf.cast(quantile, tf.float32), dtype)
                rank = tf.where(tf.equal(values, rounded), lookup.at(ranks, index), rank)
        rank = tf.where(tf.equal(values, low), lookup.at(ranks, above - 1), rank)

        if self.output_distribution == "normal":
            rank = _inverse_normal(rank)
        middle = 0.5 if self.output_distribution == "uniform" else 0
        return tf.where(
            tf.math.is_nan(values),
            tf.constant(middle if self.fill_missing else np.nan, dtype),
            rank,
        )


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


def _inverse_normal(rank: tf.Tensor) -> tf.Tensor:
    """`tf.math.ndtri` within 1e-6, in ops that TFLite and ONNX have."""
    tail = tf.maximum(tf.minimum(rank, 1 - rank), _SMALLEST_TAIL)
    x = tf.math.log(-tf.math.log(tail))
    distance = functools.reduce(lambda total, term: total * x + term, _distance_polynomial())
    return tf.where(rank < 0.5, -distance, tf.where(rank > 0.5, distance, tf.zeros_like(rank)))


@functools.cache
def _distance_polynomial() -> list[float]:
    """How far from 0 a normal tail of weight p begins is smooth in x = log(-log(p))."""
    x = np.linspace(np.log(np.log(2)), np.log(-np.log(_SMALLEST_TAIL)), 200)
    distances = [-statistics.NormalDist().inv_cdf(p) for p in np.exp(-np.exp(x))]
    return np.polyfit(x, distances, 7).tolist()
