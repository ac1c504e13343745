"""Exports hold stock ops only, and run wherever the manual says."""

import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT
from support.layers import INPUTS, KINDS, TABLE, UNKEYED, adapted, assert_same
from support.serving import served_without_the_plugin

import tf_custom_ops as tfco

MATRIX = np.stack([TABLE["a"], TABLE["b"]], axis=1)
PROBE = np.concatenate([MATRIX, MATRIX + 0.03, [[-np.inf, np.inf], [1e9, -1e9]]]).astype(np.float32)


@pytest.mark.lengthy
def test_without_the_plugin_in_python_and_in_a_session(tmp_path):
    inputs = {name: keras.Input([], dtype=dtype, name=name) for name, dtype in INPUTS.items()}
    layers = {kind: make() for kind, make in KINDS.items()}
    outputs = {
        f"{kind}_{name}": output
        for kind, layer in layers.items()
        for name, output in layer(inputs).items()
    }
    tfco.layers.adapt(layers, TABLE)
    model = keras.Model(inputs, outputs)
    model.export(str(tmp_path / "model"))
    request = {name: TABLE[name] for name in INPUTS} | {"k": np.append(TABLE["k"][1:], "new")}
    for answer in served_without_the_plugin(tmp_path / "model", request):
        assert_same(answer, dict(model(request)))


@pytest.fixture(scope="module")
def model():
    """Every layer without keys, and every output mode, side by side."""
    layers = [make() for make in UNKEYED.values()]
    modes = ("one_hot", "multi_hot")  # The second is made from the counts.
    layers += [tfco.layers.QuantileDiscretization(3, output_mode=mode) for mode in modes]
    inputs = keras.Input([2])
    outputs = [adapted(layer, MATRIX)(inputs) for layer in layers]
    outputs += adapted(UNKEYED["scaled"](), TABLE, columns=["b", "a"])(
        {"a": inputs[:, 0], "b": inputs[:, 1]}
    ).values()
    flat = [keras.layers.Flatten()(keras.ops.cast(output, "float32")) for output in outputs]
    return keras.Model(inputs, keras.layers.concatenate(flat))


def test_xla(model):
    assert_same(tf.function(model, jit_compile=True)(PROBE), model(PROBE), rtol=1e-5)


def test_tflite_builtins(model, tmp_path):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    model.export(str(tmp_path))
    flatbuffer = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    runner = litert.Interpreter(model_content=flatbuffer).get_signature_runner("serving_default")
    [name] = runner.get_input_details()
    [found] = runner(**{name: PROBE}).values()
    assert_same(found, model(PROBE), rtol=1e-5)


def test_onnx_runtime(model):
    tf2onnx, runtime = pytest.importorskip("tf2onnx"), pytest.importorskip("onnxruntime")
    converted, _ = tf2onnx.convert.from_function(
        tf.function(model), [tf.TensorSpec([None, 2], name="x")]
    )
    [found] = runtime.InferenceSession(converted.SerializeToString()).run(None, {"x": PROBE})
    assert_same(found, model(PROBE), rtol=1e-5)


@pytest.mark.lengthy
def test_the_worked_example(tmp_path, capsys):
    keras.utils.set_random_seed(0)
    runpy.run_path(str(ROOT / "examples" / "keras_layers.py"))["main"](tmp_path, num_rows=40_000)
    auc, morning, wet_evening = (
        float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[-3:]
    )
    assert auc > 0.63 and wet_evening > morning + 0.2
