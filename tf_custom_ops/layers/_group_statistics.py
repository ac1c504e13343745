"""`GroupStatistics`, which gives each row the statistics of its group.

Its layout has a column for each statistic, as wide as the vectors that the statistic is of.
"""

import dataclasses
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, cast

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _groups, _tables
from tf_custom_ops._analysis import Arrays, backends
from tf_custom_ops._base import Json, Names, check_bool, check_integer, tf_private
from tf_custom_ops._groups import Count, Statistic
from tf_custom_ops._tables import WHOLE, Name, Shape
from tf_custom_ops.layers import _inputs, _keys
from tf_custom_ops.layers._base import AdaptableLayer, LayerAnalyzer
from tf_custom_ops.layers._group_analyzer import (
    GroupAnalyzer,
    Options,
    Smoothing,
    fold_of,
    layout_of,
    read_fold_column,
    result_shape,
)
from tf_custom_ops.layers._inputs import Inputs, Shapes
from tf_custom_ops.layers._state import Layout, State, Tensors, check_names, require_shapes

_DEFAULT_FOLDS = 5
_MAX_FOLDS = 100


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
      smoothing: Shrinks each `Mean` towards that of all rows, as if its group had this many more
        rows with that value. "auto" chooses that number for each key, as `TargetEncoder` does.
      folds: How many folds, by default 5. Any statistic but `Count` needs `fold_by`, or else
        `folds=False` to say that its column is no label.
      fold_by: The columns, of any dtype, whose hash is a row's fold. A row that has them gets what
        the other folds gave, and so learns nothing of its own label. With `training=False`, as in
        `predict`, and in an export, it gets what all rows gave.
      fill_missing: Whether a result of NaN becomes that of all rows.
      min_count, missing_is_key, resumable: As in `RobustScaling`.
    """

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
        statistics = _check_statistics(statistics)
        if folds is None and fold_by is None:
            _refuse_leaks(statistics)
        elif (folds is False) != (fold_by is None):
            raise ValueError(f"folds and fold_by go together, got {folds=} and {fold_by=}")
        folds = _DEFAULT_FOLDS if folds is None else folds
        options = Options(
            statistics,
            _check_smoothing(smoothing),
            check_bool(fill_missing, "fill_missing"),
            None if fold_by is None else check_integer(folds, "folds", 2, _MAX_FOLDS),
            () if fold_by is None else check_names(fold_by, "fold_by"),
        )
        super().__init__(by, min_count, missing_is_key, resumable, **kwargs)
        if options.fold_by and set(options.fold_by) <= set(self._by):
            raise ValueError(f"{fold_by=} would put all rows of a key in one fold: name others too")
        self._options = options
        self._check_gives_floats()

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return self._options.statistics

    @property
    def smoothing(self) -> Smoothing:
        return self._options.smoothing

    @property
    def _by(self) -> tuple[Name, ...]:
        return self._key_options.by

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {
            "statistics": [
                [name, {"kind": type(statistic).__name__, **dataclasses.asdict(statistic)}]
                for name, statistic in self.statistics.items()
            ],
            "smoothing": self.smoothing,
            "fill_missing": self._options.fill_missing,
            "folds": self._options.folds or False,
            "fold_by": list(self._options.fold_by) or None,
        }

    @classmethod
    def from_config(cls, config: Json) -> AdaptableLayer:
        statistics = {name: _statistic_of(**options) for name, options in config["statistics"]}
        folds = config.get("folds") or False  # Before format 4, None meant no folds.
        return super().from_config({**config, "statistics": statistics, "folds": folds})

    # Adapting.

    @property
    def _label_columns(self) -> list[Name]:
        return [*self._options.value_columns, *self._options.fold_by]

    def _choose_columns(self, table: _tables.Table, columns: Sequence[Name] | None) -> list[Name]:
        if columns is not None:
            raise ValueError(
                f"{self.name} reads the columns of its statistics, got columns={list(columns)}"
            )
        return []

    def _analyzer(self, names: Sequence[Name]) -> GroupAnalyzer:
        return GroupAnalyzer(self._options, self._key_options, self.resumable)

    def _finish(self, analyzer: LayerAnalyzer) -> State:
        state = super()._finish(analyzer)
        if self.variable_dtype != "float64":
            self._check_precision(state, self.variable_dtype)
        return state

    def _check_precision(self, state: State, dtype: str) -> None:
        """Refuses statistics that overflow `dtype`, or that it cannot tell apart, such as times."""
        table, start = state.arrays["statistics"], 0
        sample = table[:: math.ceil(len(table) / 1024)]
        for name, shape in self._shapes(state.layout).items():
            values, start = sample[:, start : start + math.prod(shape)], start + math.prod(shape)
            for column in values.T:
                if not (column := np.sort(column[np.isfinite(column)])).size:
                    continue
                lower, upper = column[[len(column) // 4, -1 - len(column) // 4]]
                # A total needs only its leading digits, and a spread below 1 may be noise.
                spread_matters = upper - lower > 1 and not self.statistics[name]._is_total
                size, largest = max(abs(lower), abs(upper)), np.abs(column).max()
                if _inputs.is_too_coarse(dtype, size, (upper - lower) * spread_matters, largest):
                    raise ValueError(
                        f"{dtype} is too coarse for the values of statistics[{name!r}], such as "
                        f"{upper}: make {self.name} with dtype='float64'"
                    )

    def _to_table(self, state: State) -> Arrays:
        names = [
            name + (str(list(index)) if index else "")
            for name, shape in self._shapes(state.layout).items()
            for index in np.ndindex(shape)
        ]
        columns = dict(zip(names, state.arrays["statistics"][1:].T, strict=True))
        return _keys.to_table(state.keys, self._by, state.layout.facts, slice(None), columns)

    # The state.

    @property
    def _settings(self) -> Json:
        requests = {name: each._requests()[0] for name, each in self.statistics.items()}
        return {
            "statistics": [[n, r.kernel, *map(float, r.parameters)] for n, r in requests.items()],
            "folds": self._options.folds,
            "fold_by": list(self._options.fold_by),
        }

    def build(self, input_shape: Shapes) -> None:
        if self._state is None:
            self._make_variables(self._layout_of(input_shape))

    def _layout_for(self, inputs: object) -> Layout:
        specs = backends.as_readable(inputs)
        columns = specs.items() if isinstance(specs, Mapping) else ()
        return self._layout_of({name: _tables.dense_shape(spec) for name, spec in columns})

    def _layout_of(self, shapes: Shapes) -> Layout:
        """Infers a layout from the inputs' shapes. A column that they lack counts as scalars."""
        columns = {n: tuple(s) for n, s in shapes.items()} if isinstance(shapes, Mapping) else {}
        rank = len(_batch_shape(columns.get(self._by[0], (None,))))

        def value_shape(statistic: Statistic) -> tuple[int, ...]:
            values = statistic._requests()[0].inputs.get("value")
            shape = columns.get(values.name, ())[rank:] if values and values.takes_vectors else ()
            return () if shape == (1,) or not all(shape) else cast(tuple[int, ...], shape)

        return layout_of({name: value_shape(each) for name, each in self.statistics.items()})

    def _shapes(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        """Returns the shape of each statistic of one group."""
        matrices = layout.facts.get("shapes", {})
        vectors = {name: [] if width is None else [width] for name, width in layout.widths.items()}
        return {
            name: (*matrices.get(name, vectors[name]), *result_shape(statistic))
            for name, statistic in self.statistics.items()
        }

    def _array_shapes(self, layout: Layout, num_keys: int) -> dict[str, tuple[int, ...]]:
        shape = num_keys + 1, sum(map(math.prod, self._shapes(layout).values()))
        folds = self._options.folds
        return {"statistics": shape} | ({"fold_statistics": (folds, *shape)} if folds else {})

    def _blank_arrays(self, layout: Layout) -> Arrays:
        return {n: np.full(shape, np.nan) for n, shape in self._array_shapes(layout, 0).items()}

    def _check_arrays(self, state: State, num_keys: int) -> None:
        if (names := list(state.layout.widths)) != list(self.statistics):
            raise ValueError(f"it has the statistics {list(self.statistics)}, got {names}")
        require_shapes(state.arrays, self._array_shapes(state.layout, num_keys))

    def _reconcile(self, layout: Layout) -> Layout | None:
        if self._state is None:
            return None
        own, new = map(self._shapes, (self._layout, layout))
        if own != new and self._is_adapted():
            raise ValueError(f"{self.name} has statistics of the shapes {own}, but got {new}")
        return layout

    def _describe_mismatch(self, layout: Layout) -> str | None:
        own, new = map(self._shapes, (self._layout, layout))
        if own == new:
            return None
        return (
            f"statistics of the shapes {own}, but has learned {new}. Give the model their columns "
            "too, dense or ragged, or the adapted layer as an argument that its config holds"
        )

    # Calls.

    def compute_output_shape(self, input_shape: Shapes) -> Shapes:
        shapes = self._shapes(self._layout_of(input_shape) if self._state is None else self._layout)
        if not isinstance(input_shape, Mapping):
            self._check_one_key()
            return (*_batch_shape(tuple(input_shape)), sum(map(math.prod, shapes.values())))
        _tables.require(input_shape, self._by, self.name)
        key = tuple(input_shape[self._by[0]])
        return {n: (*_batch_shape(key), *shape) if shape else key for n, shape in shapes.items()}

    def compute_output_spec(self, inputs: Inputs, **unused: object) -> Inputs:
        shapes = self.compute_output_shape(_inputs.shapes_of(inputs))
        if not isinstance(shapes, Mapping):
            return keras.KerasTensor(shapes, self.variable_dtype)
        return {n: keras.KerasTensor(shape, self.variable_dtype) for n, shape in shapes.items()}

    def compute_mask(self, inputs: Inputs, previous_mask: Inputs | None = None) -> Inputs | None:
        if not isinstance(previous_mask, Mapping):
            return previous_mask
        return dict.fromkeys(self.statistics, previous_mask[self._by[0]])

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: object, training: bool | None = None) -> Inputs:
        return self._run(inputs, training=training)

    def _read(self, inputs: object, training: object = None) -> Inputs:
        readers: dict[Name, _inputs.Reader] = {WHOLE: _keys.read}
        if is_table := _tables.is_table(inputs):
            readers = dict.fromkeys(self._fold_by(inputs, training), read_fold_column)
            readers |= dict.fromkeys(self._by, _keys.read)
        else:
            self._check_one_key(in_training=bool(training))
        columns = _inputs.read_table(inputs, readers, self.name, self._unordered_layout.facts)
        return columns if is_table else columns[WHOLE]

    def _fold_by(self, table: object, training: object) -> Collection[Name]:
        """Returns the columns that choose each row's fold, or none to use all rows."""
        fold_by = self._options.fold_by
        if training is not None or not fold_by:
            return fold_by if training else ()
        columns = _tables.split_columns(table, "inputs")
        return fold_by if all(columns.get(name) is not None for name in fold_by) else ()

    def _check_one_key(self, in_training: bool = False) -> None:
        """Refuses a lone column as input if the call needs more than that."""
        needed = [*self._by, *(self._options.fold_by if in_training else ())]
        if len(needed) > 1:
            raise TypeError(f"{self.name} needs the columns {needed}, so inputs must be a table")

    def _apply(
        self, inputs: Inputs, layout: Layout, tensors: Tensors, **options: bool | None
    ) -> Inputs:
        """A table gives a dict of statistics, and a lone key column one matrix of them all."""
        columns = inputs if isinstance(inputs, Mapping) else {self._by[0]: inputs}
        folds = self._find_folds(columns, layout, options["training"])
        groups = self._find_keys(columns, layout, tensors)
        if folds is None:
            rows = tf.gather(tensors["statistics"], groups)
        else:
            rows = tf.gather_nd(tensors["fold_statistics"], tf.stack([folds, groups], axis=1))
        rows = tf.cast(rows, self.variable_dtype)

        shapes, key = self._shapes(layout), columns[self._by[0]]
        outer = key_shape = tf.shape(key)
        if key.shape.rank is not None:
            outer = key_shape[: len(_batch_shape(tuple(key.shape)))]
        sizes = list(map(math.prod, shapes.values()))
        if not isinstance(inputs, Mapping):
            return tf.reshape(rows, tf.concat([outer, [sum(sizes)]], 0))
        return {
            name: tf.reshape(part, tf.concat([outer, shape], 0) if shape else key_shape)
            for (name, shape), part in zip(shapes.items(), tf.split(rows, sizes, 1), strict=True)
        }

    def _find_folds(
        self, columns: Mapping[Name, tf.Tensor], layout: Layout, training: bool | None
    ) -> tf.Tensor | None:
        """Returns each row's fold, or None if the call is to use the statistics of all rows."""
        if training is None and (
            tf_private.in_save_context() or layout.facts.get("folds_need_training")
        ):
            return None
        if not (fold_by := {name: columns[name] for name in self._fold_by(columns, training)}):
            return None
        if training is None and tf.inside_function():
            tf.compat.v1.get_default_graph().mark_as_unsaveable(
                f"{self.name} was traced with its folds, but an export gives what all rows gave: "
                "call it with training=False, or export a function that is not traced yet"
            )
        _inputs.check_times(layout, fold_by, self.name)
        for name, column in fold_by.items():
            dtype = _inputs.narrowest_dtype(column)
            is_large = name in layout.facts.get("needs_float64", ())
            if dtype in ("float16", "bfloat16") or (dtype == "float32" and is_large):
                raise TypeError(
                    f"fold_by column {name!r} has numbers that {dtype} rounds, "
                    "which would move rows to other folds: give it as int64 or float64"
                )
        return fold_of(list(fold_by.values()), self._options.folds or 0)


def _batch_shape(key_shape: Shape) -> Shape:
    """Drops the last axis of the shape [n, 1], which Keras gives a column of scalars."""
    return key_shape[:-1] if len(key_shape) > 1 and key_shape[-1] == 1 else key_shape


def _check_statistics(statistics: object) -> dict[str, Statistic]:
    if not isinstance(statistics, Mapping) or not statistics:
        raise TypeError(f"statistics must be a dict of names and statistics, got {statistics!r}")
    for name, statistic in statistics.items():
        is_fixed = isinstance(statistic, Statistic) and None not in statistic._requests()[0].shape
        if not (isinstance(name, str) and is_fixed):
            raise TypeError(
                f"statistics[{name!r}] must be named by a string and be a statistic of tfco.data "
                f"other than List, got {statistic!r}"
            )
    return dict(statistics)


def _refuse_leaks(statistics: Mapping[str, Statistic]) -> None:
    for name, statistic in statistics.items():
        if not isinstance(statistic, Count):
            raise ValueError(
                f"statistics[{name!r}] is {statistic!r}. If that column is a label, each training "
                "row would see its own: give fold_by= columns that tell the rows apart, such as an "
                "id. If it is no label, say folds=False"
            )


def _check_smoothing(smoothing: object) -> Smoothing:
    if isinstance(smoothing, str) and smoothing == "auto":
        return "auto"
    if not isinstance(smoothing, numbers.Real) or not 0 <= float(smoothing) < math.inf:
        raise ValueError(
            f"smoothing must be 'auto' or a finite number of at least 0, got {smoothing!r}"
        )
    return float(smoothing)


def _statistic_of(kind: str, **options: object) -> Statistic:
    found = getattr(_groups, kind, None)
    if not (isinstance(found, type) and issubclass(found, Statistic)):
        raise ValueError(f"a stored statistic must be one of tfco.data, got {kind!r}")
    return found(**options)
