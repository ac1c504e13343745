"""The mutual information of tokens and labels, in bits times weight."""

from typing import NamedTuple

import numpy as np

from tf_custom_ops import _tables

_MIN_FRACTION = float(np.float32(1e-6))  # The least fraction of a token's weight for any label.
_MAX_DEVIATIONS = 12  # A count that is further from its mean has a negligible probability.
_LARGE_MEAN = 1000  # From here on, a series gives an expected term to six decimals.
_MAX_TABLE_SIZE = 2**24  # For `_expected_table`.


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
    priors = (sizes / total).astype(np.float32).astype(np.float64)
    # The columns are sorted by an absent pair's distance from chance, largest first, so such a
    # pair passes `min_diff_from_avg` in the first `cutoffs[row]` columns.
    distances = np.abs(priors - _MIN_FRACTION)
    order = np.argsort(-distances, kind="stable")
    cutoffs = np.searchsorted(-distances[order], -min_diff_from_avg / weights, "right")
    is_kept = is_informative[pairs.tokens] & (label_weights[pairs.labels] > 0)
    tokens = (np.cumsum(is_informative) - 1)[pairs.tokens[is_kept]]
    row = rows[tokens]
    column = np.argsort(order)[np.searchsorted(sizes, label_weights[pairs.labels[is_kept]])]
    sizes, repeats, priors = sizes[order], repeats[order], priors[order]

    absent_rates = _MIN_FRACTION * np.log2(_MIN_FRACTION / priors)
    absent_totals = weights * np.append(0, np.cumsum(repeats * absent_rates))[cutoffs]
    absent_terms = weights[row] * absent_rates[column]
    # Transform keeps fractions as float32, which decides the cases at the very threshold.
    fractions = (pairs.weights[is_kept] / weights[row]).astype(np.float32)
    joint = weights[row] * fractions.clip(np.float32(_MIN_FRACTION), np.float32(1 - _MIN_FRACTION))
    by_chance = weights[row] * priors[column]
    terms = joint * np.log2(joint / by_chance)
    if is_adjusted:
        expected = _expected_table(weights, sizes, total)
        is_counted = np.arange(len(sizes)) < cutoffs[:, None]
        absent_totals -= np.sum(expected * repeats, axis=1, where=is_counted)
        absent_terms -= expected[row, column]
        terms -= expected[row, column]
    terms[np.abs(joint - by_chance) < min_diff_from_avg] = 0

    def by_token(of_pairs: np.ndarray) -> np.ndarray:
        return np.bincount(tokens, of_pairs, len(rows))

    is_replaced = column < cutoffs[row]
    rest = absent_totals[rows] - by_token(absent_terms * is_replaced)
    # Without absent pairs, `rest` is only a rounding error, which would break ties.
    has_rest = by_token(is_replaced) < np.append(0, np.cumsum(repeats))[cutoffs][rows]
    scores[is_informative] = by_token(terms) + np.where(has_rest, rest, 0)
    return scores


def _expected_table(
    token_weights: np.ndarray, label_weights: np.ndarray, total: float
) -> np.ndarray:
    """Returns the mean of each pair's term over the hypergeometric distribution of n(t, l)."""
    shape = len(token_weights), len(label_weights)
    if shape[0] * shape[1] > _MAX_TABLE_SIZE:
        raise ValueError(
            f"use_adjusted_mutual_info takes {_MAX_TABLE_SIZE} pairs of a token's and a label's "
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
    radius = _MAX_DEVIATIONS * (np.sqrt(mean) + _MAX_DEVIATIONS)
    first = np.round(np.maximum(tokens + labels - total, np.maximum(mean - radius, 0)))
    last = np.round(np.minimum(np.minimum(tokens, labels), mean + radius))
    lengths = np.maximum(last - first, 0).astype(np.int64) + 1
    starts = _tables.splits_of(lengths)[:-1]
    counts = _tables.concat_ranges(first, lengths)
    tokens, labels = np.repeat(tokens, lengths), np.repeat(labels, lengths)
    # How much more likely each count is than the one before it.
    numerators = (tokens - counts + 1) * (labels - counts + 1)
    denominators = counts * (total - tokens - labels + counts)
    numerators[starts] = denominators[starts] = 1
    log_odds = np.cumsum(np.log(numerators / denominators))
    odds = np.exp(log_odds - np.repeat(np.maximum.reduceat(log_odds, starts), lengths))
    terms = counts * np.log2(np.maximum(counts, 1) / np.repeat(mean, lengths))
    return np.add.reduceat(terms * odds, starts) / np.add.reduceat(odds, starts)
