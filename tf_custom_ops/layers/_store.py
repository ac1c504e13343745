"""The variables that hold what a layer has learned.

They are assigned in place, so a function that was traced before `adapt` uses what is learned after.
None needs an initializer when it is served.
"""

import contextlib
import weakref
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base import Foreign
from tf_custom_ops._base.tf_private import in_save_context, outside_any_call
from tf_custom_ops._features import _keys
from tf_custom_ops._features._feature import Feature, Learned, Tensors
from tf_custom_ops._features._layout import ORDER, Layout

Values = Mapping[str, np.ndarray | tf.Tensor]

_CHECKSUM = "checksum"
NOT_IN_WEIGHTS = (
    "what it learns by key is in no list of weights or .h5 file. Load a .keras file, a "
    ".weights.h5 file or a checkpoint, or adapt it to the same data"
)


class Snapshot(NamedTuple):
    """One state, whatever another thread writes meanwhile.

    In a graph the tensors, and not the layout, decide the order of the columns.
    """

    layout: Layout
    tensors: Tensors
    has_learned: bool


class _ChecksumWeight(keras.Variable):
    """Stands for a keyed state among the weights, so that those of another state are refused."""

    def __init__(self, layer_name: str, checksum: int) -> None:
        self._layer_name, self._checksum = layer_name, checksum
        super().__init__(
            np.full(1, checksum, np.float32),
            dtype="float32",
            trainable=False,
            autocast=False,
            name=_CHECKSUM,
        )

    def renew(self, checksum: int) -> None:
        self._checksum = checksum
        self.assign(np.full(1, checksum, np.float32))

    def assign(self, value: np.ndarray | tf.Tensor) -> object:
        if tf.executing_eagerly() and np.any(np.abs(np.asarray(value) - self._checksum) > 0.5):
            raise ValueError(
                f"{self._layer_name} has learned from other data than these weights go with, and "
                f"{NOT_IN_WEIGHTS}"
            )
        return super().assign(value)


class Store:
    """Owns the variables, which `set_weights`, state trees and checkpoints write to directly.

    So only the variables say what was learned, and in which order the columns are.

    Args:
      weights: The arrays that become Keras weights of `layer`. The others may change their shape.
      values: What the variables start with. By default they have learned nothing.
    """

    def __init__(
        self,
        layer: keras.Layer,
        feature: Feature,
        layout: Layout,
        weights: Collection[str],
        values: Values | None = None,
    ) -> None:
        self._layer, self._feature, self.weight_names = layer, feature, tuple(weights)
        self.variables: dict[str, keras.Variable | tf.Variable] = {}
        self._notes: Arrays = {}
        self._is_checked = False
        self._in_use: set[weakref.ref[_LazyTensors]] = set()  # By eager calls.
        self.layout = layout  # Its columns may be out of order. `current_layout` has them in order.
        self._checksum_weight: _ChecksumWeight | None = None
        with outside_any_call():
            # It goes up before and after each write, so it is odd during one.
            self.writes = tf.Variable(0, False, dtype=tf.int64) if feature.keying.by else None
        self._set(values or values_of(feature, layout, feature.blank(layout)))

    def tensors(self) -> dict[str, tf.Tensor]:
        return {name: _value(variable) for name, variable in self.variables.items()}

    def snapshot(self) -> Snapshot:
        """The caller keeps Python's other threads from writing. A graph does that by itself."""
        has_learned, layout = self.has_learned(), self.layout
        if not tf.executing_eagerly():
            read = self._read_statelessly if _is_in_tf_data() else self._read_in_graph
            return Snapshot(layout, read(), has_learned)
        tensors = _LazyTensors(dict(self.variables))
        self._in_use.add(weakref.ref(tensors, self._in_use.discard))
        if ORDER in tensors:
            layout = layout.reordered(tensors[ORDER].numpy().tolist())
        return Snapshot(layout, tensors, has_learned)

    def _read_in_graph(self) -> dict[str, tf.Tensor]:
        """With keys, reads until no write came between. TFLite and ONNX need plain reads."""
        if (writes := self.writes) is None or in_save_context():
            return self.tensors()

        def read(*unused: object) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
            with tf.control_dependencies([before := writes.read_value()]):
                tensors = self.tensors()
            with tf.control_dependencies(list(tensors.values())):
                after = writes.read_value()
            return tf.not_equal(before, after) | tf.equal(before % 2, 1), tensors

        _, tensors = tf.while_loop(lambda is_torn, _: is_torn, read, read())
        return tf.nest.map_structure(tf.stop_gradient, tensors)

    def _read_statelessly(self) -> dict[str, tf.Tensor]:
        """Reads in a call that counts as stateless, or tf.data would not checkpoint its iterator.

        The variables are the layer's state and not the iterator's. Constants would miss an `adapt`.
        """
        read = tf.function(self._read_in_graph, autograph=False).get_concrete_function()
        library = read.graph.as_graph_def().library
        library.function.append(read.function_def)
        _declare_stateless(library)
        specs = tf.nest.flatten(read.structured_outputs)
        tensors = tf.raw_ops.PartitionedCall(
            args=read.captured_inputs,
            Tout=[spec.dtype for spec in specs],
            f=tf.compat.v1.NameAttrList(name=library.function[-1].signature.name),
        )
        for tensor, spec in zip(tensors, specs, strict=True):
            tensor.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(read.structured_outputs, tensors)

    def current_layout(self) -> Layout:
        if ORDER not in self.variables:
            return self.layout
        with outside_any_call():
            is_known = tf.executing_eagerly()  # In a v1 graph it is not.
            order = _value(self.variables[ORDER])
            return self.layout.reordered(order.numpy().tolist()) if is_known else self.layout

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
        """`learned` must have passed `check`. `values` are its `values_of`, unless it has them."""
        self.expect(learned.layout, learned.notes)
        if values:
            with outside_any_call(), self._writing():
                for tensors in [reference() for reference in self._in_use.copy()]:
                    dict(tensors or {})  # A call that has begun keeps the old state.
                self._set(values)
        if self._notes and _CHECKSUM not in self._notes:
            self._notes[_CHECKSUM] = _checksum(learned.arrays)
        is_given = learned.layout.facts.get("is_given", False)
        self._is_checked = is_given or bool(self._feature.has_learned(values or self.tensors()))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        if self.writes is None:
            yield
            return
        even = int(self.writes.numpy()) // 2 * 2
        try:
            self.writes.assign(even + 1)
            yield
        finally:
            self.writes.assign(even + 2)

    def expect(self, layout: Layout, notes: Arrays) -> None:
        """Takes the layout and the notes of arrays that are about to be written."""
        self.layout, self._notes, self._is_checked = layout, dict(notes), False
        if ORDER not in self.variables:  # A layout that gains names needs that variable.
            self._set(values_of(self._feature, layout, {}))
        with outside_any_call():
            self._set_checksum_weight(layout.facts.get(_CHECKSUM))

    def _set_checksum_weight(self, checksum: int | None) -> None:
        """There is none before `adapt` or before format 4, so that older lists of weights fit."""
        weight, layer = self._checksum_weight, self._layer
        if weight is None and checksum is not None:
            self._checksum_weight = _ChecksumWeight(layer.name, checksum)
            layer._tracker.unlock()
            layer._track_variable(self._checksum_weight)
        elif weight is not None and checksum is not None:
            weight.renew(checksum)
        elif weight is not None:
            layer._untrack_variable(weight)
            self._checksum_weight = None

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


def with_checksum(learned: Learned) -> Learned:
    """Adds the fact that a keyed layer has a weight for. Float32 holds it exactly."""
    layout, checksum = learned.layout, int(_checksum(learned.arrays)) % 2**22
    return learned._replace(layout=Layout(layout.widths, {**layout.facts, _CHECKSUM: checksum}))


def _value(variable: keras.Variable | tf.Variable) -> tf.Tensor:
    value = variable.value if isinstance(variable, keras.Variable) else variable
    # Converting a variable takes as long as reading it.
    return value.value() if isinstance(value, tf.Variable) else tf.convert_to_tensor(value)


class _LazyTensors(Mapping[str, tf.Tensor]):
    """Reads each variable once, when it is used or about to be written."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __init__(self, variables: Mapping[str, keras.Variable | tf.Variable]) -> None:
        self._variables = variables
        self._read: dict[str, tf.Tensor] = {}

    def __getitem__(self, name: str) -> tf.Tensor:
        if name in self._read:
            return self._read[name]
        return self._read.setdefault(name, _value(self._variables[name]))  # A writer may be first.

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)


def _declare_stateless(library: Foreign) -> None:
    """Renames these functions, since the originals exist, for the graph and the runtime."""
    for function in library.function:
        function.signature.name += "_stateless"
        function.signature.is_stateful = False
        for attribute in (each for node in function.node_def for each in node.attr.values()):
            if attribute.HasField("func"):
                attribute.func.name += "_stateless"
    for scope in (contextlib.nullcontext(), tf.init_scope()):
        with scope:
            tf.graph_util.import_graph_def(tf.compat.v1.GraphDef(library=library))


def _is_in_tf_data() -> bool:
    """Whether a function of `Dataset.map` or its like is being traced."""
    graph = tf.compat.v1.get_default_graph()
    while hasattr(graph, "outer_graph"):
        if graph.name.startswith("Dataset_"):
            return True
        graph = graph.outer_graph
    return False


def _node(**children: object) -> tf.Module:
    node = tf.Module()
    for name, child in children.items():
        setattr(node, name, child)
    return node


def _checksum(arrays: Arrays) -> np.ndarray:
    parts = (zlib.crc32(np.ascontiguousarray(arrays[name]).data) for name in sorted(arrays))
    return np.array(zlib.crc32(repr(list(parts)).encode()))
