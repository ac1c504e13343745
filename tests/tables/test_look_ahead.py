"""An empty or all-null batch decides nothing about a column."""

import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet
import pytest
from support.layers import adapted

import tf_custom_ops as tfco
from tf_custom_ops import _tables
from tf_custom_ops.data import List, Mean, Sum
from tf_custom_ops.layers import RobustScaling

NEW_YEAR = datetime.datetime(2013, 1, 1)


@pytest.mark.parametrize("null", [pd.NaT, None, np.nan])
def test_a_first_chunk_of_nulls(null):
    chunks = [pd.DataFrame({"k": [null]}), pd.DataFrame({"k": [NEW_YEAR]})]
    assert tfco.aggregate(chunks, "k")["k"].tolist() == [NEW_YEAR, None]
    assert tfco.aggregate(chunks, [], k=List("k"))["k"][0].tolist() == [NEW_YEAR]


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
def test_a_chunk_of_nulls_that_was_read_as_text(order):
    chunks = [pl.read_csv(io.StringIO(text)) for text in ("a,gust\n1,\n", "a,gust\n2,30\n")][
        ::order
    ]
    assert tfco.quantiles(chunks, 0.5, columns="gust") == {"gust": 30}
    assert tfco.aggregate(chunks, [], gust=Mean("gust")) == {"gust": 30}
