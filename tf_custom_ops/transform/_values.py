"""Checks the tensors that Transform's functions take, and aligns keys and weights with them."""

from typing import TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_custom_ops import _tables
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform._tracing import describe

TensorLike: TypeAlias = AnyTensor | ArrayLike


def as_tensor(x: TensorLike) -> AnyTensor:
    return x if isinstance(x, AnyTensor) else tf.convert_to_tensor(x)


def as_numbers(x: TensorLike, argument: str = "x") -> AnyTensor:
    x = as_tensor(x)
    if not (x.dtype.is_floating or x.dtype.is_integer):
        raise TypeError(f"{describe(argument, x)} must hold numbers, got {x.dtype.name}")
    return x


def boundaries_for(x: AnyTensor, boundaries: TensorLike, argument: str) -> tf.Tensor:
    """Converts boundaries to a tensor, without rounding them to float32 if `x` is wider."""
    if not (fits_float32(x.dtype) or any(map(tf.is_tensor, tf.nest.flatten(boundaries)))):
        boundaries = np.asarray(boundaries)
    return as_numbers(boundaries, argument)


def as_tokens(x: TensorLike, argument: str = "x") -> AnyTensor:
    x = as_tensor(x)
    if x.dtype != tf.string and not x.dtype.is_integer:
        raise ValueError(
            f"{describe(argument, x)} must hold strings or integers, got {x.dtype.name}"
        )
    return x


def checked_sparse_matrix(x: TensorLike, argument: str = "x") -> tf.SparseTensor:
    if not isinstance(x, tf.SparseTensor) or x.shape.rank != 2:
        raise ValueError(
            f"{describe(argument, x)} must be a SparseTensor of rank 2, got {type_name(x)}"
        )
    return x


def type_name(x: TensorLike) -> str:
    """Describes a value's type and shape for a message."""
    if not isinstance(x, AnyTensor):
        return f"{x!r:.80}"
    return f"a {'Tensor' if isinstance(x, tf.Tensor) else type(x).__name__} of shape {x.shape}"


def stored(x: AnyTensor) -> tf.Tensor:
    """Returns the values of a sparse or ragged tensor, and a dense tensor as it is."""
    if isinstance(x, tf.RaggedTensor):
        return x.flat_values
    return x.values if isinstance(x, tf.SparseTensor) else x


def flat(x: AnyTensor) -> tf.Tensor:
    values = stored(x)
    return values if values.shape.rank == 1 else tf.reshape(values, [-1])


def as_text(keys: tf.Tensor) -> tf.Tensor:
    return keys if keys.dtype == tf.string else tf.strings.as_string(keys)


def nan_to_zero(values: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.math.is_nan(values), tf.zeros_like(values), values)


def fits_float32(dtype: tf.DType) -> bool:
    """Whether float32 holds every value of `dtype`."""
    return dtype == tf.float32 or dtype.size < 4


def difference(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Returns `a - b` as float64. Integers neither overflow nor are rounded beforehand."""
    if a.dtype not in (tf.int64, tf.uint64):
        return tf.cast(a, tf.float64) - tf.cast(b, tf.float64)
    # float64 holds the upper 53 bits, and the lower 11.
    upper = [tf.cast(tf.bitwise.right_shift(each, 11), tf.float64) for each in (a, b)]
    lower = [tf.cast(tf.bitwise.bitwise_and(each, 2047), tf.float64) for each in (a, b)]
    return (upper[0] - upper[1]) * 2048 + (lower[0] - lower[1])


def refuse_rounded_integers(least: np.ndarray, greatest: np.ndarray, label: str) -> None:
    """Raises if float64 would round integers by more than a 100,000th of their range."""
    if least.dtype.kind == "f":
        return
    step = np.spacing(np.maximum(np.abs(least * 1.0), np.abs(greatest * 1.0)))
    is_close = (least < greatest) & (step > 1) & (greatest * 1.0 - least < 1e5 * step)
    if is_close.any():
        raise ValueError(
            f"{label} holds integers from {least[is_close][0]} to {greatest[is_close][0]}, which "
            "float64 cannot tell apart: subtract an offset first, such as tft.min(x)"
        )


def num_rows(x: AnyTensor) -> tf.Tensor:
    if isinstance(x, tf.RaggedTensor):
        return x.nrows(tf.int64)
    return x.dense_shape[0] if isinstance(x, tf.SparseTensor) else tf.shape(x, tf.int64)[0]


def by_row(x: AnyTensor, per_row: tf.Tensor) -> tf.Tensor:
    """Reshapes or gathers a vector with an entry per row, so that it broadcasts to `stored(x)`."""
    values, rows = _tables.stored_values(x)
    entries = per_row if rows is None else tf.gather(per_row, rows)
    if values.shape.rank == 1:
        return entries
    ones = tf.ones([tf.rank(values) - 1], tf.int32)
    return tf.reshape(entries, tf.concat([tf.shape(entries), ones], 0))


def broadcast_flat(x: AnyTensor, entries: tf.Tensor) -> tf.Tensor:
    """Broadcasts `entries` to `stored(x)`, and flattens them to align with `flat(x)`."""
    values = stored(x)
    if values.shape.rank == 1 and entries.shape.rank == 1:
        return entries
    return flat(tf.broadcast_to(entries, tf.shape(values)))


def keys_for(x: AnyTensor, key: TensorLike) -> tf.Tensor:
    """Returns strings that broadcast to `stored(x)`, from a key for each row or for each value."""
    if key is None:
        raise ValueError(f"{describe('key', key)} is None: use the function that takes no key")
    key = as_tokens(key, "key")
    if isinstance(key, tf.Tensor):
        is_per_value = isinstance(x, tf.Tensor) and 1 < (key.shape.rank or 0) == x.shape.rank
        return as_text(key if is_per_value else by_row(x, flat(key)))
    if type(key) is not type(x):
        raise ValueError(f"{describe('key', key)} is {type_name(key)}, but x is {type_name(x)}")
    message = f"{describe('key', key)} must have a value wherever x has one"
    checks = [
        tf.debugging.assert_equal(ours, theirs, message)
        for ours, theirs in zip(_structure(x), _structure(key), strict=True)
    ]
    with tf.control_dependencies(checks):
        return as_text(tf.identity(stored(key)))


def _structure(x: tf.SparseTensor | tf.RaggedTensor) -> list[tf.Tensor]:
    return [x.indices[:, 0]] if isinstance(x, tf.SparseTensor) else list(x.nested_row_splits)
