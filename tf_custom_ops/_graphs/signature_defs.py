"""Reads the signatures and init ops of a MetaGraphDef, and turns a user's rows into feeds."""

import collections
import functools
import io
import os
import zipfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo

from tf_custom_ops import _tables
from tf_custom_ops._base import files, tf_private
from tf_custom_ops._graphs import graph_defs

# Where loaders look for the op that initializes tables.
_INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_TRAIN_SIGNATURE = "__saved_model_train_op"

Feeds = dict[str, np.ndarray]  # By the name of a tensor.


def callable_nodes(meta_graph: MetaGraphDef) -> list[tuple[graph_defs.Body, NodeDef]]:
    """Returns the nodes that users of the loaded model may run, each with its body."""
    graph = meta_graph.graph_def
    outputs = [name for s in of(meta_graph).values() for name in output_names(s)]
    called = {body.name for body, _ in graph_defs.needed_for(graph, [x.name for x in graph.node])}
    # A function that the top level does not call is a method of a TensorFlow 2 object.
    methods = [body for body in graph_defs.bodies(graph) if body.name not in called]
    in_methods = [(body, node) for body in methods for node in body.nodes.values()]
    return graph_defs.needed_for(graph, outputs) + in_methods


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


def redirect(meta_graph: MetaGraphDef, replacements: Mapping[str, str]) -> None:
    """Makes the top-level nodes and the signatures' outputs read other tensors."""
    for node in meta_graph.graph_def.node:
        node.input[:] = [replacements.get(graph_defs.as_tensor(x), x) for x in node.input]
    for info in (info for s in of(meta_graph).values() for info in s.outputs.values()):
        for part in components(info):
            new = replacements.get(graph_defs.as_tensor(part.tensor), part.tensor)
            setattr(part.message, part.field, new)


def of(meta_graph: MetaGraphDef) -> dict[str, SignatureDef]:
    """Returns the signatures that callers use, sorted by key."""
    keys = sorted(set(meta_graph.signature_def) - {_INIT_SIGNATURE, _TRAIN_SIGNATURE})
    return {key: meta_graph.signature_def[key] for key in keys}


class Rows:
    """A user's rows: a table, the path of an .npz file, or the values of the only input."""

    def __init__(self, inputs: object, signatures: Iterable[SignatureDef]) -> None:
        if isinstance(inputs, str | bytes | os.PathLike):
            inputs = _read_npz(inputs)
        self._inputs = inputs
        self._columns = _tables.read_columns(inputs, "inputs")
        # Signatures may differ in their name for a tensor, as with `examples` and `inputs`.
        self._names = collections.defaultdict[str, list[str]](list)
        for signature in signatures:
            for name, info in sorted(signature.inputs.items()):
                self._names[tensor_names(info)[0]].append(name)

    def has_columns_for(self, wanted: Mapping[str, TensorInfo]) -> bool:
        return self._columns.keys() >= set(self._column_names(wanted))

    def feeds(self, wanted: Mapping[str, TensorInfo]) -> Feeds:
        """Raises ValueError or TypeError, naming the column that is missing or does not fit."""
        names = self._column_names(wanted)
        _tables.require(self._columns, names, "the model")
        feeds: Feeds = {}
        for name, info in zip(names, wanted.values(), strict=True):
            column = self._columns[name]
            if info.HasField("composite_tensor"):
                raise ValueError(f"{column.label} is for a composite input, which is not supported")
            with tf_private.eager_mode():  # Old scripts often turn eager execution off.
                feeds.update(
                    zip(tensor_names(info), map(np.array, _cast(column, info)), strict=True)
                )
        return feeds

    def _column_names(self, wanted: Mapping[str, TensorInfo]) -> list[_tables.Name]:
        if len(wanted) == 1 and not _tables.is_table(self._inputs):
            return list(self._columns)
        options = ([name, *self._names[tensor_names(info)[0]]] for name, info in wanted.items())
        return [next((x for x in names if x in self._columns), names[0]) for names in options]


def _read_npz(path: files.AnyPath) -> dict[str, np.ndarray]:
    file = files.locate(path)
    content = io.BytesIO(files.read(file))
    rule = "inputs must be an .npz file of numbers and text, without Python objects"
    with graph_defs.value_errors(f"{rule}, but {file} is not", zipfile.BadZipFile, ValueError):
        return dict(np.lib.npyio.NpzFile(content))


def _cast(column: _tables.Column, info: TensorInfo) -> list[tf.Tensor]:
    """Returns the one tensor of a dense input, or the indices, values and shape of a sparse one."""
    # The model was trained on numbers rounded to this dtype. For times, its unit is unknown.
    rounds = column.tensor is not None or not column.array.is_time
    convert = functools.partial(
        _tables.casting.convert, column, may_merge=True, round_integers=rounds
    )
    if not info.HasField("coo_sparse"):
        return [convert(tf.TensorSpec(tf.TensorShape(info.tensor_shape), info.dtype))]
    if (row := column.row_shape) is None:
        shape = [None] * (2 if column.tensor is None else column.tensor.shape.rank)
    else:
        shape = [None, *(row or [1])]
    sparse = convert(tf.SparseTensorSpec(shape, info.dtype))
    if sparse.dtype == tf.string and row is not None:  # Feature columns read "" as missing.
        sparse = tf.sparse.retain(sparse, sparse.values != "")
    return [sparse.indices, sparse.values, sparse.dense_shape]
