"""The statistics that `aggregate` computes. The kernels say which dtype each result has.

All skip NaN values and rows of weight 0. A weight counts as that many copies of its row.
"""

import copy
import numbers
from collections.abc import Hashable, Sequence
from typing import Any

from tf_custom_ops import _arguments


class Statistic:
    """What the ops need to know of one result."""

    _name: str
    _shape: tuple[int | None, ...] = ()  # For one group and one element of a vector.
    _order_by: str | None = None
    _takes_text = False
    _takes_vectors = True
    _takes_weights = True
    _needs_weight = False  # Set where it takes no weights, but must skip the rows that have none.

    def __init__(
        self, column: str | None, weights: str | None = None, parameters: Sequence[float] = ()
    ) -> None:
        if not isinstance(column, str) and not (column is None and isinstance(self, Count)):
            raise TypeError(f"column must be the name of a column, got {column!r}")
        if not isinstance(weights, str | None):
            raise TypeError(f"weights must be the name of a column, got {weights!r}")
        self._column = column
        self._weights: Hashable = weights
        self._parameters = parameters

    def _weighted_by(self, weights: Hashable) -> "Statistic":
        """This statistic with `weights`, unless it has its own."""
        weighted = copy.copy(self)
        if not self._takes_weights:
            weighted._needs_weight = True
        elif self._weights is None:
            weighted._weights = weights
        return weighted


class Count(Statistic):
    """The number of rows, or of the values of `column` that are no gaps, as int64.

    With `weights` it is their total weight, as float64.

    >>> tfco.aggregate({"x": [4, None, 1]}, [], x=tfco.data.Count("x"))["x"].tolist()
    [2]
    """

    _name = "count"
    _takes_text = True

    def __init__(self, column: str | None = None, *, weights: str | None = None) -> None:
        super().__init__(column, weights)


class CountDistinct(Statistic):
    """The exact number of distinct numbers or strings, gaps aside, as int64.

    >>> visits = {"user": [1, 1, 1, 2], "page": ["a", "b", "a", None]}
    >>> tfco.aggregate(visits, "user", pages=tfco.data.CountDistinct("page"))["pages"]
    array([2, 0])
    """

    _name = "count_distinct"
    _takes_text = True
    _takes_vectors = False
    _takes_weights = False

    def __init__(self, column: str) -> None:
        super().__init__(column)


class List(Statistic):
    """The numbers or strings of `column` that are no gaps, as a vector of the column's dtype.

    Args:
      column: The values.
      order_by: A column to sort them by, stably and with its gaps last. By default, input order.
      last: If given, only so many are kept from the end, and a group's memory is bounded.

    >>> clicks = {"item": ["c", "a", "b"], "time": [3, 1, 2]}
    >>> recent = tfco.data.List("item", order_by="time", last=2)
    >>> tfco.aggregate(clicks, [], recent=recent)["recent"][0].tolist()
    ['b', 'c']
    """

    _name = "list"
    _shape = (None,)
    _takes_text = True
    _takes_vectors = False
    _takes_weights = False

    def __init__(
        self, column: str, *, order_by: str | None = None, last: int | None = None
    ) -> None:
        if not isinstance(order_by, str | None):
            raise TypeError(f"order_by must be the name of a column, got {order_by!r}")
        kept = [] if last is None else [_arguments.check_integer(last, "last", 1, 2**63 - 1)]
        super().__init__(column, parameters=kept)
        self._order_by = order_by


class Sum(Statistic):
    """The sum, as float64; 0 for no values.

    Without weights, integers and bools give an exact int64 (uint64 for uint64), or an error if the
    total does not fit.

    >>> tfco.aggregate({"x": [4, 2, 1]}, [], x=tfco.data.Sum("x"))["x"].tolist()
    [7]
    """

    _name = "sum"

    def __init__(self, column: str, *, weights: str | None = None) -> None:
        super().__init__(column, weights)


class Mean(Statistic):
    """The mean, as float64; NaN for no values.

    >>> tfco.aggregate({"x": [4, None, 1]}, [], x=tfco.data.Mean("x"))["x"].tolist()
    [2.5]
    """

    _name = "mean"

    def __init__(self, column: str, *, weights: str | None = None) -> None:
        super().__init__(column, weights)


class Variance(Statistic):
    """The squared deviations divided by the total weight less `ddof`, as float64.

    NaN unless the total weight is more than `ddof`. The default is the sample variance of pandas.

    >>> tfco.aggregate({"x": [1, 3, 5]}, [], x=tfco.data.Variance("x"))["x"].tolist()
    [4.0]
    """

    _name = "variance"

    def __init__(self, column: str, *, weights: str | None = None, ddof: float = 1) -> None:
        if not isinstance(ddof, numbers.Real) or not ddof >= 0:
            raise ValueError(f"ddof must be a number of at least 0, got {ddof!r}")
        super().__init__(column, weights, [float(ddof)])


class _Extreme(Statistic):
    _takes_weights = False

    def __init__(self, column: str) -> None:
        super().__init__(column)


class Min(_Extreme):
    """The smallest value, in the column's dtype. No values give NaN, or 0 for integers.

    >>> tfco.aggregate({"x": [4, None, 1]}, [], x=tfco.data.Min("x"))["x"].tolist()
    [1.0]
    """

    _name = "min"


class Max(_Extreme):
    """The largest value, in the column's dtype. No values give NaN, or 0 for integers.

    >>> tfco.aggregate({"x": [4, None, 1]}, [], x=tfco.data.Max("x"))["x"].tolist()
    [4.0]
    """

    _name = "max"


class Quantiles(Statistic):
    """The quantiles at `fractions`, within a rank error of `epsilon`, as `QuantileSketch` has them.

    The result has the shape of `fractions` and the column's dtype. No values give NaN, or 0 for
    integers. A quantile is always a value of the column, so this median is not 2.5:

    >>> tfco.aggregate({"x": [1, 2, 3, 4]}, [], x=tfco.data.Quantiles("x", 0.5))["x"].tolist()
    [2]
    """

    _name = "quantiles"

    def __init__(
        self, column: str, fractions: Any, *, weights: str | None = None, epsilon: float = 0.01
    ) -> None:
        fractions = _arguments.check_fractions(fractions)
        super().__init__(column, weights, [_arguments.check_epsilon(epsilon), *fractions.flat])
        self._shape = fractions.shape


class Summary(Statistic):
    """The rows of each group's final quantile summary, for the layers. It is not public."""

    _name = "summary"
    _shape = (None,)
    _takes_vectors = False

    def __init__(self, column: str, *, weights: str | None = None, epsilon: float = 0.01) -> None:
        super().__init__(column, weights, [_arguments.check_epsilon(epsilon)])
