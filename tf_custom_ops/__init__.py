"""Quantile, bucketize, tree and group-by ops for TensorFlow.

Importing the package also gives TensorFlow's BoostedTrees ops their kernels back.
"""

import importlib
import typing

from tf_custom_ops import _lazy as _lazy
from tf_custom_ops import data, layers, raw_ops, saved_model, trees
from tf_custom_ops._base import library_path
from tf_custom_ops._groups import RollingState, aggregate, rolling
from tf_custom_ops._quantiles import QuantileSketch, bucketize, quantiles

__version__ = "0.3.0"

__all__ = [
    "QuantileSketch",
    "RollingState",
    "aggregate",
    "bucketize",
    "data",
    "layers",
    "library_path",
    "quantiles",
    "raw_ops",
    "rolling",
    "saved_model",
    "trees",
]

# These are imported on first use, and left out of `__all__`. `estimator` needs an extra.
if typing.TYPE_CHECKING:
    from tf_custom_ops import estimator as estimator
    from tf_custom_ops import transform as transform
else:

    def __getattr__(name: str) -> object:
        if name not in ("estimator", "transform"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
