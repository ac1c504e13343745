"""The arithmetic of TensorFlow 2.8.4, for the same trees and the same explanations.

Today's Exp and Reciprocal differ in the last bit. That decides between splits of equal gain, and
every later tree follows from the choice. Graphs that predict or evaluate keep TensorFlow's ops.
"""

import numpy as np
import tensorflow as tf
from tensorflow_estimator.python.estimator.canned import boosted_trees_utils

from tf_custom_ops._base import ops, protos

_STAND_INS = {
    "Exp": ops.tfco_exp_like_stock,
    "Reciprocal": ops.tfco_reciprocal_like_stock,
}


def round_as_before(op: tf.Operation) -> tf.Tensor | None:
    """Returns the result of `op` as 2.8.4 rounds it, if that differs from today's."""
    if op.type not in _STAND_INS or op.inputs[0].dtype != tf.float32:
        return None
    with op.graph.gradient_override_map({f"Tfco>{op.type}LikeStock": op.type}):
        return _STAND_INS[op.type](op.inputs[0])


def _read_explanation(serialized: bytes) -> tuple[np.ndarray, np.ndarray]:
    """2.8.4 explains in float64. From protobuf 7 on, NumPy would read the logits as float32."""
    path = protos.DebugOutput.FromString(serialized)
    return np.array(path.feature_ids, np.int64), np.array(path.logits_path, np.float64)


boosted_trees_utils._parse_debug_proto_string = _read_explanation
