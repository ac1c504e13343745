"""Draws a tree from left to right, with a row for each leaf. All lengths are in inches."""

import itertools

from matplotlib import pyplot
from matplotlib.figure import Figure

from tf_custom_ops.trees._display import Names, label
from tf_custom_ops.trees._forest import Split, Tree, depth_first

_ROW, _GAP, _MARGIN, _TITLE = 0.32, 0.7, 0.2, 0.35
_SPLIT_COLOR, _LEAF_COLOR, _LINE_COLOR = "#dbe9f6", "#f3f0e2", "#707070"


def plot(tree: Tree, names: Names, title: str) -> Figure:
    figure = pyplot.figure()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    visits = list(depth_first(tree))
    boxes = [
        axes.text(
            0,
            0,
            label(node, names),
            verticalalignment="center",
            fontsize=9,
            parse_math=False,
            usetex=False,
            bbox={
                "boxstyle": "round",
                "facecolor": _SPLIT_COLOR if isinstance(node, Split) else _LEAF_COLOR,
                "edgecolor": _LINE_COLOR,
            },
        )
        for node in tree
    ]
    widths = [box.get_window_extent().width / figure.dpi for box in boxes]

    # Each level is as wide as its widest box.
    levels = [0.0] * (1 + max(visit.depth for visit in visits))
    for node, depth, _ in visits:
        levels[depth] = max(levels[depth], widths[node])
    starts = [0.0, *itertools.accumulate(width + _GAP for width in levels)]
    x = {node: starts[depth] for node, depth, _ in visits}
    leaves = [visit.node for visit in visits if not isinstance(tree[visit.node], Split)]
    y = {node: _ROW * (row + 0.5) for row, node in enumerate(leaves)}

    for node, _, _ in reversed(visits):
        if isinstance(split := tree[node], Split):
            y[node] = (y[split.yes] + y[split.no]) / 2
            for child, answer in ((split.yes, "yes"), (split.no, "no")):
                fork = x[child] - 0.6 * _GAP
                path = [x[node], fork, fork, x[child]], [y[node], y[node], y[child], y[child]]
                axes.plot(*path, color=_LINE_COLOR, linewidth=0.8)
                axes.text(fork + 0.06, y[child] - 0.03, answer, fontsize=8, color=_LINE_COLOR)
        boxes[node].set_position((x[node], y[node]))

    heading = axes.text(0, -_TITLE / 2, title, fontsize=11, verticalalignment="center")
    right = max(starts[-1] - _GAP, heading.get_window_extent().width / figure.dpi) + _MARGIN
    bottom = _ROW * len(leaves) + _MARGIN
    axes.set(xlim=(-_MARGIN, right), ylim=(bottom, -_TITLE))
    figure.set_size_inches(_MARGIN + right, _TITLE + bottom)
    return figure
