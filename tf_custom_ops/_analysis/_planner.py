"""Finds which analyzers can share a pass over the data.

A function is traced with a *stand-in* for each result that is not known yet. An analyzer is ready
if no stand-in is among the ancestors of its input, as `_dataflow` finds them. After a pass, the
function is traced again with what was learned, until nothing is unknown. A stand-in has no static
value, so Python cannot read one while the function is traced.
"""

from __future__ import annotations

import contextlib
import graphlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tf_custom_ops._analysis._dataflow import (
    ColumnName,
    Dataflow,
    Parts,
    ancestors,
    flatten,
    origins,
    parents,
)
from tf_custom_ops._tables import AnyTensor, Name

Key = TypeVar("Key", bound=Hashable)
Structure = TypeVar("Structure")

# Each pass traces the whole function and computes every level before its own, so the time grows
# with the square of the levels.
MAX_PASSES = 16


class Trace(Dataflow, Generic[Key]):
    """One tracing of `function(trace, columns)`, which calls `ask` and makes stand-ins.

    Attributes:
      asked: For each analyzer, in the order of their first `ask`, all that it is to see.
      outputs: What the function returned.
      function: The traced function, from a dict of columns to `outputs`.
    """

    def __init__(
        self,
        function: Callable[[Trace[Key], dict[Name, AnyTensor]], Any],
        specs: Mapping[ColumnName, tf.TypeSpec],
        *,
        autograph: bool = True,
    ) -> None:
        self.asked: dict[Key, list[Any]] = defaultdict(list)
        self._stand_ins: dict[tf.Operation, set[Key]] = defaultdict(set)
        labels = {name: name if isinstance(name, str) else repr(name) for name in specs}

        def traced(inputs: dict[str, AnyTensor]) -> Parts:
            columns: dict[Name, AnyTensor] = {name: inputs[label] for name, label in labels.items()}
            Dataflow.__init__(self, tf.compat.v1.get_default_graph(), columns)
            self.asked.clear()  # If the function makes variables, it is traced twice.
            self.outputs = function(self, columns)
            return self.outputs

        signature = {labels[name]: spec for name, spec in specs.items()}
        self.function = tf.function(traced, autograph=autograph).get_concrete_function(signature)
        self.unchain_observers()

    @tf.autograph.experimental.do_not_convert
    def ask(self, key: Key, inputs: Parts) -> None:
        """Notes that the analyzer `key` is to see `inputs`, a structure of tensors."""
        if tf.executing_eagerly() or tf.compat.v1.get_default_graph() is not self.graph:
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
            self._stand_ins[opaque.op].add(key)
            return opaque

        return tf.nest.map_structure(mark, like, expand_composites=True)

    def unknown(self, key: Key, spec: tf.TensorSpec) -> tf.Tensor:
        """Returns a stand-in that has no value at all."""
        placeholder = tf.compat.v1.placeholder(spec.dtype, spec.shape)
        self._stand_ins[placeholder.op].add(key)
        return placeholder

    @contextlib.contextmanager
    def depending_on(self, tensor: tf.Tensor) -> Iterator[None]:
        """Makes every op of the block wait for the stand-ins among the ancestors of `tensor`.

        It is for code that is given a substitute for `tensor` outside the graph.
        """
        keys, start = self.needs(tensor), len(self.graph.get_operations())
        yield
        for op in self.graph.get_operations()[start:]:
            self._stand_ins[op] |= keys

    def needs(self, tensors: Parts) -> set[Key]:
        """Returns the analyzers whose stand-ins are among the ancestors of `tensors`."""
        return {key for op in ancestors(tensors) for key in self._stand_ins.get(op, ())}

    def results_in(self, tensor: tf.Tensor) -> set[Key]:
        """Returns the analyzers whose stand-ins `tensor` holds unchanged."""
        return {key for op in origins(tensor) for key in self._stand_ins.get(op, ())}

    def passes(self) -> list[list[Key]]:
        """Returns the analyzers of each pass. Those of the first are ready."""
        sources: dict[tf.Operation | Key, list[tf.Operation | Key]] = {
            op: [*parents(op), *self._stand_ins.get(op, ())]
            for op in ancestors(list(self.asked.values()))
        }
        sources |= {key: [each.op for each in flatten(seen)] for key, seen in self.asked.items()}
        levels: dict[tf.Operation | Key, int] = {}
        try:
            for node in graphlib.TopologicalSorter(sources).static_order():
                level = max((levels[each] for each in sources.get(node, ())), default=0)
                levels[node] = level + (not isinstance(node, tf.Operation))
        except graphlib.CycleError as error:
            key = next(node for node in error.args[1] if node in self.asked)
            raise ValueError(f"{key} would have to learn from its own results") from None
        if (count := max(levels.values(), default=0)) > MAX_PASSES:
            raise ValueError(
                f"{max(self.asked, key=levels.__getitem__)} is the last of {count} levels that "
                f"each learn from the results of the one before, but the limit is {MAX_PASSES}: "
                "learn them in parts, each from the outputs of the last"
            )
        return [[key for key in self.asked if levels[key] == n + 1] for n in range(count)]


def refuse_second_pass(passes: int, can_repeat: bool, label: str) -> None:
    if passes > 1 and not can_repeat:
        raise ValueError(
            f"{label} must be read {passes} times, since some of what is learned depends on the "
            "rest, but an iterator can be read only once: give a list, a frame or a dataset"
        )
