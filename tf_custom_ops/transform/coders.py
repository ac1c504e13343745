"""Writes instance dicts as `tf.train.Example`s."""

import math

import tensorflow as tf

from tf_custom_ops.transform import _batches, _left_out, schema_utils
from tf_custom_ops.transform._feature import features_of
from tf_custom_ops.transform.schema_utils import schema_pb2

__all__ = ["ExampleProtoCoder"]

_LISTS = {tf.int64: "int64_list", tf.float32: "float_list", tf.string: "bytes_list"}


class ExampleProtoCoder:
    """Encodes the instances of a schema, as bytes or, without `serialized`, as messages."""

    def __init__(self, schema: schema_pb2.Schema, serialized: bool = True) -> None:
        self._serialized = serialized
        parsers = schema_utils.schema_as_feature_spec(schema).feature_spec
        # For each column, its list in a message and its number of values if that is fixed.
        self._columns: dict[str, tuple[str, int | None]] = {}
        for feature in features_of(parsers, "schema").values():
            size = math.prod(feature.sizes) if feature.is_fixed else None
            self._columns |= dict.fromkeys(feature.parts, (_LISTS[tf.int64], None))
            self._columns[feature.values] = _LISTS[feature.dtype], size

    def encode(self, instance: _batches.Instance) -> bytes | tf.train.Example:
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


def __getattr__(name: str) -> _left_out.LeftOut:
    return _left_out.find(__name__, name, {"CsvCoder": _left_out.TOP["CsvCoder"]})
