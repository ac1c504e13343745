"""Quantiles by Transform's rule: the smallest value whose cumulative weight passes a share."""

import functools
import numbers

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._features import _keys
from tf_custom_ops._features._analyzer import Arrays
from tf_custom_ops._features._measures import SummaryOf
from tf_custom_ops._features._tallies import Sketches, Tallies
from tf_custom_ops._groups import Plan, Results
from tf_custom_ops._sketch import MAX_BINS
from tf_custom_ops._summaries import Summaries
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _tracing, _values
from tf_custom_ops.transform._tracing import Question, Reply, describe, scope

# Transform's summary is exact for fewer than 96 / epsilon values, and ours for 4 / epsilon.
_FINER = 24
# Keys are laid side by side on the float32 line. Beyond this many, the line starts again.
_KEYS_ON_A_LINE = 1024


def quantiles(
    x: tf.Tensor,
    num_buckets: int,
    epsilon: float,
    weights: tf.Tensor | None = None,
    reduce_instance_dims: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Returns `num_buckets - 1` float32 boundaries, within a rank error of `epsilon`.

    They are a matrix of one row, or have a vector for each element of a row of `x`. NaN is
    skipped, and no values give zeros. `weights` has one for each value, or for each row if the
    elements are apart.
    """
    with scope(name, "quantiles"):
        x = _values.numbers(x)
        epsilon = _checked(x, num_buckets, epsilon)
        shape = tf.TensorShape([]) if reduce_instance_dims else x.shape[1:]
        if not (reduce_instance_dims or (isinstance(x, tf.Tensor) and shape.num_elements())):
            raise ValueError(
                f"{describe('x', x)} is {_values.kind(x)}, but quantiles by element need a dense "
                "tensor with rows of a known shape"
            )
        width, dtype = None if reduce_instance_dims else shape.num_elements(), _kernel_dtype(x)
        shape = [*(list(shape) or [1]), num_buckets - 1]
        values = _values.flat(x) if reduce_instance_dims else tf.reshape(x, [-1, width])
        inputs = {"x": tf.cast(values, dtype), **_weights(weights)}
        start = functools.partial(
            Sketches, "x", None if weights is None else "weights", dtype, epsilon, width
        )

        def conclude(summaries: Summaries) -> Arrays:
            return {"boundaries": _boundaries(summaries, num_buckets).reshape(shape)}

        reply = _tracing.ask(Question(inputs, start, conclude, (num_buckets, epsilon)))
        return reply.tensor("boundaries", tf.float32, shape)


def quantiles_by_key(
    x: AnyTensor, keys: tf.Tensor, num_buckets: int, epsilon: float, weights: AnyTensor | None
) -> Reply:
    """The reply has the keys, and the parts of `_side_by_side` with a first row for unseen ones."""
    epsilon = _checked(x, num_buckets, epsilon)
    inputs = {"x": tf.cast(_values.flat(x), _kernel_dtype(x)), "key": _values.spread(x, keys)}
    inputs |= _weights(weights)
    plan = Plan("key", {"summary": SummaryOf("x", epsilon)})
    plans = {"keys": plan if weights is None else plan.weighted_by("weights")}

    def conclude(results: dict[str, Results]) -> Arrays:
        key_cells, statistics = results["keys"]
        parts = _side_by_side(_boundaries(statistics["summary"], num_buckets))
        parts = {name: np.insert(part, 0, 0, axis=0) for name, part in parts.items()}
        return parts | _keys.to_arrays(key_cells["key"].strings())

    start = functools.partial(Tallies, plans)
    return _tracing.ask(Question(inputs, start, conclude, (num_buckets, epsilon)))


def _checked(x: AnyTensor, num_buckets: int, epsilon: float | None) -> float:
    """Returns the epsilon of our sketch."""
    check_num_buckets(x, num_buckets)
    if not (isinstance(epsilon, numbers.Real) and float(epsilon) > 0):
        raise ValueError(f"{describe('epsilon', x)} must be a number above 0, got {epsilon!r}")
    return min(float(epsilon), 1) / _FINER


def check_num_buckets(x: AnyTensor, num_buckets: int) -> None:
    if not isinstance(num_buckets, numbers.Integral):
        raise TypeError(f"{describe('num_buckets', x)} must be an integer, got {num_buckets!r}")
    if not 2 <= num_buckets <= MAX_BINS:
        raise ValueError(
            f"{describe('num_buckets', x)} must be between 2 and {MAX_BINS}, got {num_buckets}"
        )


def _kernel_dtype(x: AnyTensor) -> tf.DType:
    return tf.float64 if x.dtype == tf.uint64 else _tables.exact_dtype(x.dtype, "x")


def _weights(weights: AnyTensor | None) -> dict[str, tf.Tensor]:
    """Transform skips a value whose weight is NaN."""
    if weights is None:
        return {}
    flat = tf.cast(_values.flat(_values.numbers(weights, "weights")), tf.float64)
    return {"weights": tf.where(tf.math.is_nan(flat), tf.zeros_like(flat), flat)}


def _boundaries(summaries: Summaries, num_buckets: int) -> np.ndarray:
    """Returns a row for each summary. It bisects all of them at once."""
    values, ranks, splits = summaries
    weight, least, greatest = ranks.T
    # The rank at which each value gives way to the next. It is exact if the summary is.
    ends = (least + weight)[:-1] / 2 + (greatest - weight)[1:] / 2
    is_filled = np.diff(splits) > 0
    targets = np.arange(1, num_buckets) * summaries.weights[is_filled, None] / num_buckets
    low = np.broadcast_to(splits[:-1][is_filled, None], targets.shape)
    high = np.broadcast_to(splits[1:][is_filled, None] - 1, targets.shape)
    while np.any(is_open := low < high):
        middle = (low + high) // 2
        is_later = is_open & (ends.take(middle, mode="clip") <= targets)
        low, high = np.where(is_later, middle + 1, low), np.where(is_later, high, middle)
    boundaries = np.zeros([len(is_filled), num_buckets - 1], np.float32)
    with np.errstate(over="ignore"):
        boundaries[is_filled] = values[low]
    return boundaries


@np.errstate(invalid="ignore", over="ignore")
def _side_by_side(boundaries: np.ndarray) -> Arrays:
    """Returns a "scale" and a "shift" for each key, and its "boundaries" after both.

    Transform moves the boundaries of key k to [k, k + 1] and compares there, in float32. The
    rounding decides the bucket of a value that equals a boundary, so this rounds in the same way.
    Equal boundaries are first parted by a millionth of the range, and a key's first boundary is
    the last of the key before it, unless one of the two has no range.
    """
    first = boundaries[:, :1]
    least_step = np.float32(1e-6) * (boundaries[:, -1:] - first)
    steps = np.maximum(np.diff(boundaries), np.where(least_step > 0, least_step, np.float32(1e-6)))
    parted = np.hstack([first, first + np.cumsum(steps, axis=1)])
    span = parted[:, -1:] - first
    scale = np.float32(1) / np.where(span == 0, np.float32(1), span)
    places = np.arange(len(parted)) % _KEYS_ON_A_LINE
    shift = places[:, None].astype(np.float32) - first * scale
    moved = parted * scale + shift
    follows = (places > 0) & (span[:, 0] > 0) & (np.roll(span[:, 0], 1) > 0)
    moved[follows, 0] = np.roll(moved[:, -1], 1)[follows]
    # A key with an infinite boundary cannot be moved.
    stays = ~np.isfinite(moved).all(axis=1) | ~np.isfinite(np.roll(moved[:, -1], 1)) & follows
    scale[stays], shift[stays], moved[stays] = 1, 0, boundaries[stays]
    return {"scale": scale[:, 0], "shift": shift[:, 0], "boundaries": moved}
