"""Shows a tree as text or as a plot."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tf_custom_ops.trees._forest import Forest, Operator, Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Lengths are in inches.
_ROW, _SPACING, _MARGIN, _TITLE = 0.32, 0.7, 0.2, 0.35
_SPLIT_COLOR, _LEAF_COLOR, _LINE_COLOR = "#dbe9f6", "#f3f0e2", "#707070"
_LONGEST_SET = 80  # In characters. A set may have thousands of categories.
_SIGNS = {Operator.AT_MOST: "<=", Operator.BELOW: "<", Operator.AT_LEAST: ">="}


class Visit(NamedTuple):
    node: int
    depth: int
    branch: str  # Which child of its parent it is: "yes", "no", or "" for the root.


def depth_first(tree: Tree) -> Iterator[Visit]:
    pending, yes, no = [Visit(0, 0, "")], tree.yes.tolist(), tree.no.tolist()
    while pending:
        yield (visit := pending.pop())
        if yes[node := visit.node] >= 0:
            depth = visit.depth + 1
            pending += Visit(no[node], depth, "no"), Visit(yes[node], depth, "yes")


def printable(text: str, keep: str = "") -> str:
    """Escapes control characters as Python does, except those in `keep`."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def _label(forest: Forest, tree: Tree, node: int) -> str:
    if tree.yes[node] < 0:
        text = ", ".join(f"{value:+.6g}" for value in tree.values[node])
        is_one_of_several = tree.values.shape[1] < len(forest.base)
        return f"{text} to output {tree.first_output}" if is_one_of_several else text
    operator, holds_if_missing, uses_range = (
        np.broadcast_to(field, tree.yes.shape)[node]
        for field in (tree.operator, tree.yes_if_missing, tree.uses_missing_range)
    )
    feature, threshold = forest.features[tree.feature[node]], tree.threshold[node]
    text = feature.name
    if operator == Operator.ONE_OF:
        names = {code: str(name) for name, code in reversed(dict(feature.categories or {}).items())}
        members = (names.get(code, _number(code)) for code in tree.categories[node].tolist())
        text += f" in {{{', '.join(members)}}}"
    elif np.isnan(threshold):
        text, holds_if_missing = f"{text} is missing", False
    elif not (operator == Operator.AT_LEAST and forest.metadata.get("has_indicators")):
        text += f" {_SIGNS[operator]} {_number(threshold)}"
    text += " or missing" if holds_if_missing else ""
    if uses_range:
        text += f" ({_number(sum(forest.missing_range) / 2)} is missing)"
    return printable(text)


@np.errstate(over="ignore")
def _number(value: float) -> str:
    """Prints the fewest digits that identify it: as a float32, if it is one."""
    is_float32 = float(np.float32(value)) == value
    if abs(value) < 1e15 and value == int(value):
        return str(int(value))
    return str(np.float32(value) if is_float32 else float(value))


def describe(forest: Forest, tree: Tree) -> str:
    return "\n".join(
        "  " * depth + (f"{branch}: " if branch else "") + _label(forest, tree, node)
        for node, depth, branch in depth_first(tree)
    )


def plot(forest: Forest, tree: Tree, title: str) -> "Figure":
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
    boxes = {}
    for node, _, _ in visits:
        color = _SPLIT_COLOR if tree.yes[node] >= 0 else _LEAF_COLOR
        frame = {"boxstyle": "round", "facecolor": color, "edgecolor": _LINE_COLOR}
        label = _label(forest, tree, node)
        if node in tree.categories and len(label) > _LONGEST_SET:
            label = f"{label[: _LONGEST_SET - 20]} ... {label[-15:]}"
        boxes[node] = axes.text(0, 0, label, style, bbox=frame)
    widths = {node: box.get_window_extent().width / figure.dpi for node, box in boxes.items()}

    # Each level is as wide as its widest box.
    levels = [0.0] * (1 + max(visit.depth for visit in visits))
    for node, depth, _ in visits:
        levels[depth] = max(levels[depth], widths[node])
    starts = [0.0, *itertools.accumulate(width + _SPACING for width in levels)]
    x = {node: starts[depth] for node, depth, _ in visits}
    leaves = [visit.node for visit in visits if tree.yes[visit.node] < 0]
    y = {node: _ROW * (row + 0.5) for row, node in enumerate(leaves)}

    for node, _, _ in reversed(visits):
        yes, no = tree.yes[node], tree.no[node]
        if yes >= 0:
            y[node] = (y[yes] + y[no]) / 2
            for child, branch in ((yes, "yes"), (no, "no")):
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
