"""Sets and reads annotations on the outputs, files and objects of a `preprocessing_fn`."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import tensorflow as tf

from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _tracing, _values
from tf_custom_ops.transform._tracing import describe

Trackable = TypeVar("Trackable")


def annotate_asset(asset_key: str, asset_filename: str) -> None:
    """Lets `TFTransformOutput.vocabulary_file_by_name` find a file of the function by this key."""
    if (tracing := _tracing.current()) is not None:
        key = os.path.basename(os.fsdecode(asset_key))
        tracing.asset_names[key] = os.path.basename(os.fsdecode(asset_filename))


def make_and_track_object(
    trackable_factory_callable: Callable[[], Trackable], name: str | None = None
) -> Trackable:
    """Makes a model, a table or the like outside the graph, and saves it with the function.

    It is made once, however often the function is traced. Calls with one name share one object.
    """
    tracing = _tracing.require_current("make_and_track_object")
    key = len(tracing.tracked) if name is None else name
    if key not in tracing.objects:
        with tf.init_scope():
            tracing.objects[key] = trackable_factory_callable()
    tracing.tracked.append(tracing.objects[key])
    return cast(Trackable, tracing.objects[key])


def get_num_buckets_for_transformed_feature(transformed_feature: AnyTensor) -> tf.Tensor:
    """Returns 1 + the greatest possible id in a result of bucketizing or applying a vocabulary."""
    ranges = _tracing.require_current("get_num_buckets_for_transformed_feature").ranges
    if (ends := ranges.get(_values.stored(transformed_feature).ref())) is None:
        raise ValueError(
            f"{describe('transformed_feature', transformed_feature)} must come straight from "
            "bucketize, apply_buckets or a function that applies a vocabulary"
        )
    return tf.convert_to_tensor(ends[1] + 1, tf.int64)


def get_vocabulary_size_by_name(vocab_filename: str) -> tf.Tensor:
    """Returns the int64 size of a vocabulary that the function has computed before."""
    sizes = _tracing.require_current("get_vocabulary_size_by_name").vocabulary_sizes
    if vocab_filename not in sizes:
        raise ValueError(
            f"vocab_filename must be one of {list(sizes)}, the vocabularies so far, "
            f"got {vocab_filename!r}"
        )
    return sizes[vocab_filename]


def annotate_sparse_output_shape(tensor: tf.SparseTensor, shape: Sequence[int] | tf.Tensor) -> None:
    """Makes an output a `SparseFeature` with rows of this shape. It changes `tensor` in place."""
    sizes = tf.reshape(tf.cast(shape, tf.int64), [-1])
    own, known = tensor.shape[1:], tf.get_static_value(sizes)
    is_too_small = known is not None and any((a or 0) > b for a, b in zip(own, known, strict=False))
    if is_too_small or not sizes.shape.is_compatible_with([max(own.rank, 1)]):
        raise ValueError(f"{describe('tensor', tensor)} has rows of shape {own}, unlike {shape}")
    if own.rank:
        tensor.__init__(
            tensor.indices, tensor.values, tf.concat([tensor.dense_shape[:1], sizes], 0)
        )
    if (tracing := _tracing.current()) is not None:
        tracing.sparse_shapes[tensor.values.ref()] = sizes


def annotate_true_sparse_output(tensor: tf.SparseTensor) -> None:
    """Makes an output a `SparseFeature`, which keeps its indices, and not a `VarLenFeature`."""
    if (tracing := _tracing.current()) is not None:
        tracing.sparse_shapes.setdefault(tensor.values.ref(), None)
