"""Reads LightGBM's text format, from a file, a `Booster` or a scikit-learn wrapper."""

import json
import re
from collections.abc import Mapping, Sequence

import numpy as np

from tf_custom_ops._base import Foreign
from tf_custom_ops.trees import _reading
from tf_custom_ops.trees._forest import Feature, Forest, Link, Operator, Tree
from tf_custom_ops.trees._inputs import Conventions

_REGRESSIONS = ["regression", "regression_l1", "huber", "fair", "quantile", "mape"]
_LINKS = {
    **dict.fromkeys([*_REGRESSIONS, "lambdarank", "rank_xendcg", "custom"], Link.IDENTITY),
    **dict.fromkeys([f"{name} sqrt" for name in _REGRESSIONS], Link.SIGNED_SQUARE),
    **dict.fromkeys(["binary", "multiclassova", "cross_entropy", "xentropy"], Link.SIGMOID),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], Link.EXP),
    **dict.fromkeys(["cross_entropy_lambda", "xentlambda"], Link.SOFTPLUS),
    "multiclass": Link.SOFTMAX,
}
_HEADER_FIELDS = (
    "tree version num_class num_tree_per_iteration label_index max_feature_idx objective "
    "average_output feature_names monotone_constraints feature_infos tree_sizes"
)
_TREE_FIELDS = (
    "num_leaves num_cat split_feature split_gain threshold decision_type left_child right_child "
    "leaf_value leaf_weight leaf_count internal_value internal_weight internal_count "
    "cat_boundaries cat_threshold is_linear shrinkage"
)
_ZERO = float(np.float32(1e-35))  # LightGBM reads magnitudes up to this as 0.
# In `decision_type`: two flags, and then which values the split takes as missing.
_IS_SET, _DEFAULT_LEFT = 1, 2
_NONE_MISSING, _ZERO_MISSING, _NAN_MISSING = 0, 1, 2


def read_model(model: Foreign) -> Forest:
    if hasattr(model, "get_params"):
        if model.get_params().get("pred_early_stop"):
            raise ValueError("pred_early_stop is not supported")
        model = model.booster_
    return read_text(model.model_to_string())  # Like `predict`, it stops at `best_iteration`.


def read_text(text: str) -> Forest:
    body, *rest = re.split(r"\n(?:end of trees|feature importances:)\n", text, maxsplit=1)
    if not rest or ("\nparameters:\n" in rest[0]) != ("\nend of parameters" in rest[0]):
        raise ValueError("it is cut short")
    header, *stored = map(_fields, re.split(r"\nTree=\d+\n", body))
    _reading.require_supported(header.get("version", "v1"), ["v2", "v3", "v4"], "the version")
    _reading.require_known(header, _HEADER_FIELDS.split(), "LightGBM's header")
    outputs = _reading.read_count(header["num_tree_per_iteration"], "num_tree_per_iteration")
    listed = len(header["tree_sizes"].split()) if "tree_sizes" in header else len(stored)
    if not outputs or len(stored) % outputs or len(stored) != listed:
        raise ValueError(f"it has {len(stored)} trees of {listed}, for {outputs} outputs")
    trees = [_read_tree(fields, index % outputs) for index, fields in enumerate(stored)]

    names, infos = header["feature_names"].split(" "), header["feature_infos"].split()
    if not len(names) == len(infos) == int(header["max_feature_idx"]) + 1:
        raise ValueError(f"max_feature_idx does not fit {len(names)} names and {len(infos)} infos")
    line = re.search(r"^pandas_categorical:(.*)", rest[0], re.MULTILINE)
    lists = list(map(_of_one_type, (json.loads(line[1]) if line else None) or []))
    features, lost = _read_features(names, infos, lists)
    link, scale = _link(header.get("objective", "custom"))
    if "average_output" in header:
        scale /= max(len(trees) // outputs, 1)
    conventions = Conventions(
        "LightGBM",
        has_names=names != [f"Column_{index}" for index in range(len(names))],
        reads_codes=True,
        rounds_integer_matrices=True,
        lost_names=lost,
        unplaced_names=lists if lost else [],
    )
    return Forest(
        trees,
        features,
        np.zeros(outputs),
        np.float64,
        scale=scale,
        link=link,
        rounding="truncate",
        missing_range=(-_ZERO, _ZERO),
        gains=_reading.total_gains(trees, features),
        metadata=conventions._asdict(),
    )


def _fields(lines: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in lines.split("\n") if line)


def _link(objective: str) -> tuple[Link, float]:
    """Reads a line such as `multiclassova num_class:3 sigmoid:1`. Also returns the scale."""
    slope = re.search(r" sigmoid:(\S+)", objective)
    name = re.sub(r" (sigmoid|num_class):\S+", "", objective)
    if bool(slope) != (name in ("binary", "multiclassova")):
        raise ValueError(f"the objective {objective!r:.80} is not supported")
    return _reading.look_up(_LINKS, name, "the objective"), float(slope[1]) if slope else 1.0


def _read_tree(tree: Mapping[str, str], output: int) -> Tree:
    """Numbers the splits first, then the leaves. LightGBM writes a child that is leaf i as ~i."""
    if tree.get("is_linear", "0") != "0":
        raise ValueError("linear trees are not supported")
    _reading.require_known(tree, _TREE_FIELDS.split(), "LightGBM's tree")
    leaves = int(tree["num_leaves"])
    values = np.array(tree["leaf_value"].split(), np.float64)
    _reading.require_length(values, leaves, "leaf_value")
    splits = leaves - 1

    def field(name: str, dtype: type) -> np.ndarray:
        stored: np.ndarray = np.array(tree[name].split() if splits else (), dtype)
        return np.append(_reading.require_length(stored, splits, name), np.zeros(leaves, dtype))

    def children(name: str) -> np.ndarray:
        if (stored := field(name, np.int64)).max() >= max(splits, 1):
            raise ValueError(f"{name} has the split {stored.max()}, but there are {splits}")
        return np.where(ids >= 0, -1, np.where(stored < 0, splits + ~stored, stored))

    ids, kinds = np.arange(-splits, leaves), field("decision_type", np.int64)
    if (unknown := kinds[(kinds < 0) | (kinds >> 2 > _NAN_MISSING)]).size:
        raise ValueError(f"the decision_type {unknown[0]} is not supported")
    is_set, missing, thresholds = kinds & _IS_SET > 0, kinds >> 2, field("threshold", np.float64)
    words = np.array(tree.get("cat_threshold", "").split(), np.uint32)
    starts = list(map(int, tree.get("cat_boundaries", "0").split()))
    if starts != sorted(starts) or (starts[0], starts[-1]) != (0, len(words)):
        raise ValueError("cat_boundaries do not fit cat_threshold")
    sets = dict(enumerate(map(_reading.bitset_members, np.split(words, starts[1:])[:-1])))
    # A split that takes nothing as missing reads NaN as 0.
    default_left = np.where(missing == _NONE_MISSING, thresholds >= 0, kinds & _DEFAULT_LEFT > 0)
    # A threshold among the values that count as 0 moves to the end on its side of 0.
    end = np.where(thresholds < 0, np.nextafter(-_ZERO, -1), _ZERO)
    return Tree(
        yes=children("left_child"),
        no=children("right_child"),
        feature=field("split_feature", np.int64),
        operator=np.where(is_set, Operator.ONE_OF, Operator.AT_MOST),
        threshold=np.where(abs(thresholds) <= _ZERO, end, thresholds),
        yes_if_missing=default_left & ~is_set,
        values=np.append(np.zeros(splits), values)[:, None],
        first_output=output,
        categories={node: sets[thresholds[node]] for node in np.flatnonzero(is_set).tolist()},
        uses_missing_range=(missing == _ZERO_MISSING) & ~is_set,
        leaf_ids=np.maximum(ids, 0),
        gain=field("split_gain", np.float64) if "split_gain" in tree else None,
    )


def _of_one_type(names: Sequence[str | int | float]) -> Sequence[str | int | float]:
    """Spells numbers that are mixed with text as text, which is how such a column is read."""
    if not any(isinstance(name, str) for name in names):
        return names
    if len(set(texts := list(map(str, names)))) < len(names):
        raise ValueError(f"two of the categories {names!r:.80} are spelled alike")
    return texts


def _read_features(
    names: Sequence[str], infos: Sequence[str], lists: Sequence[Sequence[str | int | float]]
) -> tuple[list[Feature], dict[str, str]]:
    """Gives features the names of their categories. Also returns `Conventions.lost_names`.

    `lists` has those of each categorical column of the training frame, in order, but not which
    columns they were. They need not be the categorical features: an ordered one is numeric, and
    integers can be declared categorical. So this finds the order-preserving assignments of least
    cost, and a feature has names if all of those agree.
    """
    if not lists:
        return list(map(Feature, names)), {}
    costs = _costs(infos, np.array(list(map(len, lists))))
    # `categorical_feature=` can leave a categorical column numeric. Misplaced text would be
    # refused, but numbers would not, so for those a numeric feature of just that range is a rival.
    is_rival = [[info == own for info in infos] for own in map(_range_if_numeric, lists)]
    usual, rival = _best_assignments(costs), _best_assignments(np.where(is_rival, 0, costs))
    is_possible, may_have_none = usual[0] | rival[0], usual[1] | rival[1]
    features, lost = [], {}
    for index, name in enumerate(names):
        options = [lists[row] for row in np.flatnonzero(is_possible[:, index]).tolist()]
        if options and (may_have_none[index] or options.count(options[0]) < len(options)):
            lost[name] = "LightGBM does not store which column each list of them is for"
            options = []
        features.append(Feature(name, _reading.numbered(options[0]) if options else None))
    return features, lost


def _costs(infos: Sequence[str], sizes: np.ndarray) -> np.ndarray:
    """Returns how unlikely each feature is to hold the codes of each list, as [lists, features].

    An info is `[least:greatest]` for numbers, the codes for categories, or `none` for a constant.
    The cost is infinite if the feature's values cannot be such codes. Otherwise it is 0 for a
    categorical feature that has the list's last code, 1 for one that lacks it, and 2 for the rest.
    """
    costs = np.full((len(sizes), len(infos)), 2.0)
    for index, info in enumerate(infos):
        if info != "none":
            is_numeric = info.startswith("[")
            seen = np.array(info.strip("[]").split(":"), np.float64)
            are_codes = (seen == np.floor(seen)).all() and seen.min() >= (0 if is_numeric else -1)
            cost = 2 if is_numeric else seen.max() < sizes - 1
            costs[:, index] = np.where(are_codes & (seen.max() < sizes), cost, np.inf)
    return costs


def _range_if_numeric(names: Sequence[str | int | float]) -> str | None:
    """Returns the info of a numeric feature with all codes, if the names are other numbers."""
    if any(isinstance(name, str) for name in names) or list(names) == list(range(len(names))):
        return None
    return f"[0:{len(names) - 1}]"


def _best_assignments(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns which [list, feature] pairs some best assignment has, and features that one skips."""
    before, after = _least_costs(costs), _least_costs(costs[::-1, ::-1])[::-1, ::-1]
    least = before[-1, -1]
    is_paired = before[:-1, :-1] + costs + after[1:, 1:] == least
    return is_paired, (before[:, :-1] + after[:, 1:] == least).any(axis=0)


def _least_costs(costs: np.ndarray) -> np.ndarray:
    """Entry [i, j] is the least cost of assigning the first i lists among the first j features."""
    table = np.zeros((costs.shape[0] + 1, costs.shape[1] + 1))
    for row, own in enumerate(costs):
        table[row + 1] = np.minimum.accumulate(np.append(np.inf, table[row, :-1] + own))
    return table
