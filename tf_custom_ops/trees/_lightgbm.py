"""Reads LightGBM's text format, from a file, a `Booster` or a scikit-learn wrapper."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tf_custom_ops._base import Foreign
from tf_custom_ops.trees import _reading
from tf_custom_ops.trees._category_lists import CategoryLists, Names, has_text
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
    features, greatest_codes = list(map(Feature, names)), []
    if lists:
        has_forced_bins = re.search(r"^\[forcedbins_filename: .+\]", rest[0], re.MULTILINE)
        greatest_codes = _greatest_codes(infos, [] if has_forced_bins else trees)
        is_categorical = [info != "none" and not info.startswith("[") for info in infos]
        features = _features(names, CategoryLists(lists, greatest_codes).likeliest(is_categorical))
    link, scale = _link(header.get("objective", "custom"))
    if "average_output" in header:
        scale /= max(len(trees) // outputs, 1)
    conventions = Conventions(
        "LightGBM",
        has_names=names != [f"Column_{index}" for index in range(len(names))],
        reads_codes=True,
        rounds_integer_matrices=True,
        category_lists=lists,
        greatest_codes=greatest_codes,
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


def with_categorical_columns(forest: Forest, columns: Iterable[object]) -> Forest:
    """Gives the lists of category names to `columns`, which were the categoricals of training."""
    if isinstance(columns, str | bytes) or not isinstance(columns, Iterable):
        raise TypeError(f"categorical_columns must be a list of names, got {columns!r:.80}")
    conventions = Conventions(**forest.metadata)
    lists, names = conventions.category_lists, [feature.name for feature in forest.features]
    given = [str(column).replace(" ", "_") for column in columns]  # As LightGBM spells them.
    if unknown := sorted((chosen := set(given)).difference(names)):
        raise ValueError(f"categorical_columns has {unknown[0]!r:.80}, which is no feature")
    if not len(given) == len(chosen) == len(lists):
        raise ValueError(
            f"categorical_columns must name each of the {len(lists)} columns that had the dtype "
            f"category in training, got {given!r:.200}"
        )
    remaining = iter(lists)
    own = [next(remaining, None) if name in chosen else None for name in names]
    for name, categories, code in zip(names, own, conventions.greatest_codes, strict=False):
        if categories is not None and (code is None or code >= len(categories)):
            raise ValueError(
                f"categorical_columns has {name!r:.80}, but its values in training were not the "
                f"codes of {categories!r:.80}"
            )
    metadata = conventions._replace(category_lists=(), greatest_codes=())._asdict()
    return dataclasses.replace(forest, features=_features(names, own), metadata=metadata)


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


def _of_one_type(names: Names) -> Names:
    """Spells numbers that are mixed with text as text, which is how such a column is read."""
    if not has_text(names):
        return names
    if len(set(texts := list(map(str, names)))) < len(names):
        raise ValueError(f"two of the categories {names!r:.80} are spelled alike")
    return texts


def _greatest_codes(infos: Sequence[str], trees: Sequence[Tree]) -> list[int | None]:
    """Returns each feature's greatest value in training, or None if its values cannot be codes.

    An info is `[least:greatest]` for numbers, the codes and -1 for categories, or `none` for a
    constant. LightGBM puts a threshold midway between two values, so those of codes are halves.
    """
    has_fractions = set()
    for tree in trees:
        halves = 2 * np.clip(tree.threshold, -1, 2**31)
        has_fractions.update(tree.feature[abs(halves - np.round(halves)) > 1e-3].tolist())
    codes: list[int | None] = []
    for index, info in enumerate(infos):
        seen = np.array(["-1"] if info == "none" else info.strip("[]").split(":"), np.float64)
        least = 0 if info.startswith("[") else -1
        are_codes = ((seen == np.floor(seen)) & (seen >= least) & (seen < 2**31)).all()
        codes.append(int(seen.max()) if are_codes and index not in has_fractions else None)
    return codes


def _features(names: Sequence[str], lists: Sequence[Names | None]) -> list[Feature]:
    pairs = zip(names, lists, strict=True)
    return [Feature(name, _reading.numbered(own) if own else None) for name, own in pairs]
