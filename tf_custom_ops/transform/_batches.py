"""Turns tables, datasets and Transform's instance dicts into batches of tensors, and back."""

import copy
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeGuard, TypeVar

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import flatten
from tf_custom_ops._base import Data
from tf_custom_ops._tables import (
    AnyTensor,
    Array,
    Column,
    Name,
    casting,
    examples,
    splits_of,
    view_of,
)
from tf_custom_ops.transform import _feature, _values
from tf_custom_ops.transform._feature import Feature, Features, Inputs, Values

Instance = Mapping[str, object]
# The values of each column, and where each row begins among them.
FlatColumns = dict[str, tuple[np.ndarray, np.ndarray]]
Batch = dict[str, Values]
Element = TypeVar("Element")

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")  # As pandas writes it to Arrow and Parquet.
_BATCH_SIZE = 2**12  # For data that comes row by row.
# Caps on joined batches, since outputs can be far larger than inputs, as those of `one_hot` are.
_MAX_ROWS, _MAX_BATCHES, _MAX_BYTES = 2**16, 32, 8 << 20


def is_instance(element: object, features: Features) -> TypeGuard[Instance]:
    """Whether it is a dict of one row. Without `features`, a dict of lists counts as a batch."""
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
    """Whether a value must be a batch: it is a series, holds None, or has an axis too many."""
    if not isinstance(value, list | tuple | np.ndarray):
        return hasattr(value, "__array__")
    items = np.array(value, object)
    return items.ndim > len(feature.shape) or any(
        item is None or (np.ndim(item) and len(feature.shape) == 1) for item in items.flat
    )


def _refuse_ambiguous(instance: Instance | None, features: Features) -> None:
    """Raises for equally long arrays if no feature of fixed shape tells a row from a batch."""
    if not instance or any(each.is_fixed and name in instance for name, each in features.items()):
        return
    arrays = [each for each in instance.values() if isinstance(each, np.ndarray) and each.ndim]
    if len(arrays) == len(instance) and len(set(map(len, arrays))) == 1:
        raise ValueError(
            f"data holds dicts of arrays, and with this feature_spec each could be one row or a "
            f"batch of {len(arrays[0])}: give batches as frames, or rows as dicts of lists"
        )


def _snapshot(instance: Instance) -> Instance:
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


def _read_lists(rows: list[object], name: str, is_float: bool) -> tuple[Array, np.ndarray]:
    """Returns all values of one column of some instances, and how many each has."""
    if set(map(type, rows)) <= {bytes, str, int, float}:
        flat, lengths = rows, np.ones(len(rows), np.int64)
    else:
        lists = list(map(items_of, rows))
        flat = list(itertools.chain.from_iterable(lists))
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    items = Column(flat, _tables.describe("data", name)).array
    if is_float and items.values.dtype.kind in "iu":  # Python's 7 also stands for 7.0.
        items = Array(np.asarray(items.values, np.float64), items.missing)
    return items, lengths


def encode_instances(instances: Sequence[Instance], features: Features) -> list[bytes]:
    """`ExampleProtoCoder.encode` for many instances, in one call of the kernel."""
    columns: dict[str, examples.FlatColumn] = {}
    for feature in features.values():
        for name in feature.columns:
            rows = [each[name] for each in instances]
            dtype = feature.dtype if name == feature.values else tf.int64
            items, lengths = _read_lists(rows, name, dtype.is_floating)
            if feature.is_fixed and (wrong := lengths != (size := math.prod(feature.sizes))).any():
                raise ValueError(
                    f"{name!r} must have {size} values, got {rows[wrong.argmax()]!r:.80}"
                )
            column = Column(items, _tables.describe("data", name))
            values = casting.convert(column, tf.TensorSpec([None], dtype), may_merge=True)
            missing = None if lengths.all() else np.array([row is None for row in rows])
            columns[name] = examples.Lists(values, splits_of(lengths), missing)
    return examples.encode(columns).numpy().tolist()


def read_instances(instances: Sequence[Instance], features: Features) -> dict[str, AnyTensor]:
    """Returns the tensors of a batch of instances. NaN is a value, as it is in an `Example`."""
    columns: dict[Name, Column] = {}
    for feature in features.values():
        for name in feature.columns:
            is_float = name == feature.values and feature.dtype.is_floating
            items, lengths = _read_lists([each.get(name) for each in instances], name, is_float)
            is_required = feature.kind == "dense" and feature.default is None
            if is_required and 0 not in feature.shape and not lengths.all():
                instance = instances[int(lengths.argmin())]
                raise ValueError(f"an instance has no value for {name!r}: {instance!r:.200}")
            lists = Array.of_lists(items, lengths, None)
            columns[name] = Column(lists, _tables.describe("data", name))
    return {
        name: _feature.read(name, feature, columns, nan_is_missing=False)
        for name, feature in features.items()
    }


def as_table(instances: Iterable[Instance]) -> dict[str, list[object]]:
    instances = list(instances)
    names = dict.fromkeys(name for each in instances for name in each)
    return {name: [each.get(name) for each in instances] for name in names}


def to_flat_columns(name: str, feature: Feature, tensor: AnyTensor) -> FlatColumns:
    """Returns the columns that hold a tensor. It is the inverse of `_feature.read`."""
    dtype = feature.example_dtype
    if isinstance(tensor, tf.Tensor):
        values = _flat_values(tensor, dtype)
        return {feature.values: (values, np.arange(len(tensor) + 1) * math.prod(tensor.shape[1:]))}
    if isinstance(tensor, tf.RaggedTensor):
        *parts, lists = examples.split_ragged(tensor, feature.shape)
    else:
        *parts, lists = examples.split_sparse(tensor)
    splits = np.asarray(lists.row_splits) * math.prod(lists.values.shape[1:])
    if parts and not feature.parts:
        positions = np.arange(splits[-1]) - np.repeat(splits[:-1], np.diff(splits))
        if np.any(view_of(parts.pop().values) != positions):
            raise ValueError(
                f"the output {name!r} has holes in its rows, which a list would lose: use "
                "sparse_tensor_left_align, or experimental.annotate_true_sparse_output"
            )
    flat = {
        key: (part.values.numpy(), np.asarray(part.row_splits))
        for key, part in zip(feature.parts, parts, strict=True)
    }
    return flat | {feature.values: (_flat_values(lists.values, dtype), splits)}


def _flat_values(tensor: tf.Tensor, dtype: tf.DType) -> np.ndarray:
    return (tensor if tensor.dtype == dtype else tf.cast(tensor, dtype)).numpy().ravel()


def write_instances(
    tensors: Mapping[str, AnyTensor], features: Features, others: Mapping[str, Sequence[object]]
) -> Iterator[dict[str, object]]:
    """Yields each row, with scalars as Python objects and the rest as arrays, plus `others`."""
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


def _join_small(batches: Iterable[tuple[int, Batch]], *, may_refill: bool) -> Iterator[Batch]:
    """Joins small batches in order, since each costs some Python for every column and analyzer.

    Args:
      batches: Each with its number of rows.
      may_refill: Whether the source may reuse a batch's memory for the next, as a generator may.
    """
    waiting: list[Batch] = []
    rows = size = 0
    for count, batch in batches:
        num_bytes = sum(map(_num_bytes, batch.values()))
        is_large = count > _MAX_ROWS // 2 or num_bytes >= _MAX_BYTES
        is_full = rows + count > _MAX_ROWS or size >= _MAX_BYTES or len(waiting) == _MAX_BATCHES
        if waiting and (is_large or is_full or not _can_join(waiting[0], batch)):
            yield _join(waiting)
            waiting, rows, size = [], 0, 0
        if is_large:
            yield batch
        else:
            if may_refill:
                batch = {n: x.copy() if isinstance(x, Array) else x for n, x in batch.items()}
            waiting.append(batch)
            rows, size = rows + count, size + num_bytes
    if waiting:
        yield _join(waiting)


def _can_join(first: Batch, second: Batch) -> bool:
    """Whether they can be concatenated, which batches that are padded to two widths cannot."""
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
    tensors = list(map(casting.as_tensor, parts))
    if isinstance(tensors[0], tf.SparseTensor):
        return _concatenate_sparse(tensors)
    if isinstance(tensors[0], tf.RaggedTensor):
        return _concatenate_ragged(tensors)
    return tf.concat(tensors, 0)


def _concatenate_ragged(parts: Sequence[tf.RaggedTensor]) -> tf.RaggedTensor:
    """Faster than `tf.concat`, which runs several ops for each part."""
    lengths = np.concatenate([np.diff(view_of(part.row_splits)) for part in parts])
    values = _concatenate([part.values for part in parts])
    splits = splits_of(lengths).astype(lengths.dtype)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def _concatenate_sparse(parts: Sequence[tf.SparseTensor]) -> tf.SparseTensor:
    """Faster than `tf.sparse.concat`, which runs several ops for each part and sorts the values."""
    shapes = np.stack([view_of(part.dense_shape) for part in parts])
    indices, starts = [part.indices.numpy() for part in parts], splits_of(shapes[:, 0])
    for each, start in zip(indices, starts, strict=False):
        each[:, 0] += start
    values = tf.concat([part.values for part in parts], 0)
    return tf.SparseTensor(np.concatenate(indices), values, [starts[-1], *shapes.max(axis=0)[1:]])


class Source:
    """Reads any data as batches of tensors. `inputs` describes its columns."""

    def __init__(self, data: Data, declared: Features) -> None:
        self._instances: Iterable[Instance] | None = None
        if isinstance(data, tf.data.Dataset):
            data = _batched(data, declared)
        elif _may_hold_instances(data):
            first, instances = _peek(data)
            if declared and (first is None or is_instance(first, declared)):
                _refuse_ambiguous(first, declared)
                self._instances, self.inputs = instances, Inputs(declared)
                return
            data = _in_tables(instances) if is_instance(first, {}) else instances
        self._table = _tables.Table(data)
        if _tables.WHOLE in self._table.columns:
            raise TypeError(f"data must be a table, with a name for each column, got {data!r:.80}")
        self._declared = declared
        self._may_refill = self._table.types_may_differ and not isinstance(data, list | tuple)
        self._table.look_ahead([name for name in self._table.names if name not in declared])
        inferred, unreadable = {}, {}
        for name, column in self._table.columns.items():
            if isinstance(name, str) and name not in declared:
                try:
                    inferred[name] = _feature.infer(name, column)
                except (TypeError, ValueError) as error:  # It matters only if the column is used.
                    unreadable[name] = error
        listed = declared or {n: x for n, x in inferred.items() if not _PANDAS_INDEX.fullmatch(n)}
        unlisted = {name: each for name, each in inferred.items() if name not in listed}
        self.inputs = Inputs(listed, unlisted, unreadable, is_declared=bool(declared))

    def check_inferred(self, features: Features) -> None:
        """Checks the inferred dtypes of these inputs, which no pass may ever read."""
        for name, feature in features.items():
            if feature.is_inferred:
                _feature.check_inferred(self._table.columns[name], feature)

    def batches(self, features: Features) -> Iterator[Batch]:
        if self._instances is not None:
            return (read_instances(chunk, features) for chunk in _chunks(self._instances))
        return _join_small(self._slices(features), may_refill=self._may_refill)

    def _slices(self, features: Features) -> Iterator[tuple[int, Batch]]:
        """Yields the table's batches, cut to `_MAX_ROWS`, each with its number of rows."""
        names = _feature.columns_to_read(features, self._table.columns)
        self._table.require(names, "preprocessing_fn")
        if self._declared.keys().isdisjoint(features):
            self._table.refuse_unbatched(names)
        for batch in self._table.batches(names):
            batch.require_equal_lengths(names)
            num_rows = batch.num_rows
            for start in range(0, num_rows, _MAX_ROWS):
                columns, end = batch.columns, min(start + _MAX_ROWS, num_rows)
                if end - start < num_rows:
                    columns = {name: column[start:end] for name, column in columns.items()}
                read = {n: _feature.read_lazily(n, each, columns) for n, each in features.items()}
                yield end - start, read


def read_whole(
    data: Data, inputs: Features, choose: Callable[[tuple[Name, ...]], Features]
) -> dict[str, AnyTensor]:
    """Reads instance dicts, a stream or an iterable of tables as one batch.

    Args:
      inputs: All features that the data may have.
      choose: Returns those to read, given the names of the data's columns.
    """
    if _may_hold_instances(data):
        first, elements = _peek(data)
        if is_instance(first, inputs):
            _refuse_ambiguous(first, inputs)
            instances = list(itertools.chain.from_iterable(_chunks(elements)))
            keys = dict.fromkeys(itertools.chain.from_iterable(instances))
            return read_instances(instances, choose(tuple(keys)))
        data = elements
    table = _tables.Table(data, "inputs") if _tables.is_read_in_batches(data) else None
    if table is None or _tables.WHOLE in table.columns:
        raise TypeError(f"inputs must be a table or instance dicts, got {data!r:.80}")
    features = choose(tuple(table.columns))
    names = _feature.columns_to_read(features, table.columns)
    parts = [
        {name: _feature.read(name, each, batch.columns) for name, each in features.items()}
        for batch in table.batches(names)
    ]
    return {name: casting.as_tensor(values) for name, values in _join(parts).items()}


def _batched(dataset: tf.data.Dataset, declared: Features) -> tf.data.Dataset:
    """Batches single rows, and parses serialized `Example`s."""
    _tables.refuse_endless(dataset, "data")
    spec = dataset.element_spec
    features = spec[0] if isinstance(spec, tuple) and spec else spec
    if any(getattr(each, "shape", None) == () for each in tf.nest.flatten(features)):
        dataset = dataset.ragged_batch(_BATCH_SIZE)
    if declared and isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string:
        feature_spec = {name: feature.io_feature for name, feature in declared.items()}
        return dataset.map(lambda examples: tf.io.parse_example(examples, feature_spec))
    return dataset


def _may_hold_instances(data: Data) -> TypeGuard[Iterable[Instance]]:
    return isinstance(data, list | tuple | Iterator) and not _tables.open_stream(data)


def _peek(elements: Iterable[Element]) -> tuple[Element | None, Iterable[Element]]:
    """Returns the first element, and an iterable that still has all of them."""
    first = next(iter(elements), None)
    if isinstance(elements, Iterator) and first is not None:
        return first, itertools.chain([first], elements)
    return first, elements


def _chunks(instances: Iterable[Instance]) -> Iterator[list[Instance]]:
    remaining = iter(instances)
    if isinstance(instances, Iterator):
        remaining = map(_snapshot, remaining)
    return iter(lambda: list(itertools.islice(remaining, _BATCH_SIZE)), [])


def _in_tables(instances: Iterable[Instance]) -> Data:
    if isinstance(instances, Iterator):
        return map(as_table, _chunks(instances))
    return as_table(instances)
