"""`QuantileDiscretization`."""

from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _arguments, _bucketize, _search, _sketch, _tables
from tf_custom_ops._summaries import Lists, Summaries
from tf_custom_ops._warnings import warn
from tf_custom_ops.layers import _encodings
from tf_custom_ops.layers._column_layer import ColumnLayer
from tf_custom_ops.layers._layout import Layout, Shape, check_names, plain_name
from tf_custom_ops.layers._stores import Arrays


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class QuantileDiscretization(ColumnLayer):
    """Maps each column to bins of equal weight, which `adapt` learns.

    Values get bins 0 to `num_bins - 1`, and a gap gets bin `num_bins`. Cuts lie between values, so
    ties leave no bin empty, and a common value has a bin to itself. The last axis holds the
    columns; a layer adapted on a vector has one set of boundaries for input of any shape. Input is
    never rounded to the layer's dtype.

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
      columns: The columns of a table to map. By default all that hold numbers, but the keys.
      by: The name of a key column, or several, to learn bins for each key.
    """

    # Neither dtype holds all values of the other, so each kind of input has its own table.
    _BLANKS: ClassVar = {
        "float_boundaries": np.float64(np.inf),
        "integer_boundaries": np.int64(tf.int64.max),
    }
    _PAIRS = "weights_unless_table"

    def __init__(
        self,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        *,
        bin_boundaries: Any = None,
        columns: Any = None,
        by: Any = None,
        **kwargs: Any,
    ) -> None:
        if output_mode not in _encodings.MODES:
            raise ValueError(f"output_mode must be one of {_encodings.MODES}, got {output_mode!r}")
        given = None if bin_boundaries is None else _read_boundaries(bin_boundaries, columns)
        if given is not None:
            if by is not None:
                raise ValueError(f"bin_boundaries cannot go with by={by!r}: keys need adapt")
            needed = max(rows.shape[1] for rows in given[1]) + 1
            if num_bins not in (None, needed):
                raise ValueError(f"bin_boundaries make {needed} bins, but num_bins is {num_bins}")
            num_bins = needed
        num_bins = _arguments.check_integer(num_bins, "num_bins", 1, _sketch.MAX_BINS)
        super().__init__(num_bins - 1, epsilon, columns, by, **kwargs)
        self.num_bins = num_bins
        self.output_mode = output_mode
        dtype = tf.as_dtype(self._output_dtype)
        if output_mode == "int" and num_bins > dtype.max:
            raise ValueError(f"dtype {dtype.name} cannot hold the bins of num_bins={num_bins}")
        self._has_given_boundaries = given is not None
        if given is not None:
            self._assign(given[0], _to_tables(given[1], num_bins - 1))

    @property
    def bin_boundaries(self) -> np.ndarray:
        """The boundaries as float64, of shape [columns, num_bins - 1]. Unused ones are infinite.

        With `by`, they are those of all rows, which an unseen key gets.
        """
        if self._store is None:
            raise AttributeError("the layer has no bin_boundaries before adapt")
        boundaries = self._store.overall("float_boundaries")
        return np.where(np.isnan(boundaries), np.inf, boundaries)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_bins": self.num_bins, "output_mode": self.output_mode}

    def _new_learner(self, table: _tables.Table, columns: Any) -> Any:
        if self._has_given_boundaries:
            raise ValueError(f"{self.name} was made with bin_boundaries, so it cannot be adapted")
        return super()._new_learner(table, columns)

    @property
    def _sketch_epsilon(self) -> float:
        return min(self.epsilon, 1 / self.num_bins)

    def _learn_lists(self, summaries: Summaries) -> dict[str, Lists]:
        return dict(zip(self._BLANKS, summaries.bins(self.num_bins), strict=True))

    def _report_nothing_learned(self) -> None:
        warn(f"{self.name} puts every value in bin 0 until adapt is called")

    def _map_column(
        self, values: tf.Tensor, name: _tables.Name | None, groups: tf.Tensor | None
    ) -> tf.Tensor:
        """Eagerly nothing is being exported, so our own kernel may search."""
        if groups is not None or not tf.executing_eagerly():
            return super()._map_column(values, name, groups)
        assert self._layout is not None
        first_list = 0 if name is None else self._layout.first_lists[name]
        width = self._layout.width_of(name) or 1

        def rows_of(name: str) -> tf.Tensor:
            matrix = self._store.matrix(name)
            if width == matrix.shape[0]:
                return matrix
            return tf.raw_ops.Slice(input=matrix, begin=[first_list, 0], size=[width, -1])

        floats = rows_of("float_boundaries")
        if values.dtype.is_floating:
            return _bucketize.search_kernel(values, floats, "right", self.num_bins)
        bins = _bucketize.search_kernel(values, rows_of("integer_boundaries"), "right", None)
        lengths = np.sum(~np.isnan(floats), axis=1, dtype=np.int32)
        return tf.minimum(bins, lengths.squeeze())  # The largest integer passes the filler too.

    def _map(self, values: tf.Tensor, lists: tf.Tensor, groups: tf.Tensor | None) -> tf.Tensor:
        is_float = values.dtype.is_floating
        name = "float_boundaries" if is_float else "integer_boundaries"
        lookup = self._store.look_up(lists, groups)
        table = lookup.table(name)
        if values.dtype == tf.float32 and groups is None:
            table = _search.narrow_boundaries(table)  # TFLite has no float64.
        bins = tf.cast(lookup.count_passed(tf.cast(values, table.dtype), table), tf.int32)
        return tf.where(tf.math.is_nan(values), self.num_bins, bins) if is_float else bins

    def _encode(self, mapped: Any, *, in_table: bool) -> Any:
        return _encodings.encode(
            mapped, self.output_mode, self.num_bins + 1, self._output_dtype, in_table
        )

    def _output_shape(self, shape: Shape, *, in_table: bool) -> Shape:
        return _encodings.encoded_shape(shape, self.output_mode, self.num_bins + 1, in_table)

    @property
    def _output_dtype(self) -> str:
        dtype = self.dtype_policy.compute_dtype
        return "int64" if self.output_mode == "int" and "int" not in dtype else dtype

    @property
    def _keeps_structure(self) -> bool:
        return self.output_mode in ("int", "one_hot")


def _read_boundaries(boundaries: Any, columns: Any) -> tuple[Layout, list[np.ndarray]]:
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
    return Layout(widths), matrices


def _to_tables(matrices: list[np.ndarray], width: int) -> Arrays:
    """Rounds up to each dtype, so that a value reaches the result where it reaches the boundary."""
    padded = [
        np.pad(
            rows.astype(np.longdouble), [(0, 0), (0, width - rows.shape[1])], constant_values=np.nan
        )
        for rows in matrices
    ]
    exact = np.concatenate(padded)
    floats = exact.astype(np.float64)
    integers = np.clip(np.ceil(np.nan_to_num(exact, nan=np.inf)), tf.int64.min, tf.int64.max)
    return {
        "float_boundaries": np.where(floats < exact, np.nextafter(floats, np.inf), floats),
        "integer_boundaries": integers.astype(np.int64),
    }
