"""Loading and checking the SavedModels of TensorFlow 2.8 and older."""

import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import ROOT
from support import old_models as old
from tensorflow.core.framework.variable_pb2 import VariableDef

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run

INPUTS = old.arrays("binary", "inputs")


@pytest.mark.parametrize("name", old.NAMES)
def test_every_loader_gives_the_outputs_of_2_8_4(name):
    folder, inputs = old.MODELS[name] / "model", old.arrays(name, "inputs")
    old.assert_outputs(name, old.call(tfco.saved_model.load(folder), inputs))
    if name != "stale_collection":
        old.assert_outputs(name, old.run_in_session(folder, inputs))
    # For a model that needs no repair ours has just called this one, which is slow on large graphs.
    if name not in ("stale_collection", "keyword_input", "taxi_serving", "taxi_transform"):
        old.assert_outputs(name, old.call(tf.saved_model.load(str(folder)), inputs))


def test_fixture_trained_with_nan_has_nan_boundaries():
    reader = tf.train.load_checkpoint(f"{old.MODELS['trained_with_nan']}/model/variables/variables")
    keys = [key for key in reader.get_variable_to_shape_map() if "boundaries" in key]
    assert any(np.isnan(reader.get_tensor(key)).any() for key in keys)


def test_models_with_the_same_resource_names_stay_apart():
    loaded = {
        name: tfco.saved_model.load(old.MODELS[name] / "model") for name in ("binary", "pruned")
    }
    for name, model in loaded.items():
        old.assert_outputs(name, old.call(model, old.arrays(name, "inputs")))


@pytest.mark.parametrize(
    "names",
    [("class", "class_"), ("a-b", "a_b"), ("self", "None"), ("größe²", "1 st"), ("a/b:0", "")],
)
def test_inputs_keep_their_names(tmp_path, names):
    folder = old.edited(tmp_path, old.with_inputs(*names))
    before = old.snapshot(folder)
    loaded = tfco.saved_model.load(folder)
    old.assert_outputs("binary", old.call(loaded, dict(zip(names, INPUTS.values(), strict=True))))
    assert set(loaded.signatures["predict"].structured_input_signature[1]) == set(names)
    assert old.snapshot(folder) == before


def test_inputs_of_a_tensorflow_2_model_keep_their_names():
    names = ["class", "class2", "a-b", "a_b"]
    loaded = tfco.saved_model.load(old.FIXTURES / "keyword_inputs")
    outputs = old.call(loaded, {name: [float(i)] for i, name in enumerate(names)})
    assert [outputs[name].tolist() for name in names] == [[0], [1], [2], [3]]


def test_stale_entries_are_dropped(tmp_path):
    def edit(model):
        old.with_stale_collection(model)
        gone = VariableDef(variable_name="gone:0", is_resource=True).SerializeToString()
        model.meta_graphs[0].collection_def["variables"].bytes_list.value.append(gone)

    loaded = tfco.saved_model.load(os.fsencode(old.edited(tmp_path / "größe", edit)))
    old.assert_outputs("binary", old.call(loaded, INPUTS))
    assert len(loaded.variables) == 1


def test_repaired_model_keeps_its_assets(tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("zero\none\n")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        word = tf.compat.v1.placeholder(tf.string, [None])
        lines = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
        ids = tf.lookup.StaticHashTable(lines, -1).lookup(word)
        tf.compat.v1.saved_model.simple_save(
            session,
            str(tmp_path / "model"),
            {"in": word},
            {"id": ids},
            tf.compat.v1.tables_initializer(),
        )
    words.unlink()
    loaded = tfco.saved_model.load(tmp_path / "model")
    assert old.call(loaded, {"in": ["one"]})["id"] == [1]
    assert os.path.exists(loaded.asset_paths[0].asset_path.numpy())


def test_tags_select_a_graph(tmp_path):
    def edit(model):
        model.meta_graphs.append(model.meta_graphs[0])
        model.meta_graphs[1].meta_info_def.tags.append("gpu")

    folder = old.edited(tmp_path, edit)
    old.assert_outputs("binary", old.call(tfco.saved_model.load(folder, "serve"), INPUTS))
    for tags in (None, ["train"]):
        with pytest.raises(ValueError, match=r"tags must be one of .*'serve', 'gpu'"):
            tfco.saved_model.load(folder, tags)


def check(folder, capsys):
    status = _run(["check", str(folder)])
    return status, *capsys.readouterr()


def test_check_names_the_ops_that_the_plugin_supplies(capsys):
    status, report, _ = check(old.BINARY, capsys)
    assert status == 0
    assert f"TensorFlow {tf.__version__} lacks 12 of the model's ops" in report
    assert "supplies these:\n  BoostedTreesBucketize\n" in report
    assert "does not supply" not in report
    assert "loads after `import tf_custom_ops`" in report


def test_check_of_a_model_that_needs_nothing(tmp_path, capsys):
    tf.saved_model.save(tf.Module(), str(tmp_path))
    status, report, _ = check(tmp_path, capsys)
    assert status == 0
    assert "lacks none" in report and report.endswith("loads.\n")


def test_check_says_when_only_our_loader_will_do(tmp_path, capsys):
    status, report, _ = check(old.edited(tmp_path, old.with_inputs("class", "z")), capsys)
    assert status == 0
    assert "loads with tf_custom_ops.saved_model.load" in report and "'class'" in report


def test_check_fails_for_ops_that_nobody_supplies(tmp_path, capsys):
    status, report, _ = check(old.edited(tmp_path, old.with_foreign_op), capsys)
    assert status == 1
    assert "cannot run:\n  SomeoneElsesOp\n" in report
    assert "does not load: " in report


def cut(file, keep):
    file.write_bytes(file.read_bytes()[:keep])


DAMAGES = {
    "is not a folder": shutil.rmtree,
    "holds no saved_model.pb": lambda folder: (folder / "saved_model.pb").unlink(),
    "does not parse": lambda folder: cut(folder / "saved_model.pb", 999),
    "holds no graph": lambda folder: cut(folder / "saved_model.pb", 0),
    "variables is damaged": lambda folder: cut(folder / "variables/variables.index", 9),
    "s is damaged": lambda folder: cut(next(folder.glob("variables/*.data*")), 99),
    "is damaged": lambda folder: shutil.rmtree(folder / "variables"),
}


@pytest.mark.parametrize("words", DAMAGES)
def test_missing_or_damaged_files_get_one_line(tmp_path, capfd, words):
    folder = shutil.copytree(old.BINARY, tmp_path / "model")
    DAMAGES[words](folder)
    for command in (["check", folder], ["convert", folder, tmp_path / "converted"]):
        assert _run(list(map(str, command))) == 2
        report, error = capfd.readouterr()
        assert not report
        assert words in error and error.count("\n") == 1
    with pytest.raises((FileNotFoundError, ValueError), match=words):
        tfco.saved_model.load(folder)


def test_folder_above_the_model_gets_a_hint():
    with pytest.raises(FileNotFoundError, match=r"did you mean .*binary/model\?"):
        tfco.saved_model.load(old.BINARY.parent)


def test_training_folder_points_to_the_estimator(capsys):
    model_dir = ROOT / "tests" / "estimator" / "recorded" / "resumed"
    status, _, error = check(model_dir, capsys)
    assert status == 2 and "model_dir" in error and "tfco.estimator" in error
    with pytest.raises(FileNotFoundError, match=r"tfco\.estimator"):
        tfco.saved_model.load(model_dir)
