"""What a model says that it takes."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Nested
from tf_custom_ops._tables import Name


def declared_inputs(model: keras.Model) -> Nested[keras.KerasTensor] | None:
    """Returns the structure of its `keras.Input`s, if it has any."""
    return getattr(getattr(model, "_functional", None) or model, "_inputs_struct", None)


def specs_of(declared: Nested[keras.KerasTensor]) -> dict[Name, tf.TypeSpec]:
    """Inputs go by their key in a dict, and else by their own name."""
    if isinstance(declared, Mapping):
        inputs = _tables.split_columns(declared, "inputs")
    else:
        inputs = {each.name: each for each in keras.tree.flatten(declared)}
    return {name: _spec_of(each) for name, each in inputs.items()}


def _spec_of(declared: keras.KerasTensor) -> tf.TypeSpec:
    shape = [None, *declared.shape[1:]]
    if getattr(declared, "ragged", False):
        return tf.RaggedTensorSpec(shape, declared.dtype)
    return (tf.SparseTensorSpec if declared.sparse else tf.TensorSpec)(shape, declared.dtype)
