"""Gathers the quantile summaries of columns, for all rows and for each key."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._groups import Groups
from tf_custom_ops._sketched_column import SketchedColumn
from tf_custom_ops._summaries import Lists, Summaries
from tf_custom_ops._tables import Name
from tf_custom_ops.data._statistics import Summary
from tf_custom_ops.layers import _key_index
from tf_custom_ops.layers._layout import Layout
from tf_custom_ops.layers._stores import Arrays

LearnLists = Callable[[Summaries], dict[str, Lists]]


class QuantileLearner:
    def __init__(
        self, table: _tables.Table, names: Sequence[Name], by: Sequence[Name], epsilon: float
    ) -> None:
        self._names, self._by, self._epsilon = list(names), list(by), epsilon
        self._dtypes = {name: SketchedColumn.dtypes(table, name) for name in names}
        self._layout: Layout | None = None  # A dataset's spec may not tell, so a batch does.
        self._overall: dict[Name, SketchedColumn] = {}
        self._groups: Groups | None = None
        table.warn_if_unbatched([*names, *by])

    def wanted(self, table: _tables.Table) -> _tables.Wanted:
        return _tables.Wanted(self._names, self._by)

    def update(self, batch: _tables.Batch) -> None:
        if self._layout is None:
            self._start(batch)
        for column in self._overall.values():
            column.update(batch)
        if self._groups is not None:
            numbers: dict[Name, Any] = dict(self._split_into_lists(batch))
            keys = _key_index.by_row(batch, self._by)
            self._groups.add(dataclasses.replace(batch, numbers=numbers, keys=keys))

    def merge(self, other: QuantileLearner) -> None:
        if self._layout is None:
            vars(self).update(vars(other))
        elif other._layout is not None:
            if other._layout != self._layout:
                raise ValueError(
                    f"the tables differ in their numeric columns, {dict(self._layout.widths)} and "
                    f"{dict(other._layout.widths)}: make the layer with columns="
                )
            for name, column in self._overall.items():
                column.merge(other._overall[name])
            if self._groups is not None and other._groups is not None:
                self._groups.merge(other._groups)

    def conclude(
        self, learn: LearnLists, blanks: Mapping[str, np.generic], max_length: int
    ) -> tuple[Layout, Arrays]:
        """Returns what a `WeightStore` takes or, with keys, a `ListsByKey`."""
        summaries = [column.sketch._summaries() for column in self._overall.values()]
        if self._layout is None or not any(len(summary.values) for summary in summaries):
            raise ValueError("data holds no values to adapt to: it is empty, NaN or of weight 0")
        learned = [learn(summary) for summary in summaries]
        overall = {name: Lists.concatenate([part[name] for part in learned]) for name in blanks}
        if self._groups is not None:
            return self._layout, self._conclude_by_key(self._groups, learn, overall)
        return self._layout, {
            name: overall[name].padded(max_length, np.nan if blank.dtype.kind == "f" else blank)
            for name, blank in blanks.items()
        }

    def _start(self, batch: _tables.Batch) -> None:
        shapes = {name: _tables.dense_shape(batch.numbers[name]) for name in self._names}
        self._layout = Layout.of_shapes(shapes)
        for name, width in self._layout.widths.items():
            self._overall[name] = SketchedColumn(name, self._dtypes[name], self._epsilon, width)
        if self._by:
            names = [name for name, _ in self._split_into_lists(batch)]
            summaries = {f"the summary of {n}": Summary(n, epsilon=self._epsilon) for n in names}
            self._groups = Groups(list(map(str, self._by)), summaries, batch.weights is not None)

    def _split_into_lists(self, batch: _tables.Batch) -> Iterator[tuple[str, Any]]:
        """Yields a column for each list of the layout, with one or several values in a row."""
        assert self._layout is not None
        for name, width in self._layout.widths.items():
            column = batch.numbers[name]
            for index in range(width or 1):
                part = column[..., index] if width and column.shape.rank > 1 else column
                if isinstance(part, tf.Tensor) and part.shape.rank > 1:
                    part = tf.RaggedTensor.from_tensor(tf.reshape(part, [len(part), -1]))
                yield f"{name!r}[{index}]" if width else repr(name), part

    def _conclude_by_key(
        self, groups: Groups, learn: LearnLists, overall: dict[str, Lists]
    ) -> Arrays:
        keys, results = groups.results()
        arrays, has_key = _key_index.from_results(keys)
        parts = [overall]
        has_values = []
        for values, ranks, splits in results.values():
            parts.append(learn(Summaries(_tables.as_numbers(values, "data"), ranks, splits)))
            has_values.append(np.diff(splits) > 0)
        for name in overall:
            values, splits = Lists.concatenate([part[name] for part in parts])
            arrays[name] = np.append(values, values.dtype.type(0))  # Where an empty list may start.

        # All lists are now numbered: first those of all rows, then those of each group in turn.
        of_all_rows = np.arange(len(results))[:, None]
        own = len(results) + np.arange(np.size(has_values)).reshape(len(results), -1)
        chosen = np.hstack([of_all_rows, np.where(has_values, own, of_all_rows)[:, has_key]])
        return arrays | {"starts": splits[chosen], "lengths": np.diff(splits)[chosen]}
