"""group_by_reducer against TensorFlow's own, in the same process."""

import collections
import threading

import numpy as np
import pytest
import tensorflow as tf
from support.groups import (
    SUM,
    Reducer,
    elements,
    failing_at,
    from_graph,
    steps,
    to_graph,
    unoptimized,
)

import tf_custom_ops as tfco

STOCK, OURS = tf.data.experimental.group_by_reducer, tfco.data.group_by_reducer
ZERO = np.int64(0)
Pair = collections.namedtuple("Pair", ["total", "count"])


def numbers():
    return tf.data.Dataset.from_tensor_slices(np.random.default_rng(0).integers(-50, 50, 40))


def by_remainder(x):
    return x % 5 - 2


def summing(term):
    return Reducer(lambda _: ZERO, lambda total, x: total + term(x), lambda total: total)


def mean():
    return by_remainder, Reducer(
        lambda _: (0.0, 0.0),
        lambda state, x: (state[0] + tf.cast(x, tf.float32) / 7, state[1] + 1),
        lambda total, count: total / count,
    )


def identities():
    return lambda x: x, Reducer(lambda key: key, lambda _, x: x, lambda last: last)


def extreme_keys():
    keys = tf.constant([-(2**63), 2**63 - 1, 0, -1, 2**32], tf.int64)
    return lambda x: keys[x % 5], Reducer(lambda key: key, lambda key, _: key, lambda key: key)


def subnormals():
    return by_remainder, Reducer(
        lambda _: 1e-30, lambda tiny, _: tiny * 0.08, lambda tiny: (tiny, tiny * 1e-3)
    )


def captured_tensors():
    a, b, c, d = (tf.constant(np.arange(300) + i) for i in range(4))
    return lambda x: x % a[3], Reducer(
        lambda key: key + b[5], lambda total, x: total + x * c[7], lambda total: total - d[9]
    )


def variables():
    calls = tf.Variable(ZERO)
    return by_remainder, summing(lambda x: x * calls.assign_add(1))


def lookup_table():
    pairs = tf.lookup.KeyValueTensorInitializer(np.arange(30), np.arange(30) % 4)
    table = tf.lookup.StaticHashTable(pairs, -1)
    return table.lookup, summing(table.lookup)


def cond():
    return lambda x: tf.cond(x > 0, lambda: x % 2, lambda: x % 3 - 5), SUM


def case():
    return by_remainder, summing(
        lambda x: tf.switch_case(tf.cast(x % 3, tf.int32), [lambda: x, lambda: -x, lambda: x * x])
    )


def while_loop():
    return by_remainder, summing(
        lambda x: tf.while_loop(lambda i, _: i < x, lambda i, t: (i + 1, t + i), (ZERO, ZERO))[1]
    )


def long_wide_loop():
    def body(i, a, b):
        return i + 1, tf.sort(a) + b, tf.cumsum(b) % 7

    def loop(total):
        start = (0, tf.range(4, dtype=tf.int64), tf.fill([4], total))
        return tf.while_loop(lambda i, *_: i < 3000, body, start, parallel_iterations=10**4)[1]

    return lambda x: ZERO, Reducer(SUM.init_func, SUM.reduce_func, loop)


def nested_calls():
    double = tf.function(lambda x: x * 2)
    return by_remainder, summing(tf.function(lambda x: double(x) + 1))


def nested_cond():
    absolute = tf.function(lambda x: tf.cond(x < 0, lambda: -x, lambda: x))
    return by_remainder, summing(tf.function(lambda x: absolute(x) + 1))


def call_that_is_not_inlined():
    square = tf.function(lambda x: x * x, experimental_attributes={"_noinline": True})
    return by_remainder, summing(square)


def compiled_call():
    return by_remainder, summing(tf.function(lambda x: x * x + 1, jit_compile=True))


def queue():
    waiting = tf.queue.FIFOQueue(1, tf.int64, shapes=[])

    def through_queue(x):
        waiting.enqueue(x)
        return waiting.dequeue()

    return by_remainder, summing(through_queue)


def named_device():
    def on_cpu(x):
        with tf.device("/cpu:0"):
            return x * 3

    return by_remainder, summing(on_cpu)


def py_function():
    return lambda x: tf.py_function(lambda x: x % 3, [x], tf.int64), summing(
        lambda x: tf.numpy_function(np.square, [x], tf.int64, stateful=False)
    )


def inner_dataset():
    def triangle(x):
        squares = tf.data.Dataset.range(x).map(tf.square, num_parallel_calls=2)
        return squares.reduce(ZERO, tf.add)

    return by_remainder, summing(triangle)


def captured_iterator():
    squares = iter(tf.data.Dataset.range(99).map(tf.square, num_parallel_calls=2))
    return by_remainder, summing(lambda x: x * squares.get_next())


def single_element():
    return by_remainder, summing(
        lambda x: tf.data.Dataset.from_tensors(x).prefetch(1).get_single_element()
    )


def switch_and_merge():
    def absolute(x):
        positive, negative = tf.raw_ops.Switch(data=x, pred=x < 0)
        return tf.raw_ops.Merge(inputs=[positive, -negative]).output

    return by_remainder, summing(absolute)


def merge_that_is_no_control_flow():
    def size(x):
        summary = tf.raw_ops.ScalarSummary(tags=tf.as_string(x), values=1.0)
        return tf.cast(tf.strings.length(tf.raw_ops.MergeSummary(inputs=[summary])), tf.int64)

    return by_remainder, summing(size)


def dataset_result():
    return by_remainder, Reducer(SUM.init_func, lambda n, _: n + 1, tf.data.Dataset.range)


def nested_state():
    return by_remainder, Reducer(
        lambda key: {"key": key, "pair": Pair(ZERO, 0), "text": ""},
        lambda state, x: {
            "key": state["key"],
            "pair": (state["pair"].total + x, state["pair"].count + 1),
            "text": state["text"] + tf.strings.as_string(x),
        },
        lambda state: state,
    )


def growing_state():
    return by_remainder, Reducer(
        lambda _: tf.zeros([0, 2], tf.int64),
        lambda rows, x: tf.concat([rows, [[x, -x]]], 0),
        lambda rows: rows,
    )


def growing_rank():
    return by_remainder, Reducer(lambda key: key, lambda state, _: state[None], tf.identity)


def sparse_state():
    def single(x):
        return tf.SparseTensor([[0]], [x], [2])

    return by_remainder, Reducer(
        single, lambda state, x: tf.sparse.concat(0, [state, single(x)]), lambda state: state
    )


def ragged_result():
    _, growing = growing_state()
    return by_remainder, Reducer(
        growing.init_func, growing.reduce_func, lambda rows: tf.ragged.range(rows[:, 0] % 4)
    )


def failing_functions():
    return lambda x: 60 // (x % 11) % 7, Reducer(
        lambda key: 12 // (key - 1), lambda total, x: total + 99 // (x % 6), lambda t: 9 // (t % 3)
    )


@pytest.mark.parametrize(
    "functions",
    [
        *[mean, identities, extreme_keys, subnormals, captured_tensors, variables, lookup_table],
        *[cond, case, while_loop, long_wide_loop, nested_calls, nested_cond],
        *[call_that_is_not_inlined, compiled_call, queue, named_device, py_function],
        *[inner_dataset, dataset_result, nested_state, growing_state, growing_rank, sparse_state],
        *[ragged_result, failing_functions, captured_iterator, single_element],
        *[switch_and_merge, merge_that_is_no_control_flow],
    ],
)
def test_same_elements_errors_and_spec(functions):
    stock, ours = (numbers().apply(group_by(*functions())) for group_by in (STOCK, OURS))
    assert ours.element_spec == stock.element_spec
    expected = steps(iter(stock))
    assert any(not isinstance(outcome, type) for outcome in expected)
    assert steps(iter(ours)) == expected


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "call_python",
    [
        lambda f, x: tf.py_function(f, [x], tf.int64),
        lambda f, x: tf.numpy_function(f, [x], tf.int64),
        lambda f, x: tf.numpy_function(f, [x], tf.int64, stateful=False),
    ],
)
def test_python_does_not_run_on_the_thread_that_iterates(call_python, nested):
    threads = set()

    def note_thread(x):
        threads.add(threading.get_ident())
        return x

    def term(x):
        return call_python(note_thread, x)

    reducer = summing(tf.function(term) if nested else term)
    groups = tf.data.Dataset.range(4).apply(OURS(lambda x: x % 2, reducer))
    assert elements(unoptimized(groups)) == [2, 4]
    assert threads and threading.get_ident() not in threads


def test_ragged_state_grows():
    reducer = Reducer(
        lambda _: tf.ragged.range(tf.zeros([0], tf.int64)),
        lambda rows, x: tf.concat([rows, tf.ragged.range([x])], 0),
        lambda rows: rows,
    )
    groups = tf.data.Dataset.range(4).apply(OURS(lambda x: x % 2, reducer))
    assert elements(groups) == [[[], [0, 1]], [[0], [0, 1, 2]]]


def test_tensor_array_state_grows():
    reducer = Reducer(
        lambda _: tf.TensorArray(tf.int64, 0, dynamic_size=True),
        lambda array, x: array.write(array.size(), x),
        lambda array: array.stack(),
    )
    stock, ours = (numbers().apply(group_by(by_remainder, reducer)) for group_by in (STOCK, OURS))
    assert ours.element_spec == stock.element_spec
    assert elements(ours) == elements(stock)


@pytest.mark.parametrize(
    "source",
    [
        lambda: tf.data.Dataset.range(0),
        lambda: tf.data.Dataset.range(1),
        lambda: failing_at(numbers(), [0, 7, 39]),
    ],
)
def test_unusual_inputs(source):
    stock, ours = (source().apply(group_by(by_remainder, SUM)) for group_by in (STOCK, OURS))
    assert steps(iter(ours.repeat(2))) == steps(iter(stock.repeat(2)))


def test_structured_elements():
    rows = numbers().map(lambda x: (x % 3, {"ragged": tf.ragged.range([x % 4]), "x": x}))
    reducer = summing(lambda row: tf.reduce_sum(row[1]["ragged"]) + row[1]["x"])
    stock, ours = (rows.apply(group_by(lambda key, _: key, reducer)) for group_by in (STOCK, OURS))
    assert elements(ours) == elements(stock)


@pytest.mark.parametrize("group_by", [STOCK, OURS])
@pytest.mark.parametrize(
    ("key_func", "reducer", "error", "words"),
    [
        (lambda x: tf.cast(x, tf.float32), SUM, ValueError, "key_func"),
        (lambda x: tf.stack([x, x]), SUM, ValueError, "key_func"),
        (by_remainder, Reducer(lambda _: 0, lambda _, x: x, abs), TypeError, "state"),
        (
            lambda x: tf.numpy_function(lambda x: np.array([x, x]), [x], tf.int64),
            SUM,
            tf.errors.InvalidArgumentError,
            "key_func",
        ),
    ],
)
def test_same_error_classes(group_by, key_func, reducer, error, words):
    with pytest.raises(error, match=words):
        list(numbers().apply(group_by(key_func, reducer)))


def test_a_state_of_another_structure_is_refused():
    with pytest.raises(TypeError, match="reduce_func takes the state"):
        numbers().apply(OURS(by_remainder, Reducer(SUM.init_func, lambda s, x: (s, x), abs)))


def in_function(build):
    return elements(tf.function(lambda: build().batch(99).get_single_element())())


def in_map(build):
    outer = tf.data.Dataset.range(1).map(lambda _: build().batch(99).get_single_element())
    return elements(outer.unbatch())


def in_flat_map(build):
    return elements(tf.data.Dataset.range(1).flat_map(lambda _: build()))


def in_session(build):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_one_shot_iterator(build().batch(99))
        return elements(session.run(iterator.get_next()))


def through_graph(build):
    return elements(from_graph(to_graph(build()), build().element_spec))


def with_options(build):
    options = tf.data.Options()
    options.experimental_optimization.map_fusion = True
    options.experimental_symbolic_checkpoint = True
    options.threading.private_threadpool_size = 1
    options.threading.max_intra_op_parallelism = 1
    return elements(build().with_options(options))


@pytest.mark.parametrize(
    "run", [in_function, in_map, in_flat_map, in_session, through_graph, with_options]
)
@pytest.mark.parametrize("functions", [captured_tensors, cond])
def test_every_way_of_running(run, functions):
    expected = elements(numbers().apply(STOCK(*functions())))
    assert run(lambda: numbers().apply(OURS(*functions()))) == expected


@pytest.mark.parametrize("functions", [cond, while_loop])
def test_old_control_flow_in_a_session(functions):
    tf.compat.v1.disable_control_flow_v2()
    try:
        ours = in_session(lambda: numbers().apply(OURS(*functions())))
    finally:
        tf.compat.v1.enable_control_flow_v2()
    assert ours == elements(numbers().apply(STOCK(*functions())))


def test_a_variable_on_another_device():
    config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        with tf.device("/cpu:1"):
            factor = tf.Variable(np.int64(3))
        with tf.device("/cpu:0"):
            groups = tf.data.Dataset.range(4).apply(
                OURS(lambda x: x % 2, summing(lambda x: x * factor))
            )
            iterator = tf.compat.v1.data.make_initializable_iterator(groups.batch(2))
        session.run(factor.initializer)
        session.run(iterator.initializer)
        assert session.run(iterator.get_next()).tolist() == [6, 12]


def call_raw(op, **changes):
    def traced(function, *dtypes):
        specs = [tf.TensorSpec([], dtype) for dtype in dtypes]
        return tf.function(function).get_concrete_function(*specs)

    functions = {
        "key_func": (lambda x: x % 2, tf.int64),
        "init_func": (lambda key: key * 100, tf.int64),
        "reduce_func": (lambda total, x: total + x, tf.int64, tf.int64),
        "finalize_func": (lambda total: -total, tf.int64),
        **changes,
    }
    handle = op(
        input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.range(5)),
        **{name: traced(*function) for name, function in functions.items()},
        **{f"{name}_other_arguments": [] for name in functions},
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return elements(tf.data.experimental.from_variant(handle, tf.TensorSpec([], tf.int64)))


@pytest.mark.parametrize("name", ["GroupByReducerDataset", "ExperimentalGroupByReducerDataset"])
def test_raw_ops(name):
    assert (
        call_raw(getattr(tfco.raw_ops, name)) == call_raw(getattr(tf.raw_ops, name)) == [-6, -104]
    )


@pytest.mark.parametrize("raw_ops", [tf.raw_ops, tfco.raw_ops])
@pytest.mark.parametrize(
    "changes",
    [
        {"key_func": (lambda x: tf.cast(x, tf.int32), tf.int64)},
        {"key_func": (lambda x: (x, x), tf.int64)},
        {"init_func": (lambda key: tf.cast(key, tf.float32), tf.int64)},
        {"reduce_func": (lambda a, b, c: a + b + c, tf.int64, tf.int64, tf.int64)},
        {"finalize_func": (lambda total: tf.cast(total, tf.int32), tf.int64)},
    ],
)
def test_raw_functions_that_do_not_fit(raw_ops, changes):
    with pytest.raises(tf.errors.InvalidArgumentError):
        call_raw(raw_ops.GroupByReducerDataset, **changes)


def test_the_drop_in_runs_our_op():
    graph = tf.compat.v1.GraphDef.FromString(to_graph(numbers().apply(OURS(*mean()))))
    assert [node.op for node in graph.node if "Group" in node.op] == ["Tfco>GroupByReducerDataset"]
