"""Credits each split on a categorical column to that column, in explanations and importances.

The op that explains keeps the output of 2.8.4, which gives feature 0 for every such split.
"""

import functools

import numpy as np
import tensorflow as tf
from google.protobuf.message import Message
from tensorflow_estimator.python.estimator.canned import boosted_trees

from tf_custom_ops import raw_ops
from tf_custom_ops._base import protos


def with_categorical_features(explanations: tf.Tensor) -> tf.Tensor:
    """Corrects the feature ids in the output of BoostedTreesExampleDebugOutputs."""
    handle = explanations.op.inputs[0]
    _, ensemble = raw_ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)

    @functools.lru_cache(maxsize=1)
    def paths_in(ensemble: bytes) -> list[dict[int, list[int]]]:
        return list(map(_paths, protos.TreeEnsemble.FromString(ensemble).trees))

    def correct(rows: np.ndarray, ensemble: bytes) -> np.ndarray:
        paths, corrected = paths_in(ensemble), []
        for row in map(protos.DebugOutput.FromString, rows):
            leaves = zip(paths, row.leaf_node_ids, strict=True)
            row.feature_ids[:] = [feature for tree, leaf in leaves for feature in tree[leaf]]
            corrected.append(row.SerializeToString())
        return np.array(corrected, object)

    return tf.numpy_function(correct, [explanations, ensemble], tf.string)


def _split_of(node: Message) -> Message | None:
    kind = node.WhichOneof("node")
    return None if kind == "leaf" else getattr(node, kind)


def _paths(tree: Message) -> dict[int, list[int]]:
    """Returns for each node the features of the splits above it, from the root down."""
    paths: dict[int, list[int]] = {0: []}
    for index, split in enumerate(map(_split_of, tree.nodes)):  # A parent precedes its children.
        if split is not None:
            paths[split.left_id] = paths[split.right_id] = [*paths[index], split.feature_id]
    return paths


def _gains_by_feature(tree: Message, num_features: int) -> np.ndarray:
    gains = np.zeros(num_features)
    for node in tree.nodes:
        if (split := _split_of(node)) is not None:
            gains[split.feature_id] += node.metadata.gain
    return gains


boosted_trees._compute_feature_importances_per_tree = _gains_by_feature
