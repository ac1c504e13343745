"""Transform's numeric analyzers. Each returns a constant of the whole data."""

import builtins
import numbers

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._groups import Sum
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _reductions, _tracing, _values
from tf_custom_ops.transform._tracing import describe, scope
from tf_custom_ops.transform._values import TensorLike

_HISTOGRAM_SHIFT = 0.0001  # Transform lowers every boundary by this much.
_MAX_COLUMNS = 2**14  # For `covariance` and `pca`.


def min(x: AnyTensor, reduce_instance_dims: bool = True, name: str | None = None) -> tf.Tensor:
    """Returns the smallest value in the whole data. NaN is skipped.

    With `reduce_instance_dims=False`, it has the shape of a row, with a minimum for each element.
    """
    with scope(name, "min"):
        return min_and_max(x, not reduce_instance_dims)[0]


def max(x: AnyTensor, reduce_instance_dims: bool = True, name: str | None = None) -> tf.Tensor:
    """Returns the largest value in the whole data, with the arguments of `min`. NaN is skipped."""
    with scope(name, "max"):
        return min_and_max(x, not reduce_instance_dims)[1]


def min_and_max(
    x: AnyTensor, elementwise: bool, for_scaling: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    x = _values.as_numbers(x)
    fill_value = np.nan if elementwise and isinstance(x, tf.SparseTensor) else np.inf
    outputs, shape = _reductions.reduce(
        x, _reductions.extremes(x.dtype, fill_value, for_scaling), elementwise
    )
    return outputs.tensor("min", x.dtype, shape), outputs.tensor("max", x.dtype, shape)


def sum(x: AnyTensor, reduce_instance_dims: bool = True, name: str | None = None) -> tf.Tensor:
    """Returns the total as a float or a 64-bit integer, skipping NaN. See `min` for arguments."""
    with scope(name, "sum"):
        x = _values.as_numbers(x)
        if x.dtype.is_floating:
            dtype = tf.float64 if x.dtype == tf.float64 else tf.float32
        elif isinstance(x, tf.SparseTensor) and not reduce_instance_dims and x.dtype.size < 4:
            dtype = tf.int64
        else:
            dtype = tf.uint64 if x.dtype.is_unsigned else tf.int64
        total = _reductions.Reduction({"sum": Sum("x")}, dict)
        outputs, shape = _reductions.reduce(x, total, not reduce_instance_dims)
        return outputs.tensor("sum", dtype, shape)


def size(x: AnyTensor, reduce_instance_dims: bool = True, name: str | None = None) -> tf.Tensor:
    """Returns the int64 number of stored values, NaN included. See `min` for the arguments."""
    with scope(name, "size"):
        x = _values.as_tensor(x)
        if reduce_instance_dims:
            return sum(tf.size(_values.stored(x), tf.int64))
        return sum(_tables.with_stored_values(x, tf.ones_like(_values.stored(x), tf.int64)), False)


def mean(
    x: AnyTensor,
    reduce_instance_dims: bool = True,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> tf.Tensor:
    """Returns the mean of the finite values, or 0 if there are none. See `min` for the arguments.

    `output_dtype` is by default that of `x`, or float32 for integers. An element of a sparse
    tensor's rows that never has a value gets NaN.
    """
    with scope(name, "mean"):
        return _moment("mean", x, not reduce_instance_dims, output_dtype)


def var(
    x: AnyTensor,
    reduce_instance_dims: bool = True,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> tf.Tensor:
    """Returns the population variance of the finite values, with the rules of `mean`."""
    with scope(name, "var"):
        return _moment("variance", x, not reduce_instance_dims, output_dtype)


def _moment(name: str, x: AnyTensor, elementwise: bool, dtype: tf.DType | None) -> tf.Tensor:
    dtype = float_dtype(x := _values.as_tensor(x), dtype)
    fill_value = np.nan if elementwise and isinstance(x, tf.SparseTensor) else 0
    outputs, shape = _reductions.reduce(widened(x), _reductions.moments(fill_value), elementwise)
    return outputs.tensor(name, dtype, shape)


def widened(x: AnyTensor) -> AnyTensor:
    """Casts bools and the other dtypes below 32 bits to float32, which holds them exactly."""
    if x.dtype.size >= 4:
        return x
    return _tables.with_stored_values(x, tf.cast(_values.stored(x), tf.float32))


def float_dtype(x: AnyTensor, output_dtype: tf.DType | None) -> tf.DType:
    """Returns the dtype of a mean of `x`. Bools are accepted only with an `output_dtype`."""
    if output_dtype is None or not x.dtype.is_bool:
        _values.as_numbers(x)
    if output_dtype is None:
        return x.dtype if x.dtype.is_floating else tf.float32
    if not tf.as_dtype(output_dtype).is_floating:
        raise TypeError(f"{describe('output_dtype', None)} must be a float, got {output_dtype!r}")
    return tf.as_dtype(output_dtype)


def count_per_key(
    key: AnyTensor, key_vocabulary_filename: str | None = None, name: str | None = None
) -> tuple[tf.Tensor, tf.Tensor] | tf.Tensor:
    """Returns the distinct keys, sorted as text, and their counts.

    With `key_vocabulary_filename`, it returns the path of a file of "count key" lines instead.
    """
    with scope(name, "count_per_key"):
        keys = _values.flat(_values.as_tensor(key))
        outputs = _reductions.count_keys(keys, with_file=key_vocabulary_filename is not None)
        if key_vocabulary_filename is not None:
            return outputs.file(_reductions.per_key_filename(key_vocabulary_filename))
        return _from_text(outputs.keys(), keys.dtype), outputs.tensor("counts", tf.int64, [None])


def _from_text(texts: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype in (tf.string, tf.bool):
        return texts if dtype == tf.string else tf.equal(texts, "true")
    widest = tf.float64 if dtype.is_floating else dtype if dtype == tf.uint64 else tf.int64
    return tf.cast(tf.strings.to_number(texts, widest), dtype)


def histogram(
    x: AnyTensor,
    boundaries: TensorLike | None = None,
    categorical: bool = False,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the counts of the bins, and their boundaries as a matrix of one row.

    `boundaries` is a vector, or how many to space evenly from the minimum to the maximum. By
    default they are 0, 0.1, ... 1. Values outside them count in the outer bins, and NaN in none.
    With `categorical` the bins are the distinct values, which are returned as a vector.

    The boundaries are float32, or float64 if they lie too close together for that.
    """
    with scope(name, "histogram"):
        if categorical:
            values, counts = count_per_key(_values.as_tokens(x))
            return counts, values if values.dtype == tf.string else tf.cast(values, tf.int64)
        x = _values.flat(_values.as_numbers(x))
        edges = _histogram_edges(x, boundaries)
        bins, counts = count_per_key(histogram_bins(x, edges))
        return tf.math.unsorted_segment_sum(counts, bins, tf.size(edges) - 1), edges


def _histogram_edges(x: tf.Tensor, boundaries: TensorLike | None) -> tf.Tensor:
    if boundaries is None:
        boundaries = np.arange(11, dtype=np.float32) / np.float32(10)
    if isinstance(boundaries, numbers.Integral) or getattr(boundaries, "shape", None) == ():
        ends = tf.stack(min_and_max(x, False, for_scaling=True))
        ends = tf.cast(ends, _edge_dtype(x, ends))
        edges = tf.linspace(ends[0], ends[1], tf.cast(boundaries, tf.int64))
    else:
        given = _values.boundaries_for(x, boundaries, "boundaries")
        edges = tf.cast(given, _edge_dtype(x, given))
    edges = tf.reshape(edges, [1, -1])
    if edges.shape[1] in (0, 1):
        raise ValueError(f"{describe('boundaries', x)} must be at least 2, got {edges.shape[1]}")
    widths = edges[0, 1:] - edges[0, :-1]
    narrowest = tf.reduce_min(tf.boolean_mask(widths, widths > 0))
    return edges - tf.minimum(narrowest / 100, _HISTOGRAM_SHIFT)


def _edge_dtype(x: tf.Tensor, edges: tf.Tensor) -> tf.DType:
    """Returns float32, unless that would round the edges by over a 10,000th of their range."""
    if (known := tf.get_static_value(edges)) is None or _values.fits_float32(x.dtype):
        return tf.float32
    if len(finite := np.unique(known[np.isfinite(known)])) < 2:
        return tf.float32
    _values.refuse_rounded_integers(finite[:1], finite[-1:], describe("x", x))
    least, greatest = float(finite[0]), float(finite[-1])
    largest = builtins.max(-least, greatest)
    is_enough = 1e-30 < largest < builtins.min(1e30, 2000 * (greatest - least))
    return tf.float32 if is_enough else tf.float64


def histogram_bins(values: tf.Tensor, edges: tf.Tensor) -> tf.Tensor:
    """Returns the bin of each value, or -1 for NaN."""
    values = tf.cast(values, edges.dtype)
    bins = tf.searchsorted(edges[0, 1:-1], values, "right", tf.int64)
    return tf.where(tf.math.is_nan(values), tf.constant(-1, tf.int64), bins)


class _Covariance:
    """The population covariance of the rows of the matrix "x" that hold no NaN.

    Products are summed about each batch's own mean, so a large mean costs no precision.
    """

    def __init__(self, width: int) -> None:
        self._count, self._mean, self._products = 0, np.zeros(width), np.zeros([width, width])
        self._has_rows = False

    def update(self, batch: _tables.Batch) -> None:
        rows = np.asarray(batch.columns["x"].numbers(), np.float64)
        self._has_rows |= len(rows) > 0
        if (is_nan := np.isnan(rows)).any():
            rows = rows[~is_nan.any(axis=1)]
        centered = (rows := tf.constant(rows)) - (mean := tf.reduce_mean(rows, axis=0))
        self._add(len(rows), mean.numpy(), tf.matmul(centered, centered, transpose_a=True).numpy())

    def merge(self, other: "_Covariance") -> None:
        self._has_rows |= other._has_rows
        self._add(other._count, other._mean, other._products)

    def finish(self) -> np.ndarray | None:
        """Returns None if there were no rows."""
        if self._has_rows and not self._count:
            raise ValueError("every row of x holds NaN: fill it in, or drop such columns")
        if not np.isfinite(self._products).all():
            column = np.argmin(np.isfinite(self._products.diagonal()))
            raise ValueError(f"x[:, {column}] holds infinity or huge values: clip them")
        return self._products / self._count if self._count else None

    @np.errstate(invalid="ignore")
    def _add(self, count: int, mean: np.ndarray, products: np.ndarray) -> None:
        if count:
            fraction, delta = count / (self._count + count), mean - self._mean
            between = np.outer(delta, delta) * self._count * fraction
            self._products = self._products + products + between
            self._mean = self._mean + delta * fraction
            self._count += count


def covariance(x: tf.Tensor, dtype: tf.DType, name: str | None = None) -> tf.Tensor:
    """Returns the population covariance between a matrix's columns, over the rows without NaN."""
    with scope(name, "covariance"):
        width = _width_of_matrix(x)

        def extract(matrix: np.ndarray | None) -> Arrays:
            return {"matrix": np.zeros([width, width]) if matrix is None else matrix}

        outputs = _tracing.add_analyzer({"x": x}, lambda: _Covariance(width), extract)
        return outputs.tensor("matrix", tf.as_dtype(dtype), [width, width])


def pca(
    x: tf.Tensor, output_dim: int | None, dtype: tf.DType, name: str | None = None
) -> tf.Tensor:
    """Returns the first `output_dim` principal axes of the rows without NaN, one in each column."""
    with scope(name, "pca"):
        width, dtype = _width_of_matrix(x), tf.as_dtype(dtype)
        if output_dim is not None and not output_dim >= 1:
            raise ValueError(f"{describe('output_dim', x)} must be at least 1, got {output_dim!r}")
        kept = builtins.min(output_dim or width, width)

        def extract(matrix: np.ndarray | None) -> Arrays:
            if matrix is None:
                return {"axes": np.eye(width, kept)}
            variances, axes = np.linalg.eigh(matrix)
            return {"axes": axes[:, np.argsort(variances)[::-1][:kept]]}

        outputs = _tracing.add_analyzer({"x": x}, lambda: _Covariance(width), extract, kept)
        return outputs.tensor("axes", dtype, [width, kept])


def _width_of_matrix(x: tf.Tensor) -> int:
    if not isinstance(x, tf.Tensor):
        raise TypeError(f"{describe('x', x)} must be a dense tensor, got {_values.type_name(x)}")
    if _values.as_numbers(x).shape.rank != 2 or not 0 < (x.shape[1] or 0) <= _MAX_COLUMNS:
        raise ValueError(
            f"{describe('x', x)} must be a matrix with a known number of columns, at most "
            f"{_MAX_COLUMNS}, got the shape {x.shape}"
        )
    return x.shape[1]
