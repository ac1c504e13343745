"""Dense, ragged and sparse columns as the plain tensors that the aggregating ops take."""

import contextlib
from collections.abc import Hashable, Mapping
from typing import Any

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops.data._plan import ColumnType, Input, Use

_HALVES = (tf.float16, tf.bfloat16)


def check_use(use: Use, spec: Any, note: str = "") -> None:
    """Raises unless a batch of the type `spec`, or None for no such column, suits `use`."""
    problem = f"{use.user} uses the column {use.input.name!r}, which"
    if spec is None:
        raise ValueError(f"{problem} does not exist{note}")
    kinds = tf.TensorSpec, *((tf.RaggedTensorSpec, tf.SparseTensorSpec) if use.takes_rows else ())
    if use.input.is_key:
        wanted, fits = "integers, bools or strings", is_key_dtype
    else:
        wanted, fits = "real numbers" + " or strings" * use.takes_text, _is_number
    if not isinstance(spec, kinds) or not (
        fits(spec.dtype) or (use.takes_text and spec.dtype == tf.string)
    ):
        raise TypeError(f"{problem} must hold {wanted}, not {describe(spec)}{note}")
    shape = _value_shape(spec)
    if shape and not use.takes_vectors:
        raise ValueError(f"{problem} must be a scalar or a vector, not {spec.shape}{note}")
    if None in shape:
        raise ValueError(
            f"{problem} must have rows of a known shape, not {spec.shape}: set it with "
            f"tf.ensure_shape, or make the column ragged{note}"
        )


def any_use(specs: Mapping[Hashable, Any]) -> list[Use]:
    """A use of one column that can tell the number of rows, for a plan that names none."""
    for name, spec in specs.items():
        use = Use("the count of rows", Input(name), True, True, True)
        with contextlib.suppress(TypeError, ValueError):
            check_use(use, spec)
            return [use]
    raise ValueError(f"counting rows needs a column of numbers or strings, got {list(specs)}")


def describe(spec: Any) -> str:
    return spec.dtype.name if isinstance(spec, tf.TensorSpec) else type(spec).__name__


def column_type(spec: Any) -> ColumnType:
    """The type of what `to_plain` gives."""
    return ColumnType(tf.float32 if spec.dtype in _HALVES else spec.dtype, _value_shape(spec))


def is_plain(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec) and spec.dtype not in _HALVES


def to_plain(column: Any) -> tuple[tf.Tensor, ...]:
    """Returns a column's stored values and, unless it is dense, their row splits."""
    if isinstance(column, tf.SparseTensor):
        column = tf.sparse.reorder(column)
        values, rows = _tables.stored_values(column)
        splits = [tf.searchsorted(rows, tf.range(column.dense_shape[0] + 1), out_type=tf.int64)]
    elif isinstance(column, tf.RaggedTensor):
        values, (outer, *inner) = column.flat_values, column.nested_row_splits
        for deeper in inner:
            outer = tf.gather(deeper, outer)
        splits = [tf.cast(outer, tf.int64)]
    else:
        values, splits = column, []
    return tf.cast(values, tf.float32) if values.dtype in _HALVES else values, *splits


def is_key_dtype(dtype: tf.DType) -> bool:
    return dtype.is_integer or dtype in (tf.bool, tf.string)


def _is_number(dtype: tf.DType) -> bool:
    return dtype.is_integer or dtype in (tf.bool, tf.float32, tf.float64, *_HALVES)


def _value_shape(spec: Any) -> tuple[Any, ...]:
    if isinstance(spec, tf.SparseTensorSpec) or spec.shape.rank is None:
        return ()
    return tuple(spec.shape.as_list()[1 + getattr(spec, "ragged_rank", 0) :])
