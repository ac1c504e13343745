"""Out-of-fold statistics of GroupStatistics, and the arguments that it refuses."""

import decimal

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import metrics, preprocessing
from support.layers import adapted, assert_same, unfolded

from tf_custom_ops._analysis import Moments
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
from tf_custom_ops.layers import GroupStatistics, RobustScaling

NAN = np.nan


@pytest.fixture(scope="module")
def sample(flights):
    rows = flights[:20_000].dropna(subset="arr_delay").reset_index(drop=True)
    return rows.assign(row=rows.index, late=(rows["arr_delay"] > 15) * 1.0)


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
    ids=["integers", "fractions", "nulls", "dates", "decimals"],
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
    sizes, pooled = [], Moments.pooled
    monkeypatch.setattr(
        Moments, "pooled", lambda self: sizes.append(self.weights.size) or pooled(self)
    )
    rows = {"k": np.arange(1000) % 10, "id": np.arange(1000)}
    adapted(counter(folds=100, fold_by="id"), rows)
    assert 0 < sum(sizes) < 10 * 100 * 10


FOLDED = {"folds": 2, "fold_by": "id"}
IDS = {"k": [1] * 9, "id": 2**40 + np.arange(9)}


def counter(**options):
    return GroupStatistics("k", {"n": Count()}, **options)


def test_a_batch_with_too_few_ids_does_not_count():
    layer = counter(**FOLDED)
    layer.update_state(IDS)
    with pytest.raises(ValueError, match="equal lengths"):
        layer.update_state(IDS | {"id": [1, 2]})
    layer.finalize_state()
    assert layer({"k": [1]})["n"] == 9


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
