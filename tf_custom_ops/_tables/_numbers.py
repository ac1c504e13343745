"""Reads numbers without losing precision. A gap becomes NaN, and a time float64 microseconds."""

import datetime
import decimal
import numbers
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf

from tf_custom_ops._tables._frames import as_frame, as_series, is_gap

NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)
TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_MICROSECOND = np.timedelta64(1, "us")


def as_numbers(data: Any, label: str) -> tf.Tensor:
    """Returns dense `data` as float32, float64 or int64, whichever holds it exactly.

    Python floats become float64, where `tf.convert_to_tensor` would round them to float32.
    """
    if isinstance(data, tf.Tensor) and data.dtype in (tf.float32, tf.float64, tf.int64):
        return data  # Even a cast that does nothing costs as much as a small batch.
    if isinstance(data, tf.RaggedTensor | tf.SparseTensor | tf.data.Dataset):
        raise TypeError(f"{label} must be dense numbers, got a {type(data).__name__}")
    is_readable = tf.executing_eagerly() and tf.is_tensor(data) and data.dtype == tf.uint64
    if is_readable or not (tf.is_tensor(data) or holds_symbolic_tensors(data)):
        data = to_array(data, label)
        if data.dtype.kind == "u":
            if data.max(initial=0) >= 2**63:
                raise _not_numbers(label, data.max())
            data = data.astype(np.int64)
    tensor = tf.convert_to_tensor(data)
    dtype = exact_dtype(tensor.dtype, label)
    return tensor if tensor.dtype == dtype else tf.cast(tensor, dtype)


def exact_dtype(dtype: tf.DType, label: str) -> tf.DType:
    """Returns the dtype of our kernels that holds every value of `dtype`."""
    if dtype.is_floating:
        return tf.float64 if dtype == tf.float64 else tf.float32
    if dtype.is_bool or (dtype.is_integer and dtype != tf.uint64):
        return tf.int64
    raise TypeError(f"{label} must be floats, or integers that fit int64, got {dtype.name}")


def holds_symbolic_tensors(data: Any) -> bool:
    return not tf.executing_eagerly() and any(map(tf.is_tensor, tf.nest.flatten(data)))


def to_array(data: Any, label: str) -> np.ndarray:
    """Returns `data` as bools, integers or floats, in its own dtype unless it has gaps or times."""
    if (frame := as_frame(data, label)) is not None:
        columns = [to_array(c, f"{label}[{c.name!r}]") for c in frame.iter_columns()]
        return _side_by_side(columns, label) if columns else np.empty(frame.shape)
    if (series := as_series(data)) is not None:
        data = with_nan_for_nulls(series, label).to_numpy()
    elif np.ma.is_masked(data):
        return with_gaps(to_array(data.compressed(), label), np.ma.getmaskarray(data), label)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{label} must be a rectangular array of numbers: {error}") from None
    if array.dtype == object:
        return _from_objects(array, label)
    if array.dtype.kind in "mM":
        return _microseconds(array, label)
    if array.dtype == np.float64 and isinstance(data, list | tuple):
        _refuse_rounded_integers(data, array, label)
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype == tf.bfloat16.as_numpy_dtype:
        return array.astype(np.float32)
    raise _not_numbers(label, array.flat[0] if array.size else array)


def needs_floats(series: nw.Series[Any]) -> bool:
    """Whether `series` is of numbers that NumPy can hold only as floats."""
    if series.dtype.is_integer() or series.dtype == nw.Boolean:
        return series.null_count() > 0
    return series.dtype == nw.Decimal


def with_nan_for_nulls(series: nw.Series[Any], label: str, force: bool = False) -> nw.Series[Any]:
    if not (force or needs_floats(series)):
        return series.cast(nw.Int64) if series.dtype in (nw.Int128, nw.UInt128) else series
    if series.dtype.is_integer() and series.null_count() < len(series):
        _refuse_large_with_gaps(int(series.min()), int(series.max()), label)
    return series.cast(nw.Float64)


def _from_objects(cells: np.ndarray, label: str) -> np.ndarray:
    first = next((cell for cell in cells.flat if not is_gap(cell)), np.nan)
    if isinstance(first, np.ndarray | list | tuple):
        return to_array(cells.tolist(), label)
    if not isinstance(first, NUMBER_TYPES + TIME_TYPES):
        raise _not_numbers(label, first)
    if set(map(type, cells.flat)) <= {float, type(None)}:
        return cells.astype(np.float64)
    gaps = np.reshape([is_gap(cell) for cell in cells.flat], cells.shape)
    present = to_array([_plain_number(cell, label) for cell in cells[~gaps]], label)
    return with_gaps(present, gaps, label) if gaps.any() else present.reshape(cells.shape)


def _plain_number(cell: Any, label: str) -> int | float:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return _microseconds(np.array(cell), label).item()
    if isinstance(cell, datetime.datetime):
        cell = (cell if cell.tzinfo else cell.replace(tzinfo=_EPOCH.tzinfo)) - _EPOCH
    elif isinstance(cell, datetime.date):
        cell = cell - _EPOCH.date()
    if isinstance(cell, datetime.timedelta):
        return cell / datetime.timedelta(microseconds=1)
    if isinstance(cell, numbers.Integral | np.bool_):
        if -(2**63) <= int(cell) < 2**63:
            return int(cell)
    elif isinstance(cell, NUMBER_TYPES):
        return float(cell)
    raise _not_numbers(label, cell)


def with_gaps(present: np.ndarray, gaps: np.ndarray, label: str) -> np.ndarray:
    """Returns floats with NaN where `gaps` is true, and the rows of `present` elsewhere."""
    if present.dtype.kind in "iu" and present.size:
        _refuse_large_with_gaps(int(present.min()), int(present.max()), label)
    dtype = np.float32 if present.dtype == np.float32 else np.float64
    array = np.full(gaps.shape + present.shape[1:], np.nan, dtype)
    array[~gaps] = present
    return array


def _side_by_side(columns: list[np.ndarray], label: str) -> np.ndarray:
    matrix = np.stack(columns, axis=1)
    for index, column in enumerate(columns):
        if matrix.dtype == np.float64 and column.dtype.kind in "iu":
            _refuse_rounded_integers(column, matrix[:, index], label)
    return matrix


def _microseconds(times: np.ndarray, label: str) -> np.ndarray:
    unit, _ = np.datetime_data(times.dtype)
    if times.dtype.kind == "M":
        times = times - np.zeros((), "M8[D]" if unit in ("Y", "M", "W", "generic") else times.dtype)
    elif unit in ("Y", "M"):
        raise TypeError(f"{label} holds {times.dtype}, whose unit has no fixed length")
    if unit not in ("ns", "ps", "fs", "as"):
        tick = np.array(1, times.dtype)
        return np.asarray(times / tick * (tick / _MICROSECOND))
    # The ticks may have more digits than float64, where the whole microseconds do not.
    whole = times.astype(_MICROSECOND.dtype)
    return np.asarray(whole / _MICROSECOND + (times - whole) / _MICROSECOND)


def _refuse_large_with_gaps(least: int, greatest: int, label: str) -> None:
    if abs(largest := max(least, greatest, key=abs)) > 2**53:
        raise TypeError(
            f"{label} has gaps, so it is read as float64, which would round {largest}: "
            "drop or fill the gaps"
        )


def _refuse_rounded_integers(data: Any, array: np.ndarray, label: str) -> None:
    is_large = np.abs(array) >= 2**53
    for number in np.array(data, object)[is_large] if is_large.any() else ():
        if isinstance(number, numbers.Integral) and int(float(number)) != int(number):
            raise TypeError(
                f"{label} mixes floats with {number}, which float64 cannot hold exactly"
            )


def _not_numbers(label: str, example: Any) -> TypeError:
    return TypeError(
        f"{label} must be floats, times or integers that fit int64, got {example!r:.80}"
    )
