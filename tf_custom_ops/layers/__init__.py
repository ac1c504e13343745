"""Keras 3 layers that learn statistics with our kernels and apply them with stock ops."""

from tf_custom_ops.layers._adapt import adapt
from tf_custom_ops.layers._adapt import check_layers as check_layers  # For Beam.
from tf_custom_ops.layers._base import AdaptableLayer as AdaptableLayer  # For Beam.
from tf_custom_ops.layers._discretization import QuantileDiscretization
from tf_custom_ops.layers._forest import Forest
from tf_custom_ops.layers._group_statistics import GroupStatistics
from tf_custom_ops.layers._normalization import QuantileNormalization
from tf_custom_ops.layers._scaling import RobustScaling, StandardScaling

__all__ = [
    "Forest",
    "GroupStatistics",
    "QuantileDiscretization",
    "QuantileNormalization",
    "RobustScaling",
    "StandardScaling",
    "adapt",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # Saved models name a class by its public path.
