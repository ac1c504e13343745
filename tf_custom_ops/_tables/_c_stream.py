"""Arrow's C interface, through which Polars and pyarrow lend a column without a copy.

https://arrow.apache.org/docs/format/CDataInterface.html lays out the structs.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tf_custom_ops._base import ArrowStreamable
from tf_custom_ops._tables._memory import array_at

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
