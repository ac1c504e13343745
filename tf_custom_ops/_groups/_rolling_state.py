"""`tfco.RollingState`."""

from __future__ import annotations

import datetime
import uuid
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Data, Resource, ResourceHolder, check_bytes, ops
from tf_custom_ops._groups._plan import Use, type_of_spec
from tf_custom_ops._groups._state import column_arguments
from tf_custom_ops._groups._timed_rows import Definition
from tf_custom_ops._groups._times import MICROSECOND, Amount, Times
from tf_custom_ops._groups.statistics import Input, Statistic
from tf_custom_ops._tables import ColumnType

Events = TypeVar("Events")

_TICK = Fraction(1)  # Times are held in nanoseconds.


class _State(Resource):
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        # The dtypes of the latest update, which may have had no values or only been traced.
        self.declared: dict[Input, tf.DType] = {}
        super().__init__(self._create(""))

    def _create_resource(self) -> tf.Tensor:
        return self._create(f"rolling_{uuid.uuid4().hex}")

    def _destroy_resource(self) -> tf.Operation | None:
        return ops.tfco_rolling_state_unshare(self.resource_handle)

    def serialize(self) -> tf.Tensor:
        return ops.tfco_rolling_state_serialize(self.resource_handle)

    def restore(self, data: bytes | tf.Tensor) -> tf.Operation | None:
        return ops.tfco_rolling_state_restore(self.resource_handle, data)

    def held_dtypes(self) -> dict[Input, tf.DType]:
        """Returns the dtype of each column that has had values."""
        if tf.is_symbolic_tensor(self.resource_handle):
            return {}
        with tf.init_scope():
            codes = ops.tfco_rolling_state_types(self.resource_handle).numpy().tolist()
        uses = zip(self._definition.event_uses, codes, strict=True)
        return {use.input: tf.as_dtype(code) for use, code in uses if code}

    def _create(self, shared_name: str) -> tf.Tensor:
        definition, plan = self._definition, self._definition.plan
        types = {use.input: ColumnType(tf.float64) for use in definition.event_uses}
        return ops.tfco_rolling_state_create(
            window=definition.window.in_ticks(_TICK),
            description=definition.to_json(),
            shared_name=shared_name,
            **plan.arguments(types, plan.all_requests),
        )


class RollingState(ResourceHolder):
    """Keeps events as they arrive, in any order, and looks up the statistics of `tfco.rolling`.

    It works eagerly, in `tf.function` and from parallel `Dataset.map` calls. It can be
    checkpointed, pickled, and saved as part of a SavedModel or of a layer in a `.keras` file. A
    refused call changes nothing, and nothing is dropped until `forget`. Its events live in one
    process: each replica of a served model has its own.

    In tensors, times are int64 microseconds, and the empty string is a missing value.

    >>> state = tfco.RollingState("shop", "day", 2, {"sold": tfco.data.Sum("sold")})
    >>> _ = state.update({"shop": ["a", "a", "b"], "day": [2, 1, 2], "sold": [7, 5, 1]})
    >>> state.lookup({"shop": ["a", "a", "c"], "day": [3, 4, 4]})["sold"].numpy().tolist()
    [12.0, 7.0, 0.0]

    Args:
      by: The name of the key column, or a list of any number.
      time: The column that says when each event became known: times or numbers.
      window: A duration for times, a number for numbers, or None for all the past.
      statistics: For each name, a statistic that `tfco.rolling` takes.
      lag: How long before the time of a lookup its window ends.
    """

    _state: _State

    def __init__(
        self,
        by: str | Iterable[str],
        time: str,
        window: Amount | None,
        statistics: Mapping[str, Statistic],
        *,
        lag: Amount = 0,
    ) -> None:
        super().__init__()
        self._definition = Definition(by, time, window, statistics, lag)
        self._state = _State(self._definition)

    @tf.autograph.experimental.do_not_convert
    def update(self, events: Events) -> Events:
        """Adds all events of a table or a dict of tensors, or none of them.

        Returns:
          `events`, so that `dataset.map(state.update)` passes its elements on.
        """
        uses = self._definition.event_uses
        arguments, _ = self._read(events, uses, "events")
        ops.tfco_rolling_state_update(self._handle, **arguments)
        inputs = (use.input for use in uses)
        self._state.declared.update(zip(inputs, arguments["column_types"], strict=True))
        return events

    @tf.autograph.experimental.do_not_convert
    def lookup(
        self, rows: Data, at_time: str | None = None
    ) -> dict[str, tf.Tensor | tf.RaggedTensor]:
        """Returns the statistics of each row's key, over the window before the row's time.

        Args:
          rows: A table or a dict of tensors, with the keys and a time. Scalar tensors are one row.
          at_time: The column of those times. By default `time`.

        Returns:
          A tensor for each statistic. A `Count` without weights is int64, and a `List` is ragged
          and of its column's dtype. The others are float64, with NaN for no values.
        """
        uses = self._definition.asking_uses(at_time)
        arguments, shape = self._read(rows, uses, "rows")
        arguments["column_names"] = [use.input.name for use in uses]
        list_dtypes = self._list_dtypes(rows)
        try:
            results = self._look_up(arguments, list_dtypes)
        except tf.errors.InvalidArgumentError:
            widened = self._list_dtypes(rows)  # Another thread may just have widened them.
            if widened == list_dtypes:
                raise
            results = self._look_up(arguments, widened)
        return {name: _shaped(results[name], shape) for name in self._definition.plan.statistics}

    @tf.autograph.experimental.do_not_convert
    def forget(self, before: datetime.date | np.datetime64 | Amount | tf.Tensor) -> None:
        """Frees the events before a time, and keys that have none left.

        A lookup whose window reaches before that time is then refused. With `window=None` those
        events are folded into a total, and only a window that ends before that time is refused.
        """
        window = self._definition.window
        if _tables.is_tensor(before):
            [time] = _tables.values_and_splits(before)
            window.check_tensor(time.dtype, "before")
            scale = self._scale(None)
        else:
            with tf.init_scope():
                column = _tables.Column([before], "before")
                if column.row_shape != () or column.is_all_null:
                    raise ValueError(f"before must be one time, got {before!r}")
                times = window.read(column)
            time, scale = np.asarray(times.array.values)[0], self._scale(times)
        ops.tfco_rolling_state_forget(self._handle, time, time_scale=scale)

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> RollingState:
        """Returns the state that `to_bytes` wrote. Damaged bytes raise `InvalidArgumentError`."""
        data = check_bytes(data)
        with tf.init_scope():
            description = ops.tfco_rolling_state_description(data).numpy()
        state = cls(**Definition.arguments_of(description))
        state._state.restore(data)
        return state

    def __repr__(self) -> str:
        plan = self._definition.plan
        return (
            f"<RollingState of {list(plan.statistics)} by {list(plan.keys)} "
            f"over {self._definition.time!r}>"
        )

    def _scale(self, times: Times | None) -> int:
        """Returns the ticks in one unit of `times`. None stands for the times of a tensor."""
        if self._definition.window.is_duration is False:
            return 1
        return times.scale(_TICK) if times and times.unit else int(MICROSECOND / _TICK)

    def _read(
        self, data: Data, uses: Sequence[Use], label: str
    ) -> tuple[dict[str, Any], tf.TensorShape]:
        """Returns an op's arguments for the rows, and the shape of their times."""
        names = [use.input.name for use in uses]
        if isinstance(data, Mapping) and all(_tables.is_tensor(data.get(name)) for name in names):
            columns = self._definition.read_tensors(data, uses, label)
            dtypes = [column.values.dtype for column in columns]
            arguments = {"column_types": dtypes, "time_scale": self._scale(None)}
            return column_arguments(columns) | arguments, columns[-1].values.shape
        is_traced = not tf.executing_eagerly()
        if is_traced:
            _check_constant(data, uses, label)
        with tf.init_scope():
            [rows] = self._definition.read(_tables.Table(data, label), uses)
            arrays = [*rows.arrays.values(), rows.times.array]
            element = column_arguments([array.copy() for array in arrays] if is_traced else arrays)
        dtypes = [each.dtype for each in rows.types.values()] + [rows.times.dtype]
        arguments = {"column_types": dtypes, "time_scale": self._scale(rows.times)}
        return element | arguments, tf.TensorShape([len(rows.times.array)])

    def _list_dtypes(self, rows: object) -> dict[str, tf.DType]:
        """Returns the dtype of each `List`, from the events so far or else from `rows`."""
        requests = self._definition.plan.requests.items()
        lists = {name: each.inputs["value"] for name, [each] in requests if each.shape}
        if not lists:
            return {}
        known = self._state.declared | self._state.held_dtypes()
        dtypes = {}
        for name, column in lists.items():
            own = rows.get(column.name) if isinstance(rows, Mapping) else None
            if column in known:
                dtypes[name] = known[column]
            elif isinstance(own, tf.Tensor):
                dtypes[name] = type_of_spec(tf.TensorSpec([None], own.dtype)).dtype
            elif tf.executing_eagerly():
                dtypes[name] = tf.float64  # It has no values.
            else:
                raise ValueError(
                    f"{name} is a List of {column.name!r}, whose dtype is not known yet: call "
                    "update first, if only with no rows"
                )
        return dtypes

    def _look_up(
        self, arguments: Mapping[str, Any], list_dtypes: Mapping[str, tf.DType]
    ) -> dict[str, tf.Tensor | tf.RaggedTensor]:
        numbers = {
            name: tf.int64 if each.kernel == "count" and "weight" not in each.inputs else tf.float64
            for name, [each] in self._definition.plan.requests.items()
            if name not in list_dtypes
        }
        dtypes = [
            *numbers.values(),
            *(t for each in list_dtypes.values() for t in (each, tf.int64)),
        ]
        outputs = iter(
            ops.tfco_rolling_state_lookup(self._handle, output_types=dtypes, **arguments)
        )
        return {name: next(outputs) for name in numbers} | {
            name: tf.RaggedTensor.from_row_splits(next(outputs), next(outputs), validate=False)
            for name in list_dtypes
        }


def _check_constant(data: object, uses: Sequence[Use], label: str) -> None:
    """Refuses all but a constant table, since in a graph it is read only once, while tracing."""
    if not _tables.is_table(data):
        raise TypeError(f"in a graph, {label} must be a dict of tensors, got {type(data).__name__}")
    if isinstance(data, Mapping) and any(map(tf.is_symbolic_tensor, tf.nest.flatten(dict(data)))):
        for use in uses:
            _tables.require(data, [use.input.name], use.user)
            if not _tables.is_tensor(column := data[use.input.name]):
                name = _tables.describe(label, use.input.name)
                raise TypeError(f"{name} must be a tensor as the others are, got {column!r:.80}")


def _shaped(
    result: tf.Tensor | tf.RaggedTensor, rows: tf.TensorShape
) -> tf.Tensor | tf.RaggedTensor:
    """Gives a result as many rows as were asked for, and no axis for a scalar."""
    if isinstance(result, tf.RaggedTensor):
        return result.values if rows.rank == 0 else result
    if rows.rank == 0:
        return tf.reshape(result, [])
    result.set_shape(rows)
    return result


RollingState.__module__ = "tf_custom_ops"  # Pickles name the class by its public path.
