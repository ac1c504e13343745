"""Mutual information, against its definition."""

import math

import numpy as np
import pytest
import tensorflow as tf

import tf_custom_ops.transform as tft


def scores_of(data, **options):
    def preprocessing_fn(inputs):
        weights = inputs.get("weights")
        path = tft.vocabulary(
            inputs["x"], labels=inputs["y"], weights=weights, store_frequency=True, **options
        )
        return {"x": inputs["x"], "file": tf.io.read_file(path)[None]}

    lines = tft.analyze(preprocessing_fn, data)(data)["file"][0].numpy().splitlines()
    return {int(token): float(score) for score, token in map(bytes.split, lines)}


def expected_term(tokens, labels, total):
    """Sums over the whole hypergeometric distribution."""

    def log_choose(n, k):
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    def probability(count):
        ways = log_choose(labels, count) + log_choose(total - labels, tokens - count)
        return math.exp(ways - log_choose(total, tokens))

    counts = range(1, min(tokens, labels) + 1)
    return sum(probability(c) * c * math.log2(c * total / tokens / labels) for c in counts)


@pytest.mark.parametrize(("is_adjusted", "least"), [(False, 0), (False, 0.519), (True, 0.519)])
def test_information_with_many_labels(is_adjusted, least):
    x, y = (np.random.default_rng(0).random([2, 300]) ** 2 * [[25], [20]]).astype(int)
    table = np.zeros([25, 20], int)
    np.add.at(table, (x, y), 1)
    tokens, labels = table.sum(1, keepdims=True), table.sum(0)
    together, by_chance = tokens * (table / tokens).clip(1e-6, 1 - 1e-6), tokens * labels / 300
    terms = together * np.log2(together / by_chance)
    if is_adjusted:
        terms -= [
            [expected_term(t, n, 300) for n in labels.tolist()] for t in tokens[:, 0].tolist()
        ]
    expected = np.sum(terms, axis=1, where=np.abs(together - by_chance) >= least)
    options = {"use_adjusted_mutual_info": is_adjusted, "min_diff_from_avg": least}
    assert scores_of({"x": x, "y": y}, **options) == pytest.approx(
        dict(enumerate(expected)), abs=1e-4
    )


@pytest.mark.parametrize("weight", [1100, 10**8])
def test_adjusted_information_with_large_weights(weight):
    data = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "weights": [weight] * 4}
    # For large counts, twice a term in nats is chi-squared, with a mean of 1/4 here.
    term = expected_term(2200, 2200, 4400) if weight == 1100 else 1 / 8 / math.log(2)
    scores = scores_of(data, use_adjusted_mutual_info=True, min_diff_from_avg=0)
    assert scores == pytest.approx({0: -2 * term, 1: -2 * term}, abs=1e-6)


def test_adjusted_information_has_a_limit():
    data = dict.fromkeys(["x", "y", "weights"], np.arange(1, 5001))
    with pytest.raises(ValueError, match=r"takes 16777216 pairs .* got 5000 times 5000"):
        scores_of(data, use_adjusted_mutual_info=True)
