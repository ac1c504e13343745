"""Polars and DuckDB, on as many threads as the worker has."""

import os
import timeit
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any


def import_polars() -> ModuleType:
    import polars

    assert polars.thread_pool_size() == int(os.environ["OMP_NUM_THREADS"])
    return polars


def with_faster_engine(query: Any) -> Callable[[], object]:
    calls = [partial(query.collect, engine=engine) for engine in ("in-memory", "streaming")]
    return min(calls, key=lambda call: min(timeit.repeat(call, number=1, repeat=2)))


def connect() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": os.environ["OMP_NUM_THREADS"]})


def database_of(arrow_table: Any) -> Any:
    """Returns a connection that has a table of its own called `rows`."""
    database = connect()
    database.from_arrow(arrow_table).create("rows")
    return database
