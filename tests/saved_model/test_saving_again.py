"""Old models that are loaded and saved again, and those that lost their trees that way."""

import gc
import json
import re
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run
from tf_custom_ops._graphs.old_ops import find_lost

v1 = tf.compat.v1
INPUTS = old.arrays("binary", "inputs")
WITH_VOCABULARY = old.FIXTURES / "column_kinds" / "one_hot" / "raw"


class Calls(keras.layers.Layer):
    """Holds a loaded model, or only its signature."""

    def __init__(self, held):
        super().__init__()
        self.held = held

    def call(self, inputs):
        signature = signature_of(self.held)
        return signature(**{x: inputs[plain(x)] for x in signature.structured_input_signature[1]})


def signature_of(held):
    if not hasattr(held, "signatures"):
        return held
    return held.signatures.get("predict") or held.signatures["serving_default"]


def plain(name):
    """Keras exports only inputs whose names can be those of ops."""
    return name if re.fullmatch(r"[a-z_]+", name) else f"x{name.encode().hex()}"


def export(layer, like, folder):
    specs = signature_of(like).structured_input_signature[1]
    inputs = {
        plain(name): keras.Input(batch_shape=x.shape, dtype=x.dtype, name=plain(name))
        for name, x in specs.items()
    }
    keras.Model(inputs, layer(inputs)).export(str(folder), verbose=False)
    return folder


def through_keras(loaded, folder):
    return export(Calls(loaded), loaded, folder)


def through_a_signature(loaded, folder):
    return export(Calls(signature_of(loaded)), loaded, folder)


def through_saved_model(loaded, folder):
    tf.saved_model.save(loaded, str(folder), signature_of(loaded))
    return folder


def served(folder, inputs):
    """Returns the outputs in Python, which must be those of a Session."""
    outputs = old.call(tf.saved_model.load(str(folder)), inputs)
    np.testing.assert_equal(old.run_in_session(folder, inputs), outputs)
    return outputs


@pytest.mark.parametrize(
    ("load", "first", "second"),
    [
        (tf.saved_model.load, through_saved_model, through_keras),
        (tfco.saved_model.load, through_keras, through_saved_model),
        (tf.saved_model.load, through_a_signature, through_keras),
    ],
)
def test_trees_and_boundaries_are_kept_twice_in_a_row(tmp_path, load, first, second):
    source = shutil.copytree(old.BINARY, tmp_path / "source")
    loaded = load(str(source))
    shutil.rmtree(source)
    old.assert_outputs("binary", served(first(loaded, tmp_path / "once"), INPUTS))
    second(load(str(tmp_path / "once")), tmp_path / "twice")
    old.assert_outputs("binary", served(tmp_path / "twice", INPUTS))

    trees, original = tfco.trees.load(tmp_path / "twice"), tfco.trees.load(old.BINARY)
    assert trees.importances() == original.importances()
    assert trees.describe(0) == original.describe(0)

    if second is through_saved_model:
        conversion = tfco.saved_model.convert(tmp_path / "twice", tmp_path / "converted")
        assert set(conversion.differences.values()) == {0}
        old.assert_outputs("binary", served(tmp_path / "converted", INPUTS))


@pytest.mark.parametrize("name", ["trained_with_nan", "parsed_examples"])
def test_trees_and_boundaries_keep_their_bits(tmp_path, name):
    source, inputs = old.MODELS[name] / "model", old.arrays(name, "inputs")
    through_saved_model(tf.saved_model.load(str(source)), tmp_path)
    old.assert_outputs(name, served(tmp_path, inputs))
    for index, folder in enumerate([source, tmp_path]):
        tfco.trees.load(folder).save_xgboost(tmp_path / f"{index}.json", inputs)
    assert (tmp_path / "0.json").read_bytes() == (tmp_path / "1.json").read_bytes()

    reader = tf.train.load_checkpoint(f"{source}/variables/variables")
    keys = [x for x in reader.get_variable_to_shape_map() if re.search("boundaries|serialized", x)]
    assert len(keys) > 1
    content = (tmp_path / "saved_model.pb").read_bytes()
    for value in map(reader.get_tensor, keys):
        assert (value if isinstance(value, bytes) else value.tobytes()) in content


def test_two_models_in_one_export(tmp_path):
    names = ["binary", "pruned"]
    layers = [keras.layers.TFSMLayer(str(old.MODELS[x] / "model"), "predict") for x in names]
    expected = [old.call(tf.saved_model.load(layer.filepath), INPUTS) for layer in layers]
    archive = keras.export.ExportArchive()
    for layer in layers:
        archive.track(layer)

    def predict(x, y):
        outputs = [layer.call_endpoint_fn(x=x, y=y) for layer in layers]
        return {f"{i}/{k}": x for i, each in enumerate(outputs) for k, x in each.items()}

    archive.add_endpoint("predict", predict, [tf.TensorSpec([None], name=x) for x in "xy"])
    archive.write_out(str(tmp_path / "both"), verbose=False)
    both = {f"{i}/{k}": x for i, each in enumerate(expected) for k, x in each.items()}
    np.testing.assert_equal(served(tmp_path / "both", INPUTS), both)
    with pytest.raises(ValueError, match="2 ensembles"):
        tfco.trees.load(tmp_path / "both")


def test_repaired_model_is_kept(tmp_path):
    def edit(model):
        old.with_stale_collection(model)
        old.with_inputs("class", "z")(model)

    module = tf.Module()
    module.loaded = tfco.saved_model.load(old.edited(tmp_path / "source", edit))
    serve = tf.function(lambda x, y: signature_of(module.loaded)(**{"class": x, "z": y}))
    signature = serve.get_concrete_function(*(tf.TensorSpec([None], name=x) for x in "xy"))
    tf.saved_model.save(module, str(tmp_path / "again"), signature)
    old.assert_outputs("binary", served(tmp_path / "again", INPUTS))
    through_saved_model(module.loaded, tmp_path / "renamed")
    inputs = {"class_": INPUTS["x"], "z": INPUTS["y"]}
    old.assert_outputs("binary", served(tmp_path / "renamed", inputs))


def test_export_that_does_not_hold_the_model_is_refused(tmp_path):
    loaded = tf.saved_model.load(str(old.BINARY))
    layer = keras.layers.Lambda(lambda inputs: signature_of(loaded)(**inputs)["logits"], (1,))
    with pytest.raises(AssertionError, match="Assign the loaded model"):
        export(layer, loaded, tmp_path)
    assert not (tmp_path / "saved_model.pb").exists()


@pytest.mark.parametrize("convert", [False, True])
def test_vocabularies_serve_from_a_keras_export(tmp_path, convert):
    source = tmp_path / "source"
    (tfco.saved_model.convert if convert else shutil.copytree)(WITH_VOCABULARY, source)
    loaded = tf.saved_model.load(str(source))
    specs = signature_of(loaded).structured_input_signature[1]
    inputs = {
        name: np.full([1, *spec.shape[1:]], b"a" if spec.dtype == tf.string else 1).astype(
            spec.dtype.as_numpy_dtype
        )
        for name, spec in specs.items()
    }
    expected = old.call(loaded, inputs)
    through_keras(loaded, tmp_path / "again")
    del loaded
    gc.collect()
    shutil.rmtree(source)
    inputs = {plain(name): values for name, values in inputs.items()}
    np.testing.assert_equal(served(tmp_path / "again", inputs), expected)


def test_our_loader_keeps_the_tables_and_reference_variables_of_any_model(tmp_path):
    def build():
        word = v1.placeholder(tf.string, [None])
        lines = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
        factor = v1.Variable(np.int64(7), use_resource=False)
        return {"word": word}, {"id": tf.lookup.StaticHashTable(lines, -1).lookup(word) * factor}

    words = tmp_path / "words.txt"
    words.write_text("zero\none\n")
    source = old.save_graph(tmp_path / "source", build)
    words.unlink()
    assert "Initializer" in type(tf.saved_model.load(str(source)).initializer).__name__
    through_keras(tfco.saved_model.load(source), tmp_path / "again")
    shutil.rmtree(source)
    assert served(tmp_path / "again", {"word": ["one", "two"]})["id"].tolist() == [7, -7]


def through_a_session(source, folder):
    """The old saver's ops are still there, but the new one does not run them."""
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = v1.saved_model.load(session, ["serve"], str(source)).signature_def
        v1.get_default_graph().clear_collection("saved_model_main_op")
        v1.get_default_graph().clear_collection("saveable_objects")
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], dict(signatures))
        builder.save()


def test_loss_is_noticed(tmp_path, capsys):
    folder = tmp_path / "again"
    through_a_session(old.BINARY, folder)
    capsys.readouterr()
    assert _run(["check", str(folder)]) == 1
    report = capsys.readouterr().out
    assert "trees and bucket boundaries were lost" in report and "original export" in report
    with pytest.raises(ValueError, match="were lost"):
        tfco.saved_model.convert(folder, tmp_path / "result")
    with pytest.raises(ValueError, match="were lost"):
        tfco.saved_model.load(folder)


def test_ensemble_that_is_created_but_never_restored(tmp_path, capsys):
    """Such a model runs, and gives zeros."""

    def edit(model):
        for node in model.meta_graphs[0].graph_def.node:
            if node.op == "BoostedTreesDeserializeEnsemble":
                node.op = "NoOp"
                node.input[:] = [x for x in node.input if x.startswith("^")]

    assert _run(["check", "--json", str(old.edited(tmp_path, edit))]) == 1
    assert json.loads(capsys.readouterr().out)["graphs"][0]["lost"] == ["trees"]


@pytest.mark.parametrize("name", old.NAMES)
def test_whole_models_raise_no_alarm(name):
    (meta_graph,) = old.read(old.MODELS[name] / "model").meta_graphs
    assert find_lost(meta_graph) == []
