"""Reads the columns that a layer is called with."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._features import _keys
from tf_custom_ops._tables import WHOLE, AnyTensor, Column, Name
from tf_custom_ops.layers import _backends

Reader = Callable[[Column], AnyTensor]


def read_table(inputs: Any, readers: Mapping[Name, Reader], layer_name: str) -> dict[Name, Any]:
    """Returns the columns that have a reader. A tensor stays the same object, with its mask."""
    given = inputs if isinstance(inputs, Mapping) else {WHOLE: inputs}
    if all(_backends.is_any_tensor(given.get(name)) for name in readers):
        return {name: given[name] for name in readers}
    columns = _tables.read_columns(inputs, "inputs")
    _tables.require(columns, readers, layer_name)
    return {
        name: given[name] if _backends.is_any_tensor(given.get(name)) else read(columns[name])
        for name, read in readers.items()
    }


def read_keys(column: Column) -> tf.Tensor:
    """Returns a tensor that `key_text` gives the same for as for the column."""
    keys = column.keys()
    return keys.values if keys.missing is None else _keys.as_text(keys)


def key_text(columns: Mapping[Name, AnyTensor], by: tuple[Name, ...]) -> tf.Tensor:
    keys = (Column(columns[name], _tables.describe("inputs", name)).keys() for name in by)
    return _keys.joined(list(map(_keys.as_text, keys)))
