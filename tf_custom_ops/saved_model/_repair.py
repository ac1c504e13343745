"""Mends what makes today's loaders fail on an old model, even when every op has a kernel."""

import dataclasses

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops.saved_model._input_names import rename_inputs, separate_inputs
from tf_custom_ops.saved_model._stale_entries import drop_stale_entries


@dataclasses.dataclass(frozen=True)
class Repairs:
    """What `repair` changed.

    Attributes:
        stale_collections: Those that had an entry for a missing node.
        renamed_inputs: The new name of each input that cannot be a Python parameter.
        aliases: By signature, the groups of parameters that were one tensor.
    """

    stale_collections: list[str]
    renamed_inputs: dict[str, str]
    aliases: dict[str, list[list[str]]]

    def faults(self) -> list[str]:
        groups = sorted({tuple(group) for groups in self.aliases.values() for group in groups})
        return [
            *(f"the input {name!r} cannot be a Python parameter" for name in self.renamed_inputs),
            *(f"the inputs {' and '.join(map(repr, group))} are one tensor" for group in groups),
            *(f"the collection {name!r} names a missing node" for name in self.stale_collections),
        ]


def repair(meta_graph: MetaGraphDef) -> Repairs:
    aliases = separate_inputs(meta_graph)
    return Repairs(drop_stale_entries(meta_graph), rename_inputs(meta_graph), aliases)
