"""Shows a tree as text or as a plot."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tf_custom_ops.trees._nodes import Leaf, Split, Tree, depth_first

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Lengths are in inches.
_ROW, _SPACING, _MARGIN, _TITLE = 0.32, 0.7, 0.2, 0.35
_SPLIT_COLOR, _LEAF_COLOR, _LINE_COLOR = "#dbe9f6", "#f3f0e2", "#707070"


def printable(text: str, keep: str = "") -> str:
    """Escapes control characters as Python does, except those in `keep`."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def _label(node: Leaf | Split, names: Sequence[str]) -> str:
    if isinstance(node, Leaf):
        return ", ".join(f"{value:+.6g}" for value in node.values)
    feature, operator, limit, holds_if_missing = node.condition
    text = printable(names[feature])
    if operator != "is":
        # This prints the fewest digits that identify a float32.
        text += f" {operator} {str(limit).removesuffix('.0')}"
    return f"{text} or missing" if holds_if_missing else text


def describe(tree: Tree, names: Sequence[str]) -> str:
    return "\n".join(
        "  " * depth + (f"{branch}: " if branch else "") + _label(tree[node], names)
        for node, depth, branch in depth_first(tree)
    )


def plot(tree: Tree, names: Sequence[str], title: str) -> "Figure":
    """Draws from left to right, with a row for each leaf."""
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ImportError("plot needs matplotlib: pip install matplotlib") from error
    figure = pyplot.figure()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    visits = list(depth_first(tree))
    style = {"verticalalignment": "center", "fontsize": 9, "parse_math": False, "usetex": False}
    boxes = []
    for each in tree:
        color = _SPLIT_COLOR if isinstance(each, Split) else _LEAF_COLOR
        frame = {"boxstyle": "round", "facecolor": color, "edgecolor": _LINE_COLOR}
        boxes.append(axes.text(0, 0, _label(each, names), style, bbox=frame))
    widths = [box.get_window_extent().width / figure.dpi for box in boxes]

    # Each level is as wide as its widest box.
    levels = [0.0] * (1 + max(visit.depth for visit in visits))
    for node, depth, _ in visits:
        levels[depth] = max(levels[depth], widths[node])
    starts = [0.0, *itertools.accumulate(width + _SPACING for width in levels)]
    x = {node: starts[depth] for node, depth, _ in visits}
    leaves = [visit.node for visit in visits if not isinstance(tree[visit.node], Split)]
    y = {node: _ROW * (row + 0.5) for row, node in enumerate(leaves)}

    for node, _, _ in reversed(visits):
        if isinstance(split := tree[node], Split):
            y[node] = (y[split.yes] + y[split.no]) / 2
            for child, branch in ((split.yes, "yes"), (split.no, "no")):
                fork = x[child] - 0.6 * _SPACING
                path = [x[node], fork, fork, x[child]], [y[node], y[node], y[child], y[child]]
                axes.plot(*path, color=_LINE_COLOR, linewidth=0.8)
                axes.text(fork + 0.06, y[child] - 0.03, branch, fontsize=8, color=_LINE_COLOR)
        boxes[node].set_position((x[node], y[node]))

    heading = axes.text(0, -_TITLE / 2, title, fontsize=11, verticalalignment="center")
    right = max(starts[-1] - _SPACING, heading.get_window_extent().width / figure.dpi) + _MARGIN
    bottom = _ROW * len(leaves) + _MARGIN
    axes.set(xlim=(-_MARGIN, right), ylim=(bottom, -_TITLE))
    figure.set_size_inches(_MARGIN + right, _TITLE + bottom)
    return figure
