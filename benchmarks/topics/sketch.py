"""The sketch's speed and accuracy at epsilon 0.01, beside KLL, np.quantile and Keras."""

import contextlib
import io
from collections.abc import Callable
from functools import partial

import datasketches
import keras
import numpy as np
import tensorflow as tf

import tf_custom_ops as tfco
from benchmarks import inputs
from benchmarks.harness import Bench, by_width

SIZE = 2**22
DECILES = np.arange(1, 10) / 10
KLL_K = 269  # The least k whose stated rank error is 0.01.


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


def _rank_error(ordered: np.ndarray, deciles: np.ndarray) -> float:
    below, through = (
        np.searchsorted(ordered, deciles, side) / len(ordered) for side in ("left", "right")
    )
    return max(0, *(below - DECILES), *(DECILES - through))


def timed(
    method: Callable[..., np.ndarray], size: int = SIZE, **options: int
) -> Callable[[], object]:
    return partial(method, inputs.lognormal(size), **options)


def accuracy(method: Callable[..., np.ndarray], size: int = SIZE, **options: int) -> str:
    values = inputs.lognormal(size)
    return f"largest rank error {_rank_error(np.sort(values), method(values, **options)):.5f}"


def a_billion_values() -> Callable[[], str]:
    """Streams each of 0 to 10^9 - 1 once, scrambled, so that a value is its own rank."""
    batches, batch_size = 10_000, 100_000
    rng = np.random.RandomState(0)
    offsets, coarse = rng.permutation(batches), rng.permutation(batch_size) * float(batches)
    percentiles = np.arange(1, 100) / 100
    by_sketch(coarse)  # TensorFlow's start-up is not the sketch's memory.

    def call() -> str:
        sketch = tfco.QuantileSketch(epsilon=0.01)
        for offset in offsets:
            sketch.update(coarse + offset)
        error = np.abs(sketch.quantiles(percentiles).numpy() / 1e9 - percentiles).max()
        return f"largest rank error {error:.5f}, {len(sketch.to_bytes()):,} bytes stored"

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
        layer, stock = (
            partial(timed, by, size, batch_size=batch_size) for by in (by_layer, by_keras)
        )
        bench.compare(work, layer, stock, peer="Discretization")
        for name, method in (("ours", by_layer), ("Keras", by_keras)):
            bench.report(f"{work}, {name}", partial(accuracy, method, size, batch_size=batch_size))

    for scale in (1, 10):
        bench.footprint(
            f"tfco.quantiles, {scale}x the values", partial(timed, by_quantiles, scale * SIZE)
        )
    bench.footprint("QuantileSketch, 10^9 values", a_billion_values)
