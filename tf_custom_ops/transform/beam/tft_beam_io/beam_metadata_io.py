"""Metadata in a pipeline, and the bases of PTransforms that take `(PCollection, metadata)`."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import apache_beam as beam
from apache_beam.typehints.decorators import IOTypeHints

from tf_custom_ops._base import files
from tf_custom_ops.transform import _metadata
from tf_custom_ops.transform._metadata import DatasetMetadata
from tf_custom_ops.transform.schema_utils import schema_pb2

__all__ = ["BeamDatasetMetadata", "WriteMetadata"]


class BeamDatasetMetadata(NamedTuple):
    """The schema that is known before the analysis, and a PCollection with the complete one."""

    dataset_metadata: DatasetMetadata
    deferred_metadata: beam.PCollection
    asset_map: Mapping[str, str]

    @property
    def schema(self) -> schema_pb2.Schema:
        return self.dataset_metadata.schema


Metadata: TypeAlias = DatasetMetadata | BeamDatasetMetadata
Dataset: TypeAlias = tuple[beam.PCollection, Metadata]
DeferredTransformFn: TypeAlias = tuple[beam.PCollection, Metadata]  # With a SavedModel's path.


def pvalues_of(*pairs: Dataset | DeferredTransformFn) -> list[beam.PCollection]:
    """Returns the PCollections in these pairs, or the lists that Beam accepts in their place."""
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"expected a PCollection with its DatasetMetadata, got {pair!r:.80}")
    deferred = [each for _, each in pairs if isinstance(each, BeamDatasetMetadata)]
    return [data for data, _ in pairs] + [each.deferred_metadata for each in deferred]


def as_argument(metadata: Metadata) -> DatasetMetadata | beam.pvalue.AsSingleton:
    """Returns the metadata as a DoFn's argument. Only deferred metadata needs a side input."""
    if isinstance(metadata, BeamDatasetMetadata):
        return beam.pvalue.AsSingleton(metadata.deferred_metadata)
    return metadata


class UnhintedPTransform(beam.PTransform):
    """Hides the annotations of `expand` from Beam, which logs a warning for each pair in them."""

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()


class PairPTransform(UnhintedPTransform):
    """A PTransform whose input is a dataset or a transform_fn."""

    def _extract_input_pvalues(self, pair: Dataset) -> tuple[Dataset, list[beam.PCollection]]:
        return pair, pvalues_of(pair)


class WriteMetadata(UnhintedPTransform):
    """`metadata | WriteMetadata(path, pipeline)` writes `schema.pbtxt` into the folder `path`."""

    def __init__(self, path: files.AnyPath, pipeline: beam.Pipeline) -> None:
        super().__init__()
        self._location, self.pipeline = files.locate(path), pipeline

    def _extract_input_pvalues(self, metadata: Metadata) -> tuple[Metadata, list[beam.PCollection]]:
        if isinstance(metadata, BeamDatasetMetadata):
            return metadata, [metadata.deferred_metadata]
        return metadata, []

    def expand(self, metadata: Metadata) -> beam.PCollection:
        if isinstance(metadata, BeamDatasetMetadata):
            complete = metadata.deferred_metadata
        else:
            complete = self.pipeline | "CreateMetadata" >> beam.Create([metadata])
        return complete | beam.Map(_metadata.write_metadata, self._location)
