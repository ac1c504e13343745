"""Writes a copy of a SavedModel that needs no plugin."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_custom_ops import _tf_private
from tf_custom_ops.saved_model import (
    _compare,
    _files,
    _folders,
    _graph,
    _repair,
    _resources,
    _rewrite,
)
from tf_custom_ops.saved_model._samples import Sampler

# They describe the graph of the source.
_NOT_COPIED = (_files.BINARY_FILE, _files.TEXT_FILE, "fingerprint.pb")


@dataclasses.dataclass(frozen=True)
class Conversion:
    """What `convert` did; `str` puts it in words.

    Attributes:
        renamed_inputs: The new name of each input that `tf.saved_model.load` would refuse.
        differences: By signature, the largest difference from the source on generated inputs.
        not_compared: By signature, why there is no such figure.

    In a model of several graphs, a signature's key has its graph's tags in front: `serve,gpu/key`.

    >>> tfco.saved_model.convert("old_model", "new_model")
    Conversion(renamed_inputs={}, differences={'predict': 0.0}, not_compared={})
    """

    renamed_inputs: dict[str, str] = dataclasses.field(default_factory=dict)
    differences: dict[str, float] = dataclasses.field(default_factory=dict)
    not_compared: dict[str, str] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join(
            [_renaming(old, new) for old, new in self.renamed_inputs.items()]
            + [f"Signature {k!r}: largest difference {d:g}." for k, d in self.differences.items()]
            + [f"Signature {k!r} was not compared: {why}." for k, why in self.not_compared.items()]
        )


def convert(src: _folders.AnyPath, dst: _folders.AnyPath, tags: _files.Tags = None) -> Conversion:
    """Writes a SavedModel with no BoostedTrees op and no op of this plugin.

    Tags, signatures, assets and variables stay. Trees and learned boundaries become constants. An
    input that `tf.saved_model.load` would refuse is renamed, with a warning.

    Args:
        src: The folder of a SavedModel, as a path or a URL of `tf.io.gfile`. It is only read.
        dst: The folder to create, likewise. The model appears there whole or not at all.
        tags: The one graph to convert and keep. By default, all.

    Raises:
        FileNotFoundError: `src` holds no model.
        FileExistsError: `dst` exists.
        ValueError: The model is damaged, has no such tags, has lost its trees, has an op that
            cannot be rewritten, or gives other outputs once converted.

    Here the folder `old_model` holds a BoostedTreesClassifier with the features `x` and `y`:

    >>> print(tfco.saved_model.convert("old_model", "new_model"))
    Signature 'predict': largest difference 0.
    >>> predict = tf.saved_model.load("new_model").signatures["predict"]
    >>> predict(x=tf.constant([0.5]), y=tf.constant([2.0]))["probabilities"].shape
    TensorShape([1, 2])
    """
    source, destination = _folders.locate(src), _folders.locate(dst)
    model = _files.read_model(source, tags)
    if _folders.exists(destination):
        raise FileExistsError(f"{destination} exists already")
    if _folders.lies_in(destination, source):
        raise ValueError(f"dst must lie outside src, got {destination}")
    _files.verify_checkpoint(model, source)
    conversion = Conversion()
    for meta_graph in model.meta_graphs:
        with _naming_the_graph(model, meta_graph):
            _rewrite.require_rewritable(meta_graph)
            if lost := _resources.find_lost(meta_graph):
                raise ValueError(f"the model cannot predict: {_resources.explain_loss(lost)}")
            conversion.renamed_inputs.update(_repair.repair(meta_graph).renamed_inputs)
    with _folders.staged(destination, last=_files.BINARY_FILE) as folder:
        _folders.copy(source, str(folder), leave_out=_NOT_COPIED)
        for meta_graph in model.meta_graphs:
            with _naming_the_graph(model, meta_graph) as prefix:
                _convert_graph(meta_graph, folder, conversion, prefix)
        _files.write_model(model, folder)
    for old, new in conversion.renamed_inputs.items():
        warnings.warn(_renaming(old, new), stacklevel=2)
    return conversion


def _renaming(old: str, new: str) -> str:
    return f"The input {old!r} is renamed to {new!r}, which tf.saved_model.load accepts."


@contextlib.contextmanager
def _naming_the_graph(model: SavedModel, meta_graph: MetaGraphDef) -> Iterator[str]:
    """If there are several graphs, a failure says in which. Yields the prefix of its signatures."""
    tags = ",".join(meta_graph.meta_info_def.tags)
    if not (advice := _files.advice_on_tags(_files.tags_of(model))):
        yield ""
        return
    try:
        yield f"{tags}/"
    except ValueError as error:
        raise ValueError(f"in the graph {tags!r}: {str(error).rstrip('.')}. {advice}") from error


def _convert_graph(graph: MetaGraphDef, folder: Path, conversion: Conversion, prefix: str) -> None:
    with _session(graph, folder, "the source") as source:
        sampler = Sampler(graph.graph_def, folder, _rewrite.rewrite(graph, source))
        with _session(graph, folder, "the converted model") as result:
            for key, signature in _graph.signatures(graph).items():
                outputs = _compare.steady_outputs(graph, signature)
                try:
                    conversion.differences[prefix + key] = _compare.largest_difference(
                        source, result, signature, outputs, sampler
                    )
                except _compare.NotComparable as reason:
                    conversion.not_compared[prefix + key] = str(reason)
                except (tf.errors.OpError, ValueError) as error:
                    cause = _files.summarize(error)
                    raise ValueError(f"signature {key!r} fails once converted: {cause}") from None


@contextlib.contextmanager
def _session(meta_graph: MetaGraphDef, folder: Path, what: str) -> Iterator[tf.compat.v1.Session]:
    """Loads `meta_graph` as a server would, with the variables and assets in `folder`."""
    _files.write_model(SavedModel(meta_graphs=[meta_graph]), folder)
    tags = list(meta_graph.meta_info_def.tags)
    with contextlib.closing(tf.compat.v1.Session(graph=tf.Graph())) as session:
        try:
            with session.graph.as_default():
                tf.compat.v1.saved_model.load(session, tags, str(folder), clear_devices=True)
                if not _graph.init_ops(meta_graph):
                    _initialize_tables(session, meta_graph, folder)
        except (tf.errors.OpError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{what} does not load: {_files.summarize(error)}") from error
        yield session


def _initialize_tables(session: tf.compat.v1.Session, graph: MetaGraphDef, folder: Path) -> None:
    """Transform's graphs name no init op, and leave this to their loader."""
    assets = _tf_private.get_asset_tensors(str(folder), graph)
    # A signature that needs a table which cannot be filled is then reported as not compared.
    with contextlib.suppress(tf.errors.OpError):
        session.run(tf.compat.v1.train.Scaffold.default_local_init_op(), assets)
