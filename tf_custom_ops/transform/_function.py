"""A saved `preprocessing_fn`, ours or Transform's, that runs on whichever inputs there are."""

import threading
from collections.abc import Collection, Mapping
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import TensorInfo

from tf_custom_ops import saved_model
from tf_custom_ops._analysis import Dataflow, Evaluator, flatten
from tf_custom_ops._base.tf_private import resource_of, set_control_inputs
from tf_custom_ops._tables import AnyTensor, casting
from tf_custom_ops.saved_model import _files
from tf_custom_ops.transform import _lookups

_V1_TAG, _V1_SIGNATURE = "transform", "transform_signature"

Tensors = dict[str, AnyTensor]


class SavedFunction:
    """Attributes:
    loaded: Owns the tables, variables and assets.
    needs: For each output, the inputs that it is computed from.
    """

    def __init__(self, folder: Path, owner: object) -> None:
        """`owner` keeps the folder on the disk, and lives as long as any function that needs it."""
        graphs = _files.read_model(str(folder), None).meta_graphs
        v1 = next((each for each in graphs if _V1_SIGNATURE in each.signature_def), None)
        self.loaded = saved_model.load(folder, None if v1 is None else _V1_TAG)
        if v1 is None:
            self._open_v2(folder)
        else:
            signature, graph = v1.signature_def[_V1_SIGNATURE], self.loaded.graph
            inputs = _tensors_of(signature.inputs, graph)
            self.input_specs = {name: casting.type_of(each) for name, each in inputs.items()}
            self._outputs = _tensors_of(signature.outputs, graph)
            self.output_specs = {
                name: casting.type_of(each) for name, each in self._outputs.items()
            }
            self._flow, self._effects = Dataflow(graph, inputs), dict[tf.Operation, list[str]]()
        self.needs = {name: self._columns_for(each) for name, each in self._outputs.items()}
        self._evaluators: dict[tuple[tuple[str, ...], tuple[tf.Operation, ...]], Evaluator] = {}
        self._pruning = threading.Lock()  # TensorFlow changes a graph while it prunes it.
        for captured, _ in self._flow.graph.captures:
            captured.owner = owner
            if resource_of(captured) is not None:
                _lookups.free_with(captured)

    def outputs_of(self, inputs: Collection[str]) -> list[str]:
        return [name for name, needs in self.needs.items() if all(n in inputs for n in needs)]

    def inputs_for(self, outputs: Collection[str], given: Collection[str]) -> list[str]:
        """Returns those of the given inputs that `__call__` uses."""
        needs = [*(self.needs[name] for name in outputs), *self._effects_of(given).values()]
        return list(dict.fromkeys(name for each in needs for name in each))

    def __call__(self, inputs: Mapping[str, AnyTensor], outputs: Collection[str]) -> Tensors:
        """Also runs the assertions on these inputs."""
        effects = tuple(self._effects_of(inputs))
        with self._pruning:
            if (key := (tuple(outputs), effects)) not in self._evaluators:
                fetches = {name: flatten(self._outputs[name]) for name in outputs}
                self._evaluators[key] = self._flow.evaluator(fetches, effects)
        results = self._evaluators[key].run(inputs)
        return {name: _assembled(results[name], self.output_specs[name]) for name in outputs}

    def _effects_of(self, given: Collection[str]) -> dict[tf.Operation, list[str]]:
        return {op: needs for op, needs in self._effects.items() if all(n in given for n in needs)}

    def _columns_for(self, tensors: object) -> list[str]:
        return list(map(str, self._flow.columns_for(tensors)))

    def _open_v2(self, folder: Path) -> None:
        if not hasattr(self.loaded, "transform_fn"):
            raise ValueError(f"{folder.name} is a SavedModel, but not of a preprocessing_fn")
        [function] = getattr(
            self.loaded.transform_fn, "concrete_functions", [self.loaded.transform_fn]
        )
        graph = function.graph
        self.input_specs = dict(function.structured_input_signature[0][0])
        self.output_specs = dict(function.structured_outputs)
        self._outputs = _split(graph.outputs, self.output_specs)
        # Each result waits for every effect, even one of a column that it does not use.
        for output in graph.outputs:
            if output.op.type == "Identity":
                set_control_inputs(output.op, [])
        self._flow = Dataflow(graph, _split(graph.inputs, self.input_specs))
        self._flow.unchain_observers()
        self._effects = {op: self._columns_for(op) for op in self._flow.effects()}


def _split(
    tensors: list[tf.Tensor], specs: Mapping[str, tf.TypeSpec]
) -> dict[str, list[tf.Tensor]]:
    """A function's tensors are in the order of their names."""
    remaining = iter(tensors)
    return {name: [next(remaining) for _ in flatten(specs[name])] for name in sorted(specs)}


def _tensors_of(infos: Mapping[str, TensorInfo], graph: tf.Graph) -> Tensors:
    with graph.as_default():
        find = tf.compat.v1.saved_model.get_tensor_from_tensor_info
        return {name: find(infos[name], graph) for name in sorted(infos)}


def _assembled(parts: list[tf.Tensor], spec: tf.TypeSpec) -> AnyTensor:
    for part, part_spec in zip(parts, flatten(spec), strict=True):
        part.set_shape(part_spec.shape)
    return tf.nest.pack_sequence_as(spec, parts, expand_composites=True)
