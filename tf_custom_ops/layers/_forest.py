"""A layer that runs the trees of XGBoost, LightGBM, scikit-learn or YDF."""

from __future__ import annotations

import base64
import dataclasses
import functools
import hashlib
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import trees
from tf_custom_ops._analysis import backends
from tf_custom_ops._base import Json, check_bool, tf_private
from tf_custom_ops._tables import Shape
from tf_custom_ops.layers import _inputs

_FORMAT = 1


@dataclasses.dataclass
class _Opaque:
    """Hides data from Keras, which takes no frames and would visit every item of a list."""

    data: object


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class Forest(keras.layers.Layer):
    """Predicts with a fitted model of XGBoost, LightGBM, scikit-learn or YDF.

    It has the input and the result of `Ensemble.predict`, whatever the dtype policy. It has no
    weights and no gradient. Its config holds the trees, so it loads without the model's library.

    Args:
      model: Any argument or result of `tfco.trees.load`, except for an estimator's export.
      output: "value" for probabilities or a regressor's prediction, "raw" for the scores before
        the link, or "leaf" for each tree's leaf.
      portable: Whether a graph that may be exported gets stock ops only. With False it gets this
        package's kernel, which is much faster, and needs the package wherever it is loaded.

    >>> from sklearn.tree import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor().fit([[1.0], [3.0]], [10, 20])
    >>> tfco.layers.Forest(tree)(np.array([[0.0], [2.5]])).numpy().tolist()
    [[10.0], [20.0]]
    """

    def __init__(
        self, model: object, output: trees.Output = "value", portable: bool = True, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self._output_kind = trees.check_output(output)  # Keras has a property `output`.
        self.portable = check_bool(portable, "portable")
        self._predictor = trees.predictor_of(model)
        self._rounded_to: str | None = None  # A dtype that Keras casts the next inputs through.
        self.autocast = False
        self.supports_jit = backends.supports_jit(has_strings=True)  # XLA lacks our kernel too.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.built = True

    @property
    def compute_dtype(self) -> str:
        """Always float64, since a `Sequential` without an `Input` casts its data to this."""
        return "float64"

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: object, **kwargs: object) -> Any:
        """Predicts for a matrix, a frame or a dict of columns."""
        if isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], keras.KerasTensor):
            raise TypeError(f"{self.name} takes one matrix or a dict of columns, got a list")
        return super().__call__(
            inputs if _inputs.is_symbolic(inputs) else _Opaque(inputs), **kwargs
        )

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: object) -> tf.Tensor:
        inputs = inputs.data if isinstance(inputs, _Opaque) else inputs
        if backends.is_tensorflow():
            return self._predict(inputs)
        if tf_private.in_symbolic_scope():  # The backend traces the call for its shapes alone.
            spec = self.compute_output_spec(inputs)
            return keras.ops.zeros(spec.shape, spec.dtype)
        if isinstance(inputs, Mapping):
            inputs = {name: backends.to_tensorflow(x, self.name) for name, x in inputs.items()}
        return backends.from_tensorflow(self._predict(backends.to_tensorflow(inputs, self.name)))

    def compute_output_spec(self, inputs: object) -> keras.KerasTensor:
        """Traces a call, so that a model with the wrong inputs fails when it is built."""
        with tf.Graph().as_default():
            placeholders = keras.tree.map_structure(_placeholder, backends.as_readable(inputs))
            check = functools.partial(self._check, None)
            result = self._predictor.predict(placeholders, self._output_kind, check=check)
        self._rounded_to = _inputs.rounding_of_first_call()
        return keras.KerasTensor(tuple(result.shape), result.dtype.name)

    def compute_output_shape(self, input_shape: _inputs.Shapes) -> Shape:
        shapes = input_shape.values() if isinstance(input_shape, Mapping) else [input_shape]
        num_rows, packed = next(iter(shapes))[0], self._predictor.packed
        return num_rows, packed.trees if self._output_kind == "leaf" else packed.outputs

    def _predict(self, inputs: object) -> tf.Tensor:
        check = functools.partial(self._check, self._rounded_to)
        if self._rounded_to is not None:  # Keras makes setting an attribute slow.
            self._rounded_to = None
        stock_ops = self.portable and _may_be_exported()
        result = self._predictor.predict(
            inputs, self._output_kind, stock_ops=stock_ops, check=check
        )
        return tf.stop_gradient(result) if stock_ops else result

    def _check(self, rounded_to: str | None, values: tf.Tensor, features: Sequence[int]) -> None:
        """Refuses floats that Keras has rounded, if that may change the result."""
        dtype = rounded_to or _inputs.narrowest_dtype(values)
        if dtype == "float64":
            return
        limits = self._predictor.float32_limits
        coarse = features if dtype != "float32" else [i for i in limits.too_coarse if i in features]
        if coarse:
            name = self._predictor.packed.features[coarse[0]].name
            raise TypeError(_inputs.too_coarse_message(self.name, f"the feature {name!r}", dtype))
        if limits.in_doubt and (rounded_to or _may_be_rounded(values)):
            lists = [limits.in_doubt[index] for index in features]
            columns = tf.transpose(tf.reshape(tf.cast(values, tf.float32), [-1, len(features)]))
            message = (
                f"Keras has cast the input of {self.name} to float32. Begin the model with a "
                "keras.Input of the data's dtype, give a subclass autocast=False, and give fit and "
                "predict a dataset in place of arrays. This may have moved values onto a threshold:"
            )
            _inputs.refuse(_is_among(columns, lists), columns, message)

    def get_config(self) -> dict[str, object]:
        stored = base64.b64encode(self._predictor.packed.to_bytes()).decode()
        own = {"output": self._output_kind, "portable": self.portable}
        return super().get_config() | own | {"format": _FORMAT, "forest": stored}

    @classmethod
    def from_config(cls, config: Json) -> Forest:
        options = dict(config)
        if (found := options.pop("format")) != _FORMAT:
            raise ValueError(f"this Forest has format {found!r}, so it needs a newer tf_custom_ops")
        return cls(trees.Predictor.from_bytes(base64.b64decode(options.pop("forest"))), **options)

    def get_build_config(self) -> None:
        """Returns None, since the constructor builds the layer."""

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        store["checksum"] = self._checksum()

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        """Refuses weights that were saved with other trees, which later layers were trained on."""
        saved = [np.asarray(store[name]) for name in store.keys()]  # noqa: SIM118
        if not np.array_equal(saved, [self._checksum()]):
            raise ValueError(
                f"these weights were saved with other trees than {self.name} has: make it from "
                "the same model, or load the .keras file with load_model"
            )

    def _checksum(self) -> np.ndarray:
        return np.frombuffer(hashlib.sha256(self._predictor.packed.to_bytes()).digest(), np.uint8)


def _placeholder(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.compat.v1.placeholder(spec.dtype, spec.shape)


def _may_be_exported() -> bool:
    is_local = tf.executing_eagerly() or tf_private.is_in_input_pipeline()
    return not (is_local or tf_private.is_in_keras_step())


def _may_be_rounded(tensor: tf.Tensor) -> bool:
    """Whether Keras may have made this float32 of a float64, without an `Input` that says so.

    `fit` and `predict` round arrays whatever the `Input`, and a subclass casts its arguments.
    """
    if not (tf.executing_eagerly() or tf_private.is_in_keras_step()):
        return False
    casting = [x for x in tf_private.layers_that_autocast() if not isinstance(x, keras.Sequential)]
    return bool(casting) or any(x.dtype == tf.float64 for x in _inputs.earlier_forms(tensor))


def _is_among(rows: tf.Tensor, lists: Sequence[Sequence[float]]) -> tf.Tensor:
    """Marks the values of each row that are in its sorted list of finite numbers."""
    width = 1 + max(map(len, lists))
    table = np.array([[*own, *[np.inf] * (width - len(own))] for own in lists], np.float32)
    places = tf.minimum(tf.searchsorted(table, rows), width - 1)
    return tf.equal(tf.gather(table, places, batch_dims=1), rows) & tf.math.is_finite(rows)
