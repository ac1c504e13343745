"""The ops of old tree models, and the resources that hold their trees and bucket boundaries."""

import collections
from typing import NamedTuple

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops._base import tf_private
from tf_custom_ops._graphs import graph_defs, signature_defs

_PREFIX = "Tfco>"
ENSEMBLE_HANDLE = "BoostedTreesEnsembleResourceHandleOp"
QUANTILE_HANDLE = "BoostedTreesQuantileStreamResourceHandleOp"
CREATE_ENSEMBLE = "BoostedTreesCreateEnsemble"
GET_BOUNDARIES = "BoostedTreesQuantileStreamResourceGetBucketBoundaries"
BUCKETIZE = "BoostedTreesBucketize"
PREDICT = "BoostedTreesPredict"
# Of tf.contrib, in Transform graphs of early 2019.
CONTRIB_BUCKETIZE = "BucketizeWithInputBoundaries"
# Every model of tf.contrib.boosted_trees has some of these.
_CONTRIB_TREE_OPS = {
    "CreateTreeEnsembleVariable",
    "DecisionTreeEnsembleResourceHandleOp",
    "GradientTreesPrediction",
    "GradientTreesPredictionVerbose",
    "TreeEnsembleDeserialize",
}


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


def refuse_contrib_trees(ops: set[str]) -> None:
    """Raises ValueError for a model of tf.contrib.boosted_trees, whose ops are other ones."""
    if found := sorted(op for op in ops & _CONTRIB_TREE_OPS if tensorflow_lacks(op)):
        raise ValueError(
            f"models of tf.contrib.boosted_trees are not supported, and this one has their op "
            f"{found[0]}. Only those of tf.estimator.BoostedTrees* are"
        )


# By what a resource holds: the ops that need it, and those that can put it there.
_USES = {
    "trees": (
        {PREDICT, "BoostedTreesExampleDebugOutputs"},
        {
            CREATE_ENSEMBLE,
            "BoostedTreesCenterBias",
            "BoostedTreesDeserializeEnsemble",
            "BoostedTreesUpdateEnsemble",
            "BoostedTreesUpdateEnsembleV2",
        },
    ),
    "bucket boundaries": (
        {GET_BOUNDARIES},
        {
            "BoostedTreesQuantileStreamResourceDeserialize",
            "BoostedTreesQuantileStreamResourceFlush",
        },
    ),
}


class Resource(NamedTuple):
    """Handles that agree in these fields refer to the same trees or boundaries."""

    handle_op: str
    container: bytes
    shared_name: bytes

    @classmethod
    def of(cls, handle: NodeDef) -> "Resource":
        def text(key: str) -> bytes:
            return handle.attr[key].s if key in handle.attr else b""

        return cls(old_name(handle.op), text("container"), text("shared_name"))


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
        """Raises ValueError unless the first input of `node` can be one resource only."""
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
    """Returns which of "trees" and "bucket boundaries" the model reads but has no way to get."""
    graph = meta_graph.graph_def
    if not has_handles(graph):
        return []
    resources, bodies = Resources(graph), graph_defs.bodies(graph)
    callable_nodes = signature_defs.callable_nodes(meta_graph)
    loading = [meta_graph.saver_def.restore_op_name, *signature_defs.init_ops(meta_graph)]
    runnable_nodes = callable_nodes | graph_defs.needed_for(graph, loading)

    def resources_of(nodes: set[tuple[int, str]], ops: set[str]) -> list[set[Resource]]:
        """For each of `nodes` with one of `ops`, returns the resources that it may work on."""
        located = ((bodies[index], bodies[index].nodes[name]) for index, name in nodes)
        return [
            resources.candidates(body, node)
            for body, node in located
            if old_name(node.op) in ops and not _creates_empty_ensemble(body, node)
        ]

    lost = []
    for content, (readers, writers) in _USES.items():
        filled = set().union(*resources_of(runnable_nodes, writers))
        if any(read and read.isdisjoint(filled) for read in resources_of(callable_nodes, readers)):
            lost.append(content)
    return lost


def require_nothing_lost(meta_graph: MetaGraphDef) -> None:
    if lost := find_lost(meta_graph):
        raise ValueError(f"the model cannot predict: {explain_loss(lost)}")


def _creates_empty_ensemble(body: graph_defs.Body, node: NodeDef) -> bool:
    creates = old_name(node.op) == CREATE_ENSEMBLE
    return creates and body.constant(node.input[2]) == b""


def explain_loss(lost: list[str]) -> str:
    return (
        f"its {' and '.join(lost)} were lost when it was loaded and saved again. Go back to the "
        "original export: with tf_custom_ops imported, tf.saved_model.load and TFSMLayer keep them."
    )
