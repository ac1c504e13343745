"""`Plan`, which checks the arguments of an aggregation and turns them into the ops' attributes."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, get_args

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Names, as_list, ops
from tf_custom_ops._base.tf_private import eager_mode
from tf_custom_ops._groups.statistics import Input, Request, Role, Statistic
from tf_custom_ops._tables import ColumnType, conversions

Types = Mapping[Input, ColumnType]

# How messages name the use of a column in each role, given the name of the result.
_USERS = {
    "value": "{}",
    "partner": "{}",
    "weight": "the weighting of {}",
    "order": "the order of {}",
}


class Use(NamedTuple):
    """One use of a column. `user` is what messages call the argument, such as "by"."""

    user: str
    input: Input
    takes_ragged: bool = False

    def check(self, spec: tf.TypeSpec | None, note: str = "") -> None:
        """Raises unless a column of `spec` suits this use. None means that it does not exist."""
        problem = f"{self.user} uses the column {self.input.name!r}, which"
        if spec is None:
            raise ValueError(f"{problem} does not exist{note}")
        is_ragged = isinstance(spec, tf.RaggedTensorSpec | tf.SparseTensorSpec)
        fits = isinstance(spec, tf.TensorSpec) or (is_ragged and self.takes_ragged)
        if self.input.conversion is conversions.as_keys:
            wanted, fits = "integers, bools or strings", fits and is_key_dtype(spec.dtype)
        elif self.input.conversion in conversions.OF_NUMBERS:
            wanted, fits = "real numbers", fits and _is_number(spec.dtype)
        else:
            wanted = "real numbers or strings"
            fits = fits and (_is_number(spec.dtype) or spec.dtype == tf.string)
        if not fits:
            raise TypeError(f"{problem} must hold {wanted}, not {describe_spec(spec)}{note}")
        shape = _tables.value_shape(spec)
        if shape and not self.input.takes_vectors:
            raise ValueError(f"{problem} must be a scalar or a vector, not {spec.shape}{note}")
        if None in shape:
            raise ValueError(
                f"{problem} must have rows of a known shape, not {spec.shape}: set it with "
                f"tf.ensure_shape, or make the column ragged{note}"
            )


class Plan:
    """Keys and named statistics, checked as far as that can be done without the data."""

    def __init__(self, by: Names, statistics: Mapping[str, Statistic]) -> None:
        keys = as_list(by)
        if not all(isinstance(key, str) for key in keys):
            raise TypeError(f"by must be the name of a column or a list of names, got {by!r}")
        if len(set(keys)) < len(keys):
            raise ValueError(f"by must name columns, and none twice, got {keys}")
        if not keys and not statistics:
            raise ValueError("name at least one column in by, or ask for a statistic")
        for name, statistic in statistics.items():
            if not isinstance(statistic, Statistic):
                raise TypeError(
                    f"{name} must be a statistic such as tfco.data.Mean('column'), "
                    f"got {statistic!r}"
                )
            if name in keys:
                raise ValueError(f"the result {name!r} has the name of a key; give it another")
        self.keys = {str(key): Input(str(key), conversions.as_keys) for key in keys}
        self.statistics = dict(statistics)
        self.requests = {name: each._requests() for name, each in statistics.items()}
        self.is_weighted = False

    def with_statistic(self, name: str, statistic: Statistic) -> Plan:
        plan = copy.copy(self)
        plan.statistics = self.statistics | {name: statistic}
        plan.requests = self.requests | {name: statistic._requests()}
        return plan

    def weighted_by(self, weights: Hashable) -> Plan:
        """Gives these weights to each statistic that has none of its own."""
        plan = copy.copy(self)
        plan.is_weighted = True
        plan.requests = {
            name: [request.weighted_by(weights) for request in requests]
            for name, requests in self.requests.items()
        }
        return plan

    @property
    def uses(self) -> list[Use]:
        """Every use of a column, the keys first."""
        return [Use("by", key) for key in self.keys.values()] + [
            Use(_USERS[role].format(name), column, role == "value" and request.takes_ragged_values)
            for name, requests in self.requests.items()
            for request in requests
            for role, column in request.inputs.items()
        ]

    @property
    def all_requests(self) -> list[Request]:
        return [request for requests in self.requests.values() for request in requests]

    def arguments(self, types: Types, requests: Iterable[Request]) -> dict[str, Any]:
        """Returns the arguments that the aggregator and the dataset op both take."""
        place = {column: index for index, column in enumerate(types)}
        requests = list(requests)
        constant = functools.cache(lambda values: tf.constant(values, tf.float64))  # Most repeat.
        return {
            "column_names": [str(column.name) for column in types],
            "column_widths": [
                math.prod(each.shape) if each.shape else -1 for each in types.values()
            ],
            "key_columns": [place[key] for key in self.keys.values()],
            "statistics": [request.kernel for request in requests],
            "parameters": [constant(tuple(request.parameters)) for request in requests],
        } | {
            f"{role}_columns": [place[r.inputs[role]] if role in r.inputs else -1 for r in requests]
            for role in get_args(Role)
        }

    def start(self, types: Types) -> tuple[tf.Tensor, list[tf.TensorSpec]]:
        """Returns an empty aggregator, and the type of what each request gives for a group."""
        requests = self.all_requests
        with eager_mode():
            handle, dtypes = ops.tfco_aggregator_create(
                column_types=[each.dtype for each in types.values()],
                **self.arguments(types, requests),
            )
        specs = []
        for request, dtype in zip(requests, dtypes.numpy().tolist(), strict=True):
            vector = types[request.inputs["value"]].shape if "value" in request.inputs else ()
            specs.append(tf.TensorSpec([*vector, *request.shape], tf.as_dtype(dtype)))
        return handle, specs


def type_of_spec(spec: tf.TypeSpec) -> ColumnType:
    """The type of the values that `_tables.values_and_splits` gives for a column of this spec."""
    dtype = tf.float32 if spec.dtype in _tables.HALVES else spec.dtype
    return ColumnType(dtype, tuple(size or 0 for size in _tables.value_shape(spec)))


def is_kernel_input(spec: tf.TypeSpec | None) -> bool:
    """Whether the kernels take such a column without `_tables.values_and_splits`."""
    return isinstance(spec, tf.TensorSpec) and spec.dtype not in _tables.HALVES


def is_key_dtype(dtype: tf.DType) -> bool:
    return dtype.is_integer or dtype in (tf.bool, tf.string)


def describe_spec(spec: tf.TypeSpec) -> str:
    return spec.dtype.name if isinstance(spec, tf.TensorSpec) else type(spec).__name__


def _is_number(dtype: tf.DType) -> bool:
    return dtype.is_integer or dtype in (tf.bool, tf.float32, tf.float64, *_tables.HALVES)
