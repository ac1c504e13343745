"""What group_by_reducer adds to stock: other keys, other orders, and the keys in the output."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from support.groups import COUNT, SUM, Reducer, elements, steps, unoptimized

import tf_custom_ops as tfco

group_by = tfco.data.group_by_reducer
ORDERS = ["sorted", "first_seen", "consecutive"]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
TEXTS = [b"", b"\0", b"a", b"a\0", b"ab", b"\xff", "é".encode(), b"x" * 40, b"x" * 40 + b"y"]


def expected_counts(keys, order):
    if order == "consecutive":
        return [(key, len(list(run))) for key, run in itertools.groupby(keys)]
    distinct = sorted(set(keys)) if order == "sorted" else dict.fromkeys(keys)
    return [(key, keys.count(key)) for key in distinct]


def draw(choices, dtype, seed=0):
    picks = np.random.default_rng(seed).integers(len(choices), size=60)
    return np.array(choices, dtype)[picks]


def extremes(dtype):
    limits = np.iinfo(dtype)
    return draw([limits.min, limits.max, limits.max // 2 + 1, 0, 1], dtype)


def check_counts(columns, keys, order):
    rows = tf.data.Dataset.from_tensor_slices({"key": columns})
    groups = rows.apply(group_by(lambda row: row["key"], COUNT, order=order, with_keys=True))
    assert groups.element_spec == (rows.element_spec["key"], tf.TensorSpec([], tf.int32))
    assert [
        (tf.nest.map_structure(lambda part: part.numpy(), key), count) for key, count in groups
    ] == expected_counts(keys, order)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_keys_sort_by_value(dtype):
    check_counts(extremes(dtype), extremes(dtype).tolist(), "sorted")


@pytest.mark.parametrize("order", ORDERS)
def test_string_keys(order):
    check_counts(draw(TEXTS, object), draw(TEXTS, object).tolist(), order)


@pytest.mark.parametrize("order", ORDERS)
def test_tuple_keys(order):
    # ("a", "bc") and ("ab", "c") must stay apart.
    columns = (
        draw([b"a", b"ab"], object, 1),
        draw([b"bc", b"c"], object, 2),
        draw([False, True], bool, 3),
        draw([-1, 1], np.int32, 4),
    )
    check_counts(columns, list(zip(*columns, strict=True)), order)


@pytest.mark.parametrize("init_func", [lambda a, b: a * 10 + b, lambda key: key[0] * 10 + key[1]])
def test_init_func_takes_a_tuple_whole_or_in_parts(init_func):
    reducer = Reducer(init_func, lambda state, _: state, lambda state: state)
    groups = tf.data.Dataset.range(4).apply(group_by(lambda x: (x % 2, x // 2), reducer))
    assert elements(groups) == [0, 1, 10, 11]


@pytest.mark.parametrize("order", ORDERS)
def test_a_key_of_unknown_shape_comes_out_as_a_scalar(order):
    def key_func(x):
        return tf.numpy_function(lambda x: np.array([x // 2]), [x], tf.int64)

    groups = tf.data.Dataset.range(3).apply(group_by(key_func, SUM, order=order, with_keys=True))
    assert elements(groups) == [(0, 1), (1, 2)]


def test_order_kept():
    keys = tf.data.Dataset.from_tensor_slices([7, 7, 7, 2, 5, 5])
    groups = keys.apply(group_by(lambda x: x, COUNT, order="first_seen", with_keys=True))
    assert elements(groups) == [(7, 3), (2, 1), (5, 2)]


@pytest.mark.parametrize("order", ["sorted", "first_seen"])
def test_orders_that_wait_for_the_end_refuse_endless_input(order):
    with pytest.raises(ValueError, match=r"consecutive.*endless"):
        tf.data.Dataset.counter().apply(tfco.data.group_by_reducer(abs, SUM, order=order))


def test_endless_input():
    pulled = tf.Variable(0)

    def counted(x):
        pulled.assign_add(1)
        return x

    endless = tf.data.Dataset.counter().map(counted)
    groups = endless.apply(group_by(lambda x: x // 3, SUM, order="consecutive", with_keys=True))
    assert elements(unoptimized(groups.take(2))) == [(0, 3), (1, 12)]
    assert pulled.numpy() == 7


@pytest.mark.parametrize("order", ORDERS)
def test_an_error_costs_only_its_own_row_or_group(order):
    # init_func fails for the key 1, reduce_func for the row 4, finalize_func for the key 3.
    reducer = Reducer(
        lambda key: (key, 0 // (key - 1)),
        lambda state, x: (state[0], state[1] + x + 0 // (x - 4)),
        lambda key, total: total + 0 // (key - 3),
    )
    groups = tf.data.Dataset.range(10).apply(group_by(lambda x: x // 2, reducer, order=order))
    outcomes = steps(iter(groups))
    assert outcomes.count(tf.errors.InvalidArgumentError) == 4
    assert [outcome for outcome in outcomes if isinstance(outcome, int)] == [1, 5, 17]


@pytest.mark.parametrize("order", ORDERS)
def test_no_rows_give_no_groups(order):
    assert not elements(tf.data.Dataset.range(0).apply(group_by(tf.as_string, SUM, order=order)))


@pytest.mark.parametrize(
    "key_func", [lambda x: (), lambda x: (x, 0.5), lambda x: tf.ragged.range(x), lambda x: None]
)
def test_unfit_keys_are_refused(key_func):
    with pytest.raises(ValueError, match="but key_func gives"):
        tf.data.Dataset.range(1).apply(group_by(key_func, SUM))


def test_unknown_options_are_refused():
    with pytest.raises(ValueError, match=r"order must be one of .*'first_seen'.*got 'random'"):
        group_by(abs, SUM, order="random")
    with pytest.raises(TypeError, match="with_keys must be a bool, got 'no'"):
        group_by(abs, SUM, with_keys="no")
