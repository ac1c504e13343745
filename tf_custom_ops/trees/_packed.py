"""Runs a forest from its stored bytes, on matrices of floats."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Json, ops, tf_private
from tf_custom_ops._tables import zero_copy_tensor
from tf_custom_ops.trees import _packing, _stock_ops, _stored
from tf_custom_ops.trees._forest import Feature, Forest, Output

# A float32 or float64 matrix of [rows, features]. Or a list of matrices and vectors, whose columns
# together are the features.
Inputs: TypeAlias = tf.Tensor | np.ndarray | Sequence[tf.Tensor | np.ndarray]

_FLOATS = (tf.float32, tf.float64)
_DTYPES: dict[str, type[np.floating]] = {"float32": np.float32, "float64": np.float64}


class PackedForest:
    """The bytes of a forest. They hold all of it but the gains.

    Both ways to predict take inputs of either float type, and round them as the forest's library
    would. They return [rows, outputs] in `dtype`, or for "leaf" an int32 [rows, trees].
    """

    def __init__(self, data: bytes) -> None:
        """Raises ValueError if `data` is damaged, or from a later release."""
        self._data = data
        with tf_private.eager_mode():
            # The kernel keeps the forest's layout for as long as this tensor lives.
            self._tensor = tf.constant(data)
            try:
                ops.tfco_forest_check(self._tensor)
            except tf.errors.InvalidArgumentError as error:
                reason = error.message.partition("ForestCheck: ")[2].partition(" [Op:")[0]
                raise ValueError(reason) from None
        self._header, self._arrays = _stored.read(data)
        self.dtype = tf.float32 if self._header.score_bytes == 4 else tf.float64
        self.outputs, self.trees = len(self._arrays.base), len(self._arrays.tree_sizes)
        try:
            description = json.loads(self._arrays.description.tobytes())
            self.features = [
                Feature(name, None if categories is None else dict(categories), unseen)
                for name, categories, unseen in description["features"]
            ]
            self.input_dtype = _DTYPES[description["input_dtype"]]
            self.metadata: Json = description["metadata"]
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise ValueError(f"the forest's description is damaged: {error!r}") from None
        if (named := len(self.features)) != self._header.features:
            raise ValueError(f"the forest has {self._header.features} features, but names {named}")

    def to_bytes(self) -> bytes:
        return self._data

    def __reduce__(self) -> tuple[type["PackedForest"], tuple[bytes]]:
        return type(self), (self._data,)

    def predict(self, inputs: Inputs, output: Output = "value") -> tf.Tensor:
        """Predicts with this package's kernel."""
        dtype = tf.int32 if output == "leaf" else self.dtype
        if tf.executing_eagerly():
            parts = _as_tensors(inputs, zero_copy_tensor)
            return ops.tfco_forest_predict(self._tensor, parts, dtype, output)
        parts = self._check_shapes(_as_tensors(inputs))
        result = ops.tfco_forest_predict(tf.constant(self._data), parts, dtype, output)
        result.set_shape([None, self.trees if output == "leaf" else self.outputs])
        return result

    def predict_with_stock_ops(self, inputs: Inputs, output: Output = "value") -> tf.Tensor:
        """Predicts with TensorFlow's own ops. Leaves and raw scores equal those of `predict`."""
        parts = self._check_shapes(_as_tensors(inputs))
        return self._stock_forest.predict(parts, output)

    @functools.cached_property
    def _stock_forest(self) -> _stock_ops.StockForest:
        return _stock_ops.StockForest(self._header, self._arrays)

    def _check_shapes(self, parts: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns the parts with known widths."""
        count = len(self.features)
        if len(parts) == 1 and (parts[0].shape.rank is None or parts[0].shape[1:] == [None]):
            return [tf.ensure_shape(parts[0], [None, count])]
        for index, part in enumerate(parts):
            if part.shape.rank not in (1, 2) or not part.shape[1:].is_fully_defined():
                raise ValueError(
                    f"inputs[{index}] must be a vector or a matrix of known width, got shape "
                    f"{part.shape}"
                )
        if (width := sum(part.shape[1:].num_elements() for part in parts)) != count:
            raise ValueError(f"inputs must have {count} columns, one for each feature, got {width}")
        return parts


def pack(forest: Forest) -> PackedForest:
    """Raises ValueError if the trees are not trees, do not fit the forest, or are too large."""
    return PackedForest(_packing.to_bytes(forest))


def _as_tensors(
    inputs: Inputs, from_array: Callable[[np.ndarray], tf.Tensor] = tf.constant
) -> list[tf.Tensor]:
    parts = inputs if isinstance(inputs, list | tuple) else [inputs]
    tensors: list[tf.Tensor] = [from_array(x) if isinstance(x, np.ndarray) else x for x in parts]
    for tensor in tensors:
        if tensor.dtype not in _FLOATS:
            raise TypeError(f"inputs must be float32 or float64, got {tensor.dtype.name}")
    return tensors
