"""The keys of a layer: how rows are grouped, and how keys are turned into text and back.

Keys are compared as text, so 7 and "7" are one key. They are numbered from 1, and an unseen key
gets 0. The empty string is the missing key, since a tensor of strings has no other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base import Json
from tf_custom_ops._groups import Groups, Plan, Statistic
from tf_custom_ops._tables import Array, Keys, Name

# The text of a missing key. It is not UTF-8, so no `str` has it.
MISSING = b"\xff\xfe(missing key)\xfe\xff"


@dataclass(frozen=True)
class KeyOptions:
    """How rows are grouped.

    Attributes:
      by: The key columns. Without any, all rows are one group.
      min_count: A key with less weight gets the result of all rows. With 1, any weight is enough.
      missing_is_key: Whether the missing key has a group of its own, or counts as unseen.
    """

    by: tuple[Name, ...]
    min_count: int
    missing_is_key: bool

    @property
    def settings(self) -> dict[str, object]:
        """The options that decide what a stored key means. A lone key column may be renamed."""
        order = {"by": list(self.by)} if len(self.by) > 1 else {}
        return {"num_keys": len(self.by), "missing_is_key": self.missing_is_key, **order}

    def is_enough(self, weights: np.ndarray) -> np.ndarray:
        return weights > 0 if self.min_count == 1 else weights >= self.min_count


class LearnedKeys(NamedTuple):
    """The keys that a layer keeps.

    Attributes:
      texts: The text of each, in the order of their numbers.
      is_kept: For each group of the aggregation, whether its key is among them.
      facts: For the layout. "key_dtypes" has the dtype of each key column.
    """

    texts: tf.Tensor
    is_kept: np.ndarray
    facts: dict[str, object]


# Learning keys.


def new_groups(by: Sequence[Name], statistics: Mapping[str, Statistic], resumable: bool) -> Groups:
    """Returns an aggregation by the columns of `key_columns`."""
    groups = Groups(Plan(list(map(str, by)), statistics))
    groups.expect_weights(resumable)  # A resumed `adapt` may bring weights.
    return groups


def key_columns(
    batch: _tables.Batch, options: KeyOptions, empty_is_key: bool
) -> dict[Name, _tables.Column]:
    """Returns a batch's key columns. If missing keys form a group, empty strings join it."""
    columns: dict[Name, _tables.Column] = {
        str(name): batch.columns[name].without_unit_axis() for name in options.by
    }
    if empty_is_key or not options.missing_is_key:
        return columns
    for name, column in columns.items():
        if (array := column.array).is_text and (is_empty := _is_empty(array)).any():
            missing = is_empty if array.missing is None else is_empty | array.missing
            columns[name] = _tables.Column(array.with_values(array.values, missing), column.label)
    return columns


def _is_empty(array: Array) -> np.ndarray:
    """Marks the empty strings that are not missing."""
    if not array.is_text:
        return np.zeros(len(array), bool)
    is_empty = tf.strings.length(array.strings()).numpy() == 0
    return is_empty if array.missing is None else is_empty & ~array.missing


def learn(keys: Mapping[str, Array], options: KeyOptions) -> LearnedKeys:
    """Takes the key columns of an aggregation's result. Drops missing keys unless they count."""
    parts = list(keys.values())
    is_kept = np.ones(len(parts[0]), bool)
    for part in () if options.missing_is_key else parts:
        is_kept &= ~_is_empty(part)
        if part.missing is not None:
            is_kept &= ~part.missing
    if not is_kept.any():
        raise ValueError(f"data holds no values to adapt to: no row has the key {list(keys)}")
    texts = text_of_arrays(parts)
    dtypes = [
        ("bytes" if part.values.is_bytes else "str")
        if isinstance(part.values, _tables.Text)
        else part.values.dtype.name
        for part in parts
    ]
    kept = texts if is_kept.all() else tf.gather(texts, np.flatnonzero(is_kept))
    # Only a state that was resumed from format 3 has empty keys beside missing ones.
    empty_is_key = options.missing_is_key and any(_is_empty(part).any() for part in parts)
    facts = {"key_dtypes": dtypes, "empty_is_key": empty_is_key}
    return LearnedKeys(kept, is_kept, facts)


# Keys as text.


def read(column: _tables.Column) -> tf.Tensor:
    """Returns a key column as a tensor: as text if it has missing keys, else in its own dtype."""
    keys = column.keys()
    return keys.values if keys.missing is None else as_text(keys)


def text_of_arrays(parts: Sequence[Array]) -> tf.Tensor:
    """Returns one text for each row of these key columns."""
    return joined([as_text(_tables.Column(part, "a key").keys()) for part in parts])


def as_text(keys: Keys) -> tf.Tensor:
    text = keys.values
    if text.dtype != tf.string:
        text = tf.strings.as_string(text if text.dtype == tf.uint64 else tf.cast(text, tf.int64))
    return text if keys.missing is None else tf.where(keys.missing, MISSING, text)


def joined(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Joins the parts of each key. Their lengths come first: "ab" and "c" give "2:ab:c"."""
    texts = [part if part.shape.rank == 1 else tf.reshape(part, [-1]) for part in parts]
    lengths = [tf.strings.as_string(tf.strings.length(text)) for text in texts[:-1]]
    return tf.strings.join([*lengths, *texts], ":") if lengths else texts[0]


def split(text: bytes, num_parts: int) -> list[bytes]:
    """Undoes `joined` for one key."""
    *lengths, rest = text.split(b":", num_parts - 1)
    parts = []
    for length in map(int, lengths):
        parts.append(rest[:length])
        rest = rest[length + 1 :]
    return [*parts, rest]


def to_table(
    texts: tf.Tensor, by: Sequence[Name], facts: Json, rows: np.ndarray | slice, others: Arrays
) -> Arrays:
    """Returns these rows of the key columns, followed by the columns `others`.

    Keys have the dtypes that were learned, or `str` if those were not stored. Another column that
    has the name of a key gets a trailing underscore.
    """
    dtypes = facts.get("key_dtypes") or ["str"] * len(by)
    keys = [split(text, len(by)) for text in texts.numpy()]
    columns = {}
    for name, dtype, parts in zip(by, dtypes, zip(*keys, strict=True), strict=True):
        missing = np.array([part == MISSING for part in parts])
        values: np.ndarray | _tables.Text
        if dtype in ("str", "bytes"):
            values = _tables.Text.of(np.array(parts, object), is_bytes=dtype == "bytes")
        else:
            values = np.array([0 if part == MISSING else int(part) for part in parts], dtype)
        columns[name] = _tables.to_numpy(Array(values, _tables.if_any(missing)))[rows]
    for label, column in others.items():
        while label in columns:
            label += "_"
        columns[label] = column
    return columns  # type: ignore[return-value]


def no_keys() -> tf.Tensor:
    with tf.init_scope():
        return tf.constant([], tf.string)
