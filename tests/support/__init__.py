"""Helpers that several test modules share."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"

# Halves the time to import TensorFlow, which loads these libraries only because they are installed.
QUICK_START = (
    "import gc, sys; gc.set_threshold(10_000); "
    "sys.modules.update(scipy=None, sklearn=None, matplotlib=None)"
)


def with_python_path(*folders):
    """Returns this environment, with `folders` in front of its PYTHONPATH."""
    paths = filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def run_python(code, *arguments, timeout=300, **options):
    """Runs `code` in a fresh interpreter, which must succeed, and returns what it printed."""
    command = [sys.executable, "-c", f"{QUICK_START}\n{textwrap.dedent(code)}"]
    command += map(str, arguments)
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_capped(code, *arguments, megabytes=1024, seconds=20):
    """Like run_python, with np, pytest, tf and tfco imported and a cap on what `code` may add."""
    prelude = f"""
        import re, resource, signal
        import numpy as np, pytest, tensorflow as tf, tf_custom_ops as tfco

        tf.data.Dataset.range(2).reduce(0, lambda count, _: count + 1)  # Starts the thread pools.
        in_use = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + ({megabytes} << 20),) * 2)
        signal.alarm({seconds})
    """
    # oneDNN brings an allocator that rounds sizes up and keeps what is freed, and the stack of each
    # thread counts towards the cap.
    settings = {
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "TF_NUM_INTRAOP_THREADS": "2",
        "TF_NUM_INTEROP_THREADS": "2",
    }
    code = textwrap.dedent(prelude) + "\n" + textwrap.dedent(code)
    return run_python(code, *arguments, env=os.environ | settings)


@contextlib.contextmanager
def stopped_by_ctrl_c():
    """Presses Ctrl-C again and again, since Python drops one that lands in a `__del__`."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3, 2)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)


def rank_error(values, fractions, quantiles, weights=None):
    """The farthest that a fraction lies from the true ranks of its quantile."""
    order = np.argsort(values)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, np.float64)
    ranks = np.concatenate([[0], np.cumsum(weights[order])]) / weights.sum()
    below = ranks[np.searchsorted(values[order], quantiles, "left")]
    through = ranks[np.searchsorted(values[order], quantiles, "right")]
    return np.max([below - fractions, fractions - through])


@contextlib.contextmanager
def session_of(folder):
    """Opens a SavedModel as TensorFlow Serving and the C API do. Gives its Session and graph."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        yield session, tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
