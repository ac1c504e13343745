"""Reads and checks what a feature of numeric columns is called with."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Foreign
from tf_custom_ops._features import _keys
from tf_custom_ops._features._input_types import note_times
from tf_custom_ops._features._inputs import Inputs, IsTensor, Reader, read_table
from tf_custom_ops._features._layout import Layout
from tf_custom_ops._tables import WHOLE, AnyTensor, Name, Shape


class FrameColumns(dict[Name, AnyTensor]):
    """The columns of a frame, whose results go side by side."""


class ColumnReader(NamedTuple):
    """`user` is what messages call the feature, which was made with `columns` and `by`."""

    user: str
    columns: tuple[Name, ...] | None
    by: tuple[Name, ...]

    def names(self, layout: Layout, available: Collection[Name]) -> list[Name]:
        """Returns the columns to map, in the order of `layout`."""
        if layout.has_names:
            return list(layout.widths)
        if self.columns is None or layout.num_lists > 1:
            raise ValueError(
                f"{self.user} knows no column by name, as it learned from numbers and not from a "
                f"table; got the columns {list(available)}"
            )
        return list(self.columns)

    def read_numbers(self, inputs: Foreign, layout: Layout) -> tf.Tensor:
        """A pandas row such as `frame.iloc[0]` goes by the names in its index."""
        self.refuse_if_keyed()
        if hasattr(type(inputs), "reindex") and all(
            isinstance(name, str) and name in inputs.index for name in layout.widths
        ):
            inputs = inputs[list(layout.widths)]
        numbers = _tables.as_numbers(inputs, "inputs")
        if layout.facts.get("times") or getattr(getattr(inputs, "dtype", 0), "kind", "") == "M":
            note_times(numbers, _tables.Column(inputs, "inputs"), WHOLE, layout.facts, self.user)
        return numbers

    def read_table(self, inputs: Foreign, layout: Layout, is_tensor: IsTensor) -> Inputs:
        frame = _tables.as_frame(inputs, "inputs")
        gives_matrix = frame is not None and self.columns is None and not self.by
        if gives_matrix and not layout.has_names:
            return _tables.as_numbers(frame, "inputs")
        names = self.names(layout, inputs if frame is None else frame.columns)
        if frame is not None and gives_matrix and len(names) == layout.num_lists:
            _tables.require(dict.fromkeys(frame.columns), names, self.user)
            if (matrix := _tables.as_float_matrix(frame, names)) is not None:
                return tf.convert_to_tensor(matrix)
        readers: dict[Name, Reader] = dict.fromkeys(self.by, _keys.read)
        for name in names:
            is_matrix = layout.width_of(name) is not None
            readers[name] = _tables.Column.numbers if is_matrix else _read_vector
        columns = read_table(
            inputs if frame is None else frame, readers, self.user, is_tensor, layout.facts
        )
        return FrameColumns(columns) if gives_matrix else columns

    def check_shape(self, layout: Layout, name: Name, shape: Shape, is_dense: bool = True) -> None:
        width = layout.width_of(name)
        if width is None or (width == 1 and len(shape) < 2):
            return
        label = _tables.describe("inputs", name)
        if not is_dense and len(shape) == 1:
            raise ValueError(f"{self.user} has {width} columns, so {label} must be dense")
        if not shape or shape[-1] not in (None, width):
            verb = "have" if name is WHOLE else "has"
            raise ValueError(f"{self.user} has {width} columns, but {label} {verb} shape {shape}")

    def check_shapes(self, layout: Layout, columns: Mapping[Name, AnyTensor]) -> None:
        for name, column in columns.items():
            values = column if isinstance(column, tf.Tensor) else _tables.stored_values(column)[0]
            if values.shape.rank is not None:
                self.check_shape(layout, name, tuple(values.shape), is_dense=values is column)

    def refuse_if_keyed(self) -> None:
        if self.by:
            raise TypeError(f"{self.user} goes by {list(self.by)}, so inputs must be a table")


def side_by_side(columns: Mapping[Name, AnyTensor]) -> tf.Tensor:
    for name, column in columns.items():
        if not isinstance(column, tf.Tensor):
            raise TypeError(
                f"inputs[{name!r}] is ragged, so it fits no matrix: make the layer with columns="
            )
    parts = list(columns.values())
    if len({part.dtype for part in parts}) > 1:  # Columns of float32 are mapped as such.
        parts = [tf.cast(part, tf.float64) for part in parts]
    if all(part.shape.rank == 1 for part in parts):
        return tf.stack(parts, axis=1)
    return tf.concat([part[:, None] if part.shape.rank == 1 else part for part in parts], axis=-1)


def _read_vector(column: _tables.Column) -> AnyTensor:
    """It was learned as a vector or as ragged, so a gap for a list is an empty one."""
    return (column.as_ragged() if column.has_missing_lists else column).numbers()
