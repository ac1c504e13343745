"""Finds the columns of a table by name, and lays results out in the same way."""

import enum
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from tf_custom_ops._tables._column import Column, InFrame
from tf_custom_ops._tables._frames import arrow_columns, as_frame, is_arrow_table, refuse_lazy

Name = Hashable


class _Unnamed(enum.Enum):
    WHOLE = "whole"


WHOLE = _Unnamed.WHOLE  # The name of the one column of data that is no table.


class _Path(tuple[Name, ...]):
    """The name of a column in a dict of dicts."""


def is_table(data: object) -> bool:
    is_plain = isinstance(data, Mapping) or _is_structured(data) or is_arrow_table(data)
    return is_plain or as_frame(data, "data") is not None


def read_columns(data: object, label: str) -> dict[Name, Column]:
    """Returns the columns of a table by name, and any other data as the column `WHOLE`."""
    return {
        name: Column(part, describe(label, name), ragged=False if name is WHOLE else None)
        for name, part in split_columns(data, label).items()
    }


def split_columns(data: object, label: str) -> dict[Name, object]:
    if is_arrow_table(data):
        return arrow_columns(data, label)
    if (frame := as_frame(data, label)) is not None:
        return {name: InFrame(frame, name) for name in frame.columns}
    if _is_structured(data):
        return {name: data[name] for name in data.dtype.names or ()}
    if not isinstance(data, Mapping):
        refuse_lazy(data, label)
        return {WHOLE: data}
    columns = {}
    for name, part in data.items():
        if not isinstance(part, Mapping):
            columns[name] = part
            continue
        for inner, column in split_columns(part, label).items():
            columns[_Path((name, *(inner if isinstance(inner, _Path) else [inner])))] = column
    return columns


def nest(results: Mapping[Name, object]) -> Any:
    """Lays results out as `read_columns` found their columns."""
    if WHOLE in results:
        return results[WHOLE]
    nested: dict[Name, Any] = {}
    for name, result in results.items():
        *outer, last = name if isinstance(name, _Path) else [name]
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), outer, nested)[last] = result
    return nested


def describe(label: str, name: Name) -> str:
    """Names a column as the caller would write it."""
    path = () if name is WHOLE else name if isinstance(name, _Path) else [name]
    return label + "".join(f"[{key!r}]" for key in path)


def require(columns: Mapping[Name, object], names: Iterable[Name], user: str) -> None:
    for name in names:
        if name not in columns:
            wanted = "numbers without names" if name is WHOLE else f"the column {name!r}"
            there = "got no table" if WHOLE in columns else f"the columns are {list(columns)}"
            raise ValueError(f"{user} needs {wanted}, but {there}")


def pick_numbers(
    columns: Mapping[Name, Column], wanted: Sequence[Name] | None, excluded: Sequence[Name] = ()
) -> list[Name]:
    """Returns the `wanted` columns or, by default, all that hold numbers."""
    if wanted is not None:
        require(columns, wanted, "columns")
        return list(wanted)
    others = [name for name in columns if name not in excluded]
    if WHOLE in columns:
        return others
    # Where none holds numbers, reading the others says what they hold instead.
    return [name for name in others if columns[name].holds_numbers] or others


def is_one_row(columns: Iterable[Column]) -> bool:
    """Whether an element of a dataset or an iterable is a row, and not a batch of rows."""
    return any(column.is_scalar for column in columns)


def _is_structured(data: object) -> TypeGuard[np.ndarray]:
    return isinstance(data, np.ndarray) and data.dtype.names is not None
