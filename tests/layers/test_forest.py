"""The `Forest` layer. test_round_trips.py has every way of saving it."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor
from support import FIXTURES, old_models
from support.serving import served_without_the_plugin

import tf_custom_ops as tfco
from tf_custom_ops.layers import Forest

STORED = FIXTURES / "forest_layer_v1"
# Its threshold lies between two values that float32 cannot tell apart.
CLOSE = np.repeat([[1.0], [1 + 1e-9]], 20, axis=0)
TIMES = 1.7e9 + np.arange(120.0)[:, None]


class Subclassed(keras.Model):
    def __init__(self, trees, **options):
        super().__init__(**options)
        self.forest = Forest(trees)

    def call(self, inputs):
        return self.forest(inputs)


def fitted(rows):
    return HistGradientBoostingRegressor(max_iter=2).fit(rows, np.arange(len(rows)))


@pytest.fixture(scope="module")
def stored():
    """A model that takes a dict with text, its rows, and LightGBM's predictions."""
    with np.load(STORED / "rows.npz") as arrays:
        rows = dict(arrays)
    rows["city"], expected = rows["city"].astype(object), rows.pop("expected")[:, None]
    return keras.saving.load_model(STORED / "model.keras"), rows, expected


def test_stored_layers_predict(stored):
    model, rows, expected = stored
    layer = pickle.loads((STORED / "layer.pickle").read_bytes())
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(25)
    mapped = np.vstack(list(dataset.map(layer)))
    for found in model(rows), model.predict(dataset, verbose=0), layer(pd.DataFrame(rows)), mapped:
        np.testing.assert_allclose(found, expected, 1e-12)
    assert model.output.shape == (None, 1) and model.output.dtype == "float64"


def test_configs_that_are_refused(stored):
    config = stored[0].layers[-1].get_config()
    with pytest.raises(ValueError, match="format 2"):
        Forest.from_config(config | {"format": 2})
    with pytest.raises(ValueError):
        Forest.from_config(config | {"forest": config["forest"][:-40]})


@pytest.mark.lengthy
def test_an_export_serves_text_without_the_plugin(stored, tmp_path):
    model, rows, expected = stored
    names = {name: name.replace(" ", "_") for name in rows}
    inputs = {
        names[k]: keras.Input([], dtype=x.dtype, name=names[k]) for k, x in model.input.items()
    }
    keras.Model(inputs, {"p": model.layers[-1](inputs)}).export(tmp_path / "model", verbose=False)
    request = {names[name]: values for name, values in rows.items()}
    for answer in served_without_the_plugin(tmp_path / "model", request):
        np.testing.assert_allclose(answer["p"], expected, 1e-6)


@pytest.mark.parametrize("portable", [True, False])
def test_only_an_export_that_is_not_portable_has_the_kernel(portable, tmp_path):
    layer = Forest(trees := fitted(CLOSE), portable=portable)
    model = keras.Sequential([keras.Input([1], dtype="float64"), layer])
    dataset, expected = tf.data.Dataset.from_tensors(CLOSE), trees.predict(CLOSE)[:, None]
    np.testing.assert_array_equal(model.predict(dataset, verbose=0), expected)
    step = model.predict_function.get_concrete_function([tf.constant(CLOSE)])
    for graph in step.graph.as_graph_def(), dataset.map(layer)._as_serialized_graph().numpy():
        assert "Tfco>" in str(graph)

    model.export(tmp_path, verbose=False)
    assert (b"Tfco>" in (tmp_path / "saved_model.pb").read_bytes()) != portable
    loaded = tf.saved_model.load(tmp_path)
    for run in (
        tf.function(loaded.serve, jit_compile=portable),
        tf.function(model, jit_compile=True),
    ):
        np.testing.assert_array_equal(run(tf.constant(CLOSE)), expected)


def test_layers_after_it_train(stored):
    model, rows, expected = stored
    leaves = Forest(tfco.trees.load(fitted(CLOSE)), "leaf")(keras.Input([1]))
    assert (leaves.shape, leaves.dtype) == ((None, 2), "int32")
    whole = keras.Model(model.input, keras.layers.Dense(1)(model.output))
    whole.compile(keras.optimizers.SGD(0.3), "mse")
    dataset = tf.data.Dataset.from_tensor_slices((rows, 3 * expected)).batch(10)
    losses = whole.fit(dataset, epochs=2, verbose=0, shuffle=False).history["loss"]
    assert losses[1] < losses[0]


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_it_has_no_gradient(wrap):
    layer, rows = Forest(fitted(CLOSE)), tf.constant(CLOSE)

    def gradient():
        with tf.GradientTape() as tape:
            tape.watch(rows)
            total = layer(rows) + rows
        return tape.gradient(total, rows)

    np.testing.assert_array_equal(wrap(gradient)(), np.ones_like(CLOSE))


def test_mixed_precision_changes_nothing(set_dtype_policy):
    set_dtype_policy("mixed_float16")
    trees = fitted(CLOSE)
    inputs, expected = keras.Input([1], dtype="float64"), trees.predict(CLOSE)[:, None]
    for model in (
        Forest(trees),
        keras.Model(inputs, Forest(trees)(inputs)),
        keras.Sequential([inputs, Forest(trees)]),
    ):
        np.testing.assert_array_equal(model(CLOSE), expected, strict=True)
    with pytest.raises(TypeError, match="through float16"):
        Forest(trees)(keras.layers.Dense(1)(inputs))
    for model in keras.Sequential([Forest(trees)]), Subclassed(trees):
        with pytest.raises(TypeError, match="through float16"):
            model(CLOSE)


def test_rounding_by_keras_is_refused_where_it_matters():
    with pytest.raises(TypeError, match=r"'x0' reaches .* through float32"):
        Forest(fitted(TIMES))(keras.Input([1]))
    model = keras.Sequential([keras.Input([1], dtype="float64"), Forest(trees := fitted(CLOSE))])
    with pytest.raises(tf.errors.InvalidArgumentError, match="onto a threshold"):
        model.predict(CLOSE, verbose=0)
    np.testing.assert_array_equal(
        model.predict(CLOSE / 3, verbose=0)[:, 0], trees.predict(CLOSE / 3)
    )


def test_a_model_that_casts_its_arguments():
    trees = fitted(CLOSE)
    for model in keras.Sequential([Forest(trees)]), Subclassed(trees):
        with pytest.raises(ValueError, match="onto a threshold"):
            model(CLOSE)
    found = Subclassed(trees, autocast=False)(CLOSE)
    np.testing.assert_array_equal(found[:, 0], trees.predict(CLOSE))


def test_weights_of_other_trees_are_refused(tmp_path):
    first, second = (
        keras.Sequential([keras.Input([1]), Forest(tree), keras.layers.Dense(1)])
        for tree in (DecisionTreeRegressor().fit([[0], [1]], [0, y]) for y in (1, 2))
    )
    first.save_weights(tmp_path / "first.weights.h5")
    with pytest.raises(ValueError, match="other trees"):
        second.load_weights(tmp_path / "first.weights.h5")


def test_bad_arguments():
    trees = fitted(CLOSE)
    for make, message in [
        (lambda: Forest(trees, "margin"), "output must be"),
        (lambda: Forest(trees, portable="no"), "portable must be"),
        (lambda: Forest(trees)(keras.Input([2])), r"\[rows, 1\]"),
        (lambda: Forest(trees)([keras.Input([1])]), "got a list"),
        (lambda: Forest(old_models.BINARY), "tfco.saved_model.load"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            make()
