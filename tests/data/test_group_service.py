"""The group-by datasets on the tf.data service."""

import collections
import functools

import numpy as np
import pytest
import tensorflow as tf
from support.groups import COUNT, PIPELINES, elements
from tensorflow.python.data.experimental.ops.data_service_ops import _distribute

import tf_custom_ops as tfco

service = tf.data.experimental.service
# The public `distribute` takes a second to notice that a job has ended.
distribute = functools.partial(_distribute, task_refresh_interval_hint_ms=20)


@pytest.fixture(scope="module")
def dispatcher():
    """The address of a dispatcher with two workers."""
    server = service.DispatchServer()
    config = service.WorkerConfig(
        server.target.split("://")[1], worker_address="localhost:%port%", heartbeat_interval_ms=100
    )
    workers = [service.WorkerServer(config) for _ in range(2)]
    yield server.target
    for worker in workers:
        worker.stop()
    server.stop()


@pytest.mark.parametrize("name", PIPELINES)
def test_each_worker_gives_all_groups_of_an_unsharded_input(dispatcher, name):
    groups = PIPELINES[name]().ignore_errors()
    served = groups.apply(distribute(service.ShardingPolicy.OFF, dispatcher))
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
    for key, n in elements(groups.apply(distribute(service.ShardingPolicy.DYNAMIC, dispatcher))):
        totals[key] += n
    assert totals == {0: 34, 1: 33, 2: 33}
