"""Signatures that have one tensor under several input names, as in exports for model analysis."""

import numpy as np
import pytest
import tensorflow as tf
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run

INPUTS = old.arrays("binary", "inputs")
X, Y = INPUTS["x"], INPUTS["y"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    def edit(model):
        signature = model.meta_graphs[0].signature_def["predict"]
        signature.outputs["echo"].CopyFrom(signature.inputs["x"])
        for name in ("class", "features/x"):
            signature.inputs[name].CopyFrom(signature.inputs["x"])

    return old.edited(tmp_path_factory.mktemp("source"), edit)


def test_any_of_the_names_will_do(source):
    loaded = tfco.saved_model.load(source)
    for names in (["x"], ["class"], ["features/x"], ["x", "class", "features/x"]):
        outputs = old.call(loaded, {**dict.fromkeys(names, X), "y": Y})
        old.assert_outputs("binary", outputs)
        np.testing.assert_array_equal(outputs["echo"], X)

    predict = loaded.signatures["predict"]

    def with_different_values(x):
        return predict(x=x, y=x, **{"class": x + 1})

    for call in (with_different_values, tf.function(with_different_values, autograph=False)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="are one tensor"):
            call(tf.constant(X))


def test_check_names_them(source, capsys):
    assert _run(["check", str(source)]) == 0
    assert "'class' and 'features/x' and 'x' are one tensor" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:The input")
def test_converted_model_keeps_every_name(source, tmp_path):
    result, names = tmp_path / "result", ["class_", "features/x", "x"]
    assert tfco.saved_model.convert(source, result).differences == {"predict": 0}
    inputs = {**dict.fromkeys(names, X), "y": Y}
    old.assert_outputs("binary", old.call(tf.saved_model.load(str(result)), inputs))
    for name in names:
        old.assert_outputs("binary", old.run_in_session(result, {name: X, "y": Y}))


def test_computed_and_sparse_inputs(tmp_path):
    def build():
        examples = tf.compat.v1.placeholder(tf.string, [None])
        tips = tf.strings.to_number(examples)
        words = tf.compat.v1.sparse_placeholder(tf.float32, [None, None])
        doubled = words.with_values(2 * words.values)
        inputs = {"inputs": examples, "labels": tips, "tips": tips, "if": words, "xf": doubled}
        return inputs, {"y": tips + tf.sparse.reduce_sum(doubled, axis=1)}

    inputs = {
        "inputs": ["0"],
        "labels": [1.0],
        "if_indices": np.int64([[0, 0]]),
        "if_values": [0.0],
        "xf_values": [5.0],
        "xf_dense_shape": np.int64([1, 1]),
    }
    assert old.call(tfco.saved_model.load(old.save_graph(tmp_path / "m", build)), inputs)["y"] == 6
