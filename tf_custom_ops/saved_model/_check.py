"""Says what a SavedModel needs, and whether it loads."""

import dataclasses

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops._base import files, tf_private
from tf_custom_ops.saved_model import _errors, _graph, _ops, _repair, _resources
from tf_custom_ops.saved_model import _files as model_files
from tf_custom_ops.saved_model._load import load


@dataclasses.dataclass(frozen=True)
class GraphReport:
    """The fields of both reports are the keys of `check --json`."""

    tags: list[str]
    load_error: str | None
    tf_loader_faults: list[str]
    lost: list[str]

    def describe(self, needs_plugin: bool) -> str:
        subject = f"The model (tags: {', '.join(self.tags)})"
        if self.lost:
            return f"{subject} cannot predict: {_resources.explain_loss(self.lost)}"
        if self.load_error is not None:
            return f"{subject} does not load: {self.load_error}"
        if self.tf_loader_faults:
            faults = _list("tf.saved_model.load cannot open it:", self.tf_loader_faults)
            return f"{subject} loads with tf_custom_ops.saved_model.load.\n{faults}"
        return f"{subject} loads{' after `import tf_custom_ops`' if needs_plugin else ''}."


@dataclasses.dataclass(frozen=True)
class Report:
    """`ok` tells whether every op has a kernel, and every graph loads and has its trees."""

    ok: bool
    tensorflow: str
    supplied_ops: list[str]
    missing_ops: list[str]
    graphs: list[GraphReport]

    def __str__(self) -> str:
        lacking = len(self.supplied_ops) + len(self.missing_ops)
        parts = [
            f"TensorFlow {self.tensorflow} lacks {lacking or 'none'} of the model's ops.",
            _list("tf_custom_ops supplies these:", self.supplied_ops),
            _list("tf_custom_ops does not supply these, which cannot run:", self.missing_ops),
            *(graph.describe(bool(self.supplied_ops)) for graph in self.graphs),
            model_files.advice_on_tags([graph.tags for graph in self.graphs]),
        ]
        return "\n".join(filter(None, parts))


def check(path: files.AnyPath, tags: model_files.Tags = None) -> Report:
    """Raises OSError or ValueError if files are missing or damaged, or `tags` select no graph."""
    folder = files.locate(path)
    model = model_files.read_model(folder, tags)
    model_files.verify_checkpoint(model, folder)
    ops = set().union(*(_graph.op_names(graph.graph_def) for graph in model.meta_graphs))
    lacking = set(filter(_ops.tensorflow_lacks, ops))
    supplied = set(filter(tf_private.has_kernel, lacking))
    graphs = [_check_graph(folder, graph) for graph in model.meta_graphs]
    ok = lacking == supplied and all(g.load_error is None and not g.lost for g in graphs)
    return Report(ok, tf.__version__, sorted(supplied), sorted(lacking - supplied), graphs)


def _list(heading: str, items: list[str]) -> str:
    return "\n  ".join([heading, *items]) if items else ""


def _check_graph(folder: str, meta_graph: MetaGraphDef) -> GraphReport:
    tags = list(meta_graph.meta_info_def.tags)
    if lost := _resources.find_lost(meta_graph):
        return GraphReport(tags, None, [], lost)
    try:
        load(folder, tags)
    except Exception as error:  # The loader may raise any type, and the report is to say why.
        return GraphReport(tags, _errors.summarize(error), [], [])
    return GraphReport(tags, None, _repair.repair(meta_graph).faults(), [])
