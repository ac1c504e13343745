"""Reads the columns of a table as the tensors that a `preprocessing_fn` takes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import AnyTensor, Cells, Column, Name, Text, readings
from tf_custom_ops._warnings import warn
from tf_custom_ops.transform import _sparse, _values
from tf_custom_ops.transform._feature import Feature, type_of

Columns = Mapping[Name, Column]
# Cells stand for a dense tensor. They have its dtype and shape, and may view the user's memory.
Values: TypeAlias = AnyTensor | Cells

_SAMPLE_ROWS = 100


def infer(name: str, column: Column) -> Feature:
    """Tensors stay as they are. Anything else is float32, int64 or strings."""
    if column.tensor is not None or column.declared_spec is not None:
        return Feature.of(name, column.declared_spec or type_of(column.tensor))
    cells = column.head(_SAMPLE_ROWS).cells
    if cells.row_splits is not None or not cells.is_text:  # Later rows may change the type.
        cells = column.cells
    dtype = "float32" if cells.values.dtype.kind in "fO" else "int64"
    if cells.is_text or (column.holds_objects and not len(cells)):
        dtype = "string"
    if column.is_ragged:
        shape = [None, *cells.values.shape[1:]]
        return Feature("ragged", dtype, shape, name, ragged_rank=1, is_inferred=True)
    shape = list(cells.stacked(column.label).values.shape[1:])
    return Feature("dense", dtype, shape, name, is_inferred=True)


def sources(name: str, feature: Feature, columns: Columns) -> list[str]:
    """Returns the columns to read a feature from: its own, or else those that stand for it."""
    is_whole = name in columns and not (
        feature.parts and all(n in columns for n in feature.columns)
    )
    return [name] if is_whole else feature.columns


def read(name: str, feature: Feature, columns: Columns, nan_is_gap: bool = True) -> AnyTensor:
    return as_tensor(read_in_place(name, feature, columns, nan_is_gap))


def read_in_place(name: str, feature: Feature, columns: Columns, nan_is_gap: bool = True) -> Values:
    """Makes no tensor where it need not. For text, that takes longer than counting it."""
    *parts, values = (columns[each] for each in sources(name, feature, columns))
    if values.tensor is not None and not parts:
        return conform(values.tensor, feature, values.label)
    if feature.kind == "dense":
        return _dense(values, feature)
    lists = _lists(values, feature.dtype, nan_is_gap)
    indices = [_lists(part, tf.int64, True) for part in parts]
    if len(parts) < len(feature.parts):
        raise ValueError(f"{values.label} must be a tensor, or the columns {feature.columns}")
    if feature.kind == "ragged":
        return _ragged(lists, indices, feature, values.label)
    if not parts:
        return conform(lists, feature, values.label)
    return _indexed(lists, dict(zip(parts, indices, strict=True)), feature)


def as_tensor(values: Values) -> AnyTensor:
    if not isinstance(values, Cells):
        return values
    return values.strings() if values.is_text else tf.constant(values.values)


def conform(tensor: AnyTensor, feature: Feature, label: str) -> AnyTensor:
    """Casts and reshapes as Keras does for a model's inputs. Also works in a graph."""
    spec, given = feature.spec, _values.kind(tensor)
    if tensor.dtype != feature.dtype:
        if (
            tf.string in (tensor.dtype, spec.dtype)
            or tensor.dtype.is_floating > spec.dtype.is_floating
        ):
            raise TypeError(f"{label} must hold {spec.dtype.name}, got {tensor.dtype.name}")
        tensor = _tables.with_stored_values(tensor, tf.cast(_values.stored(tensor), spec.dtype))
    if isinstance(tensor, tf.Tensor):
        if tensor.shape.rank is None:
            tensor = tf.ensure_shape(tensor, spec.shape)
        elif tensor.shape.rank + 1 == spec.shape.rank and spec.shape[-1] in (1, None):
            tensor = tensor[..., None]
        elif tensor.shape.rank - 1 == spec.shape.rank and tensor.shape[-1] in (1, None):
            tensor = tf.squeeze(tensor, -1)
        if feature.kind != "dense" and tensor.shape.rank == 2:
            is_gap = (
                tf.math.is_nan(tensor) if spec.dtype.is_floating else tf.zeros_like(tensor, bool)
            )
            tensor = tf.ragged.boolean_mask(tensor, ~is_gap)
    if feature.kind == "sparse" and isinstance(tensor, tf.RaggedTensor):
        tensor = tensor.to_sparse()
    elif (
        feature.kind == "ragged" and isinstance(tensor, tf.SparseTensor) and tensor.shape.rank == 2
    ):
        tensor = tf.RaggedTensor.from_sparse(_sparse.sparse_tensor_left_align(tensor))
    if isinstance(tensor, tf.RaggedTensor):
        tensor = tensor.with_row_splits_dtype(tf.as_dtype(feature.splits_dtype_name))
    if not spec.is_compatible_with(type_of(tensor)):
        raise ValueError(f"{label} must be {feature.kind} with the shape {spec.shape}, got {given}")
    return tensor


def _dense(column: Column, feature: Feature) -> Values:
    cells, label = column.cells, column.label
    if not len(cells):
        return tf.zeros([0, *(size or 0 for size in feature.shape)], feature.dtype)
    if cells.row_splits is not None and 0 not in feature.shape:
        cells = dataclasses.replace(cells, missing_rows=_tables.if_any(cells.lengths == 0))
        cells = (
            cells.stacked(label)
            if cells.lengths.any()
            else Cells.of_gaps((len(cells), *feature.sizes))
        )
    cells = cells.stacked(label)
    if feature.is_fixed:
        found = cells.values.shape[1:]
        if math.prod(found) != math.prod(feature.sizes):
            raise ValueError(f"{label} must have rows of shape {feature.shape}, got {list(found)}")
        cells = cells.reshape((len(cells), *feature.sizes))
    values = _values_of(cells, feature.dtype, label)
    if (feature.default is None and feature.dtype.is_floating) or (gaps := cells.gaps()) is None:
        return values if feature.is_fixed else conform(as_tensor(values), feature, label)
    values = as_tensor(values)
    if feature.default is not None:
        return tf.where(gaps, tf.constant(feature.default_values, feature.dtype), values)
    advice = "declare it in feature_spec as a VarLenFeature, or with a default_value"
    if not (feature.is_inferred and feature.dtype == tf.string):
        raise ValueError(
            f"{label} has gaps, which dense {feature.dtype_name} cannot hold: {advice}"
        )
    warn(f"{label} has gaps, which are read as empty strings. To choose otherwise, {advice}")
    return tf.where(gaps, "", values)


def _lists(column: Column, dtype: tf.DType, nan_is_gap: bool) -> tf.RaggedTensor:
    """Returns each row's values, flat and without gaps."""
    cells = column.cells
    width = math.prod(cells.values.shape[1:])
    splits = np.arange(len(cells) + 1) if cells.row_splits is None else cells.row_splits
    items = Cells(cells.values, cells.missing).reshape((math.prod(cells.values.shape),))
    values, gaps = as_tensor(_values_of(items, dtype, column.label)), items.gaps()
    splits = splits * width
    if gaps is not None and (nan_is_gap or not dtype.is_floating):
        values, splits = tf.boolean_mask(values, ~gaps), _tables.splits_of(~gaps)[splits]
    return tf.RaggedTensor.from_row_splits(values, splits.astype(np.int64), validate=False)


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


def _values_of(cells: Cells, dtype: tf.DType, label: str) -> Values:
    """A gap among floats is NaN. Among others it may be anything."""
    if cells.is_text != (dtype == tf.string):
        gaps = cells.gaps()
        is_present = np.ones(cells.values.shape, bool) if gaps is None else ~gaps
        if is_present.any():
            found = cells.strings().numpy() if cells.is_text else np.asarray(cells.values)
            raise TypeError(
                f"{label} must hold {dtype.name}, got {found[is_present][:1].tolist()[0]!r:.80}"
            )
        blank = tf.constant(np.nan, dtype) if dtype.is_floating else tf.zeros([], dtype)
        return tf.fill(cells.values.shape, blank)
    if isinstance(cells.values, Text):
        return cells if cells.values.layout and cells.missing is None else cells.strings()
    if dtype.is_floating:
        floats = np.asarray(readings.as_numbers(cells, label, False).values)
        if dtype in _tables.HALVES:  # Cells cannot hold these.
            return tf.cast(tf.constant(floats), dtype)
        with np.errstate(over="ignore"):
            return Cells(floats.astype(dtype.as_numpy_dtype, copy=False))
    values = np.asarray((readings.as_keys(cells, label, False) if cells.is_time else cells).values)
    values = values if (gaps := cells.gaps()) is None else np.where(gaps, 0, values)
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype.as_numpy_dtype, copy=False)
    if cast is not values and (unfit := values[cast != values]).size:
        raise TypeError(f"{label} is read as {dtype.name}, but holds {unfit[0]}")
    return Cells(cast)
