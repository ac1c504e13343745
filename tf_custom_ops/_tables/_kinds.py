"""Tells what kind of data the user gave, without reading it."""

import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Foreign
from tf_custom_ops._tables._frames import is_instance, is_series
from tf_custom_ops._tables._names import is_table
from tf_custom_ops._tables._streams import stream_kind
from tf_custom_ops._tables._tensors import is_tensor

_FORMATS = {"csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "orc": "orc"}
_FORMATS |= {"parquet": "parquet", "pq": "parquet", "arrow": "arrow", "feather": "arrow"}
_SUFFIX = re.compile(rf"\.({'|'.join(_FORMATS)})(\.(gz|bz2|zip|zst))?$", re.IGNORECASE)


def is_batches(data: object) -> bool:
    """Whether `data` is an iterable of batches. A sequence is one only of tables or of (x, y)."""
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
    if isinstance(batches, keras.utils.PyDataset):
        indices = itertools.islice(itertools.count(), _count_batches(batches))
        return map(batches.__getitem__, indices)
    if is_instance(batches, sys.modules.get("torch.utils.data"), "DataLoader"):
        return (tuple(batch) if isinstance(batch, list) else batch for batch in batches)  # [x, y]
    return iter(batches)


def refuse_paths(data: object, label: str) -> None:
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
    """A list of strings may also be a column of keys."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    return bool(_SUFFIX.search(item)) or ("/" in item and ("*" in item or os.path.exists(item)))
