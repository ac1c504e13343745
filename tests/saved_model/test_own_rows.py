"""`convert` compares its result with the source on rows that the user gives."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from reference.ensembles import ensemble, leaf, split
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run
from tf_custom_ops._graphs import builtin_ops

LINES = ["0.5,1", "2.5,0"]


@pytest.fixture(scope="module")
def csv_model(tmp_path_factory):
    def build():
        lines = tf.compat.v1.placeholder(tf.string, [None])
        buckets = tf.raw_ops.BoostedTreesBucketize(
            float_values=tf.io.decode_csv(lines, [0.0, 0.0]), bucket_boundaries=[[1.0, 2.0]] * 2
        )
        return {"lines": lines}, [tf.expand_dims(x, 1) for x in buckets]

    trees = ensemble([[split(1, 2), leaf(1), leaf(2)]])
    return old.save_trees(tmp_path_factory.mktemp("csv") / "model", trees, build)


def test_the_command(csv_model, tmp_path, capsys):
    assert _run(["convert", str(csv_model), str(tmp_path / "a")]) == 0
    printed = capsys.readouterr().out
    assert "was not compared" in printed and "--inputs" in printed

    np.savez(rows := tmp_path / "rows.npz", lines=LINES)
    assert _run(["convert", str(csv_model), str(tmp_path / "b"), "--inputs", str(rows)]) == 0
    assert capsys.readouterr().out.endswith("Signature 'predict': largest difference 0.\n")


def test_a_wrong_conversion_is_caught(csv_model, tmp_path, monkeypatch):
    predict = builtin_ops.predict
    monkeypatch.setattr(builtin_ops, "predict", lambda *arguments: predict(*arguments) + 1)
    with pytest.raises(
        ValueError, match=r"fails once converted: .* differs from the source's by 1"
    ):
        tfco.saved_model.convert(csv_model, tmp_path / "result", inputs=LINES)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"line": LINES}, r"needs the column 'lines', but the columns are \['line'\]"),
        ({"lines": [1.0]}, r"inputs\['lines'\] must hold string, got 1.0"),
        ({"lines": ["1,2,3"]}, "signature 'predict' of the source refuses the inputs: .*2 fields"),
        ({"lines": []}, "at least one row"),
    ],
)
def test_rows_that_do_not_fit(csv_model, inputs, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        tfco.saved_model.convert(csv_model, tmp_path / "result", inputs=inputs)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:The input")
def test_rows_have_the_sources_names(tmp_path):
    source = old.edited(tmp_path / "source", old.with_inputs("class", "z"))
    with pytest.raises(ValueError, match="needs the column 'class'"):
        tfco.saved_model.convert(source, tmp_path / "result", inputs={"class_": [1], "z": [2]})
    frame = pd.DataFrame({"class": [1, None], "z": [2, 3]})
    conversion = tfco.saved_model.convert(source, tmp_path / "result", inputs=frame)
    assert conversion.differences == {"predict": 0}


@pytest.mark.parametrize("hold", [np.asarray, pd.Series, tf.constant])
def test_a_float_input_rounds_large_integers_as_training_did(hold, tmp_path):
    integers = np.int64([2**24 + 1, -(2**40) - 1])
    rows = {"x": hold(integers), "y": hold(integers)}
    matrix = tfco.trees.load(old.BINARY).feature_matrix(rows)
    np.testing.assert_array_equal(matrix[:, 0], tf.cast(integers, tf.float32))
    conversion = tfco.saved_model.convert(old.BINARY, tmp_path / "result", inputs=rows)
    assert conversion.differences == {"predict": 0}


def test_a_float_input_rounds_no_times():
    times = pd.to_datetime(["2013-01-01 00:00:01"])
    with pytest.raises(TypeError, match=r"inputs\['x'\] is read as float32"):
        tfco.trees.load(old.BINARY).feature_matrix(pd.DataFrame({"x": times, "y": [0.0]}))
