"""The messages of a schema, which come with the extra `transform`."""

try:
    from tensorflow_metadata.proto.v0 import schema_pb2
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "schemas need the package tensorflow-metadata: install tf-custom-ops with the extra "
        "`transform`",
        name=error.name,
    ) from error

__all__ = ["schema_pb2"]
