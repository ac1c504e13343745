"""XGBoost itself runs what `save_xgboost` writes."""

import json
import os
import sys

import column_kinds
import numpy as np
import pytest
import tensorflow as tf
import xgboost
from reference import ensembles
from reference.ensembles import ensemble, leaf, split
from support import old_models as old
from support.disks import room_for

import tf_custom_ops as tfco

placeholder = tf.compat.v1.placeholder
MAX, TINY = np.finfo(np.float32).max, np.finfo(np.float32).tiny
EDGES = np.float32([-np.inf, -MAX, -1, -TINY, -1e-40, -0.0, 0, 1e-40, TINY, 0.1, 2, MAX, np.inf])


@pytest.mark.parametrize("name", old.TREE_NAMES)
def test_old_models(name, in_xgboost):
    folder, inputs = old.MODELS[name] / "model", old.arrays(name, "inputs")
    one_row = {key: values[4:5] for key, values in inputs.items()}
    for counted in (inputs, one_row):
        in_xgboost(folder, inputs, counted, old.arrays(name, "outputs"))


@pytest.mark.parametrize("logits", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_random_trees_on_the_edges_of_float32(seed, logits, tmp_path, in_xgboost):
    rng = np.random.RandomState(seed)
    unsorted = rng.choice(np.append(EDGES, np.float32([np.nan] * 2)), 12)
    ascending = np.sort(rng.choice(EDGES, 12))

    def build():
        inputs = {name: placeholder(tf.float32, [None]) for name in "ab"}
        inputs |= {"c": placeholder(tf.float32, [None, 2]), "d": placeholder(tf.int32, [None, 1])}
        learned = tf.raw_ops.BoostedTreesBucketize(
            float_values=[inputs["a"], inputs["b"]], bucket_boundaries=[unsorted, ascending]
        )
        fixed = tf.raw_ops.Bucketize(input=inputs["c"], boundaries=ascending.tolist())
        return inputs, [*(tf.expand_dims(x, 1) for x in learned), fixed, inputs["d"]]

    shape = {"widths": (1, 1, 2, 1), "operands": range(-1, 14), "prune": 0.2, "categorical": 0.2}
    forest = [[leaf(rng.randn(logits))]]
    forest += [
        ensembles.random_tree(rng, 4, value=lambda: rng.randn(logits), **shape) for _ in range(30)
    ]
    folder = old.save_trees(tmp_path / "model", ensemble(forest, rng.rand(31)), build, logits)
    with np.errstate(over="ignore"):
        beside = [np.nextafter(EDGES[2:-2], np.float32(end)) for end in (-np.inf, np.inf)]
    values = np.concatenate([EDGES, *beside, np.float32([np.nan])])
    inputs = {"a": rng.choice(values, 500), "b": rng.choice(values, 500)}
    inputs |= {"c": rng.choice(values, (500, 2)), "d": rng.randint(-2, 15, (500, 1))}
    in_xgboost(folder, inputs)


def on_integers(folder, *nodes):
    def build():
        n = placeholder(tf.int32, [None, 1])
        return {"n": n}, [n]

    return old.save_trees(folder / "model", ensemble([nodes]), build)


def test_covers_count_the_rows(tmp_path, in_xgboost):
    nodes = [split(1, 2, threshold=1), leaf(1), split(3, 4, threshold=9), leaf(2), leaf(3)]
    booster = in_xgboost(on_integers(tmp_path, *nodes), {"n": [[0], [1], [1], [5]]})
    covers = booster.trees_to_dataframe()["Cover"].tolist()
    assert covers == pytest.approx([4, 3, 1, 1, 0], abs=1e-5)


def test_users_text_survives(in_xgboost):
    folder = column_kinds.FOLDER / "one_hot" / "raw"
    booster = in_xgboost(folder, column_kinds.rows(50))
    assert json.loads(booster.attr("features")) == tfco.trees.load(folder).features
    kept = ["odd=$x^$", "odd=two\nlines", "odd=東京", 'odd=q"\\']
    changed = ["odd=a\uff3b0\uff3d\uff1cb", r"odd=bell\x07\x08\x1b" + "\uff3b2J"]
    assert {*kept, *changed} <= booster.get_score().keys()


@pytest.mark.parametrize(
    ("nodes", "rows", "message"),
    [
        ([leaf(1)], [1], "the trees have no split"),
        ([split(1, 2), leaf(1), leaf(2)], [], "at least one row"),
        ([split(1, 2, threshold=2**24), leaf(1), leaf(2)], [1], "'n' is split at .* 16777216"),
    ],
)
def test_what_xgboost_cannot_hold_is_refused(nodes, rows, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tfco.trees.load(on_integers(tmp_path, *nodes)).save_xgboost(tmp_path / "a.json", rows)
    assert not (tmp_path / "a.json").exists()


@pytest.mark.parametrize("name", ["binary", "multi_class"])
def test_a_classifier_predicts_probabilities(name, tmp_path):
    inputs, outputs = old.arrays(name, "inputs"), old.arrays(name, "outputs")
    trees, classifier = tfco.trees.load(old.MODELS[name] / "model"), xgboost.XGBClassifier()
    trees.save_xgboost(tmp_path / "model.json", inputs)
    classifier.load_model(tmp_path / "model.json")
    matrix = trees.feature_matrix(inputs)
    np.testing.assert_allclose(classifier.predict_proba(matrix), outputs["probabilities"], 0, 1e-6)
    np.testing.assert_array_equal(classifier.predict(matrix), outputs["class_ids"].ravel())


def test_a_classifier_that_was_saved_again(tmp_path, in_xgboost):
    loaded = tfco.saved_model.load(old.BINARY)
    tf.saved_model.save(loaded, tmp_path / "again", {"predict": loaded.signatures["predict"]})
    inputs, outputs = old.arrays("binary", "inputs"), old.arrays("binary", "outputs")
    in_xgboost(tmp_path / "again", inputs, outputs=outputs)


def with_head(folder, key, link, logits):
    """Saves a stump, whose signature has `link` of the logits, and passes an input on."""
    nodes = [split(1, 2), leaf(np.linspace(-2, 1, logits)), leaf(np.linspace(3, 0.5, logits))]

    def build():
        n = placeholder(tf.int32, [None, 1])
        handle = tf.raw_ops.BoostedTreesEnsembleResourceHandleOp(shared_name="trees")
        create = tf.raw_ops.BoostedTreesCreateEnsemble(
            tree_ensemble_handle=handle, stamp_token=0, tree_ensemble_serialized=ensemble([nodes])
        )
        tf.compat.v1.add_to_collection("legacy_init_op", create)
        sums, passed_on = ensembles.predict(tf.raw_ops, handle, [n], logits), tf.cast(n, tf.float32)
        return {"n": n}, {"logits": sums, key: link(sums, passed_on), "n": passed_on}

    return old.save_graph(folder / "model", build)


@pytest.mark.parametrize(
    ("key", "link", "logits", "objective"),
    [
        ("probabilities", tf.sigmoid, 3, "binary:logistic"),
        ("probabilities", tf.nn.softmax, 2, "multi:softprob"),
        ("predictions", tf.sigmoid, 1, "reg:logistic"),
        ("predictions", tf.exp, 1, "count:poisson"),
        ("predictions", tf.exp, 2, "count:poisson"),
        ("predictions", tf.identity, 2, "reg:squarederror"),
    ],
)
def test_other_heads(key, link, logits, objective, tmp_path, in_xgboost):
    folder = with_head(tmp_path, key, lambda sums, _: link(sums), logits)
    booster = in_xgboost(folder, {"n": [[0], [5]]})
    assert json.loads(booster.save_config())["learner"]["objective"]["name"] == objective


@pytest.mark.parametrize("link", [lambda sums, _: tf.nn.relu(sums), lambda sums, n: sums + n])
def test_a_head_that_xgboost_lacks_is_refused_but_for_its_logits(link, tmp_path):
    trees, file = tfco.trees.load(with_head(tmp_path, "predictions", link, 1)), tmp_path / "a.json"
    with pytest.raises(ValueError, match=r"the output 'predictions' .* output_margin=True"):
        trees.save_xgboost(file, [5])
    trees.save_xgboost(file, [5], output_margin=True)
    assert xgboost.Booster(model_file=file).inplace_predict(np.c_[[0, 5]]).tolist() == [-2, 3]


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    trees, rows, file = tfco.trees.load(old.BINARY), {"x": [1], "y": [2]}, tmp_path / "model.json"
    trees.save_xgboost(file, rows)
    before = old.snapshot(tmp_path)
    with pytest.raises(OSError, match=r"model\.json"), room_for(len(before[file]) - 1):
        trees.save_xgboost(file, rows)
    assert old.snapshot(tmp_path) == before


def test_the_work_is_linear_in_trees_with_a_feature_each(tmp_path):
    package = os.path.dirname(tfco.trees.__file__)

    def lines_run(count):
        def build():
            x = placeholder(tf.float32, [None, count])
            columns = [tf.squeeze(column, 1) for column in tf.split(x, count, 1)]
            buckets = tf.raw_ops.BoostedTreesBucketize(
                float_values=columns, bucket_boundaries=[tf.zeros(1)] * count
            )
            return {"x": x}, [tf.expand_dims(each, 1) for each in buckets]

        stumps = ensemble([[split(1, 2, feature=i), leaf(1), leaf(2)] for i in range(count)])
        folder, lines = old.save_trees(tmp_path / str(count), stumps, build), []

        def trace(frame, event, _):
            lines.append(is_ours := frame.f_code.co_filename.startswith(package))
            return trace if is_ours else None

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            tfco.trees.load(folder).save_xgboost(tmp_path / "a.json", np.zeros((1, count)))
        finally:
            sys.settrace(previous)
        return sum(lines)

    few, more, most = map(lines_run, (10, 20, 60))
    assert most - more <= 4.1 * (more - few)


def test_urls(tmp_path):
    trees, rows = tfco.trees.load(f"file://{old.BINARY}"), {"x": [1], "y": [2]}
    trees.save_xgboost("ram://trees/model.json", rows)
    trees.save_xgboost(tmp_path / "model.json", rows)
    with tf.io.gfile.GFile("ram://trees/model.json") as file:
        assert file.read() == (tmp_path / "model.json").read_text()
    with pytest.raises(OSError, match="absent"):
        trees.save_xgboost(tmp_path / "absent" / "model.json", rows)
