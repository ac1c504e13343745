"""What it costs to read a large frame, and Parquet files through each library."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

import tf_custom_ops as tfco
from benchmarks import frame_peers
from benchmarks.harness import Bench

ROWS = 10**7
KINDS = {
    "pandas": lambda table: table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    "Polars": lambda table: frame_peers.import_polars().from_arrow(table),
    "Arrow": lambda table: table,
}


OPENERS = {
    "an Arrow dataset": pyarrow.dataset.dataset,
    "a Polars LazyFrame": lambda files: frame_peers.import_polars().scan_parquet(files),
    "a DuckDB relation": lambda files: frame_peers.connect().read_parquet(files),
}
FILE_ROWS = 2**18


def write_files(folder: Path, count: int) -> list[str]:
    random, paths = np.random.default_rng(0), [str(folder / f"{n}.parquet") for n in range(count)]
    names = pa.array([f"shop {number}" for number in range(1000)])
    for path in paths:
        columns = {name: random.random(FILE_ROWS) for name in ("price", "unused")}
        shops = names.take(random.integers(len(names), size=FILE_ROWS))
        pyarrow.parquet.write_table(pa.table(columns | {"shop": shops}), path)
    return paths


def mean_of_files(opener: str, files: list[str]) -> Callable[[], object]:
    def call(files: list[str]) -> object:
        return tfco.aggregate(OPENERS[opener](files), "shop", price=tfco.data.Mean("price"))

    call(files[:1])  # Loading the libraries is not the cost of the files.
    return partial(call, files)


def deciles_of_a_frame(kind: str, rows: int) -> Callable[[], str]:
    """Floats, integers with nulls and times, beside text that is not used."""
    rng = np.random.RandomState(0)
    whole = rng.randint(10**6, size=rows)
    columns = {
        "float": rng.lognormal(size=rows),
        "integer": pa.array(whole, mask=whole % 10 == 0),
        "time": (whole * 10**9).astype("datetime64[ns]"),
        "text": pa.repeat("unused", rows),
    }
    frame = KINDS[kind](pa.table(columns))
    tfco.quantiles(frame[:1000], 0.5)  # TensorFlow's start-up is not the frame's cost.

    def call() -> str:
        used = tfco.quantiles(frame, np.arange(1, 10) / 10)
        return f"the columns hold {len(used) * 8 * rows / 2**20:.0f} MiB"

    return call


def run(bench: Bench) -> None:
    for kind in KINDS:
        bench.footprint(
            f"tfco.quantiles, 10^7 rows of {kind}", partial(deciles_of_a_frame, kind, ROWS)
        )
    with tempfile.TemporaryDirectory() as folder:
        files = write_files(Path(folder), 160)
        for opener in OPENERS:
            larger = {
                "ten times the files": partial(mean_of_files, opener, files),
                "forty times": partial(mean_of_files, opener, files * 4),
            }
            usual = partial(mean_of_files, opener, files[:16])
            bench.growth(f"mean by key of 16 Parquet files, as {opener}", usual, larger)
