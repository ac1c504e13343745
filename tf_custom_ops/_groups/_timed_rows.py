"""The arguments that `rolling` and `RollingState` share, and how both read their rows.

Tensors have no nulls. In them a missing string is empty, and a missing number is NaN.
"""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Names
from tf_custom_ops._groups._plan import Plan, Use
from tf_custom_ops._groups._times import Nanoseconds, Times, Window, common_unit
from tf_custom_ops._groups.statistics import (
    Count,
    Input,
    List,
    Max,
    Mean,
    Min,
    Statistic,
    Sum,
    Variance,
)
from tf_custom_ops._tables import Array, ColumnType, Keys, conversions

_KINDS = {kind.__name__: kind for kind in (Count, Sum, Mean, Variance, Min, Max, List)}


class Rows(NamedTuple):
    """The columns of a whole table, in the order in which the ops take them."""

    arrays: dict[Input, Array]
    types: dict[Input, ColumnType]
    times: Times


class Definition:
    """The checked keys, time column, window and statistics of a rolling aggregation."""

    def __init__(
        self, by: Names, time: str, window: object, statistics: Mapping[str, Statistic], lag: object
    ) -> None:
        if not isinstance(statistics, Mapping) or not all(isinstance(n, str) for n in statistics):
            raise TypeError(
                f"statistics must be a dict of names and statistics, got {statistics!r}"
            )
        if not statistics:
            raise ValueError("statistics must have at least one, such as {'rows': Count()}")
        self.plan = Plan(by, statistics)
        for name, statistic in statistics.items():
            _check_statistic(name, statistic)
        self.time = _check_name(time, "time")
        self.window = Window(window, lag)

    @functools.cached_property
    def event_uses(self) -> list[Use]:
        """The columns that an event needs: keys, then the statistics' inputs, then the time."""
        distinct: dict[Input, Use] = {}
        for use in self.plan.uses:
            distinct.setdefault(use.input, use)
        return [*distinct.values(), _use_as_time("time", self.time)]

    def asking_uses(self, at_time: str | None) -> list[Use]:
        """Returns the columns that a lookup needs: the keys, then the time."""
        time = self.event_uses[-1]
        if at_time is not None:
            time = _use_as_time("at_time", _check_name(at_time, "at_time"))
        return [*self.event_uses[: len(self.plan.keys)], time]

    def read(self, table: _tables.Table, *use_lists: Sequence[Use]) -> list[Rows]:
        """Reads all of `table` in one pass, and returns the rows of each list of uses."""
        uses = {use.input: use for each in use_lists for use in each}.values()
        names = _require_columns(table, uses)
        batches: Iterable[_tables.Batch] = table.batches(names)
        if table.is_in_memory and not _tables.is_one_row(table.columns[name] for name in names):
            batches = [_tables.Batch({name: table.columns[name] for name in names})]  # Not sliced.
        parts: dict[Input, list[tuple[Array, Array]]] = {}
        times: dict[Input, list[Times]] = {each[-1].input: [] for each in use_lists}
        for batch in batches:
            batch.require_equal_lengths(names)
            for use in uses:
                column = _flat(use, batch.columns[use.input.name])
                if table.is_iterable:  # A generator may refill its arrays.
                    column = column.copy()
                if use.input in times:
                    times[use.input].append(self.window.read(column))
                else:
                    parts.setdefault(use.input, []).append((_read(use, column), column.array))
        joined = {
            each: _join(parts[each], _tables.describe(table.label, each.name)) for each in parts
        }
        joined_times = {each: _join_times(times[each]) for each in times}
        return [
            Rows(
                {use.input: joined[use.input][0] for use in others},
                {use.input: joined[use.input][1] for use in others},
                joined_times[time.input],
            )
            for *others, time in use_lists
        ]

    def read_tensors(
        self, tensors: Mapping[_tables.Name, tf.Tensor], uses: Sequence[Use], label: str
    ) -> list[Keys]:
        """Like `read`, for tensors. Also works in a graph."""
        columns = []
        for use in uses:
            tensor, name = tensors[use.input.name], _tables.describe(label, use.input.name)
            if not isinstance(tensor, tf.Tensor | tf.Variable):
                raise _not_flat(use, name)
            [tensor] = _tables.values_and_splits(tensor)
            if (tensor.shape.rank or 0) > 1:
                if tensor.shape[1:] != [1]:
                    raise _not_flat(use, name)
                tensor = tf.squeeze(tensor, 1)
            if use is uses[-1]:
                columns.append(self.window.read_tensor(tensor, name))
            elif tensor.dtype.is_floating and use.input.conversion is conversions.as_keys:
                columns.append(_tables.Column(tensor, name).keys())
            else:
                use.check(_vector_of(tensor.dtype))
                is_text = tensor.dtype == tf.string
                columns.append(Keys(tensor, tf.equal(tensor, "") if is_text else None))
        return columns

    def to_json(self) -> str:
        """Returns the description that a stored state holds, and must match to be restored."""
        window = self.window
        statistics = {
            name: [_kind_of(each), dataclasses.asdict(each)]
            for name, each in self.plan.statistics.items()
        }
        return json.dumps(
            {
                "by": list(self.plan.keys),
                "time": self.time,
                "window": None if window.length is None else str(window.length),
                "lag": str(window.lag),
                "in_nanoseconds": bool(window.is_duration),
                "statistics": statistics,
            }
        )

    @staticmethod
    def arguments_of(text: bytes) -> dict[str, Any]:
        """Parses what `to_json` wrote into the constructor's arguments."""
        stored = json.loads(text)
        in_nanoseconds = stored.pop("in_nanoseconds")
        for name in ("window", "lag"):
            if stored[name] is not None:
                amount = Fraction(stored[name])
                stored[name] = Nanoseconds(amount) if in_nanoseconds else amount
        statistics = stored["statistics"].items()
        return stored | {"statistics": {n: _KINDS[kind](**args) for n, (kind, args) in statistics}}


def _require_columns(table: _tables.Table, uses: Iterable[Use]) -> list[_tables.Name]:
    """Returns the names of the columns, all of which `table` must have."""
    if table.is_weighted:
        raise TypeError(f"{table.label} must have its weights in a column, not in a tuple")
    for use in uses:
        table.require([use.input.name], use.user)
    return list(dict.fromkeys(use.input.name for use in uses))


def _kind_of(statistic: Statistic) -> str | None:
    return next((name for name, kind in _KINDS.items() if isinstance(statistic, kind)), None)


def _check_statistic(name: str, statistic: Statistic) -> None:
    if _kind_of(statistic) is None:
        raise TypeError(
            f"{name} is a {type(statistic).__name__}, but a window takes only {', '.join(_KINDS)}"
        )
    if isinstance(statistic, List) and (statistic.last is None or statistic.order_by is not None):
        raise ValueError(
            f"{name} is a List in order of time, so it needs last= and takes no order_by, "
            f"got {statistic!r}"
        )


def _check_name(name: object, argument: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be the name of a column, got {name!r}")
    return str(name)


def _use_as_time(user: str, name: str) -> Use:
    return Use(user, Input(name, conversions.as_order))


@functools.cache
def _vector_of(dtype: tf.DType) -> tf.TensorSpec:
    return tf.TensorSpec([None], dtype)


def _not_flat(use: Use, label: str) -> ValueError:
    return ValueError(f"{use.user} uses {label}, which must have one value in each row, not lists")


def _flat(use: Use, column: _tables.Column) -> _tables.Column:
    if column.row_shape == (1,):
        tensor = column.tensor
        if tensor is not None:
            return _tables.Column(tf.squeeze(tensor, 1), column.label)
        column = column.without_unit_axis()
    if column.row_shape != ():
        raise _not_flat(use, column.label)
    return column


def _read(use: Use, column: _tables.Column) -> Array:
    array = column.read(use.input.conversion)
    if array.is_text and column.tensor is not None:
        return array.with_missing_rows(tf.equal(column.tensor, "").numpy())
    return array


def _join(parts: Sequence[tuple[Array, Array]], label: str) -> tuple[Array, ColumnType]:
    """Concatenates the batches of a column, each a pair of its converted and its original array."""
    types = (ColumnType.of(*part, types_may_differ=len(parts) > 1) for part in parts)
    joined = functools.reduce(lambda ours, more: ours.joined(more, label), types)
    return Array.concatenate([joined.cast(array) for array, _ in parts]), joined


def _join_times(parts: Sequence[Times]) -> Times:
    unit = common_unit(parts)
    arrays = [each.in_unit(unit) for each in parts]
    joined, _ = _join([(array, array) for array in arrays], parts[0].label)
    kind = next((each.kind for each in parts if each.kind), None)
    return Times(joined, parts[0].label, unit, kind)
