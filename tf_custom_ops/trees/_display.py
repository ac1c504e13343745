"""Shows a tree as text or as a plot."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from tf_custom_ops.trees._export_features import Feature
from tf_custom_ops.trees._forest import Leaf, Split, Tree, depth_first

Names = Mapping[Feature, str]


def make_distinct(names: Sequence[str]) -> list[str]:
    """Numbers the names that occur more than once: `f(x) #1`, `f(x) #2`."""
    counts = collections.Counter(names)
    numbers = {name: itertools.count(1) for name in counts}

    def numbered(name: str) -> str:
        return next(new for n in numbers[name] if (new := f"{name} #{n}") not in counts)

    return [name if counts[name] == 1 else numbered(name) for name in names]


def printable(text: str, keep: str = "") -> str:
    """Writes control characters as Python would escape them, so that they show and do nothing."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def label(node: Leaf | Split, names: Names) -> str:
    if isinstance(node, Leaf):
        return ", ".join(f"{value:+.6g}" for value in node.values)
    feature, operator, limit, holds_if_missing = node.condition
    text = printable(names[feature])
    if operator != "is":
        # This prints the fewest digits that identify a float32.
        text += f" {operator} {str(limit).removesuffix('.0')}"
    return f"{text} or missing" if holds_if_missing else text


def describe(tree: Tree, names: Names) -> str:
    return "\n".join(
        "  " * depth + (f"{answer}: " if answer else "") + label(tree[node], names)
        for node, depth, answer in depth_first(tree)
    )
