"""Refuses to leave out a column by default if the user would take it for numbers.

A CSV reader makes text of a column of numbers that has one "NA" or "1,400" in it.
"""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from tf_custom_ops._tables._array import Array, TextAndNumbersError
from tf_custom_ops._tables._column import Column, Name
from tf_custom_ops._tables._readers import first_non_number, present_strings

_SAMPLE_ROWS, _MOST_ROWS = 1000, 2**16

_PADDING = r"""[\s"']*"""
_DASHES = "\\-\u2010-\u2015\u2212\ufe63\uff0d"  # Hyphens, dashes and minus signs.
_DIGITS = "(\\d+([,. '_\u00a0\u2009\u202f]\\d{3})*([.,]\\d*)?|[.,]\\d+)"
_FORMATTED_NUMBER = rf"[{_DASHES}+(]?[$€£]?\s*{_DIGITS}([eE][{_DASHES}+]?\d+)?\s*[%)]?"
_NULL_WORD = rf"(?i:|[{_DASHES}]+|\?|\.|#?n/?a|n\.a\.|nan|null|none|missing|\\N)"
# A few distinct words among numbers are placeholders for null. With more, all are taken for codes.
_MOST_PLACEHOLDERS = 5


class SkippedColumns:
    """Checks each unused column once, by its first values that are not null."""

    def __init__(self, columns: Mapping[Name, Column], used: Iterable[Name]) -> None:
        self._checked = set(used)
        self._checked |= {name for name, column in columns.items() if column.holds_numbers}
        self._schema = columns

    @property
    def unchecked(self) -> list[Name]:
        """The text columns of which no value has been seen yet."""
        return [n for n, c in self._schema.items() if n not in self._checked and _is_plain_text(c)]

    def check(self, columns: Mapping[Name, Column]) -> None:
        """Raises TypeError if this batch shows that an unused text column is really numbers."""
        for name, column in columns.items():
            if name not in self._checked and _can_be_skipped(column):
                self._checked.add(name)


def _is_plain_text(column: Column) -> bool:
    if (spec := column.declared_spec) is not None:
        return getattr(spec, "dtype", None) == "string"
    try:
        array = column.head(1).array
    except (TypeError, ValueError):
        return False
    return array.is_text and array.row_splits is None and not column.is_categorical


def _can_be_skipped(column: Column) -> bool:
    """Returns False if it is all null so far, and raises if it holds numbers."""
    problem = None
    try:
        if column.is_categorical or column.num_rows is None:
            return True
        if not column.holds_numbers:
            if (is_numeric := _looks_like_numbers(column)) is not True:
                return is_numeric is False
            example = first_non_number(column.chunks)
            problem = f"{column.label} looks like numbers, but has text such as {example!r:.80}"
        elif column.is_all_null:
            return False
    except TextAndNumbersError as error:
        if _looks_like_numbers(column.head(_MOST_ROWS).as_text()) is False:
            return True
        problem = str(error)
    except (TypeError, ValueError):  # A column that is not used may hold anything.
        return True
    problem = problem or f"{column.label} has numbers, but had none in the first batches"
    raise TypeError(f"{problem}. Convert it to numbers, or name the columns to use with columns=")


def _looks_like_numbers(column: Column) -> bool | None:
    """Judges by the first rows that have values. Returns None if there are none."""
    sample, end = column.head(_SAMPLE_ROWS).array, _SAMPLE_ROWS
    while len(sample):
        if sample.row_splits is not None:
            return False
        if sample.is_text:
            if (is_numeric := _text_looks_like_numbers(sample)) is not None:
                return is_numeric
        elif (nulls := sample.null_mask()) is None or not nulls.all():
            return False
        if end >= (column.num_rows or 0):
            break
        sample, end = column[end : end + _MOST_ROWS].array, end + _MOST_ROWS
    return None


def _text_looks_like_numbers(text: Array) -> bool | None:
    """Whether at least half are numbers such as "$1,400", leaving aside words such as "NA".

    Returns None if there are only such words.
    """
    strings = tf.concat([tf.constant([], tf.string), *present_strings([text])], 0)
    if not len(values := _other_than(_NULL_WORD, strings)):
        return None
    words = _other_than(_FORMATTED_NUMBER, values)
    if 2 * len(words) > len(values) or len(tf.unique(words).y) > _MOST_PLACEHOLDERS:
        return False
    # Digits alone with zeros in front, as in postcodes, were kept as text on purpose.
    return len(_other_than(r"\d*", strings)) > 0 or len(_other_than(r"0\d+", values)) == len(values)


def _other_than(pattern: str, strings: tf.Tensor) -> tf.Tensor:
    matches = tf.strings.regex_full_match(strings, f"{_PADDING}{pattern}{_PADDING}")
    return tf.boolean_mask(strings, ~matches)
