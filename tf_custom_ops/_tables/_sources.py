"""Iterables of batches and datasets, and how to tell the sources of batches apart."""

import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Foreign, Nested, ops
from tf_custom_ops._base.tf_private import UnaryDataset, data_nest, structure
from tf_custom_ops._tables._column import is_table
from tf_custom_ops._tables._frames import is_instance, is_series
from tf_custom_ops._tables._streams import stream_kind
from tf_custom_ops._tables._tensors import AnyTensor, is_tensor

_FORMATS = {"csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "orc": "orc"}
_FORMATS |= {"parquet": "parquet", "pq": "parquet", "arrow": "arrow", "feather": "arrow"}
_SUFFIX = re.compile(rf"\.({'|'.join(_FORMATS)})(\.(gz|bz2|zip|zst))?$", re.IGNORECASE)

# These datasets end only when their inputs do, though TensorFlow may not know their length.
_READ_ALL_INPUT = frozenset(
    f"{name}Dataset"
    for name in (
        *("Batch", "Cache", "Concatenate", "Filter", "FlatMap", "GroupByWindow", "IgnoreErrors"),
        *("Interleave", "Map", "MapAndBatch", "Options", "PaddedBatch", "ParallelBatch"),
        *("ParallelInterleave", "ParallelMap", "ParseExample", "Prefetch", "Rebatch", "Repeat"),
        *("Restructured", "Shuffle", "Skip", "Unbatch", "Window"),
    )
)
# The elements of these come from the datasets that a function makes.
_FLATTEN = frozenset(
    f"{name}Dataset" for name in ("FlatMap", "GroupByWindow", "Interleave", "ParallelInterleave")
)


# Iterables of batches.


def is_batches(data: object) -> bool:
    """Whether `data` is an iterable of batches. A sequence must hold tables or (x, y) tuples."""
    if isinstance(data, Iterator | keras.utils.PyDataset):
        return True
    if isinstance(data, tuple):  # Otherwise its parts are features, labels and weights.
        return len(data) > 2 and all(map(is_table, data))
    if not isinstance(data, Iterable) or isinstance(data, Mapping | tf.data.Dataset):
        return False
    if hasattr(data, "__array__") or is_tensor(data) or is_series(data) or is_table(data):
        return False
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        return True
    first = next(iter(data), None)
    features = first[0] if isinstance(first, tuple) and first else first
    if features is not first and is_array(features):
        return True
    return is_table(features) or stream_kind(features) is not None


def is_read_in_batches(data: object) -> bool:
    return isinstance(data, tf.data.Dataset) or stream_kind(data) is not None or is_batches(data)


def can_repeat(data: object) -> bool:
    """Whether `data` can be read more than once."""
    kind = stream_kind(data)
    return kind.can_repeat if kind else not isinstance(data, Iterator)


def is_endless_iterable(batches: object) -> bool:
    if isinstance(batches, keras.utils.PyDataset):
        return _count_batches(batches) is None
    return isinstance(batches, itertools.count | itertools.cycle)


def _count_batches(batches: keras.utils.PyDataset) -> int | None:
    return len(batches) if hasattr(batches, "__len__") else batches.num_batches


def iterate(batches: Foreign) -> Iterator[object]:
    """Like `iter`, but also reads Keras's `PyDataset` and PyTorch's `DataLoader` as `fit` does."""
    if isinstance(batches, keras.utils.PyDataset):
        indices = itertools.islice(itertools.count(), _count_batches(batches))
        return map(batches.__getitem__, indices)
    if is_instance(batches, sys.modules.get("torch.utils.data"), "DataLoader"):
        return (tuple(batch) if isinstance(batch, list) else batch for batch in batches)  # [x, y]
    return iter(batches)


def refuse_paths(data: object, label: str) -> None:
    """Raises TypeError for a path or a list of paths, with the call that would open them."""
    if isinstance(data, str | os.PathLike):
        _refuse_path(os.fspath(data), label, is_one_of_several=False)
    if isinstance(data, list | tuple) and len(data) > 0 and all(map(_is_path, data)):
        _refuse_path(os.fspath(data[0]), label, is_one_of_several=True)


def _refuse_path(path: str, label: str, *, is_one_of_several: bool) -> None:
    suffix = _SUFFIX.search(path)
    source = repr(path)
    if is_one_of_several:
        source = f"[{source}, ...]"
    elif "*" in path:
        source = f"sorted(glob.glob({source}))"
    kind = _FORMATS[suffix[1].lower()] if suffix else "parquet"
    raise TypeError(
        f"{label} must be floats or a table, got the path {path!r}. Open it with "
        f"pyarrow.dataset.dataset({source}, format={kind!r})"
    )


def is_list_of_arrays(data: object) -> bool:
    if not isinstance(data, Sequence) or isinstance(data, tuple) or not data:
        return False
    return is_array(data[0])


def is_array(data: object) -> bool:
    return is_series(data) or (isinstance(data, np.ndarray | tf.Tensor) and data.shape != ())


def _is_path(item: object) -> bool:
    """A string must look like a path, since a list of strings may also be a column of keys."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    return bool(_SUFFIX.search(item)) or ("/" in item and ("*" in item or os.path.exists(item)))


# tf.data.


def _is_endless(dataset: tf.data.Dataset) -> bool:
    """Whether `dataset` is known never to end. Also works while a graph is built."""
    count = int(dataset.cardinality()) if tf.executing_eagerly() else tf.data.UNKNOWN_CARDINALITY
    if count >= 0:
        return False
    kind, inputs = _kind(dataset), dataset._inputs()
    if kind in ("RepeatDataset", "ShuffleAndRepeatDataset"):
        if tf.get_static_value(dataset._count) == -1:
            return True
    elif kind == "ZipDataset":
        return all(map(_is_endless, inputs))
    elif kind == "DirectedInterleaveDataset":
        # TensorFlow calls it infinite if any input is, even where the first to end stops it.
        selector, *choices = map(_is_endless, inputs)
        # An input of weight 0 is never drawn from, so it never ends either.
        for index in _inputs_without_weight(inputs[0]):
            choices[index] = True
        return selector and (all if dataset._stop_on_empty_dataset else any)(choices)
    if count == tf.data.INFINITE_CARDINALITY:
        infinite = [each for each in inputs if each.cardinality() == count]
        return not infinite or any(map(_is_endless, infinite))
    return kind in _READ_ALL_INPUT and any(map(_is_endless, inputs))


def _inputs_without_weight(selector: tf.data.Dataset) -> list[int]:
    """Finds the zeros among constant weights that `sample_from_datasets` was given as a tensor."""
    for graph in (each.function.graph for each in selector._functions()):
        for op in graph.get_operations() if "select_dataset_constant_logits" in graph.name else ():
            if op.type == "StatelessMultinomial":
                logits = tf.get_static_value(op.inputs[0])
                return [] if logits is None else np.flatnonzero(np.isneginf(logits)).tolist()
    return []


def is_batched(dataset: tf.data.Dataset) -> bool:
    """Whether the first axis of an element is known to count rows, even if its size is fixed."""
    kind = _kind(dataset)
    if "Batch" in kind or kind in ("RebatchDataset", "TensorDataset"):
        return True
    if kind in _FLATTEN:
        graphs = (each.function.graph for each in dataset._functions())
        return any("BatchDataset" in op.type for graph in graphs for op in graph.get_operations())
    return kind != "UnbatchDataset" and any(map(is_batched, dataset._inputs()))


def _kind(dataset: tf.data.Dataset) -> str:
    return type(dataset).__name__.lstrip("_")


def refuse_endless(dataset: tf.data.Dataset, label: str) -> None:
    if _is_endless(dataset):
        raise ValueError(
            f"{label} is an endless dataset: give a part of it with .take(n), "
            "or num_epochs=1 to make_csv_dataset"
        )


def flat_indices(dataset: tf.data.Dataset) -> Nested[int]:
    """Returns the structure of an element, with each part replaced by its index once flattened."""
    specs = data_nest.flatten(dataset.element_spec)
    return data_nest.pack_sequence_as(dataset.element_spec, list(range(len(specs))))


def first_components(dataset: tf.data.Dataset) -> Nested[int]:
    """Like `flat_indices`, but counts a kernel's tensors, of which a part may have several."""
    specs = data_nest.flatten(dataset.element_spec)
    sizes = [len(structure.get_flat_tensor_specs(spec)) for spec in specs]
    starts = list(itertools.accumulate(sizes, initial=0))
    return data_nest.pack_sequence_as(dataset.element_spec, starts[:-1])


def read_joined(
    dataset: tf.data.Dataset, parts: Sequence[int]
) -> Iterator[tuple[list[AnyTensor], int]]:
    """Yields the parts at these flat indices, and the number of elements that were joined in them.

    A kernel joins small elements. Nothing is traced: that is slow, and leaks what it captures.
    """
    specs = data_nest.flatten(dataset.element_spec)
    if parts and all(isinstance(specs[part], tf.TensorSpec) for part in parts):
        dtypes = [specs[part].dtype for part in parts]
        starts = data_nest.flatten(first_components(dataset))
        for *tensors, count in _JoinedRows(dataset, [starts[part] for part in parts], dtypes):
            yield tensors, int(count)
    else:
        for element in map(data_nest.flatten, dataset):
            yield [element[part] for part in parts], 1


class _JoinedRows(UnaryDataset):
    def __init__(
        self, dataset: tf.data.Dataset, components: list[int], dtypes: list[tf.DType]
    ) -> None:
        self._element_spec = tuple(tf.TensorSpec(None, dtype) for dtype in [*dtypes, tf.int64])
        handle = ops.tfco_joined_rows_dataset(
            dataset._variant_tensor, components=components, **self._flat_structure
        )
        super().__init__(dataset, handle)

    @property
    def element_spec(self) -> tuple[tf.TensorSpec, ...]:
        return self._element_spec
