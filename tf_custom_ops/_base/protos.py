"""The classes of boosted_trees.proto, as attributes: `protos.TreeEnsemble()`.

They come from the descriptor that `make protos` compiles, since generated code works with only one
release of protobuf. Their pool is private, so they clash with no other copy of the schema.
"""

from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

_COMPILED = resources.files("tf_custom_ops").joinpath("boosted_trees.binpb").read_bytes()
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(*descriptor_pb2.FileDescriptorSet.FromString(_COMPILED).file)
DESCRIPTOR = _POOL.FindFileByName("boosted_trees.proto")


def __getattr__(name: str) -> type[Message]:
    if name not in DESCRIPTOR.message_types_by_name:
        raise AttributeError(f"{DESCRIPTOR.name} has no message {name!r}")
    return message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
