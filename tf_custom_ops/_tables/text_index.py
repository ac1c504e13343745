"""Finds strings in a fixed list with stock ops. They are numbered from 1, and any other gets 0.

A search bisects the sorted hashes and then compares the text. A hash table would need an
initializer in every loader, and could not be replaced under a traced function.
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

PARTS = ("texts", "hashes", "groups")  # The tensors that `find` needs.


def make(texts: tf.Tensor) -> dict[str, np.ndarray | tf.Tensor]:
    """Returns the index of these strings, as the tensors that `find` takes."""
    hashes = _hash(texts).numpy()
    order = np.argsort(hashes)
    if (same := np.flatnonzero(np.diff(hashes[order]) == 0)).size:
        pair = tf.gather(texts, order[same[0] : same[0] + 2]).numpy().tolist()
        raise ValueError(f"the keys {pair} have the same 63-bit hash: rename one of them")
    return {
        "texts": tf.concat([[""], texts], 0),
        # A search for a hash above all others ends at the last entry, which gives the number 0.
        "hashes": np.append(hashes[order], tf.int64.max),
        "groups": np.append(order + 1, 0),
    }


def find(tensors: Mapping[str, tf.Tensor], texts: tf.Tensor) -> tf.Tensor:
    """Returns the int64 number of each string."""
    known, hashes, groups = (tensors[name] for name in PARTS)
    places = tf.searchsorted(hashes, _hash(texts))
    found = tf.gather(groups, tf.minimum(places, tf.size(groups) - 1))
    return tf.where(tf.equal(tf.gather(known, found), texts), found, tf.zeros_like(found))


def _hash(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_strong(texts, tf.int64.max, key=[1, 2])
