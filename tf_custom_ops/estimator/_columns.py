"""The settings of a feature column that decide what its features mean to the trees."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import json
import os
import re
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow_estimator.python.estimator.canned import boosted_trees

from tf_custom_ops._graphs import graph_defs

# The two generations of feature columns share no base class.
Column: TypeAlias = Any

BOUNDARIES = "boundaries"
CATEGORIES = "number of categories"
DEFAULT_ID = "default_value"
HASH_BUCKETS = "number of hash buckets"
VOCABULARY = "vocabulary"
VOCABULARY_SIZE = "vocabulary size"


class Setting(NamedTuple):
    name: str
    value: object


def by_scope(columns: Sequence[Column]) -> dict[str, Column]:
    """Returns sorted columns by the name that TensorFlow gives to the scope of their ops."""
    unique_name = tf.Graph().unique_name
    return {unique_name(re.sub(r"[^A-Za-z0-9_.-]", "_", x.name)): x for x in columns}


def parts(column: Column) -> Iterator[Column]:
    """Yields the column and those that it is made from."""
    yield column
    inner = [getattr(column, name, None) for name in ("categorical_column", "source_column")]
    for part in [*inner, *getattr(column, "keys", ())]:
        if part is not None and not isinstance(part, str):
            yield from parts(part)


def held_by_ops(column: Column) -> Iterator[Setting]:
    """Yields the settings that can be read from the column's ops in any training graph."""
    if categories := getattr(column, "categorical_column", None):
        yield Setting(CATEGORIES, categories._num_buckets)
    for part in parts(column):
        if hasattr(part, "boundaries"):
            yield Setting(BOUNDARIES, plain(np.array(part.boundaries, np.float32)))
        if hasattr(part, "vocabulary_list"):
            words = np.array(part.vocabulary_list, object if part.dtype == tf.string else np.int64)
            yield Setting(VOCABULARY, plain(words))
        if hasattr(part, "vocabulary_file"):
            yield Setting(VOCABULARY_SIZE, part.vocabulary_size)
        if hasattr(part, "num_oov_buckets"):
            yield Setting(DEFAULT_ID, part.default_value)
        for size in ("hash_bucket_size", "num_oov_buckets"):
            if getattr(part, size, 0):
                yield Setting(HASH_BUCKETS, getattr(part, size))


def not_held_by_ops(column: Column) -> Iterator[Setting]:
    """Yields the other settings. Folders store them, so their names and values must not change.

    The value is None for the words of a file that is gone.
    """
    yield Setting("name", column.name)
    for part in parts(column):
        if hasattr(part, "shape"):
            yield Setting("number of values", int(np.prod(part.shape)))
        if hasattr(part, "num_oov_buckets"):
            yield Setting("num_oov_buckets", int(part.num_oov_buckets))
        if hasattr(part, "vocabulary_file") and not getattr(part, "file_format", None):
            yield Setting("vocabulary file's SHA-256", _digest_of_words(part))


def _digest_of_words(column: Column) -> str | None:
    if not tf.io.gfile.exists(column.vocabulary_file):
        return None
    with tf.io.gfile.GFile(column.vocabulary_file, "rb") as file:
        lines = file.read().splitlines()[: column.vocabulary_size]
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


def plain(array: np.ndarray) -> object:
    """Returns Python values that can be compared and printed. NaN becomes None."""
    values = [
        x.decode(errors="surrogateescape") if isinstance(x, bytes) else x
        for x in array.reshape(-1).tolist()
    ]
    return [x if x == x else None for x in values] if array.ndim else values[0]


_PREDICT = "BoostedTreesTrainingPredict"
_SCOPE = re.compile(r"(?:^|/)transform_features(?:_\d+)?/([^/]+)/")
# A constant with a JSON list of [name, value]. Another format needs another name.
_RECORD = "tfco_settings_v1"
# For an op, the setting that it holds, and in which attribute or input.
_IN_ATTRIBUTES = {
    "Bucketize": (BOUNDARIES, "boundaries"),
    "InitializeTableFromTextFileV2": (VOCABULARY_SIZE, "vocab_size"),
    "SparseCross": (HASH_BUCKETS, "num_buckets"),
    "StringToHashBucketFast": (HASH_BUCKETS, "num_buckets"),
}
_IN_INPUTS = {
    "InitializeTableV2": (VOCABULARY, 1),
    "LookupTableFindV2": (DEFAULT_ID, 2),
    "LookupTableImportV2": (VOCABULARY, 1),
    "OneHot": (CATEGORIES, 1),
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
    for scope, column in by_scope(columns).items():
        with tf.compat.v1.name_scope(f"columns/transform_features/{scope}/"):
            tf.constant(json.dumps(list(not_held_by_ops(column))), name=_RECORD)


def read(checkpoint: str) -> TrainingGraph | None:
    """Returns None if the folder has no graph that trains trees."""
    graph = _read_graph(checkpoint)
    place = next((i for i, node in enumerate(graph.node) if node.op == _PREDICT), None)
    if place is None:
        return None
    columns: dict[str, TrainedColumn] = collections.defaultdict(TrainedColumn)
    # The weight column comes after the trees, and is no feature.
    for body in _with_branches(graph_defs.Body(graph.node[:place]), graph):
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


def _with_branches(top: graph_defs.Body, graph: GraphDef) -> list[graph_defs.Body]:
    """Returns `top`, and the branches of its conditionals at any depth."""
    functions = {function.signature.name: function for function in graph.library.function}
    bodies = [top]
    for body in bodies:
        for node in body.nodes.values():
            if node.op in ("If", "StatelessIf"):
                branches = [functions[node.attr[f"{x}_branch"].func.name] for x in ("then", "else")]
                bodies += [graph_defs.Body(branch.node_def, branch) for branch in branches]
    return bodies


def _settings_in(node: NodeDef, body: graph_defs.Body) -> Iterator[Setting]:
    if node.op in _IN_ATTRIBUTES:
        name, key = _IN_ATTRIBUTES[node.op]
        value = node.attr[key]
        yield Setting(name, plain(np.array(value.list.f)) if value.list.f else value.i)
    elif node.op in _IN_INPUTS:
        name, index = _IN_INPUTS[node.op]
        constant = body.constant(body.origin(node.input[index], through=("Cast",)))
        if constant is not None:
            yield Setting(name, plain(constant))


def check(columns: Sequence[Column], checkpoint: str) -> None:
    """Raises ValueError if `checkpoint`, or the graph beside it, shows other (sorted) columns."""
    if difference := next(_differences(columns, checkpoint), None):
        raise ValueError(
            f"feature_columns are not those that {checkpoint} was trained on: {difference}. "
            "Give the columns of that training, or train in a new model_dir."
        )


def _differences(columns: Sequence[Column], checkpoint: str) -> Iterator[str]:
    graph = read(checkpoint)
    trained, given = graph.columns if graph else {}, by_scope(columns)
    for scope in sorted(trained.keys() - given.keys()):
        yield f"the column {dict(trained[scope].recorded).get('name', scope)!r} is missing"
    all_are_listed = any(column.recorded for column in trained.values())
    for scope, column in given.items():
        if scope in trained:
            yield from _changes(column, trained[scope])
        elif all_are_listed:
            yield f"the column {column.name!r} is new"

    # In an old graph a column may have left no op, so new columns are found by counting.
    unlisted = [column for scope, column in given.items() if scope not in trained]
    numeric = boosted_trees._get_float_feature_columns(columns)
    keys = [key for key, _ in tf.train.list_variables(checkpoint)]
    boundary_lists = sum(bool(re.search("QuantileAccumulator.*_boundaries_", key)) for key in keys)
    yield from _other_count("numeric features", boundary_lists, numeric, unlisted)
    if graph:
        yield from _other_count("features", graph.features, columns, unlisted)


def _other_count(
    kind: str, trained: int, columns: Sequence[Column], unlisted: list[Column]
) -> Iterator[str]:
    count = len(boosted_trees._generate_feature_col_name_mapping(columns))
    if count != trained:
        maybe_new = [column for column in columns if count > trained and column in unlisted]
        names = [column.name for column in maybe_new or columns]
        yield f"it had {trained} {kind}, not {count}; look at the columns {names}"


def _runs_user_code(column: Column) -> bool:
    return any(
        getattr(part, "normalizer_fn", None) or not type(part).__module__.startswith("tensorflow.")
        for part in parts(column)
    )


def _changes(column: Column, trained: TrainedColumn) -> Iterator[str]:
    from_ops = trained.from_ops
    if _runs_user_code(column):
        # Such code may make any op. A bucketized column makes its own after that.
        searches = [x for x in from_ops if x.name == BOUNDARIES]
        from_ops = searches[-1:] if hasattr(column, "boundaries") else []
    given = [*held_by_ops(column), *not_held_by_ops(column)]
    for setting in [*from_ops, *trained.recorded]:
        values = [x.value for x in given if x.name == setting.name]
        if setting.value not in values and None not in (setting.value, *values):
            yield f"the column {column.name!r} {_describe_change(setting, values)}"


def _describe_change(trained: Setting, values: list[object]) -> str:
    now = " and ".join(map(reprlib.repr, values)) or "none"
    text = f"had the {trained.name} {reprlib.repr(trained.value)}, and now has {now}"
    if len(values) == 1 and isinstance(values[0], list) and isinstance(trained.value, list):
        pairs = itertools.zip_longest(trained.value, values[0], fillvalue=object())
        text += f", which differs at index {next(i for i, (a, b) in enumerate(pairs) if a != b)}"
    return text
