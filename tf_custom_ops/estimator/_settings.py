"""The settings of a feature column that decide what its features mean to the trees."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

# The two generations of feature columns share no base class.
Column: TypeAlias = Any

BOUNDARIES = "boundaries"
CATEGORIES = "number of categories"
DEFAULT_ID = "default_value"
HASH_BUCKETS = "number of hash buckets"
VOCABULARY = "vocabulary"
VOCABULARY_SIZE = "vocabulary size"


class Setting(NamedTuple):
    name: str
    value: object


def by_scope(columns: Sequence[Column]) -> dict[str, Column]:
    """Returns sorted columns by the name that TensorFlow gives to the scope of their ops."""
    unique_name = tf.Graph().unique_name
    return {unique_name(re.sub(r"[^A-Za-z0-9_.-]", "_", x.name)): x for x in columns}


def parts(column: Column) -> Iterator[Column]:
    """Yields the column and those that it is made from."""
    yield column
    inner = [getattr(column, name, None) for name in ("categorical_column", "source_column")]
    for part in [*inner, *getattr(column, "keys", ())]:
        if part is not None and not isinstance(part, str):
            yield from parts(part)


def held_by_ops(column: Column) -> Iterator[Setting]:
    """Yields the settings that can be read from the column's ops in any training graph."""
    if categories := getattr(column, "categorical_column", None):
        yield Setting(CATEGORIES, categories._num_buckets)
    for part in parts(column):
        if hasattr(part, "boundaries"):
            yield Setting(BOUNDARIES, plain(np.array(part.boundaries, np.float32)))
        if hasattr(part, "vocabulary_list"):
            words = np.array(part.vocabulary_list, object if part.dtype == tf.string else np.int64)
            yield Setting(VOCABULARY, plain(words))
        if hasattr(part, "vocabulary_file"):
            yield Setting(VOCABULARY_SIZE, part.vocabulary_size)
        if hasattr(part, "num_oov_buckets"):
            yield Setting(DEFAULT_ID, part.default_value)
        for size in ("hash_bucket_size", "num_oov_buckets"):
            if getattr(part, size, 0):
                yield Setting(HASH_BUCKETS, getattr(part, size))


def not_held_by_ops(column: Column) -> Iterator[Setting]:
    """Yields the other settings. Folders store them, so their names and values must not change.

    The value is None for the words of a file that is gone.
    """
    yield Setting("name", column.name)
    for part in parts(column):
        if hasattr(part, "shape"):
            yield Setting("number of values", int(np.prod(part.shape)))
        if hasattr(part, "num_oov_buckets"):
            yield Setting("num_oov_buckets", int(part.num_oov_buckets))
        if hasattr(part, "vocabulary_file") and not getattr(part, "file_format", None):
            yield Setting("vocabulary file's SHA-256", _digest_of_words(part))


def _digest_of_words(column: Column) -> str | None:
    if not tf.io.gfile.exists(column.vocabulary_file):
        return None
    with tf.io.gfile.GFile(column.vocabulary_file, "rb") as file:
        lines = file.read().splitlines()[: column.vocabulary_size]
    return hashlib.sha256(b"\n".join(lines)).hexdigest()


def plain(array: np.ndarray) -> object:
    """Returns Python values that can be compared and printed. NaN becomes None."""
    values = [
        x.decode(errors="surrogateescape") if isinstance(x, bytes) else x
        for x in array.reshape(-1).tolist()
    ]
    return [x if x == x else None for x in values] if array.ndim else values[0]
