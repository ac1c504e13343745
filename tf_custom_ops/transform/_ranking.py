"""Counts tokens, and chooses and orders the entries of a vocabulary as Transform does."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._groups import Count, Plan, Results, Sum
from tf_custom_ops._tables import AnyTensor, Array
from tf_custom_ops.transform import _files, _information, _reductions, _tracing, _values
from tf_custom_ops.transform._combiners import Tallies
from tf_custom_ops.transform._tracing import Question, Reply, describe

_NO_LABEL = -1


@dataclasses.dataclass(frozen=True)
class Ranking:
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

    def ask(self, x: AnyTensor, weights: AnyTensor | None, labels: AnyTensor | None) -> Reply:
        """The reply has the parts "file" and "size"."""
        inputs = {"x": _values.flat(x)}
        if weights is not None:
            weights = _values.flat(_values.numbers(weights, "weights"))
        if labels is not None:
            inputs, plans = _count_by_label(x, weights, labels)
        elif weights is not None:
            inputs["weights"] = weights
            plans = {"tokens": Plan("x", {"weight": Sum("weights")})}
        else:
            plans = {"tokens": Plan("x", {"weight": Count()})}
        start = functools.partial(Tallies, plans)
        return _tracing.ask(Question(inputs, start, self._conclude, self))

    def _conclude(self, results: dict[str, Results]) -> Arrays:
        tokens = results["tokens"].keys["x"]
        texts, order = _reductions.in_text_order(tokens)
        scores = _scores(results, self)[order]
        is_fit = np.ones(len(order), bool)
        if tokens.is_text and self.file_format == "text":
            is_fit = (tf.strings.length(texts).numpy() > 0) & ~_reductions.has_line_break(texts)
        if "pairs" in results:
            _refuse_repeats(texts, np.where(is_fit, _weights(results["tokens"])[order], 0), results)
        # The best score comes first, and of equal ones the last text.
        ranked = np.argsort(scores, kind="stable")[::-1]
        ranked = ranked[is_fit[ranked]]
        chosen = self._choose(texts, scores, ranked)
        entries, counts = tf.gather(texts, chosen), scores[chosen]
        size = max(len(chosen), 1) + len(self.reserved)
        if self.has_float_counts:
            counts = counts.astype(np.float64)
        is_blank = not len(chosen) and (self.top_k is not None or not self.reserved)
        if is_blank:
            entries, counts = (
                tf.constant([_reductions.NO_TOKEN if tokens.is_text else "-1"]),
                np.ones(1, int),
            )
        return {"file": self._file(entries, counts), "size": np.array(size)}

    def _choose(self, texts: tf.Tensor, scores: np.ndarray, ranked: np.ndarray) -> np.ndarray:
        def reaching(threshold: float | None) -> np.ndarray:
            return ranked if threshold is None else ranked[scores[ranked] >= threshold]

        chosen = reaching(self.threshold)[: self.top_k]
        if self.key_fn is None:
            return chosen
        covered = reaching(self.coverage_threshold)
        if self.coverage_top_k is not None:
            covered = covered[
                _places_by_key(self.key_fn, tf.gather(texts, covered)) < self.coverage_top_k
            ]
        is_chosen = np.zeros(len(scores), bool)
        is_chosen[chosen] = is_chosen[covered] = True
        return ranked[is_chosen[ranked]]

    def _file(self, entries: tf.Tensor, counts: np.ndarray) -> np.ndarray:
        reserved = tf.constant(self.reserved, tf.string)
        order = np.arange(len(counts))
        if self.fingerprint_shuffle:
            order = _reductions.in_fingerprint_order(entries)
        if self.reserved:
            numbers = tf.unique(tf.concat([reserved, entries], 0)).idx.numpy()[len(reserved) :]
            order = order[numbers[order] >= len(reserved)]
        if self.store_frequency:
            entries = tf.strings.join([_reductions.spelled(counts), entries], " ")
            reserved = "-1 " + reserved
        return _files.encode(tf.concat([reserved, tf.gather(entries, order)], 0), self.file_format)


def _places_by_key(key_fn: Callable[[bytes], Hashable], tokens: tf.Tensor) -> np.ndarray:
    """Returns how many earlier tokens have the key of each."""
    firsts: dict[Hashable, int] = {}
    keys = map(key_fn, tokens.numpy().tolist())
    groups = np.fromiter(map(firsts.setdefault, keys, range(len(tokens))), np.int64)
    order = np.argsort(groups, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places


def _count_by_label(
    x: AnyTensor, weights: tf.Tensor | None, labels: AnyTensor
) -> tuple[dict[str, tf.Tensor], dict[str, Plan]]:
    """A row has one weight, and one label or a sparse list of them."""
    labels = _values.as_tensor(labels)
    if not labels.dtype.is_integer:
        raise ValueError(f"{describe('labels', labels)} must be integers, got {labels.dtype.name}")
    labels = tf.sparse.reorder(labels) if isinstance(labels, tf.SparseTensor) else labels
    flat_labels = tf.cast(_values.flat(labels), tf.int64)
    if isinstance(labels, tf.Tensor):
        label_rows = row_of_label = tf.range(tf.size(labels, tf.int64))
    else:
        label_rows = tf.range(_values.num_rows(labels))
        row_of_label = _values.spread(labels, _values.by_row(labels, label_rows))
    rows = tf.range(_values.num_rows(x))
    weights = tf.ones_like(rows, tf.float64) if weights is None else tf.cast(weights, tf.float64)
    weights = tf.where(tf.math.is_nan(weights), tf.zeros_like(weights), weights)

    def weights_at(places: tf.Tensor) -> tf.Tensor:
        """The places are clipped, and the analyzer reports unequal lengths."""
        return tf.gather(tf.pad(weights, [[0, 1]]), tf.minimum(places, tf.size(weights, tf.int64)))

    row_of_token = _values.spread(x, _values.by_row(x, rows))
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


def _scores(results: dict[str, Results], ranking: Ranking) -> np.ndarray:
    """Returns that of each token, in the order of the tally."""
    tokens = results["tokens"]
    if np.any(is_bad := np.isnan(_weights(tokens))):
        token = _as_tensor(tokens.keys["x"])[int(np.argmax(is_bad))].numpy()
        raise ValueError(f"weights must be finite, but the token {token!r} has both infinities")
    if "pairs" not in results:
        return _weights(tokens)
    labels = np.asarray(results["labels"].keys["labels"].values)
    if labels.min(initial=0) < _NO_LABEL:
        raise ValueError(f"labels must be at least 0, or -1 for none, got {labels.min()}")
    label_weights = np.where(labels == _NO_LABEL, 0, _weights(results["labels"]))
    known, paired = _as_tensor(tokens.keys["x"]), results["pairs"].keys
    places = tf.unique(tf.concat([known, _as_tensor(paired["pair tokens"])], 0)).idx[len(known) :]
    label_places = np.searchsorted(labels, np.asarray(paired["pair labels"].values))
    pairs = _information.Pairs(places.numpy(), label_places, _weights(results["pairs"]))
    total = float(_weights(results["rows"])[0])
    return _information.mutual_information(
        _weights(tokens),
        label_weights,
        pairs,
        total,
        ranking.is_adjusted,
        ranking.min_diff_from_avg,
    )


def _refuse_repeats(texts: tf.Tensor, weights: np.ndarray, results: dict[str, Results]) -> None:
    total = _weights(results["rows"])[0]
    if len(weights) and round(weights.max()) > round(total):
        raise ValueError(
            f"the token {texts[int(weights.argmax())].numpy()!r} occurs {weights.max():g} times in "
            f"{total:g} rows, but with labels a row may hold it once: use "
            "deduplicate_tensor_per_row"
        )


def _as_tensor(keys: Array) -> tf.Tensor:
    return keys.strings() if keys.is_text else tf.constant(keys.values)
