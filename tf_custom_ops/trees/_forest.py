"""Trees whose splits are conditions on named features."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._export_features import Condition, Feature, Features


class Leaf(NamedTuple):
    values: np.ndarray  # What it adds to the logits, with the tree's weight applied.


class Split(NamedTuple):
    condition: Condition
    gain: float
    yes: int
    no: int


# The root comes first. Children are places in the list, and come after their parent.
Tree = list[Leaf | Split]


class _StoredTest(NamedTuple):
    """Sends a row left if its bucket is at most `operand`, or with `is_equality` if it is that."""

    feature_id: int
    dimension: int
    operand: int
    is_equality: bool


class _StoredSplit(NamedTuple):
    test: _StoredTest
    gain: float
    left: int
    right: int


@dataclasses.dataclass(frozen=True)
class Forest:
    trees: list[Tree]
    features: list[Feature]  # Those that a split reads, in the order of the model's feature ids.
    gains: dict[str, float]  # By input, with the trees' weights applied.


def read_forest(export: Export) -> Forest:
    """Raises ValueError for a tree that does not fit the graph."""
    stored = [list(_read_tree(export, index)) for index in range(len(export.ensemble.trees))]
    # Whenever training finishes a tree it starts another, so the last is usually empty.
    if stored and isinstance(root := stored[-1][0], Leaf) and not root.values.any():
        stored.pop()
    splits = [node for tree in stored for node in tree if isinstance(node, _StoredSplit)]
    tests = sorted({split.test for split in splits})
    features = Features(export, ((test.feature_id, test.dimension) for test in tests))

    def trace(test: _StoredTest) -> tuple[Condition, bool]:
        if test.is_equality:
            return features.equal_to(test.feature_id, test.dimension, test.operand), True
        return features.at_most(test.feature_id, test.dimension, test.operand)

    traced = {test: trace(test) for test in tests}

    def translate(node: _StoredSplit) -> Split:
        condition, holds_on_left = traced[node.test]
        children = (node.left, node.right) if holds_on_left else (node.right, node.left)
        return Split(condition, node.gain, *children)

    used = dict.fromkeys(condition.feature for condition, _ in traced.values())
    gains = dict.fromkeys(map(features.input_name, range(len(export.buckets))), 0.0)
    for split in splits:
        gains[features.input_name(split.test.feature_id)] += split.gain
    trees = [[x if isinstance(x, Leaf) else translate(x) for x in tree] for tree in stored]
    return Forest(trees, list(used), gains)


def _read_tree(export: Export, index: int) -> Iterator[Leaf | _StoredSplit]:
    """Goes level by level from the root, and numbers the nodes in that order."""
    nodes, weight = export.ensemble.trees[index].nodes, export.ensemble.tree_weights[index]
    order = [0]
    seen = {0}
    for id in order:
        node, label = nodes[id], f"node {id} of tree {index}"
        kind = node.WhichOneof("node")
        if kind == "leaf":
            values = node.leaf.vector.value if node.leaf.HasField("vector") else [node.leaf.scalar]
            if len(values) != export.logits:
                raise ValueError(f"{label} has {len(values)} values, for {export.logits} logits")
            yield Leaf(np.float32(weight) * np.array(values, np.float32))
            continue
        split, is_equality = getattr(node, kind), kind == "categorical_split"
        if split.feature_id >= len(export.buckets):
            count = len(export.buckets)
            raise ValueError(f"{label} has feature_id {split.feature_id}, but there are {count}")
        for child in (split.left_id, split.right_id):
            if child in seen:
                raise ValueError(f"{label} shares the child {child}, so this is no tree")
            seen.add(child)
            order.append(child)
        operand = split.value if is_equality else split.threshold
        test = _StoredTest(split.feature_id, split.dimension_id, operand, is_equality)
        gain = weight * node.metadata.gain
        yield _StoredSplit(test, gain, left=len(order) - 2, right=len(order) - 1)


class Visit(NamedTuple):
    node: int
    depth: int
    answer: str  # That of its parent's condition: "yes", "no", or nothing for the root.


def depth_first(tree: Tree) -> Iterator[Visit]:
    pending = [Visit(0, 0, "")]
    while pending:
        yield (visit := pending.pop())
        if isinstance(split := tree[visit.node], Split):
            pending += [
                Visit(split.no, visit.depth + 1, "no"),
                Visit(split.yes, visit.depth + 1, "yes"),
            ]
