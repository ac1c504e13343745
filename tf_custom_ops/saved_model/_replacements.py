"""Traces the functions of built-in ops that take the place of the old ops."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tf_custom_ops.saved_model import _builtin_buckets, _builtin_trees
from tf_custom_ops.saved_model._builtin_trees import NodeTables
from tf_custom_ops.saved_model._bypass import Boundaries
from tf_custom_ops.saved_model._graph import Function

_PREFIX = "converted_"


def is_converted(graph: GraphDef) -> bool:
    """Whether `graph` has one of these functions. TensorFlow adds to both ends of their names."""
    return any(f"_{_PREFIX}" in function.signature.name for function in graph.library.function)


def constants(values: Sequence[np.ndarray]) -> Function:
    return _trace("constants", lambda: list(map(tf.constant, values)), [])


def predict(tables: NodeTables, features: Sequence[Boundaries], dimension: int) -> Function:
    boundaries = {i: np.array(x, np.float32) for i, x in enumerate(features) if x is not None}
    dtypes = [tf.int32 if x is None else tf.float32 for x in features]
    return _trace(
        "predict",
        lambda *inputs: _builtin_trees.predict(tables, inputs, boundaries, dimension),
        [tf.TensorSpec(None, dtype) for dtype in dtypes],
    )


def bucketize(lengths: Sequence[int | None]) -> Function:
    """`lengths` has the number of boundaries of each feature, if that is known."""
    searches = {
        n: _trace("search", _builtin_buckets.bucketize, [tf.TensorSpec(None), tf.TensorSpec([n])])
        for n in dict.fromkeys(lengths)
    }
    if len(lengths) == 1:
        return searches[lengths[0]]

    def search_all(*inputs: tf.Tensor) -> list[tf.Tensor]:
        return [searches[n](inputs[i], inputs[len(lengths) + i]) for i, n in enumerate(lengths)]

    specs = [tf.TensorSpec(None)] * len(lengths) + [tf.TensorSpec([n]) for n in lengths]
    return _trace("bucketize", search_all, specs)


def contrib_bucketize(*specs: tf.TensorSpec) -> Function:
    return _trace("contrib_bucketize", _builtin_buckets.contrib_bucketize, list(specs))


def class_names(classes: int, dtype: tf.DType) -> Function:
    names = list(map(str, range(classes)))
    return _trace("names", lambda ids: tf.gather(names, ids), [tf.TensorSpec([None, 1], dtype)])


def _trace(name: str, function: Callable[..., object], specs: list[tf.TensorSpec]) -> Function:
    def named(*inputs: tf.Tensor) -> object:
        return function(*inputs)

    named.__name__ = _PREFIX + name
    return tf.function(named, autograph=False).get_concrete_function(*specs)
