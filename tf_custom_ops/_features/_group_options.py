"""What is to be learned about each group, as arguments and as a config."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tf_custom_ops import _arguments, _groups
from tf_custom_ops._features._layout import Layout, check_names
from tf_custom_ops._groups import Count, Mean, Plan, Statistic, Sum, Variance
from tf_custom_ops._tables import Name
from tf_custom_ops._typing import Json, Names

Smoothing = float | Literal["auto"]

_FOLDABLE = (Count, Sum, Mean, Variance)
_MOST_FOLDS = 100


class Options(NamedTuple):
    statistics: Mapping[str, Statistic]
    smoothing: Smoothing = 0
    fill_missing: bool = False
    folds: int | None = None
    fold_by: tuple[Name, ...] = ()

    @classmethod
    def checked(
        cls,
        statistics: Mapping[str, Statistic],
        smoothing: Smoothing,
        fill_missing: bool,
        folds: int | None,
        fold_by: Names | None,
    ) -> Options:
        if (folds is None) != (fold_by is None):
            raise ValueError(f"folds and fold_by go together, got {folds=} and {fold_by=}")
        return cls(
            _check_statistics(statistics, is_folded=folds is not None),
            _check_smoothing(smoothing),
            _arguments.check_bool(fill_missing, "fill_missing"),
            None if folds is None else _arguments.check_integer(folds, "folds", 2, _MOST_FOLDS),
            () if fold_by is None else check_names(fold_by, "fold_by"),
        )

    @property
    def value_columns(self) -> list[Name]:
        return [use.input.name for use in Plan([], self.statistics).uses]

    def to_config(self) -> dict[str, object]:
        statistics = [
            [name, {"kind": type(statistic).__name__, **dataclasses.asdict(statistic)}]
            for name, statistic in self.statistics.items()
        ]
        return self._asdict() | {"statistics": statistics, "fold_by": list(self.fold_by) or None}


def statistics_from_config(config: Json) -> dict[str, Statistic]:
    return {name: _statistic_of(**options) for name, options in config["statistics"]}


def shape_of(statistic: Statistic) -> tuple[int, ...]:
    """Returns the shape of its result for a column of scalars."""
    return tuple(size for size in statistic._requests()[0].shape if size is not None)


def layout_of(shapes: Mapping[str, tuple[int, ...]], **facts: object) -> Layout:
    """Takes the shape of the values that each statistic is of."""
    widths: dict[Name, int | None] = {n: math.prod(s) if s else None for n, s in shapes.items()}
    matrices = {name: list(shape) for name, shape in shapes.items() if len(shape) > 1}
    return Layout(widths, {"shapes": matrices, **facts})


def _check_statistics(statistics: object, is_folded: bool) -> dict[str, Statistic]:
    if not isinstance(statistics, Mapping) or not statistics:
        raise TypeError(f"statistics must be a dict of names and statistics, got {statistics!r}")
    for name, statistic in statistics.items():
        is_fixed = isinstance(statistic, Statistic) and None not in statistic._requests()[0].shape
        if not (isinstance(name, str) and is_fixed):
            raise TypeError(
                f"statistics[{name!r}] must be named by a string and be a statistic of tfco.data "
                f"other than List, got {statistic!r}"
            )
        if is_folded and not isinstance(statistic, _FOLDABLE):
            raise ValueError(
                f"folds work for Count, Sum, Mean and Variance, but statistics[{name!r}] is "
                f"{statistic!r}"
            )
    return dict(statistics)


def _check_smoothing(smoothing: object) -> Smoothing:
    if isinstance(smoothing, str) and smoothing == "auto":
        return "auto"
    if not isinstance(smoothing, numbers.Real) or not 0 <= float(smoothing) < math.inf:
        raise ValueError(
            f"smoothing must be 'auto' or a finite number of at least 0, got {smoothing!r}"
        )
    return float(smoothing)


def _statistic_of(kind: str, **options: object) -> Statistic:
    found = getattr(_groups, kind, None)
    if not (isinstance(found, type) and issubclass(found, Statistic)):
        raise ValueError(f"a stored statistic must be one of tfco.data, got {kind!r}")
    return found(**options)
