"""The base of layers that map numbers to floats."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_custom_ops.layers._column_layer import ColumnLayer
from tf_custom_ops.layers._stores import Lookup


class ScalingLayer(ColumnLayer):
    """A column that had no values at all has nothing to go by, so all its values count as gaps."""

    def __init__(
        self,
        max_length: int,
        fill_missing: bool,
        epsilon: float,
        columns: Any,
        by: Any,
        **kwargs: Any,
    ) -> None:
        if fill_missing not in (False, True):
            raise TypeError(f"fill_missing must be a bool, got {fill_missing!r}")
        super().__init__(max_length, epsilon, columns, by, **kwargs)
        self._check_gives_floats()
        self.fill_missing = bool(fill_missing)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "fill_missing": self.fill_missing}

    def _in_one_dtype(
        self, values: tf.Tensor, lookup: Lookup, groups: tf.Tensor | None
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the values and the tables as float64, or as float32 where TFLite may need it.

        A value without a list becomes NaN. tf2onnx turns a `tf.where` into products unless it tests
        `is_nan` or has a constant NaN, so no other may see NaN or infinity.
        """
        dtype = tf.float32 if values.dtype == tf.float32 and groups is None else tf.float64
        one, nan = tf.constant(1, dtype), tf.constant(np.nan, dtype)
        values = tf.cast(values, dtype) * tf.where(lookup.lengths > 0, one, nan)
        return values, [tf.cast(lookup.table(name), dtype) for name in self._BLANKS]
