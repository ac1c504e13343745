"""A Keras file either holds a layer's sketch, or is refused."""

import copy
import pickle
import zlib

import keras
import numpy as np
import pytest

import tf_custom_ops as tfco

REFUSAL = r"QuantileSketch.* cannot be stored in a \.keras"
SAVES = {
    "keras": lambda model, folder: model.save(folder / "model.keras"),
    "weights": lambda model, folder: model.save_weights(folder / "model.weights.h5"),
    "pickle": lambda model, folder: pickle.dumps(model),
}


class Counting(keras.layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.sketches = {"x": tfco.QuantileSketch()}

    def call(self, values):
        return self.sketches["x"].update(values)


class Storing(Counting):
    def encode(self):
        return self.sketches["x"].to_bytes()

    def decode(self, data):
        return tfco.QuantileSketch.from_bytes(data)

    def save_own_variables(self, store):
        store["x"] = np.frombuffer(self.encode(), np.uint8)

    def load_own_variables(self, store):
        self.sketches["x"] = self.decode(np.asarray(store["x"]).tobytes())


class StoringAZippedPickle(Storing):
    def encode(self):
        return zlib.compress(pickle.dumps(self.sketches["x"]))

    def decode(self, data):
        return pickle.loads(zlib.decompress(data))


class StoringEarlierBytes(Storing):
    def encode(self):
        return self.earlier


def model_of(*layers):
    model = keras.Sequential([keras.Input([]), *layers])
    model(np.arange(5.0))
    return model


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("before", [repr, tfco.QuantileSketch.to_bytes, copy.deepcopy])
def test_a_sketch_that_would_be_lost_is_refused(before, save, tmp_path):
    model = model_of(Counting())
    before(model.layers[0].sketches["x"])
    with pytest.raises(ValueError, match=REFUSAL):
        SAVES[save](model, tmp_path)


@pytest.mark.parametrize("kind", [Storing, StoringAZippedPickle, StoringEarlierBytes])
def test_a_layer_may_store_its_sketch_itself(kind, tmp_path):
    model = model_of(layer := kind())
    layer.earlier = layer.sketches["x"].to_bytes()
    for save in SAVES.values():
        save(model, tmp_path)
    loaded = keras.saving.load_model(tmp_path / "model.keras", {kind.__name__: kind})
    assert loaded.layers[0].sketches["x"].quantiles(0.5) == 2


def test_other_bytes_do_not_vouch_for_a_sketch(tmp_path):
    stale = StoringEarlierBytes()
    stale.earlier = stale.sketches["x"].to_bytes()
    for model in (model_of(stale), model_of(Storing(), Counting())):
        with pytest.raises(ValueError, match=REFUSAL):
            SAVES["keras"](model, tmp_path)


def test_an_earlier_save_does_not_vouch_for_a_sketch(tmp_path):
    first, second = model_of(Storing()), model_of(Counting())
    SAVES["keras"](first, tmp_path)
    second.layers[0].sketches["x"] = first.layers[0].sketches["x"]
    with pytest.raises(ValueError, match=REFUSAL):
        SAVES["keras"](second, tmp_path)
