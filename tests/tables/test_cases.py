"""Tables that were once misread, each standing for its kind."""

import collections
import datetime
import decimal
import io
import pathlib
import sys
import warnings
from types import SimpleNamespace

import duckdb
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
import pytest
import tensorflow as tf
from support.layers import adapted

import tf_custom_ops as tfco
from tf_custom_ops.data import Count, CountDistinct, List, Mean, Sum
from tf_custom_ops.layers import GroupStatistics, RobustScaling

NEW_YEAR = datetime.datetime(2013, 1, 1)
IDS = [decimal.Decimal(10**18), decimal.Decimal(10**18 + 1)]


def test_gaps_in_a_dictionary_column():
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


@pytest.mark.parametrize("gap", [pd.NaT, None, np.nan])
def test_a_first_chunk_of_gaps(gap):
    chunks = [pd.DataFrame({"k": [gap]}), pd.DataFrame({"k": [NEW_YEAR]})]
    assert tfco.aggregate(chunks, "k")["k"].tolist() == [NEW_YEAR, None]
    assert tfco.aggregate(chunks, [], k=List("k"))["k"][0].tolist() == [NEW_YEAR]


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
    layer = adapted(GroupStatistics("k", {"x": Sum("x")}), {"k": pd.Categorical(keys), "x": [1, 2]})
    assert layer({"k": keys})["x"].numpy().tolist() == [1, 2]


@pytest.mark.parametrize("hold", [list, pa.array, pl.Series, pd.Series])
def test_decimal_ids(hold):
    assert tfco.aggregate({"id": hold(IDS)}, "id")["id"].tolist() == IDS
    assert tfco.aggregate({"id": hold(IDS)}, [], n=CountDistinct("id"))["n"] == 2
    thirds = hold([decimal.Decimal("0.3333333333333333333"), decimal.Decimal("0.5")])
    assert tfco.aggregate({"x": thirds}, [], x=Sum("x"))["x"] == 1 / 3 + 0.5
    with pytest.raises(TypeError, match=r"table\['x'\] has decimals .* 0.3333333333333333333"):
        tfco.aggregate({"x": thirds}, [], n=CountDistinct("x"))


def read_as_dataset(path):
    return tf.data.experimental.make_csv_dataset(str(path), 2, num_epochs=1, shuffle=False)


READERS = {
    "polars": pl.read_csv,
    "lazy polars": pl.scan_csv,
    "pandas": pd.read_csv,
    "pandas chunks": lambda path: pd.read_csv(path, chunksize=2),
    "arrow": pyarrow.csv.read_csv,
    "arrow dataset": lambda path: pyarrow.dataset.dataset(path, format="csv"),
    "duckdb": lambda path: duckdb.connect().read_csv(str(path)),
    "tf.data": read_as_dataset,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("odd", ["NA", "-", "1,400", " 7 ", "'7'", "12%"])
def test_numbers_read_as_text_are_used_or_named(reader, odd, tmp_path):
    (path := tmp_path / "rows.csv").write_text(f'a,b,city\n1,5,Oslo\n2,"{odd}",Rome\n')
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # The collector may get to a reader that an earlier case has left unfinished.
        warnings.simplefilter("ignore", ResourceWarning)
        found = tfco.quantiles(READERS[reader](path), 0.5)
    messages = [str(each.message) for each in caught if each.filename == __file__]
    assert len(messages) == ("b" not in found)
    if "b" not in found:
        assert "data['b']" in messages[0] and repr(odd) in messages[0]
        with pytest.raises(TypeError) as raised:
            tfco.quantiles(READERS[reader](path), 0.5, columns="b")
        assert "data['b']" in str(raised.value) and repr(odd) in str(raised.value)


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (["NA"] * 2000 + ["5"], "is empty so far but for 'NA'"),
        (pl.Series([None, None], dtype=pl.String), "is empty so far"),
        ([*map(str, range(70_000)), "unknown"], "such as 'unknown'"),
        (["NA", 5], "text such as 'NA' with 5"),
    ],
)
def test_every_call_that_picks_columns_warns(column, words):
    table = {"a": np.ones(len(column)), "b": column}
    for call in (tfco.quantiles, tfco.bucketize, lambda data, _: adapted(RobustScaling(), data)):
        with pytest.warns(UserWarning, match=rf"\['b'\].*{words}"):
            call(table, [0.5])


@pytest.mark.filterwarnings("error")
def test_no_warning_is_about_words_keys_or_columns_that_were_named():
    table = {"a": [1, 2], "zip": ["00501", "10001"], "plane": ["N14228", "1A"], "odd": [{}, {}]}
    tfco.quantiles(table, 0.5, columns="a")
    adapted(RobustScaling(by="zip"), table)


@pytest.mark.parametrize("first", ["a,gust\n1,\n", "a\n1\n"])
def test_a_column_that_starts_empty(first):
    chunks = [pl.read_csv(io.StringIO(text)) for text in (first, "a,gust\n2,30\n")]
    with pytest.warns(UserWarning, match=r"data\['gust'\]"):
        assert list(tfco.quantiles(chunks, 0.5)) == ["a"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_chunk_of_gaps_that_was_read_as_text(order):
    chunks = [pl.read_csv(io.StringIO(text)) for text in ("a,gust\n1,\n", "a,gust\n2,30\n")][
        ::order
    ]
    assert tfco.quantiles(chunks, 0.5, columns="gust") == {"gust": 30}
    assert tfco.aggregate(chunks, [], gust=Mean("gust")) == {"gust": 30}


def test_a_tuple_of_tables():
    tables = {"x": [1]}, {"x": [2]}, {"x": [4]}
    assert tfco.aggregate(tables, [], x=Sum("x"))["x"] == 7
    with pytest.warns(UserWarning, match=r"read as \(features, labels\)"):
        assert tfco.aggregate(tables[:2], [], x=Sum("x"))["x"] == 1


@pytest.mark.parametrize("hold", [list, collections.deque])
def test_a_list_of_arrays_is_rows_with_a_warning(hold):
    batches = hold([np.array([10, 20, 30]), np.array([40, 50, 60])])
    with pytest.warns(UserWarning, match=r"iter\(data\).*np.stack"):
        layer = adapted(RobustScaling(), batches)
    assert layer([[25, 35, 45]]).numpy().tolist() == [[0, 0, 0]]


class Batches:
    def __iter__(self):
        yield from ({"x": [1, 2]}, {"x": [9]})


@pytest.mark.parametrize("batches", [Batches(), dict(enumerate(Batches())).values()])
def test_any_iterable(batches):
    assert tfco.quantiles(batches, 1)["x"] == 9
    assert tfco.aggregate(batches, [], n=Count())["n"] == 3
    assert adapted(RobustScaling(), batches)({"x": [2]})["x"] == 0
    assert [bins["x"].numpy().tolist() for bins in tfco.bucketize(batches, [2])] == [[0, 1], [1]]


def test_the_lists_of_a_data_loader_are_pairs(monkeypatch):
    class DataLoader:
        def __iter__(self):
            yield [np.array([1, 2, 3]), np.array([70, 80, 90])]

    monkeypatch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(DataLoader=DataLoader))
    assert tfco.quantiles(DataLoader(), 1, weighted=False) == 3


@pytest.mark.parametrize("hold", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_counting_rows_reads_no_column(hold):
    assert np.array(tfco.aggregate(hold({"odd": [{"a": 1}]}), [], n=Count())["n"]) == 1


@pytest.mark.parametrize(
    ("data", "call"),
    [
        ("flights.parquet", "dataset('flights.parquet', format='parquet')"),
        (pathlib.Path("flights"), "dataset('flights', format='parquet')"),
        ("rows/*.csv", "dataset(sorted(glob.glob('rows/*.csv')), format='csv')"),
        (["a.csv.gz", "b.csv.gz"], "dataset(['a.csv.gz', ...], format='csv')"),
    ],
)
def test_a_path_is_refused_with_the_call_that_opens_it(data, call):
    for run in (tfco.quantiles, tfco.bucketize, lambda x, _: tfco.aggregate(x, "k")):
        with pytest.raises(TypeError) as raised:
            run(data, [0.5])
        assert call in str(raised.value)


def test_an_iterator_of_paths_is_refused_likewise():
    with pytest.raises(TypeError, match=r"dataset\(\['a.csv', ...\]"):
        tfco.aggregate(map(pathlib.Path, ["a.csv", "b.csv"]), "k")
