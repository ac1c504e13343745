"""Runs jobs in worker processes and reports ratios.

A job is a picklable function, usually a `functools.partial`, that builds its input and returns the
call to measure. The two sides of a comparison take turns, and each side's figure is its median
round. TensorFlow 2.8.4 and Transform have environments of their own. A module whose jobs run there
imports the plugin inside functions only.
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

STOCK, TRANSFORM = "2.8.4", "Transform"
PYTHON_VARIABLES = {STOCK: "TFCO_STOCK_PYTHON", TRANSFORM: "TFCO_TRANSFORM_PYTHON"}
ROUNDS = 7
THREAD_VARIABLES = ("OMP_NUM_THREADS", "POLARS_MAX_THREADS")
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

    @property
    def is_missed(self) -> bool:
        return self.goal is not None and self.ratio < self.goal

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' if self.threads > 1 else ' '}"
        verdict = f"  goal {self.goal:g}x{', MISSED' * self.is_missed}" if self.goal else ""
        return (
            f"{self.work:<64} {threads} {_duration(self.our_seconds)}"
            f"  {self.peer:<16}{_duration(self.peer_seconds)} {self.ratio:8.2f}x{verdict}"
        )


def instruction_set() -> str:
    from tf_custom_ops._base import ops

    names, active = ops.tfco_instruction_sets()
    return names[active].numpy().decode()


def by_width(goal: float, *, avx512: float) -> float:
    """Chooses the goal for the instruction set in use."""
    return avx512 if instruction_set() == "avx512" else goal


class Worker:
    """Runs in the environment of `peer` if that has one, and else beside the plugin."""

    def __init__(self, threads: int = 1, peer: str = "") -> None:
        variable = PYTHON_VARIABLES.get(peer)
        python = os.environ[variable] if variable else sys.executable
        imports = [] if variable else ["tf_custom_ops"]
        self._connection, theirs = multiprocessing.Pipe()
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", str(theirs.fileno()), str(threads), *imports],
            pass_fds=[theirs.fileno()],
            env=os.environ
            | dict.fromkeys(THREAD_VARIABLES, str(threads))
            | {"TF_CPP_MIN_LOG_LEVEL": "3"},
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
        self._workers: dict[tuple[int, str], Worker] = {}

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
        sides = [(self._worker(threads), ours)]
        sides.append((self._worker(threads, peer), peer_job or ours))
        rounds = [[_time(*side, overhead) for side in sides] for _ in range(ROUNDS)]
        ours_seconds, peer_seconds = map(statistics.median, zip(*rounds, strict=True))
        self._record(Comparison(work, peer, threads, ours_seconds, peer_seconds, goal))

    def compare_with_fastest(
        self,
        work: str,
        ours: Job,
        peers: dict[str, Job],
        *,
        threads: int = 1,
        goal: float | None = None,
        rounds: int = ROUNDS,
    ) -> Comparison | None:
        """Times `ours` beside several peers, all beside the plugin, and records the fastest."""
        if self._only not in work:
            return None
        worker, jobs = self._worker(threads), [ours, *peers.values()]
        times = [[_time(worker, job, None) for job in jobs] for _ in range(rounds)]
        ours_seconds, *others = map(statistics.median, zip(*times, strict=True))
        peer_seconds, peer = min(zip(others, peers, strict=True))
        self._record(Comparison(work, peer, threads, ours_seconds, peer_seconds, goal))
        return self.comparisons[-1]

    def average(self, work: str, rows: list[Comparison | None], *, goal: float | None) -> None:
        """Records the geometric mean of some comparisons, if all of them were made."""
        if made := [row for row in rows if row is not None] if all(rows) else []:
            ours = statistics.geometric_mean(row.our_seconds for row in made)
            peers = statistics.geometric_mean(row.peer_seconds for row in made)
            peer = made[0].peer if len({row.peer for row in made}) == 1 else "the faster"
            self._record(Comparison(work, peer, made[0].threads, ours, peers, goal))

    def compare_once(
        self,
        work: str,
        ours: Job,
        peers: dict[str, Job],
        *,
        goal: float | None = None,
        rounds: int = 1,
    ) -> None:
        """For long work: each round times one call a side, in a fresh process and on one thread.

        The goal is for a peer with an environment of its own.
        """
        if self._only not in work:
            return
        sides = [("", ours), *peers.items()]
        times = [[_first_call(job, peer)[0] for peer, job in sides] for _ in range(rounds)]
        ours_seconds, *others = map(statistics.median, zip(*times, strict=True))
        for peer, seconds in zip(peers, others, strict=True):
            self._record(
                Comparison(
                    work, peer, 1, ours_seconds, seconds, goal if peer in PYTHON_VARIABLES else None
                )
            )

    def footprint(self, work: str, job: Job) -> None:
        """Prints the time and added peak memory of one call in a fresh process.

        A call that returns a string has it printed too.
        """
        if self._only not in work:
            return
        seconds, before, peak, remark = _first_call(job)
        memory = f"peak +{(peak - before) / 2**20:.1f} MiB, of {peak / 2**20:.0f}"
        print(f"{work:<64} 1 thread  {_duration(seconds)}  {memory}  {remark}", flush=True)

    def growth(self, work: str, usual: Job, larger: dict[str, Job]) -> None:
        """Prints how time and memory grow, with each size in a fresh process.

        The memory is what the first call adds, and the time is the median of later calls.
        """
        if self._only not in work:
            return
        seconds, added = _warm_footprint(usual)
        print(f"{'growth: ' + work:<64} 1 thread  {_duration(seconds)}  peak +{added:.1f} MiB")
        for change, job in larger.items():
            more_seconds, more = _warm_footprint(job)
            time = f"{_duration(more_seconds)}  peak +{more:.1f} MiB"
            print(f"{'  ' + change:<64} 1 thread  {time}  {more_seconds / seconds:.1f}x the time")
        sys.stdout.flush()

    def report(self, work: str, measure: Callable[[], str]) -> None:
        """Prints what `measure` finds beside the plugin: a figure that is not a time."""
        if self._only in work:
            print(f"{work:<64} {self._worker(1).ask('evaluate', measure)}", flush=True)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _record(self, row: Comparison) -> None:
        self.comparisons.append(row)
        print(row, flush=True)

    def _worker(self, threads: int, peer: str = "") -> Worker:
        key = threads, peer if peer in PYTHON_VARIABLES else ""
        if key not in self._workers:
            self._workers[key] = Worker(*key)
        return self._workers[key]


def _first_call(job: Job, peer: str = "") -> tuple[float, int, int, str]:
    worker = Worker(1, peer)
    measured = worker.ask("footprint", job)
    worker.close()
    return measured


def _warm_footprint(job: Job) -> tuple[float, float]:
    """Returns seconds and MiB."""
    worker = Worker()
    seconds, added = worker.ask("warm_footprint", job)
    worker.close()
    return seconds, added / 2**20


def _time(worker: Worker, job: Job, overhead: Job | None) -> float:
    seconds = worker.ask("seconds_per_call", pickle.dumps(job))
    return seconds - _time(worker, overhead, None) if overhead else seconds


def _duration(seconds: float) -> str:
    unit, scale = ("s ", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:7.2f} {unit}"
