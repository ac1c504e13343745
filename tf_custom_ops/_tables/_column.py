"""Columns in memory: one `Column`, the named columns of a table, and numbers without names."""

from __future__ import annotations

import bisect
import enum
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Foreign, Frame
from tf_custom_ops._tables import conversions
from tf_custom_ops._tables._array import Array, Text, if_any, not_numbers, not_rectangular
from tf_custom_ops._tables._frames import (
    arrow_columns,
    as_float_matrix,
    as_frame,
    frame_column,
    is_arrow_table,
    refuse_lazy,
)
from tf_custom_ops._tables._readers import (
    first_non_number,
    first_rows,
    holds_numbers,
    is_categorical,
    is_null,
    label_of,
    ordered_categories,
    read_chunks,
)
from tf_custom_ops._tables._tensors import (
    HALVES,
    KERNEL_DTYPES,
    AnyTensor,
    Keys,
    dense_shape,
    exact_dtype,
    holds_symbolic_tensors,
    is_tensor,
    keys_of_floats,
    sparse_rows,
)


class _FrameColumn(NamedTuple):
    """A column that is taken out of its frame only when it is used, since that takes time."""

    frame: Frame
    name: str


class CategoryRanks:
    """Numbers the categories of an ordered categorical, consistently across chunks and batches."""

    def __init__(self) -> None:
        self._ranks: dict[object, int] = {}
        self._last: tuple[Foreign, Array] | None = None  # The latest categories, and their ranks.

    @property
    def categories(self) -> list[object]:
        return list(self._ranks)

    def read(self, categories: Foreign, codes: Array, label: str) -> Array:
        """Returns the rank of each row's category."""
        last = self._last
        if not (last and type(last[0]) is type(categories) and last[0].equals(categories)):
            last = self._last = categories, self._ranks_of(categories, label)
        return last[1].take(np.asarray(codes.values), codes.missing)

    def _ranks_of(self, categories: Foreign, label: str) -> Array:
        """Returns the rank of each category. New ones must follow the last of the known ones."""
        listed = getattr(categories, "to_pylist", None) or categories.to_list
        values, known = listed(), len(self._ranks)
        is_null = np.array([value is None for value in values], bool)
        present = [value for value in values if value is not None]
        order = np.array([self._ranks.setdefault(v, len(self._ranks)) for v in present], np.int64)
        if np.any(np.diff(order) < 0) or (0 < known < len(self._ranks) and known - 1 not in order):
            raise ValueError(
                f"{label} is ordered, but its batches differ in their categories, such as "
                f"{present!r:.80}: give them all the same"
            )
        ranks = np.zeros(len(values), np.int64)
        ranks[~is_null] = order
        return Array(ranks, if_any(is_null))


class Column:
    """A column of any library, read on demand so that an unused one costs nothing.

    A column may also wrap a dataset's `tf.TypeSpec`, and then has no rows.

    Args:
      label: What messages call it.
      ragged: Whether rows that are lists are ragged. None makes them so if their lengths differ,
        and else a matrix, in which a null list is a row of nulls.

    Attributes:
      is_chunk: Whether it is one batch of several. Then all-null text can be read as numbers.
      ranks: The ranks of an ordered categorical's categories, shared with the other batches.
    """

    is_chunk = False
    ranks: CategoryRanks | None = None
    _sliced_from: Column | None = None
    _first_row = 0  # Its offset in `_whole`.

    def __init__(self, data: object, label: str, *, ragged: bool | None = None) -> None:
        self.label = label
        self._given = data
        self._ragged = ragged

    @property
    def _whole(self) -> Column:
        """The column that this one is a slice of, or itself. It decides dtype and shape.

        It is not stored: a reference cycle would keep each batch until a garbage collection.
        """
        return self if self._sliced_from is None else self._sliced_from

    # Type and shape.

    @functools.cached_property
    def holds_numbers(self) -> bool:
        """Whether it holds numbers or times, and is not categorical."""
        return holds_numbers(self._data)

    @property
    def holds_objects(self) -> bool:
        """Whether its dtype is `object`, which says nothing about its values."""
        return getattr(self._data, "dtype", None) is np.dtype(object)

    @property
    def holds_lists(self) -> bool:
        """Whether its rows are lists, whose lengths may differ. False if it cannot be read."""
        try:
            return self.chunks[0].row_splits is not None
        except (TypeError, ValueError):
            return False

    @functools.cached_property
    def is_categorical(self) -> bool:
        return is_categorical(self._data)

    @property
    def ranked_categories(self) -> list[object]:
        """The categories of an ordered categorical, lowest first. Empty for any other column."""
        whole = self._whole
        return whole.ranks.categories if whole._ranked is not None and whole.ranks else []

    @property
    def is_all_null(self) -> bool:
        """Whether it is empty or all null, so that its dtype and shape may be arbitrary."""
        if self.num_rows is None or self.tensor is not None:
            return self.num_rows == 0
        return _is_all_null(self.head(1).chunks[0]) and all(map(_is_all_null, self.chunks))

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        """The shape of a row, or None if it is ragged. Eager only."""
        if self.is_ragged:
            return None
        if self.tensor is not None:
            return tuple(self.tensor.shape[1:])
        length, inner = self._whole._list_length, self.chunks[0].values.shape[1:]
        return inner if length is None else (length, *inner)

    @property
    def is_scalar(self) -> bool:
        data = self._data
        if isinstance(data, Array):
            return data.values.shape == ()
        if hasattr(data, "shape"):
            return data.shape == ()
        return isinstance(data, str | bytes) or not hasattr(data, "__len__")

    @property
    def is_ragged(self) -> bool:
        if self.tensor is not None:
            return not isinstance(self._data, tf.Tensor)
        return self.chunks[0].row_splits is not None and self._whole._list_length is None

    @property
    def has_missing_lists(self) -> bool:
        return any(chunk.missing_rows is not None for chunk in self.chunks)

    @property
    def spec(self) -> tf.TypeSpec:
        """The spec of `numbers()`. For data in memory, the number of rows is left open."""
        if isinstance(self._data, tf.TypeSpec):
            return self._data
        sample = (self if self.num_rows is None else self[:0]).numbers()
        if isinstance(sample, tf.Tensor) and sample.shape.rank and sample.shape[0] == 0:
            return tf.TensorSpec([None, *sample.shape[1:]], sample.dtype)
        return tf.type_spec_from_value(sample)

    @property
    def declared_spec(self) -> tf.TypeSpec | None:
        """The spec of a dataset's column, unless it is a tuple."""
        return self._data if isinstance(self._data, tf.TypeSpec) else None

    @functools.cached_property
    def num_rows(self) -> int | None:
        """The length, or None for a scalar or a tensor in a graph. It reads no value."""
        data = self._data
        if self.is_scalar or (is_tensor(data) and not tf.executing_eagerly()):
            return None
        if isinstance(data, tf.TypeSpec):
            return 0
        return data.shape[0] if is_tensor(data) else len(data)

    @property
    def width(self) -> int:
        """The number of values in a row, counting a ragged axis as 1."""
        if is_tensor(self._data):
            return math.prod(size or 1 for size in dense_shape(self._data)[1:])
        return math.prod(self.chunks[0].values.shape[1:]) * (self._whole._list_length or 1)

    @functools.cached_property
    def chunk_ends(self) -> list[int]:
        """The row at which each chunk ends. A slice within one chunk is not copied."""
        if is_tensor(self._data):
            return [self.num_rows or 0]
        return list(itertools.accumulate(map(len, self.chunks)))

    # Slices, copies and reshaped forms.

    def __getitem__(self, rows: slice) -> Column:
        if isinstance(self._data, tf.Tensor | tf.RaggedTensor):
            return Column(self._data[rows], self.label, ragged=self._ragged)
        if isinstance(self._data, tf.SparseTensor):
            return Column(sparse_rows(self._data, rows), self.label)
        start, stop, _ = rows.indices(self.chunk_ends[-1])
        first = min(bisect.bisect_right(self.chunk_ends, start), len(self.chunks) - 1)
        last = max(bisect.bisect_left(self.chunk_ends, stop), first)
        parts = []
        for index in range(first, last + 1):
            offset = self.chunk_ends[index] - len(self.chunks[index])
            parts.append(self.chunks[index][max(start - offset, 0) : stop - offset])
        part = Column(Array.concatenate(parts), self.label, ragged=self._ragged)
        part._sliced_from, part._first_row = self._whole, self._first_row + start
        return part

    def head(self, count: int) -> Column:
        """Returns the first rows, without reading any other."""
        return Column(first_rows(self._data, count), self.label)

    def copy(self) -> Column:
        """Returns a column that does not change if the user refills the memory of this one."""
        if self.tensor is not None:
            return self
        column = Column(self.array.copy(), self.label, ragged=self._ragged)
        column.is_chunk, column.holds_numbers = self._whole.is_chunk, self.holds_numbers
        if self._whole is not self:
            column._list_length = self._whole._list_length
        column.is_categorical = self._whole.is_categorical
        column._has_nulls = self._whole._has_nulls
        column._has_fractional_categories = self._whole._has_fractional_categories
        column._categories = self._whole._categories and [
            (categories, codes.copy()) for categories, codes in self._whole._categories
        ]
        column._first_row = self._first_row
        return column

    def as_ragged(self) -> Column:
        """Returns this column, with lists read as ragged rows even if they have one length."""
        return Column(self._data, self.label, ragged=True)

    def as_text(self) -> Column:
        """Applies `str` to a column of Python objects, and keeps its nulls."""
        return Column([None if is_null(x) else str(x) for x in self._data], self.label)

    def without_unit_axis(self) -> Column:
        """Reads the shape [n, 1], which Keras gives a column, as [n]. Eager only."""
        array = self.array
        if array.row_splits is None and array.values.shape[1:] == (1,):
            array = array.reshape((len(array),))
        elif self._whole._list_length == 1 and len(array.values.shape) == 1:
            array = array.as_matrix(1).reshape((len(array),))
        else:
            return self
        return Column(array, self.label)

    def as_one_row(self, *, ragged: bool = False) -> Column:
        """Returns a column whose only row is all of this one."""
        data = self._data
        if isinstance(data, tf.SparseTensor):
            return Column(tf.sparse.expand_dims(data, 0), self.label)
        if not is_tensor(data):
            return Column([data], self.label)
        row = tf.expand_dims(data, 0)
        is_dense = isinstance(row, tf.Tensor)
        return Column(tf.RaggedTensor.from_tensor(row) if ragged and is_dense else row, self.label)

    # Values.

    @functools.cached_property
    def array(self) -> Array:
        """All chunks joined."""
        return Array.concatenate(self.chunks)

    def read(self, conversion: conversions.Conversion, *, as_lists: bool = False) -> Array:
        """Converts the column. Eager only. With `as_lists`, a matrix is read as ragged rows."""
        array, whole = self.array, self._whole
        if conversion is conversions.as_order and whole._ranked is not None:
            return whole._ranked[self._first_row : self._first_row + len(array)]
        has_nulls = whole._has_nulls
        if as_lists or self._ragged:
            array = array.as_lists()
        elif whole._list_length is not None:
            array = array.as_matrix(whole._list_length)
            has_nulls |= whole.has_missing_lists
        if conversion in conversions.OF_NUMBERS and array.is_text:
            example = first_non_number(whole.chunks)
            if example is None and whole.is_chunk:
                return array.with_values(np.full(array.values.shape, np.nan), None)
            found = "strings" if example is None else f"the string {example!r:.80}"
            raise not_numbers(self.label, found)
        if conversion is conversions.as_keys and whole._has_fractional_categories:
            return _as_labels(array)
        return conversion(array, self.label, has_nulls)

    def numbers(self) -> AnyTensor:
        """Returns a tensor in the column's dtype, or of floats if it has nulls or times."""
        return self._numbers

    @functools.cached_property
    def _numbers(self) -> AnyTensor:
        data = self.tensor
        if data is None or (data.dtype == tf.string and tf.executing_eagerly()):
            array = self.read(conversions.as_numbers)
            return _with_rows(tf.convert_to_tensor(array.values), array)
        if data.dtype != tf.uint64:
            exact_dtype(data.dtype, self.label)
        return tf.cast(data, tf.float32) if data.dtype in HALVES else data

    def keys(self) -> Keys:
        """Returns the column as a tensor of integers, bools or strings, with its mask of nulls."""
        data = self.tensor
        if data is None or (data.dtype.is_floating and tf.executing_eagerly()):
            array = self.read(conversions.as_keys)
            values = array.strings() if array.is_text else tf.convert_to_tensor(array.values)
            data, missing = _with_rows(values, array), array.missing
        else:
            missing = None
        if not isinstance(data, tf.Tensor):
            raise TypeError(f"{self.label} must have one key in each row, got lists")
        if data.dtype.is_floating:
            return keys_of_floats(data, self.label)
        return Keys(data, None if missing is None else tf.constant(missing))

    @functools.cached_property
    def chunks(self) -> list[Array]:
        """The chunks as they lie in memory. Lists are not yet stacked into a matrix."""
        chunks = read_chunks(self._data, self.label)
        is_uniform = len({chunk.values.dtype for chunk in chunks}) == 1
        return chunks if is_uniform else [Array.concatenate(chunks)]

    @functools.cached_property
    def _list_length(self) -> int | None:
        """The length of all its lists, if they are to be read as a matrix."""
        if self._ragged or self.chunks[0].row_splits is None or self.tensor is not None:
            return None
        lengths = set().union(*(chunk.list_lengths() for chunk in self.chunks))
        if self._ragged is None:
            return lengths.pop() or None if len(lengths) == 1 else None
        if len(lengths) > 1:
            found = f"lists of the lengths {min(lengths)} and {max(lengths)}"
            raise not_rectangular(self.label, found)
        return max(lengths, default=0)

    @functools.cached_property
    def _data(self) -> Foreign:
        data = self._given
        if isinstance(data, _FrameColumn):
            return frame_column(*data)
        is_variable = is_tensor(data) and not isinstance(data, AnyTensor)
        if is_variable or (isinstance(data, list | tuple) and holds_symbolic_tensors(data)):
            return tf.convert_to_tensor(data)
        return data

    @property
    def tensor(self) -> AnyTensor | None:
        """The data, if it is a tensor."""
        return self._data if isinstance(self._data, AnyTensor) else None

    @functools.cached_property
    def _has_nulls(self) -> bool:
        return any(chunk.missing is not None for chunk in self.chunks)

    @functools.cached_property
    def _categories(self) -> list[tuple[Foreign, Array]] | None:
        return ordered_categories(self._data)

    @functools.cached_property
    def _ranked(self) -> Array | None:
        """The ranks of an ordered categorical."""
        if self._categories is None:
            return None
        ranks = self.ranks = self.ranks or CategoryRanks()
        return Array.concatenate([ranks.read(*chunk, self.label) for chunk in self._categories])

    @functools.cached_property
    def _has_fractional_categories(self) -> bool:
        """Whether it is a categorical of floats that cannot be int64 keys, and so become text."""
        if self.chunks[0].values.dtype.kind != "f" or not self.is_categorical:
            return False
        floats = np.asarray(conversions.as_numbers(self.array, self.label, True).values)
        with np.errstate(invalid="ignore"):
            return bool(np.any(floats % 1 > 0) or np.any(np.abs(floats) > 2**53))


def _is_all_null(array: Array) -> bool:
    if not len(array) or array.values.shape[1:]:
        return not len(array)
    nulls = array.null_mask() if array.row_splits is None else array.missing_rows
    return nulls is not None and bool(nulls.all())


def _as_labels(floats: Array) -> Array:
    """Returns the floats as text."""
    distinct, codes = np.unique(np.asarray(floats.values), return_inverse=True)
    labels = np.array(list(map(label_of, distinct.tolist())), object)
    return floats.with_values(Text.of(labels)[codes.ravel()], floats.null_mask())


def _with_rows(values: tf.Tensor, array: Array) -> tf.Tensor | tf.RaggedTensor:
    if array.row_splits is None:
        return values
    return tf.RaggedTensor.from_row_splits(values, array.row_splits, validate=False)


# The named columns of a table.

Name = Hashable


class _Unnamed(enum.Enum):
    WHOLE = "whole"


WHOLE = _Unnamed.WHOLE  # The name of the one column of data that is not a table.


class _Path(tuple[Name, ...]):
    """The name of a column in a dict of dicts."""


def is_table(data: object) -> bool:
    """Whether `data` is in memory and has named columns."""
    is_plain = isinstance(data, Mapping) or _is_structured(data) or is_arrow_table(data)
    return is_plain or as_frame(data, "data") is not None


def read_columns(data: object, label: str) -> dict[Name, Column]:
    """Returns the columns of a table by name, and any other data as the column `WHOLE`."""
    return {
        name: Column(part, describe(label, name), ragged=False if name is WHOLE else None)
        for name, part in split_columns(data, label).items()
    }


def split_columns(data: object, label: str) -> dict[Name, object]:
    """Returns each column's data by name, unread. Nested dicts are flattened."""
    if is_arrow_table(data):
        return arrow_columns(data, label)
    if (frame := as_frame(data, label)) is not None:
        return {name: _FrameColumn(frame, name) for name in frame.columns}
    if _is_structured(data):
        return {name: data[name] for name in data.dtype.names or ()}
    if not isinstance(data, Mapping):
        refuse_lazy(data, label)
        return {WHOLE: data}
    columns = {}
    for name, part in data.items():
        if not isinstance(part, Mapping):
            columns[name] = part
            continue
        for inner, column in split_columns(part, label).items():
            columns[_Path((name, *(inner if isinstance(inner, _Path) else [inner])))] = column
    return columns


def nest(results: Mapping[Name, object]) -> Any:
    """Undoes `split_columns`: gives nested dicts, or the one result for the column `WHOLE`."""
    if WHOLE in results:
        return results[WHOLE]
    nested: dict[Name, Any] = {}
    for name, result in results.items():
        *outer, last = name if isinstance(name, _Path) else [name]
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), outer, nested)[last] = result
    return nested


def describe(label: str, name: Name) -> str:
    """Returns a column's label for messages, as the caller would write it: `data['x']`."""
    path = () if name is WHOLE else name if isinstance(name, _Path) else [name]
    return label + "".join(f"[{key!r}]" for key in path)


def require(columns: Mapping[Name, object], names: Iterable[Name], user: str) -> None:
    """Raises unless all `names` are columns. `user` is the argument that asked for them."""
    for name in names:
        if name not in columns:
            wanted = "numbers without names" if name is WHOLE else f"the column {name!r}"
            there = "got no table" if WHOLE in columns else f"the columns are {list(columns)}"
            raise ValueError(f"{user} needs {wanted}, but {there}")


def pick_numbers(
    columns: Mapping[Name, Column], wanted: Sequence[Name] | None, excluded: Sequence[Name] = ()
) -> list[Name]:
    """Returns the `wanted` columns or, by default, all that hold numbers."""
    if wanted is not None:
        require(columns, wanted, "columns")
        return list(wanted)
    others = [name for name in columns if name not in excluded]
    if WHOLE in columns:
        return others
    # If none holds numbers, return all, so that reading them raises with what they do hold.
    return [name for name in others if columns[name].holds_numbers] or others


def is_one_row(columns: Iterable[Column]) -> bool:
    """Whether an element of a dataset or an iterable is a row, and not a batch of rows."""
    return any(column.is_scalar for column in columns)


def _is_structured(data: object) -> TypeGuard[np.ndarray]:
    return isinstance(data, np.ndarray) and data.dtype.names is not None


# Numbers without names, such as an argument or a matrix.


def as_numbers(data: object, label: str) -> tf.Tensor:
    """Returns dense `data` as float32, float64 or int64, whichever holds it exactly.

    Python floats become float64, where `tf.convert_to_tensor` would round them to float32.
    """
    if isinstance(data, tf.Tensor) and data.dtype in KERNEL_DTYPES:
        return data  # Even a cast that does nothing costs as much as a small batch.
    if isinstance(data, tf.RaggedTensor | tf.SparseTensor | tf.data.Dataset):
        raise TypeError(f"{label} must be dense numbers, got a {type(data).__name__}")
    is_eager_uint64 = tf.executing_eagerly() and getattr(data, "dtype", None) is tf.uint64
    if is_eager_uint64 or not (is_tensor(data) or holds_symbolic_tensors(data)):
        data = _signed(to_array(data, label), label)
    tensor = tf.convert_to_tensor(data)
    dtype = exact_dtype(tensor.dtype, label)
    return tensor if tensor.dtype == dtype else tf.cast(tensor, dtype)


def to_array(data: object, label: str) -> np.ndarray:
    """Returns `data` as bools, integers or floats: its own dtype, unless it has nulls or times."""
    if type(data) is np.ndarray and data.dtype in (np.float32, np.float64, np.int64):
        return data
    if (frame := as_frame(data, label)) is None:
        return np.asarray(Column(data, label, ragged=False).read(conversions.as_numbers).values)
    if (matrix := as_float_matrix(frame, frame.columns)) is not None:
        return matrix
    columns = [to_array(_FrameColumn(frame, name), f"{label}[{name!r}]") for name in frame.columns]
    if not columns:
        return np.empty(frame.shape)
    matrix = np.stack(columns, axis=1)
    for index, column in enumerate(columns):
        if matrix.dtype.kind == "f" and column.dtype.kind in "iu":
            _refuse_rounded(column, matrix[:, index], label)
    return matrix


def _signed(array: np.ndarray, label: str) -> np.ndarray:
    if array.dtype.kind != "u":
        return array
    if array.max(initial=0) >= 2**63:
        raise not_numbers(label, array.max())
    return array.astype(np.int64)


def _refuse_rounded(integers: np.ndarray, floats: np.ndarray, label: str) -> None:
    for number in integers[np.abs(floats) >= 2**53].tolist():
        if int(float(number)) != number:
            raise TypeError(
                f"{label} mixes floats with {number}, which float64 cannot hold exactly"
            )
