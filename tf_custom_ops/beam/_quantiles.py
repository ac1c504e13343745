"""Quantiles of a PCollection, overall or for each key."""

from collections.abc import Iterable

import apache_beam as beam
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, DTypeLike

from tf_custom_ops._base import Untyped, check_epsilon
from tf_custom_ops._quantiles import (
    QuantileSketch,
    check_dtype,
    check_fractions,
    compact_unless_exact,
)

# An op call costs as much as appending hundreds of numbers to a list.
_MAX_PENDING = 4096


class _Accumulator:
    """A sketch, made on first use, and a buffer of single numbers. Stored pickles name it."""

    def __init__(self) -> None:
        self.sketch: QuantileSketch | None = None
        self.values: list[float] = []
        self.weights: list[float] = []


class QuantilesCombineFn(beam.CombineFn):
    """Combines elements into the list of their quantiles, with the bound of `QuantileSketch`.

    An element is a number or an array of them; arrays are much faster. NaN is skipped. Without any
    weight, the quantiles are NaN, or None for int64.

    Args:
      fractions: Numbers in [0, 1].
      epsilon: The largest rank error, as a fraction of the total weight.
      weighted: Whether elements are (values, weights) pairs.
      dtype: float32, float64 or int64.

    >>> import apache_beam as beam
    >>> from tf_custom_ops.beam import QuantilesCombineFn
    >>> [[4, 1], 3, 2] | beam.CombineGlobally(QuantilesCombineFn([0.5, 1]))
    [[2.0, 4.0]]
    """

    def __init__(
        self,
        fractions: ArrayLike,
        epsilon: float = 0.01,
        *,
        weighted: bool = False,
        dtype: tf.DType | DTypeLike = "float64",
    ) -> None:
        super().__init__()
        self._fractions = check_fractions(fractions)
        self._epsilon = check_epsilon(epsilon)
        self._weighted = weighted
        self._dtype = check_dtype(dtype).name

    def create_accumulator(self) -> _Accumulator:
        return _Accumulator()

    def add_input(self, accumulator: _Accumulator, element: Untyped) -> _Accumulator:
        is_pair = isinstance(element, tuple | list) and len(element) == 2
        if self._weighted and not is_pair:
            raise TypeError(
                f"with weighted=True, elements are (values, weights), got {element!r:.80}"
            )
        if not self._weighted and is_pair and isinstance(element, tuple):
            raise TypeError(f"the pair {element!r:.80} needs weighted=True, or to be a list")
        values, weights = element if self._weighted else (element, None)
        if np.isscalar(values):
            self._buffer(accumulator, [values], [weights] if self._weighted else [])
        else:
            self._flush(accumulator).update(values, weights)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[_Accumulator]) -> _Accumulator:
        merged = _Accumulator()
        for accumulator in accumulators:
            self._buffer(merged, accumulator.values, accumulator.weights)
            if accumulator.sketch is not None:
                self._flush(merged).merge(accumulator.sketch)
        return merged

    def compact(self, accumulator: _Accumulator) -> _Accumulator:
        """Beam calls this before it sends the accumulator to another worker."""
        if accumulator.sketch is not None:
            compact_unless_exact(self._flush(accumulator))
        return accumulator

    def extract_output(self, accumulator: _Accumulator) -> Untyped:
        sketch = self._flush(accumulator)
        if self._dtype == "int64" and not sketch.total_weight():
            return np.full(self._fractions.shape, None).tolist()
        return sketch.quantiles(self._fractions).numpy().tolist()

    def _buffer(
        self, accumulator: _Accumulator, values: list[Untyped], weights: list[Untyped]
    ) -> None:
        accumulator.values += values
        accumulator.weights += weights
        if len(accumulator.values) >= _MAX_PENDING:
            self._flush(accumulator)

    def _flush(self, accumulator: _Accumulator) -> QuantileSketch:
        if accumulator.sketch is None:
            accumulator.sketch = QuantileSketch(self._epsilon, dtype=self._dtype)
        if accumulator.values:
            accumulator.sketch.update(accumulator.values, accumulator.weights or None)
            accumulator.values, accumulator.weights = [], []
        return accumulator.sketch


class _QuantilesTransform(beam.PTransform):
    def __init__(
        self,
        fractions: ArrayLike,
        epsilon: float = 0.01,
        *,
        weighted: bool = False,
        dtype: tf.DType | DTypeLike = "float64",
    ) -> None:
        super().__init__()
        self._combine_fn = QuantilesCombineFn(fractions, epsilon, weighted=weighted, dtype=dtype)


class QuantilesGlobally(_QuantilesTransform):
    """Gives one list of quantiles for each window. Arguments as for `QuantilesCombineFn`.

    >>> from tf_custom_ops.beam import QuantilesGlobally
    >>> [[4, 1], 3, 2] | QuantilesGlobally([0.5, 1])
    [[2.0, 4.0]]
    """

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        combine = beam.CombineGlobally(self._combine_fn)
        return elements | combine.with_defaults(elements.windowing.is_default())


class QuantilesPerKey(_QuantilesTransform):
    """Turns (key, element) into (key, quantiles). Arguments as for `QuantilesCombineFn`.

    >>> from tf_custom_ops.beam import QuantilesPerKey
    >>> [("UA", 4), ("UA", [12, 2])] | QuantilesPerKey([0.5])
    [('UA', [4.0])]
    """

    def expand(self, keyed_elements: beam.PCollection) -> beam.PCollection:
        return keyed_elements | beam.CombinePerKey(self._combine_fn)
