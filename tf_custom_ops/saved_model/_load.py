"""`tf.saved_model.load`, for the old models that it trips over."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_custom_ops import _warnings
from tf_custom_ops.saved_model import (
    _files,
    _folders,
    _graph,
    _ops,
    _repair,
    _resources,
    _signatures,
)
from tf_custom_ops.saved_model._graph import Function

# What tf.saved_model.load returns. Its attributes depend on the model.
LoadedModel = Any
_CANNOT_BE_SAVED = (
    "It reads the trees or bucket boundaries of a TensorFlow 1 model, which tf.saved_model.save "
    "would leave out. Convert that model with tf_custom_ops.saved_model.convert, then load and "
    "save the result."
)


def load(path: _folders.AnyPath, tags: _files.Tags = None) -> LoadedModel:
    """Loads a SavedModel from a folder, to which it never writes.

    Unlike `tf.saved_model.load`, it accepts inputs whose names cannot be Python parameters, such
    as `class`, one tensor under several input names, and collections that name missing nodes.
    Saving the result, or a function that calls it, raises ValueError if trees or boundaries would
    be lost. It warns if they have been lost already.

    Args:
        path: The folder that holds saved_model.pb, as a path or a URL of `tf.io.gfile`.
        tags: Which graph to load, if there are several.

    Returns:
        What `tf.saved_model.load` returns. Its `signatures` take the original input names.

    Raises:
        FileNotFoundError: `path` holds no model.
        ValueError: The model is damaged or of tf.contrib.boosted_trees, or `tags` selects no graph.

    Here the folder `old_model` holds a BoostedTreesClassifier with the features `x` and `y`:

    >>> predict = tfco.saved_model.load("old_model").signatures["predict"]
    >>> outputs = predict(x=tf.constant([0.5, -1.0, 3.0]), y=tf.constant([2.0, 0.0, 1.0]))
    >>> outputs["probabilities"].shape
    TensorShape([3, 2])
    """
    folder = _folders.locate(path)
    model = _files.read_model(folder, tags)
    if len(model.meta_graphs) > 1:
        raise ValueError(f"tags must be one of {_files.tags_of(model)}, got None")
    (meta_graph,) = model.meta_graphs
    _ops.refuse_contrib_trees(_graph.op_names(meta_graph.graph_def))
    repairs = _repair.repair(meta_graph)
    try:
        if repairs.faults():
            loaded = _load_repaired(folder, meta_graph)
        else:
            loaded = tf.saved_model.load(folder, list(meta_graph.meta_info_def.tags))
    except Exception:
        _files.verify_checkpoint(model, folder)  # If that is the cause, its message is clearer.
        raise
    for key, signature in _signatures.of(meta_graph).items():
        renames = {
            old + part.suffix: new + part.suffix
            for old, new in repairs.renamed_inputs.items()
            if new in signature.inputs
            for part in _signatures.components(signature.inputs[new])
        }
        if renames or key in repairs.aliases:
            _accept_original_names(loaded.signatures[key], renames, repairs.aliases.get(key, []))
    if lost := _resources.find_lost(meta_graph):
        _warnings.warn(f"{folder} cannot predict: {_resources.explain_loss(lost)}")
    # In a TensorFlow 2 model, objects own the resources and save them.
    if _graph.has_handles(meta_graph.graph_def) and not meta_graph.HasField("object_graph_def"):
        _refuse_saving(loaded)
    return loaded


def _load_repaired(folder: str, meta_graph: MetaGraphDef) -> LoadedModel:
    """Loads `meta_graph` with the variables and assets in `folder`."""
    # Assets may be read after the scratch folder is gone, so they get absolute paths.
    assets = _lasting_local_path(_folders.join(folder, "assets"))
    for asset in meta_graph.asset_file_def:
        asset.filename = str(assets / asset.filename)
    if "saved_model_assets" in meta_graph.collection_def:
        for packed in meta_graph.collection_def["saved_model_assets"].any_list.value:
            asset = AssetFileDef.FromString(packed.value)
            asset.filename = str(assets / asset.filename)
            packed.Pack(asset)
    variables = _folders.join(folder, "variables")
    with tempfile.TemporaryDirectory() as scratch:
        _files.write_model(SavedModel(meta_graphs=[meta_graph]), Path(scratch))
        if _folders.is_local(folder):
            Path(scratch, "variables").symlink_to(Path(variables).absolute())
        elif _folders.is_folder(variables):
            _folders.copy(variables, _folders.join(scratch, "variables"))
        return tf.saved_model.load(scratch)


def _lasting_local_path(folder: str) -> Path:
    """The loader takes no URL for an asset's absolute path, so a remote folder is copied."""
    if not _folders.is_local(folder) and _folders.is_folder(folder):
        copy = tempfile.mkdtemp(prefix="tfco-assets-")
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        _folders.copy(folder, copy)
        return Path(copy)
    return Path(folder).absolute()


def _accept_original_names(
    function: Function, renames: dict[str, str], aliases: list[list[str]]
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


def _refuse_saving(loaded: LoadedModel) -> None:
    """Marks all functions as unsaveable. TensorFlow passes the mark on to those that call them."""

    def marked(function: Function) -> Function:
        function.graph.mark_as_unsaveable(_CANNOT_BE_SAVED)
        return function

    for function in loaded.signatures.values():
        marked(function)
    # Saving `loaded` skips its signatures by default, but always includes its attributes.
    loaded._unsaveable = marked(tf.function(lambda: (), autograph=False).get_concrete_function())
    prune: Callable[..., Function] = loaded.prune
    loaded.prune = lambda *args, **kwargs: marked(prune(*args, **kwargs))
