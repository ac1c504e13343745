"""One column in memory."""

from __future__ import annotations

import datetime
import functools
import math
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import _numbers
from tf_custom_ops._tables._frames import as_series, is_gap, is_numpy_backed
from tf_custom_ops._tables._keys import KeyColumn, Keys, read_keys, read_ragged_keys


class InFrame(NamedTuple):
    """A column that is not taken out of its frame until it is used, since that takes time."""

    frame: nw.DataFrame[Any]
    name: str


class Column:
    """Converts its data on demand and by rows, so that what is not used costs nothing.

    A dataset's columns are described by Columns of their specs, which cannot be read.

    Args:
      ragged: Whether rows that are lists are ragged. None makes them so if their lengths differ,
        and else a matrix, in which a gap for a whole row is a row of gaps.
    """

    def __init__(self, data: Any, label: str, *, ragged: bool | None = None) -> None:
        self.label = label
        self._given = data
        self._ragged = ragged

    def as_ragged(self) -> Column:
        """Returns this column, with lists read as ragged rows even if they have one length."""
        return Column(self._data, self.label, ragged=True)

    def as_one_row(self, *, ragged: bool = False) -> Column:
        """Returns a column whose only row is all of this one."""
        data = self._data
        if isinstance(data, tf.SparseTensor):
            return Column(tf.sparse.expand_dims(data, 0), self.label)
        if not _is_tensor(data):
            return Column([data], self.label)
        row = tf.expand_dims(data, 0)
        is_dense = isinstance(row, tf.Tensor)
        return Column(tf.RaggedTensor.from_tensor(row) if ragged and is_dense else row, self.label)

    @functools.cached_property
    def _data(self) -> Any:
        given = self._given
        return given.frame.get_column(given.name) if isinstance(given, InFrame) else given

    @functools.cached_property
    def holds_numbers(self) -> bool:
        """Whether it is of numbers or times, judging by its dtype or its first value."""
        data = self._data
        if _is_tensor(data) or isinstance(data, tf.TypeSpec):
            dtype = getattr(data, "dtype", tf.variant)
            return dtype.is_floating or dtype.is_integer or dtype.is_bool
        if (series := as_series(data)) is None:
            return _holds_numbers(data) is not False
        if series.dtype in (nw.String, nw.Categorical, nw.Enum, nw.Struct, nw.Time):
            return False
        if series.dtype.is_numeric() or series.dtype.is_temporal():
            return True
        return _holds_numbers(_first_cells(series)) is not False

    @property
    def holds_text(self) -> bool:
        """Whether its values are text. Those of a categorical of numbers are not."""
        if self.holds_numbers:
            return False
        series = as_series(self._data)
        is_categorical = series is not None and series.dtype in (nw.Categorical, nw.Enum)
        return not (is_categorical and _holds_numbers(_first_value(series)))

    @property
    def is_scalar(self) -> bool:
        data = self._data
        if hasattr(data, "shape"):
            return data.shape == ()
        return isinstance(data, str | bytes) or not hasattr(data, "__len__")

    @property
    def has_ragged_lists(self) -> bool:
        """Whether its rows are lists that differ in length, where a gap counts as an empty one."""
        rows = self._lists
        return rows is not None and len({0 if is_gap(row) else len(row) for row in rows}) > 1

    @property
    def spec(self) -> tf.TypeSpec:
        """The type of its numbers. For data in memory, the number of rows is left open."""
        if isinstance(self._data, tf.TypeSpec):
            return self._data
        sample = self.numbers(None if self.num_rows(as_keys=False) is None else slice(0, 0))
        if isinstance(sample, tf.Tensor) and sample.shape.rank and sample.shape[0] == 0:
            return tf.TensorSpec([None, *sample.shape[1:]], sample.dtype)
        return tf.type_spec_from_value(sample)

    @property
    def width(self) -> int:
        """The numbers in a row, counting a ragged one as 1."""
        return math.prod(size for size in self._source.shape[1:] if size is not None)

    def num_rows(self, *, as_keys: bool) -> int | None:
        """The length, or None if the column can only be read whole."""
        source = self._keys.values if as_keys else self._source
        if not tf.executing_eagerly() or isinstance(source, tf.SparseTensor):
            return None
        return source.shape[0] if len(source.shape) else None

    def numbers(self, rows: slice | None = None) -> Any:
        """Returns a tensor, or a ragged or sparse one, in the column's own dtype."""
        part = self._source if rows is None else self._source[rows]
        if isinstance(part, nw.Series):
            part = _numbers.with_nan_for_nulls(part, self.label, self._needs_floats)
        if not _is_tensor(part):
            part = tf.convert_to_tensor(_numbers.to_array(part, self.label))
        if part.dtype in (tf.float16, tf.bfloat16):
            return tf.cast(part, tf.float32)
        if part.dtype != tf.uint64:
            _numbers.exact_dtype(part.dtype, self.label)
        return part

    def keys(self, rows: slice | None = None, *, ragged: bool = False) -> Keys:
        keys = self._keys.read(rows)
        if not ragged and not isinstance(keys.values, tf.Tensor):
            kind = type(keys.values).__name__
            raise TypeError(f"{self.label} must have one key in each row, got a {kind}")
        return keys

    @functools.cached_property
    def form(self) -> str | None:
        """The NumPy dtype for giving its values back, if they are bytes or times."""
        value = _first_value(self._data)
        if isinstance(value, bytes):
            return "bytes"
        if isinstance(value, datetime.date | np.datetime64):
            return "datetime64[us]"
        return "timedelta64[us]" if isinstance(value, datetime.timedelta | np.timedelta64) else None

    @functools.cached_property
    def _keys(self) -> KeyColumn:
        if self._lists is not None and (self._ragged or self.has_ragged_lists):
            return read_ragged_keys(self._lists, self.label)
        return read_keys(self._data if self._lists is None else self._lists, self.label)

    @functools.cached_property
    def _lists(self) -> list[Any] | None:
        """The rows, if each is a sequence or a gap. An array that has a dtype has no such rows."""
        data = self._data
        if (series := as_series(data)) is not None:
            lacks_rows = series.dtype == nw.Array and series.null_count()
            if not (lacks_rows or series.dtype in (nw.List, nw.Object)):
                return None
            data = series.to_list() if any(map(_is_sequence, _first_cells(series))) else []
        elif isinstance(data, np.ndarray) and (data.dtype != object or data.ndim != 1):
            return None
        if not _is_sequence(data):
            return None
        if not _is_sequence(next((row for row in data if not is_gap(row)), None)):
            return None
        return list(data) if all(_is_sequence(row) or is_gap(row) for row in data) else None

    @functools.cached_property
    def _needs_floats(self) -> bool:
        return _numbers.needs_floats(self._source)

    @functools.cached_property
    def _source(self) -> Any:
        """The numbers, in a form whose slices all convert to one dtype."""
        data = self._data
        if isinstance(data, tf.Tensor | tf.RaggedTensor | tf.SparseTensor):
            return data
        if tf.is_tensor(data) or _numbers.holds_symbolic_tensors(data):
            return tf.convert_to_tensor(data)
        series = as_series(data)
        if self._ragged is not False and self._lists is not None:
            return _read_lists(self._lists, self.label, ragged=bool(self._ragged))
        if series is not None and is_numpy_backed(series):
            data = np.asarray(series.to_native())
        elif series is not None:
            if series.dtype.is_numeric() or series.dtype in (nw.Boolean, nw.Datetime, nw.Duration):
                return series
            data = series.to_list() if series.dtype == nw.List else series.to_numpy()
        if type(data) is np.ndarray and data.dtype != object:
            return data
        return _numbers.to_array(data, self.label)


def _read_lists(rows: list[Any], label: str, *, ragged: bool) -> Any:
    present = [row for row in rows if not is_gap(row)]
    if ragged or len(set(map(len, present))) > 1 or not len(present[0]):
        values = _numbers.to_array([value for row in present for value in row], label)
        lengths = [0 if is_gap(row) else len(row) for row in rows]
        return tf.RaggedTensor.from_row_lengths(values, lengths)
    matrix = _numbers.to_array(present, label)
    if len(present) == len(rows):
        return matrix
    return _numbers.with_gaps(matrix, np.array([is_gap(row) for row in rows]), label)


def _is_tensor(data: Any) -> bool:
    return tf.is_tensor(data) or isinstance(data, tf.RaggedTensor | tf.SparseTensor)


def _is_sequence(data: Any) -> bool:
    return isinstance(data, list | tuple | range) or (
        isinstance(data, np.ndarray) and data.ndim > 0
    )


def _first_cells(series: nw.Series[Any]) -> list[Any]:
    """Some of the first that are no gaps. Most series need no pass for that."""
    cells = [cell for cell in series.head(100).to_list() if not is_gap(cell)]
    return cells or series.drop_nulls().head(100).to_list()


def _first_value(data: Any) -> Any:
    """The first that is no gap, at any depth, or None."""
    if (series := as_series(data)) is not None:
        data = _first_cells(series)
    elif not _is_sequence(data):
        return data
    values = (_first_value(cell) for cell in data if not is_gap(cell))
    return next((value for value in values if value is not None), None)


def _holds_numbers(data: Any) -> bool | None:
    """Judges by the first value that is no gap. None if there is none."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype != object:
        return data.dtype.kind in "biufmM" or data.dtype == tf.bfloat16.as_numpy_dtype
    if _is_sequence(data):
        return next((found for found in map(_holds_numbers, data) if found is not None), None)
    if tf.is_tensor(data):
        return data.dtype != tf.string
    return None if is_gap(data) else isinstance(data, _numbers.NUMBER_TYPES + _numbers.TIME_TYPES)
