"""Transform's scaling functions. Each keeps the structure of a sparse or ragged tensor.

NaN is skipped, and stays NaN. Infinity in the analyzed data is refused.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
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
        dtype = _analyzers.float_dtype(x := _values.as_tensor(x), output_dtype)
        x = _analyzers.widened(x)
        part = _reductions.reduce(x, _reductions.standardization(x.dtype), elementwise)
        mean, scale = part("mean", tf.float64), part("scale", tf.float64)
        center, spread = tf.get_static_value(mean), tf.get_static_value(scale)
        if center is not None and dtype != tf.float64 and _is_float32_enough(center, spread):
            mean, scale = tf.cast(mean, tf.float32), tf.cast(scale, tf.float32)
        mean, scale = _reductions.at_values(x, mean), _reductions.at_values(x, scale)
        return _standardized(x, mean, scale, dtype)


def scale_to_z_score_per_key(
    x: AnyTensor,
    key: AnyTensor,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> AnyTensor:
    """`scale_to_z_score` with the moments of each key. An unseen key leaves its values as is.

    A key whose values are all equal takes the standard deviation of all rows.
    """
    with scope(name, "scale_to_z_score_per_key"):
        dtype = _analyzers.float_dtype(x := _values.as_tensor(x), output_dtype)
        x = _analyzers.widened(x)

        @np.errstate(over="ignore")
        def for_file(found: Arrays) -> list[np.ndarray]:
            narrow = dtype.as_numpy_dtype if _values.fits_float32(x.dtype) else np.float64
            return [found[name].astype(narrow) for name in ("mean", "variance")]

        measure = _reductions.standardization(x.dtype, by_key=True)
        part = _reductions.reduce_by_key(
            x, key, measure, elementwise, key_vocabulary_filename, for_file
        )
        return _standardized(x, part("mean", tf.float64), part("scale", tf.float64), dtype)


def _standardized(x: AnyTensor, mean: tf.Tensor, scale: tf.Tensor, dtype: tf.DType) -> AnyTensor:
    scores = (tf.cast(_values.stored(x), mean.dtype) - mean) / scale
    return _tables.with_stored_values(x, tf.cast(scores, dtype))


def _is_float32_enough(center: np.ndarray, spread: np.ndarray) -> bool:
    """Whether float32, which is faster, gives `(x - center) / spread` to about five decimals."""
    is_far = np.abs(center.astype(np.float64)) > 100 * spread
    return not np.any(is_far | (spread < 1e-30) | (spread > 1e30))


def _by_range(x: AnyTensor, low: float, high: float, elementwise: bool) -> AnyTensor:
    x = _checked(x, low, high)
    ends = _analyzers.min_and_max(x, elementwise, for_scaling=True)
    least, greatest = map(tf.get_static_value, ends)
    if least is not None and _is_float32_enough(least, greatest.astype(np.float64) - least):
        x = _tables.with_stored_values(x, tf.cast(_values.stored(x), tf.float32))
        ends, subtract = (tf.cast(ends[0], tf.float32), tf.cast(ends[1], tf.float32)), tf.subtract
    else:
        subtract = _values.difference
    least, greatest = (_reductions.at_values(x, end) for end in ends)
    return _stretched(x, least, greatest, low, high, subtract)


def _by_range_of_key(
    x: AnyTensor,
    key: AnyTensor,
    low: float,
    high: float,
    elementwise: bool,
    filename: str | None,
) -> AnyTensor:
    x = _checked(x, low, high)

    def for_file(found: Arrays) -> list[np.ndarray]:
        dtype = np.float32 if x.dtype == tf.float32 else np.float64
        return [np.negative(found["min"].astype(dtype)), found["max"].astype(dtype)]

    measure = _reductions.extremes(x.dtype, np.nan, for_scaling=True)
    part = _reductions.reduce_by_key(x, key, measure, elementwise, filename, for_file)
    return _stretched(x, part("min", x.dtype), part("max", x.dtype), low, high, _values.difference)


def _checked(x: AnyTensor, low: float, high: float) -> AnyTensor:
    if not low < high:
        raise ValueError(
            f"output_min must be less than output_max, got {low} and {high} for {describe('x', x)}"
        )
    x = _values.as_tensor(x)
    return _analyzers.widened(x if x.dtype.is_bool else _values.numbers(x))


def _stretched(
    x: AnyTensor,
    least: tf.Tensor,
    greatest: tf.Tensor,
    low: float,
    high: float,
    subtract: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
) -> AnyTensor:
    values = _values.stored(x)
    shares = tf.cast(subtract(values, least) / subtract(greatest, least), tf.float32)
    unit = tf.where(least < greatest, shares, tf.sigmoid(tf.cast(values, tf.float32)))
    return _tables.with_stored_values(x, unit * (high - low) + low)
