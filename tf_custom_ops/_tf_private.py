"""Every import of private code of TensorFlow and Keras, which may move between versions.

Importing the package runs all of these. What only the estimator needs is in its own `_tf_private`.
"""

import tensorflow as tf
from keras.src.saving.keras_saveable import KerasSaveable
from tensorflow.core.function.polymorphism.function_type import sanitize_arg_name
from tensorflow.python.data.ops.dataset_ops import UnaryDataset
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import nest as data_nest
from tensorflow.python.data.util import structure
from tensorflow.python.eager.context import eager_mode
from tensorflow.python.framework.kernels import get_registered_kernels_for_op
from tensorflow.python.framework.op_def_registry import get as op_def
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext
from tensorflow.python.saved_model.loader_impl import get_asset_tensors

__all__ = [
    "KerasSaveable",
    "StructuredFunctionWrapper",
    "UnaryDataset",
    "data_nest",
    "eager_mode",
    "get_asset_tensors",
    "has_kernel",
    "is_compiled_by_xla",
    "op_def",
    "sanitize_arg_name",
    "structure",
]


def has_kernel(op: str) -> bool:
    return bool(get_registered_kernels_for_op(op).kernel)


def is_compiled_by_xla() -> bool:
    """Whether the graph that is being built belongs to a function with `jit_compile=True`."""
    graph = tf.compat.v1.get_default_graph()
    return not tf.executing_eagerly() and GraphOrParentsInXlaContext(graph)
