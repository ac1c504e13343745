"""Computes the features of rows, with the export's own graph."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt

from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._export_features import Feature

_FLOAT32 = np.finfo(np.float32)


def feature_matrix(export: Export, features: Sequence[Feature], inputs: object) -> np.ndarray:
    tensors = [feature.tensor for feature in features] or export.buckets[:1]
    indices = [feature.present for feature in features if feature.present is not None]
    values = export.run(tensors + indices, inputs)
    rows = len(values[tensors[0].name])
    matrix = np.empty((rows, len(features)), np.float32)
    for place, feature in enumerate(features):
        if (count := len(values[feature.tensor.name])) != rows:
            raise ValueError(
                f"inputs must have columns of one length, but give {rows} rows for "
                f"{features[0].name!r} and {count} for {feature.name!r}"
            )
        matrix[:, place] = _column(feature, values)
    return matrix


def _column(feature: Feature, values: Mapping[str, np.ndarray]) -> np.ndarray:
    tensor = values[feature.tensor.name]
    if not len(tensor):
        return np.empty(0)
    if feature.column >= (width := math.prod(tensor.shape[1:])):
        raise ValueError(
            f"the trees read value {feature.column} of each row for {feature.name!r}, but no row "
            f"of inputs has more than {width}"
        )
    column = tensor.reshape(len(tensor), width)[:, feature.column]
    if feature.equals is None:
        return to_finite(column)
    holds = column == feature.equals
    if feature.present is None:
        return holds
    present = np.zeros(tensor.shape, bool)
    present[tuple(values[feature.present.name].T)] = True
    return np.where(present.reshape(len(tensor), width)[:, feature.column], holds, np.nan)


def to_finite(values: npt.ArrayLike) -> np.ndarray:
    """Returns float32 values that XGBoost takes, and orders as TensorFlow orders the given ones.

    XGBoost refuses infinities, so they become the largest floats, which move inwards by one step.
    TensorFlow's kernels read subnormal numbers as 0, so they become 0.
    """
    floats = np.asarray(values, np.float32)
    limit = np.where(np.isinf(floats), _FLOAT32.max, np.nextafter(_FLOAT32.max, np.float32(0)))
    return np.where(abs(floats) < _FLOAT32.tiny, np.float32(0), np.clip(floats, -limit, limit))
