"""The group-by datasets where a process of their own is needed: the service, limits, memory."""

import collections
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from support import run_capped
from support.groups import COUNT, PIPELINES, elements

import tf_custom_ops as tfco

service = tf.data.experimental.service

WORKER = """
import sys
import tensorflow as tf
import tf_custom_ops

service = tf.data.experimental.service
config = service.WorkerConfig(sys.argv[1], worker_address="localhost:%port%")
workers = [service.WorkerServer(config) for _ in range(2)]
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def dispatcher():
    """The address of a dispatcher whose two workers run in another process."""
    server = service.DispatchServer()
    command = [sys.executable, "-c", WORKER, server.target.split("://")[1]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as workers:
        try:
            assert workers.stdout.readline() == b"ready\n"
            yield server.target
        finally:
            workers.kill()


@pytest.mark.parametrize("name", PIPELINES)
def test_each_worker_gives_all_groups_of_an_unsharded_input(dispatcher, name):
    groups = PIPELINES[name]().ignore_errors()
    served = groups.apply(service.distribute(service.ShardingPolicy.OFF, dispatcher))
    assert sorted(map(repr, elements(served))) == sorted(map(repr, elements(groups) * 2))


@pytest.mark.parametrize(
    "count",
    [
        lambda rows: rows.apply(tfco.data.aggregate("key", n=tfco.data.Count())).map(
            lambda group: (group["key"], group["n"])
        ),
        lambda rows: rows.apply(
            tfco.data.group_by_reducer(lambda row: row["key"], COUNT, with_keys=True)
        ),
    ],
)
def test_a_sharded_input_gives_partial_groups_that_add_up(dispatcher, count):
    groups = count(tf.data.Dataset.from_tensor_slices({"key": np.arange(100) % 3}))
    totals = collections.Counter()
    for key, n in elements(
        groups.apply(service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher))
    ):
        totals[key] += n
    assert totals == {0: 34, 1: 33, 2: 33}


def test_endless_input_can_be_cancelled_and_emitted_groups_are_freed():
    run_capped("""
        import time

        Reducer, group_by = tf.data.experimental.Reducer, tfco.data.group_by_reducer
        last = Reducer(lambda key: key, lambda _, row: row["k"], lambda k: k)
        for transform in (
            group_by(lambda row: row["k"], last),
            group_by(lambda row: row["k"], last, order="consecutive"),
            tfco.data.aggregate("k", n=tfco.data.Count()),
        ):
            def endless():
                return tf.data.Dataset.from_tensors({"k": np.int64(1)}).repeat().apply(transform)

            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                first = tf.compat.v1.data.make_one_shot_iterator(endless()).get_next()
                with pytest.raises(tf.errors.DeadlineExceededError):
                    session.run(first, options=tf.compat.v1.RunOptions(timeout_in_ms=200))
            reading_ahead = iter(endless().prefetch(1))
            time.sleep(0.1)
            del reading_ahead  # Waits for its thread.

        def resident_mib():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

        # Each state takes 40 MiB.
        large = Reducer(lambda key: tf.fill([5 << 20], key), lambda s, _: s, lambda s: s[0])
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        keys = tf.data.Dataset.range(5).with_options(options)
        before = resident_mib()
        iterator = iter(keys.apply(group_by(lambda x: x, large)))
        held = [resident_mib() for _ in iterator]
        assert all(a - b > 30 for a, b in zip(held, held[1:])), held
        iterator = iter(keys.apply(group_by(lambda x: x, large, order="consecutive")))
        assert max(resident_mib() for _ in iterator) < before + 30
    """)


def test_limits_of_checkpoints_and_memory():
    run_capped("""
        shared = tf.zeros([1 << 20], tf.uint8)
        reducer = tf.data.experimental.Reducer(lambda _: shared, lambda s, _: s, tf.size)
        iterator = iter(tf.data.Dataset.range(2100).apply(tfco.data.group_by_reducer(abs, reducer)))
        next(iterator)
        with pytest.raises(tf.errors.InvalidArgumentError, match="holds at most 2097152000"):
            tf.raw_ops.SerializeIterator(resource_handle=iterator._iterator_resource)
        assert next(iterator) == 1 << 20

        padding = tf.constant("x" * (1 << 20))
        rows = tf.data.Dataset.counter().map(lambda x: {"k": tf.as_string(x) + padding})
        iterator = iter(rows.apply(tfco.data.aggregate("k")))
        with pytest.raises(tf.errors.ResourceExhaustedError):
            next(iterator)
        assert list(iterator) == []
    """)
