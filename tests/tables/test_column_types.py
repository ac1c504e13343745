"""The less common column types: Arrow's layouts and extensions, times, decimals, categories."""

import datetime
import decimal

import duckdb
import narwhals
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet
import pytest
import tensorflow as tf
from support.layers import adapted

import tf_custom_ops as tfco
from tf_custom_ops import _tables
from tf_custom_ops.data import Count, CountDistinct, List, Mean, Sum
from tf_custom_ops.layers import GroupStatistics

NEW_YEAR = datetime.datetime(2013, 1, 1)
IDS = [decimal.Decimal(10**18), decimal.Decimal(10**18 + 1)]


def test_nulls_in_a_dictionary_column():
    table = pa.table(pd.DataFrame({"x": pd.Categorical([1, None, None, 5])}))
    assert tfco.aggregate(table, [], n=Count("x"), x=Mean("x")).to_pylist() == [{"n": 2, "x": 3}]


@pytest.mark.parametrize(
    "table",
    [
        pa.table(pl.DataFrame({"k": ["b", None, "a" * 20, "b"]})),
        pa.table(pl.DataFrame({"k": ["b", None, "a", "b"]}, {"k": pl.Categorical})),
        pa.table({"k": pc.run_end_encode(pa.array([5, None, 3, 5]))}),
        pa.table({"k": pa.array([b"bb", None, b"aa", b"bb"], pa.binary(2))}),
        pl.DataFrame({"k": [5, None, -3, 5]}, {"k": pl.Int128}),
    ],
    ids=["views", "categorical", "runs", "fixed", "int128"],
)
def test_arrows_other_layouts_as_keys(table):
    groups = tfco.aggregate(table, "k", n=Count())
    ours, given = (nw.from_native(each)["k"] for each in (groups, table))
    assert ours.to_list() == [given.to_list()[row] for row in (2, 0, 1)]
    assert ours.dtype == given.dtype
    assert np.array(groups["n"]).tolist() == [1, 2, 1]


def test_integers_past_int64_are_refused():
    with pytest.raises(TypeError, match=rf"table\['k'\] .* got {2**70}"):
        tfco.aggregate(pl.DataFrame({"k": [2**70]}, {"k": pl.Int128}), "k")


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[9], [1, 2], None, [3]], pa.list_view(pa.int8()))[1:],
        pa.LargeListViewArray.from_arrays([1, 0, 0], [2, 0, 1], [3, 1, 2]),
        pa.ListArray.from_arrays([0, 2, 3, 4], [1, 2, 99, 3], mask=pa.array([False, True, False])),
        pa.chunked_array([[[1, 2]], [], [None, [3]]], pa.large_list(pa.int64())),
    ],
)
def test_arrows_layouts_of_lists(column):
    assert tfco.aggregate({"k": [0, 1, 2], "x": column}, "k", x=Sum("x"))["x"].tolist() == [3, 0, 3]


def test_masked_times_as_keys():
    keys = np.ma.MaskedArray(np.array(["2013-01-01", "2020-01-01"], "M8[ns]"), [False, True])
    assert tfco.aggregate({"k": keys}, "k")["k"].tolist() == [NEW_YEAR, None]


@pytest.mark.parametrize("hold", [list, pa.array, pl.Series])
def test_the_last_date(hold):
    times = [datetime.datetime.max, datetime.datetime.max - datetime.timedelta(microseconds=1)]
    found = tfco.aggregate({"k": hold(times)}, "k", all=List("k"))
    assert found["k"].tolist() == np.concatenate(found["all"]).tolist() == times[::-1]
    assert len(tfco.aggregate({"k": hold([datetime.date.max])}, "k")["k"]) == 1


def test_times_a_nanosecond_apart_are_distinct():
    times = np.datetime64("2020-01-01", "ns") + np.array([0, 1, 1, 2])
    assert tfco.aggregate({"t": times}, [], n=CountDistinct("t"))["n"] == 3


@pytest.mark.parametrize("keys", [[True, False], [NEW_YEAR.date(), datetime.date(2014, 1, 1)]])
def test_categoricals_of_bools_or_dates(keys):
    layer = adapted(
        GroupStatistics("k", {"x": Sum("x")}, folds=False), {"k": pd.Categorical(keys), "x": [1, 2]}
    )
    assert layer({"k": keys})["x"].numpy().tolist() == [1, 2]


@pytest.mark.parametrize("hold", [list, pa.array, pl.Series, pd.Series])
def test_decimal_ids(hold):
    assert tfco.aggregate({"id": hold(IDS)}, "id")["id"].tolist() == IDS
    assert tfco.aggregate({"id": hold(IDS)}, [], n=CountDistinct("id"))["n"] == 2
    thirds = hold([decimal.Decimal("0.3333333333333333333"), decimal.Decimal("0.5")])
    assert tfco.aggregate({"x": thirds}, [], x=Sum("x"))["x"] == 1 / 3 + 0.5
    with pytest.raises(TypeError, match=r"table\['x'\] has decimals .* 0.3333333333333333333"):
        tfco.aggregate({"x": thirds}, [], n=CountDistinct("x"))


@pytest.mark.parametrize("library", [narwhals, nw])
@pytest.mark.parametrize("hold", [pl.DataFrame, pd.DataFrame, pa.table])
def test_the_frames_of_narwhals(library, hold):
    frame = library.from_native(hold({"x": [1, 2]}))
    for data in (frame, frame.lazy(), {"x": frame["x"]}):
        assert tfco.quantiles(data, 1) == {"x": 2}


@pytest.mark.parametrize("words", [["b" * 20, None, "a", "b" * 20], []])
def test_string_views_in_pandas(words):
    views = pd.arrays.ArrowExtensionArray(pa.array(words, pa.string_view()))
    frame = pd.DataFrame({"k": views, "day": pd.Timestamp(NEW_YEAR, tz="UTC"), "x": 1})
    found = tfco.aggregate(frame, ["k", "day"], x=Sum("x"))
    assert found.dtypes.tolist() == frame.dtypes.tolist()
    assert pa.array(found["k"].array).to_pylist() == ["a", "b" * 20, None][: len(words)]
    assert list(tfco.quantiles(frame.assign(x=0.5).drop(columns="day"), 1)) == ["x"]


def test_keys_that_are_no_utf8_can_be_read_again():
    found = tfco.aggregate({"k": tf.constant([b"caf\xe9", b"a"])}, "k", n=Count())
    frame = pd.DataFrame({"k": pd.Series(found["k"], dtype=object)})
    for table in (found, frame, {"k": found["k"].astype(str)}, {"k": found["k"].tolist()}):
        assert tfco.aggregate(table, "k")["k"].tolist() == ["a", "caf\udce9"]


def extension(name, storage):
    """As pyarrow reads a file whose extension type it may not know."""
    field = pa.field("x", storage.type, metadata={"ARROW:extension:name": name})
    return pa.table([storage, np.arange(len(storage))], pa.schema([field, ("y", pa.int64())]))


def test_bool8():
    table = extension("arrow.bool8", pa.array([0, 1, 2, -1, None], pa.int8()))
    known = pa.ipc.read_schema(table.schema.serialize())
    for data in (table, table.to_batches(), table.cast(known)):
        assert np.array(tfco.aggregate(data, [], x=Sum("x"))["x"]) == 3
        assert np.array(tfco.aggregate(data, "x", n=Count())["n"]).tolist() == [1, 3, 1]


def test_tensors_keep_their_shape():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 3, 2))
    assert tfco.quantiles({"x": tensors}, 1, per_column=True)["x"].numpy().tolist() == [10, 11]


def test_no_other_extension_type_is_read_as_its_storage(tmp_path):
    months = pd.period_range("2013-01", periods=2, freq="M")
    pd.DataFrame({"x": months, "y": [1, 2]}).to_parquet(path := tmp_path / "months.parquet")
    unknown = extension("acme.cents", pa.array([1, 2]))
    files = pyarrow.parquet.read_table(path), pyarrow.dataset.dataset(path)
    for data in (*files, unknown, unknown.to_batches(), pyarrow.dataset.dataset(unknown)):
        assert list(tfco.quantiles(data, 1)) == ["y"]
        with pytest.raises(TypeError, match=r"table\['x'\].*extension type"):
            tfco.aggregate(data, "x")


def test_slices_of_polars_arrays_with_nulls():
    column = pl.Series("x", [[9, 9], None, [1, 20], None, [3, 40]], pl.Array(pl.Int8, 2))[1:]
    for data in (column.to_frame(), column.to_frame().lazy()):
        assert tfco.aggregate(data, [], x=Mean("x"))["x"].to_list() == [[2, 30]]


@pytest.mark.parametrize(
    ("library", "hold"), [(pl, pl.DataFrame), (pl, pl.LazyFrame), (pa, pa.table)]
)
def test_a_library_that_is_too_old_is_named(library, hold, monkeypatch):
    data = hold({"x": [1]})
    monkeypatch.setattr(library, "__version__", "1.33.1")
    with pytest.raises(ImportError, match=f'1.33.1: run pip install "{library.__name__}>='):
        tfco.quantiles(data, 1)


def in_order(data):
    batches = _tables.Table(data).batches(["k"])
    items = [batch.columns["k"].read(_tables.conversions.as_order) for batch in batches]
    return _tables.to_python(_tables.Array.concatenate(items))


def test_ordered_categories_are_read_as_their_ranks():
    levels = ["low", "mid", "high"]
    frame = pd.DataFrame({"k": pd.Categorical(["high", None, "low", "mid"] * 70_000, levels, True)})
    table, enums = pa.table(frame), pl.DataFrame(pa.table(frame)).cast(pl.Enum(levels))
    relation = duckdb.connect().from_df(frame)
    for data in (frame, table, table.to_batches(99_999), enums, enums.lazy(), relation):
        assert in_order(data) == [2, None, 0, 1] * 70_000
    assert _tables.Column(frame["k"], "k")[:1].ranked_categories == levels
    assert in_order({"k": pd.Categorical(["low"], levels)}) == ["low"]
    assert in_order([{"k": pd.Categorical(["mid"], levels[n:], True)} for n in (0, 1)]) == [1, 1]
    with pytest.raises(ValueError, match=r"data\['k'\] is ordered, but its batches differ"):
        in_order([{"k": pd.Categorical(["mid"], levels[::step], True)} for step in (1, -1)])


def test_chunks_of_text_cost_no_more_than_their_rows():
    words = pa.array([f"a word that is long {number}" for number in range(2000)])
    codes = pa.DictionaryArray.from_arrays(np.arange(2000)[::-1], words)
    views = pa.concat_arrays([pa.array([word], pa.string_view()) for word in words.to_pylist()])
    shared = pl.Series(["a" * 10_000, "b" * 10_000]).gather(np.arange(200) % 2)
    in_chunks = [
        pa.chunked_array(x[n : n + 20] for n in range(0, 2000, 20)) for x in (codes, views)
    ]
    for data in (*in_chunks, pl.concat([shared, shared], rechunk=False)):
        column = _tables.Column(data, "x")
        expected = [word.encode() for word in nw.from_native(data, series_only=True).to_list()]
        assert column.array.values.to_bytes() == column.copy().array.values.to_bytes() == expected
        assert column.array.values.nbytes < 100_000


def test_the_view_of_a_null_string_may_point_anywhere():
    views = np.int32([[1, ord("a"), 0, 0], [99, 0, 7, 2**20]])
    buffers = [pa.py_buffer(b"\x01"), pa.py_buffer(views)]
    strings = pa.Array.from_buffers(pa.string_view(), 2, buffers)
    assert _tables.to_numpy(_tables.Column(strings, "x").array).tolist() == ["a", None]
