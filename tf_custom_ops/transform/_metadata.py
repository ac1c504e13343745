"""A dataset's schema, and the file that holds it."""

from __future__ import annotations

from collections.abc import Mapping

from google.protobuf import text_format

from tf_custom_ops._base import files
from tf_custom_ops.transform import schema_utils
from tf_custom_ops.transform._feature import Features, IoFeature
from tf_custom_ops.transform.schema_utils import schema_pb2

_FILE = "schema.pbtxt"


class DatasetMetadata:
    """Holds the schema of a dataset, a `Schema` message of TensorFlow Metadata."""

    def __init__(self, schema: schema_pb2.Schema) -> None:
        if not isinstance(schema, schema_pb2.Schema):
            raise TypeError(f"schema must be a Schema, got {schema!r:.80}")
        self._schema = schema

    @classmethod
    def from_feature_spec(
        cls,
        feature_spec: Mapping[str, IoFeature],
        domains: Mapping[str, schema_utils.Domain] | None = None,
    ) -> DatasetMetadata:
        """Takes the arguments of `schema_utils.schema_from_feature_spec`."""
        return cls(schema_utils.schema_from_feature_spec(feature_spec, domains))

    @property
    def schema(self) -> schema_pb2.Schema:
        return self._schema

    def __eq__(self, other: object) -> bool:
        return self.schema == other.schema if isinstance(other, DatasetMetadata) else NotImplemented

    def __repr__(self) -> str:
        return f"DatasetMetadata({text_format.MessageToString(self.schema, as_one_line=True)})"

    def _as_feature_spec(self) -> schema_utils.SchemaAsFeatureSpecResult:
        return schema_utils.schema_as_feature_spec(self.schema)


DatasetMetadata.__module__ = "tf_custom_ops.transform"  # Pickles name it by its public path.


def of_features(features: Features, ranges: Mapping[str, list[int]]) -> DatasetMetadata:
    """`ranges` has the least and the greatest id of each feature of ids."""
    domains = {
        name: schema_pb2.IntDomain(min=least, max=greatest, is_categorical=True)
        for name, (least, greatest) in ranges.items()
    }
    feature_spec = {name: each.io_feature for name, each in features.items()}
    return DatasetMetadata.from_feature_spec(feature_spec, domains)


def require_known_shapes(outputs: Features) -> None:
    for name, feature in outputs.items():
        if feature.kind == "dense" and not feature.is_fixed:
            raise ValueError(
                f"a schema needs the shape of each row of the output {name!r}, but it is "
                f"{feature.shape}: set it with tf.reshape or tf.ensure_shape"
            )


def read_metadata(path: files.AnyPath) -> DatasetMetadata:
    """Reads the folder that `write_metadata` has written."""
    text = files.read(file := files.join(files.locate(path), _FILE))
    try:
        schema = text_format.Parse(text, schema_pb2.Schema(), allow_unknown_extension=True)
    except (text_format.ParseError, UnicodeError) as error:
        raise ValueError(f"{file} is damaged: {error}") from None
    return DatasetMetadata(schema)


def write_metadata(metadata: DatasetMetadata, path: files.AnyPath) -> None:
    """Writes the schema into a folder, which it makes if need be."""
    text, folder = text_format.MessageToString(metadata.schema), files.locate(path)
    files.make_folder(folder)
    files.write(files.join(folder, _FILE), text.encode())
