"""Trees whose splits are conditions on named features."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._features import Condition, Feature, Features


class Leaf(NamedTuple):
    values: np.ndarray  # What it adds to the logits, with the tree's weight applied.


class Split(NamedTuple):
    condition: Condition
    gain: float
    yes: int
    no: int


# The root comes first. Children are places in the list, and come after their parent.
Tree = list[Leaf | Split]


class _StoredSplit(NamedTuple):
    feature_id: int
    dimension: int
    operand: int
    is_equality: bool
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
    features = Features(export, ((split.feature_id, split.dimension) for split in splits))

    @functools.cache
    def trace(
        feature_id: int, dimension: int, operand: int, is_equality: bool
    ) -> tuple[Condition, bool]:
        if is_equality:
            return features.equal_to(feature_id, dimension, operand), True
        return features.at_most(feature_id, dimension, operand)

    def translate(node: _StoredSplit) -> Split:
        condition, holds_on_left = trace(*node[:4])
        children = (node.left, node.right) if holds_on_left else (node.right, node.left)
        return Split(condition, node.gain, *children)

    used = dict.fromkeys(trace(*split[:4])[0].feature for split in sorted(splits))
    gains = dict.fromkeys(map(features.input_name, range(len(export.buckets))), 0.0)
    for split in splits:
        gains[features.input_name(split.feature_id)] += split.gain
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
        yield _StoredSplit(
            split.feature_id,
            split.dimension_id,
            split.value if is_equality else split.threshold,
            is_equality,
            weight * node.metadata.gain,
            left=len(order) - 2,
            right=len(order) - 1,
        )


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
