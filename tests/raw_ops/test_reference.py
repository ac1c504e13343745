"""Bit for bit against TensorFlow 2.8.4: its recorded outputs, and live on many more seeds."""

import os
import subprocess

import numpy as np
import pytest
import reference
import tensorflow as tf

import tf_custom_ops as tfco

CASES = [(topic, name) for topic in reference.TOPICS for name in reference.cases_of(topic)]
LIVE_SEEDS = range(100, 100 + int(os.environ.get("TFCO_LIVE_SEEDS", 40)))


def assert_same_bits(folder, topic, name, seeds, ops):
    with np.load(folder / f"{topic}.npz") as stored:
        for seed in seeds:
            outputs = reference.run(topic, name, seed, ops)
            assert outputs
            assert set(outputs) == {key for key in stored if key.startswith(f"{name}/{seed}/")}
            for key, actual in outputs.items():
                expected = stored[key]
                np.testing.assert_array_equal(actual, expected, err_msg=key, strict=True)
                assert actual.tobytes() == expected.tobytes(), key


@pytest.mark.parametrize("ops", [tfco.raw_ops, tf.raw_ops], ids=["tfco", "stock_name"])
@pytest.mark.parametrize(("topic", "name"), CASES)
def test_recorded(topic, name, ops):
    assert_same_bits(reference.HERE / "recorded", topic, name, reference.RECORDED_SEEDS, ops)


@pytest.fixture(scope="module")
def live_outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    command = [os.environ["TFCO_STOCK_PYTHON"], "-m", "reference.record", "--folder", folder]
    subprocess.run(
        [*command, "--seeds", *map(str, LIVE_SEEDS)], cwd=reference.HERE.parent, check=True
    )
    return folder


@pytest.mark.stock
@pytest.mark.parametrize(("topic", "name"), CASES)
def test_live(topic, name, live_outputs):
    assert_same_bits(live_outputs, topic, name, LIVE_SEEDS, tfco.raw_ops)
