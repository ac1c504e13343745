"""The forms of input that `predict` takes, and how other libraries' trees are shown."""

import json

import library_models as models
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import tensorflow as tf
from matplotlib import pyplot
from sklearn.tree import DecisionTreeRegressor
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run

lightgbm = pytest.importorskip("lightgbm")

FRAME = models.frame(text=["é", "b", "東京", "a b", "a long name of a carrier", "q", "r"])
ARRAYS = {name: np.asarray(FRAME[name]) for name in FRAME}
ARRAYS["carrier"] = np.array(["" if x != x else x for x in FRAME["carrier"]], object)


@pytest.fixture(scope="module")
def booster():
    return lightgbm.train(models.LIGHTGBM_DEFAULTS, lightgbm.Dataset(FRAME, models.Y), 6)


@pytest.fixture(scope="module")
def trees(booster):
    return tfco.trees.load(booster)


def test_tables_of_every_kind(trees, booster):
    expected, arrow = booster.predict(FRAME)[:, None], pa.table(FRAME)
    lists = arrow.to_pydict()
    codes = {name: FRAME[name].cat.codes.replace(-1, np.nan) for name in ("carrier", "shop")}
    matrix = FRAME.assign(**codes).to_numpy(float)
    for inputs in [
        *(FRAME.assign(other=[{}] * len(FRAME)), FRAME.convert_dtypes(), pd.DataFrame(lists)),
        *(arrow, pa.table(lists), pl.DataFrame(lists), pl.from_arrow(arrow), lists, ARRAYS),
        ARRAYS | {"shop": ARRAYS["shop"].astype(float), "carrier": ARRAYS["carrier"].astype(str)},
        {name: values[:, None] for name, values in ARRAYS.items()},
        {name: tf.constant(values) for name, values in ARRAYS.items()},
        *(matrix, np.asfortranarray(matrix), matrix.tolist(), tf.Variable(matrix)),
        np.ma.masked_array(np.nan_to_num(matrix), np.isnan(matrix)),
    ]:
        np.testing.assert_array_equal(trees.predict(inputs), expected, strict=True)
    assert trees.predict(FRAME[:0]).shape == trees.predict(matrix[:0]).shape == (0, 1)
    for row in 0, FRAME["carrier"].isna().argmax():
        assert trees.predict(FRAME[row : row + 1]) == expected[row]
        assert trees.predict({name: x[row] for name, x in lists.items()}) == expected[row]


def test_in_graphs(trees, booster):
    rows = ARRAYS | {"shop": ARRAYS["shop"] + np.arange(len(FRAME)) % 2}
    rows["carrier"] = np.where(rows["carrier"] == "q", "new", rows["carrier"])
    expected = booster.predict(
        pd.DataFrame(rows).astype({"carrier": "category", "shop": "category"})
    )
    dataset = tf.data.Dataset.from_tensor_slices(rows)
    for each in dataset, dataset.batch(100):
        np.testing.assert_array_equal(np.vstack(list(each.map(trees.predict)))[:, 0], expected)
    specs = {name: tf.TensorSpec(None, x.dtype) for name, x in dataset.element_spec.items()}
    predict = tf.function(lambda inputs: trees.predict(inputs), input_signature=[specs])
    np.testing.assert_array_equal(predict(rows)[:, 0], expected)

    matrix = models.probes()[:, [0, 2, 1, 2]]
    specs = [tf.TensorSpec([None, None], tf.float64)]
    compiled = tf.function(lambda x: trees.predict(x), input_signature=specs, jit_compile=True)
    np.testing.assert_array_equal(compiled(matrix)[:, 0], booster.predict(matrix))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"carrier": np.zeros(len(FRAME))}, r"\['carrier'\] must hold the names of its categories"),
        ({"shop": ARRAYS["carrier"]}, r"\['shop'\] must hold numbers"),
        ({"größe m": ARRAYS["carrier"]}, r"no names of categories for inputs\['größe m'\]"),
        ({"größe m": FRAME["shop"]}, r"no names of categories for inputs\['größe m'\]"),
        ({"größe m": ARRAYS["shop"].astype("M8[s]")}, "holds times"),
        ({"shop": [1]}, r"\['shop'\] has 1 rows, but inputs\['größe m'\] has 240"),
        ({"shop": np.ones((240, 2))}, r"\['shop'\] must have one value in each row"),
        ({"carrier": [["a"], []]}, r"\['carrier'\] must have one value in each row"),
        ({"shop": tf.ragged.constant([[1], []])}, r"\['shop'\] must be dense"),
    ],
)
def test_bad_columns(trees, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trees.predict(ARRAYS | change)


def test_bad_arguments(trees):
    for inputs, message in [
        (FRAME.drop(columns="shop"), "needs the column 'shop'"),
        (np.zeros((2, 3)), r"shape \[rows, 4\], got the shape \[2, 3\]"),
        (np.zeros(4), r"got the shape \[4\]"),
        (tf.sparse.eye(4), "must be dense"),
        (scipy.sparse.eye(4).tocsr(), "must be dense"),
        (np.zeros((2, 4), complex), "inputs"),
        (None, "inputs"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            trees.predict(inputs)
    with pytest.raises(ValueError, match=r"output must be .* got 'margin'"):
        trees.predict(FRAME, "margin")
    with pytest.raises(TypeError, match="only for an estimator's export"):
        trees.feature_matrix(FRAME)


@pytest.mark.parametrize(
    "names",
    [
        [False, True],
        [-0.1, 0.5, 2.0],
        [-(2**60), 2**60, 2**60 + 1],
        np.uint64([1, 2**63, 2**63 + 1]),
    ],
    ids=["bool", "float", "int64", "uint64"],
)
def test_categories_that_are_numbers(names):
    codes = models.CLASSES % len(names)
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes, names)})
    booster = lightgbm.train(models.LIGHTGBM_DEFAULTS, lightgbm.Dataset(frame, codes), 2)
    values = np.array(names)[codes]
    for inputs in frame, {"c": values}, {"c": tf.constant(values)}:
        found = tfco.trees.load(booster).predict(inputs)
        np.testing.assert_array_equal(found[:, 0], booster.predict(frame))


def test_a_frame_goes_by_position_only_if_the_model_has_no_names():
    rows = pd.DataFrame({"b": [0, 1], "a": [5, 5]})
    unnamed = tfco.trees.load(DecisionTreeRegressor().fit(rows.to_numpy(), [1, 2]))
    for inputs in rows, {"x0": rows["b"]}:
        assert unnamed.predict(inputs).numpy().tolist() == [[1], [2]]
    named = tfco.trees.load(DecisionTreeRegressor().fit(rows, [1, 2]))
    for each, inputs in (unnamed, dict(rows)), (named, rows.rename(columns=str.upper)):
        with pytest.raises(ValueError, match="needs the column"):
            each.predict(inputs)
    # These columns have the names that the model generates, but not in those positions.
    unnamed = tfco.trees.load(DecisionTreeRegressor().fit([[5, 0], [5, 1]], [1, 2]))
    rows = pd.DataFrame({"x1": [5, 5], "x2": [0, 1]})
    assert unnamed.predict(rows).numpy().tolist() == [[1], [2]]
    with pytest.raises(ValueError, match=r"must have 2 columns.* got 3"):
        unnamed.predict(rows.assign(y=0))


def test_describe_plot_and_inspect(tmp_path, capsys):
    rows = pd.DataFrame({"x": [1, 1, 4, 4] * 9, "c": pd.Categorical(["a\n", "b"] * 18)})
    parameters = {"objective": "multiclass", "num_class": 3, "boost_from_average": False}
    data = lightgbm.Dataset(rows, [0, 1, 2, 2] * 9)
    lightgbm.train(models.LIGHTGBM_DEFAULTS | parameters, data, 1).save_model(
        file := tmp_path / "m"
    )
    trees = tfco.trees.load(file)
    assert trees.describe(2).startswith("x <= 2.5000000000000004 or missing")
    assert r"c in {a\n}" in trees.describe(0) + trees.describe(1)
    assert trees.describe(2).splitlines()[-1] == "  no: +0.6 to output 2"
    matplotlib.use("agg")
    boxes = [text for text in trees.plot(0).axes[0].texts if text.get_bbox_patch()]
    pyplot.close("all")
    assert len(boxes) == len(trees.describe(0).splitlines())

    assert _run(["inspect", str(file), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [each["dtype"] for each in report["inputs"].values()] == ["float64", "string"]
    assert (report["trees"], report["logits"], report["features"]) == (3, 3, ["x", "c"])
    assert _run(["inspect", str(file)]) == 0
    assert "LightGBM model:\n  x: float64\n  c: string, 2 categories" in capsys.readouterr().out
    file.write_text("x,c\n")
    assert _run(["inspect", str(file)]) == 2


@pytest.mark.parametrize("name", old.TREE_NAMES)
def test_exports_predict_too(name):
    trees = tfco.trees.load(old.MODELS[name] / "model")
    inputs, outputs = old.arrays(name, "inputs"), old.arrays(name, "outputs")
    logits = outputs["logits" if "logits" in outputs else "predictions"]
    np.testing.assert_array_equal(trees.predict(inputs, "raw"), logits, strict=True)
    value = next(
        outputs[key] for key in ("logistic", "probabilities", "predictions") if key in outputs
    )
    np.testing.assert_allclose(
        tf.function(lambda x: trees.predict(x))(tf.nest.map_structure(tf.constant, dict(inputs))),
        value,
        1e-6,
        1e-6,
    )
    assert trees.predict(inputs, "leaf").shape == (len(logits), len(trees))
