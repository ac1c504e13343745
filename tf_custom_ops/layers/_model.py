"""Adapts every layer of a model, each to what the model would give it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Trace, backends, refuse_second_pass
from tf_custom_ops._base import Data, Nested
from tf_custom_ops._features import _signatures
from tf_custom_ops._features._inputs import Inputs
from tf_custom_ops._tables import AnyTensor, Name
from tf_custom_ops.layers import _model_inputs
from tf_custom_ops.layers._lessons import (
    Lesson,
    LookupLesson,
    OurLesson,
    Teach,
    calling,
    lesson_for,
)

# The layers that take ids, and the attribute that says how many.
_TAKES_IDS = {keras.layers.Embedding: "input_dim", keras.layers.CategoryEncoding: "num_tokens"}


def learn_model(
    model: keras.Model,
    data: Data,
    open_table: Callable[[Data], _tables.Table],
    reset_state: bool,
    verbose: bool,
) -> dict[Lesson, Teach]:
    """Changes no layer. A later pass runs copies of the layers that earlier ones have taught."""
    if not backends.is_tensorflow():
        raise RuntimeError(
            f"a whole model is adapted only under the TensorFlow backend, but the backend is "
            f"{keras.backend.backend()!r}: pass a dict of its layers"
        )
    found = (lesson_for(layer, reset_state) for layer in _layers_in(model))
    lessons = [lesson for lesson in found if lesson is not None and not lesson.is_given]
    table = None
    if (declared := _model_inputs.declared_inputs(model)) is None:
        specs = _signatures.specs_from_data(table := open_table(data))
    else:
        specs = _model_inputs.specs_of(declared)
        data = _signatures.with_names(data, list(specs))

    forward, taught = _Forward(model, declared, lessons, specs), dict[Lesson, Teach]()
    while True:
        trace = Trace(forward, specs)
        if forward.release_inverses(trace):
            continue
        if not (passes := trace.passes()):
            return taught
        refuse_second_pass(len(passes), _tables.can_repeat(data), "data")
        table = table or open_table(data)
        sources = _signatures.sources(table, specs, are_named=isinstance(declared, Mapping))
        _run_pass(trace, passes[0], table, specs, sources, verbose)
        taught |= {lesson: lesson.finish() for lesson in passes[0]}
        if len(passes) == 1:
            return taught
        for lesson in passes[0]:
            taught[lesson](forward.copies.setdefault(lesson, lesson.copy()))()


def _layers_in(model: keras.Model) -> list[keras.Layer]:
    """Returns the nested layers that may learn.

    One of Keras's that inverts is given what it is to undo, and not what it should learn from.
    One whose `adapt` was set to None is left alone, with all that is inside it.
    """
    layers = model._flatten_layers(include_self=False)
    left_alone = {
        id(inner)
        for layer in layers
        if hasattr(type(layer), "adapt") and layer.adapt is None
        for inner in layer._flatten_layers()
    }
    return [x for x in layers if id(x) not in left_alone and not getattr(x, "invert", False)]


def _run_pass(
    trace: Trace[Lesson],
    lessons: list[Lesson],
    table: _tables.Table,
    specs: Mapping[Name, tf.TypeSpec],
    sources: Mapping[Name, list[Name]],
    verbose: bool,
) -> None:
    evaluator = trace.evaluator([trace.analyzer_inputs[lesson] for lesson in lessons])
    others = []
    for lesson in lessons:
        given = (
            trace.analyzer_inputs[lesson][0]
            if isinstance(trace.analyzer_inputs[lesson][0], dict)
            else ()
        )
        needed = [name for name in lesson.other_columns if name not in given]
        table.require(needed, str(lesson))
        others += needed
        used = trace.columns_for(trace.analyzer_inputs[lesson])
        lesson.columns = [name for each in used for name in sources[each]]
    names = [name for each in evaluator.columns for name in sources[each]]
    table.require(names, "the model")
    # For each tensor that one of our layers is given, the columns that it holds unchanged.
    unchanged = {
        tensor.ref(): [name for each in trace.columns_in(tensor) for name in sources[each]]
        for lesson in lessons
        for tensor in tf.nest.flatten(trace.analyzer_inputs[lesson])
        if isinstance(lesson, OurLesson) and isinstance(tensor, tf.Tensor)
    }
    for batch in table.batches([*names, *others], verbose=verbose):
        inputs = {
            each: _signatures.read_input([batch.columns[n] for n in sources[each]], specs[each])
            for each in evaluator.columns
        }
        for lesson, calls in zip(lessons, evaluator.run(inputs), strict=True):
            traced = tf.nest.flatten(trace.analyzer_inputs[lesson])
            parts = [
                _as_times(values, [batch.columns[name] for name in unchanged[tensor.ref()]])
                if isinstance(tensor, tf.Tensor) and isinstance(lesson, OurLesson)
                else values
                for tensor, values in zip(traced, tf.nest.flatten(calls), strict=True)
            ]
            for given in tf.nest.pack_sequence_as(calls, parts):
                lesson.see(given, batch)


def _as_times(values: tf.Tensor, columns: list[_tables.Column]) -> tf.Tensor | np.ndarray:
    """Makes times of microseconds again, so that a layer knows what it has learned about."""
    if not columns or any(
        each.tensor is not None or not each.chunks[0].is_time for each in columns
    ):
        return values
    return values.numpy().astype(f"{columns[0].chunks[0].values.dtype.kind}8[us]")


class _Forward:
    """Calls the model, and stands between it and each layer that is to learn.

    Attributes:
      copies: Those of the layers that have learned, to be called in their place.
    """

    def __init__(
        self,
        model: keras.Model,
        declared: Nested[keras.KerasTensor] | None,
        lessons: list[Lesson],
        specs: Mapping[Name, tf.TypeSpec],
    ) -> None:
        self._model, self._declared = model, declared
        self._stand_ins = {lesson: lesson.stand_in() for lesson in lessons}
        self.copies: dict[Lesson, keras.Layer] = {}
        self._inverted: set[Lesson] = set()
        if not model.built:  # Building it inside a trace would leave tensors of that graph in it.
            self._call_model(
                {n: keras.KerasTensor(s.shape, s.dtype.name) for n, s in specs.items()}
            )

    def __call__(self, trace: Trace[Lesson], columns: dict[Name, AnyTensor]) -> None:
        with self._intercepting(trace):
            self._call_model(columns)

    def release_inverses(self, trace: Trace[Lesson]) -> bool:
        """A layer of which the model uses only the inverse has nothing to learn from.

        Returns whether there was one. It is called as it is from then on.
        """
        released = self._inverted - set(trace.analyzer_inputs) - set(self.copies)
        self._stand_ins = {
            key: call for key, call in self._stand_ins.items() if key not in released
        }
        self._inverted = set()
        return bool(released)

    def _call_model(self, columns: dict[Name, AnyTensor]) -> None:
        if self._declared is None or isinstance(self._declared, Mapping):
            inputs = _tables.nest(columns)
        else:
            inputs = keras.tree.pack_sequence_as(self._declared, list(columns.values()))
        if self._model.built or not isinstance(self._model, keras.Sequential):
            self._model(inputs, training=False)
            return
        # The layers after the last that learns would be built for the width of a stand-in.
        learners = {id(lesson.layer) for lesson in self._stand_ins}
        layers = list(self._model.layers)
        while layers and learners.isdisjoint(map(id, layers[-1]._flatten_layers())):
            layers.pop()
        for layer in layers:
            inputs = layer(inputs)

    @contextlib.contextmanager
    def _intercepting(self, trace: Trace[Lesson]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for lesson in self._stand_ins:
                stack.enter_context(lesson.calling(self._interceptor(trace, lesson)))
            for layer in self._model._flatten_layers():
                for kind, size in _TAKES_IDS.items():
                    if isinstance(layer, kind):
                        call = _limiting_ids(trace, layer.call, getattr(layer, size))
                        stack.enter_context(calling(layer, call))
            yield

    def _interceptor(self, trace: Trace[Lesson], lesson: Lesson) -> Callable[..., Inputs]:
        @tf.autograph.experimental.do_not_convert
        def call(inputs: Inputs, **options: object) -> Inputs:
            if lesson in self.copies:
                return self.copies[lesson].call(inputs, **options)
            if options.get("invert"):
                self._inverted.add(lesson)
            else:
                trace.add_analyzer(lesson, lesson.to_see(inputs))
            return trace.placeholder_like(lesson, self._stand_ins[lesson](inputs, **options))

        return call


def _limiting_ids(
    trace: Trace[Lesson], own_call: Callable[..., AnyTensor], num_ids: int
) -> Callable[..., AnyTensor]:
    """Returns a `call` that tells each lookup whose ids it is given how many it can take."""

    @tf.autograph.experimental.do_not_convert
    def call(inputs: AnyTensor, *args: object, **options: object) -> AnyTensor:
        if isinstance(inputs, AnyTensor) and tf.is_symbolic_tensor(
            ids := _tables.stored_values(inputs)[0]
        ):
            for lesson in trace.results_in(ids):
                if isinstance(lesson, LookupLesson):
                    lesson.limit_ids(num_ids)
        return own_call(inputs, *args, **options)

    return call
