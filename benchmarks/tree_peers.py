"""One forest in this package and in its peers, each as a call from floats to logits.

XGBoost loads what `save_xgboost` writes, and YDF and ONNX Runtime are given that file's trees.
"""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tests.reference import ensembles

Call = Callable[[], object]


class Task(NamedTuple):
    """Trees with one logit, and floats without NaN to run them on, in the form of each side."""

    serialized: bytes
    boundaries: list[np.ndarray]
    columns: list[np.ndarray]
    xgboost_json: bytes
    matrix: np.ndarray


class _Node(NamedTuple):
    """A row goes left if its feature is below `value`. A leaf has negative children."""

    feature: int
    value: float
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

    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(task.xgboost_json))
    return _checked(partial(booster.inplace_predict, task.matrix, validate_features=False), task)


def in_ydf(task: Task) -> Call:
    """`predict` with the engine that YDF finds fastest, on a dict of columns."""
    import ydf

    data = {f"x{i}": column.copy() for i, column in enumerate(task.matrix.T)}
    # A model can only be made by training, so a throwaway one has its trees replaced.
    learner = ydf.GradientBoostedTreesLearner(
        "y", task=ydf.Task.REGRESSION, num_trees=1, validation_ratio=0.0
    )
    model = learner.train(dict.fromkeys([*data, "y"], np.arange(100.0)), verbose=0)
    model.remove_tree(0)
    model.set_initial_predictions([0])
    places = {feature.name: feature.column_idx for feature in model.input_features()}

    def subtree(nodes: list[_Node], index: int) -> ydf.tree.AbstractNode:
        feature, value, left, right = nodes[index]
        if left < 0:
            return ydf.tree.Leaf(ydf.tree.RegressionValue(num_examples=1, value=value))
        condition = ydf.tree.NumericalHigherThanCondition(
            missing=False, score=0, attribute=places[f"x{feature}"], threshold=value
        )
        return ydf.tree.NonLeaf(
            condition=condition, pos_child=subtree(nodes, right), neg_child=subtree(nodes, left)
        )

    for nodes in _forest(task):
        model.add_tree(ydf.tree.Tree(subtree(nodes, 0)))
    return _checked(partial(model.predict, data, num_threads=1), task)


def in_onnx_runtime(task: Task) -> Call:
    """A graph of one TreeEnsembleRegressor, on a float32 matrix in row order."""
    import onnxruntime
    from onnx import TensorProto, helper

    nodes = [(t, i, node) for t, tree in enumerate(_forest(task)) for i, node in enumerate(tree)]
    leaves = [(t, i, node) for t, i, node in nodes if node.left < 0]
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["logits"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[tree for tree, _, _ in nodes],
        nodes_nodeids=[index for _, index, _ in nodes],
        nodes_modes=["LEAF" if node.left < 0 else "BRANCH_LT" for *_, node in nodes],
        nodes_featureids=[node.feature for *_, node in nodes],
        nodes_values=[node.value for *_, node in nodes],
        nodes_truenodeids=[max(node.left, 0) for *_, node in nodes],
        nodes_falsenodeids=[max(node.right, 0) for *_, node in nodes],
        target_treeids=[tree for tree, _, _ in leaves],
        target_nodeids=[index for _, index, _ in leaves],
        target_ids=[0] * len(leaves),
        target_weights=[node.value for *_, node in leaves],
    )
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])]
        for name, width in (("x", task.matrix.shape[1]), ("logits", 1))
    )
    model = helper.make_model_gen_version(
        helper.make_graph([ensemble], "trees", inputs, outputs),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return _checked(partial(session.run, None, {"x": task.matrix}), task)


PEERS = {"XGBoost": in_xgboost, "YDF": in_ydf, "ONNX Runtime": in_onnx_runtime}


def _forest(task: Task) -> list[list[_Node]]:
    trees = json.loads(task.xgboost_json)["learner"]["gradient_booster"]["model"]["trees"]
    fields = "split_indices", "split_conditions", "left_children", "right_children"
    return [list(map(_Node, *(tree[field] for field in fields))) for tree in trees]


def _checked(call: Call, task: Task) -> Call:
    np.testing.assert_allclose(np.ravel(call()), np.ravel(ours(task)()), rtol=1e-5, atol=1e-5)
    return call
