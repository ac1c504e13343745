"""Reads named columns from a `tf.data.Dataset`."""

from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf

from tf_custom_ops._base.tf_private import data_nest
from tf_custom_ops._tables import _datasets
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._names import Name, describe, split_columns
from tf_custom_ops._tables._parts import Element, Parts


def _components(
    dataset: tf.data.Dataset, parts: Parts, names: Sequence[Name], label: str
) -> list[int]:
    """Returns where each column is among the tensors that a kernel gets from `dataset`."""
    starts = data_nest.flatten(_datasets.first_components(dataset))
    return [starts[place] for place in _places(dataset, parts, names, label)]


def _read_dataset(
    dataset: tf.data.Dataset, parts: Parts, names: Sequence[Name], label: str
) -> Iterator[Element]:
    places = _places(dataset, parts, [*names, *parts.weights_column], label)
    weights_label = describe(label, *parts.weights_column) if parts.weights_column else "weights"
    if parts.weights_part is not None:
        if not isinstance(place := parts.weights(_datasets.number_parts(dataset)), int):
            spec = parts.weights(dataset.element_spec)
            raise TypeError(f"the weights in {label} must be one tensor, got {spec}")
        places.append(place)
    for tensors, count in _datasets.read_parts(dataset, places):
        pairs = zip(names, tensors, strict=False)
        columns = {name: Column(tensor, describe(label, name)) for name, tensor in pairs}
        weights = Column(tensors[-1], weights_label) if parts.is_weighted else None
        yield Element(columns, weights, count)


def _text_that_joins(columns: Mapping[Name, Column], *, is_one_row: bool) -> list[Name]:
    """Returns the columns of text that can be read too, and leave the elements as easy to join."""
    specs = {name: column.declared_spec for name, column in columns.items()}
    return [
        name
        for name, spec in specs.items()
        if isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string
        if spec.shape.rank == (0 if is_one_row else 1) or spec.shape[1:] == [1]
    ]


def _places(dataset: tf.data.Dataset, parts: Parts, names: Sequence[Name], label: str) -> list[int]:
    """Returns that of each column in a flattened element."""
    numbers, places = split_columns(parts.features(_datasets.number_parts(dataset)), label), []
    for name in names:
        if not isinstance(place := numbers[name], int):
            raise TypeError(f"{describe(label, name)} must be one tensor, got a tuple")
        places.append(place)
    return places
