"""Keeps the data of an `input_fn` out of the model_dir, and checks that it suits the training.

Arrays, as in `Dataset.from_tensors`, become constants of the graph. graph.pbtxt, the .meta files
and the events all get that graph from `as_graph_def`, which is replaced here. A Session does not.
"""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow_estimator.python.estimator.canned import boosted_trees
from tensorflow_estimator.python.estimator.estimator import Estimator

from tf_custom_ops._base import warn
from tf_custom_ops._graphs import graph_defs


@contextlib.contextmanager
def _hiding_constants() -> Iterator[None]:
    """Makes `as_graph_def` write the constants of this block, in functions too, as placeholders."""
    graph = tf.compat.v1.get_default_graph()
    as_graph_def, first = graph.as_graph_def, len(graph.get_operations())
    yield
    names = [op.name for op in graph.get_operations()[first:]]

    def without_data(*args: object, **kwargs: object) -> GraphDef:
        graph_def = as_graph_def(*args, **kwargs)
        for _, node in graph_defs.needed_for(graph_def, names):
            if node.op == "Const":
                node.op = "Placeholder"
                node.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
                del node.attr["value"]
        return graph_def

    graph.as_graph_def, graph.tfco_hides_data = without_data, True


def as_tensors(
    features: Mapping[str, object], labels: object
) -> tuple[Mapping[str, object], object]:
    """Converts the arrays that an `input_fn` returned, so that their constants are hidden too."""
    if not hasattr(tf.compat.v1.get_default_graph(), "tfco_hides_data"):
        return features, labels  # An export has no input_fn, and needs its constants.

    def as_tensor(values: object) -> object:
        if values is not None and not tf.is_tensor(values):
            with contextlib.suppress(TypeError, ValueError):  # Perhaps no column reads them.
                return tf.convert_to_tensor(values)
        return values

    with _hiding_constants():
        return {name: as_tensor(x) for name, x in features.items()}, as_tensor(labels)


class EarlyEndCheck(tf.compat.v1.train.SessionRunHook):
    """Raises ValueError if the input ran out before `train` grew a layer.

    Warns if it ran out later in the first tree, or if the steps were too few for a layer.
    """

    def __init__(self, stop: boosted_trees._StopAtAttemptsHook) -> None:
        self._progress = stop._num_finalized_trees_tensor, stop._num_attempted_layers_tensor
        self._n_trees = stop._max_trees
        self._layers_before = self._steps_begun = self._steps_done = 0

    def after_create_session(self, session: tf.compat.v1.Session, _coordinator: object) -> None:
        _, self._layers_before = session.run(self._progress)

    def before_run(self, _context: object) -> None:
        self._steps_begun += 1

    def after_run(self, _context: object, _values: object) -> None:
        self._steps_done += 1

    def end(self, session: tf.compat.v1.Session) -> None:
        trees, layers = session.run(self._progress)
        grown, ran_out = layers - self._layers_before, self._steps_begun > self._steps_done
        if trees >= self._n_trees or (grown and (trees or not ran_out)):
            return
        remedy = "Add .repeat() to the dataset, or give num_epochs=None"
        message = (
            f"Training {'ran out of input' if ran_out else 'was stopped'} after {self._steps_done} "
            f"batch(es) and {grown} new layer(s), with {trees} of {self._n_trees} trees finished. "
            "Each layer takes n_batches_per_layer batches, and the boundaries of numeric columns "
            f"and center_bias take theirs first. {remedy if ran_out else 'Allow more steps'}."
        )
        if ran_out and not grown:
            raise ValueError(message)
        warn(message)


class SameBatchCheck(tf.compat.v1.train.SessionRunHook):
    """Raises ValueError if the second batch is not the first, whose logits training has cached."""

    def __init__(self, features: Mapping[str, object], labels: object) -> None:
        parts = tf.nest.flatten([features, labels], expand_composites=True)
        self._tensors = [x for x in parts if tf.is_tensor(x)]
        self._first: list[np.ndarray] | None = None

    def before_run(self, _context: object) -> tf.compat.v1.train.SessionRunArgs:
        return tf.compat.v1.train.SessionRunArgs(self._tensors)

    def after_run(self, _context: object, values: tf.compat.v1.train.SessionRunValues) -> None:
        if self._first is None:
            self._first = values.results
            return
        for a, b in zip(self._first, values.results, strict=True):
            if not np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f"):
                raise ValueError(
                    "train_in_memory=True needs the same rows in the same order at every step, but "
                    "the first two batches differ. Give Dataset.from_tensors(rows).repeat(), or "
                    "train_in_memory=False."
                )
        self._tensors, self._first = [], []


Estimator._call_input_fn = _hiding_constants()(Estimator._call_input_fn)
