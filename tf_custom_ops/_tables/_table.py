"""`Table`, which makes passes over data of any kind."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Data, Weights
from tf_custom_ops._base.tf_private import data_nest
from tf_custom_ops._tables._batch import (
    Batch,
    Element,
    Parts,
    RowShape,
    look_ahead,
    plan_slices,
    refuse_numbers_as_parts,
    refuse_unclear_tuple,
)
from tf_custom_ops._tables._column import (
    WHOLE,
    Column,
    Name,
    Ranks,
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
    is_batched,
    is_batches,
    is_endless_iterable,
    iterate,
    number_parts,
    open_stream,
    read_parts,
    refuse_endless,
    refuse_paths,
)
from tf_custom_ops._tables._tensors import dense_shape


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
        the first batch that shows what it holds.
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
        self._begun: Iterator[Element] | None = None  # A pass that was begun to look ahead.
        self._had_rows = False
        self._has_picked_by_default = False

        first, others = self._first_element()
        if self.is_iterable and weighted is None:
            refuse_numbers_as_parts(first, label)
        elif self.is_in_memory and not weighted:
            refuse_unclear_tuple(first, label)
        self._parts = Parts(first, label, weights, weighted, is_in_memory=self.is_in_memory)
        self.frame = None if self.is_iterable else as_frame(first, label)
        features = self._parts.features(first) if self.frame is None else self.frame
        self.columns = read_columns(features, label)
        if self.is_iterable:
            elements = map(self._parts.split, itertools.chain([first], others))
            self.columns, self._begun = look_ahead(elements, None, self.columns)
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
        return _components(self.dataset, self._parts, names, self.label)

    def progress(self, verbose: bool) -> keras.utils.Progbar:
        """Returns a bar that counts the elements of a dataset or an iterable."""
        total = int(self.dataset.cardinality()) if verbose and self.dataset is not None else 0
        return keras.utils.Progbar(total if total > 0 else None, verbose=int(verbose))

    def look_ahead(self, names: Sequence[Name]) -> None:
        """Gives rows to those `columns` of a stream that are lists, whose schema has no length."""
        if self.stream is None or not (lists := self._lists_without_rows(names)):
            return
        if self.stream.can_peek:
            self.columns, _ = look_ahead(self._from_stream(lists), lists, self.columns)
        else:
            elements = self._begun or self._from_stream(list(self.columns))
            self.columns, self._begun = look_ahead(elements, lists, self.columns)

    def refuse_unbatched(self, names: Sequence[Name]) -> None:
        """A dataset's vector of fixed size may be a row or a batch, unless a scalar is read too."""
        if self.dataset is None or is_one_row(self.columns[name] for name in names):
            return
        for column in (self.columns[name] for name in names):
            shape = dense_shape(column.spec)
            if len(shape) == 1 and (shape[0] or 0) > 1 and not is_batched(self.dataset):
                raise ValueError(
                    f"the elements of {column.label} have the shape {shape}, and may be rows or "
                    "batches: add .batch(n) if they are rows, or .unbatch().batch(n) if not"
                )

    def batches(self, names: Sequence[Name], *, verbose: bool = False) -> Iterator[Batch]:
        """Reads the named columns. Each batch has rows, but no data gives one that has none.

        Eager only for a dataset. Lists that are ragged in one batch are so in all that follow.
        """
        self.require(names, "the call")
        names = list(dict.fromkeys(names))
        progress, done, first_row = self.progress(verbose), 0, 0
        ranks = {name: Ranks() for name in names} if self.may_drift else {}
        for columns, weights, count in self._read(names):
            self._mark_chunks(columns)
            for name, shared in ranks.items():
                columns[name].ranks = shared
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

    def _first_element(self) -> tuple[object, Iterator[object]]:
        """For an iterable, it also returns the batches that follow."""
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

    def _read(self, names: list[Name]) -> Iterator[Element]:
        """Yields the named columns with an axis of rows. For no names, any that has the length."""
        needs_shapes = self.may_drift and bool(names)
        if not names:
            are_rows = self.dataset is not None and not is_batched(self.dataset)
            scalars = (n for n, column in self.columns.items() if are_rows and column.is_scalar)
            names = [*scalars, *pick_numbers(self.columns, None)][:1]
        skipped = None
        if self._has_picked_by_default and tf.executing_eagerly():
            skipped = SkippedColumns(self.columns, [*names, *self._parts.weights_column])
        elements = self._elements(names, skipped)
        shapes = {name: RowShape(self.columns[name]) for name in names if needs_shapes}
        has_rows = False
        for element in elements:
            if not self.is_in_memory and not element.has_rows:
                continue
            require(element.columns, names, "the call")
            if skipped is not None:
                skipped.look_at(element.columns)
            has_rows, columns = True, {name: element.columns[name] for name in names}
            if needs_shapes and not is_one_row(columns.values()):
                columns = {name: shapes[name].apply(columns[name]) for name in names}
            yield self._with_rows(element._replace(columns=columns))
        if self._had_rows and not has_rows:
            raise ValueError(
                f"{self.label} had rows for one pass but has none for the next: it draws on "
                "something that can be read only once, so collect it first"
            )
        self._had_rows = has_rows
        if not has_rows:
            weights = Column(np.empty(0), "weights") if self.is_weighted else None
            yield Element({name: self.columns[name] for name in names}, weights, 0)

    def _elements(self, names: list[Name], skipped: SkippedColumns | None) -> Iterator[Element]:
        if self.is_in_memory:
            return iter([self._parts.split(self._data, self.columns)])
        begun, self._begun = self._begun, None
        if self.is_iterable:
            return begun or map(
                self._parts.split, itertools.islice(iterate(self._data), self._steps)
            )
        if self.dataset is not None:
            sampled = _text_that_joins(
                {name: self.columns[name] for name in (skipped.waiting if skipped else [])},
                is_one_row=any(self.columns[name].is_scalar for name in names[:1]),
            )
            return _read_dataset(self.dataset, self._parts, names + sampled, self.label)
        assert self.stream is not None
        if skipped and skipped.waiting and self.stream.can_peek:
            for element in itertools.islice(self._from_stream(skipped.waiting), 1):
                skipped.look_at(element.columns)
        elements = begun or self._from_stream(names + (skipped.waiting if skipped else []))
        self.columns, elements = look_ahead(elements, self._lists_without_rows(names), self.columns)
        return elements

    def _from_stream(self, names: list[Name]) -> Iterator[Element]:
        assert self.stream is not None
        batches = self.stream.batches(list(dict.fromkeys([*names, *self._parts.weights_column])))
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


def _components(
    dataset: tf.data.Dataset, parts: Parts, names: Sequence[Name], label: str
) -> list[int]:
    """Returns where each column is among the tensors that a kernel gets from `dataset`."""
    starts = data_nest.flatten(first_components(dataset))
    return [starts[place] for place in _places(dataset, parts, names, label)]


def _read_dataset(
    dataset: tf.data.Dataset, parts: Parts, names: Sequence[Name], label: str
) -> Iterator[Element]:
    places = _places(dataset, parts, [*names, *parts.weights_column], label)
    weights_label = describe(label, *parts.weights_column) if parts.weights_column else "weights"
    if parts.weights_part is not None:
        if not isinstance(place := parts.weights(number_parts(dataset)), int):
            spec = parts.weights(dataset.element_spec)
            raise TypeError(f"the weights in {label} must be one tensor, got {spec}")
        places.append(place)
    for tensors, count in read_parts(dataset, places):
        pairs = zip(names, tensors, strict=False)
        columns = {name: Column(tensor, describe(label, name)) for name, tensor in pairs}
        weights = Column(tensors[-1], weights_label) if parts.is_weighted else None
        yield Element(columns, weights, count)


def _text_that_joins(columns: Mapping[Name, Column], *, is_one_row: bool) -> list[Name]:
    """Returns the columns of text that can be read too, and leave the elements as easy to join."""
    specs = {name: column.declared_spec for name, column in columns.items()}
    return [
        name
        for name, spec in specs.items()
        if isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string
        if spec.shape.rank == (0 if is_one_row else 1) or spec.shape[1:] == [1]
    ]


def _places(dataset: tf.data.Dataset, parts: Parts, names: Sequence[Name], label: str) -> list[int]:
    """Returns that of each column in a flattened element."""
    numbers, places = split_columns(parts.features(number_parts(dataset)), label), []
    for name in names:
        if not isinstance(place := numbers[name], int):
            raise TypeError(f"{describe(label, name)} must be one tensor, got a tuple")
        places.append(place)
    return places
