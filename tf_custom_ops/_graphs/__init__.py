"""Stored TensorFlow graphs, as `saved_model`, `trees`, `estimator` and `transform` read them."""

from tf_custom_ops._graphs import builtin_ops, graph_defs, model_files, old_ops, signature_defs
from tf_custom_ops._graphs.graph_defs import Body, Function
from tf_custom_ops._graphs.old_ops import Resource
from tf_custom_ops._graphs.signature_defs import Feeds

__all__ = [
    "Body",
    "Feeds",
    "Function",
    "Resource",
    "builtin_ops",
    "graph_defs",
    "model_files",
    "old_ops",
    "signature_defs",
]
