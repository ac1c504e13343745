"""The statistics of `tfco.data`, each of which describes itself as requests to the kernels.

All skip missing values and rows of weight 0. A weight counts as that many copies of its row. A
tensor of integers cannot hold a missing result, so `tfco.data.aggregate` raises at such a group.
"""

from __future__ import annotations

import abc
import dataclasses
import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tf_custom_ops._base import Json, check_bool, check_epsilon, check_integer
from tf_custom_ops._quantiles import check_fractions
from tf_custom_ops._tables import Array, ColumnType, conversions

# `tfco.data` exports these.
__all__ = [
    "Correlation",
    "Count",
    "CountDistinct",
    "List",
    "Max",
    "Mean",
    "Min",
    "Quantiles",
    "Sum",
    "Variance",
]

# The ops have an attribute `{role}_columns` for each.
Role = Literal["value", "weight", "order", "partner"]


class Input(NamedTuple):
    """A column and its conversion. A column that is converted in two ways is two inputs."""

    name: Hashable
    conversion: conversions.Conversion = conversions.as_numbers
    takes_vectors: bool = False  # Then each element of the vectors has a result of its own.
    needs_weight: bool = False  # Whether the values in rows of weight 0 are read as null.


class Request(NamedTuple):
    """One result that a kernel computes for each group."""

    kernel: str  # Its name in cc/core/aggregate.
    inputs: Mapping[Role, Input]
    parameters: Sequence[float] = ()
    shape: tuple[int | None, ...] = ()  # Of the result for a scalar column. (None,) is a list.
    takes_weights: bool = True
    takes_ragged_values: bool = True

    def weighted_by(self, weights: Hashable) -> Request:
        """Adds weights unless it has some. A kernel that takes none skips rows of weight 0."""
        if weights is None or "weight" in self.inputs:
            return self
        if self.takes_weights:
            return self._replace(inputs={**self.inputs, "weight": Input(weights)})
        values = self.inputs["value"]._replace(needs_weight=True)
        return self._replace(inputs={**self.inputs, "value": values})


@dataclasses.dataclass(eq=False)
class Statistic(abc.ABC):
    """The base of all statistics. Its fields are its config, and a `str` field names a column."""

    # Whether a group without values has the result 0, as for a count, and not a missing one.
    _is_total: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            is_left_out = value is None and field.default is None
            if str(field.type).startswith("str") and not (isinstance(value, str) or is_left_out):
                raise TypeError(f"{field.name} must be the name of a column, got {value!r}")

    @abc.abstractmethod
    def _requests(self) -> Sequence[Request]:
        """Returns what the kernels must compute. `tfco.data.aggregate` takes only one request."""

    def _finish(self, results: Sequence[Array], types: Mapping[Role, ColumnType]) -> object:
        """Returns the statistic of all groups, from the result of each request.

        `types` are those of the first request's inputs.
        """
        return results[0]

    def __setstate__(self, state: Json) -> None:
        vars(self).update(_from_first_release(type(self), state) if "_column" in state else state)


def _from_first_release(kind: type[Statistic], state: Json) -> Json:
    """Reads a pickle of 0.1, which has the kernel's parameters in place of the arguments."""
    first, *others = state["_parameters"] or [None]
    known = {name: state.get(f"_{name}") for name in ("column", "weights", "order_by")}
    known |= {"ddof": first, "last": first, "epsilon": first, "interpolate": False}
    known["fractions"] = np.reshape(others, state["_shape"]).tolist() if "_shape" in state else None
    return {field.name: known[field.name] for field in dataclasses.fields(kind)}


def _numbers(column: str) -> dict[Role, Input]:
    return {"value": Input(column, conversions.as_exact, takes_vectors=True)}


@dataclass(eq=False)
class Count(Statistic):
    """The number of rows, or of the values of `column` that are not null, as int64.

    With `weights`, the name of a column, it is their total weight, as float64.

    >>> tfco.aggregate({"x": [4, None, 1]}, [], x=tfco.data.Count("x"))["x"].tolist()
    [2]
    """

    column: str | None = None
    _: KW_ONLY
    weights: str | None = None

    _is_total: ClassVar = True

    def _requests(self) -> list[Request]:
        values = Input(self.column, conversions.as_exact_values, takes_vectors=True)
        count = Request("count", {} if self.column is None else {"value": values})
        return [count.weighted_by(self.weights)]


@dataclass(eq=False)
class CountDistinct(Statistic):
    """The exact number of distinct numbers or strings, nulls aside, as int64.

    >>> visits = {"user": [1, 1, 1, 2], "page": ["a", "b", "a", None]}
    >>> tfco.aggregate(visits, "user", pages=tfco.data.CountDistinct("page"))["pages"]
    array([2, 0])
    """

    column: str

    _is_total: ClassVar = True

    def _requests(self) -> list[Request]:
        values = Input(self.column, conversions.as_identities)
        return [Request("count_distinct", {"value": values}, takes_weights=False)]


@dataclass(eq=False)
class List(Statistic):
    """The numbers or strings of `column` that are not null, as a vector of the column's dtype.

    Args:
      column: The values.
      order_by: A column to sort them by, stably and with its nulls last. An ordered categorical
        sorts by its categories. By default, input order.
      last: If given, only so many are kept from the end, and a group's memory is bounded.

    >>> clicks = {"item": ["c", "a", "b"], "time": [3, 1, 2]}
    >>> recent = tfco.data.List("item", order_by="time", last=2)
    >>> tfco.aggregate(clicks, [], recent=recent)["recent"][0].tolist()
    ['b', 'c']
    """

    column: str
    _: KW_ONLY
    order_by: str | None = None
    last: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.last is not None:
            self.last = check_integer(self.last, "last", 1, 2**63 - 1)

    def _requests(self) -> list[Request]:
        inputs: dict[Role, Input] = {"value": Input(self.column, conversions.as_exact_values)}
        if self.order_by is not None:
            inputs["order"] = Input(self.order_by, conversions.as_order)
        kept = [] if self.last is None else [self.last]
        return [Request("list", inputs, kept, (None,), takes_weights=False)]

    def _finish(self, results: Sequence[Array], types: Mapping[Role, ColumnType]) -> Array:
        return types["value"].restore(results[0])


@dataclass(eq=False)
class Sum(Statistic):
    """The sum of `column`, times the column `weights` if given, as float64; 0 for no values.

    Without weights, integers and bools give an exact int64 (uint64 for uint64), or an error if the
    total does not fit.

    >>> tfco.aggregate({"x": [4, 2, 1]}, [], x=tfco.data.Sum("x"))["x"].tolist()
    [7]
    """

    column: str
    _: KW_ONLY
    weights: str | None = None

    _is_total: ClassVar = True

    def _requests(self) -> list[Request]:
        return [Request("sum", _numbers(self.column)).weighted_by(self.weights)]


@dataclass(eq=False)
class Mean(Statistic):
    """The mean of `column`, as float64; NaN for no values. `weights` names a column of weights.

    >>> tfco.aggregate({"x": [4, None, 1]}, [], x=tfco.data.Mean("x"))["x"].tolist()
    [2.5]
    """

    column: str
    _: KW_ONLY
    weights: str | None = None

    def _requests(self) -> list[Request]:
        return [Request("mean", _numbers(self.column)).weighted_by(self.weights)]


@dataclass(eq=False)
class Variance(Statistic):
    """The variance of `column`, as float64. By default the sample variance, as in pandas.

    It is the sum of squared deviations over the count less `ddof`, and NaN unless that is positive.
    With `weights`, the name of a column, the count is the total weight.

    >>> tfco.aggregate({"x": [1, 3, 5]}, [], x=tfco.data.Variance("x"))["x"].tolist()
    [4.0]
    """

    column: str
    _: KW_ONLY
    weights: str | None = None
    ddof: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.ddof, numbers.Real) or not float(self.ddof) >= 0:
            raise ValueError(f"ddof must be a number of at least 0, got {self.ddof!r}")
        self.ddof = float(self.ddof)

    def _requests(self) -> list[Request]:
        return [Request("variance", _numbers(self.column), [self.ddof]).weighted_by(self.weights)]


@dataclass(eq=False)
class Correlation(Statistic):
    """Pearson's correlation of the columns `x` and `y`, as float64; NaN if either is constant.

    It uses the rows that have both values. `weights` names a column of weights.

    >>> table = {"x": [1, 2, 3, 4], "y": [6, 4, 2, None]}
    >>> tfco.aggregate(table, [], r=tfco.data.Correlation("x", "y"))["r"].round(6).tolist()
    [-1.0]
    """

    x: str
    y: str
    weights: str | None = None

    def _requests(self) -> list[Request]:
        inputs: dict[Role, Input] = {"value": Input(self.x), "partner": Input(self.y)}
        return [Request("correlation", inputs, takes_ragged_values=False).weighted_by(self.weights)]


@dataclass(eq=False)
class Min(Statistic):
    """The smallest value, in the column's dtype. Missing for no values.

    >>> tfco.aggregate({"x": [4, None, 1]}, [], x=tfco.data.Min("x"))["x"].tolist()
    [1]
    """

    column: str

    def _requests(self) -> list[Request]:
        return [Request("min", _numbers(self.column), takes_weights=False)]


@dataclass(eq=False)
class Max(Statistic):
    """The largest value, in the column's dtype. Missing for no values.

    >>> tfco.aggregate({"x": [4, None, 1]}, [], x=tfco.data.Max("x"))["x"].tolist()
    [4]
    """

    column: str

    def _requests(self) -> list[Request]:
        return [Request("max", _numbers(self.column), takes_weights=False)]


@dataclass(eq=False)
class Quantiles(Statistic):
    """The quantiles at `fractions`, within a rank error of `epsilon`, as `QuantileSketch` has them.

    The result has the shape of `fractions` and the column's dtype, and is missing for no values.
    A quantile is a value of the column, so this median is not 2.5:

    >>> tfco.aggregate({"x": [1, 2, 3, 4]}, [], x=tfco.data.Quantiles("x", 0.5))["x"].tolist()
    [2]

    With `interpolate` it lies between values, as by default in pandas, and is float64:

    >>> median = tfco.data.Quantiles("x", 0.5, interpolate=True)
    >>> tfco.aggregate({"x": [1, 2, 3, 4]}, [], x=median)["x"].tolist()
    [2.5]

    `fractions` lie in [0, 1], and `weights` names a column of weights.
    """

    column: str
    fractions: ArrayLike
    _: KW_ONLY
    weights: str | None = None
    epsilon: float = 0.01
    interpolate: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fractions = check_fractions(self.fractions).tolist()
        self.epsilon = check_epsilon(self.epsilon)
        self.interpolate = check_bool(self.interpolate, "interpolate")

    def _requests(self) -> list[Request]:
        kernel = "interpolated_quantiles" if self.interpolate else "quantiles"
        fractions = np.array(self.fractions)
        parameters = [self.epsilon, *fractions.flat]
        quantiles = Request(kernel, _numbers(self.column), parameters, fractions.shape)
        return [quantiles.weighted_by(self.weights)]
