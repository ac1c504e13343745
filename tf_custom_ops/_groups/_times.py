"""Times and windows of any unit, as the ticks that the rolling kernels compare exactly."""

from __future__ import annotations

import datetime
import math
import numbers
import sys
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import Array, conversions

Amount: TypeAlias = datetime.timedelta | np.timedelta64 | float

MICROSECOND = Fraction(1000)  # The unit of times in tensors. All units are in nanoseconds.
_NOT_A_TIME = -(2**63)
_MAX_TICKS = 2**103  # The kernels compute exactly up to here.
_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1}
_UNITS = {unit: Fraction(seconds * 10**9) for unit, seconds in _SECONDS.items()} | {
    unit: Fraction(1000) ** (2 - i) for i, unit in enumerate(["ms", "us", "ns", "ps", "fs", "as"])
}


class Nanoseconds(NamedTuple):
    """A duration of any length and precision."""

    amount: Fraction


class Times(NamedTuple):
    """A column of times, as numbers."""

    array: Array
    label: str
    unit: Fraction | None = None  # None if they are plain numbers.
    kind: str | None = None  # "dates", "durations" or "numbers". None if they could be any.

    @property
    def dtype(self) -> tf.DType:
        return tf.as_dtype(self.array.values.dtype)

    def in_unit(self, unit: Fraction | None) -> Array:
        """Returns the times in `unit`, which must divide their own."""
        if unit is None or self.unit in (None, unit):
            return self.array
        factor, values = int(self.unit / unit), np.asarray(self.array.values)
        if values.dtype.kind != "f" and conversions.largest_integer(self.array) * factor >= 2**63:
            raise TypeError(
                f"{self.label} has batches of several units, and its times do not all fit int64 in "
                "the finest: give them one unit"
            )
        return self.array.with_values(values * factor, self.array.missing)

    def scale(self, tick: Fraction) -> int:
        """Returns the number of ticks in one unit of these times."""
        scale = (self.unit or tick) / tick
        is_in_range = scale * 2**63 <= _MAX_TICKS or (
            scale < 2**63 and conversions.largest_integer(self.array) * scale <= _MAX_TICKS
        )
        if scale.denominator > 1 or not is_in_range:
            raise TypeError(
                f"{self.label} cannot be compared exactly in steps of {float(tick):g} ns: "
                "cast it to microseconds or nanoseconds"
            )
        return int(scale)


class Window:
    """The arguments `window` and `lag`.

    Attributes:
      length: None for all the past.
      is_duration: Whether both are in nanoseconds. None if they suit any column of times.
    """

    length: Fraction | None
    is_duration: bool | None

    def __init__(self, window: object, lag: object) -> None:
        is_endless = window is None or (
            isinstance(window, float | np.floating) and window == np.inf
        )
        self.length, self.is_duration = (None, None) if is_endless else _amount(window, "window")
        self.lag, lag_is_duration = _amount(lag, "lag")
        if self.lag and self.is_duration not in (None, lag_is_duration):
            raise TypeError(
                f"window and lag must both be durations or both numbers, got {window!r} and {lag!r}"
            )
        if self.lag:
            self.is_duration = lag_is_duration

    def in_ticks(self, tick: Fraction) -> np.ndarray:
        """Returns the ops' input `window`. Rounding down moves no bound past a whole tick."""
        lag, length = self.lag, self.length
        if self.is_duration:
            lag = Fraction(lag // tick)
            length = None if length is None else (self.lag + length) // tick - lag
        return np.array([*((math.inf, 0) if length is None else _split(length)), *_split(lag)])

    def read(self, column: _tables.Column) -> Times:
        """Reads a column of one value in each row, which must suit the window. Eager only."""
        array, label = column.array, column.label
        if column.tensor is not None:
            self.check_tensor(column.tensor.dtype, label)
            array = column.read(conversions.as_exact)
            if self.is_duration is False:
                return Times(array, label)
            if array.values.dtype == np.int64 and self.is_duration:
                array = Array(array.values, _tables.if_any(np.asarray(array.values) == _NOT_A_TIME))
            return Times(array, label, MICROSECOND)
        if column.is_all_null:
            return Times(Array(np.zeros(len(array), np.int64), np.ones(len(array), bool)), label)
        if not array.is_time:
            array = column.read(conversions.as_exact)
            if self.is_duration:
                raise TypeError(
                    f"{label} holds numbers, but window or lag is a duration: give times, or in a "
                    "tensor int64 microseconds"
                )
            return Times(array, label, None, "numbers")
        if self.is_duration is False:
            raise TypeError(
                f"{label} holds times, so window and lag must be durations, not numbers"
            )
        values = np.asarray(array.values)
        if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M"):
            values = values.astype("M8[D]")
        kind = "dates" if values.dtype.kind == "M" else "durations"
        ticks = Array(values.view(np.int64), array.null_mask())
        return Times(ticks, label, _unit_of(values.dtype, label), kind)

    def read_tensor(self, times: tf.Tensor, label: str) -> _tables.Keys:
        """Like `read`, for a tensor. Also works in a graph."""
        self.check_tensor(times.dtype, label)
        has_nulls = self.is_duration and times.dtype == tf.int64
        return _tables.Keys(times, tf.equal(times, _NOT_A_TIME) if has_nulls else None)

    def check_tensor(self, dtype: tf.DType, label: str) -> None:
        if self.is_duration and dtype not in (tf.int64, tf.float64):
            raise TypeError(
                f"{label} must be int64 microseconds, as window or lag is a duration, "
                f"got {dtype.name}"
            )
        if not (dtype.is_integer or dtype.is_floating):
            raise TypeError(f"{label} must hold times or numbers, got {dtype.name}")


def common_unit(columns: Sequence[Times]) -> Fraction | None:
    """Returns the longest unit that divides all of theirs, or None if they are plain numbers."""
    kinds = {each.kind: each.label for each in columns if each.kind}
    if len(kinds) > 1:
        raise TypeError(" but ".join(f"{label} holds {kind}" for kind, label in kinds.items()))
    units = [each.unit for each in columns if each.unit]
    if "numbers" in kinds or not units:
        return None
    return math.gcd(*(int(unit / _UNITS["as"]) for unit in units)) * _UNITS["as"]


def _unit_of(dtype: np.dtype, label: str) -> Fraction:
    unit, count = np.datetime_data(dtype)
    if unit not in _UNITS:
        raise TypeError(f"{label} is a {dtype}, whose unit has no fixed length")
    return _UNITS[unit] * count


def _amount(value: object, name: str) -> tuple[Fraction, bool]:
    """Returns the number or the nanoseconds, and whether it is a duration."""
    given = value
    if isinstance(value, datetime.timedelta) and hasattr(value, "to_timedelta64"):  # From pandas.
        value = value.to_timedelta64()
    amount: Fraction | None = None
    if isinstance(value, Nanoseconds):
        amount = value.amount
    elif isinstance(value, datetime.timedelta):
        amount = value // datetime.timedelta(microseconds=1) * MICROSECOND
    elif isinstance(value, np.timedelta64):
        if not np.isnat(value):
            amount = int(value.astype(np.int64)) * _unit_of(value.dtype, name)
    elif isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a timedelta or a number, got {value!r}")
    elif isinstance(value, numbers.Rational):
        amount = Fraction(int(value.numerator), int(value.denominator))
    elif math.isfinite(value):
        amount = Fraction(float(value))
    if amount is None or amount < 0:
        raise ValueError(f"{name} must be finite and at least 0, got {given!r}")
    return amount, isinstance(value, Nanoseconds | datetime.timedelta | np.timedelta64)


def _split(amount: Fraction) -> tuple[float, float]:
    """Returns the nearest float, and the remainder."""
    amount = min(amount, Fraction(sys.float_info.max))
    return float(amount), float(amount - Fraction(float(amount)))
