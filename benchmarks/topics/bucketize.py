"""BoostedTreesBucketize beside 2.8.4, and tfco.bucketize beside what TensorFlow offers today."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks import inputs, tiny
from benchmarks.harness import Bench


def _boundaries(values: np.ndarray, count: int) -> np.ndarray:
    return np.quantile(values, np.linspace(0, 1, count)).astype(values.dtype)


def raw_op(num_boundaries: int, kind: str = "lognormal", **size: int) -> Callable[[], object]:
    features = inputs.features(kind, **size)
    samples = features if features.shape[1] >= 1000 else [inputs.lognormal(5000)] * len(features)
    values = [tf.constant(feature) for feature in features]
    boundaries = [tf.constant(_boundaries(sample, num_boundaries)) for sample in samples]
    return lambda: tf.raw_ops.BoostedTreesBucketize(
        float_values=values, bucket_boundaries=boundaries
    )


def clustered(start: float) -> Callable[[], object]:
    """From the share `start` of each feature on, values lie in four clusters of boundaries."""
    features = inputs.features("lognormal")
    clusters = np.outer([0.5, 1, 2, 4], 1 + np.arange(4) * 1e-6).astype(np.float32)
    cuts = [np.sort(np.append(_boundaries(feature, 240), clusters)) for feature in features]
    late = features[:, int(start * inputs.ROWS) :]
    late[:] = np.random.RandomState(1).choice(clusters.ravel(), late.shape)
    values, boundaries = ([tf.constant(each) for each in lists] for lists in (features, cuts))
    return lambda: tf.raw_ops.BoostedTreesBucketize(
        float_values=values, bucket_boundaries=boundaries
    )


def plain_copy() -> Callable[[], object]:
    values = [tf.constant(feature) for feature in inputs.features("lognormal")]
    return lambda: [tf.raw_ops.DeepCopy(x=feature) for feature in values]


def searchsorted(dtype: str, *, ours: bool) -> Callable[[], object]:
    import tf_custom_ops as tfco

    array = (inputs.lognormal(4 * inputs.ROWS) * 1e6).astype(dtype)
    values, boundaries = tf.constant(array), tf.constant(_boundaries(array, 256))
    if ours:
        return lambda: tfco.bucketize(values, boundaries)
    return lambda: tf.searchsorted(boundaries, values, side="right")


def in_function(*, ours: bool) -> Callable[[], object]:
    """A graph that may be exported searches with TensorFlow's own ops."""
    import tf_custom_ops as tfco

    array = inputs.lognormal(4 * inputs.ROWS)
    values, boundaries = tf.constant(array), _boundaries(array, 256)
    if ours:
        return partial(tf.function(lambda x: tfco.bucketize(x, boundaries)), values)
    return partial(tf.function(lambda x: tf.searchsorted(boundaries, x, side="right")), values)


def run(bench: Bench) -> None:
    inputs.export_flights()
    goals = {16: 25, 256: 65, 4096: 50}
    for count, goal in goals.items():
        bench.compare(f"Bucketize, {count:,} boundaries", partial(raw_op, count), goal=goal)
    bench.compare("Bucketize, 256 boundaries", partial(raw_op, 256), threads=2, goal=12)
    for count in goals:
        work = f"Bucketize, {count:,} boundaries, beside the floor"
        bench.compare(work, partial(raw_op, count), plain_copy, peer="a plain copy")

    one_feature = partial(raw_op, 256, count=1, rows=4 * inputs.ROWS)
    bench.compare("Bucketize, one long feature", one_feature, threads=2, goal=1)
    for kind in ("sorted", "ties", "flights"):
        bench.compare(f"Bucketize, {kind}", partial(raw_op, 256, kind), goal=1)
    for kind, start in {"clustered": 0, "clustered from the middle on": 0.5}.items():
        bench.compare(f"Bucketize, {kind}", partial(clustered, start), goal=1)
    narrow = partial(raw_op, 256, count=1000, rows=128)
    bench.compare("Bucketize, 1,000 features of 128 rows", narrow, goal=1)
    for rows in (1, 32):
        tiny.compare(bench, f"Bucketize, batch of {rows}", partial(raw_op, 256, rows=rows))
    tiny.compare_dispatch(bench)
    for dtype in ("float32", "float64", "int64"):
        ours, peer = (partial(searchsorted, dtype, ours=side) for side in (True, False))
        work = f"tfco.bucketize, {dtype}, 256 boundaries"
        bench.compare(work, ours, peer, peer="tf.searchsorted", goal=4)
    ours, peer = (partial(in_function, ours=side) for side in (True, False))
    bench.compare("tfco.bucketize in a tf.function", ours, peer, peer="tf.searchsorted")

    usual, larger = (partial(raw_op, 256, rows=scale * inputs.ROWS) for scale in (1, 10))
    bench.growth("Bucketize, 256 boundaries", usual, {"ten times the rows": larger})
