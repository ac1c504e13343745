"""Describes an input or an output of a `preprocessing_fn`, in fields that JSON can hold."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import AnyTensor, casting

Parser: TypeAlias = (
    tf.io.FixedLenFeature | tf.io.VarLenFeature | tf.io.SparseFeature | tf.io.RaggedFeature
)
_RowLengths = tf.io.RaggedFeature.RowLengths
_UniformRowLength = tf.io.RaggedFeature.UniformRowLength


@dataclasses.dataclass
class Feature:
    """A tensor of a batch, and the flat columns that stand for it in a table or an `Example`.

    Attributes:
      shape: That of a row.
      values: The column that holds the values.
      parts: For a sparse tensor, the columns of its indices, or none if each row is a plain list.
        For a ragged one, those of the lengths of its inner lists.
      default: The values of a dense row that is missing. Bytes are spelled in Latin-1.
      is_inferred: Whether the dtype is a guess from a table, which later values may prove wrong.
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
    def of(cls, name: str, spec: Parser | tf.TypeSpec) -> Feature:
        if isinstance(spec, tf.TensorSpec | tf.SparseTensorSpec | tf.RaggedTensorSpec):
            return cls._of_type(name, spec)
        if not isinstance(spec, Parser):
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
            is_one = isinstance(spec.index_key, str)
            sizes = np.ravel(np.array(spec.size if is_one else list(spec.size), object))
            shape = [None if size in (None, -1) else int(size) for size in sizes]
            keys = [spec.index_key] if is_one else list(spec.index_key)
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
        return cls(
            "ragged", dtype, shape, spec.value_key or name, keys, None, 1 + len(keys), splits
        )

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

    @property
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
        """The known part of `shape`."""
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

    @property
    def parser(self) -> Parser:
        """Has the nearest dtype that an `Example` can hold."""
        dtype = tf.float32 if self.dtype.is_floating else tf.int64
        dtype = tf.string if self.dtype == tf.string else dtype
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


def features_of(specs: Mapping[str, Parser | tf.TypeSpec], argument: str) -> dict[str, Feature]:
    if not isinstance(specs, Mapping) or not all(isinstance(name, str) for name in specs):
        raise TypeError(f"{argument} must be a dict from names to features, got {specs!r:.80}")
    return {name: Feature.of(name, spec) for name, spec in specs.items()}


@functools.lru_cache(maxsize=256)  # Each batch asks, and a spec is slow to make.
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
