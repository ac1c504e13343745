"""The trees of an export as lists of nodes, which the plots and writers use."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np


class Condition(NamedTuple):
    """`feature <= limit`, `feature < limit`, or that a row has the feature's category."""

    feature: int  # An index into `Forest.features`.
    operator: Literal["<=", "<", "is"]
    limit: float = 0
    holds_if_missing: bool = False

    @property
    def always_holds(self) -> bool:
        return self.operator == "<=" and self.limit == np.inf


class Leaf(NamedTuple):
    values: np.ndarray  # What it adds to the logits, with the tree's weight applied.


class Split(NamedTuple):
    condition: Condition
    gain: float
    yes: int
    no: int


# The root comes first. Children are indices into the list, and come after their parent.
Tree = list[Leaf | Split]


class Forest(NamedTuple):
    """The logits are the sum of one leaf from each tree."""

    trees: list[Tree]
    features: list[str]  # Distinct names of what the splits read.
    logits: int  # The number of values in a leaf.
    gains: dict[str, float]  # The total gain of the splits on each of the model's inputs.


class Visit(NamedTuple):
    node: int
    depth: int
    branch: str  # Which child of its parent it is: "yes", "no", or "" for the root.


def depth_first(tree: Tree) -> Iterator[Visit]:
    pending = [Visit(0, 0, "")]
    while pending:
        yield (visit := pending.pop())
        if isinstance(split := tree[visit.node], Split):
            children = (split.no, "no"), (split.yes, "yes")
            pending += [Visit(child, visit.depth + 1, branch) for child, branch in children]


def make_distinct(names: Sequence[str]) -> list[str]:
    """Numbers the names that occur more than once: `f(x) #1`, `f(x) #2`."""
    counts = collections.Counter(names)
    numbers = {name: itertools.count(1) for name in counts}

    def numbered(name: str) -> str:
        return next(new for n in numbers[name] if (new := f"{name} #{n}") not in counts)

    return [name if counts[name] == 1 else numbered(name) for name in names]
