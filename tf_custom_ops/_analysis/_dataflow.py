"""Tells what each tensor of a traced graph depends on, and runs parts of the graph.

The ancestors of an op are its inputs and its control inputs. That covers every way of depending: a
branch, a loop or a nested function takes all that it uses as inputs, and `tf.function` orders each
use of a table or a variable after the ops that wrote to it.

It also orders ops that only *observe*, such as two assertions or two lookups in one table. A
feature would then depend on the label, so those edges are dropped. An op that is not known to be an
observer keeps all of its edges, which can only err towards more ancestors.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tf_custom_ops._base import Nested, tf_private
from tf_custom_ops._tables import AnyTensor, Name

Nodes: TypeAlias = Nested[AnyTensor | tf.Operation]  # A structure of one graph's tensors or ops.
ColumnName = TypeVar("ColumnName", bound=Name)

# Stateful ops whose only effect is their result.
_READERS = frozenset(
    {
        *("LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2", "ReadFile"),
        *("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"),
        *("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal"),
        *("RandomShuffle", "Multinomial", "HashTableV2", "VarHandleOp"),
    }
)
_OBSERVERS = _READERS | {"Assert", "CheckNumerics", "CheckNumericsV2", "PrintV2"}
# Ops that call functions, and have only the effects of those.
_CALLERS = frozenset({"If", "Case", "While", "StatefulPartitionedCall"})
# Ops that only move, pad or cast values, with the inputs that those come from.
_MOVERS = {
    **dict.fromkeys(["Identity", "EnsureShape", "Cast", "Pad", "StridedSlice"], slice(1)),
    **dict.fromkeys(["Reshape", "Squeeze", "ExpandDims", "Transpose", "GatherV2"], slice(1)),
    **{"ConcatV2": slice(-1), "Pack": slice(None), "RaggedTensorToTensor": slice(1, 2)},
}
# Attributes that differ between two tracings of one function.
_INCIDENTAL = frozenset({"shared_name", "seed", "seed2", "token", "config_proto", "metadata"})


class Evaluator(NamedTuple):
    """Computes some tensors of a graph from its `columns`, and from no others."""

    columns: list[Name]
    run: Callable[[Mapping[Any, AnyTensor]], Any]  # It returns the structure that was asked for.


class Dataflow:
    """Finds the columns that the tensors of `graph` depend on, and extracts subgraphs.

    `inputs` has each column's tensor in `graph`, or a list of its components.
    """

    def __init__(self, graph: tf.Graph, inputs: Mapping[ColumnName, Nodes]) -> None:
        self.graph = graph
        self._inputs: dict[Name, list[tf.Tensor]] = {
            name: flatten(column) for name, column in inputs.items()
        }
        self._columns = {part.op: name for name, parts in self._inputs.items() for part in parts}
        self._places = {name: place for place, name in enumerate(self._inputs)}
        self._digests: dict[tf.Operation, bytes] = {}

    def unchain_observers(self) -> None:
        """Drops the control edges between observers. Call it once, on the complete graph."""
        stateful = [op for op in self.graph.get_operations() if op.op_def.is_stateful]
        observers = {op for op in stateful if self._only_observes(op.node_def)}
        chained = {op: [each for each in op.control_inputs if each in observers] for op in stateful}
        for op in filter(chained.get, stateful):
            others = [each for each in op.control_inputs if each not in observers]
            if op in observers:  # It still follows the writers that they follow.
                inherited = [each for earlier in chained[op] for each in earlier.control_inputs]
            else:  # It still follows all of them.
                inherited = list(_reachable(chained[op], chained.__getitem__))
            tf_private.set_control_inputs(op, list(dict.fromkeys(others + inherited)))

    def columns_for(self, tensors: Nodes) -> list[Name]:
        """Returns the columns that a structure of tensors or ops is computed from."""
        names = {self._columns[op] for op in ancestors(tensors) if op in self._columns}
        return sorted(names, key=self._places.__getitem__)

    def column_of(self, tensor: tf.Tensor) -> Name | None:
        """Returns the column's name if `tensor` is the input of a dense column, or else None."""
        name = self._columns.get(tensor.op)
        return name if name is not None and len(self._inputs[name]) == 1 else None

    def columns_copied_to(self, tensor: tf.Tensor) -> list[Name]:
        """Returns the columns whose values `tensor` holds unchanged, or none if it holds others."""
        ops = origins(tensor)
        return [self._columns[op] for op in ops] if all(op in self._columns for op in ops) else []

    def effects(self) -> list[tf.Operation]:
        """Returns the ops that are run for more than their results, such as assertions."""
        ops = self.graph.get_operations()
        return [op for op in ops if op.op_def.is_stateful and op.type not in _READERS]

    def evaluator(self, tensors: Nodes, effects: Sequence[tf.Operation] = ()) -> Evaluator:
        """Prunes the graph to a function that computes `tensors` and runs the ops `effects`."""
        fetches = flatten(tensors)
        if not (fetches or effects):
            return Evaluator([], lambda _: tensors)
        names = self.columns_for([fetches, effects])
        feeds = flatten([self._inputs[name] for name in names])
        with tf.init_scope():
            function = tf_private.pruned(self.graph, feeds, [*fetches, *effects])

        def run(columns: Mapping[Name, AnyTensor]) -> Nodes:
            values = function(flatten([columns[name] for name in names]))[: len(fetches)]
            return tf.nest.pack_sequence_as(tensors, values, expand_composites=True)

        return Evaluator(names, run)

    def fingerprint(self, tensors: Nodes, folder: bytes) -> bytes:
        """Returns a hash of how these tensors are computed, which is the same in any process.

        `folder` is left out of the paths that begin with it.
        """
        fetches = flatten(tensors)
        waiting = [tensor.op for tensor in fetches]
        while waiting:
            op = waiting[-1]
            if op in self._digests:
                waiting.pop()
            elif op in self._columns:
                self._digests[op] = _hash([repr(self._columns[op]).encode()])
            elif op.type == "Const" and (texts := op.get_attr("value").string_val):
                self._digests[op] = _hash(text.removeprefix(folder) for text in texts)
            elif unknown := [each.op for each in op.inputs if each.op not in self._digests]:
                waiting += unknown
            else:
                self._digests[op] = _hash(
                    [*self._hashed_fields(op.node_def), self._digest(op.inputs)]
                )
        return self._digest(fetches)

    def op_types(self) -> set[str]:
        """Returns the types of the ops in the graph and in the functions that it calls."""
        types = {node.op for body in self._bodies.values() for node in body}
        return types | {op.type for op in self.graph.get_operations()}

    def _digest(self, tensors: Iterable[tf.Tensor]) -> bytes:
        return _hash(b"%s:%d" % (self._digests[each.op], each.value_index) for each in tensors)

    def _hashed_fields(self, node: NodeDef) -> Iterator[bytes]:
        yield b"" if node.op in self._called(node) else node.op.encode()
        for name, value in sorted(node.attr.items()):
            if not (name in _INCIDENTAL or name[0] == "_" or value.func.name or value.list.func):
                yield value.SerializeToString(deterministic=True)
        for function in self._called(node):
            for inner in self._bodies[function]:
                # The messages of assertions quote the names of tensors.
                if inner.op != "Const" or inner.attr["dtype"].type != tf.string.as_datatype_enum:
                    yield from self._hashed_fields(inner)

    def _only_observes(self, node: NodeDef) -> bool:
        definition = tf_private.op_def(node.op)
        if definition is not None and node.op not in _CALLERS:
            return node.op in _OBSERVERS or not definition.is_stateful
        bodies = (self._bodies[function] for function in self._called(node))
        return all(self._only_observes(inner) for body in bodies for inner in body)

    @staticmethod
    def _called(node: NodeDef) -> list[str]:
        """Returns the names of the functions that `node` calls."""
        if tf_private.op_def(node.op) is None:
            return [node.op]
        values = [value for _, value in sorted(node.attr.items())]
        return [
            each.name for value in values for each in (value.func, *value.list.func) if each.name
        ]

    @functools.cached_property
    def _bodies(self) -> dict[str, Sequence[NodeDef]]:
        functions = self.graph.as_graph_def().library.function
        return {function.signature.name: function.node_def for function in functions}


def flatten(structure: Nodes) -> list[tf.Tensor]:
    return tf.nest.flatten(structure, expand_composites=True)


def ancestors(tensors: Nodes) -> set[tf.Operation]:
    """Returns the ops of `tensors`, and all that those depend on."""
    ops = (each if isinstance(each, tf.Operation) else each.op for each in flatten(tensors))
    return set(_reachable(ops, parents))


def origins(tensor: tf.Tensor) -> list[tf.Operation]:
    """Returns the ops that made the values of `tensor`, looking past those that only move them."""

    def moved(op: tf.Operation) -> list[tf.Operation]:
        return [each.op for each in op.inputs[_MOVERS.get(op.type, slice(0))]]

    return [op for op in _reachable([tensor.op], moved) if op.type not in _MOVERS]


def parents(op: tf.Operation) -> list[tf.Operation]:
    return [*(each.op for each in op.inputs), *op.control_inputs]


def _reachable(
    starts: Iterable[tf.Operation], edges: Callable[[tf.Operation], list[tf.Operation]]
) -> Iterator[tf.Operation]:
    found, waiting = set(), list(starts)
    while waiting:
        if (op := waiting.pop()) not in found:
            found.add(op)
            waiting += edges(op)
            yield op


def _hash(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(b"%d:%s" % (len(part), part) for part in parts)).digest()
