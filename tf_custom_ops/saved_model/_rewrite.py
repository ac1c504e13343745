"""Replaces each BoostedTrees node of a graph with a call to a function of built-in ops.

A node keeps its name and its outputs, so signatures, savers and other nodes stay as they are.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops._base import tf_private
from tf_custom_ops.saved_model import (
    _errors,
    _graph,
    _ops,
    _replacements,
    _signatures,
)
from tf_custom_ops.saved_model._bypass import Boundaries, Bypass
from tf_custom_ops.saved_model._graph import Function
from tf_custom_ops.saved_model._loaded_resources import LoadedResources
from tf_custom_ops.saved_model._resources import Resource
from tf_custom_ops.saved_model._stale_entries import drop_stale_entries

_SEARCHES = {_ops.BUCKETIZE, _ops.CONTRIB_BUCKETIZE}
# These ops read a resource. They become constants of what they return once the model is loaded.
_READERS = {
    "BoostedTreesGetEnsembleStates",
    "BoostedTreesSerializeEnsemble",
    "IsBoostedTreesEnsembleInitialized",
    "IsBoostedTreesQuantileStreamResourceInitialized",
    _ops.GET_BOUNDARIES,
}
# These ops fill a resource while the model loads. They become no-ops.
_CREATORS = {_ops.CREATE_ENSEMBLE, "BoostedTreesCreateQuantileStreamResource"}
_RESTORERS = {"BoostedTreesDeserializeEnsemble", "BoostedTreesQuantileStreamResourceDeserialize"}
_HANDLES = {_ops.ENSEMBLE_HANDLE, _ops.QUANTILE_HANDLE}
_REWRITABLE = {_ops.PREDICT} | _SEARCHES | _READERS | _CREATORS | _RESTORERS | _HANDLES


def require_rewritable(meta_graph: MetaGraphDef) -> None:
    """Raises ValueError, naming the ops that stand in the way."""
    graph = meta_graph.graph_def
    _ops.refuse_contrib_trees(_graph.op_names(graph))
    lacking = filter(_ops.tensorflow_lacks, _graph.op_names(graph))
    if others := sorted(op for op in lacking if _ops.old_name(op) not in _REWRITABLE):
        raise ValueError(f"cannot rewrite {', '.join(others)}")

    bodies = _graph.bodies(graph)
    for index, name in sorted(_signatures.callable_nodes(meta_graph)):
        op = bodies[index].nodes[name].op
        if _ops.old_name(op) in _RESTORERS:
            raise ValueError(f"cannot rewrite {op}: {name!r} changes the loaded model")


def rewrite(meta_graph: MetaGraphDef, session: tf.compat.v1.Session) -> list[float]:
    """Rewrites a graph that `session` has loaded. Returns the bucket boundaries that it holds."""
    graph = meta_graph.graph_def
    rewriter = _Rewriter(meta_graph, session)
    for body in _graph.bodies(graph):
        rewriter.rewrite(body)
    graph.library.function.extend(map(_without_defaults, rewriter.functions.values()))
    _remove_handles(meta_graph)

    listed = meta_graph.meta_info_def.stripped_op_list.op
    known = {op_def.name: op_def for op_def in listed}
    op_defs = [known.get(op) or tf_private.op_def(op) for op in sorted(_graph.op_names(graph))]
    meta_graph.meta_info_def.ClearField("stripped_op_list")
    meta_graph.meta_info_def.stripped_op_list.op.extend(op_defs)
    return rewriter.boundaries


class _Rewriter:
    def __init__(self, meta_graph: MetaGraphDef, session: tf.compat.v1.Session) -> None:
        self.functions: dict[str, FunctionDef] = {}
        self.boundaries: list[float] = []
        self._resources = LoadedResources(meta_graph.graph_def, session)
        self._fed = _signatures.fed_nodes(meta_graph)
        self._traces: dict[Hashable, Function] = {}

    def rewrite(self, body: _graph.Body) -> None:
        nodes = [node for node in body.nodes.values() if _ops.old_name(node.op) in _REWRITABLE]
        # Bypass recognizes searches and boundaries by their ops, so it goes before they change.
        bypass, features = Bypass(body, self._resources, () if body.function else self._fed), {}
        for node in nodes:
            if _ops.old_name(node.op) == _ops.PREDICT:
                with _naming_the_node(node):
                    features[node.name] = bypass.connect(node)
        if body.function:
            calls = {node.name for node in nodes if not _ops.is_handle(node)}
            _rename_outputs(body, body.function, calls)
        # Bucketize comes last, when the lengths of learned boundaries are known.
        for node in sorted(nodes, key=lambda node: _ops.old_name(node.op) in _SEARCHES):
            with _naming_the_node(node):
                self._rewrite_node(body, node, features.get(node.name, ()))
        if features:
            self._look_up_class_names(body)

    def _look_up_class_names(self, body: _graph.Body) -> None:
        """A classifier prints the best class's id with AsString, which TFLite lacks."""
        for node in body.nodes.values():
            if node.op != "AsString" or ("width" in node.attr and node.attr["width"].i >= 0):
                continue
            if classes := _count_classes(body, node.input[0]):
                dtype = tf.as_dtype(node.attr["T"].type)
                self._call(
                    node, _graph.data_inputs(node), _replacements.class_names, classes, dtype
                )

    def _rewrite_node(
        self, body: _graph.Body, node: NodeDef, features: Sequence[Boundaries]
    ) -> None:
        op = _ops.old_name(node.op)
        inputs = _graph.data_inputs(node)
        if op in _CREATORS | _RESTORERS:
            _replace_op(node, "NoOp", [])
        elif op in _SEARCHES:
            boundaries = inputs[len(inputs) // 2 :]
            for constant in map(body.constant, boundaries):
                self.boundaries.extend([] if constant is None else constant.flat)
            if op == _ops.BUCKETIZE:
                lengths = [shape[0] if shape else None for shape in map(body.shape, boundaries)]
                self._call(node, inputs, _replacements.bucketize, tuple(lengths))
            else:
                dtypes = tf.as_dtype(node.attr["T"].type), tf.float32
                specs = map(tf.TensorSpec, map(body.shape, inputs), dtypes)
                self._call(node, inputs, _replacements.contrib_bucketize, *specs)
        elif op == _ops.PREDICT:
            options = features, node.attr["logits_dimension"].i
            self._call(node, inputs[1:], self._predict, self._resources.find(body, node), *options)
        elif op in _READERS:
            count = node.attr["num_features"].i if op == _ops.GET_BOUNDARIES else None
            self._call(node, [], self._constants, self._resources.find(body, node), op, count)

    def _call(
        self, node: NodeDef, inputs: list[str], trace: Callable[..., Function], *key: Hashable
    ) -> None:
        """Makes `node` call the function `trace(*key)`, which equal nodes share."""
        if (function := self._traces.get((trace, key))) is None:
            function = self._traces[trace, key] = trace(*key)
            callees = function.graph.as_graph_def().library.function
            self.functions |= {f.signature.name: f for f in (function.function_def, *callees)}
        _replace_op(node, "PartitionedCall", inputs)
        node.attr["f"].func.name = function.function_def.signature.name
        for name, tensors in (("Tin", function.inputs), ("Tout", function.outputs)):
            node.attr[name].list.SetInParent()
            node.attr[name].list.type.extend(x.dtype.as_datatype_enum for x in tensors)
        node.attr["_output_shapes"].list.shape.extend(x.shape.as_proto() for x in function.outputs)

    def _constants(self, resource: Resource, op: str, count: int | None) -> Function:
        values = self._resources.read(resource, op, count)
        if op == _ops.GET_BOUNDARIES:
            self.boundaries += [x for boundaries in values for x in boundaries]
        return _replacements.constants(values)

    def _predict(
        self, resource: Resource, features: Sequence[Boundaries], dimension: int
    ) -> Function:
        tables = self._resources.trees(resource, dimension)
        return _replacements.predict(tables, features, dimension)


@contextlib.contextmanager
def _naming_the_node(node: NodeDef) -> Iterator[None]:
    """Adds the node to the message of an error."""
    op = node.op
    try:
        yield
    except (ValueError, tf.errors.OpError) as error:
        cause = _errors.summarize(error)
        raise ValueError(f"cannot rewrite {op} at {node.name!r}: {cause}") from None


def _count_classes(body: _graph.Body, reference: str) -> int | None:
    """Returns n if `reference` is the column of an [m, n] matrix's row maxima, as [m, 1]."""
    node = body.producer(body.origin(reference, through=("ExpandDims",)))
    if node is None or node.op != "ArgMax":
        return None
    shape, axis = body.shape(node.input[0]) or [], body.constant(node.input[1])
    is_column = (body.shape(reference) or [])[1:] == [1]
    return shape[1] if is_column and len(shape) == 2 and axis in (-1, 1) else None


def _without_defaults(function: FunctionDef) -> FunctionDef:
    """An older TensorFlow, as in a server, complains of attributes that were added since."""
    for node in function.node_def:
        for attribute in getattr(tf_private.op_def(node.op), "attr", ()):
            has_default = attribute.HasField("default_value")
            if has_default and node.attr.get(attribute.name) == attribute.default_value:
                del node.attr[attribute.name]
    return function


def _replace_op(node: NodeDef, op: str, inputs: list[str]) -> None:
    """Keeps the node's name, device and control inputs."""
    node.op = op
    node.input[:] = inputs + [reference for reference in node.input if reference.startswith("^")]
    node.ClearField("attr")


def _rename_outputs(body: _graph.Body, function: FunctionDef, names: set[str]) -> None:
    """Prepares for the nodes `names` to become calls, whose outputs are `node:output:index`."""

    def renamed(reference: str) -> str:
        name = _graph.node_name(reference)
        if name not in names or ":" not in reference:
            return reference
        return f"{name}:output:{_graph.output_index(body.nodes[name], reference)}"

    for node in body.nodes.values():
        node.input[:] = map(renamed, node.input)
    function.ret.update({key: renamed(reference) for key, reference in function.ret.items()})


def _remove_handles(meta_graph: MetaGraphDef) -> None:
    """A handle that is still passed around becomes that of a variable which nothing reads."""
    graph = meta_graph.graph_def
    used = {_graph.node_name(reference) for node in graph.node for reference in node.input}
    for index, node in reversed(list(enumerate(graph.node))):
        if _ops.is_handle(node) and node.name not in used:
            del graph.node[index]
    for node in filter(_ops.is_handle, _graph.all_nodes(graph)):
        shared_name = Resource.of(node).shared_name
        _replace_op(node, "VarHandleOp", [])
        node.attr["shared_name"].s = b"unused/" + shared_name
        node.attr["dtype"].type = tf.float32.as_datatype_enum
        node.attr["shape"].shape.SetInParent()
    drop_stale_entries(meta_graph)
