"""Columns that are dense, ragged or sparse tensors. All of this also works in a graph."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from tf_custom_ops._tables._array import not_numbers

AnyTensor: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor
Shape: TypeAlias = tuple[int | None, ...]

KERNEL_DTYPES = (tf.float32, tf.float64, tf.int64)
HALVES = (tf.float16, tf.bfloat16)
# `tf.is_tensor` checks a protocol, which takes as long as reading a small column.
_IS_TENSOR: dict[type, bool] = {}


class Keys(NamedTuple):
    """A column of keys or times. Where `missing` is true, the entry of `values` is unspecified."""

    values: tf.Tensor
    missing: tf.Tensor | None = None


def is_tensor(data: object) -> bool:
    if (kind := type(data)) not in _IS_TENSOR:
        _IS_TENSOR[kind] = isinstance(data, AnyTensor) or tf.is_tensor(data)
    return _IS_TENSOR[kind]


def holds_symbolic_tensors(data: object) -> bool:
    return not tf.executing_eagerly() and any(map(tf.is_tensor, tf.nest.flatten(data)))


def exact_dtype(dtype: tf.DType, label: str) -> tf.DType:
    """Returns the dtype of our kernels that holds every value of `dtype`."""
    if dtype.is_floating:
        return tf.float64 if dtype == tf.float64 else tf.float32
    if dtype.is_bool or (dtype.is_integer and dtype != tf.uint64):
        return tf.int64
    raise not_numbers(label, dtype.name)


def stored_values(column: AnyTensor) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Returns a column's values and, if it is ragged or sparse, the row of each."""
    if isinstance(column, tf.SparseTensor):
        return column.values, column.indices[:, 0]
    if not isinstance(column, tf.RaggedTensor):
        return column, None
    values, inner_rows = stored_values(column.values)
    rows = tf.cast(column.value_rowids(), tf.int64)
    return values, rows if inner_rows is None else tf.gather(rows, inner_rows)


def with_stored_values(column: AnyTensor, values: tf.Tensor) -> AnyTensor:
    """Returns `values` in the structure of `column`."""
    if isinstance(column, tf.SparseTensor):
        return column.with_values(values)
    return column.with_flat_values(values) if isinstance(column, tf.RaggedTensor) else values


def sparse_rows(column: tf.SparseTensor, rows: slice) -> tf.SparseTensor:
    """Returns a slice of the rows. Eager only."""
    count, *inner = column.shape
    start, stop, _ = rows.indices(count)
    return tf.sparse.slice(column, [start] + [0] * len(inner), [stop - start, *inner])


def dense_shape(column: AnyTensor | tf.TypeSpec) -> Shape:
    """Returns the static shape, or (None,) if the column is ragged, sparse or of unknown rank."""
    is_dense = isinstance(column, (tf.Tensor, tf.TensorSpec)) and column.shape.rank is not None
    return tuple(column.shape.as_list()) if is_dense else (None,)


def value_shape(spec: tf.TypeSpec) -> Shape:
    """Returns the shape of one stored value: what follows the row axis and any ragged axes."""
    if isinstance(spec, tf.SparseTensorSpec) or spec.shape.rank is None:
        return ()
    return tuple(spec.shape.as_list()[1 + getattr(spec, "ragged_rank", 0) :])


def values_and_splits(column: AnyTensor) -> tuple[tf.Tensor, ...]:
    """Returns the stored values, with halves as float32, and their row splits unless dense."""
    if isinstance(column, tf.SparseTensor):
        column = tf.sparse.reorder(column)
        values, rows = stored_values(column)
        splits = [tf.searchsorted(rows, tf.range(column.dense_shape[0] + 1), out_type=tf.int64)]
    elif isinstance(column, tf.RaggedTensor):
        values, (outer, *inner) = column.flat_values, column.nested_row_splits
        for deeper in inner:
            outer = tf.gather(deeper, outer)
        splits = [tf.cast(outer, tf.int64)]
    else:
        values, splits = tf.convert_to_tensor(column), []
    return tf.cast(values, tf.float32) if values.dtype in HALVES else values, *splits


def keys_of_floats(floats: tf.Tensor, label: str) -> Keys:
    """`conversions.as_keys` for a graph: NaN is a missing key, and a fraction is refused."""
    limit = 2.0 ** {tf.float64: 53, tf.float32: 24, tf.float16: 11}.get(floats.dtype, 8)
    nulls = tf.math.is_nan(floats)
    values = tf.where(nulls, tf.zeros_like(floats), floats)
    unfit = tf.boolean_mask(values, (values != tf.floor(values)) | (tf.abs(values) > limit))
    message = not_whole_message(label, floats.dtype.name, limit)
    with tf.control_dependencies([tf.debugging.Assert(tf.size(unfit) == 0, [message, unfit])]):
        return Keys(tf.cast(values, tf.int64), nulls)


def not_whole_message(label: str, dtype: str, limit: float) -> str:
    return f"{label} is a key, so as {dtype} it must hold whole numbers up to {limit:.0f}, got"


def invalid_argument(message: str) -> tf.errors.InvalidArgumentError:
    """Builds the error that a kernel would raise, so that checks in Python raise the same type."""
    return tf.errors.InvalidArgumentError(None, None, message)


@contextlib.contextmanager
def prefix_errors(label: str) -> Iterator[None]:
    """Puts `label` before the message of an op that refuses its input."""
    try:
        yield
    except (tf.errors.InvalidArgumentError, tf.errors.FailedPreconditionError) as error:
        raise type(error)(error.node_def, error.op, f"{label}: {error.message}") from None
