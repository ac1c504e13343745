"""boosted_trees.proto agrees with the C++ library and with TensorFlow 2.8.4."""

import os
import subprocess

import pytest
from google.protobuf import descriptor_pb2, message_factory
from reference import ensembles as e
from reference import training

import tf_custom_ops as tfco
from tf_custom_ops._base import protos as messages

ops = tfco.raw_ops
UNKNOWN = e.integers(1, first=999)


def each_field(descriptor):
    """Yields a message for each field at any depth, with an unknown field beside it.

    It comes in two orders: the unknown field first, and as an encoder that knows the field would.
    """
    for field in descriptor.fields:
        if field.message_type:
            for pair in each_field(field.message_type):
                yield tuple(e.message(field.number, encoded) for encoded in pair)
            continue
        message = message_factory.GetMessageClass(descriptor)()
        if hasattr(getattr(message, field.name), "extend"):
            getattr(message, field.name).append(1)
        else:
            setattr(message, field.name, True if field.type == field.TYPE_BOOL else 1)
        yield UNKNOWN + message.SerializeToString(), message.SerializeToString() + UNKNOWN


def test_the_library_knows_every_field():
    leaf, weights = e.message(1, e.leaf(1)), e.floats(2, [1])
    # The node is one that no path reaches, so it may be anything.
    ensembles_with = {
        messages.Node: lambda x: e.message(1, leaf, e.message(1, x)) + weights,
        messages.TreeMetadata: lambda x: e.message(1, leaf) + weights + e.message(3, x),
        messages.GrowingMetadata: lambda x: e.message(1, leaf) + weights + e.message(4, x),
    }
    fields = 0
    for message, ensemble_with in ensembles_with.items():
        for given, canonical in each_field(message.DESCRIPTOR):
            handle = e.create(ops, ensemble_with(given))
            training.center(ops, handle, 0.0)
            _, serialized = ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)
            assert serialized.numpy() == ensemble_with(canonical)
            fields += 1
    assert fields == 32


def test_debug_outputs_parse():
    handle = e.create(ops, e.ensemble([[e.split(1, 2, feature=1, was=3), e.leaf(4), e.leaf(5)]]))
    (serialized,) = e.debug(ops, handle, [[0], [1]]).numpy()
    expected = messages.DebugOutput(feature_ids=[1], logits_path=[3, 5], leaf_node_ids=[2])
    assert messages.DebugOutput.FromString(serialized) == expected


def outline(scope):
    """All names, numbers and types of a file or a message, in no order."""
    is_file = isinstance(scope, descriptor_pb2.FileDescriptorProto)
    parts = {m.name: outline(m) for m in (scope.message_type if is_file else scope.nested_type)}
    parts |= {enum.name: {(v.name, v.number) for v in enum.value} for enum in scope.enum_type}
    for f in () if is_file else scope.field:
        oneof = f.HasField("oneof_index") and scope.oneof_decl[f.oneof_index].name
        parts[f.name] = (f.number, f.label, f.type_name.split(".")[-1] or f.type, oneof)
    return parts


@pytest.mark.stock
def test_it_is_the_schema_of_the_reference():
    code = (
        "import sys; from tensorflow.core.kernels.boosted_trees import boosted_trees_pb2 as pb2;"
        "sys.stdout.buffer.write(pb2.DESCRIPTOR.serialized_pb)"
    )
    stock = subprocess.check_output([os.environ["TFCO_STOCK_PYTHON"], "-c", code])
    files = map(
        descriptor_pb2.FileDescriptorProto.FromString, (messages.DESCRIPTOR.serialized_pb, stock)
    )
    ours, theirs = map(outline, files)
    assert ours == {name: theirs[name] for name in ours}
    assert len(ours) == 15
