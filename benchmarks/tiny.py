"""Calls so small that TensorFlow's own cost for an op hides the kernel's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from benchmarks.harness import Bench
from benchmarks.worker import Job

COPIES = 200
GOAL = 0.9  # No slower than 2.8.4, allowing 10%.


def compare(bench: Bench, work: str, job: Job) -> None:
    """Times the op of `job` in a graph and eagerly, less an empty op on each side."""
    in_graph, empty = partial(_copies_in_a_session, job), partial(_copies_in_a_session, _empty_op)
    bench.compare(f"{work}, x{COPIES} in a graph", in_graph, overhead=empty, goal=GOAL)
    bench.compare(f"{work}, eager", job, overhead=_empty_op)


def compare_dispatch(bench: Bench) -> None:
    """The control for the eager rows: what each TensorFlow charges for passing tensors."""
    bench.compare(
        "No kernel work: IdentityN of 8 tensors, eager", _eight_tensors, overhead=_empty_op
    )


def _eight_tensors() -> Callable[[], object]:
    return partial(tf.raw_ops.IdentityN, input=[tf.zeros([1]) for _ in range(8)])


def _empty_op() -> Callable[[], object]:
    return partial(tf.raw_ops.Identity, input=tf.zeros([1]))


def _copies_in_a_session(job: Callable[[], Callable[[], Any]]) -> Callable[[], object]:
    """The optimizers are off, as they would fold the copies into one."""
    config = tf.compat.v1.ConfigProto(
        inter_op_parallelism_threads=1, intra_op_parallelism_threads=1
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.Graph().as_default() as graph:
        session = tf.compat.v1.Session(config=config)
        call = job()
        for setup in graph.get_operations():
            if not setup.outputs:  # Creates a resource.
                session.run(setup)
        copies = tf.group(*[tf.nest.flatten(call())[0].op for _ in range(COPIES)])
    return session.make_callable(copies)
