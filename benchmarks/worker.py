"""A process that prepares and times jobs. It runs in every environment."""

import functools
import importlib
import pickle
import re
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

# A job builds its input and returns the call to measure.
Job = Callable[[], Callable[[], object]]

ROUND_SECONDS = 0.05
GROWTH_SECONDS = 1.5


@functools.lru_cache(maxsize=3)
def _prepared(pickled_job: bytes) -> Callable[[], object]:
    call = pickle.loads(pickled_job)()
    call()
    return call


def seconds_per_call(pickled_job: bytes) -> float:
    """Times one round of calls. A job is prepared and warmed up on its first round."""
    return _seconds_per_call(_prepared(pickled_job))


def _seconds_per_call(call: Callable[[], object]) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        call()
        calls += 1
    return elapsed / calls


def footprint(job: Job) -> tuple[float, int, int, object]:
    """Returns one call's seconds, the peak resident bytes before and after it, and its remark."""
    call = job()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = _peak_bytes(), time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return seconds, before, _peak_bytes(), result if isinstance(result, str) else ""


def warm_footprint(job: Job) -> tuple[float, int]:
    """Returns the median seconds of later calls, and the bytes that the first adds to the peak."""
    call = job()
    _, before, peak, _ = footprint(lambda: call)
    rounds, end = [], time.perf_counter() + GROWTH_SECONDS
    while time.perf_counter() < end:
        rounds.append(_seconds_per_call(call))
    return statistics.median(rounds), peak - before


def evaluate(function: Callable[[], object]) -> object:
    return function()


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    descriptor, threads = map(int, sys.argv[1:3])
    import tensorflow as tf

    for module in sys.argv[3:]:
        importlib.import_module(module)
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    connection = Connection(descriptor)
    while request := connection.recv():
        name, argument = request
        connection.send(globals()[name](argument))


if __name__ == "__main__":
    main()
