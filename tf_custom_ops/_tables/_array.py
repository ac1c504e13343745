"""`Array`, the one form that every column is read in, and `Text`, which holds its strings.

Both view the user's memory wherever they can, so nothing may write to them.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_custom_ops._base import ops


def not_numbers(label: str, found: object) -> TypeError:
    return TypeError(f"{label} must be floats, times or integers that fit int64, got {found}")


def not_rectangular(label: str, found: object) -> ValueError:
    return ValueError(f"{label} must be a rectangular array of numbers, but has {found}")


class TextAndNumbersError(TypeError):
    """A column of Python objects begins with text, and has numbers too."""


class _Memory:
    """Describes raw memory to NumPy, which then keeps `owner` alive."""

    def __init__(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype, owner: object
    ) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": dtype.str,
        }


def array_at(
    address: int, shape: tuple[int, ...], dtype: npt.DTypeLike, owner: object
) -> np.ndarray:
    """Returns a view that keeps `owner` alive. It must not be written to."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.asarray(_Memory(address, shape, np.dtype(dtype), owner))


def zero_copy_tensor(array: np.ndarray) -> tf.Tensor:
    """Returns a tensor over the memory of `array`, to be passed to one of our ops and no other.

    TensorFlow's own kernels abort on a tensor that is not aligned to 64 bytes.
    """
    if array.size < 1024:  # A copy is quicker.
        return tf.constant(array)
    array = np.require(array, requirements=["C", "A"])
    # DLPack takes no read-only array.
    view = array_at(array.ctypes.data, array.shape, array.dtype, array)
    return tf.experimental.dlpack.from_dlpack(view.__dlpack__())


def view_of(tensor: tf.Tensor) -> np.ndarray:
    """Returns the numbers of an eager tensor, read-only."""
    return np.asarray(memoryview(tensor)) if 0 not in tensor.shape else tensor.numpy()


_INLINE_BYTES = 12  # Arrow keeps a string of up to this length in its view, not in a buffer.


@dataclasses.dataclass(frozen=True)
class Text:
    """An array of strings, in a layout that our kernels can read from a frame without a copy.

    Attributes:
      layout: What `parts` holds. "": a flat tensor or NumPy array of strings. "offsets": n + 1
        offsets, and the bytes that they point into. "views": Arrow's [n, 16] string views, and the
        buffers that they point into.
      is_bytes: Whether the user gave bytes, and so wants bytes back.
      codes: If given, `parts` is a dictionary, and these are the flat indices into it.
    """

    layout: Literal["", "offsets", "views"]
    parts: tuple[np.ndarray | tf.Tensor, ...]
    shape: tuple[int, ...]
    is_bytes: bool = False
    codes: np.ndarray | None = None

    dtype: ClassVar = np.dtype("O")

    @classmethod
    def of(cls, strings: np.ndarray | tf.Tensor, *, is_bytes: bool = False) -> Text:
        flat = strings.ravel() if isinstance(strings, np.ndarray) else _flat(strings)
        return cls("", (flat,), tuple(strings.shape), is_bytes)

    @classmethod
    def of_records(cls, records: np.ndarray) -> Text:
        """Returns one string for each row of a matrix, made of that row's bytes."""
        offsets = np.arange(len(records) + 1) * (records.shape[1] * records.itemsize)
        return cls("offsets", (offsets, records.ravel().view(np.uint8)), (len(records),), True)

    @classmethod
    def of_views(
        cls, views: np.ndarray, num_buffers: int, buffer: Callable[[int], np.ndarray]
    ) -> Text:
        """Drops unused buffers if there are many, as in a slice of a long column."""
        used: Sequence[int] = range(num_buffers)
        if num_buffers > 8 + len(views) // 256:
            views = views.copy()
            indices, is_long = _buffer_indices(views)
            is_long &= (indices >= 0) & (indices < num_buffers)  # A null's may be anything.
            distinct, indices[is_long] = np.unique(indices[is_long], return_inverse=True)
            used = distinct.tolist()
        return cls("views", (views, *map(buffer, used)), (len(views),))

    @classmethod
    def try_concatenate(cls, texts: Sequence[Text]) -> Text | None:
        """Joins texts of one Arrow layout without decoding a dictionary, or returns None."""
        forms = {(text.layout, text.codes is None) for text in texts}
        if len(forms) > 1 and {layout for layout, _ in forms} != {"views"}:
            return None
        first, codes = texts[0], None
        if first.layout == "":
            return None
        if first.layout == "views":
            parts = _join_views([text._decoded() for text in texts])
        else:
            texts = [text._with_used_entries() for text in texts]
            parts = _join_offsets(texts)
            if first.codes is not None:
                starts = np.cumsum([0] + [text._num_entries for text in texts[:-1]])
                codes = np.concatenate([np.asarray(text.codes, np.int64) for text in texts])
                codes += np.repeat(starts, [text.size for text in texts])
        shape = (sum(text.shape[0] for text in texts), *first.shape[1:])
        return cls(first.layout, parts, shape, first.is_bytes, codes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Roughly the size of the memory that it views. Only for Arrow's layouts."""
        if self.layout == "views":
            return sum(part.nbytes for part in self.parts)
        offsets = self.parts[0]
        return offsets.nbytes + int(offsets[-1]) - int(offsets[0])

    def reshape(self, shape: tuple[int, ...]) -> Text:
        return dataclasses.replace(self, shape=shape)

    def __getitem__(self, rows: slice | np.ndarray) -> Text:
        """Selects rows by a slice or by a vector of indices."""
        width = math.prod(self.shape[1:])
        if isinstance(rows, np.ndarray):
            indices = rows
            if width != 1:
                indices = (rows.astype(np.int64)[:, None] * width + np.arange(width)).ravel()
            codes = indices if self.codes is None else self.codes[indices]
            return self.reshape((len(rows), *self.shape[1:]))._with_codes(codes)
        start, stop, _ = rows.indices(self.shape[0])
        part = self.reshape((stop - start, *self.shape[1:]))
        start, stop = start * width, stop * width
        if self.codes is not None:
            return part._with_codes(self.codes[start:stop])
        return part._with_entries(self.parts[0][start : stop + (self.layout == "offsets")])

    def copy(self, missing: np.ndarray | None = None) -> Text:
        """Returns the same strings in memory of their own."""
        text = self._with_used_entries() if self.layout == "offsets" else self._decoded()
        first, *others = text.parts
        if text.layout == "offsets":
            parts = first - first[0], others[0][first[0] : first[-1]].copy()
            codes = None if text.codes is None else text.codes.copy()
            return dataclasses.replace(text, parts=parts, codes=codes)
        if others and sum(map(len, others)) > first.view(np.int32)[:, 0].sum():
            return Text.of(text.to_tensor(missing), is_bytes=self.is_bytes)  # The smaller copy.
        if isinstance(first, tf.Tensor):
            return text
        return dataclasses.replace(text, parts=tuple(part.copy() for part in text.parts))

    def without(self, missing: np.ndarray) -> Text:
        """Empties the missing strings, since Arrow lets their views point anywhere."""
        if self.layout != "views" or self.codes is not None:
            return self
        views, *buffers = self.parts
        return dataclasses.replace(self, parts=(views * ~missing.reshape(-1, 1), *buffers))

    def kernel_inputs(self) -> list[tf.Tensor]:
        """Returns `parts` as the tensors that `Tfco>AggregatorUpdate` takes."""
        if self.layout == "":
            return [_encoded(self.parts[0])]
        if self.layout == "views":
            return list(map(zero_copy_tensor, self.parts))
        offsets, data = self.parts
        return [zero_copy_tensor(offsets), zero_copy_tensor(data[offsets[0] : offsets[-1]])]

    def to_tensor(self, missing: np.ndarray | None = None) -> tf.Tensor:
        """Returns a string tensor, whose entries are unspecified where `missing` is true."""
        text = self._with_used_entries() if self.layout == "offsets" else self._decoded()
        first, *others = (text if missing is None else text.without(missing)).kernel_inputs()
        if text.layout == "views":
            first = ops.tfco_unpack_string_views(first, others, [])
        elif text.layout == "offsets":
            first = ops.tfco_unpack_strings(
                others[0], zero_copy_tensor(text.parts[0].astype(np.int64))
            )
        if text.codes is not None:
            first = tf.gather(first, text.codes.astype(np.int64))
        return first if len(self.shape) == 1 else tf.reshape(first, self.shape)

    def to_bytes(self, missing: np.ndarray | None = None) -> list[bytes]:
        """Returns all strings in a flat list."""
        if self.layout != "offsets" or self.codes is not None:
            return _flat(self.to_tensor(missing)).numpy().tolist()
        offsets, data = self.parts
        whole, bounds = data[offsets[0] : offsets[-1]].tobytes(), (offsets - offsets[0]).tolist()
        return [whole[start:end] for start, end in itertools.pairwise(bounds)]

    def distinct_bytes(self, missing: np.ndarray | None) -> tuple[list[bytes], np.ndarray | slice]:
        """Returns `(entries, index)` without decoding a dictionary: `entries[index]` gives all."""
        if self.codes is None or self._num_entries > len(self.codes):
            return self.to_bytes(missing), slice(None)
        entries = dataclasses.replace(self, shape=(self._num_entries,), codes=None)
        codes = self.codes if missing is None else np.where(missing.ravel(), 0, self.codes)
        return entries.to_bytes() or [b""], codes

    def to_objects(self, missing: np.ndarray | None) -> np.ndarray:
        """Returns an array of `str`, or of `bytes` if that is what the user gave."""
        encoded = self.to_bytes(missing)
        strings: Sequence[str | bytes] = encoded
        if not self.is_bytes:
            strings = [string.decode(errors="surrogateescape") for string in encoded]
        return np.fromiter(strings, object, len(strings)).reshape(self.shape)

    # The methods below keep a slice's cost in proportion to its rows, not to the dictionary.

    @property
    def _num_entries(self) -> int:
        return len(self.parts[0]) - (self.layout == "offsets")

    def _with_codes(self, codes: np.ndarray) -> Text:
        text = dataclasses.replace(self, codes=codes)
        return text._decoded() if self._num_entries > 4 * len(codes) else text

    def _with_entries(self, entries: np.ndarray | tf.Tensor) -> Text:
        parts = (entries, *self.parts[1:])
        if self.layout == "views":
            parts = Text.of_views(entries, len(parts) - 1, parts[1:].__getitem__).parts
        return dataclasses.replace(self, parts=parts, codes=None)

    def _decoded(self) -> Text:
        """Replaces the codes by their entries, unless that would copy strings."""
        entries = self.parts[0]
        if self.codes is None or self.layout == "offsets" or isinstance(entries, tf.Tensor):
            return self
        return self._with_entries(entries[self.codes])

    def _with_used_entries(self) -> Text:
        """Drops the unused entries of a dictionary in the layout "offsets", if it is large."""
        if self.codes is None or self._num_entries <= len(self.codes):
            return self
        (offsets, data), (used, codes) = self.parts, np.unique(self.codes, return_inverse=True)
        used = used.astype(np.int64)
        starts, ends, whole = offsets[used], offsets[used + 1], data.data
        kept = b"".join(map(whole.__getitem__, map(slice, starts.tolist(), ends.tolist())))
        parts = np.append(0, np.cumsum(ends - starts)), np.frombuffer(kept, np.uint8)
        return dataclasses.replace(self, parts=parts, codes=codes)


def _join_offsets(texts: Sequence[Text]) -> tuple[np.ndarray, ...]:
    offsets, runs, start = [np.zeros(1, np.int64)], [], 0
    for own, data in (text.parts for text in texts):
        runs.append(data[own[0] : own[-1]])
        offsets.append(np.add(own[1:], start - int(own[0]), dtype=np.int64))
        start += len(runs[-1])
    return np.concatenate(offsets), np.concatenate(runs)


def _join_views(texts: Sequence[Text]) -> tuple[np.ndarray, ...]:
    views = np.concatenate([text.parts[0] for text in texts])
    starts = np.cumsum([0] + [len(text.parts) - 1 for text in texts[:-1]], dtype=np.int32)
    indices, is_long = _buffer_indices(views)
    indices += np.repeat(starts, [text.size for text in texts]) * is_long
    return views, *(buffer for text in texts for buffer in text.parts[1:])


def _buffer_indices(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the buffer index of each view, writable, and a mask of the views that have one."""
    words = views.view(np.int32)
    return words[:, 2], words[:, 0] > _INLINE_BYTES


def _encoded(strings: np.ndarray | tf.Tensor) -> tf.Tensor:
    """Encodes as UTF-8. Lone surrogates become the raw bytes that `to_objects` escaped."""
    try:
        return tf.convert_to_tensor(strings, tf.string)
    except (ValueError, tf.errors.InternalError):
        encoded = [s.encode(errors="surrogateescape") if isinstance(s, str) else s for s in strings]
        return tf.convert_to_tensor(encoded, tf.string)


def _flat(strings: tf.Tensor) -> tf.Tensor:
    return strings if strings.shape.rank == 1 else tf.reshape(strings, [-1])


@dataclasses.dataclass(frozen=True)
class Array:
    """Some rows of a column.

    Attributes:
      values: Text, or an array of bools, integers, floats, times or `Decimal` objects.
      missing: A mask of the null values, whose entries are unspecified. NaN and NaT are null too.
      row_splits: If given, row i is the list `values[row_splits[i] : row_splits[i + 1]]`.
      missing_rows: A mask of the lists that are null. They have length 0.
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
        """Cuts `items`, which must not be ragged itself, into lists of these lengths."""
        return cls(items.values, items.missing, splits_of(lengths), if_any(missing_rows))

    @classmethod
    def concatenate(cls, parts: Sequence[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        first, values = parts[0], [part.values for part in parts]
        missing = _join_masks([part.missing for part in parts], [each.shape for each in values])
        if isinstance(first.values, Text):
            if (text := Text.try_concatenate(values)) is None:  # type: ignore[arg-type]
                tensors = [part.strings() for part in parts]
                text = Text.of(tf.concat(tensors, 0), is_bytes=first.values.is_bytes)
            joined = cls(text, missing)
        else:
            joined = cls(np.concatenate(values), missing)  # type: ignore[arg-type]
        if first.row_splits is None:
            return joined
        missing_rows = _join_masks([p.missing_rows for p in parts], [(len(p),) for p in parts])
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
        """Returns a mask of the values that are missing, NaN or NaT, or None if there are none."""
        values = self.values
        if isinstance(values, Text) or values.dtype.kind not in "fmM":
            return self.missing
        return if_any(_either(np.isnan(values), self.missing))

    def copy(self) -> Array:
        """Returns an array that does not change if the user refills the memory of this one."""
        values = self.values
        values = values.copy(self.missing) if isinstance(values, Text) else values.copy()
        others = (self.missing, self.row_splits, self.missing_rows)
        return Array(values, *(None if each is None else each.copy() for each in others))

    def with_values(self, values: np.ndarray | Text, missing: np.ndarray | None) -> Array:
        return Array(values, missing, self.row_splits, self.missing_rows)

    def with_missing_rows(self, rows: np.ndarray | None) -> Array:
        """Marks every value in the masked rows as missing."""
        if rows is None or not rows.any():
            return self
        if self.row_splits is not None:
            rows = np.repeat(rows, self.lengths)
        shape = self.values.shape
        mask = np.broadcast_to(rows.reshape(rows.shape + (1,) * (len(shape) - 1)), shape)
        return self.with_values(self.values, _either(mask, self.missing))

    def __getitem__(self, rows: slice) -> Array:
        if self.row_splits is None:
            return Array(self.values[rows], _mask_rows(self.missing, rows))
        start, stop, _ = rows.indices(len(self))
        splits = self.row_splits[start : stop + 1]
        items = Array(self.values, self.missing)[splits[0] : splits[-1]]
        return Array(
            items.values, items.missing, splits - splits[0], _mask_rows(self.missing_rows, rows)
        )

    def take(self, rows: np.ndarray, missing: np.ndarray | None = None) -> Array:
        """Returns the rows at these indices, and null rows where `missing` is true."""
        if missing is not None:
            if not len(self):
                return self._filler_row().take(np.zeros(len(rows), np.int8), missing)
            rows = rows * ~missing
        if self.row_splits is None:
            values = self.values
            if isinstance(values, Text) and self.missing is not None:
                values = values.without(self.missing)
            return Array(values[rows], _mask_rows(self.missing, rows)).with_missing_rows(missing)
        lengths = self.lengths[rows] * (True if missing is None else ~missing)
        items = Array(self.values, self.missing).take(concat_ranges(self.row_splits[rows], lengths))
        return Array.of_lists(items, lengths, _either(_mask_rows(self.missing_rows, rows), missing))

    def list_lengths(self) -> set[int]:
        """Returns the least and the greatest length of the lists that are not null."""
        lengths = self.lengths if self.missing_rows is None else self.lengths[~self.missing_rows]
        return {int(lengths.min()), int(lengths.max())} if len(lengths) else set()

    def as_matrix(self, width: int) -> Array:
        """Stacks lists that all have this length. A null list becomes a row of nulls."""
        num_lists = len(self) if self.missing_rows is None else int(np.sum(~self.missing_rows))
        matrix = Array(self.values, self.missing).reshape(
            (num_lists, width, *self.values.shape[1:])
        )
        if self.missing_rows is None:
            return matrix
        return matrix.take(np.cumsum(~self.missing_rows) - 1, self.missing_rows)

    def stacked(self, label: str) -> Array:
        """Stacks any lists into a matrix, and raises if their lengths differ."""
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

    def _filler_row(self) -> Array:
        """Returns one row of this array's type, for `take` to make null rows from."""
        if self.row_splits is not None:
            return Array.of_lists(self, np.zeros(1, np.int64), None)
        shape = (1, *self.values.shape[1:])
        if isinstance(self.values, Text):
            return Array(Text.of(np.full(shape, b"", object), is_bytes=self.values.is_bytes))
        return Array(np.zeros(shape, self.values.dtype))


def splits_of(lengths: np.ndarray) -> np.ndarray:
    """Returns row splits: lengths [2, 3] give [0, 2, 5]."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


def concat_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates ranges: starts [7, 2] and lengths [2, 3] give [7, 8, 2, 3, 4]."""
    splits = splits_of(lengths)
    return np.repeat(starts - splits[:-1], lengths) + np.arange(splits[-1])


def if_any(mask: np.ndarray | None) -> np.ndarray | None:
    """Returns None in place of a mask that is all false."""
    return mask if mask is not None and mask.any() else None


def _either(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return first if second is None else second if first is None else first | second


def _mask_rows(mask: np.ndarray | None, rows: slice | np.ndarray) -> np.ndarray | None:
    return None if mask is None else if_any(mask[rows])


def _join_masks(parts: list[np.ndarray | None], shapes: list[tuple[int, ...]]) -> np.ndarray | None:
    if all(mask is None for mask in parts):
        return None
    pairs = zip(parts, shapes, strict=True)
    return np.concatenate([np.zeros(s, bool) if mask is None else mask for mask, s in pairs])
