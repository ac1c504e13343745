"""How much the presence of a token tells about the label, in bits times weight."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables

_LEAST_SHARE = 1e-6  # Of a token's weight that each label is taken to have.
_REACH = 12  # Counts that are more standard deviations from their mean have no weight in a double.


class Pairs(NamedTuple):
    """The weight of each token, given by its place, with each label that it occurs with."""

    tokens: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def mutual_information(
    token_weights: np.ndarray,
    label_weights: dict[int, float],
    pairs: Pairs,
    total: float,
    is_adjusted: bool,
    min_diff_from_avg: float | None,
) -> np.ndarray:
    """Returns for each token the sum over labels of n(t, l) log2(n(t, l) n / (n(t) n(l))).

    Args:
      total: The weight of all rows, n.
      is_adjusted: Whether to subtract what each term is expected to be by chance.
      min_diff_from_avg: A term is left out if n(t, l) is nearer than this to n(t) n(l) / n.
    """
    if not total:
        return np.full(len(token_weights), np.nan)
    if min_diff_from_avg is None:  # From 2 for ten thousand rows to 25 for a million.
        min_diff_from_avg = int(np.interp(total, [1e4, 1e6], [2, 25]))
    scores = np.zeros(len(token_weights))
    is_telling = (token_weights > 0) & (np.round(token_weights) < round(total))
    weights = token_weights[is_telling]
    for label, label_weight in label_weights.items():
        if not label_weight:
            continue
        is_of_label = pairs.labels == label
        joint = np.bincount(pairs.tokens[is_of_label], pairs.weights[is_of_label], len(scores))
        # Transform keeps shares as float32, which decides the cases at the very threshold.
        shares = (joint[is_telling] / weights).astype(np.float32)
        together = weights * shares.clip(np.float32(_LEAST_SHARE), np.float32(1 - _LEAST_SHARE))
        by_chance = weights * float(np.float32(label_weight / total))
        terms = together * np.log2(together / by_chance)
        if is_adjusted:
            distinct, places = np.unique(weights, return_inverse=True)
            terms -= _expected_terms(distinct, label_weight, total)[places]
        scores[is_telling] += np.where(np.abs(together - by_chance) < min_diff_from_avg, 0, terms)
    return scores


def _expected_terms(weights: np.ndarray, label_weight: float, total: float) -> np.ndarray:
    """Averages a token's term over the hypergeometric distribution of n(t, l)."""
    if not len(weights):
        return weights
    mean = weights * label_weight / total
    reach = _REACH * (np.sqrt(mean) + _REACH)
    first = np.round(np.maximum(weights + label_weight - total, np.maximum(mean - reach, 0)))
    last = np.round(np.minimum(np.minimum(weights, label_weight), mean + reach))
    lengths = np.maximum(last - first, 0).astype(np.int64) + 1
    starts = _tables.splits_of(lengths)[:-1]
    counts, own = _tables.runs(first, lengths), np.repeat(weights, lengths)
    cells = [counts, own - counts, label_weight - counts, total - own - label_weight + counts]
    log_odds = -sum(tf.math.lgamma(cell + 1).numpy() for cell in cells)
    odds = np.exp(log_odds - np.repeat(np.maximum.reduceat(log_odds, starts), lengths))
    terms = counts * np.log2(np.maximum(counts, 1) / np.repeat(mean, lengths))
    return np.add.reduceat(terms * odds, starts) / np.add.reduceat(odds, starts)
