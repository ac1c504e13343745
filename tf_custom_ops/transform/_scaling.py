"""Transform's scaling functions. Each keeps the structure of a sparse or ragged tensor."""

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _analyzers, _reductions, _values
from tf_custom_ops.transform._tracing import describe, scope


def scale_by_min_max(
    x: AnyTensor,
    output_min: float = 0.0,
    output_max: float = 1.0,
    elementwise: bool = False,
    name: str | None = None,
) -> AnyTensor:
    """Maps the range of `x` to that of the output, as float32. Without a range, a sigmoid does."""
    with scope(name, "scale_by_min_max"):
        return _by_range(x, output_min, output_max, elementwise)


def scale_to_0_1(x: AnyTensor, elementwise: bool = False, name: str | None = None) -> AnyTensor:
    """`scale_by_min_max` with its default range."""
    with scope(name, "scale_to_0_1"):
        return _by_range(x, 0, 1, elementwise)


def scale_by_min_max_per_key(
    x: AnyTensor,
    key: AnyTensor,
    output_min: float = 0.0,
    output_max: float = 1.0,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
) -> AnyTensor:
    """`scale_by_min_max` with the range of each key. An unseen key has none."""
    with scope(name, "scale_by_min_max_per_key"):
        return _by_range_of_key(
            x, key, output_min, output_max, elementwise, key_vocabulary_filename
        )


def scale_to_0_1_per_key(
    x: AnyTensor,
    key: AnyTensor,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
) -> AnyTensor:
    """`scale_by_min_max_per_key` with its default range."""
    with scope(name, "scale_to_0_1_per_key"):
        return _by_range_of_key(x, key, 0, 1, elementwise, key_vocabulary_filename)


def scale_to_z_score(
    x: AnyTensor,
    elementwise: bool = False,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> AnyTensor:
    """Subtracts the mean, and divides by the standard deviation unless that is 0."""
    with scope(name, "scale_to_z_score"):
        part = _analyzers.moments(x := _values.as_tensor(x), elementwise, output_dtype)
        return _standardized(x, *(_reductions.at_values(x, part(n)) for n in ("mean", "scale")))


def scale_to_z_score_per_key(
    x: AnyTensor,
    key: AnyTensor,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> AnyTensor:
    """`scale_to_z_score` with the moments of each key. An unseen key leaves its values as is."""
    with scope(name, "scale_to_z_score_per_key"):
        dtype = _analyzers.float_dtype(x := _values.as_tensor(x), output_dtype)
        floats, measure = _reductions.moments(x, dtype)
        part = _reductions.reduce_by_key(
            floats,
            key,
            measure,
            elementwise,
            key_vocabulary_filename,
            lambda found: [found[n].astype(dtype.as_numpy_dtype) for n in ("mean", "variance")],
        )
        return _standardized(x, part("mean", dtype), part("scale", dtype))


def _standardized(x: AnyTensor, mean: tf.Tensor, scale: tf.Tensor) -> AnyTensor:
    return _tables.with_stored_values(x, (tf.cast(_values.stored(x), mean.dtype) - mean) / scale)


def _by_range(x: AnyTensor, low: float, high: float, elementwise: bool) -> AnyTensor:
    x = _checked_floats(x, low, high)
    ends = (_reductions.at_values(x, end) for end in _analyzers.min_and_max(x, elementwise))
    return _stretched(x, *ends, low=low, high=high)


def _by_range_of_key(
    x: AnyTensor,
    key: AnyTensor,
    low: float,
    high: float,
    elementwise: bool,
    filename: str | None,
) -> AnyTensor:
    x = _checked_floats(x, low, high)
    part = _reductions.reduce_by_key(
        x,
        key,
        _reductions.extremes(x, skips_nan=True),
        elementwise,
        filename,
        lambda found: [np.negative(found["min"]), found["max"]],
    )
    return _stretched(x, part("min", tf.float32), part("max", tf.float32), low=low, high=high)


def _checked_floats(x: AnyTensor, low: float, high: float) -> AnyTensor:
    if not low < high:
        raise ValueError(
            f"output_min must be less than output_max, got {low} and {high} for {describe('x', x)}"
        )
    x = _values.as_tensor(x)
    values = _values.stored(x if x.dtype.is_bool else _values.numbers(x))
    return _tables.with_stored_values(x, tf.cast(values, tf.float32))


def _stretched(
    x: AnyTensor, least: tf.Tensor, greatest: tf.Tensor, *, low: float, high: float
) -> AnyTensor:
    values = _values.stored(x)
    unit = tf.where(least < greatest, (values - least) / (greatest - least), tf.sigmoid(values))
    return _tables.with_stored_values(x, unit * (high - low) + low)
