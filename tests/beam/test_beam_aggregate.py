"""Aggregate in this process."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

from tf_custom_ops.beam import Aggregate, _aggregate
from tf_custom_ops.data import Count, Mean, Sum


def check(tables, transform, expected):
    with beam.Pipeline("FnApiRunner") as pipeline:
        assert_that(pipeline | beam.Create(tables) | transform, equal_to(expected))


@pytest.mark.parametrize("held_rows", [1, 100])
def test_workers_may_disagree_on_dtypes(held_rows, monkeypatch):
    monkeypatch.setattr(_aggregate, "_MAX_HELD_ROWS", held_rows)
    tables = [
        {"k": [np.nan], "x": [1], "v": [[1, 10]]},
        {"k": ["a", "b"], "x": [2, 4], "v": [[1, 10], [2, 20]]},
        {"k": ["a", None], "x": [0.5, None], "v": [[3, 30], [1, 10]]},
    ]
    expected = [
        {"k": "a", "x": 2.5, "v": [2, 20]},
        {"k": "b", "x": 4, "v": [2, 20]},
        {"k": None, "x": 1, "v": [1, 10]},
    ]
    check(tables, Aggregate("k", x=Sum("x"), v=Mean("v")), expected)


def test_each_window_has_its_own_groups():
    windowed = (
        beam.Map(lambda table: beam.window.TimestampedValue(table, table["time"][0]))
        | beam.WindowInto(beam.window.FixedWindows(10))
        | Aggregate([], n=Count(), time=Sum("time"))
    )
    tables = [{"time": [1, 2]}, {"time": [15]}, {"time": [3]}]
    check(tables, windowed, [{"n": 3, "time": 6}, {"n": 1, "time": 15}])


def test_mistakes_show_when_the_pipeline_is_built():
    with pytest.raises(TypeError, match="n must be a statistic"):
        Aggregate("k", n=Count)
