"""The base of layers that map each number by the quantiles of its column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _arguments, _tables
from tf_custom_ops._summaries import Lists, Summaries
from tf_custom_ops._tables import WHOLE, Name
from tf_custom_ops.layers._base import AdaptableLayer
from tf_custom_ops.layers._layout import Layout, Shape, check_names
from tf_custom_ops.layers._quantile_learner import QuantileLearner
from tf_custom_ops.layers._stores import Arrays, ListsByKey, WeightStore


class _ColumnOrder(tf.Module):
    """`Layout.first_lists` in a variable.

    A traced function thus survives an `adapt` with the columns in another order, and a checkpoint
    or `set_weights` brings the order of the tables with them.
    """

    def __init__(self, first_lists: list[int]) -> None:
        super().__init__()
        self.first_lists = keras.Variable(
            np.array(first_lists, np.int32), dtype="int32", trainable=False, name="first_lists"
        )


class ColumnLayer(AdaptableLayer):
    """Maps a tensor to a tensor, a dict to a dict, and a frame to a matrix or a dict."""

    # The tables of lists, each with what fills it before anything is learned.
    _BLANKS: ClassVar[Mapping[str, np.generic]]

    def __init__(
        self, max_length: int, epsilon: float, columns: Any, by: Any, **kwargs: Any
    ) -> None:
        super().__init__(by, **kwargs)
        self.epsilon = _arguments.check_epsilon(epsilon)
        self.columns = None if columns is None else check_names(columns, "columns")
        self._max_length = max_length
        self._order: _ColumnOrder | None = None

    @property
    def weights(self) -> list[keras.Variable]:
        """The tables and, where only `adapt` said which of their rows a name has, that order."""
        has_free_order = self._has_taken_dicts and self.columns is None and self.by is None
        order = [self._order.first_lists] if has_free_order and self._order is not None else []
        return [*super().weights, *order]

    def build(self, input_shape: Any) -> None:
        if self._layout is None and not isinstance(input_shape, Mapping):
            self._set_layout(Layout.of_shapes({WHOLE: tuple(input_shape)}))

    def get_config(self) -> dict[str, Any]:
        columns = {} if self.columns is None else {"columns": list(self.columns)}
        return {**super().get_config(), "epsilon": self.epsilon, **columns}

    def compute_output_shape(self, input_shape: Any) -> Any:
        if not isinstance(input_shape, Mapping):
            if self._layout is not None:
                self._check_shape(tuple(input_shape), self._layout.width_of(None), "inputs")
            return self._output_shape(tuple(input_shape), in_table=False)
        shapes = {}
        for name, width in self._select(input_shape).items():
            self._check_shape(tuple(input_shape[name]), width, f"inputs[{name!r}]")
            shapes[name] = self._output_shape(tuple(input_shape[name]), in_table=True)
        return shapes

    def compute_output_spec(self, inputs: Any) -> Any:
        def spec(shape: Shape, like: keras.KerasTensor) -> keras.KerasTensor:
            structure = {kind: True for kind in ("sparse", "ragged") if getattr(like, kind, False)}
            return keras.KerasTensor(
                shape, self._output_dtype, **(structure if self._keeps_structure else {})
            )

        if not isinstance(inputs, Mapping):
            self._refuse_without_keys()
            return spec(self.compute_output_shape(inputs.shape), inputs)
        shapes = self.compute_output_shape({name: part.shape for name, part in inputs.items()})
        return {name: spec(shape, inputs[name]) for name, shape in shapes.items()}

    # What a subclass supplies.

    def _learn_lists(self, summaries: Summaries) -> dict[str, Lists]:
        """Returns each table's lists, one for each summary."""
        raise NotImplementedError

    def _map(self, values: tf.Tensor, lists: tf.Tensor, groups: tf.Tensor | None) -> tf.Tensor:
        """Maps each value by its list, which `self._store.look_up(lists, groups)` finds."""
        raise NotImplementedError

    def _encode(self, mapped: Any, *, in_table: bool) -> Any:
        return tf.cast(mapped, self._output_dtype)

    def _output_shape(self, shape: Shape, *, in_table: bool) -> Shape:
        return shape

    @property
    def _output_dtype(self) -> str:
        return self.dtype_policy.compute_dtype

    @property
    def _keeps_structure(self) -> bool:
        return True

    @property
    def _sketch_epsilon(self) -> float:
        return self.epsilon

    # Learning.

    def _new_learner(self, table: _tables.Table, columns: Sequence[Name] | None) -> QuantileLearner:
        if columns is not None and self.columns not in (None, tuple(columns)):
            raise ValueError(
                f"{self.name} was made with columns={list(self.columns)}, got {list(columns)}"
            )
        wanted = columns or self.columns
        if wanted is None and self._fixed_layout and table.names:
            wanted = list(self._fixed_layout.widths)  # Not a label, say, that the model never gets.
        table.require(self.by or (), "by")
        names = table.pick_numbers(wanted, self.by or ())
        return QuantileLearner(table, names, self.by or (), self._sketch_epsilon)

    def _conclude(self, learner: QuantileLearner) -> tuple[Layout, Arrays]:
        layout, arrays = learner.conclude(self._learn_lists, self._BLANKS, self._max_length)
        if self._layout and not self._layout.has_names and not layout.has_names:
            self._check_fits(layout)
            return self._layout, arrays  # One column stays as strict about shapes as it was built.
        return layout, arrays

    # The state.

    def _check_fits(self, layout: Layout) -> None:
        if self._layout and self.by is None and layout.num_lists != self._layout.num_lists:
            raise ValueError(
                f"{self.name} was built for {self._layout.num_lists} columns, "
                f"but data has {layout.num_lists}"
            )
        if (fixed := self._fixed_layout) and layout.has_names and not layout.has_columns_of(fixed):
            raise ValueError(
                f"{self.name} is in use with the columns {list(fixed.widths)}, "
                f"but data has {list(layout.widths)} or other widths: make a new layer"
            )

    def _check_restored(self) -> None:
        assert self._layout is not None
        if self.by and (restored := len(self._store.table("starts"))) != self._layout.num_lists:
            raise ValueError(
                f"{self.name} was restored with {restored} columns, but its inputs have "
                f"{list(self._layout.widths)}: make the layer with columns="
            )

    @property
    def _fixed_layout(self) -> Layout | None:
        is_fixed = self._names_are_fixed and self._layout and self._layout.has_names
        return self._layout if is_fixed else None

    def _set_layout(self, layout: Layout) -> None:
        first_lists = list(layout.first_lists.values())
        with tf.init_scope():
            if self._order is not None and self._order.first_lists.shape == (len(first_lists),):
                self._order.first_lists.assign(first_lists)
            elif self._order is not None or len(first_lists) > 1:
                self._order = _ColumnOrder(first_lists)
        super()._set_layout(layout)

    def _follow_restored_order(self) -> None:
        """A checkpoint and `set_weights` assign to the variable without telling the layer."""
        if self._order is None or self._layout is None or not tf.executing_eagerly():
            return
        first_lists = self._order.first_lists.numpy().tolist()
        if first_lists != list(self._layout.first_lists.values()):
            self._layout = self._layout.reordered(first_lists)

    def _header(self) -> dict[str, Any]:
        self._follow_restored_order()
        return super()._header()

    def _first_list(self, name: Name | None) -> tf.Tensor:
        assert self._layout is not None
        if name is None or self._order is None:
            return tf.constant(0)
        place = list(self._layout.first_lists).index(name)
        return tf.gather(tf.convert_to_tensor(self._order.first_lists.value), place)

    def _new_store(self, layout: Layout) -> WeightStore | ListsByKey:
        if self.by is not None:
            dtypes = {name: blank.dtype for name, blank in self._BLANKS.items()}
            return ListsByKey(dtypes, self._max_length)
        if (size := layout.num_lists * self._max_length) > 2**28:
            raise ValueError(f"{self.name} would hold {size} numbers, but the limit is {2**28}")
        weights = {}
        for name, blank in self._BLANKS.items():
            weights[name] = self.add_weight(
                name=name,
                shape=(layout.num_lists, self._max_length),
                dtype=blank.dtype.name,
                initializer=lambda shape, dtype, blank=blank: np.full(shape, blank),
                trainable=False,
                autocast=False,
            )
            setattr(self, f"_{name}", weights[name])  # A tf.train.Checkpoint goes by this name.
        return WeightStore(weights, next(iter(self._BLANKS.values())))

    # Applying.

    def _layout_for_inputs(self, inputs: Any) -> Layout:
        def spec(part: Any) -> Any:
            if not isinstance(part, keras.KerasTensor):
                return part
            is_dense = not (part.sparse or getattr(part, "ragged", False))
            return tf.TensorSpec(part.shape if is_dense else [None], part.dtype)

        is_dict = isinstance(inputs, Mapping)
        specs = {name: spec(part) for name, part in inputs.items()} if is_dict else spec(inputs)
        columns = _tables.read_columns(specs, "inputs")
        names = _tables.pick_numbers(
            columns, None if WHOLE in columns else self.columns, self.by or ()
        )
        return Layout.of_shapes({name: _tables.dense_shape(columns[name].spec) for name in names})

    def _apply(self, inputs: Any) -> Any:
        assert self._layout is not None
        if isinstance(inputs, tf.Tensor) or not _tables.is_table(inputs):
            self._refuse_without_keys()
            return self._encode(self._map_stored(inputs, None, None, "inputs"), in_table=False)
        is_frame = _tables.as_frame(inputs, "inputs") is not None
        gives_matrix = is_frame and self.columns is None and self.by is None
        if gives_matrix and not self._layout.has_names:
            return self._apply(_tables.as_numbers(inputs, "inputs"))

        self._follow_restored_order()
        columns = _tables.read_columns(inputs, "inputs")
        groups = None
        if self.by is not None:
            _tables.require(columns, self.by, self.name)
            groups = self._store.keys.groups([columns[name].keys() for name in self.by])
        mapped = {}
        for name, width in self._select(columns).items():
            column = columns[name]
            if width is None and column.has_ragged_lists:  # A gap for a row is no row of gaps.
                column = column.as_ragged()
            known_as = name if self._layout.has_names else None
            mapped[name] = self._map_stored(column.numbers(), known_as, groups, column.label)
        if gives_matrix:
            return self._encode(_as_matrix(mapped), in_table=False)
        return {name: self._encode(part, in_table=True) for name, part in mapped.items()}

    def _select(self, columns: Mapping[Name, Any]) -> Mapping[Name, int | None]:
        """Returns the width of each column to map."""
        assert self._layout is not None
        if self._layout.has_names:
            _tables.require(columns, [*self._layout.widths, *(self.by or ())], self.name)
            return self._layout.widths
        if self.columns is None or self._layout.num_lists > 1:
            raise ValueError(
                f"{self.name} knows no column by name, as it learned from numbers and not from a "
                f"table; got the columns {list(columns)}"
            )
        _tables.require(columns, self.columns, self.name)
        return dict.fromkeys(self.columns)

    def _map_stored(
        self, column: Any, name: Name | None, groups: tf.Tensor | None, label: str
    ) -> Any:
        """Maps a dense, ragged or sparse column. A `name` of None means all columns at once."""
        assert self._layout is not None
        values, rows = _tables.stored_values(column)
        values = _tables.as_numbers(values, label)
        width = self._layout.width_of(name)
        if rows is not None and values.shape.rank == 1 and width not in (None, 1):
            raise ValueError(f"{self.name} has {width} columns, so {label} must be dense")
        if (shape := values.shape).rank is not None:
            self._check_shape(tuple(shape.as_list()), width, label)
        if groups is not None:
            groups = _beside_values(groups, values, rows, label)
        return _tables.with_stored_values(column, self._map_column(values, name, groups))

    def _map_column(
        self, values: tf.Tensor, name: Name | None, groups: tf.Tensor | None
    ) -> tf.Tensor:
        assert self._layout is not None
        lists, width = self._first_list(name), self._layout.width_of(name)
        if width not in (None, 1):
            if values.shape.rank is None or values.shape[-1] is None:
                values = tf.ensure_shape(values, values.shape[:-1].concatenate([width]))
            lists += tf.range(width)
        return self._map(values, lists, groups)

    def _check_shape(self, shape: Shape, width: int | None, label: str) -> None:
        if width is None or (width == 1 and len(shape) < 2):
            return
        if not shape or shape[-1] not in (None, width):
            verb = "have" if label == "inputs" else "has"
            raise ValueError(f"{self.name} has {width} columns, but {label} {verb} shape {shape}")

    def _refuse_without_keys(self) -> None:
        if self.by is not None:
            raise TypeError(f"{self.name} goes by {list(self.by)}, so inputs must be a table")


def _as_matrix(columns: Mapping[Name, Any]) -> tf.Tensor:
    for name, column in columns.items():
        if not isinstance(column, tf.Tensor):
            raise TypeError(
                f"inputs[{name!r}] is ragged, so it fits no matrix: make the layer with columns="
            )
    parts = [part[:, None] if part.shape.rank == 1 else part for part in columns.values()]
    if len({part.dtype for part in parts}) > 1:  # Columns of float32 are mapped as such.
        parts = [tf.cast(part, tf.float64) for part in parts]
    return tf.concat(parts, axis=-1)


def _beside_values(
    groups: tf.Tensor, values: tf.Tensor, rows: tf.Tensor | None, label: str
) -> tf.Tensor:
    """Shapes the group of each row so that it broadcasts to the values of that row."""
    if rows is not None:
        groups = tf.gather(groups, rows)
    shape = tf.shape(values)
    one_for_each_row = tf.concat([shape[:1], tf.ones_like(shape[1:])], axis=0)
    with _tables.naming(f"{label} needs a key for each row"):
        return tf.reshape(groups, one_for_each_row)
