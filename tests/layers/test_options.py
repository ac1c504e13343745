"""Folds, smoothing, rare and missing keys, resuming, `inverse` and `to_table`."""

import datetime
import decimal

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import metrics, preprocessing
from support import rank_error
from support.layers import KINDS, TABLE, adapted, assert_same, model_of, unfolded

from tf_custom_ops._features._folds import Sums
from tf_custom_ops.data import (
    Correlation,
    Count,
    CountDistinct,
    Max,
    Mean,
    Quantiles,
    Sum,
    Variance,
)
from tf_custom_ops.layers import (
    GroupStatistics,
    QuantileDiscretization,
    QuantileNormalization,
    RobustScaling,
    StandardScaling,
)

NAN = np.nan
SCALERS = ["ranks", "scaled", "standard"]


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


def target_encoder(rows, smooth):
    encoder = preprocessing.TargetEncoder(smooth=smooth, target_type="continuous")
    return encoder.fit(rows[["tailnum"]], rows["late"])


@pytest.mark.parametrize("smoothing", ["auto", 5.0])
def test_each_fold_agrees_with_a_target_encoder_of_the_others(sample, smoothing):
    statistics = {"late": Mean("late"), "fold": Count()}
    options = {"folds": 4, "fold_by": "row", "dtype": "float64"}
    layer = adapted(GroupStatistics("tailnum", statistics, smoothing, **options), sample)
    expected = target_encoder(sample, smoothing).transform(sample[["tailnum"]])[:, 0]
    assert_same(layer(sample[["tailnum"]])["late"], expected)

    # The mean of all other rows, which an unseen key gets, tells the folds apart.
    folds = layer({"tailnum": ["new"] * len(sample), "row": sample["row"]}, training=True)["late"]
    found = layer(sample, training=True)["late"].numpy()
    assert len(np.unique(folds)) == 4
    for fold in np.unique(folds):
        is_in = folds.numpy() == fold
        encoder = target_encoder(sample[~is_in], smoothing)
        assert_same(found[is_in], encoder.transform(sample[is_in][["tailnum"]])[:, 0])


def test_every_statistic_is_that_of_the_other_rows():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"k": random.integers(9, size=60), "id": np.arange(60) % 20})
    rows = rows.assign(
        x=1e9 + np.where(rows.index % 7, random.normal(size=60), NAN), w=rows.index % 3
    )
    statistics = {
        kind.__name__: kind("x") for kind in (Count, Sum, Mean, Variance, Max, CountDistinct)
    }
    statistics |= {"ends": Quantiles("x", [0, 0.5, 1]), "r": Correlation("x", "id")}
    options = {"min_count": 3, "fill_missing": True, "dtype": "float64"}
    layer = adapted(GroupStatistics("k", statistics, folds=3, fold_by="id", **options), rows, "w")
    folds = layer(rows.assign(k=-1), training=True)["Mean"].numpy()
    for fold in np.unique(folds):
        others = adapted(unfolded("k", statistics, **options), rows[folds != fold], "w")
        assert_same(layer(rows[folds == fold], training=True), others(rows[folds == fold]))


def test_a_training_row_learns_nothing_of_its_own_label():
    random = np.random.default_rng(0)
    rows = {"k": random.integers(2000, size=6000), "id": np.arange(6000)}
    noise = random.integers(2, size=6000)

    def encode(labels, training):
        layer = GroupStatistics("k", {"y": Mean("y")}, "auto", folds=5, fold_by="id")
        return adapted(layer, rows | {"y": labels})(rows, training=training)["y"].numpy()

    assert metrics.roc_auc_score(noise, encode(noise, False)) > 0.8
    assert metrics.roc_auc_score(noise, encode(noise, True)) == pytest.approx(0.5, abs=0.025)
    assert encode(np.where(rows["id"] == 7, 1e12, noise), True)[7] == encode(noise, True)[7]


@pytest.mark.parametrize(
    "forms",
    [
        [
            [1, 2, 3, 4] * 5,
            np.float32([1, 2, 3, 4] * 5),
            list("1234" * 5),
            [[1], [2], [3], [4]] * 5,
        ],
        [np.arange(20) / 10, np.float32(np.arange(20) / 10)],
        [[None, *range(19)], [NAN, *range(19)], ["", *map(str, range(19))]],
        [np.arange(20).astype("M8[D]"), np.arange(20) * 86_400_000_000],
        [[decimal.Decimal(10**18 + n) for n in range(20)], 10**18 + np.arange(20)],
    ],
    ids=["integers", "fractions", "gaps", "dates", "decimals"],
)
def test_a_fold_goes_by_value_in_any_dtype(forms):
    rows = {"k": [0] * 20, "y": 2.0 ** np.arange(20)}
    layer = GroupStatistics("k", {"y": Sum("y")}, folds=3, fold_by="id")
    expected = adapted(layer, rows | {"id": forms[0]})(rows | {"id": forms[0]}, training=True)
    for form in forms:
        assert_same(layer(rows | {"id": form}, training=True), expected)
    tensors = {"k": tf.zeros([20], tf.int64), "id": tf.constant(forms[1])}
    assert_same(tf.function(layer)(tensors, training=True), expected)


def test_fit_trains_on_folds_and_predict_needs_none():
    rows = {"k": np.zeros(20, np.int64), "id": np.arange(20)}
    layer = adapted(GroupStatistics("k", {"n": Count()}, folds=2, fold_by="id"), rows)
    inputs = {name: keras.Input([], dtype="int64", name=name) for name in rows}
    model = keras.Model(
        inputs, keras.layers.Dense(1, kernel_initializer="ones")(layer(inputs)["n"][:, None])
    )
    model.compile(keras.optimizers.SGD(0.0), "mae")
    assert model.fit(rows, np.zeros(20), verbose=0).history["loss"][0] <= 10
    assert model.predict(rows, verbose=0).ravel().tolist() == [20] * 20
    assert model.evaluate(rows, np.zeros(20), verbose=0) == 20
    assert layer({"k": [0]})["n"] == layer({"k": [0], "id": [{}]}, training=False)["n"] == 20


def test_rows_with_their_fold_by_columns_get_the_other_folds_but_not_in_an_export(tmp_path):
    rows = {"k": np.zeros(20, np.int64), "id": np.arange(20)}
    layer = adapted(GroupStatistics("k", {"n": Count()}, fold_by="id"), rows)
    expected = layer(rows, training=True)
    assert layer.get_config()["folds"] == 5 and np.max(expected["n"]) < 20
    inputs = {name: keras.Input([], dtype="int64", name=name) for name in rows}
    model = keras.Model(inputs, layer(inputs))
    [mapped] = tf.data.Dataset.from_tensors(rows).map(layer)
    for found in (layer(pd.DataFrame(rows)), mapped, model(rows), tf.function(model)(rows)):
        assert_same(found, expected)

    model.export(str(tmp_path / "export"), verbose=False)
    served = tf.saved_model.load(tmp_path / "export")
    for call in (served.serve, lambda rows: served.signatures["serving_default"](**rows)):
        assert_same(call(keras.tree.map_structure(tf.constant, rows))["n"], [20] * 20)

    def save_traced(**options):
        traced = tf.function(lambda k, id: layer({"k": k, "id": id}, **options))
        signature = traced.get_concrete_function(*map(tf.constant, rows.values()))
        tf.saved_model.save(layer, tmp_path / "traced", signature)

    with pytest.raises(ValueError, match="training=False"):
        save_traced()
    save_traced(training=False)


def test_the_work_for_folds_is_linear(monkeypatch):
    sizes, combined = [], Sums.combined
    monkeypatch.setattr(
        Sums,
        "combined",
        lambda self, *axis: sizes.append(self.weight.size) or combined(self, *axis),
    )
    rows = {"k": np.arange(1000) % 10, "id": np.arange(1000)}
    adapted(counter(folds=100, fold_by="id"), rows)
    assert sum(sizes) < 10 * 100 * 10


FOLDED = {"folds": 2, "fold_by": "id"}
IDS = {"k": [1] * 9, "id": 2**40 + np.arange(9)}


def counter(**options):
    return GroupStatistics("k", {"n": Count()}, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: counter(folds=2), ValueError, "go together"),
        (lambda: counter(folds=1, fold_by="id"), ValueError, "folds must be between 2"),
        (lambda: counter(folds=2, fold_by="k"), ValueError, "all rows of a key in one fold"),
        (lambda: counter(folds=False, fold_by="id"), ValueError, "go together"),
        (
            lambda: GroupStatistics("k", {"m": Mean("y")}),
            ValueError,
            r"\['m'\].*fold_by=.*folds=False",
        ),
        (lambda: GroupStatistics("k", {"m": Max("y")}), ValueError, "fold_by="),
        (lambda: counter(**FOLDED).adapt({"k": [1, 2], "id": [1, 1]}), ValueError, "one fold"),
        (lambda: adapted(counter(**FOLDED), IDS)({"k": [1]}, training=True), ValueError, "'id'"),
        (
            lambda: adapted(counter(**FOLDED), IDS)(
                {"k": [1], "id": np.float32([1])}, training=True
            ),
            TypeError,
            "float32 rounds",
        ),
        (
            lambda: adapted(counter(**FOLDED), IDS)({"k": [1], "id": tf.ones([1], tf.bfloat16)}),
            TypeError,
            "bfloat16 rounds",
        ),
        (lambda: counter(smoothing="some"), ValueError, "smoothing.*'some'"),
        (lambda: counter(min_count=0), ValueError, "min_count"),
        (lambda: RobustScaling(min_count=2), ValueError, "need by="),
        (lambda: RobustScaling().adapt([1], reset_state=False), ValueError, "resumable=True"),
        (lambda: RobustScaling().to_table(), RuntimeError, "adapt"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.endswith(("key", "statistics"))])
def test_rare_and_missing_keys(kind):
    keys = np.array(["common"] * 40 + [None] * 17 + ["rare"] * 3)
    table = TABLE | {"k": keys}

    def as_key(layer, key):
        return layer(TABLE | {"k": [key] * 60})

    plain = adapted(KINDS[kind](), table)
    layer = adapted(KINDS[kind](min_count=4, missing_is_key=True), table)
    named = adapted(KINDS[kind](), TABLE | {"k": np.where(keys == None, "gap", keys)})  # noqa: E711
    assert_same(as_key(layer, "common"), as_key(plain, "common"))
    assert_same(as_key(layer, "rare"), as_key(plain, "new"))
    assert_same(as_key(plain, None), as_key(plain, "new"))
    assert_same(as_key(layer, None), as_key(named, "gap"))


def test_a_missing_part_of_a_key_in_a_graph():
    table = {"a": [1, 1, None], "b": [None, 5, 5], "x": [1, 2, 4]}
    layer = adapted(unfolded(["a", "b"], {"x": Sum("x")}, missing_is_key=True), table)
    keys = {"a": tf.constant([1, NAN, NAN]), "b": tf.constant([NAN, 5, NAN])}
    assert_same(tf.function(layer)(keys)["x"], [1, 4, 0])


def test_fill_missing():
    table = {"k": [1, 2, 2], "x": [1, 2, 6]}
    for fill, expected in ((False, NAN), (True, 7)):
        layer = adapted(unfolded("k", {"v": Variance("x")}, fill_missing=fill), table)
        assert_same(layer({"k": [1, 2]})["v"], [expected, 8])


@pytest.mark.parametrize("kind", KINDS)
def test_later_data_adds_to_what_a_saved_layer_knew(kind, tmp_path):
    first = {name: part[:25] for name, part in TABLE.items()} | {"b": TABLE["b"][:25].astype(int)}
    later = {name: TABLE[name][25:] for name in reversed(TABLE)} | {"w": np.ones(35)}
    model = model_of(KINDS[kind](resumable=True))
    adapted(model.layers[-1], first, reset_state=False)
    model.save(tmp_path / "model.keras")
    layer = keras.saving.load_model(tmp_path / "model.keras").layers[-1]
    expected = adapted(model_of(KINDS[kind]()).layers[-1], TABLE)(TABLE)
    with pytest.raises(ValueError, match="needs the column"):
        adapted(layer, {"k": ["x"]}, reset_state=False)
    assert_same(adapted(layer, later, "w", reset_state=False)(TABLE), expected, rtol=1e-5)
    assert_same(adapted(layer, first)(TABLE), model.layers[-1](TABLE))


@pytest.mark.parametrize("by", [None, "k"])
def test_many_months_keep_epsilon_in_a_small_state(by):
    random, layer = np.random.default_rng(0), QuantileDiscretization(10, by=by, resumable=True)
    months = [np.float32(random.normal(month, 1, 30_000)) for month in range(12)]
    for values in months:
        adapted(
            layer, {"x": values, "k": np.ones(len(values), bool)}, columns="x", reset_state=False
        )
    cuts = layer.to_table()["upper"][:-1]
    assert rank_error(np.concatenate(months), np.arange(1, 10) / 10, cuts) <= 0.01
    layer.save_own_variables(entries := {})
    assert sum(entry.nbytes for entry in entries.values()) < 25_000


def test_a_layer_with_named_columns_resumes_from_a_matrix():
    layer = adapted(RobustScaling(resumable=True), {"a": [0], "b": [0]})
    adapted(adapted(layer, [[1, 10]]), [[3, 30]], reset_state=False)
    assert layer({"a": [2], "b": [30]}) == {"a": 0, "b": 1}
    with pytest.raises(ValueError, match=r"resumes with the columns \['a', 'b'\]"):
        adapted(layer, {"c": [1]}, columns="c", reset_state=False)


@pytest.mark.parametrize("other", [{"by": ["b", "a"]}, {"by": ["a", "b"], "missing_is_key": True}])
def test_stored_keys_that_would_mean_something_else_are_refused(other):
    layer = adapted(RobustScaling(by=["a", "b"]), {"a": [1], "b": [2], "x": [3]})
    layer.save_own_variables(entries := {})
    with pytest.raises(ValueError, match="does not fit"):
        RobustScaling(**other).load_own_variables(entries)


def test_weights_alone_cannot_be_resumed_and_an_export_has_no_state(tmp_path):
    source, layer = (adapted(QuantileNormalization(9, resumable=True), TABLE[n]) for n in "ab")
    layer.set_weights(source.get_weights())
    with pytest.raises(ValueError, match="cannot resume"):
        adapted(layer, [1], reset_state=False)
    keras.Sequential([keras.Input([]), source]).export(str(tmp_path), verbose=False)
    stored = tf.train.list_variables(str(tmp_path / "variables" / "variables"))
    assert {tuple(shape) for name, shape in stored if "OBJECT_GRAPH" not in name} == {(1, 9)}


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


def test_the_table_of_bins_has_their_shares(sample):
    layer = QuantileDiscretization(4, 1e-4, columns=["distance", "air_time"], by=["origin", "day"])
    table = pd.DataFrame(adapted(layer, sample, "hour").to_table())
    assert list(table) == ["origin", "day", "column", "bin", "lower", "upper", "share"]
    for name, bins in layer(sample).items():
        rows = sample.assign(bin=bins).merge(
            table[table["column"] == name], on=["origin", "day", "bin"]
        )
        assert rows[name].between(rows["lower"], rows["upper"], "left").sum() == len(sample)
        totals = [
            rows.groupby(by)["hour"].transform("sum")
            for by in (["origin", "day", "bin"], ["origin", "day"])
        ]
        assert_same(rows["share"], totals[0] / totals[1])


def test_the_tables_of_the_other_layers():
    day = datetime.datetime(2013, 1, 1)
    table = {"column": [day, day, None], "x": [1, 3, 9]}
    keyed = {"by": "column", "missing_is_key": True}
    statistics = {"n": Count(), "ends": Quantiles("x", [0, 1])}
    for layer, data, expected in (
        (
            RobustScaling(),
            [[1, 10], [3, 30]],
            {"column": [0, 1], "median": [2, 20], "scale": [1, 10]},
        ),
        (
            QuantileNormalization(),
            {"x": [1, 5]},
            {"column": ["x", "x"], "quantile": [1, 5], "rank": [0, 1]},
        ),
        (
            StandardScaling(**keyed),
            table,
            {
                "column": [day, None],
                "column_": ["x", "x"],
                "mean": [2, 9],
                "scale": [1, np.std([1, 3, 9])],
            },
        ),
        (
            unfolded(statistics=statistics, **keyed),
            table,
            {"column": [day, None], "n": [2, 1], "ends[0]": [1, 9], "ends[1]": [3, 9]},
        ),
    ):
        found = type(layer).from_config(adapted(layer, data).get_config()).to_table()
        assert {name: column.tolist() for name, column in found.items()} == expected


def test_shares_are_unknown_for_boundaries_from_elsewhere():
    layer = adapted(QuantileDiscretization(2), [1, 2])
    layer.set_weights(adapted(QuantileDiscretization(2), [5, 5, 6]).get_weights())
    for each in (layer, QuantileDiscretization(bin_boundaries=[1])):
        assert np.isnan(each.to_table()["share"]).all()
