"""Base classes for objects whose state lives in a kernel's resource and is saved as bytes."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import tf_private

# `_holders_in` does not search objects of these packages. "builtins" covers functions and modules.
_OPAQUE = ("builtins", "keras", "tensorflow", "tf_custom_ops")


class Resource(tf.saved_model.experimental.TrackableResource):
    """The resource handle, as checkpoints and SavedModels see it. It owns the resource.

    Only a SavedModel calls `_create_resource` and `_destroy_resource`. Its resource needs a name,
    as a Session restores it in one run and serves it in others. `tf.saved_model.load` makes the
    name unique for each load.
    """

    def __init__(self, handle: tf.Tensor) -> None:
        super().__init__()
        self._resource_handle = handle

    def __del__(self) -> None:
        """The base class would call `_destroy_resource`, which only a shared resource needs."""

    def serialize(self) -> tf.Tensor:
        raise NotImplementedError

    def restore(self, data: bytes | tf.Tensor) -> tf.Operation | None:
        raise NotImplementedError

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"bytes": self.serialize()}

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> tf.Operation | None:
        return self.restore(restored_tensors["bytes"])


class ResourceHolder(tf.Module, tf_private.KerasSaveable):
    """Saves its resource to bytes, pickles, checkpoints, SavedModels and Keras's files."""

    _state: Resource  # The name is in checkpoints.

    def __init__(self) -> None:
        super().__init__()
        if not tf.executing_eagerly() and not tf.inside_function():
            name = type(self).__name__
            raise RuntimeError(f"a {name} keeps no state between runs of a v1 Session")
        tf_private.extend_keras_files(_holders_in)

    def to_bytes(self) -> bytes:
        """Returns the whole state, for `from_bytes` of this or any later release. Eager only."""
        if not tf.executing_eagerly():
            raise RuntimeError("to_bytes returns Python bytes, so it works only eagerly")
        return self._state.serialize().numpy()

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> ResourceHolder:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Callable[[bytes], ResourceHolder], tuple[bytes]]:
        return type(self).from_bytes, (self.to_bytes(),)

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        """Keras calls this when it saves a layer that holds this object."""
        store["bytes"] = np.frombuffer(self.to_bytes(), np.uint8)

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        """Keras calls this on loading. In a file of release 0.2, `store` is empty."""
        if len(store):
            self._state.restore(np.asarray(store["bytes"]).tobytes())

    def _obj_type(self) -> str:
        return "Layer"  # Keras visits only the kinds of object that it knows.

    @property
    def _handle(self) -> tf.Tensor:
        return self._state.resource_handle


def check_bytes(data: object) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"data must be bytes, got {type(data).__name__}")
    return bytes(data)


def _holders_in(layer: object) -> Iterator[tuple[str, ResourceHolder]]:
    """Yields the holders in a layer's attributes at any depth, but not those of other layers.

    Each comes with its path, such as "monitor.sketches.0", which is its name in Keras's files.
    """
    pending = collections.deque(_attributes(layer))
    seen: dict[int, object] = {}  # Holds the objects, so that no id is used again.
    while pending:
        path, value = pending.popleft()
        if isinstance(value, str | bytes | int | float) or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, ResourceHolder):
            yield path, value
        else:
            pending += ((f"{path}.{name}", part) for name, part in _parts(value))


def _parts(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, dict):
        items = enumerate(value.items())
        return ((key if isinstance(key, str | int) else i, part) for i, (key, part) in items)
    if isinstance(value, list | tuple | collections.deque):
        return enumerate(value)
    if isinstance(value, tf_private.KerasSaveable | type):
        return ()
    package = str(type(value).__module__).partition(".")[0]
    return _attributes(value) if isinstance(value, tf.Module) or package not in _OPAQUE else ()


def _attributes(value: object) -> list[tuple[str, object]]:
    """Returns an object's attributes, without those that TensorFlow adds to track them."""
    attributes = getattr(value, "__dict__", {})
    return [(name, attributes[name]) for name in sorted(attributes) if name[:6] != "_self_"]
