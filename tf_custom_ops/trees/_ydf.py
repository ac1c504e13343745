"""Reads YDF's gradient boosted trees and random forests."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tf_custom_ops._base import Foreign
from tf_custom_ops.trees import _reading
from tf_custom_ops.trees._forest import Feature, Forest, Link, Operator, Tree
from tf_custom_ops.trees._inputs import Conventions

_TASKS = ("CLASSIFICATION", "REGRESSION", "RANKING")
# By the number of the loss in YDF's proto. The model's `activation` is wrong for Poisson's.
_LINKS = {
    **dict.fromkeys([1, 6], Link.SIGMOID),  # Binomial and focal.
    **dict.fromkeys([2, 8], Link.IDENTITY),  # Squared and absolute error.
    **dict.fromkeys([4, 5, 9], Link.IDENTITY),  # Ranking.
    3: Link.SOFTMAX,
    7: Link.EXP,
}
# By semantic. YDF's own engines disagree on where a missing DISCRETIZED_NUMERICAL goes.
_DTYPES = {"NUMERICAL": np.float32, "BOOLEAN": bool, "CATEGORICAL": np.int32}

# Returns what a leaf adds to the raw scores, given its `value`.
_LeafReader = Callable[[Foreign], Sequence[float]]


def read_model(model: Foreign, kind: str) -> Forest:
    """`kind` is the name of YDF's class."""
    if kind not in ("GradientBoostedTreesModel", "RandomForestModel"):
        raise ValueError(f"YDF's {kind} is not supported: pass boosted trees or a random forest")
    _reading.require_supported(model.task().name, _TASKS, "the task")
    spec, inputs = model.data_spec(), model.input_features()
    features = [_read_feature(each.semantic.name, spec.columns[each.column_idx]) for each in inputs]
    columns = {each.column_idx: index for index, each in enumerate(inputs)}

    if kind == "RandomForestModel":
        read_leaf, outputs = _leaves_of_random_forest(model)
        base, link, step = np.zeros(outputs, np.float32), Link.IDENTITY, 1
    else:
        base, link = np.array(model.initial_predictions(), np.float32), _link(model)
        read_leaf, step = (lambda value: [value.value]), model.num_trees_per_iteration()
    trees = [
        _read_tree(tree.root, columns, read_leaf, index % step)
        for index, tree in enumerate(model.iter_trees())
    ]
    vectors = {
        each.original_name: [x.name for x in spec.columns[each.begin_column_idx :][: each.size]]
        for each in spec.unstackeds
    }
    return Forest(
        trees,
        features,
        base,
        np.float32,
        link=link,
        gains=_reading.total_gains(trees, features),
        metadata=Conventions("YDF", has_names=True, vectors=vectors)._asdict(),
    )


def _link(model: Foreign) -> Link:
    if (loss := int(model._model.loss())) not in _LINKS:
        name = f"the loss number {loss}" if loss else "a custom loss"
        raise ValueError(f"{name} is not supported")
    if model.task().name == "CLASSIFICATION":
        return Link.IDENTITY if model.output_logits() else _LINKS[loss]
    if _LINKS[loss] == Link.IDENTITY:
        return Link.IDENTITY
    # A regressor does not tell whether it has `apply_link_function`, but exp is never negative.
    probe = copy.deepcopy(model)
    probe.set_initial_predictions([-1e30])
    row = {each.name: np.zeros(1, _DTYPES[each.semantic.name]) for each in model.input_features()}
    value = probe.predict(row, use_slow_engine=not probe.list_compatible_engines())
    return Link.IDENTITY if value.min() < 0 else _LINKS[loss]


def _leaves_of_random_forest(model: Foreign) -> tuple[_LeafReader, int]:
    """Returns the reader of the leaves, and the number of outputs.

    Of two classes, YDF gives only the second. It averages by dividing each leaf, not their sum.
    """
    count = model.num_trees()
    if model.task().name != "CLASSIFICATION":
        return lambda value: [value.value / count], 1
    classes = len(model.label_classes())
    first, votes = int(classes == 2), np.eye(classes) / count
    if model.winner_takes_all():
        return lambda value: votes[np.argmax(value.probability)][first:], classes - first
    return lambda value: [x / count for x in value.probability[first:]], classes - first


def _read_feature(semantic: str, column: Foreign) -> Feature:
    _reading.require_supported(semantic, _DTYPES, f"for {column.name!r}, the semantic")
    if semantic != "CATEGORICAL":
        return Feature(column.name)
    if column.categorical.is_already_integerized:
        # -1 is missing, and any other code outside the range is unseen.
        codes = range(column.categorical.number_of_unique_values)
        return Feature(column.name, {-1: np.nan, **_reading.numbered(codes)}, unseen=0)
    # YDF spells integers and bools as text, so both forms name a category.
    names: dict[str | int | float, float] = {}
    for name, item in sorted(column.categorical.items.items()):
        if isinstance(name, bytes):
            name = name.decode(errors="surrogateescape")
        names[name] = item.index
        if re.fullmatch(r"0|-?[1-9][0-9]*", name):
            names[int(name)] = item.index
        elif name in ("false", "true"):
            names[name == "true"] = item.index
    return Feature(column.name, names, unseen=0)


def _read_tree(
    root: Foreign, columns: Mapping[int, int], read_leaf: _LeafReader, output: int
) -> Tree:
    """Numbers nodes depth first with the negative child first, as YDF numbers its leaves."""
    nodes: list[Foreign] = []
    pending, positive = [(root, -1)], {}
    while pending:
        node, parent = pending.pop()
        positive[parent] = len(nodes)  # The positive child comes later, and overwrites this.
        if not node.is_leaf:
            pending += (node.pos_child, len(nodes)), (node.neg_child, len(nodes))
        nodes.append(node)

    count, is_leaf = len(nodes), np.array([node.is_leaf for node in nodes])
    leaves = np.array([read_leaf(node.value) for node in nodes if node.is_leaf], np.float32)
    values = np.zeros((count, leaves.shape[1]), np.float32)
    values[is_leaf] = leaves
    yes, feature, operator = np.full(count, -1), np.zeros(count, int), np.zeros(count, int)
    threshold, yes_if_missing, gain = np.zeros(count), np.zeros(count, bool), np.zeros(count)
    sets = {}
    for index in np.flatnonzero(~is_leaf).tolist():
        condition, value = nodes[index].condition, nodes[index].value
        if not hasattr(condition, "attribute"):
            raise ValueError(f"oblique splits ({type(condition).__name__}) are not supported")
        feature[index] = columns[condition.attribute]
        yes[index], yes_if_missing[index] = positive[index], condition.missing
        gain[index] = condition.score * (value.num_examples if value else 0)
        if (kind := type(condition).__name__) == "CategoricalIsInCondition":
            operator[index], sets[index] = Operator.ONE_OF, np.array(condition.mask, np.int64)
        else:
            operator[index], threshold[index] = Operator.AT_LEAST, _threshold(condition)
            yes_if_missing[index] |= kind == "IsMissingInCondition"
    return Tree(
        yes,
        np.arange(1, count + 1),
        feature,
        operator,
        threshold,
        yes_if_missing,
        values,
        output,
        categories=sets,
        leaf_ids=np.maximum(np.cumsum(is_leaf) - 1, 0),
        gain=gain,
    )


def _threshold(condition: Foreign) -> float:
    if (kind := type(condition).__name__) == "NumericalHigherThanCondition":
        return condition.threshold
    others = {"IsTrueCondition": 0.5, "IsMissingInCondition": np.nan}
    return _reading.look_up(others, kind, "the condition")
