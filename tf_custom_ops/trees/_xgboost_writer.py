"""Writes the trees of an export in XGBoost's JSON format.

In that format a row goes left if its value is below the split's condition, and a leaf holds one
number. So a tree with several logits is written once for each.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tf_custom_ops.trees._display import printable
from tf_custom_ops.trees._export_features import make_distinct
from tf_custom_ops.trees._forest import Forest, Operator, Tree

LOGITS = "reg:squarederror"  # This objective predicts the sum of the leaves as it is.
# For each objective, the base score that adds 0 to the logits.
_BASE_SCORES = {
    LOGITS: "0",
    "binary:logistic": "0.5",
    "reg:logistic": "0.5",
    "multi:softprob": "0",
    "count:poisson": "1",
}
# SHAP divides by covers, so a leaf that no row reaches gets this one.
_EMPTY_COVER = 1e-6
_NO_CHILD, _NO_PARENT = -1, 2**31 - 1
# A DMatrix refuses names with these characters, so their full-width forms replace them.
_FULL_WIDTH = str.maketrans("[]<", "\uff3b\uff3d\uff1c")


class _Node(NamedTuple):
    """A node as XGBoost stores it. A leaf has the defaults."""

    column: int = 0
    condition: float = 0.0
    missing_goes_left: bool = False
    gain: float = 0.0
    left: int = _NO_CHILD
    right: int = _NO_CHILD


def find_objective(
    head: Callable[[np.ndarray], Mapping[str, np.ndarray | None]], width: int, advice: str
) -> str:
    """Returns the objective that turns logits into predictions as `head` does.

    An export does not name its head, and users can write their own, so it is run on random logits.
    """
    logits = np.random.default_rng(0).uniform(-20, 20, (64, width)).astype(np.float32)
    odds = np.exp(logits, dtype=np.float64)
    sigmoid = odds / (1 + odds)
    candidates = [
        (LOGITS, logits),
        ("binary:logistic", sigmoid),
        ("binary:logistic", np.hstack([1 - sigmoid, sigmoid])),
        ("multi:softprob", odds / odds.sum(axis=1, keepdims=True)),
        ("count:poisson", odds),
    ]
    found = {}
    for name, values in head(logits).items():
        matches = (
            objective
            for objective, expected in candidates
            if values is not None
            and values.size == expected.size
            and np.allclose(values.ravel(), expected.ravel(), rtol=1e-4, atol=1e-6)
        )
        found[name] = next(matches, None)
    for name, objective in found.items():
        if objective not in (LOGITS, None):
            is_regression = objective == "binary:logistic" and name == "predictions"
            return "reg:logistic" if is_regression else str(objective)
    if unknown := [name for name, objective in found.items() if objective is None]:
        raise ValueError(
            f"no objective of XGBoost computes the output {unknown[0]!r} from the logits: {advice}"
        )
    return LOGITS


def to_json(forest: Forest, objective: str, matrix: np.ndarray) -> str:
    """`matrix` has a column for each feature, and the rows on which covers are counted."""
    trees, names, logits = forest.trees, [x.name for x in forest.features], len(forest.base)
    written: list[dict[str, object]] = []
    for tree in trees:
        nodes, values = _lay_out(tree)
        shared = _structure(nodes, _covers(nodes, matrix), len(names))
        for logit in values.T.tolist():
            conditions = [
                value if node.left == _NO_CHILD else node.condition
                for node, value in zip(nodes, logit, strict=True)
            ]
            own = {"id": len(written), "split_conditions": conditions, "base_weights": logit}
            written.append(shared | own)
    # XGBoost's JSON parser reads the escapes of only these three control characters.
    safe_names = [printable(name, keep="\t\n\r").translate(_FULL_WIDTH) for name in names]
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(written))},
        "iteration_indptr": list(range(0, len(written) + 1, logits)),
        "tree_info": list(range(logits)) * len(trees),
        "trees": written,
    }
    classes = logits if objective == "multi:softprob" else 0
    learner = {
        "attributes": {"features": json.dumps(names)},
        "feature_names": make_distinct(safe_names),
        "feature_types": [],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": _BASE_SCORES[objective],
            "boost_from_average": "0",
            "num_class": str(classes),
            "num_feature": str(len(names)),
            "num_target": str(1 if classes else logits),
        },
        # An objective reads its own parameters and ignores the others.
        "objective": {
            "name": objective,
            "reg_loss_param": {"scale_pos_weight": "1"},
            "softmax_multiclass_param": {"num_class": str(classes)},
            "poisson_regression_param": {"max_delta_step": "0.7"},
        },
    }
    return json.dumps({"learner": learner, "version": [2, 0, 0]}, ensure_ascii=False)


def _lay_out(tree: Tree) -> tuple[list[_Node], np.ndarray]:
    """Returns the nodes, each right child just after the left one, and [nodes, logits] values."""
    operators, if_missing = np.asarray(tree.operator), np.asarray(tree.yes_if_missing)
    # No condition of XGBoost holds for every value.
    always_holds = (operators == Operator.AT_MOST) & (tree.threshold == np.inf)
    nodes, order = [], [0]
    for place, index in enumerate(order):
        while always_holds[index]:
            index = order[place] = tree.yes[index]
        if tree.yes[index] < 0:
            nodes.append(_Node())
            continue
        yes_is_left = operators[index] != Operator.AT_LEAST
        order += (tree.yes[index], tree.no[index])[:: 1 if yes_is_left else -1]
        limit = _lowest_on_the_right(operators[index], tree.threshold[index])
        missing_goes_left = bool(if_missing[index] == yes_is_left)
        gain = 0.0 if tree.gain is None else float(tree.gain[index])
        children = len(order) - 2, len(order) - 1
        nodes.append(_Node(int(tree.feature[index]), limit, missing_goes_left, gain, *children))
    return nodes, tree.values[order]


def check_integers(forest: Forest, holds_integers: Sequence[bool]) -> None:
    """Refuses a split of an integer feature that XGBoost, which reads float32, cannot repeat."""
    for tree in forest.trees:
        is_large = np.take(holds_integers, tree.feature) & (abs(tree.threshold) >= 2**24)
        for node in np.flatnonzero(is_large):
            name, limit = forest.features[tree.feature[node]].name, int(tree.threshold[node])
            raise ValueError(f"{name!r} is split at the integer {limit}, too large for a float32")


def _lowest_on_the_right(operator: Operator, threshold: float) -> float:
    finite = to_finite(threshold)
    if operator != Operator.AT_MOST:
        return float(finite)
    # The numbers just above 0 are subnormal, and may be read as 0.
    return float(np.nextafter(finite, np.float32(np.inf)) if finite else np.finfo(np.float32).tiny)


def to_finite(values: npt.ArrayLike) -> np.ndarray:
    """Returns float32 values that XGBoost takes, and orders as TensorFlow orders the given ones.

    XGBoost refuses infinities, so they become the largest floats, which move inwards by one step.
    TensorFlow's kernels read subnormal numbers as 0, so they become 0.
    """
    floats, float32 = np.asarray(values, np.float32), np.finfo(np.float32)
    limit = np.where(np.isinf(floats), float32.max, np.nextafter(float32.max, np.float32(0)))
    return np.where(abs(floats) < float32.tiny, np.float32(0), np.clip(floats, -limit, limit))


def _covers(nodes: list[_Node], matrix: np.ndarray) -> list[float]:
    """Counts the rows that reach each node."""
    covers = [0.0] * len(nodes)
    rows = {0: np.arange(len(matrix))}
    for index, node in enumerate(nodes):
        here = rows.pop(index)
        covers[index] = max(float(len(here)), _EMPTY_COVER)
        if node.left != _NO_CHILD:
            values = matrix[here, node.column]
            left = np.where(np.isnan(values), node.missing_goes_left, values < node.condition)
            rows[node.left], rows[node.right] = here[left], here[~left]
    for index, node in reversed(list(enumerate(nodes))):
        if node.left != _NO_CHILD:
            covers[index] = covers[node.left] + covers[node.right]
    return covers


def _structure(nodes: list[_Node], covers: list[float], features: int) -> dict[str, object]:
    """Returns the fields that are the same for all logits of a tree."""
    columns, _, missing_goes_left, gains, left, right = zip(*nodes, strict=True)
    parents = {child: i for i, node in enumerate(nodes) for child in (node.left, node.right)}
    return {
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(features),
            "num_nodes": str(len(nodes)),
            "size_leaf_vector": "1",
        },
        "left_children": left,
        "right_children": right,
        "parents": [parents.get(index, _NO_PARENT) for index in range(len(nodes))],
        "split_indices": columns,
        "split_type": [0] * len(nodes),
        "default_left": list(map(int, missing_goes_left)),
        "loss_changes": gains,
        "sum_hessian": covers,
        "categories": [],
        "categories_nodes": [],
        "categories_segments": [],
        "categories_sizes": [],
    }
