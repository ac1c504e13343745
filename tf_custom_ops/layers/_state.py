"""What a layer has learned: in memory, in its variables, and in the formats that it is stored in.

Variables are assigned in place, so a function that was traced before `adapt` uses the new state.
None needs an initializer when it is served. docs/reference/formats.md describes the formats.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import functools
import io
import itertools
import json
import numbers
import re
import threading
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDefLibrary

from tf_custom_ops import _base, _tables
from tf_custom_ops._analysis import Arrays, pack_strings
from tf_custom_ops._base import Json, Names, tf_private
from tf_custom_ops._tables import WHOLE, Name, Shape, text_index
from tf_custom_ops.layers import _keys

Tensors = Mapping[str, tf.Tensor]  # The values of a layer's variables, as read for a call.
Values = Mapping[str, np.ndarray | tf.Tensor]  # Values to assign to them.
Result = TypeVar("Result")

# The variable that holds `Layout.first_lists`. A graph reads it when it runs, so a traced function
# stays right if the layer later learns the same columns in another order.
ORDER = "first_lists"
_CHECKSUM = "checksum"
NOT_IN_WEIGHTS = (
    "what it learns by key is in no list of weights or .h5 file. Load a .keras file, a "
    ".weights.h5 file or a checkpoint, or adapt it to the same data"
)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The columns that a layer has learned about.

    A layer keeps a list of parameters, such as bin boundaries, for each index of each column's
    last axis. The lists are numbered in the order of `widths`.

    Attributes:
      widths: Maps each column's name, or `WHOLE` for data that is no table, to the size of its last
        axis. None means one list, for input of any shape.
      facts: Other properties of the columns, as JSON: the dtypes of keys, which columns hold times
        (see `_inputs.py`), and flags for state of earlier formats.
    """

    widths: Mapping[Name, int | None]
    facts: Json = dataclasses.field(default_factory=dict)

    @classmethod
    def of_shapes(cls, shapes: Mapping[Name, Shape]) -> Layout:
        widths = {}
        for name, shape in shapes.items():
            if len(shape) > 1 and not shape[-1]:
                which = "" if name is WHOLE else f" of {name!r}"
                raise ValueError(f"the number of columns{which} must be known, got shape {shape}")
            widths[plain_name(name)] = shape[-1] if len(shape) > 1 else None
        return cls(widths)

    @property
    def has_names(self) -> bool:
        return WHOLE not in self.widths

    @functools.cached_property
    def sizes(self) -> dict[Name, int]:
        """The number of lists of each column."""
        return {name: width or 1 for name, width in self.widths.items()}

    @functools.cached_property
    def num_lists(self) -> int:
        return sum(self.sizes.values())

    @functools.cached_property
    def total_width(self) -> int | None:
        """The width of a matrix of all columns."""
        return self.num_lists if len(self.widths) > 1 else next(iter(self.widths.values()))

    @functools.cached_property
    def sorted_names(self) -> list[Name]:
        """The names in an order that does not depend on the data's."""
        return sorted(self.widths, key=repr)

    @functools.cached_property
    def sorted_places(self) -> dict[Name, int]:
        return {name: place for place, name in enumerate(self.sorted_names)}

    @functools.cached_property
    def first_lists(self) -> list[int]:
        """The index of the first list of each of `sorted_names`."""
        starts = itertools.accumulate(self.sizes.values(), initial=0)
        by_name = dict(zip(self.widths, starts, strict=False))
        return [by_name[name] for name in self.sorted_names]

    def width_of(self, name: Name) -> int | None:
        """Returns a column's width or, for an unknown name such as `WHOLE`, the total width."""
        return self.widths.get(name, self.total_width)

    def reordered(self, first_lists: list[int]) -> Layout:
        """Returns the layout of the same columns that has these `first_lists`."""
        if first_lists == self.first_lists:
            return self
        starts = dict(zip(self.sorted_names, first_lists, strict=True))
        names = sorted(starts, key=starts.__getitem__)
        return Layout({name: self.widths[name] for name in names}, self.facts)


class State(NamedTuple):
    """All that a layer has learned.

    Attributes:
      arrays: The parameters that a call needs.
      metadata: Arrays that only `to_table` or a resumed `adapt` needs.
      keys: The text of each key, if the layer has keys.
    """

    layout: Layout
    arrays: Arrays
    metadata: Arrays
    keys: tf.Tensor | None = None

    def packed(self) -> Arrays:
        """Returns the arrays and the keys, as they are stored."""
        with tf.init_scope():
            return self.arrays if self.keys is None else self.arrays | pack_strings(self.keys)

    def checksum(self) -> np.ndarray:
        arrays = self.packed()
        parts = [zlib.crc32(np.ascontiguousarray(arrays[name]).data) for name in sorted(arrays)]
        return np.array(zlib.crc32(repr(parts).encode()))

    def with_checksum(self) -> State:
        """Adds the value of a keyed layer's one weight, in few enough bits for float32."""
        facts = {**self.layout.facts, _CHECKSUM: int(self.checksum()) % 2**22}
        return self._replace(layout=Layout(self.layout.widths, facts))

    def variable_values(self) -> Values:
        """Returns the arrays and, if there are keys, the index that looks them up."""
        with tf.init_scope():
            return self.arrays if self.keys is None else text_index.make(self.keys) | self.arrays


def check_names(names: Names, argument: str) -> tuple[Name, ...]:
    return tuple(map(plain_name, _base.check_names(names, argument)))


def plain_name(name: Name) -> Name:
    """Returns a column's name in a form that JSON can hold."""
    if isinstance(name, numbers.Integral):
        return int(name)
    if name is WHOLE or isinstance(name, str):
        return name
    raise TypeError(f"a layer's columns need strings or integers for names, got {name!r}")


def require_shapes(arrays: Arrays, shapes: Mapping[str, Sequence[int]]) -> None:
    for name, shape in shapes.items():
        if name not in arrays:
            raise ValueError(f"it needs {name}, but got {sorted(arrays)}")
        if arrays[name].shape != tuple(shape):
            raise ValueError(f"it needs {name} of shape {tuple(shape)}, got {arrays[name].shape}")


@contextlib.contextmanager
def checking(layer_name: str) -> Iterator[None]:
    """Adds the layer's name to a ValueError from a check of stored state."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"the stored state does not fit {layer_name}: {error}") from None


# Variables.


class SequenceLock:
    """Lets eager calls run in parallel, and still see one state while another thread adapts."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self._version = 0  # It is odd during a write.

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        with self.mutex:
            self._version += 1
            try:
                yield
            finally:
                self._version += 1

    def read(self, function: Callable[[], Result]) -> Result:
        """Calls `function` without the mutex. If a write came between, calls it again with it."""
        if (version := self._version) % 2 == 0:
            try:
                result = function()
                if self._version == version:
                    return result
            except Exception:
                if self._version == version:
                    raise
        with self.mutex:
            return function()


class StateVariables:
    """The variables of a layer, which `set_weights`, state trees and checkpoints write to directly.

    So only the variables say what was learned, and in which order the columns are.

    Args:
      weights: The arrays that become Keras weights of `layer`. The others may change their shape.
      stores_order: Whether several columns get the variable `ORDER`.

    Attributes:
      layout: Its columns may be out of order. `ordered_layout` has them in order.
      is_checked: Whether the variables are known to hold a learned and valid state.
      writes: A counter that is odd during a write. Graphs watch it.
    """

    def __init__(
        self,
        layer: keras.Layer,
        layout: Layout,
        values: Values,
        weights: Collection[str],
        stores_order: bool,
    ) -> None:
        self.layout, self.weight_names, self.is_checked = layout, tuple(weights), False
        self._layer, self._stores_order = layer, stores_order
        self._variables: dict[str, keras.Variable | tf.Variable] = {}
        self._metadata: Arrays = {}
        self._checksum_weight: _ChecksumWeight | None = None
        with tf_private.outside_any_call():
            self.writes = tf.Variable(0, False, dtype=tf.int64)
            self._assign({**values, **self._order_of(layout)})

    def tensors(self) -> Tensors:
        """Reads the variables for a call. Eagerly, each is read only if it is used."""
        if tf.executing_eagerly():
            return _LazyTensors(self._variables)
        if _is_in_tf_data():
            return self._read_statelessly()
        # A layer without keys must convert to TFLite and ONNX, so its graph gets no loop.
        return self._read_in_graph() if "texts" in self._variables else self._read_all()

    def ordered_layout(self) -> Layout:
        if ORDER not in self._variables:
            return self.layout
        with contextlib.nullcontext() if tf.executing_eagerly() else tf_private.outside_any_call():
            if not tf.executing_eagerly():  # A v1 graph has no values yet.
                return self.layout
            return self.layout.reordered(_value(self._variables[ORDER]).numpy().tolist())

    def read(self) -> State:
        """Returns the state, without metadata if the variables were overwritten after `adapt`."""
        with tf_private.outside_any_call():
            tensors, layout = self._read_all(), self.ordered_layout()
            arrays = {
                n: x.numpy() for n, x in tensors.items() if n not in (ORDER, *text_index.PARTS)
            }
            state = State(layout, arrays, {}, tensors["texts"][1:] if "texts" in tensors else None)
        is_current = self._metadata and self._metadata[_CHECKSUM] == state.checksum()
        return state._replace(metadata=self._metadata) if is_current else state

    def check_order(self) -> None:
        """Raises unless the variable `ORDER` holds some order of the layout's columns."""
        if ORDER in self._variables:
            order = _value(self._variables[ORDER]).numpy()
            if order.tolist() != self.ordered_layout().first_lists:
                raise ValueError(
                    f"{self._layer.name} was given {order} as the order of its columns"
                )

    def write(self, state: State, values: Values) -> None:
        """`values` are the `variable_values` of `state`, or empty if the variables have them."""
        self.set_header(state.layout, state.metadata)
        if values:
            with tf_private.outside_any_call(), self._counting_write():
                self._assign({**values, **self._order_of(state.layout)})
        if self._metadata and _CHECKSUM not in self._metadata:
            self._metadata[_CHECKSUM] = state.checksum()

    def set_header(self, layout: Layout, metadata: Arrays) -> None:
        """Sets all of the state that is in no variable. A checkpoint then restores the rest."""
        self.layout, self._metadata, self.is_checked = layout, dict(metadata), False
        with tf_private.outside_any_call():
            if ORDER not in self._variables:  # A layout that gains names needs that variable.
                self._assign(self._order_of(layout))
            self._set_checksum_weight(layout.facts.get(_CHECKSUM))

    def _order_of(self, layout: Layout) -> Values:
        has_order = self._stores_order and len(layout.widths) > 1
        return {ORDER: np.array(layout.first_lists, np.int32)} if has_order else {}

    def _read_all(self) -> dict[str, tf.Tensor]:
        return {name: _value(variable) for name, variable in self._variables.items()}

    def _read_in_graph(self) -> dict[str, tf.Tensor]:
        """Reads all variables, and again if a write overlapped. An export gets no such loop."""
        if tf_private.in_save_context():
            return self._read_all()

        def read(*unused: object) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
            with tf.control_dependencies([before := self.writes.read_value()]):
                tensors = self._read_all()
            with tf.control_dependencies(list(tensors.values())):
                after = self.writes.read_value()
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

    @contextlib.contextmanager
    def _counting_write(self) -> Iterator[None]:
        even = int(self.writes.numpy()) // 2 * 2
        try:
            self.writes.assign(even + 1)
            yield
        finally:
            self.writes.assign(even + 2)

    def _set_checksum_weight(self, checksum: int | None) -> None:
        """An unadapted layer, or one of format 3, has no such weight, so older weight lists fit."""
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

    def _assign(self, values: Values) -> None:
        new = {name: value for name, value in values.items() if name not in self._variables}
        for name, value in values.items():
            if name not in new:
                self._variables[name].assign(value)
        if new:
            self._variables |= {name: self._new_variable(name, new[name]) for name in new}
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
        """Sets new variables as attributes of the layer, at the paths that checkpoints store."""
        variables, roots = self._variables, {}
        tables = {n: variables[n] for n in names if n not in (ORDER, *text_index.PARTS)}
        if ORDER in names:
            roots["_order"] = _node(first_lists=variables[ORDER])
        if "texts" in names:
            keys = _node(**{f"_{name}": variables[name] for name in text_index.PARTS})
            roots["_store"] = _node(keys=keys, _variables=_node(**tables))
        else:
            roots |= {f"_{name}": variable for name, variable in tables.items()}
        for name, root in roots.items():
            setattr(self._layer, name, root)


class _ChecksumWeight(keras.Variable):
    """The one weight of a layer with keys. It refuses the weights of any other state."""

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


class _LazyTensors(dict[str, tf.Tensor]):
    """Reads each variable on first use."""

    def __init__(self, variables: Mapping[str, keras.Variable | tf.Variable]) -> None:
        self._variables = variables

    def __missing__(self, name: str) -> tf.Tensor:
        return self.setdefault(name, _value(self._variables[name]))


def _value(variable: keras.Variable | tf.Variable) -> tf.Tensor:
    value = variable.value if isinstance(variable, keras.Variable) else variable
    # Converting a variable takes as long as reading it.
    return value.value() if isinstance(value, tf.Variable) else tf.convert_to_tensor(value)


def _declare_stateless(library: FunctionDefLibrary) -> None:
    """Registers stateless copies of these functions, under new names, in the graph and eagerly."""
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


# Formats. A config, a weights file and a checkpoint all have the same header.

FORMAT = 4
_METADATA = "note_"  # The prefix of the metadata among the entries of a weights file.
# These facts make state of an earlier format give the results that it did, until the next `adapt`.
_BEFORE_FORMAT_4 = {"empty_is_key": True, "folds_need_training": True, "unadapted_is_bin_0": True}
_BOOLS = {b"True": b"1", b"true": b"1", b"False": b"0", b"false": b"0"}
_DATE = re.compile(rb"(\d{4}-\d\d-\d\d([ T][\d:.]+)?)(Z|([-+]\d\d):?(\d\d))?")


class Codec(NamedTuple):
    """Writes and reads the state of a layer. It refuses state that has other `settings`."""

    layer_name: str
    settings: Json

    def to_config(self, state: State) -> dict[str, object]:
        encoded = {"arrays": _encode(state.packed()), "notes": _encode(state.metadata)}
        return self._header(state.layout) | encoded

    def from_config(self, config: Json) -> State:
        """The result has no arrays if the layer was unadapted, or had keys in format 2."""
        return self._state(config, _decode(config["arrays"]), _decode(config.get("notes", {})))

    def to_entries(self, state: State) -> Arrays:
        header = np.frombuffer(json.dumps(self._header(state.layout)).encode(), np.uint8)
        metadata = {_METADATA + name: array for name, array in state.metadata.items()}
        return {"header": header} | state.packed() | metadata

    def from_entries(self, entries: Arrays, check: Callable[[State], None]) -> State:
        """`check` validates state of format 2 before it is upgraded."""
        arrays = {n: entry for n, entry in entries.items() if not n.startswith(_METADATA)}
        metadata = {n.removeprefix(_METADATA): entries[n] for n in entries if n not in arrays}
        header = json.loads(arrays.pop("header").tobytes())
        state = self._state(header, arrays, metadata)
        if header["format"] == 2 and state.keys is not None and len(state.keys):
            with checking(self.layer_name):
                check(state)
            return _with_categories_by_value(state, self.settings["num_keys"])
        return state

    def _header(self, layout: Layout) -> dict[str, object]:
        """Facts and settings are JSON text, so that Keras cannot turn their lists into tuples."""
        return {
            "format": FORMAT,
            "layout": [[None if n is WHOLE else n, width] for n, width in layout.widths.items()],
            "facts": json.dumps(layout.facts),
            "settings": json.dumps(self.settings),
        }

    def _state(self, header: Json, arrays: Arrays, metadata: Arrays) -> State:
        if header["format"] not in range(2, FORMAT + 1):
            raise ValueError(
                f"{self.layer_name} was stored in format {header['format']}, "
                f"but this release reads formats up to {FORMAT}"
            )
        with checking(self.layer_name):
            for name, stored in json.loads(header.get("settings", "{}")).items():
                if (own := self.settings.get(name)) != stored:
                    raise ValueError(
                        f"it was learned with {name} = {stored}, but the layer has {own}"
                    )
            keys = _pop_keys(arrays) if "key_lengths" in arrays else None
        widths = {WHOLE if name is None else name: width for name, width in header["layout"]}
        facts = json.loads(header.get("facts", "{}"))
        facts |= _BEFORE_FORMAT_4 if header["format"] < 4 else {}
        return State(Layout(widths, facts), arrays, metadata, keys)


class CheckpointHeader(tf.train.experimental.PythonState):
    """A layer's header in a checkpoint. It is restored first, so a refusal changes no variable."""

    def __init__(self, write: Callable[[], object], read: Callable[[Json], None]) -> None:
        self._write, self._read = write, read

    def serialize(self) -> str:
        return json.dumps(self._write())

    def deserialize(self, string_value: str) -> None:
        self._read(json.loads(string_value))


def _pop_keys(arrays: Arrays) -> tf.Tensor:
    """Undoes `pack_strings`, on arrays that may be damaged."""
    lengths = arrays["key_lengths"]
    require_shapes(arrays, {"key_lengths": [lengths.size], "key_bytes": [int(abs(lengths).sum())]})
    parts = _tables.splits_of(arrays.pop("key_lengths")), arrays.pop("key_bytes")
    with tf.init_scope():
        return _tables.Text("offsets", parts, (len(lengths),)).to_tensor()


def _with_categories_by_value(state: State, num_parts: int) -> State:
    """Format 2 spelled a categorical's bools and dates as words. Adds such keys by value too."""
    texts = state.keys
    assert texts is not None
    first = _keys.split(texts[0].numpy(), num_parts)
    if list(map(_by_value, first)) == first:
        return state
    keys = [_keys.split(text, num_parts) for text in texts.numpy()]
    parts = [tf.constant(list(map(_by_value, part))) for part in zip(*keys, strict=True)]
    both, places = np.unique(tf.concat([texts, _keys.joined(parts)], 0).numpy(), return_index=True)
    groups = np.append(0, places % len(keys) + 1)
    key_axes = {"statistics": 0, "starts": 1, "lengths": 1}
    arrays = {
        name: array.take(groups, key_axes[name]) if name in key_axes else array
        for name, array in state.arrays.items()
    }
    return state._replace(arrays=arrays, keys=tf.constant(both))


def _by_value(word: bytes) -> bytes:
    if (date := _DATE.fullmatch(word)) is None:
        return _BOOLS.get(word, word)
    try:
        microseconds = int(np.datetime64(date[1].decode(), "us").astype(np.int64))
    except ValueError:
        return word
    minutes_ahead = int(date[4]) * 60 + int(date[4][:1] + date[5]) if date[4] else 0
    return b"%d" % (microseconds - minutes_ahead * 60_000_000)


def _encode(arrays: Arrays) -> dict[str, str]:
    encoded = {}
    for name, array in arrays.items():
        np.save(stream := io.BytesIO(), array)
        encoded[name] = base64.b64encode(stream.getvalue()).decode()
    return encoded


def _decode(texts: Mapping[str, str]) -> Arrays:
    return {name: np.load(io.BytesIO(base64.b64decode(text))) for name, text in texts.items()}
