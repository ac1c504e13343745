"""The ways into a stored graph: its signatures, and the ops that initialize it."""

from typing import NamedTuple

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo

from tf_custom_ops.saved_model import _graph

# Where loaders look for the op that initializes tables.
_INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_TRAIN_SIGNATURE = "__saved_model_train_op"


def callable_nodes(meta_graph: MetaGraphDef) -> set[tuple[int, str]]:
    """Returns what users of the loaded model may run, in the form of `needed_for`."""
    graph = meta_graph.graph_def
    outputs = [name for s in of(meta_graph).values() for name in output_names(s)]
    everything = {
        (index, name) for index, body in enumerate(_graph.bodies(graph)) for name in body.nodes
    }
    # What the top level does not reach is a method of a TensorFlow 2 object.
    methods = everything - _graph.needed_for(graph, [node.name for node in graph.node])
    return _graph.needed_for(graph, outputs) | methods


def init_ops(meta_graph: MetaGraphDef) -> list[str]:
    """Returns what a loader runs once it has restored the variables, if the model names it."""
    if _INIT_SIGNATURE in meta_graph.signature_def:
        return output_names(meta_graph.signature_def[_INIT_SIGNATURE])
    collections = meta_graph.collection_def
    keys = [key for key in INIT_COLLECTIONS if key in collections]
    return list(collections[keys[0]].node_list.value) if keys else []


class Component(NamedTuple):
    """One dense tensor of a signature's input or output, whose name is a field of `message`."""

    suffix: str  # What tf.saved_model.load appends to an input's name to get the parameter's.
    message: TensorInfo | TensorInfo.CooSparse
    field: str

    @property
    def tensor(self) -> str:
        return getattr(self.message, self.field)


def components(info: TensorInfo) -> list[Component]:
    """Takes a dense, sparse or composite tensor apart."""
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return [Component(f"_{part}", info.coo_sparse, f"{part}_tensor_name") for part in parts]
    if info.HasField("composite_tensor"):
        nested = [c for part in info.composite_tensor.components for c in components(part)]
        return [c._replace(suffix=f"_component_{i}") for i, c in enumerate(nested)]
    return [Component("", info, "name")]


def tensor_names(info: TensorInfo) -> list[str]:
    return [component.tensor for component in components(info)]


def output_names(signature: SignatureDef) -> list[str]:
    return [name for _, info in sorted(signature.outputs.items()) for name in tensor_names(info)]


def fed_nodes(meta_graph: MetaGraphDef) -> set[str]:
    """Returns the nodes of the top level whose outputs some signature takes from its caller."""
    inputs = (info for s in of(meta_graph).values() for info in s.inputs.values())
    return {_graph.node_name(name) for info in inputs for name in tensor_names(info)}


def of(meta_graph: MetaGraphDef) -> dict[str, SignatureDef]:
    """Returns the signatures that callers use, sorted by key."""
    keys = sorted(set(meta_graph.signature_def) - {_INIT_SIGNATURE, _TRAIN_SIGNATURE})
    return {key: meta_graph.signature_def[key] for key in keys}
