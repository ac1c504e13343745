"""One layer's learning, for our layers and for Keras's own. It changes no layer by itself."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._features._feature import FeatureAnalyzer
from tf_custom_ops._features._folds import Sums
from tf_custom_ops._features._inputs import Inputs
from tf_custom_ops._tables import AnyTensor, Name
from tf_custom_ops.layers._base import AdaptableLayer

# Given a layer, it does all that can fail, and returns the function that then changes the layer.
Teach = Callable[[keras.Layer], Callable[[], None]]


class Lesson(abc.ABC):
    def __init__(self, layer: keras.Layer) -> None:
        self.layer = layer

    def __str__(self) -> str:
        return self.layer.name

    @property
    @abc.abstractmethod
    def is_given(self) -> bool:
        """Whether the layer was made with what it would learn."""

    @abc.abstractmethod
    def see(self, inputs: Inputs, batch: _tables.Batch) -> None:
        """Learns from what the layer is given for `batch`."""

    @abc.abstractmethod
    def finish(self) -> Teach:
        """The result can teach the layer, or a `copy` of it."""

    @property
    def other_columns(self) -> list[Name]:
        """Those of the batch that it needs, unless they are among the layer's inputs."""
        return []

    @abc.abstractmethod
    def stand_in(self) -> Callable[..., Inputs]:
        """Returns a `call` whose outputs have the right types before anything is learned."""

    def copy(self) -> keras.Layer:
        return type(self.layer).from_config(self.layer.get_config())

    @contextlib.contextmanager
    def calling(self, call: Callable[..., Inputs]) -> Iterator[None]:
        """Makes the layer run `call` in place of its own."""
        vars(self.layer)["call"] = call
        try:
            yield
        finally:
            del vars(self.layer)["call"]


class OurLesson(Lesson):
    layer: AdaptableLayer

    def __init__(self, layer: AdaptableLayer, reset_state: bool) -> None:
        super().__init__(layer)
        self.analyzer: FeatureAnalyzer | None = layer._resumed(reset_state)

    @property
    def is_given(self) -> bool:
        return self.layer._is_given

    @property
    def other_columns(self) -> list[Name]:
        return self.layer._columns_to_learn_from

    def start(self, table: _tables.Table) -> FeatureAnalyzer:
        self.analyzer = self.analyzer or self.layer._new_analyzer(table, None)
        return self.analyzer

    def see(self, inputs: Inputs, batch: _tables.Batch) -> None:
        if self.layer.by and not isinstance(inputs, dict):
            inputs = {self.layer.by[0]: inputs}
        table = _tables.Table(inputs, f"the input of {self.layer.name}")
        others = {
            name: batch.columns[name] for name in self.other_columns if name not in table.columns
        }
        analyzer, columns = self.start(table), table.columns | others
        if not self.other_columns:  # A resumed one may have learned from another kind of input.
            analyzer.columns(table)
        analyzer.update(dataclasses.replace(batch, columns=columns))

    def finish(self) -> Teach:
        assert self.analyzer is not None
        learned = self.layer._finish(self.analyzer)
        return lambda layer: layer._prepare(learned)

    def stand_in(self) -> Callable[..., Inputs]:
        own_call = self.layer.call

        def call(inputs: Inputs, **options: object) -> Inputs:
            with keras.SymbolicScope():  # As when Keras traces it: it neither warns nor refuses.
                return own_call(inputs, **options)

        return call


class _NormalizationLesson(Lesson):
    """As in Keras, a gap makes the mean NaN."""

    _sums: Sums | None = None
    _shape: _tables.Shape

    @property
    def is_given(self) -> bool:
        return self.layer.input_mean is not None

    def see(self, inputs: AnyTensor, batch: _tables.Batch) -> None:
        if not isinstance(inputs, tf.Tensor):
            raise TypeError(f"{self} takes only dense numbers, got a {type(inputs).__name__}")
        values = np.asarray(inputs, np.float64)
        if not values.size:
            return
        kept = [axis % values.ndim for axis in self.layer.axis]
        if 0 in kept:
            raise ValueError(f"{self} keeps the axis of the rows: give it axis=None or a matrix")
        axes = tuple(axis for axis in range(values.ndim) if axis not in kept)
        mean = values.mean(axes)[None]
        count = np.full_like(mean, values.size / mean.size)
        sums = Sums(count, mean * count, mean, values.var(axes)[None] * count)
        if self._sums is not None:
            sums = Sums(*map(np.concatenate, zip(self._sums, sums, strict=True))).combined(0)
        self._sums, self._shape = sums, (None, *values.shape[1:])

    def finish(self) -> Teach:
        if self._sums is None:
            raise _no_values(self)
        [count], _, [mean], [squares] = self._sums

        def teach(layer: keras.layers.Normalization) -> Callable[[], None]:
            if layer.built and tuple(layer.adapt_mean.shape) != mean.shape:
                raise ValueError(
                    f"{self} was built for the shape {layer.adapt_mean.shape}, got {mean.shape}"
                )

            def commit() -> None:
                if not layer.built:
                    layer.build(self._shape)
                layer.adapt_mean.assign(mean)
                layer.adapt_variance.assign(squares / count)
                layer.finalize_state()

            return commit

        return teach

    def stand_in(self) -> Callable[..., Inputs]:
        return functools.partial(tf.cast, dtype=self.layer.compute_dtype)


class _DiscretizationLesson(Lesson):
    _copy: keras.layers.Discretization | None = None

    @property
    def is_given(self) -> bool:
        return self.layer.num_bins is None

    def see(self, inputs: AnyTensor, batch: _tables.Batch) -> None:
        values = _tables.stored_values(inputs)[0].numpy()
        if values.size:
            self._copy = self._copy or self._new(num_bins=self.layer.num_bins)
            self._copy.update_state(values)

    def finish(self) -> Teach:
        if self._copy is None:
            raise _no_values(self)
        summary = self._copy.summary

        def commit(layer: keras.layers.Discretization) -> None:
            layer.summary = summary
            layer.finalize_state()

        return lambda layer: lambda: commit(layer)

    def stand_in(self) -> Callable[..., Inputs]:
        return self._new(bin_boundaries=list(range(self.layer.num_bins - 1))).call

    @contextlib.contextmanager
    def calling(self, call: Callable[..., Inputs]) -> Iterator[None]:
        """In a graph, Keras 3.10 casts the inputs to the layer's dtype, which is an integer."""
        policy, self.layer.dtype_policy = self.layer.dtype_policy, keras.config.floatx()
        try:
            with super().calling(call):
                yield
        finally:
            self.layer.dtype_policy = policy

    def _new(self, **options: object) -> keras.layers.Discretization:
        config = self.layer.get_config() | {"num_bins": None, "bin_boundaries": None}
        return keras.layers.Discretization(**config | options)


class _LookupLesson(Lesson):
    """A copy of the layer counts the tokens, so that ties and `max_tokens` go as in Keras."""

    _copy: keras.layers.StringLookup | keras.layers.IntegerLookup | None = None

    @property
    def is_given(self) -> bool:
        return self.layer._has_input_vocabulary or self.layer.invert

    def see(self, inputs: AnyTensor, batch: _tables.Batch) -> None:
        if isinstance(inputs, tf.Tensor) and inputs.shape.rank == 1:
            inputs = inputs[:, None]  # Each row is a document.
        if tf.size(_tables.stored_values(inputs)[0]):
            self._copy = self._copy or self.copy()
            self._copy.update_state(inputs)

    def finish(self) -> Teach:
        if (counted := self._copy) is None:
            raise _no_values(self)
        tokens, counts = counted.token_counts.export()
        # Keras fails on an empty vocabulary, which would leave the layers before it changed.
        reserved = [token for token in (counted.mask_token, counted.oov_token) if token is not None]
        if set(tokens[:3].numpy()) <= set(tf.constant(reserved, tokens.dtype).numpy()):
            raise ValueError(f"data holds no tokens to adapt {self} to, other than {reserved}")

        def commit(layer: keras.Layer) -> None:
            layer.reset_state()
            layer.token_counts.insert(tokens, counts)
            if layer.output_mode == "tf_idf":
                layer.token_document_counts.insert(*counted.token_document_counts.export())
                layer.num_documents.assign(counted.num_documents)
            layer.finalize_state()

        return lambda layer: lambda: commit(layer)

    def stand_in(self) -> Callable[..., Inputs]:
        """Of three tokens, at least one is neither the mask nor that for unknown ones."""
        copy = self.copy()
        copy.update_state([list("abc") if copy.vocabulary_dtype == "string" else [1, 2, 3]])
        copy.finalize_state()
        return copy.call


_OF_KERAS: dict[type[keras.Layer], type[Lesson]] = {
    keras.layers.Normalization: _NormalizationLesson,
    keras.layers.Discretization: _DiscretizationLesson,
    keras.layers.StringLookup: _LookupLesson,
    keras.layers.IntegerLookup: _LookupLesson,
}


def lesson_for(layer: object, reset_state: bool) -> Lesson | None:
    """A `TextVectorization` has none of its own: it learns through the lookup inside it."""
    if isinstance(layer, AdaptableLayer):
        return OurLesson(layer, reset_state or layer._is_given)
    lesson = next(
        (kind(layer) for base, kind in _OF_KERAS.items() if isinstance(layer, base)), None
    )
    if lesson is not None and not (reset_state or lesson.is_given):
        raise ValueError(f"reset_state=False needs resumable layers, but {lesson} is Keras's own")
    return lesson


def _no_values(lesson: Lesson) -> ValueError:
    return ValueError(f"data holds no values to adapt {lesson} to: it is empty")
