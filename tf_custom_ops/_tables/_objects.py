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
        items = array.astype(object, copy=missing is not None)
        if missing is not None:
            items[missing] = None
        flat = read_objects(items.ravel(), label)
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


def read_objects(items: Sequence[object] | np.ndarray, label: str) -> Array:
    """Reads one value or list for each row. The first that is no gap says what the rest must be."""
    first = next((item for item in items if not is_null(item)), None)
    if first is None:
        return Array.of_nulls((len(items),))
    if (array := _plain_numbers(items, first)) is not None:
        return read_array(array, label)
    objects = items if isinstance(items, np.ndarray) else np.fromiter(items, object, len(items))
    if isinstance(first, str | bytes):
        return _read_text(objects, first, label)
    nulls = if_any(np.fromiter(map(is_null, objects), bool, len(objects)))
    present = (objects if nulls is None else objects[~nulls]).tolist()
    if is_sequence(first):
        return _read_lists(present, nulls, label)
    present = [_unwrapped(item) for item in present]
    if isinstance(present[0], str | bytes):  # They were tensors or arrays without an axis.
        found = read_objects(present, label)
    else:
        found = Array((_read_times if isinstance(first, _TIMES) else _read_numbers)(present, label))
    return found if nulls is None else found.take(np.cumsum(~nulls) - 1, nulls)


def is_null(item: object) -> bool:
    """Whether one Python object is None, NA, NaN, NaT or masked."""
    if item is None or item is np.ma.masked or ((pandas := get_pandas()) and item is pandas.NA):
        return True
    return not hasattr(item, "__len__") and bool(item != item)


def is_sequence(data: object) -> TypeGuard[Sequence[object] | np.ndarray]:
    if isinstance(data, list | tuple | range):
        return True
    return len(getattr(data, "shape", ())) > 0


def first_value(data: object) -> object:
    """Returns the first that is no gap, at any depth, or None."""
    if not is_sequence(data):
        return None if is_null(value := _unwrapped(data)) else value
    return next((value for value in map(first_value, data) if value is not None), None)


def is_number_or_time(value: object) -> bool:
    return isinstance(value, _NUMBERS + _TIMES)


def _unwrapped(item: object) -> object:
    return np.asarray(item)[()] if isinstance(item, np.ndarray) or is_tensor(item) else item


def _plain_numbers(items: Sequence[object] | np.ndarray, first: object) -> np.ndarray | None:
    """NumPy's own conversion, wherever that is exact. It is far quicker than a loop."""
    if isinstance(first, np.ma.MaskedArray) or not isinstance(first_value(first), numbers.Real):
        return None
    listed = items.tolist() if isinstance(items, np.ndarray) else items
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


def _read_text(items: np.ndarray, first: str | bytes, label: str) -> Array:
    kinds = set(map(type, items))
    missing = None
    if not all(issubclass(kind, str | bytes) for kind in kinds):
        missing = ~np.fromiter((isinstance(item, str | bytes) for item in items), bool, len(items))
        for item in items[missing]:
            if not is_null(item):
                error = TextAndNumbersError if is_number_or_time(item) else TypeError
                raise error(f"{label} mixes text such as {first!r:.80} with {item!r:.80}")
        items = np.where(missing, "", items)
    return Array(Text.of(items, is_bytes=isinstance(first, bytes)), missing)


def _read_lists(rows: list[Foreign], nulls: np.ndarray | None, label: str) -> Array:
    for row in rows:
        if not is_sequence(row):
            raise not_rectangular(label, f"{row!r:.80} among its lists")
    lengths = np.zeros(len(rows if nulls is None else nulls), np.int64)
    lengths[slice(None) if nulls is None else ~nulls] = list(map(len, rows))
    are_arrays = set(map(type, rows)) == {np.ndarray}
    if are_arrays and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
        items = read_array(np.concatenate(rows), label)
    else:
        items = read_objects([item for row in rows for item in row], label)
    return Array.of_lists(items.stacked(label), lengths, nulls)


def _read_numbers(items: list[SupportsFloat], label: str) -> np.ndarray:
    for item in items:
        is_too_large = isinstance(item, int) and not -(2**63) <= item < 2**64
        if is_too_large or not isinstance(item, _NUMBERS):
            raise not_numbers(label, f"{item!r:.80}")
    if any(isinstance(item, decimal.Decimal) for item in items):
        return np.array([_as_decimal(item) for item in items], object)
    array = np.asarray(items)
    if array.dtype.kind in "biu":
        return array
    for item in items:
        if isinstance(item, numbers.Integral) and int(float(item)) != int(item):
            raise TypeError(f"{label} mixes floats with {item}, which float64 cannot hold exactly")
    return array.astype(np.float64) if array.dtype == object else array


def _as_decimal(item: SupportsFloat) -> decimal.Decimal:
    if isinstance(item, decimal.Decimal):
        return item
    return decimal.Decimal(int(item) if isinstance(item, numbers.Integral) else repr(float(item)))


def _read_times(items: list[object], label: str) -> np.ndarray:
    times = [_as_numpy_time(item, label) for item in items]
    if len({time.dtype.kind for time in times}) > 1:
        raise TypeError(f"{label} mixes dates with durations")
    array = np.array(times)  # In the finest of their units, whose range may be too small.
    for time, stored in zip(times, array, strict=True) if array.dtype.name.endswith("ns]") else ():
        if stored.astype(time.dtype) != time:
            raise TypeError(f"{label} mixes nanoseconds with {time}, which is out of their range")
    return array


def _as_numpy_time(item: Foreign, label: str) -> np.datetime64 | np.timedelta64:
    if isinstance(item, np.datetime64 | np.timedelta64):
        return item
    if getattr(item, "nanosecond", 0) or getattr(item, "nanoseconds", 0):  # pandas' own types.
        return item.to_numpy()
    if isinstance(item, datetime.datetime):
        aware = item if item.tzinfo else item.replace(tzinfo=_EPOCH.tzinfo)
        return np.datetime64(datetime.datetime.__sub__(aware, _EPOCH) // _MICROSECOND, "us")
    if isinstance(item, datetime.date):
        return np.datetime64(item, "us")
    if isinstance(item, datetime.timedelta) and abs(ticks := item // _MICROSECOND) < 2**63:
        return np.timedelta64(ticks, "us")
    raise not_numbers(label, f"{item!r:.80} among times")
