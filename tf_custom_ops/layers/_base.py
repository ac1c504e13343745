"""The base of all our layers: adapting, being called through Keras, and every way of saving."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Analyzer, Arrays, backends, feed
from tf_custom_ops._base import (
    Data,
    Json,
    Names,
    Weights,
    check_bool,
    check_integer,
    tf_private,
    warn,
)
from tf_custom_ops._tables import WHOLE, AnyTensor, Name
from tf_custom_ops.layers import _inputs, _keys, _state
from tf_custom_ops.layers._inputs import Inputs
from tf_custom_ops.layers._state import ORDER, Layout, State, StateVariables, Tensors, Values

_HEADER = "_header"


class LayerAnalyzer(Analyzer[State], Protocol):
    """The analyzer of one layer."""

    def columns(self, table: _tables.Table) -> list[Name]:
        """Returns the columns that `update` needs."""

    def compact(self, *, keep_exact: bool = False) -> None:
        """Shrinks the accumulators within their error bound. `keep_exact` spares exact ones."""

    def save(self) -> list[bytes]:
        """Returns the accumulators in a form that is safe to load, which a pickle is not."""

    def restore(self, layout: Layout, saved: Sequence[bytes]) -> None:
        """Loads the result of `save` into a new analyzer."""


def open_table(
    data: Data,
    weights: Weights | None,
    weighted: bool | None,
    steps: int | None,
) -> _tables.Table:
    """Checks the arguments of `adapt`, and returns its data as a table."""
    if not tf.executing_eagerly():
        raise RuntimeError("a layer learns only eagerly, and not in a tf.function or Dataset.map")
    if steps is not None:
        steps = check_integer(steps, "steps", 1, tf.int64.max)
    if _tables.is_list_of_arrays(data):
        raise TypeError(
            f"data is a {type(data).__name__} of arrays. Pass "
            "iter(data) if they are batches, or np.stack(data) if they are rows"
        )
    return _tables.Table(data, weights=weights, weighted=weighted, steps=steps)


class AdaptableLayer(keras.layers.Layer):
    """A layer that learns a `State` from data, for all rows or for each key."""

    _stores_order = False  # Whether the data decides the order of the layout's columns.

    def __init__(
        self,
        by: Names | None = None,
        min_count: int = 1,
        missing_is_key: bool = False,
        resumable: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self._key_options = options = _keys.KeyOptions(
            () if by is None else _state.check_names(by, "by"),
            check_integer(min_count, "min_count", 1, 2**53),
            check_bool(missing_is_key, "missing_is_key"),
        )
        if by is None and (options.min_count > 1 or options.missing_is_key):
            raise ValueError(f"min_count={min_count} and missing_is_key={missing_is_key} need by=")
        self.resumable = check_bool(resumable, "resumable")
        self._state: StateVariables | None = None
        self._state_lock = _state.SequenceLock()
        self._pending: LayerAnalyzer | None = None  # Accumulates the batches of `update_state`.
        self._header = _state.CheckpointHeader(self._write_header, self._restore_header)
        self._has_header = False  # A checkpoint of format 2 has none, and would not match in full.
        self.autocast = False
        self.supports_jit = backends.supports_jit(has_strings=by is not None)
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True

    @property
    def by(self) -> tuple[Name, ...] | None:
        """The names of the key columns, or None for a layer without keys."""
        return self._key_options.by or None

    @property
    def compute_dtype(self) -> str:
        """Always float64, since a `Sequential` without an `Input` casts its data to this."""
        return "float64"

    # What a subclass supplies.

    @property
    def _settings(self) -> Json:
        """The arguments that decide what the arrays mean. Stored state must have the same."""
        raise NotImplementedError

    @property
    def _is_given(self) -> bool:
        """Whether its parameters were passed to the constructor, so that it is never adapted."""
        return False

    @property
    def _label_columns(self) -> list[Name]:
        """The columns that `adapt` needs although a call may lack them."""
        return []

    def _choose_columns(self, table: _tables.Table, columns: Sequence[Name] | None) -> list[Name]:
        """Returns the `names` for `_analyzer`. `columns` is the argument of `adapt`."""
        raise NotImplementedError

    def _analyzer(self, names: Sequence[Name]) -> LayerAnalyzer:
        """Returns a new analyzer of these columns."""
        raise NotImplementedError

    def _layout_for(self, inputs: object) -> Layout:
        """Returns the layout of a layer that is called before it is adapted."""
        raise NotImplementedError

    def _blank_arrays(self, layout: Layout) -> Arrays:
        """Returns the initial arrays, which a call can be traced with before `adapt`."""
        raise NotImplementedError

    def _weight_names(self, layout: Layout) -> Collection[str]:
        """Returns the arrays that are Keras weights, whose shapes are fixed once they exist."""
        return ()

    def _check_arrays(self, state: State, num_keys: int) -> None:
        """Raises ValueError, with a clause on what is wrong, unless `_apply` can use the arrays."""
        raise NotImplementedError

    def _is_adapted_in(self, values: Values) -> tf.Tensor:
        """Returns whether these values of the variables are learned ones, and not blank."""
        return tf.size(values["texts"]) > 1

    def _reconcile(self, layout: Layout) -> Layout | None:
        """Returns `layout` as the present variables can hold it, or None if it needs new ones.

        Raises if the layer cannot take it at all.
        """
        raise NotImplementedError

    def _describe_mismatch(self, layout: Layout) -> str | None:
        """If `layout` gives other outputs than the present one, says how, and what to do."""
        raise NotImplementedError

    def _read(self, inputs: object, training: object = None) -> Inputs:
        """Returns a tensor or a dict of tensors. Tensors of any backend pass unchanged."""
        raise NotImplementedError

    def _apply(
        self, inputs: Inputs, layout: Layout, tensors: Tensors, **options: bool | None
    ) -> Inputs:
        """Computes the outputs in TensorFlow. `options` are the arguments of `call`."""
        raise NotImplementedError

    def _to_table(self, state: State) -> Arrays:
        """Returns the result of `to_table`."""
        raise NotImplementedError

    # Adapting.

    def adapt(
        self,
        data: Data,
        sample_weight: Weights | None = None,
        *,
        steps: int | None = None,
        verbose: bool = True,
        weighted: bool | None = None,
        columns: Names | None = None,
        reset_state: bool = True,
    ) -> None:
        """Learns from `data`. If that fails, the layer stays as it was.

        Args:
          data: An array, a table, or a dataset or another iterable of batches. A batch may be `x`,
            `(x, y)` or `(x, y, weights)`.
          sample_weight: The name of a column or, for data in memory, a weight for each row.
          steps: The number of batches to read. By default all.
          verbose: Whether to show a progress bar.
          weighted: Whether a pair is `(x, weights)` instead of `(x, y)`.
          columns: The columns of a table to learn about, if the layer was not made with them.
          reset_state: Whether to forget all that was learned before. False needs `resumable=True`.
        """
        columns = None if columns is None else _state.check_names(columns, "columns")
        resumed = self._resumed_analyzer(reset_state)
        if resumed and columns is not None and set(columns) != set(self._layout.widths):
            raise ValueError(
                f"{self.name} resumes with the columns {list(self._layout.widths)}, "
                f"got columns={list(columns)}"
            )
        table = open_table(data, sample_weight, weighted, steps)
        analyzer = resumed or self._new_analyzer(table, columns)
        feed([analyzer], table.batches(analyzer.columns(table), verbose=verbose))
        self._adapt_to(analyzer)

    def update_state(self, data: Data, sample_weight: Weights | None = None) -> None:
        """Adds one batch to those since `reset_state`. They count after `finalize_state`.

        The arguments are those of `adapt`. If the batch is refused, none of its rows count.
        """
        table = open_table(data, sample_weight, None, None)
        analyzer = (
            self._pending or self._resumed_analyzer(not self.resumable) or self._new_analyzer(table)
        )
        parts: Iterable[_tables.Batch] = table.batches(analyzer.columns(table))
        is_one_part = table.is_in_memory and len(parts := list(parts)) == 1
        if analyzer is self._pending and not is_one_part:
            analyzer = copy.deepcopy(analyzer)  # A later slice of a large batch may be refused.
        feed([analyzer], parts)
        self._pending = analyzer

    def finalize_state(self) -> None:
        """Learns from the batches that `update_state` was given, if any."""
        if (analyzer := self._pending) is not None:
            self._adapt_to(analyzer)
            self._pending = analyzer

    def reset_state(self) -> None:
        """Makes the next `update_state` start afresh. Results change at `finalize_state`."""
        self._pending = None
        if self.resumable and self._state is not None:
            state, emptied = self._state.read(), {"state_lengths": np.zeros(0, np.int64)}
            self._state.set_header(state.layout, state.metadata and state.metadata | emptied)

    def to_table(self) -> dict[str, np.ndarray]:
        """Returns what was learned, as a dict of columns that `pd.DataFrame` takes."""
        return self._to_table(self._learned_state())

    def _new_analyzer(
        self, table: _tables.Table, columns: Sequence[Name] | None = None
    ) -> LayerAnalyzer:
        return self._analyzer(self._choose_columns(table, columns))

    def _resumed_analyzer(self, reset_state: bool) -> LayerAnalyzer | None:
        """Returns an analyzer with the accumulators from `_finish`, or None to start afresh."""
        if check_bool(reset_state, "reset_state"):
            return None
        if not self.resumable:
            raise ValueError(f"reset_state=False needs {self.name} to be made with resumable=True")
        if not self._is_adapted():
            return None
        layout, _, metadata, _ = self._learned_state()
        if "state_lengths" not in metadata:
            raise ValueError(
                f"{self.name} cannot resume, since it got its weights without the state behind "
                "them: load it from a .keras file, a weights file or a checkpoint"
            )
        if not len(metadata["state_lengths"]):  # After `reset_state`.
            return None
        if metadata.get("state_is_of_matrix"):
            layout = Layout({WHOLE: layout.total_width})
        parts = np.split(metadata["state_bytes"], np.cumsum(metadata["state_lengths"])[:-1])
        analyzer = self._analyzer(list(layout.widths))
        analyzer.restore(layout, [part.tobytes() for part in parts])
        return analyzer

    def _finish(self, analyzer: LayerAnalyzer) -> State:
        """Returns the analyzer's result, with its accumulators if the layer is resumable."""
        state = analyzer.finish()
        if self.resumable:
            analyzer.compact()
            parts = analyzer.save()
            state.metadata.update(
                state_bytes=np.frombuffer(b"".join(parts), np.uint8),
                state_lengths=np.array(list(map(len, parts))),
                # A layer keeps the names of its columns when it learns from a matrix.
                state_is_of_matrix=np.array(not state.layout.has_names),
            )
        return state.with_checksum() if self.by else state

    def _adapt_to(self, analyzer: LayerAnalyzer) -> None:
        self._prepare(self._finish(analyzer))()

    # The state.

    def _prepare(self, state: State) -> Callable[[], None]:
        """Does all that can fail, and returns the function that commits `state` to the layer."""
        with _state.checking(self.name):
            self._check_state(state)
        reconciled = self._reconcile(state.layout)
        state = state._replace(layout=reconciled or state.layout)
        values = state.variable_values()

        def commit() -> None:
            with self._state_lock.writing():
                if reconciled and self._state is not None:
                    variables = self._state
                    variables.write(state, values)
                else:
                    variables = self._make_variables(state.layout, values=values)
                    variables.write(state, {})
                variables.is_checked = self._is_given or bool(self._is_adapted_in(values))
                self._has_header, self._pending = True, None

        return commit

    def _make_variables(
        self, layout: Layout, weights: Collection[str] | None = None, values: Values | None = None
    ) -> StateVariables:
        """Replaces the variables with new ones that hold `values`, or that are blank."""
        if values is None:
            keys = _keys.no_keys() if self.by else None
            values = State(layout, self._blank_arrays(layout), {}, keys).variable_values()
        for weight in self.weights:
            self._untrack_variable(weight)
        if weights is None:
            weights = self._weight_names(layout)
        # JAX has no float64 by default, so under other backends the layer has no weights.
        weights = weights if backends.is_tensorflow() else ()
        self._state = StateVariables(self, layout, values, weights, self._stores_order)
        self.built = True
        return self._state

    def _check_state(self, state: State) -> None:
        if self.by and state.keys is None:
            raise ValueError(f"it needs key_lengths, but got {sorted(state.arrays)}")
        self._check_arrays(state, 0 if state.keys is None else state.keys.shape[0])

    def _is_adapted(self) -> bool:
        """Also validates, once, what `set_weights` or a checkpoint has written to the variables."""
        if self._state is None or self._state.is_checked:
            return self._state is not None
        with self._state_lock.mutex, tf_private.outside_any_call():
            if not tf.executing_eagerly():  # A v1 graph has no values yet.
                return True
            if not self._is_adapted_in(self._state.tensors()):
                return False
            with _state.checking(self.name):
                self._check_state(self._state.read())
            self._state.check_order()
            self._state.is_checked = True
        return True

    def _learned_state(self) -> State:
        with self._state_lock.mutex:
            if self._state is None or not self._is_adapted():
                raise RuntimeError(self._not_adapted_message)
            return self._state.read()

    @property
    def _not_adapted_message(self) -> str:
        keyed = " (what it learns by key is not in get_weights)" if self.by else ""
        return f"{self.name} has learned nothing yet: call its adapt() first{keyed}"

    @property
    def _layout(self) -> Layout:
        assert self._state is not None
        return self._state.ordered_layout()

    @property
    def _unordered_layout(self) -> Layout:
        """Quicker than `_layout`, since it reads no variable."""
        assert self._state is not None
        return self._state.layout

    # Calls.

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: object, **kwargs: object) -> Any:
        """Applies the layer to tensors, arrays, a dict of them or a frame."""
        if self._state is None:
            with self._state_lock.mutex:
                if self._state is None:
                    self._make_variables(self._layout_for(inputs))
        call = super().__call__
        if _inputs.is_symbolic(inputs):
            return call(inputs, **kwargs)
        # Inputs are converted first, since Keras takes no frames and visits every item of a list.
        return self._state_lock.read(
            lambda: call(self._read(inputs, kwargs.get("training")), **kwargs)
        )

    def _run(self, inputs: object, **options: bool | None) -> Inputs:
        """The body of `call`, which `stateless_call` reaches without `__call__`."""

        def run() -> Inputs:
            columns = self._read(inputs, options.get("training"))
            layout, tensors = self._state_for_call()
            return self._apply(columns, layout, tensors, **options)

        if backends.is_tensorflow():
            return self._state_lock.read(run)
        if tf_private.in_symbolic_scope():  # The backend traces the call for its shapes alone.
            specs = keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), inputs)
            outputs = self.compute_output_spec(specs, **options)
            return keras.tree.map_structure(lambda x: keras.ops.zeros(x.shape, x.dtype), outputs)
        inputs = keras.tree.map_structure(lambda x: backends.to_tensorflow(x, self.name), inputs)
        return keras.tree.map_structure(backends.from_tensorflow, self._state_lock.read(run))

    def _state_for_call(self) -> tuple[Layout, Tensors]:
        """Returns the layout and the variables' values, for `_apply`.

        An unadapted layer can be traced, since Keras traces a model before it loads it. In a graph
        the tensor `ORDER`, and not the layout, has the order of the columns.
        """
        assert self._state is not None
        is_adapted, is_eager = self._is_adapted(), tf.executing_eagerly()
        layout = self._state.ordered_layout() if is_eager else self._state.layout
        tensors = self._state.tensors()
        if tf_private.in_symbolic_scope():  # Only shapes count, so no input is refused.
            return Layout(layout.widths, {"shapes": layout.facts.get("shapes", {})}), tensors
        if not is_adapted:
            if tf_private.in_save_context():
                raise RuntimeError(self._not_adapted_message)
            # The values may yet come: from `stateless_call`, or between tracing and running.
            has_values = self._is_adapted_in(tensors)
            if not (is_eager and has_values):
                self._require_adapted(has_values)
        return layout, tensors

    def _require_adapted(self, is_adapted: tf.Tensor) -> None:
        """Raises now or, where a graph can assert, when it runs while `is_adapted` is false."""
        cannot_assert = tf_private.is_compiled_by_xla() and not tf_private.in_stateless_scope()
        if tf.executing_eagerly() or cannot_assert:
            raise RuntimeError(self._not_adapted_message)
        tf.debugging.Assert(is_adapted, [self._not_adapted_message])

    def _find_keys(
        self, inputs: Mapping[Name, AnyTensor], layout: Layout, tensors: Tensors
    ) -> tf.Tensor:
        """Returns the index of each row's key: from 1, or 0 for an unseen key."""
        options, parts = self._key_options, []
        columns = {name: _inputs.as_rounded(inputs[name]) for name in options.by}
        _inputs.check_times(layout, columns, self.name)
        for name, column in columns.items():
            text = _keys.as_text(_tables.Column(column, _tables.describe("inputs", name)).keys())
            if options.missing_is_key and not layout.facts.get("empty_is_key"):
                text = tf.where(tf.equal(text, ""), _keys.MISSING, text)
            parts.append(text)
        return _tables.text_index.find(tensors, _keys.joined(parts))

    def _check_gives_floats(self) -> None:
        if "float" not in self.variable_dtype:
            raise TypeError(
                f"{type(self).__name__} gives floats, but dtype is {self.variable_dtype!r}"
            )

    # Configs, which `clone_model`, pickles and .h5 files go through.

    @property
    def _codec(self) -> _state.Codec:
        return _state.Codec(self.name, {**self._settings, **self._key_options.settings})

    def get_config(self) -> dict[str, object]:
        config = super().get_config() | {"resumable": self.resumable}
        if self.by:
            config |= vars(self._key_options) | {"by": list(self.by)}
        if self._state is None:
            return config
        with self._state_lock.mutex:
            state = self._state.read() if self._is_adapted() else State(self._layout, {}, {})
        weights = {"weights": sorted(self._state.weight_names)}
        return config | {"learned": self._codec.to_config(state) | weights}

    @classmethod
    def from_config(cls, config: Json) -> AdaptableLayer:
        options = dict(config)
        stored = options.pop("learned", None)
        layer = cls(**options)
        if stored is None:
            return layer
        state, weights = layer._codec.from_config(stored), stored.get("weights")
        if weights is None and not stored.get("takes_dicts"):  # The weights of format 2.
            weights = set(layer._weight_names(state.layout)) - {ORDER}
        layer._make_variables(state.layout, weights)
        if state.arrays:
            layer._prepare(state)()
        return layer

    def get_build_config(self) -> None:
        """Returns None, since `from_config` builds the layer."""

    # Weights files.

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        if self.by and len(weights) != len(self.weights):
            cause = "" if self._is_adapted() else ", which has not been adapted"
            raise ValueError(
                f"these weights do not go with {self.name}{cause}: {_state.NOT_IN_WEIGHTS}"
            )
        super().set_weights(weights)

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        if self._state is not None:
            with self._state_lock.mutex:
                state = self._state.read()
            for name, entry in self._codec.to_entries(state).items():
                store[name] = entry

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        entries = {name: np.asarray(store[name]) for name in store.keys()}  # noqa: SIM118
        if "header" not in entries:  # Format 1, or a layer that was never built.
            self.set_weights([entries[str(index)] for index in range(len(entries))])
            return
        state = self._codec.from_entries(entries, self._check_state)
        commit = self._prepare(state)
        # Keras builds a subclassed model before it loads it, and would blame the next layer.
        is_built_from_inputs = self._state is not None and not self._is_adapted()
        if is_built_from_inputs and (mismatch := self._describe_mismatch(state.layout)):
            warn(
                f"the layers after {self.name} may fail to load, since it was built for {mismatch}"
            )
        commit()

    # Checkpoints. They track the variables directly, so only the header needs code.

    def _write_header(self) -> dict[str, object]:
        assert self._state is not None
        return self._codec.to_config(self._state.read()._replace(arrays={}, keys=None))

    def _restore_header(self, header: Json) -> None:
        layout, _, metadata, _ = self._codec.from_config(header)
        reconciled = self._reconcile(layout)
        if reconciled is None and self._state is not None:
            raise ValueError(
                f"{self.name} has the columns {list(self._layout.widths)}, "
                f"but the checkpoint has {list(layout.widths)}"
            )
        (self._state or self._make_variables(layout)).set_header(reconciled or layout, metadata)
        self._has_header = True

    def _trackable_children(
        self, save_type: str = "checkpoint", **kwargs: object
    ) -> dict[str, object]:
        children = dict(super()._trackable_children(save_type, **kwargs))
        if save_type != "checkpoint" or not self._has_header:
            children.pop(_HEADER, None)
        if save_type != "checkpoint" and self._state:
            children["_writes"] = self._state.writes  # A function traced earlier may read it.
        return children

    def _lookup_dependency(self, name: str, cached_dependencies: object = None) -> object:
        """Drops the header when a restore begins, since an old checkpoint would not replace it."""
        # TensorFlow passes a cache only while it restores.
        if cached_dependencies and self._state is not None:
            self._state.set_header(self._state.layout, {})
            self._has_header = False
        if name == _HEADER and _HEADER in vars(self):
            return self._header
        return super()._lookup_dependency(name, cached_dependencies)
