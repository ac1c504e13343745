"""The scalers: agreement with scikit-learn, values without spread or bound, and `inverse`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import preprocessing
from support.layers import KINDS, TABLE, adapted, assert_same

import tf_custom_ops as tfco
from tf_custom_ops.layers import QuantileNormalization, RobustScaling, StandardScaling

SCALERS = ["ranks", "scaled", "standard"]
FIVE = [1, 2, 3, 4, 5]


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
    def test_missing_values(self, kind):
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


@pytest.fixture(scope="module")
def sample(flights):
    rows = flights[:20_000].dropna(subset="arr_delay").reset_index(drop=True)
    return rows.assign(row=rows.index, late=(rows["arr_delay"] > 15) * 1.0)


def test_standard_scaling_agrees_with_scikit_learn(flights):
    data = flights[["dep_delay", "air_time", "year"]][:50_000]
    for weights in (None, flights["distance"][:50_000]):
        expected = preprocessing.StandardScaler().fit(data, sample_weight=weights).transform(data)
        assert_same(adapted(StandardScaling(), data, weights)(data), expected, rtol=1e-5)


def test_standard_scaling_by_key_agrees_with_pandas(sample):
    groups = sample.groupby("carrier")["arr_delay"]
    spread = groups.transform("std", ddof=0).replace(0, 1)
    layer = adapted(StandardScaling(columns="arr_delay", by="carrier"), sample)
    expected = (sample["arr_delay"] - groups.transform("mean")) / spread
    assert_same(layer(sample)["arr_delay"], expected)


@pytest.mark.parametrize("shape", [(8, 3), (8, 2, 3)])
def test_standard_scaling_of_a_matrix_by_key(shape):
    values, keys = np.random.default_rng(0).normal(size=shape), np.arange(8) // 4
    values[0, ..., 1] = NAN
    found = adapted(StandardScaling(by="k"), {"x": values, "k": keys})({"x": values, "k": keys})
    groups = values.reshape(2, -1, 3)
    expected = (groups - np.nanmean(groups, 1)[:, None]) / np.nanstd(groups, 1)[:, None]
    assert_same(found["x"], expected.reshape(shape))


@pytest.mark.parametrize("kind", [*SCALERS, *(f"{kind}_by_key" for kind in SCALERS)])
def test_inverse(kind):
    layer = adapted(KINDS[kind](columns=["a", "b"]), TABLE)
    known = np.isfinite(TABLE["a"])
    table = {name: part[known] for name, part in TABLE.items()}
    mapped = layer(table) | {"k": table["k"]}
    for call in (layer.inverse, tf.function(layer.inverse)):
        np.testing.assert_allclose(
            [call(mapped)[n] for n in "ab"], [table[n] for n in "ab"], atol=1e-3
        )
    assert np.isnan(layer.inverse({"a": [NAN], "b": [0], "k": ["x"]})["a"])


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_inverse_ranks_agree_with_scikit_learn(distribution):
    values, ranks = np.c_[[1.0, 2, 2, 5, 9, 40]], np.c_[[-9, -1, 0, 0.1, 0.5, 0.9, 1, 9]]
    theirs = preprocessing.QuantileTransformer(n_quantiles=6, output_distribution=distribution)
    layer = adapted(QuantileNormalization(output_distribution=distribution), values)
    assert_same(layer.inverse(ranks), theirs.fit(values).inverse_transform(ranks))


def test_a_model_predicts_a_scaled_target(tmp_path):
    layer = adapted(StandardScaling(), [[10], [30]])
    model = keras.Model(scaled := keras.Input([1]), layer.inverse(scaled))
    model.save(tmp_path / "model.keras")
    model.export(str(tmp_path / "export"), verbose=False)
    served = tf.saved_model.load(tmp_path / "export")
    for call in (keras.saving.load_model(tmp_path / "model.keras"), served.serve):
        assert call(np.float32([[2]])) == 40


@pytest.mark.parametrize("kind", [RobustScaling, StandardScaling])
@pytest.mark.parametrize("size", [0.3, 1e9])
def test_rounding_noise_is_no_spread(kind, size):
    layer = adapted(kind(dtype="float64"), size * np.array([1, 1 + 2e-16] * 3))
    assert layer([size + 0.5]).numpy() == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize(("last", "expected"), [(0.4, 0.1), (0.3, 0)])
def test_the_noise_of_a_sum(last, expected):
    values = [0.3] * 3 + [0.1 + 0.2] * 3 + [last]
    assert_same(adapted(RobustScaling(), values)(values)[-1], np.float32(expected))
    tiny = np.array(FIVE) * 1e-30
    assert_same(adapted(RobustScaling(), tiny)(tiny), [-1, -0.5, 0, 0.5, 1])


@pytest.mark.parametrize("kind", [RobustScaling, StandardScaling, QuantileNormalization])
def test_an_infinite_spread_is_refused(kind):
    with pytest.raises(ValueError, match=r"data\['x'\] has values that are infinite"):
        adapted(kind(), {"fine": FIVE[:4], "x": [1, 2, 3, np.inf]})
    with pytest.raises(ValueError, match=r"data\['x'\] has values that are infinite"):
        adapted(kind(by="k"), {"k": [1] * 20 + [2, 2], "x": [*range(21), -np.inf]})


def test_huge_values_are_scaled_or_refused():
    values = np.array(FIVE) * 1e160
    assert_same(adapted(RobustScaling(), values)(values), [-1, -0.5, 0, 0.5, 1])
    assert_same(adapted(QuantileNormalization(), values)(values), [0, 0.25, 0.5, 0.75, 1])
    with pytest.raises(ValueError, match=r"data\['x'\].*so large"):
        adapted(StandardScaling(), {"x": values})
