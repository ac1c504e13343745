"""Tables that were once misread, each standing for its kind."""

import collections
import datetime
import decimal
import io
import pathlib
import sys
from types import SimpleNamespace

import duckdb
import keras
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
def test_a_first_chunk_of_nulls(gap):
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
# The collector may get to a reader that an earlier case has left unfinished.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("odd", ["NA", "-", "1,400", " 7 ", "'7'", "12%", "\u22127", "\u2014"])
def test_numbers_read_as_text_are_used_or_refused(reader, odd, tmp_path):
    (path := tmp_path / "rows.csv").write_text(f'a,b,city\n1,5,Oslo\n2,"{odd}",Rome\n', "utf-8")
    try:
        assert list(tfco.quantiles(READERS[reader](path), 0.5)) == ["a", "b"]
    except TypeError as error:
        assert all(words in str(error) for words in ("data['b']", repr(odd), "columns="))
        with pytest.raises(TypeError) as raised:
            tfco.quantiles(READERS[reader](path), 0.5, columns="b")
        assert "data['b']" in str(raised.value) and repr(odd) in str(raised.value)


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (["NA"] * 2000 + ["5"], "such as 'NA'"),
        (["\u22124", "\u221230", "\u20131.5"], "such as '\u22124'"),
        ([*map(str, range(70_000)), "unknown"], "such as 'unknown'"),
        (["NA", 5], "text such as 'NA' with 5"),
    ],
)
def test_every_call_that_picks_columns_refuses_numbers_as_text(column, words):
    table = {"a": np.ones(len(column)), "b": column}
    for call in (tfco.quantiles, tfco.bucketize, lambda data, _: adapted(RobustScaling(), data)):
        with pytest.raises(TypeError, match=rf"\['b'\].*{words}.*columns="):
            call(table, [0.5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "column",
    [
        ["00501", "10001"],
        ["N14228", "1A"],
        ["Oslo", "Rome", 7],
        [*map(str, range(20)), *(f"PC {number}" for number in range(9))],
        ["NA", ""],
        [{}, {}],
        [["1"], ["2", "3"]],
        pl.Series([None, None], dtype=pl.String),
        pd.Categorical(["1", "2"]),
    ],
)
def test_real_text_is_left_out_quietly(column):
    assert list(tfco.quantiles({"a": np.ones(len(column)), "b": column}, 0.5)) == ["a"]


def test_keys_and_columns_that_were_not_named_may_look_like_numbers():
    table = {"a": [1, 2], "id": ["7", "-"]}
    assert list(tfco.quantiles(table, 0.5, columns="a")) == ["a"]
    assert list(adapted(RobustScaling(by="id"), table)(table)) == ["a"]


def test_text_is_judged_by_the_first_batch_that_has_any():
    table = pa.table({"a": [1, 2, 3], "b": [None, "4", "-"]})
    batches = table.to_batches(1)
    for data in (batches, pyarrow.dataset.dataset(batches), pl.from_arrow(table).lazy()):
        with pytest.raises(TypeError, match=r"data\['b'\] looks like numbers"):
            tfco.quantiles(data, 0.5)


@pytest.mark.parametrize("read", [pl.read_csv, pd.read_csv])
def test_columns_that_start_empty(read):
    texts = ("a,gust,note\n", "a,gust,note\n1,,\n", "a,gust,note\n2,30,windy\n")
    assert tfco.quantiles((read(io.StringIO(text)) for text in texts), 1) == {"a": 2, "gust": 30}


def test_a_column_that_the_first_batch_lacks():
    with pytest.raises(TypeError, match=r"data\['gust'\] has numbers.*columns="):
        tfco.quantiles([{"a": [1]}, {"a": [2], "gust": [30]}], 0.5)


@pytest.mark.parametrize("hold", [pa.table, pl.DataFrame, pd.DataFrame, dict])
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("blank", [[], [None]], ids=str)
def test_a_batch_without_lists_decides_nothing(hold, place, blank):
    batches = [hold({"x": [[1.0, 20.0]]}), hold({"x": [[3.0, 40.0]]})]
    batches.insert(place, hold({"x": blank}))
    assert tfco.aggregate(iter(batches), [], x=Mean("x"))["x"].tolist() == [[2, 30]]
    assert tfco.quantiles(batches, 1, per_column=True)["x"].numpy().tolist() == [3, 40]
    scaled = adapted(RobustScaling(), batches)({"x": [[2, 30]]})["x"]
    assert scaled.numpy().tolist() == [[0, 0]]


def test_lists_whose_lengths_differ_only_between_batches_are_ragged():
    batches = [pa.table({"x": [[1, 2]]}), pa.table({"x": [[6]]})]
    assert tfco.aggregate(batches, [], x=Mean("x"))["x"] == 3


def test_lists_that_come_too_late_are_refused(monkeypatch):
    monkeypatch.setattr(_tables._batch, "_MOST_BATCHES", 1)
    with pytest.raises(ValueError, match=r"table\['x'\] has rows of the shape \(2,\) after"):
        tfco.aggregate([{"x": [None]}] * 3 + [{"x": [[1, 2]]}], [], x=Mean("x"))


def test_batches_that_are_read_ahead_may_be_refilled():
    def refilled():
        numbers, letters = np.zeros(1), bytearray(1)
        buffers = [None, pa.py_buffer(np.int32([0, 1])), pa.py_buffer(letters)]
        batch = {"x": numbers, "k": pa.Array.from_buffers(pa.string(), 1, buffers), "no": [None]}
        for numbers[0], letters[0] in zip([1, 2, 4], b"abc", strict=True):
            yield batch

    found = tfco.aggregate(refilled(), "k", x=Sum("x"))
    assert (found["k"].tolist(), found["x"].tolist()) == (["a", "b", "c"], [1, 2, 4])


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
    with pytest.raises(TypeError, match=r"same columns.*list\(table\)"):
        tfco.aggregate(tables[:2], [], x=Sum("x"))
    assert tfco.aggregate((tables[0], {"y": [0]}), [], x=Sum("x"))["x"] == 1


@pytest.mark.parametrize("hold", [list, collections.deque])
def test_a_list_of_arrays_is_refused(hold):
    batches = hold([np.array([10, 20, 30]), np.array([40, 50, 60])])
    with pytest.raises(TypeError, match=r"iter\(data\).*np.stack"):
        adapted(RobustScaling(), batches)


def test_a_py_dataset_with_only_num_batches():
    class Counted(keras.utils.PyDataset):
        num_batches = 3

        def __getitem__(self, index):
            return np.array([index]), np.array([9])

    assert tfco.quantiles(Counted(), 1) == 2
    Counted.num_batches = None
    with pytest.raises(ValueError, match="endless"):
        tfco.quantiles(Counted(), 1)
    RobustScaling().adapt(Counted(), steps=3, verbose=False)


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
    cells = [batch.columns["k"].read(_tables.conversions.as_order) for batch in batches]
    return _tables.to_python(_tables.Array.concatenate(cells))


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
    assert tfco.quantiles(DataLoader(), 1) == 3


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
