"""Converts between a schema of TensorFlow Metadata and the features that `tf.io` parses."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops.transform import _left_out
from tf_custom_ops.transform._feature import Feature, IoFeature, features_of

try:
    from tensorflow_metadata.proto.v0 import schema_pb2
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "schemas need the package tensorflow-metadata: install tf-custom-ops with the extra "
        "`transform`",
        name=error.name,
    ) from error


__all__ = ["schema_as_feature_spec", "schema_from_feature_spec"]

Domain: TypeAlias = schema_pb2.IntDomain | schema_pb2.FloatDomain | schema_pb2.StringDomain
_Representation: TypeAlias = schema_pb2.TensorRepresentation

_TYPES = {tf.int64: schema_pb2.INT, tf.float32: schema_pb2.FLOAT, tf.string: schema_pb2.BYTES}
_DTYPES = {number: dtype for dtype, number in _TYPES.items()}
_DEFAULT_FIELDS = {tf.int64: "int_value", tf.float32: "float_value", tf.string: "bytes_value"}
_DOMAIN_FIELDS = {
    schema_pb2.IntDomain: "int_domain",
    schema_pb2.FloatDomain: "float_domain",
    schema_pb2.StringDomain: "string_domain",
}
_UNUSED_STAGES = {
    "DEPRECATED",
    "DISABLED",
    "PLANNED",
    "ALPHA",
    "DEBUG_ONLY",
    "VALIDATION_DERIVED",
}
_GROUP = ""  # The name of the default group of tensor representations.


class SchemaAsFeatureSpecResult(NamedTuple):
    feature_spec: dict[str, IoFeature]
    domains: dict[str, Domain]


def schema_from_feature_spec(
    feature_spec: Mapping[str, IoFeature], domains: Mapping[str, Domain] | None = None
) -> schema_pb2.Schema:
    """Returns the schema of these features. `domains` gives the possible values of some."""
    schema = schema_pb2.Schema()
    for name, feature in sorted(features_of(feature_spec, "feature_spec").items()):
        if feature.dtype not in _TYPES:
            raise ValueError(
                f"the feature {name!r} must be int64, float32 or string, got {feature.dtype_name}"
            )
        values = schema_pb2.Feature(name=feature.values, type=_TYPES[feature.dtype])
        if (domain := (domains or {}).get(name)) is not None:
            if type(domain) not in _DOMAIN_FIELDS:
                raise ValueError(f"domains[{name!r}] must be a domain, got {domain!r:.80}")
            getattr(values, _DOMAIN_FIELDS[type(domain)]).CopyFrom(domain)
        parts = [schema_pb2.Feature(name=key, type=schema_pb2.INT) for key in feature.parts]
        if feature.kind == "ragged":
            _represent_ragged(_new_representation(schema, name), feature)
        elif feature.default is not None:
            _represent_default(_new_representation(schema, name), feature)
        elif feature.kind == "dense":
            values.presence.min_fraction = 1
            values.shape.CopyFrom(_fixed_shape(feature))
        elif parts or not feature.shape:
            for part, size in zip(parts, feature.shape, strict=True):
                if size is not None:
                    part.int_domain.min, part.int_domain.max = 0, size - 1
            schema.sparse_feature.add(
                name=name,
                is_sorted=getattr(feature_spec[name], "already_sorted", True) or None,
                index_feature=[{"name": key} for key in feature.parts],
                value_feature={"name": feature.values},
            )
        schema.feature.extend([values, *parts] if feature.kind == "ragged" else [*parts, values])
    return schema


def schema_as_feature_spec(schema_proto: schema_pb2.Schema) -> SchemaAsFeatureSpecResult:
    """Returns the features that a schema describes, and the domains of those that have one."""
    if not isinstance(schema_proto, schema_pb2.Schema):
        raise TypeError(f"schema_proto must be a Schema, got {schema_proto!r:.80}")
    columns = {column.name: column for column in schema_proto.feature}
    for column in columns.values():
        if column.type == schema_pb2.STRUCT:
            _left_out.refuse(f"sequence features, as in {column.name!r}", "use a RaggedFeature")
    shared_domains = {domain.name: domain for domain in schema_proto.string_domain}
    result, used = SchemaAsFeatureSpecResult({}, {}), set()
    for name, representation in _representations(schema_proto):
        values, parts = columns_of(representation)
        if name in result.feature_spec or (name in used and not parts and name == values):
            continue
        used |= {values, *parts}
        column = _column(columns, values, name)
        if column.type not in _DTYPES:
            found = schema_pb2.FeatureType.Name(column.type)
            raise ValueError(f"the feature {name!r} must be INT, FLOAT or BYTES, got {found}")
        result.feature_spec[name] = io_feature_of(representation, _DTYPES[column.type])
        if (field := column.WhichOneof("domain_info")) not in (None, "domain"):
            result.domains[name] = getattr(column, field)
        elif column.domain in shared_domains:
            result.domains[name] = shared_domains[column.domain]
    return result


def features_in(schema: schema_pb2.Schema) -> dict[str, Feature]:
    return features_of(schema_as_feature_spec(schema).feature_spec, "schema")


def _new_representation(schema: schema_pb2.Schema, name: str) -> _Representation:
    return schema.tensor_representation_group[_GROUP].tensor_representation[name]


def _fixed_shape(feature: Feature) -> schema_pb2.FixedShape:
    return schema_pb2.FixedShape(dim=[{"size": size} for size in feature.shape])


def _represent_ragged(representation: _Representation, feature: Feature) -> None:
    ragged, keys = representation.ragged_tensor, iter(feature.parts)
    ragged.feature_path.step.append(feature.values)
    for size in feature.shape[1:]:
        if size is None:
            ragged.partition.add(row_length=next(keys))
        else:
            ragged.partition.add(uniform_row_length=size)


def _represent_default(representation: _Representation, feature: Feature) -> None:
    dense, values = representation.dense_tensor, np.ravel(feature.default_values).tolist()
    if len(set(map(repr, values))) != 1:
        raise ValueError(f"a schema has one default for all of {feature.values!r}, got {values}")
    dense.column_name = feature.values
    dense.shape.CopyFrom(_fixed_shape(feature))
    setattr(dense.default_value, _DEFAULT_FIELDS[feature.dtype], values[0])


def _representations(schema: schema_pb2.Schema) -> Iterator[tuple[str, _Representation]]:
    """Yields the schema's explicit tensor representations, then those that its features imply."""
    if _GROUP in schema.tensor_representation_group:
        yield from sorted(schema.tensor_representation_group[_GROUP].tensor_representation.items())
    columns = {column.name: column for column in schema.feature}
    for sparse in filter(_is_in_use, schema.sparse_feature):
        indices = [_column(columns, each.name, sparse.name) for each in sparse.index_feature]
        described = {
            "dense_shape": {"dim": [{"size": _size_of_index(each)} for each in indices]},
            "index_column_names": [each.name for each in indices],
            "value_column_name": sparse.value_feature.name,
            "already_sorted": sparse.is_sorted,
        }
        yield sparse.name, _Representation(sparse_tensor=described)
    for column in filter(_is_in_use, schema.feature):
        name = column.name
        if column.HasField("shape"):
            if (share := column.presence.min_fraction) != 1:
                raise ValueError(f"{name!r} has a shape, so min_fraction must be 1, got {share}")
            yield name, _Representation(dense_tensor={"column_name": name, "shape": column.shape})
        elif schema.represent_variable_length_as_ragged:
            yield name, _Representation(ragged_tensor={"feature_path": {"step": [name]}})
        else:
            yield name, _Representation(varlen_sparse_tensor={"column_name": name})


def _is_in_use(feature: schema_pb2.Feature | schema_pb2.SparseFeature) -> bool:
    stage = schema_pb2.LifecycleStage.Name(feature.lifecycle_stage)
    return not feature.deprecated and stage not in _UNUSED_STAGES


def _column(columns: Mapping[str, schema_pb2.Feature], key: str, name: str) -> schema_pb2.Feature:
    if key not in columns:
        raise ValueError(f"the feature {name!r} is made of {key!r}, which the schema lacks")
    return columns[key]


def _size_of_index(index: schema_pb2.Feature) -> int:
    if not index.HasField("int_domain"):
        return -1
    domain = index.int_domain
    if not (domain.HasField("min") and domain.HasField("max") and domain.min == 0):
        found = " ".join(str(domain).split())
        raise ValueError(f"the index {index.name!r} must range from 0 to a max, got {found!r}")
    return domain.max + 1


def columns_of(representation: _Representation) -> tuple[str, list[str]]:
    """Returns the column of the values, and those of the indices or row lengths."""
    described = getattr(representation, representation.WhichOneof("kind"))
    if representation.HasField("sparse_tensor"):
        return described.value_column_name, list(described.index_column_names)
    if not representation.HasField("ragged_tensor"):
        return described.column_name, []
    lengths = [each.row_length for each in described.partition if each.HasField("row_length")]
    return ".".join(described.feature_path.step), lengths


def io_feature_of(representation: _Representation, dtype: tf.DType) -> IoFeature:
    kind = representation.WhichOneof("kind")
    described, (values, parts) = getattr(representation, kind), columns_of(representation)
    if kind == "varlen_sparse_tensor":
        return tf.io.VarLenFeature(dtype)
    if kind == "sparse_tensor":
        sizes = [each.size for each in described.dense_shape.dim]
        return tf.io.SparseFeature(parts, values, dtype, sizes, described.already_sorted)
    if kind == "ragged_tensor":
        partitions = [
            tf.io.RaggedFeature.RowLengths(each.row_length)
            if each.HasField("row_length")
            else tf.io.RaggedFeature.UniformRowLength(each.uniform_row_length)
            for each in described.partition
        ]
        is_narrow = described.row_partition_dtype == _Representation.INT32
        return tf.io.RaggedFeature(dtype, values, partitions, tf.int32 if is_narrow else tf.int64)
    shape, default = [each.size for each in described.shape.dim], None
    if field := described.default_value.WhichOneof("kind"):
        default = getattr(described.default_value, field)
        default = default if math.prod(shape) == 1 else [default] * math.prod(shape)
    return tf.io.FixedLenFeature(shape, dtype, default)
