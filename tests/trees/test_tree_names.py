"""A feature's name says what its column holds, and importances are the estimator's."""

import json
import re

import column_kinds
import numpy as np
import pytest
import tensorflow as tf
from column_kinds import ODD_NAME, ODD_WORDS, WORDS
from reference.ensembles import ensemble, leaf, split
from support import old_models as old

import tf_custom_ops as tfco

fc, placeholder = tf.feature_column, tf.compat.v1.placeholder
ROWS = column_kinds.rows(300, seed=2)


@pytest.fixture(scope="module", params=["2.8.4", "tfco.estimator"])
def exports(request, tmp_path_factory):
    if request.param == "2.8.4":
        return column_kinds.FOLDER
    folder = tmp_path_factory.mktemp("column_kinds")
    column_kinds.export(tfco.estimator, folder / "direct", direct=True)
    column_kinds.export(tfco.estimator, folder / "one_hot", direct=False)
    return folder


def hashed(name, buckets):
    words = ROWS[name]
    return np.where(words == "", -1, tf.strings.to_hash_bucket_fast(words, buckets))


def meanings():
    """What each name must mean, worked out from the rows."""
    meant = {name: ROWS[name] for name in ["plain", "cut", "both", "count", ODD_NAME]}
    meant |= {f"vector[{i}]": ROWS["vector"][:, i] for i in range(2)}
    meant["f(scaled)"] = 3 - 2 * ROWS["scaled"]
    categories = {name: WORDS for name in ["listed", "direct", "defaulted", "filed", "tags"]}
    categories |= {"odd": ODD_WORDS, "code": [10, 20, 30], "id": [0, 1, 2], "clamped": [0, 1]}
    for name, values in categories.items():
        for value in values:
            meant[f"{name}={value}"] = (ROWS[name] == value).reshape(300, -1).sum(axis=1)
    del meant["defaulted=bee"]
    meant["defaulted is bee or unknown"] = np.isin(ROWS["defaulted"], ["bee", "other", "more"])
    meant["code is unknown"] = ROWS["code"] == 7
    meant["clamped is 2 or out of range"] = ROWS["clamped"] >= 2
    for bucket in range(2):
        in_bucket = ~np.isin(ROWS["filed"], WORDS) & (hashed("filed", 2) == bucket)
        meant[f"filed is unknown, bucket {bucket}"] = in_bucket
    return meant | {f"hash(hashed)={i}": hashed("hashed", 4) == i for i in range(4)}


@pytest.mark.parametrize("receiver", ["raw", "parsing"])
@pytest.mark.parametrize("kind", ["direct", "one_hot"])
def test_every_kind_of_column(exports, kind, receiver, in_xgboost):
    folder = exports / kind / receiver
    inputs = ROWS if receiver == "raw" else {"examples": column_kinds.as_examples(ROWS)}
    trees, meant = tfco.trees.load(folder), meanings()
    crosses = [f"hash(left, right)={i}" for i in range(3)]
    assert set(trees.features) <= {*meant, *crosses} and len(trees.features) > 40
    for name, column in zip(trees.features, trees.feature_matrix(inputs).T, strict=True):
        if name in crosses:
            continue
        missing = np.isnan(column)
        np.testing.assert_array_equal(column[~missing], meant[name][~missing], name)
        if missing.any():
            source = ROWS[re.search(r"(\w+)\)?=", name)[1]]
            np.testing.assert_array_equal(missing, (source == "") | (source == -1), name)
    in_xgboost(folder, inputs)


@pytest.mark.parametrize("receiver", ["raw", "parsing"])
def test_importances_are_the_estimators(exports, receiver):
    expected = {}
    for column, share in json.loads((exports / "one_hot/importances.json").read_text()).items():
        name = column.removesuffix("_bucketized")
        expected[name] = expected.get(name, 0) + share
    importances = tfco.trees.load(exports / "one_hot" / receiver).importances()
    assert importances == pytest.approx(expected, rel=1e-12)
    assert list(importances.values()) == sorted(importances.values(), reverse=True)


def stumps(folder, build, count, **test):
    """Returns a model with a tree for each feature that `build` makes."""
    trees = [[split(1, 2, feature=i, **test), leaf(i), leaf(-1)] for i in range(count)]
    return old.save_trees(folder / "model", ensemble(trees), build)


def buckets(floats):
    return tf.raw_ops.Bucketize(input=tf.reshape(floats, [-1, 1]), boundaries=[0.5])


def test_columns_cut_from_a_matrix(tmp_path, in_xgboost):
    def build():
        m = placeholder(tf.float32, [None, 6])
        columns = [
            m[:, 1],
            m[:, -1],
            m[:, 4:1:-1][:, 1],
            tf.split(m, 6, 1)[2],
            tf.split(m, [4, 2], -1)[1][:, 0],
            tf.transpose(m)[0],
            m[::-1, 0],
        ]
        return {"m": m}, list(map(buckets, columns))

    folder = stumps(tmp_path, build, 7)
    names = ["m[1]", "m[5]", "m[3]", "m[2]", "m[4]", "f(m) #1", "f(m) #2"]
    assert tfco.trees.load(folder).features == names
    in_xgboost(folder, {"m": np.random.RandomState(0).rand(50, 6)})


def test_computed_features_name_the_inputs_that_they_read(tmp_path, in_xgboost):
    @tf.function(autograph=False)
    def transform(a, b, c):
        return tf.math.log(a), b / c, c + tf.zeros_like(a)

    def build():
        inputs = {name: placeholder(tf.float32, [None]) for name in ["a", "b", "c", "f(a) #1"]}
        a, b, c, lookalike = inputs.values()
        truncated = tf.cast(tf.cast(a, tf.int32), tf.float32)
        return inputs, list(map(buckets, [*transform(a, b, c), truncated, lookalike]))

    trees = tfco.trees.load(folder := stumps(tmp_path, build, 5))
    assert trees.features == ["f(a) #2", "f(b, c)", "f(c)", "f(a) #3", "f(a) #1"]
    assert trees.importances() == dict.fromkeys(["a", "b_X_c", "c", "f(a) #1"], 0)
    rng = np.random.RandomState(0)
    in_xgboost(folder, {name: rng.randn(50) for name in ["a", "b", "c", "f(a) #1"]})


def test_fields_of_csv_lines(tmp_path, in_xgboost):
    def build():
        lines = placeholder(tf.string, [None])
        fields = tf.io.decode_csv(lines, [0.0, 0.0], select_cols=[0, 2])
        return {"lines": lines}, list(map(buckets, fields))

    trees = tfco.trees.load(folder := stumps(tmp_path, build, 2))
    assert trees.features == ["lines[0]", "lines[2]"]
    assert trees.feature_matrix(["1,x,0", "0,y,3"]).tolist() == [[1, 0], [0, 3]]
    in_xgboost(folder, {"lines": ["1,x,0", "0,y,3"]})


def test_categories_that_are_not_an_inputs_own_words(tmp_path):
    """The estimators refuse weighted columns, but a graph of one's own may have one."""

    def build():
        word, weight = placeholder(tf.string, [None, 1]), placeholder(tf.float32, [None, 1])
        listed = fc.categorical_column_with_vocabulary_list("word", ["a", "b"])
        weighted = fc.weighted_categorical_column(listed, "weight")
        counts = [
            tf.compat.v1.feature_column.input_layer(features, [fc.indicator_column(column)])
            for features, column in [
                ({"word": word, "weight": weight}, weighted),
                ({"word": tf.strings.lower(word)}, listed),
            ]
        ]
        columns = [tf.unstack(tf.cast(x, tf.int32), 2, 1)[1][:, tf.newaxis] for x in counts]
        return {"word": word, "weight": weight}, columns

    trees = tfco.trees.load(stumps(tmp_path, build, 2))
    assert trees.features == ["f(weight, word)", "f(word)"]
    matrix = trees.feature_matrix({"word": ["b", "B", "a"], "weight": [3, 1, 1]})
    assert matrix.tolist() == [[3, 1], [0, 1], [0, 0]]


def test_words_that_share_an_id_in_a_sparse_input(tmp_path):
    def build():
        words = tf.compat.v1.sparse_placeholder(tf.string)
        pairs = tf.lookup.KeyValueTensorInitializer([b"a", b"b", b"\xff"], [1, 1, 2])
        ids = words.with_values(tf.lookup.StaticHashTable(pairs, -1).lookup(words.values))
        return {"w": words}, [tf.sparse.to_dense(ids)]

    nodes = [split(1, 2, equals=1), leaf(1), split(3, 4, equals=2, dimension=1), leaf(2), leaf(3)]
    trees = tfco.trees.load(old.save_trees(tmp_path / "model", ensemble([nodes]), build))
    assert trees.features == ["w[0] is a or b", "w[1]=\\xff"]
    ragged = tf.ragged.constant([[b"b"], [b"c", b"\xff"]])
    for words in (ragged, ragged.to_sparse(), [[b"b", None], [b"c", b"\xff"]]):
        assert trees.feature_matrix({"w": words}).tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match=r"read value 1 .* no row of inputs has more than 1"):
        trees.feature_matrix({"w": ["a"]})


def test_examples_as_tensorflow_1_parsed_them(tmp_path):
    def build():
        examples = placeholder(tf.string, [None])
        (indices,), (values,), (shape,), dense = tf.raw_ops.ParseExample(
            serialized=examples,
            names=tf.constant([], tf.string),
            sparse_keys=["id"],
            dense_keys=["plain", "cut"],
            dense_defaults=[[0.0], [0.0]],
            sparse_types=[tf.int64],
            dense_shapes=[[1], [1]],
        )
        ids = tf.cast(tf.sparse.to_dense(tf.SparseTensor(indices, values, shape)), tf.int32)
        return {"examples": examples}, [ids, *map(buckets, dense)]

    splits = [split(1, 2, equals=1), split(1, 2, feature=1), split(1, 2, feature=2)]
    serialized = ensemble([[root, leaf(1), leaf(2)] for root in splits])
    trees = tfco.trees.load(old.save_trees(tmp_path / "model", serialized, build))
    assert trees.features == ["id=1", "plain", "cut"]
    expected = np.stack([ROWS["id"] == 1, ROWS["plain"], ROWS["cut"]], 1)
    np.testing.assert_array_equal(trees.feature_matrix(column_kinds.as_examples(ROWS)), expected)
