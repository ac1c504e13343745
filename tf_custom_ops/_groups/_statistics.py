"""The statistics of `tfco.data`. The kernels say which dtype each result has.

All skip gaps and rows of weight 0. A weight counts as that many copies of its row. A missing result
of integers has no place in a tensor, so `tfco.data.aggregate` raises in place of that group.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tf_custom_ops._base import check_bool, check_epsilon, check_integer
from tf_custom_ops._groups._statistic import Input, Request, Role, Statistic
from tf_custom_ops._quantiles import check_fractions
from tf_custom_ops._tables import Array, ColumnType, conversions


def _numbers(column: str) -> dict[Role, Input]:
    return {"value": Input(column, conversions.as_exact, takes_vectors=True)}


@dataclass(eq=False)
class Count(Statistic):
    """The number of rows, or of the values of `column` that are no gaps, as int64.

    With `weights` it is their total weight, as float64.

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
    """The exact number of distinct numbers or strings, gaps aside, as int64.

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
    """The numbers or strings of `column` that are no gaps, as a vector of the column's dtype.

    Args:
      column: The values.
      order_by: A column to sort them by, stably and with its gaps last. An ordered categorical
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
    """The sum, as float64; 0 for no values.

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
    """The mean, as float64; NaN for no values.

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
    """The squared deviations divided by the total weight less `ddof`, as float64.

    NaN unless the total weight is more than `ddof`. The default is the sample variance of pandas.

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
    """Pearson's correlation over the rows that have both values, as float64; NaN without spread.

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
