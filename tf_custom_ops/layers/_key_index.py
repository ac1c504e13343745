"""Finds the group of a key, with stock ops and no lookup table."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops._groups._results import KeyResult
from tf_custom_ops._tables import Batch, Keys, Name


class KeyIndex(tf.Module):
    """Numbers keys from 1, by their text, so 7 and "7" are one key. Any other key gets 0.

    It bisects the keys' sorted hashes and then compares the text. A hash table would need an
    initializer in every loader, and could not be replaced under a traced function.
    """

    NAMES = ("key_bytes", "key_lengths")

    def __init__(self) -> None:
        super().__init__()
        self._texts = tf.Variable([""], trainable=False, shape=[None], name="texts")
        self._hashes, self._groups = (
            tf.Variable([0], trainable=False, shape=[None], dtype=tf.int64, name=name)
            for name in ("hashes", "groups")
        )

    def __len__(self) -> int:
        return int(tf.size(self._texts)) - 1

    def read(self) -> dict[str, np.ndarray]:
        return _to_arrays(self._texts[1:])

    def assign(self, arrays: dict[str, np.ndarray]) -> None:
        lengths = arrays["key_lengths"].astype(np.int64)
        texts = tf.strings.substr(
            arrays["key_bytes"].tobytes(), np.cumsum(lengths) - lengths, lengths
        )
        hashes = _hash(texts).numpy()
        order = np.argsort(hashes)
        if (same := np.flatnonzero(np.diff(hashes[order]) == 0)).size:
            pair = tf.gather(texts, order[same[0] : same[0] + 2]).numpy().tolist()
            raise ValueError(f"the keys {pair} have the same 63-bit hash: rename one of them")
        self._texts.assign(tf.concat([[""], texts], 0))
        # The last entry, for group 0, is where larger hashes end up.
        self._hashes.assign(np.append(hashes[order], tf.int64.max))
        self._groups.assign(np.append(order + 1, 0))

    def groups(self, parts: Sequence[Keys]) -> tf.Tensor:
        """Returns the int64 group of each row, as a vector."""
        texts = _to_text([tf.reshape(part.values, [-1]) for part in parts])
        hashes, groups, known = map(tf.convert_to_tensor, (self._hashes, self._groups, self._texts))
        places = tf.searchsorted(hashes, _hash(texts))
        groups = tf.gather(groups, tf.minimum(places, tf.size(groups) - 1))
        is_known = tf.equal(tf.gather(known, groups), texts)
        for part in parts:
            if part.missing is not None:
                is_known &= ~tf.reshape(part.missing, [-1])
        return tf.where(is_known, groups, tf.zeros_like(groups))


def by_row(batch: Batch, names: Sequence[Name]) -> dict[Name, Keys]:
    """Returns keys as `Groups` takes them: by names that are text, and not of the shape [n, 1]."""

    def flat(part: tf.Tensor | None) -> tf.Tensor | None:
        return (
            tf.squeeze(part, 1) if isinstance(part, tf.Tensor) and part.shape[1:] == [1] else part
        )

    return {str(name): Keys(*map(flat, batch.keys[name])) for name in names}


def from_results(keys: Mapping[str, KeyResult]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns what `KeyIndex.assign` takes, and which of the groups are in it."""
    has_key = ~np.any([part.missing for part in keys.values()], axis=0)
    if not has_key.any():
        raise ValueError(f"data holds no values to adapt to: no row has the key {list(keys)}")
    parts = [tf.convert_to_tensor(part.values[has_key]) for part in keys.values()]
    return _to_arrays(_to_text(parts)), has_key


def _to_text(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Joins the parts of keys. All but the last say their length, so no two keys read alike."""
    texts = list(map(_as_string, parts))
    lengths = [tf.strings.as_string(tf.strings.length(text)) for text in texts[:-1]]
    return tf.strings.join([*lengths, *texts], ":") if lengths else texts[0]


def _as_string(keys: tf.Tensor) -> tf.Tensor:
    if keys.dtype == tf.string:
        return keys
    return tf.strings.as_string(keys if keys.dtype == tf.uint64 else tf.cast(keys, tf.int64))


def _to_arrays(texts: tf.Tensor) -> dict[str, np.ndarray]:
    """Any weights file can hold these dtypes."""
    return {
        "key_bytes": np.frombuffer(tf.strings.reduce_join(texts).numpy(), np.uint8),
        "key_lengths": tf.strings.length(texts).numpy(),
    }


def _hash(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_strong(texts, tf.int64.max, key=[1, 2])
