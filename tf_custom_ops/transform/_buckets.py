"""Transform's quantiles and buckets.

A quantile is the smallest value whose cumulative weight exceeds a fraction of the total.
"""

import functools
import numbers

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays, SummaryOf, pack_strings
from tf_custom_ops._groups import Plan, Results
from tf_custom_ops._quantiles import MAX_BINS, Lists, SketchedColumn, Summaries, count_passed
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _analyzers, _reductions, _tracing, _values
from tf_custom_ops.transform._tracing import Outputs, describe, scope
from tf_custom_ops.transform._values import TensorLike

_FEW_BOUNDARIES = 16  # Up to this many, comparing with each is faster than bisecting.

# Transform's summary is exact for fewer than 96 / epsilon values, and ours for 4 / epsilon.
_EPSILON_RATIO = 24
# `_ties_go_right` gives key k the interval [k, k + 1], with k modulo this.
_KEY_PERIOD = 1024
_MAX_BOUNDARIES = 2**26  # Of all keys or elements together.


class _Sketches:
    """An analyzer with a quantile sketch of the vector "x", or of each of its `width` columns."""

    def __init__(self, dtype: tf.DType, epsilon: float, width: int | None) -> None:
        self._column = SketchedColumn("x", dtype, epsilon, width)

    def update(self, batch: _tables.Batch) -> None:
        self._column.update(_tables.Batch(batch.columns, batch.columns.get("weights")))

    def merge(self, other: "_Sketches") -> None:
        self._column.merge(other._column.sketch)

    def finish(self) -> Summaries:
        return self._column.summaries()


def quantiles(
    x: tf.Tensor,
    num_buckets: int,
    epsilon: float,
    weights: tf.Tensor | None = None,
    reduce_instance_dims: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Returns `num_buckets - 1` float32 boundaries, within a rank error of `epsilon`.

    They are a matrix of one row, and `weights` has a weight for each value. With
    `reduce_instance_dims=False`, each element of a row has its own boundaries, and each row one
    weight. NaN is skipped. Without any values, the boundaries are zeros.

    A boundary is rounded down to float32, so the value that it came from stays on its right. If
    that would exceed `epsilon`, as for times that are seconds apart, they are int64 or float64.
    """
    with scope(name, "quantiles"):
        x = _values.as_numbers(x)
        outputs, shape = _add_quantiles(x, num_buckets, epsilon, weights, not reduce_instance_dims)
        if outputs.arrays and outputs.arrays["needs exact"]:
            return outputs.tensor("exact", _kernel_dtype(x), shape)
        return outputs.tensor("rounded", tf.float32, shape)


def _add_quantiles(
    x: AnyTensor, num_buckets: int, epsilon: float, weights: tf.Tensor | None, elementwise: bool
) -> tuple[Outputs, list[int]]:
    """Returns the analyzer's outputs, and the shape of its boundaries.

    The outputs are the boundaries, "exact" in a dtype that holds `x` and "rounded" down to float32,
    and "needs exact", which says that the rounded ones are too coarse.
    """
    sketch_epsilon = _sketch_epsilon(x, num_buckets, epsilon)
    row_shape = x.shape[1:] if elementwise else tf.TensorShape([])
    if elementwise and not (isinstance(x, tf.Tensor) and row_shape.num_elements()):
        raise ValueError(
            f"{describe('x', x)} is {_values.type_name(x)}, but quantiles by element need a dense "
            "tensor with rows of a known shape"
        )
    width, dtype = row_shape.num_elements() if elementwise else None, _kernel_dtype(x)
    if width:
        _check_num_boundaries(width, "elements", num_buckets, describe("num_buckets", x))
    shape = [*(list(row_shape) or [1]), num_buckets - 1]
    values = tf.reshape(x, [-1, width]) if elementwise else _values.flat(x)
    inputs = {"x": tf.cast(values, dtype), **_weights_input(weights)}

    def extract(summaries: Summaries) -> Arrays:
        rows = summaries.boundary_rows(num_buckets).reshape(shape)
        rounded = _rounded_down(summaries.values)
        errors = _take_or_zero(_rank_errors(summaries, rounded), rows)
        return {
            "exact": _take_or_zero(summaries.values, rows),
            "rounded": _take_or_zero(rounded, rows),
            "needs exact": np.array(errors.max() > epsilon / 2),
        }

    create = functools.partial(_Sketches, dtype, sketch_epsilon, width)
    return _tracing.add_analyzer(inputs, create, extract, (num_buckets, epsilon)), shape


def _add_quantiles_by_key(
    x: AnyTensor, keys: tf.Tensor, num_buckets: int, epsilon: float, weights: AnyTensor | None
) -> tuple[Outputs, tf.Tensor]:
    """Returns the analyzer's outputs, and the boundaries. Row 0 is for unseen keys."""
    epsilon, dtype = _sketch_epsilon(x, num_buckets, epsilon), _kernel_dtype(x)
    inputs = {"x": tf.cast(_values.flat(x), dtype), "key": _values.broadcast_flat(x, keys)}
    inputs |= _weights_input(weights)
    plan = Plan("key", {"summary": SummaryOf("x", epsilon)})
    plans = {"keys": plan if weights is None else plan.weighted_by("weights")}

    def extract(results: dict[str, Results]) -> Arrays:
        key_arrays, statistics = results["keys"]
        texts, summaries = key_arrays["key"].strings(), statistics["summary"]
        _check_num_boundaries(len(texts), "keys", num_buckets, "num_buckets")
        boundaries = _take_or_zero(summaries.values, summaries.boundary_rows(num_buckets))
        boundaries = np.where(_ties_go_right(boundaries), boundaries, _next_above(boundaries))
        return {"boundaries": np.insert(boundaries, 0, 0, axis=0)} | pack_strings(texts)

    outputs = _reductions.group_by(inputs, plans, extract, (num_buckets, epsilon))
    return outputs, outputs.tensor("boundaries", dtype, [None, int(num_buckets) - 1])


def _check_num_boundaries(count: int, noun: str, num_buckets: int, label: str) -> None:
    if count * (int(num_buckets) - 1) > _MAX_BOUNDARIES:
        raise ValueError(
            f"{label} must be at most {_MAX_BOUNDARIES // count + 1} for {count} {noun}, which may "
            f"have {_MAX_BOUNDARIES} boundaries together, got {num_buckets}"
        )


def _sketch_epsilon(x: AnyTensor, num_buckets: int, epsilon: float | None) -> float:
    """Checks the arguments. Returns the epsilon that makes our sketch as exact as Transform's."""
    _check_num_buckets(x, num_buckets)
    if not (isinstance(epsilon, numbers.Real) and float(epsilon) > 0):
        raise ValueError(f"{describe('epsilon', x)} must be a number above 0, got {epsilon!r}")
    return min(float(epsilon), 1) / _EPSILON_RATIO


def _check_num_buckets(x: AnyTensor, num_buckets: int) -> None:
    if not isinstance(num_buckets, numbers.Integral):
        raise TypeError(f"{describe('num_buckets', x)} must be an integer, got {num_buckets!r}")
    if not 2 <= num_buckets <= MAX_BINS:
        raise ValueError(
            f"{describe('num_buckets', x)} must be between 2 and {MAX_BINS}, got {num_buckets}"
        )


def _kernel_dtype(x: AnyTensor) -> tf.DType:
    return tf.float64 if x.dtype == tf.uint64 else _tables.exact_dtype(x.dtype, "x")


def _weights_input(weights: AnyTensor | None) -> dict[str, tf.Tensor]:
    """Returns the analyzer's input of weights, if any. NaN counts as 0, as in Transform."""
    if weights is None:
        return {}
    flat = tf.cast(_values.flat(_values.as_numbers(weights, "weights")), tf.float64)
    return {"weights": _values.nan_to_zero(flat)}


def _take_or_zero(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns `values[rows]`, with 0 for the row -1 of an empty summary."""
    return np.append(values, np.zeros(1, values.dtype))[rows]


@np.errstate(over="ignore")
def _rounded_down(values: np.ndarray) -> np.ndarray:
    nearest = values.astype(np.float32)
    return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _rank_errors(summaries: Summaries, rounded: np.ndarray) -> np.ndarray:
    """Returns for each entry the fraction of its summary's weight that rounding down skips over."""
    owners = Lists(rounded, summaries.row_splits).owners
    is_first = np.ones(len(rounded), bool)
    is_first[1:] = (rounded[1:] != rounded[:-1]) | (owners[1:] != owners[:-1])
    firsts = np.maximum.accumulate(np.where(is_first, np.arange(len(rounded)), 0))
    below = summaries.ranks[:, 1]
    return (below - below[firsts]) / summaries.weights[owners]


def _next_above(values: np.ndarray) -> np.ndarray:
    """Returns the next larger numbers. It skips subnormals, which TensorFlow compares as 0."""
    if values.dtype.kind != "f":
        return values + (values < np.iinfo(values.dtype).max)
    with np.errstate(over="ignore"):
        return np.where(values == 0, np.finfo(values.dtype).tiny, np.nextafter(values, np.inf))


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def _ties_go_right(exact: np.ndarray) -> np.ndarray:
    """Returns, for each boundary of each key, whether a value that equals it goes to its right.

    By the plain rule it does, but of several equal boundaries only for the first. Transform instead
    maps the boundaries of key k to [k, k + 1] and compares there in float32, so rounding decides.
    This repeats that arithmetic for the keys whose boundaries stay well apart in it. There, equal
    boundaries are first separated by a millionth of the range, and a key's first boundary is the
    last of the key before it, unless one of the two keys has no range.
    """
    boundaries = exact.astype(np.float32)
    first, spacings = boundaries[:, :1], np.diff(boundaries)
    least_step = np.float32(1e-6) * (boundaries[:, -1:] - first)
    steps = np.maximum(spacings, np.where(least_step > 0, least_step, np.float32(1e-6)))
    line = np.hstack([first, first + np.cumsum(steps, axis=1)])
    span = line[:, -1:] - first
    scale = np.float32(1) / np.where(span == 0, np.float32(1), span)
    key_offsets = np.arange(len(line)) % _KEY_PERIOD
    shift = key_offsets[:, None].astype(np.float32) - first * scale
    line = line * scale + shift
    follows = (key_offsets > 0) & (span[:, 0] > 0) & (np.roll(span[:, 0], 1) > 0)
    line[follows, 0] = np.roll(line[:, -1], 1)[follows]
    passes = boundaries * scale + shift >= line
    is_new = np.ones(exact.shape, bool)
    is_new[:, 1:] = exact[:, 1:] != exact[:, :-1]
    rounding = np.spacing(np.abs(shift) + 1)
    is_apart = np.all(~is_new[:, 1:] | (spacings * scale > 1000 * rounding), axis=1, keepdims=True)
    is_reliable = np.isfinite(line) & (boundaries == exact)
    # The passed ones among equal boundaries must come first, or the result would not ascend.
    is_reliable[:, 1:] &= is_new[:, 1:] | (passes[:, 1:] <= passes[:, :-1])
    return np.where(is_apart & is_reliable.all(axis=1, keepdims=True), passes, is_new)


def bucketize(
    x: AnyTensor,
    num_buckets: int,
    epsilon: float | None = None,
    weights: tf.Tensor | None = None,
    elementwise: bool = False,
    name: str | None = None,
) -> AnyTensor:
    """Returns each value's int64 bucket, from 0 to `num_buckets - 1`, among the `quantiles` of `x`.

    `epsilon` is by default the smaller of 0.01 and `1 / num_buckets`. With `elementwise`, each
    element of a row has its own quantiles. A value that equals a boundary goes to the bucket on
    its right, and NaN to the last bucket.
    """
    with scope(name, "bucketize"):
        x = _values.as_numbers(x)
        epsilon = _epsilon_or_default(x, num_buckets, epsilon)
        outputs, shape = _add_quantiles(x, num_buckets, epsilon, weights, elementwise)
        boundaries = outputs.tensor("exact", _kernel_dtype(x), shape)
        if not elementwise:
            return apply_buckets(x, boundaries)
        width = x.shape[1:].num_elements()
        columns = tf.transpose(tf.reshape(x, [-1, width]))
        buckets = _search_rows(tf.reshape(boundaries, [width, -1]), columns)
        return tf.reshape(tf.transpose(buckets), [-1, *x.shape[1:]])


def bucketize_per_key(
    x: AnyTensor,
    key: AnyTensor,
    num_buckets: int,
    epsilon: float | None = None,
    weights: AnyTensor | None = None,
    name: str | None = None,
) -> AnyTensor:
    """`bucketize` with the quantiles of each key. An unseen key gets -1."""
    with scope(name, "bucketize_per_key"):
        x = _values.as_numbers(x)
        epsilon, keys = _epsilon_or_default(x, num_buckets, epsilon), _values.keys_for(x, key)
        outputs, boundaries = _add_quantiles_by_key(x, keys, num_buckets, epsilon, weights)
        rows, last = outputs.find(keys) + 1, int(num_buckets) - 1
        values, table = tf.cast(_values.stored(x), boundaries.dtype), tf.reshape(boundaries, [-1])
        length = tf.constant(last, tf.int64)
        buckets = count_passed(values, table, rows * last, length, last)
        if values.dtype.is_floating:
            buckets = tf.where(tf.math.is_nan(values), length, buckets)
        buckets = tf.where(rows > 0, buckets, -1)
        buckets.set_shape(values.shape)
        _tracing.record_range(buckets, 0, last)
        return _tables.with_stored_values(x, buckets)


def apply_buckets(
    x: AnyTensor, bucket_boundaries: TensorLike, name: str | None = None
) -> AnyTensor:
    """Returns each value's int64 bucket. The ascending boundaries are a matrix of one row."""
    with scope(name, "apply_buckets"):
        x = _values.as_numbers(x)
        boundaries = _checked_boundaries(x, bucket_boundaries)
        buckets = _search_row(boundaries, _values.stored(x))
        _tracing.record_range(buckets, 0, boundaries.shape[1] or tf.size(boundaries, tf.int64))
        return _tables.with_stored_values(x, buckets)


def apply_buckets_with_interpolation(
    x: AnyTensor, bucket_boundaries: TensorLike, name: str | None = None
) -> AnyTensor:
    """Maps the finite boundaries evenly onto [0, 1], and values linearly between. NaN gives 0.5."""
    with scope(name, "buckets_with_interpolation"):
        x = _values.as_tensor(x)
        if not (x.dtype.is_floating or x.dtype.is_integer):
            raise ValueError(f"{describe('x', x)} must hold numbers, got {x.dtype.name}")
        boundaries = tf.reshape(_checked_boundaries(x, bucket_boundaries), [-1])
        if boundaries.dtype.is_floating:
            boundaries = tf.boolean_mask(boundaries, tf.math.is_finite(boundaries))
        last = tf.size(boundaries, tf.int64) - 1
        message = f"{describe('bucket_boundaries', x)} must hold a finite number"
        with tf.control_dependencies([tf.debugging.Assert(last >= 0, [message])]):
            buckets = _search_row(tf.expand_dims(boundaries, 0), _values.stored(x))
        dtype = tf.float64 if x.dtype == tf.float64 else tf.float32
        values, edges = _comparable(_values.stored(x), boundaries)
        below, above = tf.maximum(buckets - 1, 0), tf.minimum(buckets, last)
        start = tf.gather(edges, below)
        width = _values.difference(tf.gather(edges, above), start)
        half = tf.constant(0.5, dtype)
        inside = tf.cast(_values.difference(values, start) / width, dtype)
        inside = tf.where(tf.equal(width, 0), half, inside)
        position = tf.cast(below, dtype) + tf.where(below < above, inside, tf.zeros_like(half))
        fractions = position / tf.cast(tf.maximum(last, 1), dtype)
        if values.dtype.is_floating:
            fractions = tf.where(tf.math.is_nan(values), half, fractions)
        return _tables.with_stored_values(x, tf.where(last > 0, fractions, tf.cast(buckets, dtype)))


def estimated_probability_density(
    x: tf.Tensor,
    boundaries: TensorLike | None = None,
    categorical: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Returns the float32 density of each value's bin in a `histogram`, or its category's fraction.

    NaN stays NaN.
    """
    with scope(name, "estimated_probability_density"):
        x = _values.as_tensor(x)
        if not isinstance(x, tf.Tensor) or x.shape[1:].num_elements() != 1:
            raise NotImplementedError(
                f"{describe('x', x)} must be dense with one value in a row, got "
                f"{_values.type_name(x)}"
            )
        if categorical:
            outputs = _reductions.count_keys(_values.flat(_values.as_tokens(x)))
            fractions = _normalized(outputs.tensor("counts", tf.int64, [None]))
            return tf.gather(tf.pad(fractions, [[1, 0]]), outputs.find(_values.as_text(x)) + 1)
        counts, edges = _analyzers.histogram(x, boundaries)
        widths = tf.cast(edges[0, 1:] - edges[0, :-1], tf.float32)
        densities = tf.gather(
            tf.pad(_normalized(counts) / widths, [[1, 0]], constant_values=np.nan),
            _analyzers.histogram_bins(_values.flat(x), edges) + 1,
        )
        return tf.reshape(densities, tf.shape(x))


def _normalized(counts: tf.Tensor) -> tf.Tensor:
    return tf.cast(counts, tf.float32) / tf.cast(tf.reduce_sum(counts), tf.float32)


def _epsilon_or_default(x: AnyTensor, num_buckets: int, epsilon: float | None) -> float:
    _check_num_buckets(x, num_buckets)
    return min(1 / num_buckets, 0.01) if epsilon is None else epsilon


def _checked_boundaries(x: AnyTensor, boundaries: TensorLike) -> tf.Tensor:
    matrix = _values.boundaries_for(x, boundaries, "bucket_boundaries")
    if not matrix.shape.is_compatible_with([1, None]):
        raise ValueError(
            f"{describe('bucket_boundaries', x)} must be a matrix of one row, "
            f"got the shape {matrix.shape}"
        )
    if (known := tf.get_static_value(matrix)) is not None:
        finite = known[np.isfinite(known)]
        if np.any(finite[1:] < finite[:-1]):
            raise ValueError(f"{describe('bucket_boundaries', x)} must ascend, got {known}")
    return matrix if matrix.shape[:1] == [1] else tf.reshape(matrix, [1, -1])


def _search_row(boundaries: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Counts the boundaries that are at most each value. For NaN it counts all of them."""
    row, width = tf.reshape(values, [1, -1]), boundaries.shape[1]
    is_column = bool(values.shape.rank) and values.shape[1:].num_elements() == 1
    if width and width <= _FEW_BOUNDARIES and is_column:
        # `count_passed` would take three ops for each boundary, and so slow a small request.
        row, boundaries = _comparable(row, boundaries)
        above = tf.reduce_sum(tf.cast(row < tf.reshape(boundaries, [-1, 1]), tf.int32), 0)
        buckets = tf.cast(width - above, tf.int64)
    else:
        buckets = _search_rows(boundaries, row)
    buckets = tf.reshape(buckets, tf.shape(values))
    buckets.set_shape(values.shape)
    return buckets


def _search_rows(boundaries: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    values, boundaries = _comparable(values, boundaries)
    return tf.raw_ops.UpperBound(sorted_inputs=boundaries, values=values, out_type=tf.int64)


def _comparable(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Casts both to a dtype that holds both, or else to float64."""
    dtypes = {a.dtype, b.dtype}
    if all(each.is_integer and each != tf.uint64 for each in dtypes):
        dtype = tf.int64
    else:
        dtype = tf.float32 if all(map(_values.fits_float32, dtypes)) else tf.float64
    return tf.cast(a, dtype), tf.cast(b, dtype)
