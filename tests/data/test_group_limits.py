"""What needs a known allocator, a known number of threads or a cap on memory.

The checks share one process, which `run_capped` sets up.
"""

import math
import resource
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, run_capped
from support.groups import Reducer, unoptimized

import tf_custom_ops as tfco
from tf_custom_ops.data import Count, CountDistinct, List, Mean, Quantiles, Sum, Variance

group_by = tfco.data.group_by_reducer


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


def check_that_a_long_pass_can_be_cancelled():
    last = Reducer(lambda key: key, lambda _, row: row["k"], lambda k: k)
    for transform in (
        group_by(lambda row: row["k"], last),
        group_by(lambda row: row["k"], last, order="consecutive"),
        tfco.data.aggregate("k", n=Count()),
    ):

        def groups(transform=transform):
            return tf.data.Dataset.from_tensors({"k": np.int64(1)}).repeat(2**60).apply(transform)

        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            first = tf.compat.v1.data.make_one_shot_iterator(groups()).get_next()
            with pytest.raises(tf.errors.DeadlineExceededError):
                session.run(first, options=tf.compat.v1.RunOptions(timeout_in_ms=200))
        reading_ahead = iter(groups().prefetch(1))
        time.sleep(0.05)
        del reading_ahead  # Waits for its thread.


def check_that_emitted_groups_are_freed():
    # Each state takes 40 MiB, which is more than malloc ever keeps.
    large = Reducer(lambda key: tf.fill([5 << 20], key), lambda s, _: s, lambda s: s[0])
    keys = unoptimized(tf.data.Dataset.range(5))
    before = resident_mib()
    held = [resident_mib() for _ in keys.apply(group_by(lambda x: x, large))]
    assert (-np.diff(held) > 30).all(), held
    consecutive = keys.apply(group_by(lambda x: x, large, order="consecutive"))
    assert max(resident_mib() for _ in consecutive) < before + 30


def check_that_threads_change_no_bit():
    random = np.random.default_rng(0)
    columns = {"k": random.zipf(1.3, 300_000) % 10**5 * 2**20, "x": random.normal(size=300_000)}
    results = {
        "sum": Sum("x"),
        "variance": Variance("x", weights="k"),
        "quantiles": Quantiles("x", [0.1, 0.5]),
        "distinct": CountDistinct("x"),
        "last": List("x", last=1),
    }

    def bits(size):
        rows = {name: column.reshape(-1, size) for name, column in columns.items()}
        found = tfco.aggregate(tf.data.Dataset.from_tensor_slices(rows), "k", **results)
        return [np.stack(column).tobytes() for column in found.values()]

    assert bits(100) == bits(10_000) == bits(300_000)  # Batches of 100 wake no thread.


def check_that_a_generator_may_reuse_its_array():
    def lending(*shape):
        memory = np.zeros(70_000, np.int64)
        aligned = memory[-memory.ctypes.data % 64 // 8 :]  # So TensorFlow does not copy it.
        lent = aligned[: math.prod(shape)].reshape(shape)

        def batches():
            for key in range(3):
                lent[...] = key
                yield {"k": lent}

        specs = {"k": tf.TensorSpec(shape, tf.int64)}
        return tf.data.Dataset.from_generator(batches, output_signature=specs)

    for size in (1024, 2**16):
        assert tfco.aggregate(lending(size), "k", n=Count())["n"].tolist() == [size] * 3
        assert tfco.quantiles(lending(size), [0, 0.5, 1])["k"].numpy().tolist() == [0, 1, 2]
    count = Reducer(lambda _: 0, lambda n, _: n + 1, lambda n: n)
    runs = lending().apply(group_by(lambda row: row["k"], count, order="consecutive"))
    assert list(runs.as_numpy_iterator()) == [1, 1, 1]


def check_that_memory_does_not_grow_with_the_rows():
    batch = {"k": np.arange(2**16) % 100, "x": np.random.default_rng(0).random(2**16)}
    rows = tf.data.Dataset.from_tensors(batch).repeat(200)
    results = {"last": List("x", last=3), "mean": Mean("x"), "median": Quantiles("x", 0.5)}
    before = resident_mib()
    iterator = iter(rows.apply(tfco.data.aggregate("k", **results)))
    next(iterator)
    assert resident_mib() < before + 50  # The values alone take 100 MiB.


def check_the_limit_of_a_checkpoint():
    shared = tf.zeros([1 << 20], tf.uint8)
    reducer = Reducer(lambda _: shared, lambda s, _: s, tf.size)
    iterator = iter(tf.data.Dataset.range(2100).apply(group_by(abs, reducer)))
    next(iterator)
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds at most 2097152000"):
        tf.raw_ops.SerializeIterator(resource_handle=iterator._iterator_resource)
    assert next(iterator) == 1 << 20


def check_running_out_of_memory():
    padding = tf.constant("x" * (1 << 20))
    rows = tf.data.Dataset.range(2**40).map(lambda x: {"k": tf.as_string(x) + padding})
    iterator = iter(unoptimized(rows).apply(tfco.data.aggregate("k")))
    with pytest.raises(tf.errors.ResourceExhaustedError):
        next(iterator)
    assert list(iterator) == []


@pytest.mark.lengthy
def test_in_a_capped_process():
    code = """
        import runpy, sys

        sys.path.insert(0, sys.argv[1])
        for name, check in runpy.run_path(sys.argv[2]).items():
            if name.startswith("check_"):
                check()
    """
    run_capped(code, ROOT / "tests", __file__, seconds=200)


@pytest.mark.lengthy
def test_strings_of_a_result_that_memory_cannot_hold_raise():
    code = """
        rows = tf.data.Dataset.from_tensors({"x": "x" * 100_000}).repeat(1200)
        iterator = iter(rows.apply(tfco.data.aggregate([], x=tfco.data.List("x"))))
        with pytest.raises(tf.errors.ResourceExhaustedError):
            next(iterator)
    """
    run_capped(code, megabytes=200)  # The list fits once, but not twice.
