"""Transform's vocabularies: counts and ranks tokens, writes their files, and looks them up."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._groups import Count, Plan, Results, Sum
from tf_custom_ops._tables import AnyTensor, casting
from tf_custom_ops.transform import _assets, _information, _reductions, _tracing, _values
from tf_custom_ops.transform._tracing import Outputs, describe, scope

Tokens: TypeAlias = Sequence[str | bytes] | tf.Tensor
LookupFn: TypeAlias = Callable[[AnyTensor, tf.Tensor], tuple[AnyTensor, tf.Tensor]]

_NO_LABEL = -1


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `vocabulary` that decide what its file holds."""

    top_k: int | None
    file_format: str
    store_frequency: bool
    reserved: tuple[bytes, ...]
    threshold: float | None = None
    coverage_top_k: int | None = None
    coverage_threshold: float | None = None
    key_fn: Callable[[bytes], Hashable] | None = dataclasses.field(default=None, repr=False)
    fingerprint_shuffle: bool = False
    is_adjusted: bool = False
    min_diff_from_avg: float | None = None
    has_float_counts: bool = False

    def analyze(self, x: AnyTensor, weights: AnyTensor | None, labels: AnyTensor | None) -> Outputs:
        """Adds the analyzer, whose outputs are "file" and "size"."""
        inputs = {"x": _values.flat(x)}
        if weights is not None:
            weights = _values.flat(_values.as_numbers(weights, "weights"))
        if labels is not None:
            inputs, plans = _count_by_label(x, weights, labels)
        elif weights is not None:
            inputs["weights"] = weights
            plans = {"tokens": Plan("x", {"weight": Sum("weights")})}
        else:
            plans = {"tokens": Plan("x", {"weight": Count()})}
        return _reductions.group_by(inputs, plans, self._extract, self)

    def _extract(self, results: dict[str, Results]) -> Arrays:
        tokens = results["tokens"].keys["x"]
        texts, order = _reductions.sort_as_text(tokens)
        scores = _scores(results, self)[order]
        is_writable = np.ones(len(order), bool)
        if tokens.is_text and self.file_format == "text":
            is_writable = tf.strings.length(texts).numpy() > 0
            is_writable &= ~_reductions.has_line_break(texts)
        if "pairs" in results:
            weights = np.where(is_writable, _weights(results["tokens"])[order], 0)
            _refuse_repeats(texts, weights, _weights(results["rows"])[0])
        # By descending score, and then by descending text.
        ranked = np.argsort(scores, kind="stable")[::-1]
        ranked = ranked[is_writable[ranked]]
        chosen = self._choose(texts, scores, ranked)
        entries, counts = tf.gather(texts, chosen), scores[chosen]
        size = max(len(chosen), 1) + len(self.reserved)  # As Transform counts, even with repeats.
        if self.has_float_counts:
            counts = counts.astype(np.float64)
        is_empty = not len(chosen) and (self.top_k is not None or not self.reserved)
        if is_empty:
            entries = tf.constant([_reductions.DUMMY_TOKEN if tokens.is_text else "-1"])
            counts = np.ones(1, int)
        return {"file": self._file(entries, counts), "size": np.array(size)}

    def _choose(self, texts: tf.Tensor, scores: np.ndarray, ranked: np.ndarray) -> np.ndarray:
        """Returns the part of `ranked` that the thresholds, `top_k` and the coverage keep."""

        def at_least(threshold: float | None) -> np.ndarray:
            return ranked if threshold is None else ranked[scores[ranked] >= threshold]

        chosen = at_least(self.threshold)[: self.top_k]
        if self.key_fn is None:
            return chosen
        covered = at_least(self.coverage_threshold)
        if self.coverage_top_k is not None:
            ranks = _ranks_by_key(self.key_fn, tf.gather(texts, covered))
            covered = covered[ranks < self.coverage_top_k]
        is_chosen = np.zeros(len(scores), bool)
        is_chosen[chosen] = is_chosen[covered] = True
        return ranked[is_chosen[ranked]]

    def _file(self, entries: tf.Tensor, counts: np.ndarray) -> np.ndarray:
        reserved = tf.constant(self.reserved, tf.string)
        order = np.arange(len(counts))
        if self.fingerprint_shuffle:
            order = _reductions.fingerprint_order(entries)
        if self.reserved:
            ids = tf.unique(tf.concat([reserved, entries], 0)).idx.numpy()[len(reserved) :]
            order = order[ids[order] >= len(reserved)]
        if self.store_frequency:
            entries = tf.strings.join([_reductions.format_numbers(counts), entries], " ")
            reserved = "-1 " + reserved
        return _assets.encode(tf.concat([reserved, tf.gather(entries, order)], 0), self.file_format)


def _ranks_by_key(key_fn: Callable[[bytes], Hashable], tokens: tf.Tensor) -> np.ndarray:
    """Returns for each token how many earlier ones have the same key."""
    firsts: dict[Hashable, int] = {}
    keys = map(key_fn, tokens.numpy().tolist())
    groups = np.fromiter(map(firsts.setdefault, keys, range(len(tokens))), np.int64)
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _count_by_label(
    x: AnyTensor, weights: tf.Tensor | None, labels: AnyTensor
) -> tuple[dict[str, tf.Tensor], dict[str, Plan]]:
    """Returns the inputs and the group-bys for mutual information.

    Each row has one weight, and one label or a sparse list of labels.
    """
    labels = _values.as_tensor(labels)
    if not labels.dtype.is_integer:
        raise ValueError(f"{describe('labels', labels)} must be integers, got {labels.dtype.name}")
    labels = tf.sparse.reorder(labels) if isinstance(labels, tf.SparseTensor) else labels
    flat_labels = tf.cast(_values.flat(labels), tf.int64)
    if isinstance(labels, tf.Tensor):
        label_rows = row_of_label = tf.range(tf.size(labels, tf.int64))
    else:
        label_rows = tf.range(_values.num_rows(labels))
        row_of_label = _values.broadcast_flat(labels, _values.by_row(labels, label_rows))
    rows = tf.range(_values.num_rows(x))
    weights = tf.ones_like(rows, tf.float64) if weights is None else tf.cast(weights, tf.float64)
    weights = _values.nan_to_zero(weights)

    def weights_at(indices: tf.Tensor) -> tf.Tensor:
        """Clips the indices, so that it is the analyzer that reports unequal lengths."""
        return tf.gather(tf.pad(weights, [[0, 1]]), tf.minimum(indices, tf.size(weights, tf.int64)))

    row_of_token = _values.broadcast_flat(x, _values.by_row(x, rows))
    starts, ends = (
        tf.gather(tf.searchsorted(row_of_label, rows, side, tf.int64), row_of_token)
        for side in ("left", "right")
    )
    labels_of_token = tf.ragged.range(starts, ends)
    token_of_pair = labels_of_token.value_rowids()
    token_weights = weights_at(row_of_token)
    inputs = {
        "rows of x": rows,
        "rows of labels": label_rows,
        "weights": weights,
        "x": _values.flat(x),
        "token weights": token_weights,
        "labels": flat_labels,
        "label weights": weights_at(row_of_label),
        "pair tokens": tf.gather(_values.flat(x), token_of_pair),
        "pair labels": tf.gather(flat_labels, labels_of_token.values),
        "pair weights": tf.gather(token_weights, token_of_pair),
    }
    lengths = {name: Count(name) for name in ("rows of x", "rows of labels")}
    return inputs, {
        "rows": Plan([], {"weight": Count(weights="weights"), **lengths}),
        "tokens": Plan("x", {"weight": Count(weights="token weights")}),
        "labels": Plan("labels", {"weight": Count(weights="label weights")}),
        "pairs": Plan(["pair tokens", "pair labels"], {"weight": Count(weights="pair weights")}),
    }


def _weights(results: Results) -> np.ndarray:
    return np.asarray(results.statistics["weight"].values)


def _scores(results: dict[str, Results], options: Options) -> np.ndarray:
    """Returns each token's count, weight or mutual information, in the order of the group-by."""
    weights = _weights(tokens := results["tokens"])
    if np.any(is_bad := np.isnan(weights)):
        token = casting.as_tensor(tokens.keys["x"])[int(np.argmax(is_bad))].numpy()
        raise ValueError(f"weights must be finite, but the token {token!r} has both infinities")
    if "pairs" not in results:
        return weights
    labels = np.asarray(results["labels"].keys["labels"].values)
    if labels.min(initial=0) < _NO_LABEL:
        raise ValueError(f"labels must be at least 0, or -1 for none, got {labels.min()}")
    label_weights = np.where(labels == _NO_LABEL, 0, _weights(results["labels"]))
    paired = results["pairs"].keys
    known, pair_tokens = map(casting.as_tensor, [tokens.keys["x"], paired["pair tokens"]])
    indices = tf.unique(tf.concat([known, pair_tokens], 0)).idx[len(known) :]
    label_indices = np.searchsorted(labels, np.asarray(paired["pair labels"].values))
    pairs = _information.Pairs(indices.numpy(), label_indices, _weights(results["pairs"]))
    total = float(_weights(results["rows"])[0])
    return _information.mutual_information(
        weights, label_weights, pairs, total, options.is_adjusted, options.min_diff_from_avg
    )


def _refuse_repeats(texts: tf.Tensor, weights: np.ndarray, total: float) -> None:
    if len(weights) and round(weights.max()) > round(total):
        raise ValueError(
            f"the token {texts[int(weights.argmax())].numpy()!r} occurs {weights.max():g} times in "
            f"{total:g} rows, but with labels a row may hold it once: use "
            "deduplicate_tensor_per_row"
        )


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

    Ties are in descending order of their text. A text file leaves out the empty string and tokens
    with a line break.

    Args:
      top_k: The most entries to keep.
      frequency_threshold: The least score to keep. By default, a token's score is its count.
      vocab_filename: The file's name, for `TFTransformOutput.vocabulary_by_name`.
      store_frequency: Whether an entry is "score token".
      reserved_tokens: Entries that come first, whether or not the data has them.
      weights: One for each value, or for each row if there are labels. A score is their sum.
        NaN counts as 0.
      labels: An integer for each row, or a sparse list. A score is then the mutual information.
      use_adjusted_mutual_info: Whether to subtract the information that chance would give.
      min_diff_from_avg: A token's count with a label is ignored if it is nearer than this to what
        chance would give. None lets it grow with the data, from 2 to 25.
      coverage_top_k: Also keeps this many tokens for each key.
      coverage_frequency_threshold: The least score of a token that is kept for its key.
      key_fn: Maps a token, as bytes, to its key.
      fingerprint_shuffle: Whether to order the entries by their SHA-1 instead.
      file_format: "text" or "tfrecord_gzip".
    """
    with scope(name, "vocabulary"):
        x = _values.as_tokens(x)
        if bool(key_fn) != bool(coverage_top_k or coverage_frequency_threshold):
            raise ValueError(
                f"{describe('key_fn', x)} goes with coverage_top_k or coverage_frequency_threshold"
                f", got {key_fn!r}, {coverage_top_k!r} and {coverage_frequency_threshold!r}"
            )
        options = Options(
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
        return add_vocabulary(x, options, weights, labels, vocab_filename, prefix)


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
    """`vocabulary` followed by `apply_vocabulary`, with their arguments. Returns the int64 ids.

    With `store_frequency` and a text file, a space in a token is written as "__SPACE__".
    """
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
    """Returns each token's int64 index in a file, which `vocabulary` or anyone else has written.

    Any other token gets `default_value`, or is hashed to one of `num_oov_buckets` further ids.
    `lookup_fn(x, path)` may do all this instead, and returns the ids and the size of its table.
    """
    with scope(name, "apply_vocab"):
        x, path = _values.as_tokens(x), _as_path(x, deferred_vocab_filename_tensor)
        _assets.check_format(file_format)
        if lookup_fn is None:
            tracing = _tracing.current()
            if tracing and isinstance(path, tf.Tensor) and path.ref() in tracing.files_with_counts:
                raise ValueError(
                    f"{describe('the file', x)} has store_frequency=True, so no token would match: "
                    "use compute_and_apply_vocabulary, or a lookup_fn"
                )
            return look_up(x, path, default_value, num_oov_buckets, file_format, False)
        with _path_or_substitute(path, file_format) as readable:
            ids, size = lookup_fn(x, readable)
            ids = _tables.with_stored_values(ids, tf.identity(_values.stored(ids)))
            size = tf.cast(tf.identity(size), tf.int64)
        _record_range(_values.stored(ids), size, default_value, num_oov_buckets)
        return ids


def add_vocabulary(
    x: AnyTensor,
    options: Options,
    weights: AnyTensor | None,
    labels: AnyTensor | None,
    key: str | None,
    prefix: str,
) -> tf.Tensor:
    """Returns the path of the file, which is named after `key`, or `prefix` and the name scope."""
    filename = _assets.sanitized_name(prefix + tf.get_current_name_scope() if key is None else key)
    key = filename if key is None else key
    if options.file_format == "tfrecord_gzip":
        filename += _assets.RECORDS_SUFFIX
    outputs, tracing = options.analyze(x, weights, labels), _tracing.require_current("vocabulary")
    tracing.vocabulary_sizes[key] = outputs.tensor("size", tf.int64)
    if "/" in key:  # Transform lists it by its last part, which may be another one's whole name.
        tracing.asset_names.setdefault(os.path.basename(key), filename)
    else:
        tracing.asset_names[key] = filename
    path = outputs.file(filename)
    if options.store_frequency:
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
    """Returns the ids of `x` in a file. While the file is pending, they only depend on `path`."""
    tokens = _values.stored(x)
    tokens = tokens if tokens.dtype == tf.string else tf.cast(tokens, tf.int64)
    tracing = _tracing.current()
    if _is_pending(path):
        size = tf.cast(tf.strings.length(path), tf.int64)
        ids = tf.zeros_like(tokens, tf.int64) + size
    elif tf.is_symbolic_tensor(path):
        ids, size = _assets.look_up_in_file(tokens, path, file_format, has_counts)
    else:
        tables = {} if tracing is None else tracing.resources.tables
        key = (path if isinstance(path, str) else path.ref(), tokens.dtype, file_format, has_counts)
        if key not in tables:
            tables[key] = _assets.table_of_file(path, *key[1:])
        ids = tables[key].lookup(tokens)
        with tf.init_scope():
            size = tables[key].size()
            size = int(size) if tf.executing_eagerly() else size
    if num_oov_buckets > 0:
        oov_ids = tf.convert_to_tensor(size, tf.int64)
        if num_oov_buckets > 1:
            oov_ids += tf.strings.to_hash_bucket_fast(_values.as_text(tokens), num_oov_buckets)
        size += num_oov_buckets
    else:
        oov_ids = tf.cast(default_value, tf.int64)
    ids = tf.where(tf.equal(ids, _assets.ABSENT), oov_ids, ids)
    ids.set_shape(tokens.shape)
    _record_range(ids, size, default_value, num_oov_buckets)
    return _tables.with_stored_values(x, ids)


def without_spaces(x: AnyTensor, store_frequency: bool, file_format: str) -> AnyTensor:
    """Replaces spaces in tokens, if a space separates count and token in a text file."""
    x = _values.as_tokens(x)
    if not (store_frequency and file_format == "text" and x.dtype == tf.string):
        return x
    spelled_out = tf.strings.regex_replace(_values.stored(x), " ", "__SPACE__")
    return _tables.with_stored_values(x, spelled_out)


def checked_top_k(x: AnyTensor, top_k: int | None, argument: str) -> int | None:
    if top_k is not None and int(top_k) < 1:
        raise ValueError(f"{describe(argument, x)} must be at least 1, got {top_k!r}")
    return None if top_k is None else int(top_k)


def checked_reserved(x: AnyTensor, tokens: Tokens | None, file_format: str) -> tuple[bytes, ...]:
    _assets.check_format(file_format)
    if tokens is None:
        return ()
    described = describe("reserved_tokens", x)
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
    """Checks a threshold. Without labels, 0 means none, so that negative weights are kept."""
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


def _is_pending(path: tf.Tensor | str) -> bool:
    """Whether the path comes from an analyzer that has not run yet."""
    tracing = _tracing.current()
    return tracing is not None and tf.is_symbolic_tensor(path) and bool(tracing.trace.needs(path))


@contextlib.contextmanager
def _path_or_substitute(path: tf.Tensor | str, file_format: str) -> Iterator[tf.Tensor | str]:
    """Yields `path`, or a substitute file if the vocabulary has not been computed yet.

    A `lookup_fn` may read its file while it is traced.
    """
    if not _is_pending(path):
        yield path
        return
    tracing = _tracing.require_current("apply_vocabulary")
    with tf.init_scope():
        # This line is valid with and without counts.
        content = _assets.encode(tf.constant(["1 1"]), file_format)
    substitute = tracing.resources.file(f"substitute.{file_format}", content)
    # Objects that are made from the substitute must not be reused in later phases.
    previous, tracing.objects = tracing.objects, dict(tracing.objects)
    with tracing.trace.depending_on(path):
        yield substitute.asset_path
    tracing.objects = previous


def _record_range(
    ids: tf.Tensor, size: tf.Tensor | int, default_value: int, num_oov_buckets: int
) -> None:
    if ids.dtype != tf.int64:
        return
    default = 0 if num_oov_buckets > 0 else default_value
    if tf.is_tensor(size) or tf.is_tensor(default):
        size, default = tf.cast(size, tf.int64), tf.cast(default, tf.int64)
        _tracing.record_range(ids, tf.minimum(default, 0), tf.maximum(size - 1, default))
    else:
        _tracing.record_range(ids, min(default, 0), max(size - 1, default))
