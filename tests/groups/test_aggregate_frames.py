"""tfco.aggregate: tables in, whole columns out."""

import datetime
import io

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from support import stopped_by_ctrl_c

import tf_custom_ops as tfco
from tf_custom_ops.data import (
    Correlation,
    Count,
    CountDistinct,
    List,
    Max,
    Mean,
    Min,
    Quantiles,
    Sum,
    Variance,
)

FRAMES = pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
INVALID = tf.errors.InvalidArgumentError


def lists(table):
    """A dict or a frame as a dict of Python lists."""
    columns = table if isinstance(table, dict) else nw.from_native(table).to_dict(as_series=False)
    return {name: [np.asarray(row).tolist() for row in rows] for name, rows in columns.items()}


def assert_same(found, expected):
    np.testing.assert_equal(lists(found), expected)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas])
def test_results_join_back_onto_the_flights(flights, convert):
    table = convert(flights)
    groups = tfco.aggregate(table, by="carrier", delay=Mean("dep_delay"))
    assert type(groups) is type(table)
    joined = nw.from_native(table).select("carrier").join(nw.from_native(groups), on="carrier")
    expected = flights.groupby("carrier").dep_delay.transform("mean")
    np.testing.assert_array_equal(np.sort(joined["delay"].to_numpy()), np.sort(expected))


@pytest.mark.parametrize("by", [["tailnum"], ["dep_time", "origin"]])
def test_flights_with_missing_keys_agree_with_pandas(flights, by):
    ours = tfco.aggregate(
        flights,
        by,
        size=Count(),
        known=Count("tailnum"),
        planes=CountDistinct("tailnum"),
        delays=CountDistinct("arr_delay"),
        variance=Variance("arr_delay"),
        miles=Sum("distance"),
    )
    expected = flights.groupby(by, dropna=False, as_index=False).agg(
        size=("month", "size"),
        known=("tailnum", "count"),
        planes=("tailnum", "nunique"),
        delays=("arr_delay", "nunique"),
        variance=("arr_delay", "var"),
        miles=("distance", "sum"),
    )
    pd.testing.assert_frame_equal(ours, expected, rtol=1e-11)


def test_recent_destinations_agree_with_pandas(flights):
    ours = tfco.aggregate(flights, "carrier", recent=List("dest", order_by="time_hour", last=5))
    recent = flights.sort_values("time_hour", kind="stable").groupby("carrier").tail(5)
    assert list(map(list, ours.recent)) == recent.groupby("carrier").dest.agg(list).tolist()


@pytest.mark.parametrize(
    "keys",
    [
        pd.array([2**62 + 1, None, 2**62, 2**62 + 1], "Int64"),
        pd.array([True, None, False, True], "boolean"),
        np.float32([5, np.nan, 3, 5]),
        pd.Categorical(["b", None, "a", "b"]),
        pd.cut([5, np.nan, 1, 6], [0, 2, 9]),
        pd.to_datetime(["2013-02-01", None, "2013-01-01", "2013-02-01"]).tz_localize("Asia/Tokyo"),
        [datetime.date(2013, 2, 1), None, datetime.date(2013, 1, 1), datetime.date(2013, 2, 1)],
        [b"\xff", None, b"a", b"\xff"],
    ],
    ids=["Int64", "boolean", "float", "category", "intervals", "times", "dates", "bytes"],
)
def test_a_frame_gets_its_keys_back_as_they_were(keys):
    frame = pd.DataFrame({"k": keys, "x": [1, 2, 4, 8]}, index=list("wxyz"))
    expected = frame.iloc[[2, 0, 1]].reset_index(drop=True).assign(x=[4, 9, 2])
    pd.testing.assert_frame_equal(tfco.aggregate(frame, "k", x=Sum("x")), expected)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["b", "a"]), pl.String, pl.Binary])
def test_polars_keys_keep_their_dtype(dtype):
    frame = pl.DataFrame({"k": pl.Series(["b", None, "a", "b"]).cast(dtype)})
    expected = frame[[2, 0, 1]].with_columns(n=pl.Series([1, 2, 1]))
    groups = tfco.aggregate(frame, "k", n=Count())
    assert groups.schema == expected.schema and groups.equals(expected)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["é", "a"], ["a", "é"]),
        (np.array(["é", "a"]), ["a", "é"]),
        (tf.constant(["é", "a"]), ["a", "é"]),
        ([b"b", b"a"], [b"a", b"b"]),
        (np.array([b"b", b"a"]), [b"a", b"b"]),
        (pd.Categorical([datetime.date(2013, 1, 1)]), [datetime.datetime(2013, 1, 1)]),
        ([None, ""], ["", None]),
        ([None, 0], [0, np.nan]),
        ([None, 2**60], [2**60, None]),
        (np.array(["NaT", "2013-01-01"], "M8[D]"), [datetime.datetime(2013, 1, 1), None]),
    ],
)
def test_a_dict_gets_text_as_it_gave_it(keys, expected):
    assert_same(tfco.aggregate({"k": keys}, "k"), {"k": expected})


@FRAMES
def test_vectors_and_lists_in_frames(kind):
    frame = kind(
        {
            "k": [1, 1, 2],
            "pair": [[1, 10], [3, 30], [5, 50]],
            "tags": [["a", "b"], ["a", None, "c"], None],
            "item": ["c", "a", None],
            "x": [0.5, None, 2],
        }
    )
    results = {
        "pair": Mean("pair"),
        "ends": Quantiles("x", [0, 1]),
        "tags": CountDistinct("tags"),
        "items": List("item"),
        "xs": List("x"),
    }
    assert lists(tfco.aggregate(frame, "k", **results)) == {
        "k": [1, 2],
        "pair": [[2, 20], [5, 50]],
        "ends": [[0.5, 0.5], [2, 2]],
        "tags": [3, 0],
        "items": [["c", "a"], []],
        "xs": [[0.5], [2]],
    }


@FRAMES
def test_no_keys_and_no_rows(kind):
    frame = nw.from_native(kind({"k": ["a", "b"], "x": [1.0, 2.0]}))

    def run(rows, by, **results):
        return lists(tfco.aggregate(rows.to_native(), by, **results))

    assert run(frame, [], n=Count()) == {"n": [2]}
    assert run(frame[:0], [], n=Count(), x=Sum("x")) == {"n": [0], "x": [0]}
    assert run(frame[:0], "k", x=List("k"), q=Quantiles("x", [0, 1])) == {"k": [], "x": [], "q": []}


COLUMNS = {"k": ["b", "a", "b"], "x": [1, 2, 3], "v": [[1.0, 2], [3, 4], [5, 6]], "w": [1, 1, 3]}
ROWS = tf.data.Dataset.from_tensor_slices(COLUMNS)


@pytest.mark.parametrize(
    "table",
    [
        lambda: COLUMNS,
        lambda: ROWS.batch(2),
        lambda: ROWS.batch(2).map(lambda rows: (rows, rows["w"])),
        lambda: ROWS.padded_batch(2, {"k": [], "x": [], "v": [None], "w": []}),
        lambda: ROWS,
        lambda: pd.DataFrame(COLUMNS).to_dict("records"),
        lambda: iter(ROWS.batch(2)),
        lambda: iter([pd.DataFrame(COLUMNS)[:1], pd.DataFrame(COLUMNS)[1:]]),
    ],
    ids=["dict", "dataset", "labels", "unknown width", "rows", "records", "tensors", "frames"],
)
def test_every_kind_of_table(table, capsys):
    found = tfco.aggregate(table(), "k", verbose=True, x=List("x"), v=Max("v"), n=Count())
    assert_same(found, {"k": ["a", "b"], "x": [[2], [1, 3]], "v": [[3, 4], [5, 6]], "n": [1, 2]})
    assert "step" in capsys.readouterr().out


def test_the_weights_of_a_triple_go_to_every_statistic_without_its_own():
    triples = ROWS.batch(2).map(lambda rows: (rows, rows["x"], rows["w"]))
    found = tfco.aggregate(triples, "k", mean=Mean("x"), own=Count(weights="x"), top=Max("x"))
    assert_same(found, {"k": ["a", "b"], "mean": [2, 2.5], "own": [2, 4], "top": [2, 3]})


def test_every_statistic_skips_the_rows_that_a_triple_gives_no_weight():
    table = {"x": [1, 9], "v": [[1, 2], [9, 0]], "r": [[1], [7, 9]], "t": ["a", "b"], "w": [0, 5]}
    results = {
        "x": Max("x"),
        "v": Min("v"),
        "r": List("r"),
        "t": CountDistinct("t"),
        "own": Mean("x", weights="w"),
    }
    found = tfco.aggregate((table, None, [2, 0]), [], **results)
    assert_same(found, {"x": [1], "v": [[1, 2]], "r": [[1]], "t": [1], "own": [9]})


def test_rows_of_any_length_in_a_dataset_that_has_no_batches():
    rows = tf.data.Dataset.range(1, 4).map(lambda n: {"k": n % 2, "x": tf.range(n)})
    assert_same(tfco.aggregate(rows, "k", x=Sum("x")), {"k": [0, 1], "x": [1, 3]})


def test_vectors_that_may_be_rows_or_batches_are_refused():
    with pytest.raises(ValueError, match=r"table\['v'\] have the shape \(2,\)"):
        tfco.aggregate(ROWS, [], v=Mean("v"))


@FRAMES
def test_lists_that_happen_to_have_one_length(kind):
    first, later = kind({"x": [[1], [2, 3]]}), kind({"x": [[4, 4], None]})
    assert_same(tfco.aggregate([first, later], [], x=Sum("x")), {"x": [14]})
    assert_same(tfco.aggregate([later], [], x=List("x")), {"x": [[4, 4]]})


def test_text_whose_first_chunk_is_all_nulls():
    chunks = pd.read_csv(io.StringIO("k,t\n1,\n1,a\n1,b"), chunksize=1)
    assert_same(tfco.aggregate(chunks, [], t=List("t")), {"t": [["a", "b"]]})


def test_a_categorical_of_numbers_orders_by_value():
    table = {"x": ["late", "early"], "time": pd.Categorical([10, 2])}
    assert_same(tfco.aggregate(table, [], x=List("x", order_by="time")), {"x": [["early", "late"]]})


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_an_ordered_categorical_orders_by_its_categories(kind):
    levels = ["low", "mid", "high"]
    level = pd.Categorical(["high", None, "low", "mid"], levels, ordered=True)
    table = pd.DataFrame({"x": [3, 4, 1, 2], "level": level})
    if kind == "polars":
        table = pl.from_pandas(table).cast({"level": pl.Enum(levels)})
    elif kind == "arrow":
        table = pa.Table.from_pandas(table)
    found = tfco.aggregate(
        table, [], x=List("x", order_by="level"), top=List("level", order_by="level", last=2)
    )
    assert lists(found) == {"x": [[1, 2, 3, 4]], "top": [["mid", "high"]]}


@pytest.mark.parametrize("kind", [dict, pl.DataFrame, pa.table])
def test_integers_with_nulls_stay_exact(kind):
    table = kind({"k": [1, 1, 1, 2, 2], "x": [2**53 - 1, 2, None, 2**60 + 1, None]})
    results = {"sum": Sum("x"), "max": Max("x"), "median": Quantiles("x", 0.5), "all": List("x")}
    results |= {"n": Count("x"), "mean": Mean("x")}
    assert lists(tfco.aggregate(table, "k", **results)) == {
        "k": [1, 2],
        "sum": [2**53 + 1, 2**60 + 1],
        "max": [2**53 - 1, 2**60 + 1],
        "median": [2, 2**60 + 1],
        "all": [[2**53 - 1, 2], [2**60 + 1]],
        "n": [2, 1],
        "mean": [2.0**52, 2.0**60],
    }


@pytest.mark.parametrize("step", [1, -1])
def test_a_batch_of_nulls_leaves_a_sum_of_integers_exact(step):
    batches = [{"x": [2**53 - 1, 2]}, {"x": [None]}][::step]
    assert tfco.aggregate(iter(batches), [], x=Sum("x"))["x"].tolist() == [2**53 + 1]


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_group_without_integers_has_missing_results(kind):
    table = kind({"k": [1, 1, 2], "x": [[5, 3], [7], []], "b": [[True], [], []]})
    results = {"min": Min("x"), "max": Max("b"), "ends": Quantiles("x", [0, 1]), "sum": Sum("x")}
    null = None if kind in (pl.DataFrame, pa.table) else np.nan
    expected = {"min": [3, null], "max": [True, None], "ends": [[3, 7], [null] * 2], "sum": [15, 0]}
    assert_same(tfco.aggregate(table, "k", **results), {"k": [1, 2], **expected})


def test_chunks_whose_rows_share_long_strings():
    words = ["a" * 100_000, "b" * 100_000]
    chunk = pl.DataFrame({"k": words})[np.arange(10_000) % 2]
    found = tfco.aggregate(pl.concat([chunk, chunk], rechunk=False), "k", n=Count())
    assert found.rows() == [(word, 10_000) for word in words]


def test_each_element_of_a_vector_may_be_missing():
    table = pa.table({"v": pa.array([[1, None], [0, None]], pa.list_(pa.int8(), 2))})
    assert tfco.aggregate(table, [], v=Min("v")).to_pydict() == {"v": [[0, None]]}


def test_pipelines_that_ask_for_autotuning_run():
    tuned = {"num_parallel_calls": tf.data.AUTOTUNE}
    rows = (
        tf.data.Dataset.range(3).interleave(lambda _: ROWS, **tuned).map(lambda row: row, **tuned)
    )
    assert_same(
        tfco.aggregate(rows.batch(2).prefetch(tf.data.AUTOTUNE), [], x=Sum("x")), {"x": [18]}
    )


def test_rewrites_that_were_asked_for_still_work():
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = True
    found = tfco.aggregate(ROWS.batch(2).with_options(options), [], x=Sum("x"))
    assert_same(found, {"x": [6]})


@pytest.mark.parametrize("wrap", [lambda table: table, tf.data.Dataset.from_tensors])
def test_ragged_and_sparse_columns(wrap):
    table = {
        "k": [1, 2, 1],
        "words": tf.ragged.constant([["a", "b"], [], ["a"]]),
        "sparse": tf.SparseTensor([[2, 0], [0, 1]], [5.0, 1.0], [3, 2]),
    }
    results = {"words": List("words"), "kinds": CountDistinct("words"), "mean": Mean("sparse")}
    expected = {"k": [1, 2], "words": [["a", "b", "a"], []], "kinds": [2, 0], "mean": [3, np.nan]}
    assert_same(tfco.aggregate(wrap(table), "k", **results), expected)
    nothing = tf.data.Dataset.from_tensors(table).take(0)
    assert_same(tfco.aggregate(nothing, "k", **results), {name: [] for name in expected})


def test_chunks_whose_dtypes_change_give_what_the_whole_file_does():
    lines = ["k,x", *[",7"] * 3, *(f"a,{i}" for i in range(9000)), "b,", ",", ",", "a,0.5"]
    text = "\n".join(lines)
    results = {
        "sum": Sum("x"),
        "min": Min("x"),
        "median": Quantiles("x", 0.5),
        "distinct": CountDistinct("x"),
        "last": List("x", order_by="x", last=2),
    }
    expected = lists(tfco.aggregate(dict(pd.read_csv(io.StringIO(text))), "k", **results))
    chunks = pd.read_csv(io.StringIO(text), iterator=True)
    tables = (chunks.get_chunk(size) for size in (3, 9000, 1, 2, 1))
    assert_same(tfco.aggregate(tables, "k", **results), expected)


@pytest.mark.parametrize("later", [np.float64, np.int32])
@pytest.mark.parametrize("size", [3, 20_000])
def test_float32_chunks_may_be_followed_by_wider_ones(size, later):
    chunks = [np.arange(size, dtype=np.float32) / 8, np.array([7, -2, 2**24 + 1], later)]
    results = {
        "sum": Sum("x"),
        "max": Max("x"),
        "quantiles": Quantiles("x", [0, 0.5, 1], epsilon=0.01),
        "distinct": CountDistinct("x"),
        "last": List("x", order_by="x", last=2),
    }
    expected = lists(tfco.aggregate({"x": np.concatenate(chunks)}, [], **results))
    assert_same(tfco.aggregate(({"x": x} for x in chunks), [], **results), expected)


def test_an_order_of_missing_strings_may_be_followed_by_numbers():
    first = pd.DataFrame({"x": [1, 2], "order": pd.array([None, None], "string")})
    second = pd.DataFrame({"x": [3, 4], "order": [2.0, 1.0]})
    found = tfco.aggregate(iter([first, second]), [], x=List("x", order_by="order"))
    assert list(found["x"][0]) == [4, 3, 1, 2]


@pytest.mark.parametrize(
    ("tables", "error", "words"),
    [
        ([{"k": [1], "x": [2**60]}, {"k": [1], "x": [0.5]}], TypeError, "would round 1152"),
        ([{"k": [1], "x": [1]}, {"k": ["a"], "x": [1]}], TypeError, "'k' holds int64 in one batch"),
        ([{"k": [1], "x": [[1, 2]]}, {"k": [1], "x": [[1]]}], ValueError, r"shape \[2\] in one"),
        ([{"k": [1], "y": [1]}], ValueError, "total needs the column 'x'"),
        ([{"k": [0.5], "x": [1]}], TypeError, "whole numbers"),
        ([{"k": np.array([2**60], "M8[ns]"), "x": [1]}], TypeError, "whole microseconds"),
        ([{"k": [1], "x": ["a"]}], TypeError, "'x'"),
        ([{"k": [None], "x": [2**62]}] * 2, INVALID, "group k=missing.*overflows"),
    ],
)
def test_bad_tables_are_named(tables, error, words):
    with pytest.raises(error, match=words):
        tfco.aggregate(iter(tables), "k", total=Sum("x"))


def test_countless_empty_rows_are_refused_at_once():
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"'x' has {2**50} empty rows"):
        tfco.aggregate({"x": np.empty((2**50, 0))}, [], total=Sum("x"))


def test_a_bad_weight_is_named_by_its_row_in_the_table():
    weights = np.where(np.arange(300_000) == 299_999, -1.0, 1.0)
    dataset = tf.data.Dataset.from_tensor_slices({"w": weights.reshape(3, -1)})
    for table in ({"w": weights}, dataset):
        with pytest.raises(INVALID, match="row 299999 has -1"):
            tfco.aggregate(table, [], n=Count(weights="w"))


def test_endless_datasets_and_graphs_are_refused():
    with pytest.raises(ValueError, match="endless"):
        tfco.aggregate(ROWS.batch(2).repeat(), "k")
    with pytest.raises(RuntimeError, match="only eagerly"):
        tf.function(lambda: tfco.aggregate(COLUMNS, "k"))()


def test_ctrl_c_stops_a_pass():
    rows = ROWS.batch(3).cache().repeat(2**50)
    with stopped_by_ctrl_c():
        tfco.aggregate(rows, "k", n=Count())


def test_a_result_may_be_called_table():
    assert_same(tfco.aggregate(COLUMNS, [], table=Count()), {"table": [3]})


@pytest.mark.parametrize("by", [["carrier"], ["origin", "tailnum"]])
def test_correlations_and_interpolated_quantiles_agree_with_pandas(flights, by):
    sample = flights[:20_000]
    quartiles = Quantiles("arr_delay", [0.25, 0.5], interpolate=True)
    ours = tfco.aggregate(sample, by, r=Correlation("dep_delay", "arr_delay"), q=quartiles)
    groups = sample.groupby(by, dropna=False)
    expected = groups[["dep_delay", "arr_delay"]].corr()["dep_delay"][1::2]
    np.testing.assert_allclose(ours["r"], expected, atol=1e-12)
    expected = groups["arr_delay"].quantile([0.25, 0.5]).to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(np.stack(ours["q"]), expected, atol=1e-12)
