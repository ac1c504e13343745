"""Which columns a feature has learned about."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Mapping

from tf_custom_ops import _base
from tf_custom_ops._base import Json, Names
from tf_custom_ops._tables import WHOLE, Name, Shape

# The array that holds `Layout.first_lists`. Since a mapper reads it as it does the tables, a traced
# function survives learning the same columns in another order.
ORDER = "first_lists"


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the arrays are about.

    Attributes:
      widths: Maps each column's name, or `WHOLE` for data that is no table, to the size of its last
        axis. Each index of that axis has a list of learned numbers, and the lists are in this
        order. None means one list, for input of any shape.
      facts: More that a feature has learned about the columns, as JSON can hold it.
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
        """That of all columns side by side."""
        return self.num_lists if len(self.widths) > 1 else next(iter(self.widths.values()))

    @functools.cached_property
    def sorted_names(self) -> list[Name]:
        """An order that only the names decide."""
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
        """A name that it does not have, such as `WHOLE`, stands for all columns side by side."""
        return self.widths.get(name, self.total_width)

    def reordered(self, first_lists: list[int]) -> Layout:
        """Returns the layout of the same columns that has these `first_lists`."""
        if first_lists == self.first_lists:
            return self
        starts = dict(zip(self.sorted_names, first_lists, strict=True))
        names = sorted(starts, key=starts.__getitem__)
        return Layout({name: self.widths[name] for name in names}, self.facts)


def check_names(names: Names, argument: str) -> tuple[Name, ...]:
    return tuple(map(plain_name, _base.check_names(names, argument)))


def plain_name(name: Name) -> Name:
    """Returns a column's name in a form that JSON can hold."""
    if isinstance(name, numbers.Integral):
        return int(name)
    if name is WHOLE or isinstance(name, str):
        return name
    raise TypeError(f"a layer's columns need strings or integers for names, got {name!r}")
