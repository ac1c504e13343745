"""Draws the README's chart from the last `make bench`: `make chart`."""

import json

import matplotlib.pyplot as plt

from benchmarks.harness import RESULTS, Comparison

CHART = "docs/speed.svg"


def main() -> None:
    everything = [Comparison(**row) for row in json.loads(RESULTS.read_text())]
    fastest_peers: dict[str, Comparison] = {}
    for row in everything:
        if row.threads == 1 and (row.goal or 0) > 1:
            rivals = row, fastest_peers.get(row.work, row)
            fastest_peers[row.work] = min(rivals, key=lambda rival: rival.ratio)
    rows = list(fastest_peers.values())

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, axes = plt.subplots(figsize=(9, 0.9 + 0.32 * len(rows)), layout="constrained")
    bars = axes.barh(
        [row.work for row in rows], [row.ratio - 1 for row in rows], left=1, height=0.65
    )
    axes.bar_label(bars, [f"{row.ratio:.1f}x  ({row.peer})" for row in rows], padding=4)
    axes.set_xscale("log")
    axes.set_xlim(1, 4 * max(row.ratio for row in rows))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Times as fast as the peer named, one thread on each side")
    figure.suptitle("Chosen rows of the benchmarks. docs/performance.md lists the slower ones too.")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, metadata={"Date": None})


if __name__ == "__main__":
    main()
