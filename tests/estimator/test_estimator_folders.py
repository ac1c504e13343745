"""Opening a model_dir: one of an old TensorFlow, and one that was trained on other columns."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from record_old_folders import (
    FEATURES,
    columns,
    fc,
    indicator,
    rare_columns,
    rare_rows,
    receiver,
    regressor,
    rows,
)

import tf_custom_ops as tfco
from tf_custom_ops.estimator import _columns

HERE = Path(__file__).parent
RELEASES = ["tfco_0.1.0", "tfco_0.2.0"]
OLD = ["tensorflow_1.13.2", "tensorflow_2.8.4", "tensorflow_2.8.4_in_memory", *RELEASES]
# By what the error must say: the columns that replace the trained ones, or None to drop one.
CHANGES = {
    r"'colour_indicator' had the vocabulary \['a', 'b'\]": {
        "colour": indicator("colour", ["b", "a"])
    },
    "'day_indicator' had the vocabulary": {"day": indicator("day", [0, 2, 1])},
    "'day_indicator' had the number of categories 3": {
        "day": indicator("day", [0, 1, 2], num_oov_buckets=1)
    },
    "'colour_indicator' had the default_value -1": {
        "colour": indicator("colour", ["a", "b"], default_value=0)
    },
    "'age_bucketized' had the boundaries.*index 1": {
        "age": fc.bucketized_column(fc.numeric_column("age"), [18.1, 60])
    },
    "'colour_indicator' is missing": {"colour": None},
    "'town_indicator' is new|8 features, not 9.*'town_indicator'": {
        "town": indicator("town", ["Ayr"])
    },
    "'y' is missing": {"y": fc.numeric_column("z")},
    "2 numeric features, not 3.*'age'|'age' is new": {"more": fc.numeric_column("age")},
    "2 numeric features, not 1|'x' is missing": {"x": None},
}
SWAPPED = next(iter(CHANGES.values()))


def unpack(name, folder):
    shutil.unpack_archive(HERE / "recorded" / f"{name}.zip", folder)
    return folder


def model(folder, changes=None, **options):
    given = [x for x in (columns() | (changes or {})).values() if x is not None]
    return regressor(tfco.estimator, given, folder, **options)


def logits(model, **options):
    return np.stack([row["predictions"] for row in model.predict(rows, **options)])


def serving_inputs():
    return receiver(tfco.estimator)


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    model(folder).train(lambda: rows().repeat())
    return folder


@pytest.mark.parametrize("name", OLD)
def test_old_folder_gives_the_logits_of_its_export(name, tmp_path):
    expected = np.load(unpack(name, tmp_path) / "logits.npy")
    assert len(np.unique(expected)) > 4
    np.testing.assert_array_equal(logits(model(tmp_path)), expected)


@pytest.mark.parametrize("name", ["tensorflow_2.8.4", *RELEASES])
def test_rare_columns_are_not_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE)
    old = regressor(tfco.estimator, rare_columns(), unpack(f"{name}_rare_columns", tmp_path))
    found = [row["predictions"] for row in old.predict(rare_rows)]
    np.testing.assert_array_equal(found, np.load(tmp_path / "logits.npy"))


def test_what_no_op_holds_is_recorded(tmp_path, monkeypatch):
    unpack(f"{RELEASES[-1]}_rare_columns", tmp_path)
    towns = (HERE / "towns.txt").read_bytes().splitlines()
    monkeypatch.chdir(tmp_path)

    def check(*last_two):
        given = [*rare_columns()[:-2], *(last_two or rare_columns()[-2:])]
        _columns.check(sorted(given, key=lambda x: x.name), tf.train.latest_checkpoint(tmp_path))

    Path("towns.txt").write_bytes(b"\r\n".join(towns))
    check()
    with pytest.raises(ValueError, match="'体重' had the name '年龄'"):
        check(fc.numeric_column("体重"), fc.numeric_column("身高", 2))
    with pytest.raises(ValueError, match="'年龄' had the number of values 1, and now has 2"):
        check(fc.numeric_column("年龄", 2), fc.numeric_column("身高"))
    Path("towns.txt").write_bytes(b"\n".join(reversed(towns)))
    with pytest.raises(ValueError, match="'colour' had the vocabulary file's"):
        check()


@pytest.mark.parametrize("name", ["tensorflow_1.13.2", RELEASES[0]])
def test_old_folder_exports_and_trains_on(name, tmp_path):
    old = model(unpack(name, tmp_path), n_trees=3)
    export = old.export_saved_model(str(tmp_path / "export"), serving_inputs)
    serve = tf.saved_model.load(export.decode())
    outputs = serve.signatures["predict"](**{k: tf.constant(x) for k, x in FEATURES.items()})
    np.testing.assert_array_equal(outputs["predictions"], np.load(tmp_path / "logits.npy"))
    loss = old.evaluate(rows)["loss"]
    assert old.train(lambda: rows().repeat()).evaluate(rows)["loss"] < loss


@pytest.mark.parametrize("name", OLD)
def test_other_columns_are_named(name, tmp_path):
    folder = unpack(name, tmp_path)
    assert model(folder).experimental_feature_importances()
    for message, changes in CHANGES.items():
        with pytest.raises(ValueError, match=message):
            model(folder, changes).experimental_feature_importances()


def test_every_method_checks_and_changes_nothing(ours, tmp_path):
    wrong = model(ours, SWAPPED, center_bias=True)
    graph = (ours / "graph.pbtxt").read_bytes()
    for call in [
        lambda: wrong.train(rows),
        lambda: wrong.evaluate(rows),
        lambda: logits(model(tmp_path, SWAPPED), checkpoint_path=wrong.latest_checkpoint()),
        lambda: next(wrong.experimental_predict_with_explanations(rows)),
        lambda: wrong.export_saved_model(str(tmp_path), serving_inputs),
        lambda: tfco.estimator.add_metrics(wrong, lambda: {}).evaluate(rows),
    ]:
        with pytest.raises(ValueError, match="colour"):
            call()
    assert (ours / "graph.pbtxt").read_bytes() == graph


def test_graph_as_text_and_no_graph(ours, tmp_path):
    folder = shutil.copytree(ours, tmp_path / "copy", ignore=shutil.ignore_patterns("*.meta"))
    with pytest.raises(ValueError, match="colour"):
        model(folder, SWAPPED).experimental_feature_importances()
    (folder / "graph.pbtxt").write_text("node { na")
    assert model(folder).experimental_feature_importances()
    (folder / "graph.pbtxt").unlink()
    assert model(folder, SWAPPED).experimental_feature_importances()
    with pytest.raises(ValueError, match="2 numeric features"):
        model(folder, {"x": None}).experimental_feature_importances()


def test_vocabulary_files_hashes_and_crosses(tmp_path):
    def open_with(words, file="words", hashes=3, crosses=4):
        (tmp_path / file).write_text(words)
        colour = fc.categorical_column_with_vocabulary_file("colour", str(tmp_path / file))
        day = fc.categorical_column_with_hash_bucket("day", hashes, tf.int64)
        cross = fc.crossed_column([columns()["age"], "colour"], crosses)
        changes = {"colour": colour, "day": day, "cross": cross}
        return model(tmp_path / "model", changes, n_trees=1, max_depth=1)

    expected = logits(open_with("a\nb\n").train(lambda: rows().repeat()))
    np.testing.assert_array_equal(logits(open_with("a\nb", file="moved")), expected)
    for name, options in {
        "'colour'": {"words": "b\na\n"},
        "'day'": {"words": "a\nb", "hashes": 5},
        "_X_colour'": {"words": "a\nb", "crosses": 5},
    }.items():
        with pytest.raises(ValueError, match=name):
            open_with(**options).experimental_feature_importances()
