"""Replaces each BoostedTrees node of a graph with a call to a function of built-in ops.

A node keeps its name and its outputs, so signatures, savers and other nodes stay as they are.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops import raw_ops
from tf_custom_ops._base import ops, tf_private
from tf_custom_ops._graphs import (
    Body,
    Function,
    Resource,
    builtin_ops,
    graph_defs,
    model_files,
    old_ops,
    signature_defs,
)

_SEARCHES = {old_ops.BUCKETIZE, old_ops.CONTRIB_BUCKETIZE}
# These ops read a resource. They become constants of what they return once the model is loaded.
_READERS = {
    "BoostedTreesGetEnsembleStates",
    "BoostedTreesSerializeEnsemble",
    "IsBoostedTreesEnsembleInitialized",
    "IsBoostedTreesQuantileStreamResourceInitialized",
    old_ops.GET_BOUNDARIES,
}
# These ops fill a resource while the model loads. They become no-ops.
_CREATORS = {old_ops.CREATE_ENSEMBLE, "BoostedTreesCreateQuantileStreamResource"}
_RESTORERS = {old_ops.RESTORE_ENSEMBLE, old_ops.RESTORE_BOUNDARIES}
_HANDLES = {old_ops.ENSEMBLE_HANDLE, old_ops.QUANTILE_HANDLE}
_REWRITABLE = {old_ops.PREDICT} | _SEARCHES | _READERS | _CREATORS | _RESTORERS | _HANDLES
_PREFIX = "converted_"  # Begins the name of each new function.

# For an input of Predict that holds floats, their boundaries. None for one that holds buckets.
Boundaries = tuple[float, ...] | None


def require_rewritable(meta_graph: MetaGraphDef) -> None:
    """Raises ValueError, naming the ops that cannot be rewritten."""
    lacking = filter(old_ops.tensorflow_lacks, graph_defs.op_names(meta_graph.graph_def))
    if others := sorted(op for op in lacking if old_ops.old_name(op) not in _REWRITABLE):
        raise ValueError(f"cannot rewrite {', '.join(others)}")
    for _, node in signature_defs.callable_nodes(meta_graph):
        if old_ops.old_name(node.op) in _RESTORERS:
            raise ValueError(f"cannot rewrite {node.op}: {node.name!r} changes the loaded model")


def rewrite(meta_graph: MetaGraphDef, session: tf.compat.v1.Session) -> list[float]:
    """Rewrites a graph that `session` has loaded. Returns the bucket boundaries that it holds."""
    graph = meta_graph.graph_def
    rewriter = _Rewriter(meta_graph, session)
    for body in graph_defs.bodies(graph):
        rewriter.rewrite(body)
    graph.library.function.extend(map(_without_defaults, rewriter.functions.values()))
    _remove_handles(meta_graph)

    listed = meta_graph.meta_info_def.stripped_op_list.op
    known = {op_def.name: op_def for op_def in listed}
    op_defs = [known.get(op) or tf_private.op_def(op) for op in sorted(graph_defs.op_names(graph))]
    meta_graph.meta_info_def.ClearField("stripped_op_list")
    meta_graph.meta_info_def.stripped_op_list.op.extend(op_defs)
    return rewriter.boundaries


class _Rewriter:
    """Rewrites the bodies of one graph, and collects their new functions and boundaries."""

    def __init__(self, meta_graph: MetaGraphDef, session: tf.compat.v1.Session) -> None:
        self.functions: dict[str, FunctionDef] = {}
        self.boundaries: list[float] = []
        self._session, self._resources = session, old_ops.Resources(meta_graph.graph_def)
        inputs = (x for s in signature_defs.of(meta_graph).values() for x in s.inputs.values())
        self._fed = {
            graph_defs.node_name(x) for i in inputs for x in signature_defs.tensor_names(i)
        }
        self._read = functools.cache(self._run_reader)
        self._tables = functools.cache(self._node_tables)
        self._traces: dict[Hashable, Function] = {}

    def rewrite(self, body: Body) -> None:
        nodes = [node for node in body.nodes.values() if old_ops.old_name(node.op) in _REWRITABLE]
        # Searches and boundaries are recognized by their ops, so this comes before they change.
        features = {}
        for node in nodes:
            if old_ops.old_name(node.op) == old_ops.PREDICT:
                with _naming_the_node(node):
                    features[node.name] = self._bypass_searches(body, node)
        if body.function:
            calls = {node.name for node in nodes if not old_ops.is_handle(node)}
            _rename_outputs(body, body.function, calls)
        # Bucketize comes last, when the lengths of learned boundaries are known.
        for node in sorted(nodes, key=lambda node: old_ops.old_name(node.op) in _SEARCHES):
            with _naming_the_node(node):
                self._rewrite_node(body, node, features.get(node.name, ()))
        if features:
            self._look_up_class_names(body)

    def _look_up_class_names(self, body: Body) -> None:
        """Replaces the AsString of a classifier's class ids with a gather: TFLite lacks it."""
        for node in body.nodes.values():
            if node.op != "AsString" or ("width" in node.attr and node.attr["width"].i >= 0):
                continue
            if classes := _count_classes(body, node.input[0]):
                dtype = tf.as_dtype(node.attr["T"].type)
                self._call(node, graph_defs.data_inputs(node), _class_names, classes, dtype)

    def _rewrite_node(self, body: Body, node: NodeDef, features: Sequence[Boundaries]) -> None:
        op = old_ops.old_name(node.op)
        inputs = graph_defs.data_inputs(node)
        if op in _CREATORS | _RESTORERS:
            _replace_op(node, "NoOp", [])
        elif op in _SEARCHES:
            boundaries = inputs[len(inputs) // 2 :]
            for constant in map(body.constant, boundaries):
                self.boundaries.extend([] if constant is None else constant.flat)
            if op == old_ops.BUCKETIZE:
                lengths = [shape[0] if shape else None for shape in map(body.shape, boundaries)]
                self._call(node, inputs, _bucketize, tuple(lengths))
            else:
                dtypes = tf.as_dtype(node.attr["T"].type), tf.float32
                specs = map(tf.TensorSpec, map(body.shape, inputs), dtypes)
                self._call(node, inputs, _contrib_bucketize, *specs)
        elif op == old_ops.PREDICT:
            options = features, node.attr["logits_dimension"].i
            self._call(node, inputs[1:], self._predict, self._resources.find(body, node), *options)
        elif op in _READERS:
            count = node.attr["num_features"].i if op == old_ops.GET_BOUNDARIES else None
            self._call(node, [], self._constants, self._resources.find(body, node), op, count)

    def _call(
        self,
        node: NodeDef,
        inputs: list[str],
        trace: Callable[..., Function],
        *key: Hashable,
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
        values = self._read(resource, op, count)
        if op == old_ops.GET_BOUNDARIES:
            self.boundaries += [x for boundaries in values for x in boundaries]
        return _trace("constants", lambda: list(map(tf.constant, values)), [])

    def _predict(self, resource: Resource, features: Sequence[Boundaries], logits: int) -> Function:
        tables = self._tables(resource, logits)
        boundaries = {i: np.array(x, np.float32) for i, x in enumerate(features) if x is not None}
        specs = [tf.TensorSpec(None, tf.int32 if x is None else tf.float32) for x in features]
        return _trace(
            "predict", lambda *x: builtin_ops.predict(tables, x, boundaries, logits), specs
        )

    def _run_reader(self, resource: Resource, op: str, count: int | None) -> list[np.ndarray]:
        """Returns the outputs of `op`, whose one input is the handle, in the loaded model."""
        make_handle = getattr(raw_ops, resource.handle_op)
        arguments = {} if count is None else {"num_features": count}
        with self._session.graph.as_default():
            handle = make_handle(container=resource.container, shared_name=resource.shared_name)
            arguments[tf_private.op_def(op).input_arg[0].name] = handle
            return self._session.run(tf.nest.flatten(getattr(raw_ops, op)(**arguments)))

    def _node_tables(self, resource: Resource, logits: int) -> builtin_ops.NodeTables:
        _, serialized = self._read(resource, "BoostedTreesSerializeEnsemble", None)
        with tf_private.eager_mode():
            tables = ops.tfco_ensemble_node_tables(serialized, logits_dimension=logits)
            return builtin_ops.NodeTables(*(x.numpy() for x in tables))

    def _bypass_searches(self, body: Body, predict: NodeDef) -> tuple[Boundaries, ...]:
        """Connects `predict` to the floats in front of Bucketize wherever it can.

        "The bucket of x is at most 2" says the same as "x is at most boundary 2", so a converted
        tree can test x itself. In a wide model that saves most of the time and of the graph.
        """
        inputs = graph_defs.data_inputs(predict)[1:]
        resource = self._resources.find(body, predict)
        tables = self._tables(resource, predict.attr["logits_dimension"].i)
        needed = builtin_ops.features_needing_buckets(tables, len(inputs))
        features: list[Boundaries] = [None] * len(inputs)
        for index, reference in enumerate(inputs):
            if index not in needed and (search := self._search_behind(body, reference)):
                predict.input[1 + index], features[index] = search
        return tuple(features)

    def _search_behind(self, body: Body, reference: str) -> tuple[str, Boundaries] | None:
        """If `reference` is always the buckets of some floats, returns those and the boundaries."""
        node = self._skippable_producer(body, reference)
        if node and node.op == "ExpandDims" and body.constant(node.input[1]) in (1, -1):
            reference = node.input[0]
            node = self._skippable_producer(body, reference)
        if node is None or old_ops.old_name(node.op) != old_ops.BUCKETIZE:
            return None
        index = graph_defs.output_index(node, reference)
        floats, boundaries = node.input[index], node.input[len(node.input) // 2 + index]
        source = self._skippable_producer(body, boundaries)
        if source and old_ops.old_name(source.op) == old_ops.GET_BOUNDARIES:
            resource, count = self._resources.find(body, source), source.attr["num_features"].i
            learned = self._read(resource, old_ops.GET_BOUNDARIES, count)
            return floats, tuple(learned[graph_defs.output_index(source, boundaries)].tolist())
        if source and source.op == "Const":
            return floats, tuple(tf.make_ndarray(source.attr["value"].tensor).ravel().tolist())
        return None

    def _skippable_producer(self, body: Body, reference: str) -> NodeDef | None:
        """Returns None for a node that a caller may feed, or that has control inputs."""
        node = body.producer(reference)
        if node is None or (not body.function and node.name in self._fed):
            return None
        return node if graph_defs.data_inputs(node) == list(node.input) else None


def _naming_the_node(node: NodeDef) -> contextlib.AbstractContextManager[None]:
    return graph_defs.value_errors(f"cannot rewrite {node.op} at {node.name!r}", ValueError)


def _count_classes(body: Body, reference: str) -> int | None:
    """Returns n if `reference` is the argmax of each row of an [m, n] matrix, with shape [m, 1]."""
    node = body.producer(body.origin(reference, through=("ExpandDims",)))
    if node is None or node.op != "ArgMax":
        return None
    shape, axis = body.shape(node.input[0]) or [], body.constant(node.input[1])
    is_column = (body.shape(reference) or [])[1:] == [1]
    return shape[1] if is_column and len(shape) == 2 and axis in (-1, 1) else None


def _without_defaults(function: FunctionDef) -> FunctionDef:
    """Drops attributes that have their default, since an older TensorFlow may not know them."""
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


def _rename_outputs(body: Body, function: FunctionDef, names: set[str]) -> None:
    """Prepares for the nodes `names` to become calls, whose outputs are `node:output:index`."""

    def renamed(reference: str) -> str:
        name = graph_defs.node_name(reference)
        if name not in names or ":" not in reference:
            return reference
        return f"{name}:output:{graph_defs.output_index(body.nodes[name], reference)}"

    for node in body.nodes.values():
        node.input[:] = map(renamed, node.input)
    function.ret.update({key: renamed(reference) for key, reference in function.ret.items()})


def _remove_handles(meta_graph: MetaGraphDef) -> None:
    """Deletes unused handles. The others become handles of a variable that nothing reads."""
    graph = meta_graph.graph_def
    used = {graph_defs.node_name(reference) for node in graph.node for reference in node.input}
    for index, node in reversed(list(enumerate(graph.node))):
        if old_ops.is_handle(node) and node.name not in used:
            del graph.node[index]
    for node in filter(old_ops.is_handle, graph_defs.all_nodes(graph)):
        shared_name = old_ops.Resource.of(node).shared_name
        _replace_op(node, "VarHandleOp", [])
        node.attr["shared_name"].s = b"unused/" + shared_name
        node.attr["dtype"].type = tf.float32.as_datatype_enum
        node.attr["shape"].shape.SetInParent()
    model_files.drop_stale_entries(meta_graph)


def is_converted(graph: GraphDef) -> bool:
    """Whether `rewrite` has added a function. TensorFlow adds to both ends of their names."""
    return any(f"_{_PREFIX}" in function.signature.name for function in graph.library.function)


def _bucketize(lengths: Sequence[int | None]) -> Function:
    """`lengths` has the number of boundaries of each feature, if that is known."""
    searches = {
        n: _trace("search", builtin_ops.bucketize, [tf.TensorSpec(None), tf.TensorSpec([n])])
        for n in dict.fromkeys(lengths)
    }
    if len(lengths) == 1:
        return searches[lengths[0]]

    def search_all(*inputs: tf.Tensor) -> list[tf.Tensor]:
        return [searches[n](inputs[i], inputs[len(lengths) + i]) for i, n in enumerate(lengths)]

    specs = [tf.TensorSpec(None)] * len(lengths) + [tf.TensorSpec([n]) for n in lengths]
    return _trace("bucketize", search_all, specs)


def _contrib_bucketize(*specs: tf.TensorSpec) -> Function:
    return _trace("contrib_bucketize", builtin_ops.contrib_bucketize, list(specs))


def _class_names(classes: int, dtype: tf.DType) -> Function:
    names = list(map(str, range(classes)))
    return _trace("names", lambda ids: tf.gather(names, ids), [tf.TensorSpec([None, 1], dtype)])


def _trace(name: str, function: Callable[..., object], specs: list[tf.TensorSpec]) -> Function:
    def named(*inputs: tf.Tensor) -> object:
        return function(*inputs)

    named.__name__ = _PREFIX + name
    return tf.function(named, autograph=False).get_concrete_function(*specs)
