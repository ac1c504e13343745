"""One column in memory, and how to find the columns of a dict or a frame."""

import datetime
import enum
import functools
import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import _numbers
from tf_custom_ops._tables._frames import as_frame, as_series, is_gap, is_numpy_backed
from tf_custom_ops._tables._keys import KeyColumn, Keys, read_keys, read_ragged_keys

Name = Hashable


class _Unnamed(enum.Enum):
    WHOLE = "whole"


WHOLE = _Unnamed.WHOLE  # The name of the one column of data that is no table.


class _Path(tuple[Name, ...]):
    """The name of a column in a dict of dicts."""


class _InFrame(NamedTuple):
    """A column that is not taken out of its frame until it is used, since that takes time."""

    frame: nw.DataFrame[Any]
    name: str


class Column:
    """Converts its data on demand and by rows, so that what is not used costs nothing.

    A dataset's columns are described by Columns of their specs, which cannot be read.
    """

    def __init__(self, data: Any, label: str, *, in_table: bool = True) -> None:
        self.label = label
        self._given = data
        self._in_table = in_table

    @functools.cached_property
    def _data(self) -> Any:
        given = self._given
        return given.frame.get_column(given.name) if isinstance(given, _InFrame) else given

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
        return math.prod(size or 1 for size in self._source.shape[1:])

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
        if isinstance(value, datetime.date | np.datetime64):
            return "datetime64[us]"
        if isinstance(value, datetime.timedelta | np.timedelta64):
            return "timedelta64[us]"
        return "bytes" if isinstance(value, bytes) else None

    @functools.cached_property
    def _keys(self) -> KeyColumn:
        data, series = self._data, as_series(self._data)
        if (
            series is not None
            and series.dtype in (nw.List, nw.Object)
            and any(map(_is_sequence, _first_cells(series)))
        ):
            return read_ragged_keys(series.to_list(), self.label)
        return (read_ragged_keys if _is_ragged(data) else read_keys)(data, self.label)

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
        if (series := as_series(data)) is not None and is_numpy_backed(series):
            data = np.asarray(series.to_native())
        elif series is not None:
            if series.dtype.is_numeric() or series.dtype in (nw.Boolean, nw.Datetime, nw.Duration):
                return series
            data = series.to_list() if series.dtype == nw.List else series.to_numpy()
        if type(data) is np.ndarray and data.dtype != object:
            return data
        if self._in_table and _is_ragged(data):
            rows: list[Any] = [[] if is_gap(row) else row for row in data]
            values = _numbers.to_array([value for row in rows for value in row], self.label)
            return tf.RaggedTensor.from_row_lengths(values, [len(row) for row in rows])
        return _numbers.to_array(data, self.label)


def is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or _is_structured(data) or as_frame(data, "data") is not None


def read_columns(data: Any, label: str) -> dict[Name, Column]:
    """Returns the columns of a table by name, and any other data as the column `WHOLE`."""
    return {
        name: Column(part, describe(label, name), in_table=name is not WHOLE)
        for name, part in split_columns(data, label).items()
    }


def split_columns(data: Any, label: str) -> dict[Name, Any]:
    if (frame := as_frame(data, label)) is not None:
        return {name: _InFrame(frame, name) for name in frame.columns}
    if _is_structured(data):
        return {name: data[name] for name in data.dtype.names}
    if not isinstance(data, Mapping):
        return {WHOLE: data}
    columns = {}
    for name, part in data.items():
        if not isinstance(part, Mapping):
            columns[name] = part
            continue
        for inner, column in split_columns(part, label).items():
            columns[_Path((name, *(inner if isinstance(inner, _Path) else [inner])))] = column
    return columns


def nest(results: dict[Name, Any]) -> Any:
    """Lays results out as `read_columns` found their columns."""
    if WHOLE in results:
        return results[WHOLE]
    nested: dict[Name, Any] = {}
    for name, result in results.items():
        *outer, last = name if isinstance(name, _Path) else [name]
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), outer, nested)[last] = result
    return nested


def describe(label: str, name: Name) -> str:
    """Names a column as the caller would write it."""
    path = () if name is WHOLE else name if isinstance(name, _Path) else [name]
    return label + "".join(f"[{key!r}]" for key in path)


def _is_tensor(data: Any) -> bool:
    return tf.is_tensor(data) or isinstance(data, tf.RaggedTensor | tf.SparseTensor)


def _is_structured(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.names is not None


def _is_sequence(data: Any) -> bool:
    return isinstance(data, list | tuple | range) or (
        isinstance(data, np.ndarray) and data.ndim > 0
    )


def _is_ragged(data: Any) -> bool:
    """Whether rows are sequences of several lengths. A gap among them is an empty one."""
    if not _is_sequence(data) or not _is_sequence(next((r for r in data if not is_gap(r)), None)):
        return False
    lengths = {len(row) if _is_sequence(row) else 0 if is_gap(row) else None for row in data}
    return len(lengths) > 1 and None not in lengths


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
