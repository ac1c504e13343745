"""`RobustScaling`."""

from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._summaries import Lists, Summaries
from tf_custom_ops.layers._scaling import ScalingLayer


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class RobustScaling(ScalingLayer):
    """Maps each column to (x - median) / IQR, as scikit-learn's `RobustScaler` does.

    The quartiles are interpolated between values. An interquartile range of 0 counts as 1.

    >>> layer = tfco.layers.RobustScaling()
    >>> layer.adapt([1, 2, 3, 4, 1000], verbose=False)
    >>> layer([3, 7]).numpy().tolist()
    [0.0, 2.0]

    Args:
      fill_missing: Whether to read a gap as the median. By default it gives NaN.
      epsilon: The largest rank error of a quartile, as a fraction of the total weight.
      columns: The columns of a table to map. By default all that hold numbers, but the keys.
      by: The name of a key column, or several, to learn for each key.
    """

    _BLANKS: ClassVar = {"median_and_scale": np.float64(np.nan)}

    def __init__(
        self,
        *,
        fill_missing: bool = False,
        epsilon: float = 0.001,
        columns: Any = None,
        by: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(2, fill_missing, epsilon, columns, by, **kwargs)

    def _learn_lists(self, summaries: Summaries) -> dict[str, Lists]:
        quantiles, splits = summaries.interpolated_quantiles(5, 5)
        _, lower, median, upper, _ = quantiles.reshape(-1, 5).T
        scale = np.subtract(upper, lower, out=np.ones_like(upper), where=upper != lower)
        return {
            "median_and_scale": Lists(np.stack([median, scale], axis=1).ravel(), splits // 5 * 2)
        }

    def _map(self, values: tf.Tensor, lists: tf.Tensor, groups: tf.Tensor | None) -> tf.Tensor:
        lookup = self._store.look_up(lists, groups)
        values, [table] = self._in_one_dtype(values, lookup, groups)
        scaled = (values - lookup.at(table, 0)) / lookup.at(table, 1)
        if not self.fill_missing:
            return scaled
        return tf.where(tf.math.is_nan(values), tf.zeros_like(scaled), scaled)
