"""Writes trees in XGBoost's JSON format.

There a row goes left if its value is below the split's condition, and a leaf holds one number. So
a tree with several logits is written once for each.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tf_custom_ops.trees._display import Names, make_distinct, printable
from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._export_features import Feature
from tf_custom_ops.trees._forest import Leaf, Split, Tree
from tf_custom_ops.trees._matrix import to_finite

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
# A DMatrix refuses names with these characters, so their full-width forms stand in.
_STAND_INS = str.maketrans("[]<", "\uff3b\uff3d\uff1c")


class _Branch(NamedTuple):
    """A node as XGBoost stores it. A leaf has the defaults."""

    column: int = 0
    condition: float = 0.0
    missing_goes_left: bool = False
    gain: float = 0.0
    left: int = _NO_CHILD
    right: int = _NO_CHILD


def find_objective(export: Export) -> str:
    """Returns the objective that turns logits into predictions as the export's head does.

    An export does not name its head, and users can write their own, so this tries it on logits.
    """
    logits = np.random.default_rng(0).uniform(-20, 20, (64, export.logits)).astype(np.float32)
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
    for name, values in export.outputs_for(logits).items():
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
            f"no objective of XGBoost computes the output {unknown[0]!r} from the logits: pass "
            "output_margin=True for a file that predicts the logits"
        )
    return LOGITS


def to_json(
    trees: list[Tree], names: Names, logits: int, objective: str, matrix: np.ndarray
) -> str:
    """`matrix` has a column for each of `names`, and the rows on which covers are counted."""
    columns = {feature: column for column, feature in enumerate(names)}
    written: list[dict[str, object]] = []
    for tree in trees:
        branches, values = _lay_out(tree, names, columns, logits)
        shared = _structure(branches, _covers(branches, matrix), len(names))
        for logit in values.T.tolist():
            conditions = [
                value if branch.left == _NO_CHILD else branch.condition
                for branch, value in zip(branches, logit, strict=True)
            ]
            written.append(
                {
                    **shared,
                    "id": len(written),
                    "split_conditions": conditions,
                    "base_weights": logit,
                }
            )
    # XGBoost reads no escapes of control characters but these three.
    safe_names = [printable(name, keep="\t\n\r").translate(_STAND_INS) for name in names.values()]
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(written))},
        "iteration_indptr": list(range(0, len(written) + 1, logits)),
        "tree_info": list(range(logits)) * len(trees),
        "trees": written,
    }
    classes = logits if objective == "multi:softprob" else 0
    learner = {
        "attributes": {"features": json.dumps(list(names.values()))},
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


def _lay_out(
    tree: Tree, names: Names, columns: Mapping[Feature, int], logits: int
) -> tuple[list[_Branch], np.ndarray]:
    """Returns the nodes, each right child just after the left one, and their [nodes, logits]."""
    branches, values, order = [], [], [0]
    for place in order:
        node = tree[place]
        # No condition of XGBoost holds for every value.
        while isinstance(node, Split) and node.condition.always_holds:
            node = tree[node.yes]
        if isinstance(node, Leaf):
            branches.append(_Branch())
            values.append(node.values)
            continue
        feature, operator, _, holds_if_missing = node.condition
        yes_is_left = operator != "is"
        order += (node.yes, node.no) if yes_is_left else (node.no, node.yes)
        branches.append(
            _Branch(
                columns[feature],
                _lowest_on_the_right(node, names[feature]),
                holds_if_missing == yes_is_left,
                node.gain,
                left=len(order) - 2,
                right=len(order) - 1,
            )
        )
        values.append(np.zeros(logits, np.float32))
    return branches, np.array(values)


def _lowest_on_the_right(split: Split, name: str) -> float:
    _, operator, limit, _ = split.condition
    if operator == "is":
        return 0.5
    if isinstance(limit, int) and abs(limit) >= 2**24:
        raise ValueError(f"{name!r} is split at the integer {limit}, too large for a float32")
    finite = to_finite(limit)
    if operator == "<":
        return float(finite)
    # The numbers just above 0 are subnormal, and may be read as 0.
    return float(np.nextafter(finite, np.float32(np.inf)) if finite else np.finfo(np.float32).tiny)


def _covers(branches: list[_Branch], matrix: np.ndarray) -> list[float]:
    """Counts the rows that reach each node."""
    covers = [0.0] * len(branches)
    rows = {0: np.arange(len(matrix))}
    for place, branch in enumerate(branches):
        here = rows.pop(place)
        covers[place] = max(float(len(here)), _EMPTY_COVER)
        if branch.left != _NO_CHILD:
            values = matrix[here, branch.column]
            left = np.where(np.isnan(values), branch.missing_goes_left, values < branch.condition)
            rows[branch.left], rows[branch.right] = here[left], here[~left]
    for place, branch in reversed(list(enumerate(branches))):
        if branch.left != _NO_CHILD:
            covers[place] = covers[branch.left] + covers[branch.right]
    return covers


def _structure(branches: list[_Branch], covers: list[float], features: int) -> dict[str, object]:
    """Returns the fields that a tree has for each of its logits alike."""
    columns, _, missing_goes_left, gains, left, right = zip(*branches, strict=True)
    parents = {
        child: i for i, branch in enumerate(branches) for child in (branch.left, branch.right)
    }
    return {
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(features),
            "num_nodes": str(len(branches)),
            "size_leaf_vector": "1",
        },
        "left_children": left,
        "right_children": right,
        "parents": [parents.get(place, _NO_PARENT) for place in range(len(branches))],
        "split_indices": columns,
        "split_type": [0] * len(branches),
        "default_left": list(map(int, missing_goes_left)),
        "loss_changes": gains,
        "sum_hessian": covers,
        "categories": [],
        "categories_nodes": [],
        "categories_segments": [],
        "categories_sizes": [],
    }
