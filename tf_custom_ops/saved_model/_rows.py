"""Turns the rows that a user gives into feeds for a signature."""

import io
import os
import zipfile
from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo

from tf_custom_ops import _tables, _tf_private
from tf_custom_ops.saved_model import _errors, _folders, _signatures

Feeds = dict[str, np.ndarray]  # By the name of a tensor.


class Rows:
    """A table, the path of an .npz file, or the values of a signature's only input."""

    def __init__(self, inputs: object, signatures: Iterable[SignatureDef]) -> None:
        if isinstance(inputs, str | bytes | os.PathLike):
            inputs = _read_npz(inputs)
        self._inputs = inputs
        self._columns = _tables.read_columns(inputs, "inputs")
        # Signatures may differ in their name for a tensor, as with `examples` and `inputs`.
        self._names: dict[str, list[str]] = {}
        for signature in signatures:
            for name, info in sorted(signature.inputs.items()):
                self._names.setdefault(_signatures.tensor_names(info)[0], []).append(name)

    def has_columns_for(self, wanted: Mapping[str, TensorInfo]) -> bool:
        return self._columns.keys() >= set(self._column_names(wanted))

    def feeds(self, wanted: Mapping[str, TensorInfo]) -> Feeds:
        """Raises ValueError or TypeError, naming the column that is missing or does not fit."""
        # Old scripts often turn eager execution off.
        with _tf_private.eager_mode():
            return self._feeds(wanted)

    def _feeds(self, wanted: Mapping[str, TensorInfo]) -> Feeds:
        names = self._column_names(wanted)
        _tables.require(self._columns, names, "the model")
        feeds: Feeds = {}
        for name, info in zip(names, wanted.values(), strict=True):
            column = self._columns[name]
            if info.HasField("composite_tensor"):
                raise ValueError(f"{column.label} is for a composite input, which is not supported")
            if info.HasField("coo_sparse"):
                given = self._inputs[name] if isinstance(self._inputs, Mapping) else self._inputs
                parts = _sparse(given, column, tf.as_dtype(info.dtype))
            else:
                parts = [_shaped(_values(column, tf.as_dtype(info.dtype)), info, column.label)]
            feeds.update(zip(_signatures.tensor_names(info), parts, strict=True))
        return feeds

    def _column_names(self, wanted: Mapping[str, TensorInfo]) -> list[_tables.Name]:
        if len(wanted) == 1 and not _tables.is_table(self._inputs):
            return list(self._columns)
        return [
            next((x for x in (name, *self._aliases(info)) if x in self._columns), name)
            for name, info in wanted.items()
        ]

    def _aliases(self, info: TensorInfo) -> list[str]:
        return self._names.get(_signatures.tensor_names(info)[0], [])


def _read_npz(path: _folders.AnyPath) -> dict[str, np.ndarray]:
    file = _folders.locate(path)
    content = io.BytesIO(_folders.read(file))
    try:
        with np.lib.npyio.NpzFile(content) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, ValueError) as error:
        raise ValueError(
            f"inputs must be an .npz file of numbers and text, without Python objects, but {file} "
            f"is not: {_errors.summarize(error)}"
        ) from None


def _values(column: _tables.Column, dtype: tf.DType) -> np.ndarray:
    """A gap becomes NaN or an empty string, as feature columns expect."""
    if dtype.is_floating or dtype.is_complex:
        numbers = column.numbers()
        if not isinstance(numbers, tf.Tensor):
            raise ValueError(f"{column.label} must have as many numbers in each row")
        return tf.cast(numbers, dtype).numpy()
    keys, missing = column.keys()
    values = np.asarray(keys)
    gaps = np.zeros(values.shape, bool) if missing is None else np.asarray(missing)
    if (keys.dtype == tf.string) != (dtype == tf.string) and not gaps.all():
        raise TypeError(f"{column.label} must hold {dtype.name} values, got {keys.dtype.name}")
    if dtype == tf.string:
        return np.where(gaps, np.array(b"", object), values)
    if gaps.any():
        raise ValueError(
            f"{column.label} has gaps, which an input of {dtype.name} cannot hold. Fill them; a "
            "categorical column reads -1 as missing"
        )
    converted = values.astype(dtype.as_numpy_dtype)
    if (changed := values[converted != values]).size:
        raise ValueError(f"{column.label} must hold {dtype.name} values, got {changed[0]}")
    return converted


def _shaped(values: np.ndarray, info: TensorInfo, label: str) -> np.ndarray:
    """Adds or drops a last axis of size 1, if that makes `values` fit."""
    shape = tf.TensorShape(info.tensor_shape)
    options = [values, values[..., np.newaxis]]
    if values.shape[-1:] == (1,):
        options.append(values[..., 0])
    for option in options:
        if shape.is_compatible_with(option.shape):
            return option
    raise ValueError(f"{label} must have the shape {shape}, got {values.shape}")


def _sparse(given: object, column: _tables.Column, dtype: tf.DType) -> list[np.ndarray]:
    """Returns the indices, the values and the dense shape. A dense column loses its gaps."""
    if isinstance(given, tf.RaggedTensor):
        given = given.to_sparse()
    if isinstance(given, tf.SparseTensor):
        (values,) = _tables.read_columns(given.values, column.label).values()
        return [given.indices.numpy(), _values(values, dtype), given.dense_shape.numpy()]
    dense = _values(column, dtype)
    dense = dense if dense.ndim > 1 else dense.reshape(-1, 1)
    present = dense != b"" if dtype == tf.string else ~np.isnan(dense)
    return [np.argwhere(present), dense[present], np.array(dense.shape)]
