"""The fused op and the stock ops, against a plain reading of `Forest`."""

import dataclasses
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from random_forests import FEATURES, forest_of, random_rows, random_tree, reference

from tf_custom_ops._base import ops
from tf_custom_ops._graphs import builtin_ops
from tf_custom_ops.trees import _stored
from tf_custom_ops.trees._forest import Feature, Link, Operator
from tf_custom_ops.trees._packed import PackedForest, pack

FIXTURES = Path(__file__).parents[1] / "fixtures/forest_v1"
MATRIX = tf.TensorSpec([None, FEATURES], tf.float64)


def assert_same_bits(actual, expected):
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(x.view(f"i{x.itemsize}") for x in (actual, expected)))


def single(x):
    with np.errstate(over="ignore"):
        return x.astype(np.float32)


def in_stock_ops(packed, *outputs, jit_compile=False):
    return tf.function(
        lambda x: [packed.predict_with_stock_ops(x, output) for output in outputs],
        [MATRIX],
        autograph=False,
        jit_compile=jit_compile,
    )


@pytest.mark.parametrize("input_dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("rounding", "missing_range"),
    [("floor", (0, 0)), ("truncate", (-1e-35, 1e-35)), ("exact", (-np.inf, -1))],
)
def test_every_split_on_and_beside_its_threshold(input_dtype, rounding, missing_range):
    rng = np.random.RandomState(0)
    trees = [random_tree(rng, leaves) for leaves in [2] * 300 + [1, 30, 256, 600]]
    forest = forest_of(
        trees, input_dtype=input_dtype, rounding=rounding, missing_range=missing_range
    )
    packed, x = pack(forest), random_rows(rng, forest, 1500)
    mixed = [single(x[:, :2]), x[:, 2], single(x[:, 3]), x[:, 4:]]
    for inputs, matrix in ((x, x), (single(x), single(x)), (mixed, np.column_stack(mixed))):
        raw, leaves = reference(forest, matrix)
        assert_same_bits(packed.predict(inputs, "leaf"), leaves)
        assert_same_bits(packed.predict(inputs, "raw"), raw)
    assert_same_bits(packed.predict([part[:3] for part in mixed], "raw"), raw[:3])
    assert_same_bits(packed.predict_with_stock_ops([x[:200] for x in mixed], "leaf"), leaves[:200])


def heads(rng):
    def trees(count, **options):
        return [random_tree(rng, 9, **options) for _ in range(count)]

    lanes = [random_tree(rng, 9, first_output=rng.choice([0, 1, 3])) for _ in range(60)]
    widths = [*trees(20, width=3), *trees(3, first_output=1), *trees(3, width=2, first_output=1)]
    return {
        "one output": forest_of(trees(70)),
        "a tree for each output": forest_of(lanes, 4, np.float64),
        "vectors, averaged": forest_of(widths, 3, np.float64, divisor=7),
        "subnormal float32": forest_of(trees(9, size=4e-39), base=np.float32([1e-45]), divisor=3),
        "subnormal float64": forest_of(trees(9, size=1e-308), base=np.zeros(1)),
        "lone leaves": forest_of([random_tree(rng, 1, size=0)] * 2, base=np.float32([-0.0])),
        "no trees": forest_of([], 2),
    }


@pytest.mark.parametrize("name", heads(np.random.RandomState(0)))
def test_sums_have_the_same_bits_everywhere(name, monkeypatch):
    monkeypatch.setattr(builtin_ops, "_PAIRS_IN_A_GROUP", 2000)
    forest = heads(rng := np.random.RandomState(0))[name]
    packed, x = pack(forest), random_rows(rng, forest, 50)
    expected = reference(forest, x)

    def fused(x):
        return packed.predict(x, "raw"), packed.predict(x, "leaf")

    outputs = ("raw", "leaf") if name in ("one output", "lone leaves", "no trees") else ("raw",)
    for call in (fused, in_stock_ops(packed, *outputs)):
        for rows in (0, 1, 50):
            for actual, wanted in zip(call(x[:rows]), expected, strict=False):
                assert_same_bits(actual, wanted[:rows])
    compiled = in_stock_ops(packed, *outputs, jit_compile=True)
    for actual, wanted in zip(compiled(x), expected, strict=False):
        assert_same_bits(actual, wanted)


LINKS = {
    Link.IDENTITY: lambda z: z,
    Link.SIGMOID: lambda z: 1 / (1 + np.exp(-z)),
    Link.SOFTMAX: lambda z: np.exp(z) / np.exp(z).sum(axis=1, keepdims=True),
    Link.EXP: np.exp,
    Link.SOFTPLUS: lambda z: np.log1p(np.exp(z)),
    Link.SIGNED_SQUARE: lambda z: np.sign(z) * z**2,
    Link.STEP: lambda z: z > 0,
    Link.SORT: np.sort,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("link", Link)
def test_links(link, dtype):
    rng = np.random.RandomState(0)
    forest = forest_of([random_tree(rng, 4, 3, size=3)], 3, dtype, link=link, scale=2)
    packed, x = pack(forest), random_rows(rng, forest, 40)
    expected = LINKS[link](2 * reference(forest, x)[0].astype(np.float64))
    np.testing.assert_allclose(packed.predict(x), expected, rtol=1e-6)
    np.testing.assert_allclose(packed.predict_with_stock_ops(x), expected, rtol=1e-6)


@pytest.fixture(scope="module")
def small():
    rng = np.random.RandomState(0)
    forest = forest_of([random_tree(rng, 40) for _ in range(30)])
    return forest, random_rows(rng, forest, 5000)


def test_the_fused_op_in_datasets_sessions_and_saved_models(small, tmp_path):
    forest, x = small
    packed, raw = pack(forest), reference(forest, x)[0]
    batches = tf.data.Dataset.from_tensor_slices(x).batch(999).map(packed.predict, 2)
    assert batches.element_spec.shape.as_list() == [None, 1]
    assert_same_bits(np.concatenate(list(batches)), raw)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        fed = tf.compat.v1.placeholder(tf.float64)
        assert_same_bits(session.run(pack(forest).predict(fed), {fed: x}), raw)
    module = tf.Module()
    module.call = tf.function(lambda x: packed.predict(x), [MATRIX])
    tf.saved_model.save(module, str(tmp_path))
    assert_same_bits(tf.saved_model.load(str(tmp_path)).call(x), raw)


def test_a_forest_at_the_address_of_a_dead_one_is_not_taken_for_it():
    x = np.zeros((1, FEATURES))
    for base in range(50):
        assert pack(forest_of([], base=np.float32([base]))).predict(x) == base


def test_the_stock_graph_does_not_grow_with_the_trees(small):
    def op_types(trees):
        function = in_stock_ops(pack(forest_of(trees)), "value", "leaf").get_concrete_function()
        graph = function.graph.as_graph_def()
        nodes = [*graph.node, *(x for each in graph.library.function for x in each.node_def)]
        return sorted(node.op for node in nodes)

    trees = small[0].trees
    assert (types := op_types(trees[:2])) == op_types(trees * 5)
    assert not any(name.startswith("Tfco") for name in types)


def test_bytes_and_pickles_keep_the_description(small):
    features = [Feature("é", {"Zürich": 0, np.int64(3): 1, 2.5: 2}, 0), *small[0].features[1:]]
    forest = dataclasses.replace(small[0], features=features, metadata={"classes": ["a", "b"]})
    packed = pickle.loads(pickle.dumps(PackedForest(pack(forest).to_bytes())))
    assert packed.features[0] == features[0]
    assert packed.features[1].categories is None
    assert np.isnan(packed.features[1].unseen)
    assert (packed.metadata, packed.input_dtype) == (forest.metadata, np.float32)
    assert (packed.trees, packed.outputs, packed.dtype) == (30, 1, tf.float32)


@pytest.mark.parametrize("name", ["boosted", "averaged"])
def test_stored_forests_of_version_1(name):
    packed = PackedForest((FIXTURES / f"{name}.bin").read_bytes())
    assert packed.features[1] == Feature("origin", {"EWR": 0, "JFK": 1}, 2)
    with np.load(FIXTURES / f"{name}.npz") as stored:
        for predict in (packed.predict, packed.predict_with_stock_ops):
            assert_same_bits(predict(stored["inputs"], "raw"), stored["raw"])
            assert_same_bits(predict(stored["inputs"], "leaf"), stored["leaf"])


def test_damaged_bytes_are_refused(small):
    data = pack(small[0]).to_bytes()

    def sealed(body):
        return body + struct.pack("<I", zlib.crc32(body))

    for damaged, message in [
        (b"", "^these 0 bytes are not a forest$"),
        (data[:-1], "cut short or damaged"),
        (data[:8] + b"\2" + data[9:], "format version 2"),
        (sealed(data[:100]), "ends too early"),
        (sealed(data[:-5] + b"?"), "description is damaged"),
        (sealed(data[:12] + b"\7" + data[13:-4]), "has 7 features, but names 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            PackedForest(damaged)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"yes": [0, -1, -1]}, "node 0 of tree 1 is reached twice"),
        ({"yes": [2, -1, -1]}, "node 2 of tree 1 is reached twice"),
        ({"no": [3, -1, -1]}, "node 0 of tree 1 has a child that is not there"),
        ({"no": [-1, -1, -1]}, "node 0 of tree 1 has a child that is not there"),
        ({"feature": [5, 0, 0]}, "reads none of the 5 features"),
        ({"feature": [0, 0]}, "tree 1 has 3 nodes, but 2 of feature"),
        ({"leaf_ids": [0, -1, 0]}, "node 1 of tree 1 has an id"),
        ({"operator": Operator.ONE_OF}, "lacks its categories"),
        ({"first_output": 1}, "from output 1 of 1"),
        ({"yes": []}, "tree 1 has no node"),
    ],
)
def test_what_is_no_forest_is_refused(small, changes, message):
    good = small[0].trees[0]
    stump = type(good)([1, -1, -1], [2, -1, -1], 0, Operator.BELOW, 0.0, True, np.ones((3, 1)))
    with pytest.raises(ValueError, match=message):
        pack(forest_of([good, dataclasses.replace(stump, **changes)]))


def test_a_forest_past_the_limit_is_refused(small, monkeypatch):
    monkeypatch.setattr(_stored, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="a forest may have 1,000 bytes"):
        pack(small[0])


def test_bad_inputs_are_refused(small):
    packed, x = pack(small[0]), small[1][:4]
    for predict in (packed.predict, packed.predict_with_stock_ops):
        for inputs, message in [
            (x[:, 1:], "must have 5 columns, one for each feature, got 4"),
            (x[np.newaxis], r"inputs\[0\] must"),
            ([x[:, 1:], x[:1, 0]], r"inputs\[1\] has 1 rows|[dD]imension"),
            ([x[:, 1:], single(x[:1, 0])], r"inputs\[1\] has 1 rows|[dD]imension"),
        ]:
            with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
                predict(inputs)
        with pytest.raises(TypeError, match="float32 or float64, got int32"):
            predict(np.int32([[1] * FEATURES]))
    for forest, dtype, message in [
        (packed.to_bytes(), tf.float64, "dtype must be float for this forest's raw, got double"),
        ([packed.to_bytes()], tf.float32, "forest must be a scalar"),
        (b"trees", tf.float32, "not a forest"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            ops.tfco_forest_predict(forest, [x], dtype, "raw")
