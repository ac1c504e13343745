"""`QuantileDiscretization`: bins of equal weight, and their encodings."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays, SummaryOf
from tf_custom_ops._base import Data, Names, check_epsilon, check_integer, warn
from tf_custom_ops._quantiles import MAX_BINS, Lists, Summaries, narrow_boundaries, search_kernel
from tf_custom_ops._tables import AnyTensor, Name, Shape
from tf_custom_ops.layers._column_transform import ColumnTransform, Lookup, RowLookup
from tf_custom_ops.layers._columnwise import ColumnwiseLayer
from tf_custom_ops.layers._state import Layout, State, check_names, plain_name

_MODES = ("int", "one_hot", "multi_hot", "count")


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class QuantileDiscretization(ColumnwiseLayer):
    """Maps each column to bins of equal weight, which `adapt` learns.

    Values get bins 0 to `num_bins - 1`, and a missing value gets bin `num_bins`. Cuts lie between
    values, so ties leave no bin empty, and a common value has a bin to itself. The last axis holds
    the columns; a layer adapted on a vector has one set of boundaries for input of any shape. Input
    is never rounded to the layer's dtype.

    >>> layer = tfco.layers.QuantileDiscretization(num_bins=3)
    >>> layer.adapt([0, 0, 0, 0, 1, 2, 3, 4], verbose=False)
    >>> layer([0, 1, 2, 3, 4, None]).numpy().tolist()
    [0, 1, 1, 2, 2, 3]

    Args:
      num_bins: The number of bins for values. It may be left out if `bin_boundaries` is given.
      epsilon: The largest rank error of a boundary, as a fraction of the total weight. It is
        lowered to `1 / num_bins` where that is less.
      output_mode: "int", "one_hot", "multi_hot" or "count", as in `keras.layers.Discretization`.
        The last three have `num_bins + 1` entries and the layer's dtype. "int" gives int64,
        unless the layer has an integer dtype.
      bin_boundaries: Boundaries to use instead of `adapt`: a vector, a matrix with a row for each
        column, or a dict of vectors. A value that equals one goes to the right.
      columns, by, min_count, missing_is_key, resumable: As in `RobustScaling`.
    """

    def __init__(
        self,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        *,
        bin_boundaries: Data | None = None,
        columns: Names | None = None,
        by: Names | None = None,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: object,
    ) -> None:
        if output_mode not in _MODES:
            raise ValueError(f"output_mode must be one of {_MODES}, got {output_mode!r}")
        if bin_boundaries is not None:
            layout, matrices = _read_boundaries(bin_boundaries, columns)
            if by is not None:
                raise ValueError(f"bin_boundaries cannot go with by={by!r}: keys need adapt")
            needed = max(rows.shape[1] for rows in matrices) + 1
            if num_bins not in (None, needed):
                raise ValueError(f"bin_boundaries make {needed} bins, but num_bins is {num_bins}")
            num_bins = needed
        num_bins = check_integer(num_bins, "num_bins", 1, MAX_BINS)
        transform = _Bins(num_bins, check_epsilon(epsilon), output_mode)
        super().__init__(transform, columns, by, min_count, missing_is_key, resumable, **kwargs)
        self.num_bins, self.epsilon, self.output_mode = num_bins, transform.epsilon, output_mode
        dtype = tf.as_dtype(self._output_dtype("", invert=False))
        if output_mode == "int" and num_bins > dtype.max:
            raise ValueError(f"dtype {dtype.name} cannot hold the bins of num_bins={num_bins}")
        if bin_boundaries is not None:
            self._prepare(State(layout, transform.tables_of(matrices), {}))()

    @property
    def bin_boundaries(self) -> np.ndarray:
        """The boundaries as float64, of shape [columns, num_bins - 1]. Unused ones are infinite.

        With `by`, these are not any key's own, but those of all rows, which an unseen key gets.
        `to_table` has each key's.
        """
        if not self._is_adapted():
            raise AttributeError("the layer has no bin_boundaries before adapt")
        lists = self._lists(self._learned_state().arrays, groups=slice(0, 1))
        return lists["float_boundaries"].padded(self.num_bins - 1, np.inf)

    def get_config(self) -> dict[str, object]:
        options = ("num_bins", "epsilon", "output_mode")
        return super().get_config() | {name: getattr(self, name) for name in options}

    @property
    def _is_given(self) -> bool:
        return self._state is not None and self._state.layout.facts.get("is_given", False)

    def _choose_columns(self, table: _tables.Table, columns: Sequence[Name] | None) -> list[Name]:
        if self._is_given:
            raise ValueError(f"{self.name} was made with bin_boundaries, so it cannot be adapted")
        return super()._choose_columns(table, columns)

    def _require_adapted(self, is_adapted: tf.Tensor) -> None:
        if not self._unordered_layout.facts.get("unadapted_is_bin_0"):
            return super()._require_adapted(is_adapted)
        warn(f"{self.name} was stored before adapt was called, so it puts every value in bin 0")

    def _output_dtype(self, inputs_dtype: str, invert: bool) -> str:
        dtype = self.dtype_policy.compute_dtype
        return "int64" if self.output_mode == "int" and "int" not in dtype else dtype


class _Bins(ColumnTransform[Summaries]):
    """Values get the bins 0 to `num_bins - 1`, and a missing value the bin `num_bins`."""

    metadata = ("shares_below",)

    def __init__(self, num_bins: int, epsilon: float, output_mode: str) -> None:
        self.num_bins, self.epsilon, self.output_mode = num_bins, epsilon, output_mode
        # Neither dtype holds all values of the other, so each kind of input has its own table.
        self.tables = {
            "float_boundaries": np.float64(np.inf),
            "integer_boundaries": np.int64(tf.int64.max),
        }
        self.max_length = num_bins - 1
        self.keeps_structure = output_mode in ("int", "one_hot")

    def statistic(self, column: str) -> SummaryOf:
        return SummaryOf(column, min(self.epsilon, 1 / self.num_bins))

    def fit(self, summary: Summaries) -> dict[str, Lists]:
        floats, integers = summary.bins(self.num_bins)
        shares = summary.shares_below(floats if summary.values.dtype.kind == "f" else integers)
        return {
            "float_boundaries": floats,
            "integer_boundaries": integers,
            "shares_below": Lists(shares, floats.splits),
        }

    def tables_of(self, matrices: list[np.ndarray]) -> Arrays:
        """Returns the tables of given boundaries. Rounding up keeps `x >= boundary` as it was."""
        exact = np.full([sum(map(len, matrices)), self.max_length], np.nan, np.longdouble)
        starts = _tables.splits_of(np.array(list(map(len, matrices))))
        for start, rows in zip(starts, matrices, strict=False):
            exact[start : start + len(rows), : rows.shape[1]] = rows
        floats = exact.astype(np.float64)
        integers = np.clip(np.ceil(np.nan_to_num(exact, nan=np.inf)), tf.int64.min, tf.int64.max)
        return {
            "float_boundaries": np.where(floats < exact, np.nextafter(floats, np.inf), floats),
            "integer_boundaries": integers.astype(np.int64),
        }

    def apply(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        if isinstance(lookup, RowLookup) and tf.executing_eagerly():
            return self._search_by_kernel(values, lookup)
        if not values.dtype.is_floating:
            return tf.cast(
                lookup.count_passed(values, lookup.table("integer_boundaries")), tf.int32
            )
        table = lookup.table("float_boundaries")
        if lookup.float_dtype(values) == tf.float32:
            table = narrow_boundaries(table)
        bins = tf.cast(lookup.count_passed(tf.cast(values, table.dtype), table), tf.int32)
        return tf.where(tf.math.is_nan(values), self.num_bins, bins)

    def _search_by_kernel(self, values: tf.Tensor, lookup: RowLookup) -> tf.Tensor:
        """Finds the bins with our own op, which an eager call may use: it is never exported."""
        # The kernel takes its columns from the last axis alone.
        flat = tf.reshape(values, [-1, lookup.rows.size]) if lookup.rows.ndim > 1 else values
        is_float = values.dtype.is_floating
        boundaries = lookup.matrix("float_boundaries" if is_float else "integer_boundaries")
        dtype = tf.int64 if self.output_mode == "int" else tf.int32  # As `encode` needs them.
        bins = search_kernel(flat, boundaries, "right", self.num_bins if is_float else None, dtype)
        bins = bins if flat is values else tf.reshape(bins, values.shape)
        # The largest integer equals the padding of its row, and would pass it.
        return bins if is_float else tf.minimum(bins, tf.cast(lookup.lengths, dtype))

    def describe(self, tables: Mapping[str, Lists]) -> tuple[np.ndarray, Arrays]:
        boundaries, splits = cuts = tables["float_boundaries"]
        shares = tables["shares_below"].values if "shares_below" in tables else boundaries * np.nan
        lists = np.repeat(np.arange(len(cuts.lengths)), cuts.lengths + 1)
        return lists, {
            "bin": _tables.concat_ranges(np.zeros_like(cuts.lengths), cuts.lengths + 1),
            "lower": np.insert(boundaries, splits[:-1], -np.inf),
            "upper": np.insert(boundaries, splits[1:], np.inf),
            "share": np.insert(shares, splits[1:], 1) - np.insert(shares, splits[:-1], 0),
        }

    def encode(self, bins: AnyTensor, shape: Shape, dtype: str, in_table: bool) -> AnyTensor:
        """Encodes as Keras's `Discretization` does."""
        if self.output_mode == "int":
            return bins if bins.dtype.name == dtype else tf.cast(bins, dtype)
        depth, keeps_last = self.num_bins + 1, self._keeps_last_axis(shape, in_table)
        if self.output_mode != "one_hot":
            if keeps_last and isinstance(bins, tf.Tensor):
                bins = tf.expand_dims(bins, -1)
            counts = _count_by_row(bins, depth)
            return tf.cast(counts if self.output_mode == "count" else tf.minimum(counts, 1), dtype)
        if isinstance(bins, tf.SparseTensor):
            indices = tf.concat([bins.indices, tf.cast(bins.values, tf.int64)[:, None]], axis=1)
            dense_shape = tf.concat([bins.dense_shape, [depth]], axis=0)
            return tf.SparseTensor(indices, tf.ones_like(bins.values, dtype), dense_shape)
        return tf.one_hot(bins if keeps_last else tf.squeeze(bins, -1), depth, dtype=dtype)

    def encoded_shape(self, shape: Shape, in_table: bool) -> Shape:
        if self.output_mode == "int":
            return shape
        return (
            *(shape if self._keeps_last_axis(shape, in_table) else shape[:-1]),
            self.num_bins + 1,
        )

    def _keeps_last_axis(self, shape: Shape, in_table: bool) -> bool:
        """A vector holds the values of one row, as in Keras, unless it is a column of a table."""
        if self.output_mode == "one_hot":
            return len(shape) < 2 or shape[-1] != 1
        return not shape or (in_table and len(shape) == 1)


def _count_by_row(bins: AnyTensor, depth: int) -> tf.Tensor:
    """Counts the bins along the last axis of a dense tensor, or in each row of any other."""
    values, rows = _tables.stored_values(bins)
    if rows is not None:
        num_rows = bins.dense_shape[0] if isinstance(bins, tf.SparseTensor) else bins.nrows()
        return _count(values, tf.cast(rows, tf.int32), tf.cast(num_rows, tf.int32), depth)
    outer = tf.shape(bins)[:-1]
    num_rows = tf.reduce_prod(outer)
    matrix = tf.reshape(bins, [num_rows, tf.shape(bins)[-1]])
    counts = _count(matrix, tf.expand_dims(tf.range(num_rows), -1), num_rows, depth)
    counts = tf.reshape(counts, tf.concat([outer, [depth]], axis=0))
    counts.set_shape(bins.shape[:-1].concatenate([depth]))
    return counts


def _count(bins: tf.Tensor, rows: tf.Tensor, num_rows: tf.Tensor, depth: int) -> tf.Tensor:
    """Sums by segment, since a one-hot tensor would have the size rows x columns x bins."""
    ids = tf.reshape(rows * depth + bins, [-1])
    counts = tf.math.unsorted_segment_sum(tf.ones_like(ids, tf.float32), ids, num_rows * depth)
    return tf.reshape(counts, [num_rows, depth])


def _read_boundaries(boundaries: Data, columns: Names | None) -> tuple[Layout, list[np.ndarray]]:
    """Returns a matrix for each column, with a row for each of its lists."""
    given = _tables.read_columns(boundaries, "bin_boundaries")
    if columns is not None and _tables.is_table(boundaries):
        names = check_names(columns, "columns")
        _tables.require(given, names, "columns")
        given = {name: given[name] for name in names}
    widths, matrices = {}, []
    for name, column in given.items():
        array = _tables.as_numbers(column.numbers(), column.label).numpy()
        if array.ndim > 2 or (array.ndim == 2 and not len(array)):
            raise ValueError(
                f"{column.label} must be a vector or a matrix, got shape {array.shape}"
            )
        rows = np.atleast_2d(array)
        if np.isnan(rows).any() or (rows[:, 1:] < rows[:, :-1]).any():
            raise ValueError(f"{column.label} must ascend and hold no NaN, got {array}")
        widths[plain_name(name)] = len(rows) if len(rows) > 1 else None
        matrices.append(rows)
    if not matrices:
        raise ValueError("bin_boundaries must have a column, got none")
    return Layout(widths, {"is_given": True}), matrices
