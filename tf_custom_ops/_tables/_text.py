"""Strings in the layouts that frames keep them in, which our kernels read as they are."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
import tensorflow as tf

from tf_custom_ops._library import ops
from tf_custom_ops._tables._memory import lend


@dataclasses.dataclass(frozen=True)
class Text:
    """An array of strings. It has the few methods of a NumPy array that `Cells` needs.

    Attributes:
      layout: What `parts` holds. "": a flat tensor or NumPy array of strings. "offsets": n + 1
        offsets, and the bytes that they point into. "views": Arrow's [n, 16] string views, and the
        buffers that they point into.
      is_bytes: Whether the user gave bytes, and so wants bytes back.
      codes: If given, `parts` is a dictionary, and these are the flat places in it.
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
        """Returns the bytes of each row of a matrix."""
        offsets = np.arange(len(records) + 1) * (records.shape[1] * records.itemsize)
        return cls("offsets", (offsets, records.ravel().view(np.uint8)), (len(records),), True)

    @classmethod
    def try_concatenate(cls, texts: Sequence[Text]) -> Text | None:
        """Returns None unless they all are plain runs of bytes, which need only be copied."""
        if any(text.layout != "offsets" or text.codes is not None for text in texts):
            return None
        offsets, runs, start = [np.zeros(1, np.int64)], [], 0
        for own, data in (text.parts for text in texts):
            runs.append(data[own[0] : own[-1]])
            offsets.append(np.add(own[1:], start - int(own[0]), dtype=np.int64))
            start += len(runs[-1])
        shape = (sum(text.shape[0] for text in texts), *texts[0].shape[1:])
        parts = np.concatenate(offsets), np.concatenate(runs)
        return cls("offsets", parts, shape, texts[0].is_bytes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """About how much memory it views. It must have one of Arrow's layouts."""
        if self.layout == "views":
            return sum(part.nbytes for part in self.parts)
        offsets = self.parts[0]
        return offsets.nbytes + int(offsets[-1]) - int(offsets[0])

    def reshape(self, shape: tuple[int, ...]) -> Text:
        return dataclasses.replace(self, shape=shape)

    def __getitem__(self, rows: slice | np.ndarray) -> Text:
        """Takes a run of rows, or those of a vector of indices."""
        width = math.prod(self.shape[1:])
        if isinstance(rows, np.ndarray):
            places = rows
            if width != 1:
                places = (rows.astype(np.int64)[:, None] * width + np.arange(width)).ravel()
            codes = places if self.codes is None else self.codes[places]
            return dataclasses.replace(self, shape=(len(rows), *self.shape[1:]), codes=codes)
        start, stop, _ = rows.indices(self.shape[0])
        part = self.reshape((stop - start, *self.shape[1:]))
        start, stop = start * width, stop * width
        if self.codes is not None:
            return dataclasses.replace(part, codes=self.codes[start:stop])
        first, *others = self.parts
        first = first[start : stop + (self.layout == "offsets")]
        return dataclasses.replace(part, parts=(first, *others))

    def without(self, missing: np.ndarray) -> Text:
        """Empties the missing strings, since Arrow lets their views point anywhere."""
        if self.layout != "views" or self.codes is not None:
            return self
        views, *buffers = self.parts
        return dataclasses.replace(self, parts=(views * ~missing.reshape(-1, 1), *buffers))

    def lent_parts(self) -> list[tf.Tensor]:
        """Returns `parts` as `Tfco>AggregatorUpdate` takes them."""
        if self.layout == "":
            return [tf.convert_to_tensor(self.parts[0], tf.string)]
        if self.layout == "views":
            return list(map(lend, self.parts))
        offsets, data = self.parts
        return [lend(offsets), lend(data[offsets[0] : offsets[-1]])]

    def to_tensor(self, missing: np.ndarray | None = None) -> tf.Tensor:
        """A missing string becomes any string."""
        first, *others = (self if missing is None else self.without(missing)).lent_parts()
        if self.layout == "views":
            first = ops.tfco_unpack_string_views(first, others, [])
        elif self.layout == "offsets":
            first = ops.tfco_unpack_strings(others[0], lend(self.parts[0].astype(np.int64)))
        if self.codes is not None:
            first = tf.gather(first, self.codes.astype(np.int64))
        return first if len(self.shape) == 1 else tf.reshape(first, self.shape)

    def to_bytes(self, missing: np.ndarray | None = None) -> list[bytes]:
        """Returns all strings in a flat list."""
        if self.layout != "offsets" or self.codes is not None:
            return _flat(self.to_tensor(missing)).numpy().tolist()
        offsets, data = self.parts
        whole, bounds = data[offsets[0] : offsets[-1]].tobytes(), (offsets - offsets[0]).tolist()
        return [whole[start:end] for start, end in itertools.pairwise(bounds)]

    def to_objects(self, missing: np.ndarray | None = None) -> np.ndarray:
        """Returns an array of `str`, or of `bytes` if that is what the user gave."""
        encoded = self.to_bytes(missing)
        strings: Sequence[str | bytes] = encoded
        if not self.is_bytes:
            strings = [string.decode(errors="surrogateescape") for string in encoded]
        return np.fromiter(strings, object, len(strings)).reshape(self.shape)


def _flat(strings: tf.Tensor) -> tf.Tensor:
    return strings if strings.shape.rank == 1 else tf.reshape(strings, [-1])
