"""Aggregate in this process."""

import collections
import pickle

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
from apache_beam.testing.util import assert_that, equal_to
from fixtures.make_group_fixtures import STATISTICS, TABLE, sent_by_a_worker
from support import FIXTURES

import tf_custom_ops as tfco
from tf_custom_ops.beam import Aggregate, _aggregate
from tf_custom_ops.data import Count, List, Mean, Min, Sum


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


def merged(numbered_parts, statistics, by="k"):
    """What the workers after the shuffle give."""
    shuffled = collections.defaultdict(list)
    for index, part in numbered_parts:
        shuffled[index].append(part)
    plan = Aggregate(by, **statistics)._plan
    groups = [group for parts in shuffled.values() for group in _aggregate._merge(parts, plan)]
    return sorted(groups, key=lambda group: repr(group.get("k")))


def test_stored_parts_merge_alone_and_with_new_ones():
    parts, statistics, expected = (
        pickle.loads((FIXTURES / "groups" / "0.2.0" / f"{name}.pickle").read_bytes())
        for name in ("parts", "statistics", "groups_of_parts")
    )
    expected.sort(key=lambda group: repr(group["k"]))
    np.testing.assert_equal(merged(parts, statistics), expected)
    new = sent_by_a_worker(TABLE, STATISTICS)
    np.testing.assert_equal(merged(parts + new, STATISTICS), merged(new + new, STATISTICS))


def on_workers(tables, by="k", **statistics):
    sent = [part for table in tables for part in sent_by_a_worker(table, statistics, by)]
    return merged(pickle.loads(pickle.dumps(sent)), statistics, by)


@pytest.mark.parametrize(
    "tables",
    [
        [{"k": [1, 2], "x": [1, 1]}, {"k": ["1", "x"], "x": [1, 1]}],
        [{"k": np.uint64([1, 2]), "x": [1, 1]}, {"k": [1, 3], "x": [1, 1]}],
        [{"k": [1], "x": [2**60 + 1]}, {"k": [2], "x": [0.5]}],
    ],
    ids=["text", "uint64", "values"],
)
def test_types_that_one_machine_refuses_are_refused_on_two(tables):
    with pytest.raises(TypeError, match="in one batch and") as alone:
        tfco.aggregate(iter(tables), "k", x=Sum("x"))
    with pytest.raises(TypeError) as apart:
        on_workers(tables, x=Sum("x"))
    assert str(apart.value) == str(alone.value)


def test_workers_keep_extreme_and_missing_values():
    tables = [
        {"k": np.int8([1, 1, 2]), "x": [1e308] * 3, "n": [2**53 - 1, None, None]},
        {"k": [1, 1], "x": [1e308] * 2, "n": [2, None]},
        {"k": [1], "x": [None], "n": [None]},
    ]
    assert on_workers(tables, mean=Mean("x"), sum=Sum("n"), min=Min("n")) == [
        {"k": 1, "mean": 1e308, "sum": 2**53 + 1, "min": 2},
        {"k": 2, "mean": 1e308, "sum": 0, "min": None},
    ]


def test_workers_must_agree_on_the_order_of_categories():
    def table(level, levels):
        return {"k": [1], "x": [level], "by": pd.Categorical([level], levels, True)}

    levels, ordered = ["low", "mid", "high"], List("x", order_by="by")
    tables = [table("high", levels), table("mid", levels[:2]), table("low", levels)]
    empty = {"k": [], "x": [], "by": []}
    check([*tables, empty], Aggregate("k", x=ordered), [{"k": 1, "x": levels}])
    with pytest.raises(ValueError, match="'by' is ordered, but its tables differ"):
        on_workers([*tables, table("high", levels[2:])], x=ordered)


def test_a_table_without_rows_decides_no_type():
    empty, full = {"k": [], "v": []}, {"k": ["a", "a"], "v": [[1, 20], [3, 40]]}
    assert on_workers([empty, full, empty], v=Mean("v")) == [{"k": "a", "v": [2, 30]}]
    assert on_workers([empty, full], [], v=Mean("v")) == [{"v": [2, 30]}]
    assert on_workers([empty, empty], [], n=Count("v")) == [{"n": 0}]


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


def timestamped(table):
    return beam.window.TimestampedValue(table, table["time"][0])


def test_sessions_are_refused_for_keys():
    sessions = beam.Map(timestamped) | beam.WindowInto(beam.window.Sessions(10))
    tables = [{"user": [0], "time": [time]} for time in (0, 8, 30)]
    check(tables, sessions | Aggregate([], n=Count()), [{"n": 2}, {"n": 1}])
    with pytest.raises(ValueError, match="cannot merge windows for each key, as Sessions"):
        check(tables, sessions | Aggregate("user", n=Count()), [])


@pytest.mark.parametrize(("combiner", "both"), [("LATEST", 6), ("EARLIEST", 1)])
def test_each_group_has_the_time_of_its_own_tables(combiner, both):
    pick = getattr(beam.window.TimestampCombiner, f"OUTPUT_AT_{combiner}")
    transform = (
        beam.Map(timestamped)
        | beam.WindowInto(beam.window.FixedWindows(10), timestamp_combiner=pick)
        | Aggregate("k", n=Count())
        | beam.Map(lambda group, time=beam.DoFn.TimestampParam: (*group.values(), float(time)))
    )
    tables = [{"k": range(2000), "time": [1] * 2000}, {"k": [0, -1], "time": [6, 6]}]
    check(tables, transform, [(-1, 1, 6), (0, 2, both), *((k, 1, 1) for k in range(1, 2000))])
