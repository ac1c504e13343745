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


@pytest.fixture(scope="module", params=[1, 2])
def stored(request, tmp_path_factory):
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
    if stored.name.startswith("v2"):  # Its function was given its inputs in sorted order.
        vocabularies.reverse()
    for output in tft.TFTransformOutput(stored / "folder"), layer.write(tmp_path):
        names = [f"vocab_compute_and_apply_vocabulary{number}_vocabulary" for number in ("", "_1")]
        assert list(map(output.vocabulary_by_name, names)) == vocabularies
        assert output.vocabulary_by_name("ids") == [b"4", b"6", b"5"]
        assert b"5.0,0.0 l" in output.vocabulary_by_name("moments")
        assert output.num_buckets_for_transformed_feature("ragged") == 5
        assert output.raw_feature_spec()["word"].default_value == b"none"
    assert_as_recorded(output.transform_features_layer(), stored)
