"""Which columns a layer has learned about."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from tf_custom_ops import _arguments
from tf_custom_ops._tables import WHOLE, Name

Shape = tuple[int | None, ...]


@dataclasses.dataclass(frozen=True)
class Layout:
    """Maps each column's name, or `WHOLE` for data that is no table, to its width.

    A layer learns a list of numbers for each index of a column's last axis, whose size is the
    width. A width of None means one list, for input of any shape. The lists are in this order.
    """

    widths: Mapping[Name, int | None]

    @classmethod
    def of_shapes(cls, shapes: Mapping[Name, Shape]) -> Layout:
        widths = {}
        for name, shape in shapes.items():
            if len(shape) > 1 and not shape[-1]:
                which = "" if name is WHOLE else f" of {name!r}"
                raise ValueError(f"the number of columns{which} must be known, got shape {shape}")
            widths[plain_name(name)] = shape[-1] if len(shape) > 1 else None
        return cls(widths)

    @classmethod
    def from_config(cls, config: Iterable[Any]) -> Layout:
        return cls({WHOLE if name is None else name: width for name, width in config})

    def to_config(self) -> list[Any]:
        return [[None if name is WHOLE else name, width] for name, width in self.widths.items()]

    @property
    def has_names(self) -> bool:
        return WHOLE not in self.widths

    @property
    def num_lists(self) -> int:
        return sum(width or 1 for width in self.widths.values())

    def width_of(self, name: Name | None) -> int | None:
        """Returns a column's width or, for None, that of all columns side by side."""
        if name is not None:
            return self.widths[name]
        return self.num_lists if len(self.widths) > 1 else next(iter(self.widths.values()))

    @functools.cached_property
    def first_lists(self) -> dict[Name, int]:
        """The index of each column's first list, in an order that only the names decide."""
        firsts, count = {}, 0
        for name, width in self.widths.items():
            firsts[name] = count
            count += width or 1
        return {name: firsts[name] for name in sorted(firsts, key=repr)}

    def reordered(self, first_lists: Iterable[int]) -> Layout:
        """Returns the layout of the same columns whose `first_lists` have these values."""
        firsts = dict(zip(self.first_lists, first_lists, strict=True))
        return Layout({name: self.widths[name] for name in sorted(firsts, key=firsts.__getitem__)})

    def has_columns_of(self, other: Layout) -> bool:
        """Whether both have the same names with as many lists each, in any order."""
        ours, theirs = ({n: width or 1 for n, width in x.widths.items()} for x in (self, other))
        return ours == theirs


def check_names(names: Any, argument: str) -> tuple[Name, ...]:
    return tuple(map(plain_name, _arguments.check_names(names, argument)))


def plain_name(name: Name) -> Name:
    """Returns a column's name in a form that a saved layer can hold."""
    if isinstance(name, numbers.Integral):
        return int(name)
    if name is WHOLE or isinstance(name, str):
        return name
    raise TypeError(f"a layer's columns need strings or integers for names, got {name!r}")
