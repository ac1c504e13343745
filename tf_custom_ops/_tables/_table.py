"""Passes over data of any kind."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import _dataset_columns, _datasets, _kinds
from tf_custom_ops._tables._batch import Batch
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._frames import as_frame
from tf_custom_ops._tables._names import (
    WHOLE,
    Name,
    is_one_row,
    pick_numbers,
    read_columns,
    require,
)
from tf_custom_ops._tables._parts import (
    Element,
    Pairs,
    Parts,
    refuse_numbers_as_parts,
    warn_of_twin_tables,
)
from tf_custom_ops._tables._skipped import SAMPLE_ROWS, SkippedColumns
from tf_custom_ops._tables._slices import plan_slices
from tf_custom_ops._tables._streams import open_stream
from tf_custom_ops._tables._tensors import dense_shape
from tf_custom_ops._typing import Data, Weights
from tf_custom_ops._warnings import warn


class Table:
    """Named columns, or other data as the one column `WHOLE`, ready to be read.

    Args:
      data: Numbers, a dict, a frame, a dataset, a stream or an iterable of batches.
      label: What messages call `data`.
      weights: A column's name or, for data in memory, numbers.
      weighted: Whether the second part of a pair is weights. None leaves it to `pairs`.
      steps: The number of batches to read, unless the data is in memory. By default all.

    Attributes:
      columns: Those of the data in memory, of an iterable's first batch, or of a schema or spec.
      dataset: The data, if it is a dataset.
      frame: The data if it is a frame, or a frame without rows if it is a stream.
      stream: The data, if it is a stream.
      is_iterable: Whether the data is an iterable of batches, which have no schema.
    """

    def __init__(
        self,
        data: Data,
        label: str = "data",
        *,
        weights: Weights | None = None,
        weighted: bool | None = None,
        pairs: Pairs = "labels",
        steps: int | None = None,
    ) -> None:
        if weighted not in (None, False, True):
            raise TypeError(f"weighted must be True, False or None, got {weighted!r}")
        _kinds.refuse_paths(data, label)
        self.label = label
        self._data, self._steps = data, steps
        self.dataset: tf.data.Dataset | None = None
        self.stream = open_stream(data)
        self.is_iterable = self.stream is None and _kinds.is_batches(data)
        self._begun: Iterator[object] | None = None  # The pass that gave the first batch.
        self._has_picked_by_default = False

        first = self._first_element()
        if self.is_iterable and weighted is None:
            refuse_numbers_as_parts(first, label)
        elif self.is_in_memory:
            warn_of_twin_tables(first, label)
        self._parts = Parts(first, label, weights, weighted, pairs, is_in_memory=self.is_in_memory)
        self.frame = None if self.is_iterable else as_frame(first, label)
        features = self._parts.features(first) if self.frame is None else self.frame
        self.columns = read_columns(features, label)
        self._mark_chunks(self.columns)
        self.require(self._parts.weights_column, "weights")

    @property
    def names(self) -> list[Name]:
        return [name for name in self.columns if name is not WHOLE]

    @property
    def feature_names(self) -> list[Name]:
        """All columns but the weights."""
        return [name for name in self.columns if name not in self._parts.weights_column]

    @property
    def is_weighted(self) -> bool:
        return self._parts.is_weighted

    @property
    def may_drift(self) -> bool:
        """Whether batches may differ in dtype, as integers become floats in one that has a gap."""
        return self.is_iterable or self.stream is not None

    @property
    def is_in_memory(self) -> bool:
        return self.dataset is None and not self.may_drift

    def require(self, names: Iterable[Name], user: str) -> None:
        require(self.columns, names, user)

    def pick_numbers(self, columns: Sequence[Name] | None, keys: Sequence[Name] = ()) -> list[Name]:
        """Returns `columns` or, by default, all that hold numbers but the keys and the weights."""
        self._has_picked_by_default |= columns is None
        return pick_numbers(self.columns, columns, [*keys, *self._parts.weights_column])

    def components(self, names: Sequence[Name]) -> list[int]:
        """Returns where each column is among the tensors that a kernel gets from `dataset`."""
        return _dataset_columns.components(self.dataset, self._parts, names, self.label)

    def progress(self, verbose: bool) -> keras.utils.Progbar:
        """Returns a bar that counts the elements of a dataset or an iterable."""
        total = int(self.dataset.cardinality()) if verbose and self.dataset is not None else 0
        return keras.utils.Progbar(total if total > 0 else None, verbose=int(verbose))

    def warn_if_unbatched(self, names: Sequence[Name]) -> None:
        """A vector of fixed size is read as a batch, unless a scalar is read with it."""
        if self.dataset is None or is_one_row(self.columns[name] for name in names):
            return
        if WHOLE not in self.columns and not is_one_row(self.columns.values()):
            return
        for column in (self.columns[name] for name in names):
            shape = dense_shape(column.spec)
            if len(shape) == 1 and (shape[0] or 0) > 1:
                warn(
                    f"the elements of {column.label} have the shape {shape} and are read as "
                    "batches of one column; if they are rows, batch the dataset"
                )

    def batches(self, names: Sequence[Name], *, verbose: bool = False) -> Iterator[Batch]:
        """Reads the named columns. There is always a batch, even if it has no rows.

        Eager only for a dataset. Lists that are ragged in one batch are so in all that follow.
        """
        self.require(names, "the call")
        names = list(dict.fromkeys(names))
        progress, done, first_row = self.progress(verbose), 0, 0
        ragged: set[Name] = set()
        for columns, weights, count in self._read(names):
            columns |= {name: columns[name].as_ragged() for name in ragged}
            self._mark_chunks(columns)
            if self.may_drift:
                ragged |= {name for name in names if columns[name].is_ragged}
            batch = Batch(columns, weights, first_row, self.dataset is not None)
            slices = plan_slices(columns.values(), weights) if names else None
            parts = [batch] if slices is None else (_sliced(batch, rows) for rows in slices)
            if self.is_in_memory:
                progress.target = 1 if slices is None else len(slices)
            for part in parts:
                yield part
                done += self.is_in_memory
                if verbose and self.is_in_memory:
                    progress.update(done, finalize=False)
            first_row += batch.num_rows
            done += count * (not self.is_in_memory)
            if verbose and done:
                progress.update(done, finalize=False)
        if verbose and done:
            progress.update(done, finalize=True)

    def for_each(
        self, visit: Callable[[Batch], None], names: Sequence[Name], *, verbose: bool
    ) -> None:
        """Calls `visit` with each batch, eagerly or in the graph that is being built."""
        if self.dataset is None or tf.executing_eagerly():
            for batch in self.batches(names, verbose=verbose and tf.executing_eagerly()):
                visit(batch)
            return

        def step(unused: tf.Tensor, element: object) -> tf.Tensor:
            columns, weights, _ = self._parts.split(element)
            visit(Batch(columns, weights, is_from_dataset=True))
            return unused

        self.dataset.reduce(0, step)

    def _first_element(self) -> object:
        data, steps = self._data, self._steps
        if isinstance(data, tf.data.Dataset):
            self.dataset = data if steps is None else data.take(steps)
            _datasets.refuse_endless(self.dataset, self.label)
            return data.element_spec
        if self.stream is not None:
            return self.stream.empty()
        if not self.is_iterable:
            if steps is not None:
                raise ValueError(
                    f"steps applies to a dataset only, or an iterator, got {steps} for an array"
                )
            return data
        if steps is None and isinstance(data, itertools.count | itertools.cycle):
            raise ValueError(f"{self.label} is an endless iterator: give a part with islice")
        batches = _kinds.iterate(data)
        first = next(batches, np.empty(0))
        _kinds.refuse_paths([first], self.label)  # As `Path.glob` yields them.
        self._begun = itertools.chain([first], batches)
        return first

    def _mark_chunks(self, columns: dict[Name, Column]) -> None:
        for column in columns.values() if self.is_iterable else ():
            column.is_chunk = True

    def _read(self, names: list[Name]) -> Iterator[Element]:
        """Yields the named columns with an axis of rows. For no names, any that has the length."""
        names = names or pick_numbers(self.columns, None)[:1]
        skipped = None
        if self._has_picked_by_default and tf.executing_eagerly():
            skipped = SkippedColumns(self.columns, [*names, *self._parts.weights_column])
        element = None
        for element in self._elements(names, skipped):
            require(element.columns, names, "the call")
            if skipped is not None:
                skipped.look_at(element.columns)
            yield self._with_rows(element._replace(columns={n: element.columns[n] for n in names}))
        if element is None:
            weights = Column(np.empty(0), "weights") if self.is_weighted else None
            yield Element({name: self.columns[name] for name in names}, weights, 0)

    def _elements(self, names: list[Name], skipped: SkippedColumns | None) -> Iterator[Element]:
        waiting = [] if skipped is None else skipped.waiting
        if self.dataset is not None:
            sampled = _dataset_columns.text_that_joins(
                {name: self.columns[name] for name in waiting},
                is_one_row=any(self.columns[name].is_scalar for name in names[:1]),
            )
            return _dataset_columns.read(self.dataset, self._parts, names + sampled, self.label)
        if self.is_in_memory:
            return iter([self._parts.split(self._data, self.columns)])
        if self.stream is None:
            batches, self._begun = self._begun or _kinds.iterate(self._data), None
        else:
            if skipped and waiting and (head := self.stream.head(waiting, SAMPLE_ROWS)) is not None:
                skipped.look_at(read_columns(head, self.label))
            batches = self.stream.batches(
                list(dict.fromkeys([*names, *self._parts.weights_column]))
            )
        return map(self._parts.split, itertools.islice(batches, self._steps))

    def _with_rows(self, element: Element) -> Element:
        columns, weights, count = element
        if not is_one_row(columns.values()):
            return element
        if self.is_in_memory and not all(column.is_scalar for column in columns.values()):
            return element  # Its columns need not have anything to do with each other.

        def varies(name: Name) -> bool:
            return self.dataset is not None and None in dense_shape(self.columns[name].spec)[:1]

        rows = {name: column.as_one_row(ragged=varies(name)) for name, column in columns.items()}
        return Element(rows, None if weights is None else weights.as_one_row(), count)


def _sliced(batch: Batch, rows: slice) -> Batch:
    weights = batch.weights
    if weights is not None and weights.num_rows not in (None, 1):
        weights = weights[rows]
    columns = {name: column[rows] for name, column in batch.columns.items()}
    return Batch(columns, weights, batch.first_row + rows.start, batch.is_from_dataset)
