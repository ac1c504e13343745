"""One rule turns a column into a tensor, for a model, a `preprocessing_fn` and a signature."""

import decimal

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf

import tf_custom_ops as tfco
import tf_custom_ops.transform as tft
from tf_custom_ops._graphs.signature_defs import Rows
from tf_custom_ops._tables import Column, casting

TIMES = pd.Series(pd.to_datetime(["2013-01-01 00:00:00", "2013-01-01 00:00:10"]))


def convert(data, dtype, shape=(None,), kind=tf.TensorSpec):
    return casting.convert(Column(data, "c"), kind(shape, dtype))


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        (pl.Series([1, None]), "float32", [1, np.nan]),
        ([None, None], "float16", [np.nan, np.nan]),
        (pa.array(["a", None]), "string", [b"a", b""]),
        ([None], "string", [b""]),
        ([2**30, -(2**24)], "float32", [2**30, -(2**24)]),
        ([0.1, np.inf], "float32", np.float32([0.1, np.inf])),
        ([3e7 + 1, 3e7, 5], "float32", [3e7, 3e7, 5]),
        ([1, 256], "bfloat16", [1, 256]),
        ([1.0, -128.0], "int8", [1, -128]),
        ([0, 1], "bool", [False, True]),
        ([decimal.Decimal(2**62 + 1)], "int64", [2**62 + 1]),
        (TIMES, "int64", [1356998400000000, 1356998410000000]),
        (TIMES.shift(), "float64", [np.nan, 1356998400000000]),
    ],
)
def test_values(data, dtype, expected):
    tensor = convert(data, dtype)
    assert tensor.dtype == dtype
    np.testing.assert_array_equal(tensor.numpy().tolist(), expected)


LOSSES = [
    (np.int64([2**31 + 5]), "int32"),
    (np.int64([-1]), "uint64"),
    (np.uint64([2**63]), "int64"),
    (np.int64([2]), "bool"),
    (np.int32([2**24 + 1]), "float32"),
    (np.int64([2**53 + 1]), "float64"),
    (np.float32([1.5]), "int64"),
    (np.float64([np.nan]), "int64"),
    (np.float64([np.inf]), "int64"),
    (np.float64([np.nan, -1e160]), "float32"),
    (np.float32([70000]), "float16"),
]


@pytest.mark.parametrize(("array", "dtype"), LOSSES)
def test_a_cast_that_loses_something_is_refused_in_arrays_tensors_and_graphs(array, dtype):
    for data in array, tf.constant(array):
        with pytest.raises((TypeError, ValueError), match=f"^c .*{dtype}"):
            convert(data, dtype)
    traced = tf.function(lambda x: convert(x, dtype), autograph=False)
    assert traced(tf.ones_like(array)).numpy().all()
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"c is read as {dtype}"):
        traced(tf.constant(array))


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (TIMES, "float32"),
        (1.7e9 + np.arange(3) * 10.5, "float32"),
        ([2**63 - 1], "float64"),
        ([2.0**60], "int64"),
    ],
)
def test_times_and_ids_that_a_float_cannot_tell_apart(data, dtype):
    with pytest.raises(TypeError, match=f"c is read as {dtype}, but holds"):
        convert(data, dtype)


def test_every_caller_has_the_same_rule():
    table = {"c": [2**31 + 5]}
    column = keras.Input([], dtype="int32", name="c")
    model = keras.Model({"c": column}, tfco.layers.StandardScaling()(column))
    layer = tft.analyze(dict, table, feature_spec={"c": tf.io.FixedLenFeature([], tf.int32)})
    info = tf.compat.v1.TensorInfo(
        name="c:0", dtype="DT_INT32", tensor_shape={"unknown_rank": True}
    )
    for call in (
        lambda: tfco.layers.adapt(model, table),
        lambda: layer(table),
        lambda: layer({"c": tf.constant(table["c"])}),
        lambda: Rows(table, []).feeds({"c": info}),
    ):
        with pytest.raises(TypeError, match="is read as int32, but holds 2147483653"):
            call()


@pytest.mark.parametrize("hold", [np.asarray, tf.constant])
def test_shapes(hold):
    for found, wanted in ([2], [1]), ([2, 1], []), ([2, 6], [2, 3]), ([0], [3]):
        assert convert(hold(np.ones(found)), "float32", [None, *wanted]).shape[1:] == wanted
    with pytest.raises(ValueError, match=r"rows of shape \[3, 2\], got \[2, 3\]"):
        convert(hold(np.ones([1, 2, 3])), "float32", [None, 3, 2])


@pytest.mark.parametrize("hold", [np.asarray, tf.constant, pa.array])
def test_a_sparse_row_keeps_its_zeros_and_if_it_has_a_width_their_places(hold):
    for width, places in (None, [0, 1]), (3, [0, 2]):
        sparse = convert(hold([[0, np.nan, 7]]), "float32", [None, width], tf.SparseTensorSpec)
        assert sparse.indices[:, 1].numpy().tolist() == places
        assert sparse.values.numpy().tolist() == [0, 7]


def test_a_column_that_fits_is_not_copied():
    array = np.ones([3, 1], np.float32)
    converted = casting.convert_lazily(Column(array, "c"), tf.TensorSpec([None], tf.float32))
    assert np.shares_memory(converted.values, array)


def test_a_declared_float_rounds_integers_but_does_not_overflow():
    ids, single, half = np.array([2**24 + 1]), tf.TensorSpec([None]), tf.TensorSpec([None], tf.half)

    def convert(data, spec):
        return casting.convert(Column(data, "c"), spec, round_integers=True)

    def in_graph(data, spec):
        return tf.function(lambda x: convert(x, spec), autograph=False)(data)

    for run, data in [(convert, ids), (convert, tf.constant(ids)), (in_graph, tf.constant(ids))]:
        assert run(data, single).numpy().tolist() == [2**24]
    assert convert(ids.astype("M8[us]"), single).numpy().tolist() == [2**24]
    with pytest.raises(TypeError, match="float16, but holds 16777217"):
        convert(ids, half)
    with pytest.raises(tf.errors.InvalidArgumentError, match="float16, but holds"):
        in_graph(tf.constant(ids), half)
