"""The analyzer of `GroupStatistics`: statistics by key, of all rows, and out of fold."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Moments
from tf_custom_ops._groups import (
    Correlation,
    Count,
    Input,
    Mean,
    Part,
    Plan,
    Request,
    Role,
    Statistic,
    Sum,
    Variance,
)
from tf_custom_ops._tables import WHOLE, Array, ColumnType, Name, conversions
from tf_custom_ops.layers import _keys
from tf_custom_ops.layers._inputs import InputTypes
from tf_custom_ops.layers._state import Layout, State

Smoothing = float | Literal["auto"]
Mergeable = TypeVar("Mergeable")

_FOLD = "(the fold)"
# The statistics that can be computed from the count, mean and variance of several folds.
_MERGEABLE = (Count, Sum, Mean, Variance)


@dataclasses.dataclass(frozen=True)
class Options:
    """The checked arguments of `GroupStatistics`."""

    statistics: Mapping[str, Statistic]
    smoothing: Smoothing
    fill_missing: bool
    folds: int | None
    fold_by: tuple[Name, ...]

    @property
    def value_columns(self) -> list[Name]:
        return [use.input.name for use in Plan([], self.statistics).uses]


def result_shape(statistic: Statistic) -> tuple[int, ...]:
    """Returns the shape of its result for a column of scalars."""
    return tuple(size for size in statistic._requests()[0].shape if size is not None)


def layout_of(shapes: Mapping[str, tuple[int, ...]], **facts: object) -> Layout:
    """Returns a layout with a column for each statistic, given the shape of one input value."""
    widths: dict[Name, int | None] = {n: math.prod(s) if s else None for n, s in shapes.items()}
    matrices = {name: list(shape) for name, shape in shapes.items() if len(shape) > 1}
    return Layout(widths, {"shapes": matrices, **facts})


class _Estimate(NamedTuple):
    """A statistic of some groups. Weight and variance are None unless something needs them."""

    value: np.ndarray
    weight: np.ndarray | None = None
    variance: np.ndarray | None = None


@dataclasses.dataclass(eq=False)
class _WithKernels(Statistic):
    """Returns a statistic's result, and then those of other kernels over the same values."""

    statistic: Statistic
    kernels: Sequence[str]

    def _requests(self) -> list[Request]:
        [own] = self.statistic._requests()
        inputs: dict[Role, Input] = {
            role: each for role, each in own.inputs.items() if role != "partner"
        }
        if isinstance(self.statistic, Correlation):
            inputs["value"] = Input(_pairs_of(self.statistic))
        others = [Request(name, inputs, [0] if name == "variance" else []) for name in self.kernels]
        return [own, *others]

    def _finish(
        self, results: Sequence[Array], types: Mapping[Role, ColumnType]
    ) -> list[np.ndarray]:
        floats = [np.asarray(array.values, np.float64) for array in results]
        return [
            values if array.missing is None else np.where(array.missing, np.nan, values)
            for values, array in zip(floats, results, strict=True)
        ]


class GroupAnalyzer:
    """Accumulates the statistics in up to five aggregations.

    - "by key" and "overall" group all rows.
    - "by fold" groups by key and fold. `_MERGEABLE` statistics are merged from it, out of fold.
    - "others", by key and fold, and "all others", by fold alone, serve the remaining statistics.
      Each row is added to every fold but its own.
    """

    def __init__(self, options: Options, key_options: _keys.KeyOptions, resumable: bool) -> None:
        self._options, self._key_options = options, key_options
        self._needs_float64: set[Name] = set()
        self._input_types, self._empty_is_key = InputTypes(), False
        by_key, overall, by_fold, of_others = {}, {}, {}, {}
        for name, statistic in options.statistics.items():
            is_mean, label = isinstance(statistic, Mean), _label(name)
            kernels = ["count"] if not statistic._is_total or key_options.min_count > 1 else []
            kernels += ["variance"] if is_mean and options.smoothing == "auto" else []
            by_key[label] = _WithKernels(statistic, kernels)
            if not (statistic._is_total or is_mean):  # A mean follows from those of the groups.
                overall[label] = _WithKernels(statistic, [])
            if not isinstance(statistic, _MERGEABLE):
                of_others[label], by_fold[label] = by_key[label], _WithKernels(Count(), [])
                continue
            is_count = isinstance(statistic, Count)
            by_fold[label] = _WithKernels(
                statistic, [] if is_count else ["count", "mean", "variance"]
            )
        self._groups = {"by key": _keys.new_groups(key_options.by, by_key, resumable)}
        if overall:
            self._groups["overall"] = _keys.new_groups([], overall, resumable)
        if options.folds:
            self._groups["by fold"] = _keys.new_groups([*key_options.by, _FOLD], by_fold, resumable)
        if options.folds and of_others:
            self._groups["others"] = _keys.new_groups(
                [*key_options.by, _FOLD], of_others, resumable
            )
            self._groups["all others"] = _keys.new_groups([_FOLD], of_others, resumable)

    def columns(self, table: _tables.Table) -> list[Name]:
        by, fold_by = self._key_options.by, self._options.fold_by
        if not table.names and len(by) == 1 and not self._options.value_columns and not fold_by:
            return [WHOLE]
        table.require(by, "by")
        table.require(fold_by, "fold_by")
        for use in Plan([], self._options.statistics).uses:
            table.require([use.input.name], use.user)
        return [*by, *fold_by, *self._options.value_columns]

    def update(self, batch: _tables.Batch) -> None:
        if not batch.num_rows:
            return
        by, options = self._key_options.by, self._options
        if WHOLE in batch.columns:
            batch = dataclasses.replace(batch, columns={by[0]: batch.columns[WHOLE]})
        columns = {
            name: batch.columns[name].without_unit_axis() for name in self._options.value_columns
        }
        columns |= _keys.key_columns(batch, self._key_options, self._empty_is_key)
        for statistic in options.statistics.values():
            if isinstance(statistic, Correlation):
                columns[_pairs_of(statistic)] = _paired(columns[statistic.x], columns[statistic.y])
        if options.folds:
            folds = fold_of(
                [read_fold_column(batch.columns[name]) for name in options.fold_by], options.folds
            )
            columns[_FOLD] = _tables.Column(folds, f"fold_by={list(options.fold_by)}")
        needs_float64 = {n for n in options.fold_by if _changes_as_float32(batch.columns[n])}
        prepared = dataclasses.replace(batch, columns=columns)
        prepared.require_equal_lengths(columns)  # Before any aggregation counts the batch.
        for name, groups in self._groups.items():
            if not name.endswith("others"):
                groups.add(prepared)
                continue
            for shift in range(1, options.folds or 0):
                other = _tables.Column((folds + shift) % options.folds, columns[_FOLD].label)
                groups.add(dataclasses.replace(batch, columns=columns | {_FOLD: other}))
        self._needs_float64 |= needs_float64
        self._input_types.update(batch, [*by, *options.fold_by])

    def merge(self, other: GroupAnalyzer) -> None:
        self._needs_float64 |= other._needs_float64
        self._input_types.merge(other._input_types)
        for name, groups in self._groups.items():
            groups.merge(other._groups[name])

    def compact(self, *, keep_exact: bool = False) -> None:
        for groups in self._groups.values():
            groups.compact(keep_exact=keep_exact)

    def save(self) -> list[bytes]:
        parts = (groups.whole() for groups in self._groups.values())
        return [part.to_bytes() for part in parts if part is not None]

    def restore(self, layout: Layout, saved: Sequence[bytes]) -> None:
        self._needs_float64 = set(layout.facts.get("needs_float64", ()))
        self._input_types = InputTypes(layout.facts)
        self._empty_is_key = layout.facts.get("empty_is_key", False)
        for groups, part in zip(self._groups.values(), saved, strict=True):
            groups.merge(Part.from_bytes(part))

    def finish(self) -> State:
        """The array "statistics" has a row for an unseen key, and then one for each key."""
        if self._groups["by key"].is_empty:
            raise ValueError("data holds no values to adapt to: it is empty")
        key_arrays, results = self._groups["by key"].results()
        keys = _keys.learn(key_arrays, self._key_options)
        overall = self._groups["overall"].results().statistics if "overall" in self._groups else {}
        shapes, columns = {}, []
        for name, statistic in self._options.statistics.items():
            own = _Estimate(*results[_label(name)])
            if not statistic._is_total and not np.any(own.weight):
                used = self._groups["by key"].plan.requests[_label(name)][0].inputs["value"].name
                raise ValueError(f"{name} has no values to adapt to in {used!r}")
            of_all_rows = _Estimate(*overall.get(_label(name), [np.zeros_like(own.value[:1])]))
            if isinstance(statistic, Mean):
                assert own.weight is not None
                variance = 0 * own.weight if own.variance is None else own.variance
                pooled = _pooled(Moments(own.weight, own.value, variance))
                of_all_rows = _estimate(statistic, pooled)
            column = self._rows_of(statistic, own, of_all_rows)[np.append(True, keys.is_kept)]
            shapes[name] = column.shape[1 : column.ndim - len(result_shape(statistic))]
            columns.append(column.reshape(len(column), math.prod(column.shape[1:])))
        arrays = {"statistics": np.hstack(columns)}
        if self._options.folds:
            arrays["fold_statistics"] = self._finish_folds(keys)
        needs_float64 = sorted(self._needs_float64, key=repr)
        layout = layout_of(
            shapes, needs_float64=needs_float64, **keys.facts, **self._input_types.facts()
        )
        return State(layout, arrays, {}, keys.texts)

    def _finish_folds(self, keys: _keys.LearnedKeys) -> np.ndarray:
        """Returns a table like that of all rows for each fold, learned from the other folds."""
        places, results = self._results_by_fold("by fold")
        if places[0].min() == places[0].max():
            raise ValueError(
                f"fold_by={list(self._options.fold_by)} puts every row in one fold: "
                "name columns that tell the rows apart"
            )

        def by_fold_and_key(part: np.ndarray, places: tuple[np.ndarray, ...]) -> np.ndarray:
            table = np.zeros([self._options.folds or 0, len(keys.is_kept), *part.shape[1:]])
            table[places] = part
            return table

        if "others" in self._groups:
            other_places, of_others = self._results_by_fold("others")
            of_all_others = self._groups["all others"].results().statistics
        columns = []
        for name, statistic in self._options.statistics.items():
            label, tables = _label(name), []
            if isinstance(statistic, _MERGEABLE):
                value, *moments = results[label]
                weight, mean, variance = moments or (value, 0 * value, 0 * value)
                parts = [by_fold_and_key(part, places) for part in (weight, mean, variance)]
                folds = list(map(Moments._make, zip(*parts, strict=True)))
                zeros = np.zeros_like(folds[0].weights)
                others = _out_of_fold(folds, Moments.merged, Moments(zeros, zeros, zeros))
                with np.errstate(invalid="ignore"):  # Of infinite values.
                    totals = _out_of_fold(list(by_fold_and_key(value, places)), np.add, zeros)
                for each, total in zip(others, totals, strict=True):
                    own = _estimate(statistic, each, total)
                    overall = _estimate(statistic, _pooled(each))
                    tables.append(self._rows_of(statistic, own, overall))
            else:
                by_fold = (by_fold_and_key(part, other_places) for part in of_others[label])
                for value, *estimate in zip(of_all_others[label][0], *by_fold, strict=True):
                    tables.append(
                        self._rows_of(statistic, _Estimate(*estimate), _Estimate(value[None]))
                    )
            table = np.stack(tables)[:, np.append(True, keys.is_kept)]
            columns.append(table.reshape(*table.shape[:2], math.prod(table.shape[2:])))
        return np.concatenate(columns, axis=2)

    def _results_by_fold(
        self, grouping: str
    ) -> tuple[tuple[np.ndarray, np.ndarray], dict[str, list[np.ndarray]]]:
        """Returns the fold and the key's number of each group, and the statistics."""
        key_arrays, results = self._groups[grouping].results()
        folds = np.asarray(key_arrays.pop(_FOLD).values)
        # The groups come in the order of their keys, as those without folds did.
        texts = _keys.text_of_arrays(list(key_arrays.values()))
        return (folds, np.append(0, np.cumsum((texts[1:] != texts[:-1]).numpy()))), results

    def _rows_of(self, statistic: Statistic, own: _Estimate, overall: _Estimate) -> np.ndarray:
        """Returns a row for an unseen key, and one for each group."""
        unseen = np.zeros_like(overall.value) if statistic._is_total else overall.value
        values = own.value
        if isinstance(statistic, Mean) and self._options.smoothing:
            values = _smoothed(own, overall, self._options.smoothing)
        if own.weight is not None:
            weight = own.weight.reshape(own.weight.shape + (1,) * (values.ndim - own.weight.ndim))
            values = np.where(self._key_options.is_enough(weight), values, unseen)
        if self._options.fill_missing:
            values = np.where(np.isnan(values), unseen, values)
        return np.concatenate([unseen, values])


def _pooled(moments: Moments) -> Moments:
    """Returns the moments of all groups together, as those of one group."""
    return Moments(*(part[None] for part in moments.pooled()))


@np.errstate(invalid="ignore", divide="ignore")
def _estimate(statistic: Statistic, moments: Moments, total: np.ndarray | None = None) -> _Estimate:
    """Derives a `_MERGEABLE` statistic from moments. A count or a sum is `total`, by default 0."""
    weight = moments.weights
    mean, variance = (np.where(weight > 0, part, np.nan) for part in moments[1:])
    if isinstance(statistic, Variance):
        ddof = statistic.ddof
        value = np.where(weight > ddof, variance * (weight / (weight - ddof)), np.nan)
    elif statistic._is_total:
        value = np.zeros_like(mean) if total is None else total
    else:
        value = mean
    return _Estimate(value, weight, variance)


def _smoothed(own: _Estimate, overall: _Estimate, smoothing: Smoothing) -> np.ndarray:
    """Adds `smoothing` rows at the overall mean. "auto" is a key's variance over that of all."""
    assert own.weight is not None
    with np.errstate(invalid="ignore", divide="ignore"):  # Of no values, or infinite ones.
        if isinstance(smoothing, str):
            assert own.variance is not None and overall.variance is not None
            rows = own.variance / overall.variance
        else:
            rows = np.array(smoothing)
        smoothed = own.value + (overall.value - own.value) * (rows / (own.weight + rows))
    keeps_overall = (own.value == overall.value) | np.isnan(rows)
    return np.where(keeps_overall, overall.value, smoothed)


def _label(name: str) -> str:
    """Returns a name for `Groups`, which refuses a statistic that is named like a key."""
    return f"statistics[{name!r}]"


def _pairs_of(statistic: Correlation) -> str:
    """Returns the name of the column that `_paired` makes."""
    return f"{statistic.x} beside {statistic.y}"


def _paired(x: _tables.Column, y: _tables.Column) -> _tables.Column:
    """Returns `x` with a null wherever `y` has one, for counting the pairs."""
    nulls = y.read(conversions.as_numbers).null_mask()
    return _tables.Column(x.array.with_missing_rows(nulls), x.label)


# Folds.


def read_fold_column(column: _tables.Column) -> tf.Tensor:
    """Returns a tensor for `fold_of`. A null becomes the empty string, as it does in a dataset."""
    if column.tensor is not None:
        return column.tensor
    array = _exact(column)
    if array.is_text or array.values.dtype.kind in "biu":
        keys = _tables.Column(array, column.label).keys()
        text = _keys.as_text(_tables.Keys(keys.values))
        return text if keys.missing is None else tf.where(keys.missing, "", text)
    return column.numbers()


def fold_of(columns: Sequence[tf.Tensor], folds: int) -> tf.Tensor:
    """Returns each row's fold, as int64. Equal numbers hash alike, whatever their dtype."""
    texts = []
    for column in columns:
        text = _as_text(column)
        if text.shape.rank not in (0, 1):
            text = tf.strings.reduce_join(text, list(range(1, text.shape.rank)), separator=",")
        texts.append(text)
    return tf.strings.to_hash_bucket_fast(_keys.joined(texts), folds)


def _changes_as_float32(column: _tables.Column) -> bool:
    """Whether rounding it, as Keras does, would move rows to other folds."""
    array = _exact(column)
    if array.is_text or array.values.dtype == np.float32:
        return False
    large = np.asarray(array.values, np.float64)[... if array.missing is None else ~array.missing]
    large = large[np.abs(large) > 2**24]
    return bool(np.any((large.astype(np.float32) != large) & (large == np.trunc(large))))


def _exact(column: _tables.Column) -> _tables.Array:
    """Returns the column's array, with times and whole decimals as integers and not floats."""
    array = column.array
    if array.is_time:
        return column.read(_tables.conversions.as_values)
    if array.values.dtype == object and not array.is_text:
        with contextlib.suppress(TypeError):
            return column.read(_tables.conversions.as_keys)
    return array


def _as_text(column: tf.Tensor) -> tf.Tensor:
    if not column.dtype.is_floating:
        return _keys.as_text(_tables.Keys(column))
    # A fraction counts as the float32 nearest to it, which is all that most models are given.
    exact = tf.cast(column, tf.float64)
    rounded = tf.cast(column, tf.float32)
    number = tf.where(tf.equal(exact, tf.floor(exact)), exact, tf.cast(rounded, tf.float64))
    is_integer = tf.equal(number, tf.floor(number)) & (tf.abs(number) < 2.0**63)
    integers = tf.cast(tf.where(is_integer, number, tf.zeros_like(number)), tf.int64)
    bits = "f" + tf.strings.as_string(tf.bitcast(rounded, tf.int32))
    text = tf.where(is_integer, tf.strings.as_string(integers), bits)
    return tf.where(tf.math.is_nan(exact), "", text)


def _out_of_fold(
    folds: Sequence[Mergeable], merge: Callable[[Mergeable, Mergeable], Mergeable], empty: Mergeable
) -> list[Mergeable]:
    """Returns for each fold the merge of all others, in linear time.

    Subtracting a fold from the total would leak its labels through the rounding errors.
    """
    before = itertools.accumulate(folds[:-1], merge, initial=empty)
    after = list(itertools.accumulate(folds[:0:-1], merge, initial=empty))
    return list(map(merge, before, reversed(after)))
