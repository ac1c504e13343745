"""Converts tensors for Keras's JAX and PyTorch backends, since the layers run in TensorFlow."""

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_custom_ops import _tables

BackendTensor: TypeAlias = Any  # Of JAX or PyTorch, which need not be installed.


def is_tensorflow() -> bool:
    return keras.backend.backend() == "tensorflow"


def supports_jit(has_strings: bool) -> bool:
    """Returns `Layer.supports_jit`. With False, Keras runs a model without compiling it.

    XLA has no strings. Keras has no such fallback under JAX, so there `to_tensorflow` raises an
    error that says what to do.
    """
    return not has_strings if is_tensorflow() else keras.backend.backend() == "jax"


def is_any_tensor(data: object) -> bool:
    return isinstance(data, _tables.AnyTensor) or (
        not is_tensorflow() and keras.ops.is_tensor(data)
    )


def to_tensorflow(data: BackendTensor, layer_name: str) -> _tables.AnyTensor:
    """Converts an eager tensor of JAX or PyTorch. Anything but a tensor passes unchanged."""
    if _tables.is_tensor(data) or not keras.ops.is_tensor(data):
        return data
    if keras.backend.backend() == "jax":
        is_traced = isinstance(data, sys.modules["jax"].core.Tracer)
    else:
        is_traced = data.requires_grad or sys.modules["torch"].compiler.is_compiling()
    if is_traced:
        raise RuntimeError(
            f"{layer_name} computes in TensorFlow, so it cannot be compiled or differentiated by "
            f"the {keras.backend.backend()} backend: apply it in Dataset.map, before the model"
        )
    return tf.convert_to_tensor(keras.ops.convert_to_numpy(data))


def from_tensorflow(tensor: _tables.AnyTensor) -> BackendTensor:
    """Converts a dense eager tensor. Others, as in `Dataset.map`, stay TensorFlow's."""
    is_dense_and_eager = isinstance(tensor, tf.Tensor) and tf.executing_eagerly()
    return keras.ops.convert_to_tensor(tensor.numpy()) if is_dense_and_eager else tensor


def as_readable(data: BackendTensor) -> object:
    """Puts a spec in place of each tensor that is symbolic or of another backend."""
    if isinstance(data, Mapping):
        return {name: as_readable(part) for name, part in data.items()}
    is_foreign = is_any_tensor(data) and not isinstance(data, _tables.AnyTensor)
    if not (is_foreign or isinstance(data, keras.KerasTensor)):
        return data
    is_dense = not (getattr(data, "sparse", False) is True or getattr(data, "ragged", False))
    dtype = keras.backend.standardize_dtype(data.dtype)
    return tf.TensorSpec(tuple(data.shape) if is_dense else [None], dtype)
