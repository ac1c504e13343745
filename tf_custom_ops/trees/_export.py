"""Opens an export, and finds its trees and the signature that feeds them."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, TensorInfo

from tf_custom_ops import raw_ops
from tf_custom_ops._base import files, protos
from tf_custom_ops._graphs import graph_defs, model_files, old_ops, signature_defs


class Export:
    """One graph of a SavedModel, loaded.

    Attributes:
        signature: The key of the signature that runs the trees.
        inputs: Those of its inputs that the trees need.
        buckets: The integer tensors that the trees read, by feature id.
        logits: The number of values in a leaf.
        ensemble: A TreeEnsemble of boosted_trees.proto.
    """

    def __init__(self, path: files.AnyPath, tags: model_files.Tags) -> None:
        folder = files.locate(path)
        self.meta_graph = _read_graph(folder, tags)
        old_ops.refuse_contrib_trees(graph_defs.op_names(self.meta_graph.graph_def))
        old_ops.require_nothing_lost(self.meta_graph)
        inline_trees(self.meta_graph)
        self.signature, name = _find_predict(self.meta_graph, folder)
        self.inputs = _inputs_needed_for(name, self.meta_graph, self.signature)

        model_files.drop_stale_entries(self.meta_graph)
        self.session = model_files.open_session(self.meta_graph, folder, folder)
        predict = self.session.graph.get_operation_by_name(name)
        handle, *self.buckets = predict.inputs
        self._logits = predict.outputs[0]
        self.logits: int = predict.get_attr("logits_dimension")
        with self.session.graph.as_default():
            state = raw_ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)
        _, serialized = self.evaluate(state)
        self.ensemble = protos.TreeEnsemble.FromString(serialized)

    def evaluate(self, tensors: Sequence[tf.Tensor]) -> list[np.ndarray]:
        """Returns the values of tensors that need no input."""
        try:
            return self.session.run(list(tensors))
        except tf.errors.OpError as error:
            raise ValueError(f"the model cannot predict: {graph_defs.summarize(error)}") from None

    def outputs_for(self, logits: np.ndarray) -> dict[str, np.ndarray | None]:
        """Returns the signature's floats that the trees affect, if the trees gave these logits.

        One that needs more than the logits is None.
        """
        outputs: dict[str, np.ndarray | None] = {}
        for key, info in sorted(self.meta_graph.signature_def[self.signature].outputs.items()):
            if not (info.name and tf.as_dtype(info.dtype).is_floating):
                continue
            if _depends_on(self.session.graph.as_graph_element(info.name), self._logits):
                try:
                    outputs[key] = self.session.run(info.name, {self._logits: logits})
                except tf.errors.OpError:
                    outputs[key] = None
        return outputs

    def run(self, tensors: Iterable[tf.Tensor], inputs: object) -> dict[str, np.ndarray]:
        """Returns the values of `tensors` by name, for the rows that a user gave."""
        rows = signature_defs.Rows(inputs, signature_defs.of(self.meta_graph).values())
        feeds = rows.feeds(self.inputs)
        try:
            return self.session.run({tensor.name: tensor for tensor in tensors}, feeds)
        except tf.errors.OpError as error:
            raise ValueError(
                f"the model refuses the inputs: {graph_defs.summarize(error)}"
            ) from None


def _depends_on(tensor: tf.Tensor, source: tf.Tensor) -> bool:
    pending, seen = [tensor.op], {tensor.op}
    while pending and source.op not in seen:
        new = {each.op for each in pending.pop().inputs} - seen
        seen |= new
        pending += new
    return source.op in seen


def _read_graph(folder: str, tags: model_files.Tags) -> MetaGraphDef:
    model = model_files.read_model(folder, tags)
    if len(model.meta_graphs) > 1:
        model_files.keep_graph(model, ["serve"])
    model_files.verify_checkpoint(model, folder)
    return model.meta_graphs[0]


def _find_predict(meta_graph: MetaGraphDef, folder: str) -> tuple[str, str]:
    """Returns the key of a signature, and the name of the one Predict node that it runs."""
    graph, signatures = meta_graph.graph_def, signature_defs.of(meta_graph)
    bodies = graph_defs.bodies(graph)
    for key in sorted(signatures, key=lambda key: (key != "predict", key != "serving_default")):
        found = [
            (scope, name)
            for scope, name in graph_defs.needed_for(
                graph, signature_defs.output_names(signatures[key])
            )
            if old_ops.old_name(bodies[scope].nodes[name].op) == old_ops.PREDICT
        ]
        if len(found) > 1:
            raise ValueError(f"{folder} runs {len(found)} ensembles of trees, and must run one")
        for scope, name in found:
            if bodies[scope].function is not None:
                raise ValueError(
                    f"{folder} runs its trees inside a loop or a conditional. Open the "
                    "estimator's own export"
                )
            return key, name
    raise ValueError(
        f"{folder} has no signature that runs {old_ops.PREDICT}. If it is a converted model, "
        "open its source"
    )


def _inputs_needed_for(node: str, meta_graph: MetaGraphDef, key: str) -> dict[str, TensorInfo]:
    needed = graph_defs.needed_for(meta_graph.graph_def, [node])
    return {
        name: info
        for name, info in sorted(meta_graph.signature_def[key].inputs.items())
        if any(
            (0, graph_defs.node_name(tensor)) in needed
            for tensor in signature_defs.tensor_names(info)
        )
    }


_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def inline_trees(meta_graph: MetaGraphDef) -> None:
    """Replaces each call that leads to a Predict with the nodes of its function.

    Only the flow of data is kept, so the assertions of such a function may not run.
    """
    graph = meta_graph.graph_def
    functions = {body.name: body for body in graph_defs.bodies(graph)[1:]}

    @functools.cache
    def predicts(function: str) -> bool:
        nodes = functions[function].nodes.values()
        return any(old_ops.old_name(x.op) == old_ops.PREDICT or calls_trees(x) for x in nodes)

    def calls_trees(node: NodeDef) -> bool:
        return node.op in _CALLS and predicts(node.attr["f"].func.name)

    while call := next(filter(calls_trees, graph.node), None):
        _inline(meta_graph, call, functions[call.attr["f"].func.name])


def _inline(meta_graph: MetaGraphDef, call: NodeDef, function: graph_defs.Body) -> None:
    arguments = dict(zip(function.arguments, graph_defs.data_inputs(call), strict=True))

    def at_top_level(reference: str) -> str:
        name = graph_defs.node_name(reference)
        if reference.startswith("^"):
            return "^" + graph_defs.node_name(arguments.get(name, f"{call.name}/{name}"))
        if name in arguments:
            return graph_defs.as_tensor(arguments[name])
        return f"{call.name}/{name}:{graph_defs.output_index(function.nodes[name], reference)}"

    results = {f"{call.name}:{i}": at_top_level(x) for i, x in enumerate(function.results)}
    for node in meta_graph.graph_def.node:
        node.input[:] = [results.get(graph_defs.as_tensor(x), x) for x in node.input]
    for signature in meta_graph.signature_def.values():
        for info in signature.outputs.values():
            for part in signature_defs.components(info):
                setattr(part.message, part.field, results.get(part.tensor, part.tensor))
    for node in function.nodes.values():
        name, inputs = f"{call.name}/{node.name}", map(at_top_level, node.input)
        attributes = {key: value for key, value in node.attr.items() if key != "_class"}
        meta_graph.graph_def.node.add(name=name, op=node.op, input=inputs, attr=attributes)
    call.CopyFrom(NodeDef(name=call.name, op="NoOp"))
