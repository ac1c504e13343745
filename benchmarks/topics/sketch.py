"""The sketch's time, size and error at epsilon 0.01, beside KLL, t-digest, NumPy and Keras."""

import contextlib
import io
import statistics
import time
from collections.abc import Callable
from functools import partial

import datasketches
import keras
import numpy as np
import tensorflow as tf

import tf_custom_ops as tfco
from benchmarks import inputs, sketch_streams
from benchmarks.harness import Bench, by_width
from benchmarks.sketch_streams import KLL_K, MAX_COMPACT_BYTES, SIZE, rank_error

DECILES = np.arange(1, 10) / 10
PERCENTILES = np.arange(1, 100) / 100


def by_quantiles(values: np.ndarray) -> np.ndarray:
    return tfco.quantiles(values, DECILES, epsilon=0.01).numpy()


def by_sketch(values: np.ndarray) -> np.ndarray:
    sketch = tfco.QuantileSketch(epsilon=0.01)
    sketch.update(values)
    return sketch.quantiles(DECILES).numpy()


def by_kll(values: np.ndarray) -> np.ndarray:
    sketch = datasketches.kll_floats_sketch(KLL_K)
    sketch.update(values)
    return np.array(sketch.get_quantiles(list(DECILES)))


def by_numpy(values: np.ndarray) -> np.ndarray:
    return np.quantile(values, DECILES, method="inverted_cdf")


def by_layer(values: np.ndarray, batch_size: int) -> np.ndarray:
    layer = tfco.layers.QuantileDiscretization(num_bins=10, epsilon=0.01)
    layer.adapt(_batches(values, batch_size), verbose=False)
    return layer.bin_boundaries[0]


def by_keras(values: np.ndarray, batch_size: int) -> np.ndarray:
    layer = keras.layers.Discretization(num_bins=10, epsilon=0.01)
    with contextlib.redirect_stdout(io.StringIO()):  # Its progress bar has no switch.
        layer.adapt(_batches(values, batch_size))
    return np.array(layer.bin_boundaries)


def _batches(values: np.ndarray, batch_size: int) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(values.reshape(-1, batch_size, 1))


def by_one_graph(values: np.ndarray, batch_size: int) -> np.ndarray:
    """The same pass as one call of TensorFlow, which Ctrl-C cannot interrupt."""
    sketch = tfco.QuantileSketch(epsilon=0.01, dtype="float32")
    _batches(values, batch_size).reduce(0, lambda unused, batch: (sketch.update(batch), unused)[1])
    return sketch.quantiles(DECILES).numpy()


def by_pass(values: np.ndarray, batch_size: int) -> np.ndarray:
    return tfco.quantiles(_batches(values, batch_size), DECILES).numpy()


def timed(
    method: Callable[..., np.ndarray], size: int = SIZE, **options: int
) -> Callable[[], object]:
    return partial(method, inputs.lognormal(size), **options)


def accuracy(method: Callable[..., np.ndarray], size: int = SIZE, **options: int) -> str:
    values = inputs.lognormal(size)
    return f"largest rank error {rank_error(values, DECILES, method(values, **options)):.5f}"


def time_size_and_error(stream_name: str, sketch_name: str) -> str:
    """The time is the median of three runs, to feed the sketch and ask for its percentiles."""
    stream, kind = sketch_streams.STREAMS[stream_name](), sketch_streams.SKETCHES[sketch_name]
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        sketch = stream.feed(kind)
        found = sketch.quantiles(PERCENTILES)
        seconds.append(time.perf_counter() - start)
    error = rank_error(stream.values, PERCENTILES, found, stream.weights)
    size = _size_and_error(sketch.stored_size(), error, kind is sketch_streams.Compacted)
    return f"{statistics.median(seconds) * 1e3:7.1f} ms {size}"


def _size_and_error(size: int, error: float, is_compacted: bool) -> str:
    is_missed = is_compacted and size > MAX_COMPACT_BYTES
    verdict = f"  goal {MAX_COMPACT_BYTES:,} bytes, MISSED" if is_missed else ""
    return f"{size:9,} bytes, largest rank error {error:.5f}{verdict}"


def a_billion_values() -> Callable[[], str]:
    """Streams each of 0 to 10^9 - 1 once, scrambled and as float32, so that a value is its rank."""
    batches, batch_size = 10_000, 100_000
    rng = np.random.RandomState(0)
    offsets = rng.permutation(batches).astype(np.float32)
    coarse = (rng.permutation(batch_size) * batches).astype(np.float32)
    by_sketch(coarse)  # TensorFlow's start-up is not the sketch's memory.

    def describe(sketch: tfco.QuantileSketch, is_compacted: bool) -> str:
        error = np.abs(sketch.quantiles(PERCENTILES).numpy() / 1e9 - PERCENTILES).max()
        return _size_and_error(len(sketch.to_bytes()), error, is_compacted)

    def call() -> str:
        sketch = tfco.QuantileSketch(epsilon=0.01, dtype="float32")
        for offset in offsets:
            sketch.update(coarse + offset)
        before = describe(sketch, False)
        sketch.compact()
        return f"{before}; compacted {describe(sketch, True)}"

    return call


def run(bench: Bench) -> None:
    ours, kll = partial(timed, by_quantiles), partial(timed, by_kll)
    bench.compare("tfco.quantiles, 2^22 float32", ours, kll, peer="KLL", goal=by_width(3, avx512=5))
    bench.compare(
        "tfco.quantiles, 2^22 float32", ours, partial(timed, by_numpy), peer="np.quantile"
    )
    bench.compare(
        "QuantileSketch of float64, 2^22 float32",
        partial(timed, by_sketch),
        kll,
        peer="KLL",
        goal=2,
    )
    methods = {"tfco.quantiles": by_quantiles, "KLL": by_kll, "np.quantile": by_numpy}
    for name, method in methods.items():
        bench.report(f"Deciles of 2^22 values, {name}", partial(accuracy, method))

    ours, in_graph = (partial(timed, by, 100_000, batch_size=32) for by in (by_pass, by_one_graph))
    work = "tfco.quantiles, 100,000 values in batches of 32"
    bench.compare(work, ours, in_graph, peer="Dataset.reduce", goal=0.67)

    for size, batch_size in ((100_000, 32), (SIZE, 4096)):
        work = f"adapt, {size:,} values in batches of {batch_size:,}"
        layer, built_in = (
            partial(timed, by, size, batch_size=batch_size) for by in (by_layer, by_keras)
        )
        bench.compare(work, layer, built_in, peer="Discretization")
        for name, method in (("ours", by_layer), ("Keras", by_keras)):
            bench.report(f"{work}, {name}", partial(accuracy, method, size, batch_size=batch_size))

    for stream in sketch_streams.STREAMS:
        for name, kind in sketch_streams.SKETCHES.items():
            if stream != "weighted" or issubclass(kind, sketch_streams.Ours):  # Peers take none.
                work = f"Size, 2^22 float32, {stream}: {name}"
                bench.report(work, partial(time_size_and_error, stream, name))

    larger = {"10x the values": partial(timed, by_quantiles, 10 * SIZE)}
    bench.growth("tfco.quantiles, 2^22 float32", partial(timed, by_quantiles), larger)
    bench.footprint("QuantileSketch, 10^9 float32", a_billion_values)
