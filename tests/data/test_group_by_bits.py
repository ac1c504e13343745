"""The arithmetic of group_by_reducer has the bits of TensorFlow's own op."""

import inspect
import operator
import random

import numpy as np
import pytest
import tensorflow as tf
from support.groups import Reducer, steps

import tf_custom_ops as tfco

STOCK, OURS = tf.data.experimental.group_by_reducer, tfco.data.group_by_reducer


def assert_same(rows, key_func, reducer):
    stock, ours = (steps(iter(rows.apply(op(key_func, reducer)))) for op in (STOCK, OURS))
    assert any(not isinstance(outcome, type) for outcome in stock)
    assert ours == stock


def noise(dtype, shape=(), count=96, columns=3):
    values = np.random.default_rng(0).normal(size=(columns, count, *shape)).astype(dtype)
    return tf.data.Dataset.from_tensor_slices((np.arange(count) % 24, *values))


def by_first(key, *_):
    return key


def folding(update, start):
    """A reducer whose state becomes `update(state, a, b, c)`."""
    return Reducer(lambda _: start, lambda state, row: update(state, *row[1:]), lambda *s: s)


SOURCES = {
    "slices": lambda rows: rows,
    "cache": lambda rows: rows.cache(),
    "unbatch": lambda rows: rows.batch(7).unbatch(),
    "map": lambda rows: rows.map(lambda key, a, b, c: (key, a * 3, b - a, c)),
    "sum_in_map": lambda rows: rows.map(lambda key, a, b, c: (key, a + b + c * c, b, c)),
}


@pytest.mark.parametrize("shape", [(), (3,)])
@pytest.mark.parametrize("source", SOURCES)
def test_sums_of_several_terms(source, shape):
    def update(state, a, b, c):
        s, t, u, v = state
        return s + a * b + b, t + a + 0.1, u + a + b + c * a, v + tf.exp(a) + b + tf.abs(c)

    start = (np.zeros(shape, np.float32),) * 4
    assert_same(SOURCES[source](noise(np.float32, shape)), by_first, folding(update, start))


UNARY = [operator.neg, tf.abs, tf.tanh, tf.identity, lambda x: tf.reshape(x, tf.shape(x))]
BINARY = [*[operator.add] * 6, operator.sub, operator.mul, operator.mul, tf.maximum, tf.minimum]
BINARY += [lambda x, y: x / (1 + tf.square(y)), lambda x, y: tf.where(x > y, x, y * 2)]
BINARY += [lambda x, y: tf.cond(tf.reduce_sum(x) > 0, lambda: x + y + x * y, lambda: y)]


def random_expression(rng, leaves, depth):
    """Uses no leaf twice. If a sum and another op share a term, TensorFlow's own bits depend on
    which of its threads is done first."""
    if depth == 0 or rng.random() < 0.15:
        return leaves.pop(rng.randrange(len(leaves)))
    arity, ops = (1, UNARY) if rng.random() < 0.2 else (2, BINARY)
    return rng.choice(ops)(*(random_expression(rng, leaves, depth - 1) for _ in range(arity)))


@pytest.mark.parametrize("seed", range(12))
def test_random_arithmetic(seed):
    dtype, shape = [np.float32, np.float64][seed % 2], [(), (), (2,)][seed % 3]

    def update(state, *row):
        rng = random.Random(seed)
        leaves = [*row, *(tf.constant(0.1 * i, dtype, shape) for i in range(1, 9))]
        return tuple(s + random_expression(rng, leaves, 3) for s in state)

    rows = noise(dtype, shape, columns=24)
    assert_same(rows, by_first, folding(update, (np.zeros(shape, dtype),) * 4))


INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64"]


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = [0, 1, 7, -1, -7, limits.min, limits.max, limits.max // 2 + 1]
        return np.array([value for value in values if value >= limits.min], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal * 3, limits.tiny, 0.3, 2.5, limits.max, np.inf, np.nan]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def assert_same_on_each_row(columns, function):
    """Each row is a group, whose result is `function(*row)`."""
    keys = np.arange(len(columns[0]))
    rows = tf.data.Dataset.from_tensor_slices((keys, *columns))
    specs = tf.function(function).get_concrete_function(*rows.element_spec[1:]).outputs
    start = tuple(tf.zeros([], spec.dtype) for spec in specs)
    assert_same(rows, by_first, folding(lambda _, *row: tuple(function(*row)), start))


def all_pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype))]


def apply_ops(names, *operands):
    """The results of those of the ops that TensorFlow has a kernel for at this dtype."""
    results = []
    for name in names.split():
        op = getattr(tf.raw_ops, name)
        inputs = list(inspect.signature(op).parameters)[: len(operands)]
        with tf.init_scope():
            try:
                op(**dict.fromkeys(inputs, tf.ones([], operands[0].dtype)))
            except (tf.errors.NotFoundError, tf.errors.InvalidArgumentError):
                continue
        results.append(op(**dict(zip(inputs, operands, strict=True))))
    return results


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_each_op_on_edge_values(dtype):
    binary = "Add AddV2 Sub Mul SquaredDifference Maximum Minimum BitwiseAnd BitwiseOr BitwiseXor"
    binary += " Equal NotEqual Less LessEqual Greater GreaterEqual"
    binary += " RealDiv Div DivNoNan" * (dtype in FLOATS)

    def every_op(a, b):
        return [
            *apply_ops(binary, a, b),
            *apply_ops("Neg Abs Square Sqrt Floor IsNan IsFinite ZerosLike", a),
            tf.where(tf.equal(a, b), b, a),
            tf.compat.v1.where(tf.equal(a, b), b, a),
            tf.add_n([a, b, a * b]),
        ]

    assert_same_on_each_row(all_pairs(dtype), every_op)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_and_its_errors(dtype):
    a, b = all_pairs(dtype)
    overflows = (a == np.iinfo(dtype).min) & (b == -1)  # It kills TensorFlow's own process.
    columns = a[~overflows], b[~overflows]
    assert_same_on_each_row(columns, lambda a, b: apply_ops("FloorDiv FloorMod", a, b))


def in_rows(values, width):
    """Each value `width` times in a row, and then rows of mixed values."""
    mixed = np.random.default_rng(0).permutation(np.tile(values, 2))
    return np.concatenate([np.repeat(values, width), np.resize(mixed, 24 * width)]).reshape(
        -1, width
    )


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_each_op_on_short_tensors(dtype):
    binary = "Add AddV2 Sub Mul SquaredDifference Maximum Minimum"
    binary += " Equal NotEqual Less LessEqual Greater GreaterEqual" + " RealDiv" * (dtype in FLOATS)

    def every_op(a, b):
        pairs = [(a, b), (a[0], b), (a, b[-1]), (a[:1], b), (a[:16, None], b[None, :1])]
        return [
            *(result for pair in pairs for result in apply_ops(binary, *pair)),
            *apply_ops("Square", a),
            tf.where(tf.equal(a, b), b[0], a),
            tf.where(tf.equal(a[0], b[0]), b, a),
        ]

    # 19 elements fill the kernel's widest vectors of floats, and leave a rest.
    assert_same_on_each_row([in_rows(values, 19) for values in all_pairs(dtype)], every_op)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", *FLOATS])
def test_top_k_with_ties_and_edge_values(dtype):
    def every_k(a):
        sizes = [(0, True), (1, True), (2, True), (4, True), (6, True), (4, False)]
        return [part for k, ordered in sizes for part in tf.math.top_k(a, k, ordered)]

    assert_same_on_each_row(
        [np.random.default_rng(0).choice(edge_values(dtype), (200, 6))], every_k
    )


@pytest.mark.parametrize("dtype", ["bool", "int16", "int64", "float16", "float32", "U1"])
def test_stacking_and_indexing_with_their_errors(dtype):
    def rearrange(a, i):
        stacked = [tf.stack([a[0], a[i], a[-1]]), tf.stack([a[1]]), tf.stack([a]), tf.stack([a, a])]
        expanded = [tf.expand_dims(a[2], -1), tf.expand_dims(a, i), tf.stack([a], axis=1)]
        return [*stacked, *expanded, a[tf.cast(i, tf.int32)], a[i:], a[:1][0]]

    indices = np.arange(-5, 5)
    vectors = (np.arange(3 * len(indices)).reshape(-1, 3) % 7).astype(dtype)
    assert_same_on_each_row([vectors, indices], rearrange)


@pytest.mark.parametrize("source", SOURCES)
def test_sums_of_stacked_terms(source):
    def update(state, a, b, c):
        s, t = state
        return s + [a] + tf.expand_dims(b * c, 0) + 0.1, t + tf.stack([a, b]) + tf.stack([c, c]) * 3

    start = (np.zeros(1, np.float32), np.zeros(2, np.float32))
    assert_same(SOURCES[source](noise(np.float32)), by_first, folding(update, start))


@pytest.mark.parametrize("source", ["slices", "unbatch"])
def test_a_row_that_a_state_keeps_is_not_written_over(source):
    numbers = np.arange(96)
    columns = numbers % 24, np.outer(numbers, [1, 2, 3]), numbers.astype(str)
    rows = tf.data.Dataset.from_tensor_slices(columns)
    keep = folding(lambda _, *row: row, (np.zeros(3, np.int64), ""))
    assert_same(SOURCES[source](rows), by_first, keep)


def test_logic():
    def every_op(a, b):
        ops = apply_ops("LogicalAnd LogicalOr Equal NotEqual", a, b)
        return [*ops, ~a, tf.where(a, b, ~b), tf.raw_ops.ZerosLike(x=a)]

    assert_same_on_each_row(all_pairs("bool"), every_op)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_casts_in_and_out_of_range(dtype):
    values = edge_values(dtype)
    if dtype in FLOATS:
        ends = 2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64])
        ends = np.concatenate([ends, -ends]).astype(dtype)
        values = np.concatenate([values, ends, np.nextafter(ends, 0), ends * 1.5])
    targets = [other for other in ["bool", *INTEGERS, *FLOATS] if other != dtype]
    assert_same_on_each_row([values], lambda a: [tf.cast(a, other) for other in targets])


@pytest.mark.parametrize("count", [3, 8, 9, 10, 17])
def test_long_sums(count):
    def update(state, a, b, c):
        terms = [state[0], b, *(a * (i + 0.3) for i in range(count - 2))]
        return (tf.add_n(terms),)

    assert_same(noise(np.float32), by_first, folding(update, (np.float32(0),)))
