"""Models that were loaded and saved again, which leaves their trees behind."""

import json

import keras
import pytest
import tensorflow as tf
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run
from tf_custom_ops.saved_model._resources import find_lost

v1 = tf.compat.v1


def through_keras(source, folder):
    layer = keras.layers.TFSMLayer(str(source), call_endpoint="predict")
    archive = keras.export.ExportArchive()
    archive.track(layer)
    specs = [tf.TensorSpec([None], name=name) for name in "xy"]
    archive.add_endpoint("predict", lambda x, y: layer.call_endpoint_fn(x=x, y=y), specs)
    archive.write_out(str(folder))


def through_saved_model(source, folder):
    loaded = tf.saved_model.load(str(source))
    tf.saved_model.save(loaded, str(folder), loaded.signatures)


def through_a_session(source, folder):
    """The old saver's ops are still there, but the new one does not run them."""
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = v1.saved_model.load(session, ["serve"], str(source)).signature_def
        v1.get_default_graph().clear_collection("saved_model_main_op")
        v1.get_default_graph().clear_collection("saveable_objects")
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], dict(signatures))
        builder.save()


@pytest.mark.parametrize("save_again", [through_keras, through_saved_model, through_a_session])
def test_loss_is_noticed(tmp_path, capsys, save_again):
    folder = tmp_path / "again"
    save_again(old.BINARY, folder)
    capsys.readouterr()
    assert _run(["check", str(folder)]) == 1
    report = capsys.readouterr().out
    assert "trees and bucket boundaries were lost" in report and "Convert the original" in report
    with pytest.raises(ValueError, match="were lost"):
        tfco.saved_model.convert(folder, tmp_path / "result")
    with pytest.warns(UserWarning, match="were lost"):
        loaded = tfco.saved_model.load(folder)
    with pytest.raises(tf.errors.OpError):
        old.call(loaded, old.arrays("binary", "inputs"))


def test_the_advice_works(tmp_path):
    tfco.saved_model.convert(old.BINARY, tmp_path / "converted")
    through_keras(tmp_path / "converted", tmp_path / "again")
    assert _run(["check", str(tmp_path / "again")]) == 0
    loaded = tf.saved_model.load(str(tmp_path / "again"))
    old.assert_outputs("binary", old.call(loaded, old.arrays("binary", "inputs")))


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
