"""The classes of boosted_trees.proto, as attributes: `protos.TreeEnsemble()`.

Generated code would work with one protobuf release alone, and TensorFlow's changes from version to
version. The classes live in a pool of their own, so they clash with no other copy of the schema.
"""

import re
from importlib import resources

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

_FILE = "boosted_trees.proto"
_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    name: _Field.Type.Value(f"TYPE_{name.upper()}") for name in ("bool", "float", "int32", "int64")
}


def _parse(source: str) -> descriptor_pb2.FileDescriptorProto:
    """Reads as much of the language as boosted_trees.proto uses."""
    file = descriptor_pb2.FileDescriptorProto(name=_FILE)
    scopes: list[Message] = [file]
    for statement in re.findall(r"[^;{}]*[;{}]", re.sub(r"//.*", "", source)):
        scope = scopes[-1]
        match re.findall(r"[\w.]+", statement):
            case []:  # A closing brace.
                scopes.pop()
            case ["syntax" | "package" as key, value]:
                setattr(file, key, value)
            case ["message", name]:
                siblings = file.message_type if scope is file else scope.nested_type
                scopes.append(siblings.add(name=name))
            case ["enum", name]:
                scopes.append(scope.enum_type.add(name=name))
            case ["oneof", name]:
                scopes.append(scope.oneof_decl.add(name=name))
            case [name, number]:
                scope.value.add(name=name, number=int(number))
            case [*repeated, kind, name, number]:
                field = _Field(name=name, number=int(number))
                field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
                if kind in _SCALARS:
                    field.type = _SCALARS[kind]
                else:
                    field.type_name = kind
                if isinstance(scope, descriptor_pb2.OneofDescriptorProto):
                    scope = scopes[-2]
                    field.oneof_index = len(scope.oneof_decl) - 1
                scope.field.append(field)
    return file


_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(_parse(resources.files("tf_custom_ops").joinpath(_FILE).read_text("utf-8")))
DESCRIPTOR = _POOL.FindFileByName(_FILE)


def __getattr__(name: str) -> type[Message]:
    if name not in DESCRIPTOR.message_types_by_name:
        raise AttributeError(f"{_FILE} has no message {name!r}")
    return message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
