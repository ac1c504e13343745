"""Adapts layers to a PCollection of tables."""

import copy
from collections.abc import Iterable, Mapping

import apache_beam as beam
import keras

from tf_custom_ops import _tables
from tf_custom_ops._analysis import feed
from tf_custom_ops._base import Json, Untyped
from tf_custom_ops._features._feature import FeatureAnalyzer
from tf_custom_ops._tables import Name
from tf_custom_ops.layers import _adapting
from tf_custom_ops.layers._base import AdaptableLayer

Analyzers = list[FeatureAnalyzer]


class Adapt(beam.PTransform):
    """Turns a PCollection of tables into one element: a list with an adapted copy of each layer.

    Workers exchange partial states, never rows. The last of them holds all that is learned, as the
    layers will. The layers that are passed in stay as they are.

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
        configs = list(map(keras.saving.serialize_keras_object, _adapting.check_layers(layers)))
        self._combine_fn = _AdaptFn(configs, sample_weight)

    def expand(self, tables: beam.PCollection) -> beam.PCollection:
        combine = beam.CombineGlobally(self._combine_fn)
        return tables | combine.with_defaults(tables.windowing.is_default())


class _AdaptFn(beam.CombineFn):
    """An accumulator has an analyzer for each layer, or none until the first table comes."""

    def __init__(self, configs: list[Json], sample_weight: str | None) -> None:
        super().__init__()
        self._configs, self._sample_weight = configs, sample_weight

    def create_accumulator(self) -> Analyzers:
        return []

    def add_input(self, analyzers: Analyzers, element: Untyped) -> Analyzers:
        table = _tables.Table(element, "a table", weights=self._sample_weight)
        if not analyzers and all(column.is_blank for column in table.columns.values()):
            return analyzers  # A table without values does not tell which columns hold numbers.
        analyzers = analyzers or [layer._new_analyzer(table, None) for layer in self._new_layers()]
        feed(analyzers, table.batches([n for each in analyzers for n in each.columns(table)]))
        return analyzers

    def merge_accumulators(self, accumulators: Iterable[Analyzers]) -> Analyzers:
        """Beam lets only the first change."""
        others = iter(accumulators)
        merged = next(others, [])
        for analyzers in filter(None, others):
            if not merged:
                merged = copy.deepcopy(analyzers)
                continue
            for ours, theirs in zip(merged, analyzers, strict=True):
                ours.merge(theirs)
        return merged

    def compact(self, analyzers: Analyzers) -> Analyzers:
        """Beam calls this before it sends them to another worker."""
        for analyzer in analyzers:
            analyzer.compact(keep_exact=True)
        return analyzers

    def extract_output(self, analyzers: Analyzers) -> list[AdaptableLayer]:
        if not analyzers:
            raise ValueError("the PCollection holds no rows to adapt to")
        layers = self._new_layers()
        for layer, analyzer in zip(layers, analyzers, strict=True):
            layer._prepare(layer._finish(analyzer))()
        return layers

    def _new_layers(self) -> list[AdaptableLayer]:
        return list(map(keras.saving.deserialize_keras_object, self._configs))
