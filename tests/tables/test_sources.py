"""Which data counts as batches, and which is refused as unclear."""

import collections
import pathlib
import sys
from types import SimpleNamespace

import keras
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
from tf_custom_ops.data import Count, Sum
from tf_custom_ops.layers import RobustScaling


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
