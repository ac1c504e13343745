"""Reads the signatures and init ops of a MetaGraphDef, and turns a user's rows into feeds."""

import io
import os
import zipfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo

from tf_custom_ops import _tables
from tf_custom_ops._base import files, tf_private
from tf_custom_ops._graphs import graph_defs
from tf_custom_ops._tables import casting

# Where loaders look for the op that initializes tables.
_INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_TRAIN_SIGNATURE = "__saved_model_train_op"


def callable_nodes(meta_graph: MetaGraphDef) -> set[tuple[int, str]]:
    """Returns what users of the loaded model may run, in the form of `needed_for`."""
    graph = meta_graph.graph_def
    outputs = [name for s in of(meta_graph).values() for name in output_names(s)]
    everything = {
        (index, name) for index, body in enumerate(graph_defs.bodies(graph)) for name in body.nodes
    }
    # What the top level does not reach is a method of a TensorFlow 2 object.
    methods = everything - graph_defs.needed_for(graph, [node.name for node in graph.node])
    return graph_defs.needed_for(graph, outputs) | methods


def init_ops(meta_graph: MetaGraphDef) -> list[str]:
    """Returns what a loader runs once it has restored the variables, if the model names it."""
    if _INIT_SIGNATURE in meta_graph.signature_def:
        return output_names(meta_graph.signature_def[_INIT_SIGNATURE])
    collections = meta_graph.collection_def
    keys = [key for key in INIT_COLLECTIONS if key in collections]
    return list(collections[keys[0]].node_list.value) if keys else []


class Component(NamedTuple):
    """One dense tensor of a signature's input or output, whose name is a field of `message`."""

    suffix: str  # What tf.saved_model.load appends to an input's name to get the parameter's.
    message: TensorInfo | TensorInfo.CooSparse
    field: str

    @property
    def tensor(self) -> str:
        return getattr(self.message, self.field)


def components(info: TensorInfo) -> list[Component]:
    """Takes a dense, sparse or composite tensor apart."""
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return [Component(f"_{part}", info.coo_sparse, f"{part}_tensor_name") for part in parts]
    if info.HasField("composite_tensor"):
        nested = [c for part in info.composite_tensor.components for c in components(part)]
        return [c._replace(suffix=f"_component_{i}") for i, c in enumerate(nested)]
    return [Component("", info, "name")]


def tensor_names(info: TensorInfo) -> list[str]:
    return [component.tensor for component in components(info)]


def output_names(signature: SignatureDef) -> list[str]:
    return [name for _, info in sorted(signature.outputs.items()) for name in tensor_names(info)]


def fed_nodes(meta_graph: MetaGraphDef) -> set[str]:
    """Returns the nodes of the top level whose outputs some signature takes from its caller."""
    inputs = (info for s in of(meta_graph).values() for info in s.inputs.values())
    return {graph_defs.node_name(name) for info in inputs for name in tensor_names(info)}


def of(meta_graph: MetaGraphDef) -> dict[str, SignatureDef]:
    """Returns the signatures that callers use, sorted by key."""
    keys = sorted(set(meta_graph.signature_def) - {_INIT_SIGNATURE, _TRAIN_SIGNATURE})
    return {key: meta_graph.signature_def[key] for key in keys}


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
                self._names.setdefault(tensor_names(info)[0], []).append(name)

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
            feeds.update(zip(tensor_names(info), map(np.array, parts), strict=True))
        return feeds

    def _column_names(self, wanted: Mapping[str, TensorInfo]) -> list[_tables.Name]:
        if len(wanted) == 1 and not _tables.is_table(self._inputs):
            return list(self._columns)
        return [
            next((x for x in (name, *self._aliases(info)) if x in self._columns), name)
            for name, info in wanted.items()
        ]

    def _aliases(self, info: TensorInfo) -> list[str]:
        return self._names.get(tensor_names(info)[0], [])


def _read_npz(path: files.AnyPath) -> dict[str, np.ndarray]:
    file = files.locate(path)
    content = io.BytesIO(files.read(file))
    try:
        with np.lib.npyio.NpzFile(content) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, ValueError) as error:
        raise ValueError(
            f"inputs must be an .npz file of numbers and text, without Python objects, but {file} "
            f"is not: {graph_defs.summarize(error)}"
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
