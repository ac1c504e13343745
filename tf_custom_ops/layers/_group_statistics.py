"""`GroupStatistics`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import keras
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import backends
from tf_custom_ops._base import Json, Names
from tf_custom_ops._base.tf_private import in_save_context
from tf_custom_ops._features import _folds, _input_types, _keys
from tf_custom_ops._features._feature import FeatureAnalyzer, Keying, Learned
from tf_custom_ops._features._group_options import Options, Smoothing, statistics_from_config
from tf_custom_ops._features._group_statistics import GroupFeature
from tf_custom_ops._features._inputs import Inputs, Reader, Shapes, read_table, shapes_of
from tf_custom_ops._features._layout import Layout
from tf_custom_ops._groups import Statistic
from tf_custom_ops._tables import WHOLE, Name
from tf_custom_ops.layers._base import AdaptableLayer
from tf_custom_ops.layers._store import Snapshot
from tf_custom_ops.layers._stored_layer import StoredLayer


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class GroupStatistics(AdaptableLayer):
    """Gives each row the statistics of its group, as pandas' `groupby().transform` does.

    It maps a table to a dict with a tensor for each statistic. Only `adapt` needs the statistics'
    columns, so a served model needs no label. An unseen or missing key, or one that had no values,
    gets what was learned from all rows; its counts and sums are 0.

    With one key, the input may be that column alone, as in `FeatureSpace`. The statistics then come
    side by side, as one matrix.

    >>> statistics = {"late": tfco.data.Mean("late")}
    >>> rate = tfco.layers.GroupStatistics("city", statistics, smoothing=2, fold_by="id")
    >>> rows = {"id": [1, 2, 3, 4], "city": ["a", "a", "b", "b"], "late": [1, 1, 0, 0]}
    >>> rate.adapt(rows, verbose=False)
    >>> rate({"city": ["a", "b", "new"]})["late"].numpy().tolist()
    [0.75, 0.25, 0.5]

    Args:
      by: The name of the key column, or several. Keys are integers or strings.
      statistics: A statistic of `tfco.data` for each name, other than `List`. The results have the
        dtype of the layer's variables, so that mixed precision cannot overflow a count.
      smoothing: Draws each `Mean` towards that of all rows, as if its group had this many more rows
        with that value. "auto" chooses that number for each key, as `TargetEncoder` does.
      folds: How many folds, by default 5. Any statistic but `Count` needs `fold_by`, or else
        `folds=False` to say that its column is no label.
      fold_by: The columns, of any dtype, whose hash is a row's fold. A row that has them gets what
        the other folds gave, and so learns nothing of its own label. With `training=False`, as in
        `predict`, and in an export, it gets what all rows gave.
      fill_missing: Whether a result of NaN becomes that of all rows. The others are those of
        `RobustScaling`.
    """

    _feature: GroupFeature

    def __init__(
        self,
        by: Names,
        statistics: Mapping[str, Statistic],
        smoothing: Smoothing = 0,
        *,
        folds: int | Literal[False] | None = None,
        fold_by: Names | None = None,
        fill_missing: bool = False,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: object,
    ) -> None:
        if by is None:
            raise TypeError("by must be the name of a column or a list of names, got None")
        options = Options.checked(statistics, smoothing, fill_missing, folds, fold_by)
        keying = Keying.checked(by, min_count, missing_is_key)
        if options.fold_by and set(options.fold_by) <= set(keying.by):
            raise ValueError(f"{fold_by=} would put all rows of a key in one fold: name others too")
        super().__init__(GroupFeature(options, keying), resumable, **kwargs)
        self._check_gives_floats()

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return self._feature.options.statistics

    @property
    def smoothing(self) -> Smoothing:
        return self._feature.options.smoothing

    def get_config(self) -> dict[str, object]:
        return super().get_config() | self._feature.options.to_config()

    @classmethod
    def from_config(cls, config: Json) -> StoredLayer:
        folds = config.get("folds") or False  # Before format 4, None meant no folds.
        options = {"statistics": statistics_from_config(config), "folds": folds}
        return super().from_config({**config, **options})

    def build(self, input_shape: Shapes) -> None:
        if self._state is None:
            self._lay_out(self._layout_of(input_shape))

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: object, training: bool | None = None) -> Inputs:
        return self._run(inputs, training=training)

    def compute_output_shape(self, input_shape: Shapes) -> Shapes:
        layout = self._layout_of(input_shape) if self._state is None else self._layout
        if not isinstance(input_shape, Mapping):
            self._check_one_key()
            return self._feature.matrix_shape(layout, tuple(input_shape))
        _tables.require(input_shape, self._by, self.name)
        return self._feature.output_shape(layout, tuple(input_shape[self._by[0]]))

    def compute_output_spec(self, inputs: Inputs, **unused: object) -> Inputs:
        shapes = self.compute_output_shape(shapes_of(inputs))
        if not isinstance(shapes, Mapping):
            return keras.KerasTensor(shapes, self.variable_dtype)
        return {n: keras.KerasTensor(shape, self.variable_dtype) for n, shape in shapes.items()}

    def compute_mask(self, inputs: Inputs, previous_mask: Inputs | None = None) -> Inputs | None:
        if not isinstance(previous_mask, Mapping):
            return previous_mask
        return dict.fromkeys(self.statistics, previous_mask[self._by[0]])

    @property
    def _by(self) -> tuple[Name, ...]:
        return self._feature.keying.by

    @property
    def _columns_to_learn_from(self) -> list[Name]:
        return [*self._feature.options.value_columns, *self._feature.options.fold_by]

    def _layout_for(self, inputs: object) -> Layout:
        specs = backends.as_readable(inputs)
        columns = specs.items() if isinstance(specs, Mapping) else ()
        return self._layout_of({name: _tables.dense_shape(spec) for name, spec in columns})

    def _layout_of(self, shapes: Shapes) -> Layout:
        columns = shapes.items() if isinstance(shapes, Mapping) else ()
        return self._feature.expected_layout({name: tuple(shape) for name, shape in columns})

    def _misfit(self, layout: Layout) -> str | None:
        own, new = map(self._feature.shapes, (self._layout, layout))
        if own == new:
            return None
        return (
            f"statistics of the shapes {own}, but has learned {new}. Give the model their columns "
            "too, dense or ragged, or the adapted layer as an argument that its config holds"
        )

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

    def _finish(self, analyzer: FeatureAnalyzer) -> Learned:
        learned = super()._finish(analyzer)
        self._feature.check_fits(learned, self.variable_dtype, self.name)
        return learned

    def _read(self, inputs: object, training: object = None) -> Inputs:
        readers: dict[Name, Reader] = {WHOLE: _keys.read}
        if is_table := _tables.is_table(inputs):
            readers = dict.fromkeys(self._fold_by(inputs, training), _folds.read)
            readers |= dict.fromkeys(self._by, _keys.read)
        else:
            self._check_one_key(in_training=bool(training))
        facts = self._layout_in_a_call.facts
        columns = read_table(inputs, readers, self.name, backends.is_any_tensor, facts)
        return columns if is_table else columns[WHOLE]

    def _fold_by(self, table: object, training: object) -> Collection[Name]:
        """Returns the columns that choose each row's fold, or none to go by all rows."""
        fold_by = self._feature.options.fold_by
        if training is not None or not fold_by:
            return fold_by if training else ()
        columns = _tables.split_columns(table, "inputs")
        return fold_by if all(columns.get(name) is not None for name in fold_by) else ()

    def _map(self, inputs: Inputs, state: Snapshot, **options: bool | None) -> Inputs:
        layout, training = state.layout, options["training"]
        if training is None and (in_save_context() or layout.facts.get("folds_need_training")):
            training = False
        columns = inputs if isinstance(inputs, Mapping) else {self._by[0]: inputs}
        fold_by = {name: columns[name] for name in self._fold_by(columns, training)}
        if fold_by and training is None and tf.inside_function():
            tf.compat.v1.get_default_graph().mark_as_unsaveable(
                f"{self.name} was traced with its folds, but an export gives what all rows gave: "
                "call it with training=False, or export a function that is not traced yet"
            )
        _input_types.check_times(layout, fold_by, self.name)
        keys = self._keys_of(columns, layout)
        return self._feature.map(state.tensors, layout, inputs, keys, fold_by, self.variable_dtype)

    def _check_one_key(self, in_training: bool = False) -> None:
        needed = [*self._by, *self._feature.options.fold_by * in_training]
        if len(needed) > 1:
            raise TypeError(f"{self.name} goes by {needed}, so inputs must be a table")
