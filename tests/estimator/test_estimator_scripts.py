"""What old scripts use beside the estimators themselves."""

import doctest

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import old_models as old

import tf_custom_ops as tfco

estimator = tfco.estimator
X = np.linspace(-1, 1, 32, dtype=np.float32)
Y = np.float32(4) * (X > 0)
COLUMNS = [tf.feature_column.numeric_column("x")]


def rows():
    return tf.data.Dataset.from_tensors(({"x": X}, Y))


def endless_rows():
    return rows().repeat()


def regressor(model_dir, columns=COLUMNS, **options):
    options = {"n_trees": 2, "max_depth": 1, "learning_rate": 0.5, **options}
    return estimator.BoostedTreesRegressor(columns, 1, model_dir, **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives 0 and 3."""
    return regressor(tmp_path_factory.mktemp("trained")).train(endless_rows)


@pytest.mark.parametrize("name", [x for x in estimator.__all__ if x.startswith("BoostedTrees")])
def test_docstring_example(name):
    text, names = getattr(estimator, name).__doc__, {"tf": tf, "tfco": tfco}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


def test_train_and_evaluate_with_hooks_and_exporters(tmp_path):
    class Steps(estimator.SessionRunHook):
        def __init__(self):
            self.seen = []

        def before_run(self, _):
            return estimator.SessionRunArgs(tf.compat.v1.train.get_global_step())

        def after_run(self, _, values):
            self.seen.append(values.results)

    config = estimator.RunConfig(tmp_path, save_checkpoints_steps=2, save_summary_steps=1)
    model, steps = regressor(None, config=config, n_trees=50), Steps()
    stop = estimator.experimental.stop_if_lower_hook(
        model, "average_loss", 1.0, run_every_secs=None, run_every_steps=1
    )
    receiver = estimator.export.build_parsing_serving_input_receiver_fn(
        tf.feature_column.make_parse_example_spec(COLUMNS)
    )
    metrics, (best, _) = estimator.train_and_evaluate(
        model,
        estimator.TrainSpec(endless_rows, max_steps=40, hooks=[steps, stop]),
        estimator.EvalSpec(
            rows,
            exporters=[
                estimator.BestExporter("best", receiver),
                estimator.LatestExporter("latest", receiver),
            ],
            throttle_secs=0,
        ),
    )
    # Each tree halves the error, so two bring the loss from 8 to 0.5.
    assert 2 <= metrics["global_step"] < len(steps.seen) < 10
    assert metrics["average_loss"] == 8 / 4 ** metrics["global_step"]
    assert list(tmp_path.glob("export/latest/*/saved_model.pb"))

    assert set(tfco.saved_model.convert(best, tmp_path / "new").differences.values()) == {0}
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.append(1)
    loaded = tf.saved_model.load(str(tmp_path / "new"))
    outputs = old.call(loaded, {"examples": [example.SerializeToString()]})
    assert outputs["predictions"] == 4 - 4 / 2 ** metrics["global_step"]


def test_export_of_all_modes(trained, tmp_path):
    with tf.Graph().as_default():
        x, y = (tf.compat.v1.placeholder(tf.float32, [None], name) for name in "xy")
    serving = estimator.export.build_raw_serving_input_receiver_fn({"x": x})
    supervised = estimator.experimental.build_raw_supervised_input_receiver_fn({"x": x}, y)
    modes = estimator.ModeKeys
    receivers = {modes.PREDICT: serving, modes.EVAL: supervised, modes.TRAIN: supervised}
    export = trained.experimental_export_all_saved_models(str(tmp_path), receivers)
    loaded = tfco.saved_model.load(export, "serve")
    assert old.call(loaded, {"x": [-1.0, 1.0]})["predictions"].tolist() == [[0], [3]]


def test_arrays_and_frames_as_input(trained):
    frame = pd.DataFrame({"x": X, "y": Y})
    for input_fn in (
        estimator.inputs.numpy_input_fn({"x": X}, Y, shuffle=False),
        estimator.inputs.pandas_input_fn(frame[["x"]], frame["y"], shuffle=False),
    ):
        assert [row["predictions"][0] for row in trained.predict(input_fn)] == list(0.75 * Y)


def test_added_metrics(trained):
    def metrics(labels, predictions):
        errors = tf.keras.metrics.MeanAbsoluteError()
        errors.update_state(labels[:, None], predictions["predictions"])
        area = tf.keras.metrics.AUC()
        area.update_state(labels > 0, predictions["predictions"][:, 0] / 4)
        return {"mae": errors, "auc": area, "mean": tf.compat.v1.metrics.mean(labels)}

    results = estimator.add_metrics(trained, metrics).evaluate(lambda: rows().rebatch(8))
    assert [results[key] for key in ("mae", "auc", "mean", "average_loss")] == [0.5, 1, 2, 0.5]

    with pytest.raises(ValueError, match="update_state on the metric 'idle'"):
        estimator.add_metrics(trained, lambda: {"idle": tf.keras.metrics.Mean()}).evaluate(rows)


def test_contributions_of_categorical_columns_come_with_a_warning(tmp_path):
    columns = [tf.feature_column.categorical_column_with_identity("day", 7), *COLUMNS]
    with pytest.warns(UserWarning, match="credited to 'day'"):
        regressor(tmp_path, columns, center_bias=True).experimental_predict_with_explanations(rows)


def test_distribution_strategies_are_refused():
    with pytest.raises(ValueError, match="train_distribute"):
        estimator.RunConfig(train_distribute=tf.distribute.OneDeviceStrategy("/cpu:0"))
