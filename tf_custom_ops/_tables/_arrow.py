"""Reads each of Arrow's layouts as an `Array`, without a copy where it can."""

from __future__ import annotations

import ctypes
import dataclasses
import decimal
import json
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tf_custom_ops._base import ArrowStreamable
from tf_custom_ops._tables._array import Array, Text, array_at, if_any, not_numbers, runs
from tf_custom_ops._tables._frames import EXTENSION_METADATA, EXTENSION_NAME

_Release = ctypes.CFUNCTYPE(None, c_void_p)


class _Schema(ctypes.Structure):
    pass


class _Array(ctypes.Structure):
    pass


_Schema._fields_ = [
    *((name, c_char_p) for name in ("format", "name")),
    ("metadata", c_void_p),
    *((name, c_int64) for name in ("flags", "n_children")),
    ("children", POINTER(POINTER(_Schema))),
    ("dictionary", POINTER(_Schema)),
    ("release", _Release),
    ("private_data", c_void_p),
]
_Array._fields_ = [
    *((name, c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(_Array))),
    ("dictionary", POINTER(_Array)),
    ("release", _Release),
    ("private_data", c_void_p),
]


class _Stream(ctypes.Structure):
    _fields_ = (
        ("get_schema", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_next", ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_last_error", ctypes.CFUNCTYPE(c_char_p, c_void_p)),
        ("release", _Release),
        ("private_data", c_void_p),
    )


_open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Loan:
    """Gives a struct back to its library once nothing views its memory."""

    def __init__(self, struct: _Schema | _Array) -> None:
        self.struct, self.address = struct, ctypes.addressof(struct)

    def __del__(self) -> None:
        if self.struct.release:
            self.struct.release(self.address)


class Chunk(NamedTuple):
    """One Arrow array, or a child of one."""

    schema: _Schema
    array: _Array
    loans: tuple[_Loan, _Loan]

    @property
    def format(self) -> str:
        return self.schema.format.decode()

    @property
    def length(self) -> int:
        return self.array.length

    @property
    def metadata(self) -> dict[bytes, bytes]:
        """It lies as the number of pairs, and then each key and each value after its length."""
        if not (address := self.schema.metadata):
            return {}
        strings, count = [], ctypes.c_int32.from_address(address).value
        address += 4
        for _ in range(2 * count):
            length = ctypes.c_int32.from_address(address).value
            strings.append(ctypes.string_at(address + 4, length))
            address += 4 + length
        return dict(zip(strings[::2], strings[1::2], strict=True))

    @property
    def dictionary(self) -> Chunk | None:
        if not self.schema.dictionary:
            return None
        return Chunk(self.schema.dictionary[0], self.array.dictionary[0], self.loans)

    def child(self, index: int) -> Chunk:
        return Chunk(self.schema.children[index][0], self.array.children[index][0], self.loans)

    def buffer(self, index: int, dtype: npt.DTypeLike, size: int) -> np.ndarray:
        """Returns the first `size` elements of a buffer."""
        return array_at(self.array.buffers[index], (size,), dtype, self.loans)

    def rows(self, index: int, dtype: npt.DTypeLike, *row_shape: int) -> np.ndarray:
        """Returns a buffer that has an entry for each row."""
        if not self.length:
            return np.empty((0, *row_shape), dtype)
        shape = (self.array.offset + self.length, *row_shape)
        return array_at(self.array.buffers[index], shape, dtype, self.loans)[self.array.offset :]

    def offsets(self, dtype: npt.DTypeLike) -> np.ndarray:
        if not self.length:
            return np.zeros(1, dtype)
        return self.buffer(1, dtype, self.array.offset + self.length + 1)[self.array.offset :]

    def bits(self, index: int) -> np.ndarray:
        if not self.length:
            return np.empty(0, bool)
        skipped, first = divmod(self.array.offset, 8)
        packed = self.buffer(index, np.uint8, (self.array.offset + self.length + 7) // 8)[skipped:]
        return np.unpackbits(packed, bitorder="little")[first : first + self.length].view(bool)

    def missing(self) -> np.ndarray | None:
        if not (self.array.null_count and self.array.buffers[0]):
            return None
        missing = ~self.bits(0)
        return missing if missing.any() else None


def chunks_of(column: ArrowStreamable, label: str) -> list[Chunk]:
    capsule = column.__arrow_c_stream__()  # It releases the stream.
    address = _open_capsule(capsule, b"arrow_array_stream")
    stream = _Stream.from_address(address)

    def borrow(struct: _Schema | _Array) -> _Loan:
        loan = _Loan(struct)
        fill = stream.get_schema if isinstance(struct, _Schema) else stream.get_next
        if fill(address, loan.address):
            raise ValueError(f"{label} cannot be read: {stream.get_last_error(address)!r}")
        return loan

    schema, chunks = _Schema(), []
    schema_loan = borrow(schema)
    while (loan := borrow(array := _Array())).struct.release:
        chunks.append(Chunk(schema, array, (schema_loan, loan)))
    return chunks


# By Arrow's format strings, up to their colon.
_PLAIN = {
    **{"c": "i1", "s": "i2", "i": "i4", "l": "i8", "C": "u1", "S": "u2", "I": "u4", "L": "u8"},
    **{"e": "f2", "f": "f4", "g": "f8", "tdm": "M8[ms]"},
    **{"tss": "M8[s]", "tsm": "M8[ms]", "tsu": "M8[us]", "tsn": "M8[ns]"},
    **{"tDs": "m8[s]", "tDm": "m8[ms]", "tDu": "m8[us]", "tDn": "m8[ns]"},
}
_OFFSETS = {"u": "i4", "z": "i4", "U": "i8", "Z": "i8"}
_LISTS = {"+l": "i4", "+vl": "i4", "+L": "i8", "+vL": "i8"}
_OTHERS = {"+s": "structs", "+m": "maps", "tt": "times of day", "ti": "intervals", "+u": "unions"}


def read_chunk(chunk: Chunk, label: str) -> Array:
    """An extension type may mean anything by its storage, so only those named here are read."""
    metadata = chunk.metadata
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


def _read_storage(chunk: Chunk, label: str) -> Array:
    kind, _, detail = chunk.format.partition(":")
    if kind == "n":
        return Array.of_nulls((chunk.length,))
    if kind == "+r":
        return _read_runs(chunk, label)
    if kind[:2] in _OTHERS:
        raise not_numbers(label, _OTHERS[kind[:2]])
    missing = chunk.missing()
    if (dictionary := chunk.dictionary) is not None:
        return read_chunk(dictionary, label).take(chunk.rows(1, _PLAIN[kind]), missing)
    if kind in _LISTS:
        return _read_lists(chunk, missing, label)
    if kind == "+w":
        width, items = int(detail), read_chunk(chunk.child(0), label).stacked(label)
        if len(items) != chunk.length * width:  # Polars 1 gives an offset, but has applied it.
            items = items[chunk.array.offset * width : (chunk.array.offset + chunk.length) * width]
        matrix = items.reshape((chunk.length, width, *items.values.shape[1:]))
        return matrix.with_missing_rows(missing)
    return Array(_read_values(chunk, missing, label), missing)


def _read_values(chunk: Chunk, missing: np.ndarray | None, label: str) -> np.ndarray | Text:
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
        count = chunk.array.n_buffers - 3  # The last buffer has the sizes of these.
        sizes, views = chunk.buffer(count + 2, np.int64, count), chunk.rows(1, np.uint8, 16)
        text = Text.of_views(views, count, lambda i: chunk.buffer(2 + i, np.uint8, int(sizes[i])))
        return dataclasses.replace(text, is_bytes=kind == "vz")
    if kind == "w":
        return Text.of_records(chunk.rows(1, np.uint8, int(detail)))
    if kind == "d":
        _, scale, bits, *_ = map(int, f"{detail},128".split(","))
        return _read_decimals(_words(chunk, bits, missing), scale)
    if kind in ("_pli128", "_plu128"):  # Polars' own.
        return _narrowed(_words(chunk, 128, missing), kind == "_pli128", label)
    raise not_numbers(label, f"Arrow's type {chunk.format!r}")


def _read_runs(chunk: Chunk, label: str) -> Array:
    ends = chunk.child(0).rows(1, _PLAIN[chunk.child(0).format]).astype(np.int64)
    lengths = np.diff(np.clip(ends - chunk.array.offset, 0, chunk.length), prepend=0)
    return read_chunk(chunk.child(1), label).take(np.repeat(np.arange(len(ends)), lengths))


def _read_lists(chunk: Chunk, missing: np.ndarray | None, label: str) -> Array:
    dtype, items = _LISTS[chunk.format], read_chunk(chunk.child(0), label)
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
        items = items.take(runs(starts, lengths))
    return Array.of_lists(items.stacked(label), lengths, if_any(missing))


def _words(chunk: Chunk, bits: int, missing: np.ndarray | None) -> np.ndarray:
    """Returns wide integers as rows of int64, lowest word first, and 0 for a gap."""
    words = chunk.rows(1, "i4", 1) if bits == 32 else chunk.rows(1, "i8", bits // 64)
    return words.astype(np.int64) if missing is None else words * np.int64(~missing[:, None])


def _as_int(words: np.ndarray, is_signed: bool = True) -> int:
    return int.from_bytes(words.tobytes(), "little", signed=is_signed)


def _narrowed(words: np.ndarray, is_signed: bool, label: str) -> np.ndarray:
    low, high = words.T
    is_wide = (high != low >> 63) | ((low < 0) & (not is_signed))
    if is_wide.any():
        raise not_numbers(label, _as_int(words[is_wide][0], is_signed))
    return low


def _read_decimals(words: np.ndarray, scale: int) -> np.ndarray:
    """Returns floats if no value has more than the 15 digits that float64 is sure to keep.

    The zeros that end every value are divided off first. What remains and a power of ten are then
    both exact as floats, so that their quotient is rounded once, as by `float(Decimal)`.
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
