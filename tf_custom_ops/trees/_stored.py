"""The stored form of a forest. cc/core/forests/model.h describes it, and checks it."""

import enum
import struct
import zlib
from typing import NamedTuple

import numpy as np

MAX_BYTES = 2**31 - 1
_START = b"TFCOTREE" + struct.pack("<I", 1)
_HEADER, _COUNT = struct.Struct("<IIBBdd"), struct.Struct("<Q")


class Kind(enum.IntEnum):
    LEAF = 0
    MISSING_LEFT = 1
    MISSING_RIGHT = 2
    SET = 3


class Header(NamedTuple):
    features: int
    leaf_width: int
    score_bytes: int
    link: int
    divisor: float
    scale: float


class Arrays(NamedTuple):
    base: np.ndarray
    column_features: np.ndarray
    column_sizes: np.ndarray
    boundaries: np.ndarray
    tree_sizes: np.ndarray
    tree_outputs: np.ndarray
    kinds: np.ndarray
    columns: np.ndarray
    operands: np.ndarray
    leaf_values: np.ndarray
    sets: np.ndarray
    description: np.ndarray


# The dtype of each field of `Arrays`. The format's unsigned integers all fit int32.
_DTYPES = "<f8", "<i4", "<i4", "<f8", "<i4", "<i4", "u1", "<i4", "<i4", "<f8", "u1", "u1"


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"a forest may have {MAX_BYTES:,} bytes, but this needs {size:,} or more")


def write(header: Header, arrays: Arrays) -> bytes:
    parts = [_START, _HEADER.pack(*header)]
    for array, dtype in zip(arrays, _DTYPES, strict=True):
        parts += _COUNT.pack(array.size), array.astype(dtype, copy=False).tobytes()
    check_size(sum(map(len, parts)) + 4)
    checked = b"".join(parts)
    return checked + struct.pack("<I", zlib.crc32(checked))


def read(data: bytes) -> tuple[Header, Arrays]:
    """Takes bytes that Tfco>ForestCheck has accepted. The arrays are views of them."""
    arrays, offset = [], len(_START) + _HEADER.size
    for dtype in _DTYPES:
        (count,) = _COUNT.unpack_from(data, offset)
        arrays.append(np.frombuffer(data, dtype, count, offset + _COUNT.size))
        offset += _COUNT.size + arrays[-1].nbytes
    return Header(*_HEADER.unpack_from(data, len(_START))), Arrays(*arrays)
