"""`QuantileSketch.ranks` and `compact`, and compaction of the sketches in groups."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
from support import rank_error

import tf_custom_ops as tfco
from tf_custom_ops import _tables
from tf_custom_ops._groups import Groups, Plan

FRACTIONS = np.linspace(0, 1, 201)
NAN = np.nan

STREAMS = {
    "random": lambda rng, n: rng.lognormal(size=n),
    "sorted": lambda rng, n: np.arange(n),
    "drifting": lambda rng, n: rng.normal(np.linspace(0, 20, n)),
    "narrowing": lambda rng, n: rng.normal(0, np.logspace(0, -20, n)),
    "ties": lambda rng, n: rng.integers(3, size=n) + (rng.random(n) < 0.3) * rng.random(n),
}
WEIGHTS = {
    "none": lambda rng, n: np.ones(n),
    "fractions": lambda rng, n: rng.random(n) * 1e-9,
    "heavy_tailed": lambda rng, n: rng.pareto(0.7, n),
    "growing": lambda rng, n: np.logspace(-200, 200, n),
}


def sketch_of(values, weights=None, **options):
    sketch = tfco.QuantileSketch(**options)
    sketch.update(values, weights)
    return sketch


def compacted(sketch):
    sketch.compact()
    return sketch


def in_rounds(shards, rng):
    sketch = tfco.QuantileSketch(dtype="float32")
    for shard in shards:
        sketch.update(*shard)
        sketch.compact()
    return sketch


def in_a_tree(shards, rng):
    if len(shards) == 1:
        return in_rounds(shards, rng)
    sketch = in_a_tree(shards[: len(shards) // 2], rng)
    sketch.merge(in_a_tree(shards[len(shards) // 2 :], rng))
    return compacted(sketch)


def in_any_mix(shards, rng):
    pool = []
    for shard in shards:
        if not pool or rng.random() < 0.4:
            pool.append(tfco.QuantileSketch(dtype="float32"))
        pool[rng.integers(len(pool))].update(*shard)
        if len(pool) > 1 and rng.random() < 0.3:
            pool[0].merge(pool.pop())
        if rng.random() < 0.6:
            index = rng.integers(len(pool))
            pool[index] = tfco.QuantileSketch.from_bytes(compacted(pool[index]).to_bytes())
    for other in pool[1:]:
        pool[0].merge(other)
    return compacted(pool[0])


def true_ranks(values, weights, probes):
    order = np.argsort(values)
    through = np.append(0, np.cumsum(weights[order]))
    return through[np.searchsorted(values[order], probes, "right")] / through[-1]


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("stream", STREAMS)
def test_epsilon_and_size_hold_through_any_history(stream, weighting):
    rng, n = np.random.default_rng(0), 100_000
    values, weights = np.float32(STREAMS[stream](rng, n)), WEIGHTS[weighting](rng, n)
    cuts = np.sort(rng.integers(n, size=31))
    shards = list(zip(np.split(values, cuts), np.split(weights, cuts), strict=True))
    probes = np.sort(values)
    expected = true_ranks(values, weights, probes)
    for history in (in_rounds, in_a_tree, in_any_mix):
        sketch = history(shards, rng)
        found, ranks = sketch.quantiles(FRACTIONS).numpy(), sketch.ranks(probes).numpy()
        assert rank_error(values, FRACTIONS, found, weights) <= 0.01
        assert np.abs(ranks - expected).max() <= 0.01
        assert np.all(np.diff(ranks) >= 0)
        assert (found[0], found[-1]) == (values.min(), values.max())
        assert sketch.total_weight().numpy() == pytest.approx(weights.sum(), rel=1e-12, abs=0)
        assert len(sketch.to_bytes()) <= 10_000


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_few_distinct_values_stay_exact(dtype):
    rng = np.random.default_rng(0)
    values, weights = rng.integers(400, size=30_000), rng.random(30_000)
    sketch = tfco.QuantileSketch(dtype=dtype)
    for part in np.split(np.arange(30_000), 3):
        sketch.merge(compacted(sketch_of(values[part], weights[part], dtype=dtype)))
        sketch.compact()
    assert rank_error(values, FRACTIONS, sketch.quantiles(FRACTIONS), weights) < 1e-12
    np.testing.assert_allclose(sketch.ranks(values), true_ranks(values, weights, values), 1e-12)
    assert len(sketch.to_bytes()) <= 10_000


def test_compaction_changes_nothing_that_it_cannot_shrink():
    large = compacted(sketch_of(np.random.default_rng(0).random(50_000), 0.3))
    for sketch in (tfco.QuantileSketch(), sketch_of([NAN, 1, 2]), large):
        before = sketch.to_bytes()
        assert compacted(sketch).to_bytes() == before


def test_a_compacted_sketch_reaches_the_longest_stream():
    values = np.random.default_rng(0).random(2**13)
    sketch = compacted(sketch_of(values))
    for _ in range(62 - 13):
        sketch.merge(sketch)
    copy = tfco.QuantileSketch.from_bytes(sketch.to_bytes())
    assert rank_error(values, FRACTIONS, compacted(copy).quantiles(FRACTIONS)) <= 0.01


def test_ranks_by_hand():
    sketch = sketch_of([1, 2, 2, NAN, 4], [1, 2, 1, 9, 4])
    ranks = sketch.ranks([[-np.inf, 1, 1.5, 2], [4, np.inf, NAN, None]])
    np.testing.assert_array_equal(ranks, [[0, 0.125, 0.125, 0.5], [1, 1, NAN, NAN]])
    assert (sketch.ranks(2).shape, sketch.ranks([]).shape) == ([], [0])
    assert np.isnan(tfco.QuantileSketch(dtype="int64").ranks(1))


def test_ranks_compare_exactly_across_dtypes():
    integers = sketch_of([-1, 2**53 + 1], dtype="int64")
    assert integers.ranks([-1.5, -0.5, 2.0**53, 1e300]).numpy().tolist() == [0, 0.5, 0.5, 1]
    assert sketch_of([2.0**54]).ranks([2**54 - 1, 2**54]).numpy().tolist() == [0, 1]
    narrow = sketch_of([0.1], dtype="float32")
    assert (narrow.ranks(0.1), narrow.ranks(np.array(0.1))) == (1, 0)


def test_columns_in_a_function():
    sketch = tfco.QuantileSketch(num_columns=2)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float64)])
    def step(values):
        sketch.update(values)
        sketch.compact()
        ranks = sketch.ranks(values)
        assert ranks.shape.as_list() == [None, 2]
        return ranks

    shares = np.arange(1, 20_001) / 20_000
    ranks = step(np.c_[shares, -shares])
    np.testing.assert_allclose(ranks, np.c_[shares, shares[::-1]], atol=0.01)
    assert len(sketch.to_bytes()) < 20_000


@pytest.mark.parametrize("keep_exact", [False, True])
def test_groups(keep_exact):
    sizes = [5, 7000, 100_000]
    keys, values = np.repeat(range(3), sizes), np.random.default_rng(0).random(sum(sizes), "f")
    groups = Groups(Plan("k", {"q": tfco.data.Quantiles("x", FRACTIONS)}))
    groups.compact()
    groups.read(_tables.Table({"k": keys, "x": values}))
    groups.compact(keep_exact=keep_exact)
    assert len(groups.whole().state) < 10_000 + (28_000 if keep_exact else 10_000)
    found = pickle.loads(pickle.dumps(groups)).results().statistics["q"].values
    errors = [rank_error(values[keys == key], FRACTIONS, found[key]) for key in range(3)]
    assert max(errors) <= 0.01
    assert [error < 1e-12 for error in errors] == [True, keep_exact, False]


@pytest.mark.parametrize("by", [None, "k"])
@pytest.mark.parametrize(
    "kind",
    [
        lambda **options: tfco.layers.QuantileDiscretization(10, columns="x", **options),
        lambda **options: tfco.layers.QuantileNormalization(columns="x", epsilon=0.01, **options),
        lambda by, **options: tfco.layers.GroupStatistics(
            by or "k", {"median": tfco.data.Quantiles("x", 0.5)}, folds=False, **options
        ),
    ],
)
def test_a_resumable_layer_first_learns_what_a_plain_one_does(kind, by):
    rng = np.random.default_rng(0)
    table = {"k": np.repeat(range(3), [5, 3000, 40_000]), "x": rng.random(43_005, "f")}
    plain, resumable = kind(by=by), kind(by=by, resumable=True)
    for layer in (plain, resumable):
        layer.adapt(table, verbose=False)
    np.testing.assert_equal(resumable.to_table(), plain.to_table())
    resumable.save_own_variables(entries := {})
    [state] = (entry for name, entry in entries.items() if "state_bytes" in name)
    assert state.nbytes < 25_000
