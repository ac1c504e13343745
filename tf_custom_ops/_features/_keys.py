"""Numbers the keys that were learned, and finds them again with stock ops and no lookup table.

Keys go by their text, so 7 and "7" are one key. They are numbered from 1, and any other key gets 0.
The empty string is the missing key, since a tensor of strings has no other.

A search bisects the sorted hashes and then compares the text. A hash table would need an
initializer in every loader, and could not be replaced under a traced function.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base import Json
from tf_custom_ops._features._feature import Keying, Tensors, require_shapes
from tf_custom_ops._groups import Groups, Plan, Statistic
from tf_custom_ops._tables import Array, Keys, Name

# The text of a missing key. It is not UTF-8, so no `str` has it.
MISSING = b"\xff\xfe(missing key)\xfe\xff"
NO_KEYS: Arrays = {"key_bytes": np.zeros(0, np.uint8), "key_lengths": np.zeros(0, np.int32)}
SEARCHABLE = ("texts", "hashes", "groups")


class LearnedKeys(NamedTuple):
    arrays: Arrays
    is_kept: np.ndarray  # For each of the groups that the keys came from.
    facts: dict[str, object]  # "key_dtypes" has what each part was before it became text.


def new_groups(by: Sequence[Name], statistics: Mapping[str, Statistic], resumable: bool) -> Groups:
    """The keys get the names that `key_columns` gives them."""
    groups = Groups(Plan(list(map(str, by)), statistics))
    groups.expect_weights(resumable)  # The data of a later pass may have some.
    return groups


def key_columns(
    batch: _tables.Batch, keying: Keying, empty_is_key: bool
) -> dict[Name, _tables.Column]:
    """Unless missing keys are kept, `learn` drops the empty ones, which saves a pass here."""
    columns: dict[Name, _tables.Column] = {
        str(name): batch.columns[name].without_unit_axis() for name in keying.by
    }
    for name, column in columns.items() if keying.missing_is_key and not empty_is_key else ():
        if (cells := column.array).is_text and (is_empty := _is_empty(cells)).any():
            missing = is_empty if cells.missing is None else is_empty | cells.missing
            columns[name] = _tables.Column(cells.with_values(cells.values, missing), column.label)
    return columns


def _is_empty(cells: Array) -> np.ndarray:
    """Marks the empty strings that are not missing."""
    if not cells.is_text:
        return np.zeros(len(cells), bool)
    is_empty = tf.strings.length(cells.strings()).numpy() == 0
    return is_empty if cells.missing is None else is_empty & ~cells.missing


def learn(keys: Mapping[str, Array], keying: Keying) -> LearnedKeys:
    parts = list(keys.values())
    is_kept = np.ones(len(parts[0]), bool)
    for part in () if keying.missing_is_key else parts:
        is_kept &= ~_is_empty(part)
        if part.missing is not None:
            is_kept &= ~part.missing
    if not is_kept.any():
        raise ValueError(f"data holds no values to adapt to: no row has the key {list(keys)}")
    texts = text_of_cells(parts)
    dtypes = [
        ("bytes" if part.values.is_bytes else "str")
        if isinstance(part.values, _tables.Text)
        else part.values.dtype.name
        for part in parts
    ]
    kept = texts if is_kept.all() else tf.gather(texts, np.flatnonzero(is_kept))
    # Only a state that was resumed from format 3 has empty keys beside missing ones.
    empty_is_key = keying.missing_is_key and any(_is_empty(part).any() for part in parts)
    facts = {"key_dtypes": dtypes, "empty_is_key": empty_is_key}
    return LearnedKeys(to_arrays(kept), is_kept, facts)


def read(column: _tables.Column) -> tf.Tensor:
    """Returns a tensor that `text_of` gives the same for as for the column."""
    keys = column.keys()
    return keys.values if keys.missing is None else as_text(keys)


def text_of(inputs: Mapping[Name, _tables.AnyTensor], keying: Keying, facts: Json) -> tf.Tensor:
    parts = []
    for name in keying.by:
        text = as_text(_tables.Column(inputs[name], _tables.describe("inputs", name)).keys())
        if keying.missing_is_key and not facts.get("empty_is_key"):
            text = tf.where(tf.equal(text, ""), MISSING, text)
        parts.append(text)
    return joined(parts)


def text_of_cells(parts: Sequence[Array]) -> tf.Tensor:
    return joined([as_text(_tables.Column(part, "a key").keys()) for part in parts])


def as_text(keys: Keys) -> tf.Tensor:
    text = keys.values
    if text.dtype != tf.string:
        text = tf.strings.as_string(text if text.dtype == tf.uint64 else tf.cast(text, tf.int64))
    return text if keys.missing is None else tf.where(keys.missing, MISSING, text)


def joined(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns a vector. All parts but the last say their length, so no two keys read alike."""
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


def find(tensors: Tensors, texts: tf.Tensor) -> tf.Tensor:
    """Returns the int64 number of each key."""
    known, hashes, groups = (tensors[name] for name in SEARCHABLE)
    places = tf.searchsorted(hashes, _hash(texts))
    found = tf.gather(groups, tf.minimum(places, tf.size(groups) - 1))
    return tf.where(tf.equal(tf.gather(known, found), texts), found, tf.zeros_like(found))


def count(arrays: Arrays) -> int:
    """Returns the number of keys in arrays that cannot be trusted."""
    lengths = arrays.get("key_lengths", np.zeros(0, np.int32))
    require_shapes(arrays, {"key_lengths": [lengths.size], "key_bytes": [int(abs(lengths).sum())]})
    return len(lengths)


def to_arrays(texts: tf.Tensor) -> Arrays:
    """Any weights file can hold these dtypes."""
    return {
        "key_bytes": np.frombuffer(tf.strings.reduce_join(texts).numpy(), np.uint8),
        "key_lengths": tf.strings.length(texts).numpy(),
    }


def from_arrays(arrays: Arrays) -> tf.Tensor:
    offsets = _tables.splits_of(arrays["key_lengths"])
    return _tables.Text("offsets", (offsets, arrays["key_bytes"]), (len(offsets) - 1,)).to_tensor()


def searchable(arrays: Arrays) -> dict[str, np.ndarray | tf.Tensor]:
    """Returns `arrays` with its keys, if it has any, as `find` takes them."""
    others: dict[str, np.ndarray | tf.Tensor] = {
        n: a for n, a in arrays.items() if n not in NO_KEYS
    }
    if len(others) == len(arrays):
        return others
    texts = from_arrays(arrays)
    hashes = _hash(texts).numpy()
    order = np.argsort(hashes)
    if (same := np.flatnonzero(np.diff(hashes[order]) == 0)).size:
        pair = tf.gather(texts, order[same[0] : same[0] + 2]).numpy().tolist()
        raise ValueError(f"the keys {pair} have the same 63-bit hash: rename one of them")
    # The last entry, for the number 0, is where larger hashes end up.
    index = {
        "texts": tf.concat([[""], texts], 0),
        "hashes": np.append(hashes[order], tf.int64.max),
        "groups": np.append(order + 1, 0),
    }
    return index | others


def storable(tensors: Tensors) -> Arrays:
    """Undoes `searchable`."""
    arrays = {name: part.numpy() for name, part in tensors.items() if name not in SEARCHABLE}
    return arrays | to_arrays(tensors["texts"][1:]) if "texts" in tensors else arrays


def to_columns(arrays: Arrays, by: Sequence[Name], dtypes: Sequence[str] | None) -> Arrays:
    """Returns the keys as they were given, or as `str` if their `dtypes` are not known."""
    keys = [split(text, len(by)) for text in from_arrays(arrays).numpy()]
    columns = {}
    for name, dtype, texts in zip(
        by, dtypes or ["str"] * len(by), zip(*keys, strict=True), strict=True
    ):
        missing = np.array([text == MISSING for text in texts])
        values: np.ndarray | _tables.Text
        if dtype in ("str", "bytes"):
            values = _tables.Text.of(np.array(texts, object), is_bytes=dtype == "bytes")
        else:
            values = np.array([0 if text == MISSING else int(text) for text in texts], dtype)
        columns[name] = _tables.to_numpy(Array(values, _tables.if_any(missing)))
    return columns  # type: ignore[return-value]


def keys_and_columns(keys: Arrays, others: Arrays) -> Arrays:
    """The keys keep their names, so another column of the same name gives way."""
    columns = dict(keys)
    for name, column in others.items():
        while name in columns:
            name += "_"
        columns[name] = column
    return columns


def _hash(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_strong(texts, tf.int64.max, key=[1, 2])
