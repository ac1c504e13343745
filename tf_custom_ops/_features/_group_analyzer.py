"""Gathers statistics for each key, for all rows, and for each fold."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_custom_ops import _tables
from tf_custom_ops._base import Untyped
from tf_custom_ops._features import _folds, _keys
from tf_custom_ops._features._feature import Keying, Learned
from tf_custom_ops._features._folds import Sums
from tf_custom_ops._features._group_options import Options, Smoothing, layout_of, shape_of
from tf_custom_ops._features._input_types import InputTypes
from tf_custom_ops._features._layout import Layout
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

_FOLD = "(the fold)"
# For these, what the other folds gave follows from the `Sums` of each fold. For any other
# statistic, a row is added to each fold but its own.
_FROM_SUMS = (Count, Sum, Mean, Variance)


class _Estimate(NamedTuple):
    """A statistic of some groups. Weight and variance are None unless something needs them."""

    value: np.ndarray
    weight: np.ndarray | None = None
    variance: np.ndarray | None = None


@dataclasses.dataclass(eq=False)
class _WithKernels(Statistic):
    """A statistic and, after it, more kernels over the same values."""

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
        floats = [np.asarray(cells.values, np.float64) for cells in results]
        return [
            values if cells.missing is None else np.where(cells.missing, np.nan, values)
            for values, cells in zip(floats, results, strict=True)
        ]


class GroupAnalyzer:
    def __init__(self, options: Options, keying: Keying, resumable: bool) -> None:
        self._options, self._keying = options, keying
        self._needs_float64: set[Name] = set()
        self._inputs, self._empty_is_key = InputTypes(), False
        by_key, overall, by_fold, of_others = {}, {}, {}, {}
        for name, statistic in options.statistics.items():
            is_mean, label = isinstance(statistic, Mean), _label(name)
            kernels = ["count"] if not statistic._is_total or keying.min_count > 1 else []
            kernels += ["variance"] if is_mean and options.smoothing == "auto" else []
            by_key[label] = _WithKernels(statistic, kernels)
            if not (statistic._is_total or is_mean):  # A mean follows from those of the groups.
                overall[label] = _WithKernels(statistic, [])
            if not isinstance(statistic, _FROM_SUMS):
                of_others[label], by_fold[label] = by_key[label], _WithKernels(Count(), [])
                continue
            is_count = isinstance(statistic, Count)
            by_fold[label] = _WithKernels(
                statistic, [] if is_count else ["count", "mean", "variance"]
            )
        self._groups = {"by key": _keys.new_groups(keying.by, by_key, resumable)}
        if overall:
            self._groups["overall"] = _keys.new_groups([], overall, resumable)
        if options.folds:
            self._groups["by fold"] = _keys.new_groups([*keying.by, _FOLD], by_fold, resumable)
        if options.folds and of_others:
            self._groups["others"] = _keys.new_groups([*keying.by, _FOLD], of_others, resumable)
            self._groups["all others"] = _keys.new_groups([_FOLD], of_others, resumable)

    def __setstate__(self, state: dict[str, Untyped]) -> None:
        if "_inputs" in state:
            vars(self).update(state)
            return
        # An accumulator of format 3, whose plans read their columns in other ways.
        GroupAnalyzer.__init__(self, state["_options"], state["_keying"], resumable=False)
        self._needs_float64, self._empty_is_key = state["_needs_float64"], True
        for name, groups in state["_groups"].items():
            if (part := groups.whole()) is not None:
                self._groups[name].merge(part)

    def columns(self, table: _tables.Table) -> list[Name]:
        by, fold_by = self._keying.by, self._options.fold_by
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
        by, options = self._keying.by, self._options
        if WHOLE in batch.columns:
            batch = dataclasses.replace(batch, columns={by[0]: batch.columns[WHOLE]})
        columns = {
            name: batch.columns[name].without_unit_axis() for name in self._options.value_columns
        }
        columns |= _keys.key_columns(batch, self._keying, self._empty_is_key)
        for statistic in options.statistics.values():
            if isinstance(statistic, Correlation):
                columns[_pairs_of(statistic)] = _paired(columns[statistic.x], columns[statistic.y])
        if options.folds:
            parts = {name: batch.columns[name] for name in options.fold_by}
            self._needs_float64 |= {n for n in parts if _folds.changes_as_float32(parts[n])}
            folds = _folds.fold_of(list(map(_folds.read, parts.values())), options.folds)
            columns[_FOLD] = _tables.Column(folds, f"fold_by={list(options.fold_by)}")
        for name, groups in self._groups.items():
            if not name.endswith("others"):
                groups.add(dataclasses.replace(batch, columns=columns))
                continue
            for shift in range(1, options.folds or 0):
                other = _tables.Column((folds + shift) % options.folds, columns[_FOLD].label)
                groups.add(dataclasses.replace(batch, columns=columns | {_FOLD: other}))
        self._inputs.update(batch, [*by, *options.fold_by])

    def merge(self, other: GroupAnalyzer) -> None:
        self._needs_float64 |= other._needs_float64
        self._inputs.merge(other._inputs)
        for name, groups in self._groups.items():
            groups.merge(other._groups[name])

    def compact(self, *, keep_exact: bool = False) -> None:
        for groups in self._groups.values():
            groups.compact(keep_exact=keep_exact)

    def save(self) -> list[bytes]:
        parts = (groups.whole() for groups in self._groups.values())
        return [part.to_bytes() for part in parts if part is not None]

    def restore(self, layout: Layout, state: Sequence[bytes]) -> None:
        self._needs_float64 = set(layout.facts.get("needs_float64", ()))
        self._inputs = InputTypes(layout.facts)
        self._empty_is_key = layout.facts.get("empty_is_key", False)
        for groups, part in zip(self._groups.values(), state, strict=True):
            groups.merge(Part.from_bytes(part))

    def finish(self) -> Learned:
        """The statistics lie side by side, in a row for an unseen key and one for each key."""
        if self._groups["by key"].is_empty:
            raise ValueError("data holds no values to adapt to: it is empty")
        key_cells, results = self._groups["by key"].results()
        keys = _keys.learn(key_cells, self._keying)
        overall = self._groups["overall"].results().statistics if "overall" in self._groups else {}
        shapes, columns = {}, []
        for name, statistic in self._options.statistics.items():
            own = _Estimate(*results[_label(name)])
            if not statistic._is_total and not np.any(own.weight):
                used = self._groups["by key"].plan.requests[_label(name)][0].inputs["value"].name
                raise ValueError(f"{name} has no values to adapt to in {used!r}")
            of_all_rows = _Estimate(*overall.get(_label(name), [np.zeros_like(own.value[:1])]))
            if isinstance(statistic, Mean):
                of_all_rows = _estimate(statistic, _sums_of_means(own).combined(0))
            column = self._rows_of(statistic, own, of_all_rows)[np.append(True, keys.is_kept)]
            shapes[name] = column.shape[1 : column.ndim - len(shape_of(statistic))]
            columns.append(column.reshape(len(column), math.prod(column.shape[1:])))
        arrays = keys.arrays | {"statistics": np.hstack(columns)}
        if self._options.folds:
            arrays["fold_statistics"] = self._finish_folds(keys)
        needs_float64 = sorted(self._needs_float64, key=repr)
        layout = layout_of(
            shapes, needs_float64=needs_float64, **keys.facts, **self._inputs.facts()
        )
        return Learned(layout, arrays, {})

    def _finish_folds(self, keys: _keys.LearnedKeys) -> np.ndarray:
        """Returns a table like that of all rows for each fold, learned from the other folds."""
        places, results = self._results_by_fold("by fold")
        if places[0].min() == places[0].max():
            raise ValueError(
                f"fold_by={list(self._options.fold_by)} puts every row in one fold: "
                "name columns that tell the rows apart"
            )

        def spread_out(part: np.ndarray, places: tuple[np.ndarray, ...]) -> np.ndarray:
            table = np.zeros([self._options.folds or 0, len(keys.is_kept), *part.shape[1:]])
            table[places] = part
            return table

        if "others" in self._groups:
            other_places, of_others = self._results_by_fold("others")
            of_all_others = self._groups["all others"].results().statistics
        columns = []
        for name, statistic in self._options.statistics.items():
            label, tables = _label(name), []
            if isinstance(statistic, _FROM_SUMS):
                value, *moments = results[label]
                weight, mean, variance = moments or (value, 0 * value, 0 * value)
                parts = (weight, value, mean, variance * weight)
                others = Sums(*(spread_out(part, places) for part in parts)).without_each_fold()
                for sums in map(Sums._make, zip(*others, strict=True)):
                    own, overall = (_estimate(statistic, each) for each in (sums, sums.combined(0)))
                    tables.append(self._rows_of(statistic, own, overall))
            else:
                by_fold = (spread_out(part, other_places) for part in of_others[label])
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
        key_cells, results = self._groups[grouping].results()
        folds = np.asarray(key_cells.pop(_FOLD).values)
        # The groups come in the order of their keys, as those without folds did.
        texts = _keys.text_of_cells(list(key_cells.values()))
        return (folds, np.append(0, np.cumsum((texts[1:] != texts[:-1]).numpy()))), results

    def _rows_of(self, statistic: Statistic, own: _Estimate, overall: _Estimate) -> np.ndarray:
        """Returns a row for an unseen key, and one for each group."""
        unseen = np.zeros_like(overall.value) if statistic._is_total else overall.value
        values = own.value
        if isinstance(statistic, Mean) and self._options.smoothing:
            values = _smoothed(own, overall, self._options.smoothing)
        if own.weight is not None:
            weight = own.weight.reshape(own.weight.shape + (1,) * (values.ndim - own.weight.ndim))
            values = np.where(self._keying.is_enough(weight), values, unseen)
        if self._options.fill_missing:
            values = np.where(np.isnan(values), unseen, values)
        return np.concatenate([unseen, values])


def _sums_of_means(means: _Estimate) -> Sums:
    assert means.weight is not None
    squares = 0 * means.weight if means.variance is None else means.variance * means.weight
    return Sums(means.weight, 0 * means.weight, means.value, squares)


def _estimate(statistic: Statistic, sums: Sums) -> _Estimate:
    weight, total, mean, squares = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        if isinstance(statistic, Variance):
            value = np.where(weight > statistic.ddof, squares / (weight - statistic.ddof), np.nan)
        else:
            value = total if statistic._is_total else np.where(weight > 0, mean, np.nan)
        return _Estimate(value, weight, squares / weight)


def _smoothed(own: _Estimate, overall: _Estimate, smoothing: Smoothing) -> np.ndarray:
    """Adds rows of the overall mean. "auto" adds a key's variance over that of all rows."""
    assert own.weight is not None
    with np.errstate(invalid="ignore", divide="ignore"):  # Of no values, or infinite ones.
        if isinstance(smoothing, str):
            assert own.variance is not None and overall.variance is not None
            rows = own.variance / overall.variance
        else:
            rows = np.array(smoothing)
        drawn = own.value + (overall.value - own.value) * (rows / (own.weight + rows))
    keeps_overall = (own.value == overall.value) | np.isnan(rows)
    return np.where(keeps_overall, overall.value, drawn)


def _label(name: str) -> str:
    """A statistic may have the name of a key, which a result of `Groups` may not."""
    return f"statistics[{name!r}]"


def _pairs_of(statistic: Correlation) -> str:
    return f"{statistic.x} beside {statistic.y}"


def _paired(x: _tables.Column, y: _tables.Column) -> _tables.Column:
    """Returns `x` with a gap wherever `y` has one, for counting."""
    gaps = y.read(conversions.as_numbers).null_mask()
    return _tables.Column(x.array.with_missing_rows(gaps), x.label)
