"""Transforms for Apache Beam. They need the `beam` extra, and this package on every worker."""

from tf_custom_ops.beam._adapt import Adapt
from tf_custom_ops.beam._aggregate import Aggregate
from tf_custom_ops.beam._analyzers import MergeAnalyzers as MergeAnalyzers  # For transform.beam.
from tf_custom_ops.beam._quantiles import (
    QuantilesCombineFn,
    QuantilesGlobally,
    QuantilesPerKey,
    _Accumulator,  # noqa: F401 (stored pickles name it by this path)
)
from tf_custom_ops.beam._rolling import Rolling

__all__ = [
    "Adapt",
    "Aggregate",
    "QuantilesCombineFn",
    "QuantilesGlobally",
    "QuantilesPerKey",
    "Rolling",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # Pickles name a class by its public path.
