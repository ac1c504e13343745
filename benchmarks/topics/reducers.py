"""group_by_reducer beside TensorFlow's own."""

import functools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf_custom_ops as tfco
from benchmarks.harness import Bench, Comparison

Reducer = tf.data.experimental.Reducer
Row = dict[str, tf.Tensor]
Columns = dict[str, np.ndarray]

BUILT_IN = f"TensorFlow {tf.__version__.rsplit('.', 1)[0]}"
ROWS, GROUPS = 20_000, 100
ZERO = np.float32(0)


def mean_of(value: Callable[[Row], tf.Tensor], zero: Any = ZERO) -> Reducer:
    return Reducer(
        lambda _: (zero, ZERO),
        lambda state, row: (state[0] + value(row), state[1] + 1),
        lambda total, count: total / count,
    )


def mean() -> Reducer:
    return mean_of(lambda row: row["value"])


def mean_above_variable() -> Reducer:
    floor = tf.Variable(0.5)
    return mean_of(lambda row: tf.maximum(row["value"], floor))


def count() -> Reducer:
    return Reducer(lambda _: np.int64(0), lambda seen, _: seen + 1, lambda seen: seen)


def extremes() -> Reducer:
    return Reducer(
        lambda _: (np.float32(np.inf), np.float32(-np.inf)),
        lambda ends, row: (tf.minimum(ends[0], row["value"]), tf.maximum(ends[1], row["value"])),
        lambda least, greatest: (least, greatest),
    )


def welford() -> Reducer:
    def add(state: Row, row: Row) -> Row:
        seen, change = state["count"] + 1, row["value"] - state["mean"]
        average = state["mean"] + change / seen
        squares = state["squares"] + change * (row["value"] - average)
        return {"count": seen, "mean": average, "squares": squares}

    start = dict.fromkeys(("count", "mean", "squares"), ZERO)
    return Reducer(lambda _: start, add, lambda state: state["squares"] / state["count"])


def latest() -> Reducer:
    def add(state: tuple[tf.Tensor, tf.Tensor], row: Row) -> tuple[tf.Tensor, tf.Tensor]:
        is_later = row["time"] > state[0]
        return tf.where(is_later, row["time"], state[0]), tf.where(is_later, row["value"], state[1])

    return Reducer(lambda _: (np.int64(-1), ZERO), add, lambda _, value: value)


def conditional_sum() -> Reducer:
    def add(total: tf.Tensor, row: Row) -> tf.Tensor:
        return tf.cond(row["value"] > 1, lambda: total + row["value"], lambda: total)

    return Reducer(lambda _: ZERO, add, lambda total: total)


def concatenated() -> Reducer:
    return Reducer(
        lambda _: tf.zeros([0]),
        lambda values, row: tf.concat([values, [row["value"]]], 0),
        lambda values: values,
    )


def joined() -> Reducer:
    return Reducer(
        lambda _: "", lambda text, row: tf.strings.join([text, row["name"]], " "), lambda text: text
    )


def top_five() -> Reducer:
    return Reducer(
        lambda _: tf.fill([5], -np.inf),
        lambda top, row: tf.math.top_k(tf.concat([top, [row["value"]]], 0), 5).values,
        lambda top: top,
    )


def tensor_array() -> Reducer:
    return Reducer(
        lambda _: tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[]),
        lambda array, row: array.write(array.size(), row["value"]),
        lambda array: array.stack(),
    )


def by_key(row: Row) -> tf.Tensor:
    return row["key"]


def by_hash(row: Row) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(row["name"], 2**40)


# Each has its key function, its reducer, and the columns of its input.
TWELVE = {
    "a count": (by_key, count, "key value"),
    "a mean": (by_key, mean, "key value"),
    "minimum and maximum": (by_key, extremes, "key value"),
    "Welford's variance": (by_key, welford, "key value"),
    "the latest": (by_key, latest, "key time value"),
    "a tf.cond": (by_key, conditional_sum, "key value"),
    "a mean of vectors": (
        by_key,
        partial(mean_of, lambda row: row["vector"], np.zeros(8, np.float32)),
        "key vector",
    ),
    "a hashed key": (by_hash, mean, "name value"),
    "a list by tf.concat": (by_key, concatenated, "key value"),
    "tf.strings.join": (by_key, joined, "key name"),
    "the top five": (by_key, top_five, "key value"),
    "a TensorArray": (by_key, tensor_array, "key value"),
}
KINDS = TWELVE | {"a mean with a variable": (by_key, mean_above_variable, "key value")}


def make_columns(rows: int, groups: int) -> Columns:
    random = np.random.default_rng(0)
    keys = random.permutation(rows) % groups
    return {
        "key": keys,
        "name": np.char.add("user", keys.astype(str)),
        "time": random.integers(10**9, size=rows),
        "value": random.lognormal(size=rows).astype(np.float32),
        "vector": random.normal(size=(rows, 8)).astype(np.float32),
    }


@functools.cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def from_slices(columns: Columns) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(columns)


def from_range(columns: Columns) -> tf.data.Dataset:
    numbers = tf.data.Dataset.range(len(columns["key"]))
    return numbers.map(lambda i: {"key": i % GROUPS, "value": tf.cast(i, tf.float32) / 2})


def from_tfrecords(columns: Columns) -> tf.data.Dataset:
    path = str(Path(scratch().name, "rows.tfrecord"))
    with tf.io.TFRecordWriter(path) as writer:
        for key, value in zip(columns["key"], columns["value"], strict=True):
            example = tf.train.Example()
            example.features.feature["key"].int64_list.value.append(key)
            example.features.feature["value"].float_list.value.append(value)
            writer.write(example.SerializeToString())
    spec = {name: tf.io.FixedLenFeature([], column.dtype) for name, column in columns.items()}
    return tf.data.TFRecordDataset(path).map(lambda row: tf.io.parse_single_example(row, spec))


def from_csv(columns: Columns) -> tf.data.Dataset:
    path = Path(scratch().name, "rows.csv")
    np.savetxt(path, np.column_stack([columns["key"], columns["value"]]), "%d,%.6f")
    rows = tf.data.experimental.CsvDataset(str(path), [tf.int64, tf.float32])
    return rows.map(lambda key, value: {"key": key, "value": value})


def one_pass(
    group_by: Callable[..., Any],
    kind: str,
    source: Callable[[Columns], tf.data.Dataset] = from_slices,
    rows: int = ROWS,
    groups: int = GROUPS,
) -> Callable[[], object]:
    """From making the iterator to holding the results as arrays."""
    key_func, reducer, names = KINDS[kind]
    columns = make_columns(rows, groups)
    dataset = source({name: columns[name] for name in names.split()})
    batches = dataset.apply(group_by(key_func, reducer())).batch(16_384)
    return lambda: list(batches.as_numpy_iterator())


ours = partial(partial, one_pass, tfco.data.group_by_reducer)
built_in = partial(partial, one_pass, tf.data.experimental.group_by_reducer)


def run(bench: Bench) -> None:
    def compare(work: str, *job: Any, goal: float = 1, threads: int = 1) -> Comparison | None:
        peers = {BUILT_IN: built_in(*job)}
        return bench.compare_with_fastest(
            f"group_by_reducer, {work}", ours(*job), peers, goal=goal, threads=threads, rounds=3
        )

    twelve = [compare(f"one of twelve: {kind}", kind) for kind in TWELVE]
    bench.average("group_by_reducer, the twelve: geometric mean", twelve, goal=60)
    compare("a mean behind range().map()", "a mean", from_range, goal=10)
    compare("a mean behind parsing TFRecords", "a mean", from_tfrecords, goal=10)
    compare("a mean from CSV rows", "a mean", from_csv, goal=30)
    compare("a mean with a variable", "a mean with a variable")
    compare("a mean on two threads", "a mean", threads=2)
    compare("a key for every row", "a mean", from_slices, 5_000, 5_000)
    compare("32 rows", "a mean", from_slices, 32, 4)

    for work, kind, rows, groups, change, more_groups in (
        ("a mean of 400,000 rows", "a mean", 400_000, GROUPS, "rows", GROUPS),
        ("20,000 keys", "a mean", 20_000, 20_000, "keys", 200_000),
        ("a list of 60,000 by tf.concat", "a list by tf.concat", 60_000, 1, "length", 1),
    ):
        larger = {f"ten times the {change}": ours(kind, from_slices, 10 * rows, more_groups)}
        bench.growth(f"group_by_reducer, {work}", ours(kind, from_slices, rows, groups), larger)
