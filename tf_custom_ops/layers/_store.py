"""The variables that hold what a layer has learned.

They are assigned in place, so a function that was traced before `adapt` uses what is learned after.
None needs an initializer when it is served.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._features import _keys
from tf_custom_ops._features._analyzer import Arrays
from tf_custom_ops._features._feature import Feature, Learned
from tf_custom_ops._features._layout import ORDER, Layout
from tf_custom_ops._tf_private import outside_any_call

Values = Mapping[str, np.ndarray | tf.Tensor]

_CHECKSUM = "checksum"


class Store:
    """Owns the variables, which `set_weights`, state trees and checkpoints write to directly.

    So only the variables say what was learned, and in which order the columns are.

    Args:
      weights: The arrays that become Keras weights of `layer`. The others may change their shape.
    """

    def __init__(
        self, layer: keras.Layer, feature: Feature, layout: Layout, weights: Collection[str]
    ) -> None:
        self._layer, self._feature, self.weight_names = layer, feature, tuple(weights)
        self.variables: dict[str, keras.Variable | tf.Variable] = {}
        self._notes: Arrays = {}
        self._is_checked = False
        self.layout = layout  # Its columns may be out of order. `current_layout` has them in order.
        self._set(values_of(feature, layout, feature.blank(layout)))

    def tensors(self) -> Mapping[str, tf.Tensor]:
        return _Tensors(self.variables)

    def current_layout(self) -> Layout:
        if ORDER not in self.variables:
            return self.layout
        with outside_any_call():
            is_known = tf.executing_eagerly()  # In a v1 graph it is not.
            return self.layout.reordered(self.tensors()[ORDER].numpy()) if is_known else self.layout

    def has_learned(self) -> bool:
        """Also checks, once, that what was written from outside makes sense."""
        if self._is_checked:
            return True
        with outside_any_call():
            if not tf.executing_eagerly():
                return True
            if not self._feature.has_learned(self.tensors()):
                return False
            layout, arrays, _ = self.read()
            check(self._layer.name, self._feature, layout, arrays)
            if ORDER in self.variables and np.any(self.tensors()[ORDER] != layout.first_lists):
                order = self.tensors()[ORDER].numpy()
                raise ValueError(
                    f"{self._layer.name} was given {order} as the order of its columns"
                )
        self._is_checked = True
        return True

    def read(self) -> Learned:
        with outside_any_call():
            arrays = _keys.storable(self.tensors())
        arrays.pop(ORDER, None)
        are_notes_current = self._notes and self._notes[_CHECKSUM] == _checksum(arrays)
        return Learned(self.current_layout(), arrays, self._notes if are_notes_current else {})

    def write(self, learned: Learned, values: Values) -> None:
        """`learned` must have passed `check`, and `values` be its `values_of`."""
        self.expect(learned.layout, learned.notes)
        self._set(values)
        if self._notes and _CHECKSUM not in self._notes:
            self._notes[_CHECKSUM] = _checksum(learned.arrays)
        self._is_checked = bool(self._feature.has_learned(values))

    def expect(self, layout: Layout, notes: Arrays) -> None:
        """Takes the layout and the notes of arrays that are about to be written."""
        self.layout, self._notes, self._is_checked = layout, dict(notes), False
        if ORDER not in self.variables:  # A layout that gains names needs that variable.
            self._set(values_of(self._feature, layout, {}))

    def _set(self, values: Values) -> None:
        with outside_any_call():
            new = {name: value for name, value in values.items() if name not in self.variables}
            for name, value in values.items():
                if name not in new:
                    self.variables[name].assign(value)
            if new:
                self.variables |= {name: self._new_variable(name, new[name]) for name in new}
                self._attach(new)

    def _new_variable(
        self, name: str, value: np.ndarray | tf.Tensor
    ) -> keras.Variable | tf.Variable:
        if name not in self.weight_names:
            return tf.Variable(value, trainable=False, shape=[None] * len(value.shape), name=name)
        self._layer._tracker.unlock()
        return self._layer.add_weight(
            name=name,
            shape=value.shape,
            dtype=value.dtype.name,
            initializer=lambda shape, dtype: value,
            trainable=False,
            autocast=False,
        )

    def _attach(self, names: Collection[str]) -> None:
        """Puts variables where every release has had them, since checkpoints go by that path."""
        variables, roots = self.variables, {}
        tables = {n: variables[n] for n in names if n not in (ORDER, *_keys.SEARCHABLE)}
        if ORDER in names:
            roots["_order"] = _node(first_lists=variables[ORDER])
        if "texts" in names:
            keys = _node(**{f"_{name}": variables[name] for name in _keys.SEARCHABLE})
            roots["_store"] = _node(keys=keys, _variables=_node(**tables))
        else:
            roots |= {f"_{name}": variable for name, variable in tables.items()}
        for name, root in roots.items():
            setattr(self._layer, name, root)


def values_of(feature: Feature, layout: Layout, arrays: Arrays) -> Values:
    """Returns what each variable is to hold."""
    has_order = feature.has_free_order and len(layout.widths) > 1
    order = {ORDER: np.array(layout.first_lists, np.int32)} if has_order else {}
    with tf.init_scope():
        return _keys.searchable(arrays) | order


def check(layer_name: str, feature: Feature, layout: Layout, arrays: Arrays) -> None:
    try:
        feature.check(layout, arrays)
    except ValueError as error:
        raise ValueError(f"the stored state does not fit {layer_name}: {error}") from None


class _Tensors(Mapping[str, tf.Tensor]):
    """Reads each variable once, and only if it is used."""

    def __init__(self, variables: Mapping[str, keras.Variable | tf.Variable]) -> None:
        self._variables = variables
        self._read: dict[str, tf.Tensor] = {}

    def __getitem__(self, name: str) -> tf.Tensor:
        if name not in self._read:
            variable = self._variables[name]
            value = variable.value if isinstance(variable, keras.Variable) else variable
            # Converting a variable takes as long as reading it.
            is_variable = isinstance(value, tf.Variable)
            self._read[name] = value.value() if is_variable else tf.convert_to_tensor(value)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


def _node(**children: object) -> tf.Module:
    node = tf.Module()
    for name, child in children.items():
        setattr(node, name, child)
    return node


def _checksum(arrays: Arrays) -> np.ndarray:
    parts = (zlib.crc32(arrays[name].tobytes()) for name in sorted(arrays))
    return np.array(zlib.crc32(repr(list(parts)).encode()))
