"""Compares an estimator's columns with those that a checkpoint was trained on.

Trees know their features only by position, so other columns give wrong results and no error.
"""

import itertools
import re
import reprlib
from collections.abc import Iterator, Sequence

import tensorflow as tf
from tensorflow_estimator.python.estimator.canned import boosted_trees

from tf_custom_ops.estimator import _settings, _trained_columns
from tf_custom_ops.estimator._settings import Column, Setting
from tf_custom_ops.estimator._trained_columns import TrainedColumn


def check(columns: Sequence[Column], checkpoint: str) -> None:
    """Raises ValueError if `checkpoint`, or the graph beside it, shows other (sorted) columns."""
    if difference := next(_differences(columns, checkpoint), None):
        raise ValueError(
            f"feature_columns are not those that {checkpoint} was trained on: {difference}. "
            "Give the columns of that training, or train in a new model_dir."
        )


def _differences(columns: Sequence[Column], checkpoint: str) -> Iterator[str]:
    graph = _trained_columns.read(checkpoint)
    trained, given = graph.columns if graph else {}, _settings.by_scope(columns)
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
        for part in _settings.parts(column)
    )


def _changes(column: Column, trained: TrainedColumn) -> Iterator[str]:
    from_ops = trained.from_ops
    if _runs_user_code(column):
        # Such code may make any op. A bucketized column makes its own after that.
        searches = [x for x in from_ops if x.name == _settings.BOUNDARIES]
        from_ops = searches[-1:] if hasattr(column, "boundaries") else []
    given = [*_settings.held_by_ops(column), *_settings.not_held_by_ops(column)]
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
