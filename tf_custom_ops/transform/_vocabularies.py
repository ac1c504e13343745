"""Transform's vocabularies: their arguments, their files' names, and looking tokens up."""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _files, _lookups, _tracing, _values
from tf_custom_ops.transform._ranking import Ranking
from tf_custom_ops.transform._tracing import describe, scope

Tokens: TypeAlias = Sequence[str | bytes] | tf.Tensor
LookupFn = Callable[[AnyTensor, tf.Tensor], tuple[AnyTensor, tf.Tensor]]


def vocabulary(
    x: AnyTensor,
    *,
    top_k: int | None = None,
    frequency_threshold: float | None = None,
    vocab_filename: str | None = None,
    store_frequency: bool = False,
    reserved_tokens: Tokens | None = None,
    weights: tf.Tensor | None = None,
    labels: AnyTensor | None = None,
    use_adjusted_mutual_info: bool = False,
    min_diff_from_avg: float | None = None,
    coverage_top_k: int | None = None,
    coverage_frequency_threshold: float | None = None,
    key_fn: Callable[[bytes], Hashable] | None = None,
    fingerprint_shuffle: bool = False,
    file_format: str = "text",
    name: str | None = None,
) -> tf.Tensor:
    """Returns the path of a file of the distinct strings or integers, the most frequent first.

    Of equal ones, the last as text comes first. A text file leaves out the empty string and those
    with a line break.

    Args:
      top_k: The most entries to keep.
      frequency_threshold: The least score to keep.
      vocab_filename: What `TFTransformOutput` finds the file by.
      store_frequency: Whether an entry is "score token".
      reserved_tokens: Entries that come first, in any case.
      weights: One for each value, or for each row if there are labels. A score is their sum.
        NaN counts as 0.
      labels: An integer for each row, or a sparse list. A score is then the mutual information.
      use_adjusted_mutual_info: Whether to subtract the information that chance would give.
      min_diff_from_avg: A token's count with a label is ignored if it is nearer than this to what
        chance would give. None lets it grow with the data, from 2 to 25.
      coverage_top_k: Also keeps this many of the tokens that share a result of `key_fn`.
      coverage_frequency_threshold: The least score of those.
      fingerprint_shuffle: Whether to order the entries by their SHA-1 instead.
      file_format: "text" or "tfrecord_gzip".
    """
    with scope(name, "vocabulary"):
        x = _values.tokens(x)
        if bool(key_fn) != bool(coverage_top_k or coverage_frequency_threshold):
            raise ValueError(
                f"{describe('key_fn', x)} goes with coverage_top_k or coverage_frequency_threshold"
                f", got {key_fn!r}, {coverage_top_k!r} and {coverage_frequency_threshold!r}"
            )
        ranking = Ranking(
            checked_top_k(x, top_k, "top_k"),
            file_format,
            store_frequency,
            checked_reserved(x, reserved_tokens, file_format),
            _threshold(x, frequency_threshold, "frequency_threshold", labels),
            checked_top_k(x, coverage_top_k, "coverage_top_k"),
            _threshold(x, coverage_frequency_threshold, "coverage_frequency_threshold", labels),
            key_fn,
            fingerprint_shuffle,
            use_adjusted_mutual_info,
            min_diff_from_avg,
        )
        prefix = "vocab_frequency_" if store_frequency else "vocab_"
        return learn(x, ranking, weights, labels, vocab_filename, prefix)


def compute_and_apply_vocabulary(
    x: AnyTensor,
    *,
    default_value: int = -1,
    top_k: int | None = None,
    frequency_threshold: float | None = None,
    num_oov_buckets: int = 0,
    vocab_filename: str | None = None,
    weights: tf.Tensor | None = None,
    labels: AnyTensor | None = None,
    use_adjusted_mutual_info: bool = False,
    min_diff_from_avg: float = 0.0,
    coverage_top_k: int | None = None,
    coverage_frequency_threshold: float | None = None,
    key_fn: Callable[[bytes], Hashable] | None = None,
    fingerprint_shuffle: bool = False,
    file_format: str = "text",
    store_frequency: bool = False,
    reserved_tokens: Tokens | None = None,
    name: str | None = None,
) -> AnyTensor:
    """`vocabulary` and `apply_vocabulary` in one. With counts in text, " " is "__SPACE__"."""
    with scope(name, "compute_and_apply_vocabulary"):
        x = without_spaces(x, store_frequency, file_format)
        path = vocabulary(
            x,
            top_k=top_k,
            frequency_threshold=frequency_threshold,
            vocab_filename=vocab_filename,
            store_frequency=store_frequency,
            reserved_tokens=reserved_tokens,
            weights=weights,
            labels=labels,
            use_adjusted_mutual_info=use_adjusted_mutual_info,
            min_diff_from_avg=min_diff_from_avg,
            coverage_top_k=coverage_top_k,
            coverage_frequency_threshold=coverage_frequency_threshold,
            key_fn=key_fn,
            fingerprint_shuffle=fingerprint_shuffle,
            file_format=file_format,
        )
        return look_up(x, path, default_value, num_oov_buckets, file_format, store_frequency)


def apply_vocabulary(
    x: AnyTensor,
    deferred_vocab_filename_tensor: tf.Tensor | str,
    *,
    default_value: int = -1,
    num_oov_buckets: int = 0,
    lookup_fn: LookupFn | None = None,
    file_format: str = "text",
    name: str | None = None,
) -> AnyTensor:
    """Returns each token's int64 place in a file, which `vocabulary` or anyone else has written.

    Any other token gets `default_value`, or is hashed to one of `num_oov_buckets` further ids.
    `lookup_fn(x, path)` may do all this instead, and returns the ids and the size of its table.
    """
    with scope(name, "apply_vocab"):
        x, path = _values.tokens(x), _as_path(x, deferred_vocab_filename_tensor)
        _files.check_format(file_format)
        if lookup_fn is None:
            tracing = _tracing.current()
            if tracing and isinstance(path, tf.Tensor) and path.ref() in tracing.files_with_counts:
                raise ValueError(
                    f"{describe('the file', x)} has store_frequency=True, so no token would match: "
                    "use compute_and_apply_vocabulary, or a lookup_fn"
                )
            return look_up(x, path, default_value, num_oov_buckets, file_format, False)
        with _readable(path, x.dtype, file_format) as readable:
            ids, size = lookup_fn(x, readable)
            ids = _tables.with_stored_values(ids, tf.identity(_values.stored(ids)))
            size = tf.cast(tf.identity(size), tf.int64)
        _note_range(_values.stored(ids), size, default_value, num_oov_buckets)
        return ids


def learn(
    x: AnyTensor,
    ranking: Ranking,
    weights: AnyTensor | None,
    labels: AnyTensor | None,
    key: str | None,
    prefix: str,
) -> tf.Tensor:
    filename = _files.safe_name(prefix + tf.get_current_name_scope() if key is None else key)
    key = filename if key is None else key
    if ranking.file_format == "tfrecord_gzip":
        filename += _files.RECORDS_SUFFIX
    reply, tracing = ranking.ask(x, weights, labels), _tracing.required("vocabulary")
    tracing.vocabulary_sizes[key] = reply.tensor("size", tf.int64)
    if "/" in key:  # Transform lists it by its last part, which may be another one's whole name.
        tracing.asset_names.setdefault(os.path.basename(key), filename)
    else:
        tracing.asset_names[key] = filename
    path = reply.file(filename)
    if ranking.store_frequency:
        tracing.files_with_counts.add(path.ref())
    return path


def look_up(
    x: AnyTensor,
    path: tf.Tensor | str,
    default_value: int,
    num_oov_buckets: int,
    file_format: str,
    has_counts: bool,
) -> AnyTensor:
    tokens = _values.stored(x)
    tokens = tokens if tokens.dtype == tf.string else tf.cast(tokens, tf.int64)
    tracing = _tracing.current()
    if _is_unknown(path):
        size = tf.cast(tf.strings.length(path), tf.int64)
        ids = tf.zeros_like(tokens, tf.int64) + size
    elif tf.is_symbolic_tensor(path):
        ids, size = _lookups.in_computed_file(tokens, path, file_format, has_counts)
    else:
        tables = {} if tracing is None else tracing.resources.tables
        key = (path if isinstance(path, str) else path.ref(), tokens.dtype, file_format, has_counts)
        if key not in tables:
            tables[key] = _lookups.of_file(path, *key[1:])
        ids = tables[key].lookup(tokens)
        with tf.init_scope():
            size = tables[key].size()
            size = int(size) if tf.executing_eagerly() else size
    if num_oov_buckets > 0:
        others = tf.convert_to_tensor(size, tf.int64)
        if num_oov_buckets > 1:
            others += tf.strings.to_hash_bucket_fast(_values.as_text(tokens), num_oov_buckets)
        size += num_oov_buckets
    else:
        others = tf.cast(default_value, tf.int64)
    ids = tf.where(tf.equal(ids, _lookups.ABSENT), others, ids)
    ids.set_shape(tokens.shape)
    _note_range(ids, size, default_value, num_oov_buckets)
    return _tables.with_stored_values(x, ids)


def without_spaces(x: AnyTensor, store_frequency: bool, file_format: str) -> AnyTensor:
    """In a text file, a space parts the count from the token."""
    x = _values.tokens(x)
    if not (store_frequency and file_format == "text" and x.dtype == tf.string):
        return x
    spelled_out = tf.strings.regex_replace(_values.stored(x), " ", "__SPACE__")
    return _tables.with_stored_values(x, spelled_out)


def checked_top_k(x: AnyTensor, top_k: int | None, argument: str) -> int | None:
    if top_k is not None and int(top_k) < 1:
        raise ValueError(f"{describe(argument, x)} must be at least 1, got {top_k!r}")
    return None if top_k is None else int(top_k)


def checked_reserved(x: AnyTensor, tokens: Tokens | None, file_format: str) -> tuple[bytes, ...]:
    _files.check_format(file_format)
    described = describe("reserved_tokens", x)
    if tokens is None:
        return ()
    known = tf.get_static_value(tokens) if tf.is_tensor(tokens) else tokens
    if known is None or np.ndim(known) != 1 or not all(isinstance(t, str | bytes) for t in known):
        raise TypeError(f"{described} must be a list or a constant of strings, got {tokens!r}")
    reserved = tuple(map(tf.compat.as_bytes, known))
    if len(set(reserved)) < len(reserved):
        raise ValueError(f"{described} must be distinct, got {reserved}")
    for token in reserved if file_format == "text" else ():
        if token.splitlines() != [token]:
            raise ValueError(f"{described} must each fill one line of a text file, got {token!r}")
    return reserved


def _threshold(
    x: AnyTensor, threshold: float | None, argument: str, labels: AnyTensor | None
) -> float | None:
    if threshold is not None and not float(threshold) >= 0:
        raise ValueError(f"{describe(argument, x)} must be at least 0, got {threshold!r}")
    return None if threshold is None or (labels is None and not threshold) else float(threshold)


def _as_path(x: AnyTensor, path: object) -> tf.Tensor | str:
    if isinstance(path, tf.saved_model.Asset):
        return path.asset_path
    if tf.is_symbolic_tensor(path) and (known := tf.get_static_value(path)) is not None:
        path = np.asarray(known, object).item()
    if isinstance(path, str | bytes | os.PathLike) and path:
        return os.fsdecode(path)
    if not tf.is_tensor(path):
        argument = describe("deferred_vocab_filename_tensor", x)
        raise ValueError(f"{argument} must be the path of a file, got {path!r}")
    return path


def _is_unknown(path: tf.Tensor | str) -> bool:
    tracing = _tracing.current()
    return tracing is not None and tf.is_symbolic_tensor(path) and bool(tracing.trace.needs(path))


@contextlib.contextmanager
def _readable(
    path: tf.Tensor | str, dtype: tf.DType, file_format: str
) -> Iterator[tf.Tensor | str]:
    """A `lookup_fn` may fill its table at once, so an unknown file gets a substitute."""
    if not _is_unknown(path):
        yield path
        return
    tracing = _tracing.required("apply_vocabulary")
    with tf.init_scope():
        # It reads as a token, and as a count and a token.
        content = _files.encode(tf.constant(["1 1"]), file_format)
    substitute = tracing.resources.file(f"substitute.{file_format}", content)
    lasting, tracing.objects = tracing.objects, dict(tracing.objects)  # New ones may hold it.
    with tracing.trace.depending_on(path):
        yield substitute.asset_path
    tracing.objects = lasting


def _note_range(
    ids: tf.Tensor, size: tf.Tensor | int, default_value: int, num_oov_buckets: int
) -> None:
    if ids.dtype != tf.int64:
        return
    default = 0 if num_oov_buckets > 0 else default_value
    if tf.is_tensor(size) or tf.is_tensor(default):
        size, default = tf.cast(size, tf.int64), tf.cast(default, tf.int64)
        _tracing.note_range(ids, tf.minimum(default, 0), tf.maximum(size - 1, default))
    else:
        _tracing.note_range(ids, min(default, 0), max(size - 1, default))
