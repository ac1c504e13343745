"""What is particular to reading a `tf.data.Dataset`."""

import itertools
from collections.abc import Iterator, Sequence

import tensorflow as tf

from tf_custom_ops._base import Nested, ops
from tf_custom_ops._base.tf_private import UnaryDataset, data_nest, structure
from tf_custom_ops._tables._tensors import AnyTensor

# These end only when their inputs do, though TensorFlow may not know their length.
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


def is_endless(dataset: tf.data.Dataset) -> bool:
    """Whether `dataset` is known never to end. Also works while a graph is built."""
    count = int(dataset.cardinality()) if tf.executing_eagerly() else tf.data.UNKNOWN_CARDINALITY
    if count >= 0:
        return False
    kind, inputs = _kind(dataset), dataset._inputs()
    if kind in ("RepeatDataset", "ShuffleAndRepeatDataset"):
        if tf.get_static_value(dataset._count) == -1:
            return True
    elif kind == "ZipDataset":
        return all(map(is_endless, inputs))
    elif kind == "DirectedInterleaveDataset":
        # TensorFlow calls it infinite if any input is, even where the first to end stops it.
        selector, *choices = map(is_endless, inputs)
        return selector and (all if dataset._stop_on_empty_dataset else any)(choices)
    if count == tf.data.INFINITE_CARDINALITY:
        infinite = [each for each in inputs if each.cardinality() == count]
        return not infinite or any(map(is_endless, infinite))
    return kind in _READ_ALL_INPUT and any(map(is_endless, inputs))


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
    if is_endless(dataset):
        raise ValueError(
            f"{label} is an endless dataset: give a part of it with .take(n), "
            "or num_epochs=1 to make_csv_dataset"
        )


def number_parts(dataset: tf.data.Dataset) -> Nested[int]:
    """Returns the structure of an element, with 0, 1, 2... for its tensors."""
    specs = data_nest.flatten(dataset.element_spec)
    return data_nest.pack_sequence_as(dataset.element_spec, list(range(len(specs))))


def first_components(dataset: tf.data.Dataset) -> Nested[int]:
    """Returns the structure of an element, with where each part begins among a kernel's tensors."""
    specs = data_nest.flatten(dataset.element_spec)
    sizes = [len(structure.get_flat_tensor_specs(spec)) for spec in specs]
    starts = list(itertools.accumulate(sizes, initial=0))
    return data_nest.pack_sequence_as(dataset.element_spec, starts[:-1])


def read_parts(
    dataset: tf.data.Dataset, parts: Sequence[int]
) -> Iterator[tuple[list[AnyTensor], int]]:
    """Yields batches of `parts`, each with the number of elements that it stands for.

    Nothing is traced: that takes long, and TensorFlow keeps what a traced function captures.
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
