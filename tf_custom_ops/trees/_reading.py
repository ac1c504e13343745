"""Helpers for the readers of other libraries' models."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from tf_custom_ops.trees._forest import Feature, Tree

_Value = TypeVar("_Value")

# The most features or outputs. Memory is allocated for as many as a file claims to have.
_MAX_COUNT = 2**22


def require_supported(name: str, supported: Collection[str], what: str) -> None:
    if name not in supported:
        raise ValueError(f"{what} {name!r:.80} is not supported")


def look_up(table: Mapping[str, _Value], name: str, what: str) -> _Value:
    require_supported(name, table, what)
    return table[name]


def require_known(names: Iterable[str], known: Collection[str], what: str) -> None:
    """Refuses a field that we do not know, since it might change the predictions."""
    if unknown := sorted(set(names).difference(known)):
        raise ValueError(f"{what} has the field {unknown[0]!r:.80}, which is not supported")


def read_count(text: str, name: str) -> int:
    if not 0 <= (count := int(text)) <= _MAX_COUNT:
        raise ValueError(f"{name} must be between 0 and {_MAX_COUNT}, got {count}")
    return count


def require_length(values: np.ndarray, length: int, name: str) -> np.ndarray:
    if values.shape != (length,):
        raise ValueError(f"{name} must have {length} values, got {values.size}")
    return values


def bitset_members(words: np.ndarray) -> np.ndarray:
    """Returns the members of a bitset of 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def numbered(names: Iterable[str | int | float]) -> dict[str | int | float, float]:
    """Returns `Feature.categories` for names whose codes are their positions."""
    return {name: code for code, name in enumerate(names)}


def total_gains(trees: Iterable[Tree], features: Sequence[Feature]) -> dict[str, float]:
    """Returns the sum of the gains of each feature's splits, by the feature's name."""
    totals = np.zeros(len(features))
    for tree in trees:
        if tree.gain is not None:
            read = tree.feature[is_split := tree.yes >= 0]
            if (bad := read[(read < 0) | (read >= len(features))]).size:
                raise ValueError(f"a split reads feature {bad[0]}, but there are {len(features)}")
            np.add.at(totals, read, tree.gain[is_split])
    return dict(zip((feature.name for feature in features), totals.tolist(), strict=True))
