"""Group-by for tf.data."""

from tf_custom_ops.data._aggregate import aggregate
from tf_custom_ops.data._reducer import group_by_reducer
from tf_custom_ops.data._statistics import (
    Count,
    CountDistinct,
    List,
    Max,
    Mean,
    Min,
    Quantiles,
    Sum,
    Variance,
)

__all__ = [
    "Count",
    "CountDistinct",
    "List",
    "Max",
    "Mean",
    "Min",
    "Quantiles",
    "Sum",
    "Variance",
    "aggregate",
    "group_by_reducer",
]
