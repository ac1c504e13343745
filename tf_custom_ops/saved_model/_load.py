"""Loads the old models that `tf.saved_model.load` refuses, and reports on a model for `check`."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_custom_ops._base import Json, files, tf_private
from tf_custom_ops._graphs import graph_defs, model_files, old_ops, signature_defs
from tf_custom_ops.saved_model import _repair, _saving_again

# What tf.saved_model.load returns. Its attributes depend on the model.
LoadedModel = Any


def load(path: files.AnyPath, tags: model_files.Tags = None) -> LoadedModel:
    """Loads a SavedModel from a folder, to which it never writes.

    Unlike `tf.saved_model.load`, it accepts inputs whose names cannot be Python parameters, such
    as `class`, one tensor under several input names, and collections that name missing nodes.
    The result can be saved again, or exported in a Keras layer, with its trees and tables.

    Args:
        path: The folder that holds saved_model.pb, as a path or a URL of `tf.io.gfile`.
        tags: Which graph to load, if there are several.

    Returns:
        What `tf.saved_model.load` returns. Its `signatures` take the original input names.

    Raises:
        FileNotFoundError: `path` holds no model.
        ValueError: The model is damaged, has lost its trees or is of tf.contrib.boosted_trees, or
            `tags` selects no graph.

    Here the folder `old_model` holds a BoostedTreesClassifier with the features `x` and `y`:

    >>> predict = tfco.saved_model.load("old_model").signatures["predict"]
    >>> outputs = predict(x=tf.constant([0.5, -1.0, 3.0]), y=tf.constant([2.0, 0.0, 1.0]))
    >>> outputs["probabilities"].shape
    TensorShape([3, 2])
    """
    folder = files.locate(path)
    model = model_files.read_model(folder, tags)
    if len(model.meta_graphs) > 1:
        raise ValueError(f"tags must be one of {model_files.tags_of(model)}, got None")
    (meta_graph,) = model.meta_graphs
    old_ops.require_usable(meta_graph)
    repairs = _repair.repair(meta_graph)
    try:
        with _saving_again.for_any_graph():
            if repairs.faults():
                loaded = _load_repaired(folder, meta_graph)
            else:
                loaded = tf.saved_model.load(folder, list(meta_graph.meta_info_def.tags))
    except Exception:
        model_files.verify_checkpoint(model, folder)  # Its message is clearer, if it applies.
        raise
    for key, signature in signature_defs.of(meta_graph).items():
        renames = {
            old + part.suffix: new + part.suffix
            for old, new in repairs.renamed_inputs.items()
            if new in signature.inputs
            for part in signature_defs.components(signature.inputs[new])
        }
        if renames or key in repairs.aliases:
            _accept_original_names(loaded.signatures[key], renames, repairs.aliases.get(key, []))
    return loaded


def _load_repaired(folder: str, meta_graph: MetaGraphDef) -> LoadedModel:
    """Loads `meta_graph` with the variables and assets in `folder`."""
    # Assets may be read after the scratch folder is gone, so they get absolute paths. The loader
    # takes no URL for those, so remote assets are copied.
    assets = Path(folder, "assets").absolute()
    if not files.is_local(folder) and files.is_folder(remote := files.join(folder, "assets")):
        assets = Path(tempfile.mkdtemp(prefix="tfco-assets-"))
        atexit.register(shutil.rmtree, assets, ignore_errors=True)
        files.copy(remote, str(assets))
    for asset in meta_graph.asset_file_def:
        asset.filename = str(assets / asset.filename)
    if "saved_model_assets" in meta_graph.collection_def:
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            asset = AssetFileDef.FromString(packed.value)
            asset.filename = str(assets / asset.filename)
            packed.Pack(asset)
    variables = files.join(folder, "variables")
    with tempfile.TemporaryDirectory() as scratch:
        model_files.write_model(SavedModel(meta_graphs=[meta_graph]), Path(scratch))
        if files.is_local(folder):
            Path(scratch, "variables").symlink_to(Path(variables).absolute())
        elif files.is_folder(variables):
            files.copy(variables, files.join(scratch, "variables"))
        return tf.saved_model.load(scratch)


def _accept_original_names(
    function: graph_defs.Function, renames: dict[str, str], aliases: list[list[str]]
) -> None:
    """Changes `function` in place, so that it stays the ConcreteFunction that callers expect."""
    originals = {new: old for old, new in renames.items()}

    class RenamedSignature(type(function)):  # type: ignore[misc]
        def __call__(self, /, *args: tf.Tensor, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            for names in aliases:
                inputs |= _one_value_for_all(names, inputs)
            return super().__call__(*args, **{renames.get(k, k): v for k, v in inputs.items()})

        @property
        def structured_input_signature(
            self,
        ) -> tuple[tuple[tf.TypeSpec, ...], dict[str, tf.TypeSpec]]:
            args, inputs = super().structured_input_signature
            if tf_private.in_save_context():  # The saved model must load without a repair.
                return args, inputs
            return args, {originals.get(name, name): spec for name, spec in inputs.items()}

    function.__class__ = RenamedSignature


def _one_value_for_all(names: list[str], inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Of several names for one tensor, a caller may pass any. Their values must agree."""
    given = [name for name in names if name in inputs]
    for name in given[1:]:
        a, b = inputs[given[0]], inputs[name]
        if a is not b:
            same = tf.equal(a, b) | (tf.not_equal(a, a) & tf.not_equal(b, b))
            fault = f"the inputs {given[0]!r} and {name!r} are one tensor, but their values differ"
            tf.debugging.Assert(tf.reduce_all(same), [fault])
    return dict.fromkeys(names, inputs[given[0]]) if given else {}


def check(path: files.AnyPath, tags: model_files.Tags) -> tuple[str, Json]:
    """Reports which ops a model needs and whether it loads, as text and as a JSON object."""
    folder = files.locate(path)
    model = model_files.read_model(folder, tags)
    model_files.verify_checkpoint(model, folder)
    ops = set().union(*(graph_defs.op_names(graph.graph_def) for graph in model.meta_graphs))
    lacking = set(filter(old_ops.tensorflow_lacks, ops))
    supplied = sorted(filter(tf_private.has_kernel, lacking))
    missing = sorted(lacking.difference(supplied))
    graphs = [_check_graph(folder, graph) for graph in model.meta_graphs]
    lines = [
        f"TensorFlow {tf.__version__} lacks {len(lacking) or 'none'} of the model's ops.",
        _list("tf_custom_ops supplies these:", supplied),
        _list("tf_custom_ops does not supply these, which cannot run:", missing),
        *(graph.describe(needs_plugin=bool(supplied)) for graph in graphs),
        model_files.advice_on_tags(model),
    ]
    return "\n".join(filter(None, lines)), {
        "ok": not missing and all(x.load_error is None and not x.lost for x in graphs),
        "tensorflow": tf.__version__,
        "supplied_ops": supplied,
        "missing_ops": missing,
        "graphs": [graph._asdict() for graph in graphs],
    }


class _GraphReport(NamedTuple):
    """Its fields are the keys of a graph in `check --json`."""

    tags: list[str]
    load_error: str | None
    tf_loader_faults: list[str]
    lost: list[str]

    def describe(self, needs_plugin: bool) -> str:
        subject = f"The model (tags: {', '.join(self.tags)})"
        if self.lost:
            return f"{subject} cannot predict: {old_ops.explain_loss(self.lost)}"
        if self.load_error is not None:
            return f"{subject} does not load: {self.load_error}"
        if self.tf_loader_faults:
            faults = _list("tf.saved_model.load cannot open it:", self.tf_loader_faults)
            return f"{subject} loads with tf_custom_ops.saved_model.load.\n{faults}"
        return f"{subject} loads{' after `import tf_custom_ops`' if needs_plugin else ''}."


def _check_graph(folder: str, meta_graph: MetaGraphDef) -> _GraphReport:
    tags = list(meta_graph.meta_info_def.tags)
    if lost := old_ops.find_lost(meta_graph):
        return _GraphReport(tags, None, [], lost)
    try:
        load(folder, tags)
    except Exception as error:  # The loader may raise any type, and the report is to say why.
        return _GraphReport(tags, graph_defs.summarize(error), [], [])
    return _GraphReport(tags, None, _repair.repair(meta_graph).faults(), [])


def _list(heading: str, items: list[str]) -> str:
    return "\n  ".join([heading, *items]) if items else ""
