"""Turns the rows that a user gives into feeds for a signature."""

import io
import os
import zipfile
from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo

from tf_custom_ops import _tables
from tf_custom_ops._base import files, tf_private
from tf_custom_ops._tables import casting
from tf_custom_ops.saved_model import _errors, _signatures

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
        with tf_private.eager_mode():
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
                parts = _sparse(column, tf.as_dtype(info.dtype))
            else:
                spec = tf.TensorSpec(tf.TensorShape(info.tensor_shape), info.dtype)
                parts = [casting.convert(column, spec, may_merge=True)]
            feeds.update(zip(_signatures.tensor_names(info), map(np.array, parts), strict=True))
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


def _read_npz(path: files.AnyPath) -> dict[str, np.ndarray]:
    file = files.locate(path)
    content = io.BytesIO(files.read(file))
    try:
        with np.lib.npyio.NpzFile(content) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, ValueError) as error:
        raise ValueError(
            f"inputs must be an .npz file of numbers and text, without Python objects, but {file} "
            f"is not: {_errors.summarize(error)}"
        ) from None


def _sparse(column: _tables.Column, dtype: tf.DType) -> list[tf.Tensor]:
    """Returns the indices, the values and the dense shape."""
    row = column.row_shape
    if row is None:
        shape = [None] * (2 if column.tensor is None else column.tensor.shape.rank)
    else:
        shape = [None, *(row or [1])]
    sparse = casting.convert(column, tf.SparseTensorSpec(shape, dtype), may_merge=True)
    if dtype == tf.string and row is not None:  # As feature columns read dense text.
        sparse = tf.sparse.retain(sparse, sparse.values != "")
    return [sparse.indices, sparse.values, sparse.dense_shape]
