"""aggregate beside DuckDB and Polars."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import tf_custom_ops as tfco
from benchmarks import frame_peers
from benchmarks.harness import Bench
from benchmarks.worker import Job
from examples import flights

Call = Callable[[], object]
Columns = dict[str, np.ndarray]

ROWS = 2**22
BATCH = 16_384


def make_columns(rows: int, groups: int, keys: str = "scattered") -> Columns:
    """`rows` lognormal float32 values in random order, spread evenly over `groups` keys.

    With skewed keys, the nth has a share of about 1 / n.
    """
    random = np.random.default_rng(0)
    distinct = {
        "dense": lambda: np.arange(groups),
        "short": lambda: np.array([f"k{i}" for i in range(groups)], object),
        "long": lambda: np.array([f"customer/{i:012}" for i in range(groups)], object),
    }.get(keys, lambda: random.integers(2**62, size=groups))()
    if keys == "skewed":
        picks = (groups ** random.random(rows)).astype(np.int64)
    else:
        picks = random.permutation(rows) % groups
    return {"key": distinct[picks], "value": random.lognormal(size=rows).astype(np.float32)}


def flight_columns() -> Columns:
    columns = flights.read_columns(numbers=["month", "dep_delay"], texts=["carrier"])
    return {
        "key": columns["carrier"].astype(object),
        "month": columns["month"].astype(np.int64),
        "value": columns["dep_delay"],
    }


def collect(groups: tf.data.Dataset) -> Call:
    """One whole pass, from making the iterator to holding the results as arrays."""
    batches = groups.batch(BATCH)
    return lambda: list(batches.as_numpy_iterator())


STATISTICS = {
    "mean": tfco.data.Mean("value"),
    "variance": tfco.data.Variance("value"),
    "median": tfco.data.Quantiles("value", 0.5),
    "distinct": tfco.data.CountDistinct("value"),
    "list": tfco.data.List("value"),
}


def keys_of(columns: Columns) -> list[str]:
    return [name for name in columns if name != "value"]


def cached_batches(columns: Columns) -> tf.data.Dataset:
    """Cached, so that all sides start from columns in memory."""
    batches = tf.data.Dataset.from_tensors(columns).rebatch(BATCH).cache()
    batches.reduce(0, lambda count, _: count)
    return batches


def aggregate(source: Callable[[], Columns], statistic: str = "mean") -> Call:
    columns = source()
    batches, by = cached_batches(columns), keys_of(columns)
    return lambda: tfco.aggregate(batches, by, result=STATISTICS[statistic])


def aggregate_frame(source: Callable[[], Columns], statistic: str = "mean") -> Call:
    import pandas as pd

    columns = source()
    frame, by = pd.DataFrame(columns), keys_of(columns)
    return lambda: tfco.aggregate(frame, by, result=STATISTICS[statistic])


def aggregate_dataset(source: Callable[[], Columns], statistic: str = "mean") -> Call:
    columns = source()
    transform = tfco.data.aggregate(keys_of(columns), result=STATISTICS[statistic])
    return collect(cached_batches(columns).apply(transform))


def with_pandas(source: Callable[[], Columns], statistic: str = "mean") -> Call:
    import pandas as pd

    columns = source()
    frame, by = pd.DataFrame(columns), keys_of(columns)
    return lambda: frame.groupby(by)["value"].agg(statistic)


def with_polars(source: Callable[[], Columns], statistic: str = "mean") -> Call:
    pl = frame_peers.import_polars()
    columns = source()
    method = {"variance": "var", "distinct": "n_unique"}.get(statistic, statistic)
    groups = pl.LazyFrame(columns).group_by(keys_of(columns))
    query = groups.agg(getattr(pl.col("value"), method)()).sort(keys_of(columns))
    return frame_peers.with_faster_engine(query)


def with_duckdb(source: Callable[[], Columns], statistic: str = "mean") -> Call:
    import pyarrow as pa

    columns = source()
    database = frame_peers.database_of(pa.table(columns))
    result = "count(distinct value)" if statistic == "distinct" else f"{statistic}(value)"
    keys = ", ".join(keys_of(columns))
    query = f"select {keys}, {result} from rows group by {keys} order by {keys}"
    return lambda: database.execute(query).fetchnumpy()


def run(bench: Bench) -> None:
    compare_aggregates(bench)
    show_growth(bench)


def compare_aggregates(bench: Bench) -> None:
    def beside_peers(
        work: str, *arguments: Any, threads: int = 1, goal: float | None = None
    ) -> None:
        ours = partial(aggregate, *arguments)
        peers = {
            "DuckDB": partial(with_duckdb, *arguments),
            "Polars": partial(with_polars, *arguments),
        }
        bench.compare_with_fastest(
            f"aggregate of a dataset, {work}", ours, peers, threads=threads, goal=goal
        )

    thousand, million = partial(make_columns, ROWS, 1000), partial(make_columns, ROWS, 10**6)
    for threads, goal in ((1, 1.2), (2, 1.0)):
        with_goal = partial(beside_peers, threads=threads, goal=goal)
        with_goal("mean by 1,000 keys", thousand)
        with_goal("mean by 10^6 keys", million)
        with_goal("mean by 1,000 strings", partial(thousand, "short"))
        with_goal("median by 1,000 keys", thousand, "median")
        with_goal("median by 10^5 keys", partial(make_columns, ROWS, 10**5), "median")
    beside_peers("mean by 1,000 long strings", partial(thousand, "long"))
    beside_peers("mean by 10^6 skewed keys", partial(million, "skewed"))
    beside_peers("variance by 1,000 keys", thousand, "variance")
    beside_peers("distinct values by 1,000 keys", thousand, "distinct")

    for work, ours, source in (
        ("aggregate of a pandas frame, mean by 1,000 keys", aggregate_frame, thousand),
        (
            "aggregate of a pandas frame, flights by carrier and month",
            aggregate_frame,
            flight_columns,
        ),
        ("data.aggregate, mean by 1,000 keys", aggregate_dataset, thousand),
        ("data.aggregate, mean by 10^6 keys", aggregate_dataset, million),
    ):
        bench.compare(work, partial(ours, source), partial(with_pandas, source), peer="pandas")


def show_growth(bench: Bench) -> None:
    def job(statistic: str, rows: int, groups: int, keys: str = "scattered") -> Job:
        return partial(aggregate, partial(make_columns, rows, groups, keys), statistic)

    for statistic, keys in (("mean", "scattered"), ("median", "scattered"), ("median", "skewed")):
        larger = {
            "ten times the rows": job(statistic, 10 * ROWS, 10**5, keys),
            "ten times the keys": job(statistic, ROWS, 10**6, keys),
        }
        bench.growth(f"{statistic} by 10^5 {keys} keys", job(statistic, ROWS, 10**5, keys), larger)
    bench.growth(
        "list, one key", job("list", ROWS, 1), {"ten times the rows": job("list", 10 * ROWS, 1)}
    )
