"""BoostedTreesMakeQuantileSummaries and the stream ops beside 2.8.4, at epsilon 0.01."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks import inputs, tiny
from benchmarks.harness import Bench, by_width

WEIGHTINGS = {"one weight": False, "a weight per row": True}


def make(per_row: bool, kind: str = "lognormal", **size: int) -> Callable[[], list[tf.Tensor]]:
    features = inputs.features(kind, **size)
    weights = np.random.RandomState(1).uniform(0.5, 2, features.shape[1]) if per_row else [1]
    return partial(
        tf.raw_ops.BoostedTreesMakeQuantileSummaries,
        float_values=[tf.constant(feature) for feature in features],
        example_weights=tf.constant(weights, tf.float32),
        epsilon=tf.constant(0.01),
    )


def add_and_flush() -> Callable[[], object]:
    summaries = make(False)()
    handle = tf.raw_ops.BoostedTreesQuantileStreamResourceHandleOp(shared_name="benchmark")
    on = {"quantile_stream_resource_handle": handle}
    tf.raw_ops.BoostedTreesCreateQuantileStreamResource(**on, epsilon=0.01, num_streams=4)

    def call() -> None:
        for _ in range(32):
            tf.raw_ops.BoostedTreesQuantileStreamResourceAddSummaries(**on, summaries=summaries)
        tf.raw_ops.BoostedTreesQuantileStreamResourceFlush(**on, num_buckets=256)

    return call


def run(bench: Bench) -> None:
    inputs.export_flights()
    goals = by_width(4, avx512=9), by_width(3, avx512=6)
    for (name, per_row), goal in zip(WEIGHTINGS.items(), goals, strict=True):
        bench.compare(f"MakeQuantileSummaries, {name}", partial(make, per_row), goal=goal)
        bench.compare(f"MakeQuantileSummaries, {name}", partial(make, per_row), threads=2, goal=3.5)
    for name, per_row in WEIGHTINGS.items():
        for kind in ("sorted", "ties", "flights"):
            bench.compare(f"Summaries, {kind}, {name}", partial(make, per_row, kind), goal=1)
        narrow = partial(make, per_row, count=1000, rows=128)
        bench.compare(f"Summaries, 1,000 features of 128 rows, {name}", narrow, goal=1)
    for rows in (1, 32):
        tiny.compare(bench, f"Summaries, batch of {rows}", partial(make, True, rows=rows))
    bench.compare("AddSummaries 32 times, then Flush", add_and_flush, goal=1)
    usual, larger = (partial(make, True, rows=scale * inputs.ROWS) for scale in (1, 10))
    bench.growth("Summaries, a weight per row", usual, {"ten times the rows": larger})
