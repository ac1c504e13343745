"""Lets a loaded TensorFlow 1 model be saved again with its trees, boundaries and tables.

TensorFlow's loader restores those from the old checkpoint, but makes no trackable object that would
save them. It makes one for the tables' initializer, which Keras leaves out of an export.
Importing this module extends that loader, for graphs with our ops and for converted ones.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saver_pb2 import SaverDef

from tf_custom_ops._base import tf_private
from tf_custom_ops._graphs import graph_defs, old_ops, signature_defs
from tf_custom_ops.saved_model import _rewrite

# TensorFlow's private loader of TensorFlow 1 models, and the object that it returns.
_V1Loader: TypeAlias = Any
_Loaded: TypeAlias = Any

_FOR_ANY_GRAPH = contextvars.ContextVar("for_any_graph", default=False)
_STATE_OPS = ("HashTable", "MutableHashTable", "MutableDenseHashTable", "VariableV2")


@contextlib.contextmanager
def for_any_graph() -> Iterator[None]:
    """Within this, the loader also keeps the state of models without any of our ops."""
    token = _FOR_ANY_GRAPH.set(True)
    try:
        yield
    finally:
        _FOR_ANY_GRAPH.reset(token)


def _restore_from_constants(wrapped: graph_defs.Function, saver: SaverDef) -> None:
    """Adds ops to the current trace that restore the model's present state from constants.

    That state is what `saver` holds besides resource variables: trees, boundaries, mutable tables
    and reference variables. The saver's own ops read and restore it.
    """
    graph_def = wrapped.graph.as_graph_def()

    def needed_for(reference: str) -> list[tf.Operation]:
        names = graph_defs.names_needed_for(graph_def, [reference])
        return list(map(wrapped.graph.get_operation_by_name, sorted(names)))

    restorers, restored = [], []
    for op in needed_for(saver.restore_op_name):
        sources = (x.op.inputs[0] if x.op.type == "Identity" else x for x in op.inputs)
        tensors = [x for x in sources if x.op.type == "RestoreV2"]
        if tensors and op.type not in ("Identity", "AssignVariableOp"):
            restorers.append(op)
            restored += tensors
    if not restorers:
        return
    saved = {
        key: tensor
        for op in needed_for(saver.save_tensor_name)
        if op.type == "SaveV2"
        for key, tensor in zip(_checkpoint_keys(op), op.inputs[3:], strict=True)
    }
    keys = {op: _checkpoint_keys(op) for op in {x.op for x in restored}}
    with wrapped.graph.as_default():  # A function cannot return a reference variable as it is.
        reads = [tf.identity(saved[keys[x.op][x.value_index]]) for x in restored]
    with tf.init_scope():
        values = wrapped.prune([], reads)()
        values = [x.numpy() if tf.executing_eagerly() else x.eval() for x in values]
        restore = wrapped.prune(restored, restorers)
    # TensorFlow's shape function for restoring boundaries refuses vectors, so shapes are hidden.
    restore(*(tf.compat.v1.placeholder_with_default(value, None) for value in values))


def _checkpoint_keys(op: tf.Operation) -> list[tuple[bytes, bytes]]:
    """Returns the name and the slice of each tensor of a SaveV2 or RestoreV2."""
    return list(zip(*map(tf.get_static_value, op.inputs[1:3]), strict=True))


class _ModelState(tf.saved_model.experimental.TrackableResource):
    """When the new SavedModel loads, this restores the old one's state and runs its initializer.

    Every function of the model captures the handle, though none reads it. So TensorFlow refuses to
    save a function without this object, and prints `__repr__` in its error.
    """

    def __init__(self, wrapped: graph_defs.Function, saver: SaverDef) -> None:
        super().__init__()
        self._wrapped, self._saver = wrapped, saver

    def __repr__(self) -> str:
        return (
            "<the trees, boundaries and tables of a TensorFlow 1 model. Assign the loaded model to "
            "an attribute of the layer or module that you save>"
        )

    def replace_initializer_of(self, loaded: _Loaded) -> None:
        self._run_initializer = loaded.initializer._initialize
        self._track_trackable(loaded.asset_paths, "asset_paths")
        self._track_trackable(loaded.variables, "variables")
        loaded.initializer = self
        for function in loaded.signatures.values():
            function._trackable_children = functools.partial(
                self._children_of_signature, function._trackable_children
            )

    def _children_of_signature(
        self, own: Callable[..., dict[str, object]], *args: object, **kwargs: object
    ) -> dict[str, object]:
        """Lets Keras's export find the state in a layer that holds only a signature.

        It is hidden from `tf.saved_model.save`, whose loader restores no variable below a function.
        """
        state = {} if tf_private.in_save_context() else {"state": self}
        return own(*args, **kwargs) | state

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(
            key_dtype=tf.int64, value_dtype=tf.int64, shared_name="tfco_unused"
        )

    def _initialize(self) -> None:
        _restore_from_constants(self._wrapped, self._saver)
        self._run_initializer()


def _has_state_to_keep(meta_graph: MetaGraphDef) -> bool:
    graph = meta_graph.graph_def
    is_ours = any(map(old_ops.is_ours, graph_defs.op_names(graph))) or _rewrite.is_converted(graph)
    if not (is_ours or _FOR_ANY_GRAPH.get()):
        return False
    ops = (node.op for _, node in signature_defs.callable_nodes(meta_graph))
    return old_ops.has_handles(graph) or any(op.startswith(_STATE_OPS) for op in ops)


def _signatures_with_state(
    loader: _V1Loader, wrapped: graph_defs.Function, meta_graph: MetaGraphDef
) -> dict[str, graph_defs.Function]:
    loader.state = None
    if _has_state_to_keep(meta_graph):
        loader.state = _ModelState(wrapped, meta_graph.saver_def)
        handle = loader.state.resource_handle
        with wrapped.graph.as_default():
            wrapped.graph.capture(handle)  # A pruned function has all captures of its source.
    return _extract_signatures(loader, wrapped, meta_graph)


def _load_with_state(loader: _V1Loader, *args: object, **kwargs: object) -> _Loaded:
    loaded = _load(loader, *args, **kwargs)
    if loader.state is not None:
        loader.state.replace_initializer_of(loaded)
    return loaded


_Loader = tf_private.load_v1_in_v2._EagerSavedModelLoader
_load, _extract_signatures = _Loader.load, _Loader._extract_signatures
_Loader.load, _Loader._extract_signatures = _load_with_state, _signatures_with_state
