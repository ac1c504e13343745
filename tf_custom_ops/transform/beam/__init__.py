"""Transform's PTransforms. They need the extras `beam` and `transform`, on every worker too.

A *dataset* is a pair of a PCollection and its `DatasetMetadata`. The elements are instance dicts,
or tables such as Arrow's record batches, which are much faster. Record batches may also come with
the `TensorAdapterConfig` of a TFXIO. A *transform_fn* is a pair of a PCollection with the path of a
SavedModel, and the metadata of its outputs.
"""

from tf_custom_ops.transform import _left_out
from tf_custom_ops.transform.beam.context import Context
from tf_custom_ops.transform.beam.impl import (
    AnalyzeAndTransformDataset,
    AnalyzeDataset,
    EncodeTransformedDataset,
    TransformDataset,
)
from tf_custom_ops.transform.beam.tft_beam_io import (
    ReadTransformFn,
    WriteMetadata,
    WriteTransformFn,
)

__all__ = [
    "AnalyzeAndTransformDataset",
    "AnalyzeDataset",
    "Context",
    "EncodeTransformedDataset",
    "ReadTransformFn",
    "TransformDataset",
    "WriteMetadata",
    "WriteTransformFn",
]


def __getattr__(name: str) -> _left_out.LeftOut:
    return _left_out.find(__name__, name, _left_out.BEAM)
