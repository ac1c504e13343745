"""A Keras layer that keeps one learned state, through every way of saving and copying it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence

import keras
import numpy as np

from tf_custom_ops._base import Json, warn
from tf_custom_ops._features import _formats
from tf_custom_ops._features._feature import Feature, FeatureAnalyzer, Learned
from tf_custom_ops._features._layout import ORDER, Layout
from tf_custom_ops.layers._store import NOT_IN_WEIGHTS, Store, Values, check, values_of

_HEADER = "_header"


class StoredLayer(keras.layers.Layer):
    def __init__(self, feature: Feature, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self._feature = feature
        self._state: Store | None = None
        self._state_lock = threading.RLock()  # Held to change the state, or to read it.
        self._pending: FeatureAnalyzer | None = None  # What `update_state` has seen.
        self._header = _formats.CheckpointHeader(self._write_header, self._restore_header)
        self._has_header = False  # A checkpoint of format 2 has none, and would not match in full.

    # What a subclass supplies.

    def _weight_names(self, layout: Layout) -> Collection[str]:
        """The arrays that are Keras weights, whose shapes are fixed once they exist."""
        return ()

    def _fitted(self, layout: Layout) -> Layout | None:
        """Returns `layout` as the present variables can hold it, or None if it needs new ones.

        Raises if the layer cannot take it at all.
        """
        raise NotImplementedError

    def _misfit(self, layout: Layout) -> str | None:
        """If `layout` gives other outputs than the present one, says how, and what to do."""
        raise NotImplementedError

    # Changing the state.

    def _lay_out(
        self, layout: Layout, weights: Collection[str] | None = None, values: Values | None = None
    ) -> Store:
        """Makes variables that hold `values`, or that have learned nothing."""
        for weight in self.weights:
            self._untrack_variable(weight)
        if weights is None:
            weights = self._weight_names(layout)
        # JAX has no float64 by default, so under other backends the layer has no weights.
        weights = weights if keras.backend.backend() == "tensorflow" else ()
        self._state = Store(self, self._feature, layout, weights, values)
        self.built = True
        return self._state

    def _prepare(self, learned: Learned) -> Callable[[], None]:
        """Does all that can fail, and returns the function that then changes the layer."""
        check(self.name, self._feature, learned.layout, learned.arrays)
        fitted = self._fitted(learned.layout)
        learned = learned._replace(layout=fitted or learned.layout)
        values = values_of(self._feature, learned.layout, learned.arrays)

        def commit() -> None:
            with self._state_lock:
                if fitted and self._state is not None:
                    self._state.write(learned, values)
                else:
                    self._lay_out(learned.layout, values=values).write(learned, {})
                self._has_header, self._pending = True, None

        return commit

    @property
    def _layout(self) -> Layout:
        assert self._state is not None
        return self._state.current_layout()

    @property
    def _stored_layout(self) -> Layout:
        """It reads no variable, so its columns may be out of order."""
        assert self._state is not None
        return self._state.layout

    def _learned(self) -> Learned:
        with self._state_lock:
            if self._state is None or not self._state.has_learned():
                raise RuntimeError(self._nothing_learned)
            return self._state.read()

    @property
    def _nothing_learned(self) -> str:
        keyed = " (what it learns by key is not in get_weights)" * bool(self._feature.keying.by)
        return f"{self.name} has learned nothing yet: call its adapt() first{keyed}"

    # Configs, which `clone_model`, pickles and .h5 files go through.

    def get_config(self) -> dict[str, object]:
        config = super().get_config()
        if self._state is None:
            return config
        with self._state_lock:
            has_learned = self._state.has_learned()
            learned = self._state.read() if has_learned else Learned(self._layout, {}, {})
        stored = _formats.to_config(self._feature, learned)
        return config | {"learned": stored | {"weights": sorted(self._state.weight_names)}}

    @classmethod
    def from_config(cls, config: Json) -> StoredLayer:
        options = dict(config)
        stored = options.pop("learned", None)
        layer = cls(**options)
        if stored is None:
            return layer
        learned = _formats.from_config(layer.name, layer._feature, stored)
        weights = stored.get("weights")
        if weights is None and not stored.get("takes_dicts"):  # As format 2 had them.
            weights = set(layer._weight_names(learned.layout)) - {ORDER}
        layer._lay_out(learned.layout, weights)
        if learned.arrays:
            layer._prepare(learned)()
        return layer

    def get_build_config(self) -> None:
        """There is none: `from_config` builds the layer."""

    # Weights files.

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        if self._feature.keying.by and len(weights) != len(self.weights):
            raise ValueError(f"these weights do not go with {self.name}: {NOT_IN_WEIGHTS}")
        super().set_weights(weights)

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        if self._state is not None:
            with self._state_lock:
                learned = self._state.read()
            for name, entry in _formats.to_entries(self._feature, learned).items():
                store[name] = entry

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        entries = {name: np.asarray(store[name]) for name in store.keys()}  # noqa: SIM118
        if "header" not in entries:  # Format 1, or a layer that was never built.
            self.set_weights([entries[str(index)] for index in range(len(entries))])
            return
        learned = _formats.from_entries(self.name, self._feature, entries)
        commit = self._prepare(learned)
        # Keras builds a subclassed model before it loads it, and would blame the next layer.
        is_guess = self._state is not None and not self._state.has_learned()
        if is_guess and (misfit := self._misfit(learned.layout)):
            warn(f"the layers after {self.name} may fail to load, since it was built for {misfit}")
        commit()

    # Checkpoints, which find the variables by themselves.

    def _write_header(self) -> dict[str, object]:
        assert self._state is not None
        return _formats.to_config(self._feature, self._state.read()._replace(arrays={}))

    def _restore_header(self, header: Json) -> None:
        layout, _, notes = _formats.from_config(self.name, self._feature, header)
        fitted = self._fitted(layout)
        if fitted is None and self._state is not None:
            raise ValueError(
                f"{self.name} has the columns {list(self._layout.widths)}, "
                f"but the checkpoint has {list(layout.widths)}"
            )
        (self._state or self._lay_out(layout)).expect(fitted or layout, notes)
        self._has_header = True

    def _trackable_children(
        self, save_type: str = "checkpoint", **kwargs: object
    ) -> dict[str, object]:
        children = dict(super()._trackable_children(save_type, **kwargs))
        if save_type != "checkpoint" or not self._has_header:
            children.pop(_HEADER, None)
        if save_type != "checkpoint" and self._state and self._state.writes is not None:
            children["_writes"] = self._state.writes  # A function traced earlier may read it.
        return children

    def _lookup_dependency(self, name: str, cached_dependencies: object = None) -> object:
        """TensorFlow passes its cache while it restores. Old checkpoints then bring no header."""
        if cached_dependencies and self._state is not None:
            self._state.expect(self._state.layout, {})
            self._has_header = False
        if name == _HEADER and _HEADER in vars(self):
            return self._header
        return super()._lookup_dependency(name, cached_dependencies)
