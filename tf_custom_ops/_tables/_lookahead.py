"""Keeps a batch that shows nothing from deciding what a column holds.

A batch without rows, or with only nulls in a column, has whichever type its reader likes. And the
schema of a list does not say whether all lists have one length.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from tf_custom_ops._tables._array import Array
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._names import Name, is_one_row
from tf_custom_ops._tables._parts import Element

# The batches that are read ahead are held in memory, so looking ends at the first of these.
_MOST_BATCHES, _MOST_ROWS, _MOST_VALUES = 2**10, 2**18, 2**22


def look_ahead(
    elements: Iterator[Element], names: Sequence[Name] | None, columns: dict[Name, Column]
) -> tuple[dict[Name, Column], Iterator[Element]]:
    """Reads on until the named columns have shown what they hold.

    Args:
      names: None means all those of the first batch that has rows.
      columns: What is known without any rows.

    Returns:
      `columns` with a telling batch for each of `names`, and all the elements that have rows.
    """
    if names is not None and not names:
        return columns, elements
    held: list[Element] = []
    shown: dict[Name, Column] = {}
    num_rows = num_values = 0
    for element in elements:
        if not element.has_rows:
            continue
        if names is None:
            columns, names = element.columns, list(element.columns)
        if is_one_row(element.columns.values()):
            names = []
        names = [
            name
            for name in names
            if name in element.columns and not _settles(element.columns[name], name, shown)
        ]
        if not names:
            held.append(element)
            break
        rows = max(element.columns[name].num_rows or 0 for name in names)
        num_rows += rows
        num_values += rows * sum(map(_width, element.columns.values()))
        if len(held) >= _MOST_BATCHES or num_rows >= _MOST_ROWS or num_values >= _MOST_VALUES:
            held.append(element)
            break
        held.append(_copy(element))  # A generator may refill its arrays for the next batch.
    return columns | shown, itertools.chain(held, elements)


def _settles(column: Column, name: Name, shown: dict[Name, Column]) -> bool:
    """Notes in `shown` what a batch of a column tells, and returns whether that is final."""
    try:
        if column.is_blank:
            shown.setdefault(name, column)
            return False
        earlier = shown.get(name)
        if earlier is not None and not earlier.is_blank:  # It had lists of one length.
            if column.row_shape != earlier.row_shape:
                shown[name] = column.as_ragged()
                return True
            return False
        shown[name] = column
        if earlier is not None and _is_flat(earlier, "f") and _is_flat(column, "biu"):
            shown[name] = earlier  # With its NaN, the whole column is floats.
        return not (column.head(1).holds_lists and column.holds_lists and not column.is_ragged)
    except (TypeError, ValueError):  # A column that is not used may hold anything.
        shown[name] = column
        return True


def _is_flat(column: Column, kinds: str) -> bool:
    return column.row_shape == () and column.chunks[0].values.dtype.kind in kinds


def _width(column: Column) -> int:
    try:
        return column.width
    except (TypeError, ValueError):
        return 1


def _copy(element: Element) -> Element:
    columns = dict(element.columns)
    for name, column in columns.items():
        with contextlib.suppress(TypeError, ValueError):
            columns[name] = column.copy()
    return Element(columns, element.weights and element.weights.copy())


class RowShape:
    """Gives all batches of a column the rows that `look_ahead` found it to have."""

    def __init__(self, shown: Column) -> None:
        self._is_known = shown.num_rows is not None and not shown.is_blank
        self._shape = shown.row_shape if self._is_known else ()
        self._had_blanks = False

    def apply(self, column: Column) -> Column:
        if self._shape is None:
            return column.as_ragged()
        if (shape := column.row_shape) == self._shape and self._is_known:
            return column
        if column.is_blank:
            self._had_blanks = True
            if not self._is_known:
                return column
            return Column(Array.of_nulls((column.num_rows or 0, *self._shape)), column.label)
        if shape and self._had_blanks and not self._is_known:
            raise ValueError(
                f"{column.label} has rows of the shape {shape} after too many missing ones to "
                "wait for: drop those rows, or give the column lists of a fixed size"
            )
        if shape is None or not self._is_known:
            self._shape, self._is_known = shape, True
        return column
