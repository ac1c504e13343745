"""Finds which analyzers can share a pass over the data, and runs the passes.

A function is traced with a placeholder for each result that is not known yet. An analyzer is ready
if no placeholder is among the ancestors of its inputs. After a pass, the function is traced again
with the new results, until all are known. A placeholder has no static value, so Python cannot read
one while the function is traced.
"""

from __future__ import annotations

import abc
import contextlib
import graphlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import tensorflow as tf

from tf_custom_ops._analysis._analyzer import SupportsUpdate
from tf_custom_ops._analysis._dataflow import (
    ColumnName,
    Dataflow,
    Nodes,
    ancestors,
    flatten,
    origins,
    parents,
)
from tf_custom_ops._tables import AnyTensor, Batch, Name

Key = TypeVar("Key", bound=Hashable)
Structure = TypeVar("Structure")
SomePhase = TypeVar("SomePhase", bound="Phase[Any]")

# Each pass traces the whole function and computes every level before its own, so the time grows
# with the square of the levels.
MAX_PASSES = 16


class Trace(Dataflow, Generic[Key]):
    """One tracing of `function(trace, columns)`, which calls `add_analyzer` and makes placeholders.

    Attributes:
      analyzer_inputs: The inputs of each analyzer, with an entry for each time that it was added.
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
        self.analyzer_inputs: dict[Key, list[Any]] = defaultdict(list)
        self._placeholders: dict[tf.Operation, set[Key]] = defaultdict(set)
        labels = {name: name if isinstance(name, str) else repr(name) for name in specs}

        def traced(inputs: dict[str, AnyTensor]) -> Nodes:
            columns: dict[Name, AnyTensor] = {name: inputs[label] for name, label in labels.items()}
            Dataflow.__init__(self, tf.compat.v1.get_default_graph(), columns)
            self.analyzer_inputs.clear()  # If the function makes variables, it is traced twice.
            self.outputs = function(self, columns)
            return self.outputs

        signature = {labels[name]: spec for name, spec in specs.items()}
        self.function = tf.function(traced, autograph=autograph).get_concrete_function(signature)
        self.unchain_observers()

    @tf.autograph.experimental.do_not_convert
    def add_analyzer(self, key: Key, inputs: Nodes) -> None:
        """Records that the analyzer `key` is to be fed `inputs`, a structure of tensors."""
        if tf.executing_eagerly() or tf.compat.v1.get_default_graph() is not self.graph:
            raise ValueError(
                f"{key} is used inside a branch, a loop or a nested tf.function, where it cannot "
                "see the whole data: use it outside"
            )
        self.analyzer_inputs[key].append(inputs)

    @tf.autograph.experimental.do_not_convert
    def placeholder_like(self, key: Key, like: Structure) -> Structure:
        """Hides the values of these tensors, and marks them as the result of the analyzer `key`."""

        def mark(tensor: tf.Tensor) -> tf.Tensor:
            opaque = tf.compat.v1.placeholder_with_default(tensor, tensor.shape)
            self._placeholders[opaque.op].add(key)
            return opaque

        return tf.nest.map_structure(mark, like, expand_composites=True)

    def placeholder(self, key: Key, spec: tf.TensorSpec) -> tf.Tensor:
        """Returns a tensor without a value, for the unknown result of the analyzer `key`."""
        placeholder = tf.compat.v1.placeholder(spec.dtype, spec.shape)
        self._placeholders[placeholder.op].add(key)
        return placeholder

    @contextlib.contextmanager
    def depending_on(self, tensor: tf.Tensor) -> Iterator[None]:
        """Makes every op of the block wait for the placeholders among the ancestors of `tensor`.

        It is for code that is given a substitute for `tensor` outside the graph.
        """
        keys, start = self.needs(tensor), len(self.graph.get_operations())
        yield
        for op in self.graph.get_operations()[start:]:
            self._placeholders[op] |= keys

    def needs(self, tensors: Nodes) -> set[Key]:
        """Returns the analyzers whose placeholders are among the ancestors of `tensors`."""
        return {key for op in ancestors(tensors) for key in self._placeholders.get(op, ())}

    def results_copied_to(self, tensor: tf.Tensor) -> set[Key]:
        """Returns the analyzers whose placeholders `tensor` holds unchanged."""
        return {key for op in origins(tensor) for key in self._placeholders.get(op, ())}

    def passes(self) -> list[list[Key]]:
        """Returns the analyzers of each pass. Those of the first are ready."""
        sources: dict[tf.Operation | Key, list[tf.Operation | Key]] = {
            op: [*parents(op), *self._placeholders.get(op, ())]
            for op in ancestors(list(self.analyzer_inputs.values()))
        }
        sources |= {
            key: [each.op for each in flatten(fed)] for key, fed in self.analyzer_inputs.items()
        }
        levels: dict[tf.Operation | Key, int] = {}
        try:
            for node in graphlib.TopologicalSorter(sources).static_order():
                level = max((levels[each] for each in sources.get(node, ())), default=0)
                levels[node] = level + (not isinstance(node, tf.Operation))
        except graphlib.CycleError as error:
            key = next(node for node in error.args[1] if node in self.analyzer_inputs)
            raise ValueError(f"{key} would have to learn from its own results") from None
        if (count := max(levels.values(), default=0)) > MAX_PASSES:
            last = max(self.analyzer_inputs, key=levels.__getitem__)
            raise ValueError(
                f"{last} is the last of {count} levels that "
                f"each learn from the results of the one before, but the limit is {MAX_PASSES}: "
                "learn them in parts, each from the outputs of the last"
            )
        return [[key for key in self.analyzer_inputs if levels[key] == n + 1] for n in range(count)]


class Phase(abc.ABC, Generic[Key]):
    """A function that is traced with the results so far, and the next pass over the data.

    Attributes:
      passes: The analyzers of each pass that is left, as `Trace.passes` returns them.
    """

    passes: list[list[Key]]

    @abc.abstractmethod
    def start(self) -> Mapping[Key, SupportsUpdate]:
        """Returns a new analyzer for each key of the next pass."""

    @abc.abstractmethod
    def evaluate(self, batch: Any) -> Iterable[tuple[Key, Batch]]:
        """Computes the inputs of those analyzers from a batch of the data."""

    @abc.abstractmethod
    def following(self: SomePhase, analyzers: Any) -> SomePhase:
        """Finishes the analyzers of `start`, and returns the phase that has their results."""

    def naming(self, key: Key) -> contextlib.AbstractContextManager[object]:
        """A subclass may return a context that adds the analyzer's name to errors."""
        return contextlib.nullcontext()

    def feed(self, analyzers: Mapping[Key, SupportsUpdate], batches: Iterable[Any]) -> None:
        """Updates the analyzers of `start` with their inputs from each batch."""
        for batch in batches:
            for key, inputs in self.evaluate(batch):
                with self.naming(key):
                    analyzers[key].update(inputs)


def run_passes(
    phase: SomePhase, read: Callable[[SomePhase], Iterable[Any]], can_repeat: bool
) -> SomePhase:
    """Runs all passes, and returns the last phase. `read` yields the batches for one pass."""
    done = 0
    while phase.passes:
        refuse_second_pass(done + len(phase.passes), can_repeat, "data")
        analyzers = phase.start()
        phase.feed(analyzers, read(phase))
        phase, done = phase.following(analyzers), done + 1
    return phase


def refuse_second_pass(passes: int, can_repeat: bool, label: str) -> None:
    if passes > 1 and not can_repeat:
        raise ValueError(
            f"{label} must be read {passes} times, since some of what is learned depends on the "
            "rest, but an iterator can be read only once: give a list, a frame or a dataset"
        )
