"""Which columns a layer reads, in which forms, and the shapes that it gives them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from support.layers import FEATURES, KINDS, TABLE, UNKEYED, adapted, assert_same, model_of

from tf_custom_ops.layers import QuantileDiscretization, RobustScaling

FIVE = [1, 2, 3, 4, 5]


@pytest.mark.parametrize("kind", UNKEYED)
def test_columns_go_by_name(kind):
    frame = pd.DataFrame(TABLE)[["b", "k", "a"]]
    layer = adapted(KINDS[kind](), frame)
    by_name = layer(FEATURES)
    matrix = np.stack([by_name["b"], by_name["a"]], axis=1)
    for form in (frame[["a", "b"]], pl.DataFrame(TABLE), frame[["b", "a"]].to_numpy()):
        assert_same(layer(form), matrix)
    assert_same(adapted(KINDS[kind](columns=["a"]), frame)(frame), {"a": by_name["a"]})
    assert_same(adapted(KINDS[kind](), frame, columns="a")(frame), matrix[:, 1:])
    with pytest.raises(ValueError, match=r"needs the column 'b', but the columns are \['a'\]"):
        layer(frame[["a"]])


@pytest.mark.parametrize("kind", UNKEYED)
def test_a_frame_of_mixed_dtypes_and_one_of_its_rows(kind):
    frame = pd.DataFrame(TABLE)[["b", "a"]]
    layer = adapted(KINDS[kind](), frame)
    assert_same(layer(frame.astype({"b": "int64"})), layer(frame), rtol=1e-5)
    assert_same(layer(frame[["a", "b"]].iloc[5]), layer(frame)[5])


def test_a_null_list_is_read_as_it_was_in_adapt():
    rows = {"x": [[1, 9], None]}
    ragged = adapted(QuantileDiscretization(2), {"x": [[1], [1, 9]]})
    assert ragged(rows)["x"].to_list() == [[0, 1], []]
    assert adapted(QuantileDiscretization(2), rows)(rows)["x"].numpy().tolist() == [[0, 0], [2, 2]]


@pytest.mark.parametrize("mode", ["int", "one_hot", "multi_hot", "count"])
def test_ragged_and_sparse_columns(mode):
    ragged = tf.ragged.constant([[1.0, 2, 9], [], [8]])
    layer = adapted(QuantileDiscretization(2, output_mode=mode), ragged)
    expected = {
        "int": [[0, 0, 1], [0, 0, 0], [1, 0, 0]],
        "one_hot": [
            [[1, 0, 0], [1, 0, 0], [0, 1, 0]],
            [[0] * 3] * 3,
            [[0, 1, 0], [0] * 3, [0] * 3],
        ],
        "multi_hot": [[1, 1, 0], [0, 0, 0], [0, 1, 0]],
        "count": [[2, 1, 0], [0, 0, 0], [0, 1, 0]],
    }[mode]
    from_ragged, from_sparse = layer(ragged), layer(ragged.to_sparse())
    if mode in ("int", "one_hot"):
        from_ragged, from_sparse = from_ragged.to_tensor(), tf.sparse.to_dense(from_sparse)
    assert from_ragged.numpy().tolist() == from_sparse.numpy().tolist() == expected


def test_a_layer_that_joined_a_model_keeps_to_its_columns():
    layer = adapted(KINDS["bins_by_key"](), FEATURES)
    traced = tf.function(model_of(layer))
    expected = traced(FEATURES)
    adapted(layer, {"aa": TABLE["y"]} | FEATURES)
    with pytest.raises(ValueError, match=r"in use with the columns \['a', 'b'\]"):
        adapted(layer, TABLE, columns=["b", "y"])
    assert_same(traced(FEATURES), expected)


@pytest.mark.parametrize("kind", [*UNKEYED, "bins_by_key"])
@pytest.mark.parametrize("shape", [[None], [None, 1], [None, 3]])
def test_the_graph_does_not_grow_with_the_columns(kind, shape):
    random, sizes = np.random.default_rng(0), []
    for count in (2, 12):
        table = {f"c{i}": np.float32(random.normal(i, 1, [9, *shape[1:]])) for i in range(count)}
        layer = adapted(KINDS[kind](), table := table | {"k": ["a", "b", "c"] * 3})
        specs = {name: tf.TensorSpec(shape) for name in table} | {
            "k": tf.TensorSpec([None], tf.string)
        }
        traced = tf.function(layer).get_concrete_function(specs)
        ops = traced.graph.get_operations()
        sizes.append(sum(op.type not in ("Placeholder", "Identity") for op in ops))
        alone = {n: adapted(KINDS[kind](columns=n), table)(table)[n] for n in table if n != "k"}
        for call in (layer, traced):
            assert_same(call({name: tf.constant(part) for name, part in table.items()}), alone)
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("mode", ["one_hot", "multi_hot", "count"])
@pytest.mark.parametrize("shape", [[6], [6, 1], [3, 2], [3, 2, 1]])
def test_stacked_columns_are_encoded_as_each_alone(mode, shape):
    table = {"a": np.arange(6.0).reshape(shape), "b": -np.arange(6.0).reshape(shape)}
    layer = adapted(QuantileDiscretization(3, output_mode=mode), table)
    for name in table:
        alone = adapted(QuantileDiscretization(3, output_mode=mode, columns=name), table)
        assert_same(layer(table)[name], alone(table)[name])


def test_rank_3_is_counted_over_its_last_axis():
    layer = QuantileDiscretization(bin_boundaries=[1], output_mode="count")
    assert layer([[[0, 0], [0, 5]]]).numpy().tolist() == [[[2, 0, 0], [1, 1, 0]]]


def test_other_columns_get_other_variables():
    layer = adapted(RobustScaling(), {"a": FIVE})
    traced = tf.function(layer)
    assert traced({"a": tf.constant([5.0])}) == {"a": 1}
    assert adapted(layer, {"b": [10, 20, 30]})({"b": [30]}) == {"b": 1}
    assert traced({"a": tf.constant([5.0])}) == {"a": 1}
