"""Reads the columns of a table as the tensors that a `preprocessing_fn` takes."""

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import AnyTensor, Array, Column, Name, casting
from tf_custom_ops.transform._feature import Feature

Columns = Mapping[Name, Column]
Values = casting.Values
as_tensor = casting.as_tensor

_SAMPLE_ROWS = 100


def infer(name: str, column: Column) -> Feature:
    """Tensors stay as they are. Anything else is floats, int64 or strings."""
    if column.tensor is not None or column.declared_spec is not None:
        return Feature.of(name, column.declared_spec or casting.type_of(column.tensor))
    cells = column.head(_SAMPLE_ROWS).array
    if cells.row_splits is not None or not cells.is_text:  # Later rows may change the type.
        cells = column.array
    dtype, is_guess = "int64", True
    if cells.is_text or (column.holds_objects and not len(cells)):
        dtype = "string"
    elif cells.values.dtype.kind in "fO":
        dtype, is_guess = _infer_floats(cells)
    if column.is_ragged:
        shape = [None, *cells.values.shape[1:]]
        return Feature("ragged", dtype, shape, name, ragged_rank=1, is_inferred=is_guess)
    shape = list(cells.stacked(column.label).values.shape[1:])
    return Feature("dense", dtype, shape, name, is_inferred=is_guess)


def _infer_floats(cells: Array) -> tuple[str, bool]:
    """Returns the dtype, and whether later values may yet be ids or times that it would damage.

    Whole numbers with missing values are how pandas holds integers. Only a `feature_spec` can say
    what those are, so they stay float32, and reading refuses any that it would change.
    """
    large = _large_floats(cells)
    if large is not None and _lost_in_float32(large):
        is_integers = cells.values.dtype == object or (_are_whole(large) and np.isnan(large).any())
        return ("float32" if is_integers else "float64"), True
    return "float32", _are_whole(_floats(cells[:_SAMPLE_ROWS]))


def _floats(cells: Array) -> np.ndarray:
    values = np.asarray(cells.values)
    values = values if cells.missing is None else np.where(cells.missing, np.nan, values)
    return values.astype(np.float64, copy=False)


def _large_floats(cells: Array) -> np.ndarray | None:
    """Returns the values, if they are wider than float32 and one is past its integers."""
    if cells.is_text or cells.values.dtype not in (np.float64, object):
        return None
    floats = _floats(cells)
    ends = np.fmin.reduce(floats, None, initial=0), np.fmax.reduce(floats, None, initial=0)
    return floats if max(map(abs, ends)) > 2**24 else None


def _are_whole(floats: np.ndarray) -> bool:
    return not np.any(floats > np.floor(floats))


def _lost_in_float32(floats: np.ndarray) -> str | None:
    """Says what float32 would do to these values, if that is more than rounding measurements."""
    finite = floats[np.isfinite(floats)]
    with np.errstate(over="ignore"):
        rounded = finite.astype(np.float32)
    is_changed = np.isinf(rounded)
    if _are_whole(finite):
        is_changed |= (rounded != finite) & (np.abs(finite) <= 2.0**64)
    if is_changed.any():
        return f"change {finite[is_changed][0]}"
    return f"merge the numbers near {finite[0]}" if casting.merges(finite, tf.float32) else None


def check_inferred(column: Column, feature: Feature) -> None:
    """Raises if float32 was inferred for a column, and would damage its values."""
    if feature.is_inferred and feature.dtype_name == "float32" and column.tensor is None:
        large = _large_floats(column.array)
        if large is not None and (loss := _lost_in_float32(large)):
            raise TypeError(
                f"{column.label} is read as float32, which would {loss}: give analyze a "
                "feature_spec that says how to read it, such as VarLenFeature(tf.int64) for ids "
                "with missing values, or FixedLenFeature([], tf.float64)"
            )


def sources(name: str, feature: Feature, columns: Columns) -> list[str]:
    """Returns the columns to read a feature from: its own, or else those that stand for it."""
    is_whole = name in columns and not (
        feature.parts and all(n in columns for n in feature.columns)
    )
    return [name] if is_whole else feature.columns


def read(name: str, feature: Feature, columns: Columns, nan_is_missing: bool = True) -> AnyTensor:
    return as_tensor(read_in_place(name, feature, columns, nan_is_missing))


def read_in_place(
    name: str, feature: Feature, columns: Columns, nan_is_missing: bool = True
) -> Values:
    """Makes no tensor where it need not. For text, that takes longer than counting it."""
    *parts, values = (columns[each] for each in sources(name, feature, columns))
    check_inferred(values, feature)

    def convert(column: Column, spec: tf.TypeSpec) -> Values:
        default = None if feature.default is None else feature.default_values
        return casting.convert_lazily(
            column, spec, may_merge=True, default=default, nan_is_missing=nan_is_missing
        )

    is_plain = not feature.parts and feature.kind != "ragged"
    if not parts and (is_plain or values.tensor is not None):
        return convert(values, feature.spec)
    if len(parts) < len(feature.parts):
        raise ValueError(f"{values.label} must be a tensor, or the columns {feature.columns}")
    lists = convert(values, _lists_of(feature.dtype))
    indices = [casting.convert(part, _lists_of(tf.int64)) for part in parts]
    if feature.kind == "ragged":
        return _ragged(lists, indices, feature, values.label)
    return _indexed(lists, dict(zip(parts, indices, strict=True)), feature)


def conform(tensor: AnyTensor, feature: Feature, label: str) -> AnyTensor:
    """Casts and reshapes a tensor. Also works in a graph."""
    return casting.conform(tensor, feature.spec, label, may_merge=not feature.is_inferred)


def _lists_of(dtype: tf.DType) -> tf.RaggedTensorSpec:
    return tf.RaggedTensorSpec([None, None], dtype)


def _ragged(
    lists: tf.RaggedTensor, lengths: list[tf.RaggedTensor], feature: Feature, label: str
) -> tf.RaggedTensor:
    inner = feature.sizes
    width = math.prod(inner)
    # How many items of the next level each row claims to have, and how many it has.
    claimed = [tf.reduce_sum(each, axis=1).numpy() for each in lengths]
    counts = [each.row_lengths().numpy() for each in lengths] + [
        lists.row_lengths().numpy() / width
    ]
    if np.any(counts[-1] % 1) or not all(map(np.array_equal, claimed, counts[1:])):
        raise ValueError(f"the values of {label} do not fill rows of shape {feature.shape}")
    levels = [counts[0], *(each.values for each in lengths)]
    return tf.RaggedTensor.from_nested_row_lengths(
        tf.reshape(lists.values, [len(lists.values) // width, *inner]),
        [tf.cast(each, feature.splits_dtype_name) for each in levels],
    )


def _indexed(
    lists: tf.RaggedTensor, indices: Mapping[Column, tf.RaggedTensor], feature: Feature
) -> tf.SparseTensor:
    shape = [lists.nrows()]
    for (column, index), size in zip(indices.items(), feature.shape, strict=True):
        if not np.array_equal(index.row_splits, lists.row_splits):
            raise ValueError(f"{column.label} must have an index for each of {feature.values!r}")
        places = index.values.numpy()
        shape.append(places.max(initial=-1) + 1 if size is None else size)
        if (outside := places[(places < 0) | (places >= shape[-1])]).size:
            raise ValueError(f"{column.label} must be in [0, {shape[-1]}), got {outside[0]}")
    places = tf.stack([lists.value_rowids(), *(each.values for each in indices.values())], 1)
    return tf.sparse.reorder(tf.SparseTensor(places, lists.values, tf.stack(shape)))
