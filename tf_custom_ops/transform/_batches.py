"""Turns tables, datasets and Transform's instance dicts into batches of tensors, and back."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeGuard

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import flatten
from tf_custom_ops._tables import AnyTensor, Array, Column, Name, splits_of, view_of
from tf_custom_ops.transform import _feature, _values
from tf_custom_ops.transform._feature import Feature, Features, Values, as_tensor

Instance = Mapping[str, object]
# The values of each column, and where each row begins among them.
FlatColumns = dict[str, tuple[np.ndarray, np.ndarray]]


def is_instance(element: object, features: Features) -> TypeGuard[Instance]:
    """Whether a dict is one row, and not a batch. Flat lists are a row if they are declared."""
    if not isinstance(element, Mapping) or any(map(_tables.is_tensor, element.values())):
        return False
    for name, feature in features.items():
        if feature.is_fixed and name in element:
            return np.array(element[name], object).ndim <= len(feature.shape)
    if any(Column(each, "").is_scalar for each in element.values()):
        return True
    return bool(features) and not any(
        _is_column(element[name], feature)
        for feature in features.values()
        for name in feature.columns
        if name in element
    )


def _is_column(value: object, feature: Feature) -> bool:
    """Whether it cannot be one row: it is a series, or has None or an axis too many."""
    if not isinstance(value, list | tuple | np.ndarray):
        return hasattr(value, "__array__")
    items = np.array(value, object)
    return items.ndim > len(feature.shape) or any(
        item is None or (np.ndim(item) and len(feature.shape) == 1) for item in items.flat
    )


def refuse_ambiguous(instance: Instance | None, features: Features) -> None:
    """Arrays of one length are also a batch, unless a feature of fixed shape shows otherwise."""
    if not instance or any(each.is_fixed and name in instance for name, each in features.items()):
        return
    arrays = [each for each in instance.values() if isinstance(each, np.ndarray) and each.ndim]
    if len(arrays) == len(instance) and len(set(map(len, arrays))) == 1:
        raise ValueError(
            f"data holds dicts of arrays, and with this feature_spec each could be one row or a "
            f"batch of {len(arrays[0])}: give batches as frames, or rows as dicts of lists"
        )


def snapshot(instance: Instance) -> Instance:
    """Returns a copy, since a generator may fill one dict, list or array again and again."""
    return {
        name: value if value is None or np.isscalar(value) else copy.deepcopy(value)
        for name, value in instance.items()
    }


def items_of(value: object) -> Sequence[object]:
    """Returns the values of one column of an instance."""
    if value is None:
        return ()
    return (value,) if np.isscalar(value) else np.array(value, object).ravel().tolist()


def read_instances(instances: Sequence[Instance], features: Features) -> dict[str, AnyTensor]:
    """NaN is a value here, as it is in an `Example`."""
    columns: dict[Name, Column] = {}
    for feature in features.values():
        for name in feature.columns:
            lists = [items_of(each.get(name)) for each in instances]
            if feature.kind == "dense" and feature.default is None and not all(lists):
                at_fault = instances[list(map(bool, lists)).index(False)]
                if 0 not in feature.shape:
                    raise ValueError(f"an instance has no value for {name!r}: {at_fault!r:.200}")
            label = _tables.describe("data", name)
            items = Column(list(itertools.chain.from_iterable(lists)), label).array
            is_float = name == feature.values and feature.dtype.is_floating
            if is_float and items.values.dtype.kind in "iu":  # Python's 7 also stands for 7.0.
                items = Array(np.asarray(items.values, np.float64), items.missing)
            lengths = np.fromiter(map(len, lists), np.int64, len(lists))
            columns[name] = Column(Array.of_lists(items, lengths, None), label)
    return {
        name: _feature.read(name, feature, columns, nan_is_missing=False)
        for name, feature in features.items()
    }


def as_table(instances: Iterable[Instance]) -> dict[str, list[object]]:
    instances = list(instances)
    names = dict.fromkeys(name for each in instances for name in each)
    return {name: [each.get(name) for each in instances] for name in names}


def to_flat_columns(name: str, feature: Feature, tensor: AnyTensor) -> FlatColumns:
    """Undoes `_feature.read`."""
    dtype = feature.parser.dtype
    if isinstance(tensor, tf.Tensor):
        values = tf.cast(tensor, dtype).numpy()
        splits = np.arange(len(values) + 1) * int(np.prod(values.shape[1:]))
        return {feature.values: (values.ravel(), splits)}
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.reorder(tensor)
        rows, *indices = tensor.indices.numpy().T
        splits = np.searchsorted(rows, np.arange(tensor.dense_shape[0] + 1))
        if not feature.parts and np.any(indices[0] != np.arange(len(rows)) - splits[rows]):
            raise ValueError(
                f"the output {name!r} has holes in its rows, which a list would lose: use "
                "sparse_tensor_left_align, or experimental.annotate_true_sparse_output"
            )
        columns = [*indices[: len(feature.parts)], tf.cast(tensor.values, dtype).numpy()]
        return {key: (each, splits) for key, each in zip(feature.columns, columns, strict=True)}
    flat, keys, level = {}, iter(feature.parts), tensor.values
    splits = tensor.row_splits.numpy().astype(np.int64)
    for size in feature.shape[1 : feature.ragged_rank]:
        if size is None:
            flat[next(keys)] = level.row_lengths().numpy().astype(np.int64), splits
        splits, level = level.row_splits.numpy().astype(np.int64)[splits], level.values
    values = tf.cast(level, dtype).numpy()
    return flat | {feature.values: (values.ravel(), splits * int(np.prod(values.shape[1:])))}


def write_instances(
    tensors: Mapping[str, AnyTensor], features: Features, others: Mapping[str, Sequence[object]]
) -> Iterator[dict[str, object]]:
    """A scalar becomes a Python object, and anything else an array. `others` are more columns."""
    columns = dict(others)
    for name, tensor in tensors.items():
        feature = features[name]
        for key, (values, splits) in to_flat_columns(name, feature, tensor).items():
            if feature.is_fixed:
                rows = values.reshape([len(splits) - 1, *feature.sizes])
                columns[key] = list(rows) if feature.shape else rows.tolist()
            else:
                columns[key] = [values[start:end] for start, end in itertools.pairwise(splits)]
    require_equal_lengths({name: len(rows) for name, rows in columns.items()})
    for row in zip(*columns.values(), strict=True):
        yield dict(zip(columns, row, strict=True))


def require_equal_lengths(lengths: Mapping[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the outputs must have equal numbers of rows, got {lengths}")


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
