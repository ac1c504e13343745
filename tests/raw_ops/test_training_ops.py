"""Mistakes, limits and calling styles. test_reference.py compares the results with 2.8.4."""

import re

import numpy as np
import pytest
import tensorflow as tf
from reference import ensembles as e
from reference import training as t

import tf_custom_ops as tfco
from tf_custom_ops._base import protos

ops = tfco.raw_ops
Invalid = tf.errors.InvalidArgumentError
i32, f32 = np.int32, np.float32

ROWS = {
    "node_ids": i32([0, 1, 1]),
    "gradients": f32([[1], [-2], [4]]),
    "hessians": f32([[1], [1], [1]]),
    "max_splits": 2,
    "num_buckets": 2,
}
SUMMARY = f32([[[[1, 1], [-2, 1], [0, 0]]]] * 2)
SEARCH = {"node_id_range": i32([0, 2]), **{name: f32(0) for name in t.NO_PENALTIES}}
CANDIDATES = {
    "node_ids": [i32([1, 2])],
    "gains": [f32([1, 1])],
    "thresholds": [i32([0, 0])],
    "left_node_contribs": [f32([[1], [2]])],
    "right_node_contribs": [f32([[3], [4]])],
    "max_depth": i32(2),
    "learning_rate": f32(1),
}
# A correct call of each op, but for the handle of GROWING.
CALLS = {
    "MakeStatsSummary": {**ROWS, "bucketized_features_list": [i32([0, 1, 0])] * 2},
    "AggregateStats": {**ROWS, "feature": i32([[0, -1], [1, 2], [0, 0]])},
    "SparseAggregateStats": {
        **ROWS,
        "feature_indices": i32([[0, 1], [2, 0]]),
        "feature_values": i32([0, 1]),
        "feature_shape": i32([3, 2]),
    },
    "CalculateBestGainsPerFeature": {
        **SEARCH,
        "stats_summary_list": [SUMMARY[:, 0]] * 2,
        "max_splits": 2,
    },
    "CalculateBestFeatureSplit": {**SEARCH, "stats_summary": SUMMARY, "logits_dimension": 1},
    "CalculateBestFeatureSplitV2": {
        **SEARCH,
        "stats_summaries_list": [SUMMARY] * 2,
        "split_types": np.array([b"inequality", b"equality"]),
        "candidate_feature_ids": i32([0, 1]),
        "logits_dimension": 1,
    },
    "SparseCalculateBestFeatureSplit": {
        **SEARCH,
        "stats_summary_indices": i32([[1, 0, 0, 0], [1, 0, 0, 1]]),
        "stats_summary_values": f32([1, 1]),
        "stats_summary_shape": i32([2, 1, 3, 2]),
        "logits_dimension": 1,
    },
    "UpdateEnsemble": {**CANDIDATES, "feature_ids": i32([0]), "pruning_mode": 0},
    "UpdateEnsembleV2": {
        **CANDIDATES,
        "feature_ids": [i32([0, 0])],
        "dimension_ids": [i32([0, 0])],
        "split_types": [np.array([t.LEFT, t.EQUAL], "S")],
        "pruning_mode": i32(0),
    },
    "CenterBias": {
        "mean_gradients": f32([[1]]),
        "mean_hessians": f32([[1]]),
        "l1": f32(0),
        "l2": f32(0),
    },
    "TrainingPredict": {
        "cached_tree_ids": i32([0, 0]),
        "cached_node_ids": i32([-1, 0]),
        "bucketized_features": [i32([[0], [1]])],
        "logits_dimension": 1,
    },
}
MAKE, AGGREGATE, SPARSE, GAINS, SPLIT, SPLIT_V2, SPARSE_SPLIT, *STATEFUL = CALLS
UPDATE, UPDATE_V2, CENTER, PREDICT = STATEFUL
DENSE, UPDATES = (SPLIT, SPLIT_V2), (UPDATE, UPDATE_V2)


def growing(*nodes):
    return e.ensemble([nodes], finalized=[False])


GROWING = growing(e.split(1, 2, was=0.5), e.leaf(1), e.leaf(2))
NO_METADATA = e.ensemble([[e.leaf(1)]], finalized=[])


def call(name, handle=None, names=ops, **changes):
    resource = {"tree_ensemble_handle": handle} if name in STATEFUL else {}
    return getattr(names, f"BoostedTrees{name}")(**resource, **{**CALLS[name], **changes})


def plain(tensors):
    return [np.asarray(x).tolist() for x in tf.nest.flatten(tensors)]


def decoded(handle):
    return protos.TreeEnsemble.FromString(plain(t.state(ops, handle))[1])


def assert_refused(name, words, ensemble=GROWING, **changes):
    handle = e.create(ops, ensemble, stamp=7)
    with pytest.raises(Invalid, match=f"BoostedTrees{name}: .*{re.escape(words)}"):
        call(name, handle, **changes)
    assert plain(ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)) == [7, ensemble]


def pruned(*moves):
    """A finalized tree of one leaf. A move is a new node id and a logit change."""
    entries = [e.message(4, e.integers(node), e.floats(2, change)) for node, change in moves]
    return NO_METADATA + e.message(3, e.integers(1, first=3), *entries)


def summaries(*shape):
    zeros = np.zeros(shape, f32)
    return {SPLIT: {"stats_summary": zeros}, SPLIT_V2: {"stats_summaries_list": [zeros] * 2}}


STATISTICS = (MAKE, AGGREGATE, SPARSE)
NO_COLUMNS = np.zeros((3, 0), f32)
VECTORS = {"left_node_contribs": [np.ones((2, 2), f32)], "logits_dimension": 2}
VECTORS["right_node_contribs"] = VECTORS["left_node_contribs"]
# The ops, the words of the message, and what differs from a correct call.
MISTAKES = [
    (STATISTICS, "when max_splits is 2, got 2 in row 1", {"node_ids": [0, 2, 1]}),
    (STATISTICS, "when max_splits is 2, got -1 in row 2", {"node_ids": [0, 0, -1]}),
    (STATISTICS, "gradients must have shape [3,?], got [2,1]", {"gradients": [[1.0]] * 2}),
    (STATISTICS, "hessians must have shape [3,?], got [4,1]", {"hessians": [[1.0]] * 4}),
    (STATISTICS, "hessians must have shape [3,?], got [2,1]", {"hessians": [[1.0]] * 2}),
    (STATISTICS, "must be between 1 and", {"gradients": NO_COLUMNS, "hessians": NO_COLUMNS}),
    ([MAKE], "need a column each, got 1 and 0", {"hessians": NO_COLUMNS}),
    (STATISTICS, "num_buckets must be between 1 and 16777216", {"num_buckets": 2**24 + 1}),
    (STATISTICS, "max_splits must be between 1 and 2147483647", {"max_splits": 2**40}),
    ([MAKE, AGGREGATE], "the limit is 2147483648 numbers", {"max_splits": 2**28 + 1}),
    ([MAKE], "list[1] must be between 0 and 1", {"bucketized_features_list": [[0] * 3, [2] * 3]}),
    ([MAKE], "got -1 in row 2", {"bucketized_features_list": [[0, 0, -1]]}),
    (
        [MAKE],
        "list[1] must have shape [3], got [4]",
        {"bucketized_features_list": [[0] * 3, [0] * 4]},
    ),
    ([AGGREGATE], "got 3 in row 1, column 1", {"feature": [[0, 0], [0, 3], [9, 0]]}),
    ([AGGREGATE], "between -1 and 2 when num_buckets is 2, got -2", {"feature": [[-2]] * 3}),
    ([AGGREGATE], "feature must have shape [3,?], got [4,1]", {"feature": [[0]] * 4}),
    ([AGGREGATE], "feature must have shape [3,?], got [2,1]", {"feature": [[0]] * 2}),
    ([SPARSE], "[1] is (0, 0), but must come after (0, 1)", {"feature_indices": [[0, 1], [0, 0]]}),
    ([SPARSE], "[1] is (0, 1), but must come after (0, 1)", {"feature_indices": [[0, 1], [0, 1]]}),
    ([SPARSE], "[1] is (3, 0), outside the feature_shape", {"feature_indices": [[0, 1], [3, 0]]}),
    ([SPARSE], "[0] is (0, 2), outside the feature_shape", {"feature_indices": [[0, 2], [1, 0]]}),
    ([SPARSE], "[0] is (-1, 0), outside", {"feature_indices": [[-1, 0], [1, 0]]}),
    ([SPARSE], "[0] is (0, -1), outside", {"feature_indices": [[0, -1], [1, 0]]}),
    ([SPARSE], "got 3 in row 2, column 0", {"feature_values": [0, 3]}),
    ([SPARSE], "got -2 in row 0, column 1", {"feature_values": [-2, 0]}),
    ([SPARSE], "feature_indices must have shape [1,2]", {"feature_values": [0]}),
    ([SPARSE], "feature_shape must be (3, dimensions), got (4, 2)", {"feature_shape": [4, 2]}),
    ([SPARSE], "exceed the limit of 2147483648 numbers", {"feature_shape": [3, 2**30]}),
    (
        [SPARSE],
        "must not be empty",
        {k: ROWS[k][:0] for k in ("node_ids", "gradients", "hessians")},
    ),
    ((GAINS, *DENSE), "node_id_range is [0, 3), but", {"node_id_range": [0, 3]}),
    ((GAINS, *DENSE), "node_id_range is [-1, 1), but", {"node_id_range": [-1, 1]}),
    ((GAINS, *DENSE, SPARSE_SPLIT), "range must have shape [2], got [1]", {"node_id_range": [0]}),
    (
        [GAINS],
        "list[1] must have shape [2,3,2]",
        {"stats_summary_list": [SUMMARY[:, 0], SUMMARY[0]]},
    ),
    ([GAINS], "must have shape [?,?,2]", {"stats_summary_list": [np.zeros((2, 3, 4), f32)]}),
    ([GAINS], "has shape [2,0,2]", {"stats_summary_list": [np.zeros((2, 0, 2), f32)]}),
    (DENSE, "l1 and l2 must be 0 or more, got -1 and 0", {"l1": -1.0}),
    (DENSE, "l1 and l2 must be 0 or more, got 0 and nan", {"l2": np.nan}),
    (DENSE, "logits_dimension must be between 1 and 4096", {"logits_dimension": 4097}),
    *(
        ([name], words, {**summaries(*shape)[name], **changes})
        for name in DENSE
        for words, shape, changes in [
            ("l1 must be 0 when", (2, 1, 3, 4), {"logits_dimension": 2, "l1": 1.0}),
            ("the logits_dimension 1, got 1", (2, 1, 3, 1), {}),
            ("the logits_dimension 1, got 3", (2, 1, 3, 3), {}),
            ("the logits_dimension 2, got 5", (2, 1, 3, 5), {"logits_dimension": 2}),
            ("has shape [2,0,3,2]", (2, 0, 3, 2), {}),
            ("has shape [2,1,0,2]", (2, 1, 0, 2), {}),
        ]
    ),
    (
        [SPLIT_V2],
        '[1] must be "inequality" or "equality", got "<"',
        {"split_types": ["equality", "<"]},
    ),
    ([SPLIT_V2], "split_types must have shape [2], got [1]", {"split_types": ["equality"]}),
    ([SPLIT_V2], "ids must have shape [2], got [3]", {"candidate_feature_ids": [0, 1, 2]}),
    ([SPLIT_V2], "[1] must have shape [2,1,3,2]", {"stats_summaries_list": [SUMMARY, SUMMARY[:1]]}),
    ([SPARSE_SPLIT], "has the node 1, outside the node_id_range [0, 1)", {"node_id_range": [0, 1]}),
    ([SPARSE_SPLIT], "[1] has the statistic 2", {"stats_summary_indices": [[0] * 4, [0, 0, 0, 2]]}),
    ([SPARSE_SPLIT], "has the statistic -1", {"stats_summary_indices": [[0, 0, 0, -1]] * 2}),
    ([SPARSE_SPLIT], "two statistics, got (2, 1, 3, 1)", {"stats_summary_shape": [2, 1, 3, 1]}),
    ([SPARSE_SPLIT], "indices must have shape [1,4]", {"stats_summary_values": [1.0]}),
    # By the time node 9 fails, node 1 has been split.
    (UPDATES, "node_ids holds 9, but the last tree has", {"node_ids": [[1, 9]]}),
    (UPDATES, "node_ids holds -1, but the last tree has 3 nodes", {"node_ids": [[1, -1]]}),
    (UPDATES, "gains[0] must have shape [2], got [1]", {"gains": [[1.0]]}),
    (UPDATES, "thresholds[0] must have shape [2], got [3]", {"thresholds": [[0] * 3]}),
    (UPDATES, "contribs[0] must have shape [2,1], got [1,1]", {"left_node_contribs": [[[1.0]]]}),
    ((*UPDATES, PREDICT), "1 trees but 0 tree_metadata", {"ensemble": NO_METADATA}),
    ([UPDATE], "feature_ids must have shape [1], got [2]", {"feature_ids": [0, 1]}),
    ([UPDATE], "must not be negative, got -3 and 0 for node 1", {"feature_ids": [-3]}),
    ([UPDATE_V2], "must not be negative, got 0 and -1 for node 2", {"dimension_ids": [[0, -1]]}),
    (
        [UPDATE_V2],
        'EQUALITY_DEFAULT_RIGHT, got "\\377"',
        {"split_types": [[t.LEFT.encode(), b"\xff"]]},
    ),
    (
        [UPDATE_V2],
        "feature_ids holds 2 tensors, but node_ids holds 1",
        {"feature_ids": [[0, 0]] * 2},
    ),
    (
        [UPDATE_V2],
        "feature_ids holds 1 tensors, but node_ids holds 2",
        {key: CALLS[UPDATE_V2][key] * 2 for key in t.SPLIT_FIELDS if key != "feature_ids"},
    ),
    ([UPDATE_V2], "logits_dimension must be between 1 and 4096, got 0", {"logits_dimension": 0}),
    ([UPDATE_V2], "contribs[0] must have shape [2,2], got [2,1]", {"logits_dimension": 2}),
    (
        [UPDATE_V2],
        "logits_dimension is 2, but node 2 of the last tree is a leaf of size 1",
        {**VECTORS, "ensemble": growing(e.split(1, 2), e.leaf([1, 2]), e.leaf([1]))},
    ),
    (
        UPDATES,
        "pruning_mode is 2, but node 1 of the last tree has two parents",
        {"pruning_mode": 2, "max_depth": 1, "ensemble": growing(e.split(1, 1), *[e.leaf(1)] * 2)},
    ),
    ([CENTER], "mean_gradients must have shape [1,1], got [1,2]", {"mean_gradients": [[1.0, 2]]}),
    ([CENTER], "mean_hessians must have shape [1,1], got [0,1]", {"mean_hessians": f32([[1]])[:0]}),
    ([CENTER], "has 2 in its leaf", {"ensemble": growing(e.leaf([1, 2]))}),
    ([CENTER], "has 0 in its original_leaf", {"ensemble": growing(e.split(1, 1), e.leaf(1))}),
    ([PREDICT], "cached_tree_ids[1] is 1, but the ensemble has 1", {"cached_tree_ids": [0, 1]}),
    ([PREDICT], "cached_tree_ids[0] is -1", {"cached_tree_ids": [-1, 0]}),
    ([PREDICT], "cached_node_ids[1] is 3, but tree 0 has 3 nodes", {"cached_node_ids": [0, 3]}),
    ([PREDICT], "cached_node_ids must have shape [2], got [1]", {"cached_node_ids": [0]}),
    ([PREDICT], "cached_tree_ids must have shape [2], got [3]", {"cached_tree_ids": [0] * 3}),
    ([PREDICT], "logits_dimension is 2, but node 1 of tree 0 is a leaf", {"logits_dimension": 2}),
    ([PREDICT], "logits_dimension must not be negative", {"logits_dimension": -1}),
    ([PREDICT], "features[0] has width 0", {"bucketized_features": [np.zeros((2, 0), i32)]}),
    ([PREDICT], "had 1 nodes before", {"ensemble": pruned((0, [0])), "cached_node_ids": [0, 1]}),
    ([PREDICT], "gives it the new_node_id 5", {"ensemble": pruned((5, [0]))}),
    ([PREDICT], "a logit_change of size 2", {"ensemble": pruned((0, [0, 0]))}),
    (
        [PREDICT],
        "node 0 of tree 0 has an original_leaf of size 2",
        {"ensemble": growing(e.split(1, 1, was=[1, 2]), e.leaf(1))},
    ),
    *(
        ([PREDICT], words, {"ensemble": growing(e.leaf(1), orphan), "cached_node_ids": [0, 1]})
        for words, orphan in [
            ("node 1 of tree 0 lies on a cycle (row 1)", e.split(1, 1)),
            ("node 1 of tree 0 has the child id 7", e.split(0, 7)),
            ("node 1 of tree 0 is neither a leaf nor a split", b""),
        ]
    ),
]


@pytest.mark.parametrize(
    ("name", "words", "changes"),
    [
        pytest.param(name, words, changes, id=f"{name}: {words}")
        for names, words, changes in MISTAKES
        for name in names
    ],
)
def test_mistake_is_refused_and_changes_nothing(name, words, changes):
    assert_refused(name, words, **changes)


@pytest.mark.parametrize("name", CALLS)
def test_every_input_of_too_high_a_rank_is_refused(name):
    inputs = {key: x for key, x in CALLS[name].items() if not isinstance(x, int)}
    for key, value in inputs.items():
        wrong = {key: [x[None] for x in value] if isinstance(value, list) else value[None]}
        assert_refused(name, key, **wrong)
        with tf.Graph().as_default(), pytest.raises(ValueError, match="rank"):
            call(name, e.new_handle(ops), **wrong)


@pytest.mark.parametrize("name", STATEFUL)
def test_handle_without_an_ensemble(name):
    with pytest.raises(tf.errors.NotFoundError):
        call(name, e.new_handle(ops))
    with pytest.raises(Invalid, match="wrong type"):
        call(name, tf.Variable(1.0).handle)


def test_messages_count_rows_from_the_start_of_the_batch():
    rows = 40_000  # Enough for several threads.
    zeros, ones = np.zeros(rows, i32), np.ones((rows, 1), f32)
    bad = zeros.copy()
    bad[[29_999, 35_000]] = 5
    statistics = {"node_ids": zeros, "gradients": ones, "hessians": ones}
    wide = np.stack([zeros] * 8 + [bad], axis=1)
    assert_refused(AGGREGATE, "got 5 in row 29999, column 8", **statistics, feature=wide)
    assert_refused(MAKE, "got 5 in row 29999", **statistics, bucketized_features_list=[zeros, bad])
    cache = {"cached_tree_ids": zeros, "cached_node_ids": zeros, "bucketized_features": [bad]}
    for key in ("cached_tree_ids", "cached_node_ids"):
        assert_refused(PREDICT, f"{key}[29999] is 5", **{**cache, key: bad})
    mismatched = growing(e.split(1, 2, was=0), e.leaf(1), e.leaf([1, 2]))
    assert_refused(PREDICT, "(row 29999)", mismatched, **cache)
    for serve in (e.predict, e.debug):
        with pytest.raises(Invalid, match=r"node 2 of tree 0 .*\(row 29999\)"):
            serve(ops, e.create(ops, mismatched), [bad])


@pytest.mark.parametrize("name", [GAINS, *DENSE])
def test_reversed_range_gives_empty_outputs(name):
    assert not any(plain(call(name, node_id_range=[9, -9])))


def test_sparse_summary_may_stand_for_a_huge_dense_one():
    *entries, shape = call(SPARSE, max_splits=2**31 - 1, num_buckets=2**24)
    assert plain(shape) == [[2**31 - 1, 2, 2**24 + 1, 2]]
    assert plain(entries[1]) == plain(call(SPARSE)[1])


@pytest.mark.parametrize("max_depth", [0, -5])
def test_max_depth_below_one_acts_as_one(max_depth):
    handles = [e.create(ops, GROWING) for _ in range(2)]
    for handle, depth in zip(handles, (1, max_depth), strict=True):
        call(UPDATE_V2, handle, max_depth=depth)
    assert decoded(handles[0]) == decoded(handles[1])
    assert decoded(handles[1]).tree_metadata[0].is_finalized


def test_categorical_splits_are_pruned_like_any_other():
    """Node 1 collapses. Node 2 stays, and its children move up."""
    handle = e.create(ops, GROWING)
    kinds = [[t.EQUAL, t.EQUAL]]
    call(UPDATE_V2, handle, gains=[[-1.0, 1.0]], split_types=kinds, max_depth=1, pruning_mode=2)
    ensemble = decoded(handle)
    _, collapsed, kept, *leaves = ensemble.trees[0].nodes
    assert [node.leaf.scalar for node in (collapsed, *leaves)] == [1, 4, 6]
    assert (kept.categorical_split.left_id, kept.categorical_split.right_id) == (3, 4)
    moves = [
        (m.new_node_id, *m.logit_change) for m in ensemble.tree_metadata[0].post_pruned_nodes_meta
    ]
    assert moves == [(0, 0), (1, 0), (2, 0), (1, -1), (1, -3), (3, 0), (4, 0)]
    assert plain(e.predict(ops, handle, [[0, 1]])) == [[[1], [6]]]


def test_the_stamp_and_the_counters_wrap_around():
    handle = e.create(ops, GROWING + e.message(4, e.integers(0, 2**63 - 1)), stamp=2**63 - 1)
    call(UPDATE_V2, handle)
    assert int(t.state(ops, handle)[0]) == -(2**63)
    assert decoded(handle).growing_metadata.num_layers_attempted == -(2**63)


@pytest.mark.parametrize("names", [ops, tf.raw_ops], ids=["tfco", "stock_name"])
def test_graphs_give_what_eager_calls_give(names):
    def train():
        handle, outputs = e.create(names, GROWING), []
        for name in UPDATES:
            e.deserialize(names, handle, GROWING)
            call(name, handle, names)
            outputs += t.state(names, handle)
        outputs += [call(name, handle, names) for name in CALLS if name not in UPDATES]
        return tf.nest.flatten(outputs)

    expected, function = train(), tf.function(train, autograph=False).get_concrete_function()
    assert plain(function()) == plain(expected)
    for traced, tensor in zip(function.outputs, expected, strict=True):
        assert traced.shape.rank == tensor.shape.rank
        assert traced.shape.is_compatible_with(tensor.shape)
