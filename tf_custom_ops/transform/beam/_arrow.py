"""Outputs as Transform lays them out in Arrow: each column holds lists, nested if it is ragged."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tf_custom_ops import _tables
from tf_custom_ops._base import Foreign
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _instances
from tf_custom_ops.transform._feature import Features


def columns(rows: Foreign, names: Sequence[str]) -> dict[str, pa.Array]:
    """Returns those of the named columns that a table or a list of instance dicts has."""
    if not names:
        return {}
    table = _instances.as_table(rows) if isinstance(rows, list) else rows
    present = [name for name in names if name in _tables.split_columns(table, "data")]
    return {name: pa.table({name: table[name]})[name].combine_chunks() for name in present}


def record_batch(
    tensors: Mapping[str, AnyTensor], features: Features, others: Mapping[str, pa.Array]
) -> pa.RecordBatch:
    arrays: dict[str, pa.Array] = {}
    for name, tensor in tensors.items():
        feature = features[name]
        flat = _instances.flatten(name, feature, tensor)
        if feature.kind != "ragged":
            arrays |= {
                key: _lists(_array(values), splits) for key, (values, splits) in flat.items()
            }
            continue
        values, splits = flat[feature.values]
        array, width = _array(values), math.prod(feature.sizes)
        for key in reversed(feature.parts):
            lengths, splits = flat[key]
            array, width = _lists(array, _tables.splits_of(lengths) * width), 1
        arrays[name] = _lists(array, splits)
    arrays |= others
    _instances.require_equal_lengths({name: len(array) for name, array in arrays.items()})
    return pa.RecordBatch.from_pydict(arrays)


def instances(batch: pa.RecordBatch, features: Features) -> Iterator[dict[str, object]]:
    """Undoes `record_batch`."""
    for row in batch.to_pylist():
        for name, feature in features.items():
            if feature.kind == "ragged":
                level = row.pop(name)
                width = math.prod(feature.sizes)
                for key in feature.parts:
                    row[key] = [
                        len(each) // (width if key == feature.parts[-1] else 1) for each in level
                    ]
                    level = [item for each in level for item in each]
                row[feature.values] = level
        yield row


def _array(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.large_binary() if values.dtype == object else None)


def _lists(items: pa.Array, splits: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(splits.astype(np.int64), items)
