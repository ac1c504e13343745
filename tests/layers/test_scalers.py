"""QuantileNormalization and RobustScaling against scikit-learn."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn import preprocessing
from support.layers import adapted, assert_same

import tf_custom_ops as tfco

Normalization, Robust = tfco.layers.QuantileNormalization, tfco.layers.RobustScaling
COLUMNS = ["dep_delay", "arr_delay", "air_time", "distance", "sched_dep_time"]
NAN = np.nan


def ranked(data, size=1000, **options):
    return preprocessing.QuantileTransformer(n_quantiles=size, subsample=None, **options).fit(data)


def test_ranks_with_ties(weather):
    data = weather[["precip", "wind_speed", "wind_gust", "visib"]]
    layer = adapted(Normalization(), data)
    expected = ranked(data).transform(data)
    rounded = data.to_numpy(np.float32)  # As predict gives it to a model of either dtype.
    for form in (data, rounded, rounded.astype(np.float64)):
        np.testing.assert_allclose(layer(form), expected, atol=0.003)


def test_ranks_of_flights(flights):
    seen, unseen = flights[COLUMNS][:150_000], flights[COLUMNS][-5000:] + 0.5
    np.testing.assert_allclose(
        adapted(Normalization(), seen)(unseen), ranked(seen).transform(unseen), atol=0.003
    )


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_small_data_gives_the_same_ranks(distribution):
    data = np.float64([[1, 7], [2, 7], [2, 7], [2, 7], [5, 7], [9, 7], [9, 7], [20, 7], [40, 7]])
    probe = np.repeat([[-9], [1], [1.5], [2], [3], [7], [9], [39], [40], [99], [NAN]], 2, axis=1)
    expected = ranked(data, 9, output_distribution=distribution).transform(probe)
    layer = adapted(Normalization(output_distribution=distribution), data)
    np.testing.assert_allclose(layer(probe), expected, atol=1e-5)


def test_the_normal_curve_far_into_its_tails():
    ranks = np.concatenate([np.logspace(-7, -0.31, 300), 1 - np.logspace(-7, -0.31, 300)])
    layer = adapted(Normalization(output_distribution="normal", dtype="float64"), [0, 1])
    np.testing.assert_allclose(layer(ranks), tf.math.ndtri(ranks), atol=1e-6, rtol=0)


@pytest.mark.parametrize("size", [4, 10, 336_776])
def test_robust_scaling_of_flights(flights, size):
    data = flights[[*COLUMNS, "year"]][:size]
    expected = preprocessing.RobustScaler().fit_transform(data)
    tolerance = 1e-6 if size < 100 else 0.005
    np.testing.assert_allclose(adapted(Robust(), data)(data), expected, tolerance, tolerance)


@pytest.mark.parametrize("kind", [Normalization, Robust])
class TestBoth:
    def test_gaps(self, kind):
        data = [[0, NAN], [0, NAN], [0, NAN], [1, NAN], [8, NAN]]
        assert np.isnan(adapted(kind(), data)([[NAN, 1]])).all()
        filling = adapted(kind(fill_missing=True), data)
        assert_same(filling([[NAN, NAN]]), filling([[0, 1]]))
        assert np.isfinite(filling([[NAN, NAN]])).all()

    def test_weights_are_like_repeated_rows(self, kind):
        values, weights = np.array([1.0, 2, 5, 9, 1000]), [1, 3, 2, 4, 0]
        weighted = adapted(kind(), {"x": values, "w": weights}, "w")
        repeated = adapted(kind(), {"x": np.repeat(values, weights)})
        assert_same(weighted({"x": values}), repeated({"x": values}))

    def test_a_pair_holds_labels(self, kind):
        pairs = tf.data.Dataset.from_tensor_slices(([1.0, 2, 3], [0, 0, 1])).batch(2)
        assert_same(adapted(kind(), pairs)([2.5]), adapted(kind(), [1, 2, 3])([2.5]))

    def test_infinite_values_keep_their_order(self, kind):
        values = [-np.inf, *range(9), np.inf]
        mapped = adapted(kind(), values)([-np.inf, -5, *range(9), 99, np.inf])
        assert (np.diff(mapped) >= 0).all() and mapped[0] < mapped[1] < mapped[-2] < mapped[-1]
