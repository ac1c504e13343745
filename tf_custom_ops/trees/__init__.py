"""Reads the trees of an exported BoostedTrees estimator, explains them, and takes them out."""

from tf_custom_ops.trees._ensemble import Ensemble, load
from tf_custom_ops.trees._ensemble import inspect as inspect  # For the command line only.

__all__ = ["Ensemble", "load"]

Ensemble.__module__ = __name__
