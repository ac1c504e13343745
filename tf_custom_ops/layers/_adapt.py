"""`tfco.layers.adapt`: many layers in one pass, or a whole model in one pass for each level."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Phase, Trace, backends, feed, run_passes
from tf_custom_ops._base import Data, Nested, Weights, check_bool
from tf_custom_ops._tables import WHOLE, AnyTensor, Batch, Name, casting
from tf_custom_ops.layers._adapters import (
    Adapter,
    LookupAdapter,
    Prepare,
    TfcoAdapter,
    adapter_for,
    refuse_own_adapt,
    replacing_call,
)
from tf_custom_ops.layers._base import AdaptableLayer, open_table
from tf_custom_ops.layers._inputs import Inputs

# The layers that take ids, and the attribute that says how many.
_TAKES_IDS = {keras.layers.Embedding: "input_dim", keras.layers.CategoryEncoding: "num_tokens"}


def adapt(
    layers: keras.Model | Iterable[AdaptableLayer] | Mapping[Name, keras.Layer],
    data: Data,
    sample_weight: Weights | None = None,
    *,
    steps: int | None = None,
    verbose: bool = False,
    weighted: bool | None = None,
    reset_state: bool = True,
) -> None:
    """Adapts a whole model, or many layers at once. If it fails, none of them changes.

    In a model, it adapts our layers and Keras's `Normalization`, `Discretization`, `StringLookup`,
    `IntegerLookup` and `TextVectorization`, each to what the model would give it. The data is read
    once for each level of layers that depend on others. A layer that was made with its vocabulary,
    statistics or boundaries is left alone, and a lookup keeps the id of every token that it
    knows.

    >>> import keras
    >>> miles = keras.Input([], name="miles")
    >>> model = keras.Model({"miles": miles}, tfco.layers.StandardScaling()(keras.ops.log10(miles)))
    >>> tfco.layers.adapt(model, {"miles": [10, 1000]})
    >>> model({"miles": np.float32([100, 10000])}).numpy().round(4).tolist()
    [0.0, 2.0]

    Args:
      layers: A model, or a list or a dict of our layers. In a dict, one of Keras's reads the column
        that its key names.
      data, sample_weight, steps, verbose, weighted, reset_state: As in a layer's `adapt`. Keras's
        layers take no weights.
    """
    reset_state = check_bool(reset_state, "reset_state")
    open_data = functools.partial(open_table, weights=sample_weight, weighted=weighted, steps=steps)
    if isinstance(layers, keras.Model):
        results = _analyze_model(layers, data, open_data, reset_state, verbose)
    else:
        ours, keras_columns = _adapters_of(layers, reset_state)
        results = _analyze_layers(ours, keras_columns, open_data(data), verbose)
    for commit in [prepare(adapter.layer) for adapter, prepare in results.items()]:
        commit()
    if isinstance(layers, keras.Model):
        # Traced functions hold the old state of Keras's layers as constants.
        for each in layers._flatten_layers():
            if isinstance(each, keras.Model):
                each.train_function = each.test_function = each.predict_function = None


def check_layers(layers: object) -> list[AdaptableLayer]:
    """Returns one layer, or a list or a dict of them, as a list. All must be of this package."""
    layers = layers.values() if isinstance(layers, Mapping) else layers
    listed: list[keras.Layer] = list(layers) if isinstance(layers, Iterable) else [layers]
    for layer in listed or [listed]:
        if not isinstance(layer, AdaptableLayer):
            raise TypeError(
                f"layers must be layers of tfco.layers, got {layer!r}. tfco.layers.adapt also "
                "takes a model, or Keras's own layers in a dict under the name of their column"
            )
        refuse_own_adapt(layer)
    return listed


# A list or a dict of layers.


class _KerasColumn(NamedTuple):
    """One of Keras's layers in a dict, which learns from the column that its key names."""

    name: Name
    layer: keras.Layer
    adapter: Adapter

    def update(self, batch: Batch) -> None:
        layer, column = self.layer, batch.columns[self.name]
        if isinstance(layer, keras.layers.TextVectorization):
            values = layer._preprocess(_read_as(column, tf.string))
        else:
            values = _read_as(column, tf.as_dtype(getattr(layer, "vocabulary_dtype", "float64")))
            if isinstance(values, tf.Tensor) and values.shape.rank == 1:
                values = values[:, None]
        self.adapter.update(self.adapter.to_batch(values, batch))


def _adapters_of(layers: object, reset_state: bool) -> tuple[list[TfcoAdapter], list[_KerasColumn]]:
    """Splits a list or a dict into our layers and Keras's. Drops those that are never adapted."""
    ours, keras_columns = [], []
    adapters: dict[int, Adapter | None] = {}  # By id, since several names may share a layer.
    for name, layer in layers.items() if isinstance(layers, Mapping) else ():
        refuse_own_adapt(layer)
        is_text = isinstance(layer, keras.layers.TextVectorization)
        new = adapter_for(layer._lookup_layer if is_text else layer, reset_state)
        adapter = adapters.setdefault(id(layer), new)
        if adapter is None or isinstance(adapter, TfcoAdapter):
            ours.append(layer)
        elif not adapter.is_given:
            adapter.columns.append(name)
            keras_columns.append(_KerasColumn(name, layer, adapter))
    if adapters and not ours:
        return [], keras_columns
    checked = check_layers(ours or layers)
    return [TfcoAdapter(each, reset_state) for each in checked if not each._is_given], keras_columns


def _analyze_layers(
    ours: list[TfcoAdapter], keras_columns: list[_KerasColumn], table: _tables.Table, verbose: bool
) -> dict[Adapter, Prepare]:
    analyzers = [adapter.start(table) for adapter in ours]
    names = [name for analyzer in analyzers for name in analyzer.columns(table)]
    for name, layer, _ in keras_columns:
        table.require([name], layer.name)
        table.refuse_unbatched([name])
        names.append(name)
    feed([*analyzers, *keras_columns], table.batches(names, verbose=verbose))
    adapters = [*ours, *(each.adapter for each in keras_columns)]
    return {adapter: adapter.finish() for adapter in adapters}


# A model.


def _analyze_model(
    model: keras.Model,
    data: Data,
    open_data: Callable[[Data], _tables.Table],
    reset_state: bool,
    verbose: bool,
) -> dict[Adapter, Prepare]:
    if not backends.is_tensorflow():
        raise RuntimeError(
            f"a whole model is adapted only under the TensorFlow backend, but the backend is "
            f"{keras.backend.backend()!r}: pass a dict of its layers"
        )
    found = (adapter_for(layer, reset_state) for layer in _layers_in(model))
    adapters = [adapter for adapter in found if adapter is not None and not adapter.is_given]
    declared = _tables.specs.declared_inputs(model)
    table = functools.cache(lambda: open_data(data))  # Opening an iterator takes a batch from it.
    if declared is None:
        specs = _specs_from_data(table())
    else:
        specs = _tables.specs.of_inputs(declared)
        data = _with_names(data, list(specs))
    phase = _ModelPhase(model, declared, adapters, specs)
    return run_passes(
        phase, lambda p: p.batches(table(), verbose), _tables.can_repeat(data)
    ).results


def _layers_in(model: keras.Model) -> list[keras.Layer]:
    """Returns the nested layers that may learn.

    It skips Keras's layers with `invert=True`, whose inputs are not data to learn from, and a
    layer whose `adapt` was set to None, with all that is inside it.
    """
    layers = model._flatten_layers(include_self=False)
    left_alone = {
        id(inner)
        for layer in layers
        if hasattr(type(layer), "adapt") and layer.adapt is None
        for inner in layer._flatten_layers()
    }
    return [x for x in layers if id(x) not in left_alone and not getattr(x, "invert", False)]


class _ModelPhase(Phase[Adapter]):
    """Traces a model with the `call` of each layer that is to learn replaced. No layer changes.

    Until a layer has learned, its replacement records its inputs and returns placeholders. After
    that, it calls a copy of the layer that has the result.
    """

    def __init__(
        self,
        model: keras.Model,
        declared: Nested[keras.KerasTensor] | None,
        adapters: list[Adapter],
        specs: Mapping[Name, tf.TypeSpec],
    ) -> None:
        self.results: dict[Adapter, Prepare] = {}
        self._model, self._declared, self._specs = model, declared, specs
        self._placeholder_calls = {adapter: adapter.placeholder_call() for adapter in adapters}
        self._copies: dict[Adapter, keras.Layer] = {}
        if not model.built:  # Building it inside a trace would leave tensors of that graph in it.
            self._call_model(
                {n: keras.KerasTensor(s.shape, s.dtype.name) for n, s in specs.items()}
            )
        self._retrace()

    def start(self) -> dict[Adapter, Adapter]:
        return {adapter: adapter for adapter in self.passes[0]}

    def batches(self, table: _tables.Table, verbose: bool) -> Iterable[Batch]:
        """Prepares `evaluate` for the next pass over `table`, and returns the batches."""
        trace, labels = self._trace, []
        inputs = [trace.analyzer_inputs[adapter] for adapter in self.passes[0]]
        self._evaluator = trace.evaluator(inputs)
        self._sources = _sources(table, self._specs, are_named=isinstance(self._declared, Mapping))
        # For each adapter and each of its tensors, the columns whose values that holds unchanged.
        self._origins: dict[Adapter, list[list[Name]]] = {}
        for adapter, calls in zip(self.passes[0], inputs, strict=True):
            given = calls[0] if isinstance(calls[0], dict) else ()
            needed = [name for name in adapter.label_columns if name not in given]
            table.require(needed, str(adapter))
            labels += needed
            adapter.columns = self._columns_of(trace.columns_for(calls))
            self._origins[adapter] = [
                self._columns_of(trace.columns_copied_to(tensor))
                if isinstance(adapter, TfcoAdapter) and isinstance(tensor, tf.Tensor)
                else []
                for tensor in tf.nest.flatten(calls)
            ]
        names = self._columns_of(self._evaluator.columns)
        table.require(names, "the model")
        return table.batches([*names, *labels], verbose=verbose)

    def evaluate(self, batch: Batch) -> Iterator[tuple[Adapter, Batch]]:
        inputs = {
            name: _read_input([batch.columns[n] for n in self._sources[name]], self._specs[name])
            for name in self._evaluator.columns
        }
        for adapter, calls in zip(self.passes[0], self._evaluator.run(inputs), strict=True):
            parts = [
                _as_times(values, [batch.columns[name] for name in names])
                for values, names in zip(
                    tf.nest.flatten(calls), self._origins[adapter], strict=True
                )
            ]
            for given in tf.nest.pack_sequence_as(calls, parts):
                yield adapter, adapter.to_batch(given, batch)

    def following(self, analyzers: Iterable[Adapter]) -> _ModelPhase:
        self.results |= {adapter: adapter.finish() for adapter in analyzers}
        self.passes = self.passes[1:]
        if self.passes:
            for adapter in analyzers:
                self.results[adapter](self._copies.setdefault(adapter, adapter.copy()))()
            self._retrace()
        return self

    def _columns_of(self, inputs: Iterable[Name]) -> list[Name]:
        return [column for name in inputs for column in self._sources[name]]

    def _retrace(self) -> None:
        """Traces the model with the results so far, and plans the remaining passes."""
        self._inverted: set[Adapter] = set()
        self._trace = Trace(self._call_with_replacements, self._specs)
        # A layer that the model only inverts has nothing to learn from, and is called as it is.
        if only_inverted := self._inverted - set(self._trace.analyzer_inputs):
            for adapter in only_inverted:
                del self._placeholder_calls[adapter]
            self._retrace()
        else:
            self.passes = self._trace.passes()

    def _call_with_replacements(
        self, trace: Trace[Adapter], columns: dict[Name, AnyTensor]
    ) -> None:
        with self._replacing_calls(trace):
            self._call_model(columns)

    def _call_model(self, columns: dict[Name, AnyTensor]) -> None:
        if self._declared is None or isinstance(self._declared, Mapping):
            inputs = _tables.nest(columns)
        else:
            inputs = keras.tree.pack_sequence_as(self._declared, list(columns.values()))
        if self._model.built or not isinstance(self._model, keras.Sequential):
            self._model(inputs, training=False)
            return
        # The layers after the last that learns would be built for the width of a placeholder.
        learners = {id(adapter.layer) for adapter in self._placeholder_calls}
        layers = list(self._model.layers)
        while layers and learners.isdisjoint(map(id, layers[-1]._flatten_layers())):
            layers.pop()
        for layer in layers:
            inputs = layer(inputs)

    @contextlib.contextmanager
    def _replacing_calls(self, trace: Trace[Adapter]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for adapter in self._placeholder_calls:
                stack.enter_context(adapter.replacing_call(self._replacement(trace, adapter)))
            for layer in self._model._flatten_layers():
                for kind, size in _TAKES_IDS.items():
                    if isinstance(layer, kind):
                        call = _limiting_ids(trace, layer.call, getattr(layer, size))
                        stack.enter_context(replacing_call(layer, call))
            yield

    def _replacement(self, trace: Trace[Adapter], adapter: Adapter) -> Callable[..., Inputs]:
        @tf.autograph.experimental.do_not_convert
        def call(inputs: Inputs, **options: object) -> Inputs:
            if adapter in self._copies:
                return self._copies[adapter].call(inputs, **options)
            if options.get("invert"):
                self._inverted.add(adapter)
            else:
                trace.add_analyzer(adapter, adapter.analyzer_inputs(inputs))
            return trace.placeholder_like(
                adapter, self._placeholder_calls[adapter](inputs, **options)
            )

        return call


def _limiting_ids(
    trace: Trace[Adapter], own_call: Callable[..., AnyTensor], num_ids: int
) -> Callable[..., AnyTensor]:
    """Returns a `call` that tells each lookup whose ids it is given how many it can take."""

    @tf.autograph.experimental.do_not_convert
    def call(inputs: AnyTensor, *args: object, **options: object) -> AnyTensor:
        if isinstance(inputs, AnyTensor) and tf.is_symbolic_tensor(
            ids := _tables.stored_values(inputs)[0]
        ):
            for adapter in trace.results_copied_to(ids):
                if isinstance(adapter, LookupAdapter):
                    adapter.limit_ids(num_ids)
        return own_call(inputs, *args, **options)

    return call


def _as_times(values: tf.Tensor, columns: list[_tables.Column]) -> tf.Tensor | np.ndarray:
    """If `values` come unchanged from `columns` of times, returns them as times again.

    The model takes microseconds, but the layer has to record that it learned about times.
    """
    if not columns or any(
        each.tensor is not None or not each.chunks[0].is_time for each in columns
    ):
        return values
    return values.numpy().astype(f"{columns[0].chunks[0].values.dtype.kind}8[us]")


# The inputs of a model, and how they are read from a table.


def _specs_from_data(table: _tables.Table) -> dict[Name, tf.TypeSpec]:
    """Infers the inputs of a model without a `keras.Input`. A frame of numbers is one matrix."""
    table.refuse_unbatched(table.feature_names)
    table.look_ahead(table.feature_names)
    columns = {name: table.columns[name] for name in table.feature_names}
    if table.frame is not None and all(column.holds_numbers for column in columns.values()):
        return {WHOLE: tf.TensorSpec([None, len(columns)], tf.float64)}
    specs = {}
    for name, column in columns.items():
        is_text = not column.holds_numbers and column.array.is_text
        like = column.declared_spec or (
            _tables.specs.of_column(column, tf.string) if is_text else column.spec
        )
        dtype = tf.float64 if table.types_may_differ and not is_text else like.dtype
        specs[name] = tf.TensorSpec([None, *like.shape[1:]], dtype)
    return specs


def _with_names(data: Data, names: Sequence[Name]) -> Data:
    """Gives names to the arrays of a model with a list of inputs, and reads nothing."""
    if len(names) < 2:
        return data
    if isinstance(data, tf.data.Dataset):
        if _named(data.element_spec, names) is data.element_spec:
            return data
        return data.map(lambda *parts: _named(parts, names))
    if not _tables.is_batches(data):
        return _named(data, names)
    batches = _NamedBatches(data, names)
    return batches if _tables.can_repeat(data) else iter(batches)


class _NamedBatches:
    def __init__(self, batches: Data, names: Sequence[Name]) -> None:
        self._batches, self._names = batches, names

    def __iter__(self) -> Iterator[object]:
        return (_named(batch, self._names) for batch in _tables.iterate(self._batches))


def _named(element: Any, names: Sequence[Name]) -> Any:
    """Turns a batch's list of arrays, alone or first in a tuple, into a dict. Others pass."""

    def are_arrays(parts: object) -> bool:
        if not isinstance(parts, list | tuple) or len(parts) != len(names):
            return False
        return all(hasattr(part, "shape") and not _tables.is_table(part) for part in parts)

    if isinstance(element, tuple) and element and are_arrays(element[0]):
        return dict(zip(names, element[0], strict=True)), *element[1:]
    return dict(zip(names, element, strict=True)) if are_arrays(element) else element


def _sources(
    table: _tables.Table, specs: Mapping[Name, tf.TypeSpec], *, are_named: bool
) -> dict[Name, list[Name]]:
    """Returns the columns that each input is read from.

    A lone input takes all columns side by side, unless one has its name. If the inputs `are_named`
    by a dict's keys, it takes only data that has no names.
    """
    if len(specs) == 1 and set(specs).isdisjoint(table.columns) and not (are_named and table.names):
        return dict.fromkeys(specs, table.feature_names)
    return {name: [name] for name in specs}


def _read_input(columns: Sequence[_tables.Column], spec: tf.TypeSpec) -> AnyTensor:
    """Returns a model's input of this spec: one column, or several side by side."""
    if len(columns) == 1:
        return casting.convert(columns[0], spec)
    matrix = tf.stack([_read_as(column, spec.dtype) for column in columns], axis=1)
    return casting.conform(matrix, spec, ", ".join(column.label for column in columns))


def _read_as(column: _tables.Column, dtype: tf.DType) -> AnyTensor:
    """Returns the column in its own shape."""
    return casting.convert(column, _tables.specs.of_column(column, dtype))
