"""aggregate against pandas and NumPy."""

import functools
import math
import runpy
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import ROOT
from support.groups import elements, steps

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
    aggregate,
)

NAN, INF = math.nan, math.inf
INVALID = tf.errors.InvalidArgumentError


def batches(columns, size=1 << 14):
    columns = {name: tf.constant(column) for name, column in columns.items()}
    rows = len(next(iter(columns.values())))
    return tf.data.Dataset.range(0, rows, size).map(
        lambda start: {name: column[start : start + size] for name, column in columns.items()}
    )


def table(dataset, by, **results):
    groups = dataset.apply(aggregate(by, **results)).batch(1 << 20).get_single_element()
    return {name: column.numpy() for name, column in groups.items()}


def one_group(statistic, x, w=None):
    columns = {"k": np.zeros(len(x), np.int32), "x": x, "w": np.ones(len(x)) if w is None else w}
    return table(tf.data.Dataset.from_tensors(columns), "k", result=statistic)["result"][0]


@pytest.fixture(scope="module")
def frame(flights):
    used = flights[["carrier", "tailnum", "origin", "month", "flight", "distance", "dep_delay"]]
    return used.assign(tailnum=flights.tailnum.fillna(""), late=flights.arr_delay > 0)


@pytest.fixture(scope="module")
def flight_batches(frame):
    return batches({name: frame[name].to_numpy() for name in frame})


@pytest.mark.parametrize(
    "by", [["carrier"], ["tailnum"], ["carrier", "month"], ["late", "flight", "origin", "month"]]
)
def test_flights_agree_with_pandas(frame, flight_batches, by):
    ours = table(
        flight_batches,
        by,
        size=Count(),
        count=Count("dep_delay"),
        sum=Sum("dep_delay"),
        mean=Mean("dep_delay"),
        var=Variance("dep_delay"),
        min=Min("dep_delay"),
        max=Max("dep_delay"),
        miles=Sum("distance"),
        longest=Max("distance"),
    )
    names = ["size", "count", "sum", "mean", "var", "min", "max"]
    expected = frame.groupby(by).agg(
        **{name: ("dep_delay", name) for name in names},
        miles=("distance", "sum"),
        longest=("distance", "max"),
    )
    for name, column in expected.reset_index().items():
        if ours[name].dtype == object:
            assert [text.decode() for text in ours[name]] == column.tolist()
        else:
            assert ours[name].dtype == column.dtype
            np.testing.assert_allclose(ours[name], column, rtol=1e-11 if name == "var" else 0)


def test_weighted_flights_agree_with_numpy(frame, flight_batches):
    ours = table(
        flight_batches,
        "carrier",
        count=Count("dep_delay", weights="distance"),
        sum=Sum("dep_delay", weights="distance"),
        mean=Mean("dep_delay", weights="distance"),
        var=Variance("dep_delay", weights="distance"),
    )
    for i, (_, group) in enumerate(frame.dropna().groupby("carrier")):
        x, w = group.dep_delay, group.distance
        expected = [w.sum(), (x * w).sum(), np.average(x, weights=w), np.cov(x, fweights=w)]
        results = [ours[name][i] for name in ("count", "sum", "mean", "var")]
        np.testing.assert_allclose(results, expected, rtol=1e-11)


def test_weighted_quartiles_per_carrier(flight_batches):
    quartiles = Quantiles("dep_delay", [0.25, 0.5, 0.75], weights="distance", epsilon=0.001)
    ours = table(flight_batches, "carrier", quartiles=quartiles)
    by_carrier = dict(zip(ours["carrier"], ours["quartiles"].tolist(), strict=True))
    assert by_carrier[b"AA"] == [-5, -2, 4]
    assert by_carrier[b"UA"] == [-3, 0, 11]
    assert by_carrier[b"OO"] == [-8, -6, 13]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_quantiles_keep_their_rank_error_in_groups_of_any_size(dtype):
    random = np.random.default_rng(0)
    keys, values = random.geometric(0.5, 200_000), random.permutation(200_000).astype(dtype)
    fractions = np.linspace(0, 1, 11)
    ours = table(batches({"k": keys, "x": values}), "k", q=Quantiles("x", fractions))
    assert ours["q"].dtype == dtype
    for key, quantiles in zip(ours["k"], ours["q"], strict=True):
        group = np.sort(values[keys == key])
        assert np.all(np.searchsorted(group, quantiles, "left") / len(group) <= fractions + 0.01)
        assert np.all(np.searchsorted(group, quantiles, "right") / len(group) >= fractions - 0.01)


def test_weighted_correlation_and_interpolated_median():
    x, w = [1, 2, 3, 4], [1, 1, 3, 2]
    covariance = np.cov(x, w, fweights=w)
    expected = covariance[0, 1] / np.sqrt(covariance.diagonal().prod())
    batches = tf.data.Dataset.from_tensor_slices({"x": x, "w": w}).batch(2)
    results = {"r": Correlation("x", "w", "w"), "q": Quantiles("x", 0.5, interpolate=True)}
    [group] = batches.apply(tfco.data.aggregate([], **results))
    assert float(group["r"]) == pytest.approx(expected)
    assert (group["q"], group["q"].dtype) == (2.5, tf.float64)


def test_results_do_not_depend_on_batching():
    random = np.random.default_rng(1)
    columns = {"k": random.integers(2, size=9000), "x": random.normal(size=9000)}
    transform = aggregate("k", s=Sum("x"), v=Variance("x"), q=Quantiles("x", [0.3], epsilon=0.05))
    rows = tf.data.Dataset.from_tensor_slices(columns)
    expected = elements(rows.apply(transform))
    for size in (1, 1025, 9000):
        assert elements(rows.batch(size).apply(transform)) == expected


def test_element_spec_and_csv_input(tmp_path):
    path = tmp_path / "trips.csv"
    path.write_text("città,km,price\nRoma,3,1.5\nBari,5,2\nRoma,4,0.5\n", encoding="utf-8")
    rows = tf.data.experimental.make_csv_dataset(str(path), 2, num_epochs=1, shuffle=False)
    groups = rows.apply(
        aggregate("città", km=Sum("km"), top=Max("price"), ends=Quantiles("km", [0, 1]))
    )
    assert groups.element_spec == {
        "città": tf.TensorSpec([], tf.string),
        "km": tf.TensorSpec([], tf.int64),
        "top": tf.TensorSpec([], tf.float32),
        "ends": tf.TensorSpec([2], tf.int32),
    }
    results = [(g["città"], g["km"], g["top"], *g["ends"]) for g in groups.as_numpy_iterator()]
    assert results == [(b"Bari", 5, 2, 5, 5), (b"Roma", 7, 1.5, 3, 4)]


def test_other_columns_may_be_anything():
    row = {
        "a": tf.ragged.range([2]),
        "b": {"c": 1, "d": tf.sparse.eye(2)},
        "k": 7,
        "m": [[1]],
        "x": 3,
    }
    groups = tf.data.Dataset.from_tensors(row).apply(aggregate("k", x=Sum("x")))
    assert elements(groups) == [{"k": 7, "x": 3}]


def test_in_a_function_and_in_a_session():
    def sums():
        columns = {"k": [2, 1, 2], "größe": [1, 2, 3]}
        groups = tf.data.Dataset.from_tensors(columns).apply(aggregate("k", s=Sum("größe")))
        return groups.batch(9).get_single_element()["s"]

    assert tf.function(sums)().numpy().tolist() == [2, 4]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert session.run(sums()).tolist() == [2, 4]


def test_no_rows_give_no_groups_and_no_statistics_give_the_keys():
    rows = tf.data.Dataset.from_tensors({"k": ["b", "a", "b"]})
    assert elements(rows.apply(aggregate("k"))) == [{"k": b"a"}, {"k": b"b"}]
    assert elements(rows.take(0).apply(aggregate("k", n=Count()))) == []
    assert elements(rows.map(lambda row: {"k": row["k"][:0]}).apply(aggregate("k"))) == []


@pytest.mark.parametrize(
    "dtype",
    [bool, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64],
)
def test_every_integer_type_keeps_its_extremes(dtype):
    low, high = (False, True) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rows = tf.data.Dataset.from_tensors({"k": [0, 0], "x": np.array([high, low], dtype)})
    results = {"min": Min("x"), "max": Max("x"), "sum": Sum("x"), "ends": Quantiles("x", [0, 1])}
    assert elements(rows.apply(aggregate("k", **results))) == [
        {"k": 0, "min": low, "max": high, "sum": low + high, "ends": [low, high]}
    ]
    assert elements(rows.apply(aggregate("x"))) == [{"x": low}, {"x": high}]


@pytest.mark.parametrize(
    ("statistic", "x", "w", "expected"),
    [
        (Count("x"), [NAN, 1.0], None, 1),
        (Count("x"), ["", "a"], None, 2),
        (Count(weights="w"), [NAN, 1.0], [2, 3], 5.0),
        (Sum("x"), [NAN], None, 0.0),
        (Mean("x"), [NAN], None, NAN),
        (Min("x"), [NAN], None, NAN),
        (Max("x"), [NAN, -INF, NAN], None, -INF),
        (Quantiles("x", 0.5), [NAN], None, NAN),
        (Quantiles("x", [0.5, 1], weights="w"), [1, 2, 3, 1000, NAN], [1, 1, 6, 0, 9], [3, 3]),
        (Quantiles("x", [[0], [1]]), [1, 2], None, [[1], [2]]),
        (Quantiles("x", []), [1], None, []),
        (Variance("x"), [1.0], None, NAN),
        (Variance("x", ddof=0), [1.0, 3.0], None, 1.0),
        (Variance("x", ddof=0), [INF], None, NAN),
        (Variance("x"), [1.0, INF], None, NAN),
        (Variance("x"), np.float64([1e15 + 1, 1e15 + 2, 1e15 + 3]), None, 1.0),
        (Sum("x"), np.float32([2**24, 1, 1]), None, 2.0**24 + 2),
        (Sum("x"), np.float64([1e17, 1, -1e17]), None, 1.0),
        (Sum("x"), np.float16([2048, 1]), None, 2049.0),
        (Mean("x"), np.float64([1e308] * 4), None, 1e308),
        (Mean("x"), np.float64([-1.5e308] * 4096), None, -1.5e308),
        (Mean("x"), np.float64([1e308, 1e308, NAN, -INF]), None, -INF),
        (Mean("x", weights="w"), np.float64([1e308] * 2), [2, 2], 1e308),
        (Sum("x"), np.float64([1e308, 1e308, -1e308, -1e308, 1]), None, 1),
        (Sum("x"), np.float64([-1e308] * 2), None, -INF),
        (Variance("x"), np.float64([1e308] * 4), None, 0),
        (Variance("x"), np.float64([1e308, -1e308]), None, INF),
        (Sum("x"), [INF, 1.0], None, INF),
        (Sum("x"), [INF, -INF], None, NAN),
        (Sum("x"), [2**63 - 1, 2**63 - 1, -(2**63), -2], None, 2**63 - 4),
        (Mean("x", weights="w"), [INF, 1.0, 4.0], [0, 2, 1], 2.0),
        (Mean("x", weights="w"), [1.0], [0], NAN),
        (Mean("x"), [True, False], None, 0.5),
        (Mean("x", weights="w"), [NAN, NAN, 3.0], [NAN, -1, 2], 3.0),
        (CountDistinct("x"), [0.0, -0.0, NAN, 1.0, 1.0, INF], None, 3),
        (CountDistinct("x"), [2**62, 2**62 + 1, 2**62], None, 2),
        (CountDistinct("x"), ["", "a", "", "a\0"], None, 3),
        (CountDistinct("x"), [NAN], None, 0),
        (List("x"), [3.0, NAN, -INF, 3.0], None, [3, -INF, 3]),
        (List("x", last=2), list(range(100)), None, [98, 99]),
        (List("x", order_by="w"), [1, 2, 3, 4], [NAN, 5, -1, 5], [3, 2, 4, 1]),
        (List("x", order_by="w", last=3), list(range(99)), [1, 0, 0] * 33, [90, 93, 96]),
        (List("x", order_by="w"), np.uint64([2**64 - 1, 0]), ["b", "a"], np.uint64([0, 2**64 - 1])),
        (List("x", order_by="w", last=2), ["c", "a", "b"], [3, 1, 2], [b"b", b"c"]),
        (Mean("x"), [[1, 10], [3, 30]], None, [2, 20]),
        (Min("x"), [[[1.0, NAN]], [[0.0, NAN]]], None, [[0, NAN]]),
        (Variance("x", weights="w"), [[1, 10], [3, NAN], [5, 30]], [1, 0, 1], [8, 200]),
        (Quantiles("x", [0, 1]), [[1, 30], [3, 10]], None, [[1, 3], [10, 30]]),
        (Sum("x"), np.zeros((2, 0)), None, []),
    ],
)
def test_edges(statistic, x, w, expected):
    np.testing.assert_array_equal(one_group(statistic, x, w), expected)


@pytest.mark.parametrize(
    ("statistic", "x", "w", "words"),
    [
        (Sum("x"), [2**62, 2**62], None, "'x' in the group k=0: the sum.*overflows int64"),
        (Sum("x"), [-(2**63), -1], None, "overflows int64"),
        (Sum("x"), np.uint64([2**64 - 1, 1]), None, "overflows uint64"),
        (Quantiles("x", 0.5, weights="w"), np.uint64([5]), [0], "no values for its quantiles"),
        (Mean("x", weights="w"), [1, 2], [1, -2], "column 'w'.* -2"),
        (Mean("x", weights="w"), [1], [NAN], "column 'w'.*nan"),
        (Quantiles("x", 1, weights="w"), [1], [INF], "column 'w'.*inf"),
        (Quantiles("x", 1, weights="w"), [1, 2], np.float64([1e308] * 2), "total weight"),
        (Variance("x", weights="w"), [1, 2], np.float64([1e308] * 2), "total weight"),
        (Mean("x", weights="w"), [[NAN, 1.0]], [-1], "row 0 has -1"),
        (Mean("x", weights="w"), [1, 2], [1], "'k' has 2 rows and 'w' has 1"),
    ],
)
def test_bad_data_is_named(statistic, x, w, words):
    with pytest.raises(INVALID, match=words):
        one_group(statistic, x, w)


def exact_moments(x, w):
    """The sum, the mean and the variance of the population, in rational numbers."""
    pairs = [(Fraction(value), Fraction(weight)) for value, weight in zip(x, w, strict=True)]
    total, weight = sum(a * b for a, b in pairs), sum(b for _, b in pairs)
    return total, total / weight, sum(b * (a - total / weight) ** 2 for a, b in pairs) / weight


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("x", "w"),
    [
        ([0.5, 0.5], [1e308, 1e308]),
        ([1e17, 1, 2], [1e-40, 1, 1]),
        ([1e-20, 3e-20], [1e-300, 1e-300]),
        ([4, -4, 3], [8e307, 8e307, 1]),
        ([1e200, 3, 5], [1e-300, 1e-20, 1e-20]),
        ([1e10, 3e10], [1e300, 1e300]),
        ([1e40] + [1, 2] * 300, 1.5 ** np.arange(601)),
    ],
)
def test_extreme_weights_give_what_exact_arithmetic_does(x, w, step):
    x, w = np.float64(x)[::step], np.float64(w)[::step]
    total, mean, variance = exact_moments(x, w)
    close = functools.partial(pytest.approx, rel=1e-13, abs=1e-307)
    assert one_group(Mean("x", weights="w"), x, w) == close(float(mean))
    assert one_group(Sum("x", weights="w"), x, w) == close(float(total) if total < 1.7e308 else INF)
    if w.max() < 1e308:
        assert one_group(Variance("x", weights="w", ddof=0), x, w) == close(float(variance))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_the_weights_moves_no_quantile(scale):
    x, w = [1, 2, 3, 1000], np.float64([1, 1, 6, 0]) * scale
    assert one_group(Quantiles("x", [0.1, 0.2, 0.5], weights="w"), x, w).tolist() == [1, 2, 3]
    assert one_group(Count(weights="w"), x, w) == pytest.approx(8 * scale, abs=0)


@pytest.mark.parametrize("size", [700, 2000])
def test_a_bad_weight_is_named_by_its_row_in_the_input(size):
    columns = {"k": np.zeros(2000, int), "w": np.where(np.arange(2000) == 1999, -1, 1)}
    with pytest.raises(INVALID, match="row 1999 has -1"):
        table(batches(columns, size), "k", n=Count(weights="w"))


def test_endless_input_is_refused_when_built(tmp_path):
    path = tmp_path / "keys.csv"
    path.write_text("k\n1\n")
    rows = tf.data.experimental.make_csv_dataset(str(path), 1)
    with pytest.raises(ValueError, match="endless"):
        rows.apply(aggregate("k"))
    with tf.Graph().as_default(), pytest.raises(ValueError, match="endless"):
        tf.data.Dataset.from_tensors({"k": 1}).repeat().batch(2).apply(aggregate("k"))
    assert elements(rows.take(3).apply(aggregate("k", n=Count()))) == [{"k": 1, "n": 3}]


def test_no_keys_make_one_group_even_of_no_rows():
    rows = tf.data.Dataset.from_tensors({"a": tf.complex(1.0, 0.0), "x": [1, 2, 6]})
    assert elements(rows.apply(aggregate([], n=Count()))) == [{"n": 3}]
    transform = aggregate([], n=Count(), top=Max("x"), all=List("x"))
    assert elements(rows.repeat(2).apply(transform)) == [{"n": 6, "top": 6, "all": [1, 2, 6] * 2}]
    assert elements(rows.take(0).apply(aggregate([], n=Count(), all=List("x")))) == [
        {"n": 0, "all": []}
    ]
    with pytest.raises(INVALID, match="'x' has no values for its max, and int32 has no NaN"):
        elements(rows.take(0).apply(transform))


def test_vectors_that_may_be_rows_or_batches_are_refused():
    rows = tf.data.Dataset.from_tensor_slices({"x": [[1, 100], [3, 300]]})
    transform = aggregate([], x=Sum("x"))
    with pytest.raises(ValueError, match="may be rows or batches"):
        rows.apply(transform)
    assert elements(rows.batch(2).apply(transform)) == [{"x": [4, 400]}]
    assert elements(rows.unbatch().batch(2, drop_remainder=True).apply(transform)) == [{"x": 404}]


RAGGED = tf.ragged.constant([[1, 2], [], [4], [2, 8, 2]])


@pytest.mark.parametrize(
    "x",
    [
        RAGGED,
        RAGGED.with_row_splits_dtype(tf.int32),
        tf.ragged.constant([[[1], [2]], [[]], [[4]], [[2, 8], [], [2]]]),
        RAGGED.to_sparse(),
    ],
    ids=["ragged", "int32 splits", "nested", "sparse"],
)
@pytest.mark.parametrize("size", [None, 3])
def test_stored_values_have_the_key_and_weight_of_their_row(x, size):
    rows = tf.data.Dataset.from_tensor_slices({"k": [7, 8, 9, 7], "w": [1, -1, 1, 3], "x": x})
    results = {"rows": Count(), "n": Count("x", weights="w"), "sum": Sum("x"), "all": List("x")}
    rows = rows if size is None else rows.batch(size)
    groups = rows.apply(aggregate("k", **results))
    assert [[g[name].numpy().tolist() for name in results] for g in groups] == [
        [2, 11, 15, [1, 2, 2, 8, 2]],
        [1, 0, 0, []],
        [1, 1, 4, [4]],
    ]
    least = steps(iter(rows.apply(aggregate("k", min=Min("x")))))
    assert least == [{"k": 7, "min": 1}, INVALID, {"k": 9, "min": 4}]


def test_vectors_need_a_known_width_and_no_batch():
    rows = tf.data.Dataset.from_tensor_slices({"k": [0, 0], "x": [[1, 10], [3, 30]]})
    assert elements(rows.apply(aggregate("k", x=Sum("x")))) == [{"k": 0, "x": [4, 40]}]
    padded = rows.padded_batch(2, {"k": [], "x": [None]})
    with pytest.raises(ValueError, match="rows of a known shape"):
        padded.apply(aggregate("k", x=Sum("x")))


def test_a_bad_batch_changes_nothing_and_an_overflow_costs_one_group():
    def source():
        yield {"k": [1, 2, 2], "x": [5, 2**62, 2**62], "w": [1, 1, 1]}
        yield {"k": [0] * 2000, "x": [1] * 2000, "w": [1] * 1999 + [-1]}
        yield {"k": [[0]], "x": [[1]], "w": [[1]]}
        yield {"k": 3, "x": 7, "w": 1}

    specs = dict.fromkeys("kxw", tf.TensorSpec(None, tf.int64))
    rows = tf.data.Dataset.from_generator(source, output_signature=specs)
    groups = rows.apply(aggregate("k", x=Sum("x"), w=Count(weights="w")))
    outcomes = steps(iter(groups.map(lambda group: (group["k"], group["x"]))))
    assert outcomes == [INVALID, INVALID, (1, 5), INVALID, (3, 7)]


@pytest.mark.parametrize(
    ("by", "statistic", "error", "words"),
    [
        ("nme", Count(), ValueError, "by uses the column 'nme', which does not exist"),
        ("name", Mean("y"), ValueError, "result uses the column 'y', which does not exist"),
        ("name", Mean("x", weights="w"), ValueError, "weighting of result uses the column 'w'"),
        ("x", Count(), TypeError, "must hold integers, bools or strings, not float32"),
        ("name", Max("name"), TypeError, "must hold real numbers, not string"),
        ("name", Count(weights="name"), TypeError, "must hold real numbers, not string"),
        ("ragged", Count(), TypeError, "not RaggedTensorSpec"),
        ("name", Sum("x", weights="ragged"), TypeError, "not RaggedTensorSpec"),
        ("name", List("x", order_by="y"), ValueError, "the order of result uses the column 'y'"),
        ("matrix", Count(), ValueError, r"a scalar or a vector, not \(1, 1\)"),
        ("name", List("matrix"), ValueError, r"a scalar or a vector, not \(1, 1\)"),
    ],
)
def test_a_wrong_column_fails_at_once_and_lists_the_columns(by, statistic, error, words):
    row = {"name": ["a"], "x": [1.0], "matrix": [[1]], "ragged": tf.ragged.range([1])}
    with pytest.raises(error, match=words) as raised:
        tf.data.Dataset.from_tensors(row).apply(aggregate(by, result=statistic))
    assert all(f"'{name}' (" in str(raised.value) for name in row)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: aggregate([]), ValueError, "at least one column"),
        (lambda: aggregate(["a", "a"]), ValueError, "none twice"),
        (lambda: aggregate(0), TypeError, "by must be the name of a column"),
        (lambda: aggregate("a", a=Count()), ValueError, "has the name of a key"),
        (lambda: aggregate("a", n=Count), TypeError, "n must be a statistic"),
        (lambda: aggregate("a")(tf.data.Dataset.range(1)), TypeError, "dicts of columns"),
        (lambda: Mean(None), TypeError, "column must be the name"),
        (lambda: Mean("x", weights=[1.0]), TypeError, "weights must be the name"),
        (lambda: List("x", last=0), ValueError, "last must be between 1"),
        (lambda: List("x", order_by=1), TypeError, "order_by must be the name"),
        (lambda: Variance("x", ddof=-1), ValueError, "ddof.*-1"),
        (lambda: Quantiles("x", [50]), ValueError, "fractions.*50"),
        (lambda: Quantiles("x", [0.5], epsilon=0), ValueError, "epsilon.*0"),
    ],
)
def test_wrong_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_by_may_be_any_sequence_of_names():
    rows = tf.data.Dataset.from_tensors({"a": 1, "b": 2})
    for by in (("a", "b"), np.array(["a", "b"]), pd.Index(["a", "b"])):
        assert elements(rows.apply(aggregate(by))) == [{"a": 1, "b": 2}]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"components": [1]}, "components must be between"),
        ({"key_columns": [-1]}, "key_columns must be between"),
        ({"value_columns": [1]}, "value_columns must be between"),
        ({"weight_columns": [-2]}, "weight_columns must be between"),
        ({"column_names": ["a", "b"]}, "components must have one entry for each of 2 col.*got 1"),
        ({"order_columns": [0, 0]}, "order_columns must have one entry for each of 1 stat.*got 2"),
        ({"statistics": ["key"], "key_columns": []}, "is 0, which is not among key_columns"),
        ({"statistics": ["mode"]}, "no statistic 'mode'"),
        ({"output_types": [tf.int8]}, "output 0 cannot be int8"),
        ({"output_shapes": [[0]]}, "output 0 cannot be"),
        ({"output_shapes": [[None]]}, "must be known"),
        ({"statistics": ["quantiles"], "parameters": [np.array([0.1, 2])]}, "fractions"),
    ],
)
def test_a_forged_graph_is_refused(changes, words):
    arguments = {
        "input_dataset": tf.data.experimental.to_variant(tf.data.Dataset.range(1)),
        "parameters": [np.zeros(0)],
        "components": [0],
        "column_names": ["a"],
        "key_columns": [0],
        "statistics": ["sum"],
        "value_columns": [0],
        "weight_columns": [-1],
        "output_types": [tf.int64],
        "output_shapes": [[]],
    }
    with pytest.raises(INVALID, match=words):
        tfco._base.ops.tfco_aggregate_dataset(**arguments | changes)


@pytest.mark.parametrize(
    ("element", "split_components", "words"),
    [
        (lambda: [tf.zeros([2**62, 0])], [], "4 elements in a row"),  # 2**62 * 4 wraps to 0.
        (lambda: [tf.zeros([1, 4], tf.int32)], [], "type float, got int32"),
        (lambda: [tf.zeros([1, 4])], [1], "component 1, but an element has 1"),
        (lambda: [tf.zeros([1, 4]), tf.zeros([0], tf.int64)], [1], "splits of 'x' are empty"),
    ],
)
def test_a_forged_element_is_refused(element, split_components, words):
    ops = tfco._base.ops
    handle, _ = ops.tfco_aggregator_create(
        [np.zeros(0)],
        column_types=[tf.float32],
        column_names=["x"],
        column_widths=[4],
        key_columns=[],
        statistics=["sum"],
        value_columns=[0],
        weight_columns=[-1],
    )
    with pytest.raises(INVALID, match=words):
        ops.tfco_aggregator_update(
            handle, 0, element(), components=[0], split_components=split_components
        )


def test_the_example_prints_every_carrier(flights, capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(ROOT / "examples" / "carrier_delays.py", run_name="__main__")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [(line[0], int(line[1])) for line in lines] == list(
        flights.groupby("carrier").size().items()
    )
    assert lines[1][3:6] == ["-5", "-2", "4"]
