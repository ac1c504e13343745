"""`RobustScaling`."""

from dataclasses import dataclass

import keras
import numpy as np

from tf_custom_ops._base import Names, check_bool, check_epsilon
from tf_custom_ops._features._measures import SummaryOf
from tf_custom_ops._features._scaling import Scaling, without_noise
from tf_custom_ops._quantiles import Summaries
from tf_custom_ops.layers._scaler import Scaler


@dataclass
class _Robust(Scaling[Summaries]):
    epsilon: float

    CENTER = "median"

    def measure(self, column: str) -> SummaryOf:
        return SummaryOf(column, self.epsilon)

    def center_and_spread(self, measured: Summaries) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.abs(quantiles := measured.interpolated_quantiles(5, 5).values.reshape(-1, 5))
        _, lower, median, upper, _ = quantiles.T
        spread = np.subtract(upper, lower, out=np.zeros_like(upper), where=upper != lower)
        # With a quarter of its weight at an infinite end, a group has no quartile on that side.
        values, ranks, splits = measured
        rows = np.flatnonzero(np.isinf(values))
        groups = np.searchsorted(splits, rows, "right") - 1
        if rows.size:
            is_heavy = ranks[rows, 0] >= measured.weights[groups] / 4
            spread[np.cumsum(measured.weights > 0)[groups[is_heavy]] - 1] = np.inf
        # Noise around 0 comes from larger numbers, but an outlier must not make all else noise.
        magnitude = np.maximum(sizes[:, 1:4].max(1), np.minimum(sizes.max(1), 1))
        return median, without_noise(spread, magnitude, measured.values.dtype)


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class RobustScaling(Scaler):
    """Maps each column to (x - median) / IQR, as scikit-learn's `RobustScaler` does.

    The quartiles are interpolated between values. An interquartile range of 0, or of no more than
    rounding noise, counts as 1. A key without spread takes that of all rows.

    >>> layer = tfco.layers.RobustScaling()
    >>> layer.adapt([1, 2, 3, 4, 1000], verbose=False)
    >>> layer([3, 7]).numpy().tolist()
    [0.0, 2.0]

    Args:
      fill_missing: Whether to read a gap as the median. By default it gives NaN.
      epsilon: The largest rank error of a quartile, as a fraction of the total weight.
      columns: The columns of a table to map. By default all that hold numbers, but the keys.
      by: The name of a key column, or several, to learn for each key.
      min_count: A key with fewer values gets what was learned from all rows.
      missing_is_key: Whether the rows with a missing or empty key are a group of their own.
      resumable: Whether to keep a compact state, so that `adapt(data, reset_state=False)` can add.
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
        fill_missing = check_bool(fill_missing, "fill_missing")
        recipe = _Robust(fill_missing, check_epsilon(epsilon))
        super().__init__(recipe, columns, by, min_count, missing_is_key, resumable, **kwargs)
        self.epsilon = recipe.epsilon

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"epsilon": self.epsilon}
