"""One pass over data of any kind."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import _datasets
from tf_custom_ops._tables._batch import Batch, dense_shape, invalid_argument
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._names import (
    WHOLE,
    Name,
    describe,
    is_list_of_tables,
    is_table,
    pick_numbers,
    read_columns,
    require,
    split_columns,
)
from tf_custom_ops._tf_private import data_nest
from tf_custom_ops._warnings import warn

# What the second part of a pair is, where the caller does not say. Weights come with a warning.
Pairs = Literal["labels", "weights", "weights_unless_table"]

# Data in memory is read in slices, so that Ctrl-C is heard and no whole column is copied.
_VALUES_IN_A_SLICE = 2**22
_FEWEST_ROWS, _MOST_ROWS = 2**14, 2**18


class Wanted(NamedTuple):
    """The columns to read, by how they are read.

    Each batch decides whether one of `values` is numbers or text. Text goes with the keys, but a
    row may have any number of strings, as a sentence has words.
    """

    numbers: Sequence[Name] = ()
    keys: Sequence[Name] = ()
    values: Sequence[Name] = ()

    @property
    def names(self) -> list[Name]:
        return list(dict.fromkeys(itertools.chain(*self)))

    @classmethod
    def by_any(cls, users: Iterable["Wanted"]) -> "Wanted":
        kinds = zip(*users, strict=True)
        return cls(*(list(dict.fromkeys(itertools.chain(*names))) for names in kinds))


class Table:
    """Named columns, or other data as the one column `WHOLE`, ready to be read once.

    Args:
      data: Numbers, a dict, a frame, a dataset or an iterator of batches.
      label: What messages call `data`.
      weights: A column's name or, for data in memory, numbers.
      weighted: Whether the second part of a pair is weights. None leaves it to `pairs`.
      steps: The number of batches to read from a dataset or an iterator. By default all.

    Attributes:
      columns: Those of the data in memory, of an iterator's first batch or of a dataset's spec.
      dataset: The data, if it is a dataset.
      has_fixed_dtypes: False for an iterator, whose integers become floats in a batch with a gap.
    """

    def __init__(
        self,
        data: Any,
        label: str = "data",
        *,
        weights: Any = None,
        weighted: bool | None = None,
        pairs: Pairs = "labels",
        steps: int | None = None,
    ) -> None:
        if weighted not in (None, False, True):
            raise TypeError(f"weighted must be True, False or None, got {weighted!r}")
        self.label = label
        self._weights = weights
        self.dataset: tf.data.Dataset | None = None
        self.has_fixed_dtypes = True
        self._elements: Iterable[Any] = [data]
        if isinstance(data, tf.data.Dataset):
            self.dataset = data if steps is None else data.take(steps)
            _datasets.refuse_endless(self.dataset, label)
            first, self._has_parts = data.element_spec, isinstance(data.element_spec, tuple)
        elif isinstance(data, Iterator) or is_list_of_tables(data):
            if steps is None and isinstance(data, itertools.count | itertools.cycle):
                raise ValueError(f"{label} is an endless iterator: give a part with islice")
            batches = itertools.islice(data, steps)
            first = next(batches, np.empty(0))
            self._elements = itertools.chain([first], batches)
            self.has_fixed_dtypes, self._has_parts = False, isinstance(first, tuple)
            if self._has_parts and weighted is None and all(map(np.isscalar, first)):
                raise TypeError(
                    f"{label} yields the tuple {first!r:.80}: yield a list for a batch of values, "
                    "or say with weighted= what the second number is"
                )
        elif steps is not None:
            raise ValueError(
                f"steps applies to a dataset only, or an iterator, got {steps} for an array"
            )
        else:
            first = data
            self._has_parts = (
                isinstance(data, tuple) and bool(data) and (bool(weighted) or is_table(data[0]))
            )

        self._weights_part = self._find_weights_part(first, weighted, pairs)
        self._first = first
        self.columns = read_columns(self._features(first), label)
        if isinstance(weights, str):
            self.require([weights], "weights")
        elif weights is not None and (self.dataset is not None or not self.has_fixed_dtypes):
            raise ValueError(
                f"weights given as {type(weights).__name__} cannot follow the batches of {label}: "
                "name a column, or make them (values, weights) pairs"
            )
        elif weighted and weights is None and self._weights_part is None:
            raise ValueError(f"weighted=True needs (values, weights) pairs, but {label} has none")

    @property
    def names(self) -> list[Name]:
        return [name for name in self.columns if name is not WHOLE]

    @property
    def is_weighted(self) -> bool:
        return self._weights is not None or self._weights_part is not None

    def require(self, names: Iterable[Name], user: str) -> None:
        require(self.columns, names, user)

    def pick_numbers(self, columns: Sequence[Name] | None, keys: Sequence[Name] = ()) -> list[Name]:
        weights = [self._weights] if isinstance(self._weights, str) else []
        return pick_numbers(self.columns, columns, [*keys, *weights])

    def components(self, names: Sequence[Name]) -> list[int]:
        """Returns where each column is among the tensors that a kernel gets from `dataset`."""
        starts = data_nest.flatten(_datasets.first_components(self.dataset))
        return [starts[part] for part in self._parts(names)]

    def progress(self, verbose: bool) -> keras.utils.Progbar:
        """Returns a bar that counts the elements of a dataset or an iterator."""
        total = int(self.dataset.cardinality()) if verbose and self.dataset is not None else 0
        return keras.utils.Progbar(total if total > 0 else None, verbose=int(verbose))

    def warn_if_unbatched(self, names: Sequence[Name]) -> None:
        """A vector of fixed size is read as a batch, unless a scalar is read with it."""
        if self.dataset is None or any(self.columns[name].is_scalar for name in names):
            return
        if WHOLE not in self.columns and not any(c.is_scalar for c in self.columns.values()):
            return
        for column in (self.columns[name] for name in names):
            shape = dense_shape(column.spec)
            if len(shape) == 1 and (shape[0] or 0) > 1:
                warn(
                    f"the elements of {column.label} have the shape {shape} and are read as "
                    "batches of one column; if they are rows, batch the dataset"
                )

    def batches(
        self, wanted: Wanted, *, ragged: Sequence[Name] = (), verbose: bool = False
    ) -> Iterator[Batch]:
        """Reads the `wanted` columns. Eager only for a dataset.

        Lists are ragged rows, whatever their lengths, in the columns that `ragged` names and in
        those that were ragged in an iterator's first batch.
        """
        self.require(wanted.names, "the call")
        if not self.has_fixed_dtypes:
            ragged = [*ragged, *filter(self._began_ragged, wanted.names)]
        in_memory = self.dataset is None and self.has_fixed_dtypes
        progress, done, first_row = self.progress(verbose), 0, 0
        for given, weights, count in self._read(wanted.names):
            columns = {name: given[name] for name in wanted.names}
            if not in_memory and _is_one_row(columns.values()):
                columns, weights = self._as_one_row(columns, weights)
            columns |= {name: columns[name].as_ragged() for name in ragged}
            texts = [name for name in wanted.values if columns[name].holds_text]
            numbers = [*wanted.numbers, *(name for name in wanted.values if name not in texts)]
            num_rows, slices = _plan_slices(columns, numbers, [*wanted.keys, *texts], weights)
            if in_memory:
                progress.target = len(slices)
            for rows in slices:
                batch = self._batch(columns, weights, numbers, rows)
                batch.first_row = first_row + (rows.start if rows else 0)
                for name in dict.fromkeys([*wanted.keys, *texts]):
                    batch.keys[name] = columns[name].keys(rows, ragged=name not in wanted.keys)
                yield batch
                done += count if rows is slices[-1] else in_memory
                if verbose:
                    progress.update(done, finalize=False)
            first_row += num_rows
        if verbose and done:
            progress.update(done, finalize=True)

    def for_each(
        self, visit: Callable[[Batch], None], numbers: Sequence[Name], *, verbose: bool
    ) -> None:
        """Calls `visit` with each batch, eagerly or in the graph that is being built."""
        if self.dataset is None or tf.executing_eagerly():
            for batch in self.batches(Wanted(numbers), verbose=verbose and tf.executing_eagerly()):
                visit(batch)
            return

        def step(unused: tf.Tensor, element: Any) -> tf.Tensor:
            visit(self._batch(*self._split(element), numbers, None))
            return unused

        self.dataset.reduce(0, step)

    def _find_weights_part(self, element: Any, weighted: bool | None, pairs: Pairs) -> int | None:
        size = len(element) if self._has_parts else 1
        if not 1 <= size <= 3:
            raise ValueError(
                f"tuples in {self.label} must be (x, y), (x, weights) or (x, y, weights), "
                f"got {size} parts"
            )
        is_guess = size == 2 and weighted is None and pairs != "labels"
        is_guess = is_guess and (pairs == "weights" or not is_table(element[0]))
        if not (size == 3 or (size == 2 and weighted) or is_guess):
            return None
        if self._weights is not None:
            advice = ", or say weighted=False if those are labels" if is_guess else ""
            raise ValueError(
                f"{self.label} holds its own weights, so give no other weights{advice}"
            )
        if is_guess:
            warn(
                f"the pairs in {self.label} are read as (values, weights). Say weighted=True if "
                "that is right, or weighted=False if they are (features, labels)"
            )
        return size - 1

    def _features(self, element: Any) -> Any:
        return element[0] if self._has_parts else element

    def _split(self, element: Any) -> tuple[dict[Name, Column], Column | None]:
        """Returns the columns and the weights of one element."""
        if self._has_parts and not (
            isinstance(element, tuple) and len(element) > (self._weights_part or 0)
        ):
            raise TypeError(f"{self.label} began with a tuple, but goes on with {element!r:.80}")
        is_first = element is self._first and self.has_fixed_dtypes
        columns = self.columns if is_first else read_columns(self._features(element), self.label)
        if isinstance(self._weights, str):
            require(columns, [self._weights], "weights")
            return columns, columns[self._weights]
        weights = self._weights if self._weights_part is None else element[self._weights_part]
        return columns, None if weights is None else Column(weights, "weights")

    def _parts(self, names: Sequence[Name]) -> list[int]:
        parts = split_columns(self._features(_datasets.number_parts(self.dataset)), self.label)
        for name in names:
            if not isinstance(parts[name], int):
                raise TypeError(f"{describe(self.label, name)} must be one tensor, got a tuple")
        return [parts[name] for name in names]

    def _read(self, names: list[Name]) -> Iterator[tuple[dict[Name, Column], Column | None, int]]:
        """Yields columns, their weights and the number of elements that they came in."""
        if self.dataset is None:
            for columns, weights in map(self._split, self._elements):
                require(columns, names, "the call")
                yield columns, weights, 1
            return
        parts, weights_label = self._parts(names), "weights"
        if isinstance(self._weights, str):
            parts += self._parts([self._weights])
            weights_label = describe(self.label, self._weights)
        elif self._weights_part is not None:
            parts.append(_datasets.number_parts(self.dataset)[self._weights_part])
            if data_nest.is_nested(parts[-1]):
                spec = self.dataset.element_spec[self._weights_part]
                raise TypeError(f"the weights in {self.label} must be one tensor, got {spec}")
        for tensors, count in _datasets.read_parts(self.dataset, parts):
            pairs = zip(names, tensors, strict=False)
            columns = {name: Column(tensor, describe(self.label, name)) for name, tensor in pairs}
            yield columns, Column(tensors[-1], weights_label) if self.is_weighted else None, count

    def _began_ragged(self, name: Name) -> bool:
        return name is not WHOLE and self.columns[name].has_ragged_lists

    def _as_one_row(
        self, columns: dict[Name, Column], weights: Column | None
    ) -> tuple[dict[Name, Column], Column | None]:
        def varies(name: Name) -> bool:
            return self.dataset is not None and None in dense_shape(self.columns[name].spec)[:1]

        rows = {name: column.as_one_row(ragged=varies(name)) for name, column in columns.items()}
        return rows, None if weights is None else weights.as_one_row()

    def _batch(
        self,
        columns: dict[Name, Column],
        weights: Column | None,
        numbers: Sequence[Name],
        rows: slice | None,
    ) -> Batch:
        tensors = {name: columns[name].numbers(rows) for name in dict.fromkeys(numbers)}
        batch = Batch(self.label, tensors, keys={}, is_from_dataset=self.dataset is not None)
        if weights is not None:
            is_common = weights.num_rows(as_keys=False) in (None, 1)
            batch.weights = weights.numbers(None if is_common else rows)
            batch.weights_label = weights.label
        return batch


def _is_one_row(columns: Iterable[Column]) -> bool:
    """Whether an element has vectors beside a scalar, so that they cannot be batches."""
    return len({column.is_scalar for column in columns}) > 1


def _plan_slices(
    columns: dict[Name, Column],
    numbers: Sequence[Name],
    keys: Sequence[Name],
    weights: Column | None,
) -> tuple[int, list[slice | None]]:
    """Returns the number of rows and the slices to read them in. None reads them whole."""
    lengths = {columns[name].label: columns[name].num_rows(as_keys=True) for name in keys}
    lengths |= {columns[name].label: columns[name].num_rows(as_keys=False) for name in numbers}
    known = {label: length for label, length in lengths.items() if length is not None}
    num_rows = max(known.values(), default=1)
    if keys and len(set(known.values())) > 1:
        raise ValueError(f"columns must have equal lengths, got {known}")
    num_weights = weights.num_rows(as_keys=False) if weights else None
    for label, length in known.items():
        if weights and num_weights not in (None, 1, length):
            raise invalid_argument(
                f"{weights.label} has {num_weights} rows, but {label} has {length}"
            )
    if num_rows <= _FEWEST_ROWS or None in lengths.values():
        return num_rows, [None]
    width = sum(columns[name].width for name in numbers) + len(keys)
    step = min(max(_VALUES_IN_A_SLICE // max(width, 1), _FEWEST_ROWS), _MOST_ROWS)
    if num_rows <= step or width == 0:
        return num_rows, [None]
    return num_rows, [slice(start, start + step) for start in range(0, num_rows, step)]
