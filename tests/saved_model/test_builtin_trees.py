"""Predict in built-in ops, against the kernel."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx
from reference import ensembles as e
from reference.cases.ensembles import WIDE, random_input
from support import run_capped

import tf_custom_ops as tfco
from tf_custom_ops._base import ops
from tf_custom_ops._graphs import builtin_ops

FLOATS = np.float32([np.nan, -np.inf, np.inf, -0.0, 0, 1e-45, -1e-45, 1, 1.5, 2, 3, 4, 5])


def tables_of(serialized, dimension=1):
    outputs = ops.tfco_ensemble_node_tables(serialized, logits_dimension=dimension)
    return builtin_ops.NodeTables(*(x.numpy() for x in outputs))


def traced(serialized, features, boundaries=(), dimension=1):
    tables = tables_of(serialized, dimension)
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype, f"x{i}") for i, x in enumerate(features)]
    return tf.function(
        lambda *x: builtin_ops.predict(tables, x, dict(boundaries), dimension),
        specs,
        autograph=False,
    )


def kernel(serialized, features, boundaries=(), dimension=1):
    features = list(features)
    for i, cuts in dict(boundaries).items():
        (features[i],) = tfco.raw_ops.BoostedTreesBucketize(
            float_values=[features[i]], bucket_boundaries=[cuts]
        )
    return e.predict(tfco.raw_ops, e.create(tfco.raw_ops, serialized), features, dimension)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(
        np.asarray(actual).view(np.int32), np.asarray(expected).view(np.int32), strict=True
    )


@pytest.mark.parametrize(
    "options",
    [
        {"depths": [0]},
        {"depths": [1]},
        {"depths": range(5), "dimension": 3},
        {"depths": [5, 9], "categorical": 0.4, "operands": WIDE},
        {"depths": [0, 40], "chain": True, "dimension": 2},
    ],
)
def test_groups_of_every_size(monkeypatch, options):
    """Batches take all trees at once, in groups that do and do not come out even, and singly."""
    monkeypatch.setattr(builtin_ops, "_PAIRS_IN_A_GROUP", 64)
    monkeypatch.setattr(builtin_ops, "_LONG_ROW", 12)
    serialized, features = random_input(np.random.RandomState(1), 100, trees=30, **options)
    dimension = options.get("dimension", 1)
    predict = traced(serialized, features, dimension=dimension)
    for rows in (0, 1, 5, 9, 13, 21, 32, 100):
        batch = [x[:rows] for x in features]
        assert_same_bits(predict(*batch), kernel(serialized, batch, dimension=dimension))


def mixed_model(rng, pool, lengths):
    """Floats with boundaries of any order, then one feature of integers with categorical splits."""
    shape = {"operands": range(-1, 10), "value": rng.randn}
    forest = [e.random_tree(rng, 6, widths=[1] * (len(lengths) + 1), **shape) for _ in range(9)]
    forest.append([e.split(1, 2, feature=len(lengths), equals=2), e.leaf(1), e.leaf(2)])
    features = [rng.choice(pool, 300) for _ in lengths]
    features.append(rng.choice(np.int32([*range(-2, 11), *WIDE]), (300, 1)))
    return e.ensemble(forest), features, {i: rng.choice(pool, n) for i, n in enumerate(lengths)}


def test_floats_are_split_as_their_buckets_would_be():
    model = mixed_model(np.random.RandomState(0), FLOATS, [0, 1, 2, 3, 4, 7, 8, 21] * 3)
    assert_same_bits(traced(*model)(*model[1]), kernel(*model))


@pytest.mark.parametrize(
    ("split", "needed"),
    [
        ({"threshold": 2**24 - 1}, set()),
        ({"threshold": 2**24}, {0, 1}),
        ({"threshold": -(2**31)}, {0, 1}),
        ({"equals": 3}, {1}),
        ({"dimension": 1}, {1}),
    ],
)
def test_features_that_need_their_buckets(split, needed):
    tables = tables_of(e.ensemble([[e.split(1, 1, feature=1, **split), e.leaf(1)]]))
    assert builtin_ops.features_needing_buckets(tables, 2) == needed


def test_features_of_unequal_length_are_refused():
    tree = [e.split(1, 2, feature=1), e.leaf(1), e.leaf(2)]
    features = [np.zeros(2, np.int32), np.zeros(4, np.int32)]
    with pytest.raises(tf.errors.InvalidArgumentError):
        traced(e.ensemble([tree]), features)(*features)


def in_tflite(function):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
    run = tf.lite.Interpreter(model_content=converter.convert())

    def call(*features):
        inputs = list(zip(run.get_input_details(), features, strict=True))
        for details, x in inputs:
            run.resize_tensor_input(details["index"], x.shape)
        run.allocate_tensors()
        for details, x in inputs:
            run.set_tensor(details["index"], x)
        run.invoke()
        return run.get_tensor(run.get_output_details()[0]["index"])

    return call


def in_onnx(function):
    model, _ = tf2onnx.convert.from_function(function, function.input_signature)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda *features: session.run(None, {f"x{i}": x for i, x in enumerate(features)})[0]


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
@pytest.mark.parametrize(
    "export", [in_tflite, in_onnx, lambda function: tf.function(function, jit_compile=True)]
)
def test_other_runtimes(monkeypatch, export):
    monkeypatch.setattr(builtin_ops, "_PAIRS_IN_A_GROUP", 1000)
    monkeypatch.setattr(builtin_ops, "_LONG_ROW", 100)
    normal = FLOATS[np.abs(FLOATS) != np.float32(1e-45)]
    serialized, features, boundaries = mixed_model(np.random.RandomState(0), normal, [8, 21])
    predict = export(traced(serialized, features, boundaries))
    for rows in (1, 300):
        batch = [x[:rows] for x in features]
        expected = kernel(serialized, batch, boundaries)
        np.testing.assert_allclose(predict(*batch), expected, rtol=0, atol=2e-6)


@pytest.mark.lengthy
def test_memory_does_not_grow_with_examples_times_trees():
    """One int32 for each pair would be over the cap."""
    run_capped(
        """
        from tf_custom_ops._graphs.builtin_ops import NodeTables, predict

        lowest = np.iinfo(np.int32).min
        stump = np.int32([[-1, -1, 0], [0] * 3, [lowest] * 3, [0] * 3, [0, 1, 0], [0, 1, 1]])
        tables = NodeTables(1, np.int32([2] * 1000), *stump, np.float32([1, 2]))
        traced = tf.function(lambda x: predict(tables, [x], {}, 1), autograph=False)
        logits = traced(tf.range(50_000))
        assert logits[:2, 0].numpy().tolist() == [1000, 2000]
        """,
        megabytes=150,
    )
