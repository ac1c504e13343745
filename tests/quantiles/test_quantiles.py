import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_custom_ops as tfco

DECILES = np.arange(1, 10) / 10
COLUMNS = {"a": np.arange(1, 101), "b": np.arange(1001, 1101, dtype=np.float32)}
rows = tf.data.Dataset.from_tensor_slices


def test_flight_delays(flights):
    deciles = tfco.quantiles(flights["dep_delay"], DECILES, epsilon=0.001)
    assert deciles.numpy().tolist() == [-7, -6, -4, -3, -2, 0, 6, 18, 49]


@pytest.mark.parametrize("form", ["arrays", "frame", "dicts", "pairs"])
def test_weighted_flight_delays(flights, form):
    frame = flights[["dep_delay", "distance"]]
    delays, distances = (rows(frame[name].to_numpy()).batch(5000) for name in frame)
    data, weights = {
        "arrays": (frame["dep_delay"], frame["distance"]),
        "frame": (frame, "distance"),
        "dicts": (rows(dict(frame)).batch(5000), "distance"),
        "pairs": (tf.data.Dataset.zip((delays, distances)), None),
    }[form]
    result = tfco.quantiles(data, DECILES, epsilon=0.001, weights=weights, weighted=True)
    if isinstance(weights, str):
        assert list(result) == ["dep_delay"]
    assert tf.nest.flatten(result)[0].numpy().tolist() == [-7, -5, -4, -3, -1, 1, 6, 16, 44]


@pytest.mark.filterwarnings("error")
def test_a_pair_is_features_and_labels_unless_the_caller_says():
    pairs = rows((np.arange(1, 100), np.arange(1, 100) > 80)).batch(8)
    for data in (pairs, list(pairs), list(pairs.as_numpy_iterator())):
        assert tfco.quantiles(data, 0.5) == tfco.quantiles(iter(data), 0.5) == 50
        assert tfco.quantiles(data, 0.5, weighted=True) == 90
    assert tfco.quantiles(pairs.map(lambda x, w: (x, "label", w)), 0.5) == 90


def test_many_columns_in_one_pass():
    reads = tf.Variable(0)
    counted = rows(COLUMNS).map(lambda row: (reads.assign_add(1), row)[1])
    result = tfco.quantiles(counted.batch(7), [0.5], epsilon=0.01)
    assert reads == 100
    assert result == {"a": 50, "b": 1050}
    assert (result["a"].dtype, result["b"].dtype) == (tf.int64, tf.float32)


@pytest.mark.parametrize("hold", [dict, pd.DataFrame, rows])
def test_columns_as_people_hold_them(hold):
    assert tfco.quantiles(hold(COLUMNS), 0.5) == {"a": 50, "b": 1050}


@pytest.mark.parametrize("hold", [np.ndarray.tolist, tf.constant, rows, lambda x: rows(x).batch(3)])
def test_a_matrix_is_pooled_unless_asked(hold):
    matrix = hold(np.arange(20).reshape(10, 2))
    assert tfco.quantiles(matrix, [0, 1]).numpy().tolist() == [0, 19]
    assert tfco.quantiles(matrix, [0, 1], per_column=True).numpy().tolist() == [[0, 18], [1, 19]]


@pytest.mark.parametrize(
    "hold", [dict, pd.DataFrame, lambda x: rows(x).batch(7), lambda x: rows(x).batch(5, True)]
)
def test_a_table_by_column(hold):
    assert tfco.quantiles(hold(COLUMNS), [0.5], per_column=True) == {"a": [50], "b": [1050]}


def test_dicts_of_dicts():
    for data in ({"x": COLUMNS}, rows({"x": COLUMNS}).batch(7)):
        assert tfco.quantiles(data, 0.5) == {"x": {"a": 50, "b": 1050}}


@pytest.mark.parametrize("hold", [list, np.float32, tf.constant])
def test_float32_fractions_mean_their_decimals(hold):
    assert tfco.quantiles(range(1, 11), hold([0.1, 0.3, 0.6])).numpy().tolist() == [1, 3, 6]


def test_in_a_function_each_call_starts_afresh():
    @tf.function
    def maxima(count):
        from_dataset = tfco.quantiles(tf.data.Dataset.range(count).batch(3), 1)
        return [from_dataset, tfco.quantiles(tf.range(count), tf.constant(1.0))]

    assert [maxima(tf.constant(count, tf.int64)) for count in (100, 10)] == [[99, 99], [9, 9]]


@pytest.mark.parametrize(
    ("make_data", "options", "error", "message"),
    [
        (lambda: rows([1]).repeat(), {}, ValueError, "endless"),
        (lambda: rows({"city": ["x"]}), {}, TypeError, r"data\['city'\] must be floats.* string"),
        (lambda: {"city": ["x"]}, {}, TypeError, r"data\['city'\] must be floats"),
        (lambda: rows(COLUMNS), {"weights": "w"}, ValueError, r"'w', but .* are \['a', 'b'\]"),
        (lambda: rows([1, 2]), {"weights": [1, 2]}, ValueError, "cannot follow the batches"),
        (lambda: rows(([1], [1], [1], [1])), {}, ValueError, "got 4 parts"),
        (lambda: rows([1]), {"weighted": True}, ValueError, "needs .* pairs"),
        (lambda: COLUMNS, {"columns": ["a", "z"]}, ValueError, "column 'z'"),
        (lambda: rows(([1], [1], [1])), {"weights": 2}, ValueError, "no other weights"),
        (lambda: (np.ones(2), np.ones(2)), {}, TypeError, "tuple of arrays"),
        (
            lambda: rows(([1], [-1])),
            {"weighted": True},
            tf.errors.InvalidArgumentError,
            r"weights\[0\] is -1",
        ),
        (lambda: rows([1]).batch(2), {"per_column": True}, ValueError, "last axis of known size"),
        (lambda: rows([1]), {"fractions": [50]}, ValueError, "between 0 and 1, got 50"),
    ],
)
def test_mistakes(make_data, options, error, message):
    with pytest.raises(error, match=message):
        tfco.quantiles(make_data(), **{"fractions": [0.5], **options})
