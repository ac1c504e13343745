"""What releases have stored opens, and gives the results that it did."""

import json
import pickle
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import FIXTURES

import tf_custom_ops.transform as tft

OPENERS = {
    "layer.pickle": lambda path: pickle.loads(path.read_bytes()),
    "config.json": lambda path: keras.layers.deserialize(json.loads(path.read_bytes())),
    "folder": lambda path: tft.TFTransformOutput(path).transform_features_layer(),
}


@pytest.fixture(scope="module", params=[1, 2, 3])
def stored(request, tmp_path_factory):
    if int(tf.__version__.split(".")[1]) < 22:
        pytest.skip("TensorFlow 2.22 wrote these graphs, with a buffer_size that older ones refuse")
    folder = tmp_path_factory.mktemp(f"v{request.param}_")
    shutil.unpack_archive(FIXTURES / "transform" / f"stored_v{request.param}.zip", folder)
    return folder


def assert_as_recorded(layer, stored):
    request, results = json.loads((stored / "results.json").read_bytes())
    outputs = layer(request)
    outputs["sparse"] = tf.RaggedTensor.from_sparse(outputs["sparse"])
    assert list(outputs) == list(results)
    for name, tensor in outputs.items():
        lists = tensor.numpy().tolist() if isinstance(tensor, tf.Tensor) else tensor.to_list()
        np.testing.assert_equal(lists, results[name], name)


@pytest.mark.parametrize("name", OPENERS)
def test_each_format(stored, name):
    assert_as_recorded(OPENERS[name](stored / name), stored)


def test_a_pickle_writes_the_folder_that_it_did(stored, tmp_path):
    layer = OPENERS["layer.pickle"](stored / "layer.pickle")
    vocabularies = [["été".encode(), b"none", b"b"], [b"k", b"l"]]
    if not stored.name.startswith("v1"):  # Its function was given its inputs in sorted order.
        vocabularies.reverse()
    for output in tft.TFTransformOutput(stored / "folder"), layer.write(tmp_path):
        names = [f"vocab_compute_and_apply_vocabulary{number}_vocabulary" for number in ("", "_1")]
        assert list(map(output.vocabulary_by_name, names)) == vocabularies
        assert output.vocabulary_by_name("ids") == [b"4", b"6", b"5"]
        assert b"5.0,0.0 l" in output.vocabulary_by_name("moments")
        assert output.num_buckets_for_transformed_feature("ragged") == 5
        assert output.raw_feature_spec()["word"].default_value == b"none"
    assert_as_recorded(output.transform_features_layer(), stored)


@pytest.mark.parametrize("hold", [list, np.array, tf.constant])
def test_a_declared_float_rounds_large_integers(stored, hold):
    layer = OPENERS["folder"](stored / "folder")
    outputs = layer({"with_nan": hold([2**24 + 1])})["with_nan"]
    assert outputs == layer({"with_nan": [2.0**24]})["with_nan"]


@pytest.mark.parametrize("value", [2**24 + 1, 2.0**24 + 1])
def test_format_1_rounds_to_an_inferred_float_as_it_did(value):
    model = keras.saving.load_model(FIXTURES / "transform" / "layer_v1.keras")
    [layer] = [each for each in model.layers if isinstance(each, tft.TransformFeaturesLayer)]
    assert layer({"x": [value]})["x"] == (2**24 - 1) / 4


def test_pickles_name_public_modules():
    metadata = tft.DatasetMetadata.from_feature_spec({})
    for public in tft.TransformFeaturesLayer, tft.TFTransformOutput("folder"), metadata:
        assert b"transform._" not in pickle.dumps(public)
        pickle.loads(pickle.dumps(public))
