"""Reads the tensors that a mapper takes from what a user calls it with."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from tf_custom_ops import _tables
from tf_custom_ops._base import Json
from tf_custom_ops._features._input_types import note_times
from tf_custom_ops._tables import WHOLE, AnyTensor, Column, Name, Shape

Inputs: TypeAlias = AnyTensor | Mapping[Name, AnyTensor]
Shapes: TypeAlias = Shape | Mapping[Name, Shape]
Reader = Callable[[Column], AnyTensor]
IsTensor = Callable[[object], bool]


def shapes_of(inputs: Inputs) -> Shapes:
    if isinstance(inputs, Mapping):
        return {name: part.shape for name, part in inputs.items()}
    return inputs.shape


def read_table(
    inputs: object, readers: Mapping[Name, Reader], user: str, is_tensor: IsTensor, facts: Json
) -> dict[Name, AnyTensor]:
    """Returns the columns that have a reader. A tensor stays the same object, with its mask."""
    given = inputs if isinstance(inputs, Mapping) else {WHOLE: inputs}
    if all(is_tensor(given.get(name)) for name in readers):
        return {name: given[name] for name in readers}
    columns = _tables.read_columns(inputs, "inputs")
    _tables.require(columns, readers, user)
    return {
        name: given[name]
        if is_tensor(given.get(name))
        else note_times(read(columns[name]), columns[name], name, facts, user)
        for name, read in readers.items()
    }
