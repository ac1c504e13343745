"""Gathers the quantile summaries of columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._sketched_column import SketchedColumn
from tf_custom_ops._summaries import Lists, Summaries
from tf_custom_ops._tables import WHOLE, Name
from tf_custom_ops._warnings import warn
from tf_custom_ops.layers._layout import Layout
from tf_custom_ops.layers._stores import Arrays

LearnLists = Callable[[Summaries], dict[str, Lists]]


class QuantileLearner:
    def __init__(
        self, table: _tables.Table, names: Sequence[Name], by: Sequence[Name] | None, epsilon: float
    ) -> None:
        self.numbers, self.keys = list(names), list(by or ())
        self._epsilon = epsilon
        self._dtypes = {name: SketchedColumn.dtypes(table, name) for name in names}
        self._layout: Layout | None = None  # A dataset's spec may not tell, so a batch does.
        self._columns: dict[Name, SketchedColumn] = {}
        if table.dataset is not None and WHOLE in table.columns:
            _warn_if_unbatched(table.columns[WHOLE].spec)

    def update(self, batch: _tables.Batch) -> None:
        if self._layout is None:
            shapes = {name: _tables.dense_shape(batch.numbers[name]) for name in self.numbers}
            self._layout = Layout.of_shapes(shapes)
            for name, width in self._layout.widths.items():
                self._columns[name] = SketchedColumn(name, self._dtypes[name], self._epsilon, width)
        for column in self._columns.values():
            column.update(batch)

    def merge(self, other: QuantileLearner) -> None:
        if self._layout is None:
            self._layout, self._columns = other._layout, other._columns
        elif other._layout is not None:
            if other._layout != self._layout:
                raise ValueError(
                    f"the tables have other columns: {self.numbers} and {other.numbers}"
                )
            for name, column in self._columns.items():
                column.merge(other._columns[name])

    def conclude(
        self, learn: LearnLists, blanks: Mapping[str, np.generic], max_length: int
    ) -> tuple[Layout, Arrays]:
        summaries = [column.sketch._summaries() for column in self._columns.values()]
        if self._layout is None or not any(len(summary.values) for summary in summaries):
            raise ValueError("data holds no values to adapt to: it is empty, NaN or of weight 0")
        learned = [learn(summary) for summary in summaries]
        arrays = {}
        for name, blank in blanks.items():
            filler = np.nan if blank.dtype.kind == "f" else blank
            arrays[name] = np.concatenate(
                [lists[name].padded(max_length, filler) for lists in learned]
            )
        return self._layout, arrays


def _warn_if_unbatched(spec: tf.TypeSpec) -> None:
    if isinstance(spec, tf.TensorSpec) and spec.shape.rank == 1 and (spec.shape[0] or 0) > 1:
        warn(
            f"elements of shape {spec.shape} are read as batches of one column; "
            "if they are rows, batch the dataset"
        )
