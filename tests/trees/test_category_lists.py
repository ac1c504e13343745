"""LightGBM's names of categories go to their own columns, or the input is refused."""

import keras
import library_models as models
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import tf_custom_ops as tfco

lightgbm = pytest.importorskip("lightgbm")

ROWS = 200
UNDECIDED = "does not store which columns.*categorical_columns="


def train(frame, declared="auto", **options):
    """Returns a model whose label depends on every column."""
    rng = np.random.default_rng(0)
    label = sum(rng.normal(size=ROWS + 1)[pd.factorize(frame[name])[0]] for name in frame)
    data = lightgbm.Dataset(frame, label, categorical_feature=declared)
    return lightgbm.train(models.LIGHTGBM_DEFAULTS | options, data, 8)


def draw(seed, low, high):
    return np.random.default_rng(seed).integers(low, high + 1, ROWS)


def plain(frame):
    return {name: np.asarray(frame[name]) for name in frame}


def assert_right(trees, inputs, booster, frame):
    np.testing.assert_array_equal(trees.predict(inputs, "raw")[:, 0], booster.predict(frame))


def random_frame(rng):
    """Few short lists, of which training lacks some names, so that many columns fit each."""
    columns = {}
    for name in "abcde"[: rng.integers(2, 6)]:
        size = rng.integers(2, 6)
        codes = rng.integers(rng.integers(2), size - rng.integers(2) + (size == 2), ROWS) % size
        names = [list(f"{name}wxyz"), [1, 2, 3, 4, 5], [10, 20, 30, 40, 50], range(5)]
        holes = np.where(rng.random(ROWS) < rng.choice([0, 0.1]), -1, codes)
        named = pd.Categorical.from_codes(holes, names[rng.integers(4)][:size], rng.random() < 0.3)
        columns[name] = [named, named, named, codes, codes > 0, codes / 4][rng.integers(6)]
    return pd.DataFrame(columns)


@pytest.mark.parametrize("seed", range(4))
def test_any_frame_is_read_right_or_refused(seed):
    rng, refusals = np.random.default_rng(seed), []
    for _ in range(25):
        frame = random_frame(rng)
        some = [name for name in frame if frame[name].dtype != float and rng.random() < 0.5]
        booster = train(frame, some if rng.random() < 0.6 else "auto")
        columns = frame.select_dtypes("category").columns
        told = tfco.trees.load(booster, categorical_columns=columns)
        assert_right(told, plain(frame), booster, frame)
        assert_right(trees := tfco.trees.load(booster), frame, booster, frame)
        used = frame.columns[booster.feature_importance() > 0]
        for inputs in plain(frame), plain(frame[used if len(used) else ["a"]]):
            try:
                assert_right(trees, inputs, booster, frame)
            except TypeError as error:
                refusals.append(str(error))
    assert 0 < len(refusals) < 35
    assert all("categorical_columns=" in message for message in refusals)


def test_two_trainings_that_write_the_same_file():
    first, second, months = draw(0, 0, 1), draw(1, 0, 11), range(1, 13)
    usual = pd.DataFrame({"a": first, "b": pd.Categorical.from_codes(second, months)})
    other = pd.DataFrame({"a": pd.Categorical.from_codes(first, months), "b": second})
    booster = train(usual)
    assert booster.model_to_string() == train(other, ["b"]).model_to_string()
    trees = tfco.trees.load(booster)
    for frame, column in (usual, "b"), (other, "a"):
        assert_right(trees, frame, booster, frame)
        with pytest.raises(TypeError, match=UNDECIDED):
            trees.predict(plain(frame))
        told = tfco.trees.load(booster, categorical_columns=[column])
        assert_right(told, plain(frame), booster, frame)


def test_names_that_equal_their_codes_differ_from_them_in_an_unseen_one():
    size = pd.Categorical.from_codes(draw(0, 0, 2), range(3), ordered=True)
    booster = train(frame := pd.DataFrame({"size": size, "flag": draw(1, 0, 1)}))
    rows = frame.assign(size=size.rename_categories({2: 99}))
    with pytest.raises(TypeError, match=UNDECIDED):
        tfco.trees.load(booster).predict(plain(rows))
    assert_right(tfco.trees.load(booster, categorical_columns=["size"]), plain(rows), booster, rows)


@pytest.mark.parametrize(
    "other",
    [draw(1, 0, 1) > 0, draw(1, 0, 4) / 4, draw(1, 0, 12), draw(1, -1, 1)],
    ids=["booleans", "fractions", "too large", "negative"],
)
def test_numbers_need_no_help_if_no_other_column_fits(other):
    frame = pd.DataFrame({"other": other, "month": pd.Categorical(draw(0, 1, 12))})
    booster = train(frame)
    assert_right(tfco.trees.load(booster), plain(frame), booster, frame)


def test_text_needs_no_help_even_where_it_is_missing():
    names = {"from": pd.Categorical.from_codes(draw(0, 0, 2), list("abc"))}
    names["to"] = pd.Categorical.from_codes(draw(1, 0, 2), list("xyz"))
    booster = train(frame := pd.DataFrame({**names, "flag": draw(2, 0, 1)}))
    trees = tfco.trees.load(booster)
    assert_right(trees, frame.to_numpy(), booster, frame)
    with pytest.raises(TypeError, match=r"\['from'\] must hold the names"):
        trees.predict(plain(frame) | {"from": draw(0, 0, 2), "flag": np.full(ROWS, np.nan)})
    frame.loc[:, "from"] = None
    assert_right(trees, plain(frame) | {"from": np.full(ROWS, np.nan)}, booster, frame)


def test_forced_bins_do_not_hide_codes(tmp_path):
    (bins := tmp_path / "bins.json").write_text('[{"feature": 0, "bin_upper_bound": [1.3]}]')
    size = pd.Categorical.from_codes(draw(0, 0, 2), [10, 20, 30], ordered=True)
    frame = pd.DataFrame({"size": size, "flag": draw(1, 0, 1)})
    booster = train(frame, forcedbins_filename=str(bins))
    trees = tfco.trees.load(booster)
    assert "1.3" in trees.describe(0) + trees.describe(1)
    assert_right(trees, frame, booster, frame)


@pytest.fixture(scope="module")
def frame():
    columns = {"on sale": draw(0, 0, 1), "shop id": draw(1, 1, 5) * 10, "price": draw(2, 0, 99)}
    return pd.DataFrame(columns).astype({"shop id": "category"})


def test_a_layer_asks_when_it_is_built_and_keeps_the_answer(frame, tmp_path):
    (booster := train(frame)).save_model(file := tmp_path / "model.txt")
    inputs = {name: keras.Input([], dtype="int64", name=name) for name in frame}
    with pytest.raises(TypeError, match=UNDECIDED):
        tfco.layers.Forest(file)(inputs)
    layer = tfco.layers.Forest(tfco.trees.load(file, categorical_columns=["shop id"]))
    keras.Model(inputs, layer(inputs)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(model(plain(frame))[:, 0], booster.predict(frame))


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ("shop id", TypeError, "must be a list of names, got 'shop id'"),
        (1, TypeError, "must be a list of names, got 1"),
        (["store"], ValueError, "has 'store', which is no feature"),
        ([], ValueError, r"each of the 1 columns .* got \[\]"),
        (["shop id", "on sale"], ValueError, "each of the 1 columns"),
        (["price"], ValueError, r"has 'price', but its values .* codes of \[10, 20"),
    ],
)
def test_categorical_columns_that_do_not_fit(columns, error, message, frame):
    with pytest.raises(error, match=f"categorical_columns .*{message}"):
        tfco.trees.load(train(frame), categorical_columns=columns)


def test_categorical_columns_is_only_for_lightgbm():
    tree = DecisionTreeRegressor().fit([[1.0], [3.0]], [10, 20])
    with pytest.raises(ValueError, match=r"only for LightGBM, got \['a'\] for this DecisionTree"):
        tfco.trees.load(tree, categorical_columns=["a"])
