"""The one form that every column is read in, whichever library held it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops._tables._errors import not_rectangular
from tf_custom_ops._tables._text import Text


@dataclasses.dataclass(frozen=True)
class Array:
    """Some rows of a column. Wherever it can be, each array is a view of the user's memory.

    Attributes:
      values: Text, or an array of bools, integers, floats, times or `Decimal` objects.
      missing: Marks the values that are gaps, and so may be anything. NaN and NaT are gaps too.
      row_splits: If given, row i is the list `values[row_splits[i] : row_splits[i + 1]]`.
      missing_rows: Marks the lists that are gaps. They are empty.
    """

    values: np.ndarray | Text
    missing: np.ndarray | None = None
    row_splits: np.ndarray | None = None
    missing_rows: np.ndarray | None = None

    @classmethod
    def of_nulls(cls, shape: tuple[int, ...]) -> Array:
        return cls(np.full(shape, np.nan))

    @classmethod
    def of_lists(cls, items: Array, lengths: np.ndarray, missing_rows: np.ndarray | None) -> Array:
        """`items` must not be ragged itself."""
        return cls(items.values, items.missing, splits_of(lengths), if_any(missing_rows))

    @classmethod
    def concatenate(cls, parts: Sequence[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        first, values = parts[0], [part.values for part in parts]
        missing = _joined([part.missing for part in parts], [each.shape for each in values])
        if isinstance(first.values, Text):
            if (text := Text.try_concatenate(values)) is None:  # type: ignore[arg-type]
                tensors = [part.strings() for part in parts]
                text = Text.of(tf.concat(tensors, 0), is_bytes=first.values.is_bytes)
            joined = cls(text, missing)
        else:
            joined = cls(np.concatenate(values), missing)  # type: ignore[arg-type]
        if first.row_splits is None:
            return joined
        missing_rows = _joined([p.missing_rows for p in parts], [(len(p),) for p in parts])
        return cls.of_lists(joined, np.concatenate([p.lengths for p in parts]), missing_rows)

    def __len__(self) -> int:
        return self.values.shape[0] if self.row_splits is None else len(self.row_splits) - 1

    @property
    def is_text(self) -> bool:
        return isinstance(self.values, Text)

    @property
    def is_time(self) -> bool:
        return self.values.dtype.kind in "mM"

    @property
    def lengths(self) -> np.ndarray:
        assert self.row_splits is not None
        return np.diff(self.row_splits)

    def strings(self) -> tf.Tensor:
        assert isinstance(self.values, Text)
        return self.values.to_tensor(self.missing)

    def null_mask(self) -> np.ndarray | None:
        """Marks the values that are missing, NaN or NaT. None if there is none."""
        values = self.values
        if isinstance(values, Text) or values.dtype.kind not in "fmM":
            return self.missing
        return if_any(either(np.isnan(values), self.missing))

    def copy(self) -> Array:
        """Returns cells that do not change if the user refills the memory that these view."""
        values = self.values
        values = values.copy(self.missing) if isinstance(values, Text) else values.copy()
        marks = (self.missing, self.row_splits, self.missing_rows)
        return Array(values, *(None if each is None else each.copy() for each in marks))

    def with_values(self, values: np.ndarray | Text, missing: np.ndarray | None) -> Array:
        return Array(values, missing, self.row_splits, self.missing_rows)

    def with_missing_rows(self, rows: np.ndarray | None) -> Array:
        """Makes a gap of each value of the marked rows."""
        if rows is None or not rows.any():
            return self
        if self.row_splits is not None:
            rows = np.repeat(rows, self.lengths)
        shape = self.values.shape
        marks = np.broadcast_to(rows.reshape(rows.shape + (1,) * (len(shape) - 1)), shape)
        return self.with_values(self.values, either(marks, self.missing))

    def __getitem__(self, rows: slice) -> Array:
        if self.row_splits is None:
            return Array(self.values[rows], _part(self.missing, rows))
        start, stop, _ = rows.indices(len(self))
        splits = self.row_splits[start : stop + 1]
        items = Array(self.values, self.missing)[splits[0] : splits[-1]]
        return Array(
            items.values, items.missing, splits - splits[0], _part(self.missing_rows, rows)
        )

    def take(self, rows: np.ndarray, missing: np.ndarray | None = None) -> Array:
        """Returns the rows of these indices. Where `missing` is true, it gives a gap instead."""
        if missing is not None:
            if not len(self):
                return self._blank_row().take(np.zeros(len(rows), np.int8), missing)
            rows = rows * ~missing
        if self.row_splits is None:
            values = self.values
            if isinstance(values, Text) and self.missing is not None:
                values = values.without(self.missing)
            return Array(values[rows], _part(self.missing, rows)).with_missing_rows(missing)
        lengths = self.lengths[rows] * (True if missing is None else ~missing)
        items = Array(self.values, self.missing).take(runs(self.row_splits[rows], lengths))
        return Array.of_lists(items, lengths, either(_part(self.missing_rows, rows), missing))

    def list_lengths(self) -> set[int]:
        """Returns the least and the greatest length of the lists that are no gaps."""
        lengths = self.lengths if self.missing_rows is None else self.lengths[~self.missing_rows]
        return {int(lengths.min()), int(lengths.max())} if len(lengths) else set()

    def as_matrix(self, width: int) -> Array:
        """Stacks lists that all have this length. A gap for a list becomes a row of gaps."""
        num_lists = len(self) if self.missing_rows is None else int(np.sum(~self.missing_rows))
        matrix = Array(self.values, self.missing).reshape(
            (num_lists, width, *self.values.shape[1:])
        )
        if self.missing_rows is None:
            return matrix
        return matrix.take(np.cumsum(~self.missing_rows) - 1, self.missing_rows)

    def stacked(self, label: str) -> Array:
        """Returns these cells without lists, which must have one length."""
        if self.row_splits is None:
            return self
        lengths = self.list_lengths()
        if len(lengths) > 1:
            raise not_rectangular(label, f"lists of the lengths {min(lengths)} and {max(lengths)}")
        return self.as_matrix(max(lengths, default=0))

    def as_lists(self) -> Array:
        """Undoes `as_matrix`. A vector stays as it is."""
        if self.row_splits is not None or len(self.values.shape) < 2:
            return self
        count, width, *inner = self.values.shape
        return Array.of_lists(self.reshape((count * width, *inner)), np.full(count, width), None)

    def reshape(self, shape: tuple[int, ...]) -> Array:
        missing = None if self.missing is None else self.missing.reshape(shape)
        return self.with_values(self.values.reshape(shape), missing)

    def _blank_row(self) -> Array:
        if self.row_splits is not None:
            return Array.of_lists(self, np.zeros(1, np.int64), None)
        shape = (1, *self.values.shape[1:])
        if isinstance(self.values, Text):
            return Array(Text.of(np.full(shape, b"", object), is_bytes=self.values.is_bytes))
        return Array(np.zeros(shape, self.values.dtype))


def splits_of(lengths: np.ndarray) -> np.ndarray:
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Counts up from each start: starts [7, 2] and lengths [2, 3] give [7, 8, 2, 3, 4]."""
    splits = splits_of(lengths)
    return np.repeat(starts - splits[:-1], lengths) + np.arange(splits[-1])


def if_any(marks: np.ndarray | None) -> np.ndarray | None:
    return marks if marks is not None and marks.any() else None


def either(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return first if second is None else second if first is None else first | second


def _part(marks: np.ndarray | None, rows: slice | np.ndarray) -> np.ndarray | None:
    return None if marks is None else if_any(marks[rows])


def _joined(parts: list[np.ndarray | None], shapes: list[tuple[int, ...]]) -> np.ndarray | None:
    if all(marks is None for marks in parts):
        return None
    pairs = zip(parts, shapes, strict=True)
    return np.concatenate([np.zeros(s, bool) if marks is None else marks for marks, s in pairs])
