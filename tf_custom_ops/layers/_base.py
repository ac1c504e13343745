"""What all our layers share: adapting, and keeping what was learned."""

from __future__ import annotations

import base64
import dataclasses
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _arguments, _tables
from tf_custom_ops._tables import Name
from tf_custom_ops.layers._layout import Layout, plain_name
from tf_custom_ops.layers._stores import Arrays, KeyedStore, WeightStore

# Of a layer's entries in a weights file and of "learned" in its config. Format 1 had no number:
# its weights file holds the weights as "0", "1"..., and its config nothing that was learned.
_FORMAT = 2


class Learner(Protocol):
    """Gathers what one layer needs from the batches of a table. It can be pickled."""

    numbers: list[Name]
    keys: list[Name]

    def update(self, batch: _tables.Batch) -> None: ...

    def merge(self, other: Any) -> None: ...


@dataclasses.dataclass
class _Sealed:
    """Carries a table past Keras, which would convert every column."""

    data: Any


class AdaptableLayer(keras.layers.Layer):
    """A layer that learns lists of numbers from data, for all rows or for each key."""

    # The tables of lists, each with what fills it before anything is learned.
    _BLANKS: ClassVar[Mapping[str, np.generic]]
    _PAIRS: ClassVar[_tables.Pairs] = "labels"

    def __init__(self, max_length: int, by: Any, **kwargs: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(
                f"{type(self).__name__} needs Keras's TensorFlow backend, but the backend is "
                f"{keras.backend.backend()!r}: set KERAS_BACKEND=tensorflow"
            )
        super().__init__(**kwargs)
        self.by = None if by is None else check_names(by, "by")
        self.autocast = False
        self.supports_jit = by is None  # XLA has no strings.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self._max_length = max_length
        self._layout: Layout | None = None
        self._store: Any = None
        self._first_lists: Any = None
        self._known_to_have_learned = False

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        is_table = _tables.is_table(inputs)
        parts = inputs.values() if isinstance(inputs, Mapping) else [inputs]
        is_symbolic = any(isinstance(part, keras.KerasTensor) for part in parts)
        if not (is_table or is_symbolic or isinstance(inputs, tf.RaggedTensor | tf.SparseTensor)):
            inputs = _tables.as_numbers(inputs, "inputs")  # Keras would round it to float32.
        if self._layout is None:
            self._set_layout(self._layout_for_inputs(inputs))
        return super().__call__(
            _Sealed(inputs) if is_table and not is_symbolic else inputs, **kwargs
        )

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
        table = open_table(data, sample_weight, weighted, self._PAIRS, steps)
        _adapt_to(
            [self], table, None if columns is None else check_names(columns, "columns"), verbose
        )

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self.by is not None:
            config["by"] = list(self.by)
        if self._layout is not None:
            arrays = self._store.read() if self.by is None else {}
            encoded = {name: _encode(array) for name, array in arrays.items()}
            config["learned"] = {**self._header(), "arrays": encoded}
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> AdaptableLayer:
        options = dict(config)
        learned = options.pop("learned", None)
        layer = cls(**options)
        if learned is not None:
            layer._set_layout(layer._read_header(learned))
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

    # What a subclass supplies.

    def _layout_for_inputs(self, inputs: Any) -> Layout:
        """The layout of a layer that is called before it is adapted."""
        raise NotImplementedError

    def _new_learner(self, table: _tables.Table, columns: Sequence[Name] | None) -> Learner:
        raise NotImplementedError

    def _conclude(self, learner: Any) -> tuple[Layout, Arrays]:
        """Returns what was learned, for the store, and changes nothing."""
        raise NotImplementedError

    def _apply(self, inputs: Any) -> Any:
        raise NotImplementedError

    def _report_nothing_learned(self) -> None:
        raise RuntimeError(f"{self.name} has learned nothing yet: call its adapt() first")

    # The state.

    def _has_learned(self) -> bool:
        if not self._known_to_have_learned:
            with tf.init_scope():
                if not tf.executing_eagerly():
                    return True  # A v1 graph cannot tell.
                self._known_to_have_learned = self._store.has_learned()
        return self._known_to_have_learned

    def _check_fits(self, layout: Layout) -> None:
        if self._layout and self.by is None and layout.num_lists != self._layout.num_lists:
            raise ValueError(
                f"{self.name} was built for {self._layout.num_lists} columns, "
                f"but data has {layout.num_lists}"
            )

    def _assign(self, layout: Layout, arrays: Arrays) -> None:
        self._check_fits(layout)
        if self._store is None:
            self._set_layout(layout)
        self._store.check(arrays, self.name)
        self._store.assign(arrays)
        self._set_layout(layout)
        self._known_to_have_learned = False

    def _set_layout(self, layout: Layout) -> None:
        with tf.init_scope():
            # Read by position in traced functions, which so survive a change of column order.
            first_lists = list(layout.first_lists().values())
            if self._layout and self._layout.widths.keys() == layout.widths.keys():
                if len(first_lists) > 1:
                    self._first_lists.assign(first_lists)
            elif len(first_lists) > 1:
                self._first_lists = tf.Variable(first_lists, trainable=False, name="first_lists")
            if self._store is None:
                self._store = self._new_store(layout)
        self._layout = layout
        self.built = True

    def _first_list(self, name: Name) -> Any:
        assert self._layout is not None
        names = list(self._layout.first_lists())
        return tf.convert_to_tensor(self._first_lists)[names.index(name)] if len(names) > 1 else 0

    def _new_store(self, layout: Layout) -> WeightStore | KeyedStore:
        if self.by is not None:
            dtypes = {name: blank.dtype for name, blank in self._BLANKS.items()}
            return KeyedStore(dtypes, self._max_length)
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


def adapt(
    layers: Iterable[AdaptableLayer],
    data: Any,
    sample_weight: Any = None,
    *,
    steps: int | None = None,
    verbose: bool = False,
    weighted: bool | None = None,
) -> None:
    """Adapts many layers in one pass over `data`. If it fails, none of them changes.

    >>> bins = tfco.layers.QuantileDiscretization(2, columns=["miles"])
    >>> scaled = tfco.layers.RobustScaling(columns=["delay"])
    >>> tfco.layers.adapt([bins, scaled], {"miles": [90, 200, 800], "delay": [0, 4, 8]})
    >>> scaled({"delay": [12]})["delay"].numpy().tolist()
    [2.0]

    Args:
      layers: Layers of this module, or a dict of them. The other arguments are those of their
        `adapt`; a pair is `(x, y)` unless `weighted` is True.
    """
    _adapt_to(
        check_layers(layers),
        open_table(data, sample_weight, weighted, "labels", steps),
        None,
        verbose,
    )


def check_layers(layers: Any) -> list[AdaptableLayer]:
    layers = layers.values() if isinstance(layers, Mapping) else layers
    listed = list(layers) if isinstance(layers, Iterable) else [layers]
    for layer in listed or [listed]:
        if not isinstance(layer, AdaptableLayer):
            raise TypeError(f"layers must be layers of tfco.layers, got {layer!r}")
    return listed


def check_names(names: Any, argument: str) -> tuple[Name, ...]:
    return tuple(map(plain_name, _arguments.check_names(names, argument)))


def open_table(
    data: Any, weights: Any, weighted: bool | None, pairs: _tables.Pairs, steps: int | None
) -> _tables.Table:
    if steps is not None:
        steps = _arguments.check_integer(steps, "steps", 1, tf.int64.max)
    if isinstance(data, keras.utils.PyDataset):
        data = map(data.__getitem__, range(len(data)))
    elif (
        isinstance(data, tuple)
        and not weighted
        and np.ndim(next(iter(data), 0)) > 0
        and not _tables.is_table(data[0])
    ):
        raise TypeError("data is a tuple of arrays: pass x alone, and weights as sample_weight")
    return _tables.Table(data, weights=weights, weighted=weighted, pairs=pairs, steps=steps)


def feed(learners: Sequence[Learner], table: _tables.Table, verbose: bool = False) -> None:
    numbers = dict.fromkeys(name for learner in learners for name in learner.numbers)
    keys = dict.fromkeys(name for learner in learners for name in learner.keys)
    for batch in table.batches(list(numbers), list(keys), verbose=verbose):
        for learner in learners:
            learner.update(batch)


def conclude(layers: Sequence[AdaptableLayer], learners: Sequence[Learner]) -> None:
    results = [layer._conclude(learner) for layer, learner in zip(layers, learners, strict=True)]
    for layer, (layout, _) in zip(layers, results, strict=True):
        layer._check_fits(layout)
    for layer, result in zip(layers, results, strict=True):
        layer._assign(*result)


def _adapt_to(
    layers: Sequence[AdaptableLayer],
    table: _tables.Table,
    columns: Sequence[Name] | None,
    verbose: bool,
) -> None:
    learners = [layer._new_learner(table, columns) for layer in layers]
    feed(learners, table, verbose)
    conclude(layers, learners)


def _encode(array: np.ndarray) -> str:
    stream = io.BytesIO()
    np.save(stream, array)
    return base64.b64encode(stream.getvalue()).decode()


def _decode(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)))
