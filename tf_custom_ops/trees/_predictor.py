"""Runs another library's forest on users' tables and matrices."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import tf_private
from tf_custom_ops.trees._forest import Forest, Operator, Output, Tree
from tf_custom_ops.trees._inputs import Conventions, FloatCheck, InputReader
from tf_custom_ops.trees._packed import PackedForest, pack
from tf_custom_ops.trees._packing import floor_to_float32


class Float32Limits(NamedTuple):
    """Where rounding inputs to float32 can change a prediction. The field names are stored."""

    # The features that need more precision: they have thresholds with no float32 between them, or
    # categories that are no float32.
    too_coarse: Sequence[int]
    # For each feature of a forest that reads float64, its finite thresholds as sorted float32.
    # A value that was rounded to one of them may have come from either side.
    in_doubt: Sequence[Sequence[float]]


class Predictor:
    """A packed forest and the reader of its inputs. The forest's bytes are enough to rebuild it."""

    def __init__(self, packed: PackedForest) -> None:
        self.packed, metadata = packed, packed.metadata
        self.float32_limits = Float32Limits(**metadata["float32_limits"])
        conventions = Conventions(**metadata["conventions"])
        self._inputs = InputReader(
            packed.features, metadata["used"], packed.input_dtype, conventions
        )

    @classmethod
    def from_forest(cls, forest: Forest) -> Predictor:
        """`forest.metadata` holds its `Conventions`."""
        if not forest.features:
            raise ValueError("it has no features")
        used = [tree.feature[tree.yes >= 0] for tree in forest.trees]
        metadata = {
            "conventions": forest.metadata,
            "used": np.unique(np.concatenate([np.zeros(0, int), *used])).tolist(),
            "float32_limits": _float32_limits(forest)._asdict(),
        }
        return cls(pack(dataclasses.replace(forest, metadata=metadata)))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Predictor:
        return cls(PackedForest(stored))

    def predict(
        self,
        inputs: object,
        output: Output,
        *,
        stock_ops: bool = False,
        check: FloatCheck | None = None,
    ) -> tf.Tensor:
        values = self._inputs.read(inputs, check)
        if stock_ops or (not tf.executing_eagerly() and tf_private.is_compiled_by_xla()):
            return self.packed.predict_with_stock_ops(values, output)
        return self.packed.predict(values, output)


@np.errstate(over="ignore")
def _float32_limits(forest: Forest) -> Float32Limits:
    def is_exact(numbers: Sequence[float] | np.ndarray) -> bool:
        return np.array_equal(np.array(numbers, np.float32), np.array(numbers, np.float64))

    too_coarse = {
        index
        for index, feature in enumerate(forest.features)
        if not is_exact([name for name in feature.categories or () if not isinstance(name, str)])
    }
    if forest.input_dtype == np.float32 or not forest.trees:
        return Float32Limits(sorted(too_coarse), [])
    for tree in forest.trees:
        sets = tree.categories.items()
        too_coarse.update(int(tree.feature[node]) for node, codes in sets if not is_exact(codes))

    features, thresholds = map(np.concatenate, zip(*map(_thresholds, forest.trees), strict=True))
    order = np.argsort(features)
    starts = np.searchsorted(features[order], np.arange(1, len(forest.features)))
    in_doubt = []
    for index, own in enumerate(map(np.unique, np.split(thresholds[order], starts))):
        rounded, below = own.astype(np.float32), floor_to_float32(own)
        if (below[1:] == below[:-1]).any():
            too_coarse.add(index)
        in_doubt.append(np.unique(rounded[np.isfinite(rounded)]).tolist())
    return Float32Limits(sorted(too_coarse), in_doubt)


def _thresholds(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Returns the feature and the threshold of each comparison with a finite number."""
    compares = (tree.yes >= 0) & (tree.operator != Operator.ONE_OF) & np.isfinite(tree.threshold)
    return tree.feature[compares], tree.threshold[compares]
