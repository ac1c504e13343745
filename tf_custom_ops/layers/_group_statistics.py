"""`GroupStatistics`."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import WHOLE, Name
from tf_custom_ops.data import _statistics
from tf_custom_ops.layers._base import AdaptableLayer
from tf_custom_ops.layers._group_learner import GroupLearner
from tf_custom_ops.layers._layout import Layout, Shape
from tf_custom_ops.layers._stores import Arrays, KeyedStore

_KINDS = ("Count", "CountDistinct", "Sum", "Mean", "Variance", "Min", "Max", "Quantiles")


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class GroupStatistics(AdaptableLayer):
    """Gives each row the statistics of its group, as pandas' `groupby().transform` does.

    It maps a table to a dict with a tensor for each statistic. Only `adapt` needs the statistics'
    columns, so a served model needs no label. An unseen or missing key, or one that had no values,
    gets what was learned from all rows; its counts and sums are 0.

    With one key, the input may be that column alone, as in `FeatureSpace`. The statistics then come
    side by side, as one matrix.

    >>> rate = tfco.layers.GroupStatistics("city", {"late": tfco.data.Mean("late")}, smoothing=2)
    >>> rate.adapt({"city": ["a", "a", "b", "b"], "late": [1, 1, 0, 0]}, verbose=False)
    >>> rate({"city": ["a", "b", "new"]})["late"].numpy().tolist()
    [0.75, 0.25, 0.5]

    Args:
      by: The name of the key column, or several. Keys are integers or strings.
      statistics: A statistic of `tfco.data` for each name, other than `List`. The results have the
        dtype of the layer's variables, so that mixed precision cannot overflow a count.
      smoothing: Draws each `Mean` towards that of all rows, as if its group had this many more rows
        with that value.
    """

    def __init__(
        self, by: Any, statistics: Mapping[str, Any], smoothing: float = 0, **kwargs: Any
    ) -> None:
        if by is None:
            raise TypeError("by must be the name of a column or a list of names, got None")
        super().__init__(by, **kwargs)
        self._check_gives_floats()
        if not isinstance(smoothing, numbers.Real) or not 0 <= float(smoothing) < math.inf:
            raise ValueError(f"smoothing must be a finite number of at least 0, got {smoothing!r}")
        if not isinstance(statistics, Mapping) or not statistics:
            raise TypeError(
                f"statistics must be a dict of names and statistics, got {statistics!r}"
            )
        for name, statistic in statistics.items():
            if not isinstance(name, str) or type(statistic).__name__ not in _KINDS:
                raise TypeError(
                    f"statistics[{name!r}] must be named by a string and be one of "
                    f"tfco.data's {_KINDS}, got {statistic!r}"
                )
        self.statistics: dict[Any, _statistics.Statistic] = dict(statistics)
        self.smoothing: float = float(smoothing)

    def get_config(self) -> dict[str, Any]:
        statistics = [[name, _to_config(statistic)] for name, statistic in self.statistics.items()]
        return {**super().get_config(), "statistics": statistics, "smoothing": self.smoothing}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> AdaptableLayer:
        statistics = {name: _from_config(**options) for name, options in config["statistics"]}
        return super().from_config({**config, "statistics": statistics})

    def compute_output_shape(self, input_shape: Any) -> Any:
        if not isinstance(input_shape, Mapping):
            self._check_one_key()
            return (*_rows(tuple(input_shape)), sum(map(math.prod, self._shapes.values())))
        _tables.require(input_shape, self.by, self.name)
        keys = tuple(input_shape[self.by[0]])
        return {
            name: (*_rows(keys), *shape) if shape else keys for name, shape in self._shapes.items()
        }

    def compute_output_spec(self, inputs: Any) -> Any:
        if not isinstance(inputs, Mapping):
            return keras.KerasTensor(self.compute_output_shape(inputs.shape), self.variable_dtype)
        shapes = self.compute_output_shape({name: part.shape for name, part in inputs.items()})
        return {
            name: keras.KerasTensor(shape, self.variable_dtype) for name, shape in shapes.items()
        }

    @property
    def _shapes(self) -> dict[str, tuple[Any, ...]]:
        """Of each statistic of one group. Until `adapt`, no column is taken for one of vectors."""
        widths = self._layout.widths if self._layout else {}
        return {
            name: (*([widths[name]] if widths.get(name) else []), *statistic._shape)
            for name, statistic in self.statistics.items()
        }

    def _new_store(self, layout: Layout) -> KeyedStore:
        return KeyedStore({"statistics": np.zeros([0, 0])})

    def _layout_for_inputs(self, inputs: Any) -> Layout:
        return Layout(dict.fromkeys(self.statistics))

    def _new_learner(self, table: _tables.Table, columns: Sequence[Name] | None) -> GroupLearner:
        if columns is not None:
            raise ValueError(
                f"{self.name} reads the columns of its statistics, got columns={list(columns)}"
            )
        return GroupLearner(self.by, self.statistics, table.is_weighted)

    def _conclude(self, learner: GroupLearner) -> tuple[Layout, Arrays]:
        return learner.conclude(self.smoothing)

    def _check_fits(self, layout: Layout) -> None:
        is_fixed = self._layout is not None and self._has_learned()
        if list(layout.widths) != list(self.statistics) or (is_fixed and layout != self._layout):
            raise ValueError(
                f"{self.name} has statistics of the shapes {self._shapes}, "
                f"but got columns of the widths {dict(layout.widths)}"
            )

    def _apply(self, inputs: Any) -> Any:
        columns = _tables.read_columns(inputs, "inputs")
        if WHOLE in columns:
            self._check_one_key()
        names = [WHOLE] if WHOLE in columns else self.by
        _tables.require(columns, names, self.name)
        keys = [columns[name].keys() for name in names]
        rows = tf.gather(self._store.table("statistics"), self._store.keys.groups(keys))
        rows = tf.cast(rows, self.variable_dtype)

        like = keys[0].values
        key_shape = tf.shape(like)
        outer = key_shape if like.shape.rank is None else key_shape[: len(_rows(tuple(like.shape)))]
        sizes = list(map(math.prod, self._shapes.values()))
        if WHOLE in columns:
            return tf.reshape(rows, tf.concat([outer, [sum(sizes)]], 0))
        return {
            name: tf.reshape(part, tf.concat([outer, shape], 0) if shape else key_shape)
            for (name, shape), part in zip(
                self._shapes.items(), tf.split(rows, sizes, 1), strict=True
            )
        }

    def _check_one_key(self) -> None:
        if len(self.by) > 1:
            raise TypeError(f"{self.name} goes by {list(self.by)}, so inputs must be a table")


def _rows(key_shape: Shape) -> Shape:
    """Keras gives a column the shape [n, 1], where a vector takes the place of the 1."""
    return key_shape[:-1] if len(key_shape) > 1 and key_shape[-1] == 1 else key_shape


def _to_config(statistic: _statistics.Statistic) -> dict[str, Any]:
    config: dict[str, Any] = {"kind": type(statistic).__name__, "column": statistic._column}
    if statistic._weights is not None:
        config["weights"] = statistic._weights
    if isinstance(statistic, _statistics.Variance):
        config["ddof"] = statistic._parameters[0]
    if isinstance(statistic, _statistics.Quantiles):
        config["epsilon"], *fractions = statistic._parameters
        config["fractions"] = np.reshape(
            fractions, cast(tuple[int, ...], statistic._shape)
        ).tolist()
    return config


def _from_config(kind: str, **options: Any) -> _statistics.Statistic:
    if kind not in _KINDS:
        raise ValueError(f"a stored statistic must be one of {_KINDS}, got {kind!r}")
    return getattr(_statistics, kind)(**options)
