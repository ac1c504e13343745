"""The type of a column, which may differ from batch to batch.

In the chunks of one file, integers turn into floats at the first null, and an all-null chunk
has an arbitrary dtype. A state over such batches is converted to the type that holds them all.
Stored pickles name this module.
"""

from __future__ import annotations

import dataclasses
from typing import Literal

import numpy as np
import tensorflow as tf

from tf_custom_ops._tables._array import Array, Text
from tf_custom_ops._tables.conversions import largest_integer

# The user's own type, where `restore` must bring it back.
Form = Literal["bytes", "datetime64[us]", "timedelta64[us]"]

# These have no common dtype with any other.
_UNMIXABLE = {tf.string, tf.uint64}


@dataclasses.dataclass(frozen=True)
class ColumnType:
    """The type of a column's batches so far. Equality compares only the dtype and the shape."""

    dtype: tf.DType
    shape: tuple[int, ...] = ()  # Of one value.
    form: Form | None = dataclasses.field(default=None, compare=False)
    has_values: bool = dataclasses.field(default=True, compare=False)
    largest_integer: int = dataclasses.field(default=0, compare=False)

    @classmethod
    def of(cls, read: Array, source: Array, *, types_may_differ: bool) -> ColumnType:
        """Describes `read`, a conversion of `source`. Scans values if `types_may_differ`."""
        dtype = tf.string if read.is_text else tf.as_dtype(read.values.dtype)
        plain = cls(dtype, read.values.shape[1:], _form_of(source))
        if not types_may_differ:
            return plain
        nulls = read.null_mask()
        return dataclasses.replace(
            plain,
            has_values=read.values.size > 0 and not (nulls is not None and nulls.all()),
            largest_integer=largest_integer(read) if dtype == tf.int64 else 0,
        )

    def joined(self, other: ColumnType, label: str) -> ColumnType:
        """Returns the type that holds both."""
        conflict = f"{label} holds {self} in one batch and {other} in another"
        if self.shape != other.shape:
            raise ValueError(conflict)
        with_values = [each for each in (self, other) if each.has_values] or [self]
        dtypes = {self.dtype, other.dtype}
        if len(dtypes) == 1:
            dtype = self.dtype
        elif len(with_values) == 1:
            dtype = with_values[0].dtype
        elif dtypes & _UNMIXABLE:
            raise TypeError(conflict)
        elif self.form or other.form:
            dtype = tf.float64
        else:
            dtype = tf.float64 if any(each.is_floating for each in dtypes) else tf.int64
        largest = max(self.largest_integer, other.largest_integer)
        if dtype.is_floating and largest > 2**53:
            raise TypeError(f"{conflict}, and floats would round {largest}")
        has_values = self.has_values or other.has_values
        return ColumnType(dtype, self.shape, with_values[0].form, has_values, largest)

    def cast(self, array: Array) -> Array:
        """Casts an array whose type was joined into this one. An all-null array fits any type."""
        values = array.values
        if isinstance(values, Text) == (self.dtype == tf.string):
            if isinstance(values, Text) or values.dtype == self.dtype.as_numpy_dtype:
                return array
            if values.dtype.kind != "f" or self.dtype.is_floating:
                return array.with_values(values.astype(self.dtype.as_numpy_dtype), array.missing)
        is_text = self.dtype == tf.string
        blank = np.full(values.shape, b"" if is_text else 0, self.dtype.as_numpy_dtype)
        return array.with_values(Text.of(blank) if is_text else blank, np.ones(values.shape, bool))

    def restore(self, array: Array) -> Array:
        """Turns a kernel's results back into the times or bytes that the user gave."""
        values = array.values
        if isinstance(values, Text):
            values = dataclasses.replace(values, is_bytes=self.form == "bytes")
        elif self.form not in (None, "bytes"):
            values = values.astype(np.int64, copy=False).view(self.form)
        return array.with_values(values, array.missing)

    def __str__(self) -> str:
        return self.dtype.name + (f" of shape {list(self.shape)}" if self.shape else "")


def _form_of(array: Array) -> Form | None:
    if isinstance(array.values, Text):
        return "bytes" if array.values.is_bytes else None
    if array.is_time:
        return "datetime64[us]" if array.values.dtype.kind == "M" else "timedelta64[us]"
    return None
