"""A Keras file keeps a layer's sketches."""

import pickle
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from fixtures.make_group_fixtures import StoringItsSketch
from support import FIXTURES

import tf_custom_ops as tfco


class Monitor(tf.Module):
    def __init__(self):
        self.sketches = {"x": tfco.QuantileSketch()}
        self.itself = self


@keras.saving.register_keras_serializable(package="tests")
class Counting(keras.layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.plain = tfco.QuantileSketch()
        self.nested = {"x": [[tfco.QuantileSketch()]]}
        self.module = Monitor()
        self.others = [types.SimpleNamespace(module=Monitor())]

    def each(self):
        modules = self.module, self.others[0].module
        return self.plain, self.nested["x"][0][0], *(each.sketches["x"] for each in modules)

    def call(self, values):
        for shift, sketch in enumerate(self.each()):
            sketch.update(values + shift)
        return values + 10


def model_of(*layers):
    return keras.Sequential([keras.Input([]), *layers])


def through_a_file(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def through_weights(model, folder):
    model.save_weights(folder / "model.weights.h5")
    other = model_of(Counting(), Counting())
    other(np.array([99.0]))
    other.load_weights(folder / "model.weights.h5")
    return other


def through_a_pickle(model, folder):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("copy", [through_a_file, through_weights, through_a_pickle])
def test_a_sketch_is_kept_wherever_its_layer_holds_it(copy, tmp_path):
    model = model_of(Counting(), Counting())
    model(np.arange(5.0))
    layers = copy(model, tmp_path).layers
    largest = [[float(sketch.quantiles(1)) for sketch in layer.each()] for layer in layers]
    assert largest == [[4, 5, 6, 7], [14, 15, 16, 17]]


def test_a_legacy_file_is_refused_only_if_it_would_lose_a_sketch(tmp_path):
    with pytest.raises(ValueError, match=r"\.h5 file cannot hold .*plain, which is QuantileSketch"):
        model_of(Counting()).save(tmp_path / "model.h5")
    assert not list(tmp_path.iterdir())
    model_of(keras.layers.ReLU()).save(tmp_path / "model.h5")
    assert (tmp_path / "model.h5").exists()


def test_a_layer_may_store_its_sketch_itself(tmp_path):
    with keras.saving.custom_object_scope({"StoringItsSketch": StoringItsSketch}):
        stored = keras.saving.load_model(FIXTURES / "groups" / "0.2.0" / "sketch.keras")
        for model in (stored, through_a_file(stored, tmp_path)):
            sketch = model.layers[0].sketch
            assert (sketch.quantiles(0.5), sketch.total_weight()) == (2, 5)
