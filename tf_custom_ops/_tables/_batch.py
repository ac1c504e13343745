"""`Batch`, and how the elements of the user's data are unpacked and sliced into batches."""

import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Weights
from tf_custom_ops._tables import conversions
from tf_custom_ops._tables._array import Array, view_of
from tf_custom_ops._tables._column import (
    Column,
    Name,
    as_numbers,
    is_one_row,
    is_table,
    read_columns,
    require,
)
from tf_custom_ops._tables._sources import is_array
from tf_custom_ops._tables._tensors import AnyTensor, invalid_argument, stored_values

# Batches that are read ahead are held in memory, so `look_ahead` stops at any of these limits.
_MOST_BATCHES, _MOST_ROWS, _MOST_VALUES = 2**10, 2**18, 2**22
_VALUES_IN_A_SLICE = 2**22
_FEWEST_SLICE_ROWS, _MOST_SLICE_ROWS = 2**14, 2**18


@dataclasses.dataclass(frozen=True)
class Batch:
    """Some rows of a table's columns. `first_row` counts from the start of the data."""

    columns: dict[Name, Column]
    weights: Column | None = None
    first_row: int = 0
    is_from_dataset: bool = False  # Then it may be many elements, joined end to end.
    num_elements: int = 1  # How many of the user's elements it holds, for the progress bar.

    @property
    def has_rows(self) -> bool:
        return any(column.num_rows != 0 for column in self.columns.values())

    @property
    def num_rows(self) -> int:
        lengths = (column.num_rows for column in self.columns.values())
        return max((length for length in lengths if length is not None), default=1)

    def require_equal_lengths(self, names: Iterable[Name]) -> None:
        lengths = {self.columns[name].label: self.columns[name].num_rows for name in names}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"columns must have equal lengths, got {lengths}")

    def __getitem__(self, rows: slice) -> "Batch":
        weights = self.weights
        if weights is not None and weights.num_rows not in (None, 1):
            weights = weights[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Batch(columns, weights, self.first_row + rows.start, self.is_from_dataset)

    def row_weights(self) -> np.ndarray:
        """Returns a weight for each row, unchecked. Eager only."""
        if self.weights is None:
            return np.ones(self.num_rows)
        array = self.weights.read(conversions.as_numbers)
        weights = np.asarray(array.values)
        if array.row_splits is not None or weights.size not in (1, self.num_rows):
            raise ValueError(f"{self.weights.label} must be one for each row, got {weights.shape}")
        return np.broadcast_to(weights.ravel(), [self.num_rows])

    def weighted_values(self, name: Name) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns a column's stored values as our kernels take them, and float64 weights.

        The weights are checked, except where the value is null, and match the values' leading axes.
        """
        column, label = self.columns[name].numbers(), self.columns[name].label
        values, rows = stored_values(column)
        values = as_numbers(values, label)
        if self.weights is None:
            return values, None
        weights, weight_rows = stored_values(self.weights.numbers())
        weights = tf.cast(weights, tf.float64)
        if not tf.executing_eagerly():  # The kernel checks them.
            by_row = rows is not None and weight_rows is None and weights.shape.rank != 0
            return values, tf.gather(weights, rows) if by_row else weights
        if weight_rows is None and weights.shape.num_elements() != 1:
            _check_weights_shape(weights.shape, self.weights.label, column, label)
            if rows is not None:
                weights, weight_rows = tf.gather(weights, rows), rows
        return values, self._checked_weights(weights, self.weights.label, values, weight_rows)

    def _checked_weights(
        self, weights: tf.Tensor, label: str, values: tf.Tensor, rows: tf.Tensor | None
    ) -> tf.Tensor:
        """Raises for a negative or non-finite weight, or makes it 0 if its values are null."""
        numbers = view_of(weights)
        if numbers.min(initial=0) >= 0 and numbers.max(initial=0) < np.inf:
            return weights
        is_bad = ~((numbers >= 0) & (numbers < np.inf))
        is_null = np.isnan(values.numpy()).reshape(numbers.size, -1).all(axis=1)
        at_fault = np.argwhere(np.atleast_1d(is_bad & ~is_null.reshape(numbers.shape)))
        if not len(at_fault):
            return tf.where(is_bad, np.float64(0), weights)
        row, *inner = index = tuple(at_fault[0])
        place = [self.first_row + (row if rows is None else int(rows[row])), *inner]
        raise invalid_argument(
            f"weights must be finite and not negative, but {label}"
            f"[{', '.join(map(str, place))}] is {np.atleast_1d(numbers)[index]:g}"
        )


def _check_weights_shape(
    shape: tf.TensorShape, label: str, column: AnyTensor, column_label: str
) -> None:
    leading = shape.as_list()
    while leading[-1:] == [1] and len(leading) > 1:
        leading.pop()
    if leading != column.shape.as_list()[: len(leading)]:
        raise invalid_argument(
            f"{label} of shape {shape} do not fit {column_label} of shape {column.shape}: "
            "give one weight, one for each row or one for each value"
        )


class ElementLayout:
    """Finds the columns and weights in an element, which may be a tuple as in Keras.

    All elements must have the layout of `first`. The other arguments are those of `Table`.

    Attributes:
      weights_part: The index of the weights in a tuple, if they are in one.
      weights_column: The name of the column of weights, in a list that is empty if there is none.
    """

    def __init__(
        self,
        first: object,
        label: str,
        weights: Weights | None,
        weighted: bool | None,
        *,
        is_in_memory: bool,
    ) -> None:
        self._label, self._weights = label, weights
        self.weights_column: list[Name] = [weights] if isinstance(weights, str) else []
        self.weights_part: int | None = None
        self._is_tuple = False
        # In memory, a tuple may also be a row of numbers.
        if isinstance(first, tuple) and (
            not is_in_memory or (first and (weighted or is_table(first[0])))
        ):
            self._is_tuple = True
            self.weights_part = self._find_weights_part(first, weighted)
        if weights is not None and not (self.weights_column or is_in_memory):
            raise ValueError(
                f"weights given as {type(weights).__name__} cannot follow the batches of {label}: "
                "name a column, or make them (values, weights) pairs"
            )
        if weighted and not self.is_weighted:
            raise ValueError(f"weighted=True needs (values, weights) pairs, but {label} has none")

    @property
    def is_weighted(self) -> bool:
        return self._weights is not None or self.weights_part is not None

    def features(self, element: object) -> object:
        return self._part(element, 0) if self._is_tuple else element

    def weights(self, element: object) -> object:
        """Returns the element's weights, or None. Not for weights that are a column."""
        return (
            self._weights if self.weights_part is None else self._part(element, self.weights_part)
        )

    def split(self, element: object, columns: dict[Name, Column] | None = None) -> Batch:
        """Makes a batch of an element. Pass its `columns` if they were read already."""
        columns = columns or read_columns(self.features(element), self._label)
        if self.weights_column:
            require(columns, self.weights_column, "weights")
            return Batch(columns, columns[self.weights_column[0]])
        weights = self.weights(element)
        return Batch(columns, None if weights is None else Column(weights, "weights"))

    def _part(self, element: object, place: int) -> object:
        if not (isinstance(element, tuple) and len(element) > place):
            raise TypeError(f"{self._label} began with a tuple, but goes on with {element!r:.80}")
        return element[place]

    def _find_weights_part(self, first: tuple[object, ...], weighted: bool | None) -> int | None:
        label, size = self._label, len(first)
        if not 1 <= size <= 3:
            raise ValueError(
                f"tuples in {label} must be (x, y), (x, weights) or (x, y, weights), "
                f"got {size} parts"
            )
        if not (size == 3 or (size == 2 and weighted)):
            return None
        if self._weights is not None:
            raise ValueError(f"{label} holds its own weights, so give no other weights")
        return size - 1


def refuse_numbers_as_parts(first: object, label: str) -> None:
    """Refuses an element such as (1, 2), which could be a batch or a value and its weight."""
    if isinstance(first, tuple) and all(map(np.isscalar, first)):
        raise TypeError(
            f"{label} yields the tuple {first!r:.80}: yield a list for a batch of values, "
            "or say with weighted= what the second number is"
        )


def refuse_unclear_tuple(data: object, label: str) -> None:
    """Refuses a tuple in memory that could be (x, y) or several batches."""
    if not (isinstance(data, tuple) and len(data) > 1):
        return
    if is_array(data[0]) and not is_table(data[0]):
        raise TypeError(
            f"{label} is a tuple of arrays: pass x alone if it is (x, y), say weighted=True if it "
            f"is (values, weights), or pass np.stack({label}) if they are rows"
        )
    if len(data) == 2 and all(map(is_table, data)):
        features, labels = (set(read_columns(part, label)) for part in data)
        if features == labels:
            raise TypeError(
                f"{label} is a pair of tables with the same columns, but a pair is (features, "
                f"labels): pass list({label}) if they are two batches, or else the first alone"
            )


def look_ahead(
    batches: Iterator[Batch], names: Sequence[Name] | None, columns: dict[Name, Column]
) -> tuple[dict[Name, Column], Iterator[Batch]]:
    """Reads batches until the type and row shape of each named column are known.

    An empty or all-null batch has an arbitrary dtype, and the schema of a list column does not say
    whether all its lists have one length.

    Args:
      names: None means all those of the first batch that has rows.
      columns: What is known without any rows.

    Returns:
      `columns` with a representative batch for each of `names`, and all batches that have rows.
    """
    if names is not None and not names:
        return columns, batches
    held: list[Batch] = []
    samples: dict[Name, Column] = {}
    num_rows = num_values = 0
    for batch in batches:
        if not batch.has_rows:
            continue
        if names is None:
            columns, names = batch.columns, list(batch.columns)
        if is_one_row(batch.columns.values()):
            names = []
        names = [
            name
            for name in names
            if name in batch.columns and not _update_sample(batch.columns[name], name, samples)
        ]
        if not names:
            held.append(batch)
            break
        rows = max(batch.columns[name].num_rows or 0 for name in names)
        num_rows += rows
        num_values += rows * sum(map(_width, batch.columns.values()))
        if len(held) >= _MOST_BATCHES or num_rows >= _MOST_ROWS or num_values >= _MOST_VALUES:
            held.append(batch)
            break
        held.append(_copy(batch))  # A generator may refill its arrays for the next batch.
    return columns | samples, itertools.chain(held, batches)


def _update_sample(column: Column, name: Name, samples: dict[Name, Column]) -> bool:
    """Keeps the best sample of a column in `samples`. Returns whether its type is known."""
    try:
        if column.is_all_null:
            samples.setdefault(name, column)
            return False
        earlier = samples.get(name)
        if earlier is not None and not earlier.is_all_null:  # It had lists of one length.
            if column.row_shape != earlier.row_shape:
                samples[name] = column.as_ragged()
                return True
            return False
        samples[name] = column
        if earlier is not None and _is_flat(earlier, "f") and _is_flat(column, "biu"):
            samples[name] = earlier  # With its NaN, the whole column is floats.
        return not (column.head(1).holds_lists and column.holds_lists and not column.is_ragged)
    except (TypeError, ValueError):  # A column that is not used may hold anything.
        samples[name] = column
        return True


def _is_flat(column: Column, kinds: str) -> bool:
    """Whether it has one value in each row, of one of these NumPy dtype kinds."""
    return column.row_shape == () and column.chunks[0].values.dtype.kind in kinds


def _width(column: Column) -> int:
    try:
        return column.width
    except (TypeError, ValueError):
        return 1


def _copy(batch: Batch) -> Batch:
    columns = dict(batch.columns)
    for name, column in columns.items():
        with contextlib.suppress(TypeError, ValueError):
            columns[name] = column.copy()
    return Batch(columns, batch.weights and batch.weights.copy())


class RowShape:
    """Conforms each batch of a column to the row shape that `look_ahead` found."""

    def __init__(self, sample: Column) -> None:
        self._is_known = sample.num_rows is not None and not sample.is_all_null
        self._shape = sample.row_shape if self._is_known else ()
        self._had_null_batch = False

    def apply(self, column: Column) -> Column:
        if self._shape is None:
            return column.as_ragged()
        if (shape := column.row_shape) == self._shape and self._is_known:
            return column
        if column.is_all_null:
            self._had_null_batch = True
            if not self._is_known:
                return column
            return Column(Array.of_nulls((column.num_rows or 0, *self._shape)), column.label)
        if shape and self._had_null_batch and not self._is_known:
            raise ValueError(
                f"{column.label} has rows of the shape {shape} after too many missing ones to "
                "wait for: drop those rows, or give the column lists of a fixed size"
            )
        if shape is None or not self._is_known:
            self._shape, self._is_known = shape, True
        return column


def plan_slices(columns: Collection[Column], weights: Column | None) -> list[slice] | None:
    """Returns slices to read large columns in, or None to read them whole.

    Between slices Ctrl-C is noticed, and no conversion copies a whole column.
    """
    num_weights = None if weights is None else weights.num_rows
    for column in columns:
        if weights and num_weights not in (None, 1) and column.num_rows not in (None, num_weights):
            raise invalid_argument(
                f"{weights.label} has {num_weights} rows, but {column.label} has {column.num_rows}"
            )
    lengths = {column.num_rows for column in columns}
    num_rows = lengths.pop() if len(lengths) == 1 else None
    if num_rows is None or num_rows <= _FEWEST_SLICE_ROWS:
        return None
    if not (width := sum(column.width for column in columns)):
        return None
    step = min(max(_VALUES_IN_A_SLICE // width, _FEWEST_SLICE_ROWS), _MOST_SLICE_ROWS)
    slices, start = [], 0
    # A slice that spans two chunks is a copy, so only small chunks are joined.
    for end in sorted({end for column in columns for end in column.chunk_ends}):
        if end - start >= _FEWEST_SLICE_ROWS or end == num_rows:
            slices += [slice(row, min(row + step, end)) for row in range(start, end, step)]
            start = end
    return slices if len(slices) > 1 else None
