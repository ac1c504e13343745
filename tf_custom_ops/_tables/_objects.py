"""Reads NumPy arrays, and lists of Python objects, as `Array`."""

import datetime
import decimal
import numbers
from collections.abc import Sequence
from typing import SupportsFloat, TypeGuard

import numpy as np
import tensorflow as tf
from narwhals.dependencies import get_pandas

from tf_custom_ops._base import Foreign
from tf_custom_ops._tables._array import Array, if_any
from tf_custom_ops._tables._errors import TextAndNumbersError, not_numbers, not_rectangular
from tf_custom_ops._tables._tensors import is_tensor
from tf_custom_ops._tables._text import Text

_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_MICROSECOND = datetime.timedelta(microseconds=1)


def read_array(array: np.ndarray, label: str) -> Array:
    missing = if_any(np.ma.getmaskarray(array)) if np.ma.isMaskedArray(array) else None
    array = np.asarray(array)
    kind = array.dtype.kind
    if kind in "OT":
        cells = array.astype(object, copy=missing is not None)
        if missing is not None:
            cells[missing] = None
        flat = read_objects(cells.ravel(), label)
        if array.ndim == 1:
            return flat
        flat = flat.stacked(label)
        return flat.reshape(array.shape + flat.values.shape[1:])
    if kind in "SU":
        return Array(Text.of(array, is_bytes=kind == "S"), missing)
    if array.dtype == tf.bfloat16.as_numpy_dtype:
        return Array(array.astype(np.float32), missing)
    if kind not in "biufmM" or array.dtype.itemsize > 8:
        raise not_numbers(label, f"{array.flat[0] if array.size else array!r:.80}")
    return Array(
        array if array.dtype.isnative else array.astype(array.dtype.newbyteorder()), missing
    )


def read_objects(cells: Sequence[object] | np.ndarray, label: str) -> Array:
    """Reads one value or list for each row. The first that is no gap says what the rest must be."""
    first = next((cell for cell in cells if not is_gap(cell)), None)
    if first is None:
        return Array.of_nulls((len(cells),))
    if (array := _plain_numbers(cells, first)) is not None:
        return read_array(array, label)
    objects = cells if isinstance(cells, np.ndarray) else np.fromiter(cells, object, len(cells))
    if isinstance(first, str | bytes):
        return _read_text(objects, first, label)
    gaps = if_any(np.fromiter(map(is_gap, objects), bool, len(objects)))
    present = (objects if gaps is None else objects[~gaps]).tolist()
    if is_sequence(first):
        return _read_lists(present, gaps, label)
    present = [_unwrapped(cell) for cell in present]
    if isinstance(present[0], str | bytes):  # They were tensors or arrays without an axis.
        found = read_objects(present, label)
    else:
        found = Array((_read_times if isinstance(first, _TIMES) else _read_numbers)(present, label))
    return found if gaps is None else found.take(np.cumsum(~gaps) - 1, gaps)


def is_gap(cell: object) -> bool:
    """Whether one Python object is None, NA, NaN, NaT or masked."""
    if cell is None or cell is np.ma.masked or ((pandas := get_pandas()) and cell is pandas.NA):
        return True
    return not hasattr(cell, "__len__") and bool(cell != cell)


def is_sequence(data: object) -> TypeGuard[Sequence[object] | np.ndarray]:
    if isinstance(data, list | tuple | range):
        return True
    return len(getattr(data, "shape", ())) > 0


def first_value(data: object) -> object:
    """Returns the first that is no gap, at any depth, or None."""
    if not is_sequence(data):
        return None if is_gap(value := _unwrapped(data)) else value
    return next((value for value in map(first_value, data) if value is not None), None)


def is_number_or_time(value: object) -> bool:
    return isinstance(value, _NUMBERS + _TIMES)


def _unwrapped(cell: object) -> object:
    return np.asarray(cell)[()] if isinstance(cell, np.ndarray) or is_tensor(cell) else cell


def _plain_numbers(cells: Sequence[object] | np.ndarray, first: object) -> np.ndarray | None:
    """NumPy's own conversion, wherever that is exact. It is far quicker than a loop."""
    if isinstance(first, np.ma.MaskedArray) or not isinstance(first_value(first), numbers.Real):
        return None
    listed = cells.tolist() if isinstance(cells, np.ndarray) else cells
    try:
        array = np.asarray(listed)
    except ValueError:  # The lists differ in length.
        return None
    if array.dtype == object and set(map(type, array.flat)) <= {float, type(None)}:
        return array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        return None
    if array.dtype == np.float64 and (is_large := np.abs(array) >= 2**53).any():
        return None if set(map(type, np.array(listed, object)[is_large])) - {float} else array
    return array


def _read_text(cells: np.ndarray, first: str | bytes, label: str) -> Array:
    kinds = set(map(type, cells))
    missing = None
    if not all(issubclass(kind, str | bytes) for kind in kinds):
        missing = ~np.fromiter((isinstance(cell, str | bytes) for cell in cells), bool, len(cells))
        for cell in cells[missing]:
            if not is_gap(cell):
                error = TextAndNumbersError if is_number_or_time(cell) else TypeError
                raise error(f"{label} mixes text such as {first!r:.80} with {cell!r:.80}")
        cells = np.where(missing, "", cells)
    return Array(Text.of(cells, is_bytes=isinstance(first, bytes)), missing)


def _read_lists(rows: list[Foreign], gaps: np.ndarray | None, label: str) -> Array:
    for row in rows:
        if not is_sequence(row):
            raise not_rectangular(label, f"{row!r:.80} among its lists")
    lengths = np.zeros(len(rows if gaps is None else gaps), np.int64)
    lengths[slice(None) if gaps is None else ~gaps] = list(map(len, rows))
    are_arrays = set(map(type, rows)) == {np.ndarray}
    if are_arrays and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
        items = read_array(np.concatenate(rows), label)
    else:
        items = read_objects([item for row in rows for item in row], label)
    return Array.of_lists(items.stacked(label), lengths, gaps)


def _read_numbers(cells: list[SupportsFloat], label: str) -> np.ndarray:
    for cell in cells:
        is_too_large = isinstance(cell, int) and not -(2**63) <= cell < 2**64
        if is_too_large or not isinstance(cell, _NUMBERS):
            raise not_numbers(label, f"{cell!r:.80}")
    if any(isinstance(cell, decimal.Decimal) for cell in cells):
        return np.array([_as_decimal(cell) for cell in cells], object)
    array = np.asarray(cells)
    if array.dtype.kind in "biu":
        return array
    for cell in cells:
        if isinstance(cell, numbers.Integral) and int(float(cell)) != int(cell):
            raise TypeError(f"{label} mixes floats with {cell}, which float64 cannot hold exactly")
    return array.astype(np.float64) if array.dtype == object else array


def _as_decimal(cell: SupportsFloat) -> decimal.Decimal:
    if isinstance(cell, decimal.Decimal):
        return cell
    return decimal.Decimal(int(cell) if isinstance(cell, numbers.Integral) else repr(float(cell)))


def _read_times(cells: list[object], label: str) -> np.ndarray:
    times = [_as_numpy_time(cell, label) for cell in cells]
    if len({time.dtype.kind for time in times}) > 1:
        raise TypeError(f"{label} mixes dates with durations")
    array = np.array(times)  # In the finest of their units, whose range may be too small.
    for time, stored in zip(times, array, strict=True) if array.dtype.name.endswith("ns]") else ():
        if stored.astype(time.dtype) != time:
            raise TypeError(f"{label} mixes nanoseconds with {time}, which is out of their range")
    return array


def _as_numpy_time(cell: Foreign, label: str) -> np.datetime64 | np.timedelta64:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell
    if getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0):  # pandas' own types.
        return cell.to_numpy()
    if isinstance(cell, datetime.datetime):
        aware = cell if cell.tzinfo else cell.replace(tzinfo=_EPOCH.tzinfo)
        return np.datetime64(datetime.datetime.__sub__(aware, _EPOCH) // _MICROSECOND, "us")
    if isinstance(cell, datetime.date):
        return np.datetime64(cell, "us")
    if isinstance(cell, datetime.timedelta) and abs(ticks := cell // _MICROSECOND) < 2**63:
        return np.timedelta64(ticks, "us")
    raise not_numbers(label, f"{cell!r:.80} among times")
