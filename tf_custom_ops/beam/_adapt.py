"""Adapts layers to a PCollection of tables."""

from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam
import keras

from tf_custom_ops import _tables
from tf_custom_ops._analysis import feed
from tf_custom_ops._base import Json, Untyped
from tf_custom_ops._tables import Name
from tf_custom_ops.beam._analyzers import MergeAnalyzers
from tf_custom_ops.layers import AdaptableLayer, check_layers

Analyzers = dict[Any, Any]  # The analyzer of each layer, by the layer's index.


class Adapt(beam.PTransform):
    """Turns a PCollection of tables into one element: a list with an adapted copy of each layer.

    Workers exchange partial states, never rows. The merged state must fit in one worker's memory.
    The layers that are passed in stay as they are.

    Args:
      layers: Layers of `tfco.layers`, or a dict of them.
      sample_weight: The name of the column that holds the weights, if any.

    >>> import apache_beam as beam
    >>> from tf_custom_ops.beam import Adapt
    >>> tables = [{"delay": [0, 4]}, {"delay": [8]}]
    >>> show = beam.Map(lambda layers: print(layers[0]([12]).numpy()))
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     _ = pipeline | beam.Create(tables) | Adapt([tfco.layers.RobustScaling()]) | show
    [2.]
    """

    def __init__(
        self,
        layers: Iterable[AdaptableLayer] | Mapping[Name, AdaptableLayer],
        sample_weight: str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(sample_weight, str | None):
            raise TypeError(
                f"sample_weight must be the name of a column, got {sample_weight!r:.80}"
            )
        configs = list(map(keras.saving.serialize_keras_object, check_layers(layers)))
        self._combine_fn = _AdaptFn(configs, sample_weight)

    def expand(self, tables: beam.PCollection) -> beam.PCollection:
        combine = beam.CombineGlobally(self._combine_fn)
        return tables | combine.with_defaults(tables.windowing.is_default())


class _AdaptFn(MergeAnalyzers):
    """An accumulator has an analyzer for each layer, or none until the first table comes."""

    def __init__(self, configs: list[Json], sample_weight: str | None) -> None:
        super().__init__()
        self._configs, self._sample_weight = configs, sample_weight

    def add_input(self, analyzers: Analyzers, element: Untyped) -> Analyzers:
        table = _tables.Table(element, "a table", weights=self._sample_weight)
        if not analyzers and all(column.is_all_null for column in table.columns.values()):
            return analyzers  # A table without values does not tell which columns hold numbers.
        if not analyzers:
            analyzers = {
                i: layer._new_analyzer(table) for i, layer in enumerate(self._new_layers())
            }
        names = [name for analyzer in analyzers.values() for name in analyzer.columns(table)]
        feed(analyzers.values(), table.batches(names))
        return analyzers

    def compact(self, analyzers: Analyzers) -> Analyzers:
        """Beam calls this before it sends them to another worker."""
        for analyzer in analyzers.values():
            analyzer.compact(keep_exact=True)
        return analyzers

    def extract_output(self, analyzers: Analyzers) -> list[AdaptableLayer]:
        if not analyzers:
            raise ValueError("the PCollection holds no rows to adapt to")
        layers = self._new_layers()
        for index, layer in enumerate(layers):
            layer._adapt_to(analyzers[index])
        return layers

    def _new_layers(self) -> list[AdaptableLayer]:
        return list(map(keras.saving.deserialize_keras_object, self._configs))
