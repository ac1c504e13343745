"""Runs a `preprocessing_fn` of TensorFlow Transform unchanged, on Keras 3 and without Beam.

`analyze` is ours. All other names have Transform's arguments and results.
"""

import importlib
import typing

from tf_custom_ops.transform import _left_out, experimental
from tf_custom_ops.transform._analyze import (
    analyze,
    get_analyze_input_columns,
    get_transform_input_columns,
)
from tf_custom_ops.transform._analyzers import (
    count_per_key,
    covariance,
    histogram,
    max,
    mean,
    min,
    pca,
    size,
    sum,
    var,
)
from tf_custom_ops.transform._annotators import (
    annotate_asset,
    get_num_buckets_for_transformed_feature,
    make_and_track_object,
)
from tf_custom_ops.transform._buckets import (
    apply_buckets,
    apply_buckets_with_interpolation,
    bucketize,
    bucketize_per_key,
    estimated_probability_density,
    quantiles,
)
from tf_custom_ops.transform._mappers import (
    bag_of_words,
    deduplicate_tensor_per_row,
    hash_strings,
    ngrams,
    scale_by_min_max,
    scale_by_min_max_per_key,
    scale_to_0_1,
    scale_to_0_1_per_key,
    scale_to_z_score,
    scale_to_z_score_per_key,
    segment_indices,
    sparse_tensor_left_align,
    sparse_tensor_to_dense_with_shape,
    tfidf,
    word_count,
)
from tf_custom_ops.transform._output import TFTransformOutput, TransformFeaturesLayer
from tf_custom_ops.transform._vocabulary import (
    apply_vocabulary,
    compute_and_apply_vocabulary,
    vocabulary,
)

__version__ = "1.21.0"  # The version of Transform whose names these are.

__all__ = [
    "TFTransformOutput",
    "TransformFeaturesLayer",
    "analyze",
    "annotate_asset",
    "apply_buckets",
    "apply_buckets_with_interpolation",
    "apply_vocabulary",
    "bag_of_words",
    "bucketize",
    "bucketize_per_key",
    "compute_and_apply_vocabulary",
    "count_per_key",
    "covariance",
    "deduplicate_tensor_per_row",
    "estimated_probability_density",
    "experimental",
    "get_analyze_input_columns",
    "get_num_buckets_for_transformed_feature",
    "get_transform_input_columns",
    "hash_strings",
    "histogram",
    "make_and_track_object",
    "max",
    "mean",
    "min",
    "ngrams",
    "pca",
    "quantiles",
    "scale_by_min_max",
    "scale_by_min_max_per_key",
    "scale_to_0_1",
    "scale_to_0_1_per_key",
    "scale_to_z_score",
    "scale_to_z_score_per_key",
    "segment_indices",
    "size",
    "sparse_tensor_left_align",
    "sparse_tensor_to_dense_with_shape",
    "sum",
    "tfidf",
    "var",
    "vocabulary",
    "word_count",
]

# Pickles and Keras's configs name a class by its public path.
TFTransformOutput.__module__ = TransformFeaturesLayer.__module__ = __name__

# These names need optional packages, so they are imported on first use and not in `__all__`.
if typing.TYPE_CHECKING:
    from tf_custom_ops.transform import beam as beam
    from tf_custom_ops.transform import coders as coders
    from tf_custom_ops.transform import keras_lib as keras_lib
    from tf_custom_ops.transform import schema_utils as schema_utils
    from tf_custom_ops.transform import tf_metadata as tf_metadata
    from tf_custom_ops.transform._metadata import DatasetMetadata as DatasetMetadata
else:

    def __getattr__(name: str) -> object:
        if name in ("beam", "coders", "keras_lib", "schema_utils", "tf_metadata"):
            return importlib.import_module(f"{__name__}.{name}")
        if name == "DatasetMetadata":
            return importlib.import_module(f"{__name__}._metadata").DatasetMetadata
        return _left_out.find(__name__, name, _left_out.TOP)
