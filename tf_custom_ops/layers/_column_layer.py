"""The base of layers that map each number by what a recipe has learned about its column."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import backends
from tf_custom_ops._base import Names
from tf_custom_ops._base.tf_private import layers_in_their_first_call
from tf_custom_ops._features import _input_types
from tf_custom_ops._features._column_inputs import ColumnReader, FrameColumns, side_by_side
from tf_custom_ops._features._columns import ColumnFeature
from tf_custom_ops._features._feature import FeatureAnalyzer, Keying
from tf_custom_ops._features._inputs import Inputs, Shapes, shapes_of
from tf_custom_ops._features._layout import ORDER, Layout, check_names
from tf_custom_ops._features._recipe import Recipe
from tf_custom_ops._features._scaling import Scaling
from tf_custom_ops._tables import WHOLE, AnyTensor, Name, Shape
from tf_custom_ops.layers._base import AdaptableLayer
from tf_custom_ops.layers._store import Snapshot


class ColumnLayer(AdaptableLayer):
    """Maps a tensor to a tensor, a dict to a dict, and a frame to a matrix or a dict."""

    _feature: ColumnFeature

    def __init__(
        self,
        recipe: Recipe,
        columns: Names | None,
        keying: Keying,
        resumable: bool,
        **kwargs: object,
    ) -> None:
        super().__init__(ColumnFeature(recipe, keying), resumable, **kwargs)
        self.columns = None if columns is None else check_names(columns, "columns")
        self._rounded_to: str | None = None  # What the inputs of the next call may have been.

    def get_config(self) -> dict[str, object]:
        columns = {} if self.columns is None else {"columns": list(self.columns)}
        return super().get_config() | columns

    def _output_dtype(self, inputs_dtype: str, invert: bool) -> str:
        return self.dtype_policy.compute_dtype

    # The state.

    def build(self, input_shape: Shapes) -> None:
        """The shapes of a dict do not tell which of its columns are numbers, but a call will."""
        if self._state is not None:
            return
        if not isinstance(input_shape, Mapping):
            self._lay_out(Layout.of_shapes({WHOLE: tuple(input_shape)}))
        elif self.columns is not None:
            self._lay_out(Layout.of_shapes({name: input_shape[name] for name in self.columns}))

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Takes the tables with or without the order of their columns."""
        count, weights = len(self._feature.recipe.BLANKS), list(weights)
        if self.weights and not self.by and len(weights) in (count, count + 1):
            weights = [*weights, *self.get_weights()[len(weights) :]][: len(self.weights)]
        super().set_weights(weights)

    def _weight_names(self, layout: Layout) -> Collection[str]:
        if self.by:
            return ()
        is_order_learned = self.columns is None and len(layout.widths) > 1
        return [*self._feature.recipe.BLANKS, *[ORDER] * is_order_learned]

    def _layout_for(self, inputs: object) -> Layout:
        specs = backends.as_readable(inputs)
        columns = _tables.read_columns(specs, "inputs")
        if WHOLE in columns:
            self._reader.refuse_if_keyed()
        names = _tables.pick_numbers(
            columns, None if WHOLE in columns else self.columns, self.by or ()
        )
        return Layout.of_shapes({name: _tables.dense_shape(columns[name].spec) for name in names})

    def _fitted(self, layout: Layout) -> Layout | None:
        if layout.has_names and self.columns and set(layout.widths) != set(self.columns):
            raise ValueError(
                f"{self.name} was made with columns={list(self.columns)}, got {list(layout.widths)}"
            )
        if self._state is None:
            return None
        present, is_in_a_model = self._layout, bool(self._inbound_nodes)
        if not self.by and layout.num_lists != present.num_lists:
            if is_in_a_model or self._state.has_learned():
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

    def _misfit(self, layout: Layout) -> str | None:
        own = self._layout
        if not (own.has_names and layout.has_names) or own.sizes.keys() == layout.sizes.keys():
            return None
        learned = list(layout.widths)
        return f"the columns {list(own.widths)}, but has learned {learned}. Give it columns="

    def _new_analyzer(
        self, table: _tables.Table, columns: Sequence[Name] | None
    ) -> FeatureAnalyzer:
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
        return self._feature.analyzer(names, self.resumable)

    # Being called.

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: object, invert: bool = False) -> Inputs:
        return self._run(inputs, invert=invert)

    def compute_output_shape(self, input_shape: Shapes) -> Shapes:
        recipe, reader = self._feature.recipe, self._reader
        if not isinstance(input_shape, Mapping):
            reader.refuse_if_keyed()
            if self._state is not None:
                reader.check_shape(self._stored_layout, WHOLE, tuple(input_shape))
            return recipe.encoded_shape(tuple(input_shape), in_table=False)
        names = reader.names(self._layout_in_a_call, input_shape)
        _tables.require(input_shape, [*names, *reader.by], self.name)
        for name in names:
            reader.check_shape(self._stored_layout, name, tuple(input_shape[name]))
        return {n: recipe.encoded_shape(tuple(input_shape[n]), in_table=True) for n in names}

    def compute_output_spec(self, inputs: Inputs, invert: bool = False, **unused: object) -> Inputs:
        def spec(shape: Shape, like: keras.KerasTensor) -> keras.KerasTensor:
            kinds = ("sparse", "ragged") if self._feature.recipe.keeps_structure else ()
            structure = {kind: True for kind in kinds if getattr(like, kind, False)}
            return keras.KerasTensor(shape, self._output_dtype(like.dtype, invert), **structure)

        for model in layers_in_their_first_call():
            if isinstance(model, keras.Sequential) and model.autocast:
                self._rounded_to = model.compute_dtype  # It casts the data that it is built by.
        shapes = self.compute_output_shape(shapes_of(inputs))
        if not isinstance(shapes, Mapping):
            return spec(shapes, inputs)
        return {name: spec(shape, inputs[name]) for name, shape in shapes.items()}

    def compute_mask(self, inputs: Inputs, previous_mask: Inputs | None = None) -> Inputs | None:
        if not isinstance(previous_mask, Mapping):
            return previous_mask
        return {n: previous_mask[n] for n in self._reader.names(self._stored_layout, inputs)}

    @property
    def _reader(self) -> ColumnReader:
        return ColumnReader(self.name, self.columns, self._feature.keying.by)

    def _read(self, inputs: object, training: object = None) -> Inputs:
        if isinstance(inputs, FrameColumns):
            return inputs
        if backends.is_any_tensor(inputs):
            self._reader.refuse_if_keyed()
            return inputs
        if _tables.is_table(inputs):
            return self._reader.read_table(inputs, self._layout_in_a_call, backends.is_any_tensor)
        is_series = hasattr(type(inputs), "reindex")
        layout = (
            self._layout if is_series and not tf.executing_eagerly() else self._layout_in_a_call
        )
        return self._reader.read_numbers(inputs, layout)

    def _map(self, inputs: Inputs, state: Snapshot, **options: bool | None) -> Inputs:
        layout, tensors, invert = state.layout, state.tensors, bool(options["invert"])
        columns: dict[Name, AnyTensor] = {WHOLE: inputs}
        if isinstance(inputs, Mapping):
            columns = {n: inputs[n] for n in self._reader.names(layout, inputs)}
        self._reader.check_shapes(layout, columns)
        dtypes = {column.dtype.name for column in columns.values()}
        if not invert:
            self._check_values(layout, columns, dtypes)
        dtype = self._output_dtype("float64" if "float64" in dtypes else "float32", invert)
        keys = self._keys_of(inputs, layout) if self.by else None
        if isinstance(inputs, FrameColumns):
            matrix = side_by_side(self._feature.map(tensors, layout, columns, keys, None, invert))
            return self._feature.recipe.encode(matrix, tuple(matrix.shape), dtype, in_table=False)
        mapped = self._feature.map(tensors, layout, columns, keys, dtype, invert)
        return mapped if isinstance(inputs, Mapping) else mapped[WHOLE]

    def _check_values(
        self, layout: Layout, columns: Mapping[Name, AnyTensor], dtypes: set[str]
    ) -> None:
        if (rounded_to := self._rounded_to) is not None:
            self._rounded_to = None
        _input_types.check_precision(layout, columns, self.name, rounded_to)
        _input_types.check_times(layout, columns, self.name)
        if "float16" in dtypes and isinstance(self._feature.recipe, Scaling):
            for name, column in columns.items():  # Any value may have overflowed.
                if (values := _tables.stored_values(column)[0]).dtype == tf.float16:
                    label = _tables.describe("inputs", name)
                    message = _input_types.too_coarse_message(self.name, label, "float16")
                    _input_types.refuse(tf.math.is_inf(values), values, f"{message}. Got")
