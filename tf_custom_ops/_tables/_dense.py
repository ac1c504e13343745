"""Reads numbers that have no names, such as an argument or a matrix, without losing precision."""

import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import _tensors, conversions
from tf_custom_ops._tables._column import Column, InFrame
from tf_custom_ops._tables._errors import not_numbers
from tf_custom_ops._tables._frames import as_float_matrix, as_frame

KERNEL_DTYPES = (tf.float32, tf.float64, tf.int64)


def as_numbers(data: object, label: str) -> tf.Tensor:
    """Returns dense `data` as float32, float64 or int64, whichever holds it exactly.

    Python floats become float64, where `tf.convert_to_tensor` would round them to float32.
    """
    if isinstance(data, tf.Tensor) and data.dtype in KERNEL_DTYPES:
        return data  # Even a cast that does nothing costs as much as a small batch.
    if isinstance(data, tf.RaggedTensor | tf.SparseTensor | tf.data.Dataset):
        raise TypeError(f"{label} must be dense numbers, got a {type(data).__name__}")
    is_readable = tf.executing_eagerly() and getattr(data, "dtype", None) is tf.uint64
    if is_readable or not (_tensors.is_tensor(data) or _tensors.holds_symbolic_tensors(data)):
        data = _signed(to_array(data, label), label)
    tensor = tf.convert_to_tensor(data)
    dtype = _tensors.exact_dtype(tensor.dtype, label)
    return tensor if tensor.dtype == dtype else tf.cast(tensor, dtype)


def to_array(data: object, label: str) -> np.ndarray:
    """Returns `data` as bools, integers or floats, in its own dtype unless it has gaps or times."""
    if type(data) is np.ndarray and data.dtype in (np.float32, np.float64, np.int64):
        return data
    if (frame := as_frame(data, label)) is None:
        return np.asarray(Column(data, label, ragged=False).read(conversions.as_numbers).values)
    if (matrix := as_float_matrix(frame, frame.columns)) is not None:
        return matrix
    columns = [to_array(InFrame(frame, name), f"{label}[{name!r}]") for name in frame.columns]
    if not columns:
        return np.empty(frame.shape)
    matrix = np.stack(columns, axis=1)
    for index, column in enumerate(columns):
        if matrix.dtype.kind == "f" and column.dtype.kind in "iu":
            _refuse_rounded(column, matrix[:, index], label)
    return matrix


def _signed(array: np.ndarray, label: str) -> np.ndarray:
    if array.dtype.kind != "u":
        return array
    if array.max(initial=0) >= 2**63:
        raise not_numbers(label, array.max())
    return array.astype(np.int64)


def _refuse_rounded(integers: np.ndarray, floats: np.ndarray, label: str) -> None:
    for number in integers[np.abs(floats) >= 2**53].tolist():
        if int(float(number)) != number:
            raise TypeError(
                f"{label} mixes floats with {number}, which float64 cannot hold exactly"
            )
