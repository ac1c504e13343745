"""What all our layers share: taking tables, and keeping what was learned."""

from __future__ import annotations

import base64
import dataclasses
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import Name
from tf_custom_ops.layers import _adapting
from tf_custom_ops.layers._layout import Layout, check_names
from tf_custom_ops.layers._stores import Arrays, KeyedStore, WeightStore

# Of a layer's entries in a weights file and of "learned" in its config. Format 1 had no number:
# its weights file holds the weights as "0", "1"..., and its config nothing that was learned.
_FORMAT = 2


@dataclasses.dataclass
class _Sealed:
    """Carries data past Keras, which would visit every cell and round it to float32."""

    data: Any

    def __repr__(self) -> str:
        return type(self.data).__name__  # Keras adds the inputs to every error.


class AdaptableLayer(keras.layers.Layer):
    """A layer that learns from data, for all rows or for each key."""

    _PAIRS: ClassVar[_tables.Pairs] = "labels"

    def __init__(self, by: Any, **kwargs: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(
                f"{type(self).__name__} needs Keras's TensorFlow backend, but the backend is "
                f"{keras.backend.backend()!r}: set KERAS_BACKEND=tensorflow"
            )
        super().__init__(**kwargs)
        self.by: Any = None if by is None else check_names(by, "by")
        self.autocast = False
        self.supports_jit = by is None  # XLA has no strings.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self._layout: Layout | None = None
        self._store: Any = None
        self._has_taken_dicts = False
        self._names_are_fixed = False  # By a model or a graph that picks the columns by name.
        self._known_to_have_learned = False

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Mapping):
            is_symbolic = any(isinstance(part, keras.KerasTensor) for part in inputs.values())
            self._note_dict(is_symbolic)
        else:
            is_symbolic = isinstance(inputs, keras.KerasTensor)
            inputs = inputs if is_symbolic else self._read_inputs(inputs)
        if self._layout is None:
            self._set_layout(self._layout_for_inputs(inputs))
            self._names_are_fixed = isinstance(inputs, Mapping)
        if tf.executing_eagerly() and not (is_symbolic or kwargs or self.activity_regularizer):
            # Keras has nothing to build, cast or record, and takes as long as a small batch does.
            return self.call(inputs)
        is_for_keras = is_symbolic or tf.is_tensor(inputs)
        return super().__call__(inputs if is_for_keras else _Sealed(inputs), **kwargs)

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any) -> Any:
        if not self._has_learned():
            self._report_nothing_learned()
        return self._apply(inputs.data if isinstance(inputs, _Sealed) else inputs)

    @property
    def compute_dtype(self) -> str:
        """A `Sequential` without an `Input` casts its data to this."""
        return "float64"

    def adapt(
        self,
        data: Any,
        sample_weight: Any = None,
        *,
        steps: int | None = None,
        verbose: bool = True,
        weighted: bool | None = None,
        columns: Any = None,
    ) -> None:
        """Learns from `data`, in place of all that was learned before.

        Args:
          data: An array, a table, or a dataset or an iterator of batches. A batch may be `x`,
            `(x, y)` or `(x, y, weights)`.
          sample_weight: The name of a column or, for data in memory, a weight for each row.
          steps: The number of batches to read. By default all.
          verbose: Whether to show a progress bar.
          weighted: Whether a pair is `(x, weights)` instead of `(x, y)`. Left out, it is not; but
            `QuantileDiscretization` then reads a pair of arrays as weighted, with a warning.
          columns: The columns of a table to learn about, if the layer was not made with them.
        """
        table = _adapting.open_table(data, sample_weight, weighted, self._PAIRS, steps)
        _adapting.adapt_to(
            [self], table, None if columns is None else check_names(columns, "columns"), verbose
        )

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self.by is not None:
            config["by"] = list(self.by)
        if self._layout is not None:
            arrays = self._store.read() if self.by is None else {}
            encoded = {name: _encode(array) for name, array in arrays.items()}
            uses = {"is_from_inputs": self._names_are_fixed, "takes_dicts": self._has_taken_dicts}
            config["learned"] = {**self._header(), **uses, "arrays": encoded}
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> AdaptableLayer:
        options = dict(config)
        learned = options.pop("learned", None)
        layer = cls(**options)
        if learned is not None:
            layer._set_layout(layer._read_header(learned))
            layer._names_are_fixed = learned["is_from_inputs"]
            layer._has_taken_dicts = learned.get("takes_dicts", False)
            if learned["arrays"]:
                layer._store.assign(
                    {name: _decode(text) for name, text in learned["arrays"].items()}
                )
        return layer

    def save_own_variables(self, store: Any) -> None:
        if self._layout is not None:
            store["header"] = np.frombuffer(json.dumps(self._header()).encode(), np.uint8)
            for name, array in self._store.read().items():
                store[name] = array

    def load_own_variables(self, store: Any) -> None:
        arrays = {name: np.asarray(store[name]) for name in store.keys()}  # noqa: SIM118
        if "header" not in arrays:
            return super().load_own_variables(arrays)
        self._assign(self._read_header(json.loads(arrays.pop("header").tobytes())), arrays)

    def _note_dict(self, is_symbolic: bool) -> None:
        # Keras is slow to set an attribute, so each is set once.
        if not self._has_taken_dicts:
            self._has_taken_dicts = True
        if self._layout and not self._names_are_fixed and (is_symbolic or tf.inside_function()):
            self._names_are_fixed = True

    def _read_inputs(self, inputs: Any) -> Any:
        """Makes a tensor of plain numbers, and leaves keys and tables as they are."""
        if self.by or tf.is_tensor(inputs) or _tables.is_table(inputs):
            return inputs
        return _tables.as_numbers(self._in_own_order(inputs), "inputs")

    def _in_own_order(self, inputs: Any) -> Any:
        """A row of a pandas frame, such as `frame.iloc[0]`, has the columns' names in its index."""
        if not (self._layout and self._layout.has_names and hasattr(type(inputs), "reindex")):
            return inputs
        names = list(self._layout.widths)
        has_names = all(isinstance(name, str) and name in inputs.index for name in names)
        return inputs[names] if has_names else inputs

    def _check_gives_floats(self) -> None:
        if "float" not in self.variable_dtype:
            raise TypeError(
                f"{type(self).__name__} gives floats, but dtype is {self.variable_dtype!r}"
            )

    # What a subclass supplies.

    def _layout_for_inputs(self, inputs: Any) -> Layout:
        """The layout of a layer that is called before it is adapted."""
        raise NotImplementedError

    def _new_learner(
        self, table: _tables.Table, columns: Sequence[Name] | None
    ) -> _adapting.Learner:
        raise NotImplementedError

    def _conclude(self, learner: Any) -> tuple[Layout, Arrays]:
        """Returns what was learned, for the store, and changes nothing."""
        raise NotImplementedError

    def _check_fits(self, layout: Layout) -> None:
        """Refuses a layout that cannot take the place of the present one."""
        raise NotImplementedError

    def _new_store(self, layout: Layout) -> WeightStore | KeyedStore:
        raise NotImplementedError

    def _apply(self, inputs: Any) -> Any:
        raise NotImplementedError

    def _check_restored(self) -> None:
        """Refuses arrays that do not fit the layout. A checkpoint brings the arrays alone."""

    def _report_nothing_learned(self) -> None:
        raise RuntimeError(f"{self.name} has learned nothing yet: call its adapt() first")

    # The state.

    def _has_learned(self) -> bool:
        if not self._known_to_have_learned:
            with tf.init_scope():
                if not tf.executing_eagerly():
                    return True  # A v1 graph cannot tell.
                if self._store.has_learned():
                    self._check_restored()
                    self._known_to_have_learned = True
        return self._known_to_have_learned

    def _assign(self, layout: Layout, arrays: Arrays) -> None:
        self._check_fits(layout)
        if self._store is None:
            self._set_layout(layout)
        self._store.check(arrays, self.name)
        self._store.assign(arrays)
        self._set_layout(layout)
        self._known_to_have_learned = False

    def _set_layout(self, layout: Layout) -> None:
        if self._store is None:
            with tf.init_scope():
                self._store = self._new_store(layout)
        self._layout = layout
        self.built = True

    def _header(self) -> dict[str, Any]:
        assert self._layout is not None
        return {"format": _FORMAT, "layout": self._layout.to_config()}

    def _read_header(self, header: Mapping[str, Any]) -> Layout:
        if header["format"] != _FORMAT:
            raise ValueError(
                f"{self.name} was stored in format {header['format']}, "
                f"but this release reads formats up to {_FORMAT}"
            )
        return Layout.from_config(header["layout"])


def _encode(array: np.ndarray) -> str:
    stream = io.BytesIO()
    np.save(stream, array)
    return base64.b64encode(stream.getvalue()).decode()


def _decode(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)))
