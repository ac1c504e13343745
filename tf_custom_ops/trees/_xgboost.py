"""Reads XGBoost's JSON format, from a file, a `Booster` or a scikit-learn wrapper."""

import ctypes
import itertools
import json
from collections.abc import Sequence

import numpy as np

from tf_custom_ops._base import Foreign, Json
from tf_custom_ops.trees import _reading
from tf_custom_ops.trees._forest import Feature, Forest, Link, Operator, Tree
from tf_custom_ops.trees._inputs import Conventions

LINKS = {
    **dict.fromkeys(["binary:logistic", "reg:logistic"], Link.SIGMOID),
    **dict.fromkeys(["multi:softmax", "multi:softprob"], Link.SOFTMAX),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], Link.EXP),
    **dict.fromkeys(["survival:aft", "survival:cox"], Link.EXP),
    **dict.fromkeys(["rank:map", "rank:ndcg", "rank:pairwise", "binary:logitraw"], Link.IDENTITY),
    **dict.fromkeys(["reg:squarederror", "reg:linear", "reg:squaredlogerror"], Link.IDENTITY),
    **dict.fromkeys(["reg:absoluteerror", "reg:pseudohubererror"], Link.IDENTITY),
    "reg:quantileerror": Link.SORT,
    "binary:hinge": Link.STEP,
}
_FIELDS = {
    "file": "learner version",
    "learner": "attributes feature_names feature_types gradient_booster learner_model_param "
    "objective",
    "learner_model_param": "base_score boost_from_average num_class num_feature num_target",
    "gradient_booster": "gbtree model name weight_drop",
    "model": "cats gbtree_model_param iteration_indptr tree_info trees weight_drop",
    "gbtree_model_param": "num_parallel_tree num_trees size_leaf_vector",
    "cats": "enc feature_segments sorted_idx",
    "tree": "base_weights categories categories_nodes categories_segments categories_sizes "
    "default_left id leaf_child_counts leaf_weights left_children loss_changes parents "
    "right_children split_conditions split_indices split_type sum_hessian tree_param",
    "tree_param": "num_deleted num_feature num_nodes size_leaf_vector",
}


def read_model(model: Foreign) -> Forest:
    if not hasattr(model, "get_booster"):
        return _read(_parse(model.save_raw("json")), None, np.nan)
    document = _parse(model.get_booster().save_raw("json"))
    missing = np.nan if model.missing is None else model.missing
    return _read(document, _best_iterations(document), missing)


def read_file(content: bytes, *, will_predict: bool) -> Forest:
    """With `will_predict`, refuses a file on whose trees XGBoost's booster and wrapper disagree."""
    document = _parse(content)
    forest, best = _read(document, None, np.nan), _best_iterations(document)
    may_stop = will_predict and best and "scikit_learn" in document["learner"]["attributes"]
    if may_stop and len(_read(document, best, np.nan).trees) < len(forest.trees):
        raise ValueError(
            f"XGBoost predicts with all of its trees in a Booster, but with the best {best} "
            "iterations in the scikit-learn wrapper that saved it. Load it into the one that you "
            "mean, and pass that"
        )
    return forest


def _parse(content: bytes) -> Json:
    document = json.loads(content, strict=False)
    if "learner" not in document:
        raise ValueError("it is JSON, but not from the save_model of XGBoost")
    return _check_fields(document, "file")


def _check_fields(fields: Json, kind: str) -> Json:
    _reading.require_known(fields, _FIELDS[kind].split(), f"XGBoost's {kind}")
    return fields


def _best_iterations(document: Json) -> int | None:
    best = document["learner"].get("attributes", {}).get("best_iteration")
    return None if best is None else int(best) + 1


def _read(document: Json, iterations: int | None, missing: float) -> Forest:
    """Reads the first `iterations`, or all. The value `missing` counts as NaN."""
    learner = _check_fields(document["learner"], "learner")
    version = tuple(map(int, document["version"]))
    sizes = _check_fields(learner["learner_model_param"], "learner_model_param")
    outputs = max(
        _reading.read_count(sizes.get(key, 1), key) for key in ("num_class", "num_target")
    )
    booster = learner["gradient_booster"]
    inner = _reading.look_up({"gbtree": None, "dart": "gbtree"}, booster["name"], "the booster")
    gbtree = _check_fields(booster[inner] if inner else booster, "gradient_booster")
    model = _check_fields(gbtree["model"], "model")
    counts = _check_fields(model["gbtree_model_param"], "gbtree_model_param")
    if (count := len(model["trees"])) != int(counts["num_trees"]):
        raise ValueError(f"num_trees is {counts['num_trees']}, but there are {count}")
    weights = _check_fields(booster, "gradient_booster").get(
        "weight_drop", model.get("weight_drop")
    )
    stored = list(zip(model["trees"], model["tree_info"], weights or [1] * count, strict=True))
    if [tree["id"] for tree in model["trees"]] != list(range(count)):
        raise ValueError("the trees are not in the order of their ids")
    if iterations is not None:
        step = outputs * int(counts.get("num_parallel_tree", 1))
        starts = model.get("iteration_indptr", range(0, count + 1, step))
        stored = stored[: starts[min(iterations, len(starts) - 1)]]

    missing = float(np.float32(missing))
    trees = [_read_tree(*each, not np.isnan(missing)) for each in stored]
    features, lost = _read_features(learner, model, version)
    link = _link(learner["objective"]["name"], version)
    return Forest(
        trees,
        features,
        _base_margin(sizes["base_score"], link, outputs, version),
        np.float32,
        link=link,
        rounding="floor",
        missing_range=(0, 0) if np.isnan(missing) else (missing, missing),
        gains=_reading.total_gains(trees, features),
        metadata=Conventions(
            "XGBoost", bool(learner.get("feature_names")), reads_codes=True, lost_names=lost
        )._asdict(),
    )


def _link(objective: str, version: tuple[int, ...]) -> Link:
    if objective == "binary:logitraw" and version < (1, 4):
        raise ValueError("binary:logitraw before 1.4 is not supported: its base_score is ambiguous")
    link = _reading.look_up(LINKS, objective, "the objective")
    return Link.IDENTITY if link == Link.SORT and version < (3, 4) else link


@np.errstate(all="ignore")
def _base_margin(text: str, link: Link, outputs: int, version: tuple[int, ...]) -> np.ndarray:
    """`base_score` is one number or a list, and is stored with the link applied."""
    scores = np.array(text.strip("[]").split(","), np.float32)
    scores = np.repeat(scores, outputs) if len(scores) == 1 else scores
    _reading.require_length(scores, outputs, "base_score")
    if link == Link.SIGMOID:
        one, least = np.float32(1), np.float32(1e-6 if version >= (3, 2) else 0)
        return -_log(one / np.clip(scores, least, one - least) - one)
    return _log(scores) if link == Link.EXP else scores


def _log(values: np.ndarray) -> np.ndarray:
    """Calls the `logf` that XGBoost does. NumPy's can differ from it in the last bit."""
    logf = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(("logf", ctypes.CDLL("libm.so.6")))
    return np.array(list(map(logf, values.tolist())), np.float32)


def _read_tree(tree: Json, output: int, weight: float, uses_missing_range: bool) -> Tree:
    sizes = _check_fields(_check_fields(tree, "tree")["tree_param"], "tree_param")
    count, width = int(sizes["num_nodes"]), max(int(sizes.get("size_leaf_vector", 1)), 1)

    def field(name: str, dtype: type) -> np.ndarray:
        return _reading.require_length(np.array(tree[name], dtype), count, name)

    left, right = field("left_children", np.int64), field("right_children", np.int64)
    conditions, is_leaf = field("split_conditions", np.float32), left == -1
    if (children := np.append(left[~is_leaf], right[~is_leaf])).min(initial=0) < 0:
        raise ValueError(f"a split has the child {children.min()}")
    if width == 1:
        values = conditions[:, None]
    elif "leaf_weights" in tree:
        leaves = np.array(tree["leaf_weights"], np.float32).reshape(-1, width)
        values = leaves[np.where(is_leaf, right, 0).astype(np.uint32)]
    else:
        values = np.array(tree["base_weights"], np.float32).reshape(count, width)

    types = field("split_type", np.int64) if "split_type" in tree else np.zeros(count, np.int64)
    if unknown := set(types.tolist()) - {0, 1}:
        raise ValueError(f"the split_type {min(unknown)} is not supported")
    is_set = (types == 1) & ~is_leaf  # The categories of a set go right.
    codes = np.array(tree.get("categories", ()), np.int64)
    places = (tree.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes"))
    sets = {
        node: _reading.require_length(codes[start : start + size], size, "a set of categories")
        for node, start, size in zip(*places, strict=True)
    }
    return Tree(
        yes=np.where(is_set, right, left),
        no=np.where(is_set, left, right),
        feature=field("split_indices", np.int64),
        operator=np.where(is_set, Operator.ONE_OF, Operator.BELOW),
        threshold=conditions,
        yes_if_missing=field("default_left", bool) != is_set,
        values=values * np.float32(weight),
        first_output=int(output),
        categories={node: sets[node] for node in np.flatnonzero(is_set).tolist()},
        uses_missing_range=uses_missing_range,
        gain=field("loss_changes", np.float64) if "loss_changes" in tree else None,
    )


def _read_features(
    learner: Json, model: Json, version: tuple[int, ...]
) -> tuple[list[Feature], dict[str, str]]:
    """Also returns `Conventions.lost_names`."""
    count = _reading.read_count(learner["learner_model_param"]["num_feature"], "num_feature")
    names = learner.get("feature_names") or [f"f{index}" for index in range(count)]
    if len(names) != count:
        raise ValueError(f"num_feature is {count}, but there are {len(names)} feature_names")
    features, lost = [], {}
    encodings = _check_fields(model.get("cats", {}), "cats").get("enc") or [{"values": []}] * count
    for name, encoding in zip(map(str, names), encodings, strict=True):
        categories = _category_names(encoding, version)
        if categories is None:
            lost[name] = "XGBoost before 3.4 cuts names of categories short unless they are ASCII"
        features.append(Feature(name, _reading.numbered(categories or ()) or None))
    return features, lost


def _category_names(encoding: Json, version: tuple[int, ...]) -> Sequence[str | int] | None:
    """Returns the names in the order of their codes, or None if XGBoost has damaged them."""
    if "offsets" not in encoding:
        return encoding["values"]
    text = bytes(byte % 256 for byte in encoding["values"])
    if version < (3, 4) and not text.isascii():
        return None
    try:
        return [text[start:end].decode() for start, end in itertools.pairwise(encoding["offsets"])]
    except UnicodeDecodeError:  # An old model that a later version has saved again.
        return None
