"""Finds which analyzers can share a pass over the data.

A function is traced with a *stand-in* for each result that is not known yet. An analyzer is ready
if no stand-in is among the ancestors of its input. After a pass, the function is traced again with
what was learned, until nothing is unknown.

The ancestors of an op are its inputs and its control inputs. That covers every way of depending: a
branch, a loop or a nested function takes all that it uses as inputs, and `tf.function` orders each
use of a table after the ops that filled it. It can only err towards one more pass.
"""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import tensorflow as tf

from tf_custom_ops._tables import AnyTensor, Name
from tf_custom_ops._tf_private import pruned

Key = TypeVar("Key", bound=Hashable)
Structure = TypeVar("Structure")


class Evaluator(NamedTuple):
    """Computes some tensors of a trace from its `columns`, and from no others."""

    columns: list[Name]
    run: Callable[[Mapping[Name, AnyTensor]], Any]


class Trace(Generic[Key]):
    """One tracing of `function(trace, columns)`, which calls `ask` and `stand_in`.

    Attributes:
      asked: For each analyzer, in the order of their first `ask`, all that it is to see.
      outputs: What the function returned.
    """

    def __init__(
        self,
        function: Callable[[Trace[Key], dict[Name, AnyTensor]], Any],
        specs: Mapping[Name, tf.TypeSpec],
    ) -> None:
        self.asked: dict[Key, list[Any]] = defaultdict(list)
        self._stand_ins: dict[tf.Operation, Key] = {}

        def traced(*columns: AnyTensor) -> None:
            self._graph = tf.compat.v1.get_default_graph()
            self._inputs = dict(zip(specs, columns, strict=True))
            self.asked.clear()  # If the function makes variables, it is traced twice.
            self.outputs = function(self, dict(self._inputs))

        self._function = tf.function(traced).get_concrete_function(*specs.values())

    @tf.autograph.experimental.do_not_convert
    def ask(self, key: Key, inputs: Any) -> None:
        """Notes that the analyzer `key` is to see `inputs`, a structure of tensors."""
        if tf.compat.v1.get_default_graph() is not self._graph:
            raise ValueError(
                f"{key} is used inside a branch, a loop or a nested tf.function, where it cannot "
                "see the whole data: use it outside"
            )
        self.asked[key].append(inputs)

    @tf.autograph.experimental.do_not_convert
    def stand_in(self, key: Key, like: Structure) -> Structure:
        """Returns tensors like these that stand for the unknown result of the analyzer `key`."""

        def mark(tensor: tf.Tensor) -> tf.Tensor:
            opaque = tf.compat.v1.placeholder_with_default(tensor, tensor.shape)
            self._stand_ins[opaque.op] = key
            return opaque

        return tf.nest.map_structure(mark, like, expand_composites=True)

    def passes(self) -> list[list[Key]]:
        """Returns the analyzers of each pass. Those of the first are ready."""
        needs = {
            key: {self._stand_ins[op] for op in _ancestors(inputs) if op in self._stand_ins}
            for key, inputs in self.asked.items()
        }
        order = graphlib.TopologicalSorter(needs)
        try:
            order.prepare()
        except graphlib.CycleError as error:
            raise ValueError(
                f"{error.args[1][0]} would have to learn from its own results"
            ) from None
        passes = []
        while ready := set(order.get_ready()):
            passes.append([key for key in self.asked if key in ready])
            order.done(*ready)
        return passes

    def columns_for(self, tensors: Any) -> list[Name]:
        """Returns the columns that a structure of this trace's tensors is computed from."""
        ancestors = _ancestors(tensors)
        return [
            name
            for name, column in self._inputs.items()
            if any(part.op in ancestors for part in _flatten(column))
        ]

    def evaluator(self, tensors: Any) -> Evaluator:
        """`tensors` is a structure of this trace's, with no stand-in among their ancestors."""
        names, fetches = self.columns_for(tensors), _flatten(tensors)
        function = pruned(self._graph, _flatten([self._inputs[name] for name in names]), fetches)

        def run(columns: Mapping[Name, AnyTensor]) -> Any:
            values = function(*_flatten([columns[name] for name in names]))
            return tf.nest.pack_sequence_as(tensors, values, expand_composites=True)

        return Evaluator(names, run)


def refuse_second_pass(passes: int, can_repeat: bool, label: str) -> None:
    if passes > 1 and not can_repeat:
        raise ValueError(
            f"{label} must be read {passes} times, since some of what is learned depends on the "
            "rest, but an iterator can be read only once: give a list, a frame or a dataset"
        )


def _flatten(structure: Any) -> list[tf.Tensor]:
    return tf.nest.flatten(structure, expand_composites=True)


def _ancestors(tensors: Any) -> set[tf.Operation]:
    found: set[tf.Operation] = set()
    waiting: Iterable[tf.Operation] = {tensor.op for tensor in _flatten(tensors)}
    while waiting:
        found.update(waiting)
        parents = (
            p for op in waiting for p in (*(each.op for each in op.inputs), *op.control_inputs)
        )
        waiting = {parent for parent in parents if parent not in found}
    return found
