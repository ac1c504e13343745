"""Cuts large tensors into a dataset of batches, in stock ops and at a small cost for each batch.

A *chunk* is a list of tensors with the same rows. A table in memory is one chunk. For a stream,
Python makes chunks of whole batches, so it runs once for many of them.

TensorFlow keeps what a traced function captures, and some memory for the function itself. So the
functions here take their data as arguments, and are traced once for each layout.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from typing import ClassVar, Protocol, TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Nested
from tf_custom_ops._tables import AnyTensor

Chunk: TypeAlias = list[AnyTensor]
Seeds: TypeAlias = tuple[int, int]
Read: TypeAlias = Callable[[_tables.PartOrder], Iterator[Chunk]]

_CHUNK_ROWS, _SHUFFLE_BUFFER_ROWS = 2**14, 2**18
_BUFFER_BYTES = 2**27
_STRING_BYTES = 24  # What a string takes in a tensor, besides its text.
_SCALAR = tf.TensorSpec([], tf.int64)


class Layout(Protocol):
    """The tensors of a chunk, and how they make an element."""

    def __hash__(self) -> int: ...

    @property
    def specs(self) -> tuple[tf.TypeSpec, ...]: ...

    def pack(self, tensors: list[AnyTensor]) -> Nested[AnyTensor]: ...


def from_memory(
    chunks: Sequence[Chunk], layout: Layout, batch_size: int, seeds: Seeds | None
) -> tf.data.Dataset:
    """Returns a dataset that holds the chunks. With `seeds`, each epoch permutes all rows anew."""
    make = _traced(_in_order if seeds is None else _shuffled, layout)
    arguments = (_concatenate(chunks), tf.constant(batch_size, tf.int64))
    return make(*arguments) if seeds is None else make(*arguments, tf.constant(seeds, tf.int64))


def from_stream(
    read: Read, num_rows: int | None, layout: Layout, batch_size: int, seeds: Seeds | None
) -> tf.data.Dataset:
    """Returns a dataset that calls `read` in each epoch, with the order to read the parts in."""
    stream, make = _Stream(read, batch_size, seeds), _traced(_streamed, layout)
    dataset = make(tf.constant(stream.key, tf.int64), tf.constant(batch_size, tf.int64))
    if num_rows is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(-(-num_rows // batch_size)))
    # Iterators, derived datasets and functions that capture the dataset all keep this tensor.
    tf.data.experimental.to_variant(dataset)._keeps_alive = stream, make
    return dataset


@functools.lru_cache(maxsize=64)
def _traced(make: Callable[..., tf.data.Dataset], layout: Layout) -> Callable[..., tf.data.Dataset]:
    chunk = list(layout.specs)
    signature = {
        _in_order: [chunk, _SCALAR],
        _shuffled: [chunk, _SCALAR, tf.TensorSpec([2], tf.int64)],
        _streamed: [_SCALAR, _SCALAR],
    }[make]
    function = tf.function(lambda *arguments: make(layout, *arguments), autograph=False)
    return function.get_concrete_function(*signature)


def _in_order(
    layout: Layout, chunk: Chunk, batch_size: tf.Tensor, order: tf.Tensor | None = None
) -> tf.data.Dataset:
    """Returns the batches of a chunk, with the rows permuted by `order` if that is given."""
    gathers, num_rows = list(map(_gatherer, chunk)), _num_rows(chunk)

    @tf.autograph.experimental.do_not_convert
    def batch_at(start: tf.Tensor) -> Nested[AnyTensor]:
        stop = tf.minimum(start + batch_size, num_rows)
        rows = tf.range(start, stop) if order is None else order[start:stop]
        return layout.pack(
            [
                column[start:stop] if order is None and isinstance(column, tf.Tensor) else get(rows)
                for column, get in zip(chunk, gathers, strict=True)
            ]
        )

    return tf.data.Dataset.range(0, num_rows, batch_size).map(batch_at)


def _shuffled(
    layout: Layout, chunk: Chunk, batch_size: tf.Tensor, seeds: tf.Tensor
) -> tf.data.Dataset:
    num_rows = _num_rows(chunk)

    @tf.autograph.experimental.do_not_convert
    def epoch(seed: tf.Tensor) -> tf.data.Dataset:
        order = tf.random.experimental.stateless_shuffle(tf.range(num_rows), [seed, seeds[0]])
        return _in_order(layout, chunk, batch_size, order)

    # `Dataset.random` would also use the global seed, as it was when this function was traced.
    numbers = tf.raw_ops.RandomDatasetV2(
        seed=seeds[0],
        seed2=seeds[1],
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    batches = tf.data.experimental.from_variant(numbers, _SCALAR).take(1).flat_map(epoch)
    return batches.apply(tf.data.experimental.assert_cardinality(-(-num_rows // batch_size)))


def _streamed(layout: Layout, key: tf.Tensor, batch_size: tf.Tensor) -> tf.data.Dataset:
    @tf.autograph.experimental.do_not_convert
    def batches(chunk: tf.experimental.Optional) -> tf.data.Dataset:
        return _in_order(layout, list(chunk.get_value()), batch_size)

    # Unless they are wrapped, dense tensors pass through NumPy, and strings through Python objects.
    spec = tf.OptionalSpec(layout.specs)
    chunks = tf.data.Dataset.from_generator(_Stream.epoch_of, output_signature=spec, args=[key])
    return chunks.flat_map(batches)


class _Stream:
    """The Python side of a streamed dataset, which finds it by its key."""

    _by_key: ClassVar[MutableMapping[int, "_Stream"]] = weakref.WeakValueDictionary()
    _keys = itertools.count()

    def __init__(self, read: Read, batch_size: int, seeds: Seeds | None) -> None:
        self._read, self._batch_size, self._seeds = read, batch_size, seeds
        self._epochs = itertools.count()
        self.key = next(self._keys)
        self._by_key[self.key] = self

    @classmethod
    def epoch_of(cls, key: int) -> Iterator[tf.experimental.Optional]:
        self = cls._by_key[int(key)]
        if self._seeds is None:
            chunks = _in_whole_batches(self._read(range), self._batch_size, None)
        else:
            random = np.random.default_rng([*self._seeds, next(self._epochs)])
            chunks = _in_whole_batches(self._read(random.permutation), self._batch_size, random)
        return (tf.experimental.Optional.from_value(tuple(chunk)) for chunk in chunks)


def _in_whole_batches(
    chunks: Iterable[Chunk], batch_size: int, random: np.random.Generator | None
) -> Iterator[Chunk]:
    """Regroups rows so that all chunks but the last hold a multiple of `batch_size`.

    With `random`, a full buffer is shuffled, and half a buffer stays to mix with the next rows.
    """
    most_rows = _CHUNK_ROWS if random is None else _SHUFFLE_BUFFER_ROWS
    held: list[Chunk] = []
    num_rows = num_bytes = 0
    for chunk in chunks:
        # Yield only after reading a later chunk, so the source is closed before the last batch.
        if num_rows >= 2 * batch_size and (num_rows >= most_rows or num_bytes >= _BUFFER_BYTES):
            num_kept = 0 if random is None else min(num_rows, most_rows) // 2
            count = (num_rows - num_kept) // batch_size * batch_size
            ready, *held = _split(held, [count], random)
            yield ready
            del ready
            num_rows, num_bytes = num_rows - count, _num_bytes(held[0])
        held.append(chunk)
        num_rows, num_bytes = num_rows + int(_num_rows(chunk)), num_bytes + _num_bytes(chunk)
    if num_rows:
        yield from _split(held, [], random)


def _split(chunks: list[Chunk], cuts: list[int], random: np.random.Generator | None) -> list[Chunk]:
    """Joins chunks, shuffles their rows if there is a `random`, and cuts them at these rows."""
    whole = _concatenate(chunks)
    chunks.clear()
    num_rows, gathers = int(_num_rows(whole)), list(map(_gatherer, whole))
    order = np.arange(num_rows) if random is None else random.permutation(num_rows)
    return [
        [gather(rows) for gather in gathers] for rows in map(tf.constant, np.split(order, cuts))
    ]


def _concatenate(chunks: Sequence[Chunk]) -> Chunk:
    def join(parts: Sequence[AnyTensor]) -> AnyTensor:
        if isinstance(parts[0], tf.SparseTensor):
            return tf.sparse.concat(0, [*map(tf.sparse.reorder, parts)], expand_nonconcat_dims=True)
        return tf.concat(parts, 0)

    return [join(parts) for parts in zip(*chunks, strict=True)]


def _num_rows(chunk: Chunk) -> tf.Tensor:
    first = chunk[0]
    if isinstance(first, tf.RaggedTensor):
        return first.nrows(tf.int64)
    return tf.shape(first, tf.int64)[0]


def _num_bytes(chunk: Chunk) -> int:
    total = 0
    for part in tf.nest.flatten(chunk, expand_composites=True):
        is_text = part.dtype == tf.string
        total += part.shape.num_elements() * (_STRING_BYTES if is_text else part.dtype.size)
        total += int(_tables.view_of(tf.strings.length(part)).sum()) if is_text else 0
    return total


def _gatherer(column: AnyTensor) -> Callable[[tf.Tensor], AnyTensor]:
    """Returns a function that takes rows by index, in time that does not grow with the column.

    `tf.gather` would check all the row splits of a ragged tensor in each call.
    """
    if isinstance(column, tf.Tensor):
        return functools.partial(tf.gather, column)
    if isinstance(column, tf.RaggedTensor):
        splits, gather_values = column.row_splits, _gatherer(column.values)
    else:
        splits = tf.ragged.segment_ids_to_row_splits(column.indices[:, 0], column.dense_shape[0])

    def gather(rows: tf.Tensor) -> AnyTensor:
        starts, limits = tf.gather(splits, rows), tf.gather(splits, rows + 1)
        places = tf.ragged.range(starts, limits, row_splits_dtype=splits.dtype)
        if isinstance(column, tf.RaggedTensor):
            return places.with_values(gather_values(places.values))
        inner = tf.gather(column.indices, places.values)[:, 1:]
        sizes = [size or column.dense_shape[axis] for axis, size in enumerate(column.shape[1:], 1)]
        return tf.SparseTensor(
            tf.concat([places.value_rowids()[:, None], inner], 1),
            tf.gather(column.values, places.values),
            tf.stack([tf.size(rows, tf.int64), *sizes]),
        )

    return gather
