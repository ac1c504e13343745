"""Reads a table's columns as the tensors that a traced model takes."""

from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Data, Foreign
from tf_custom_ops._tables import WHOLE, AnyTensor, Name, casting


def specs_from_data(table: _tables.Table) -> dict[Name, tf.TypeSpec]:
    """For a model that does not say what it takes. A frame of numbers is one matrix."""
    table.refuse_unbatched(table.feature_names)
    table.look_ahead(table.feature_names)
    columns = {name: table.columns[name] for name in table.feature_names}
    if table.frame is not None and all(column.holds_numbers for column in columns.values()):
        return {WHOLE: tf.TensorSpec([None, len(columns)], tf.float64)}
    specs = {}
    for name, column in columns.items():
        is_text = not column.holds_numbers and column.array.is_text
        like = column.declared_spec or (_spec_of(column, tf.string) if is_text else column.spec)
        dtype = tf.float64 if table.may_drift and not is_text else like.dtype
        specs[name] = tf.TensorSpec([None, *like.shape[1:]], dtype)
    return specs


def with_names(data: Data, names: Sequence[Name]) -> Data:
    """Gives names to the arrays of a model with a list of inputs, and reads nothing."""
    if len(names) < 2:
        return data
    if isinstance(data, tf.data.Dataset):
        if _named(data.element_spec, names) is data.element_spec:
            return data
        return data.map(lambda *parts: _named(parts, names))
    if not _tables.is_batches(data):
        return _named(data, names)
    batches = _NamedBatches(data, names)
    return batches if _tables.can_repeat(data) else iter(batches)


class _NamedBatches:
    def __init__(self, batches: Data, names: Sequence[Name]) -> None:
        self._batches, self._names = batches, names

    def __iter__(self) -> Iterator[object]:
        return (_named(batch, self._names) for batch in _tables.iterate(self._batches))


def _named(element: Foreign, names: Sequence[Name]) -> Foreign:
    """Takes the arrays alone, or as the first part of a tuple. Anything else stays as it is."""

    def are_arrays(parts: object) -> bool:
        if not isinstance(parts, list | tuple) or len(parts) != len(names):
            return False
        return all(hasattr(part, "shape") and not _tables.is_table(part) for part in parts)

    if isinstance(element, tuple) and element and are_arrays(element[0]):
        return dict(zip(names, element[0], strict=True)), *element[1:]
    return dict(zip(names, element, strict=True)) if are_arrays(element) else element


def sources(
    table: _tables.Table, specs: Mapping[Name, tf.TypeSpec], *, are_named: bool
) -> dict[Name, list[Name]]:
    """Returns the columns that each input is read from.

    A lone input takes all columns side by side, unless one has its name. If the inputs `are_named`
    by a dict's keys, it takes only data that has no names.
    """
    if len(specs) == 1 and set(specs).isdisjoint(table.columns) and not (are_named and table.names):
        return dict.fromkeys(specs, table.feature_names)
    return {name: [name] for name in specs}


def read_input(columns: Sequence[_tables.Column], spec: tf.TypeSpec) -> AnyTensor:
    """Several columns are put side by side."""
    if len(columns) == 1:
        return casting.convert(columns[0], spec)
    matrix = tf.stack([read_as(column, spec.dtype) for column in columns], axis=1)
    return casting.conform(matrix, spec, ", ".join(column.label for column in columns))


def read_as(column: _tables.Column, dtype: tf.DType) -> AnyTensor:
    """Returns the column in its own shape."""
    return casting.convert(column, _spec_of(column, dtype))


def _spec_of(column: _tables.Column, dtype: tf.DType) -> tf.TypeSpec:
    tensor = column.tensor
    if isinstance(tensor, tf.RaggedTensor):
        splits = tensor.row_splits.dtype
        return tf.RaggedTensorSpec(tensor.shape, dtype, tensor.ragged_rank, splits)
    if tensor is not None:
        return type(casting.type_of(tensor))(tensor.shape, dtype)
    if (row := column.row_shape) is None:
        return tf.RaggedTensorSpec([None, None, *column.array.values.shape[1:]], dtype, 1)
    return tf.TensorSpec([None, *row], dtype)
