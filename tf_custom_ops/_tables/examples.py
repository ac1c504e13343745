"""Lays tensors out as the lists of a `tf.train.Example`, and encodes those. Works in a graph."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import ops


class Lists(NamedTuple):
    """Row i holds `values[row_splits[i] : row_splits[i + 1]]`, flattened, unless it is missing."""

    values: tf.Tensor
    row_splits: tf.Tensor | np.ndarray
    missing: np.ndarray | None = None


FlatColumn: TypeAlias = tf.Tensor | tf.SparseTensor | Lists


def split_ragged(tensor: tf.RaggedTensor, shape: Sequence[int | None]) -> list[Lists]:
    """Returns the lengths of each inner axis that a row's `shape` leaves open, and the values."""
    columns, level = [], tensor.values
    splits = tf.cast(tensor.row_splits, tf.int64)
    for size in shape[1 : tensor.ragged_rank]:
        if size is None:
            columns.append(Lists(tf.cast(level.row_lengths(), tf.int64), splits))
        splits, level = tf.gather(tf.cast(level.row_splits, tf.int64), splits), level.values
    return [*columns, Lists(level, splits)]


def split_sparse(tensor: tf.SparseTensor) -> list[Lists]:
    """Returns the indices along each inner axis, and the values."""
    ordered = tf.sparse.reorder(tensor)
    rows, *indices = tf.unstack(ordered.indices, tensor.shape.rank, axis=1)
    splits = tf.searchsorted(rows, tf.range(ordered.dense_shape[0] + 1), out_type=tf.int64)
    return [Lists(each, splits) for each in (*indices, ordered.values)]


def encode(columns: Mapping[str, FlatColumn]) -> tf.Tensor:
    """Returns an Example for each row. The values must be float32, int64 or strings.

    A sparse column is a matrix whose rows have no holes.
    """
    dense = {key: x for key, x in columns.items() if isinstance(x, tf.Tensor)}
    ragged = {key: x for key, x in columns.items() if isinstance(x, Lists)}
    sparse = {k: tf.sparse.reorder(x) for k, x in columns.items() if isinstance(x, tf.SparseTensor)}
    no_mask = tf.constant([], tf.bool) if ragged else None
    return ops.tfco_encode_examples(
        dense_keys=list(dense),
        dense_values=list(dense.values()),
        ragged_keys=list(ragged),
        ragged_values=[x.values for x in ragged.values()],
        ragged_row_splits=[x.row_splits for x in ragged.values()],
        ragged_missing=[no_mask if x.missing is None else x.missing for x in ragged.values()],
        sparse_keys=list(sparse),
        sparse_values=[x.values for x in sparse.values()],
        sparse_indices=[x.indices for x in sparse.values()],
        sparse_shapes=[x.dense_shape for x in sparse.values()],
    )
