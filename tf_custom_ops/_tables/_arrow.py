"""Reads each of Arrow's layouts as an `Array`, without a copy where it can.

https://arrow.apache.org/docs/format/Columnar.html describes the buffers of each layout. They are
read by address, since nanoarrow's own views refuse Polars' 128-bit integers.
"""

import dataclasses
import decimal
import json

import nanoarrow
import numpy as np
import numpy.typing as npt

from tf_custom_ops._base import ArrowStreamable, Foreign
from tf_custom_ops._tables._array import Array, Text, array_at, concat_ranges, if_any, not_numbers
from tf_custom_ops._tables._frames import EXTENSION_METADATA, EXTENSION_NAME

# NumPy's dtype for each of Arrow's format strings, which are cut at their colon.
_PLAIN = {
    **{"c": "i1", "s": "i2", "i": "i4", "l": "i8", "C": "u1", "S": "u2", "I": "u4", "L": "u8"},
    **{"e": "f2", "f": "f4", "g": "f8", "tdm": "M8[ms]"},
    **{"tss": "M8[s]", "tsm": "M8[ms]", "tsu": "M8[us]", "tsn": "M8[ns]"},
    **{"tDs": "m8[s]", "tDm": "m8[ms]", "tDu": "m8[us]", "tDn": "m8[ns]"},
}
_OFFSETS = {"u": "i4", "z": "i4", "U": "i8", "Z": "i8"}
_LISTS = {"+l": "i4", "+vl": "i4", "+L": "i8", "+vL": "i8"}
_REFUSED = {"+s": "structs", "+m": "maps", "tt": "times of day", "ti": "intervals", "+u": "unions"}


class _Chunk:
    """The buffers of one of nanoarrow's `CArray`s, as NumPy views that keep it alive."""

    def __init__(self, array: Foreign) -> None:
        self.array, self.addresses = array, array.buffers
        self.format, self.length, self.offset = array.schema.format, array.length, array.offset

    def child(self, index: int) -> "_Chunk":
        return _Chunk(self.array.child(index))

    def buffer(self, index: int, dtype: npt.DTypeLike, *shape: int) -> np.ndarray:
        """Returns the start of a buffer, without applying the offset."""
        return array_at(self.addresses[index], shape, dtype, self.array)

    def rows(self, index: int, dtype: npt.DTypeLike, *row_shape: int) -> np.ndarray:
        """Returns a buffer that has an entry for each row."""
        end = self.length and self.offset + self.length  # Without rows, it may be a null pointer.
        return self.buffer(index, dtype, end, *row_shape)[self.offset :]

    def offsets(self, dtype: npt.DTypeLike) -> np.ndarray:
        if not self.length:
            return np.zeros(1, dtype)
        return self.buffer(1, dtype, self.offset + self.length + 1)[self.offset :]

    def bits(self, index: int) -> np.ndarray:
        skipped, first = divmod(self.offset, 8)
        size = self.length and (self.offset + self.length + 7) // 8
        packed = self.buffer(index, np.uint8, size)[skipped:]
        return np.unpackbits(packed, bitorder="little")[first : first + self.length].view(bool)

    def missing(self) -> np.ndarray | None:
        return if_any(~self.bits(0)) if self.array.null_count and self.addresses[0] else None


def read_arrow(column: ArrowStreamable, label: str) -> list[Array]:
    """Returns the chunks of a Polars series or a chunked array."""
    try:
        chunks = list(nanoarrow.c_array_stream(column))
    except RuntimeError as error:
        raise ValueError(f"{label} cannot be read: {error}") from error
    return [_read(_Chunk(chunk), label) for chunk in chunks]


def _read(chunk: _Chunk, label: str) -> Array:
    """Reads only the extension types named here, as the storage of others may mean anything."""
    if not (pairs := chunk.array.schema.metadata):
        return _read_storage(chunk, label)
    metadata = dict(pairs.items())
    extension = metadata.get(EXTENSION_NAME, b"").decode(errors="replace")
    if extension in ("", "arrow.json", "arrow.uuid"):
        return _read_storage(chunk, label)
    if extension == "arrow.bool8":
        return Array(chunk.rows(1, "i1") != 0, chunk.missing())
    if extension == "arrow.fixed_shape_tensor":
        tensor = json.loads(metadata[EXTENSION_METADATA])
        if (axes := tensor.get("permutation") or []) == sorted(axes):
            return _read_storage(chunk, label).reshape((chunk.length, *tensor["shape"]))
    raise not_numbers(label, f"the extension type {extension!r}: convert it to a plain type")


def _read_storage(chunk: _Chunk, label: str) -> Array:
    kind, _, detail = chunk.format.partition(":")
    if kind == "n":
        return Array.of_nulls((chunk.length,))
    if kind == "+r":
        return _read_runs(chunk, label)
    if kind[:2] in _REFUSED:
        raise not_numbers(label, _REFUSED[kind[:2]])
    missing = chunk.missing()
    if (dictionary := chunk.array.dictionary) is not None:
        return _read(_Chunk(dictionary), label).take(chunk.rows(1, _PLAIN[kind]), missing)
    if kind in _LISTS:
        return _read_lists(chunk, missing, label)
    if kind == "+w":
        width, items = int(detail), _read(chunk.child(0), label).stacked(label)
        if len(items) != chunk.length * width:  # Else Polars has already applied the offset.
            items = items[chunk.offset * width : (chunk.offset + chunk.length) * width]
        matrix = items.reshape((chunk.length, width, *items.values.shape[1:]))
        return matrix.with_missing_rows(missing)
    return Array(_read_values(chunk, missing, label), missing)


def _read_values(chunk: _Chunk, missing: np.ndarray | None, label: str) -> np.ndarray | Text:
    kind, _, detail = chunk.format.partition(":")
    if kind in _PLAIN:
        return chunk.rows(1, _PLAIN[kind])
    if kind == "b":
        return chunk.bits(1)
    if kind == "tdD":
        return chunk.rows(1, "i4").astype("M8[D]")
    if kind in _OFFSETS:
        offsets = chunk.offsets(_OFFSETS[kind])
        data = chunk.buffer(2, np.uint8, int(offsets[-1]))
        return Text("offsets", (offsets, data), (chunk.length,), kind in "zZ")
    if kind in ("vu", "vz"):
        count = len(chunk.addresses) - 3  # The data buffers. The last buffer holds their sizes.
        sizes, views = chunk.buffer(count + 2, np.int64, count), chunk.rows(1, np.uint8, 16)
        text = Text.of_views(views, count, lambda i: chunk.buffer(2 + i, np.uint8, int(sizes[i])))
        return dataclasses.replace(text, is_bytes=kind == "vz")
    if kind == "w":
        return Text.of_records(chunk.rows(1, np.uint8, int(detail)))
    if kind == "d":
        _, scale, bits, *_ = map(int, f"{detail},128".split(","))
        return _read_decimals(_words(chunk, bits, missing), scale)
    if kind in ("_pli128", "_plu128"):  # Polars' Int128 and UInt128.
        return _to_int64(_words(chunk, 128, missing), kind == "_pli128", label)
    raise not_numbers(label, f"Arrow's type {chunk.format!r}")


def _read_runs(chunk: _Chunk, label: str) -> Array:
    ends = chunk.child(0).rows(1, _PLAIN[chunk.child(0).format]).astype(np.int64)
    lengths = np.diff(np.clip(ends - chunk.offset, 0, chunk.length), prepend=0)
    return _read(chunk.child(1), label).take(np.repeat(np.arange(len(ends)), lengths))


def _read_lists(chunk: _Chunk, missing: np.ndarray | None, label: str) -> Array:
    dtype, items = _LISTS[chunk.format], _read(chunk.child(0), label)
    if chunk.format.startswith("+v"):
        starts, lengths = chunk.rows(1, dtype), chunk.rows(2, dtype)
    else:
        offsets = chunk.offsets(dtype)
        starts, lengths = offsets[:-1], np.diff(offsets)
    if missing is not None:
        lengths = lengths * ~missing
    if len(starts) and np.array_equal(starts[1:], (starts + lengths)[:-1]):
        items = items[starts[0] : starts[-1] + lengths[-1]]
    else:
        items = items.take(concat_ranges(starts, lengths))
    return Array.of_lists(items.stacked(label), lengths, if_any(missing))


def _words(chunk: _Chunk, bits: int, missing: np.ndarray | None) -> np.ndarray:
    """Returns wide integers as rows of int64, lowest word first, and 0 for a null."""
    words = chunk.rows(1, "i4", 1) if bits == 32 else chunk.rows(1, "i8", bits // 64)
    return words.astype(np.int64) if missing is None else words * np.int64(~missing[:, None])


def _as_int(words: np.ndarray, is_signed: bool = True) -> int:
    return int.from_bytes(words.tobytes(), "little", signed=is_signed)


def _to_int64(words: np.ndarray, is_signed: bool, label: str) -> np.ndarray:
    low, high = words.T
    is_wide = (high != low >> 63) | ((low < 0) & (not is_signed))
    if is_wide.any():
        raise not_numbers(label, _as_int(words[is_wide][0], is_signed))
    return low


def _read_decimals(words: np.ndarray, scale: int) -> np.ndarray:
    """Returns floats if float64 keeps every value's digits, and else `Decimal` objects.

    Trailing zeros that all values share are divided off. If at most 15 digits remain, they and the
    power of ten are exact as floats, so their quotient is rounded once, as by `float(Decimal)`.
    """
    low, rough = words[:, 0], np.zeros(len(words))
    for place in reversed(range(words.shape[1])):
        carry = words[:, place - 1] < 0 if place else 0  # A lower word is read with a sign.
        rough = rough * 2.0**64 + (words[:, place].astype(np.float64) + carry)
    zeros = max(len(f"{np.abs(rough).max(initial=0):.0f}") - 15, 0)
    if zeros <= min(scale, 18) and scale - zeros <= 22:
        digits = np.rint(rough / 10.0**zeros)
        if np.array_equal(digits.astype(np.int64) * 10**zeros, low):  # Both wrap at 2^64.
            return digits / 10.0 ** (scale - zeros)
    exact = (decimal.Decimal(f"{_as_int(row)}E{-scale}") for row in words)
    return np.fromiter(exact, object, len(words))
