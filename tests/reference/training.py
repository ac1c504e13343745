"""Calls the training ops with the arguments that most callers share."""

import numpy as np

LEFT, RIGHT, EQUAL = "INEQUALITY_DEFAULT_LEFT", "INEQUALITY_DEFAULT_RIGHT", "EQUALITY_DEFAULT_RIGHT"
NO_PENALTIES = {"l1": 0.0, "l2": 0.0, "tree_complexity": 0.0, "min_node_weight": 0.0}
# What CalculateBestFeatureSplitV2 returns, as UpdateEnsembleV2 calls it.
SPLIT_FIELDS = (
    "node_ids",
    "gains",
    "feature_ids",
    "dimension_ids",
    "thresholds",
    "left_node_contribs",
    "right_node_contribs",
    "split_types",
)


def update(ops, handle, groups, *, max_depth, learning_rate=0.1, pruning_mode=0, dimension=1):
    """Each group holds the SPLIT_FIELDS of some candidates."""
    return ops.BoostedTreesUpdateEnsembleV2(
        tree_ensemble_handle=handle,
        **{name: [group[i] for group in groups] for i, name in enumerate(SPLIT_FIELDS)},
        max_depth=max_depth,
        learning_rate=learning_rate,
        pruning_mode=pruning_mode,
        logits_dimension=dimension,
    )


def center(ops, handle, gradient, hessian=1.0, l1=0.0, l2=0.0):
    return ops.BoostedTreesCenterBias(
        tree_ensemble_handle=handle,
        mean_gradients=np.float32([[gradient]]),
        mean_hessians=np.float32([[hessian]]),
        l1=l1,
        l2=l2,
    )


def predict(ops, handle, tree_ids, node_ids, features, dimension=1):
    return ops.BoostedTreesTrainingPredict(
        tree_ensemble_handle=handle,
        cached_tree_ids=tree_ids,
        cached_node_ids=node_ids,
        bucketized_features=features,
        logits_dimension=dimension,
    )


def from_the_root(rows):
    """The cached tree and node ids of rows that have none yet."""
    return np.zeros(rows, np.int32), np.full(rows, -1, np.int32)


def last_layer(ops, handle):
    return ops.BoostedTreesGetEnsembleStates(tree_ensemble_handle=handle)[4]


def state(ops, handle):
    return [
        *ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle),
        *ops.BoostedTreesGetEnsembleStates(tree_ensemble_handle=handle),
    ]
