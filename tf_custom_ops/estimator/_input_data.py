"""Keeps the data of an `input_fn` out of the graphs that an estimator writes to its model_dir.

Arrays, as in `Dataset.from_tensors`, become constants of the graph. graph.pbtxt, the .meta files
and the events all get that graph from `as_graph_def`, while a Session does not.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow_estimator.python.estimator.estimator import Estimator

from tf_custom_ops.saved_model import _graph


@contextlib.contextmanager
def _hiding_constants() -> Iterator[None]:
    """The constants that are made within this, in functions too, are written as placeholders."""
    graph = tf.compat.v1.get_default_graph()
    as_graph_def, first = graph.as_graph_def, len(graph.get_operations())
    yield
    names = [op.name for op in graph.get_operations()[first:]]

    def without_data(*args: Any, **kwargs: Any) -> GraphDef:
        graph_def = as_graph_def(*args, **kwargs)
        bodies = _graph.bodies(graph_def)
        for index, name in _graph.needed_for(graph_def, names):
            if (node := bodies[index].nodes[name]).op == "Const":
                node.op = "Placeholder"
                node.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
                del node.attr["value"]
        return graph_def

    graph.as_graph_def, graph.tfco_hides_data = without_data, True


def as_tensors(features: Any, labels: Any) -> tuple[Any, Any]:
    """An `input_fn` may also return arrays, which would become constants of the model."""
    if not hasattr(tf.compat.v1.get_default_graph(), "tfco_hides_data"):
        return features, labels  # An export has no input_fn, and needs its constants.

    def as_tensor(values: object) -> object:
        if values is not None and not tf.is_tensor(values):
            with contextlib.suppress(TypeError, ValueError):  # No column may need these values.
                return tf.convert_to_tensor(values)
        return values

    with _hiding_constants():
        return {name: as_tensor(x) for name, x in features.items()}, as_tensor(labels)


Estimator._call_input_fn = _hiding_constants()(Estimator._call_input_fn)
