"""Streams of float32, and the sketches whose sizes are compared on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import datasketches
import numpy as np

import tf_custom_ops as tfco
from benchmarks import inputs

SIZE = 2**22
KLL_K = 269  # The least k whose stated rank error is 0.01.
MAX_COMPACT_BYTES = 10_000


class Sketch:
    """Gives the sketches of DataSketches, which take no weights, and ours the same methods."""

    sketch: Any

    def update(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.sketch.update(values)

    def merge(self, other: Sketch) -> None:
        self.sketch.merge(other.sketch)

    def quantiles(self, fractions: np.ndarray) -> np.ndarray:
        return np.array([self.sketch.get_quantile(fraction) for fraction in fractions])

    def stored_size(self) -> int:
        return len(self.sketch.serialize())


class Kll(Sketch):
    def __init__(self) -> None:
        self.sketch = datasketches.kll_floats_sketch(KLL_K)


class TDigest(Sketch):
    """With the default size. It states no bound on its error."""

    def __init__(self) -> None:
        self.sketch = datasketches.tdigest_float()


class Ours(Sketch):
    def __init__(self) -> None:
        self.sketch = tfco.QuantileSketch(epsilon=0.01, dtype="float32")

    def update(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.sketch.update(values, weights)

    def quantiles(self, fractions: np.ndarray) -> np.ndarray:
        return self.sketch.quantiles(fractions).numpy()

    def stored_size(self) -> int:
        return len(self.sketch.to_bytes())


class Compacted(Ours):
    """Compacts after every step."""

    def update(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        super().update(values, weights)
        self.sketch.compact()

    def merge(self, other: Sketch) -> None:
        super().merge(other)
        self.sketch.compact()


class Stream(NamedTuple):
    """Values that come in equal parts: to one sketch, or each to its own, merged in pairs."""

    values: np.ndarray
    weights: np.ndarray | None = None
    parts: int = 1
    is_merged: bool = False

    def feed(self, kind: type[Sketch]) -> Sketch:
        sketches = [kind() for _ in range(self.parts if self.is_merged else 1)]
        for index in range(self.parts):
            rows = slice(index * SIZE // self.parts, (index + 1) * SIZE // self.parts)
            weights = None if self.weights is None else self.weights[rows]
            sketches[index % len(sketches)].update(self.values[rows], weights)
        while len(sketches) > 1:
            for first, second in zip(sketches[::2], sketches[1::2], strict=True):
                first.merge(second)
            sketches = sketches[::2]
        return sketches[0]


def _normal(mean: np.ndarray | float, deviation: np.ndarray | float) -> np.ndarray:
    return np.random.RandomState(0).normal(mean, deviation, SIZE).astype(np.float32)


def _drifting() -> np.ndarray:
    return _normal(np.linspace(0, 20, SIZE), 1)


STREAMS: dict[str, Callable[[], Stream]] = {
    "random": lambda: Stream(inputs.lognormal(SIZE)),
    "sorted": lambda: Stream(np.sort(inputs.lognormal(SIZE))),
    "drifting": lambda: Stream(_drifting()),
    "narrowing": lambda: Stream(_normal(0, np.logspace(0, -6, SIZE))),
    "weighted": lambda: Stream(inputs.lognormal(SIZE), np.random.RandomState(1).pareto(1.5, SIZE)),
    "1,024 random rounds": lambda: Stream(inputs.lognormal(SIZE), parts=1024),
    "1,024 drifting rounds": lambda: Stream(_drifting(), parts=1024),
    "1,024 shards merged": lambda: Stream(inputs.lognormal(SIZE), parts=1024, is_merged=True),
}
SKETCHES: dict[str, type[Sketch]] = {
    "ours": Ours,
    "ours, compacted": Compacted,
    "KLL": Kll,
    "t-digest": TDigest,
}


def rank_error(
    values: np.ndarray,
    fractions: np.ndarray,
    quantiles: np.ndarray,
    weights: np.ndarray | None = None,
) -> float:
    """The farthest that a fraction lies from the true ranks of its quantile."""
    order = np.argsort(values)
    ranks = np.append(0, np.cumsum(np.ones(len(values)) if weights is None else weights[order]))
    below, through = (
        ranks[np.searchsorted(values[order], quantiles, side)] / ranks[-1]
        for side in ("left", "right")
    )
    return max(0, *(below - fractions), *(fractions - through))
