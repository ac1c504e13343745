"""Writes and reads a transform_fn, and metadata."""

import os
from pathlib import Path

import apache_beam as beam

from tf_custom_ops._base import files
from tf_custom_ops.transform import _metadata, _program
from tf_custom_ops.transform._files import FUNCTION, METADATA, PARTS
from tf_custom_ops.transform._metadata import DatasetMetadata
from tf_custom_ops.transform.beam import _datasets
from tf_custom_ops.transform.beam._datasets import BeamDatasetMetadata, Metadata, TransformFn


class WriteTransformFn(beam.PTransform):
    """Writes a transform_fn to a folder that `TFTransformOutput` reads, whole or not at all."""

    def __init__(self, path: files.AnyPath) -> None:
        super().__init__()
        self._location = files.locate(path)

    def _extract_input_pvalues(
        self, pair: TransformFn
    ) -> tuple[TransformFn, list[beam.PCollection]]:
        return pair, _datasets.pvalues_of(pair)

    def expand(self, transform_fn: TransformFn) -> beam.PCollection:
        path, metadata = transform_fn
        learned = beam.pvalue.AsSingleton(_datasets.deferred(metadata, path.pipeline))
        return path | beam.Map(_write, learned, self._location)


class ReadTransformFn(beam.PTransform):
    """Gives a pipeline the transform_fn in a folder, ours or Transform's."""

    def __init__(self, path: files.AnyPath) -> None:
        super().__init__()
        self._location = files.locate(path)

    def expand(self, begin: beam.pvalue.PBegin) -> TransformFn:
        metadata = files.read_parts(
            self._location, lambda find: _metadata.read_metadata(find(METADATA))
        )
        return begin.pipeline | beam.Create([files.join(self._location, FUNCTION)]), metadata


class WriteMetadata(beam.PTransform):
    """Writes metadata into a folder."""

    def __init__(self, path: files.AnyPath, pipeline: beam.Pipeline) -> None:
        super().__init__()
        self._location, self.pipeline = files.locate(path), pipeline

    def _extract_input_pvalues(self, metadata: Metadata) -> tuple[Metadata, list[beam.PCollection]]:
        if isinstance(metadata, BeamDatasetMetadata):
            return metadata, [metadata.deferred_metadata]
        return metadata, []

    def expand(self, metadata: Metadata) -> beam.PCollection:
        learned = _datasets.deferred(metadata, self.pipeline)
        return learned | beam.Map(_metadata.write_metadata, self._location)


def _write(path: str, metadata: DatasetMetadata, location: str) -> str:
    def write(folder: Path) -> None:
        _program.copy_parts(os.path.dirname(path), folder)
        _metadata.write_metadata(metadata, folder / METADATA)
        files.replace_parts(location, PARTS, lambda new: files.copy(str(folder), str(new)))

    files.in_temporary_folder(write)
    return location
