"""Mistakes, threads and calling styles. test_reference.py compares the results with 2.8.4."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from reference import ensembles as e
from reference import training

import tf_custom_ops as tfco

ops = tfco.raw_ops
Invalid = tf.errors.InvalidArgumentError
X = np.int32([0, 1])


def stump(left=1.0, right=2.0, **options):
    return [e.split(1, 2, **options), e.leaf(left), e.leaf(right)]


def handle_of(*trees, **options):
    return e.create(ops, e.ensemble(trees, **options))


def logits(handle, features=(X,), dimension=1):
    return e.predict(ops, handle, list(features), dimension).numpy().tolist()


def stored(handle):
    return [x.numpy() for x in ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)]


def is_initialized(handle):
    return bool(ops.IsBoostedTreesEnsembleInitialized(tree_ensemble_handle=handle))


def create_at(handle, serialized=b"", stamp=0):
    return ops.BoostedTreesCreateEnsemble(
        tree_ensemble_handle=handle, stamp_token=stamp, tree_ensemble_serialized=serialized
    )


def load_at(handle, serialized=b"", stamp=0):
    return e.deserialize(ops, handle, serialized, stamp)


def states(handle):
    return ops.BoostedTreesGetEnsembleStates(tree_ensemble_handle=handle)


def debug(handle, features=(X,), dimension=1):
    return e.debug(ops, handle, list(features), dimension).numpy().tolist()


def debug_output(feature_ids, logits_path, leaf_ids):
    return (
        e.message(1, bytes(feature_ids)) + e.floats(2, logits_path) + e.message(3, bytes(leaf_ids))
    )


NEED_A_RESOURCE = [load_at, stored, states, logits, debug]


@pytest.mark.parametrize("call", NEED_A_RESOURCE)
def test_resource_not_created(call):
    handle = e.new_handle(ops)
    with pytest.raises(tf.errors.NotFoundError):
        call(handle)
    assert not is_initialized(handle)


@pytest.mark.parametrize("call", [create_at, *NEED_A_RESOURCE])
def test_another_kind_of_handle(call):
    variable = tf.Variable(1.0)
    with pytest.raises(Invalid, match="wrong type"):
        call(variable.handle)
    assert not is_initialized(variable.handle)


def test_destroyed_resource_is_gone():
    handle = handle_of(stump())
    tf.raw_ops.DestroyResourceOp(resource=handle)
    assert not is_initialized(handle)


def with_root(root):
    return e.ensemble([stump(), [root, e.leaf(1), e.leaf(2)]])


BAD_ENSEMBLES = {
    "do not parse": b"not an ensemble",
    "bytes do not parse as a TreeEnsemble": e.ensemble([stump()])[:-1],
    "tree 0 does not parse": e.message(1, b"\xff") + e.floats(2, [1]),
    "node 0 of tree 1 does not parse": with_root(e.message(1, b"\x0a\x03\x0a\x01\x00")),
    "2 trees but 1 tree_weights": e.ensemble([stump(), stump()], weights=[1]),
    "tree 0 has no nodes": e.ensemble([[]]),
    "node 0 of tree 1 is neither a leaf nor a split": with_root(b""),
    "dense split": with_root(e.message(4, e.integers(1, 2, first=3))),
    "child id 3, but the tree has 3 nodes": with_root(e.split(1, 3)),
    "child id -1": with_root(e.split(-1, 2)),
    "node 0 of tree 1 closes a cycle": with_root(e.split(0, 0)),
    "node 1 of tree 0 closes a cycle": e.ensemble([[e.split(1, 2), e.split(2, 0), e.leaf(1)]]),
    "negative feature_id -1": with_root(e.split(1, 2, feature=-1)),
    "negative dimension_id -2": with_root(e.split(1, 2, dimension=-2)),
}


@pytest.mark.parametrize("words", BAD_ENSEMBLES)
def test_bad_ensemble_is_refused_and_changes_nothing(words):
    good = e.ensemble([stump()])
    fresh, existing = e.new_handle(ops), e.create(ops, good, stamp=5)
    for call, handle in [(create_at, fresh), (create_at, existing), (load_at, existing)]:
        with pytest.raises(Invalid, match=f"Ensemble: tree_ensemble_serialized: .*{words}"):
            call(handle, BAD_ENSEMBLES[words], 6)
    assert not is_initialized(fresh)
    assert stored(existing) == [5, good]
    assert logits(existing) == [[1], [2]]


@pytest.mark.parametrize("call", [create_at, load_at])
def test_stamp_and_bytes_must_be_scalars(call):
    with pytest.raises(Invalid, match=r"stamp_token must be a scalar, got shape \[1\]"):
        call(handle_of(), stamp=[1])
    with pytest.raises(Invalid, match=r"tree_ensemble_serialized must be a scalar, got shape \[0"):
        call(handle_of(), tf.zeros([0], tf.string))


def test_serialize_returns_the_stored_bytes_until_the_first_update():
    unordered = e.single_float(2, 1) + e.ensemble([[e.leaf(1)]], weights=[])
    handle = e.create(ops, unordered, stamp=-1)
    assert stored(handle) == [-1, unordered]
    training.center(ops, handle, 0.0)
    assert stored(handle) == [0, e.ensemble([[e.leaf(1)]])]


def test_missing_metadata_troubles_only_the_states():
    handle = handle_of(stump(was=0.5), finalized=[])
    with pytest.raises(Invalid, match="1 trees but 0 tree_metadata"):
        states(handle)
    assert logits(handle) == [[1], [2]]
    assert debug(handle)[1] == debug_output([0], [0.5, 2], [2])


def test_extra_weights_are_ignored():
    assert logits(handle_of(stump(), weights=[3, 100])) == [[3], [6]]


@pytest.mark.parametrize("call", [logits, debug])
@pytest.mark.parametrize("rows", [2, 300])
@pytest.mark.parametrize(
    ("split", "shapes", "words"),
    [
        ({"feature": 1}, [()], "feature_id 1, but bucketized_features holds 1"),
        ({"feature": 2**31 - 1}, [()], "feature_id 2147483647"),
        ({"dimension": 2}, [(2,)], r"dimension_id 2, but bucketized_features\[0\] has width 2"),
        ({"dimension": 1}, [()], "dimension_id 1"),
        ({"feature": 1}, [(), (0,)], r"bucketized_features\[1\] has width 0"),
        ({}, [(), (1, 1)], r"bucketized_features\[1\] must have rank 1 or 2"),
        ({}, [(1, 1)], r"bucketized_features\[0\] must have rank 1 or 2"),
    ],
)
def test_features_that_do_not_fit(call, rows, split, shapes, words):
    features = [np.zeros((rows, *shape), np.int32) for shape in shapes]
    with pytest.raises(Invalid, match=words):
        call(handle_of(stump(was=1, **split)), features)


@pytest.mark.parametrize("call", [logits, debug])
@pytest.mark.parametrize(
    ("features", "words"),
    [
        ([X, X[:1]], r"bucketized_features\[1\] has 1 rows, but the first has 2"),
        ([X[:1], X], r"bucketized_features\[1\] has 2 rows, but the first has 1"),
        ([X[0]], r"rank 1 or 2, got shape \[\]"),
        ([], "num_bucketized_features"),
    ],
)
def test_malformed_batch(call, features, words):
    with pytest.raises(Invalid, match=words):
        call(handle_of(stump(was=1)), features)


def test_empty_batch():
    for handle in (handle_of(stump()), handle_of()):
        assert e.predict(ops, handle, [X[:0]], 3).shape == (0, 3)
        assert debug(handle, [X[:0]]) == []


@pytest.mark.parametrize(("value", "dimension"), [(1, 0), (1, 2), ([1, 2], 1), ([], 1)])
@pytest.mark.parametrize("rows", [1, 300])
def test_leaf_of_another_size(value, dimension, rows):
    words = f"logits_dimension is {dimension}, but node 1 of tree 0 is a leaf of size"
    with pytest.raises(Invalid, match=words):
        logits(handle_of(stump(value, value)), [np.zeros(rows, np.int32)], dimension)


def test_logits_dimension_of_zero_or_less():
    assert logits(handle_of(), dimension=0) == [[], []]
    with pytest.raises(Invalid, match="logits_dimension must not be negative, got -2"):
        logits(handle_of(), dimension=-2)


def test_sparse_leaf_counts_as_its_scalar():
    handle = handle_of([e.message(1, e.message(2, e.floats(2, [7])))])
    assert logits(handle) == [[0], [0]]
    with pytest.raises(Invalid, match="leaf of size 1"):
        logits(handle, dimension=2)


@pytest.mark.parametrize(
    ("trees", "dimension", "words"),
    [
        ([stump(was=1)], 2, "logits_dimension must be 1, got 2"),
        ([], 1, "has no trees"),
        ([stump()], 1, "node 0 of tree 0 needs one value in original_leaf, but has 0"),
        ([stump([1, 2], was=1)], 1, "node 1 of tree 0 needs one value in leaf, but has 2"),
    ],
)
def test_debug_mistakes(trees, dimension, words):
    with pytest.raises(Invalid, match=words):
        debug(handle_of(*trees), dimension=dimension)


def test_debug_keeps_its_quirks():
    handle = handle_of(stump(feature=1, equals=0, was=0.5), [e.leaf(100)], stump(feature=1))
    assert debug(handle, [X, X])[0] == debug_output([0, 1], [0.5, 1, 2], [1, 0, 1])
    assert logits(handle, [X, X])[0] == [102]


@pytest.mark.parametrize("call", [e.predict, e.debug])
@pytest.mark.parametrize("shapes", [[(2, 1, 1)], [(2,), (3, 1)]])
def test_static_shapes_are_checked(call, shapes):
    with tf.Graph().as_default(), pytest.raises(ValueError, match=r"rank|equal"):
        call(ops, e.new_handle(ops), [tf.zeros(shape, tf.int32) for shape in shapes])


@pytest.mark.parametrize("names", [tfco.raw_ops, tf.raw_ops], ids=["tfco", "stock_name"])
def test_functions_datasets_and_sessions(names):
    serialized, expected = e.ensemble([stump([1, 2], [3, 4])]), [[1, 2], [3, 4]]
    handle = e.create(names, serialized)
    function = tf.function(lambda x: e.predict(names, handle, [x], 2))
    assert function.get_concrete_function(X).output_shapes == (2, 2)
    assert function(X).numpy().tolist() == expected
    assert next(iter(tf.data.Dataset.from_tensors(X).map(function))).numpy().tolist() == expected
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        handle = e.new_handle(names)
        session.run(create_at(handle, serialized))
        assert session.run(e.predict(names, handle, [X], 2)).tolist() == expected


def test_threads_see_one_ensemble_whole():
    """tests/cc has the same under ThreadSanitizer, with updates."""
    versions = {k: e.ensemble([stump(k, k)] * (40 * k)) for k in (1, 2)}
    handle = e.create(ops, versions[1], stamp=1)
    rows = tf.range(5000) % 2

    def replace_and_read(k):
        load_at(handle, versions[k], k)
        stamp, serialized = stored(handle)
        assert serialized == versions[stamp]
        stamp, trees, *_ = states(handle)
        assert int(trees) == 40 * int(stamp)
        assert np.unique(e.predict(ops, handle, [rows])).tolist() in ([40], [160])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(replace_and_read, [1, 2] * 50))


@pytest.mark.lengthy
def test_extreme_sizes():
    handle, rows = handle_of(stump()), np.zeros(200, np.int32)
    # Whether 1.7 TB can be reserved is the system's choice. None of it is touched.
    with pytest.raises((tf.errors.ResourceExhaustedError, Invalid)):
        e.predict(ops, handle, [rows], 2**31 - 1)
    with pytest.raises(Invalid, match="2147483648 out of range"):
        e.predict(ops, handle, [rows], 2**31)
    endless = tf.zeros([2**60, 0], tf.int32)
    assert e.predict(ops, handle_of(), [endless], 0).shape == (2**60, 0)
    with pytest.raises(Invalid, match="do not parse"):
        e.create(ops, e.varint(9 << 3 | 3) * 1_000_000)  # Groups within groups.
