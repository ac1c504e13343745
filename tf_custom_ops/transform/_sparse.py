"""Transform's helpers for sparse tensors. None of them analyzes anything."""

from collections.abc import Sequence

import tensorflow as tf

from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _values
from tf_custom_ops.transform._tracing import describe, scope


def sparse_tensor_to_dense_with_shape(
    x: tf.SparseTensor, shape: Sequence[int | None], default_value: float | str | bytes = 0
) -> tf.Tensor:
    """Returns `x` as a dense tensor of this static shape. None keeps a size of `x`."""
    if not isinstance(x, tf.SparseTensor):
        raise ValueError(f"{describe('x', x)} must be a SparseTensor, got {_values.kind(x)}")
    sizes = [x.dense_shape[axis] if size is None else size for axis, size in enumerate(shape)]
    resized = tf.SparseTensor(x.indices, x.values, tf.stack([tf.cast(s, tf.int64) for s in sizes]))
    dense = tf.sparse.to_dense(resized, default_value)
    dense.set_shape(shape)
    return dense


def sparse_tensor_left_align(sparse_tensor: tf.SparseTensor) -> tf.SparseTensor:
    """Moves the values of each row of a matrix to its first columns, in their order."""
    ordered = tf.sparse.reorder(_values.sparse_matrix(sparse_tensor, "sparse_tensor"))
    rows = ordered.indices[:, 0]
    indices = tf.stack([rows, segment_indices(rows)], 1)
    return tf.SparseTensor(indices, ordered.values, ordered.dense_shape)


def segment_indices(segment_ids: tf.Tensor, name: str | None = None) -> tf.Tensor:
    """Returns the place of each of some ascending ids among its equals: [4, 4, 7] is [0, 1, 0]."""
    with scope(name, "segment_indices"):
        ids = _values.as_tensor(segment_ids)
        if ids.shape.rank not in (None, 1):
            raise ValueError(f"{describe('segment_ids', ids)} must be a vector, got {ids.shape}")
        places = tf.range(tf.size(ids, ids.dtype))
        return places - tf.gather(tf.math.segment_min(places, ids), ids)


def deduplicate_tensor_per_row(input_tensor: AnyTensor, name: str | None = None) -> tf.SparseTensor:
    """Returns the first of each distinct value of each row, as a left-aligned sparse matrix."""
    with scope(name, "deduplicate_per_row"):
        x = _values.as_tensor(input_tensor)
        if (x.shape.rank or 0) > 2:
            raise ValueError(f"{describe('input_tensor', x)} must have rank 1 or 2, got {x.shape}")
        if isinstance(x, tf.SparseTensor):
            if x.shape.rank == 1:
                return x
            x = tf.sparse.reorder(x)
        num_rows = _values.num_rows(x)
        rows = _values.spread(x, _values.by_row(x, tf.range(num_rows)))
        distinct, numbers = tf.unique(_values.flat(x), tf.int64)
        count = tf.maximum(tf.size(distinct, tf.int64), 1)
        pairs, _ = tf.unique(rows * count + numbers)
        return from_rows(pairs // count, tf.gather(distinct, pairs % count), num_rows)


def from_rows(rows: tf.Tensor, values: tf.Tensor, num_rows: tf.Tensor) -> tf.SparseTensor:
    """Returns the narrowest matrix with these values in these ascending rows."""
    columns = segment_indices(rows)
    width = tf.maximum(tf.reduce_max(columns), -1) + 1
    return tf.SparseTensor(tf.stack([rows, columns], 1), values, tf.stack([num_rows, width]))
