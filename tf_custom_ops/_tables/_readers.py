"""Reads one column as `Array`s: of any frame library, NumPy, TensorFlow or plain Python."""

import collections
import datetime
import decimal
import numbers
from collections.abc import Iterator, Sequence
from typing import SupportsFloat, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from tf_custom_ops._base import Foreign
from tf_custom_ops._tables._array import (
    Array,
    Text,
    TextAndNumbersError,
    if_any,
    not_numbers,
    not_rectangular,
    view_of,
)
from tf_custom_ops._tables._arrow import read_arrow
from tf_custom_ops._tables._frames import (
    as_arrow,
    as_pandas_array,
    is_instance,
    require_version,
    to_native,
)
from tf_custom_ops._tables._tensors import AnyTensor, is_tensor, value_shape, values_and_splits

_NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)
_TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_MICROSECOND = datetime.timedelta(microseconds=1)
_SEARCHED_AT_ONCE = 2**16
_NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def read_chunks(data: Foreign, label: str) -> list[Array]:
    """Returns the column's chunks. Only Arrow's layout has more than one."""
    data = _unwrap_column(data)
    if isinstance(data, Array):
        return [data]
    if isinstance(data, tf.TypeSpec):
        return [_read_no_rows(data, label)]
    if isinstance(data, np.ndarray):
        return [_read_array(data, label)]
    if isinstance(data, list | tuple):
        return [_read_objects(data, label)]
    if is_tensor(data):
        return [_read_tensor(data, label)]
    if is_instance(data, get_pandas(), "Categorical"):
        return [_read_categorical(data, label)]
    library = get_polars() if is_instance(data, get_polars(), "Series") else get_pyarrow()
    require_version(library.__name__, library.__version__)
    return read_arrow(data, label)


def is_categorical(data: Foreign) -> bool:
    data = to_native(data)
    if (arrow := as_arrow(data)) is None:
        return is_instance(as_pandas_array(data), get_pandas(), "Categorical")
    if is_instance(arrow, get_polars(), "Series"):
        return is_instance(arrow.dtype, get_polars(), "Categorical", "Enum")
    return get_pyarrow().types.is_dictionary(arrow.type)


def ordered_categories(data: Foreign) -> list[tuple[Foreign, Array]] | None:
    """Returns the categories and the codes of each chunk, if it is an ordered categorical."""
    if not is_categorical(data):
        return None
    data = _unwrap_column(data)
    if is_instance(data, get_pandas(), "Categorical"):
        codes = Array(data.codes, if_any(data.codes < 0))
        return [(data.categories, codes)] if data.ordered else None
    if is_instance(data, get_polars(), "Series"):
        if not isinstance(data.dtype, get_polars().Enum):
            return None
        return [(data.dtype.categories, Array.concatenate(read_chunks(data.to_physical(), "")))]
    if not data.type.ordered:
        return None
    return [(chunk.dictionary, read_chunks(chunk.indices, "")[0]) for chunk in data.chunks]


def holds_numbers(data: Foreign) -> bool:
    """Whether it is of numbers or times, judging by its dtype or else by its first value."""
    data = _unwrap_column(data)
    if is_tensor(data) or isinstance(data, tf.TypeSpec):
        dtype = getattr(data, "dtype", tf.variant)
        return dtype.is_floating or dtype.is_integer or dtype.is_bool
    if isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.dtype == object):
        value = _first_value(data)
        return value is None or _is_number_or_time(value)
    if is_categorical(data):
        return False
    try:
        return not read_chunks(first_rows(data, 1), "")[0].is_text
    except TypeError:
        return False


def first_rows(data: Foreign, count: int) -> Foreign:
    data = _unwrap_column(data)
    return data if getattr(data, "shape", None) == () else data[:count]


def _unwrap_column(data: Foreign) -> Foreign:
    """Unwraps any kind of column to one of the few that `read_chunks` tells apart."""
    is_plain = isinstance(data, np.ndarray | list | tuple | Array | tf.TypeSpec)
    if is_plain or is_tensor(data):
        return data
    data = to_native(data)
    if (arrow := as_arrow(data)) is not None:
        return arrow
    if (array := as_pandas_array(data)) is not None:
        return array if isinstance(array, get_pandas().Categorical) else _from_pandas(array)
    if is_instance(data, get_polars(), "Series"):
        return data.to_list()
    if nw.dependencies.is_into_series(data):
        return _unwrap_column(nw.from_native(data, series_only=True).to_pandas())
    if isinstance(data, collections.deque):
        return list(data)
    return np.asarray(data, object if isinstance(data, str | bytes) else None)


def _from_pandas(array: Foreign) -> np.ndarray:
    dtype = array.dtype
    if getattr(dtype, "tz", None) is not None:
        return array.tz_convert(None).to_numpy()
    arrays = get_pandas().arrays
    if isinstance(array, arrays.IntegerArray | arrays.FloatingArray | arrays.BooleanArray):
        return np.ma.MaskedArray(array._data, array._mask)  # Every public way copies.
    return np.asarray(array)


def _read_categorical(categorical: Foreign, label: str) -> Array:
    values, codes = categorical.categories, categorical.codes
    missing = if_any(codes < 0)
    if len(values) > len(codes):  # Read only the categories that this batch uses.
        used = np.unique(codes[codes >= 0])
        values, codes = values.take(used), np.searchsorted(used, codes)
    try:
        categories = Array.concatenate(read_chunks(values, label))
    except TypeError:  # They are intervals, say, or of several kinds.
        categories = Array(Text.of(np.array(list(map(label_of, values)), object)))
    return categories.take(codes, missing)


def label_of(category: object) -> str | bytes:
    """Returns a category as text. 1.0 gives "1", since a null turns integers into floats."""
    if isinstance(category, float) and category.is_integer():
        category = int(category)
    return category if isinstance(category, str | bytes) else str(category)


def _read_tensor(column: AnyTensor, label: str) -> Array:
    values, *splits = values_and_splits(column)
    if values.dtype == tf.string:
        array = Array(Text.of(values))
    else:
        array = _read_array(view_of(values), label)
    return Array(array.values, None, view_of(splits[0])) if splits else array


def _read_no_rows(spec: tf.TypeSpec, label: str) -> Array:
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise TypeError(f"{label} must be a tensor, got {spec}")
    shape = [0, *(size or 0 for size in value_shape(spec))]
    return _read_tensor(tf.zeros(shape, spec.dtype), label)


def first_non_number(chunks: Sequence[Array]) -> str | None:
    """Returns the first string that does not parse as a number, or else the first of all."""
    first = None
    for strings in present_strings(chunks):
        others = tf.boolean_mask(strings, ~tf.strings.regex_full_match(strings, _NUMBER_PATTERN))
        if len(others):
            return others[0].numpy().decode(errors="replace")
        if first is None and len(strings):
            first = strings[0].numpy().decode()
    return first


def present_strings(chunks: Sequence[Array]) -> Iterator[tf.Tensor]:
    """Yields the strings that are not null, as flat tensors of bounded size."""
    for chunk in chunks:
        flat = Array(chunk.values, chunk.missing).reshape((chunk.values.size,))
        for start in range(0, len(flat), _SEARCHED_AT_ONCE):
            part = flat[start : start + _SEARCHED_AT_ONCE]
            if part.missing is None:
                yield part.strings()
            elif not part.missing.all():
                yield part.strings()[~part.missing]


# NumPy arrays and Python objects.


def _read_array(array: np.ndarray, label: str) -> Array:
    missing = if_any(np.ma.getmaskarray(array)) if np.ma.isMaskedArray(array) else None
    array = np.asarray(array)
    kind = array.dtype.kind
    if kind in "OT":
        items = array.astype(object, copy=missing is not None)
        if missing is not None:
            items[missing] = None
        flat = _read_objects(items.ravel(), label)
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


def _read_objects(items: Sequence[object] | np.ndarray, label: str) -> Array:
    """Reads one value or list for each row. The first that is not null sets the column's kind."""
    first = next((item for item in items if not is_null(item)), None)
    if first is None:
        return Array.of_nulls((len(items),))
    if (array := _plain_numbers(items, first)) is not None:
        return _read_array(array, label)
    objects = items if isinstance(items, np.ndarray) else np.fromiter(items, object, len(items))
    if isinstance(first, str | bytes):
        return _read_text(objects, first, label)
    nulls = if_any(np.fromiter(map(is_null, objects), bool, len(objects)))
    present = (objects if nulls is None else objects[~nulls]).tolist()
    if _is_sequence(first):
        return _read_lists(present, nulls, label)
    present = [_unwrap_scalar(item) for item in present]
    if isinstance(present[0], str | bytes):  # They were tensors or arrays without an axis.
        found = _read_objects(present, label)
    else:
        found = Array(
            (_read_times if isinstance(first, _TIME_TYPES) else _read_numbers)(present, label)
        )
    return found if nulls is None else found.take(np.cumsum(~nulls) - 1, nulls)


def is_null(item: object) -> bool:
    """Whether one Python object is None, NA, NaN, NaT or masked."""
    if item is None or item is np.ma.masked or ((pandas := get_pandas()) and item is pandas.NA):
        return True
    return not hasattr(item, "__len__") and bool(item != item)


def _is_sequence(data: object) -> TypeGuard[Sequence[object] | np.ndarray]:
    if isinstance(data, list | tuple | range):
        return True
    return len(getattr(data, "shape", ())) > 0


def _first_value(data: object) -> object:
    """Returns the first value that is not null, at any depth, or None."""
    if not _is_sequence(data):
        return None if is_null(value := _unwrap_scalar(data)) else value
    return next((value for value in map(_first_value, data) if value is not None), None)


def _is_number_or_time(value: object) -> bool:
    return isinstance(value, _NUMBER_TYPES + _TIME_TYPES)


def _unwrap_scalar(item: object) -> object:
    return np.asarray(item)[()] if isinstance(item, np.ndarray) or is_tensor(item) else item


def _plain_numbers(items: Sequence[object] | np.ndarray, first: object) -> np.ndarray | None:
    """Converts with `np.asarray`, which is far quicker than a loop. None if that is not exact."""
    if isinstance(first, np.ma.MaskedArray) or not isinstance(_first_value(first), numbers.Real):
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
                error = TextAndNumbersError if _is_number_or_time(item) else TypeError
                raise error(f"{label} mixes text such as {first!r:.80} with {item!r:.80}")
        items = np.where(missing, "", items)
    return Array(Text.of(items, is_bytes=isinstance(first, bytes)), missing)


def _read_lists(rows: list[Foreign], nulls: np.ndarray | None, label: str) -> Array:
    for row in rows:
        if not _is_sequence(row):
            raise not_rectangular(label, f"{row!r:.80} among its lists")
    lengths = np.zeros(len(rows if nulls is None else nulls), np.int64)
    lengths[slice(None) if nulls is None else ~nulls] = list(map(len, rows))
    are_arrays = set(map(type, rows)) == {np.ndarray}
    if are_arrays and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
        items = _read_array(np.concatenate(rows), label)
    else:
        items = _read_objects([item for row in rows for item in row], label)
    return Array.of_lists(items.stacked(label), lengths, nulls)


def _read_numbers(items: list[SupportsFloat], label: str) -> np.ndarray:
    for item in items:
        is_too_large = isinstance(item, int) and not -(2**63) <= item < 2**64
        if is_too_large or not isinstance(item, _NUMBER_TYPES):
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
