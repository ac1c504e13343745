"""Writes a copy of a SavedModel that needs no plugin."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_custom_ops._base import files, warn
from tf_custom_ops._graphs import Feeds, model_files, old_ops, signature_defs
from tf_custom_ops.saved_model import _repair, _rewrite
from tf_custom_ops.saved_model._compare import Comparison, NotComparable, Sampler

# These files describe the source's graph, which the conversion changes.
_NOT_COPIED = (model_files.BINARY_FILE, model_files.TEXT_FILE, "fingerprint.pb")


@dataclasses.dataclass(frozen=True)
class Conversion:
    """What `convert` did; `str` gives it as text.

    Attributes:
        renamed_inputs: The new name of each input that `tf.saved_model.load` would refuse.
        differences: By signature, the largest difference from the source.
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


def convert(
    src: files.AnyPath, dst: files.AnyPath, tags: model_files.Tags = None, *, inputs: object = None
) -> Conversion:
    """Writes a SavedModel with no BoostedTrees op and no op of this plugin.

    Tags, signatures, assets and variables stay. Trees and learned boundaries become constants. An
    input that `tf.saved_model.load` would refuse is renamed, with a warning.

    Args:
        src: The folder of a SavedModel, as a path or a URL of `tf.io.gfile`. It is only read.
        dst: The folder to create, likewise. The model appears there whole or not at all.
        tags: The one graph to convert and keep. By default, all.
        inputs: Rows on which to compare the result with the source, besides generated ones: a
            dict or a frame with a column for each input of a signature, or an .npz file of them.

    Raises:
        FileNotFoundError: `src` holds no model.
        FileExistsError: `dst` exists.
        ValueError: The model is damaged, has no such tags, has lost its trees, has an op that
            cannot be rewritten, refuses `inputs`, or gives other outputs once converted.

    Here the folder `old_model` holds a BoostedTreesClassifier with the features `x` and `y`:

    >>> print(tfco.saved_model.convert("old_model", "new_model"))
    Signature 'predict': largest difference 0.
    >>> predict = tf.saved_model.load("new_model").signatures["predict"]
    >>> predict(x=tf.constant([0.5]), y=tf.constant([2.0]))["probabilities"].shape
    TensorShape([1, 2])
    """
    source, destination = files.locate(src), files.locate(dst)
    model = model_files.read_model(source, tags)
    files.require_absent(destination)
    if files.lies_in(destination, source):
        raise ValueError(f"dst must lie outside src, got {destination}")
    model_files.verify_checkpoint(model, source)
    feeds = _feeds_by_signature(inputs, model)
    conversion = Conversion()
    for meta_graph in model.meta_graphs:
        with _naming_the_graph(model, meta_graph):
            old_ops.require_usable(meta_graph)
            _rewrite.require_rewritable(meta_graph)
            conversion.renamed_inputs.update(_repair.repair(meta_graph).renamed_inputs)

    def fill(folder: Path) -> None:
        files.copy(source, str(folder), leave_out=_NOT_COPIED)
        for meta_graph, given in zip(model.meta_graphs, feeds, strict=True):
            with _naming_the_graph(model, meta_graph) as prefix:
                _convert_graph(meta_graph, folder, given, conversion, prefix)
        model_files.write_model(model, folder)

    files.create_folder(destination, fill)
    for old, new in conversion.renamed_inputs.items():
        warn(_renaming(old, new))
    return conversion


def _renaming(old: str, new: str) -> str:
    return f"The input {old!r} is renamed to {new!r}, which tf.saved_model.load accepts."


@contextlib.contextmanager
def _naming_the_graph(model: SavedModel, meta_graph: MetaGraphDef) -> Iterator[str]:
    """Adds the tags to errors if there are several graphs. Yields the signatures' prefix."""
    tags = ",".join(meta_graph.meta_info_def.tags)
    if not (advice := model_files.advice_on_tags(model)):
        yield ""
        return
    try:
        yield f"{tags}/"
    except ValueError as error:
        raise ValueError(f"in the graph {tags!r}: {str(error).rstrip('.')}. {advice}") from error


def _convert_graph(
    graph: MetaGraphDef, folder: Path, given: dict[str, Feeds], report: Conversion, prefix: str
) -> None:
    """Rewrites `graph` in place, and adds the comparison of each signature to `report`."""
    load = functools.partial(model_files.open_session, graph, str(folder))
    with contextlib.closing(load("the source")) as source:
        sampler = Sampler(graph.graph_def, folder, _rewrite.rewrite(graph, source))
        with contextlib.closing(load("the converted model")) as result:
            compare = Comparison(graph, source, result, sampler).largest_difference
            for key, signature in signature_defs.of(graph).items():
                try:
                    report.differences[prefix + key] = compare(signature, given.get(key))
                except NotComparable as reason:
                    report.not_compared[prefix + key] = str(reason)
                except ValueError as error:
                    raise ValueError(f"signature {key!r} {error}") from None


def _feeds_by_signature(inputs: object, model: SavedModel) -> list[dict[str, Feeds]]:
    """Returns, for each graph, feeds for the signatures whose inputs are all among `inputs`.

    Raises an error that names a column if there is no such signature.
    """
    graphs = list(map(signature_defs.of, model.meta_graphs))
    if inputs is None:
        return [{} for _ in graphs]
    all_signatures = [signature for signatures in graphs for signature in signatures.values()]
    rows = signature_defs.Rows(inputs, all_signatures)
    feeds = [
        {
            key: rows.feeds(s.inputs)
            for key, s in signatures.items()
            if s.inputs and rows.has_columns_for(s.inputs)
        }
        for signatures in graphs
    ]
    if not any(feeds):
        for signature in all_signatures:
            rows.feeds(signature.inputs)  # Raises, and names the missing column.
    if not any(x.size for graph in feeds for fed in graph.values() for x in fed.values()):
        raise ValueError("inputs must have at least one row for a signature, got 0")
    return feeds
