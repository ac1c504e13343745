"""Every import of TensorFlow's private code, which may move between versions."""

from tensorflow.core.function.polymorphism.function_type import sanitize_arg_name
from tensorflow.python.data.ops.dataset_ops import UnaryDataset
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import nest as data_nest
from tensorflow.python.data.util import structure
from tensorflow.python.framework.kernels import get_registered_kernels_for_op
from tensorflow.python.framework.op_def_registry import get as op_def

__all__ = [
    "StructuredFunctionWrapper",
    "UnaryDataset",
    "data_nest",
    "has_kernel",
    "op_def",
    "sanitize_arg_name",
    "structure",
]


def has_kernel(op: str) -> bool:
    return bool(get_registered_kernels_for_op(op).kernel)
