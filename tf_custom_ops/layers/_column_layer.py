"""The base of layers that map each number by what a recipe has learned about its column."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._features._columns import ColumnFeature, width_of
from tf_custom_ops._features._feature import FeatureAnalyzer, Keying, Tensors
from tf_custom_ops._features._layout import ORDER, Layout, check_names
from tf_custom_ops._features._recipe import Recipe
from tf_custom_ops._tables import WHOLE, AnyTensor, Name, Shape
from tf_custom_ops._tf_private import layers_in_their_first_call
from tf_custom_ops._warnings import warn
from tf_custom_ops.layers import _backends, _inputs
from tf_custom_ops.layers._base import AdaptableLayer


class _Frame(dict[Name, AnyTensor]):
    """The columns of a frame, whose results go side by side."""


class ColumnLayer(AdaptableLayer):
    """Maps a tensor to a tensor, a dict to a dict, and a frame to a matrix or a dict."""

    _feature: ColumnFeature

    def __init__(
        self, recipe: Recipe, columns: Any, keying: Keying, resumable: bool, **kwargs: Any
    ) -> None:
        super().__init__(ColumnFeature(recipe, keying), resumable, **kwargs)
        self.columns = None if columns is None else check_names(columns, "columns")

    def get_config(self) -> dict[str, Any]:
        columns = {} if self.columns is None else {"columns": list(self.columns)}
        return super().get_config() | columns

    def _output_dtype(self, inputs_dtype: str, invert: bool) -> str:
        return self.dtype_policy.compute_dtype

    # The state.

    def build(self, input_shape: Any) -> None:
        """The shapes of a dict do not tell which of its columns are numbers, but a call will."""
        if self._state is None and not isinstance(input_shape, Mapping):
            self._lay_out(Layout.of_shapes({WHOLE: tuple(input_shape)}))
        elif self._state is None and self.columns is not None:
            self._lay_out(Layout.of_shapes({name: input_shape[name] for name in self.columns}))

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Takes the tables with or without the order of their columns."""
        count, weights = len(self._feature.recipe.BLANKS), list(weights)
        if self.weights and len(weights) in (count, count + 1):
            weights = [*weights, *self.get_weights()[len(weights) :]][: len(self.weights)]
        super().set_weights(weights)

    def _weight_names(self, layout: Layout) -> Collection[str]:
        if self.by:
            return ()
        is_order_learned = self.columns is None and len(layout.widths) > 1
        return [*self._feature.recipe.BLANKS, *[ORDER] * is_order_learned]

    def _layout_for(self, inputs: Any) -> Layout:
        def spec(part: Any) -> Any:
            if isinstance(part, _tables.AnyTensor) or not (
                isinstance(part, keras.KerasTensor) or _backends.is_any_tensor(part)
            ):
                return part
            is_dense = not (
                getattr(part, "sparse", False) is True or getattr(part, "ragged", False)
            )
            dtype = keras.backend.standardize_dtype(part.dtype)
            return tf.TensorSpec(tuple(part.shape) if is_dense else [None], dtype)

        is_dict = isinstance(inputs, Mapping)
        specs = {name: spec(part) for name, part in inputs.items()} if is_dict else spec(inputs)
        columns = _tables.read_columns(specs, "inputs")
        if WHOLE in columns:
            self._refuse_without_keys()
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
            wanted = [name for name in table.names if name in own]  # Not a label, say.
        table.require(self.by or (), "by")
        names = table.pick_numbers(wanted, self.by or ())
        table.warn_if_unbatched([*names, *(self.by or ())])
        return self._feature.analyzer(names, self.resumable)

    # Being called.

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any, invert: bool = False) -> Any:
        return self._run(functools.partial(self._map, invert=invert), inputs, invert=invert)

    def compute_output_shape(self, input_shape: Any) -> Any:
        recipe = self._feature.recipe
        if not isinstance(input_shape, Mapping):
            self._refuse_without_keys()
            self._check_shape(WHOLE, tuple(input_shape))
            return recipe.encoded_shape(tuple(input_shape), in_table=False)
        _tables.require(
            input_shape, [*(names := self._names(input_shape)), *(self.by or ())], self.name
        )
        for name in names:
            self._check_shape(name, tuple(input_shape[name]))
        return {
            name: recipe.encoded_shape(tuple(input_shape[name]), in_table=True) for name in names
        }

    def compute_output_spec(self, inputs: Any, invert: bool = False, **unused: Any) -> Any:
        def spec(shape: Shape, like: keras.KerasTensor) -> keras.KerasTensor:
            self._warn_if_rounded(like.dtype, invert)
            kinds = ("sparse", "ragged") if self._feature.recipe.keeps_structure else ()
            structure = {kind: True for kind in kinds if getattr(like, kind, False)}
            return keras.KerasTensor(shape, self._output_dtype(like.dtype, invert), **structure)

        if not isinstance(inputs, Mapping):
            return spec(self.compute_output_shape(inputs.shape), inputs)
        shapes = self.compute_output_shape({name: part.shape for name, part in inputs.items()})
        return {name: spec(shape, inputs[name]) for name, shape in shapes.items()}

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        if not isinstance(previous_mask, Mapping):
            return previous_mask
        return {name: previous_mask[name] for name in self._names(inputs)}

    def _names(self, columns: Collection[Name]) -> list[Name]:
        """Those to map, of a table that has these."""
        assert self._state is not None
        layout = self._layout if tf.executing_eagerly() else self._state.layout
        if layout.has_names:
            return list(layout.widths)
        if self.columns is None or layout.num_lists > 1:
            raise ValueError(
                f"{self.name} knows no column by name, as it learned from numbers and not from a "
                f"table; got the columns {list(columns)}"
            )
        return list(self.columns)

    def _read(self, inputs: Any, **options: Any) -> Any:
        assert self._state is not None
        if isinstance(inputs, _Frame):
            return inputs
        if _backends.is_any_tensor(inputs) or not _tables.is_table(inputs):
            self._refuse_without_keys()
            if _backends.is_any_tensor(inputs):
                return inputs
            return _tables.as_numbers(self._in_own_order(inputs), "inputs")
        frame = _tables.as_frame(inputs, "inputs")
        gives_matrix = frame is not None and self.columns is None and self.by is None
        if gives_matrix and not self._state.layout.has_names:
            return _tables.as_numbers(frame, "inputs")
        names = self._names(inputs if frame is None else frame.columns)
        if frame is not None and gives_matrix and len(names) == self._state.layout.num_lists:
            _tables.require(dict.fromkeys(frame.columns), names, self.name)
            if (matrix := _tables.as_float_matrix(frame, names)) is not None:
                return tf.convert_to_tensor(matrix)
        readers: dict[Name, _inputs.Reader] = dict.fromkeys(self.by or (), _inputs.read_keys)
        for name in names:
            is_matrix = width_of(self._state.layout, name) is not None
            readers[name] = _tables.Column.numbers if is_matrix else _read_vector
        columns = _inputs.read_table(inputs if frame is None else frame, readers, self.name)
        return _Frame(columns) if gives_matrix else columns

    def _in_own_order(self, inputs: Any) -> Any:
        """A row of a pandas frame, such as `frame.iloc[0]`, has the columns' names in its index."""
        if not (hasattr(type(inputs), "reindex") and self._layout.has_names):
            return inputs
        names = list(self._layout.widths)
        has_names = all(isinstance(name, str) and name in inputs.index for name in names)
        return inputs[names] if has_names else inputs

    def _map(self, inputs: Any, tensors: Tensors, invert: bool) -> Any:
        assert self._state is not None
        is_table = isinstance(inputs, Mapping)
        columns: dict[Name, AnyTensor] = {WHOLE: inputs}
        if is_table:
            columns = {name: inputs[name] for name in self._names(inputs)}
        for name, column in columns.items():
            values = column if isinstance(column, tf.Tensor) else _tables.stored_values(column)[0]
            if values.shape.rank is not None:
                self._check_shape(name, tuple(values.shape), is_dense=values is column)
        dtypes = {column.dtype.name for column in columns.values()}
        for dtype in dtypes:
            self._warn_if_rounded(dtype, invert)
        dtype = self._output_dtype("float64" if "float64" in dtypes else "float32", invert)
        keys = _inputs.key_text(inputs, self.by) if self.by else None
        mapper = functools.partial(self._feature.map, tensors, self._state.layout, columns, keys)
        if isinstance(inputs, _Frame):
            matrix = _side_by_side(mapper(None, invert))
            return self._feature.recipe.encode(matrix, tuple(matrix.shape), dtype, in_table=False)
        mapped = mapper(dtype, invert)
        return mapped if is_table else mapped[WHOLE]

    def _check_shape(self, name: Name, shape: Shape, is_dense: bool = True) -> None:
        width = None if self._state is None else width_of(self._state.layout, name)
        if width is None or (width == 1 and len(shape) < 2):
            return
        label = _tables.describe("inputs", name)
        if not is_dense and len(shape) == 1:
            raise ValueError(f"{self.name} has {width} columns, so {label} must be dense")
        if not shape or shape[-1] not in (None, width):
            verb = "have" if name is WHOLE else "has"
            raise ValueError(f"{self.name} has {width} columns, but {label} {verb} shape {shape}")

    def _warn_if_rounded(self, dtype: str, invert: bool) -> None:
        for model in layers_in_their_first_call():
            if isinstance(model, keras.Sequential) and model.autocast and dtype == "float64":
                dtype = model.compute_dtype  # It has cast its data to this, and now casts it back.
        if invert or dtype not in ("float16", "bfloat16"):
            return
        if dtype in (self.dtype_policy.compute_dtype, keras.config.dtype_policy().compute_dtype):
            warn(
                f"{self.name} got {dtype}, to which mixed precision may have rounded its data. To "
                "avoid that cast, begin the model with a keras.Input of the data's dtype, or give "
                "a subclassed model autocast=False"
            )

    def _refuse_without_keys(self) -> None:
        if self.by is not None:
            raise TypeError(f"{self.name} goes by {list(self.by)}, so inputs must be a table")


def _read_vector(column: _tables.Column) -> AnyTensor:
    """It was learned as a vector or as ragged, so a gap for a list is an empty one."""
    return (column.as_ragged() if column.has_missing_lists else column).numbers()


def _side_by_side(columns: Mapping[Name, AnyTensor]) -> tf.Tensor:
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
