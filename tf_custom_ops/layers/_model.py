"""Adapts every layer of a model, each to what the model would give it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._features._planner import Trace, refuse_second_pass
from tf_custom_ops._tables import AnyTensor, Name
from tf_custom_ops.layers import _backends, _model_inputs
from tf_custom_ops.layers._lessons import Lesson, Teach, lesson_for


def learn_model(
    model: keras.Model,
    data: Any,
    open_table: Callable[[Any], _tables.Table],
    reset_state: bool,
    verbose: bool,
) -> dict[Lesson, Teach]:
    """Changes no layer. A later pass runs copies of the layers that earlier ones have taught."""
    if not _backends.is_tensorflow():
        raise RuntimeError(
            f"a whole model is adapted only under the TensorFlow backend, but the backend is "
            f"{keras.backend.backend()!r}: pass a dict of its layers"
        )
    found = (lesson_for(layer, reset_state) for layer in model._flatten_layers())
    lessons = [lesson for lesson in found if lesson is not None and not lesson.is_given]
    table = None
    if (declared := _model_inputs.declared_inputs(model)) is None:
        specs = _model_inputs.specs_from_data(table := open_table(data))
    else:
        inputs = _model_inputs.name_inputs(declared)
        specs = {name: _model_inputs.spec_of(each) for name, each in inputs.items()}
        data = _model_inputs.with_names(data, list(specs))

    forward, taught = _Forward(model, declared, lessons, specs), dict[Lesson, Teach]()
    while True:
        trace = Trace(forward, specs)
        if not (passes := trace.passes()):
            return taught
        refuse_second_pass(len(passes), _tables.can_repeat(data), "data")
        table = table or open_table(data)
        _run_pass(trace, passes[0], table, specs, verbose)
        taught |= {lesson: lesson.finish() for lesson in passes[0]}
        if len(passes) == 1:
            return taught
        for lesson in passes[0]:
            taught[lesson](forward.copies.setdefault(lesson, lesson.copy()))()


def _run_pass(
    trace: Trace[Lesson],
    lessons: list[Lesson],
    table: _tables.Table,
    specs: Mapping[Name, tf.TypeSpec],
    verbose: bool,
) -> None:
    evaluator = trace.evaluator([trace.asked[lesson] for lesson in lessons])
    others = []
    for lesson in lessons:
        given = trace.asked[lesson][0] if isinstance(trace.asked[lesson][0], dict) else ()
        others += (needed := [name for name in lesson.other_columns if name not in given])
        table.require(needed, str(lesson))
    sources = _model_inputs.sources(table, specs)
    names = [name for each in evaluator.columns for name in sources[each]]
    table.require(names, "the model")
    for batch in table.batches([*names, *others], verbose=verbose):
        inputs = {
            each: _model_inputs.read_input([batch.columns[n] for n in sources[each]], specs[each])
            for each in evaluator.columns
        }
        for lesson, calls in zip(lessons, evaluator.run(inputs), strict=True):
            for given in calls:
                lesson.see(given, batch)


class _Forward:
    """Calls the model, and stands between it and each layer that is to learn.

    Attributes:
      copies: Those of the layers that have learned, to be called in their place.
    """

    def __init__(
        self,
        model: keras.Model,
        declared: Any | None,
        lessons: list[Lesson],
        specs: Mapping[Name, tf.TypeSpec],
    ) -> None:
        self._model, self._declared = model, declared
        self._stand_ins = {lesson: lesson.stand_in() for lesson in lessons}
        self.copies: dict[Lesson, keras.Layer] = {}
        if not model.built:  # Building it inside a trace would leave tensors of that graph in it.
            self._call_model(
                {n: keras.KerasTensor(s.shape, s.dtype.name) for n, s in specs.items()}
            )

    def __call__(self, trace: Trace[Lesson], columns: dict[Name, AnyTensor]) -> None:
        with self._intercepting(trace):
            self._call_model(columns)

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
        try:
            for lesson in self._stand_ins:
                vars(lesson.layer)["call"] = self._interceptor(trace, lesson)
            yield
        finally:
            for lesson in self._stand_ins:
                vars(lesson.layer).pop("call", None)

    def _interceptor(self, trace: Trace[Lesson], lesson: Lesson) -> Callable[..., Any]:
        @tf.autograph.experimental.do_not_convert
        def call(inputs: Any, **options: Any) -> Any:
            if lesson in self.copies:
                return self.copies[lesson].call(inputs, **options)
            if not options.get("invert"):
                trace.ask(lesson, dict(inputs) if isinstance(inputs, Mapping) else inputs)
            return trace.stand_in(lesson, self._stand_ins[lesson](inputs, **options))

        return call
