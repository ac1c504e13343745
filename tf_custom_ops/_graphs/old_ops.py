"""The ops of old tree models, and the resources that hold their trees and bucket boundaries."""

import collections
from typing import NamedTuple

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops._base import tf_private
from tf_custom_ops._graphs import graph_defs, signature_defs

_PREFIX = "Tfco>"
ENSEMBLE_HANDLE = "BoostedTreesEnsembleResourceHandleOp"
QUANTILE_HANDLE = "BoostedTreesQuantileStreamResourceHandleOp"
CREATE_ENSEMBLE = "BoostedTreesCreateEnsemble"
RESTORE_ENSEMBLE = "BoostedTreesDeserializeEnsemble"
RESTORE_BOUNDARIES = "BoostedTreesQuantileStreamResourceDeserialize"
GET_BOUNDARIES = "BoostedTreesQuantileStreamResourceGetBucketBoundaries"
BUCKETIZE = "BoostedTreesBucketize"
PREDICT = "BoostedTreesPredict"
# An op of tf.contrib, which the graphs of Transform 0.11 to 0.14 use.
CONTRIB_BUCKETIZE = "BucketizeWithInputBoundaries"
# Every model of tf.contrib.boosted_trees has some of these.
_CONTRIB_TREE_OPS = {
    "CreateTreeEnsembleVariable",
    "DecisionTreeEnsembleResourceHandleOp",
    "GradientTreesPrediction",
    "GradientTreesPredictionVerbose",
    "TreeEnsembleDeserialize",
}
# The ops that read the content of a resource, and those that write it.
_TREE_READERS = {PREDICT, "BoostedTreesExampleDebugOutputs"}
_TREE_WRITERS = {
    CREATE_ENSEMBLE,
    RESTORE_ENSEMBLE,
    "BoostedTreesCenterBias",
    "BoostedTreesUpdateEnsemble",
    "BoostedTreesUpdateEnsembleV2",
}
_BOUNDARY_WRITERS = {RESTORE_BOUNDARIES, "BoostedTreesQuantileStreamResourceFlush"}


def old_name(op: str) -> str:
    """Returns the name that `op` had in TensorFlow 2.8.4, without the prefix of this plugin."""
    return op.removeprefix(_PREFIX)


def is_handle(node: NodeDef) -> bool:
    return old_name(node.op) in (ENSEMBLE_HANDLE, QUANTILE_HANDLE)


def has_handles(graph: GraphDef) -> bool:
    """Whether the graph keeps trees or bucket boundaries in a resource."""
    return any(map(is_handle, graph_defs.all_nodes(graph)))


def is_ours(op: str) -> bool:
    return op.startswith(_PREFIX) or "BoostedTrees" in op or op == CONTRIB_BUCKETIZE


def tensorflow_lacks(op: str) -> bool:
    """Whether this TensorFlow could not run `op` without the plugin."""
    return is_ours(op) or not tf_private.has_kernel(op)


class Resource(NamedTuple):
    """Handles that agree in these fields refer to the same trees or boundaries."""

    handle_op: str
    container: bytes
    shared_name: bytes

    @classmethod
    def of(cls, handle: NodeDef) -> "Resource":
        texts = (handle.attr.get(key, AttrValue()).s for key in ("container", "shared_name"))
        return cls(old_name(handle.op), *texts)


class Resources:
    """Tells which resource a node of `graph` works on, without running it."""

    def __init__(self, graph: GraphDef) -> None:
        # A TensorFlow 2 object repeats its handle in a function, perhaps under another name.
        handles = list(filter(is_handle, graph.node))
        handles = handles or list(filter(is_handle, graph_defs.all_nodes(graph)))
        self._all = set(map(Resource.of, handles))
        self._calls = collections.defaultdict(list)
        for body in graph_defs.bodies(graph):
            for node in body.nodes.values():
                for callee in graph_defs.callees(node):
                    self._calls[callee].append((body, graph_defs.data_inputs(node)))

    def find(self, body: graph_defs.Body, node: NodeDef) -> Resource:
        """Returns the resource that `node` works on. Raises ValueError if that is ambiguous."""
        candidates = self.candidates(body, node)
        if len(candidates) != 1:
            raise ValueError(f"its handle may be any of {len(candidates)} resources")
        return candidates.pop()

    def candidates(self, body: graph_defs.Body, node: NodeDef) -> set[Resource]:
        """Returns every resource that the first input of `node` may be."""
        kind = QUANTILE_HANDLE if "Quantile" in node.op else ENSEMBLE_HANDLE
        found = self._trace(body, node.input[0]) or self._all
        return {resource for resource in found if resource.handle_op == kind}

    def _trace(self, body: graph_defs.Body, reference: str) -> set[Resource]:
        """Follows a handle back through calls. The result is empty if its origin is unknown."""
        reference = body.origin(reference)
        if producer := body.producer(reference):
            return {Resource.of(producer)} if is_handle(producer) else set()
        # Counted from the end, since If and Case take their condition first.
        index = body.arguments.index(reference) - len(body.arguments)
        found = [self._trace(caller, inputs[index]) for caller, inputs in self._calls[body.name]]
        return set().union(*found) if all(found) else set()


def find_lost(meta_graph: MetaGraphDef) -> list[str]:
    """Returns which of "trees" and "bucket boundaries" the model reads but never fills."""
    graph = meta_graph.graph_def
    if not has_handles(graph):
        return []
    resources, serving = Resources(graph), signature_defs.callable_nodes(meta_graph)
    load_ops = [meta_graph.saver_def.restore_op_name, *signature_defs.init_ops(meta_graph)]
    runnable = serving + graph_defs.needed_for(graph, load_ops)

    def is_lost(readers: set[str], writers: set[str]) -> bool:
        filled: set[Resource] = set()
        for body, node in runnable:
            op = old_name(node.op)
            if op in writers and not (
                op == CREATE_ENSEMBLE and body.constant(node.input[2]) == b""
            ):
                filled |= resources.candidates(body, node)
        reads = (resources.candidates(body, x) for body, x in serving if old_name(x.op) in readers)
        return any(read and read.isdisjoint(filled) for read in reads)

    lost = ["trees"] if is_lost(_TREE_READERS, _TREE_WRITERS) else []
    return [*lost, "bucket boundaries"] if is_lost({GET_BOUNDARIES}, _BOUNDARY_WRITERS) else lost


def require_usable(meta_graph: MetaGraphDef) -> None:
    """Raises ValueError for a model of tf.contrib.boosted_trees, or one that has lost its state."""
    contrib_ops = graph_defs.op_names(meta_graph.graph_def) & _CONTRIB_TREE_OPS
    if found := sorted(filter(tensorflow_lacks, contrib_ops)):
        raise ValueError(
            f"models of tf.contrib.boosted_trees are not supported, and this one has their op "
            f"{found[0]}. Only those of tf.estimator.BoostedTrees* are"
        )
    if lost := find_lost(meta_graph):
        raise ValueError(f"the model cannot predict: {explain_loss(lost)}")


def explain_loss(lost: list[str]) -> str:
    return (
        f"its {' and '.join(lost)} were lost when it was loaded and saved again. Go back to the "
        "original export: with tf_custom_ops imported, tf.saved_model.load and TFSMLayer keep them."
    )
