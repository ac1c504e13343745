"""`encode_examples` against TensorFlow's parser and protobuf's."""

import numpy as np
import pytest
import tensorflow as tf

import tf_custom_ops as tfco
from tf_custom_ops._base import ops

encode = tfco.data.encode_examples
LISTS = {tf.int64: "int64_list", tf.float32: "float_list", tf.string: "bytes_list"}
RowLengths = tf.io.RaggedFeature.RowLengths


def draw_values(rng, dtype, count):
    if dtype == tf.int64:  # Varints of every length.
        return tf.constant(rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count))
    if dtype == tf.float32:  # Also subnormals and infinity.
        floats = rng.integers(0, 2**32, count, np.uint32).view(np.float32)
        return tf.constant(np.where(np.isnan(floats), np.float32(np.inf), floats))
    sizes = rng.choice([0, 1, 9, 126, 127, 128, 16_384], count, p=[0.2] * 3 + [0.13] * 3 + [0.01])
    return tf.constant(list(map(rng.bytes, sizes)), tf.string)


def draw_feature(rng, rows):
    """Returns a tensor, the feature that parses it, and its lists."""
    dtype, kind = list(LISTS)[rng.integers(3)], rng.integers(3)
    if kind == 0:
        shape = [[], [1], [3], [2, 17]][rng.integers(4)]
        values = draw_values(rng, dtype, rows * (width := int(np.prod(shape))))
        lists = values.numpy().reshape(rows, width).tolist()
        return tf.reshape(values, [rows, *shape]), tf.io.FixedLenFeature(shape, dtype), lists
    lengths = rng.choice([0, 1, 2, 32], rows)
    ragged = tf.RaggedTensor.from_row_lengths(draw_values(rng, dtype, lengths.sum()), lengths)
    if kind == 1:
        return ragged, tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64), ragged.to_list()
    return ragged.to_sparse(), tf.io.VarLenFeature(dtype), ragged.to_list()


def assert_same(parsed, tensor):
    pair = (tf.nest.flatten(each, expand_composites=True) for each in (parsed, tensor))
    for ours, theirs in zip(*pair, strict=True):
        assert ours.numpy().tolist() == theirs.numpy().tolist()


@pytest.mark.parametrize("seed", range(24))
def test_both_parsers_read_back_what_was_written(seed):
    rng = np.random.default_rng(seed)
    rows = [1, 2, 31, 32, 33, 400][seed % 6]
    names = rng.choice(["x", "a b", "é", "k" * 125, "k" * 200, "y"], rng.integers(1, 6), False)
    drawn = {str(name): draw_feature(rng, rows) for name in names}
    serialized = encode({name: each[0] for name, each in drawn.items()})
    parsed = tf.io.parse_example(serialized, {name: each[1] for name, each in drawn.items()})
    for name, (tensor, _, _) in drawn.items():
        assert_same(parsed[name], tensor)
    assert serialized.shape == [rows]
    for row, ours in enumerate(serialized.numpy()):
        expected = tf.train.Example()
        for name, (tensor, _, lists) in drawn.items():
            kind = getattr(expected.features.feature[name], LISTS[tensor.dtype])
            kind.SetInParent()
            kind.value.extend(lists[row])
        assert tf.train.Example.FromString(ours) == expected
        assert len(ours) == expected.ByteSize()


def test_nested_features_in_every_mode():
    cube = tf.sparse.from_dense(tf.constant([[[0, 1], [2, 0]], [[0, 0], [0, 3]]], tf.int64))
    features = {
        "nested": tf.ragged.constant([[["a"], []], [["b", "c"]]], row_splits_dtype=tf.int32),
        "pairs": tf.ragged.constant([[], [[1.0, 2.0], [3.0, np.inf]]], ragged_rank=1),
        "cube": cube,
    }
    indices = ["cube$sparse_indices_0", "cube$sparse_indices_1"]
    spec = {
        "nested": tf.io.RaggedFeature(tf.string, None, [RowLengths("nested$row_lengths_1")]),
        "pairs": tf.io.RaggedFeature(tf.float32, None, [tf.io.RaggedFeature.UniformRowLength(2)]),
        "cube": tf.io.SparseFeature(indices, "cube$sparse_values", tf.int64, [2, 2]),
    }
    serialized = encode(features)
    parsed = tf.io.parse_example(serialized, spec)
    assert_same(parsed["cube"], cube)
    assert all(parsed[name].to_list() == features[name].to_list() for name in ("nested", "pairs"))
    [mapped] = tf.data.Dataset.from_tensors(features).map(encode)
    for other in mapped, tf.function(encode)(features), encode(dict(reversed(features.items()))):
        assert_same(other, serialized)


def test_no_rows_and_no_values():
    assert encode({"x": tf.zeros([0, 3]), "y": tf.constant([], tf.string)}).shape == [0]
    [example] = map(tf.train.Example.FromString, encode({"x": tf.zeros([1, 0])}).numpy())
    assert example.features.feature["x"].WhichOneof("kind") == "float_list"


def test_a_sparse_tensor_need_not_be_in_order():
    unordered = tf.SparseTensor([[1, 1], [0, 0], [1, 0]], [3, 1, 2], [3, 5])
    assert_same(encode({"x": unordered}), encode({"x": tf.ragged.constant([[1], [2, 3], []])}))
    vector = tf.SparseTensor([[1]], [7], [2])
    assert_same(encode({"x": vector}), encode({"x": tf.ragged.constant([[], [7]])}))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint32", "half", "bfloat16"])
def test_narrow_dtypes_are_widened(dtype):
    tensor = tf.cast([0, 1, -1], dtype)
    wide = tf.cast(tensor, tf.float32 if tensor.dtype.is_floating else tf.int64)
    assert_same(encode({"x": tensor}), encode({"x": wide}))


@pytest.mark.parametrize(
    ("features", "error", "message"),
    [
        ({"x": np.ones(2)}, TypeError, r"\['x'\] is float64.*tf.cast\(x, tf.float32\)"),
        ({"x": np.ones(2, np.uint64)}, TypeError, r"is uint64.*tf.cast\(x, tf.int64\)"),
        ({"x": np.ones(2, np.complex64)}, TypeError, "is complex64"),
        ({"x": ["a", None]}, TypeError, r"\['x'\] must be a tensor"),
        ({"x": 1}, ValueError, "batch the rows first"),
        ({}, ValueError, "at least one"),
        ([1], TypeError, "must be a dict"),
        ({"x": [1], "y": [1, 2]}, tf.errors.InvalidArgumentError, "'x' has 1 and 'y' has 2"),
        ({"x": tf.sparse.from_dense([[0, 1]])}, tf.errors.InvalidArgumentError, "'x' has a hole"),
        ({"x": tf.ragged.constant([[[1]]]), "x$row_lengths_1": [1]}, ValueError, "under the key"),
    ],
)
def test_refusals(features, error, message):
    with pytest.raises(error, match=message):
        encode(features)


def ragged(values=(1.0, 2.0), splits=(0, 2), missing=()):
    parts = {"values": [values], "row_splits": [splits], "missing": [missing], "keys": ["x"]}
    return {f"ragged_{name}": each for name, each in parts.items()}


def sparse(indices=((0, 0), (0, 1)), shape=(1, 2), values=(1.0, 2.0)):
    parts = {"values": [values], "indices": [indices], "shapes": [shape], "keys": ["x"]}
    return {f"sparse_{name}": each for name, each in parts.items()}


def raw_op(arguments):
    empty = {name: [] for name in [*ragged(), *sparse(), "dense_keys", "dense_values"]}
    return ops.tfco_encode_examples(**empty | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "there must be a feature"),
        ({"dense_keys": ["x"]}, "a tensor for each of 1 keys, got 0"),
        ({"dense_keys": ["x"], "dense_values": [1.0]}, "an axis of rows"),
        (ragged() | sparse(), "two features have the key 'x'"),
        (ragged() | {"ragged_row_splits": [], "ragged_missing": []}, "a tensor for each"),
        (ragged(values=1.0), "an axis of rows"),
        (ragged(splits=()), r"the shape \[rows \+ 1\]"),
        (ragged(splits=[[0, 2]]), r"the shape \[rows \+ 1\]"),
        (ragged(splits=[1, 2]), "from 0 to 2, got 1 to 2"),
        (ragged(splits=[0, 3]), "from 0 to 2, got 0 to 3"),
        (ragged(splits=[0, 9, 2]), "must not decrease, got 9 and 2"),
        (ragged(splits=[0, -1, 2]), "must not decrease, got 0 and -1"),
        (ragged(missing=[True, False]), "its mask has 2"),
        (sparse(values=[[1.0, 2.0]]), "rank 1"),
        (sparse([0, 1]), r"the shape \[2,2\]"),
        (sparse([[0, 0]]), r"the shape \[2,2\]"),
        (sparse(shape=[1]), r"the shape \[2\]"),
        (sparse(shape=[-1, 2]), r"the shape \[-1, 2\]"),
        (sparse([[0, 0], [1, 0]]), "outside its shape"),
        (sparse([[0, 0], [0, -1]]), "outside its shape"),
        (sparse([[0, 0], [0, 0]]), "twice or out of order"),
        (sparse([[1, 0], [0, 0]], [2, 2]), "twice or out of order"),
        (sparse(shape=[2**63 - 1, 2]), "out of memory"),
    ],
)
def test_the_op_refuses_malformed_input(arguments, message):
    with pytest.raises(tf.errors.OpError, match=message):
        raw_op(arguments)


def test_a_missing_row_gets_the_default():
    serialized = raw_op(ragged(splits=[0, 1, 2], missing=[True, False]))
    parsed = tf.io.parse_example(serialized, {"x": tf.io.FixedLenFeature([], tf.float32, 7)})
    assert parsed["x"].numpy().tolist() == [7, 2]


def test_an_example_of_2_gib_is_refused():
    part = tf.constant([bytes(2**23)])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"row 0 would .* under 2 GiB"):
        encode({str(number): part for number in range(2**8)})
