"""What all our layers share: learning with an analyzer, and calling a mapper through Keras."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import backends, feed
from tf_custom_ops._base import Data, Names, Weights, check_bool, tf_private
from tf_custom_ops._features import _input_types, _keys, _opening, _resuming
from tf_custom_ops._features._feature import Feature, FeatureAnalyzer, Learned
from tf_custom_ops._features._inputs import Inputs
from tf_custom_ops._features._layout import Layout, check_names
from tf_custom_ops._tables import Name
from tf_custom_ops.layers._store import Snapshot, with_checksum
from tf_custom_ops.layers._stored_layer import StoredLayer


class _Calls(threading.local):
    """The state that this thread's eager call of a layer goes by, from start to end."""

    snapshot: Snapshot | None = None


class AdaptableLayer(StoredLayer):
    """A layer that learns from data, for all rows or for each key."""

    def __init__(self, feature: Feature, resumable: bool, **kwargs: object) -> None:
        super().__init__(feature, **kwargs)
        self.resumable = check_bool(resumable, "resumable")
        self._calls = _Calls()
        self.autocast = False
        # XLA has no strings. Another backend must try to compile it, to get the error in `call`.
        self.supports_jit = not (feature.keying.by and backends.is_tensorflow())
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True

    @property
    def by(self) -> tuple[Name, ...] | None:
        return self._feature.keying.by or None

    @property
    def compute_dtype(self) -> str:
        """A `Sequential` without an `Input` casts its data to this."""
        return "float64"

    @property
    def _is_given(self) -> bool:
        """Whether it was made with what it would otherwise learn."""
        return False

    @property
    def _columns_to_learn_from(self) -> list[Name]:
        """Those that `adapt` needs though a call may not, such as a label."""
        return []

    def get_config(self) -> dict[str, object]:
        by, *_ = keying = self._feature.keying
        keys = keying._asdict() | {"by": list(by)} if by else {}
        return super().get_config() | keys | {"resumable": self.resumable}

    # What a subclass supplies.

    def _new_analyzer(
        self, table: _tables.Table, columns: Sequence[Name] | None
    ) -> FeatureAnalyzer:
        raise NotImplementedError

    def _layout_for(self, inputs: object) -> Layout:
        """The layout of a layer that is called before it is adapted."""
        raise NotImplementedError

    def _read(self, inputs: object, training: object = None) -> Inputs:
        """Returns a tensor or a dict of them, of any backend, and leaves those as they are."""
        raise NotImplementedError

    def _map(self, inputs: Inputs, state: Snapshot, **options: bool | None) -> Inputs:
        """`inputs` are those of `_read`, as TensorFlow's, and `options` those of `call`."""
        raise NotImplementedError

    # Learning.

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
        columns = None if columns is None else check_names(columns, "columns")
        resumed = self._resumed(reset_state)
        if resumed and columns is not None and set(columns) != set(self._layout.widths):
            raise ValueError(
                f"{self.name} resumes with the columns {list(self._layout.widths)}, "
                f"got columns={list(columns)}"
            )
        table = _opening.open_table(data, sample_weight, weighted, steps)
        analyzer = resumed or self._new_analyzer(table, columns)
        feed([analyzer], table.batches(analyzer.columns(table), verbose=verbose))
        self._prepare(self._finish(analyzer))()

    def update_state(self, data: Data, sample_weight: Weights | None = None) -> None:
        """Adds one batch to those since `reset_state`. They count after `finalize_state`."""
        table = _opening.open_table(data, sample_weight, None, None)
        analyzer = (
            self._pending or self._resumed(not self.resumable) or self._new_analyzer(table, None)
        )
        feed([analyzer], table.batches(analyzer.columns(table)))
        self._pending = analyzer

    def finalize_state(self) -> None:
        """Learns from the batches that `update_state` was given, if any."""
        if (analyzer := self._pending) is not None:
            self._prepare(self._finish(analyzer))()
            self._pending = analyzer

    def reset_state(self) -> None:
        """Makes the next `update_state` start afresh. Results change at `finalize_state`."""
        self._pending = None
        if self.resumable and self._state is not None:
            layout, _, notes = self._state.read()
            self._state.expect(layout, _resuming.emptied(notes))

    def to_table(self) -> dict[str, np.ndarray]:
        """Returns what was learned, as a dict of columns that `pd.DataFrame` takes."""
        return self._feature.to_table(self._learned())

    def _resumed(self, reset_state: bool) -> FeatureAnalyzer | None:
        """Returns an analyzer that has seen all that the layer has, or None to start afresh."""
        if check_bool(reset_state, "reset_state"):
            return None
        if not self.resumable:
            raise ValueError(f"reset_state=False needs {self.name} to be made with resumable=True")
        if self._state is None or not self._state.has_learned():
            return None
        return _resuming.analyzer_of(self._feature, self._learned(), self.name)

    def _finish(self, analyzer: FeatureAnalyzer) -> Learned:
        learned = analyzer.finish()
        if self.resumable:
            learned.notes.update(_resuming.notes_of(analyzer, learned.layout))
        return with_checksum(learned) if self.by else learned

    # Being called.

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: object, **kwargs: object) -> Any:
        """Keras would visit every cell of a list, and knows no frames. So tables are read first."""
        with self._state_lock:
            if self._state is None:
                self._lay_out(self._layout_for(inputs))
        parts = inputs.values() if isinstance(inputs, Mapping) else [inputs]
        if any(isinstance(part, keras.KerasTensor) for part in parts):
            return super().__call__(inputs, **kwargs)
        self._calls.snapshot = self._snapshot() if tf.executing_eagerly() else None
        try:
            return super().__call__(self._read(inputs, kwargs.get("training")), **kwargs)
        finally:
            self._calls.snapshot = None

    def _snapshot(self) -> Snapshot:
        with self._state_lock:
            assert self._state is not None
            return self._state.snapshot()

    @property
    def _layout_in_a_call(self) -> Layout:
        """In a graph the variables, and not the layout, decide which list a column has."""
        if (snapshot := self._calls.snapshot) is not None:
            return snapshot.layout
        return self._layout if tf.executing_eagerly() else self._stored_layout

    def _run(self, inputs: object, **options: bool | None) -> Inputs:
        """Does the work of `call`, which `stateless_call` reaches without `__call__`."""
        training = options.get("training")
        if backends.is_tensorflow():
            return self._map(self._read(inputs, training), self._checked_state(), **options)
        if tf_private.in_symbolic_scope():  # The backend traces the call for its shapes alone.
            specs = keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), inputs)
            outputs = self.compute_output_spec(specs, **options)
            return keras.tree.map_structure(lambda x: keras.ops.zeros(x.shape, x.dtype), outputs)
        inputs = keras.tree.map_structure(lambda x: backends.to_tensorflow(x, self.name), inputs)
        outputs = self._map(self._read(inputs, training), self._checked_state(), **options)
        return keras.tree.map_structure(backends.from_tensorflow, outputs)

    def _checked_state(self) -> Snapshot:
        """Tracing goes on if nothing is learned, since Keras traces a model before it loads it."""
        state = self._calls.snapshot or self._snapshot()
        if tf_private.in_symbolic_scope():  # Only shapes count, so no input is refused.
            shapes = {"shapes": state.layout.facts.get("shapes", {})}
            return state._replace(layout=Layout(state.layout.widths, shapes))
        if state.has_learned:
            return state
        if tf_private.in_save_context():
            raise RuntimeError(self._nothing_learned)
        # The values may yet come: from `stateless_call`, or between tracing and running.
        has_learned = self._feature.has_learned(state.tensors)
        if not (tf.executing_eagerly() and has_learned):
            self._require_learned(has_learned)
        return state

    def _keys_of(self, inputs: Mapping[Name, _tables.AnyTensor], layout: Layout) -> tf.Tensor:
        """Returns the text of each row's key."""
        keying = self._feature.keying
        columns = {name: _input_types.as_rounded(inputs[name]) for name in keying.by}
        _input_types.check_times(layout, columns, self.name)
        return _keys.text_of(columns, keying, layout.facts)

    def _require_learned(self, has_learned: tf.Tensor) -> None:
        cannot_assert = tf_private.is_compiled_by_xla() and not tf_private.in_stateless_scope()
        if tf.executing_eagerly() or cannot_assert:
            raise RuntimeError(self._nothing_learned)
        tf.debugging.Assert(has_learned, [self._nothing_learned])

    def _check_gives_floats(self) -> None:
        if "float" not in self.variable_dtype:
            raise TypeError(
                f"{type(self).__name__} gives floats, but dtype is {self.variable_dtype!r}"
            )
