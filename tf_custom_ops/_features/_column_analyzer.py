"""Gathers a recipe's measure of numeric columns, for all rows and for each key."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._features import _keys
from tf_custom_ops._features._feature import Keying, Learned
from tf_custom_ops._features._input_types import InputTypes
from tf_custom_ops._features._layout import Layout
from tf_custom_ops._features._measures import Moments, SummaryOf, ranges_of
from tf_custom_ops._features._recipe import Recipe
from tf_custom_ops._groups import Groups, Part
from tf_custom_ops._quantiles import Lists, QuantileSketch, SketchedColumn, Summaries
from tf_custom_ops._tables import Array, Name, conversions

MAX_NUMBERS = 2**28  # In the tables of a feature without keys.
_SAMPLED_KEYS = 1024  # That tell whether a dtype is too coarse.

Measured = Summaries | Moments


class ColumnAnalyzer:
    """The first batch that has rows tells the widths, since a dataset's spec may not."""

    _blank: frozenset[Name] = frozenset()  # The columns that had only missing values in that batch.

    def __init__(
        self, recipe: Recipe, keying: Keying, names: Sequence[Name], resumable: bool
    ) -> None:
        self._recipe, self._keying, self._names = recipe, keying, list(names)
        self._is_resumable = resumable
        # A summary is of one list. Moments are of a whole matrix at once, which is far quicker.
        self._is_by_list = isinstance(recipe.measure(""), SummaryOf)
        self._layout: Layout | None = None
        # All rows go to sketches if quantiles are the measure, since those are quicker than groups.
        self._sketches: dict[Name, SketchedColumn] = {}
        self._groups: dict[tuple[Name, ...], Groups] = {}  # By no keys, by the keys, or both.
        self._inputs, self._empty_is_key = InputTypes(), False

    def __setstate__(self, state: dict[str, object]) -> None:
        """An accumulator of format 3 has neither attribute."""
        vars(self).update({"_inputs": InputTypes(), "_empty_is_key": True} | state)

    def columns(self, table: _tables.Table) -> list[Name]:
        table.require(self._keying.by, "by")
        table.require(self._names, "the layer")
        return [*self._names, *self._keying.by]

    def update(self, batch: _tables.Batch) -> None:
        if not batch.num_rows:
            return
        if self._layout is None:
            columns = {name: batch.columns[name].numbers() for name in self._names}
            self._start(Layout.of_shapes({n: _tables.dense_shape(c) for n, c in columns.items()}))
            self._blank = frozenset(name for name in columns if batch.columns[name].is_blank)
        self._check_blank(batch)
        if self._keying.by:
            batch.require_equal_lengths([*self._names, *self._keying.by])
        # What can refuse a batch comes first, so that a refused one is not counted in part.
        checked = [(sketch, sketch.read(batch)) for sketch in self._sketches.values()]
        if self._groups:
            columns = dict(self._to_measure(batch))
            columns |= _keys.key_columns(batch, self._keying, self._empty_is_key)
            for groups in self._groups.values():
                groups.add(dataclasses.replace(batch, columns=columns))
        for sketch, rows in checked:
            sketch.add(rows)
        self._inputs.update(batch, [*self._names, *self._keying.by])

    def merge(self, other: ColumnAnalyzer) -> None:
        if other._layout is None:
            return
        if self._layout is None:
            vars(self).update(copy.deepcopy(vars(other)))
            return
        if other._layout.sizes != self._layout.sizes:
            raise ValueError(
                f"the tables differ in their numeric columns, {dict(self._layout.widths)} and "
                f"{dict(other._layout.widths)}: make the layer with columns="
            )
        for name, sketch in self._sketches.items():
            sketch.merge(other._sketches[name].sketch)
        for by, groups in self._groups.items():
            groups.merge(other._groups[by])
        self._inputs.merge(other._inputs)

    def compact(self, *, keep_exact: bool = False) -> None:
        for column in self._sketches.values():
            column.sketch._compact(keep_exact=keep_exact)
        for groups in self._groups.values():
            groups.compact(keep_exact=keep_exact)

    def save(self) -> list[bytes]:
        parts = [groups.whole() for groups in self._groups.values()]
        states = [column.sketch.to_bytes() for column in self._sketches.values()]
        return states + [part.to_bytes() for part in parts if part is not None]

    def restore(self, layout: Layout, state: Sequence[bytes]) -> None:
        self._start(Layout(layout.widths))
        self._inputs = InputTypes(layout.facts)
        self._empty_is_key = layout.facts.get("empty_is_key", False)
        remaining = iter(state)
        for column in self._sketches.values():
            column.merge(QuantileSketch.from_bytes(next(remaining)))
        for groups in self._groups.values():
            groups.merge(Part.from_bytes(next(remaining)))

    def finish(self) -> Learned:
        layout = self._layout
        measured = [] if layout is None else self._measured(layout, ())[1]
        if layout is None or not any(np.any(each.weights) for each in measured):
            raise ValueError("data holds no values to adapt to: it is empty, NaN or of weight 0")
        tables = self._learn(measured)
        self._refuse_infinite(self._recipe.is_infinite(tables), layout, "")
        self._recipe.fill_spreads(tables, None)
        facts = self._inputs.facts() | {"too_coarse": self._too_coarse(layout, measured, 1)}
        layout = Layout(layout.widths, facts)
        if self._keying.by:
            layout, arrays = self._finish_by_key(layout, tables)
        else:
            fillers = {n: b for n, b in self._recipe.BLANKS.items() if b.dtype.kind != "f"}
            arrays = {
                name: lists.padded(self._recipe.max_length, fillers.get(name, np.nan))
                for name, lists in tables.items()
            }
        notes = {name: arrays.pop(name) for name in self._recipe.NOTES}
        return Learned(layout, arrays, notes)

    def _check_blank(self, batch: _tables.Batch) -> None:
        """A `Table` looks ahead for a column's shape, but Beam opens one for each element."""
        assert self._layout is not None
        for name in self._blank:
            shape = batch.columns[name].row_shape
            if self._layout.widths[name] is None and shape and shape[-1] > 1:
                raise ValueError(
                    f"{batch.columns[name].label} holds vectors, but the first table had only "
                    "missing values in it: give those as vectors of NaN"
                )

    def _start(self, layout: Layout) -> None:
        if not self._keying.by:
            check_size(layout, self._recipe)
        self._layout = layout
        measure = self._recipe.measure("")
        groupings = [self._keying.by] if self._keying.by else []
        if isinstance(measure, SummaryOf):
            self._sketches = {
                name: SketchedColumn(name, None, measure.epsilon, layout.widths[name])
                for name in layout.sorted_names
            }
        else:
            groupings.append(())
        # In sorted order, so that the analyzers of tables with another order can merge.
        names = sorted(self._measured_names(layout))
        statistics = {f"the measure of {name}": self._recipe.measure(name) for name in names}
        self._groups = {
            by: _keys.new_groups(by, statistics, self._is_resumable) for by in groupings
        }

    def _measured_names(self, layout: Layout) -> list[str]:
        if self._is_by_list:
            return _list_names(layout)
        return [_tables.describe("data", name) for name in layout.widths]

    def _to_measure(self, batch: _tables.Batch) -> Iterator[tuple[Name, _tables.Column]]:
        """Yields a column for each of `_measured_names`, with one or several values in a row."""
        assert self._layout is not None
        names = iter(self._measured_names(self._layout))
        for name, size in self._layout.sizes.items():
            column = batch.columns[name]
            cells = column.read(conversions.as_numbers)
            values = np.asarray(cells.values)
            if size > 1 and values.shape[1:][-1:] != (size,):
                raise ValueError(
                    f"{column.label} began with {size} columns, "
                    f"but has the shape {values.shape} from row {batch.first_row}"
                )
            if values.dtype == np.uint64:
                values = _tables.as_numbers(values, column.label).numpy()
            in_a_row = math.prod(values.shape[1:]) // size
            row_splits = cells.row_splits
            if in_a_row != 1:
                row_splits = in_a_row * (
                    np.arange(len(cells) + 1) if row_splits is None else row_splits
                )
            matrix = values.reshape(-1, size)
            is_split = self._is_by_list or size == 1
            for part in np.ascontiguousarray(matrix.T) if is_split else [matrix]:
                rows, is_ragged = Array(part, None, row_splits), row_splits is not None
                yield next(names), _tables.Column(rows, column.label, ragged=is_ragged)

    def _measured(
        self, layout: Layout, by: tuple[Name, ...]
    ) -> tuple[dict[str, Array], list[Measured]]:
        """Returns the keys, and measures that cover each list and each of its keys in turn."""
        if by not in self._groups:
            return {}, [self._sketches[name].sketch._summaries() for name in layout.widths]
        keys, results = self._groups[by].results()
        return keys, [results[f"the measure of {name}"] for name in self._measured_names(layout)]

    def _learn(self, measured: list[Measured]) -> dict[str, Lists]:
        parts = list(map(self._recipe.learn, measured))
        return {name: Lists.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _refuse_infinite(self, marks: np.ndarray | bool, layout: Layout, prefix: str) -> None:
        if np.any(marks):
            column = _list_names(layout)[np.reshape(marks, [layout.num_lists, -1]).any(1).argmax()]
            raise ValueError(
                f"{prefix}{column} has values that are infinite, or so large that their spread is, "
                "so it cannot be scaled: clip them, or replace them with NaN"
            )

    def _too_coarse(
        self, layout: Layout, measured: list[Measured], num_groups: int
    ) -> dict[str, list[object]]:
        sample = np.arange(0, num_groups, math.ceil(num_groups / _SAMPLED_KEYS))
        parts = []
        for each in measured:
            total = len(each.mean) if isinstance(each, Moments) else len(each.row_splits) - 1
            parts.append(
                ranges_of(each, (np.arange(0, total, num_groups)[:, None] + sample).ravel())
            )
        ranges = np.hstack(parts).reshape(4, layout.num_lists, -1)
        return self._inputs.too_coarse(layout, ranges[:3], ranges[3])

    def _finish_by_key(self, layout: Layout, overall: Mapping[str, Lists]) -> tuple[Layout, Arrays]:
        key_cells, measured = self._measured(layout, self._keying.by)
        keys = _keys.learn(key_cells, self._keying)
        by_key = self._learn(measured)
        weights = np.concatenate([each.weights for each in measured]).reshape(layout.num_lists, -1)
        is_enough = self._keying.is_enough(weights) & keys.is_kept
        is_infinite = is_enough.ravel() & self._recipe.is_infinite(by_key)
        self._refuse_infinite(is_infinite, layout, "for some key, ")
        is_replaced = self._recipe.fill_spreads(by_key, overall)
        is_enough = (is_enough.ravel() & np.logical_not(is_replaced)).reshape(weights.shape)
        arrays = dict(keys.arrays)
        for name in overall:
            values, splits = Lists.concatenate([overall[name], by_key[name]])
            arrays[name] = np.append(values, values.dtype.type(0))  # Where an empty list may start.

        # All lists are now numbered: first those of all rows, then those of each group in turn.
        of_all_rows = np.arange(layout.num_lists)[:, None]
        own = layout.num_lists + np.arange(is_enough.size).reshape(is_enough.shape)
        chosen = np.hstack([of_all_rows, np.where(is_enough, own, of_all_rows)[:, keys.is_kept]])
        arrays |= {"starts": splits[chosen], "lengths": np.diff(splits)[chosen]}
        too_coarse = layout.facts["too_coarse"]
        for dtype, names in self._too_coarse(layout, measured, len(keys.is_kept)).items():
            too_coarse[dtype] = list(dict.fromkeys(too_coarse.get(dtype, []) + names))
        return Layout(layout.widths, {**layout.facts, **keys.facts}), arrays


def check_size(layout: Layout, recipe: Recipe) -> None:
    if (size := layout.num_lists * recipe.max_length) > MAX_NUMBERS:
        raise ValueError(f"the layer would hold {size} numbers, but the limit is {MAX_NUMBERS}")


def _list_names(layout: Layout) -> list[str]:
    return [
        _tables.describe("data", name) + (f"[..., {index}]" if size > 1 else "")
        for name, size in layout.sizes.items()
        for index in range(size)
    ]
