"""Transform's functions of tokens and documents. A document is a row of a sparse matrix."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._groups import Count, Plan, Results
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _analyzers, _sparse, _tracing, _values
from tf_custom_ops.transform._combiners import Tallies
from tf_custom_ops.transform._tracing import Question, describe, scope


def hash_strings(
    strings: AnyTensor, hash_buckets: int, key: Sequence[int] | None = None, name: str | None = None
) -> AnyTensor:
    """Returns an int64 bucket for each string. A `key` of two integers selects the strong hash."""
    with scope(name, "hash_strings"):
        if not isinstance(strings, AnyTensor) or strings.dtype != tf.string:
            found = getattr(strings, "dtype", strings)
            raise TypeError(f"{describe('strings', strings)} must hold strings, got {found!r:.80}")
        values = _values.stored(strings)
        if key is None:
            buckets = tf.strings.to_hash_bucket_fast(values, hash_buckets)
        else:
            buckets = tf.strings.to_hash_bucket_strong(values, hash_buckets, key)
        return _tables.with_stored_values(strings, buckets)


def ngrams(
    tokens: tf.SparseTensor, ngram_range: tuple[int, int], separator: str, name: str | None = None
) -> tf.SparseTensor:
    """Returns each row's runs of the lengths in the inclusive range, by start and then length."""
    with scope(name, "ngrams"):
        tokens, (shortest, longest) = _values.sparse_matrix(tokens, "tokens"), ngram_range
        if not 1 <= shortest <= longest:
            raise ValueError(
                f"{describe('ngram_range', tokens)} must ascend from at least 1, got {ngram_range}"
            )
        rows, count = tokens.indices[:, 0], tf.size(tokens.values)
        later_rows = tf.pad(rows, [[0, longest]], constant_values=-1)
        later_words = tf.concat([tokens.values, tf.fill([longest], "")], 0)
        words = [later_words[step : step + count] for step in range(longest)]
        lengths = range(shortest, longest + 1)
        runs = tf.stack([tf.strings.join(words[:length], separator) for length in lengths], 1)
        fits = tf.stack([tf.equal(later_rows[n - 1 : n - 1 + count], rows) for n in lengths], 1)
        kept = tf.where(fits)
        return _sparse.from_rows(
            tf.gather(rows, kept[:, 0]), tf.gather_nd(runs, kept), tokens.dense_shape[0]
        )


def bag_of_words(
    tokens: tf.SparseTensor, ngram_range: tuple[int, int], separator: str, name: str | None = None
) -> tf.SparseTensor:
    """Returns the `ngrams` of each row without repeats."""
    with scope(name, "bag_of_words"):
        return _sparse.deduplicate_tensor_per_row(ngrams(tokens, ngram_range, separator))


def word_count(tokens: tf.SparseTensor | tf.RaggedTensor, name: str | None = None) -> tf.Tensor:
    """Returns the number of tokens in each row."""
    with scope(name, "word_count"):
        if isinstance(tokens, tf.RaggedTensor):
            return tokens.row_lengths()
        if not isinstance(tokens, tf.SparseTensor):
            raise ValueError(
                f"{describe('tokens', tokens)} must be sparse or ragged, got {_values.kind(tokens)}"
            )
        rows = tokens.indices[:, 0]
        return tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, tokens.dense_shape[0])


def tfidf(
    x: tf.SparseTensor, vocab_size: int, smooth: bool = True, name: str | None = None
) -> tuple[tf.SparseTensor, tf.SparseTensor]:
    """Returns each row's distinct ids, modulo `vocab_size` and ascending, and their weights.

    A weight is the id's share of the row, times 1 + log(rows / rows with the id). `smooth` adds 1
    to both counts of rows.
    """
    with scope(name, "tfidf"):
        rows, ids, counts = _distinct_ids(x, vocab_size)
        shares = tf.cast(counts / tf.gather(word_count(x), rows), tf.float32)
        weights = shares * _inverse_frequency(x, _rows_with(ids, ids), smooth, add_baseline=True)
        result = _sparse.from_rows(rows, ids, x.dense_shape[0])
        return result, result.with_values(weights)


def document_frequency(
    x: tf.SparseTensor, vocab_size: int, name: str | None = None
) -> tf.SparseTensor:
    """Returns, for each id modulo `vocab_size`, the number of rows that hold it."""
    with scope(name, "df"):
        _, ids, _ = _distinct_ids(x, vocab_size)
        return x.with_values(_rows_with(_wrapped(x, vocab_size), ids))


def idf(
    x: tf.SparseTensor,
    vocab_size: int,
    smooth: bool = True,
    add_baseline: bool = True,
    name: str | None = None,
) -> tf.SparseTensor:
    """Returns log(rows / rows with the id) for each id, plus 1 with `add_baseline`."""
    with scope(name, "idf"):
        frequency = document_frequency(x, vocab_size).values
        return x.with_values(_inverse_frequency(x, frequency, smooth, add_baseline))


def _wrapped(x: tf.SparseTensor, vocab_size: int) -> tf.Tensor:
    if not _values.sparse_matrix(x).dtype.is_integer:
        raise TypeError(f"{describe('x', x)} must hold integer ids, got {x.dtype.name}")
    if not tf.is_tensor(vocab_size) and vocab_size < 1:
        raise ValueError(f"{describe('vocab_size', x)} must be at least 1, got {vocab_size}")
    return tf.cast(x.values, tf.int64) % tf.cast(vocab_size, tf.int64)


def _distinct_ids(x: tf.SparseTensor, vocab_size: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the rows, the ids and the counts of the distinct pairs, in ascending order."""
    ids, size = _wrapped(x, vocab_size), tf.cast(vocab_size, tf.int64)
    pairs, _, counts = tf.unique_with_counts(x.indices[:, 0] * size + ids, tf.int64)
    rows, ids = pairs // size, pairs % size
    shape = tf.stack([x.dense_shape[0], size])
    ordered = tf.sparse.reorder(tf.SparseTensor(tf.stack([rows, ids], 1), counts, shape))
    return ordered.indices[:, 0], ordered.indices[:, 1], ordered.values


def _rows_with(ids: tf.Tensor, distinct_in_rows: tf.Tensor) -> tf.Tensor:
    def conclude(results: dict[str, Results]) -> Arrays:
        keys, statistics = results["ids"]
        return {
            "ids": np.append(np.asarray(keys["x"].values), tf.int64.max),
            "counts": np.append(statistics["count"].values, 0),
        }

    start = functools.partial(Tallies, {"ids": Plan("x", {"count": Count()})})
    reply = _tracing.ask(Question({"x": distinct_in_rows}, start, conclude))
    known, counts = (reply.tensor(part, tf.int64, [None]) for part in ("ids", "counts"))
    places = tf.searchsorted(known, ids)
    return tf.gather(counts, places) * tf.cast(tf.equal(tf.gather(known, places), ids), tf.int64)


def _inverse_frequency(
    x: tf.SparseTensor, rows_with_id: tf.Tensor, smooth: bool, add_baseline: bool
) -> tf.Tensor:
    rows, extra = tf.cast(_analyzers.sum(x.dense_shape[:1]), tf.float32), float(bool(smooth))
    ratio = (rows + extra) / (tf.cast(rows_with_id, tf.float32) + extra)
    return tf.math.log(ratio) + float(bool(add_baseline))
