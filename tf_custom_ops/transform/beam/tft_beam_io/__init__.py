"""Reads and writes a transform_fn and metadata in a pipeline."""

from tf_custom_ops.transform.beam.tft_beam_io.beam_metadata_io import WriteMetadata
from tf_custom_ops.transform.beam.tft_beam_io.transform_fn_io import (
    ReadTransformFn,
    WriteTransformFn,
)

__all__ = ["ReadTransformFn", "WriteMetadata", "WriteTransformFn"]
