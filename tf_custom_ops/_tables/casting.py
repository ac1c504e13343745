"""Turns a column into a tensor of a spec, by the same rules for every caller.

- A missing value is NaN among floats and "" in text. Integers and bools cannot hold one. Sparse
  tensors and ragged lists leave it out.
- A time is an integer of microseconds.
- A cast may round a float, but must not change an integer, drop a fraction or overflow. Text and
  numbers are not cast to each other. Where the user declared the float dtype, `may_merge` lets
  close floats become equal (see `merges`), and `round_integers` lets integers and times be rounded.
- Flat rows are reshaped, and a last axis of size 1 is added or dropped, if that makes them fit.
"""

import dataclasses
import math
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import conversions
from tf_custom_ops._tables._array import Array, Text, if_any, splits_of, view_of
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._tensors import HALVES, AnyTensor, with_stored_values

# An `Array` stands for a dense tensor. It has its dtype and shape, and may view the user's memory.
Values: TypeAlias = AnyTensor | Array

# Each float dtype holds every integer up to this.
EXACT_UP_TO = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}
_IF_ROUNDED = "read it as int64 or float64, or cast the column yourself if it may be rounded"


class _Target(NamedTuple):
    """The dtype that a column is cast to, and how much rounding that may do."""

    dtype: tf.DType
    label: str
    may_merge: bool
    round_integers: bool

    def refusal(self, value: object, advice: str) -> TypeError:
        return TypeError(f"{self.label} is read as {self.dtype.name}, but holds {value}: {advice}")


def convert(
    column: Column, spec: tf.TypeSpec, *, may_merge: bool = False, round_integers: bool = False
) -> AnyTensor:
    """Returns `column` as a tensor of `spec`, or raises a TypeError or ValueError that names it.

    Eager only, unless the column is a tensor.
    """
    values = convert_lazily(column, spec, may_merge=may_merge, round_integers=round_integers)
    return as_tensor(values)


def convert_lazily(
    column: Column,
    spec: tf.TypeSpec,
    *,
    may_merge: bool = False,
    round_integers: bool = False,
    default: np.ndarray | None = None,
    nan_is_missing: bool = True,
) -> Values:
    """Like `convert`, but copies no dense column that needs no change.

    Args:
      default: A row to take the missing values of a dense tensor from.
      nan_is_missing: False makes NaN a float like any other, as it is in an `Example`.
    """
    dtype, label = spec.dtype, column.label
    if (tensor := column.tensor) is not None:
        return conform(tensor, spec, label, may_merge=may_merge, round_integers=round_integers)
    array, is_dense = column.array, isinstance(spec, tf.TensorSpec)
    if is_dense or _keeps_positions(spec):
        array = _reshaped(array, spec.shape, label)
    else:
        array = _as_lists(array, flatten=spec.shape.rank == 2)
    values = _cast(array, _Target(dtype, label, may_merge, round_integers))
    if is_dense and default is None and dtype.is_floating:
        return _filled(values, None, dtype, None, label)  # Missing values are NaN already.
    missing = array.null_mask() if nan_is_missing or not dtype.is_floating else array.missing
    if is_dense:
        return _filled(values, missing, dtype, default, label)

    splits = array.row_splits
    if splits is not None and len(values.shape) > 1:  # A vector in a list cannot lose a value.
        stored = as_tensor(_filled(values, missing, dtype, None, label))
    else:
        stored = values.to_tensor(missing) if isinstance(values, Text) else tf.constant(values)
        if splits is None:
            return _sparse(stored, np.ones(values.shape, bool) if missing is None else ~missing)
        if missing is not None:
            stored, splits = tf.boolean_mask(stored, ~missing), splits_of(~missing)[splits]
    lists = tf.RaggedTensor.from_row_splits(stored, splits.astype(np.int64), validate=False)
    return conform(lists, spec, label)


def as_tensor(values: Values) -> AnyTensor:
    if not isinstance(values, Array):
        return values
    return values.strings() if values.is_text else tf.constant(values.values)


def conform(
    tensor: AnyTensor,
    spec: tf.TypeSpec,
    label: str,
    *,
    may_merge: bool = False,
    round_integers: bool = False,
) -> AnyTensor:
    """`convert` for a tensor. In a graph, a cast is checked when it runs, and floats may merge."""
    given = tensor
    if tensor.dtype != spec.dtype:
        stored = getattr(tensor, "flat_values", getattr(tensor, "values", tensor))
        target = _Target(spec.dtype, label, may_merge, round_integers)
        tensor = with_stored_values(tensor, _cast_tensor(stored, target))
    if isinstance(tensor, tf.Tensor):
        tensor = _conform_dense(tensor, spec, label)
    if isinstance(spec, tf.SparseTensorSpec) and isinstance(tensor, tf.RaggedTensor):
        tensor = tensor.to_sparse()
    elif isinstance(spec, tf.RaggedTensorSpec):
        if isinstance(tensor, tf.SparseTensor) and tensor.shape.rank == 2:
            tensor = tf.sparse.reorder(tensor)
            rows, num_rows = tensor.indices[:, 0], tensor.dense_shape[0]
            tensor = tf.RaggedTensor.from_value_rowids(
                tensor.values, rows, num_rows, validate=False
            )
        if isinstance(tensor, tf.RaggedTensor):
            tensor = tensor.with_row_splits_dtype(spec.row_splits_dtype)
    if not spec.is_compatible_with(type_of(tensor)):
        raise ValueError(
            f"{label} must be {_kind(spec)} with the shape {spec.shape}, got a {_kind(given)} "
            f"tensor of shape {given.shape}"
        )
    return tensor


def type_of(tensor: AnyTensor) -> tf.TypeSpec:
    """Like `tf.type_spec_from_value`, but keeps the known sizes of a sparse tensor in a graph."""
    if isinstance(tensor, tf.SparseTensor):
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    return tf.type_spec_from_value(tensor)


def merges(values: np.ndarray, dtype: tf.DType) -> bool:
    """Whether rounding to `dtype` makes large numbers equal that lie close together, as times do.

    Numbers that spread over a thousand steps of `dtype` lose only detail, and do not count.
    """
    least, greatest = _finite_range(values)
    magnitude, limit = max(-least, greatest), EXACT_UP_TO[dtype.name]
    if magnitude <= limit or greatest - least > 1000 * magnitude / limit:
        return False
    distinct = np.unique(values[np.isfinite(values)])
    with np.errstate(over="ignore"):
        rounded = distinct.astype(dtype.as_numpy_dtype)
    return bool(np.any(rounded[1:] == rounded[:-1]))


# Values.


def _cast(array: Array, target: _Target) -> np.ndarray | Text:
    """Casts the values. A missing one becomes NaN among floats, and is otherwise unspecified."""
    values, dtype, label = array.values, target.dtype, target.label
    if array.missing is None and values.dtype.kind != "O" and values.dtype == dtype.as_numpy_dtype:
        return values
    if array.is_text != (dtype == tf.string):
        missing = array.null_mask()
        is_present = np.ones(values.shape, bool) if missing is None else ~missing
        if is_present.any():
            found = np.asarray(array.strings() if array.is_text else values)[is_present]
            raise TypeError(f"{label} must hold {dtype.name}, got {found[:1].tolist()[0]!r:.80}")
        if dtype == tf.string:
            return Text.of(np.full(values.shape, b"", object))
        return np.full(values.shape, np.nan if dtype.is_floating else 0, dtype.as_numpy_dtype)
    if isinstance(values, Text):
        return values
    if dtype.is_complex:
        real = _cast(array, target._replace(dtype=dtype.real_dtype))
        return np.asarray(real, dtype.as_numpy_dtype)
    if array.is_time:  # `as_keys` refuses a fraction of a microsecond.
        takes_fractions = dtype == tf.float64 or (dtype.is_floating and target.round_integers)
        conversion = conversions.as_values if takes_fractions else conversions.as_keys
        array = conversion(array, label, False)
    values = np.asarray(array.values)
    missing = array.missing if dtype.is_floating else array.null_mask()
    if dtype.is_floating and values.dtype.kind in "fO":
        values = values if missing is None else np.where(missing, np.nan, values)
        return _round(values, target)
    values = values if missing is None else np.where(missing, np.zeros((), values.dtype), values)
    if not dtype.is_floating:
        return _to_integers(values, target)
    floats = _integers_to_floats(values, target)
    if missing is not None:
        floats[missing] = np.nan
    return floats


def _to_integers(values: np.ndarray, target: _Target) -> np.ndarray:
    dtype = target.dtype
    if np.can_cast(values.dtype, dtype.as_numpy_dtype) or not values.size:
        return values.astype(dtype.as_numpy_dtype, copy=False)
    low, high = (0, 1) if dtype.is_bool else (int(dtype.min), int(dtype.max))
    for end in np.array([values.min(), values.max()], values.dtype).tolist():
        if not low <= end <= high:
            raise target.refusal(end, "read it as a wider dtype")
        if abs(end) > EXACT_UP_TO.get(values.dtype.name, math.inf):
            advice = f"{values.dtype} may have rounded it, so keep such a column as integers"
            raise target.refusal(end, advice)
    integers = values.astype(dtype.as_numpy_dtype)
    if values.dtype.kind in "fO" and (fractions := values[integers != values]).size:
        raise target.refusal(fractions[0], "read it as floats, or round it")
    return integers


@np.errstate(over="ignore", invalid="ignore")
def _integers_to_floats(values: np.ndarray, target: _Target) -> np.ndarray:
    floats = values.astype(target.dtype.as_numpy_dtype)
    if conversions.largest_integer(Array(values)) > EXACT_UP_TO[target.dtype.name]:
        wide = floats.astype(np.float64)
        is_changed = np.isinf(wide)
        if not target.round_integers:
            is_past_the_end = wide >= float(np.iinfo(values.dtype).max + 1)
            is_changed |= is_past_the_end | (wide.astype(values.dtype) != values)
        if is_changed.any():
            raise target.refusal(values[is_changed][0], _IF_ROUNDED)
    return floats


def _round(values: np.ndarray, target: _Target) -> np.ndarray:
    dtype, limit = target.dtype, EXACT_UP_TO[target.dtype.name]
    values = values.astype(np.float64) if values.dtype == object else values
    if values.dtype == dtype.as_numpy_dtype or values.itemsize < dtype.size:
        return values.astype(dtype.as_numpy_dtype, copy=False)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = values.astype(dtype.as_numpy_dtype)
        if not (np.abs(rounded) >= limit).any():  # Only large numbers overflow or merge.
            return rounded
        farthest = max(_finite_range(values), key=abs)
        if np.isinf(np.array(farthest).astype(dtype.as_numpy_dtype)):
            raise target.refusal(farthest, "read it as float64")
    if not target.may_merge and merges(values, dtype):
        raise target.refusal(f"numbers near {farthest} that would be equal", _IF_ROUNDED)
    return rounded


def _finite_range(values: np.ndarray) -> tuple[float, float]:
    if not values.size:
        return 0.0, 0.0
    least, greatest = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    if math.isfinite(least) and math.isfinite(greatest):
        return least, greatest
    return _finite_range(values[np.isfinite(values)])


def _cast_tensor(values: tf.Tensor, target: _Target) -> tf.Tensor:
    source, dtype, label = values.dtype, target.dtype, target.label
    if tf.string in (source, dtype):
        raise TypeError(f"{label} must hold {dtype.name}, got {source.name}")
    if np.can_cast(source.as_numpy_dtype, dtype.as_numpy_dtype) and source.size < dtype.size:
        return tf.cast(values, dtype)
    if not tf.is_symbolic_tensor(values):
        array = Array(values.numpy().astype(np.float32) if source in HALVES else view_of(values))
        cast = _cast(array, target)
        missing = None if dtype.is_floating else array.null_mask()
        return as_tensor(_filled(cast, missing, dtype, None, label))
    result = tf.cast(values, dtype)
    if source.is_floating and dtype.is_floating:
        is_changed = tf.math.is_inf(result) & tf.math.is_finite(values)
    elif dtype.is_floating and target.round_integers:
        is_changed = tf.math.is_inf(result)
    else:
        is_changed = tf.not_equal(tf.cast(result, source), values)
        if source.is_unsigned != dtype.is_unsigned and not dtype.is_bool:  # It may wrap back.
            signs = (tf.cast(each, tf.float32) < 0 for each in (result, values))
            is_changed |= tf.not_equal(*signs)
    changed = tf.reshape(values, [-1])[tf.reshape(is_changed, [-1])]
    message = f"{label} is read as {dtype.name}, but holds"
    with tf.control_dependencies([tf.debugging.Assert(tf.size(changed) == 0, [message, changed])]):
        return tf.identity(result)


def _filled(
    values: np.ndarray | Text,
    missing: np.ndarray | None,
    dtype: tf.DType,
    default: np.ndarray | None,
    label: str,
) -> Values:
    """Fills missing values from `default`, and raises if there is none and the dtype needs one."""
    if isinstance(values, Text):
        if missing is None:
            return Array(values) if values.layout else values.to_tensor()
        text = tf.constant("" if default is None else default, tf.string)
        return tf.where(missing, text, values.to_tensor(missing))
    if missing is not None and default is not None:
        values = np.where(missing, default, values)
    elif missing is not None and not dtype.is_floating:
        raise ValueError(
            f"{label} has missing values, which {dtype.name} cannot hold: fill them, or read it as "
            "floats, as a sparse input such as a VarLenFeature, or with a default_value"
        )
    return tf.constant(values) if values.itemsize == 2 else Array(values)  # No halves in `Array`.


# Shapes.


def _keeps_positions(spec: tf.TypeSpec) -> bool:
    """Whether it is a sparse spec whose indices are positions in a dense shape, not in a list."""
    return isinstance(spec, tf.SparseTensorSpec) and spec.shape[1:].as_list() != [None]


def _reshaped(array: Array, shape: tf.TensorShape, label: str) -> Array:
    """Fits an array to a dense shape. An empty list is a missing row, as in an `Example`."""
    if array.row_splits is not None:
        row = shape[1:]
        if array.lengths.any():
            array = dataclasses.replace(array, missing_rows=if_any(array.lengths == 0))
        elif row.num_elements():
            missing = np.ones((len(array), *row), bool)
            array = Array(np.full(missing.shape, np.nan), if_any(missing))
        array = array.stacked(label)
    fitted = _fitting_shape(array.values.shape, shape, label)
    return array if fitted == array.values.shape else array.reshape(fitted)


def _fitting_shape(found: tuple[int, ...], shape: tf.TensorShape, label: str) -> tuple[int, ...]:
    """Returns the shape in which an array fits `shape`."""
    if shape.rank is None:
        return found
    wanted = shape.as_list()
    if found and wanted == [None, *found[1:]]:
        return found
    options = [found, (*found, 1), *[found[:-1]] * (found[-1:] == (1,))]
    if found[:1] == (0,):
        options.append(tuple(size or 0 for size in wanted))
    elif found and None not in wanted[1:] and math.prod(found[1:]) == math.prod(wanted[1:]):
        sizes = [[size for size in each[1:] if size != 1] for each in (found, wanted)]
        if sizes[0] == sizes[1] or min(map(len, sizes)) == 1:
            options.append((found[0], *wanted[1:]))
    for option in options:
        sizes_fit = (size in (None, each) for size, each in zip(wanted, option, strict=True))
        if len(option) == len(wanted) and all(sizes_fit):
            return option
    if not found or not wanted or wanted[0] not in (None, found[0]):
        raise ValueError(f"{label} must have the shape {shape}, got {found}")
    advice = ": is it in batches?" * (list(found) == wanted[1:])
    raise ValueError(f"{label} must have rows of shape {wanted[1:]}, got {list(found[1:])}{advice}")


def _as_lists(array: Array, *, flatten: bool) -> Array:
    """Makes a list of each row. A single value is a list of one."""
    array = array if flatten else array.as_lists()
    splits = np.arange(len(array) + 1) if array.row_splits is None else array.row_splits
    items, shape = Array(array.values, array.missing), array.values.shape
    if flatten:
        items, splits = items.reshape((math.prod(shape),)), splits * math.prod(shape[1:])
    return Array(items.values, items.missing, splits)


def _conform_dense(tensor: tf.Tensor, spec: tf.TypeSpec, label: str) -> AnyTensor:
    shape, rank = spec.shape, tensor.shape.rank
    if rank is None:
        tensor = tf.ensure_shape(tensor, shape)
    elif shape.is_compatible_with(tensor.shape):
        pass
    elif tensor.shape.is_fully_defined():
        tensor = tf.reshape(tensor, _fitting_shape(tuple(tensor.shape), shape, label))
    elif rank + 1 == shape.rank and shape[-1] in (1, None):
        tensor = tensor[..., None]
    elif rank - 1 == shape.rank and tensor.shape[-1] in (1, None):
        tensor = tf.squeeze(tensor, -1)
    elif tensor.shape[1:].is_fully_defined():
        tensor = tf.reshape(tensor, [-1, *_fitting_shape((1, *tensor.shape[1:]), shape, label)[1:]])
    if isinstance(spec, tf.TensorSpec) or (tensor.shape.rank or 0) < 2:
        return tensor
    if isinstance(spec, tf.RaggedTensorSpec) and tensor.shape.rank > 2:
        return tf.RaggedTensor.from_tensor(tensor, ragged_rank=spec.ragged_rank)
    is_present = ~tf.math.is_nan(tensor) if spec.dtype.is_floating else tf.ones_like(tensor, bool)
    if _keeps_positions(spec):
        return _sparse(tensor, is_present)
    return tf.ragged.boolean_mask(tensor, is_present)


def _sparse(dense: tf.Tensor, is_present: tf.Tensor | np.ndarray) -> tf.SparseTensor:
    indices = tf.where(is_present)
    return tf.SparseTensor(indices, tf.gather_nd(dense, indices), tf.shape(dense, tf.int64))


def _kind(value: AnyTensor | tf.TypeSpec) -> str:
    if isinstance(value, tf.SparseTensor | tf.SparseTensorSpec):
        return "sparse"
    return "ragged" if isinstance(value, tf.RaggedTensor | tf.RaggedTensorSpec) else "dense"
