"""Data as people hold it gives the result of its clean form."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf

import tf_custom_ops as tfco
from tf_custom_ops import _tables

NAN = np.nan
rows = tf.data.Dataset.from_tensor_slices
FRAMES = {
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow_backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "record_batch": pa.record_batch,
    "dict": dict,
    "polars_series": lambda columns: pl.DataFrame(columns).to_dict(),
    "arrow_arrays": lambda columns: {name: pa.array(part) for name, part in columns.items()},
}


@pytest.fixture(params=FRAMES)
def hold(request):
    return FRAMES[request.param]


def numbers(data, name="x"):
    batches = _tables.Table(data).batches([name])
    return np.concatenate([batch.columns[name].numbers() for batch in batches])


def keys(data):
    found = []
    for batch in _tables.Table(data).batches(["k"]):
        values, missing = batch.columns["k"].keys()
        found += np.where(False if missing is None else missing, None, values.numpy()).tolist()
    return found


def as_lists(results):
    return {name: result.numpy().tolist() for name, result in results.items()}


def test_the_maximum_of_each_numeric_column(hold):
    table = hold({"a": [1, 2], "text": ["x", None], "b": [10.0, 20.0], "flag": [True, False]})
    assert as_lists(tfco.quantiles(table, 1)) == {"a": 2, "b": 20, "flag": 1}
    assert list(tfco.quantiles(table, 1, columns=["b", "a"])) == ["b", "a"]
    assert list(tfco.quantiles(table, 1, weights="b")) == ["a", "flag"]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([3, None, 2**53], [3, NAN, 2**53]),
        ([0.5, None], [0.5, NAN]),
        ([True, None, False], [1, NAN, 0]),
        ([None, None], [NAN, NAN]),
        ([2**62 + 1, -5], [2**62 + 1, -5]),
        ([decimal.Decimal("1.5"), None], [1.5, NAN]),
        ([datetime.date(1970, 1, 2), None], [86_400e6, NAN]),
        ([datetime.datetime(2020, 1, 1, microsecond=7), None], [1_577_836_800_000_007, NAN]),
        ([datetime.timedelta(seconds=-2), None], [-2e6, NAN]),
        ([[1, 10], [3, 30]], [[1, 10], [3, 30]]),
        ([None, [1, 10]], [[NAN, NAN], [1, 10]]),
    ],
    ids=str,
)
def test_numbers_and_nulls(hold, items, expected):
    np.testing.assert_array_equal(numbers(hold({"x": items})), expected)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_times_of_any_unit_and_zone(unit):
    series = pd.Series(pd.to_datetime(["1970-01-01 09:00:01", None])).dt.as_unit(unit)
    zoned = pd.DataFrame({"x": series.dt.tz_localize("Asia/Tokyo")})
    for data in (zoned, pl.from_pandas(zoned), pa.table(zoned), {"x": zoned["x"].tolist()}):
        np.testing.assert_array_equal(numbers(data), [1e6, NAN])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array(["1970-02", "NaT"], "M8[M]"), [31 * 86_400e6, NAN]),
        (np.array([1_700_000_000_000_001_000, -1500], "M8[ns]"), [1_700_000_000_000_001, -1.5]),
        (np.array([3], "m8[15m]"), [45 * 60e6]),
        (np.ma.masked_equal([1, 2], 2), [1, NAN]),
        ([1, pd.NA, pd.NaT, NAN], [1, NAN, NAN, NAN]),
        (pd.Index([1.0, NAN]), [1, NAN]),
        (pd.array([1, None], "UInt8"), [1, NAN]),
        (pd.arrays.SparseArray([0, 2]), [0, 2]),
        (pa.chunked_array([[1], [None, 3]]), [1, NAN, 3]),
        (pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2)), [[1, 2]]),
    ],
)
def test_columns_of_one_library(column, expected):
    np.testing.assert_array_equal(numbers({"x": column}), expected)
    np.testing.assert_array_equal(_tables.as_numbers(column, "x"), expected)


@pytest.mark.parametrize("hold", [pl.DataFrame, pa.table, dict])
def test_integers_with_nulls_are_never_rounded(hold):
    with pytest.raises(TypeError, match=r"data\['x'\] has missing values.* 9007199254740993"):
        tfco.quantiles(hold({"x": [2**53 + 1, None]}), 0.5)


def test_a_null_in_the_last_slice_makes_all_slices_floats():
    column = pl.Series([*range(2**18 + 5), None])
    assert tfco.quantiles({"x": column}, 1)["x"] == np.float64(2**18 + 4)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (["é", None, "", "é"], ["é".encode(), None, b"", "é".encode()]),
        ([7, None, 2**53], [7, None, 2**53]),
        ([2**62 + 1], [2**62 + 1]),
        ([True, None], [1, None]),
        ([None], [None]),
        ([datetime.date(1970, 1, 2)], [86_400_000_000]),
    ],
    ids=str,
)
def test_keys(hold, items, expected):
    assert keys(hold({"k": items})) == expected


def test_arrow_strings_in_chunks_and_slices():
    hidden = pa.Array.from_buffers(
        pa.string(), 2, [pa.py_buffer(b"\x02"), *pa.array(["x", "y"]).buffers()[1:]]
    )
    column = pa.chunked_array([pa.array(["cut", "a" * 99])[1:], hidden])
    assert keys({"k": column}) == [b"a" * 99, None, b"y"]
    results = {"n": tfco.data.Count("k"), "all": tfco.data.List("k")}
    found = tfco.aggregate({"k": column}, "k", **results)
    assert (found["k"][-1], found["n"][-1], len(found["all"][-1])) == (None, 0, 0)
    long = pa.array(np.arange(2**18 + 9).astype(str))[3:]
    assert list(map(int, keys({"k": long}))) == list(range(3, 2**18 + 9))
    assert keys({"k": long[:0]}) == []


def test_a_category_is_the_key_that_its_value_is():
    frame = pd.DataFrame({"k": pd.Categorical(["b", None, "a"], ["unused", "b", "a"])})
    for data in (frame, pl.from_pandas(frame), pa.table(frame)):
        assert keys(data) == [b"b", None, b"a"]
    assert keys({"k": pd.Categorical([10, 2])}) == [10, 2]
    assert keys({"k": pd.Categorical([0.5, None, 2])}) == [b"0.5", None, b"2"]
    assert keys({"k": pd.Series([7, None]).astype("category")}) == [7, None]


@pytest.mark.parametrize("ragged", [tf.ragged.constant([[1.0, 2], [], [9]]), [[1, 2], None, [9]]])
def test_stored_values_get_the_weight_of_their_row(ragged):
    table = {"x": ragged, "w": [1, 50, 3]}
    forms = [table, pl.DataFrame(table), pa.table(table)] if isinstance(ragged, list) else []
    if not forms:
        forms = [table, rows(table).ragged_batch(2), table | {"x": ragged.to_sparse()}]
    for data in forms:
        assert tfco.quantiles(data, [0, 0.4, 0.5], weights="w")["x"].numpy().tolist() == [1, 2, 9]


def test_unused_columns_may_hold_anything():
    table = {"x": [1, 2], "odd": [object(), {}], "text": np.array(["a", "b"]), "note": "hello"}
    assert as_lists(tfco.quantiles(table, 1)) == {"x": 2}
    assert as_lists(tfco.quantiles(table | {"big": [2**70]}, 1, columns="x")) == {"x": 2}


def test_the_chunks_of_a_file_may_differ_in_dtype_and_order():
    chunks = [
        pd.DataFrame({"a": [1, 2], "b": [5, 6]}),
        pl.DataFrame({"b": [7, 8], "a": [None, 2.5]}),
    ]
    for data in (iter(chunks), chunks):
        result = tfco.quantiles(data, 1)
        assert as_lists(result) == {"a": 2.5, "b": 8}
        assert result["b"].dtype == tf.int64
    assert tfco.quantiles(iter([[1], [2**62 + 1]]), 1) == 2**62 + 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot hold exactly"):
        tfco.quantiles(iter([[2**62 + 1], [0.5]]), 1)


@pytest.mark.parametrize("later", [np.arange(4), np.ones([2, 3]), tf.ragged.constant([[1, 2]])])
def test_a_later_batch_of_another_width_is_refused(later):
    with pytest.raises(ValueError, match=r"data began with 2 columns, .* from row 3"):
        tfco.quantiles(iter([np.ones([3, 2]), later]), 0.5, per_column=True)


def test_a_null_is_skipped_whatever_its_weight():
    assert tfco.quantiles({"x": [1, NAN, 3], "w": [1, NAN, 2]}, 0.5, weights="w")["x"] == 3


@pytest.mark.parametrize("hold", [dict, pd.DataFrame, lambda x: rows(x).batch(1000)])
def test_a_message_counts_rows_from_the_start(hold):
    table = {"x": np.ones(300_000), "w": np.where(np.arange(300_000) == 299_998, -2, 1)}
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"data\['w'\]\[299998\] is -2"):
        tfco.quantiles(hold(table), 0.5, weights="w")


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "2 columns named 'a'"),
        (pa.table([[1], [2]], names=["a", "a"]), ValueError, "2 columns named 'a'"),
        ({"a": [1, "x"]}, TypeError, r"data\['a'\] must be floats"),
        (pd.DataFrame({"a": [1, "x"]}), TypeError, r"data\['a'\] must be floats.* 'x'"),
        ({"a": np.array([1], "m8[M]")}, TypeError, r"data\['a'\] .* no fixed length"),
        ([{"a": [1]}, {"b": [1]}], ValueError, r"column 'a', but the columns are \['b'\]"),
        (iter([(1, 2, 3)]), TypeError, "yield a list"),
        ("flights.csv", TypeError, "data must be floats.*flights.csv"),
    ],
)
def test_mistakes(data, error, message):
    with pytest.raises(error, match=message):
        tfco.quantiles(data, 0.5)


@pytest.mark.parametrize("items", [[0.5], ["a", 1], [[1, 2], [3]]], ids=str)
def test_mistaken_keys(items):
    with pytest.raises(TypeError, match=r"data\['k'\]"):
        keys({"k": items})
