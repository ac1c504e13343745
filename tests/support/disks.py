"""A disk that fills up."""

import contextlib
import resource


@contextlib.contextmanager
def room_for(size):
    """No file can grow past this many bytes. Python ignores the signal, so the write fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
