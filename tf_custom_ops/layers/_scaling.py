"""`RobustScaling` and `StandardScaling`, which compute (x - center) / scale."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays, Moments, MomentsOf, SummaryOf
from tf_custom_ops._base import Data, Names, check_bool, check_epsilon
from tf_custom_ops._quantiles import Lists, Summaries
from tf_custom_ops.layers._column_transform import ColumnTransform, Lookup, SomeSummary
from tf_custom_ops.layers._columnwise import ColumnwiseLayer


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class RobustScaling(ColumnwiseLayer):
    """Maps each column to (x - median) / IQR, as scikit-learn's `RobustScaler` does.

    The quartiles are interpolated between values. An interquartile range of 0, or of no more than
    rounding noise, counts as 1. A key without spread takes that of all rows.

    >>> layer = tfco.layers.RobustScaling()
    >>> layer.adapt([1, 2, 3, 4, 1000], verbose=False)
    >>> layer([3, 7]).numpy().tolist()
    [0.0, 2.0]

    Args:
      fill_missing: Whether to read a missing value as the median. By default it gives NaN.
      epsilon: The largest rank error of a quartile, as a fraction of the total weight.
      columns: The columns of a table to map. By default all that hold numbers, but the keys.
      by: The name of a key column, or several. The layer then learns for each key, and an unseen
        key gets what was learned from all rows.
      min_count: A key with fewer values gets what was learned from all rows.
      missing_is_key: Whether the rows with a missing or empty key are a group of their own.
      resumable: Whether to keep a compact state that `adapt(data, reset_state=False)` adds to.
    """

    def __init__(
        self,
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
        epsilon = check_epsilon(epsilon)
        statistic = functools.partial(SummaryOf, epsilon=epsilon)
        transform = CenterAndScale("median", statistic, _median_and_iqr, fill_missing)
        super().__init__(transform, columns, by, min_count, missing_is_key, resumable, **kwargs)
        self._check_gives_floats()
        self.fill_missing = transform.fill_missing
        self.epsilon = epsilon

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"fill_missing": self.fill_missing, "epsilon": self.epsilon}

    def inverse(self, y: Data) -> Any:
        """Returns the values that the layer maps to `y`. With `by`, `y` must have the keys too.

        Like a call, it works in a model and in an export. Float64 stays float64.
        """
        return self(y, invert=True)


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class StandardScaling(ColumnwiseLayer):
    """Maps each column to (x - mean) / standard deviation, as scikit-learn's `StandardScaler` does.

    Missing values are skipped. A deviation of 0, or of no more than rounding noise, counts as 1. A
    key without spread takes that of all rows.

    >>> layer = tfco.layers.StandardScaling()
    >>> layer.adapt([1, None, 5], verbose=False)
    >>> layer([3, 7]).numpy().tolist()
    [0.0, 2.0]

    Args:
      fill_missing: Whether to read a missing value as the mean. By default it gives NaN.
      columns, by, min_count, missing_is_key, resumable: As in `RobustScaling`.
    """

    def __init__(
        self,
        fill_missing: bool = False,
        columns: Names | None = None,
        by: Names | None = None,
        *,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: object,
    ) -> None:
        transform = CenterAndScale("mean", MomentsOf, _mean_and_deviation, fill_missing)
        super().__init__(transform, columns, by, min_count, missing_is_key, resumable, **kwargs)
        self._check_gives_floats()
        self.fill_missing = transform.fill_missing

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"fill_missing": self.fill_missing}

    def inverse(self, y: Data) -> Any:
        """Returns the values that the layer maps to `y`, as `RobustScaling.inverse` does."""
        return self(y, invert=True)


def _median_and_iqr(summary: Summaries) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.abs(quantiles := summary.interpolated_quantiles(5, 5).values.reshape(-1, 5))
    _, lower, median, upper, _ = quantiles.T
    spread = np.subtract(upper, lower, out=np.zeros_like(upper), where=upper != lower)
    # With a quarter of its weight at an infinite end, a group has no quartile on that side.
    values, ranks, splits = summary
    rows = np.flatnonzero(np.isinf(values))
    groups = np.searchsorted(splits, rows, "right") - 1
    if rows.size:
        is_heavy = ranks[rows, 0] >= summary.weights[groups] / 4
        spread[np.cumsum(summary.weights > 0)[groups[is_heavy]] - 1] = np.inf
    # Values near 0 may be the rounding errors of larger ones, so the extremes count too. They
    # count only up to 1, or an outlier would make any spread look like noise.
    magnitude = np.maximum(sizes[:, 1:4].max(1), np.minimum(sizes.max(1), 1))
    return median, _without_noise(spread, magnitude, values.dtype)


def _mean_and_deviation(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    _, mean, variance = (part[moments.weights > 0] for part in moments)
    return mean, _without_noise(np.sqrt(variance), np.abs(mean), mean.dtype)


def _without_noise(spread: np.ndarray, magnitude: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Returns 0 for a spread that rounding numbers of this magnitude and dtype could cause."""
    if dtype.kind != "f":
        return spread
    is_noise = (spread <= 4 * np.finfo(dtype).eps * magnitude) & np.isfinite(spread)
    return np.where(is_noise, 0, spread)


class CenterAndScale(ColumnTransform[SomeSummary]):
    """Computes (x - center) / scale. Each list of parameters is such a pair.

    Args:
      center: The name of the center, in `to_table` and in stored state.
      statistic: Makes the statistic of a column.
      estimate: Takes its results, and returns the center and spread of each group that has values.
    """

    max_length = 2
    refuses_overflow = True  # Any value may have overflowed, and would give an infinite result.

    def __init__(
        self,
        center: str,
        statistic: Callable[[str], SummaryOf | MomentsOf],
        estimate: Callable[[SomeSummary], tuple[np.ndarray, np.ndarray]],
        fill_missing: bool = False,
    ) -> None:
        self._center, self._statistic, self._estimate = center, statistic, estimate
        self.fill_missing = check_bool(fill_missing, "fill_missing")
        self.tables = {f"{center}_and_scale": np.float64(np.nan)}

    def statistic(self, column: str) -> SummaryOf | MomentsOf:
        return self._statistic(column)

    def fit(self, summary: SomeSummary) -> dict[str, Lists]:
        pairs = np.stack(self._estimate(summary), axis=1)
        splits = np.append(0, 2 * np.cumsum(summary.weights > 0))
        return dict.fromkeys(self.tables, Lists(pairs.ravel(), splits))

    def handle_constants(
        self, tables: Mapping[str, Lists], overall: Mapping[str, Lists] | None
    ) -> np.ndarray | bool:
        """A key without spread takes the scale of all rows. If those have none, the scale is 1."""
        [(values, splits)] = tables.values()
        places = 2 * np.flatnonzero(values[1::2] == 0) + 1
        if overall is None:
            values[places] = 1
        else:
            [pairs] = overall.values()
            num_keys = (len(splits) - 1) // (len(pairs.splits) - 1)
            lists = (np.searchsorted(splits, places) - 1) // num_keys
            values[places] = pairs.values[pairs.splits[lists] + 1]
        return False

    def is_infinite(self, tables: Mapping[str, Lists]) -> np.ndarray | bool:
        [(values, splits)] = tables.values()
        mask = np.zeros(len(splits) - 1, bool)
        mask[np.searchsorted(splits, np.flatnonzero(~np.isfinite(values)), "right") - 1] = True
        return mask

    def apply(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        values = lookup.as_floats(values)
        center, scale = self._look_up(lookup, values.dtype)
        scaled = (values - center) / scale
        if not self.fill_missing:
            return scaled
        return tf.where(tf.math.is_nan(values), tf.zeros_like(scaled), scaled)

    def invert(self, scaled: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        scaled = lookup.as_floats(scaled)
        center, scale = self._look_up(lookup, scaled.dtype)
        return scaled * scale + center

    def describe(self, tables: Mapping[str, Lists]) -> tuple[np.ndarray, Arrays]:
        [pairs] = tables.values()
        return pairs.owners[::2], {self._center: pairs.values[::2], "scale": pairs.values[1::2]}

    def _look_up(self, lookup: Lookup, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
        [name] = self.tables
        table = tf.cast(lookup.table(name), dtype)
        scale = lookup.at(table, 1)
        # An empty list has NaN or anything, which would spoil the gradients of other columns.
        is_unusable = tf.math.is_nan(scale / scale)
        return lookup.at(table, 0), tf.where(is_unusable, tf.ones_like(scale), scale)
