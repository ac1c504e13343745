"""The same scripts on TensorFlow 2.8.4 and here: its recorded results, and live on other data."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from estimator_cases import CASES, RECORDED, Script, arguments_of_arithmetic, categories
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops._base import protos
from tf_custom_ops.estimator._model_fn import _OPS_OF_2_8

HERE = Path(__file__).parent
LIVE_SEED = 100
TREES = "checkpoint/boosted_trees:0_serialized"


def train_and_compare(folder, name, seed, model_dir):
    if CASES[name].resumed:
        shutil.copytree(folder / name, model_dir)
    script = Script(tfco.estimator, name, seed, model_dir)
    script.train()
    results = script.results()
    with np.load(folder / f"{name}.npz") as stored:
        expected = dict(stored)
    assert results.keys() == expected.keys()
    if script.case.columns is categories:  # 2.8.4 credits every split to the first column.
        keys = [key for key in expected if key.startswith("contributions/")]
        totals = [sum(each.pop(key) for key in keys) for each in (dict(results), expected)]
        np.testing.assert_allclose(*totals, atol=1e-12)
    for key, value in expected.items():
        if value.dtype.kind == "f" and not comes_from_the_trees(key, script.case):
            np.testing.assert_allclose(results[key], value, rtol=1e-5, atol=1e-6, err_msg=key)
        else:
            np.testing.assert_array_equal(results[key], value, err_msg=key, strict=True)
    return script, results


def comes_from_the_trees(key, case):
    """The rest has been through a sigmoid, a softmax or a sum of TensorFlow or NumPy."""
    if case.kind == "Regressor":
        return not key.startswith("metrics/")
    return key.startswith(("checkpoint/", "importances/", "predictions/logits"))


def export_convert_and_compare(script, results, folder):
    def receiver():
        inputs = {
            key: tf.compat.v1.placeholder(tf.as_dtype(x.dtype), [None, *x.shape[1:]], key)
            for key, x in script.features.items()
        }
        return tfco.estimator.export.ServingInputReceiver(dict(inputs), inputs)

    export = script.model.export_saved_model(str(folder / "export"), receiver)
    assert tfco.saved_model.convert(export, folder / "converted").differences == {"predict": 0}
    outputs = old.run_in_session(folder / "converted", script.features)
    key = "logits" if "logits" in outputs else "predictions"
    np.testing.assert_array_equal(outputs[key], results[f"predictions/{key}"])


@pytest.mark.parametrize("name", RECORDED)
def test_recorded(name, tmp_path):
    script, results = train_and_compare(HERE / "recorded", name, 0, tmp_path / "model_dir")
    if name in ("categories", "three_classes"):
        export_convert_and_compare(script, results, tmp_path)


@pytest.mark.parametrize("op", _OPS_OF_2_8)
def test_arithmetic_of_training(op):
    with np.load(HERE / "recorded" / "arithmetic.npz") as stored:
        np.testing.assert_array_equal(_OPS_OF_2_8[op](arguments_of_arithmetic()), stored[op])
    assert _OPS_OF_2_8[op](tf.zeros([0, 3])).shape == (0, 3)


def test_the_cases_prune_and_use_every_column():
    def ensemble(name):
        with np.load(HERE / "recorded" / f"{name}.npz") as stored:
            return protos.TreeEnsemble.FromString(stored[TREES].tobytes())

    assert any(tree.post_pruned_nodes_meta for tree in ensemble("dense_columns").tree_metadata)
    assert any(1 < len(tree.nodes) < 15 for tree in ensemble("weights").trees)
    nodes = [node for tree in ensemble("categories").trees for node in tree.nodes]
    assert len({node.categorical_split.feature_id for node in nodes}) == 5


@pytest.fixture(scope="module")
def live_results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    command = [os.environ["TFCO_STOCK_PYTHON"], HERE / "record_estimators.py", *CASES]
    subprocess.run([*command, "--folder", folder, "--seed", str(LIVE_SEED)], check=True)
    return folder


@pytest.mark.stock
@pytest.mark.parametrize("name", CASES)
def test_live(name, live_results, tmp_path):
    script, results = train_and_compare(live_results, name, LIVE_SEED, tmp_path / "model_dir")
    export_convert_and_compare(script, results, tmp_path)
