"""Encodes data of a schema as `tf.train.Example`s."""

import math
from collections.abc import Mapping

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import AnyTensor, casting, examples
from tf_custom_ops.transform import _batches, _values, schema_utils
from tf_custom_ops.transform.schema_utils import schema_pb2

__all__ = ["ExampleProtoCoder"]

_LISTS = {tf.int64: "int64_list", tf.float32: "float_list", tf.string: "bytes_list"}


class ExampleProtoCoder:
    """Encodes data of `schema` as `Example`s. With `serialized=False`, `encode` gives messages."""

    def __init__(self, schema: schema_pb2.Schema, serialized: bool = True) -> None:
        self._serialized = serialized
        self._features = schema_utils.features_in(schema)
        # For each column, its list in a message and its number of values if that is fixed.
        self._columns: dict[str, tuple[str, int | None]] = {}
        for feature in self._features.values():
            size = math.prod(feature.sizes) if feature.is_fixed else None
            self._columns |= dict.fromkeys(feature.parts, (_LISTS[tf.int64], None))
            self._columns[feature.values] = _LISTS[feature.dtype], size

    def encode(self, instance: _batches.Instance) -> bytes | tf.train.Example:
        """Encodes one row: a dict with a scalar, a list or None for each column of the schema."""
        example = tf.train.Example()
        for name, (kind, size) in self._columns.items():
            feature, items = example.features.feature[name], _batches.items_of(instance[name])
            if size not in (None, len(items)):
                raise ValueError(f"{name!r} must have {size} values, got {instance[name]!r:.80}")
            if instance[name] is not None:
                try:
                    values = map(tf.compat.as_bytes, items) if kind == "bytes_list" else items
                    getattr(feature, kind).value.extend(values)
                except (TypeError, ValueError) as error:
                    raise TypeError(
                        f"{name!r} must fit {kind}, got {instance[name]!r:.80}"
                    ) from error
                getattr(feature, kind).SetInParent()
        return example.SerializeToString() if self._serialized else example

    @tf.autograph.experimental.do_not_convert
    def encode_batch(self, tensors: Mapping[str, AnyTensor]) -> tf.Tensor:
        """`tfco.data.encode_examples` with the schema's keys and dtypes. Transform lacks it."""
        _tables.require(dict.fromkeys(tensors), self._features, "the schema")
        columns: dict[str, examples.FlatColumn] = {}
        for name, feature in self._features.items():
            tensor, label = tensors[name], _tables.describe("tensors", name)
            if feature.kind == "ragged":  # An axis of one size may be ragged or not.
                spec = tf.TensorSpec(None, feature.dtype)
                values = casting.conform(_values.stored(tensor), spec, label, may_merge=True)
                parts = examples.split_ragged(tensor.with_flat_values(values), feature.shape)
            else:
                tensor = casting.conform(tensor, feature.spec, label, may_merge=True)
                parts = examples.split_sparse(tensor) if feature.parts else [tensor]
            columns |= zip(feature.columns, parts, strict=True)
        return examples.encode(columns)
