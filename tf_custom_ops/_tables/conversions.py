"""Conversions of an `Array` to what kernels take: text, bools, integers or floats.

A time becomes microseconds since 1970 in UTC.
"""

import decimal
from collections.abc import Callable

import numpy as np

from tf_custom_ops._tables._array import Array, Text
from tf_custom_ops._tables._tensors import not_whole_message

# Takes an array, its label, and whether its column has a null anywhere, even in other rows.
Conversion = Callable[[Array, str, bool], Array]

_MICROSECOND = np.timedelta64(1, "us")
_FINE_UNITS = ("ns", "ps", "fs", "as")


def as_numbers(array: Array, label: str, has_nulls: bool) -> Array:
    """Gives NaN for a null, so integers become float64 if their column has one. Takes no text."""
    values, missing = array.values, array.missing
    assert isinstance(values, np.ndarray)
    if array.is_time:
        whole, rest, missing = _microseconds(array, label)
        values = whole.astype(np.float64) if rest is None else whole + rest
    elif values.dtype == object:
        values = values.astype(np.float64)
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    elif values.dtype.kind != "f" and has_nulls:
        if (largest := largest_integer(array)) > 2**53:
            raise TypeError(
                f"{label} has missing values, so it is read as float64, which would round "
                f"{largest}: drop or fill them"
            )
        values = values.astype(np.float64)
    return array.with_values(values if missing is None else np.where(missing, np.nan, values), None)


def as_finite(array: Array, label: str, has_nulls: bool) -> Array:
    """Like `as_numbers`, but an infinity becomes NaN too."""
    numbers = as_numbers(array, label, has_nulls)
    values = np.asarray(numbers.values)
    if not (is_infinite := np.isinf(values)).any():
        return numbers
    return numbers.with_values(np.where(is_infinite, np.nan, values), None)


def as_values(array: Array, label: str, has_nulls: bool) -> Array:
    """Gives text or numbers. Times become integers, unless they have parts of a microsecond."""
    if array.is_text:
        return array
    if array.is_time:
        whole, rest, missing = _microseconds(array, label)
        if rest is None:
            return array.with_values(whole, missing)
    return as_numbers(array, label, has_nulls)


def as_exact(array: Array, label: str, has_nulls: bool) -> Array:
    """Like `as_numbers`, but integers and bools keep their dtype and their mask of nulls."""
    return array if array.values.dtype.kind in "biu" else as_numbers(array, label, has_nulls)


def as_exact_values(array: Array, label: str, has_nulls: bool) -> Array:
    """Like `as_values`, but integers and bools keep their dtype and their mask of nulls."""
    return array if array.values.dtype.kind in "biu" else as_values(array, label, has_nulls)


def as_order(array: Array, label: str, has_nulls: bool) -> Array:
    """Gives values to sort by. For an ordered categorical, `Column.read` gives its ranks."""
    return as_exact_values(array, label, has_nulls)


OF_NUMBERS = (as_numbers, as_finite, as_exact)  # These take no text.


def as_identities(array: Array, label: str, has_nulls: bool) -> Array:
    """Gives values to count distinctly: two are equal only if the user's values are."""
    values = array.values
    if array.is_time:
        whole, rest, missing = _microseconds(array, label)
        parts = [whole, np.zeros_like(whole) if rest is None else rest.view(np.int64)]
        records = Text.of_records(np.stack(parts, axis=-1).reshape(-1, 2))
        return array.with_values(records.reshape(whole.shape), missing)
    if isinstance(values, Text) or values.dtype.kind in "biu":
        return array
    if values.dtype == object and not all(map(_survives_float64, _present(array))):
        return _whole_decimals(array, f"{label} has decimals that float64 cannot tell apart")
    return as_numbers(array, label, has_nulls)


def as_keys(array: Array, label: str, has_nulls: bool) -> Array:
    """Gives text, bools or integers. Floats must be whole, as ids with nulls are in pandas."""
    values = array.values
    if isinstance(values, Text) or values.dtype.kind in "biu":
        return array
    if array.is_time:
        whole, rest, missing = _microseconds(array, label)
        if rest is not None:
            finer = values[rest != 0][0]
            raise TypeError(f"{label} is a key, so it must hold whole microseconds, got {finer}")
        return array.with_values(whole, missing)
    if values.dtype == object:
        return _whole_decimals(array, f"{label} is a key")
    nulls = array.null_mask()
    values = values if nulls is None else np.where(nulls, 0, values)
    limit = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    invalid = values[(values != np.trunc(values)) | (np.abs(values) > limit)]
    if invalid.size:
        raise TypeError(f"{not_whole_message(label, values.dtype.name, limit)} {invalid[0]}")
    return array.with_values(values.astype(np.int64), nulls)


def largest_integer(array: Array) -> int:
    """Returns the largest magnitude among the values that are not null."""
    assert isinstance(array.values, np.ndarray)
    present = True if array.missing is None else ~array.missing
    values = array.values
    return max(
        int(values.max(initial=0, where=present)), -int(values.min(initial=0, where=present))
    )


def _present(array: Array) -> np.ndarray:
    assert isinstance(array.values, np.ndarray)
    return array.values.ravel() if array.missing is None else array.values[~array.missing]


def _survives_float64(number: decimal.Decimal) -> bool:
    return abs(number) <= 2**53 and number in (float(number), decimal.Decimal(repr(float(number))))


def _whole_decimals(array: Array, reason: str) -> Array:
    assert isinstance(array.values, np.ndarray)
    for number in _present(array):
        if not -(2**63) <= number < 2**63 or number != int(number):
            raise TypeError(f"{reason}, so it must hold whole numbers that fit int64, got {number}")
    values = array.values if array.missing is None else np.where(array.missing, 0, array.values)
    return array.with_values(values.astype(np.int64), array.missing)


def _microseconds(
    array: Array, label: str
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Returns the whole microseconds, their fractions unless all are 0, and the nulls."""
    assert isinstance(array.values, np.ndarray)
    nulls, times = array.null_mask(), array.values
    unit, _ = np.datetime_data(times.dtype)
    if nulls is not None:
        times = np.where(nulls, 0, times.view(np.int64)).view(times.dtype)
    if times.dtype.kind == "M":
        times = times - np.zeros((), "M8[D]" if unit in ("Y", "M", "W", "generic") else times.dtype)
    elif unit in ("Y", "M"):
        raise TypeError(f"{label} holds {times.dtype}, whose unit has no fixed length")
    times = np.asarray(times)
    if unit in _FINE_UNITS:
        whole, rest = np.divmod(times, _MICROSECOND)
        return np.asarray(whole), np.asarray(rest / _MICROSECOND) if rest.any() else None, nulls
    tick = int(np.array(1, times.dtype) // _MICROSECOND)
    ticks = times.view(np.int64)
    if tick > 1 and largest_integer(Array(ticks)) * tick >= 2**63:
        farthest = array.values.flat[np.abs(ticks).argmax()]
        raise TypeError(f"{label} holds {farthest}, whose microseconds do not fit int64")
    return np.asarray(ticks * tick) if tick > 1 else ticks, None, nulls
