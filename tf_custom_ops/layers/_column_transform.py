"""A transform of numeric columns: its interface, its parameters, and the analyzer that fits it.

A transform has one or more named *tables* of parameters. Each table has a list of numbers for each
index of each column's last axis and, in a layer with keys, for each key.
"""

from __future__ import annotations

import abc
import copy
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays, Moments, MomentsOf, SummaryOf
from tf_custom_ops._groups import Groups, Part
from tf_custom_ops._quantiles import (
    Lists,
    QuantileSketch,
    SketchedColumn,
    Summaries,
    count_passed,
    count_passed_in_rows,
    take,
)
from tf_custom_ops._tables import AnyTensor, Array, Name, Shape, conversions
from tf_custom_ops.layers import _keys
from tf_custom_ops.layers._inputs import InputTypes
from tf_custom_ops.layers._state import Layout, State, Tensors

Summary = Summaries | Moments
SomeSummary = TypeVar("SomeSummary", bound=Summary)

MAX_PARAMETERS = 2**28  # In a table of a layer without keys.
_SAMPLED_KEYS = 1024  # At most this many keys are checked for too coarse a dtype.


class ColumnTransform(abc.ABC, Generic[SomeSummary]):
    """Fits lists of parameters to summaries of values, and applies them. It can be pickled.

    Attributes:
      tables: The tables that `apply` reads, each with the value that fills it before `adapt`.
      max_length: The most parameters that a list can have.
      metadata: The tables that only `describe` reads.
      keeps_structure: Whether ragged and sparse inputs give such outputs.
      refuses_overflow: Whether an infinite float16 input is an error.
    """

    tables: Mapping[str, np.generic]
    max_length: int
    metadata: tuple[str, ...] = ()
    keeps_structure = True
    refuses_overflow = False

    @abc.abstractmethod
    def statistic(self, column: str) -> SummaryOf | MomentsOf:
        """Returns the statistic whose results `fit` takes."""

    @abc.abstractmethod
    def fit(self, summary: SomeSummary) -> dict[str, Lists]:
        """Returns tables of one shape, with a list for each group: an empty one for no values."""

    @abc.abstractmethod
    def apply(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        """Maps each value by its list of parameters. `values` are float32, float64 or int64."""

    @abc.abstractmethod
    def describe(self, tables: Mapping[str, Lists]) -> tuple[np.ndarray, Arrays]:
        """For `to_table`: returns the index of the list that each row is about, and the columns."""

    def invert(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        raise TypeError(f"{type(self).__name__} has no inverse")

    def handle_constants(
        self, tables: Mapping[str, Lists], overall: Mapping[str, Lists] | None
    ) -> np.ndarray | bool:
        """Repairs in place the lists of values without spread, or returns a mask of them.

        If `tables` are by key, `overall` has those of all rows, which a masked list falls back to.
        """
        return False

    def is_infinite(self, tables: Mapping[str, Lists]) -> np.ndarray | bool:
        """Returns a mask of the lists that infinite values have made useless."""
        return False

    def encode(self, results: AnyTensor, shape: Shape, dtype: str, in_table: bool) -> AnyTensor:
        """Turns the results of `apply` into the layer's output, of this `dtype`.

        They are of a column of this `shape`, or of several stacked on a first axis.
        """
        return tf.cast(results, dtype)

    def encoded_shape(self, shape: Shape, in_table: bool) -> Shape:
        return shape

    def check_size(self, layout: Layout) -> None:
        if (size := layout.num_lists * self.max_length) > MAX_PARAMETERS:
            raise ValueError(
                f"the layer would hold {size} numbers, but the limit is {MAX_PARAMETERS}"
            )


class Lookup(abc.ABC):
    """Looks up parameters by column and key.

    Each value's list is `table(name)[start : start + length]`, where `starts` and `lengths`
    broadcast to the values.
    """

    starts: tf.Tensor
    lengths: tf.Tensor

    def __init__(self, tensors: Tensors, max_length: int) -> None:
        self._tensors, self._max_length = tensors, max_length

    def table(self, name: str) -> tf.Tensor:
        return self._tensors[name]

    def count_passed(self, values: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        """Returns for each value how many entries of its sorted list are less or equal."""
        return count_passed(values, table, self.starts, self.lengths, self._max_length)

    def at(self, table: tf.Tensor, index: tf.Tensor | int) -> tf.Tensor:
        """Returns an entry of each list, with `index` clipped. An empty list gives any number."""
        index = tf.minimum(self.lengths - 1, index)
        return take(table, self.starts + tf.maximum(index, 0))

    @abc.abstractmethod
    def float_dtype(self, values: tf.Tensor) -> tf.DType:
        """The dtype to compute in."""

    def as_floats(self, values: tf.Tensor) -> tf.Tensor:
        """Casts to `float_dtype`. A value whose list is empty becomes NaN.

        tf2onnx turns a `tf.where` into products unless it tests `is_nan` or has a constant NaN. So
        no other `tf.where` in a transform may be given NaN or infinity.
        """
        dtype = self.float_dtype(values)
        zero, nan = tf.constant(-0.0, dtype), tf.constant(np.nan, dtype)
        return tf.cast(values, dtype) + tf.where(self.lengths > 0, zero, nan)


class RowLookup(Lookup):
    """Without keys, a table is a matrix with a row for each list. NaN pads the first table.

    Args:
      rows: The row for each value, which broadcasts to them. It is a tensor only in a graph.
    """

    def __init__(
        self,
        tensors: Tensors,
        transform: ColumnTransform,
        num_rows: int,
        rows: tf.Tensor | np.ndarray,
    ) -> None:
        super().__init__(tensors, transform.max_length)
        self._first_table, self._num_rows, self.rows = next(iter(transform.tables)), num_rows, rows

    @functools.cached_property
    def starts(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.rows * self._max_length, tf.int32)

    @functools.cached_property
    def lengths(self) -> tf.Tensor:
        is_used = ~tf.math.is_nan(self._tensors[self._first_table])
        return tf.gather(tf.reduce_sum(tf.cast(is_used, tf.int32), axis=1), self.rows)

    def table(self, name: str) -> tf.Tensor:
        matrix = self._tensors[name]
        return tf.reshape(matrix, [-1]) if self._max_length else tf.zeros([1], matrix.dtype)

    def matrix(self, name: str) -> tf.Tensor:
        """Returns the rows in use, in their order. Eager only."""
        matrix, rows = self._tensors[name], self.rows.ravel()
        return matrix if rows.tolist() == list(range(self._num_rows)) else tf.gather(matrix, rows)

    def count_passed(self, values: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        if not self._max_length:
            return super().count_passed(values, table)
        matrix = tf.reshape(table, [-1, self._max_length])
        count = count_passed_in_rows(values, matrix, tf.convert_to_tensor(self.rows))
        return count if values.dtype.is_floating else tf.minimum(count, self.lengths)

    def float_dtype(self, values: tf.Tensor) -> tf.DType:
        return tf.float32 if values.dtype == tf.float32 else tf.float64  # TFLite has no float64.


class KeyedLookup(Lookup):
    """With keys, a table is a vector in which the lists lie end to end.

    "starts" and "lengths" have a row for each list of the layout, and a column for each key's
    number. A key without a list of its own points at that of all rows, which has the number 0.
    """

    def __init__(
        self, tensors: Tensors, max_length: int, lists: tf.Tensor | np.ndarray, groups: tf.Tensor
    ) -> None:
        super().__init__(tensors, max_length)
        starts, lengths = tensors["starts"], tensors["lengths"]
        shape = tf.shape(starts, tf.int64)
        # Before anything is learned there is one empty list, which stands for all.
        places = tf.minimum(tf.cast(lists, tf.int64), shape[0] - 1) * shape[1] + groups
        self.starts = take(tf.reshape(starts, [-1]), places)
        self.lengths = take(tf.reshape(lengths, [-1]), places)

    def float_dtype(self, values: tf.Tensor) -> tf.DType:
        return tf.float64


class ColumnAnalyzer:
    """Accumulates a transform's statistic for some columns, over all rows and for each key.

    The first batch that has rows decides the widths, since a dataset's spec may not have them.
    """

    def __init__(
        self,
        transform: ColumnTransform,
        key_options: _keys.KeyOptions,
        names: Sequence[Name],
        resumable: bool,
    ) -> None:
        self._transform, self._key_options, self._names = transform, key_options, list(names)
        self._is_resumable = resumable
        # A quantile summary takes one vector. Moments take a whole matrix, which is far quicker.
        self._uses_quantiles = isinstance(transform.statistic(""), SummaryOf)
        self._layout: Layout | None = None
        self._all_null: frozenset[Name] = frozenset()  # Columns of only nulls in the first batch.
        # The quantiles of all rows come from sketches, which are quicker than groups.
        self._sketches: dict[Name, SketchedColumn] = {}
        self._groups: dict[tuple[Name, ...], Groups] = {}  # By no keys, by the keys, or both.
        self._input_types, self._empty_is_key = InputTypes(), False

    def columns(self, table: _tables.Table) -> list[Name]:
        table.require(self._key_options.by, "by")
        table.require(self._names, "the layer")
        return [*self._names, *self._key_options.by]

    def update(self, batch: _tables.Batch) -> None:
        if not batch.num_rows:
            return
        if self._layout is None:
            columns = {name: batch.columns[name] for name in self._names}
            self._start(Layout.of_shapes({n: _batch_shape(c) for n, c in columns.items()}), batch)
            self._all_null = frozenset(name for name in columns if batch.columns[name].is_all_null)
        self._check_widths(batch)
        if self._key_options.by:
            batch.require_equal_lengths([*self._names, *self._key_options.by])
        # What can refuse a batch comes first, so that a refused one is not counted in part.
        checked = [(sketch, sketch.read(batch)) for sketch in self._sketches.values()]
        if self._groups:
            columns = dict(self._value_columns(batch))
            columns |= _keys.key_columns(batch, self._key_options, self._empty_is_key)
            for groups in self._groups.values():
                groups.add(dataclasses.replace(batch, columns=columns))
        for sketch, rows in checked:
            sketch.add(rows)
        self._input_types.update(batch, [*self._names, *self._key_options.by])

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
        self._input_types.merge(other._input_types)

    def compact(self, *, keep_exact: bool = False) -> None:
        for column in self._sketches.values():
            column.compact(keep_exact=keep_exact)
        for groups in self._groups.values():
            groups.compact(keep_exact=keep_exact)

    def save(self) -> list[bytes]:
        parts = [groups.whole() for groups in self._groups.values()]
        states = [column.sketch.to_bytes() for column in self._sketches.values()]
        return states + [part.to_bytes() for part in parts if part is not None]

    def restore(self, layout: Layout, saved: Sequence[bytes]) -> None:
        self._start(Layout(layout.widths))
        self._input_types = InputTypes(layout.facts)
        self._empty_is_key = layout.facts.get("empty_is_key", False)
        remaining = iter(saved)
        for column in self._sketches.values():
            column.merge(QuantileSketch.from_bytes(next(remaining)))
        for groups in self._groups.values():
            groups.merge(Part.from_bytes(next(remaining)))

    def finish(self) -> State:
        layout, transform = self._layout, self._transform
        summaries = [] if layout is None else self._summaries(layout, ())[1]
        if layout is None or not any(np.any(each.weights) for each in summaries):
            raise ValueError("data holds no values to adapt to: it is empty, NaN or of weight 0")
        tables = self._fit(summaries)
        self._refuse_infinite(transform.is_infinite(tables), layout, "")
        transform.handle_constants(tables, None)
        facts = self._input_types.facts() | {"too_coarse": self._too_coarse(layout, summaries, 1)}
        layout = Layout(layout.widths, facts)
        if self._key_options.by:
            state = self._finish_by_key(layout, tables)
        else:
            padding = {n: blank for n, blank in transform.tables.items() if blank.dtype.kind != "f"}
            arrays = {
                name: lists.padded(transform.max_length, padding.get(name, np.nan))
                for name, lists in tables.items()
            }
            state = State(layout, arrays, {})
        state.metadata.update({name: state.arrays.pop(name) for name in transform.metadata})
        return state

    def _check_widths(self, batch: _tables.Batch) -> None:
        """Refuses vectors in a column that began with nulls alone. Beam cannot look ahead."""
        assert self._layout is not None
        for name in self._all_null:
            shape = batch.columns[name].row_shape
            if self._layout.widths[name] is None and shape and shape[-1] > 1:
                raise ValueError(
                    f"{batch.columns[name].label} holds vectors, but the first table had only "
                    "missing values in it: give those as vectors of NaN"
                )

    def _start(self, layout: Layout, first: _tables.Batch | None = None) -> None:
        if not self._key_options.by:
            self._transform.check_size(layout)
        self._layout = layout
        statistic = self._transform.statistic("")
        groupings = [self._key_options.by] if self._key_options.by else []
        if isinstance(statistic, SummaryOf):
            for name in layout.sorted_names:
                dtype = first and _kernel_dtype(first.columns[name])
                self._sketches[name] = SketchedColumn(
                    name, dtype, statistic.epsilon, layout.widths[name]
                )
        else:
            groupings.append(())
        # In sorted order, so that the analyzers of tables with another order can merge.
        names = sorted(self._value_names(layout))
        statistics = {f"the summary of {name}": self._transform.statistic(name) for name in names}
        self._groups = {
            by: _keys.new_groups(by, statistics, self._is_resumable) for by in groupings
        }

    def _value_names(self, layout: Layout) -> list[str]:
        """Names the aggregations' value columns: one per list for quantiles, else per column."""
        if self._uses_quantiles:
            return _list_names(layout)
        return [_tables.describe("data", name) for name in layout.widths]

    def _value_columns(self, batch: _tables.Batch) -> Iterator[tuple[Name, _tables.Column]]:
        """Yields a column for each of `_value_names`, with one or several values in a row."""
        assert self._layout is not None
        names = iter(self._value_names(self._layout))
        for name, size in self._layout.sizes.items():
            column = batch.columns[name]
            array = column.read(conversions.as_numbers)
            values = np.asarray(array.values)
            if size > 1 and values.shape[1:][-1:] != (size,):
                raise ValueError(
                    f"{column.label} began with {size} columns, "
                    f"but has the shape {values.shape} from row {batch.first_row}"
                )
            if values.dtype == np.uint64:
                values = _tables.as_numbers(values, column.label).numpy()
            per_row = math.prod(values.shape[1:]) // size
            row_splits = array.row_splits
            if per_row != 1:
                row_splits = per_row * (
                    np.arange(len(array) + 1) if row_splits is None else row_splits
                )
            matrix = values.reshape(-1, size)
            is_split = self._uses_quantiles or size == 1
            for part in np.ascontiguousarray(matrix.T) if is_split else [matrix]:
                rows, is_ragged = Array(part, None, row_splits), row_splits is not None
                yield next(names), _tables.Column(rows, column.label, ragged=is_ragged)

    def _summaries(
        self, layout: Layout, by: tuple[Name, ...]
    ) -> tuple[dict[str, Array], list[Summary]]:
        """Returns the keys, and summaries whose groups are ordered by list and then by key."""
        if by not in self._groups:
            return {}, [self._sketches[name].summaries() for name in layout.widths]
        keys, results = self._groups[by].results()
        return keys, [results[f"the summary of {name}"] for name in self._value_names(layout)]

    def _fit(self, summaries: list[Summary]) -> dict[str, Lists]:
        parts = list(map(self._transform.fit, summaries))
        if len(parts) == 1:
            return parts[0]
        return {name: Lists.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _refuse_infinite(self, mask: np.ndarray | bool, layout: Layout, prefix: str) -> None:
        if np.any(mask):
            column = _list_names(layout)[np.reshape(mask, [layout.num_lists, -1]).any(1).argmax()]
            raise ValueError(
                f"{prefix}{column} has values that are infinite, or so large that their spread is, "
                "so it cannot be scaled: clip them, or replace them with NaN"
            )

    def _too_coarse(
        self, layout: Layout, summaries: list[Summary], num_groups: int
    ) -> dict[str, list[object]]:
        """Returns the fact "too_coarse" (see `_inputs.py`), from a sample of the groups."""
        sample = np.arange(0, num_groups, math.ceil(num_groups / _SAMPLED_KEYS))
        parts = []
        for each in summaries:
            total = len(each.mean) if isinstance(each, Moments) else len(each.row_splits) - 1
            parts.append(
                _ranges_of(each, (np.arange(0, total, num_groups)[:, None] + sample).ravel())
            )
        ranges = np.hstack(parts).reshape(4, layout.num_lists, -1)
        return self._input_types.too_coarse(layout, ranges[:3], ranges[3])

    def _finish_by_key(self, layout: Layout, overall: Mapping[str, Lists]) -> State:
        """Returns the arrays that `KeyedLookup` reads. `overall` has the tables of all rows."""
        key_arrays, summaries = self._summaries(layout, self._key_options.by)
        keys = _keys.learn(key_arrays, self._key_options)
        by_key = self._fit(summaries)
        weights = np.concatenate([each.weights for each in summaries]).reshape(layout.num_lists, -1)
        is_enough = self._key_options.is_enough(weights) & keys.is_kept
        is_infinite = is_enough.ravel() & self._transform.is_infinite(by_key)
        self._refuse_infinite(is_infinite, layout, "for some key, ")
        is_replaced = self._transform.handle_constants(by_key, overall)
        is_enough = (is_enough.ravel() & np.logical_not(is_replaced)).reshape(weights.shape)
        arrays = {}
        for name, (values, _) in overall.items():
            last = np.zeros(1, values.dtype)  # So that an empty list at the end starts in bounds.
            arrays[name] = np.concatenate([values, by_key[name].values, last])
        lengths = np.concatenate([overall[name].lengths, by_key[name].lengths])

        # All lists are now numbered: first those of all rows, then those of each group in turn.
        of_all_rows = np.arange(layout.num_lists)[:, None]
        own = layout.num_lists + np.arange(is_enough.size).reshape(is_enough.shape)
        chosen = np.hstack([of_all_rows, np.where(is_enough, own, of_all_rows)[:, keys.is_kept]])
        arrays |= {"starts": _tables.splits_of(lengths)[chosen], "lengths": lengths[chosen]}
        too_coarse = layout.facts["too_coarse"]
        for dtype, names in self._too_coarse(layout, summaries, len(keys.is_kept)).items():
            too_coarse[dtype] = list(dict.fromkeys(too_coarse.get(dtype, []) + names))
        return State(Layout(layout.widths, {**layout.facts, **keys.facts}), arrays, {}, keys.texts)


def from_both_ends(
    values: np.ndarray, splits: np.ndarray, share: float, lists: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Returns each list's entries at the fractions `share` and `1 - share`, or 0s for none."""
    starts, ends = splits[:-1][lists], splits[1:][lists] - 1
    inset = ((ends - starts) * share).astype(np.int64)
    if not len(values):
        return np.zeros([2, len(starts)], values.dtype)
    entries = values.take([starts + inset, ends - inset], mode="clip")
    entries[:, ends < starts] = 0
    return entries


def _ranges_of(summaries: Summaries | Moments, groups: np.ndarray) -> np.ndarray:
    """Returns the three arguments of `is_too_coarse` for some groups, and their weights."""
    if isinstance(summaries, Moments):
        weights, mean, variance = (np.nan_to_num(part[groups]) for part in summaries)
        deviation = np.sqrt(variance)
        size = np.abs(mean) + deviation
        return np.array([size, 2 * deviation * (deviation > 1e-15 * size), size, weights])
    values, ranks, splits = summaries
    lower, upper = middle = from_both_ends(values, splits, 0.25, groups).astype(np.longdouble)
    ends = from_both_ends(values, splits, 0, groups).astype(np.float64)
    size = np.abs(middle).max(0)
    noise = 4 * np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0
    with np.errstate(invalid="ignore", over="ignore"):  # Of infinite values.
        spread = np.where(upper - lower > noise * size, upper - lower, 0)
        weights = from_both_ends(ranks[:, 2], splits, 0, groups)[1]
        return np.array([size, spread, np.abs(ends).max(0), weights], np.float64)


def _list_names(layout: Layout) -> list[str]:
    """Returns a label for each list of the layout, such as "data['x'][..., 2]"."""
    return [
        _tables.describe("data", name) + (f"[..., {index}]" if size > 1 else "")
        for name, size in layout.sizes.items()
        for index in range(size)
    ]


def _kernel_dtype(column: _tables.Column) -> tf.DType:
    dtype = column.numbers().dtype
    return tf.int64 if dtype == tf.uint64 else _tables.exact_dtype(dtype, column.label)


def _batch_shape(column: _tables.Column) -> Shape:
    """A ragged column counts as a vector."""
    return (None, *(column.row_shape or ()))
