"""Every import of private code of TensorFlow and Keras, which may move between versions.

Importing the package runs all of these. What only the estimator needs is in its `_adapter`.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_lib
from keras.src.saving.keras_saveable import KerasSaveable
from tensorflow.core.function.polymorphism.function_type import sanitize_arg_name
from tensorflow.python.data.ops.dataset_ops import UnaryDataset
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.data.util import nest as data_nest
from tensorflow.python.data.util import structure
from tensorflow.python.eager.context import eager_mode
from tensorflow.python.eager.wrap_function import VariableHolder, WrappedFunction
from tensorflow.python.framework.kernels import get_registered_kernels_for_op
from tensorflow.python.framework.op_def_registry import get as op_def
from tensorflow.python.framework.ops import EagerTensor
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext
from tensorflow.python.saved_model import load_v1_in_v2
from tensorflow.python.saved_model.loader_impl import get_asset_tensors
from tensorflow.python.saved_model.save_context import in_save_context
from tensorflow.python.trackable.resource import (
    CapturableResource,
    ResourceTracker,
    resource_tracker_scope,
)

__all__ = [
    "EagerTensor",
    "KerasSaveable",
    "ResourceTracker",
    "StructuredFunctionWrapper",
    "UnaryDataset",
    "data_nest",
    "eager_mode",
    "extend_keras_files",
    "forget_initializer",
    "get_asset_tensors",
    "has_kernel",
    "in_save_context",
    "in_stateless_scope",
    "in_symbolic_scope",
    "is_compiled_by_xla",
    "is_in_input_pipeline",
    "is_in_keras_step",
    "layers_in_their_first_call",
    "layers_that_autocast",
    "load_v1_in_v2",
    "number_inputs_as_given",
    "op_def",
    "outside_any_call",
    "pruned",
    "resource_of",
    "resource_tracker_scope",
    "sanitize_arg_name",
    "set_control_inputs",
    "structure",
]


def has_kernel(op: str) -> bool:
    return bool(get_registered_kernels_for_op(op).kernel)


def is_compiled_by_xla() -> bool:
    """Whether the graph that is being built belongs to a function with `jit_compile=True`."""
    graph = tf.compat.v1.get_default_graph()
    return not tf.executing_eagerly() and GraphOrParentsInXlaContext(graph)


def is_in_input_pipeline() -> bool:
    """Whether the graph that is being built is a dataset's function, and part of no other graph."""
    graph = tf.compat.v1.get_default_graph()
    return getattr(graph, "name", "").startswith("Dataset_") and (
        not graph.outer_graph.building_function
        and tf.compat.v1.executing_eagerly_outside_functions()
    )


def is_in_keras_step() -> bool:
    """Whether the graph that is being built is a step of `fit`, `evaluate` or `predict`."""
    name = getattr(tf.compat.v1.get_default_graph(), "name", "")
    return name in ("one_step_on_data", "one_step_on_data_distributed", "multi_step_on_data")


@functools.cache
def extend_keras_files(find: Callable[[object], Iterable[tuple[str, KerasSaveable]]]) -> None:
    """Makes Keras also save and load the named objects that `find` gives for a layer.

    By itself it passes over a `tf.Module` and any other foreign object, and has no hook for them.
    A legacy .h5 file holds nothing but weights, so it is refused if there are any such objects.
    """
    walk, save_h5 = saving_lib._walk_saveable, legacy_h5_format.save_model_to_hdf5

    def save_h5_or_refuse(model: keras.Model, *args: object, **kwargs: object) -> None:
        for layer in model._flatten_layers():
            for name, found in find(layer):
                raise ValueError(
                    f"a legacy .h5 file cannot hold {layer.name}.{name}, which is {found!r}: "
                    "save to a .keras or .weights.h5 file"
                )
        save_h5(model, *args, **kwargs)

    legacy_h5_format.save_model_to_hdf5 = save_h5_or_refuse
    saving_lib._walk_saveable = lambda layer: itertools.chain(find(layer), walk(layer))


def layers_in_their_first_call() -> list[object]:
    """Returns the layers that Keras is building now because they were called."""
    return [each for each in _callers() if getattr(each, "_called", False) and not each.built]


def layers_that_autocast() -> list[keras.Layer]:
    """Returns the layers being called whose float inputs Keras has cast to their `input_dtype`."""
    return [x for x in _callers() if getattr(x, "_convert_input_args", False) and x.autocast]


def _callers() -> list[keras.Layer]:
    return [scope.caller for scope in global_state.get_global_attribute("name_scope_stack", [])]


@contextlib.contextmanager
def outside_any_call() -> Iterator[None]:
    """Leaves the graph that is being traced, and the scopes of the layers that are being called.

    Keras's variables then have their own values, and a new one gets a path without any parent.
    """
    scopes: dict[str, object] = {"stateless_scope": None, "name_scope_stack": []}
    before = {name: global_state.get_global_attribute(name) for name in scopes}
    try:
        for name, scope in scopes.items():
            global_state.set_global_attribute(name, scope)
        with tf.init_scope():
            yield
    finally:
        for name, scope in before.items():
            global_state.set_global_attribute(name, scope)


def pruned(
    graph: tf.Graph, feeds: list[tf.Tensor], fetches: list[tf.Tensor | tf.Operation]
) -> Callable[[list[tf.Tensor]], list[tf.Tensor]]:
    """Returns a function that runs only those ops of a traced graph that `fetches` need."""
    function = WrappedFunction(graph, VariableHolder()).prune(feeds, fetches)
    # A plain call first fails to match a structured signature, and spells out every argument.
    return lambda inputs: function._call_flat(inputs, function.captured_inputs)


def number_inputs_as_given(function: tf.types.experimental.ConcreteFunction) -> None:
    """Numbers a function's flat keywords in the order of its dict of inputs, and not by key."""
    count = len(function._arg_keywords)
    function._arg_keywords = [each.op.name for each in function.graph.inputs[:count]]


def set_control_inputs(op: tf.Operation, inputs: list[tf.Operation]) -> None:
    op._remove_all_control_inputs()
    op._add_control_inputs(inputs)


def forget_initializer(resource: CapturableResource) -> None:
    """Drops the initializer, so a loaded SavedModel creates the resource but leaves it empty."""
    resource._initialize = lambda: None


def resource_of(handle: tf.Tensor) -> CapturableResource | None:
    """Returns the table, or other resource, that an eager tensor is the handle of."""
    return getattr(handle, "_parent_trackable", lambda: None)()
