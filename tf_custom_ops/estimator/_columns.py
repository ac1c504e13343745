"""Compares an estimator's feature columns with those that a checkpoint was trained on.

Trees know their features only by position, so other columns give wrong results and no error. The
training graph beside a checkpoint has each column's ops under `transform_features/<column>/`, and
those hold its vocabulary, boundaries and sizes. `record` adds the settings that no op holds.
"""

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

from tf_custom_ops._base import files
from tf_custom_ops._graphs import Body

# The two generations of feature columns share no base class.
Column: TypeAlias = Any

_BOUNDARIES = "boundaries"
_CATEGORIES = "number of categories"
_DEFAULT_ID = "default_value"
_HASH_BUCKETS = "number of hash buckets"
_VOCABULARY = "vocabulary"
_VOCABULARY_SIZE = "vocabulary size"
_PREDICT = "BoostedTreesTrainingPredict"
_SCOPE = re.compile(r"(?:^|/)transform_features(?:_\d+)?/([^/]+)/")
# A constant with a JSON list of [name, value]. Another format needs another name.
_RECORD = "tfco_settings_v1"
# For an op, the setting that it holds, and in which attribute or input.
_IN_ATTRIBUTES = {
    "Bucketize": (_BOUNDARIES, "boundaries"),
    "InitializeTableFromTextFileV2": (_VOCABULARY_SIZE, "vocab_size"),
    "SparseCross": (_HASH_BUCKETS, "num_buckets"),
    "StringToHashBucketFast": (_HASH_BUCKETS, "num_buckets"),
}
_IN_INPUTS = {
    "InitializeTableV2": (_VOCABULARY, 1),
    "LookupTableFindV2": (_DEFAULT_ID, 2),
    "LookupTableImportV2": (_VOCABULARY, 1),
    "OneHot": (_CATEGORIES, 1),
}


class _Setting(NamedTuple):
    name: str
    value: object


@dataclasses.dataclass
class _TrainedColumn:
    """`from_ops` may lack the settings of a part that is shared with another column."""

    from_ops: list[_Setting] = dataclasses.field(default_factory=list)
    recorded: list[_Setting] = dataclasses.field(default_factory=list)


def check(columns: Sequence[Column], checkpoint: str) -> None:
    """Raises ValueError if `checkpoint`, or the graph beside it, shows other (sorted) columns."""
    if difference := next(_differences(columns, checkpoint), None):
        raise ValueError(
            f"feature_columns are not those that {checkpoint} was trained on: {difference}. "
            "Give the columns of that training, or train in a new model_dir."
        )


def record(columns: Sequence[Column]) -> None:
    """Adds a constant for each of the sorted columns to the default graph."""
    for scope, column in _by_scope(columns).items():
        with tf.compat.v1.name_scope(f"columns/transform_features/{scope}/"):
            tf.constant(json.dumps(list(_not_held_by_ops(column))), name=_RECORD)


def _by_scope(columns: Sequence[Column]) -> dict[str, Column]:
    """Returns sorted columns by the name that TensorFlow gives to the scope of their ops."""
    unique_name = tf.Graph().unique_name
    return {unique_name(re.sub(r"[^A-Za-z0-9_.-]", "_", x.name)): x for x in columns}


def _parts(column: Column) -> Iterator[Column]:
    """Yields the column and those that it is made from."""
    yield column
    inner = [getattr(column, name, None) for name in ("categorical_column", "source_column")]
    for part in [*inner, *getattr(column, "keys", ())]:
        if part is not None and not isinstance(part, str):
            yield from _parts(part)


def _held_by_ops(column: Column) -> Iterator[_Setting]:
    """Yields the settings that can be read from the column's ops in any training graph."""
    if categories := getattr(column, "categorical_column", None):
        yield _Setting(_CATEGORIES, categories._num_buckets)
    for part in _parts(column):
        if hasattr(part, "boundaries"):
            yield _Setting(_BOUNDARIES, _to_python(np.array(part.boundaries, np.float32)))
        if hasattr(part, "vocabulary_list"):
            words = np.array(part.vocabulary_list, object if part.dtype == tf.string else np.int64)
            yield _Setting(_VOCABULARY, _to_python(words))
        if hasattr(part, "vocabulary_file"):
            yield _Setting(_VOCABULARY_SIZE, part.vocabulary_size)
        if hasattr(part, "num_oov_buckets"):
            yield _Setting(_DEFAULT_ID, part.default_value)
        for size in ("hash_bucket_size", "num_oov_buckets"):
            if getattr(part, size, 0):
                yield _Setting(_HASH_BUCKETS, getattr(part, size))


def _not_held_by_ops(column: Column) -> Iterator[_Setting]:
    """Yields the other settings. Folders store them, so their names and values must not change.

    The value is None for the words of a file that is gone.
    """
    yield _Setting("name", column.name)
    for part in _parts(column):
        if hasattr(part, "shape"):
            yield _Setting("number of values", int(np.prod(part.shape)))
        if hasattr(part, "num_oov_buckets"):
            yield _Setting("num_oov_buckets", int(part.num_oov_buckets))
        if hasattr(part, "vocabulary_file") and not getattr(part, "file_format", None):
            yield _Setting("vocabulary file's SHA-256", _digest_of_words(part))


def _digest_of_words(column: Column) -> str | None:
    if not tf.io.gfile.exists(column.vocabulary_file):
        return None
    lines = files.read(column.vocabulary_file).splitlines()[: column.vocabulary_size]
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


def _to_python(array: np.ndarray) -> object:
    """Returns Python values that can be compared and printed. NaN becomes None."""
    values = [
        x.decode(errors="surrogateescape") if isinstance(x, bytes) else x
        for x in array.reshape(-1).tolist()
    ]
    return [x if x == x else None for x in values] if array.ndim else values[0]


def _read_trained(checkpoint: str) -> tuple[dict[str, _TrainedColumn], int | None]:
    """Returns the columns by scope and the number of features, if the folder has a training graph.

    Without `record`, a column that made no op is absent: one that passed its input on unchanged,
    or had been computed as a part of another.
    """
    graph = _read_graph(checkpoint)
    position = next((i for i, node in enumerate(graph.node) if node.op == _PREDICT), None)
    if position is None:
        return {}, None
    columns: dict[str, _TrainedColumn] = collections.defaultdict(_TrainedColumn)
    # The weight column comes after the trees, and is no feature.
    for body in _with_branches(Body(graph.node[:position]), graph):
        for name, node in body.nodes.items():
            if not (scope := _SCOPE.search(name)):
                continue
            column = columns[scope[1]]
            if name.endswith(f"/{_RECORD}"):
                column.recorded = [_Setting(*pair) for pair in json.loads(body.strings(name)[0])]
            column.from_ops += _settings_in(node, body)
    return dict(columns), graph.node[position].attr["num_bucketized_features"].i


def _read_graph(checkpoint: str) -> GraphDef:
    """Returns an empty graph if the folder holds none that parses. A checkpoint needs none."""
    if tf.io.gfile.exists(path := f"{checkpoint}.meta"):
        with contextlib.suppress(message.DecodeError):
            return MetaGraphDef.FromString(files.read(path)).graph_def
    if tf.io.gfile.exists(path := os.path.join(os.path.dirname(checkpoint), "graph.pbtxt")):
        with contextlib.suppress(text_format.ParseError, UnicodeError):
            return text_format.Parse(files.read(path), GraphDef(), allow_unknown_field=True)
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


def _settings_in(node: NodeDef, body: Body) -> Iterator[_Setting]:
    if node.op in _IN_ATTRIBUTES:
        name, key = _IN_ATTRIBUTES[node.op]
        value = node.attr[key]
        yield _Setting(name, _to_python(np.array(value.list.f)) if value.list.f else value.i)
    elif node.op in _IN_INPUTS:
        name, index = _IN_INPUTS[node.op]
        constant = body.constant(body.origin(node.input[index], through=("Cast",)))
        if constant is not None:
            yield _Setting(name, _to_python(constant))


def _differences(columns: Sequence[Column], checkpoint: str) -> Iterator[str]:
    (trained, features), given = _read_trained(checkpoint), _by_scope(columns)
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
    if features is not None:
        yield from _other_count("features", features, columns, unlisted)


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
        for part in _parts(column)
    )


def _changes(column: Column, trained: _TrainedColumn) -> Iterator[str]:
    from_ops = trained.from_ops
    if _runs_user_code(column):
        # The user's code may make any op, so only a bucketized column's last Bucketize counts.
        searches = [x for x in from_ops if x.name == _BOUNDARIES]
        from_ops = searches[-1:] if hasattr(column, "boundaries") else []
    given = [*_held_by_ops(column), *_not_held_by_ops(column)]
    for setting in [*from_ops, *trained.recorded]:
        values = [x.value for x in given if x.name == setting.name]
        if setting.value not in values and None not in (setting.value, *values):
            yield f"the column {column.name!r} {_describe_change(setting, values)}"


def _describe_change(trained: _Setting, values: list[object]) -> str:
    now = " and ".join(map(reprlib.repr, values)) or "none"
    text = f"had the {trained.name} {reprlib.repr(trained.value)}, and now has {now}"
    if len(values) == 1 and isinstance(values[0], list) and isinstance(trained.value, list):
        pairs = itertools.zip_longest(trained.value, values[0], fillvalue=object())
        text += f", which differs at index {next(i for i, (a, b) in enumerate(pairs) if a != b)}"
    return text
