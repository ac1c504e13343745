"""The ten group-by questions of db-benchmark, on data of our own making in its shape.

We start from a Polars frame, and the peers from their own tables. All sides sort by key, and our
answer is compared with each peer's before anything is timed.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import tf_custom_ops as tfco
from benchmarks import frame_peers
from benchmarks.harness import Bench
from tf_custom_ops.data import Correlation, Count, List, Max, Mean, Min, Quantiles, Sum, Variance

Call = Callable[[], Any]

ROWS, FEW = 2**22, 100
MANY = ROWS // FEW
v1, v2, v3 = map(pl.col, ("v1", "v2", "v3"))


class Question(NamedTuple):
    """`then` makes the answer from our statistics, if they are not the answer yet."""

    by: list[str]
    ours: dict[str, Any]
    polars: list[pl.Expr]
    sql: str
    then: list[pl.Expr] | None = None
    tolerance: float = 1e-9


QUESTIONS = {
    "sum by id1": Question(["id1"], {"v1": Sum("v1")}, [v1.sum()], "sum(v1)"),
    "sum by id1, id2": Question(["id1", "id2"], {"v1": Sum("v1")}, [v1.sum()], "sum(v1)"),
    "sum and mean by id3": Question(
        ["id3"], {"v1": Sum("v1"), "v3": Mean("v3")}, [v1.sum(), v3.mean()], "sum(v1), avg(v3)"
    ),
    "three means by id4": Question(
        ["id4"],
        {name: Mean(name) for name in ("v1", "v2", "v3")},
        [v1.mean(), v2.mean(), v3.mean()],
        "avg(v1), avg(v2), avg(v3)",
    ),
    "three sums by id6": Question(
        ["id6"],
        {name: Sum(name) for name in ("v1", "v2", "v3")},
        [v1.sum(), v2.sum(), v3.sum()],
        "sum(v1), sum(v2), sum(v3)",
    ),
    "median and deviation by id4, id5": Question(
        ["id4", "id5"],
        {"v3": Quantiles("v3", 0.5, interpolate=True), "variance": Variance("v3")},
        [v3.median(), v3.std().alias("deviation")],
        "median(v3), stddev(v3)",
        [v3, pl.col("variance").sqrt()],
    ),
    "range by id3": Question(
        ["id3"],
        {"v1": Max("v1"), "v2": Min("v2")},
        [v1.max() - v2.min()],
        "max(v1) - min(v2)",
        [v1 - v2],
    ),
    "two largest by id6": Question(
        ["id6"], {"v3": List("v3", order_by="v3", last=2)}, [v3.top_k(2)], "max(v3, 2)"
    ),
    "squared correlation by id2, id4": Question(
        ["id2", "id4"],
        {"r": Correlation("v1", "v2")},
        [pl.corr("v1", "v2") ** 2],
        "pow(corr(v1, v2), 2)",
        [pl.col("r") ** 2],
    ),
    "sum and count by six keys": Question(
        [f"id{number}" for number in range(1, 7)],
        {"v3": Sum("v3"), "rows": Count()},
        [v3.sum(), pl.len()],
        "sum(v3), count(*)",
    ),
}
# Its groups of 42,000 rows go to a sketch. v3 is uniform, so a rank error of 0.01 is 2% of 50.
SKETCHED = "median by id4"
ALL = QUESTIONS | {
    SKETCHED: Question(
        ["id4"],
        {"v3": Quantiles("v3", 0.5, interpolate=True)},
        [v3.median()],
        "median(v3)",
        None,
        0.02,
    )
}


@functools.cache
def make_frame() -> pl.DataFrame:
    random = np.random.default_rng(0)

    def text(pattern: str, count: int) -> pl.Series:
        names = pl.Series([pattern % (number + 1) for number in range(count)])
        return names.gather(random.integers(count, size=ROWS))

    def integers(count: int) -> np.ndarray:
        return random.integers(1, count + 1, size=ROWS, dtype=np.int32)

    keys = {"id1": text("id%03d", FEW), "id2": text("id%03d", FEW), "id3": text("id%010d", MANY)}
    keys |= {"id4": integers(FEW), "id5": integers(FEW), "id6": integers(MANY)}
    values = {"v1": integers(5), "v2": integers(15), "v3": (100 * random.random(ROWS)).round(6)}
    return frame_peers.import_polars().DataFrame(keys | values)


@functools.cache
def make_database() -> Any:
    return frame_peers.database_of(make_frame().to_arrow())


@functools.cache
def make_pandas_frame() -> Any:
    return make_frame().to_pandas()


def ask_us(name: str, from_pandas: bool = False) -> Call:
    question, frame = ALL[name], make_pandas_frame() if from_pandas else make_frame()

    def call() -> pl.DataFrame:
        groups = tfco.aggregate(frame, question.by, **question.ours)
        if question.then is None:
            return groups
        return pl.DataFrame(groups).select(*question.by, *question.then)

    if from_pandas:
        _check(name, pl.DataFrame(call()))
    return call


def ask_polars(name: str) -> Call:
    question = ALL[name]
    query = make_frame().lazy().group_by(question.by).agg(question.polars).sort(question.by)
    _check(name, query.collect())
    return frame_peers.with_faster_engine(query)


def ask_duckdb(name: str) -> Call:
    question, keys = ALL[name], ", ".join(ALL[name].by)
    query = f"select {keys}, {question.sql} from rows group by {keys} order by {keys}"

    def call() -> Any:
        return make_database().sql(query).to_arrow_table()

    _check(name, pl.DataFrame(call()))
    return call


def _check(name: str, theirs: pl.DataFrame) -> None:
    question, ours = ALL[name], ask_us(name)()
    assert ours.select(question.by).equals(theirs.select(question.by)), name
    numbers = [
        [
            np.sort(each.to_list(), axis=1) if each.dtype == pl.List else each.cast(pl.Float64)
            for each in answer.drop(question.by)
        ]
        for answer in (ours, theirs)
    ]
    np.testing.assert_allclose(*numbers, question.tolerance, 1e-12, err_msg=name)


def run(bench: Bench) -> None:
    def compare(name: str, frame: str, threads: int = 1, goal: float | None = None) -> Any:
        ours = partial(ask_us, name, frame == "pandas")
        peers = {"DuckDB": partial(ask_duckdb, name), "Polars": partial(ask_polars, name)}
        rounds = 3 if "six keys" in name else 7  # Its rounds take seconds.
        work = f"From {frame}: {name}"
        return bench.compare_with_fastest(
            work, ours, peers, threads=threads, goal=goal, rounds=rounds
        )

    for frame, threads, goal, least in (
        ("Polars", 1, 1.2, 0.7),
        ("Polars", 2, 1.0, 0.6),
        ("pandas", 1, None, None),
    ):
        rows = [compare(name, frame, threads, least) for name in QUESTIONS]
        bench.average(f"From {frame}: the geometric mean of the ten questions", rows, goal=goal)
    compare(SKETCHED, "Polars")
