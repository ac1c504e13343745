"""XGBoost itself runs what `save_xgboost` writes."""

import json

import column_kinds
import numpy as np
import pytest
import tensorflow as tf
from reference import ensembles
from reference.ensembles import ensemble, leaf, split
from support import old_models as old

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


def test_urls(tmp_path):
    trees, rows = tfco.trees.load(f"file://{old.BINARY}"), {"x": [1], "y": [2]}
    trees.save_xgboost("ram://trees/model.json", rows)
    trees.save_xgboost(tmp_path / "model.json", rows)
    with tf.io.gfile.GFile("ram://trees/model.json") as file:
        assert file.read() == (tmp_path / "model.json").read_text()
    with pytest.raises(OSError, match="absent"):
        trees.save_xgboost(tmp_path / "absent" / "model.json", rows)
