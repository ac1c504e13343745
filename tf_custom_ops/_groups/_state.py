"""The state of an aggregation, for `tfco.aggregate`, Beam and the layers. Eager only."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._groups import _datasets
from tf_custom_ops._groups._dtypes import PlainColumn, Seen
from tf_custom_ops._groups._results import KeyResult, ListResult, SummaryResult
from tf_custom_ops._library import ops
from tf_custom_ops.data import _columns
from tf_custom_ops.data._plan import ColumnType, Input, Plan, Types
from tf_custom_ops.data._statistics import Statistic, Summary


class _Unnamed(str, enum.Enum):
    """Columns that are not among the table's."""

    WEIGHTS = "(weights)"
    ROWS = "(rows)"

    def __str__(self) -> str:
        return self.value


class Part(NamedTuple):
    """Some groups, as bytes that `Groups.merge` takes."""

    seen: dict[Input, Seen]
    state: bytes


class Groups:
    """Statistics by key that can be fed, merged, split and pickled.

    The first batch sets the dtypes, and a later one may widen them.

    Args:
      by: The names of the keys, if any.
      results: The statistics, by name.
      weighted: Whether batches carry weights. They go to each statistic that has none of its own.
    """

    def __init__(self, by: Any, results: Mapping[str, Statistic], weighted: bool = False) -> None:
        self.plan = Plan(by, results)
        if weighted:
            statistics = {name: s._weighted_by(_Unnamed.WEIGHTS) for name, s in results.items()}
            self.plan = Plan(self.plan.keys, statistics)
        self._uses = self.plan.uses()
        self._seen: dict[Input, Seen] = {}
        self._handle: tf.Tensor | None = None
        self._specs: dict[str, tf.TensorSpec] = {}

    def batches(self, table: _tables.Table, verbose: bool = False) -> Iterator[_tables.Batch]:
        """Returns batches of `table` with the columns that `add` needs."""
        # `List` and `CountDistinct` take no vectors, so their lists can only be ragged rows.
        of_vectors = {use.input.name for use in self._uses if use.takes_vectors}
        of_rows = [use.input.name for use in self._uses if use.takes_rows]
        ragged = [name for name in of_rows if name not in of_vectors]
        wanted = self.wanted(table)
        if not self.plan.keys:
            table.warn_if_unbatched(wanted.names)
        return table.batches(wanted, ragged=ragged, verbose=verbose)

    def wanted(self, table: _tables.Table) -> _tables.Wanted:
        """Returns the columns that `add` needs."""
        uses = [use for use in self._uses if use.input.name is not _Unnamed.WEIGHTS]
        if not uses:  # Any column tells the number of rows.
            return _tables.Wanted(values=table.pick_numbers(None)[:1])
        for use in uses:
            table.require([use.input.name], use.user)
        return _tables.Wanted(
            numbers=[use.input.name for use in uses if not use.takes_text],
            keys=self.plan.keys,
            values=[use.input.name for use in uses if use.takes_text and not use.input.is_key],
        )

    def read(self, table: _tables.Table, verbose: bool = False) -> None:
        """Adds all rows of `table`."""
        batches = self.batches(table, verbose)
        if self._handle is None and _datasets.can_feed(table, self._uses):
            self._read_dataset(table, verbose)
            return
        for batch in batches:
            self.add(batch)
        if self._handle is None:  # A dataset without elements.
            inputs = [use.input for use in self._uses] or [Input(_Unnamed.ROWS)]
            self._widen({column: Seen(_empty_type(table, column), False) for column in inputs})

    def add(self, batch: _tables.Batch) -> int:
        """Adds a batch that has the `wanted` columns. Returns its number of rows."""
        columns = self._take_columns(batch)
        self._widen({name: each.seen(self._seen.get(name)) for name, each in columns.items()})
        element: list[tf.Tensor] = []

        def place(tensor: tf.Tensor | None) -> int:
            element.extend([] if tensor is None else [tensor])
            return -1 if tensor is None else len(element) - 1

        places = []
        for name, (dtype, _) in self._types.items():
            values, splits, missing = columns[name].cast(dtype)
            places.append((place(values), place(splits), place(missing)))
        components, split_components, missing_components = zip(*places, strict=True)
        ops.tfco_aggregator_update(
            self._handle,
            batch.first_row,
            element,
            components=components,
            split_components=split_components,
            missing_components=missing_components,
        )
        return math.prod(_rows(batch))

    def split(self, count: int) -> dict[int, Part]:
        """Returns those of `count` parts that have groups. A key always goes to the same part."""
        if not self._seen:
            return {}
        states = self._serialize(self._types, count)
        return {index: Part(self._seen, state) for index, state in enumerate(states) if state}

    def merge(self, other: Groups | Part) -> None:
        """Adds groups of the same keys and statistics, as if their rows came now."""
        if isinstance(other, Part):
            if _types_of(other.seen) == _types_of(self._joined(other.seen)):
                self._widen(other.seen)
                ops.tfco_aggregator_merge(self._handle, other.state)
                return
            part, other = other, Groups(self.plan.keys, self.plan.results)
            other.merge(part)
        if other._seen:
            self._widen(other._seen)
            ops.tfco_aggregator_merge(self._handle, other._serialize(self._types, 1)[0])

    def results(self) -> tuple[dict[str, KeyResult], dict[str, Any]]:
        """Returns the keys in ascending order, with missing ones last, and their statistics.

        A statistic is an array with a row for each group, a `ListResult` or a `SummaryResult`.
        """
        if self._handle is None:
            raise ValueError("there are no groups, as no table was read")
        dtypes = []
        for key in self.plan.keys:
            dtypes += [self._types[Input(key, is_key=True)].dtype, tf.bool]
        for spec in self._specs.values():
            dtypes += [spec.dtype, tf.int64]
        arrays = (part.numpy() for part in ops.tfco_aggregator_results(self._handle, dtypes))
        keys = {key: KeyResult(next(arrays), next(arrays)) for key in self.plan.keys}
        count = len(next(iter(keys.values())).values) if keys else 1
        return keys, {
            name: self._shaped(name, count, next(arrays), next(arrays)) for name in self._specs
        }

    def __reduce__(self) -> tuple[Any, ...]:
        part = Part(self._seen, self._serialize(self._types, 1)[0]) if self._seen else None
        return Groups, (self.plan.keys, self.plan.results), part

    def __setstate__(self, part: Part) -> None:
        self.merge(part)

    @property
    def _types(self) -> Types:
        return _types_of(self._seen)

    def _serialize(self, types: Types, count: int) -> np.ndarray:
        dtypes = [dtype for dtype, _ in types.values()]
        return ops.tfco_aggregator_serialize(self._handle, count, column_types=dtypes).numpy()

    def _joined(self, more: dict[Input, Seen]) -> dict[Input, Seen]:
        if not self._seen:
            return more
        if list(more) != list(self._seen):
            names = ([column.name for column in seen] for seen in (more, self._seen))
            raise ValueError("groups of the columns {} cannot join those of {}".format(*names))
        return {name: seen.joined(more[name], name.name) for name, seen in self._seen.items()}

    def _widen(self, more: dict[Input, Seen]) -> None:
        """Moves the groups to dtypes that also hold `more`, if theirs do not."""
        seen = self._joined(more)
        if (types := _types_of(seen)) != self._types:
            handle, specs = self.plan.start(types)
            if self._seen:
                ops.tfco_aggregator_merge(handle, self._serialize(types, 1)[0])
            self._handle, self._specs = handle, specs
        self._seen = seen

    def _take_columns(self, batch: _tables.Batch) -> dict[Input, PlainColumn]:
        if not self._uses:
            return {Input(_Unnamed.ROWS): PlainColumn(tf.zeros(_rows(batch), tf.bool))}
        columns = {}
        for use in self._uses:
            name, is_key, needs_weight = use.input
            if name is _Unnamed.WEIGHTS:
                values, missing = _one_for_each_row(batch.weights, _rows(batch)), None
            elif is_key or name not in batch.numbers:
                values, missing = batch.keys[name]
            else:
                values, missing = batch.numbers[name], None
            _columns.check_use(use, tf.type_spec_from_value(values))
            missing = None if missing is None else _columns.to_plain(missing)[0]
            column = PlainColumn(*_columns.to_plain(values))._replace(missing=missing)
            columns[use.input] = column.with_gaps_in(_weightless(batch)) if needs_weight else column
        return columns

    def _read_dataset(self, table: _tables.Table, verbose: bool) -> None:
        types = {
            column: _columns.column_type(table.columns[column.name].spec)
            for column in (use.input for use in self._uses)
        }
        # The integers are not looked at, so they must never be widened to floats.
        largest = {column: 2**63 * (dtype == tf.int64) for column, (dtype, _) in types.items()}
        self._widen({column: Seen(types[column], True, largest[column]) for column in types})
        _datasets.feed(table, [column.name for column in types], self._handle, verbose)

    def _shaped(self, name: str, count: int, flat: np.ndarray, row_splits: np.ndarray) -> Any:
        statistic, shape = self.plan.results[name], self._specs[name].shape
        if shape.is_fully_defined():
            return flat.reshape(count, *shape)
        if not isinstance(statistic, Summary):
            return ListResult(flat, row_splits)
        words, dtype = flat.reshape(-1, 4), self._types[Input(statistic._column)].dtype
        values = words[:, 0].copy()
        if dtype.is_floating:
            values = values.view(np.float64).astype(dtype.as_numpy_dtype, copy=False)
        elif dtype == tf.uint64:
            values = values.view(np.uint64) + np.uint64(2**63)
        return SummaryResult(values, words[:, 1:].copy().view(np.float64), row_splits // 4)


def _types_of(seen: dict[Input, Seen]) -> Types:
    return {column: each.type for column, each in seen.items()}


def _empty_type(table: _tables.Table, column: Input) -> ColumnType:
    if isinstance(column.name, _Unnamed):
        return ColumnType(tf.float64)
    dtype, shape = _columns.column_type(table.columns[column.name].spec)
    if column.is_key:
        return ColumnType(tf.int64 if dtype.is_floating else dtype)
    return ColumnType(dtype, tuple(size or 0 for size in shape))


def _rows(batch: _tables.Batch) -> list[int]:
    """The shape of one number for each row."""
    columns = [*(keys.values for keys in batch.keys.values()), *batch.numbers.values()]
    return columns[0].shape.as_list()[:1]


def _weightless(batch: _tables.Batch) -> np.ndarray:
    weights = _one_for_each_row(batch.weights, _rows(batch))
    if not isinstance(weights, tf.Tensor) or weights.shape != _rows(batch):
        raise ValueError(f"{batch.weights_label} must be one for each row, got {weights.shape}")
    return np.asarray(weights) == 0


def _one_for_each_row(weights: tf.Tensor, rows: list[int]) -> tf.Tensor:
    if not isinstance(weights, tf.Tensor) or any(size != 1 for size in weights.shape[1:]):
        return weights  # To be refused.
    if weights.shape.num_elements() == 1:
        return tf.fill(rows, tf.reshape(weights, []))
    return tf.reshape(weights, [-1])
