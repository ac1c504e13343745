"""Reads the settings of the columns from the training graph beside a checkpoint.

That graph has each column's ops in a name scope, `transform_features/<column>/`, and those ops hold
its vocabulary, boundaries and sizes. `record` adds the settings that no op holds.
"""

import collections
import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops.estimator import _settings
from tf_custom_ops.estimator._settings import Column, Setting
from tf_custom_ops.saved_model._graph import Body

_PREDICT = "BoostedTreesTrainingPredict"
_SCOPE = re.compile(r"(?:^|/)transform_features(?:_\d+)?/([^/]+)/")
# A constant with a JSON list of [name, value]. Another format needs another name.
_RECORD = "tfco_settings_v1"
# For an op, the setting that it holds, and in which attribute or input.
_IN_ATTRIBUTES = {
    "Bucketize": (_settings.BOUNDARIES, "boundaries"),
    "InitializeTableFromTextFileV2": (_settings.VOCABULARY_SIZE, "vocab_size"),
    "SparseCross": (_settings.HASH_BUCKETS, "num_buckets"),
    "StringToHashBucketFast": (_settings.HASH_BUCKETS, "num_buckets"),
}
_IN_INPUTS = {
    "InitializeTableV2": (_settings.VOCABULARY, 1),
    "LookupTableFindV2": (_settings.DEFAULT_ID, 2),
    "LookupTableImportV2": (_settings.VOCABULARY, 1),
    "OneHot": (_settings.CATEGORIES, 1),
}


@dataclasses.dataclass
class TrainedColumn:
    """`from_ops` may lack the settings of a part that is shared with another column."""

    from_ops: list[Setting] = dataclasses.field(default_factory=list)
    recorded: list[Setting] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class TrainingGraph:
    """Without `record`, `columns` lacks those that made no op.

    Such a column passed its input on as it was, or had been computed as a part of another.
    """

    columns: dict[str, TrainedColumn]  # By scope.
    features: int  # The number of tensors that the trees read.


def record(columns: Sequence[Column]) -> None:
    """Adds a constant for each of the sorted columns to the default graph."""
    for scope, column in _settings.by_scope(columns).items():
        with tf.compat.v1.name_scope(f"columns/transform_features/{scope}/"):
            tf.constant(json.dumps(list(_settings.not_held_by_ops(column))), name=_RECORD)


def read(checkpoint: str) -> TrainingGraph | None:
    """Returns None if the folder has no graph that trains trees."""
    graph = _read_graph(checkpoint)
    place = next((i for i, node in enumerate(graph.node) if node.op == _PREDICT), None)
    if place is None:
        return None
    columns: dict[str, TrainedColumn] = collections.defaultdict(TrainedColumn)
    # The weight column comes after the trees, and is no feature.
    for body in _with_branches(Body(graph.node[:place]), graph):
        for name, node in body.nodes.items():
            if not (scope := _SCOPE.search(name)):
                continue
            column = columns[scope[1]]
            if name.endswith(f"/{_RECORD}"):
                column.recorded = [Setting(*pair) for pair in json.loads(body.strings(name)[0])]
            column.from_ops += _settings_in(node, body)
    return TrainingGraph(dict(columns), graph.node[place].attr["num_bucketized_features"].i)


def _read_graph(checkpoint: str) -> GraphDef:
    """Returns an empty graph if the folder holds none that parses. A checkpoint needs none."""
    if tf.io.gfile.exists(path := f"{checkpoint}.meta"):
        with tf.io.gfile.GFile(path, "rb") as file, contextlib.suppress(message.DecodeError):
            return MetaGraphDef.FromString(file.read()).graph_def
    if tf.io.gfile.exists(path := os.path.join(os.path.dirname(checkpoint), "graph.pbtxt")):
        with (
            tf.io.gfile.GFile(path, "rb") as file,
            contextlib.suppress(text_format.ParseError, UnicodeError),
        ):
            return text_format.Parse(file.read(), GraphDef(), allow_unknown_field=True)
    return GraphDef()


def _with_branches(top: Body, graph: GraphDef) -> list[Body]:
    """Returns `top`, and the branches of its conditionals at any depth."""
    functions = {function.signature.name: function for function in graph.library.function}
    bodies = [top]
    for body in bodies:
        for node in body.nodes.values():
            if node.op in ("If", "StatelessIf"):
                branches = [functions[node.attr[f"{x}_branch"].func.name] for x in ("then", "else")]
                bodies += [Body(branch.node_def, branch) for branch in branches]
    return bodies


def _settings_in(node: NodeDef, body: Body) -> Iterator[Setting]:
    if node.op in _IN_ATTRIBUTES:
        name, key = _IN_ATTRIBUTES[node.op]
        value = node.attr[key]
        yield Setting(name, _settings.plain(np.array(value.list.f)) if value.list.f else value.i)
    elif node.op in _IN_INPUTS:
        name, index = _IN_INPUTS[node.op]
        constant = body.constant(body.origin(node.input[index], through=("Cast",)))
        if constant is not None:
            yield Setting(name, _settings.plain(constant))
