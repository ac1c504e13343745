"""What each release stored still loads, and state that does not fit is refused."""

import json
import pickle
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import FIXTURES, stored_layers
from support.layers import FEATURES, KINDS, TABLE, adapted, assert_same, model_of, unfolded

from tf_custom_ops.data import Max, Mean
from tf_custom_ops.layers import QuantileDiscretization, RobustScaling


def unpacked(archive, name, folder):
    with zipfile.ZipFile(FIXTURES / f"layers_{archive}.zip") as files:
        files.extractall(folder, [n for n in files.namelist() if n.startswith(f"{name}/")])
    return folder / name


def assert_stored(outputs, path, way):
    for found, stored in zip(tf.nest.flatten(outputs), np.load(path).values(), strict=True):
        assert_same(found, stored, message=way)


@pytest.mark.filterwarnings("ignore:.*bin 0")
@pytest.mark.parametrize(
    ("archive", "name"),
    [(archive, name) for archive, cases in stored_layers.ARCHIVES.items() for name in cases],
)
def test_every_way_of_every_format(archive, name, tmp_path):
    case, folder = stored_layers.ARCHIVES[archive][name], unpacked(archive, name, tmp_path)
    copies = {"keras": keras.saving.load_model(folder / "model.keras")}
    copies["pickle"] = pickle.loads((folder / "layer.pickle").read_bytes())
    copies |= {way: case.model() for way in ("weights file", "checkpoint", "list")}
    copies["weights file"].load_weights(folder / "model.weights.h5")
    tf.train.Checkpoint(copies["checkpoint"]).read(str(folder / "checkpoint")).assert_consumed()
    if (folder / "model.h5").exists():
        copies["h5"] = keras.saving.load_model(folder / "model.h5", compile=False)
    layer = case.make_layer()
    if archive >= "v3" or (archive == "v2" and not layer.by):
        copies["config"] = type(layer).from_config(json.loads((folder / "config.json").read_text()))
    copies["saved again"] = pickle.loads(pickle.dumps(copies["pickle"]))
    if layer.by and archive >= "v4":  # The list has a checksum of what the layer must know.
        copies["list"] = copies["keras"]
    copies["list"].set_weights(list(np.load(folder / "weights.npz").values()))
    if layer.by:
        del copies["list"]
    if name == "never_adapted":  # These two ways hold no sign of the format.
        del copies["list"], copies["checkpoint"]

    for way, copy in copies.items():
        assert_stored(copy(case.inputs), folder / "outputs.npz", way)
        if case.table:
            layer = getattr(copy, "layers", [copy])[-1]
            assert_stored(layer(case.table), folder / "table_outputs.npz", way)
    if layer.resumable:
        for copy in (copies["keras"].layers[-1], copies["checkpoint"].layers[-1], copies["config"]):
            adapted(copy, case.inputs, reset_state=False)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "standard" not in kind])
def test_more_files_of_format_2(kind):
    loaded = keras.saving.load_model(FIXTURES / "layers_v2" / f"{kind}.keras")
    with np.load(FIXTURES / "layers_v2" / f"{kind}.npz") as outputs:
        assert_same(dict(loaded(FEATURES)), dict(outputs))


def test_weights_of_format_1():
    model = keras.Sequential([keras.Input([2]), QuantileDiscretization(2)])
    model.load_weights(FIXTURES / "sketch_v1" / "layer.keras")
    assert model(np.float32([[49, 1050]])).numpy().tolist() == [[0, 1]]
    model.set_weights([np.array([[1.0], [2]]), np.array([[1], [2]])])
    assert model.predict(np.float32([[1, 1]]), verbose=0).tolist() == [[1, 0]]


def test_categories_that_format_2_has_as_words():
    keys = {"flag": [True, False], "day": pd.to_datetime(["2013-01-01", "2014-05-06"])}
    entries = {}
    words = {"flag": ["True", "False"], "day": list(map(str, keys["day"])), "x": [1, 2]}
    layers = [unfolded(list(keys), {"x": Max("x")}) for _ in range(2)]
    adapted(layers[0], words).save_own_variables(entries)
    entries["header"] = np.frombuffer(b'{"format": 2, "layout": [["x", null]]}', np.uint8)
    layers[1].load_own_variables(entries)
    for table in (words, keys, pd.DataFrame(keys).astype("category")):
        assert_same(layers[1](table)["x"], [1, 2])


def test_a_later_format_is_refused():
    config = adapted(RobustScaling(), [1, 2]).get_config()
    config["learned"]["format"] = 99
    with pytest.raises(ValueError, match="format 99"):
        RobustScaling.from_config(config)


MEANS = {"a": Mean("a"), "b": Mean("b")}
MISMATCHES = {
    "bins": (lambda: QuantileDiscretization(10, by="k"), lambda: QuantileDiscretization(4, by="k")),
    "order": (
        lambda: unfolded("k", MEANS),
        lambda: unfolded("k", dict(reversed(MEANS.items()))),
    ),
    "kind": (
        lambda: unfolded("k", MEANS),
        lambda: unfolded("k", MEANS | {"a": Max("a")}),
    ),
    "columns": (lambda: RobustScaling(columns="a"), lambda: RobustScaling(columns="b")),
    "keys": (lambda: RobustScaling(by="k"), RobustScaling),
}


@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_other_settings_are_refused_and_change_nothing(mismatch, tmp_path):
    source, target = (model_of(adapted(make(), FEATURES)) for make in MISMATCHES[mismatch])
    expected = target(FEATURES)
    source.save_weights(tmp_path / "model.weights.h5")
    checkpoint = tf.train.Checkpoint(source).write(str(tmp_path / "checkpoint"))
    with pytest.raises(ValueError, match=r"does not fit|was made with"):
        target.load_weights(tmp_path / "model.weights.h5")
    with pytest.raises(ValueError, match=r"does not fit|was made with"):
        tf.train.Checkpoint(target).read(checkpoint).expect_partial()
    assert_same(target(FEATURES), expected)


def test_more_bins_of_format_2_are_refused(tmp_path):
    folder = unpacked("v2", "bins_by_key", tmp_path)
    models = [model_of(QuantileDiscretization(2, by="k")) for _ in range(2)]
    with pytest.raises(ValueError, match="at most 1 numbers, got 3"):
        models[0].load_weights(folder / "model.weights.h5")
    tf.train.Checkpoint(models[1]).read(str(folder / "checkpoint"))
    with pytest.raises(ValueError, match="at most 1 numbers, got 3"):
        models[1](FEATURES)


@pytest.mark.parametrize("kind", ["scaled", "bins_by_key", "statistics"])
def test_arrays_of_the_wrong_length_are_refused(kind):
    layer, entries = adapted(KINDS[kind](), TABLE), {}
    layer.save_own_variables(entries)
    expected = layer(TABLE)
    for name in (name for name in entries if name != "header" and "note_" not in name):
        with pytest.raises(ValueError, match="does not fit"):
            layer.load_own_variables(entries | {name: entries[name][:-1]})
    assert_same(layer(TABLE), expected)


def test_a_checkpoint_fills_a_layer_that_was_never_called(tmp_path):
    source, layer = adapted(RobustScaling(by="k"), TABLE), RobustScaling(by="k")
    path = tf.train.Checkpoint(source).write(str(tmp_path / "saved"))
    tf.train.Checkpoint(layer).read(path).assert_consumed()
    assert_same(layer(TABLE), source(TABLE))


def test_a_checkpoint_of_format_2_with_other_columns_is_refused(tmp_path):
    inputs = {n: keras.Input([], dtype="float32" if n == "b" else "string", name=n) for n in "abk"}
    model = keras.Model(inputs, QuantileDiscretization(4, by="k")(inputs))
    checkpoint = unpacked("v2", "bins_by_key", tmp_path) / "checkpoint"
    tf.train.Checkpoint(model).read(str(checkpoint)).expect_partial()
    with pytest.raises(ValueError, match=r"restored with 2 columns, but its inputs have \['b'"):
        model.layers[-1](FEATURES)
