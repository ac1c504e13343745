"""`GroupStatistics`."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import keras
import tensorflow as tf

from tf_custom_ops import _arguments, _groups, _tables
from tf_custom_ops._features import _folds
from tf_custom_ops._features._feature import FeatureAnalyzer, Tensors
from tf_custom_ops._features._group_analyzer import FOLDABLE, Options, shape_of
from tf_custom_ops._features._group_statistics import GroupFeature
from tf_custom_ops._features._layout import Layout, check_names
from tf_custom_ops._groups import Statistic
from tf_custom_ops._tables import WHOLE, Name, Shape
from tf_custom_ops.layers import _inputs
from tf_custom_ops.layers._base import AdaptableLayer, check_keying

_MOST_FOLDS = 100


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
        with that value. "auto" chooses that number for each key, as `TargetEncoder` does.
      folds: With `training=True`, a row gets what the rows of the other folds gave, so that it
        learns nothing of its own label. For `Count`, `Sum`, `Mean` and `Variance`.
      fold_by: The columns, of any dtype, whose hash is a row's fold. Only training reads them.
      fill_missing: Whether a result of NaN becomes that of all rows. The others are those of
        `RobustScaling`.
    """

    _feature: GroupFeature

    def __init__(
        self,
        by: Any,
        statistics: Mapping[str, Statistic],
        smoothing: float | Literal["auto"] = 0,
        *,
        folds: int | None = None,
        fold_by: Any = None,
        fill_missing: bool = False,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: Any,
    ) -> None:
        if by is None:
            raise TypeError("by must be the name of a column or a list of names, got None")
        if (folds is None) != (fold_by is None):
            raise ValueError(f"folds and fold_by go together, got {folds=} and {fold_by=}")
        options = Options(
            _check_statistics(statistics, is_folded=folds is not None),
            _check_smoothing(smoothing),
            _arguments.check_bool(fill_missing, "fill_missing"),
            None if folds is None else _arguments.check_integer(folds, "folds", 2, _MOST_FOLDS),
            () if fold_by is None else check_names(fold_by, "fold_by"),
        )
        keying = check_keying(by, min_count, missing_is_key)
        if options.fold_by and set(options.fold_by) <= set(keying.by):
            raise ValueError(f"{fold_by=} would put all rows of a key in one fold: name others too")
        super().__init__(GroupFeature(options, keying), resumable, **kwargs)
        self._check_gives_floats()

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return self._feature.options.statistics

    @property
    def smoothing(self) -> float | Literal["auto"]:
        return self._feature.options.smoothing

    def get_config(self) -> dict[str, Any]:
        options = self._feature.options
        statistics = [
            [name, {"kind": type(statistic).__name__, **dataclasses.asdict(statistic)}]
            for name, statistic in options.statistics.items()
        ]
        plain = {"statistics": statistics, "fold_by": list(options.fold_by) or None}
        return super().get_config() | options._asdict() | plain

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Any:
        statistics = {name: _from_config(**options) for name, options in config["statistics"]}
        return super().from_config({**config, "statistics": statistics})

    def build(self, input_shape: Any) -> None:
        if self._state is None:
            self._lay_out(self._layout_for(input_shape))

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any, training: bool | None = False) -> Any:
        training = bool(training)
        return self._run(functools.partial(self._map, training=training), inputs, training=training)

    def compute_output_shape(self, input_shape: Any) -> Any:
        layout = self._layout_for(input_shape) if self._state is None else self._layout
        shapes = self._feature.shapes(layout)
        if not isinstance(input_shape, Mapping):
            self._check_one_key()
            return (*_rows(tuple(input_shape)), sum(map(math.prod, shapes.values())))
        _tables.require(input_shape, self._keys, self.name)
        keys = tuple(input_shape[self._keys[0]])
        return {name: (*_rows(keys), *shape) if shape else keys for name, shape in shapes.items()}

    def compute_output_spec(self, inputs: Any, **unused: Any) -> Any:
        if not isinstance(inputs, Mapping):
            return keras.KerasTensor(self.compute_output_shape(inputs.shape), self.variable_dtype)
        shapes = self.compute_output_shape({name: part.shape for name, part in inputs.items()})
        return {n: keras.KerasTensor(shape, self.variable_dtype) for n, shape in shapes.items()}

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        if not isinstance(previous_mask, Mapping):
            return previous_mask
        return dict.fromkeys(self.statistics, previous_mask[self._keys[0]])

    @property
    def _keys(self) -> tuple[Name, ...]:
        return self._feature.keying.by

    @property
    def _columns_to_learn_from(self) -> list[Name]:
        return [*self._feature.options.value_columns, *self._feature.options.fold_by]

    def _layout_for(self, inputs: Any) -> Layout:
        """Until `adapt`, no statistic is taken to be of vectors."""
        return Layout(dict.fromkeys(self.statistics))

    def _fitted(self, layout: Layout) -> Layout | None:
        if self._state is None:
            return None
        own, new = map(self._feature.shapes, (self._layout, layout))
        if own != new and self._state.has_learned():
            raise ValueError(f"{self.name} has statistics of the shapes {own}, but got {new}")
        return layout

    def _new_analyzer(
        self, table: _tables.Table, columns: Sequence[Name] | None
    ) -> FeatureAnalyzer:
        if columns is not None:
            raise ValueError(
                f"{self.name} reads the columns of its statistics, got columns={list(columns)}"
            )
        return self._feature.analyzer(self.resumable)

    def _read(self, inputs: Any, training: bool | None = None, **unused: Any) -> Any:
        fold_by = self._feature.options.fold_by
        if not _tables.is_table(inputs):
            self._check_one_key(in_training=bool(training))
            return _inputs.read_table(inputs, {WHOLE: _inputs.read_keys}, self.name)[WHOLE]
        if training is None:  # Keras will tell, from the model that the layer is in.
            fold_by = tuple(n for n in fold_by if n in _tables.read_columns(inputs, "inputs"))
        readers: dict[Name, _inputs.Reader] = dict.fromkeys(self._keys, _inputs.read_keys)
        if training is not False:
            readers = dict.fromkeys(fold_by, _folds.read) | readers
        return _inputs.read_table(inputs, readers, self.name)

    def _map(self, inputs: Any, tensors: Tensors, training: bool) -> Any:
        assert self._state is not None
        is_table = isinstance(inputs, Mapping)
        columns = inputs if is_table else {self._keys[0]: inputs}
        fold_by = {name: columns[name] for name in self._feature.options.fold_by if training}
        keys = _inputs.key_text(columns, self._keys)
        rows = self._feature.map(tensors, self._state.layout, keys, fold_by)
        rows = tf.cast(rows, self.variable_dtype)

        shapes, like = self._feature.shapes(self._state.layout), columns[self._keys[0]]
        key_shape = tf.shape(like)
        outer = key_shape if like.shape.rank is None else key_shape[: len(_rows(tuple(like.shape)))]
        sizes = list(map(math.prod, shapes.values()))
        if not is_table:
            return tf.reshape(rows, tf.concat([outer, [sum(sizes)]], 0))
        return {
            name: tf.reshape(part, tf.concat([outer, shape], 0) if shape else key_shape)
            for (name, shape), part in zip(shapes.items(), tf.split(rows, sizes, 1), strict=True)
        }

    def _check_one_key(self, in_training: bool = False) -> None:
        needed = [*self._keys, *self._feature.options.fold_by * in_training]
        if len(needed) > 1:
            raise TypeError(f"{self.name} goes by {needed}, so inputs must be a table")


def _rows(key_shape: Shape) -> Shape:
    """Keras gives a column the shape [n, 1], where a vector takes the place of the 1."""
    return key_shape[:-1] if len(key_shape) > 1 and key_shape[-1] == 1 else key_shape


def _check_statistics(statistics: Any, is_folded: bool) -> dict[str, Statistic]:
    if not isinstance(statistics, Mapping) or not statistics:
        raise TypeError(f"statistics must be a dict of names and statistics, got {statistics!r}")
    for name, statistic in statistics.items():
        is_fixed = isinstance(statistic, Statistic) and None not in shape_of(statistic)
        if not (isinstance(name, str) and is_fixed):
            raise TypeError(
                f"statistics[{name!r}] must be named by a string and be a statistic of tfco.data "
                f"other than List, got {statistic!r}"
            )
        if is_folded and not isinstance(statistic, FOLDABLE):
            raise ValueError(
                f"folds work for Count, Sum, Mean and Variance, but statistics[{name!r}] is "
                f"{statistic!r}"
            )
    return dict(statistics)


def _check_smoothing(smoothing: Any) -> float | Literal["auto"]:
    if isinstance(smoothing, str) and smoothing == "auto":
        return "auto"
    if not isinstance(smoothing, numbers.Real) or not 0 <= float(smoothing) < math.inf:
        raise ValueError(
            f"smoothing must be 'auto' or a finite number of at least 0, got {smoothing!r}"
        )
    return float(smoothing)


def _from_config(kind: str, **options: Any) -> Statistic:
    found = getattr(_groups, kind, None)
    if not (isinstance(found, type) and issubclass(found, Statistic)):
        raise ValueError(f"a stored statistic must be one of tfco.data, got {kind!r}")
    return found(**options)
