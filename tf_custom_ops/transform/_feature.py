"""Describes the inputs and outputs of a `preprocessing_fn`, and reads columns as those inputs."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Container, Mapping
from typing import Any, Literal, TypeAlias, TypeGuard

import numpy as np
import tensorflow as tf

from tf_custom_ops._base.tf_private import EagerTensor
from tf_custom_ops._tables import AnyTensor, Array, Column, Name, casting

IoFeature: TypeAlias = (
    tf.io.FixedLenFeature | tf.io.VarLenFeature | tf.io.SparseFeature | tf.io.RaggedFeature
)
Specs: TypeAlias = Mapping[str, IoFeature | tf.TypeSpec]
Columns: TypeAlias = Mapping[Name, Column]
Values: TypeAlias = casting.Values
Scalar: TypeAlias = Any  # A Python number, str or bytes, whose type is checked for a whole list.

_SAMPLE_ROWS = 100
_FEW_VALUES = 256  # Up to this many, `read_small` is faster than `read`.
# Each dtype holds every Python integer up to this magnitude.
_EXACT_UP_TO = {"float32": 2**24, "float64": 2**53, "int32": 2**31 - 1, "int64": 2**63 - 1}
_RowLengths = tf.io.RaggedFeature.RowLengths
_UniformRowLength = tf.io.RaggedFeature.UniformRowLength


@dataclasses.dataclass
class Feature:
    """A batched tensor, and the flat columns that hold it in a table or an `Example`.

    It is stored as JSON, so its fields keep their names.

    Attributes:
      shape: The shape of a row.
      values: The column that holds the values.
      parts: For a sparse tensor, the columns of its indices, or none if each row is a plain list.
        For a ragged one, the columns of the lengths of its inner lists.
      default: The values of a dense row that is missing. Bytes are decoded as Latin-1.
      is_inferred: Whether the dtype is a guess from a table, which later values may prove wrong.
        Otherwise a float dtype is taken as declared, and any number is rounded to it.
    """

    kind: Literal["dense", "sparse", "ragged"]
    dtype_name: str
    shape: list[int | None]
    values: str
    parts: list[str] = dataclasses.field(default_factory=list)
    default: list[float | str] | None = None
    ragged_rank: int = 0
    splits_dtype_name: str = "int64"
    is_inferred: bool = False

    @classmethod
    def of(cls, name: str, spec: IoFeature | tf.TypeSpec) -> Feature:
        if isinstance(spec, tf.TensorSpec | tf.SparseTensorSpec | tf.RaggedTensorSpec):
            return cls._of_type(name, spec)
        if not isinstance(spec, IoFeature):
            raise TypeError(
                f"the feature {name!r} must be a FixedLenFeature, VarLenFeature, SparseFeature or "
                f"RaggedFeature, got {spec!r:.80}"
            )
        dtype = tf.as_dtype(spec.dtype).name
        if isinstance(spec, tf.io.FixedLenFeature):
            shape = tf.TensorShape(spec.shape).as_list()
            return cls("dense", dtype, shape, name, default=_default(name, spec, shape))
        if isinstance(spec, tf.io.VarLenFeature):
            return cls("sparse", dtype, [None], name)
        if isinstance(spec, tf.io.SparseFeature):
            has_one_axis = isinstance(spec.index_key, str)
            sizes = np.ravel(np.array(spec.size if has_one_axis else list(spec.size), object))
            shape = [None if size in (None, -1) else int(size) for size in sizes]
            keys = [spec.index_key] if has_one_axis else list(spec.index_key)
            return cls("sparse", dtype, shape, spec.value_key, keys)
        keys = [each.key for each in spec.partitions if isinstance(each, _RowLengths)]
        uniform = spec.partitions[len(keys) :]
        if not all(isinstance(each, _UniformRowLength) for each in uniform):
            raise ValueError(
                f"the partitions of {name!r} must be RowLengths and then UniformRowLength, "
                f"got {spec.partitions}"
            )
        shape = [None] * (1 + len(keys)) + [each.length for each in uniform]
        splits = tf.as_dtype(spec.row_splits_dtype).name
        values, rank = spec.value_key or name, 1 + len(keys)
        return cls("ragged", dtype, shape, values, keys, ragged_rank=rank, splits_dtype_name=splits)

    @classmethod
    def _of_type(cls, name: str, spec: tf.TypeSpec) -> Feature:
        if not spec.shape.rank:
            raise ValueError(
                f"the feature {name!r} must have a known rank and an axis of rows, but its shape "
                f"is {spec.shape}"
            )
        feature = cls("dense", spec.dtype.name, spec.shape.as_list()[1:], name)
        if isinstance(spec, tf.SparseTensorSpec):
            feature.kind = "sparse"
            return feature if len(feature.shape) == 1 else feature.with_indices()
        if isinstance(spec, tf.RaggedTensorSpec):
            feature.kind, feature.ragged_rank = "ragged", spec.ragged_rank
            feature.splits_dtype_name = spec.row_splits_dtype.name
            count = feature.shape[1:].count(None)
            feature.parts = [f"{name}$row_lengths_{level + 1}" for level in range(count)]
        return feature

    @classmethod
    def of_output(cls, name: str, tensor: AnyTensor) -> Feature:
        feature = cls.of(name, casting.type_of(tensor))
        if feature.kind == "ragged":
            feature.values = f"{name}$ragged_values"
        return feature

    def with_indices(self) -> Feature:
        """Makes a sparse feature keep the index of each value."""
        if self.parts:
            return self
        parts = [f"{self.values}$sparse_indices_{axis}" for axis in range(len(self.shape))]
        return dataclasses.replace(self, values=f"{self.values}$sparse_values", parts=parts)

    def with_table_default(self) -> Feature:
        """Sets the default to NaN or "", as a table's missing value is read. Integers get none."""
        if not self.is_fixed or not (self.dtype.is_floating or self.dtype == tf.string):
            return self
        missing: float | str = "" if self.dtype == tf.string else math.nan
        return dataclasses.replace(self, default=[missing] * math.prod(self.sizes) or None)

    @functools.cached_property
    def dtype(self) -> tf.DType:
        return tf.as_dtype(self.dtype_name)

    @property
    def columns(self) -> list[str]:
        return [*self.parts, self.values]

    @property
    def is_fixed(self) -> bool:
        return self.kind == "dense" and None not in self.shape

    @property
    def sizes(self) -> list[int]:
        """The known sizes of `shape`."""
        return [size for size in self.shape if size is not None]

    @property
    def spec(self) -> tf.TypeSpec:
        shape = (None, *self.shape)
        return _spec(self.kind, shape, self.dtype_name, self.ragged_rank, self.splits_dtype_name)

    @property
    def default_values(self) -> np.ndarray:
        assert self.default is not None
        values = [v.encode("latin-1") if isinstance(v, str) else v for v in self.default]
        return np.array(values, self.dtype.as_numpy_dtype).reshape(self.sizes)

    @functools.cached_property
    def example_dtype(self) -> tf.DType:
        """The nearest dtype that an `Example` can hold."""
        if self.dtype == tf.string:
            return tf.string
        return tf.float32 if self.dtype.is_floating else tf.int64

    @property
    def io_feature(self) -> IoFeature:
        """The argument of `tf.io.parse_example` that reads this feature."""
        dtype = self.example_dtype
        if self.is_fixed:
            default = None if self.default is None else self.default_values.tolist()
            return tf.io.FixedLenFeature(self.shape, dtype, default)
        if self.kind == "ragged":
            keys = iter(self.parts)
            partitions = [
                _RowLengths(next(keys)) if size is None else _UniformRowLength(size)
                for size in self.shape[1:]
            ]
            return tf.io.RaggedFeature(dtype, self.values, partitions, self.splits_dtype_name)
        if not self.parts:
            return tf.io.VarLenFeature(dtype)
        sizes = [-1 if size is None else size for size in self.shape]
        return tf.io.SparseFeature(self.parts, self.values, dtype, sizes, already_sorted=True)


Features: TypeAlias = Mapping[str, Feature]


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The columns that a function may use.

    Attributes:
      listed: The keys of its dict of inputs.
      unlisted: Other columns, which it gets if it indexes the dict with their names.
      unreadable: The error to raise for each column that cannot be an input.
      is_declared: Whether the user has described the listed ones. The others are inferred.
    """

    listed: Features
    unlisted: Features = dataclasses.field(default_factory=dict)
    unreadable: Mapping[str, Exception] = dataclasses.field(default_factory=dict)
    is_declared: bool = True


def features_of(specs: Specs, argument: str) -> dict[str, Feature]:
    if not isinstance(specs, Mapping) or not all(isinstance(name, str) for name in specs):
        raise TypeError(f"{argument} must be a dict from names to features, got {specs!r:.80}")
    return {name: Feature.of(name, spec) for name, spec in specs.items()}


@functools.lru_cache(maxsize=256)  # Every batch needs its specs, which are slow to make.
def _spec(
    kind: str, shape: tuple[int | None, ...], dtype: str, ragged_rank: int, splits_dtype: str
) -> tf.TypeSpec:
    if kind == "ragged":
        return tf.RaggedTensorSpec(shape, dtype, ragged_rank, splits_dtype)
    return (tf.TensorSpec if kind == "dense" else tf.SparseTensorSpec)(shape, dtype)


def _default(
    name: str, spec: tf.io.FixedLenFeature, shape: list[int | None]
) -> list[float | str] | None:
    if spec.default_value is None:
        return None
    size = math.prod(each or 0 for each in shape)
    with tf.init_scope():
        values = tf.reshape(tf.constant(spec.default_value, spec.dtype), [-1]).numpy()
    if len(values) not in (1, size):
        raise ValueError(f"the default of {name!r} must fill {shape}, got {spec.default_value!r}")
    listed = np.broadcast_to(values, [size]).tolist()
    return [each.decode("latin-1") if isinstance(each, bytes) else each for each in listed]


def infer(name: str, column: Column) -> Feature:
    """Describes an undeclared column. Tensors keep their type. Others get floats, int64 or text."""
    if column.tensor is not None or column.declared_spec is not None:
        return Feature.of(name, column.declared_spec or casting.type_of(column.tensor))
    array = column.head(_SAMPLE_ROWS).array
    if array.row_splits is not None or not array.is_text:  # Later rows may change the type.
        array = column.array
    dtype, is_inferred = "int64", True
    if array.is_text or (column.holds_objects and not len(array)):
        dtype = "string"
    elif array.values.dtype.kind in "fO":
        dtype, is_inferred = _infer_floats(array)
    if column.is_ragged:
        shape = [None, *array.values.shape[1:]]
        return Feature("ragged", dtype, shape, name, ragged_rank=1, is_inferred=is_inferred)
    shape = list(array.stacked(column.label).values.shape[1:])
    return Feature("dense", dtype, shape, name, is_inferred=is_inferred)


def _infer_floats(array: Array) -> tuple[str, bool]:
    """Returns the dtype, and whether later rows must be checked for ids or times that it damages.

    Whole numbers with missing values are how pandas holds integers. Only a `feature_spec` can say
    what those are, so they stay float32, and reading refuses any that it would change.
    """
    large = _large_floats(array)
    if large is not None and _float32_damage(large):
        is_integers = array.values.dtype == object or (_are_whole(large) and np.isnan(large).any())
        return ("float32" if is_integers else "float64"), True
    return "float32", _are_whole(_floats(array[:_SAMPLE_ROWS]))


def _floats(array: Array) -> np.ndarray:
    values = np.asarray(array.values)
    values = values if array.missing is None else np.where(array.missing, np.nan, values)
    return values.astype(np.float64, copy=False)


def _large_floats(array: Array) -> np.ndarray | None:
    """Returns the values if they are float64 or decimals and one exceeds 2**24, and else None."""
    if array.is_text or array.values.dtype not in (np.float64, object):
        return None
    floats = _floats(array)
    ends = np.fmin.reduce(floats, None, initial=0), np.fmax.reduce(floats, None, initial=0)
    return floats if max(map(abs, ends)) > 2**24 else None


def _are_whole(floats: np.ndarray) -> bool:
    return not np.any(floats > np.floor(floats))


def _float32_damage(floats: np.ndarray) -> str | None:
    """Says how float32 would damage these values, or returns None if it only rounds them."""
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
        if large is not None and (damage := _float32_damage(large)):
            raise TypeError(
                f"{column.label} is read as float32, which would {damage}: give analyze a "
                "feature_spec that says how to read it, such as VarLenFeature(tf.int64) for ids "
                "with missing values, or FixedLenFeature([], tf.float64)"
            )


def source_columns(name: str, feature: Feature, columns: Container[Name]) -> list[str]:
    """Returns the columns to read a feature from: the one with its name, or its flat columns."""
    has_flat_columns = feature.parts and all(key in columns for key in feature.columns)
    return [name] if name in columns and not has_flat_columns else feature.columns


def columns_to_read(features: Features, columns: Container[Name]) -> list[str]:
    return [key for name, each in features.items() for key in source_columns(name, each, columns)]


def read(name: str, feature: Feature, columns: Columns, nan_is_missing: bool = True) -> AnyTensor:
    return casting.as_tensor(read_lazily(name, feature, columns, nan_is_missing))


def read_lazily(
    name: str, feature: Feature, columns: Columns, nan_is_missing: bool = True
) -> Values:
    """Like `read`, but may return an `Array`, which saves copying text into a tensor."""
    *parts, values = (columns[each] for each in source_columns(name, feature, columns))
    check_inferred(values, feature)

    def convert(column: Column, spec: tf.TypeSpec) -> Values:
        default = None if feature.default is None else feature.default_values
        return casting.convert_lazily(
            column,
            spec,
            may_merge=True,
            round_integers=not feature.is_inferred,
            default=default,
            nan_is_missing=nan_is_missing,
        )

    is_plain = not feature.parts and feature.kind != "ragged"
    if not parts and (is_plain or values.tensor is not None):
        return convert(values, feature.spec)
    if len(parts) < len(feature.parts):
        raise ValueError(f"{values.label} must be a tensor, or the columns {feature.columns}")
    lists = convert(values, _lists_of(feature.dtype))
    indices = [casting.convert(part, _lists_of(tf.int64)) for part in parts]
    if feature.kind == "ragged":
        return join_ragged(lists, indices, feature, values.label)
    return _join_sparse(lists, dict(zip(parts, indices, strict=True)), feature)


def _conforms(column: Any, feature: Feature) -> TypeGuard[tf.Tensor]:
    """Whether an object is an eager dense tensor of the feature's dtype and shape."""
    if type(column) is not EagerTensor or feature.kind != "dense":
        return False
    shape = column.shape.as_list()
    return bool(shape) and shape[1:] == feature.shape and column.dtype == feature.dtype


def read_small(column: object, feature: Feature) -> tf.Tensor | list[Scalar] | None:
    """A fast path of `read` for eager requests. Returns None if the column needs any check.

    It takes a dense column of the right shape: a tensor of the right dtype, or a short list or
    array of plain text or small numbers. A flat list or array is returned as a list.
    """
    if type(column) is list and len(column) <= _FEW_VALUES:
        items, shape = column, [len(column)]
    elif type(column) is np.ndarray and column.size <= _FEW_VALUES and column.dtype.kind in "fiOSU":
        items, shape = column.ravel().tolist(), list(column.shape)
    else:
        return column if _conforms(column, feature) else None
    fits = feature.kind == "dense" and shape and shape[1:] == feature.shape
    if not (fits and items and _need_no_check(items, feature)):
        return None
    return tf.constant(items, feature.dtype, shape) if feature.shape else items


def _need_no_check(items: list[Scalar], feature: Feature) -> bool:
    """Whether they are plain text, or Python's numbers that the dtype takes as they are."""
    types, dtype = set(map(type, items)), feature.dtype_name
    if dtype == "string":
        return types == {bytes} or (types == {str} and "".join(items).isprintable())
    if dtype not in _EXACT_UP_TO or not types <= ({int, float} if "float" in dtype else {int}):
        return False
    limit = _EXACT_UP_TO[dtype]
    return all(-limit <= x <= limit or (x != x and feature.default is None) for x in items)


def conform(tensor: AnyTensor, feature: Feature, label: str) -> AnyTensor:
    """Casts and reshapes a tensor. Also works in a graph."""
    if _conforms(tensor, feature):
        return tensor
    rounds = not feature.is_inferred
    return casting.conform(tensor, feature.spec, label, may_merge=rounds, round_integers=rounds)


def _lists_of(dtype: tf.DType) -> tf.RaggedTensorSpec:
    return tf.RaggedTensorSpec([None, None], dtype)


def join_ragged(
    lists: tf.RaggedTensor, lengths: list[tf.RaggedTensor], feature: Feature, label: str
) -> tf.RaggedTensor:
    """Divides each row's flat values by its lengths along each inner ragged axis."""
    inner = feature.sizes
    width = math.prod(inner)
    # How many items of the next level each row claims to have, and how many it has.
    claimed = [tf.reduce_sum(each, axis=1).numpy() for each in lengths]
    counts = [each.row_lengths().numpy() for each in lengths]
    counts.append(lists.row_lengths().numpy() / width)
    if np.any(counts[-1] % 1) or not all(map(np.array_equal, claimed, counts[1:])):
        raise ValueError(f"the values of {label} do not fill rows of shape {feature.shape}")
    levels = [counts[0], *(each.values for each in lengths)]
    return tf.RaggedTensor.from_nested_row_lengths(
        tf.reshape(lists.values, [len(lists.values) // width, *inner]),
        [tf.cast(each, feature.splits_dtype_name) for each in levels],
    )


def _join_sparse(
    lists: tf.RaggedTensor, indices: Mapping[Column, tf.RaggedTensor], feature: Feature
) -> tf.SparseTensor:
    """Puts each row's flat values at its indices along each axis."""
    shape = [lists.nrows()]
    for (column, index), size in zip(indices.items(), feature.shape, strict=True):
        if not np.array_equal(index.row_splits, lists.row_splits):
            raise ValueError(f"{column.label} must have an index for each of {feature.values!r}")
        positions = index.values.numpy()
        shape.append(positions.max(initial=-1) + 1 if size is None else size)
        if (outside := positions[(positions < 0) | (positions >= shape[-1])]).size:
            raise ValueError(f"{column.label} must be in [0, {shape[-1]}), got {outside[0]}")
    stacked = tf.stack([lists.value_rowids(), *(each.values for each in indices.values())], 1)
    return tf.sparse.reorder(tf.SparseTensor(stacked, lists.values, tf.stack(shape)))
