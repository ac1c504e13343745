"""What old scripts use beside the estimators themselves."""

import doctest
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from google.protobuf import text_format
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops._base import tf_private

estimator = tfco.estimator
X = np.linspace(-1, 1, 32, dtype=np.float32)
Y = np.float32(4) * (X > 0)
COLUMNS = [tf.feature_column.numeric_column("x")]


def rows():
    return tf.data.Dataset.from_tensors(({"x": X}, Y))


def endless_rows():
    return rows().repeat()


def receiver():
    inputs = {"x": tf.compat.v1.placeholder(tf.float32, [None])}
    return estimator.export.ServingInputReceiver(inputs, inputs)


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


def test_splits_on_a_categorical_column_are_credited_to_it(tmp_path):
    """The label is a sum of one term for each column, on a full grid, so each share is known."""
    grid = np.stack(np.meshgrid([0, 1], [0, 1, 2], [0, 1])).reshape(3, -1)
    features = dict(zip(["a", "day", "shift"], grid, strict=True))
    terms = {"a": 2.0 * grid[0], "day": 9.0 * (grid[1] == 2), "shift": 4.0 * grid[2]}

    def rows():
        return tf.data.Dataset.from_tensors((features, np.float32(sum(terms.values()))))

    fc = tf.feature_column
    columns = [
        fc.bucketized_column(fc.numeric_column("a"), [0.5]),
        fc.categorical_column_with_identity("day", 3),
        fc.categorical_column_with_identity("shift", 2),
    ]
    model = regressor(tmp_path, columns, center_bias=True, max_depth=3, learning_rate=1.0)
    model.train(lambda: rows().repeat())
    explained = list(model.experimental_predict_with_explanations(lambda: rows().rebatch(5)))
    importances = model.experimental_feature_importances(normalize=True)
    for column, term in zip(columns, terms.values(), strict=True):
        found = [row["dfc"][column.name] for row in explained]
        np.testing.assert_allclose(found, term - term.mean(), atol=1e-4)
        share = term.var() / sum(map(np.var, terms.values()))
        assert importances[column.name] == pytest.approx(share, abs=1e-4)


def weighted_rows():
    """Two rows that differ only in their labels, 0 and 1, and in their weights."""
    return {"x": tf.zeros([2]), "w": tf.constant([1.0, 3.0])}, tf.constant([0, 1])


def test_estimator_applies_its_weight_column(tmp_path):
    head = estimator.BinaryClassHead()
    model = estimator.BoostedTreesEstimator(
        COLUMNS, 1, head, tmp_path, "w", n_trees=1, max_depth=1, center_bias=True
    )
    row = next(model.train(weighted_rows).experimental_predict_with_explanations(weighted_rows))
    assert [row["bias"], row["logistic"][0]] == pytest.approx([0.75, 0.75], abs=1e-3)
    assert head._weight_column is None

    head = estimator.BinaryClassHead(tf.feature_column.numeric_column("w"))
    estimator.BoostedTreesEstimator(COLUMNS, 1, head, weight_column="w")
    with pytest.raises(ValueError, match="weight_column is 'v', but the head has"):
        estimator.BoostedTreesEstimator(COLUMNS, 1, head, weight_column="v")
    with pytest.raises(ValueError, match="weight_column must be None"):
        estimator.BoostedTreesEstimator(COLUMNS, 1, object(), weight_column="w")


def test_three_classes_take_weights(tmp_path):
    def rows():
        features = {"x": np.float32([0, 0, 1]), "w": np.float32([1, 3, 1])}
        return features, np.arange(3)

    model = estimator.BoostedTreesClassifier(
        COLUMNS, 1, tmp_path, 3, "w", n_trees=1, max_depth=1, l2_regularization=0.01
    )
    logits = next(model.train(rows).predict(rows))["logits"]
    assert logits[1] > logits[0] + 0.1


def test_model_dir_without_a_checkpoint_is_refused(tmp_path):
    def model_fn(features, mode):
        return estimator.EstimatorSpec(mode, features["x"] * tf.compat.v1.get_variable("slope", []))

    model = regressor(tmp_path / "mistyped", center_bias=True)
    for call in [
        lambda: next(model.predict(rows)),
        lambda: model.evaluate(rows),
        lambda: next(model.experimental_predict_with_explanations(rows)),
        lambda: estimator.add_metrics(model, lambda: {}).evaluate(rows),
        lambda: model.export_saved_model(str(tmp_path / "export"), receiver),
        lambda: next(estimator.Estimator(model_fn, model.model_dir).predict(rows)),
    ]:
        with pytest.raises(ValueError, match="mistyped"):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", ["from_tensors", "in a function", "arrays"])
def test_no_row_is_in_the_model_dir(tmp_path, form):
    x, y = -X, Y + np.float32(1.2345)  # The learned boundaries are x in ascending order.
    features = {"x": x, "name": np.array(["Ada Lovelace"] * len(X))}

    def rows():
        if form == "in a function":
            return tf.data.Dataset.range(9).map(lambda _: (features, y))
        return (
            (features, y)
            if form == "arrays"
            else tf.data.Dataset.from_tensors((features, y)).repeat()
        )

    assert regressor(tmp_path).train(rows).evaluate(rows, steps=1)["average_loss"] < 1
    tf.compat.v1.summary.FileWriterCache.clear()
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    for pattern in ("graph.pbtxt", "*.meta", "events.*", "eval/events.*"):
        assert any(file.match(pattern) for file in files)
    graph = text_format.Parse((tmp_path / "graph.pbtxt").read_text(), tf.compat.v1.GraphDef())
    for content in [graph.SerializeToString(), *map(Path.read_bytes, files)]:
        assert not any(data in content for data in (b"Lovelace", x.tobytes(), y.tobytes()))
    with tf.Graph().as_default():
        assert tf.compat.v1.train.import_meta_graph(str(next(tmp_path.glob("*.meta"))))


def test_export_keeps_the_constants_of_its_receiver(trained, tmp_path):
    def fixed():
        unused = tf.compat.v1.placeholder(tf.float32, [None])
        return types.SimpleNamespace(features={"x": np.float32([1])}, receiver_tensors=unused)

    export = trained.export_saved_model(str(tmp_path), fixed).decode()
    assert old.run_in_session(export, {})["predictions"].tolist() == [[3]]


def test_distribution_strategies_are_refused():
    with pytest.raises(ValueError, match="train_distribute"):
        estimator.RunConfig(train_distribute=tf.distribute.OneDeviceStrategy("/cpu:0"))


def test_input_that_ends_too_soon(tmp_path):
    model = regressor(tmp_path / "none", train_in_memory=True)
    with pytest.raises(ValueError, match=r"1 batch.* 0 new layer.*\.repeat\(\)"):
        model.train(rows)
    for call in [
        lambda: next(model.predict(rows)),
        lambda: model.evaluate(rows),
        lambda: model.export_saved_model(str(tmp_path / "export"), receiver),
        model.experimental_feature_importances,
    ]:
        with pytest.raises(ValueError, match="has no trees"):
            call()
    with pytest.warns(UserWarning, match=r"1 new layer.*\.repeat\(\)"):
        regressor(tmp_path / "one", max_depth=3).train(lambda: rows().repeat(2))
    with pytest.warns(UserWarning, match="more steps"):
        regressor(tmp_path / "bias", center_bias=True).train(endless_rows, steps=1)


def test_training_in_memory_refuses_batches_that_differ(tmp_path):
    def shuffled():
        return rows().unbatch().shuffle(32, seed=0).batch(32, drop_remainder=True).repeat()

    with pytest.raises(ValueError, match="same rows in the same order"):
        regressor(tmp_path, train_in_memory=True).train(shuffled)


def test_training_evaluates_checkpoints_before_the_first_layer(tmp_path):
    config = estimator.RunConfig(tmp_path, save_checkpoints_steps=1)
    model = estimator.BoostedTreesRegressor(COLUMNS, 2, config=config, n_trees=1, max_depth=1)
    specs = estimator.TrainSpec(endless_rows), estimator.EvalSpec(rows, throttle_secs=0)
    metrics, _ = estimator.train_and_evaluate(model, *specs)
    assert metrics["average_loss"] < 8


@pytest.mark.filterwarnings("error:Training")
def test_input_that_lasts_for_a_tree(tmp_path):
    assert (
        regressor(tmp_path).train(lambda: rows().repeat(2)).get_variable_value("global_step") == 1
    )


def test_text_in_a_frame_trains(tmp_path):
    frame = pd.DataFrame(
        {"word": ["a", "b"] * 4, "late": ["no", "yes"] * 4}, index=list("stuvwxyz")
    )
    word = tf.feature_column.categorical_column_with_vocabulary_list("word", ["a", "b"])
    model = estimator.BoostedTreesClassifier(
        [word], 1, tmp_path, n_trees=1, max_depth=1, label_vocabulary=["no", "yes"]
    )
    batches = estimator.inputs.pandas_input_fn(frame[["word"]], frame["late"], 8, None, False)
    assert model.train(batches).evaluate(batches, steps=1)["accuracy"] == 1


def test_every_type_of_column_with_nulls():
    words, numbers = ["a", None, "b"], [1, None, 0]
    frame = pd.DataFrame(
        {f"text {x}": pd.Series(words, dtype=x) for x in (None, object, "string", "category")}
        | {f"number {x}": pd.Series(numbers, dtype=x) for x in ("Int64", "boolean", "category")}
        | {"whole": pd.Series([2**60 + 1, 0, 1], dtype="Int64")}
    )
    expected = {"text": [b"a", b"", b"b"], "number": [1, np.nan, 0], "whole": [2**60 + 1, 0, 1]}

    def echo(features, mode):
        return estimator.EstimatorSpec(mode, predictions=features)

    for batches in (
        estimator.inputs.pandas_input_fn(frame, shuffle=False),
        estimator.inputs.numpy_input_fn({k: x.array for k, x in frame.items()}, shuffle=False),
    ):
        [batch] = estimator.Estimator(echo).predict(batches, yield_single_examples=False)
        assert set(batch) == set(frame)
        for name, values in batch.items():
            np.testing.assert_equal(values.tolist(), expected[name.split()[0]], name)
    with pytest.raises(ValueError, match="same index"):
        estimator.inputs.pandas_input_fn(frame, frame["whole"][::-1], shuffle=False)


def test_only_training_runs_bucketize_with_our_op(tmp_path):
    x = np.float32([np.nan, -np.inf, -1, -0.0, 0.1, np.nextafter(np.float32(0.1), 0), 5, np.inf])
    boundaries, seen = [-1, 0, 0.1, np.inf], []

    class Buckets(estimator.SessionRunHook):
        def after_create_session(self, session, _):
            [op] = [x for x in session.graph.get_operations() if x.type == "Tfco>SearchBuckets"]
            assert op.outputs[0].consumers()
            seen.extend(session.run(op.outputs[0]).flat)

    model = regressor(tmp_path, [tf.feature_column.bucketized_column(COLUMNS[0], boundaries)])
    model.train(lambda: ({"x": tf.constant(x)}, tf.range(8.0)), [Buckets()])
    assert seen == tf.raw_ops.Bucketize(input=x, boundaries=boundaries).numpy().tolist()

    with tf.Graph().as_default():
        x, y = (tf.compat.v1.placeholder(tf.float32, [None], name) for name in "xy")
    supervised = estimator.experimental.build_raw_supervised_input_receiver_fn({"x": x}, y)
    serving = estimator.export.build_raw_serving_input_receiver_fn({"x": x})
    receivers = {"train": supervised, "eval": supervised, "infer": serving}
    export = model.experimental_export_all_saved_models(str(tmp_path), receivers)
    assert b"Tfco>" not in Path(export.decode(), "saved_model.pb").read_bytes()


@pytest.mark.parametrize(
    ("from_keras", "error"),
    [
        ("layer", tf.errors.NotFoundError),
        ("optimizer", (AttributeError, TypeError, ValueError)),
        ("metric", TypeError),
    ],
)
def test_keras_in_a_model_fn_fails_as_the_limits_say(from_keras, error, tmp_path):
    v1 = tf.compat.v1

    def train(from_keras):
        def model_fn(features, labels, mode):
            x = features["x"][:, None]
            dense = from_keras == "layer"
            y = tf.keras.layers.Dense(1)(x) if dense else x * v1.get_variable("slope", [])
            loss = tf.reduce_mean((y[:, 0] - labels) ** 2)
            step = v1.train.AdamOptimizer().minimize(loss, v1.train.get_global_step())
            if from_keras == "optimizer":
                variables = v1.trainable_variables()
                step = tf.keras.optimizers.SGD().apply(tf.gradients(loss, variables), variables)
            metrics = {}
            if mode == "eval":
                keras = from_keras == "metric"
                metrics["mean"] = tf.keras.metrics.Mean() if keras else v1.metrics.mean(labels)
            return estimator.EstimatorSpec(mode, loss=loss, train_op=step, eval_metric_ops=metrics)

        return estimator.Estimator(model_fn, tmp_path / str(from_keras)).train(rows)

    assert train(None).evaluate(rows)["mean"] == 2
    with pytest.raises(error):
        train(from_keras).evaluate(rows)


def test_porting_table(tmp_path):
    from tf_custom_ops.estimator import BoostedTreesRegressor

    model = BoostedTreesRegressor(
        COLUMNS, 1, tmp_path, train_in_memory=True, n_trees=2, max_depth=1
    )
    assert (
        model.train(lambda: ({"x": tf.constant(X)}, tf.constant(Y))).get_variable_value(
            "global_step"
        )
        == 2
    )
    word = tf.feature_column.categorical_column_with_vocabulary_list("word", ["a", "b"])
    columns = [*COLUMNS, tf.feature_column.indicator_column(word)]
    dense = tf.compat.v1.feature_column.input_layer({"x": [[5.0]], "word": [["b"]]}, columns)
    assert dense.numpy().tolist() == [[0, 1, 5]]


def test_an_eager_op_may_run_while_the_graph_is_built():
    """A finalizer can run one at any time."""

    def normalizer_fn(x):
        with tf_private.eager_mode():
            offset = float(tf.raw_ops.Neg(x=1.0))
        return x + offset

    def rows():
        return {"x": tf.constant([1.0, 2.0])}, tf.constant([0.0, 8.0])

    columns = [tf.feature_column.numeric_column("x", normalizer_fn=normalizer_fn)]
    model = tfco.estimator.BoostedTreesRegressor(columns, 1, max_depth=1, learning_rate=0.5)
    assert model.train(rows, steps=3).evaluate(rows, steps=1)["average_loss"] == 0.5
