"""The named values that enter a graph, and which of them a tensor depends on."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import TensorInfo

from tf_custom_ops.saved_model import _graph, _ops, _signatures
from tf_custom_ops.saved_model._examples import parsed_features

# These ops keep the values and their order.
RESHAPING = ("Identity", "ExpandDims", "Squeeze", "Reshape")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
# These ops read a shape, as for the size of the batch, and no values.
_SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


class Source(NamedTuple):
    """An input of the signature, a feature of a parsed Example, or a field of a CSV line."""

    name: str
    tensors: tuple[str, ...]  # One if it is dense; indices, values and shape if it is sparse.


class _Place(NamedTuple):
    """A tensor, and the calls that lead to its function: each is a caller's body and a node."""

    reference: str
    body: _graph.Body
    calls: tuple[tuple[_graph.Body, str], ...] = ()


class Sources:
    """The sources of a graph whose signature has these `inputs`."""

    def __init__(self, graph: GraphDef, inputs: Mapping[str, TensorInfo]) -> None:
        self._top, *functions = _graph.bodies(graph)
        self._functions = {body.name: body for body in functions}
        self._by_tensor: dict[str, Source] = {}
        for name, info in inputs.items():
            self._add(name, _signatures.tensor_names(info))
        for node in graph.node:
            for feature in parsed_features(self._top, node):
                self._add(as_text(feature.key), [f"{node.name}:{i}" for i in feature.outputs])
        for node in graph.node:
            if node.op == "DecodeCSV":
                self._add_csv_fields(node)

    def get(self, tensor: str) -> Source | None:
        """Returns the source that a tensor of the top level is, or is a part of."""
        return self._by_tensor.get(_graph.as_tensor(tensor))

    def behind(self, tensor: str) -> list[str]:
        """Returns the sorted names of the sources whose values may affect `tensor`."""
        pending = [_Place(tensor, self._top)]
        seen, names = set(pending), set()
        while pending:
            place = pending.pop()
            if not place.calls and (source := self.get(place.reference)):
                names.add(source.name)
                continue
            new = set(self._operands(place)) - seen
            seen |= new
            pending += new
        return sorted(names)

    def _add(self, name: str, tensors: list[str]) -> None:
        source = Source(name, tuple(map(_graph.as_tensor, tensors)))
        for tensor in source.tensors:
            self._by_tensor.setdefault(tensor, source)

    def _add_csv_fields(self, node: NodeDef) -> None:
        if lines := self.get(self._top.origin(node.input[0], through=RESHAPING)):
            selected = node.attr["select_cols"].list.i if "select_cols" in node.attr else []
            fields = selected or range(len(node.attr["OUT_TYPE"].list.type))
            for output, field in enumerate(fields):
                self._add(f"{lines.name}[{field}]", [f"{node.name}:{output}"])

    def _operands(self, place: _Place) -> Iterator[_Place]:
        reference, body, calls = place
        if (node := body.producer(reference)) is None:
            caller, call = calls[-1]
            yield _Place(
                caller.nodes[call].input[body.arguments.index(reference)], caller, calls[:-1]
            )
            return
        output = _graph.output_index(node, reference)
        callee = self._functions.get(node.attr["f"].func.name) if node.op in _CALLS else None
        if callee is not None and (body, node.name) not in calls:
            yield _Place(callee.results[output], callee, (*calls, (body, node.name)))
        elif node.op == "IdentityN":
            yield _Place(node.input[output], body, calls)
        elif _ops.old_name(node.op) == _ops.BUCKETIZE:  # The values, and then their boundaries.
            for position in output, output + node.attr["num_features"].i:
                yield _Place(node.input[position], body, calls)
        elif node.op not in _SHAPE_READERS:
            yield from (_Place(x, body, calls) for x in _graph.data_inputs(node))


def as_text(value: bytes | int) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
