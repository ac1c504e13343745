"""What it costs to read a large frame: time, and memory beside the size of the columns used."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import tf_custom_ops as tfco
from benchmarks.harness import Bench

ROWS = 10**7
KINDS = {
    "pandas": lambda table: table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    "Polars": pl.from_arrow,
    "Arrow": lambda table: table,
}


def deciles_of_a_frame(kind: str, rows: int) -> Callable[[], str]:
    """Floats, integers with gaps and times, beside text that is not used."""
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
