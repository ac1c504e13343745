"""Adapters, which give our layers and Keras's one interface for learning in a shared pass."""

import abc
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Moments
from tf_custom_ops._tables import WHOLE, Batch, Name, casting
from tf_custom_ops.layers._base import AdaptableLayer, LayerAnalyzer
from tf_custom_ops.layers._inputs import Inputs

# Takes a layer, does all that can fail, and returns the function that commits the result to it.
Prepare = Callable[[keras.Layer], Callable[[], None]]


class Adapter(abc.ABC):
    """Learns for one layer, without changing it.

    Attributes:
      columns: The columns of the data that the layer's input is computed from, for messages.
    """

    def __init__(self, layer: keras.Layer) -> None:
        self.layer = layer
        self.columns: list[Name] = []

    def __str__(self) -> str:
        return self.layer.name

    @property
    @abc.abstractmethod
    def is_given(self) -> bool:
        """Whether its parameters were passed to the constructor, so that it is never adapted."""

    @property
    def label_columns(self) -> list[Name]:
        """The columns of the data that it needs even if they are not among the layer's inputs."""
        return []

    def analyzer_inputs(self, inputs: Inputs) -> Inputs:
        """Returns the tensors of a trace to learn from, given the inputs of the layer's `call`."""
        return dict(inputs) if isinstance(inputs, Mapping) else inputs

    def to_batch(self, inputs: Inputs, source: Batch) -> Batch:
        """Returns a batch for `update`. `inputs` are the `analyzer_inputs` of `source`'s rows."""
        return Batch({WHOLE: _tables.Column(inputs, f"the input of {self}")})

    @abc.abstractmethod
    def update(self, batch: Batch) -> None: ...

    @abc.abstractmethod
    def finish(self) -> Prepare:
        """Returns a function that gives the result to the layer, or to a `copy` of it."""

    @abc.abstractmethod
    def placeholder_call(self) -> Callable[..., Inputs]:
        """Returns a `call` whose outputs have the right types before anything is learned."""

    def copy(self) -> keras.Layer:
        return type(self.layer).from_config(self.layer.get_config())

    def replacing_call(
        self, call: Callable[..., Inputs]
    ) -> contextlib.AbstractContextManager[None]:
        return replacing_call(self.layer, call)


@contextlib.contextmanager
def replacing_call(layer: keras.Layer, call: Callable[..., Inputs]) -> Iterator[None]:
    """Makes the layer run `call` in place of its own."""
    own = vars(layer).get("call")
    vars(layer)["call"] = call
    try:
        yield
    finally:
        del vars(layer)["call"]
        if own is not None:
            vars(layer)["call"] = own


class TfcoAdapter(Adapter):
    """For the layers of this package, which have analyzers of their own."""

    layer: AdaptableLayer

    def __init__(self, layer: AdaptableLayer, reset_state: bool) -> None:
        super().__init__(layer)
        self._analyzer = layer._resumed_analyzer(reset_state)

    @property
    def is_given(self) -> bool:
        return self.layer._is_given

    @property
    def label_columns(self) -> list[Name]:
        return self.layer._label_columns

    def start(self, table: _tables.Table) -> LayerAnalyzer:
        """Returns the analyzer. Unless it is resumed, the first table decides its columns."""
        self._analyzer = self._analyzer or self.layer._new_analyzer(table)
        return self._analyzer

    def to_batch(self, inputs: Inputs, source: Batch) -> Batch:
        if self.layer.by and not isinstance(inputs, dict):
            inputs = {self.layer.by[0]: inputs}
        table = _tables.Table(inputs, f"the input of {self}")
        labels = {n: source.columns[n] for n in self.label_columns if n not in table.columns}
        analyzer = self.start(table)
        if not self.label_columns:  # A resumed analyzer may need other columns, and then raises.
            analyzer.columns(table)
        return dataclasses.replace(source, columns=table.columns | labels)

    def update(self, batch: Batch) -> None:
        assert self._analyzer is not None
        self._analyzer.update(batch)

    def finish(self) -> Prepare:
        assert self._analyzer is not None
        state = self.layer._finish(self._analyzer)
        return lambda layer: layer._prepare(state)

    def placeholder_call(self) -> Callable[..., Inputs]:
        own_call = self.layer.call

        def call(inputs: Inputs, **options: object) -> Inputs:
            with keras.SymbolicScope():  # As when Keras traces it: it neither warns nor refuses.
                return own_call(inputs, **options)

        return call


class _NumbersAdapter(Adapter):
    """For Keras's layers of numbers. It skips NaN, and refuses what their dtype cannot hold."""

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(layer)
        self._least, self._greatest = np.array(np.nan), np.array(np.nan)

    def analyzer_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        """Takes the values from before Keras's cast to the layer's dtype, to see what it loses."""
        is_cast = tf.is_symbolic_tensor(inputs) and inputs.op.type == "Cast"
        return inputs.op.inputs[0] if is_cast and inputs.dtype.is_floating else inputs

    def _update_range(self, values: np.ndarray, axes: tuple[int, ...] | None) -> None:
        self._least = np.fmin(self._least, np.fmin.reduce(values, axes))
        self._greatest = np.fmax(self._greatest, np.fmax.reduce(values, axes))

    def _check_precision(self, dtype: str) -> None:
        """Large numbers, such as times, must spread over a hundred steps of `dtype`."""
        with np.errstate(invalid="ignore", over="ignore"):
            step = np.maximum(-self._least, self._greatest) / casting.EXACT_UP_TO[dtype]
            spread = self._greatest - self._least
            is_coarse = (step > 1) & (spread >= 1) & (spread < 100 * step)
        problem = f"numbers that are too close for {dtype} to tell apart: subtract an offset"
        self._refuse(is_coarse, problem)

    def _refuse(self, is_at_fault: np.ndarray, problem: str) -> None:
        """Raises if the mask is set anywhere, naming the first such index and the columns."""
        if np.any(is_at_fault):
            index = np.argwhere(is_at_fault)[0].tolist()
            place = f", at the index {index}," if np.size(is_at_fault) > 1 else ""
            names = [name for name in self.columns if name is not WHOLE]
            source = f" from the columns {names}" if names else ""
            raise ValueError(f"the input of {self}{source}{place} holds {problem}")


class _NormalizationAdapter(_NumbersAdapter):
    _moments: Moments | None = None
    _shape: _tables.Shape

    @property
    def is_given(self) -> bool:
        return self.layer.input_mean is not None

    def update(self, batch: Batch) -> None:
        inputs = batch.columns[WHOLE].tensor
        if not isinstance(inputs, tf.Tensor):
            raise TypeError(f"{self} takes only dense numbers, got a {type(inputs).__name__}")
        values = np.asarray(inputs, np.float64)
        if not values.size:
            return
        if not all(-values.ndim <= axis < values.ndim for axis in self.layer.axis):
            raise ValueError(f"{self} has axis={self.layer.axis}, got the shape {values.shape}")
        kept = [axis % values.ndim for axis in self.layer.axis]
        if 0 in kept:
            raise ValueError(f"{self} keeps the axis of the rows: give it axis=None or a matrix")
        axes = tuple(axis for axis in range(values.ndim) if axis not in kept)
        self._update_range(values, axes)
        is_infinite = np.isinf(self._least) | np.isinf(self._greatest)
        self._refuse(is_infinite, "an infinity: replace it with NaN, or clip it")
        with np.errstate(over="ignore", invalid="ignore"):  # `finish` refuses what overflows.
            moments = Moments.of(values, axes)
            self._moments = moments if self._moments is None else self._moments.merged(moments)
        self._shape = (None, *values.shape[1:])

    def finish(self) -> Prepare:
        if self._moments is None:
            raise _no_values(self)
        count, mean, variance = self._moments
        self._refuse(count == 0, "no values to adapt to, only NaN")
        dtype = self.layer.compute_dtype
        is_finite = tf.math.is_finite(tf.cast(np.stack([mean, variance]), dtype))
        problem = f"numbers whose mean or variance is too large for {dtype}: scale them down"
        self._refuse(~is_finite.numpy().all(0), problem)
        self._check_precision(dtype)

        def prepare(layer: keras.layers.Normalization) -> Callable[[], None]:
            if layer.built and tuple(layer.adapt_mean.shape) != mean.shape:
                raise ValueError(
                    f"{self} was built for the shape {layer.adapt_mean.shape}, got {mean.shape}"
                )

            def commit() -> None:
                if not layer.built:
                    layer.build(self._shape)
                layer.adapt_mean.assign(mean)
                layer.adapt_variance.assign(variance)
                layer.finalize_state()

            return commit

        return prepare

    def placeholder_call(self) -> Callable[..., Inputs]:
        return functools.partial(tf.cast, dtype=self.layer.compute_dtype)


class _DiscretizationAdapter(_NumbersAdapter):
    _copy: keras.layers.Discretization | None = None

    @property
    def is_given(self) -> bool:
        return self.layer.num_bins is None

    def update(self, batch: Batch) -> None:
        inputs = batch.columns[WHOLE].tensor
        values = np.asarray(_tables.stored_values(inputs)[0], np.float64)
        if (values := values[~np.isnan(values)]).size:
            self._update_range(values, None)
            # Keras interpolates in float32, so an infinity would make boundaries NaN.
            values = values.clip(tf.float32.min, tf.float32.max)
            self._copy = self._copy or self._new(num_bins=self.layer.num_bins)
            self._copy.update_state(values)

    def finish(self) -> Prepare:
        if self._copy is None:
            raise _no_values(self)
        self._check_precision("float32")
        summary = self._copy.summary

        def commit(layer: keras.layers.Discretization) -> None:
            layer.summary = summary
            layer.finalize_state()

        return lambda layer: lambda: commit(layer)

    def placeholder_call(self) -> Callable[..., Inputs]:
        return self._new(bin_boundaries=list(range(self.layer.num_bins - 1))).call

    @contextlib.contextmanager
    def replacing_call(self, call: Callable[..., Inputs]) -> Iterator[None]:
        """In a graph, Keras 3.10 casts the inputs to the layer's dtype, which is an integer."""
        policy, self.layer.dtype_policy = self.layer.dtype_policy, keras.config.floatx()
        try:
            with super().replacing_call(call):
                yield
        finally:
            self.layer.dtype_policy = policy

    def _new(self, **options: object) -> keras.layers.Discretization:
        config = self.layer.get_config() | {"num_bins": None, "bin_boundaries": None}
        return keras.layers.Discretization(**config | options)


class LookupAdapter(Adapter):
    """Keeps the id of each token that the layer knows, and appends others in Keras's order."""

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(layer)
        self._counter: keras.Layer | None = None  # A copy of the layer, which counts the tokens.
        self._first_id = layer._token_start_index()
        self._max_ids = layer.max_tokens or tf.int64.max
        # Unless the output is padded, Keras fixes its width along with the first vocabulary.
        is_fixed = layer.output_mode != "int" and not layer.pad_to_max_tokens
        self._width = layer._frozen_vocab_size if is_fixed else None

    @property
    def is_given(self) -> bool:
        return self.layer._has_input_vocabulary or self.layer.invert

    @functools.cached_property
    def known(self) -> np.ndarray:
        """The layer's tokens, in the order of their ids."""
        table = self.layer.lookup_table
        with tf.init_scope():
            if not table.size():
                return np.empty(0, table.key_dtype.as_numpy_dtype)
            tokens, ids = table.export()
            return tokens.numpy()[np.argsort(ids)]

    def limit_ids(self, count: int) -> None:
        """Appends no token that the next layer has no room for."""
        if self.known.size and self.layer.output_mode == "int":
            self._max_ids = min(self._max_ids, count)

    def update(self, batch: Batch) -> None:
        inputs = batch.columns[WHOLE].tensor
        if isinstance(inputs, tf.Tensor) and inputs.shape.rank == 1:
            inputs = inputs[:, None]  # Each row is a document.
        if tf.size(_tables.stored_values(inputs)[0]):
            self._counter = self._counter or self.copy()
            self._counter.update_state(inputs)

    def finish(self) -> Prepare:
        if (counter := self._counter) is None:
            raise _no_values(self)
        tokens, weights = self._vocabulary(counter), None
        if counter.output_mode == "tf_idf":
            documents = counter.token_document_counts.lookup(tf.constant(tokens))
            weights = counter._inverse_document_frequency(documents, counter.num_documents).numpy()
        # Keras saves a token on each line of a file, unless the config holds the vocabulary.
        texts = [each.decode(errors="replace") for each in tokens if isinstance(each, bytes)]
        needs_config = any(text and text.splitlines() != [text] for text in texts)

        def commit(layer: keras.Layer) -> None:
            layer.set_vocabulary(tokens, weights)
            if needs_config:
                layer.input_vocabulary = np.array(texts, object)
                layer.input_idf_weights = weights

        return lambda layer: lambda: commit(layer)

    def _vocabulary(self, counter: keras.Layer) -> np.ndarray:
        """Returns the known tokens, then as many new ones as fit, the most frequent first."""
        table, known = counter.token_counts, self.known
        reserved = [token for token in (counter.mask_token, counter.oov_token) if token is not None]
        for skipped in reserved, known:
            table.remove(tf.constant(skipped, table.key_dtype))
        found, counts = (each.numpy() for each in table.export())
        room = max((self._width or self._max_ids) - self._first_id - len(known), 0)
        new = found[np.lexsort((found, counts))[::-1][:room]]
        if len(known) + len(new) > 1 and new[-1:].tolist() == [b""]:
            # Keras drops an empty last line when it loads, so "" comes earlier or stays unknown.
            new = new[[*range(len(new) - 2), -1, -2]] if len(new) > 1 else new[:0]
        tokens = np.concatenate([known, new])
        if self._width not in (None, self._first_id + len(tokens)) or not (room or known.size):
            raise ValueError(
                f"{self} has room for exactly {room} tokens, but data holds {len(found)}: make a "
                "new layer, with pad_to_max_tokens=True if its width must be fixed"
            )
        if not tokens.size:
            raise ValueError(f"data holds no tokens to adapt {self} to, other than {reserved}")
        return tokens

    def placeholder_call(self) -> Callable[..., Inputs]:
        if self.known.size:
            return self.layer.call
        copy = self.copy()
        count = max((self._width or 0) - self._first_id, 1)
        numbers = [n for n in range(count + 2) if n not in (copy.mask_token, copy.oov_token)]
        tokens = [f"token {n}" for n in numbers] if copy.vocabulary_dtype == "string" else numbers
        copy.set_vocabulary(tokens[:count], [1] * count if copy.output_mode == "tf_idf" else None)
        return copy.call

    def copy(self) -> keras.Layer:
        """Returns a layer that knows no token."""
        blank = dict.fromkeys(["vocabulary", "idf_weights", "vocabulary_size"])
        return type(self.layer).from_config(self.layer.get_config() | blank)


_KERAS_ADAPTERS: dict[type[keras.Layer], type[Adapter]] = {
    keras.layers.Normalization: _NormalizationAdapter,
    keras.layers.Discretization: _DiscretizationAdapter,
    keras.layers.StringLookup: LookupAdapter,
    keras.layers.IntegerLookup: LookupAdapter,
}


def adapter_for(layer: object, reset_state: bool) -> Adapter | None:
    """Returns the layer's adapter, or None if it learns nothing itself.

    A `TextVectorization` has none: it learns through the lookup inside it.
    """
    if getattr(layer, "adapt", None) is None:
        return None
    if isinstance(layer, AdaptableLayer):
        refuse_own_adapt(layer)
        return TfcoAdapter(layer, reset_state or layer._is_given)
    adapter = next(
        (kind(layer) for base, kind in _KERAS_ADAPTERS.items() if isinstance(layer, base)), None
    )
    is_given = adapter.is_given if adapter else getattr(layer, "_has_input_vocabulary", False)
    if is_given:
        return adapter
    refuse_own_adapt(layer)
    if adapter is None or reset_state:
        return adapter
    if isinstance(adapter, LookupAdapter) and adapter.layer.output_mode != "tf_idf":
        return adapter
    raise ValueError(
        f"reset_state=False needs resumable layers, but {adapter} is Keras's own and keeps "
        "no counts"
    )


def refuse_own_adapt(layer: object) -> None:
    """Raises if a user's subclass overrides how it adapts, which a shared pass would bypass."""
    if not isinstance(layer, keras.Layer):
        return
    for name in "adapt", "update_state", "finalize_state":
        method = getattr(layer, name, None)
        is_method = inspect.ismethod(method) or inspect.isfunction(method)
        if is_method and method.__module__.partition(".")[0] not in ("keras", "tf_custom_ops"):
            raise TypeError(
                f"{layer.name} is a {type(layer).__name__}, whose own {name} this call would "
                "bypass: adapt that layer yourself. In a model, then set its adapt to None to have "
                "it left alone"
            )


def _no_values(adapter: Adapter) -> ValueError:
    return ValueError(f"data holds no values to adapt {adapter} to: it is empty, or all NaN")
