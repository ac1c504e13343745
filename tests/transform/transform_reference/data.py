"""Rows with missing values, ties and awkward text. The test rows add unseen values and keys."""

import functools
import random

import tensorflow as tf

NAN, INF = float("nan"), float("inf")
_ragged = functools.partial(tf.io.RaggedFeature, row_splits_dtype=tf.int64)

FEATURE_SPEC = {
    "x": tf.io.FixedLenFeature([], tf.float32),
    "gappy": tf.io.FixedLenFeature([], tf.float32),
    "wild": tf.io.FixedLenFeature([], tf.float32),
    "same": tf.io.FixedLenFeature([], tf.float32),
    "n": tf.io.FixedLenFeature([], tf.int64),
    "weight": tf.io.FixedLenFeature([], tf.float32),
    "label": tf.io.FixedLenFeature([], tf.int64),
    "vector": tf.io.FixedLenFeature([3], tf.float32),
    "grid": tf.io.FixedLenFeature([2, 2], tf.int64),
    "key": tf.io.FixedLenFeature([], tf.string),
    "word": tf.io.FixedLenFeature([], tf.string),
    "awkward": tf.io.FixedLenFeature([], tf.string),
    "text": tf.io.FixedLenFeature([], tf.string),
    "list": tf.io.VarLenFeature(tf.float32),
    "list_keys": tf.io.VarLenFeature(tf.string),
    "labels": tf.io.VarLenFeature(tf.int64),
    "sparse": tf.io.SparseFeature("index", "value", tf.float32, 6),
    "sparse_ints": tf.io.SparseFeature(["i", "j"], "ints", tf.int64, [2, 3]),
    "ragged": _ragged(tf.float32, "ragged_values"),
    "ragged_keys": _ragged(tf.string, "ragged_key_values"),
    "nested": _ragged(
        tf.int64, "nested_values", [tf.io.RaggedFeature.RowLengths("nested_lengths")]
    ),
}

_WORDS = ["the", "a", "cat", "dog", "Dog", "sat", "ran", "été", "猫", "10", "9"]
_AWKWARD = ["", " ", "two words", "line\nbreak", "return\r", "tab\t", "a,b", "plain"]


def _rows(seed, count, spread, keys, words):
    rng = random.Random(seed)

    def number():
        return rng.randint(-4 * spread, 12 * spread) / 4

    def word():
        return words[int(len(words) * rng.random() ** 2)]

    def row():
        length, lengths = rng.randint(0, 3), [rng.randint(0, 2) for _ in range(rng.randint(0, 2))]
        index = sorted(rng.sample(range(5), rng.randint(0, 3)))  # 5 never occurs.
        indices = sorted(rng.sample(range(5), rng.randint(0, 2)))
        own_word = word()
        return {
            "x": number(),
            "gappy": NAN if rng.random() < 0.25 else number(),
            "wild": rng.choice([NAN, INF, -INF, *(number() for _ in range(9))]),
            "same": 3.0 if spread == 1 else number(),
            "n": rng.randint(-3 * spread, 11 * spread),
            "weight": rng.choice([0.0, 0.5, 1.0, 2.0, 4.0]),
            "label": int(own_word in words[:2] or rng.random() < 0.2),
            "vector": [number(), 2.0, number() * 3],
            "grid": [[rng.randint(0, 9 * spread) for _ in range(2)] for _ in range(2)],
            "key": keys[int(len(keys) * rng.random() ** 3)],
            "word": own_word,
            "awkward": rng.choice(_AWKWARD),
            "text": " ".join(word() for _ in range(rng.randint(0, 6))),
            "list": [number() for _ in range(length)],
            "list_keys": [rng.choice(keys) for _ in range(length)],
            "labels": sorted(rng.sample(range(3), rng.randint(1, 2))),
            "index": index,
            "value": [number() for _ in index],
            "i": [index // 3 for index in indices],
            "j": [index % 3 for index in indices],
            "ints": [rng.randint(-5, 5) for _ in indices],
            "ragged_values": [number() for _ in range(length)],
            "ragged_key_values": [rng.choice(keys) for _ in range(length)],
            "nested_lengths": lengths,
            "nested_values": [rng.randint(0, 12 * spread) for _ in range(sum(lengths))],
        }

    return [row() for _ in range(count)]


TRAINING_ROWS = _rows(1, 120, 1, ["b", "a", "c", "dd", "e"], _WORDS)
TEST_ROWS = TRAINING_ROWS[:12] + _rows(2, 12, 2, ["new", "a", "e"], ["unseen", *_WORDS])
