"""Brings the trees of a model that was saved again out of their functions, to be read."""

import functools

from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops.saved_model import _graph, _ops, _signatures

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def inline_trees(meta_graph: MetaGraphDef) -> None:
    """Replaces each call that leads to a Predict with the nodes of its function.

    Only the flow of data is kept, so the assertions of such a function may not run.
    """
    graph = meta_graph.graph_def
    functions = {body.name: body for body in _graph.bodies(graph)[1:]}

    @functools.cache
    def predicts(function: str) -> bool:
        nodes = functions[function].nodes.values()
        return any(_ops.old_name(x.op) == _ops.PREDICT or calls_trees(x) for x in nodes)

    def calls_trees(node: NodeDef) -> bool:
        return node.op in _CALLS and predicts(node.attr["f"].func.name)

    while call := next(filter(calls_trees, graph.node), None):
        _inline(meta_graph, call, functions[call.attr["f"].func.name])


def _inline(meta_graph: MetaGraphDef, call: NodeDef, function: _graph.Body) -> None:
    arguments = dict(zip(function.arguments, _graph.data_inputs(call), strict=True))

    def at_top_level(reference: str) -> str:
        name = _graph.node_name(reference)
        if reference.startswith("^"):
            return "^" + _graph.node_name(arguments.get(name, f"{call.name}/{name}"))
        if name in arguments:
            return _graph.as_tensor(arguments[name])
        return f"{call.name}/{name}:{_graph.output_index(function.nodes[name], reference)}"

    results = {f"{call.name}:{i}": at_top_level(x) for i, x in enumerate(function.results)}
    for node in meta_graph.graph_def.node:
        node.input[:] = [results.get(_graph.as_tensor(x), x) for x in node.input]
    for signature in meta_graph.signature_def.values():
        for info in signature.outputs.values():
            for part in _signatures.components(info):
                setattr(part.message, part.field, results.get(part.tensor, part.tensor))
    for node in function.nodes.values():
        name, inputs = f"{call.name}/{node.name}", map(at_top_level, node.input)
        attributes = {key: value for key, value in node.attr.items() if key != "_class"}
        meta_graph.graph_def.node.add(name=name, op=node.op, input=inputs, attr=attributes)
    call.CopyFrom(NodeDef(name=call.name, op="NoOp"))
