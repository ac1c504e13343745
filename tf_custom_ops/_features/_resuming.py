"""Keeps an analyzer's state among the notes on what it learned, so that later data can add."""

import numpy as np

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._features._feature import Feature, FeatureAnalyzer, Learned
from tf_custom_ops._features._layout import Layout
from tf_custom_ops._tables import WHOLE


def notes_of(analyzer: FeatureAnalyzer, layout: Layout) -> Arrays:
    """Compacts the analyzer, which has learned about `layout`."""
    analyzer.compact()
    parts = analyzer.save()
    return {
        "state_bytes": np.frombuffer(b"".join(parts), np.uint8),
        "state_lengths": np.array(list(map(len, parts))),
        # A layer keeps the names of its columns when it learns from a matrix.
        "state_is_of_matrix": np.array(not layout.has_names),
    }


def emptied(notes: Arrays) -> Arrays:
    """Returns `notes` with a state that has seen nothing."""
    return notes | {"state_lengths": np.zeros(0, np.int64)} if notes else {}


def analyzer_of(feature: Feature, learned: Learned, user: str) -> FeatureAnalyzer | None:
    """Returns an analyzer that has seen all that is behind `learned`, or None if it was emptied."""
    layout, _, notes = learned
    if "state_lengths" not in notes:
        raise ValueError(
            f"{user} cannot resume, since it got its weights without the state behind "
            "them: load it from a .keras file, a weights file or a checkpoint"
        )
    if not len(notes["state_lengths"]):
        return None
    if notes.get("state_is_of_matrix"):
        layout = Layout({WHOLE: layout.total_width})
    parts = np.split(notes["state_bytes"], np.cumsum(notes["state_lengths"])[:-1])
    return feature.resumed(layout, [part.tobytes() for part in parts])
