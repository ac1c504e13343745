"""The base of layers that apply a `ColumnTransform` to each numeric column."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays, backends
from tf_custom_ops._base import Foreign, Json, Names
from tf_custom_ops._quantiles import Lists
from tf_custom_ops._tables import WHOLE, AnyTensor, Name, Shape
from tf_custom_ops.layers import _inputs, _keys
from tf_custom_ops.layers._base import AdaptableLayer
from tf_custom_ops.layers._column_transform import (
    ColumnAnalyzer,
    ColumnTransform,
    KeyedLookup,
    Lookup,
    RowLookup,
)
from tf_custom_ops.layers._inputs import Inputs, Shapes
from tf_custom_ops.layers._state import (
    ORDER,
    Layout,
    State,
    Tensors,
    Values,
    check_names,
    require_shapes,
)


class _FrameColumns(dict[Name, AnyTensor]):
    """The columns of a frame, whose results are joined into one matrix."""


class _Stack(NamedTuple):
    """Columns that agree in these fields are stacked and mapped together, for a small graph."""

    width: int | None
    dtype: tf.DType
    shape: Shape
    alone: tuple[Name] | None  # The name of a column that cannot be stacked with any other.


class ColumnwiseLayer(AdaptableLayer):
    """Maps a tensor to a tensor, a dict to a dict, and a frame to a matrix or a dict."""

    _stores_order = True

    def __init__(
        self,
        transform: ColumnTransform,
        columns: Names | None = None,
        by: Names | None = None,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__(by, min_count, missing_is_key, resumable, **kwargs)
        self._transform = transform
        self.columns = None if columns is None else check_names(columns, "columns")
        self._rounded_to: str | None = None  # A dtype that Keras casts the next inputs through.

    def get_config(self) -> dict[str, object]:
        columns = {} if self.columns is None else {"columns": list(self.columns)}
        return super().get_config() | columns

    def _output_dtype(self, inputs_dtype: str, invert: bool) -> str:
        if not invert:
            return self.dtype_policy.compute_dtype
        return "float64" if inputs_dtype == "float64" else self.variable_dtype

    # Adapting.

    def _choose_columns(self, table: _tables.Table, columns: Sequence[Name] | None) -> list[Name]:
        if columns is not None and self.columns not in (None, tuple(columns)):
            raise ValueError(
                f"{self.name} was made with columns={list(self.columns)}, got {list(columns)}"
            )
        wanted = columns or self.columns
        own = () if self._state is None else self._state.layout.widths
        if wanted is None and own and all(name in table.names for name in own):
            wanted = [name for name in table.names if name in own]  # So a label stays out.
        table.require(self.by or (), "by")
        names = table.pick_numbers(wanted, self.by or ())
        if not self.by:
            table.refuse_unbatched(names)
        return names

    def _analyzer(self, names: Sequence[Name]) -> ColumnAnalyzer:
        return ColumnAnalyzer(self._transform, self._key_options, names, self.resumable)

    def _to_table(self, state: State) -> Arrays:
        layout, arrays, metadata, keys = state
        rows, columns = self._transform.describe(self._lists(arrays | metadata, slice(1, None)))
        lists, groups = np.divmod(rows, 1 if keys is None else len(keys))
        labels = [
            index if name is WHOLE else name if size == 1 else f"{name}[{index}]"
            for name, size in layout.sizes.items()
            for index in range(size)
        ]
        columns = {"column": np.array(labels, object)[lists], **columns}
        if not self.by:
            return columns
        return _keys.to_table(keys, self.by, layout.facts, groups, columns)

    def _lists(self, arrays: Arrays, groups: slice) -> dict[str, Lists]:
        """Returns the tables among `arrays`, by column and then by these key numbers, if any."""
        transform = self._transform
        first = arrays[next(iter(transform.tables))]
        if self.by:
            starts, lengths = (arrays[name][:, groups].ravel() for name in ("starts", "lengths"))
        else:
            starts, lengths = np.arange(len(first)) * first.shape[1], (~np.isnan(first)).sum(1)
        places, splits = _tables.concat_ranges(starts, lengths), _tables.splits_of(lengths)
        names = [name for name in (*transform.tables, *transform.metadata) if name in arrays]
        return {name: Lists(arrays[name].ravel()[places], splits) for name in names}

    # The state.

    @property
    def _settings(self) -> Json:
        return {"tables": list(self._transform.tables), "max_length": self._transform.max_length}

    def build(self, input_shape: Shapes) -> None:
        """Makes the variables. A dict without `columns=` waits for a call, which has dtypes."""
        if self._state is not None:
            return
        if not isinstance(input_shape, Mapping):
            self._make_variables(Layout.of_shapes({WHOLE: tuple(input_shape)}))
        elif self.columns is not None:
            self._make_variables(
                Layout.of_shapes({name: input_shape[name] for name in self.columns})
            )

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Takes the tables with or without the order of their columns."""
        count, weights = len(self._transform.tables), list(weights)
        if self.weights and not self.by and len(weights) in (count, count + 1):
            weights = [*weights, *self.get_weights()[len(weights) :]][: len(self.weights)]
        super().set_weights(weights)

    def _weight_names(self, layout: Layout) -> Collection[str]:
        if self.by:
            return ()
        tables = list(self._transform.tables)
        is_order_learned = self.columns is None and len(layout.widths) > 1
        return [*tables, ORDER] if is_order_learned else tables

    def _layout_for(self, inputs: object) -> Layout:
        specs = backends.as_readable(inputs)
        columns = _tables.read_columns(specs, "inputs")
        if WHOLE in columns:
            self._refuse_if_keyed()
        names = _tables.pick_numbers(
            columns, None if WHOLE in columns else self.columns, self.by or ()
        )
        return Layout.of_shapes({name: _tables.dense_shape(columns[name].spec) for name in names})

    def _blank_arrays(self, layout: Layout) -> Arrays:
        blanks = self._transform.tables.items()
        if not self.by:
            self._transform.check_size(layout)
            shape = (layout.num_lists, self._transform.max_length)
            return {name: np.full(shape, blank) for name, blank in blanks}
        places = dict.fromkeys(("starts", "lengths"), np.zeros([1, 1], np.int64))
        return {name: np.zeros([1], blank.dtype) for name, blank in blanks} | places

    def _check_arrays(self, state: State, num_keys: int) -> None:
        layout, arrays = state.layout, state.arrays
        tables, max_length = list(self._transform.tables), self._transform.max_length
        if not self.by:
            require_shapes(arrays, dict.fromkeys(tables, (layout.num_lists, max_length)))
            return
        size = np.size(arrays.get(tables[0], ()))
        require_shapes(arrays, dict.fromkeys(tables, (size,)))
        if len(arrays.get("starts", ())) not in (0, layout.num_lists) and num_keys:
            raise ValueError(
                f"it was restored with {len(arrays['starts'])} columns, but its inputs have "
                f"{list(layout.widths)}: make the layer with columns="
            )
        num_lists = layout.num_lists if num_keys else 1
        require_shapes(arrays, dict.fromkeys(("starts", "lengths"), (num_lists, num_keys + 1)))
        starts, lengths = arrays["starts"], arrays["lengths"]
        if lengths.max() > max_length:
            raise ValueError(f"its lists have at most {max_length} numbers, got {lengths.max()}")
        if min(starts.min(), lengths.min()) < 0 or (starts + lengths).max() >= size:
            raise ValueError(f"its lists must lie within the {size} numbers of {tables[0]}")

    def _is_adapted_in(self, values: Values) -> tf.Tensor:
        if self.by:
            return super()._is_adapted_in(values)
        name, blank = next(iter(self._transform.tables.items()))
        table = values[name]
        is_blank = tf.math.is_nan(table) if np.isnan(blank) else tf.equal(table, blank)
        return ~tf.reduce_all(is_blank) | (self._transform.max_length == 0)

    def _reconcile(self, layout: Layout) -> Layout | None:
        if layout.has_names and self.columns and set(layout.widths) != set(self.columns):
            raise ValueError(
                f"{self.name} was made with columns={list(self.columns)}, got {list(layout.widths)}"
            )
        if self._state is None:
            return None
        present, is_in_a_model = self._layout, bool(self._inbound_nodes)
        if not self.by and layout.num_lists != present.num_lists:
            if is_in_a_model or self._is_adapted():
                raise ValueError(
                    f"{self.name} was built for {present.num_lists} columns, "
                    f"but data has {layout.num_lists}"
                )
            return None
        if not layout.has_names:  # A matrix has the layer's columns, in the layer's order.
            return Layout(present.widths, layout.facts)
        if not present.has_names or layout.sizes == present.sizes:
            return layout
        if is_in_a_model:
            raise ValueError(
                f"{self.name} is in use with the columns {list(present.widths)}, "
                f"but data has {list(layout.widths)} or other widths: make a new layer"
            )
        return None

    def _describe_mismatch(self, layout: Layout) -> str | None:
        own = self._layout
        if not (own.has_names and layout.has_names) or own.sizes.keys() == layout.sizes.keys():
            return None
        learned = list(layout.widths)
        return f"the columns {list(own.widths)}, but has learned {learned}. Give it columns="

    # Shapes and masks.

    def compute_output_shape(self, input_shape: Shapes) -> Shapes:
        encoded_shape = self._transform.encoded_shape
        if not isinstance(input_shape, Mapping):
            self._refuse_if_keyed()
            if self._state is not None:
                self._check_shape(self._unordered_layout, WHOLE, tuple(input_shape))
            return encoded_shape(tuple(input_shape), in_table=False)
        layout = self._layout
        names = self._input_names(layout, input_shape)
        _tables.require(input_shape, [*names, *self._key_options.by], self.name)
        for name in names:
            self._check_shape(layout, name, tuple(input_shape[name]))
        return {name: encoded_shape(tuple(input_shape[name]), in_table=True) for name in names}

    def compute_output_spec(self, inputs: Inputs, invert: bool = False, **unused: object) -> Inputs:
        def spec(shape: Shape, like: keras.KerasTensor) -> keras.KerasTensor:
            kinds = ("sparse", "ragged") if self._transform.keeps_structure else ()
            structure = {kind: True for kind in kinds if getattr(like, kind, False)}
            return keras.KerasTensor(shape, self._output_dtype(like.dtype, invert), **structure)

        self._rounded_to = _inputs.rounding_of_first_call() or self._rounded_to
        shapes = self.compute_output_shape(_inputs.shapes_of(inputs))
        if not isinstance(shapes, Mapping):
            return spec(shapes, inputs)
        return {name: spec(shape, inputs[name]) for name, shape in shapes.items()}

    def compute_mask(self, inputs: Inputs, previous_mask: Inputs | None = None) -> Inputs | None:
        if not isinstance(previous_mask, Mapping):
            return previous_mask
        return {n: previous_mask[n] for n in self._input_names(self._unordered_layout, inputs)}

    def _check_shape(self, layout: Layout, name: Name, shape: Shape, is_dense: bool = True) -> None:
        width = layout.width_of(name)
        if width is None or (width == 1 and len(shape) < 2):
            return
        if not is_dense and len(shape) == 1:
            label = _tables.describe("inputs", name)
            raise ValueError(f"{self.name} has {width} columns, so {label} must be dense")
        if not shape or shape[-1] not in (None, width):
            label, verb = _tables.describe("inputs", name), "have" if name is WHOLE else "has"
            raise ValueError(f"{self.name} has {width} columns, but {label} {verb} shape {shape}")

    def _refuse_if_keyed(self) -> None:
        if self.by:
            raise TypeError(f"{self.name} has the keys {list(self.by)}, so inputs must be a table")

    # Reading the inputs.

    def _input_names(self, layout: Layout, available: Collection[Name]) -> list[Name]:
        """Returns the columns to transform, in the order of `layout`."""
        if layout.has_names:
            return list(layout.widths)
        if self.columns is None or layout.num_lists > 1:
            raise ValueError(
                f"{self.name} knows no column by name, as it learned from numbers and not from a "
                f"table; got the columns {list(available)}"
            )
        return list(self.columns)

    def _read(self, inputs: object, training: object = None) -> Inputs:
        if backends.is_any_tensor(inputs):
            self._refuse_if_keyed()
            return inputs
        if isinstance(inputs, _FrameColumns):
            return inputs
        return self._read_table(inputs) if _tables.is_table(inputs) else self._read_numbers(inputs)

    def _read_numbers(self, inputs: Foreign) -> tf.Tensor:
        self._refuse_if_keyed()
        layout = self._unordered_layout
        is_pandas_row = hasattr(type(inputs), "reindex")  # Its index has the names of the columns.
        if is_pandas_row and all(isinstance(n, str) and n in inputs.index for n in layout.widths):
            inputs = inputs[list(self._layout.widths)]
        numbers = _tables.as_numbers(inputs, "inputs")
        if layout.facts.get("times") or getattr(getattr(inputs, "dtype", 0), "kind", "") == "M":
            column = _tables.Column(inputs, "inputs")
            _inputs.mark_times(numbers, column, WHOLE, layout.facts, self.name)
        return numbers

    def _read_table(self, inputs: Foreign) -> Inputs:
        frame = _tables.as_frame(inputs, "inputs")
        gives_matrix = frame is not None and self.columns is None and not self.by
        layout = self._layout if gives_matrix else self._unordered_layout
        if gives_matrix and not layout.has_names:
            return _tables.as_numbers(frame, "inputs")
        names = self._input_names(layout, inputs if frame is None else frame.columns)
        if frame is not None and gives_matrix and len(names) == layout.num_lists:
            _tables.require(dict.fromkeys(frame.columns), names, self.name)
            if (matrix := _tables.as_float_matrix(frame, names)) is not None:
                return tf.convert_to_tensor(matrix)
        readers: dict[Name, _inputs.Reader] = dict.fromkeys(self._key_options.by, _keys.read)
        for name in names:
            readers[name] = _tables.Column.numbers if layout.width_of(name) else _read_vector
        table = inputs if frame is None else frame
        columns = _inputs.read_table(table, readers, self.name, layout.facts)
        return _FrameColumns(columns) if gives_matrix else columns

    # Computing the outputs.

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: object, **kwargs: object) -> Any:
        """Maps a tensor or an array to a tensor, and a dict to a dict.

        A frame gives one matrix or, if the layer has `columns` or `by`, a dict.
        """
        # Keras's `__call__` doubles the time of a small call, so skip it where it adds nothing.
        is_plain = (
            isinstance(inputs, tf.Tensor)
            and tf.executing_eagerly()
            and backends.is_tensorflow()
            and getattr(inputs, "_keras_mask", None) is None
            and not (kwargs or self.input_spec or self.activity_regularizer)
            and getattr(self.call, "__func__", None) is ColumnwiseLayer.call
            and self._state is not None
        )
        return self._run(inputs, invert=False) if is_plain else super().__call__(inputs, **kwargs)

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: object, invert: bool = False) -> Inputs:
        return self._run(inputs, invert=invert)

    def _apply(
        self, inputs: Inputs, layout: Layout, tensors: Tensors, **options: bool | None
    ) -> Inputs:
        invert, is_frame = bool(options["invert"]), isinstance(inputs, _FrameColumns)
        columns: dict[Name, AnyTensor] = {WHOLE: inputs}
        if is_table := isinstance(inputs, Mapping):
            columns = {name: inputs[name] for name in self._input_names(layout, inputs)}
        stacks = self._stacks(layout, columns)
        dtypes = {stack.dtype.name for stack in stacks}
        if not invert:
            self._check_values(layout, columns, dtypes)
        dtype = self._output_dtype("float64" if "float64" in dtypes else "float32", invert)
        groups = self._find_keys(inputs, layout, tensors) if self.by else None

        transform, outputs = self._transform, dict.fromkeys(columns)
        for (width, _, shape, _), names in stacks.items():
            first, label = columns[names[0]], _tables.describe("inputs", names[0])
            values, rows = _tables.stored_values(first)
            if len(names) > 1:
                values = tf.stack([columns[name] for name in names], axis=-1)
            elif (width or 1) > 1 and shape[-1] is None:
                values = tf.ensure_shape(values, values.shape[:-1].concatenate([width]))
            values = _tables.as_numbers(values, label)
            lists = _list_indices(tensors, layout, names, width or 1)
            if groups is None:
                lookup: Lookup = RowLookup(tensors, transform, layout.num_lists, lists)
            else:
                own_groups = _broadcast_groups(groups, values, rows, label)
                lookup = KeyedLookup(tensors, transform.max_length, lists, own_groups)
            results = (transform.invert if invert else transform.apply)(values, lookup)

            if len(names) == 1:
                results = _tables.with_stored_values(first, results)
            else:
                results = tf.transpose(results, [len(shape), *range(len(shape))])
            if not is_frame:
                results = transform.encode(results, shape, dtype, in_table=is_table)
            parts = [results] if len(names) == 1 else tf.unstack(results, len(names))
            outputs.update(zip(names, parts, strict=True))
        if is_frame:
            matrix = _join_columns(outputs)
            return transform.encode(matrix, tuple(matrix.shape), dtype, in_table=False)
        return outputs if is_table else outputs[WHOLE]

    def _stacks(
        self, layout: Layout, columns: Mapping[Name, AnyTensor]
    ) -> dict[_Stack, list[Name]]:
        """Sorts the columns into stacks, and checks their shapes."""
        stacks = defaultdict(list)
        for name, column in columns.items():
            shape = _tables.dense_shape(column)
            is_stackable = len(columns) > 1 and _is_dense(column) and None not in shape[1:]
            alone = None if is_stackable else (name,)
            stacks[_Stack(layout.width_of(name), column.dtype, shape, alone)].append(name)
        for stack, (name, *_) in stacks.items():
            if _is_dense(columns[name]):
                self._check_shape(layout, name, stack.shape)
            elif (shape := _tables.stored_values(columns[name])[0].shape).rank is not None:
                self._check_shape(layout, name, tuple(shape), is_dense=False)
        return stacks

    def _check_values(
        self, layout: Layout, columns: Mapping[Name, AnyTensor], dtypes: set[str]
    ) -> None:
        """Refuses too coarse a dtype, times in another unit, and overflowed float16."""
        if (rounded_to := self._rounded_to) is not None:  # Keras makes setting an attribute slow.
            self._rounded_to = None
        _inputs.check_precision(layout, columns, self.name, rounded_to)
        _inputs.check_times(layout, columns, self.name)
        if "float16" in dtypes and self._transform.refuses_overflow:
            for name, column in columns.items():
                if (values := _tables.stored_values(column)[0]).dtype == tf.float16:
                    label = _tables.describe("inputs", name)
                    message = _inputs.too_coarse_message(self.name, label, "float16")
                    _inputs.refuse(tf.math.is_inf(values), values, f"{message}. Got")


def _is_dense(column: AnyTensor) -> bool:
    """Whether it is a dense tensor of known rank."""
    return isinstance(column, tf.Tensor) and column.shape.rank is not None


def _read_vector(column: _tables.Column) -> AnyTensor:
    """For a column that was learned as a vector or as ragged. A null list counts as empty."""
    return (column.as_ragged() if column.has_missing_lists else column).numbers()


def _list_indices(
    tensors: Tensors, layout: Layout, names: list[Name], width: int
) -> tf.Tensor | np.ndarray:
    """Returns the index of each value's list, shaped as the last axes of the stacked columns."""
    is_stacked = len(names) > 1
    offsets = np.arange(width, dtype=np.int32).reshape([width] * (width > 1) + [1] * is_stacked)
    if len(layout.widths) == 1 or names[0] is WHOLE:
        return offsets.repeat(len(names), -1) if is_stacked else offsets
    places = [layout.sorted_places[name] for name in names]
    if tf.executing_eagerly():
        firsts = np.array(layout.first_lists, np.int32)[places if is_stacked else places[0]]
        return np.asarray(firsts + offsets)
    firsts = tf.gather(tensors[ORDER], places if is_stacked else places[0])
    return firsts + offsets if width > 1 else firsts


def _broadcast_groups(
    groups: tf.Tensor, values: tf.Tensor, rows: tf.Tensor | None, label: str
) -> tf.Tensor:
    """Shapes the key number of each row so that it broadcasts to the values of that row."""
    if rows is not None:
        groups = tf.gather(groups, rows)
    shape = tf.shape(values)
    one_for_each_row = tf.concat([shape[:1], tf.ones_like(shape[1:])], axis=0)
    with _tables.prefix_errors(f"{label} needs a key for each row"):
        return tf.reshape(groups, one_for_each_row)


def _join_columns(columns: Mapping[Name, AnyTensor]) -> tf.Tensor:
    for name, column in columns.items():
        if not isinstance(column, tf.Tensor):
            raise TypeError(
                f"inputs[{name!r}] is ragged, so it fits no matrix: make the layer with columns="
            )
    parts = list(columns.values())
    if len({part.dtype for part in parts}) > 1:  # Columns of float32 are mapped as such.
        parts = [tf.cast(part, tf.float64) for part in parts]
    if all(part.shape.rank == 1 for part in parts):
        return tf.stack(parts, axis=1)
    return tf.concat([part[:, None] if part.shape.rank == 1 else part for part in parts], axis=-1)
