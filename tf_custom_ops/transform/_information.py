"""The mutual information of tokens and labels, in bits times weight."""

from typing import NamedTuple

import numpy as np

from tf_custom_ops import _tables

_LEAST_SHARE = float(np.float32(1e-6))  # Of a token's weight, which each label is taken to have.
_REACH = 12  # Counts that are more standard deviations from their mean have no weight in a double.
_LARGE_MEAN = 1000  # From here on, a series gives an expected term to six decimals.
MAX_EXPECTED_TERMS = 2**24


class Pairs(NamedTuple):
    """The weight of each token with each label that it occurs with. Both are indices."""

    tokens: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def mutual_information(
    token_weights: np.ndarray,
    label_weights: np.ndarray,
    pairs: Pairs,
    total: float,
    is_adjusted: bool,
    min_diff_from_avg: float | None,
) -> np.ndarray:
    """Returns for each token the sum over labels of n(t, l) log2(n(t, l) n / (n(t) n(l))).

    Most tokens never occur with most labels. The term of such a pair depends on n(t) and n(l)
    alone, so these terms are summed for all labels at once. The actual pairs then replace theirs.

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
    is_informative = (token_weights > 0) & (np.round(token_weights) < round(total))
    # Tokens of one weight share a row of the tables below, and labels of one weight a column.
    weights, rows = np.unique(token_weights[is_informative], return_inverse=True)
    sizes, repeats = np.unique(label_weights[label_weights > 0], return_counts=True)
    chances = (sizes / total).astype(np.float32).astype(np.float64)
    # The columns that lie furthest from chance come first, so an absent pair counts in the first
    # `reach` columns of its row.
    order = np.argsort(-np.abs(chances - _LEAST_SHARE), kind="stable")
    reach = np.searchsorted(
        -np.abs(chances - _LEAST_SHARE)[order], -min_diff_from_avg / weights, "right"
    )
    is_kept = is_informative[pairs.tokens] & (label_weights[pairs.labels] > 0)
    tokens = (np.cumsum(is_informative) - 1)[pairs.tokens[is_kept]]
    row = rows[tokens]
    column = np.argsort(order)[np.searchsorted(sizes, label_weights[pairs.labels[is_kept]])]
    sizes, repeats, chances = sizes[order], repeats[order], chances[order]

    absent_rates = _LEAST_SHARE * np.log2(_LEAST_SHARE / chances)
    absent_totals = weights * np.append(0, np.cumsum(repeats * absent_rates))[reach]
    absent_terms = weights[row] * absent_rates[column]
    # Transform keeps shares as float32, which decides the cases at the very threshold.
    shares = (pairs.weights[is_kept] / weights[row]).astype(np.float32)
    together = weights[row] * shares.clip(np.float32(_LEAST_SHARE), np.float32(1 - _LEAST_SHARE))
    by_chance = weights[row] * chances[column]
    terms = together * np.log2(together / by_chance)
    if is_adjusted:
        expected = _expected_table(weights, sizes, total)
        is_reached = np.arange(len(sizes)) < reach[:, None]
        absent_totals -= np.sum(expected * repeats, axis=1, where=is_reached)
        absent_terms -= expected[row, column]
        terms -= expected[row, column]
    terms[np.abs(together - by_chance) < min_diff_from_avg] = 0

    def by_token(of_pairs: np.ndarray) -> np.ndarray:
        return np.bincount(tokens, of_pairs, len(rows))

    is_replaced = column < reach[row]
    rest = absent_totals[rows] - by_token(absent_terms * is_replaced)
    # Without absent pairs, `rest` is only a rounding error, which would break ties.
    has_rest = by_token(is_replaced) < np.append(0, np.cumsum(repeats))[reach][rows]
    scores[is_informative] = by_token(terms) + np.where(has_rest, rest, 0)
    return scores


def _expected_table(
    token_weights: np.ndarray, label_weights: np.ndarray, total: float
) -> np.ndarray:
    """Returns the mean of each pair's term over the hypergeometric distribution of n(t, l)."""
    shape = len(token_weights), len(label_weights)
    if shape[0] * shape[1] > MAX_EXPECTED_TERMS:
        raise ValueError(
            f"use_adjusted_mutual_info takes {MAX_EXPECTED_TERMS} pairs of a token's and a label's "
            f"distinct total weights, got {shape[0]} times {shape[1]}: round the weights, or turn "
            "it off"
        )
    table = np.empty(shape[0] * shape[1])
    for start in range(0, len(table), 1024):  # A pair takes up to about a thousand counts.
        part = table[start : start + 1024]
        rows, columns = np.divmod(np.arange(start, start + len(part)), shape[1])
        tokens, labels = token_weights[rows], label_weights[columns]
        is_large = tokens * labels / total >= _LARGE_MEAN
        for method, chosen in (_by_series, is_large), (_by_summing, ~is_large):
            if chosen.any():
                part[chosen] = method(tokens[chosen], labels[chosen], total)
    return table.reshape(shape)


def _by_series(tokens: np.ndarray, labels: np.ndarray, total: float) -> np.ndarray:
    """Expands c log(c / mean) about the mean, up to the fourth moment."""
    mean = tokens * labels / total
    ratio = (total - tokens) / total * (total - labels) / (total - 1)  # Of variance to mean.
    skew = (total - 2 * tokens) / total * (total - 2 * labels) / (total - 2)
    return ratio * (1 / 2 + (ratio / 4 - skew / 6) / mean) / np.log(2)


def _by_summing(tokens: np.ndarray, labels: np.ndarray, total: float) -> np.ndarray:
    mean = tokens * labels / total
    reach = _REACH * (np.sqrt(mean) + _REACH)
    first = np.round(np.maximum(tokens + labels - total, np.maximum(mean - reach, 0)))
    last = np.round(np.minimum(np.minimum(tokens, labels), mean + reach))
    lengths = np.maximum(last - first, 0).astype(np.int64) + 1
    starts = _tables.splits_of(lengths)[:-1]
    counts = _tables.concat_ranges(first, lengths)
    tokens, labels = np.repeat(tokens, lengths), np.repeat(labels, lengths)
    # How much more likely each count is than the one before it.
    gains = (tokens - counts + 1) * (labels - counts + 1)
    losses = counts * (total - tokens - labels + counts)
    gains[starts] = losses[starts] = 1
    log_odds = np.cumsum(np.log(gains / losses))
    odds = np.exp(log_odds - np.repeat(np.maximum.reduceat(log_odds, starts), lengths))
    terms = counts * np.log2(np.maximum(counts, 1) / np.repeat(mean, lengths))
    return np.add.reduceat(terms * odds, starts) / np.add.reduceat(odds, starts)
