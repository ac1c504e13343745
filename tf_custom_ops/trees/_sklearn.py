"""Reads scikit-learn's trees and ensembles, from their private fields."""

import dataclasses
import re
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tf_custom_ops._base import Foreign
from tf_custom_ops.trees import _reading
from tf_custom_ops.trees._forest import Feature, Forest, Link, Operator, Tree
from tf_custom_ops.trees._inputs import Conventions

# The link and the scale for each class of `sklearn._loss.link`.
_LINKS = {
    "IdentityLink": (Link.IDENTITY, 1),
    "LogLink": (Link.EXP, 1),
    "LogitLink": (Link.SIGMOID, 1),
    "HalfLogitLink": (Link.SIGMOID, 2),
    "MultinomialLogit": (Link.SOFTMAX, 1),
}
_NODE_FIELDS = (
    "left_child right_child feature threshold left_cat_bitset impurity n_node_samples "
    "weighted_n_node_samples missing_go_to_left split_kind"
)
_HISTOGRAM_NODE_FIELDS = (
    "value count feature_idx num_threshold missing_go_to_left left right gain depth is_leaf "
    "bin_threshold is_categorical bitset_idx"
)
_AVERAGED = ("DecisionTree", "ExtraTree", "ExtraTrees", "RandomForest")
_NUMERIC, _BITSET, _HASH = 0, 1, 2  # The values of `split_kind`.
_UNSEEN = -1.0  # The code of an unseen name, which is in no set.


class _Categories(NamedTuple):
    """The categories of one feature, in the order of scikit-learn's encoder."""

    codes: np.ndarray  # What the forest reads for each. NaN for None, which counts as a category.
    names: dict[str | int | float, float] | None  # None if the values are their own codes.


def read_model(model: Foreign, kind: str) -> Forest:
    """`kind` is the name of scikit-learn's class."""
    family = re.sub("(Classifier|Regressor)$", "", kind)
    if family not in ("HistGradientBoosting", "GradientBoosting", *_AVERAGED):
        raise ValueError(f"scikit-learn's {kind} is not supported: pass a model of trees")
    version = sys.modules["sklearn"].__version__
    if tuple(map(int, version.split(".")[:2])) < (1, 4):
        raise ValueError(f"scikit-learn must be 1.4 or later, got {version}")
    if not hasattr(model, "n_features_in_"):
        raise ValueError("it has not been fitted")

    is_histogram = family == "HistGradientBoosting"
    categories = _read_categories(model, keeps_numbers=is_histogram)
    names = getattr(model, "feature_names_in_", [f"x{i}" for i in range(model.n_features_in_)])
    features = [
        Feature(str(name), categories[index].names if index in categories else None, _UNSEEN)
        for index, name in enumerate(names)
    ]
    if is_histogram:
        trees, base = _read_histogram_trees(model, categories), model._baseline_prediction.ravel()
        gains = _reading.total_gains(trees, features)
        forest = Forest(trees, features, base, np.float64, gains=gains)
    else:
        read = _read_averaged if family in _AVERAGED else _read_boosted
        forest = read(model, features, categories)
        gains = dict(zip(map(str, names), model.feature_importances_.tolist(), strict=True))
        forest = dataclasses.replace(forest, gains=gains)
    link_name = "IdentityLink" if family in _AVERAGED else type(model._loss.link).__name__
    link, scale = _reading.look_up(_LINKS, link_name, "the link")
    metadata = Conventions("scikit-learn", hasattr(model, "feature_names_in_"))._asdict()
    return dataclasses.replace(forest, link=link, scale=scale, metadata=metadata)


def _read_categories(model: Foreign, keeps_numbers: bool) -> dict[int, _Categories]:
    """With `keeps_numbers`, a category that is a number is its own code, which saves a search."""
    if getattr(model, "is_categorical_", None) is None:
        return {}
    (_, encoder, _), *_ = model._preprocessor.transformers_
    found = {}
    indices = np.flatnonzero(model.is_categorical_).tolist()
    for index, stored in zip(indices, encoder.categories_, strict=True):
        names = [x.item() if isinstance(x, np.generic) else x for x in stored if x == x]
        if None in names and len(names) < len(stored):
            raise ValueError(f"feature {index} tells None from NaN, which is not supported")
        present = [name for name in names if name is not None]
        if stored.dtype.kind in "mM" or not all(isinstance(x, str | int | float) for x in present):
            raise ValueError(f"categories must be text or numbers, got {stored[:1]!r}")
        is_number = [not isinstance(name, str) and abs(name) < 2**53 for name in present]
        if keeps_numbers and all(is_number):
            found[index] = _Categories(np.array(names, np.float64), None)
        else:  # The encoder puts None last.
            codes = np.where(np.arange(len(names)) < len(present), np.arange(len(names)), np.nan)
            found[index] = _Categories(codes, _reading.numbered(present))
    return found


def _with_sets(
    tree: Tree,
    is_set: np.ndarray,
    categories: Mapping[int, _Categories],
    goes_left: Callable[[int, np.ndarray], np.ndarray],
) -> Tree:
    """Turns the splits that `is_set` marks into ONE_OF splits.

    `goes_left(node, numbers)` tells which categories go left, given the encoder's numbers for them.
    An unseen category goes where NaN does, so a set holds the categories that go the other way.
    """
    yes, no, yes_if_missing = map(np.array, (tree.yes, tree.no, tree.yes_if_missing))
    sets = {}
    for node in np.flatnonzero(is_set).tolist():
        codes, nan_goes_left = categories[tree.feature[node]].codes, yes_if_missing[node]
        members = codes[goes_left(node, np.arange(len(codes), dtype=np.uint32)) != nan_goes_left]
        if nan_goes_left:
            yes[node], no[node] = no[node], yes[node]
        sets[node], yes_if_missing[node] = members[~np.isnan(members)], np.isnan(members).any()
    operator = np.where(is_set, Operator.ONE_OF, Operator.AT_MOST)
    return dataclasses.replace(
        tree, yes=yes, no=no, operator=operator, yes_if_missing=yes_if_missing, categories=sets
    )


def _read_histogram_trees(model: Foreign, categories: Mapping[int, _Categories]) -> list[Tree]:
    # The model moves its categorical columns to the front.
    columns = np.array(sorted(range(model.n_features_in_), key=lambda i: i not in categories))

    def read(predictor: Foreign, output: int) -> Tree:
        nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
        _reading.require_known(nodes.dtype.names, _HISTOGRAM_NODE_FIELDS.split(), "a node")
        tree = Tree(
            yes=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
            no=nodes["right"].astype(np.int64),
            feature=columns[nodes["feature_idx"]],
            operator=Operator.AT_MOST,
            threshold=nodes["num_threshold"].copy(),
            yes_if_missing=nodes["missing_go_to_left"] > 0,
            values=nodes["value"][:, None].copy(),
            first_output=output,
            gain=nodes["gain"].copy(),
        )

        def goes_left(node: int, numbers: np.ndarray) -> np.ndarray:
            return np.isin(numbers, _reading.bitset_members(bitsets[nodes["bitset_idx"][node]]))

        is_set = (nodes["is_categorical"] > 0) & (tree.yes >= 0)
        return _with_sets(tree, is_set, categories, goes_left)

    return [read(each, output) for step in model._predictors for output, each in enumerate(step)]


def _read_tree(
    stored: Foreign, values: np.ndarray, categories: Mapping[int, _Categories], output: int = 0
) -> Tree:
    nodes = stored.__getstate__()["nodes"]
    _reading.require_known(nodes.dtype.names, _NODE_FIELDS.split(), "a node")
    tree = Tree(
        yes=nodes["left_child"].copy(),
        no=nodes["right_child"].copy(),
        feature=nodes["feature"].copy(),
        operator=Operator.AT_MOST,
        threshold=nodes["threshold"].copy(),
        yes_if_missing=nodes["missing_go_to_left"] > 0,
        values=values,
        first_output=output,
    )
    if "split_kind" not in nodes.dtype.names:
        return tree

    def goes_left(node: int, numbers: np.ndarray) -> np.ndarray:
        kind, words = nodes["split_kind"][node], nodes["left_cat_bitset"][node]
        if kind == _BITSET:
            return np.isin(numbers, _reading.bitset_members(words))
        if kind != _HASH:
            raise ValueError(f"the split_kind {kind} is not supported")
        bits = numbers ^ words[0]  # An extra tree hashes with lowbias32, from this seed.
        for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1):
            bits = (bits ^ (bits >> shift)) * np.uint32(factor)
        return bits & 1 > 0

    is_set = (nodes["split_kind"] != _NUMERIC) & (tree.yes >= 0)
    return _with_sets(tree, is_set, categories, goes_left)


def _read_averaged(
    model: Foreign, features: list[Feature], categories: Mapping[int, _Categories]
) -> Forest:
    """The outputs are the targets or, for a classifier, the classes of each target in turn."""
    trees = []
    for estimator in getattr(model, "estimators_", [model]):
        stored = estimator.tree_
        is_used = np.arange(stored.max_n_classes) < stored.n_classes[:, None]
        trees.append(_read_tree(stored, stored.value[:, is_used], categories))
    base = np.zeros(trees[0].values.shape[1])
    return Forest(trees, features, base, np.float32, divisor=len(trees))


def _read_boosted(
    model: Foreign, features: list[Feature], categories: Mapping[int, _Categories]
) -> Forest:
    init = model.init_
    is_dummy = type(init).__module__ == "sklearn.dummy" and init.strategy != "stratified"
    if not (is_dummy or init == "zero"):
        raise ValueError(f"init must be None, 'zero' or a constant, got {init!r:.80}")
    if categories:
        raise ValueError("categories are not supported in this kind of model")
    trees = [
        _read_tree(each.tree_, model.learning_rate * each.tree_.value[:, 0], categories, output)
        for step in model.estimators_
        for output, each in enumerate(step)
    ]
    base = model._raw_predict_init(np.zeros((1, len(features)), np.float32))[0]
    return Forest(trees, features, base, np.float32)
