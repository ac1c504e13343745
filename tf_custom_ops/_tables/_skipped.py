"""Warns of columns that a call leaves out by default, though the user may take them for numbers."""

from collections.abc import Iterable, Mapping

from tf_custom_ops._tables import _numerals
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._errors import TextAndNumbersError
from tf_custom_ops._tables._names import Name
from tf_custom_ops._warnings import warn

SAMPLE_ROWS = 1000
_ADVICE = "Name the columns to use with columns="


class SkippedColumns:
    """Judges each column once, by the first batch that has rows of it."""

    def __init__(self, columns: Mapping[Name, Column], used: Iterable[Name]) -> None:
        self._judged = set(used)
        self._judged |= {name for name, column in columns.items() if column.holds_numbers}
        self._first = list(columns)

    @property
    def waiting(self) -> list[Name]:
        return [name for name in self._first if name not in self._judged]

    def look_at(self, columns: Mapping[Name, Column]) -> None:
        for name, column in columns.items():
            if name in self._judged or column.num_rows == 0:
                continue
            self._judged.add(name)
            if problem := _problem(column):
                warn(f"{problem}, so it is left out. {_ADVICE}")


def _problem(column: Column) -> str | None:
    if column.holds_numbers:
        return f"{column.label} had no numbers in the first batch"
    try:
        sample = column.head(SAMPLE_ROWS).cells
        if not sample.is_text or not sample.values.size:
            return None
        if _numerals.is_empty(sample):
            example = _numerals.first_non_number([sample])
            but_for = "" if example is None else f" but for {example!r:.80}"
            return f"{column.label} was read as text and is empty so far{but_for}"
        if _numerals.looks_like_numbers(sample):
            example = _numerals.first_non_number(column.chunks)
            return f"{column.label} looks like numbers, but has text such as {example!r:.80}"
    except TextAndNumbersError as error:
        return str(error)
    except (TypeError, ValueError):  # A column that is not used may hold anything.
        pass
    return None
