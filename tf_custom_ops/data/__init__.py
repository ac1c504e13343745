"""Group-by for tf.data."""

from tf_custom_ops._groups import (
    Correlation,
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
from tf_custom_ops.data._aggregate import aggregate
from tf_custom_ops.data._reducer import group_by_reducer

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
    "aggregate",
    "group_by_reducer",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # Pickles name a class by its public path.
