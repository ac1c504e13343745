"""Removes the entries of a graph's collections that name a missing node."""

from collections.abc import Iterable

from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.control_flow_pb2 import CondContextDef, WhileContextDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops.saved_model import _graph, _signatures

_VARIABLE_COLLECTIONS = (
    "variables",
    "trainable_variables",
    "local_variables",
    "model_variables",
    "metric_variables",
    "moving_average_variables",
    "global_step",
)
_CONTEXT_COLLECTIONS = {"cond_context": CondContextDef, "while_context": WhileContextDef}


def drop_stale_entries(meta_graph: MetaGraphDef) -> list[str]:
    """Returns the collections that had some."""
    nodes = {node.name for node in meta_graph.graph_def.node}
    repaired = []
    for key, collection in sorted(meta_graph.collection_def.items()):
        # A model without its initializer would load, and then look up in empty tables.
        if key in _signatures.INIT_COLLECTIONS:
            continue
        entries = collection.node_list.value or collection.bytes_list.value
        kept = [x for x in entries if nodes.issuperset(map(_graph.node_name, _references(key, x)))]
        if len(kept) < len(entries):
            entries[:] = kept
            repaired.append(key)
    return repaired


def _references(collection: str, entry: str | bytes) -> Iterable[str]:
    if isinstance(entry, str):
        return [entry]
    if collection in _VARIABLE_COLLECTIONS:
        v = VariableDef.FromString(entry)
        names = [v.variable_name, v.initializer_name, v.snapshot_name, v.initial_value_name]
        return filter(None, names)
    if collection in _CONTEXT_COLLECTIONS:
        return _CONTEXT_COLLECTIONS[collection].FromString(entry).values_def.values
    return []
