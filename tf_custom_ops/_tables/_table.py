"""`Table`, which makes passes over data of any kind."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Data, Weights
from tf_custom_ops._base.tf_private import data_nest
from tf_custom_ops._tables._batch import (
    Batch,
    ElementLayout,
    RowShape,
    look_ahead,
    plan_slices,
    refuse_numbers_as_parts,
    refuse_unclear_tuple,
)
from tf_custom_ops._tables._column import (
    WHOLE,
    CategoryRanks,
    Column,
    Name,
    describe,
    is_one_row,
    pick_numbers,
    read_columns,
    require,
    split_columns,
)
from tf_custom_ops._tables._frames import as_frame
from tf_custom_ops._tables._skipped import SkippedColumns
from tf_custom_ops._tables._sources import (
    first_components,
    flat_indices,
    is_batched,
    is_batches,
    is_endless_iterable,
    iterate,
    read_joined,
    refuse_endless,
    refuse_paths,
)
from tf_custom_ops._tables._streams import open_stream
from tf_custom_ops._tables._tensors import dense_shape

# Takes the number of a stream's parts, and returns their indices in the order to read them in.
PartOrder = Callable[[int], Iterable[int]]


class Table:
    """Named columns, or other data as the one column `WHOLE`, ready to be read.

    Args:
      data: Numbers, a dict, a frame, a dataset, a stream or an iterable of batches.
      label: What messages call `data`.
      weights: A column's name or, for data in memory, numbers.
      weighted: True if the second part of a pair is weights. Otherwise it is labels.
      steps: The number of batches to read, unless the data is in memory. By default all.

    Attributes:
      columns: Those of the data in memory, or of a schema or spec. For an iterable, each is from
        the first batch in which it is not all null.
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
        steps: int | None = None,
    ) -> None:
        if weighted not in (None, False, True):
            raise TypeError(f"weighted must be True, False or None, got {weighted!r}")
        refuse_paths(data, label)
        self.label = label
        self._data, self._steps = data, steps
        self.dataset: tf.data.Dataset | None = None
        self.stream = open_stream(data)
        self.is_iterable = self.stream is None and is_batches(data)
        self._read_ahead: Iterator[Batch] | None = None  # The pass that `look_ahead` began.
        self._had_rows = False
        self._has_picked_by_default = False

        first, others = self._first_element()
        if self.is_iterable and weighted is None:
            refuse_numbers_as_parts(first, label)
        elif self.is_in_memory and not weighted:
            refuse_unclear_tuple(first, label)
        self._layout = ElementLayout(
            first, label, weights, weighted, is_in_memory=self.is_in_memory
        )
        self.frame = None if self.is_iterable else as_frame(first, label)
        features = self._layout.features(first) if self.frame is None else self.frame
        self.columns = read_columns(features, label)
        if self.is_iterable:
            batches = map(self._layout.split, itertools.chain([first], others))
            self.columns, self._read_ahead = look_ahead(batches, None, self.columns)
        self._mark_chunks(self.columns)
        self.require(self._layout.weights_column, "weights")

    @property
    def names(self) -> list[Name]:
        return [name for name in self.columns if name is not WHOLE]

    @property
    def feature_names(self) -> list[Name]:
        """All columns but the weights."""
        return [name for name in self.columns if name not in self._layout.weights_column]

    @property
    def is_weighted(self) -> bool:
        return self._layout.is_weighted

    @property
    def types_may_differ(self) -> bool:
        """Whether batches may differ in dtype, as integers become floats in one that has a null."""
        return self.is_iterable or self.stream is not None

    @property
    def is_in_memory(self) -> bool:
        return self.dataset is None and not self.types_may_differ

    def require(self, names: Iterable[Name], user: str) -> None:
        require(self.columns, names, user)

    def pick_numbers(self, columns: Sequence[Name] | None, keys: Sequence[Name] = ()) -> list[Name]:
        """Returns `columns` or, by default, all that hold numbers but the keys and the weights."""
        self._has_picked_by_default |= columns is None
        return pick_numbers(self.columns, columns, [*keys, *self._layout.weights_column])

    def components(self, names: Sequence[Name]) -> list[int]:
        """Returns where each column is among the tensors that a kernel gets from `dataset`."""
        starts = data_nest.flatten(first_components(self.dataset))
        return [starts[index] for index in self._flat_indices(names)]

    def progress(self, verbose: bool) -> keras.utils.Progbar:
        """Returns a bar that counts the elements of a dataset or an iterable."""
        total = int(self.dataset.cardinality()) if verbose and self.dataset is not None else 0
        return keras.utils.Progbar(total if total > 0 else None, verbose=int(verbose))

    def look_ahead(self, names: Sequence[Name]) -> None:
        """Reads the first rows of a stream's list columns, whose schema gives no length."""
        if self.stream is None or not (lists := self._lists_without_rows(names)):
            return
        if self.stream.can_peek:
            self.columns, _ = look_ahead(self._from_stream(lists), lists, self.columns)
        else:
            batches = self._read_ahead or self._from_stream(list(self.columns))
            self.columns, self._read_ahead = look_ahead(batches, lists, self.columns)

    def refuse_unbatched(self, names: Sequence[Name]) -> None:
        """Refuses a dataset's vectors of fixed size if they could be either rows or batches."""
        if self.dataset is None or is_one_row(self.columns[name] for name in names):
            return
        for column in (self.columns[name] for name in names):
            shape = dense_shape(column.spec)
            if len(shape) == 1 and (shape[0] or 0) > 1 and not is_batched(self.dataset):
                raise ValueError(
                    f"the elements of {column.label} have the shape {shape}, and may be rows or "
                    "batches: add .batch(n) if they are rows, or .unbatch().batch(n) if not"
                )

    def batches(
        self, names: Sequence[Name], *, verbose: bool = False, order: PartOrder | None = None
    ) -> Iterator[Batch]:
        """Reads the named columns. Every batch has rows, except that empty data gives one batch.

        Eager only for a dataset. Lists that are ragged in one batch are so in all that follow.
        With `order`, a stream is read a part at a time.
        """
        self.require(names, "the call")
        names = list(dict.fromkeys(names))
        progress, done, first_row = self.progress(verbose), 0, 0
        ranks = {name: CategoryRanks() for name in names} if self.types_may_differ else {}
        for read in self._read(names, order):
            self._mark_chunks(read.columns)
            for name, shared in ranks.items():
                read.columns[name].ranks = shared
            batch = Batch(read.columns, read.weights, first_row, self.dataset is not None)
            slices = plan_slices(batch.columns.values(), batch.weights) if names else None
            if self.is_in_memory:  # Then the bar counts slices, and otherwise elements.
                progress.target = len(slices) if slices else 1
            for index, part in enumerate(map(batch.__getitem__, slices) if slices else [batch], 1):
                yield part
                if verbose and self.is_in_memory:
                    progress.update(index, finalize=False)
            first_row += batch.num_rows
            done += progress.target if self.is_in_memory else read.num_elements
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
            visit(dataclasses.replace(self._layout.split(element), is_from_dataset=True))
            return unused

        self.dataset.reduce(0, step)

    def _first_element(self) -> tuple[object, Iterator[object]]:
        """Returns an element or a schema and, for an iterable, the elements that follow."""
        data, steps = self._data, self._steps
        if isinstance(data, tf.data.Dataset):
            self.dataset = data if steps is None else data.take(steps)
            refuse_endless(self.dataset, self.label)
            return data.element_spec, iter(())
        if self.stream is not None:
            return self.stream.empty(), iter(())
        if not self.is_iterable:
            if steps is not None:
                raise ValueError(
                    f"steps applies to a dataset only, or an iterator, got {steps} for an array"
                )
            return data, iter(())
        if steps is None and is_endless_iterable(data):
            raise ValueError(f"{self.label} is an endless iterator: give a part with islice")
        batches = itertools.islice(iterate(data), steps)
        first = next(batches, np.empty(0))
        refuse_paths([first], self.label)  # As `Path.glob` yields them.
        return first, batches

    def _mark_chunks(self, columns: dict[Name, Column]) -> None:
        for column in columns.values() if self.is_iterable else ():
            column.is_chunk = True

    def _lists_without_rows(self, names: Sequence[Name]) -> list[Name]:
        return [n for n in names if self.columns[n].num_rows == 0 and self.columns[n].holds_lists]

    def _read(self, names: list[Name], order: PartOrder | None) -> Iterator[Batch]:
        """Yields the named columns with an axis of rows. Without names, one column to count by."""
        needs_shapes = self.types_may_differ and bool(names)
        if not names:
            are_rows = self.dataset is not None and not is_batched(self.dataset)
            scalars = (n for n, column in self.columns.items() if are_rows and column.is_scalar)
            names = [*scalars, *pick_numbers(self.columns, None)][:1]
        skipped = None
        if self._has_picked_by_default and tf.executing_eagerly():
            skipped = SkippedColumns(self.columns, [*names, *self._layout.weights_column])
        batches = self._start_pass(names, skipped, order)
        shapes = {name: RowShape(self.columns[name]) for name in names if needs_shapes}
        has_rows = False
        for batch in batches:
            if not self.is_in_memory and not batch.has_rows:
                continue
            require(batch.columns, names, "the call")
            if skipped is not None:
                skipped.check(batch.columns)
            has_rows, columns, weights = True, {n: batch.columns[n] for n in names}, batch.weights
            if self._is_one_row(columns.values()):
                columns = {n: c.as_one_row(ragged=self._is_ragged(n)) for n, c in columns.items()}
                weights = weights and weights.as_one_row()
            elif needs_shapes:
                columns = {name: shapes[name].apply(columns[name]) for name in names}
            yield Batch(columns, weights, num_elements=batch.num_elements)
        if self._had_rows and not has_rows:
            raise ValueError(
                f"{self.label} had rows for one pass but has none for the next: it draws on "
                "something that can be read only once, so collect it first"
            )
        self._had_rows = has_rows
        if not has_rows:
            weights = Column(np.empty(0), "weights") if self.is_weighted else None
            yield Batch({name: self.columns[name] for name in names}, weights, num_elements=0)

    def _start_pass(
        self, names: list[Name], skipped: SkippedColumns | None, order: PartOrder | None
    ) -> Iterator[Batch]:
        """Returns batches with at least the named columns, and those that `skipped` must check."""
        if self.is_in_memory:
            return iter([self._layout.split(self._data, self.columns)])
        begun, self._read_ahead = self._read_ahead, None
        if self.is_iterable:
            return begun or map(
                self._layout.split, itertools.islice(iterate(self._data), self._steps)
            )
        unchecked = skipped.unchecked if skipped else []
        if self.stream is None:
            are_rows = any(self.columns[name].is_scalar for name in names[:1])
            joinable = [name for name in unchecked if _can_join(self.columns[name], are_rows)]
            return self._from_dataset(names + joinable)
        if skipped and unchecked and self.stream.can_peek:  # Saves reading text for the whole pass.
            with contextlib.suppress(TypeError):  # The pass raises it too, with a better example.
                skipped.check(read_columns(self.stream.head(unchecked), self.label))
            unchecked = skipped.unchecked
        batches = begun or self._from_stream(names + unchecked, order)
        self.columns, batches = look_ahead(batches, self._lists_without_rows(names), self.columns)
        return batches

    def _from_stream(self, names: list[Name], order: PartOrder | None = None) -> Iterator[Batch]:
        assert self.stream is not None
        names = list(dict.fromkeys([*names, *self._layout.weights_column]))
        if order is None:
            batches = self.stream.batches(names)
        else:
            parts = self.stream.parts()
            batches = (each for index in order(len(parts)) for each in parts[index].batches(names))
        return map(self._layout.split, itertools.islice(batches, self._steps))

    def _from_dataset(self, names: list[Name]) -> Iterator[Batch]:
        assert self.dataset is not None
        layout, label = self._layout, self.label
        indices = self._flat_indices([*names, *layout.weights_column])
        weights_label = (
            describe(label, *layout.weights_column) if layout.weights_column else "weights"
        )
        if layout.weights_part is not None:
            if not isinstance(index := layout.weights(flat_indices(self.dataset)), int):
                spec = layout.weights(self.dataset.element_spec)
                raise TypeError(f"the weights in {label} must be one tensor, got {spec}")
            indices.append(index)
        for tensors, count in read_joined(self.dataset, indices):
            pairs = zip(names, tensors, strict=False)
            columns = {name: Column(tensor, describe(label, name)) for name, tensor in pairs}
            weights = Column(tensors[-1], weights_label) if layout.is_weighted else None
            yield Batch(columns, weights, num_elements=count)

    def _flat_indices(self, names: Sequence[Name]) -> list[int]:
        """Returns the index of each column in a flattened element of the dataset."""
        found = split_columns(self._layout.features(flat_indices(self.dataset)), self.label)
        indices = []
        for name in names:
            if not isinstance(index := found[name], int):
                raise TypeError(f"{describe(self.label, name)} must be one tensor, got a tuple")
            indices.append(index)
        return indices

    def _is_one_row(self, columns: Collection[Column]) -> bool:
        """Like `is_one_row`, but columns in memory may be unrelated, so all must be scalars."""
        return is_one_row(columns) and (not self.is_in_memory or all(c.is_scalar for c in columns))

    def _is_ragged(self, name: Name) -> bool:
        """Whether a column of a dataset of single rows has rows of varying length."""
        return self.dataset is not None and None in dense_shape(self.columns[name].spec)[:1]


def _can_join(column: Column, are_rows: bool) -> bool:
    """Whether a dataset's text has one string a row, so that its elements can still be joined."""
    spec = column.declared_spec
    if not isinstance(spec, tf.TensorSpec):
        return False
    return spec.shape.rank == (0 if are_rows else 1) or spec.shape[1:] == [1]
