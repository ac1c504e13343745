"""The rule for bins, through the layer and the sketch. tests/cc has it on exact summaries."""

import datetime
import functools

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support.layers import adapted

import tf_custom_ops as tfco

Layer = tfco.layers.QuantileDiscretization
rows = tf.data.Dataset.from_tensor_slices


def bins_of(values, num_bins, weights=None):
    return adapted(Layer(num_bins), values, weights)(values).numpy()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize(
    ("values", "num_bins", "counts"),
    [
        (range(20), 4, [5, 5, 5, 5]),
        ([2] * 50 + [7] * 50, 2, [50, 50]),
        ([0] * 17 + [5, 6, 9], 4, [17, 1, 1, 1]),
        ([0] * 900 + [*range(1, 101)], 5, [900, 25, 25, 25, 25]),
        ([*range(-50, 0)] + [0] * 900 + [*range(1, 51)], 5, [25, 25, 900, 25, 25]),
        ([0, 0, 1], 10, [2, 1]),
        ([3, 3], 4, [2]),
        (range(3000), 3000, [1] * 3000),
    ],
)
def test_counts(values, num_bins, counts, dtype):
    assert np.bincount(bins_of(np.array(values, dtype), num_bins)).tolist() == counts


@pytest.mark.parametrize("values", [[-np.inf, 0, 1e-300, 1e300, np.inf], [-(2**63), 0, 2**63 - 1]])
def test_the_most_extreme_values_get_the_first_bins(values):
    layer = adapted(Layer(9), values)
    for call in (layer, tf.function(layer)):
        assert call(np.array(values)).numpy().tolist() == list(range(len(values)))


@pytest.mark.parametrize("seed", range(6))
def test_merged_weighted_sketches_against_exact_counts(seed):
    rng = np.random.default_rng(seed)
    dtype, num_bins, epsilon = ["float32", "float64", "int64"][seed % 3], 4 + 3 * seed, 0.01
    values = (rng.normal(size=100_000) * 1e6).astype(dtype)
    weights = rng.integers(1, 9, len(values))
    is_heavy = rng.random(len(values)) < (0.6 if seed % 2 else 0)
    values[is_heavy] = 0

    def sketch(shard):
        made = tfco.QuantileSketch(epsilon, dtype=dtype)
        made.update(values[shard], weights[shard])
        return made

    shards = map(sketch, np.array_split(np.argsort(np.abs(values)), 7))
    merged = functools.reduce(lambda first, second: (first.merge(second), first)[1], shards)
    bins = tfco.bucketize(values, merged.boundaries(num_bins, balanced=True)).numpy()
    shares = np.bincount(bins, weights) / weights.sum()
    assert len(shares) == num_bins and shares.all()
    if is_heavy.any():
        own = bins[is_heavy][0]
        assert set(values[bins == own]) == {0}
        for side in (shares[:own], shares[own + 1 :]):
            assert np.ptp(side) <= 2 * epsilon
    else:
        np.testing.assert_allclose(
            shares.cumsum(), np.arange(1, num_bins + 1) / num_bins, atol=epsilon
        )


def test_predict_gives_the_bins_of_a_direct_call(weather):
    speeds = weather[["wind_speed"]].to_numpy()
    layer = adapted(Layer(16), speeds)
    direct = layer(speeds).numpy()
    assert set(direct.ravel()) == set(range(17))
    for dtype in ("float32", "float64"):
        model = keras.Sequential([keras.Input([1], dtype=dtype), layer])
        np.testing.assert_array_equal(model.predict(speeds, batch_size=2**15, verbose=0), direct)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_rounding_moves_no_value_near_a_boundary(dtype):
    layer = adapted(Layer(50), (np.random.default_rng(0).normal(size=999) * 1e3).astype(dtype))
    near = layer.bin_boundaries[0] * (1 + np.array([[-1e-8], [-2e-16], [0], [2e-16], [1e-8]]))
    for call in (layer, tf.function(layer)):
        np.testing.assert_array_equal(call(near.astype(np.float32)), layer(near))


@pytest.mark.parametrize("num_bins", [1, 2, 6, 7, 12, 13, 64, 100])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_stock_ops_agree_with_the_kernel_and_numpy(num_bins, dtype):
    rng = np.random.default_rng(num_bins)
    values = rng.integers(0, [5, 1000], [500, 2]).astype(dtype)
    layer = adapted(Layer(num_bins), values)
    expected = [np.searchsorted(layer.bin_boundaries[i], values[:, i], "right") for i in (0, 1)]
    for call in (layer, tf.function(layer)):
        np.testing.assert_array_equal(call(values), np.transpose(expected))


def test_labels_are_not_taken_for_weights():
    x = np.arange(1.0, 100)
    for data in ((x, x > 80), ({"x": x}, x > 80)):
        assert 49 < adapted(Layer(2), rows(data).batch(8)).bin_boundaries < 51
    assert adapted(Layer(2), rows((x, x, x > 80)).batch(8)).bin_boundaries > 80


def test_batches_from_a_generator():
    batches = ([start, start + 1, start + 2] for start in range(0, 12, 3))
    assert 5 < adapted(Layer(2), batches).bin_boundaries < 6


def test_dates():
    days = pd.Series([day and datetime.datetime(2013, 1, day) for day in (1, None, 5, 9, 20)])
    assert bins_of(days, 2).tolist() == [0, 2, 0, 1, 1]


def test_known_boundaries():
    layer = Layer(bin_boundaries=[10, 20])
    assert (layer.num_bins, layer([5, 15, 25, 20.0]).numpy().tolist()) == (3, [0, 1, 2, 2])
    assert Layer(bin_boundaries=[[1], [5]])([[3, 3]]).numpy().tolist() == [[1, 0]]
    assert Layer(bin_boundaries=[2**62 + 1])([2**62, 2**62 + 1]).numpy().tolist() == [0, 1]
    by_name = Layer(bin_boundaries={"a": [1], "b": [0, 1]})
    assert by_name({"b": [5], "a": [5]}) == {"a": [1], "b": [2]}
    assert Layer(bin_boundaries={"a": [1], "b": [0]}, columns="a")({"a": [5]}) == {"a": [1]}
    with pytest.raises(ValueError, match="cannot be adapted"):
        layer.adapt([1, 2])
    for mistake in ([2, 1], [np.nan], [[[1]]]):
        with pytest.raises(ValueError, match="bin_boundaries must"):
            Layer(bin_boundaries=mistake)
    with pytest.raises(ValueError, match="make 3 bins, but num_bins is 4"):
        Layer(4, bin_boundaries=[1, 2])


@pytest.mark.parametrize("mode", ["int", "count", "multi_hot"])
def test_no_tensor_has_the_size_rows_by_columns_by_bins(mode):
    layer = adapted(Layer(1000, output_mode=mode), np.random.default_rng(0).random([2000, 100]))
    graph = tf.function(layer).get_concrete_function(tf.TensorSpec([4096, 100])).graph
    sizes = [t.shape.num_elements() for op in graph.get_operations() for t in op.outputs]
    assert max(filter(None, sizes)) <= 4096 * 1001
