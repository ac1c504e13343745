"""Reads a table's columns as the inputs of a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import WHOLE, AnyTensor, Name


def declared_inputs(model: keras.Model) -> Any | None:
    """Returns the structure of its `keras.Input`s, if it has any."""
    return getattr(getattr(model, "_functional", None) or model, "_inputs_struct", None)


def name_inputs(inputs: Any) -> dict[Name, keras.KerasTensor]:
    """They go by their key in a dict, and else by their own name."""
    if isinstance(inputs, Mapping):
        return _tables.split_columns(inputs, "inputs")
    return {each.name: each for each in keras.tree.flatten(inputs)}


def spec_of(declared: keras.KerasTensor) -> tf.TypeSpec:
    shape = [None, *declared.shape[1:]]
    if getattr(declared, "ragged", False):
        return tf.RaggedTensorSpec(shape, declared.dtype)
    return (tf.SparseTensorSpec if declared.sparse else tf.TensorSpec)(shape, declared.dtype)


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


def with_names(data: Any, names: Sequence[Name]) -> Any:
    """Gives names to the arrays of a model with a list of inputs."""

    def named(features: Any, *others: Any) -> Any:
        table = dict(zip(names, features, strict=True))
        return (table, *others) if others else table

    def is_unnamed(features: Any) -> bool:
        if not isinstance(features, list | tuple) or not 1 < len(features) == len(names):
            return False
        return all(hasattr(part, "shape") and not _tables.is_table(part) for part in features)

    if not isinstance(data, tf.data.Dataset):
        return named(data) if is_unnamed(data) else data
    spec = data.element_spec
    if isinstance(spec, tuple) and is_unnamed(spec[0]):
        return data.map(named)
    return data.map(lambda *features: named(features)) if is_unnamed(spec) else data


def sources(table: _tables.Table, specs: Mapping[Name, tf.TypeSpec]) -> dict[Name, list[Name]]:
    """Returns the columns that each input is read from. A lone input takes any, side by side."""
    if len(specs) == 1 and not set(specs) <= set(table.columns):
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
        raise ValueError(f"the model takes {spec}, but {labels} gives the shape {tensor.shape}")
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
