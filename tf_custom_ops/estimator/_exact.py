"""Gives training graphs the arithmetic of TensorFlow 2.8.4, so that they grow the same trees.

Today's Exp and Reciprocal differ in the last bit. That decides between splits of equal gain, and
every later tree follows from the choice. Graphs that predict or evaluate keep TensorFlow's ops.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_estimator.python.estimator.canned import boosted_trees, boosted_trees_utils

from tf_custom_ops import _library, _tree_messages
from tf_custom_ops.estimator import _tf_private

_build_graph = boosted_trees._bt_model_fn
_STAND_INS = {
    "Exp": _library.ops.tfco_exp_like_stock,
    "Reciprocal": _library.ops.tfco_reciprocal_like_stock,
}


def _stand_in(op: str, inputs: Any, *_: Any, graph: Any = None, **__: Any) -> Any:
    """Is told of each op that this thread makes, and may give other outputs for it."""
    if op not in _STAND_INS or graph is None or inputs[0].dtype != tf.float32:
        return None
    with graph.gradient_override_map({f"Tfco>{op}LikeStock": op}):
        return [_STAND_INS[op](inputs[0])]


@functools.wraps(_build_graph)
def _build_exact_graph(features: Any, labels: Any, mode: str, *args: Any, **kwargs: Any) -> Any:
    if mode != boosted_trees.ModeKeys.TRAIN:
        return _build_graph(features, labels, mode, *args, **kwargs)
    _tf_private.op_callbacks.add_op_callback(_stand_in)
    try:
        return _build_graph(features, labels, mode, *args, **kwargs)
    finally:
        _tf_private.op_callbacks.remove_op_callback(_stand_in)


def _read_explanation(serialized: bytes) -> tuple[np.ndarray, np.ndarray]:
    """2.8.4 explains in float64. From protobuf 7 on, NumPy would read the logits as float32."""
    path = _tree_messages.DebugOutput.FromString(serialized)
    return np.array(path.feature_ids, np.int64), np.array(path.logits_path, np.float64)


boosted_trees._bt_model_fn = _build_exact_graph
boosted_trees_utils._parse_debug_proto_string = _read_explanation
