"""Finds the spec that `casting` reads a column with: from a model's inputs, or from the data."""

from collections.abc import Mapping, Sequence
from typing import cast

import keras
import tensorflow as tf

from tf_custom_ops._base import Nested
from tf_custom_ops._tables import casting, conversions
from tf_custom_ops._tables._column import Column, Name, split_columns
from tf_custom_ops._tables._table import Table
from tf_custom_ops._tables._types import ColumnType


def declared_inputs(model: keras.Model) -> Nested[keras.KerasTensor] | None:
    """Returns the structure of its `keras.Input`s, if it has any."""
    return getattr(getattr(model, "_functional", None) or model, "_inputs_struct", None)


def of_inputs(declared: Nested[keras.KerasTensor]) -> dict[Name, tf.TypeSpec]:
    """Returns the spec of each input, under its key in a dict or else under its own name."""
    if isinstance(declared, Mapping):
        inputs = split_columns(declared, "inputs")
    else:
        inputs = {each.name: each for each in keras.tree.flatten(declared)}
    return {name: of_input(cast(keras.KerasTensor, each)) for name, each in inputs.items()}


def of_input(tensor: keras.KerasTensor) -> tf.TypeSpec:
    kind = tf.SparseTensorSpec if tensor.sparse else tf.TensorSpec
    kind = tf.RaggedTensorSpec if getattr(tensor, "ragged", False) else kind
    return kind([None, *tensor.shape[1:]], tensor.dtype)


def of_column(column: Column, dtype: tf.DType) -> tf.TypeSpec:
    """Returns the column's own shape with this dtype."""
    if column.tensor is not None:
        return for_any_rows(casting.type_of(column.tensor), dtype)
    if (row := column.row_shape) is None:
        return tf.RaggedTensorSpec([None, None, *column.array.values.shape[1:]], dtype, 1)
    return tf.TensorSpec([None, *row], dtype)


def for_any_rows(spec: tf.TypeSpec, dtype: tf.DType) -> tf.TypeSpec:
    """Returns `spec` with this dtype, and with the size of its first axis left open."""
    shape = [None, *spec.shape[1:]]
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(shape, dtype)


def infer(table: Table, names: Sequence[Name], used: Sequence[Name]) -> dict[Name, tf.TypeSpec]:
    """Returns for each column a spec that holds all its rows, however they are cut into batches.

    Numbers keep their dtype, and times are int64. Dense integers and bools with a missing value are
    float64. It makes one pass over the columns for which a schema does not settle that.

    Args:
      used: All columns that the call reads. A scalar among them makes an element one row.
    """
    table.refuse_unbatched(used)
    scalars = [name for name in used if table.columns[name].is_scalar]
    settled = {name: _spec_from_schema(table, table.columns[name]) for name in names}
    found = {name: _SpecAccumulator() for name in names if settled[name] is None}
    for batch in table.batches([*scalars[:1], *found]) if found else ():
        for name, contents in found.items():
            contents.update(batch.columns[name])
        if table.dataset is not None and all(_has_fixed_rows(table.columns[n]) for n in found):
            break
    return {name: settled[name] or found[name].spec() for name in names}


def _spec_from_schema(table: Table, column: Column) -> tf.TypeSpec | None:
    """Returns the spec of a stream's floats or text. Any other depends on nulls or list lengths."""
    if table.stream is None or column.holds_lists:
        return None
    dtype = _own_dtype(column)
    return of_column(column, dtype) if dtype.is_floating or dtype == tf.string else None


def _has_fixed_rows(column: Column) -> bool:
    return column.declared_spec is not None and column.declared_spec.shape[1:].is_fully_defined()


def _own_dtype(column: Column) -> tf.DType:
    if column.tensor is not None:
        return column.tensor.dtype
    array = column.array
    if array.is_text or (column.holds_objects and not len(array)):
        return tf.string
    if array.is_time:  # They are floats if they have fractions of a microsecond.
        array = conversions.as_values(array, column.label, False)
    return tf.float64 if array.values.dtype == object else tf.as_dtype(array.values.dtype)


class _SpecAccumulator:
    """Finds the spec that holds all the batches of a column that it is updated with."""

    def __init__(self) -> None:
        self._type: ColumnType | None = None
        self._spec: tf.TypeSpec | None = None  # Its dtype is not used.
        self._is_shape_known = self._has_missing = False

    def update(self, column: Column) -> None:
        has_values = True
        if column.tensor is None:
            nulls = column.array.null_mask()
            has_values = column.array.values.size > 0 and not (nulls is not None and nulls.all())
            self._has_missing |= nulls is not None or column.has_missing_lists
        own = ColumnType(_own_dtype(column), has_values=has_values)
        self._type = own if self._type is None else self._type.joined(own, column.label)
        spec = of_column(column, tf.float64)
        if not self._is_shape_known:
            self._spec, self._is_shape_known = spec, not column.is_all_null
        elif not column.is_all_null:
            self._spec = _common_spec(self._spec, spec, column.label)

    def spec(self) -> tf.TypeSpec:
        assert self._type is not None and self._spec is not None
        dtype = self._type.dtype
        needs_nan = self._has_missing and isinstance(self._spec, tf.TensorSpec)
        is_whole = dtype.is_integer or dtype.is_bool
        return for_any_rows(self._spec, tf.float64 if needs_nan and is_whole else dtype)


def _common_spec(first: tf.TypeSpec, second: tf.TypeSpec, label: str) -> tf.TypeSpec:
    """Returns a spec that holds both. Dense rows that differ in length become ragged."""
    if first == second:
        return first
    if first.shape.rank != second.shape.rank or first.shape[2:] != second.shape[2:]:
        raise ValueError(
            f"{label} has rows of the shape {first.shape[1:]} in one batch and {second.shape[1:]} "
            "in another"
        )
    shape = [None, None, *first.shape[2:]]
    if isinstance(first, tf.SparseTensorSpec):
        return tf.SparseTensorSpec(shape, first.dtype)
    return tf.RaggedTensorSpec(shape, first.dtype, 1)
