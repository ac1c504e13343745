"""Questions about graphs as they are stored."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo

from tf_custom_ops import _tf_private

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
# Where loaders look for the op that initializes tables.
INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_TRAIN_SIGNATURE = "__saved_model_train_op"


def stock_name(op: str) -> str:
    """Returns the name that `op` had in TensorFlow 2.8.4."""
    return op.removeprefix(_PREFIX)


def is_handle(node: NodeDef) -> bool:
    return stock_name(node.op) in (ENSEMBLE_HANDLE, QUANTILE_HANDLE)


def tensorflow_lacks(op: str) -> bool:
    """Whether this TensorFlow could not run `op` without the plugin."""
    is_ours = op.startswith(_PREFIX) or "BoostedTrees" in op or op == CONTRIB_BUCKETIZE
    return is_ours or not _tf_private.has_kernel(op)


def refuse_contrib_trees(graph: GraphDef) -> None:
    """Raises ValueError for a model of tf.contrib.boosted_trees, whose ops are other ones."""
    ops = op_names(graph)
    if found := sorted(op for op in ops & _CONTRIB_TREE_OPS if tensorflow_lacks(op)):
        raise ValueError(
            f"models of tf.contrib.boosted_trees are not supported, and this one has their op "
            f"{found[0]}. Only those of tf.estimator.BoostedTrees* are"
        )


def node_name(reference: str) -> str:
    """Returns the node in `node`, `node:1`, `^node` or, inside a function, `node:output:1`."""
    return reference.removeprefix("^").partition(":")[0]


def as_tensor(reference: str) -> str:
    """At the top level of a graph, `node` is short for `node:0`."""
    return reference if ":" in reference else f"{reference}:0"


def data_inputs(node: NodeDef) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")]


class Body:
    """The nodes of a graph's top level or of one function."""

    def __init__(self, nodes: Iterable[NodeDef], function: FunctionDef | None = None) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.function = function
        signature = (function or FunctionDef()).signature
        # These three are empty at the top level.
        self.name: str = signature.name
        self.arguments: list[str] = [argument.name for argument in signature.input_arg]
        self._outputs: list[str] = [output.name for output in signature.output_arg]

    @property
    def results(self) -> list[str]:
        """The tensors that a function returns, in order."""
        return [self.function.ret[name] for name in self._outputs] if self.function else []

    def producer(self, reference: str) -> NodeDef | None:
        """Returns None for a function's argument."""
        return self.nodes.get(node_name(reference))

    def origin(self, reference: str, through: tuple[str, ...] = ("Identity",)) -> str:
        """Looks past ops that pass their first input on. The graph must have no cycle."""
        while (node := self.producer(reference)) and node.op in through:
            reference = node.input[0]
        return reference

    def constant(self, reference: str) -> np.ndarray | None:
        node = self.producer(self.origin(reference))
        return tf.make_ndarray(node.attr["value"].tensor) if node and node.op == "Const" else None

    def strings(self, reference: str) -> list[bytes]:
        """Returns the values of a constant of strings, and nothing for any other tensor."""
        value = self.constant(reference)
        return value.ravel().tolist() if value is not None and value.dtype == object else []

    def shape(self, reference: str) -> list[int | None] | None:
        """Returns the recorded dimensions, with None for what is unknown."""
        node = self.producer(reference)
        if node is None or "_output_shapes" not in node.attr:
            return None
        shapes = node.attr["_output_shapes"].list.shape
        index = output_index(node, reference)
        if index >= len(shapes) or shapes[index].unknown_rank:
            return None
        return tf.TensorShape(shapes[index]).as_list()


def output_index(node: NodeDef, reference: str) -> int:
    """Returns which of the outputs of `node` a reference means."""
    _, *argument, index = reference.split(":") if ":" in reference else (reference, "0")
    op_def = _tf_private.op_def(node.op)
    if not argument or op_def is None:
        return int(index)
    position = 0
    for output in op_def.output_arg:
        if output.name == argument[0]:
            break
        if output.number_attr:
            position += node.attr[output.number_attr].i
        elif output.type_list_attr:
            position += len(node.attr[output.type_list_attr].list.type)
        else:
            position += 1
    return position + int(index)


def bodies(graph: GraphDef) -> list[Body]:
    """The top level comes first."""
    return [Body(graph.node), *(Body(f.node_def, f) for f in graph.library.function)]


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    for body in bodies(graph):
        yield from body.nodes.values()


def op_names(graph: GraphDef) -> set[str]:
    functions = {function.signature.name for function in graph.library.function}
    return {node.op for node in all_nodes(graph)} - functions


def callees(node: NodeDef) -> set[str]:
    """Returns the names under which `node` may call a function, its op among them."""
    attributes = node.attr.values()
    return {node.op, *(f.name for value in attributes for f in (value.func, *value.list.func))}


def needed_for(graph: GraphDef, references: Iterable[str]) -> set[tuple[int, str]]:
    """Returns what may run to compute `references`, as (index into `bodies(graph)`, node name)."""
    scopes = bodies(graph)
    functions = {body.name: index for index, body in enumerate(scopes) if body.function}
    needed: set[tuple[int, str]] = set()
    pending = [(0, node_name(reference)) for reference in references]
    while pending:
        scope, name = entry = pending.pop()
        if entry in needed or name not in scopes[scope].nodes:
            continue
        needed.add(entry)
        node = scopes[scope].nodes[name]
        pending += [(scope, node_name(reference)) for reference in node.input]
        for callee in functions.keys() & callees(node):
            index = functions.pop(callee)
            pending += [(index, inner) for inner in scopes[index].nodes]
    return needed


def callable_nodes(meta_graph: MetaGraphDef) -> set[tuple[int, str]]:
    """Returns what users of the loaded model may run, in the form of `needed_for`."""
    graph = meta_graph.graph_def
    outputs = [name for s in signatures(meta_graph).values() for name in output_names(s)]
    everything = {(index, name) for index, body in enumerate(bodies(graph)) for name in body.nodes}
    # What the top level does not reach is a method of a TensorFlow 2 object.
    methods = everything - needed_for(graph, [node.name for node in graph.node])
    return needed_for(graph, outputs) | methods


def init_ops(meta_graph: MetaGraphDef) -> list[str]:
    """Returns what a loader runs once it has restored the variables, if the model names it."""
    if INIT_SIGNATURE in meta_graph.signature_def:
        return output_names(meta_graph.signature_def[INIT_SIGNATURE])
    collections = meta_graph.collection_def
    keys = [key for key in INIT_COLLECTIONS if key in collections]
    return list(collections[keys[0]].node_list.value) if keys else []


class Component(NamedTuple):
    """One dense tensor of a signature's input or output, whose name is a field of `message`."""

    suffix: str  # What tf.saved_model.load appends to an input's name to get the parameter's.
    message: Any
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
    inputs = (info for s in signatures(meta_graph).values() for info in s.inputs.values())
    return {node_name(name) for info in inputs for name in tensor_names(info)}


def signatures(meta_graph: MetaGraphDef) -> dict[str, SignatureDef]:
    """Those that callers use, sorted by key."""
    keys = sorted(set(meta_graph.signature_def) - {INIT_SIGNATURE, _TRAIN_SIGNATURE})
    return {key: meta_graph.signature_def[key] for key in keys}
