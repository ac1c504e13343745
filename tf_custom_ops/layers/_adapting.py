"""`tfco.layers.adapt`."""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import keras
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Data, Weights, check_bool
from tf_custom_ops._features import _opening, _signatures
from tf_custom_ops._tables import Name
from tf_custom_ops.layers import _model
from tf_custom_ops.layers._base import AdaptableLayer
from tf_custom_ops.layers._lessons import Lesson, OurLesson, Teach, lesson_for, refuse_own_adapt


class _KerasColumn(NamedTuple):
    """One of Keras's layers in a dict."""

    name: Name
    layer: keras.Layer
    lesson: Lesson


def adapt(
    layers: keras.Model | Iterable[AdaptableLayer] | Mapping[Name, keras.Layer],
    data: Data,
    sample_weight: Weights | None = None,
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
    statistics or boundaries is left alone, and a lookup keeps the id of every token that it
    knows.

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
    reset_state = check_bool(reset_state, "reset_state")
    open_table = functools.partial(
        _opening.open_table, weights=sample_weight, weighted=weighted, steps=steps
    )
    if isinstance(layers, keras.Model):
        taught = _model.learn_model(layers, data, open_table, reset_state, verbose)
    else:
        ours, of_keras = _lessons_of(layers, reset_state)
        taught = _learn_side_by_side(ours, of_keras, open_table(data), verbose)
    for commit in [teach(lesson.layer) for lesson, teach in taught.items()]:
        commit()
    # What a model has traced holds the old state of Keras's layers as constants.
    for each in layers._flatten_layers() if isinstance(layers, keras.Model) else ():
        if isinstance(each, keras.Model):
            each.train_function = each.test_function = each.predict_function = None


def check_layers(layers: object) -> list[AdaptableLayer]:
    layers = layers.values() if isinstance(layers, Mapping) else layers
    listed: list[keras.Layer] = list(layers) if isinstance(layers, Iterable) else [layers]
    for layer in listed or [listed]:
        if not isinstance(layer, AdaptableLayer):
            raise TypeError(
                f"layers must be layers of tfco.layers, got {layer!r}. tfco.layers.adapt also "
                "takes a model, or Keras's own layers in a dict under the name of their column"
            )
    return listed


def _lessons_of(layers: object, reset_state: bool) -> tuple[list[OurLesson], list[_KerasColumn]]:
    ours, of_keras = [], []
    lessons: dict[int, Lesson | None] = {}  # One layer may stand under several names.
    for name, layer in layers.items() if isinstance(layers, Mapping) else ():
        refuse_own_adapt(layer)
        is_text = isinstance(layer, keras.layers.TextVectorization)
        new = lesson_for(layer._lookup_layer if is_text else layer, reset_state)
        lesson = lessons.setdefault(id(layer), new)
        if lesson is None or isinstance(lesson, OurLesson):
            ours.append(layer)
        elif not lesson.is_given:
            lesson.columns.append(name)
            of_keras.append(_KerasColumn(name, layer, lesson))
    if lessons and not ours:
        return [], of_keras
    checked = check_layers(ours or layers)
    return [OurLesson(each, reset_state) for each in checked if not each._is_given], of_keras


def _learn_side_by_side(
    ours: list[OurLesson], of_keras: list[_KerasColumn], table: _tables.Table, verbose: bool
) -> dict[Lesson, Teach]:
    analyzers = [lesson.start(table) for lesson in ours]
    names = [name for analyzer in analyzers for name in analyzer.columns(table)]
    for name, layer, _ in of_keras:
        table.require([name], layer.name)
        table.refuse_unbatched([name])
        names.append(name)
    for batch in table.batches(names, verbose=verbose):
        for analyzer in analyzers:
            analyzer.update(batch)
        for name, layer, lesson in of_keras:
            lesson.see(_given_to(layer, batch.columns[name]), batch)
    return {lesson: lesson.finish() for lesson in [*ours, *(each.lesson for each in of_keras)]}


def _given_to(layer: keras.Layer, column: _tables.Column) -> _tables.AnyTensor:
    if isinstance(layer, keras.layers.TextVectorization):
        return layer._preprocess(_signatures.read_as(column, tf.string))
    values = _signatures.read_as(column, tf.as_dtype(getattr(layer, "vocabulary_dtype", "float64")))
    return values[:, None] if isinstance(values, tf.Tensor) and values.shape.rank == 1 else values
