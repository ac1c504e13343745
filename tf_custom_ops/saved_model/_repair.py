"""Repairs what makes today's loaders fail on an old model, even when every op has a kernel.

`tf.saved_model.load` makes a Python parameter of each input of a signature, so each needs a valid
name and a tensor of its own. It also fails on a collection that names a missing node.
"""

import collections
import dataclasses
import itertools
import keyword
from collections.abc import Iterable

from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.types_pb2 import DT_INT64
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, TensorInfo

from tf_custom_ops._base import tf_private
from tf_custom_ops._graphs import graph_defs, model_files, signature_defs


@dataclasses.dataclass(frozen=True)
class Repairs:
    """What `repair` changed."""

    stale_collections: list[str]  # Those that had an entry for a missing node.
    renamed_inputs: dict[str, str]  # The new name of each that cannot be a Python parameter.
    aliases: dict[str, list[list[str]]]  # By signature, groups of parameters that were one tensor.

    def faults(self) -> list[str]:
        groups = sorted({tuple(group) for groups in self.aliases.values() for group in groups})
        return [
            *(f"the input {name!r} cannot be a Python parameter" for name in self.renamed_inputs),
            *(f"the inputs {' and '.join(map(repr, group))} are one tensor" for group in groups),
            *(f"the collection {name!r} names a missing node" for name in self.stale_collections),
        ]


def repair(meta_graph: MetaGraphDef) -> Repairs:
    aliases = _separate_inputs(meta_graph)
    return Repairs(model_files.drop_stale_entries(meta_graph), _rename_inputs(meta_graph), aliases)


def _separate_inputs(meta_graph: MetaGraphDef) -> dict[str, list[list[str]]]:
    """Gives each input of a signature a tensor of its own, as `tf.saved_model.load` demands.

    If `a` and `b` both name x, then `a` keeps x, `b` gets Identity(x), and all that read x read the
    latter. A Session may still feed either. Returns such groups of parameters, by signature.
    """
    graph, signatures = meta_graph.graph_def, signature_defs.of(meta_graph)
    taken = {node.name for node in graph.node}
    chains: dict[str, list[str]] = {}
    links, aliases = [], {}
    for key, signature in signatures.items():
        groups: dict[str, list[str]] = collections.defaultdict(list)
        for name, info in sorted(signature.inputs.items()):
            for part in signature_defs.components(info):
                tensor = graph_defs.as_tensor(part.tensor)
                position = len(groups[tensor])
                groups[tensor].append(name + part.suffix)
                if not position:
                    continue
                chain = chains.setdefault(tensor, [tensor])
                if position == len(chain):
                    link = _unused_name(f"{graph_defs.node_name(tensor)}/alias", "_", taken)
                    taken.add(link)
                    links.append(NodeDef(name=link, op="Identity", input=[chain[-1]]))
                    links[-1].attr["T"].type = _dtype(info, part)
                    chain.append(f"{link}:0")
                setattr(part.message, part.field, chain[position])
        if shared := [group for group in groups.values() if len(group) > 1]:
            aliases[key] = shared
    if chains:
        signature_defs.redirect(meta_graph, {first: chain[-1] for first, chain in chains.items()})
        graph.node.extend(links)
    return aliases


def _dtype(info: TensorInfo, part: signature_defs.Component) -> int:
    if part.field == "name":
        return part.message.dtype
    return info.dtype if part.field == "values_tensor_name" else DT_INT64


def _rename_inputs(meta_graph: MetaGraphDef) -> dict[str, str]:
    """Renames the inputs that cannot be Python parameters. Returns the new name of each."""
    objects = meta_graph.object_graph_def
    signatures = [signature.inputs for signature in meta_graph.signature_def.values()]
    keywords = [
        arguments.dict_value.fields
        for function in objects.concrete_functions.values()
        for arguments in function.canonicalized_input_signature.tuple_value.values[1:]
    ]
    renames = _choose_names([sorted(inputs) for inputs in signatures + keywords])
    for inputs in keywords:
        # A TensorFlow 2 function takes its tensors in the order of their names.
        if not _keeps_order(inputs, renames):
            raise ValueError(f"no valid names keep the inputs {sorted(inputs)} in their order")
    for inputs in signatures + keywords:
        for old in renames.keys() & inputs.keys():
            inputs[renames[old]].CopyFrom(inputs[old])
            del inputs[old]
    for node in objects.nodes:
        if names := node.bare_concrete_function.argument_keywords:
            names[:] = [renames.get(name, name) for name in names]
    return renames


def _is_usable(name: str) -> bool:
    if name in ("", "self"):
        return False
    parameter = tf_private.sanitize_arg_name(name)
    return parameter.isidentifier() and not keyword.iskeyword(parameter)


def _choose_names(groups: list[list[str]]) -> dict[str, str]:
    """Renames what is invalid, or equals another name of its group once it is sanitized."""
    names = set(itertools.chain(*groups))
    unusable = set(itertools.filterfalse(_is_usable, names))
    for group in groups:
        first_to_become: dict[str, str] = {}
        for name in filter(None, group):
            if first_to_become.setdefault(tf_private.sanitize_arg_name(name), name) != name:
                unusable.add(name)
    taken = set(map(tf_private.sanitize_arg_name, filter(None, names)))
    renames: dict[str, str] = {}
    for name in sorted(unusable):
        stem = "".join(c if f"_{c}".isidentifier() else "_" for c in name) or "arg_"
        options = [
            _unused_name(tf_private.sanitize_arg_name(stem), filler, taken) for filler in "_0"
        ]
        in_order = (new for new in options if _keeps_order(names, {**renames, name: new}))
        renames[name] = next(in_order, options[0])
        taken.add(renames[name])
    return renames


def _unused_name(stem: str, filler: str, taken: set[str]) -> str:
    return next(stem + filler * n for n in itertools.count(1) if stem + filler * n not in taken)


def _keeps_order(names: Iterable[str], renames: dict[str, str]) -> bool:
    renamed = [renames.get(name, name) for name in sorted(names)]
    return renamed == sorted(renamed)
