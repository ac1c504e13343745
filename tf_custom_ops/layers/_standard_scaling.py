"""`StandardScaling`."""

import keras
import numpy as np

from tf_custom_ops._base import Names, check_bool
from tf_custom_ops._features._measures import Moments, MomentsOf
from tf_custom_ops._features._scaling import Scaling, without_noise
from tf_custom_ops.layers._scaler import Scaler


class _Standard(Scaling[Moments]):
    CENTER = "mean"

    def measure(self, column: str) -> MomentsOf:
        return MomentsOf(column)

    def center_and_spread(self, measured: Moments) -> tuple[np.ndarray, np.ndarray]:
        _, mean, variance = (part[measured.weights > 0] for part in measured)
        return mean, without_noise(np.sqrt(variance), np.abs(mean), mean.dtype)


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class StandardScaling(Scaler):
    """Maps each column to (x - mean) / standard deviation, as scikit-learn's `StandardScaler` does.

    Missing values are skipped. The arguments, and what stands in for no spread, are those of
    `RobustScaling`, but `fill_missing` reads a missing value as the mean.

    >>> layer = tfco.layers.StandardScaling()
    >>> layer.adapt([1, None, 5], verbose=False)
    >>> layer([3, 7]).numpy().tolist()
    [0.0, 2.0]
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
        recipe = _Standard(check_bool(fill_missing, "fill_missing"))
        super().__init__(recipe, columns, by, min_count, missing_is_key, resumable, **kwargs)
