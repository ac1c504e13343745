"""Parquet datasets, lazy frames, DuckDB relations and other Arrow streams."""

import datetime
import gc

import duckdb
import numpy as np
import polars as pl
import polars.io.plugins
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from support.layers import adapted, assert_same

import tf_custom_ops as tfco
import tf_custom_ops.transform as tft
from tf_custom_ops._tables import Column
from tf_custom_ops.data import Count, List, Max, Mean, Quantiles


class OnlyAStream:
    def __init__(self, table):
        self.__arrow = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.__arrow.__arrow_c_stream__(requested_schema)


OPENERS = {
    "dataset": pyarrow.dataset.dataset,
    "lazy": lambda folder: pl.scan_parquet(folder / "*.parquet"),
    "duckdb": lambda folder: duckdb.connect().read_parquet(str(folder / "*.parquet")),
    "stream": lambda folder: OnlyAStream(pyarrow.dataset.dataset(folder).to_table()),
}


@pytest.fixture(scope="module")
def table(flights):
    """Only the last file has a null among the integers."""
    sample = flights[:9000].sort_values("dep_delay").astype({"dep_delay": "Int64"})
    columns = pa.table(sample[["tailnum", "dep_delay", "air_time"]].reset_index(drop=True))
    days = [datetime.date(2013, 1, day) for day in sample["day"]]
    columns = columns.append_column("day", pa.array(days)).replace_schema_metadata()
    return columns.append_column('^odd "name"$', pa.array(sample["origin"]).dictionary_encode())


@pytest.fixture(scope="module", params=OPENERS)
def open_files(request, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for number in range(3):
        pyarrow.parquet.write_table(table.slice(3000 * number, 3000), folder / f"{number}.parquet")
    return lambda: OPENERS[request.param](folder)


@pytest.mark.parametrize("by", [[], ["tailnum"], ["day", '^odd "name"$']])
def test_aggregate_gives_what_it_does_in_memory(open_files, table, by):
    results = {
        "n": Count(),
        "worst": Max("dep_delay"),
        "time": Mean("air_time"),
        "ends": Quantiles("air_time", [0, 1]),
        "last": List("tailnum", order_by="dep_delay", last=2),
    }
    found = tfco.aggregate(source := open_files(), by, **results)
    assert isinstance(found, pl.DataFrame if isinstance(source, pl.LazyFrame) else pa.Table)
    np.testing.assert_equal(
        pa.table(found).to_pydict(), tfco.aggregate(table, by, **results).to_pydict()
    )


def test_quantiles_bins_and_layers(open_files, table):
    assert tfco.quantiles(open_files(), 0.9) == tfco.quantiles(table, 0.9)
    bins = [batch["air_time"] for batch in tfco.bucketize(open_files(), {"air_time": [100]})]
    assert_same(np.concatenate(bins), tfco.bucketize(table["air_time"], [100]))
    layers = [tfco.layers.RobustScaling(columns="dep_delay", by="day") for _ in range(2)]
    assert_same(adapted(layers[0], open_files())(table), adapted(layers[1], table)(table))


def test_only_the_columns_in_use_are_read():
    lazy = pl.LazyFrame({"k": ["a"]}).with_columns(fails=pl.col("k").cast(pl.Int8))
    relation = duckdb.connect().sql("select k, k::int as fails from (values ('a')) as rows(k)")
    for source in (lazy, relation):
        assert len(tfco.aggregate(source, "k", n=Count())) == 1


def test_no_rows():
    table = pa.table({"k": ["a"], "x": [1]})[:0]
    for source in (pyarrow.dataset.dataset(table), pl.from_arrow(table).lazy()):
        found = tfco.aggregate(source, "k", x=List("x"), mean=Mean("x"))
        assert (found.shape, np.array(tfco.aggregate(source, [], n=Count())["n"])) == ((0, 3), 0)


@pytest.mark.parametrize("opener", OPENERS)
def test_lists_of_one_length_are_read_as_in_memory(opener, tmp_path):
    table = pa.table({"k": [0, 1, 2], "x": [None, [1, 20], [3, 40]], "y": [[1], [2], [3, 6]]})
    for number, part in enumerate([table[:0], table[:1], table[1:2], table[2:]]):
        pyarrow.parquet.write_table(part, tmp_path / f"{number}.parquet")
    found = tfco.aggregate(OPENERS[opener](tmp_path), [], x=Mean("x"), y=Mean("y"))
    assert pa.table(found).to_pylist() == [{"x": [2, 30], "y": 3}]
    found = tfco.quantiles(OPENERS[opener](tmp_path), 1, per_column=True, columns="x")
    assert found["x"].numpy().tolist() == [3, 40]


def test_a_filter_that_empties_the_first_batch(tmp_path):
    table = pa.table({"k": [0, 1, 2], "x": [[9, 9], [1, 20], [3, 40]]})
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=1)
    rows = pyarrow.dataset.dataset(tmp_path).filter(pyarrow.dataset.field("k") > 0)
    assert tfco.aggregate(rows, [], x=Mean("x")).to_pylist() == [{"x": [2, 30]}]
    layer = adapted(tfco.layers.StandardScaling(columns="x"), rows)
    assert layer({"x": [[2, 30]]})["x"].numpy().tolist() == [[0, 0]]


def test_a_preprocessing_fn_gets_lists_of_one_length_as_a_matrix():
    def preprocessing_fn(inputs):
        return {"x": tft.scale_to_0_1(inputs["x"], elementwise=True)}

    table = pa.table({"x": [[1.0, 20], [3, 40]]})
    for source in (pyarrow.dataset.dataset(table), OnlyAStream(table)):
        layer = tft.analyze(preprocessing_fn, source)
        assert layer({"x": [[2.0, 30]]})["x"].numpy().tolist() == [[0.5, 0.5]]


def test_a_query_of_a_reader_is_read_once():
    table = pa.table({"x": np.arange(300_000), "text": pa.repeat("word", 300_000)})
    connection = duckdb.connect()
    assert tfco.quantiles(connection.from_arrow(table.to_reader(1000)), 0) == {"x": 0}


@pytest.mark.parametrize("opener", ["dataset", "lazy", "duckdb"])
def test_text_in_parquet_files_is_checked_by_its_first_rows_alone(opener, tmp_path):
    pyarrow.parquet.write_table(pa.table({"x": [1], "text": ["word"]}), tmp_path / "0.parquet")
    table, read = tfco._tables.Table(OPENERS[opener](tmp_path)), []
    batches = table.stream.batches
    table.stream.batches = lambda names: read.append(names) or batches(names)
    assert len(list(table.batches(table.pick_numbers(None)))) == 1
    assert read == [["x"]]


def test_a_query_that_joins_a_reader_to_files_is_read_once(tmp_path):
    table = pa.table({"x": np.arange(1, 300_000), "text": pa.repeat("word", 299_999)})
    pyarrow.parquet.write_table(table.slice(5, 1), path := tmp_path / "0.parquet")
    connection = duckdb.connect()
    relation = connection.from_arrow(table.to_reader(1000)).union(
        connection.read_parquet(str(path))
    )
    assert tfco.quantiles(relation, 0) == {"x": 1}

    batches = iter([pl.from_arrow(table)])
    once = polars.io.plugins.register_io_source(
        lambda *_: batches, schema=pl.from_arrow(table).schema
    )
    assert tfco.quantiles(pl.concat([once, pl.scan_parquet(path)]), 0) == {"x": 1}


def test_a_second_pass_that_finds_no_rows_is_refused():
    batches = iter([{"x": [1]}])

    class UsedUp:
        def __iter__(self):
            return batches

    table = tfco._tables.Table(UsedUp())
    assert len(list(table.batches(["x"]))) == 1
    with pytest.raises(ValueError, match="can be read only once"):
        list(table.batches(["x"]))


def test_a_record_batch_reader_is_an_iterator_of_batches(table):
    assert isinstance(tfco.aggregate(table.to_reader(1000), "tailnum"), dict)


@pytest.mark.parametrize(
    "run",
    [
        lambda data: tfco.aggregate(data, "tailnum", time=Mean("air_time")),
        lambda data: tfco.quantiles(data, 0.5, columns=["air_time"]),
        lambda data: list(tfco.data.from_table(data, 1000, columns="air_time", shuffle=True)),
    ],
)
def test_batches_are_freed_without_a_garbage_collection(table, run):
    def count_columns():
        return sum(type(each) is Column for each in gc.get_objects())

    data = pyarrow.dataset.dataset(table.to_batches(300))
    gc.collect()
    gc.disable()
    try:
        before = count_columns()
        run(data)
        assert count_columns() - before < len(list(data.get_fragments()))
    finally:
        gc.enable()
