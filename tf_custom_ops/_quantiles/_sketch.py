"""`tfco.QuantileSketch`, and the checks of its arguments."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from types import ModuleType
from typing import TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, DTypeLike

from tf_custom_ops import _tables
from tf_custom_ops._base import (
    Resource,
    ResourceHolder,
    check_bytes,
    check_epsilon,
    check_integer,
    ops,
)
from tf_custom_ops._quantiles._search import narrow_boundaries
from tf_custom_ops._quantiles._summaries import Summaries

MAX_BINS = 2**24
_MAX_COLUMNS = 2**20

Values = TypeVar("Values")
Floats = TypeVar("Floats", np.ndarray, tf.Tensor)


def check_dtype(dtype: tf.DType | DTypeLike) -> tf.DType:
    """Returns the TensorFlow form of a dtype that a sketch can have."""
    for candidate in _tables.KERNEL_DTYPES:
        if candidate == dtype:
            return candidate
    raise TypeError(f"dtype must be float32, float64 or int64, got {dtype!r}")


def check_fractions(fractions: ArrayLike) -> np.ndarray:
    """Returns fractions that are known before any data is read, as float64."""
    array = _tables.to_array(fractions, "fractions")
    array = _as_decimals(array, np) if array.dtype == np.float32 else array.astype(np.float64)
    outside = array[~((array >= 0) & (array <= 1))]
    if outside.size:
        raise ValueError(f"fractions must be between 0 and 1, got {outside[0]}")
    return array


def _as_fractions(fractions: ArrayLike) -> tf.Tensor:
    """Returns fractions as float64. The op checks their range."""
    given = _tables.as_numbers(fractions, "fractions")
    if given.dtype == tf.float32:
        return _as_decimals(given, tf.experimental.numpy)
    return tf.cast(given, tf.float64)


def _as_decimals(fractions: Floats, numpy: ModuleType) -> Floats:
    """Widens float32 to the short decimal that it stands for: float32's 0.1 is above 0.1."""
    widened = numpy.asarray(fractions, np.float64)
    decimal = numpy.floor(widened * 1e6 + 0.5) / 1e6
    return numpy.where(numpy.asarray(decimal, np.float32) == fractions, decimal, widened)


def _is_plain_python(values: object) -> bool:
    return all(type(leaf) in (int, float) for leaf in tf.nest.flatten(values))


class _State(Resource):
    def __init__(self, epsilon: float, dtype: tf.DType, num_columns: int | None) -> None:
        self._options = {
            "epsilon": np.float64(epsilon),
            "num_columns": num_columns or 0,
            "dtype": dtype,
        }
        super().__init__(ops.tfco_sketch_create(**self._options))

    def _create_resource(self) -> tf.Tensor:
        return ops.tfco_sketch_shared(**self._options, shared_name=f"sketch_{uuid.uuid4().hex}")

    def _destroy_resource(self) -> tf.Operation | None:
        return ops.tfco_sketch_unshare(self.resource_handle)

    def serialize(self) -> tf.Tensor:
        return ops.tfco_sketch_serialize(self.resource_handle)

    def restore(self, data: bytes | tf.Tensor) -> tf.Operation | None:
        return ops.tfco_sketch_restore(self.resource_handle, data)


class QuantileSketch(ResourceHolder):
    """Weighted quantiles of a stream, in little memory.

    The quantile at a fraction is the smallest value whose cumulative weight reaches that fraction
    of the total. The sketch returns a value of the stream whose rank is within `epsilon` of that,
    for any input order, weights and merge order. It is exact for the minimum, the maximum and up to
    `4 / epsilon` distinct values.

    A sketch works eagerly, in `tf.function` and from parallel `Dataset.map` calls. It can be
    checkpointed, pickled, and saved as part of a SavedModel or of a layer in a `.keras` file. It
    cannot go into a dataset's `snapshot`. A refused call changes nothing.

    >>> sketch = tfco.QuantileSketch()
    >>> for batch in ([4, 1], [3, None, 2]):
    ...     _ = sketch.update(batch)
    >>> sketch.quantiles([0.5, 1]).numpy().tolist()
    [2.0, 4.0]

    Args:
      epsilon: The largest rank error, as a fraction of the total weight.
      dtype: float32, float64 or int64. Values that it cannot hold exactly are refused.
      num_columns: If given, the last axis of the values has this size, each column is sketched on
        its own, and the first axis of every result but `ranks` is the column.
    """

    def __init__(
        self,
        epsilon: float = 0.01,
        *,
        dtype: tf.DType | DTypeLike = tf.float64,
        num_columns: int | None = None,
    ) -> None:
        super().__init__()
        self._epsilon = check_epsilon(epsilon)
        self._dtype = check_dtype(dtype)
        if num_columns is not None:
            num_columns = check_integer(num_columns, "num_columns", 1, _MAX_COLUMNS)
        self._num_columns = num_columns
        self._state = _State(self._epsilon, self._dtype, num_columns)

    @property
    def epsilon(self) -> float:
        """The largest rank error, as a fraction of the total weight."""
        return self._epsilon

    @property
    def dtype(self) -> tf.DType:
        """The dtype of the values and the quantiles."""
        return self._dtype

    @property
    def num_columns(self) -> int | None:
        """The number of columns that are sketched apart, or None if all values are pooled."""
        return self._num_columns

    def update(self, values: Values, weights: ArrayLike | None = None) -> Values:
        """Adds values of any shape. NaN is skipped and counted as missing.

        Args:
          values: The numbers to add.
          weights: Finite and not negative: one for all, one for each row or one for each value.

        Returns:
          `values`, so that `dataset.map(sketch.update)` passes its elements on.
        """
        tensor = self._as_tensor(values)
        given = [] if weights is None else [_tables.as_numbers(weights, "weights")]
        ops.tfco_sketch_update(self._handle, tensor, [tf.cast(w, tf.float64) for w in given])
        return values

    def merge(self, other: QuantileSketch) -> None:
        """Adds the values of `other`, which must have the same epsilon, dtype and columns."""
        if not isinstance(other, QuantileSketch):
            raise TypeError(f"other must be a QuantileSketch, got {type(other).__name__}")
        ops.tfco_sketch_merge(self._handle, other._handle)

    def compact(self) -> None:
        """Spends some of the unused error on size: float32 at epsilon 0.01 fits in 10 kB a column.

        The sketch can still be updated, merged and compacted any number of times, within `epsilon`.
        """
        self._compact(keep_exact=False)

    def ranks(self, values: ArrayLike) -> tf.Tensor:
        """Returns the share of the weight at or below each value, within `epsilon`, as float64.

        `values` are laid out as for `update`, with any columns on the last axis, and the result has
        their shape. NaN gives NaN, and so does every value if the sketch has no weight.
        """
        return ops.tfco_sketch_ranks(self._handle, self._as_tensor(values))

    def quantiles(self, fractions: ArrayLike) -> tf.Tensor:
        """Returns the quantile at each of `fractions`, which lie in [0, 1] and have any shape.

        Without any weight the result is NaN; an int64 sketch raises `FailedPreconditionError`.
        """
        tensor = _as_fractions(fractions)
        result = ops.tfco_sketch_quantiles(self._handle, tensor, dtype=self._dtype)
        return self._with_shape(result, tensor.shape)

    def boundaries(
        self, num_bins: int, *, unique: bool = False, balanced: bool = False
    ) -> tf.Tensor:
        """Returns `num_bins - 1` boundaries for `tfco.bucketize`: by default, the plain quantiles.

        Args:
          num_bins: The number of bins.
          unique: Whether to drop duplicates and the NaNs of an empty sketch. The result may then be
            shorter, and is ragged if the sketch has columns.
          balanced: Whether to cut between values, as `QuantileDiscretization` does, so that ties
            leave no bin empty. Such boundaries are always unique. Needs `num_bins <= 4 / epsilon`.
        """
        num_bins = check_integer(num_bins, "num_bins", 1, MAX_BINS)
        if balanced:
            return self._balanced_boundaries(num_bins)
        result = ops.tfco_sketch_boundaries(self._handle, num_bins, dtype=self._dtype)
        result = self._with_shape(result, [num_bins - 1])
        if not unique:
            return result
        first = result[..., :1]
        is_new = tf.concat([tf.equal(first, first), result[..., 1:] > result[..., :-1]], axis=-1)
        return tf.ragged.boolean_mask(result, is_new)

    def total_weight(self) -> tf.Tensor:
        """Returns the weight of all values but NaN, as float64."""
        return self._with_shape(ops.tfco_sketch_totals(self._handle).total_weight, [])

    def missing_count(self) -> tf.Tensor:
        """Returns the number of NaN values, as int64."""
        return self._with_shape(ops.tfco_sketch_totals(self._handle).missing_count, [])

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> QuantileSketch:
        """Returns the sketch that `to_bytes` wrote. Damaged bytes raise `InvalidArgumentError`."""
        data = check_bytes(data)
        with tf.init_scope():
            options = ops.tfco_sketch_options(data)
            epsilon, dtype, num_columns = (option.numpy().item() for option in options)
        sketch = cls(epsilon, dtype=tf.as_dtype(dtype), num_columns=num_columns or None)
        sketch._state.restore(data)
        return sketch

    def __repr__(self) -> str:
        return (
            f"QuantileSketch(epsilon={self._epsilon}, dtype={self._dtype.name!r}, "
            f"num_columns={self._num_columns})"
        )

    def _as_tensor(self, values: object) -> tf.Tensor:
        tensor = _tables.as_numbers(values, "values")
        if (self._dtype, tensor.dtype) == (tf.float32, tf.float64) and _is_plain_python(values):
            # Python has no float32, so its floats mean the nearest one, unless that overflows.
            rounded = tf.cast(tf.cast(tensor, tf.float32), tf.float64)
            tensor = tf.where(tf.math.is_inf(rounded), tensor, rounded)
        return tensor

    def _compact(self, *, keep_exact: bool) -> None:
        ops.tfco_sketch_compact(self._handle, keep_exact=keep_exact)

    def _as_float64(self) -> QuantileSketch:
        wide = QuantileSketch(self._epsilon, num_columns=self._num_columns)
        ops.tfco_sketch_merge(wide._handle, self._handle, as_float64=True)
        return wide

    def _summaries(self) -> Summaries:
        parts = ops.tfco_sketch_summaries(self._handle, dtype=self._dtype)
        return Summaries(*(part.numpy() for part in parts))

    def _balanced_boundaries(self, num_bins: int) -> tf.Tensor:
        if num_bins * self._epsilon > 4:
            raise ValueError(
                f"num_bins={num_bins} needs an epsilon of at most {4 / num_bins:g}, "
                f"but the sketch has {self._epsilon:g}"
            )
        summaries = ops.tfco_sketch_summaries(self._handle, dtype=self._dtype)
        floats, integers, splits = ops.tfco_summary_bins(*summaries, num_bins)
        result = integers if self._dtype == tf.int64 else floats
        if self._dtype == tf.float32:
            result = narrow_boundaries(result)
        if not self._num_columns:
            return result
        splits.set_shape([self._num_columns + 1])
        return tf.RaggedTensor.from_row_splits(result, splits, validate=False)

    def _with_shape(
        self, result: tf.Tensor, shape_of_a_column: tf.TensorShape | Sequence[int]
    ) -> tf.Tensor:
        columns = tf.TensorShape([self._num_columns] if self._num_columns else [])
        result.set_shape(columns.concatenate(shape_of_a_column))
        return result


QuantileSketch.__module__ = "tf_custom_ops"  # Pickles name the class by its public path.


def compact_unless_exact(sketch: QuantileSketch) -> None:
    """Compacts the columns that no longer hold all their values, and leaves the others exact."""
    sketch._compact(keep_exact=True)
