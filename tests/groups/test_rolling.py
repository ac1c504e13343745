"""`tfco.rolling`, against a loop over all pairs of rows, DuckDB and Polars."""

from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from support.rolling import STATISTICS, assert_results, by_all_pairs, random_case, random_rows

import tf_custom_ops as tfco
from tf_custom_ops.data import Count, List, Max, Mean, Min, Quantiles, Sum, Variance

HOUR = timedelta(hours=1)
ROWS = {"rows": Count()}


def counts(times, window, at=None, **options):
    at = None if at is None else {"t": at}
    return tfco.rolling({"t": times}, [], "t", window, ROWS, at=at, **options)["rows"].tolist()


@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_a_loop_over_all_pairs(seed):
    random = np.random.default_rng(seed)
    times, window, lag, by = random_case(random)
    events = random_rows(random, random.choice([0, 1, 30, 70, 70]), times)
    at = random_rows(random, 25, times) if seed % 3 == 0 else None
    at_time = "tu"[seed % 2]
    table = events if seed % 4 < 2 else [pa.table(events)[:20], pa.table(events)[20:]]
    found = tfco.rolling(table, by, "t", window, STATISTICS, at=at, at_time=at_time, lag=lag)
    assert_results(found, by_all_pairs(events, by, window, lag, at or events, at_time))


@pytest.fixture(scope="module")
def planes(flights):
    rows = flights[::3].dropna(subset="tailnum")
    scheduled = pd.to_datetime(rows.time_hour).dt.tz_localize(None).dt.as_unit("us")
    return rows[["tailnum", "arr_delay"]].assign(t=scheduled)


RECENT = {"mean": Mean("arr_delay"), "max": Max("arr_delay"), "var": Variance("arr_delay"), **ROWS}


def test_agrees_with_duckdb(planes):
    numbered = planes.reset_index()  # noqa: F841
    expected = duckdb.sql(
        """select mean(arr_delay) over w as mean, max(arr_delay) over w as max,
                  var_samp(arr_delay) over w as var, count(*) over w as rows
           from numbered window w as (partition by tailnum order by t range between
             interval 241 hours preceding and to_microseconds(3600000001) preceding)
           order by index"""
    ).df()
    found = tfco.rolling(planes, "tailnum", "t", 240 * HOUR, RECENT, lag=HOUR)
    pd.testing.assert_frame_equal(found, expected.set_index(planes.index), rtol=1e-12)


def test_agrees_with_polars(planes):
    frame, delay = pl.from_pandas(planes).sort("tailnum", "t"), pl.col("arr_delay")
    windows = frame.rolling("t", period="10d", closed="left", group_by="tailnum")
    expected = windows.agg(mean=delay.mean(), max=delay.max(), var=delay.var(), rows=pl.len())
    found = tfco.rolling(frame, "tailnum", "t", 240 * HOUR, RECENT)
    assert isinstance(found, pl.DataFrame)
    expected = expected.sort("tailnum", "t").select(found.columns)
    np.testing.assert_allclose(found.to_numpy(), expected.to_numpy(), atol=1e-6, rtol=1e-9)


def test_a_row_learns_nothing_of_its_own_label():
    random = np.random.default_rng(0)
    rows = {"k": random.integers(2000, size=40_000), "t": random.integers(10, size=40_000)}
    rows["y"] = random.integers(2, size=40_000)

    def correlation(at):
        mean = tfco.rolling(rows, "k", "t", 3, {"y": Mean("y")}, at=at)["y"]
        return np.corrcoef(np.nan_to_num(mean, nan=0.5), rows["y"])[0, 1]

    assert abs(correlation(rows)) < 0.015
    assert correlation(rows | {"t": rows["t"] + 1}) > 0.3  # A step later, it would.


@pytest.mark.parametrize("huge", [1e18, 1e308, np.inf])
def test_a_value_that_has_left_leaves_no_trace(huge):
    rows = {"t": range(7), "x": [huge, 1, 2, 0.1, 0.1, 0.1, 0.1]}
    found = tfco.rolling(rows, [], "t", 2, {"mean": Mean("x"), "variance": Variance("x")})
    assert found["mean"][3] == 1.5
    assert found["variance"][5:].tolist() == [0, 0]


def test_times_are_compared_exactly_across_units_and_zones():
    noon = np.datetime64("2024-01-01T12:00:00", "ns")
    events = noon + np.array([-(10**9) - 1, -(10**9), -1, 0])
    assert counts(events, timedelta(seconds=1), at=np.array([noon], "M8[s]")) == [2]
    assert counts(events, pd.Timedelta(1, "ns")) == [0, 1, 0, 1]
    assert counts(events, None, lag=np.timedelta64(999, "ps")) == [0, 1, 2, 3]
    in_tokyo = pd.Series([noon]).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    assert counts(events, HOUR, at=in_tokyo) == [3]
    # Neither the year 9999 nor this window fits int64 in nanoseconds.
    assert counts(events, timedelta.max, at=[date(1, 1, 1), date(9999, 1, 1)]) == [0, 4]
    days = np.array(["2024-01-01", "2024-01-02", "NaT", "2024-01-03"], "M8[D]")
    assert counts(days, 36 * HOUR, lag=12 * HOUR) == [0, 1, 0, 2]
    assert counts(days.astype("M8[M]"), HOUR, at=[datetime(2024, 1, 1, 1)]) == [3]
    batches = [{"t": days}, {"t": events}]
    assert tfco.rolling(batches, [], "t", 12 * HOUR, ROWS)["rows"].tolist()[3:] == [0, 1, 2, 3, 4]


def test_numbers_are_compared_exactly_across_dtypes():
    assert counts([2**53 + 1, 2**53 + 2], 1, at=[2.0**53 + 2]) == [1]
    assert counts([2.0**53], 1, at=[2**53, 2**53 + 1, 2**53 + 2]) == [0, 1, 0]
    assert counts(np.array([2**63 - 1, 2**63, 2**64 - 1], np.uint64), 2**63 - 1) == [0, 1, 1]
    assert counts([-np.inf, 0, np.inf], None) == [0, 1, 2]


@pytest.mark.parametrize(
    "keys",
    [np.array([1, 2], np.uint64), np.array([1, 2], np.int8), [1.0, 2.0], pd.Categorical([1, 2])],
)
def test_keys_match_by_value(keys):
    events, at = {"k": keys, "t": [0, 0]}, {"k": [2, -1, None], "t": [1, 1, 1]}
    assert tfco.rolling(events, "k", "t", 5, ROWS, at=at)["rows"].tolist() == [1, 0, 0]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_results_are_what_aggregate_gives_for_the_same_rows(kind):
    day = datetime(2024, 1, 1)
    events = {"k": ["a", "a", "a"], "t": [1, 2, 3], "n": [4, 5, 6], "s": ["x", None, "z"]}
    events |= {"x": np.float32([1, 2, 3]), "day": [day] * 3}
    statistics = {"sum": Sum("n"), "min": Min("x"), "max": Max("n"), "count": Count("s")}
    statistics |= {"words": List("s", last=2), "days": List("day", last=1)}
    found = tfco.rolling(kind(events), "k", "t", 9, statistics, at=kind({"k": ["a"], "t": [4]}))
    expected = tfco.aggregate(kind(events), [], **statistics)
    assert type(found) is type(expected)
    assert pa.table(found).equals(pa.table(expected))
    first = pa.table(tfco.rolling(kind(events), "k", "t", 9, statistics)).to_pylist()[0]
    assert (first["sum"], first["max"], first["words"]) == (0, None, [])


def test_a_generator_may_refill_its_arrays():
    def batches(times=np.zeros(2, int)):  # noqa: B008
        for start in range(0, 8, 2):
            times[:] = start, start + 1
            yield {"t": times}

    assert tfco.rolling(batches(), [], "t", 2, ROWS)["rows"].tolist() == [0, 1, 2, 2, 2, 2, 2, 2]


def test_tensors_have_microseconds_and_empty_strings_for_missing_ones():
    rows = {"k": ["a", "", "a", ""], "t": np.array([0, 0, 3600, 3600]) * 10**6}
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(3)
    assert tfco.rolling(dataset, "k", "t", HOUR, ROWS)["rows"].tolist() == [0, 0, 1, 0]
    assert tfco.rolling(rows, "k", "t", None, ROWS)["rows"].tolist() == [0, 0, 1, 1]


BAD = tf.errors.InvalidArgumentError


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"window": HOUR}, TypeError, r"events\['t'\] holds numbers, but window"),
        ({"time": "day"}, TypeError, r"events\['day'\] holds times"),
        ({"lag": HOUR}, TypeError, "both be durations or both numbers"),
        ({"window": None, "at_time": "day"}, TypeError, "holds numbers but .* holds dates"),
        ({"window": -1}, ValueError, "window must be finite and at least 0, got -1"),
        ({"lag": np.nan}, ValueError, "lag must be finite"),
        ({"window": "12h"}, TypeError, "window must be a timedelta or a number"),
        ({"window": np.timedelta64(1, "M")}, TypeError, "no fixed length"),
        ({"time": "k"}, TypeError, r"events\['k'\] must be floats, times"),
        ({"at_time": "when"}, ValueError, "at_time needs the column 'when'"),
        ({"at": {"k": [1], "t": [1]}}, TypeError, "'k' is string in events, but int64 in at"),
        ({"at": {"k": ["a"], "t": [1, 2]}}, ValueError, "equal lengths"),
        ({"statistics": {}}, ValueError, "at least one"),
        ({"statistics": {"q": Quantiles("w", 0.5)}}, TypeError, "q is a Quantiles"),
        ({"statistics": {"q": List("w")}}, ValueError, "needs last="),
        ({"statistics": {"q": Sum("pairs")}}, ValueError, "one value in each row"),
        ({"statistics": {"q": Count(weights="w")}}, BAD, "column 'w'.* row 1 has -1"),
        ({"statistics": {"q": Sum("big")}}, BAD, "'big' in the window of row 2.*overflows"),
    ],
)
def test_bad_input_is_named(change, error, message):
    events = {"k": ["a"] * 3, "t": [1, 2, 3], "day": [date(2024, 1, 1)] * 3, "w": [1, -1, 1]}
    events |= {"big": [2**62] * 3, "pairs": np.ones((3, 2))}
    with pytest.raises(error, match=message):
        tfco.rolling(events, **{"by": "k", "time": "t", "window": 5, "statistics": ROWS} | change)
