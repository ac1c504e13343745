"""Columns that a call leaves out by default must not hold numbers."""

import io

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet
import pytest
import tensorflow as tf
from support.layers import adapted

import tf_custom_ops as tfco
from tf_custom_ops.layers import RobustScaling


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
