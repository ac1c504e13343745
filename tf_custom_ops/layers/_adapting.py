"""`tfco.layers.adapt`."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_custom_ops import _arguments, _tables
from tf_custom_ops._tables import Name
from tf_custom_ops.layers import _model, _model_inputs, _passes
from tf_custom_ops.layers._base import AdaptableLayer
from tf_custom_ops.layers._lessons import Lesson, OurLesson, Teach, lesson_for


def adapt(
    layers: keras.Model | Iterable[AdaptableLayer] | Mapping[Name, keras.Layer],
    data: Any,
    sample_weight: Any = None,
    *,
    steps: int | None = None,
    verbose: bool = False,
    weighted: bool | None = None,
    reset_state: bool = True,
) -> None:
    """Adapts a whole model, or many layers at once. If it fails, none of them changes.

    In a model, it adapts our layers and Keras's `Normalization`, `Discretization`, `StringLookup`,
    `IntegerLookup` and `TextVectorization`, each to what the model would give it. The data is read
    once for each level of layers that depend on others. A layer that was made with its vocabulary,
    statistics or boundaries is left alone.

    >>> import keras
    >>> miles = keras.Input([], name="miles")
    >>> model = keras.Model({"miles": miles}, tfco.layers.StandardScaling()(keras.ops.log10(miles)))
    >>> tfco.layers.adapt(model, {"miles": [10, 1000]})
    >>> model({"miles": np.float32([100, 10000])}).numpy().round(4).tolist()
    [0.0, 2.0]

    Args:
      layers: A model, or a list or a dict of our layers. In a dict, one of Keras's reads the column
        that its key names. The other arguments are those of a layer's `adapt`; a pair is `(x, y)`
        unless `weighted` is True. Keras's layers take no weights.
    """
    reset_state = _arguments.check_bool(reset_state, "reset_state")
    open_table = functools.partial(
        _passes.open_table, weights=sample_weight, weighted=weighted, pairs="labels", steps=steps
    )
    if isinstance(layers, keras.Model):
        taught = _model.learn_model(layers, data, open_table, reset_state, verbose)
    else:
        lessons = _lessons_of(layers, reset_state)
        taught = _learn_side_by_side(lessons, open_table(data), verbose)
    for commit in [teach(lesson.layer) for lesson, teach in taught.items()]:
        commit()
    if isinstance(layers, keras.Model):  # They hold what Keras's layers knew as constants.
        layers.train_function = layers.test_function = layers.predict_function = None


def check_layers(layers: Any) -> list[AdaptableLayer]:
    layers = layers.values() if isinstance(layers, Mapping) else layers
    listed = list(layers) if isinstance(layers, Iterable) else [layers]
    for layer in listed or [listed]:
        if not isinstance(layer, AdaptableLayer):
            raise TypeError(
                f"layers must be layers of tfco.layers, got {layer!r}. Keras's own go in a model, "
                "or in a dict under the name of their column"
            )
    return listed


def _lessons_of(layers: Any, reset_state: bool) -> dict[Lesson, tuple[Name, keras.Layer] | None]:
    """With each lesson of Keras's layers come its column and the layer that was given."""
    of_keras: dict[Lesson, tuple[Name, keras.Layer] | None] = {}
    ours = layers
    if isinstance(layers, Mapping):
        ours = []
        for name, layer in layers.items():
            is_text = isinstance(layer, keras.layers.TextVectorization)
            lesson = lesson_for(layer._lookup_layer if is_text else layer, reset_state)
            if lesson is None or isinstance(lesson, OurLesson):
                ours.append(layer)
            elif not lesson.is_given:
                of_keras[lesson] = name, layer
    checked = check_layers(ours) if ours or not layers else []
    lessons = (OurLesson(layer, reset_state or layer._is_given) for layer in checked)
    return {lesson: None for lesson in lessons if not lesson.is_given} | of_keras


def _learn_side_by_side(
    lessons: Mapping[Lesson, tuple[Name, keras.Layer] | None], table: _tables.Table, verbose: bool
) -> dict[Lesson, Teach]:
    analyzers = [lesson.start(table) for lesson in lessons if isinstance(lesson, OurLesson)]
    names = [name for analyzer in analyzers for name in analyzer.columns(table)]
    of_keras = {lesson: source for lesson, source in lessons.items() if source is not None}
    for name, layer in of_keras.values():
        table.require([name], layer.name)
        names.append(name)
    for batch in table.batches(names, verbose=verbose):
        for analyzer in analyzers:
            analyzer.update(batch)
        for lesson, (name, layer) in of_keras.items():
            lesson.see(_given_to(layer, batch.columns[name]), batch)
    return {lesson: lesson.finish() for lesson in lessons}


def _given_to(layer: keras.Layer, column: _tables.Column) -> _tables.AnyTensor:
    if isinstance(layer, keras.layers.TextVectorization):
        return layer._preprocess(_model_inputs.read_as(column, tf.string))
    values = _model_inputs.read_as(
        column, tf.as_dtype(getattr(layer, "vocabulary_dtype", "float64"))
    )
    return values[:, None] if isinstance(values, tf.Tensor) and values.shape.rank == 1 else values
