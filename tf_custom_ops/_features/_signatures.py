"""Reads a table's columns as the tensors that a traced model takes."""

from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import WHOLE, AnyTensor, Name
from tf_custom_ops._typing import Data, Foreign


def specs_from_data(table: _tables.Table) -> dict[Name, tf.TypeSpec]:
    """For a model that does not say what it takes. A frame of numbers is one matrix."""
    columns = {name: table.columns[name] for name in table.feature_names}
    if table.frame is not None and all(column.holds_numbers for column in columns.values()):
        return {WHOLE: tf.TensorSpec([None, len(columns)], tf.float64)}
    specs = {}
    for name, column in columns.items():
        like = column.declared_spec or (
            column.spec if column.holds_numbers else read_as(column, tf.string)
        )
        dtype = tf.float64 if table.may_drift and column.holds_numbers else like.dtype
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
    """Casts and reshapes as a call of the model does."""
    parts = [read_as(column, spec.dtype) for column in columns]
    tensor = parts[0] if len(parts) == 1 else tf.stack(parts, axis=1)
    if isinstance(tensor, tf.Tensor):
        if not tensor.shape[0]:
            tensor = tf.zeros([size or 0 for size in spec.shape], spec.dtype)
        elif tensor.shape.rank + 1 == spec.shape.rank and spec.shape[-1] == 1:
            tensor = tensor[..., None]
        elif tensor.shape.rank - 1 == spec.shape.rank and tensor.shape[-1] == 1:
            tensor = tensor[..., 0]
        if isinstance(spec, tf.RaggedTensorSpec):
            tensor = tf.RaggedTensor.from_tensor(tensor)
        elif isinstance(spec, tf.SparseTensorSpec):
            tensor = tf.sparse.from_dense(tensor)
    if not spec.is_compatible_with(tensor):
        labels = ", ".join(column.label for column in columns)
        advice = ": is it in batches?" * (tensor.shape.rank + 1 == spec.shape.rank)
        raise ValueError(
            f"the model takes {spec}, but {labels} gives the shape {tensor.shape}{advice}"
        )
    return tensor


def read_as(column: _tables.Column, dtype: tf.DType) -> AnyTensor:
    """A tensor of strings has no gaps, so one becomes the empty string, as in a dataset."""
    if column.tensor is not None and column.tensor.dtype == dtype:
        return column.tensor
    if dtype.is_floating:
        return tf.cast(column.numbers(), dtype)
    cells = column.read(_tables.readings.as_keys)
    values = cells.strings() if cells.is_text else tf.convert_to_tensor(cells.values)
    if dtype == tf.string:
        values = values if cells.is_text else tf.strings.as_string(values)
        values = values if cells.missing is None else tf.where(cells.missing, "", values)
    elif cells.is_text or cells.missing is not None:
        found = "text" if cells.is_text else "gaps"
        raise TypeError(f"{column.label} is read as {dtype.name}, but has {found}")
    else:
        values = tf.cast(values, dtype)
    splits = cells.row_splits
    return values if splits is None else tf.RaggedTensor.from_row_splits(values, splits)
