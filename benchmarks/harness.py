"""Runs jobs in worker processes and reports ratios.

A job is a picklable function, usually a `functools.partial`, that builds its input and returns the
call to measure. The two sides of a comparison take turns, and each side's figure is its median
round. A module whose jobs run on 2.8.4 imports the plugin inside functions only.
"""

import multiprocessing
import os
import pickle
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.worker import Job

STOCK = "2.8.4"
ROUNDS = 7
RESULTS = Path("build/benchmarks.json")


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    threads: int
    our_seconds: float
    peer_seconds: float
    goal: float | None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds


def instruction_set() -> str:
    from tf_custom_ops import _library

    names, active = _library.ops.tfco_instruction_sets()
    return names[active].numpy().decode()


def by_width(goal: float, *, avx512: float) -> float:
    """Chooses the goal for the instruction set in use."""
    return avx512 if instruction_set() == "avx512" else goal


class Worker:
    def __init__(self, *, stock: bool, threads: int) -> None:
        python = os.environ["TFCO_STOCK_PYTHON"] if stock else sys.executable
        self._connection, theirs = multiprocessing.Pipe()
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", str(theirs.fileno()), str(threads)],
            pass_fds=[theirs.fileno()],
            env={**os.environ, "OMP_NUM_THREADS": str(threads), "TF_CPP_MIN_LOG_LEVEL": "3"},
        )
        theirs.close()

    def ask(self, function: str, argument: object) -> Any:
        self._connection.send((function, argument))
        return self._connection.recv()

    def close(self) -> None:
        self._connection.send(None)
        self._process.wait()


class Bench:
    """What a topic's `run(bench)` measures with. Rows whose name lacks `only` are skipped."""

    def __init__(self, only: str = "") -> None:
        self.comparisons: list[Comparison] = []
        self._only = only
        self._workers: dict[tuple[bool, int], Worker] = {}

    def compare(
        self,
        work: str,
        ours: Job,
        peer_job: Job | None = None,
        *,
        peer: str = STOCK,
        threads: int = 1,
        goal: float | None = None,
        overhead: Job | None = None,
    ) -> None:
        """Times `ours` beside `peer_job`, which defaults to the same job.

        The peer called STOCK runs on TensorFlow 2.8.4, any other beside the plugin. For tiny calls,
        `overhead` is timed on each side too and subtracted.
        """
        if self._only not in work:
            return
        sides = [(self._worker(False, threads), ours)]
        sides.append((self._worker(peer == STOCK, threads), peer_job or ours))
        rounds = [[_time(*side, overhead) for side in sides] for _ in range(ROUNDS)]
        ours_seconds, peer_seconds = map(statistics.median, zip(*rounds, strict=True))
        self._record(Comparison(work, peer, threads, ours_seconds, peer_seconds, goal))

    def compare_once(
        self, work: str, ours: Job, peers: dict[str, Job], *, goal: float | None = None
    ) -> None:
        """For long work: times one call on each side, in a fresh process and on one thread.

        The goal is for the peer called STOCK.
        """
        if self._only not in work:
            return
        ours_seconds = _first_call(ours, stock=False)[0]
        for peer, job in peers.items():
            is_stock = peer == STOCK
            seconds = _first_call(job, stock=is_stock)[0]
            self._record(
                Comparison(work, peer, 1, ours_seconds, seconds, goal if is_stock else None)
            )

    def footprint(self, work: str, job: Job, *, stock: bool = False) -> None:
        """Prints the time and added peak memory of one call in a fresh process.

        A call that returns a string has it printed too.
        """
        if self._only not in work:
            return
        seconds, before, peak, remark = _first_call(job, stock=stock)
        memory = f"peak +{(peak - before) / 2**20:.1f} MiB, of {peak / 2**20:.0f}"
        print(f"{work:<64} 1 thread  {_duration(seconds)}  {memory}  {remark}", flush=True)

    def report(self, work: str, measure: Callable[[], str]) -> None:
        """Prints what `measure` finds beside the plugin: a figure that is not a time."""
        if self._only in work:
            print(f"{work:<64} {self._worker(False, 1).ask('evaluate', measure)}", flush=True)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _record(self, row: Comparison) -> None:
        self.comparisons.append(row)
        threads, goal = f"{row.threads} thread{'s' if row.threads > 1 else ' '}", row.goal
        verdict = f"  goal {goal:g}x{'' if row.ratio >= goal else ', MISSED'}" if goal else ""
        print(
            f"{row.work:<64} {threads} {_duration(row.our_seconds)}"
            f"  {row.peer:<16}{_duration(row.peer_seconds)} {row.ratio:8.2f}x{verdict}",
            flush=True,
        )

    def _worker(self, stock: bool, threads: int) -> Worker:
        if (stock, threads) not in self._workers:
            self._workers[stock, threads] = Worker(stock=stock, threads=threads)
        return self._workers[stock, threads]


def _first_call(job: Job, *, stock: bool) -> tuple[float, int, int, str]:
    worker = Worker(stock=stock, threads=1)
    measured = worker.ask("footprint", job)
    worker.close()
    return measured


def _time(worker: Worker, job: Job, overhead: Job | None) -> float:
    seconds = worker.ask("seconds_per_call", pickle.dumps(job))
    return seconds - _time(worker, overhead, None) if overhead else seconds


def _duration(seconds: float) -> str:
    unit, scale = ("s ", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:7.2f} {unit}"
