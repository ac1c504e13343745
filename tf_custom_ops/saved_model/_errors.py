"""Shortens the errors of TensorFlow."""

import itertools


def summarize(error: Exception) -> str:
    """Returns the line that names the cause, without the stack that TensorFlow puts around it."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    lines = [line for line in lines if line] or [type(error).__name__]
    before_the_node = [a for a, b in itertools.pairwise(lines) if b.startswith("[[")]
    return (before_the_node or lines)[0]
