"""Times in other units, and dtypes that are too coarse for what was learned."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support.layers import UNKEYED, adapted, assert_same, unfolded

from tf_custom_ops.data import Count, Max
from tf_custom_ops.layers import GroupStatistics, QuantileDiscretization, StandardScaling

DAYS = np.datetime64("2013-01-01", "ns") + np.arange(12).astype("m8[D]")
TIMES = pd.DataFrame({"x": np.arange(12.0), "t": DAYS, "k": 0})
MICROSECONDS = DAYS.view(np.int64) // 1000
SECONDS = 1_700_000_000 + 10.0 * np.arange(8)[:, None]
USES = {
    "values": lambda: StandardScaling(columns=["x", "t"], resumable=True),
    "keys": lambda: GroupStatistics("t", {"n": Count()}, resumable=True),
    "keys of a scaler": lambda: StandardScaling(columns="x", by="t", resumable=True),
    "fold_by": lambda: GroupStatistics("k", {"n": Count()}, fold_by="t", resumable=True),
}
REFUSED = (ValueError, tf.errors.InvalidArgumentError)


@pytest.mark.parametrize("use", USES)
def test_times_come_as_times_or_as_microseconds(use):
    first = adapted(USES[use](), TIMES)
    layer = adapted(type(first).from_config(first.get_config()), TIMES, reset_state=False)
    expected = layer(TIMES)
    assert_same(layer(TIMES.astype({"t": "M8[s]"})), expected)
    layer(TIMES.assign(t=np.datetime64("1970-01-01T00:00:01")))
    others = [MICROSECONDS // 10**6, MICROSECONDS // 1000, MICROSECONDS * 1000]
    if use != "values":
        others.append(np.datetime_as_string(DAYS, "D"))
        assert_same(layer(TIMES.assign(t=MICROSECONDS.astype(str))), expected)
    for call in (layer, tf.function(layer)):
        columns = {name: tf.constant(TIMES[name]) for name in "xk"}
        assert_same(call(columns | {"t": tf.constant(MICROSECONDS)}), expected)
        for other in others:
            with pytest.raises(REFUSED, match=r"inputs\[.?'t.?'\] as times.*microseconds"):
                call(columns | {"t": tf.constant(other)})


def test_a_matrix_is_checked_for_its_column_of_times():
    layer = adapted(StandardScaling(), TIMES[["x", "t"]])
    assert_same(layer(np.c_[TIMES["x"], MICROSECONDS]), layer(TIMES))
    with pytest.raises(ValueError, match=r"column 't'.*microseconds"):
        layer(np.c_[TIMES["x"], MICROSECONDS // 10**6])
    alone = adapted(StandardScaling(), DAYS)
    assert np.isnan(alone([np.nan])) and alone(np.array([1], "M8[s]")) < 0
    with pytest.raises(ValueError, match="microseconds"):
        alone(DAYS.view(np.int64))


@pytest.mark.parametrize("use", USES)
def test_dates_are_refused_where_other_units_or_text_were_learned(use):
    layer = adapted(USES[use](), TIMES.assign(t=MICROSECONDS))
    assert_same(layer(TIMES), layer(TIMES.assign(t=MICROSECONDS)))
    for learned in (MICROSECONDS // 10**6, np.datetime_as_string(DAYS))[: 1 + (use != "values")]:
        with pytest.raises(TypeError, match="holds dates"):
            adapted(layer, TIMES.assign(t=learned))(TIMES)


@pytest.mark.parametrize("kind", UNKEYED)
def test_float32_is_refused_for_times_seconds_apart(kind):
    layer = adapted(UNKEYED[kind](), SECONDS)
    model = keras.Sequential([keras.Input([1], dtype="float64"), layer])
    assert len(np.unique(model.predict(tf.data.Dataset.from_tensors(SECONDS), verbose=0))) == 8
    for call in (
        lambda: layer(np.float32(SECONDS)),
        lambda: model.predict(SECONDS, verbose=0),
        lambda: keras.Sequential([layer])(SECONDS),
        lambda: type(layer).from_config(layer.get_config())(np.float32(SECONDS)),
    ):
        with pytest.raises(TypeError, match="float32, which is too coarse"):
            call()


@pytest.mark.parametrize("kind", UNKEYED)
def test_float32_serves_ordinary_data_and_data_that_it_held(kind):
    random = np.random.default_rng(0)
    table = {
        "year": np.full(99, 2013.0),
        "longitude": random.normal(-73.98, 0.02, 99),
        "seconds of a year": 1.7e9 + random.uniform(0, 3e7, 99),
        "ids": 16_000_000 + np.arange(99),
        "noise": np.array([0.3, 0.1 + 0.2, 0.3] * 33),
        "narrow": np.float32(1e6 + random.random(99)),
    }
    found = adapted(UNKEYED[kind](), table)({n: np.float32(part) for n, part in table.items()})
    assert np.isfinite(list(found.values())).all()


def test_a_dtype_must_serve_each_key_too():
    table = {"k": np.arange(8) // 4, "t": SECONDS[:, 0] + np.arange(8) // 4 * 1e8}
    rounded = table | {"t": np.float32(table["t"])}
    adapted(StandardScaling(columns="t"), table)(rounded)
    with pytest.raises(TypeError, match="too coarse"):
        adapted(StandardScaling(by="k"), table)(rounded)


@pytest.mark.parametrize(
    ("dtype", "values"), [("bfloat16", np.arange(1000, 1008)), ("float16", 10_000 * np.arange(8))]
)
def test_16_bits_are_refused_where_they_lose_the_values(dtype, values, set_dtype_policy):
    set_dtype_policy(f"mixed_{dtype}")
    values = np.float32(values)[:, None]
    for layer in (adapted(QuantileDiscretization(8), values), adapted(StandardScaling(), values)):
        with pytest.raises((TypeError, ValueError), match=f"{dtype}, which is too coarse.*Input"):
            layer(tf.cast(values, dtype))
        model = keras.Sequential([keras.Input([1], dtype="float32"), layer])
        assert len(np.unique(tf.cast(model(values), tf.float32))) == 8
    with pytest.raises(TypeError, match="too coarse"):
        keras.Sequential([adapted(QuantileDiscretization(8), values)])(values)
    ordinary = np.float32([[0], [1], [2.3]])
    bins = keras.Sequential([adapted(QuantileDiscretization(3), ordinary)])(ordinary)
    assert bins.numpy().tolist() == [[0], [1], [2]]


def test_statistics_that_float32_would_merge_are_refused():
    table = {"k": np.arange(8), "t": SECONDS[:, 0]}
    with pytest.raises(ValueError, match="dtype='float64'"):
        adapted(unfolded("k", {"last": Max("t")}), table)
    layer = adapted(unfolded("k", {"last": Max("t")}, dtype="float64"), table)
    assert layer(table)["last"].numpy().tolist() == table["t"].tolist()
