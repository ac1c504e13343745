"""The inputs that group_by_reducer reads by itself, and the states that it extends in place."""

import numpy as np
import pytest
import tensorflow as tf
from support.groups import SUM, Reducer, elements, restored, save, step, steps, unoptimized

import tf_custom_ops as tfco

STOCK, OURS = tf.data.experimental.group_by_reducer, tfco.data.group_by_reducer
NUMBERS = np.arange(1, 15)


def slices():
    return tf.data.Dataset.from_tensor_slices(NUMBERS)


def failing_at_fives(x):
    return x + 0 // (x % 5)


def uneven_batches():
    sizes = tf.data.Dataset.from_tensor_slices([3, 0, 1, 6])
    return sizes.map(lambda n: tf.range(n, 2 * n, dtype=tf.int64)).unbatch()


def every_kind_of_column():
    columns = {
        "x": NUMBERS,
        "text": NUMBERS.astype(str),
        "half": NUMBERS.astype(np.float16),
        "pairs": np.stack([NUMBERS, -NUMBERS], 1),
        "ragged": tf.ragged.range(NUMBERS % 3),
        "unused": np.zeros([14, 2]),
    }
    return tf.data.Dataset.from_tensor_slices(columns)


def add_columns(row):
    numbers = [tf.strings.length(row["text"]), row["half"], row["pairs"][1], tf.size(row["ragged"])]
    return row["x"] * 3 + sum(tf.cast(number, tf.int64) for number in numbers)


def parsed_examples():
    def example(x):
        feature = tf.train.Feature(int64_list=tf.train.Int64List(value=[x]))
        return tf.train.Example(features=tf.train.Features(feature={"x": feature}))

    records = [b"?" if x == 6 else example(x).SerializeToString() for x in NUMBERS]
    spec = {"x": tf.io.FixedLenFeature([], tf.int64)}
    rows = tf.data.Dataset.from_tensor_slices(records).prefetch(1)
    return rows.map(lambda record: tf.io.parse_single_example(record, spec)["x"])


def counting_map():
    calls = tf.Variable(np.int64(0))
    return slices().map(lambda x: x + calls.assign_add(1) - calls)


def map_with_capture():
    table = tf.constant(np.arange(300) * 7)
    return slices().map(lambda x: table[x], num_parallel_calls=2)


INPUTS = {
    "slices": slices,
    "no_slices": lambda: tf.data.Dataset.from_tensor_slices(NUMBERS[:0]),
    "unbatch": uneven_batches,
    "failing_batches": lambda: slices().batch(4).map(failing_at_fives).unbatch(),
    "failing_map": lambda: slices().map(failing_at_fives),
    "maps_and_filters": lambda: (
        uneven_batches()
        .map(lambda x: (x, x * x))
        .filter(lambda x, _: failing_at_fives(x) != 7)
        .map(lambda x, square: square - x)
    ),
    "columns": lambda: every_kind_of_column().map(add_columns),
    "batched_columns": lambda: every_kind_of_column().batch(5).unbatch().map(add_columns),
    "filtered_columns": lambda: (
        every_kind_of_column().filter(lambda row: row["text"] != "3").map(lambda row: row["x"])
    ),
    "examples": parsed_examples,
    "capture": map_with_capture,
    "stateful_map": counting_map,
    "large_map": lambda: slices().map(lambda x: tf.reduce_sum(tf.fill([x, x], x)), 2),
}


@pytest.mark.parametrize("name", INPUTS)
def test_same_groups_and_errors(name):
    stock, ours = (INPUTS[name]().apply(op(lambda x: x % 4, SUM)) for op in (STOCK, OURS))
    assert steps(iter(ours.repeat(2))) == steps(iter(stock.repeat(2)))


@pytest.mark.parametrize("order", ["sorted", "consecutive"])
@pytest.mark.parametrize(
    "name", ["slices", "unbatch", "failing_batches", "maps_and_filters", "batched_columns"]
)
def test_resumes_from_every_point(name, order):
    reducer = Reducer(SUM.init_func, lambda total, x: total + failing_at_fives(x + 1), tf.identity)
    groups = unoptimized(INPUTS[name]().apply(OURS(lambda x: x // 4, reducer, order=order)))
    outcomes = steps(iter(groups))
    iterator = iter(groups)
    for done in range(len(outcomes) + 2):
        saved = save(iterator)
        assert steps(restored(groups, saved)) == outcomes[done:]
        iterator = restored(groups, saved)
        step(iterator)


def test_records_are_parsed_as_by_tensorflow_whatever_their_bytes():
    def record(**lists):
        kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
        example = tf.train.Example()
        for name, values in lists.items():
            getattr(example.features.feature[name], kinds[type(values[0])]).value.extend(values)
        return example.SerializeToString(deterministic=True)

    plain = {"i": [-5], "f": [0.5], "s": [b"text"], "unused": [1, 2]}
    whole = record(**plain)
    records = [whole, whole + record(i=[7]), record(i=[1], s=[b""])]
    records += [record(**plain | {name: other}) for name in "ifs" for other in plain.values()]
    records += [whole[:end] for end in range(len(whole))]
    records += [
        whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :]
        for at in range(len(whole))
        for bit in (1, 2, 8, 128)
    ]
    spec = {
        "i": tf.io.FixedLenFeature([], tf.int64),
        "f": tf.io.FixedLenFeature([], tf.float32, default_value=-1),
        "s": tf.io.FixedLenFeature([], tf.string),
    }
    rows = tf.data.Dataset.from_tensor_slices((np.arange(len(records)), records))
    rows = rows.map(lambda key, data: (key, tf.io.parse_single_example(data, spec)))
    start = np.int64(0), {"i": np.int64(0), "f": 0.0, "s": ""}
    last = Reducer(lambda _: start, lambda _, row: row, lambda *state: state)
    stock, ours = (rows.apply(op(lambda key, _: key, last)).ignore_errors() for op in (STOCK, OURS))
    assert elements(ours) == (expected := elements(stock))
    assert 50 < len(expected) < len(records) - 50


def test_a_checkpoint_of_a_longer_input_is_refused():
    def groups(count):
        rows = tf.data.Dataset.from_tensor_slices(NUMBERS[:count])
        return unoptimized(rows.apply(OURS(lambda x: x, SUM, order="consecutive")))

    with pytest.raises(tf.errors.InvalidArgumentError, match="14 rows left of 3"):
        restored(groups(3), save(iter(groups(14))))


def test_a_batch_with_columns_of_two_lengths_is_refused():
    batches = tf.data.Dataset.range(2, 4).map(lambda n: (tf.range(n), tf.range(2 * n - 2)))
    groups = batches.unbatch().apply(OURS(lambda x, _: x, Reducer(abs, lambda s, _: s, abs)))
    assert steps(iter(groups)) == [tf.errors.InvalidArgumentError, 0, 1]


def write(array, x):
    return array.write(array.size(), x)


def empty_array(_):
    return tf.TensorArray(tf.int64, 0, dynamic_size=True)


def empty_list(_):
    return tf.zeros([0], tf.int64)


def append(rows, x):
    return tf.concat([rows, [x]], 0)


def finish(state):
    return state.stack() if isinstance(state, tf.TensorArray) else state


GROWING = {
    "vector": (empty_list, append),
    "rows": (lambda _: tf.zeros([0, 2], tf.int64), lambda s, x: tf.concat([s, [[x, -x]]], 0)),
    "one_row": (lambda _: tf.zeros([1, 0], tf.int64), lambda s, x: tf.concat([s, [[x]]], -1)),
    "columns": (lambda _: tf.zeros([2, 0], tf.int64), lambda s, x: tf.concat([s, [[x], [x]]], 1)),
    "itself": (lambda key: key[None], lambda s, x: tf.concat([s, s[-1:] + x, s[:1]], 0)),
    "head": (lambda _: tf.range(64, dtype=tf.int64), lambda s, x: append(s, x)[:-9]),
    "two_ways": (empty_list, lambda s, x: append(s, x) * 2 - append(s, -x)),
    "sometimes": (empty_list, lambda s, x: tf.cond(x % 3 > 0, lambda: append(s, x), lambda: s)),
    "words": (lambda _: tf.zeros([0], tf.string), lambda s, x: append(s, tf.as_string(x * 9**19))),
    "join": (lambda _: "", lambda s, x: tf.strings.join([s, tf.as_string(x)], ", ")),
    "plus": (lambda _: "", lambda s, x: s + "-" + tf.as_string(x)),
    "read_again": (lambda _: "", lambda s, x: s + "ab" + tf.strings.substr(s + "c", 0, 3)),
    "array": (empty_array, write),
    "fixed_array": (
        lambda _: tf.TensorArray(tf.int64, 4, element_shape=[]),
        lambda array, x: array.write(tf.cast(x % 4, tf.int32), x),
    ),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_growing_state_is_unchanged_by_a_failure(name):
    start, grow = GROWING[name]

    def grow_then_fail(state, x):
        grown = grow(state[0], x)
        with tf.control_dependencies([finish(grown)]):
            return grown, state[1] + failing_at_fives(tf.identity(x))

    reducer = Reducer(
        lambda key: (start(key), np.int64(0)), grow_then_fail, lambda s, total: (finish(s), total)
    )
    # TensorFlow's own op cannot trace every one of these, so Python is the reference.
    expected = []
    for key in np.arange(2):
        state, total = start(tf.constant(key)), 0
        for x in NUMBERS[(key == NUMBERS % 2) & (NUMBERS % 5 > 0)]:
            state, total = grow(state, tf.constant(x)), total + x
        expected.append((tf.convert_to_tensor(finish(state)), total))
    groups = slices().apply(OURS(lambda x: x % 2, reducer))
    assert steps(iter(groups)) == [tf.errors.InvalidArgumentError] * 2 + elements(expected)


@pytest.mark.parametrize("name", ["vector", "join", "array"])
def test_two_states_that_share_a_value_grow_apart(name):
    start, grow = GROWING[name]

    def fork(state, x):
        first, second = state
        return grow(first, x), tf.cond(x < 6, lambda: first, lambda: grow(second, -x))

    reducer = Reducer(lambda k: (start(k), start(k)), fork, lambda a, b: (finish(a), finish(b)))
    first, second = start(0), start(0)
    for x in NUMBERS[:4]:
        second = grow(second, tf.constant(x))
    for x in NUMBERS:
        first = grow(first, tf.constant(x))
        second = grow(second, tf.constant(-x)) if x >= 6 else second
    groups = slices().apply(OURS(lambda x: x * 0, reducer))
    assert elements(groups) == elements([(finish(first), finish(second))])
