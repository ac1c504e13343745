"""Writes a transform_fn to Transform's folder, and reads it back."""

import os
from pathlib import Path

import apache_beam as beam

from tf_custom_ops._base import files
from tf_custom_ops.transform import _metadata, _transform_fn
from tf_custom_ops.transform._assets import FUNCTION, METADATA, PARTS
from tf_custom_ops.transform._metadata import DatasetMetadata
from tf_custom_ops.transform.beam.tft_beam_io.beam_metadata_io import (
    DeferredTransformFn,
    PairPTransform,
    UnhintedPTransform,
    as_argument,
)

__all__ = ["ReadTransformFn", "WriteTransformFn"]

TRANSFORM_FN_DIR, TRANSFORMED_METADATA_DIR = FUNCTION, METADATA


class WriteTransformFn(PairPTransform):
    """Writes a transform_fn to a folder that `TFTransformOutput` reads, whole or not at all."""

    def __init__(self, path: files.AnyPath) -> None:
        super().__init__()
        self._location = files.locate(path)

    def expand(self, transform_fn: DeferredTransformFn) -> beam.PCollection:
        path, metadata = transform_fn
        return path | beam.Map(_write, as_argument(metadata), self._location)


class ReadTransformFn(UnhintedPTransform):
    """`pipeline | ReadTransformFn(path)` is the transform_fn in a folder, ours or Transform's."""

    def __init__(self, path: files.AnyPath) -> None:
        super().__init__()
        self._location = files.locate(path)

    def expand(self, begin: beam.pvalue.PBegin) -> DeferredTransformFn:
        metadata = files.read_parts(
            self._location, lambda find: _metadata.read_metadata(find(METADATA))
        )
        return begin.pipeline | beam.Create([files.join(self._location, FUNCTION)]), metadata


def _write(path: str, metadata: DatasetMetadata, location: str) -> str:
    def write(folder: Path) -> None:
        _transform_fn.copy_parts(os.path.dirname(path), folder)
        _metadata.write_metadata(metadata, folder / METADATA)
        files.replace_parts(location, PARTS, lambda new: files.copy(str(folder), str(new)))

    files.in_temporary_folder(write)
    return location
