"""Warnings that point at the user's own line."""

import inspect
import warnings

_LIBRARIES = ("tf_custom_ops", "tensorflow", "tensorflow_estimator", "keras")


def warn(message: str) -> None:
    """Python shows a warning once for each line, so the line must be the caller's and not ours."""
    frame, level = inspect.currentframe(), 1
    while (
        frame and frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
