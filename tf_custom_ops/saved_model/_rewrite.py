"""Replaces each BoostedTrees node of a graph with a call to a function of stock ops.

A node keeps its name and its outputs, so signatures, savers and other nodes stay as they are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops import _library, _tf_private, raw_ops
from tf_custom_ops.saved_model import _files, _graph, _repair, _stock_graphs
from tf_custom_ops.saved_model._resources import Resource, Resources

_BUCKETIZE, _PREDICT = "BoostedTreesBucketize", "BoostedTreesPredict"
_SEARCHES = {_BUCKETIZE, _graph.CONTRIB_BUCKETIZE}
_BOUNDARIES = "BoostedTreesQuantileStreamResourceGetBucketBoundaries"
# These become what they give once the model is loaded.
_READERS = {
    "BoostedTreesGetEnsembleStates",
    "BoostedTreesSerializeEnsemble",
    "IsBoostedTreesEnsembleInitialized",
    "IsBoostedTreesQuantileStreamResourceInitialized",
    _BOUNDARIES,
}
# These have then done their work.
_CREATORS = {"BoostedTreesCreateEnsemble", "BoostedTreesCreateQuantileStreamResource"}
_RESTORERS = {"BoostedTreesDeserializeEnsemble", "BoostedTreesQuantileStreamResourceDeserialize"}
_HANDLES = {_graph.ENSEMBLE_HANDLE, _graph.QUANTILE_HANDLE}
_REWRITABLE = {_PREDICT} | _SEARCHES | _READERS | _CREATORS | _RESTORERS | _HANDLES


def require_rewritable(meta_graph: MetaGraphDef) -> None:
    """Raises ValueError, naming the ops that stand in the way."""
    graph = meta_graph.graph_def
    lacking = filter(_graph.stock_lacks, _graph.op_names(graph))
    if others := sorted(op for op in lacking if _graph.stock_name(op) not in _REWRITABLE):
        raise ValueError(f"cannot rewrite {', '.join(others)}")

    bodies = _graph.bodies(graph)
    for index, name in sorted(_graph.callable_nodes(meta_graph)):
        op = bodies[index].nodes[name].op
        if _graph.stock_name(op) in _RESTORERS:
            raise ValueError(f"cannot rewrite {op}: {name!r} changes the loaded model")


def rewrite(meta_graph: MetaGraphDef, session: tf.compat.v1.Session) -> list[float]:
    """Rewrites a graph that `session` has loaded. Returns the bucket boundaries that it holds."""
    graph = meta_graph.graph_def
    rewriter = _Rewriter(Resources(graph), session)
    for body in _graph.bodies(graph):
        rewriter.rewrite(body)
    graph.library.function.extend(rewriter.functions.values())
    _remove_handles(meta_graph)

    listed = meta_graph.meta_info_def.stripped_op_list.op
    known = {op_def.name: op_def for op_def in listed}
    op_defs = [known.get(op) or _tf_private.op_def(op) for op in sorted(_graph.op_names(graph))]
    meta_graph.meta_info_def.ClearField("stripped_op_list")
    meta_graph.meta_info_def.stripped_op_list.op.extend(op_defs)
    return rewriter.boundaries


class _Rewriter:
    def __init__(self, resources: Resources, session: tf.compat.v1.Session) -> None:
        self.functions: dict[str, Any] = {}
        self.boundaries: list[float] = []
        self._session = session
        self._resources = resources
        self._traces: dict[tuple[Any, ...], Any] = {}

    def rewrite(self, body: _graph.Body) -> None:
        nodes = [node for node in body.nodes.values() if _graph.stock_name(node.op) in _REWRITABLE]
        has_trees = any(_graph.stock_name(node.op) == _PREDICT for node in nodes)
        if body.function:
            _rename_outputs(body, {node.name for node in nodes if not _graph.is_handle(node)})
        # Bucketize comes last, when the lengths of learned boundaries are known.
        for node in sorted(nodes, key=lambda node: _graph.stock_name(node.op) in _SEARCHES):
            op = node.op
            try:
                self._rewrite_node(body, node)
            except (ValueError, tf.errors.OpError) as error:
                cause = _files.summarize(error)
                raise ValueError(f"cannot rewrite {op} at {node.name!r}: {cause}") from None
        if has_trees:
            self._look_up_class_names(body)

    def _look_up_class_names(self, body: _graph.Body) -> None:
        """A classifier prints the best class's id with AsString, which TFLite lacks."""
        for node in body.nodes.values():
            if node.op != "AsString" or ("width" in node.attr and node.attr["width"].i >= 0):
                continue
            if classes := _count_classes(body, node.input[0]):
                dtype = tf.as_dtype(node.attr["T"].type)
                self._call(node, _graph.data_inputs(node), _class_names, classes, dtype)

    def _rewrite_node(self, body: _graph.Body, node: NodeDef) -> None:
        op = _graph.stock_name(node.op)
        inputs = _graph.data_inputs(node)
        if op in _CREATORS | _RESTORERS:
            _become(node, "NoOp", [])
        elif op in _SEARCHES:
            boundaries = inputs[len(inputs) // 2 :]
            for constant in map(body.constant, boundaries):
                self.boundaries.extend([] if constant is None else constant.flat)
            if op == _BUCKETIZE:
                lengths = [s[0] if s and s[0] >= 0 else None for s in map(body.shape, boundaries)]
                self._call(node, inputs, _bucketize, tuple(lengths))
            else:
                dtypes = tf.as_dtype(node.attr["T"].type), tf.float32
                specs = map(tf.TensorSpec, (_known(body.shape(x)) for x in inputs), dtypes)
                self._call(node, inputs, _contrib_bucketize, *specs)
        elif op == _PREDICT:
            options = len(inputs) - 1, node.attr["logits_dimension"].i
            self._call(node, inputs[1:], self._predict, self._resources.find(body, node), *options)
        elif op in _READERS:
            count = node.attr["num_features"].i if op == _BOUNDARIES else None
            self._call(node, [], self._constants, self._resources.find(body, node), op, count)

    def _call(self, node: NodeDef, inputs: list[str], trace: Callable[..., Any], *key: Any) -> None:
        """Makes `node` call the function `trace(*key)`, which equal nodes share."""
        if (trace, key) not in self._traces:
            self._traces[trace, key] = trace(*key)
        function = self._traces[trace, key]
        for function_def in (
            function.function_def,
            *function.graph.as_graph_def().library.function,
        ):
            self.functions[function_def.signature.name] = function_def
        _become(node, "PartitionedCall", inputs)
        node.attr["f"].func.name = function.function_def.signature.name
        for name, tensors in (("Tin", function.inputs), ("Tout", function.outputs)):
            node.attr[name].list.SetInParent()
            node.attr[name].list.type.extend(x.dtype.as_datatype_enum for x in tensors)
        node.attr["_output_shapes"].list.shape.extend(x.shape.as_proto() for x in function.outputs)

    def _read(self, resource: Resource, read: Callable[[tf.Tensor], Any]) -> Any:
        op, container, shared_name = resource
        with self._session.graph.as_default():
            handle = getattr(raw_ops, op)(container=container, shared_name=shared_name)
            return self._session.run(read(handle))

    def _constants(self, resource: Resource, op: str, count: int | None) -> Any:
        def read(handle: tf.Tensor) -> Any:
            inputs = {_tf_private.op_def(op).input_arg[0].name: handle}
            return getattr(raw_ops, op)(**inputs, **attributes)

        attributes = {} if count is None else {"num_features": count}
        values = self._read(resource, read)
        if op == _BOUNDARIES:
            self.boundaries += [x for boundaries in values for x in boundaries]
        return _trace("constants", lambda: list(map(tf.constant, tf.nest.flatten(values))), [])

    def _predict(self, resource: Resource, features: int, dimension: int) -> Any:
        def read_tables(handle: tf.Tensor) -> Any:
            _, serialized = raw_ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)
            return _library.ops.tfco_ensemble_node_tables(serialized, logits_dimension=dimension)

        tables = self._read(resource, read_tables)
        specs = [tf.TensorSpec(None, tf.int32)] * features
        return _trace("predict", lambda *x: _stock_graphs.predict(tables, x, dimension), specs)


def _bucketize(lengths: Sequence[int | None]) -> Any:
    def bucketize_all(*inputs: tf.Tensor) -> list[tf.Tensor]:
        return list(map(_stock_graphs.bucketize, inputs[: len(lengths)], inputs[len(lengths) :]))

    specs = [tf.TensorSpec(None)] * len(lengths) + [tf.TensorSpec([n]) for n in lengths]
    return _trace("bucketize", bucketize_all, specs)


def _contrib_bucketize(*specs: tf.TensorSpec) -> Any:
    return _trace("count_passed", lambda *x: _stock_graphs.count_passed(*x), list(specs))


def _known(shape: list[int] | None) -> list[int | None] | None:
    return None if shape is None else [size if size >= 0 else None for size in shape]


def _count_classes(body: _graph.Body, reference: str) -> int | None:
    """Returns n if `reference` is the column of an [m, n] matrix's row maxima, as [m, 1]."""
    node = body.producer(body.origin(reference, through=("ExpandDims",)))
    if node is None or node.op != "ArgMax":
        return None
    shape, axis = body.shape(node.input[0]) or [], body.constant(node.input[1])
    is_column = (body.shape(reference) or [])[1:] == [1]
    return shape[1] if is_column and len(shape) == 2 and shape[1] > 0 and axis in (-1, 1) else None


def _class_names(classes: int, dtype: tf.DType) -> Any:
    names = list(map(str, range(classes)))
    return _trace("names", lambda ids: tf.gather(names, ids), [tf.TensorSpec([None, 1], dtype)])


def _trace(name: str, function: Callable[..., Any], specs: list[tf.TensorSpec]) -> Any:
    function.__name__ = f"stock_{name}"
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _become(node: NodeDef, op: str, inputs: list[str]) -> None:
    """Keeps the node's name, device and control inputs."""
    node.op = op
    node.input[:] = inputs + [reference for reference in node.input if reference.startswith("^")]
    node.ClearField("attr")


def _rename_outputs(body: _graph.Body, names: set[str]) -> None:
    """A function names an output by its op's argument, and for a call that is `output`."""

    def renamed(reference: str) -> str:
        name = _graph.node_name(reference)
        if name not in names or ":" not in reference:
            return reference
        return f"{name}:output:{_graph.output_index(body.nodes[name], reference)}"

    for node in body.nodes.values():
        node.input[:] = map(renamed, node.input)
    results = body.function.ret
    results.update({key: renamed(reference) for key, reference in results.items()})


def _remove_handles(meta_graph: MetaGraphDef) -> None:
    """A handle that is still passed around becomes that of a variable which nothing reads."""
    graph = meta_graph.graph_def
    used = {_graph.node_name(reference) for node in graph.node for reference in node.input}
    for index, node in reversed(list(enumerate(graph.node))):
        if _graph.is_handle(node) and node.name not in used:
            del graph.node[index]
    for node in filter(_graph.is_handle, _graph.all_nodes(graph)):
        shared_name = Resource.of(node).shared_name
        _become(node, "VarHandleOp", [])
        node.attr["shared_name"].s = b"unused/" + shared_name
        node.attr["dtype"].type = tf.float32.as_datatype_enum
        node.attr["shape"].shape.SetInParent()
    _repair.drop_stale_entries(meta_graph)
