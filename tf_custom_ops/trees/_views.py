"""Recognizes a tensor that holds some columns of a source, with their values unchanged."""

import itertools
import weakref
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops.trees._sources import RESHAPING, Source, Sources

# Where each output of a Split begins. It can have thousands, and each is asked for.
_SPLIT_POINTS = weakref.WeakKeyDictionary[tf.Operation, list[int]]()


class View(NamedTuple):
    """Columns count the values of one row, flattened. They are None if their number is unknown."""

    source: Source
    row_shape: tuple[int, ...] | None
    columns: range | None

    @property
    def name(self) -> str | None:
        """What to call all of the view, if it is the whole source or one column of it."""
        if self.columns is None or len(self.columns) == np.prod(self.row_shape or ()):
            return self.source.name
        return self.column_name(0, 1) if len(self.columns) == 1 else None

    def column_name(self, column: int, least_width: int) -> str | None:
        """`least_width` stands in for a width that is unknown."""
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
    # With another width, the rows have been cut up or joined.
    return view if len(view.columns) == width else None


def skip_reshaping(tensor: tf.Tensor, sources: Sources) -> tf.Tensor:
    """Goes back past ops that keep the values and their order, but not past a source."""
    while not sources.get(tensor.name) and (tensor.op.type in RESHAPING or _is_widening(tensor)):
        tensor = tensor.op.inputs[0]
    return tensor


def row_width(tensor: tf.Tensor) -> int | None:
    return tensor.shape[1:].num_elements()


def _is_widening(tensor: tf.Tensor) -> bool:
    """A cast to float32 counts, since all features are float32."""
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
