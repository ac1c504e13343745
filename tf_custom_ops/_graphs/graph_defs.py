"""Reads the nodes and functions of a GraphDef, and shortens the errors of running one."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tf_custom_ops._base import tf_private

Function: TypeAlias = tf.types.experimental.ConcreteFunction
CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")


def node_name(reference: str) -> str:
    """Returns the node in `node`, `node:1`, `^node` or, inside a function, `node:output:1`."""
    return reference.removeprefix("^").partition(":")[0]


def as_tensor(reference: str) -> str:
    """Adds the output index: at the top level of a graph, `node` is short for `node:0`."""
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
        """Returns the node that outputs a tensor, or None for a function's argument."""
        return self.nodes.get(node_name(reference))

    def origin(self, reference: str, through: tuple[str, ...] = ("Identity",)) -> str:
        """Follows first inputs back while the op is in `through`. The graph must have no cycle."""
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
    op_def = tf_private.op_def(node.op)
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
    """Returns the top level, and then each function."""
    return [Body(graph.node), *(Body(f.node_def, f) for f in graph.library.function)]


def all_nodes(graph: GraphDef) -> list[NodeDef]:
    return [node for body in bodies(graph) for node in body.nodes.values()]


def op_names(graph: GraphDef) -> set[str]:
    functions = {function.signature.name for function in graph.library.function}
    return {node.op for node in all_nodes(graph)} - functions


def callees(node: NodeDef) -> set[str]:
    """Returns the names under which `node` may call a function, its op among them."""
    attributes = node.attr.values()
    return {node.op, *(f.name for value in attributes for f in (value.func, *value.list.func))}


def needed_for(graph: GraphDef, references: Iterable[str]) -> list[tuple[Body, NodeDef]]:
    """Returns each node that may run to compute `references`, with the body that holds it."""
    top, *others = bodies(graph)
    functions = {body.name: body for body in others}
    needed: dict[tuple[Body, str], NodeDef] = {}
    pending = [(top, node_name(reference)) for reference in references]
    while pending:
        body, name = entry = pending.pop()
        if entry in needed or name not in body.nodes:
            continue
        node = needed[entry] = body.nodes[name]
        pending += [(body, node_name(reference)) for reference in node.input]
        for callee in map(functions.pop, functions.keys() & callees(node)):
            pending += [(callee, inner) for inner in callee.nodes]
    return [(body, node) for (body, _), node in needed.items()]


def names_needed_for(graph: GraphDef, references: Iterable[str]) -> set[str]:
    """Returns the names of the top-level nodes among `needed_for`."""
    return {node.name for body, node in needed_for(graph, references) if not body.function}


class ParsedFeature(NamedTuple):
    key: bytes
    dtype: tf.DType
    size: int  # How many values make a valid feature.
    # Indices of the node's outputs: one if dense, three if sparse and two if ragged.
    outputs: list[int]


def parsed_features(body: Body, node: NodeDef) -> list[ParsedFeature]:
    """Returns the features that `node` parses from Examples, if it does and by constant keys."""
    if node.op not in ("ParseExample", "ParseExampleV2"):
        return []
    lists = {name: value.list for name, value in node.attr.items()}
    sparse, dense, ragged = (
        list(lists[name].type) if name in lists else []
        for name in ("sparse_types", "Tdense", "ragged_value_types")
    )
    # The inputs are the examples, their names, the keys, and a default for each dense feature.
    key_inputs = data_inputs(node)[2 : -len(dense) or None]
    keys = [key for reference in key_inputs for key in body.strings(reference)]
    dtypes = list(map(tf.as_dtype, sparse + dense + ragged))
    if len(keys) != len(dtypes):
        return []
    dense_sizes = [abs(math.prod(d.size for d in s.dim)) for s in lists["dense_shapes"].shape]
    sizes = [1] * len(sparse) + dense_sizes + [1] * len(ragged)

    # All sparse indices come first, then all sparse values, and so on.
    outputs: list[list[int]] = []
    start = 0
    for count, parts in ((len(sparse), 3), (len(dense), 1), (len(ragged), 2)):
        end = start + count * parts
        outputs += [list(range(start + i, end, count)) for i in range(count)]
        start = end
    return list(map(ParsedFeature, keys, dtypes, sizes, outputs))


def summarize(error: Exception) -> str:
    """Returns the line that names the cause, without the stack that TensorFlow puts around it."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    lines = [line for line in lines if line] or [type(error).__name__]
    before_the_node = [a for a, b in itertools.pairwise(lines) if b.startswith("[[")]
    return (before_the_node or lines)[0]


@contextlib.contextmanager
def value_errors(prefix: str, *others: type[Exception]) -> Iterator[None]:
    """Turns an OpError, or one of `others`, into a ValueError of the form `prefix: cause`."""
    try:
        yield
    except (tf.errors.OpError, *others) as error:
        raise ValueError(f"{prefix}: {summarize(error)}") from None
