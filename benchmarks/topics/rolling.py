"""rolling beside DuckDB's window functions and Polars' rolling ones, and what a state costs.

Every side starts from the same Polars frame, and gives a result for each row in the frame's order.
"""

import functools
import itertools
import timeit
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tf_custom_ops as tfco
from benchmarks import frame_peers
from benchmarks.harness import Bench

Call = Callable[[], Any]

ROWS = 2**22
STATISTICS = {
    "mean": tfco.data.Mean("value"),
    "max": tfco.data.Max("value"),
    "variance": tfco.data.Variance("value"),
}


class Case(NamedTuple):
    statistic: str
    keys: int
    events: int  # In a window.
    is_shuffled: bool
    rows: int = ROWS

    @property
    def busy_keys(self) -> int:
        """Where even shares would not fill a window, 1,000 keys have nine tenths of the rows."""
        return self.keys if self.keys * self.events < self.rows else 1000

    @property
    def window(self) -> timedelta:
        return timedelta(milliseconds=self.events * self.busy_keys)  # A row comes in each.

    def __str__(self) -> str:
        order = "shuffled" if self.is_shuffled else "in order"
        return f"{self.statistic}, {self.keys:,} keys, window of {self.events:,}, {order}"


@functools.lru_cache(maxsize=1)
def make_frame(rows: int, keys: int, busy_keys: int, is_shuffled: bool) -> Any:
    random = np.random.default_rng(0)
    times = random.permutation(rows) if is_shuffled else np.arange(rows)
    picks = random.integers(np.where(random.random(rows) < 0.9, busy_keys, keys))
    columns = {
        "key": random.integers(2**62, size=keys)[picks],
        "time": np.datetime64("2024-01-01", "us") + times * 1000,
        "value": random.lognormal(size=rows),
    }
    return frame_peers.import_polars().DataFrame(columns)


def frame_of(case: Case) -> Any:
    return make_frame(case.rows, case.keys, case.busy_keys, case.is_shuffled)


def ours(case: Case) -> Call:
    frame, statistics = frame_of(case), {"result": STATISTICS[case.statistic]}
    return lambda: tfco.rolling(frame, "key", "time", case.window, statistics)


def with_polars(case: Case) -> Call:
    frame, value = frame_of(case), frame_peers.import_polars().col("value")
    method = getattr(value, f"rolling_{case.statistic.replace('variance', 'var')}_by")
    result = method("time", case.window, closed="left").over("key")
    return checked(case, lambda: frame.select(result=result))


def with_duckdb(case: Case) -> Call:
    """Putting the rows back in order takes a scatter, which is quicker than SQL's sort."""
    database = frame_peers.connect()
    database.register("rows", frame_of(case).with_row_index("row").to_arrow())
    micros = case.window // timedelta(microseconds=1)
    query = f"""
        select row, {case.statistic}(value) over (partition by key order by time range between
            to_microseconds({micros}) preceding and to_microseconds(1) preceding) as result
        from rows"""

    def call() -> dict[str, np.ndarray]:
        found, result = database.execute(query).fetchnumpy(), np.empty(case.rows)
        result[found["row"]] = np.ma.filled(found["result"], np.nan)
        return {"result": result}

    return checked(case, call)


def checked(case: Case, call: Call) -> Call:
    """Compares a peer's first answer with ours. That call only warms it up, and is not timed."""
    calls = itertools.count()

    def run() -> None:
        theirs = call()
        if next(calls) == 0:
            results = (np.asarray(each["result"]) for each in (theirs, ours(case)()))
            assert np.allclose(*results, rtol=1e-6, atol=1e-9, equal_nan=True), case

    return run


def use_state(method: str, rows: int, keys: int, events: int = 2**20) -> Call:
    """Calls of `rows` rows at random times, so that the events of an update are late."""
    random = np.random.default_rng(0)

    def batch(size: int) -> dict[str, tf.Tensor]:
        columns = {"key": random.integers(keys, size=size), "value": random.random(size)}
        columns["time"] = random.integers(2**40, size=size)
        return {name: tf.constant(column) for name, column in columns.items()}

    state = tfco.RollingState("key", "time", 2**38, STATISTICS)
    state.update(batch(events))
    batches = itertools.cycle([batch(rows) for _ in range(256)])
    call = getattr(state, method)
    traced = tf.function(lambda rows: call(rows)).get_concrete_function(next(batches))
    return lambda: traced(next(batches))


def state_cost(method: str, keys: int) -> str:
    seconds = [seconds_per_call(use_state(method, rows, keys)) for rows in (1, 1024)]
    return f"1 row {seconds[0] * 1e6:.0f} us, 1,024 rows {seconds[1] * 1e3:.2f} ms"


def seconds_per_call(call: Call) -> float:
    return min(timeit.repeat(call, number=20, repeat=5)) / 20


def run(bench: Bench) -> None:
    def compare(case: Case, threads: int = 1, goal: float | None = None) -> Any:
        peers = {"Polars": partial(with_polars, case), "DuckDB": partial(with_duckdb, case)}
        work = f"rolling {case}" + ", two threads" * (threads > 1)
        return bench.compare_with_fastest(
            work, partial(ours, case), peers, threads=threads, goal=goal, rounds=1
        )

    grid = itertools.product((1000, 100_000), (False, True), (10, 1000), STATISTICS)
    cases = [Case(name, keys, events, shuffled) for keys, shuffled, events, name in grid]
    bench.average("rolling, all 24 cases", [compare(case, goal=1) for case in cases], goal=1.5)
    for case in (Case("mean", 1000, 1000, False), Case("variance", 100_000, 10, True)):
        compare(case, threads=2)
    for method, keys in itertools.product(("update", "lookup"), (1, 100_000)):
        work = f"RollingState.{method} of 3 statistics, 2^20 events, keys: {keys:,}"
        bench.report(work, partial(state_cost, method, keys))
    usual = Case("mean", 1000, 100, True)
    larger = {
        "ten times the rows": partial(ours, usual._replace(rows=10 * ROWS)),
        "ten times the window": partial(ours, usual._replace(events=1000)),
    }
    bench.growth(f"rolling {usual}", partial(ours, usual), larger)
