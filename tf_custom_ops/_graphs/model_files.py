"""Reads, verifies and writes the files of a SavedModel, and loads them into a Session."""

import contextlib
import copy
from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.control_flow_pb2 import CondContextDef, WhileContextDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_custom_ops._base import files, tf_private
from tf_custom_ops._graphs import graph_defs, signature_defs

Tags = str | Iterable[str] | None
BINARY_FILE, TEXT_FILE = "saved_model.pb", "saved_model.pbtxt"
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


def read_model(folder: str, tags: Tags = None) -> SavedModel:
    """Returns the model with the one graph that has `tags`, or with all if they are None.

    Raises FileNotFoundError if `folder` holds no model, and ValueError if it is damaged or has no
    such graph.
    """
    if not files.is_folder(folder):
        raise FileNotFoundError(f"{folder} is not a folder")
    names = files.entries(folder)
    if BINARY_FILE not in names and TEXT_FILE not in names:
        raise FileNotFoundError(f"{folder} holds no {BINARY_FILE}{_hint(folder, names)}")
    file = files.join(folder, BINARY_FILE if BINARY_FILE in names else TEXT_FILE)
    content = files.read(file)
    try:
        if BINARY_FILE in names:
            model = SavedModel.FromString(content)
        else:
            model = text_format.Parse(content, SavedModel())
    except (message.DecodeError, text_format.ParseError, UnicodeError):
        raise ValueError(f"{file} is damaged: it does not parse as a SavedModel") from None
    if not model.meta_graphs:
        raise ValueError(f"{file} is damaged: it holds no graph")
    if tags is not None:
        keep_graph(model, [tags] if isinstance(tags, str) else list(tags))
    return model


def _hint(folder: str, names: list[str]) -> str:
    """Returns advice for a folder of checkpoints, or for the parent of a model's folder."""
    if "checkpoint" in names or any(name.startswith("model.ckpt") for name in names):
        return (
            ", but checkpoints. If it is the model_dir of a BoostedTrees estimator, open it with "
            "tfco.estimator, whose export_saved_model writes a SavedModel"
        )
    for inside in (files.join(folder, name) for name in reversed(names)):
        with contextlib.suppress(tf.errors.OpError):
            if tf.io.gfile.exists(files.join(inside, BINARY_FILE)):
                return f"; did you mean {inside}?"
    return ""


def tags_of(model: SavedModel) -> list[list[str]]:
    return [list(graph.meta_info_def.tags) for graph in model.meta_graphs]


def keep_graph(model: SavedModel, tags: list[str]) -> None:
    offered = tags_of(model)
    index = next((i for i, own in enumerate(offered) if set(own) == set(tags)), None)
    if index is None:
        raise ValueError(f"tags must be one of {offered}, got {tags}")
    del model.meta_graphs[index + 1 :]
    del model.meta_graphs[:index]


def advice_on_tags(model: SavedModel) -> str:
    """Tells how to select one of several graphs. It is empty if there is no choice."""
    if len(offered := tags_of(model)) == 1:
        return ""
    likely = min(offered, key=lambda tags: ("serve" not in tags, len(tags)))
    return (
        f"The model has {len(offered)} graphs. Select one with --tags {','.join(likely)}, "
        f"or in Python with tags={likely}."
    )


def write_model(model: SavedModel, folder: Path) -> None:
    files.write_in_place(folder / BINARY_FILE, model.SerializeToString(deterministic=True))


def verify_checkpoint(model: SavedModel, folder: str) -> None:
    """Raises ValueError if the model needs a checkpoint and that is missing or damaged."""
    if not any(meta_graph.HasField("saver_def") for meta_graph in model.meta_graphs):
        return
    variables = files.join(folder, "variables")
    with graph_defs.value_errors(f"{variables} is damaged", IndexError, RuntimeError, ValueError):
        reader = tf.compat.v1.train.NewCheckpointReader(files.join(variables, "variables"))
        for name, dtype in reader.get_variable_to_dtype_map().items():
            if dtype.is_numpy_compatible:
                reader.get_tensor(name)


def open_session(meta_graph: MetaGraphDef, folder: str, label: str) -> tf.compat.v1.Session:
    """Loads a graph with the variables and assets in `folder`. A ValueError names `label`."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    errors = graph_defs.value_errors(f"{label} does not load", LookupError, TypeError, ValueError)
    with errors, session.graph.as_default(), contextlib.ExitStack() as on_failure:
        on_failure.callback(session.close)
        # The import clears the devices of the message that it is given.
        saver = tf.compat.v1.train.import_meta_graph(copy.deepcopy(meta_graph), clear_devices=True)
        if saver is not None:
            saver.restore(session, files.join(folder, "variables", "variables"))
        assets = tf_private.get_asset_tensors(folder, meta_graph)
        if init_ops := signature_defs.init_ops(meta_graph):
            session.run(init_ops, assets)
        else:  # Transform's graphs name none. If a table cannot be filled, only its readers fail.
            with contextlib.suppress(tf.errors.OpError):
                session.run(tf.compat.v1.train.Scaffold.default_local_init_op(), assets)
        on_failure.pop_all()
    return session


def drop_stale_entries(meta_graph: MetaGraphDef) -> list[str]:
    """Removes the entries of collections that name a missing node. Returns those collections."""
    nodes = {node.name for node in meta_graph.graph_def.node}
    repaired = []
    for key, collection in sorted(meta_graph.collection_def.items()):
        # A model without its initializer would load, and then look up in empty tables.
        if key in signature_defs.INIT_COLLECTIONS:
            continue
        entries = collection.node_list.value or collection.bytes_list.value
        kept = [
            x for x in entries if nodes.issuperset(map(graph_defs.node_name, _references(key, x)))
        ]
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
