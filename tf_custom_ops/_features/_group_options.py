"""What is to be learned about each group, as arguments and as a config."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tf_custom_ops import _groups
from tf_custom_ops._base import Json, Names, check_bool, check_integer
from tf_custom_ops._features._layout import Layout, check_names
from tf_custom_ops._groups import Count, Plan, Statistic
from tf_custom_ops._tables import Name

Smoothing = float | Literal["auto"]

_DEFAULT_FOLDS = 5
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
        folds: int | Literal[False] | None,
        fold_by: Names | None,
    ) -> Options:
        checked = _check_statistics(statistics)
        if folds is None and fold_by is None:
            _refuse_leaks(checked)
        elif (folds is False) != (fold_by is None):
            raise ValueError(f"folds and fold_by go together, got {folds=} and {fold_by=}")
        folds = _DEFAULT_FOLDS if folds is None else folds
        return cls(
            checked,
            _check_smoothing(smoothing),
            check_bool(fill_missing, "fill_missing"),
            None if fold_by is None else check_integer(folds, "folds", 2, _MOST_FOLDS),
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
        folds = {"folds": self.folds or False, "fold_by": list(self.fold_by) or None}
        return self._asdict() | {"statistics": statistics} | folds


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


def _check_statistics(statistics: object) -> dict[str, Statistic]:
    if not isinstance(statistics, Mapping) or not statistics:
        raise TypeError(f"statistics must be a dict of names and statistics, got {statistics!r}")
    for name, statistic in statistics.items():
        is_fixed = isinstance(statistic, Statistic) and None not in statistic._requests()[0].shape
        if not (isinstance(name, str) and is_fixed):
            raise TypeError(
                f"statistics[{name!r}] must be named by a string and be a statistic of tfco.data "
                f"other than List, got {statistic!r}"
            )
    return dict(statistics)


def _refuse_leaks(statistics: Mapping[str, Statistic]) -> None:
    for name, statistic in statistics.items():
        if not isinstance(statistic, Count):
            raise ValueError(
                f"statistics[{name!r}] is {statistic!r}. If that column is a label, each training "
                "row would see its own: give fold_by= columns that tell the rows apart, such as an "
                "id. If it is no label, say folds=False"
            )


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
