"""One forest in this package, in XGBoost and in YDF, each as a call from floats to logits.

The peers are given the very same trees, with each bucket replaced by its boundary. Each trains a
throwaway model first, whose trees are then replaced.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tests.reference import ensembles

Call = Callable[[], Any]
_TINY = np.finfo(np.float32).tiny  # Just above 0 come subnormals, which may be read as 0.


class Task(NamedTuple):
    """Trees with one logit and no categorical split, and the floats to run them on."""

    serialized: bytes
    boundaries: list[np.ndarray]
    columns: list[np.ndarray]


class _Split(NamedTuple):
    feature: int
    lowest_right: float
    left: int
    right: int


def ours(task: Task) -> Call:
    handle = ensembles.create(tf.raw_ops, task.serialized)
    bucketize = partial(
        tf.raw_ops.BoostedTreesBucketize,
        float_values=list(map(tf.constant, task.columns)),
        bucket_boundaries=list(map(tf.constant, task.boundaries)),
    )
    return lambda: ensembles.predict(tf.raw_ops, handle, bucketize())


def in_xgboost(task: Task) -> Call:
    """`inplace_predict` on a float32 matrix in row order, which builds no DMatrix."""
    import xgboost

    matrix = np.stack(task.columns, axis=1)
    forest = _forest(task)
    options = {"base_score": 0, "nthread": 1, "max_depth": 1}
    blank = xgboost.train(options, xgboost.DMatrix(np.zeros_like(matrix[:1]), [0]), len(forest))
    model = json.loads(blank.save_raw("json"))
    for tree, nodes in zip(
        model["learner"]["gradient_booster"]["model"]["trees"], forest, strict=True
    ):
        splits = [x if isinstance(x, _Split) else _Split(0, x, -1, -1) for x in nodes]
        features, conditions, left, right = zip(*splits, strict=True)
        parents = {child: i for i, x in enumerate(splits) for child in (x.left, x.right)}
        tree["tree_param"]["num_nodes"] = str(len(nodes))
        tree.update(
            split_indices=features,
            split_conditions=conditions,
            left_children=left,
            right_children=right,
            parents=[parents.get(i, 2**31 - 1) for i in range(len(nodes))],
            **dict.fromkeys(["default_left", "split_type"], [0] * len(nodes)),
            **dict.fromkeys(["base_weights", "loss_changes", "sum_hessian"], [0.0] * len(nodes)),
        )
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(json.dumps(model).encode()))
    call = partial(booster.inplace_predict, matrix, predict_type="margin", validate_features=False)
    return _checked(call, task)


def in_ydf(task: Task) -> Call:
    """`predict` with the engine that YDF finds fastest, on a dict of columns."""
    import ydf

    data = {f"x{i}": column for i, column in enumerate(task.columns)}
    learner = ydf.GradientBoostedTreesLearner(
        "y", task=ydf.Task.REGRESSION, num_trees=1, validation_ratio=0.0
    )
    model = learner.train(dict.fromkeys([*data, "y"], np.arange(100.0)), verbose=0)
    model.remove_tree(0)
    model.set_initial_predictions([0])
    places = {feature.name: feature.column_idx for feature in model.input_features()}

    def subtree(nodes: list[_Split | float], index: int) -> Any:
        if not isinstance(node := nodes[index], _Split):
            return ydf.tree.Leaf(ydf.tree.RegressionValue(num_examples=1, value=node))
        condition = ydf.tree.NumericalHigherThanCondition(
            missing=False,
            score=0,
            attribute=places[f"x{node.feature}"],
            threshold=node.lowest_right,
        )
        return ydf.tree.NonLeaf(
            condition=condition,
            pos_child=subtree(nodes, node.right),
            neg_child=subtree(nodes, node.left),
        )

    for nodes in _forest(task):
        model.add_tree(ydf.tree.Tree(subtree(nodes, 0)))
    return _checked(partial(model.predict, data, num_threads=1), task)


def _forest(task: Task) -> list[list[_Split | float]]:
    """Returns the nodes of each tree. A leaf is its weighted value."""
    from tf_custom_ops import _tree_messages

    def translate(node: Any, weight: float) -> _Split | float:
        if node.HasField("leaf"):
            return weight * (node.leaf.scalar + sum(node.leaf.vector.value))
        split = node.bucketized_split
        boundary = task.boundaries[split.feature_id][split.threshold]
        lowest_right = max(np.nextafter(boundary, np.float32(np.inf)), boundary + _TINY)
        return _Split(split.feature_id, float(lowest_right), split.left_id, split.right_id)

    ensemble = _tree_messages.TreeEnsemble.FromString(task.serialized)
    trees = zip(ensemble.trees, ensemble.tree_weights, strict=True)
    return [[translate(node, weight) for node in tree.nodes] for tree, weight in trees]


def _checked(call: Call, task: Task) -> Call:
    np.testing.assert_allclose(call(), ours(task)()[:, 0], rtol=1e-4, atol=1e-4)
    return call
