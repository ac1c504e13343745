"""Traces the tensors of an export's graph back to its named inputs.

`Sources` tells which inputs affect a tensor. `find_view` recognizes a tensor that holds some
columns of one input, with their values unchanged.
"""

import itertools
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import TensorInfo

from tf_custom_ops._graphs import Body, graph_defs, old_ops, signature_defs

# These ops keep the values and their order.
_RESHAPING = ("Identity", "ExpandDims", "Squeeze", "Reshape")
# These ops read a shape, as for the size of the batch, and no values.
_SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
# Where each output of a Split begins. Cached, since it can have thousands of outputs.
_SPLIT_POINTS = weakref.WeakKeyDictionary[tf.Operation, list[int]]()


class Source(NamedTuple):
    """An input of the signature, a feature of a parsed Example, or a field of a CSV line."""

    name: str
    tensors: tuple[str, ...]  # One if it is dense; indices, values and shape if it is sparse.


class _Tensor(NamedTuple):
    """A tensor, and the calls that lead to its function: each is a caller's body and a node."""

    reference: str
    body: Body
    calls: tuple[tuple[Body, str], ...] = ()


class Sources:
    """The sources of a graph whose signature has these `inputs`."""

    def __init__(self, graph: GraphDef, inputs: Mapping[str, TensorInfo]) -> None:
        self._top, *functions = graph_defs.bodies(graph)
        self._functions = {body.name: body for body in functions}
        self._by_tensor: dict[str, Source] = {}
        for name, info in inputs.items():
            self._add(name, signature_defs.tensor_names(info))
        for node in graph.node:
            for feature in graph_defs.parsed_features(self._top, node):
                self._add(as_text(feature.key), [f"{node.name}:{i}" for i in feature.outputs])
        for node in graph.node:
            if node.op == "DecodeCSV":
                self._add_csv_fields(node)

    def get(self, tensor: str) -> Source | None:
        """Returns the source that a tensor of the top level is, or is a part of."""
        return self._by_tensor.get(graph_defs.as_tensor(tensor))

    def behind(self, tensor: str) -> list[str]:
        """Returns the sorted names of the sources whose values may affect `tensor`."""
        pending = [_Tensor(tensor, self._top)]
        seen, names = set(pending), set()
        while pending:
            current = pending.pop()
            if not current.calls and (source := self.get(current.reference)):
                names.add(source.name)
                continue
            new = set(self._operands(current)) - seen
            seen |= new
            pending += new
        return sorted(names)

    def _add(self, name: str, tensors: list[str]) -> None:
        source = Source(name, tuple(map(graph_defs.as_tensor, tensors)))
        for tensor in source.tensors:
            self._by_tensor.setdefault(tensor, source)

    def _add_csv_fields(self, node: NodeDef) -> None:
        if lines := self.get(self._top.origin(node.input[0], through=_RESHAPING)):
            selected = node.attr["select_cols"].list.i if "select_cols" in node.attr else []
            fields = selected or range(len(node.attr["OUT_TYPE"].list.type))
            for output, field in enumerate(fields):
                self._add(f"{lines.name}[{field}]", [f"{node.name}:{output}"])

    def _operands(self, current: _Tensor) -> Iterator[_Tensor]:
        reference, body, calls = current
        if (node := body.producer(reference)) is None:
            caller, call = calls[-1]
            argument = caller.nodes[call].input[body.arguments.index(reference)]
            yield _Tensor(argument, caller, calls[:-1])
            return
        output = graph_defs.output_index(node, reference)
        callee = (
            self._functions.get(node.attr["f"].func.name)
            if node.op in graph_defs.CALL_OPS
            else None
        )
        if callee is not None and (body, node.name) not in calls:
            yield _Tensor(callee.results[output], callee, (*calls, (body, node.name)))
        elif node.op == "IdentityN":
            yield _Tensor(node.input[output], body, calls)
        elif old_ops.old_name(node.op) == old_ops.BUCKETIZE:
            # Its inputs are all features' values, and then their boundaries.
            for position in output, output + node.attr["num_features"].i:
                yield _Tensor(node.input[position], body, calls)
        elif node.op not in _SHAPE_READERS:
            yield from (_Tensor(x, body, calls) for x in graph_defs.data_inputs(node))


def as_text(value: bytes | int) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


class View(NamedTuple):
    """Some columns of a source whose rows are flattened. None means that the width is unknown."""

    source: Source
    row_shape: tuple[int, ...] | None
    columns: range | None

    @property
    def name(self) -> str | None:
        """The name of the view, if it is the whole source or one column of it."""
        if self.columns is None or len(self.columns) == np.prod(self.row_shape or ()):
            return self.source.name
        return self.column_name(0, 1) if len(self.columns) == 1 else None

    def column_name(self, column: int, least_width: int) -> str | None:
        """Returns a name such as `x` or `x[2]`. `least_width` is used if the width is unknown."""
        columns = range(least_width) if self.columns is None else self.columns
        shape = (least_width,) if self.row_shape is None else self.row_shape
        if column >= len(columns):
            return None
        if np.prod(shape) == 1:
            return self.source.name
        return f"{self.source.name}{list(map(int, np.unravel_index(columns[column], shape)))}"


def find_view(tensor: tf.Tensor, sources: Sources) -> View | None:
    inner = skip_reshaping(tensor, sources)
    view = _whole_source(inner, sources) or _slice(inner, sources)
    if view is None or (width := row_width(tensor)) is None:
        return view
    if view.columns is None:
        return View(view.source, (width,), range(width))
    # Another width means that a reshape has split or joined rows.
    return view if len(view.columns) == width else None


def skip_reshaping(tensor: tf.Tensor, sources: Sources) -> tf.Tensor:
    """Goes back past ops that keep the values and their order, but not past a source."""
    while not sources.get(tensor.name) and (tensor.op.type in _RESHAPING or _is_widening(tensor)):
        tensor = tensor.op.inputs[0]
    return tensor


def row_width(tensor: tf.Tensor) -> int | None:
    return tensor.shape[1:].num_elements()


def _is_widening(tensor: tf.Tensor) -> bool:
    """Whether it is a cast that keeps values. One to float32 counts, as features are float32."""
    if tensor.op.type != "Cast":
        return False
    from_integers = tensor.op.inputs[0].dtype.is_integer
    return tensor.dtype in (tf.float32, tf.float64) or (tensor.dtype == tf.int64 and from_integers)


def _whole_source(tensor: tf.Tensor, sources: Sources) -> View | None:
    source = sources.get(tensor.name)
    if source is None or len(source.tensors) > 1:
        return None
    if (width := row_width(tensor)) is None:
        return View(source, None, None)
    return View(source, tuple(tensor.shape[1:]), range(width))


def _slice(tensor: tf.Tensor, sources: Sources) -> View | None:
    if (found := find_slice(tensor)) is None:
        return None
    matrix, part = found
    view = find_view(matrix, sources)
    if view is not None and view.columns is None and tensor.op.type == "Unpack":
        width = len(tensor.op.outputs)
        view = View(view.source, (width,), range(width))
    if view is None or view.columns is None:
        return None
    return view._replace(columns=view.columns[part])


def find_slice(tensor: tf.Tensor) -> tuple[tf.Tensor, slice] | None:
    """If `tensor` is all rows and some columns of a matrix, returns the matrix and the columns."""
    op, index = tensor.op, tensor.value_index
    if op.type not in ("Unpack", "Split", "SplitV", "StridedSlice"):
        return None
    matrix = op.inputs[1 if op.type == "Split" else 0]
    if matrix.shape.rank != 2 and not (op.type == "Unpack" and matrix.shape.rank is None):
        return None
    if op.type == "StridedSlice":
        part = _strided_columns(op)
        return None if part is None else (matrix, part)
    if op.type == "Unpack":
        return (matrix, slice(index, index + 1)) if op.get_attr("axis") == 1 else None
    axis = tf.get_static_value(op.inputs[0 if op.type == "Split" else 2])
    if op not in _SPLIT_POINTS:
        widths = [row_width(output) or 0 for output in op.outputs]
        _SPLIT_POINTS[op] = [0, *itertools.accumulate(widths)] if all(widths) else []
    if axis not in (1, -1) or not (points := _SPLIT_POINTS[op]):
        return None
    return matrix, slice(points[index], points[index + 1])


def _strided_columns(op: tf.Operation) -> slice | None:
    """Understands `matrix[:, i]` and `matrix[:, i:j:k]`. Bit n of a mask is about axis n."""
    begin, end, strides = map(tf.get_static_value, op.inputs[1:])
    if begin is None or end is None or strides is None or len(begin) != 2:
        return None
    open_begin, open_end, single = (
        op.get_attr(f"{mask}_mask") for mask in ("begin", "end", "shrink_axis")
    )
    takes_all_rows = open_begin & open_end & ~single & 1 and strides[0] == 1
    if not takes_all_rows or op.get_attr("ellipsis_mask") or op.get_attr("new_axis_mask"):
        return None
    if single & 2:
        return slice(begin[1], begin[1] + 1 or None)
    return slice(None if open_begin & 2 else begin[1], None if open_end & 2 else end[1], strides[1])
