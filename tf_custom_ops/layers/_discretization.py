"""`QuantileDiscretization`."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Data, Names, check_epsilon, check_integer, warn
from tf_custom_ops._features import _encodings
from tf_custom_ops._features._bins import Bins, read_boundaries
from tf_custom_ops._features._feature import FeatureAnalyzer, Keying, Learned
from tf_custom_ops._quantiles import MAX_BINS
from tf_custom_ops.layers._column_layer import ColumnLayer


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
        column, or a dict of vectors. A value that equals one goes to the right. The others are
        those of `RobustScaling`.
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
        if output_mode not in _encodings.MODES:
            raise ValueError(f"output_mode must be one of {_encodings.MODES}, got {output_mode!r}")
        given = None if bin_boundaries is None else read_boundaries(bin_boundaries, columns)
        if given is not None:
            if by is not None:
                raise ValueError(f"bin_boundaries cannot go with by={by!r}: keys need adapt")
            needed = max(rows.shape[1] for rows in given[1]) + 1
            if num_bins not in (None, needed):
                raise ValueError(f"bin_boundaries make {needed} bins, but num_bins is {num_bins}")
            num_bins = needed
        num_bins = check_integer(num_bins, "num_bins", 1, MAX_BINS)
        recipe = Bins(num_bins, check_epsilon(epsilon), output_mode)
        keying = Keying.checked(by, min_count, missing_is_key)
        super().__init__(recipe, columns, keying, resumable, **kwargs)
        self.num_bins, self.epsilon, self.output_mode = num_bins, recipe.epsilon, output_mode
        dtype = tf.as_dtype(self._output_dtype("", invert=False))
        if output_mode == "int" and num_bins > dtype.max:
            raise ValueError(f"dtype {dtype.name} cannot hold the bins of num_bins={num_bins}")
        if given is not None:
            self._prepare(Learned(given[0], recipe.tables_of(given[1]), {}))()

    @property
    def bin_boundaries(self) -> np.ndarray:
        """The boundaries as float64, of shape [columns, num_bins - 1]. Unused ones are infinite.

        With `by`, these are not any key's own, but those of all rows, which an unseen key gets.
        `to_table` has each key's.
        """
        if self._state is None or not self._state.has_learned():
            raise AttributeError("the layer has no bin_boundaries before adapt")
        lists = self._feature.lists(self._learned().arrays, groups=slice(0, 1))
        return lists["float_boundaries"].padded(self.num_bins - 1, np.inf)

    def get_config(self) -> dict[str, object]:
        options = ("num_bins", "epsilon", "output_mode")
        return super().get_config() | {name: getattr(self, name) for name in options}

    @property
    def _is_given(self) -> bool:
        return self._state is not None and self._state.layout.facts.get("is_given", False)

    def _new_analyzer(
        self, table: _tables.Table, columns: Sequence[_tables.Name] | None
    ) -> FeatureAnalyzer:
        if self._is_given:
            raise ValueError(f"{self.name} was made with bin_boundaries, so it cannot be adapted")
        return super()._new_analyzer(table, columns)

    def _require_learned(self, has_learned: tf.Tensor) -> None:
        if not self._stored_layout.facts.get("unadapted_is_bin_0"):
            return super()._require_learned(has_learned)
        warn(f"{self.name} was stored before adapt was called, so it puts every value in bin 0")

    def _output_dtype(self, inputs_dtype: str, invert: bool) -> str:
        dtype = self.dtype_policy.compute_dtype
        return "int64" if self.output_mode == "int" and "int" not in dtype else dtype
