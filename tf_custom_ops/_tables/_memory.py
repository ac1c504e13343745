"""Moves numbers between raw memory, NumPy and TensorFlow without copying them."""

import numpy as np
import numpy.typing as npt
import tensorflow as tf


class _Memory:
    def __init__(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype, owner: object
    ) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": dtype.str,
        }


def array_at(
    address: int, shape: tuple[int, ...], dtype: npt.DTypeLike, owner: object
) -> np.ndarray:
    """Returns a view that keeps `owner` alive. It must not be written to."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.asarray(_Memory(address, shape, np.dtype(dtype), owner))


def zero_copy_tensor(array: np.ndarray) -> tf.Tensor:
    """Returns a tensor over the memory of `array`, to be passed to one of our ops and no other.

    TensorFlow's own kernels abort on a tensor that is not aligned to 64 bytes.
    """
    if array.size < 1024:  # A copy is quicker.
        return tf.convert_to_tensor(array)
    array = np.require(array, requirements=["C", "A"])
    # DLPack takes no read-only array.
    view = array_at(array.ctypes.data, array.shape, array.dtype, array)
    return tf.experimental.dlpack.from_dlpack(view.__dlpack__())


def view_of(tensor: tf.Tensor) -> np.ndarray:
    """Returns the numbers of an eager tensor, read-only."""
    return np.asarray(memoryview(tensor)) if 0 not in tensor.shape else tensor.numpy()
