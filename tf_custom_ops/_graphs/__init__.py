"""Stored TensorFlow graphs, as `saved_model`, `trees`, `estimator` and `transform` read them."""

from tf_custom_ops._graphs import builtin_ops, graph_defs, model_files, old_ops, signature_defs

__all__ = ["builtin_ops", "graph_defs", "model_files", "old_ops", "signature_defs"]
