"""Arrow's record batches as TFX lays them out, with a list in each row of each column."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Foreign
from tf_custom_ops._tables import AnyTensor, Column, casting, examples, splits_of
from tf_custom_ops.transform import _batches, _feature, schema_utils
from tf_custom_ops.transform._feature import Feature, Features

# A column, and then the field to take of each struct in it.
FieldPath = tuple[str, ...]

_TEXT = {pa.binary(), pa.large_binary(), pa.string(), pa.large_string()}
_NUMBERS = {pa.int64(): tf.int64, pa.float32(): tf.float32}
_EXAMPLE_DTYPES = _NUMBERS | dict.fromkeys(_TEXT, tf.string)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _unnest(batch: pa.RecordBatch, path: FieldPath) -> tuple[list[np.ndarray], pa.Array]:
    """Returns the row splits of each level of lists, outermost first, and the values in them."""
    array, fields, levels = batch.column(path[0]), list(path[1:]), []
    while _is_list(array.type) or fields:
        if not _is_list(array.type):
            array = array.flatten()[array.type.get_field_index(fields.pop(0))]
            continue
        if array.null_count or not len(array):  # A null may span values, which `flatten` skips.
            levels.append(splits_of(array.value_lengths().fill_null(0).to_numpy()))
            array = array.flatten()
        else:
            offsets = array.offsets.to_numpy()
            levels.append(np.subtract(offsets, offsets[0], dtype=np.int64))
            array = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    return levels, array


def _has_one_per_row(splits: np.ndarray, items: pa.Array) -> bool:
    return len(items) == len(splits) - 1 and not np.any(splits[1:] == splits[:-1])


def _dtype_of(kind: pa.DataType, label: str) -> tf.DType:
    if kind in _TEXT:
        return tf.string
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise TypeError(f"{label} must hold numbers or strings, got {kind}")
    return tf.as_dtype(kind.to_pandas_dtype())


def _to_tensor(values: pa.Array, dtype: tf.DType, label: str) -> tf.Tensor:
    if not values.null_count and _NUMBERS.get(values.type) is dtype:
        return tf.constant(values.to_numpy())
    return casting.convert(Column(values, label), tf.TensorSpec([None], dtype), may_merge=True)


def _to_lists(values: pa.Array, splits: np.ndarray, dtype: tf.DType, label: str) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(_to_tensor(values, dtype, label), splits, validate=False)


def read_scalar_lists(batch: object, name: str, feature: Feature) -> tf.Tensor | None:
    """A fast path of `_feature.read`. Returns None unless each row is a list of one value."""
    if not isinstance(batch, pa.RecordBatch) or feature.shape or feature.kind != "dense":
        return None
    index = batch.schema.get_field_index(name)
    if index < 0 or feature.default is not None or not _is_list(kind := batch.field(index).type):
        return None
    if _EXAMPLE_DTYPES.get(kind.value_type) is not feature.dtype:
        return None
    [splits], items = _unnest(batch, (name,))
    if not _has_one_per_row(splits, items):
        return None
    return _to_tensor(items, feature.dtype, _tables.describe("data", name))


class TensorAdapter:
    """Reads record batches as a `TensorAdapterConfig` of tfx-bsl says. NaN is a value.

    Attributes:
      features: The features in the config, in its order.
      original_features: Also those that the TFXIO had before it was projected.
    """

    def __init__(self, config: Foreign) -> None:
        self.features: dict[str, Feature] = {}
        # For a ragged feature, the paths of the lengths that divide its values, and of the values.
        self._paths: dict[str, list[FieldPath]] = {}
        empty = pa.RecordBatch.from_pylist([], config.arrow_schema)
        for name, representation in config.tensor_representations.items():
            self._add(name, representation, empty)
        originals = _feature.features_of(config.original_type_specs or {}, "original_type_specs")
        self.original_features = originals | self.features

    def _add(self, name: str, representation: Foreign, empty: pa.RecordBatch) -> None:
        values, parts = schema_utils.columns_of(representation)
        path = tuple(representation.ragged_tensor.feature_path.step) or (values,)
        _tables.require(dict.fromkeys(empty.schema.names), path[:1], f"the feature {name!r}")
        levels, items = _unnest(empty, path)
        dtype = _dtype_of(items.type, _tables.describe("data", values))
        is_ragged = representation.HasField("ragged_tensor")  # `RaggedFeature` refuses most dtypes.
        io_feature = schema_utils.io_feature_of(representation, tf.int64 if is_ragged else dtype)
        feature = Feature.of(name, io_feature)
        feature = dataclasses.replace(feature, values=values, dtype_name=dtype.name)
        if is_ragged:
            self._paths[name] = [*((*path[:-1], part) for part in parts), path]
            if outer := len(levels) - 1:  # No `tf.io` feature describes such nested lists.
                shape, rank = [None] * outer + feature.shape, outer + feature.ragged_rank
                nested = dataclasses.replace(feature, shape=shape, ragged_rank=rank)
                feature = Feature.of(name, nested.spec)
        self.features[name] = feature

    def read(self, batch: pa.RecordBatch, name: str) -> AnyTensor:
        if not isinstance(batch, pa.RecordBatch):
            raise TypeError(
                f"with a TensorAdapterConfig, an element must be a RecordBatch, got {batch!r:.80}"
            )
        _tables.require(dict.fromkeys(self.features), [name], "preprocessing_fn")
        feature = self.features[name]
        keys = [path[0] for path in self._paths.get(name, [])] or feature.columns
        if min(map(batch.schema.get_field_index, keys)) < 0:
            _tables.require(dict.fromkeys(batch.schema.names), keys, f"the feature {name!r}")
        label = _tables.describe("data", feature.values)
        if feature.kind == "ragged":
            return self._read_ragged(batch, self._paths[name], feature, label)
        if feature.kind == "dense" and feature.default is None:
            return self._read_dense(batch, feature, label)
        columns = _tables.read_columns({key: batch.column(key) for key in keys}, "data")
        return _feature.read(feature.values, feature, columns, nan_is_missing=False)

    @staticmethod
    def _read_dense(batch: pa.RecordBatch, feature: Feature, label: str) -> tf.Tensor:
        levels, items = _unnest(batch, (feature.values,))
        size = math.prod(feature.sizes)
        if levels and (wrong := np.diff(levels[0]) != size).any():
            row = batch.column(feature.values)[wrong.argmax()].as_py()
            raise ValueError(f"{label} must have {size} values in each row, got {row!r:.80}")
        values = _to_tensor(items, feature.dtype, label)
        return tf.reshape(values, [len(batch), *feature.sizes]) if feature.shape else values

    @staticmethod
    def _read_ragged(
        batch: pa.RecordBatch, paths: Sequence[FieldPath], feature: Feature, label: str
    ) -> tf.RaggedTensor:
        *lengths, (levels, items) = (_unnest(batch, path) for path in paths)
        tensor = _feature.join_ragged(
            _to_lists(items, levels[-1], feature.dtype, label),
            [_to_lists(counts, splits[-1], tf.int64, label) for splits, counts in lengths],
            feature,
            label,
        )
        for splits in reversed(levels[:-1]):
            splits = splits.astype(feature.splits_dtype_name)
            tensor = tf.RaggedTensor.from_row_splits(tensor, splits, validate=False)
        return tensor


def from_tensors(
    tensors: Mapping[str, AnyTensor], features: Features, others: Mapping[str, pa.Array]
) -> pa.RecordBatch:
    """Lays outputs out as Transform does: sorted by name, and with nested lists if ragged."""
    arrays: dict[str, pa.Array] = {}
    for name in sorted(tensors):
        feature = features[name]
        flat = _batches.to_flat_columns(name, feature, tensors[name])
        if feature.kind != "ragged":
            for key in feature.values, *feature.parts:
                arrays[key] = _lists(_array(flat[key][0]), flat[key][1])
            continue
        values, splits = flat[feature.values]
        array, width = _array(values), math.prod(feature.sizes)
        for key in reversed(feature.parts):
            lengths, splits = flat[key]
            array, width = _lists(array, splits_of(lengths) * width), 1
        arrays[name] = _lists(array, splits)
    arrays |= others
    _batches.require_equal_lengths({name: len(array) for name, array in arrays.items()})
    return pa.RecordBatch.from_pydict(arrays)


def _array(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.large_binary() if values.dtype == object else None)


def _lists(items: pa.Array, splits: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(splits.astype(np.int64, copy=False), items)


def to_examples(batch: pa.RecordBatch, features: Features) -> list[bytes]:
    """Encodes a result of `from_tensors`. Columns beyond `features` are kept if they fit."""
    columns: dict[str, examples.FlatColumn] = {}
    own = {key for name, each in features.items() for key in (name, *each.columns)}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        fits_example = _is_list(array.type) and array.type.value_type in _EXAMPLE_DTYPES
        if name not in own and not fits_example:
            continue
        (splits, *inner), items = _unnest(batch, (name,))
        label = _tables.describe("data", name)
        if items.type in _NUMBERS and not items.null_count:
            values = _tables.zero_copy_tensor(items.to_numpy())
        else:
            values = _to_tensor(items, _dtype_of(items.type, label), label)
        missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
        if (feature := features.get(name)) is not None and feature.kind == "ragged":
            widths = [1] * (len(inner) - 1) + [math.prod(feature.sizes)] * bool(inner)
            for key, level, width in zip(feature.parts, inner, widths, strict=True):
                columns[key] = examples.Lists(tf.constant(np.diff(level) // width), splits, missing)
                splits = level[splits]
            name = feature.values
        is_dense = _has_one_per_row(splits, items)
        columns[name] = values if is_dense else examples.Lists(values, splits, missing)
    return examples.encode(columns).numpy().tolist()
