"""GroupStatistics, and `by=` on the other layers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from support.layers import KINDS, TABLE, adapted, assert_same, unfolded

import tf_custom_ops as tfco
from tf_custom_ops.data import (
    Correlation,
    Count,
    CountDistinct,
    List,
    Max,
    Mean,
    Quantiles,
    Sum,
    Variance,
)
from tf_custom_ops.layers import (
    GroupStatistics,
    QuantileDiscretization,
    QuantileNormalization,
    RobustScaling,
    StandardScaling,
)

NAN = np.nan


def test_target_encoding():
    layer = unfolded("k", {"rate": Mean("y")}, smoothing=1)
    adapted(layer, {"k": ["a", "a", "b"], "y": [1, 0, 1]})
    assert_same(layer({"k": ["a", "b", "new", None]})["rate"], [5 / 9, 5 / 6, 2 / 3, 2 / 3])


@pytest.mark.parametrize("by", [["tailnum"], ["carrier", "dest", "hour"]])
@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas])
def test_flights_agree_with_pandas(flights, by, hold):
    seen, later = flights[:30_000], flights[-3000:]
    statistics = {
        "mean": Mean("arr_delay"),
        "var": Variance("arr_delay"),
        "max": Max("arr_delay"),
        "sum": Sum("arr_delay"),
        "count": Count("arr_delay"),
        "nunique": CountDistinct("arr_delay"),
    }
    layer = adapted(unfolded(by, statistics, dtype="float64"), hold(seen))
    found = pd.DataFrame(layer(hold(later[by])))

    by_key = seen.groupby(by)["arr_delay"].agg(list(statistics))
    expected = later[by].join(by_key, on=by).reset_index(drop=True)[list(statistics)]
    has_no_values = ~(expected["count"] > 0)
    assert has_no_values.any() and not has_no_values.all()
    expected[has_no_values] = [*seen["arr_delay"].agg(["mean", "var", "max"]), 0, 0, 0]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_a_key_that_had_no_values_and_a_missing_one():
    layer = unfolded("k", {"max": Max("x"), "rows": Count()})
    adapted(layer, {"k": ["a", "", None, "b"], "x": [1, 2, 9, None]})
    assert_same(
        layer({"k": ["", None, "b"]}), {"max": np.array([9, 9, 9]), "rows": np.array([0, 0, 1])}
    )


@pytest.mark.parametrize("keys", [[None, None], ["", ""], ["", None]])
@pytest.mark.parametrize("hold", [dict, pl.DataFrame])
def test_the_empty_string_is_the_missing_key(keys, hold):
    data = hold({"k": ["a", "a", *keys], "x": [1, 3, 10, 30]})
    means = adapted(unfolded("k", {"x": Mean("x")}, missing_is_key=True), data)
    scaled = adapted(StandardScaling(by="k", missing_is_key=True), data)
    probe = {"k": ["", None, "new"], "x": [30, 30, 11]}
    assert_same(means(probe)["x"], [20, 20, 11])
    assert_same(scaled(probe)["x"], [1, 1, 0])
    assert tf.function(means)({"k": tf.constant([""])})["x"] == 20


def test_a_key_without_spread_takes_that_of_all_rows():
    data = {"k": list("abb"), "x": [1000, 500, 2500], "z": [5, 1, 1]}
    probe = {"k": ["a", "b"], "x": [2000, 2500], "z": [7, 3]}
    for kind, x, z in (
        (StandardScaling, np.std(data["x"]), np.std(data["z"])),
        (RobustScaling, 1000, 2),
    ):
        expected = {"x": np.array([1000 / x, 1]), "z": np.array([2 / z, 2 / z])}
        assert_same(adapted(kind(by="k"), data)(probe), expected)
    ranks = adapted(QuantileNormalization(by="k"), data)
    assert_same(ranks({"k": ["a", "b"], "x": [1000, 1000], "z": [3, 3]})["x"], [0.5, 0.25])


def test_vectors_and_the_shapes_of_keras():
    layer = unfolded("k", {"e": Mean("e"), "q": Quantiles("e", [0, 0.5, 1]), "x": Sum("x")})
    adapted(layer, {"k": [[7], [7]], "e": [[1, 10], [3, 30]], "x": [[1], [2]]})
    expected = {"e": np.array([[2, 20]]), "q": np.array([[[1, 1, 3], [10, 10, 30]]])}
    assert_same(layer({"k": [7]}), expected | {"x": np.array([3])})
    found = layer({"k": [[7]]})
    assert {name: tuple(part.shape) for name, part in found.items()} == layer.compute_output_shape(
        {"k": (1, 1)}
    )
    assert (found["x"].shape, layer([7]).shape) == ([1, 1], [1, 9])


def test_weights():
    data = {"k": [1, 1, 2], "y": [1, 0, 0], "w": [3, 1, 4]}
    for weights in ("w", data["w"]):
        layer = adapted(unfolded("k", {"y": Mean("y")}, smoothing=4), data, weights)
        assert_same(layer({"k": [1, 3]})["y"], [(3 + 4 * 3 / 8) / 8, 3 / 8])


def test_weights_are_like_repeated_rows():
    data = {"k": np.array([1, 1, 1, 2]), "x": np.array([1, 2, 1000, 5])}
    weights, probe = [3, 1, 0, 0], {"k": [1, 2, 3]}
    statistics = {kind.__name__: kind("x") for kind in (Max, CountDistinct, Variance, Sum, Count)}
    repeated = {name: np.repeat(column, weights) for name, column in data.items()}
    assert_same(
        adapted(unfolded("k", statistics), data, weights)(probe),
        adapted(unfolded("k", statistics), repeated)(probe),
    )


def test_a_statistic_may_have_the_name_of_its_key_and_be_infinite():
    layer = adapted(unfolded("k", {"k": Mean("y")}, 1), {"k": [1, 2], "y": [0, np.inf]})
    assert_same(layer({"k": [1, 2, 3]})["k"], [np.inf] * 3)


def test_a_dataset_of_rows_that_have_vectors():
    data = {"k": [1, 1, 2], "v": [[1.0, 10], [3, 30], [5, 50]]}
    for make in (QuantileDiscretization, lambda _, by: unfolded(by, {"v": Mean("v")})):
        layer = adapted(make(2, by="k"), tf.data.Dataset.from_tensor_slices(data))
        assert_same(layer(data), adapted(make(2, by="k"), data)(data))


def test_hashes_of_64_bits_go_by_their_text():
    layer = adapted(GroupStatistics("k", {"n": Count()}), {"k": np.uint64([2**64 - 1])})
    assert_same(layer({"k": [str(2**64 - 1), "-1"]})["n"], [1, 0])


def test_keys_are_found_whatever_form_they_take():
    layer = adapted(unfolded("k", {"x": Sum("x")}), {"k": [7, 2**62 + 1], "x": [1, 2]})
    for keys in ([7, 8], np.int8([7, 8]), [7.0, NAN], ["7", "07"], pd.Categorical([7, None])):
        assert_same(layer({"k": keys})["x"], [1, 0])
    assert_same(layer({"k": [2**62 + 1, 2**62]})["x"], [2, 0])
    for call in (layer, tf.function(layer)):
        with pytest.raises((TypeError, tf.errors.InvalidArgumentError), match="up to 16777216"):
            call({"k": tf.constant([2.0**25])})


def test_parts_of_keys_never_run_together():
    data = {"a": ["x:", "x", "2"], "b": ["y", ":y", "x::y"], "v": [1, 2, 3]}
    assert_same(adapted(unfolded(["a", "b"], {"v": Sum("v")}), data)(data)["v"], [1, 2, 3])


def test_bins_for_each_key():
    data = {"k": list("aaaabbbb"), "x": [1, 2, 3, 4, 10, 20, 30, 40]}
    layer = adapted(QuantileDiscretization(2, by="k"), pd.DataFrame(data))
    assert layer(pd.DataFrame(data))["x"].numpy().tolist() == [0, 0, 1, 1] * 2
    assert layer({"k": ["new", None, "a"], "x": [4, 10, NAN]})["x"].numpy().tolist() == [0, 1, 2]
    assert 4 < layer.bin_boundaries < 10


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: QuantileDiscretization(7, **options),
        lambda **options: tfco.layers.QuantileNormalization(100, "normal", **options),
        lambda **options: tfco.layers.RobustScaling(fill_missing=True, **options),
    ],
)
def test_each_key_gets_the_layer_of_its_own_rows(make, flights):
    sample = flights[:3000]
    data = {
        "delays": sample[["dep_delay", "arr_delay"]].to_numpy(),
        "flight": sample["flight"].to_numpy(),
        "empty": np.where(sample["origin"] == "JFK", NAN, sample["day"]),
        "weight": sample["hour"].to_numpy(),
    }
    keys = {"origin": sample["origin"].to_numpy(object), "odd": sample["day"].to_numpy() % 2}
    found = adapted(make(by=list(keys), epsilon=0.001), data | keys, "weight")(data | keys)
    overall = adapted(make(epsilon=0.001), data, "weight")
    for origin in ("JFK", "LGA"):
        own = (keys["origin"] == origin) & (keys["odd"] == 1)
        part = {name: column[own] for name, column in data.items()}
        expected = adapted(make(epsilon=0.001), part, "weight")(part)
        if origin == "JFK":
            expected["empty"] = overall(part)["empty"]
        assert_same({name: column[own] for name, column in found.items()}, expected, rtol=1e-5)


def test_ragged_values_get_the_key_of_their_row():
    data = {"k": [1, 2, 1], "x": tf.ragged.constant([[1, 2], [10, 20], [3, 4]])}
    bins = adapted(QuantileDiscretization(2, by="k"), data)(data)["x"]
    assert bins.to_list() == [[0, 0], [0, 1], [1, 1]]


def test_many_keys_take_memory_for_their_values_alone():
    data = {"k": np.arange(100_000) // 2 * 10**9, "x": np.arange(100_000.0)}
    layer = adapted(tfco.layers.QuantileNormalization(by="k"), data)
    np.testing.assert_array_equal(layer(data)["x"], np.arange(100_000) % 2)
    assert sum(array.nbytes for array in layer._state.read().packed().values()) < 100 * 50_000


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: unfolded("k", {"x": List("x")}), TypeError, r"statistics\['x'\]"),
        (lambda: GroupStatistics("k", {"n": Count()}, smoothing=-1), ValueError, "got -1"),
        (lambda: GroupStatistics("k", {"n": Count()}, dtype="int32"), TypeError, "gives floats"),
        (lambda: GroupStatistics([], {"n": Count()}), ValueError, "by must name"),
        (lambda: unfolded("k", {"m": Mean("y")}).adapt({"k": [1]}), ValueError, "'y'"),
        (
            lambda: unfolded("k", {"m": Mean("y")}).adapt({"k": [1], "y": [NAN]}),
            ValueError,
            "no values to adapt to in 'y'",
        ),
        (lambda: QuantileDiscretization(2, by="k").adapt({"x": [1]}), ValueError, "column 'k'"),
        (lambda: QuantileDiscretization(2, by="k").adapt({"k": [0.5], "x": [1]}), TypeError, "'k'"),
        (
            lambda: QuantileDiscretization(2, by="k").adapt({"k": [1], "x": [1, 2]}),
            ValueError,
            "equal lengths",
        ),
        (
            lambda: adapted(QuantileDiscretization(2, by="k"), {"k": [1], "x": [1]})([1]),
            TypeError,
            "must be a table",
        ),
        (
            lambda: adapted(QuantileDiscretization(2, by="k"), {"k": [1], "x": [1]})(
                {"k": [1], "x": [1, 2]}
            ),
            tf.errors.InvalidArgumentError,
            "a key for each row",
        ),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.endswith(("key", "statistics"))])
def test_rare_and_missing_keys(kind):
    keys = np.array(["common"] * 40 + [None] * 17 + ["rare"] * 3)
    table = TABLE | {"k": keys}

    def as_key(layer, key):
        return layer(TABLE | {"k": [key] * 60})

    plain = adapted(KINDS[kind](), table)
    layer = adapted(KINDS[kind](min_count=4, missing_is_key=True), table)
    named = adapted(KINDS[kind](), TABLE | {"k": np.where(keys == None, "none", keys)})  # noqa: E711
    assert_same(as_key(layer, "common"), as_key(plain, "common"))
    assert_same(as_key(layer, "rare"), as_key(plain, "new"))
    assert_same(as_key(plain, None), as_key(plain, "new"))
    assert_same(as_key(layer, None), as_key(named, "none"))


def test_a_missing_part_of_a_key_in_a_graph():
    table = {"a": [1, 1, None], "b": [None, 5, 5], "x": [1, 2, 4]}
    layer = adapted(unfolded(["a", "b"], {"x": Sum("x")}, missing_is_key=True), table)
    keys = {"a": tf.constant([1, NAN, NAN]), "b": tf.constant([NAN, 5, NAN])}
    assert_same(tf.function(layer)(keys)["x"], [1, 4, 0])


def test_fill_missing():
    table = {"k": [1, 2, 2], "x": [1, 2, 6]}
    for fill, expected in ((False, NAN), (True, 7)):
        layer = adapted(unfolded("k", {"v": Variance("x")}, fill_missing=fill), table)
        assert_same(layer({"k": [1, 2]})["v"], [expected, 8])


def test_statistics_of_matrices_and_of_lists_of_one_length():
    table = {"k": [1, 1, 2], "m": np.arange(12.0).reshape(3, 2, 2), "ids": [[1, 2], [2, 1], [3, 4]]}
    statistics = {"m": Mean("m"), "ids": CountDistinct("ids")}
    expected = tfco.aggregate(table, "k", **statistics)
    layer = adapted(unfolded("k", statistics), table)
    for copy in (layer, GroupStatistics.from_config(layer.get_config())):
        assert_same(copy({"k": [1, 2]}), {"m": expected["m"], "ids": np.array([2, 2])})


def test_a_key_without_pairs_gets_the_correlation_of_all_rows():
    table = {"k": [1, 1, 2], "x": [1, 2, 3], "y": [4, 2, None]}
    layer = adapted(unfolded("k", {"r": Correlation("x", "y")}), table)
    assert_same(layer({"k": [1, 2]})["r"], [-1, -1])
