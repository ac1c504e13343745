"""Joins small batches, since each one costs some Python for every column and analyzer."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import flatten
from tf_custom_ops._tables import Array, splits_of, view_of
from tf_custom_ops.transform import _values
from tf_custom_ops.transform._reading import Values, as_tensor

Batch = dict[str, Values]

# A function may make a row a thousand times as large, as `one_hot` does.
MOST_ROWS = 2**16
# That may also be why the user's batches are small.
_MOST_BATCHES = 32
_ENOUGH_BYTES = 8 << 20


def joined(batches: Iterable[tuple[int, Batch]], *, copy: bool) -> Iterator[Batch]:
    """Takes each batch with its number of rows. The rows keep their order.

    Args:
      copy: Whether a batch's memory may be refilled for the next, as by a generator.
    """
    waiting: list[Batch] = []
    rows = size = 0
    for count, batch in batches:
        num_bytes = sum(map(_num_bytes, batch.values()))
        is_large = count > MOST_ROWS // 2 or num_bytes >= _ENOUGH_BYTES
        is_full = rows + count > MOST_ROWS or size >= _ENOUGH_BYTES or len(waiting) == _MOST_BATCHES
        if waiting and (is_large or is_full or not _are_alike(waiting[0], batch)):
            yield _join(waiting)
            waiting, rows, size = [], 0, 0
        if is_large:
            yield batch
        else:
            if copy:
                batch = {n: x.copy() if isinstance(x, Array) else x for n, x in batch.items()}
            waiting.append(batch)
            rows, size = rows + count, size + num_bytes
    if waiting:
        yield _join(waiting)


def _are_alike(first: Batch, second: Batch) -> bool:
    """Each batch may be padded to a width of its own."""
    return all(_value_shape(first[name]) == _value_shape(second[name]) for name in first)


def _value_shape(values: Values) -> tuple[int, ...]:
    stored = values.values if isinstance(values, Array) else _values.stored(values)
    return tuple(stored.shape)[1:]


def _num_bytes(values: Values) -> int:
    if isinstance(values, Array):
        return values.values.nbytes
    if not isinstance(values, tf.Tensor):
        return sum(map(_num_bytes, flatten(values)))
    size = values.shape.num_elements() * values.dtype.size
    return size + view_of(tf.strings.length(values)).sum() if values.dtype == tf.string else size


def _join(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return {name: _concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _concatenate(parts: Sequence[Values]) -> Values:
    if all(isinstance(part, Array) for part in parts):
        return Array.concatenate(parts)
    tensors = list(map(as_tensor, parts))
    if isinstance(tensors[0], tf.SparseTensor):
        return _concatenate_sparse(tensors)
    if isinstance(tensors[0], tf.RaggedTensor):
        return _concatenate_ragged(tensors)
    return tf.concat(tensors, 0)


def _concatenate_ragged(parts: Sequence[tf.RaggedTensor]) -> tf.RaggedTensor:
    """`tf.concat` would run several ops for each part."""
    lengths = np.concatenate([np.diff(view_of(part.row_splits)) for part in parts])
    values = _concatenate([part.values for part in parts])
    splits = splits_of(lengths).astype(lengths.dtype)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def _concatenate_sparse(parts: Sequence[tf.SparseTensor]) -> tf.SparseTensor:
    """`tf.sparse.concat` would run several ops for each part, and sort the values."""
    shapes = np.stack([view_of(part.dense_shape) for part in parts])
    indices, starts = [part.indices.numpy() for part in parts], splits_of(shapes[:, 0])
    for each, start in zip(indices, starts, strict=False):
        each[:, 0] += start
    values = tf.concat([part.values for part in parts], 0)
    return tf.SparseTensor(np.concatenate(indices), values, [starts[-1], *shapes.max(axis=0)[1:]])
