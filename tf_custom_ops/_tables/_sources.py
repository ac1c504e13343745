"""Reads a column of any library as `Array`."""

import collections

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from tf_custom_ops._base import Foreign
from tf_custom_ops._tables import _objects, _tensors
from tf_custom_ops._tables._array import Array, if_any
from tf_custom_ops._tables._arrow import read_chunk
from tf_custom_ops._tables._c_stream import chunks_of
from tf_custom_ops._tables._frames import (
    as_arrow,
    as_pandas_array,
    is_instance,
    require_version,
    to_native,
)
from tf_custom_ops._tables._memory import view_of
from tf_custom_ops._tables._text import Text


def read_chunks(data: Foreign, label: str) -> list[Array]:
    """Returns the pieces that the column lies in: one, unless it has Arrow's layout."""
    data = _simplified(data)
    if isinstance(data, Array):
        return [data]
    if isinstance(data, tf.TypeSpec):
        return [_read_no_rows(data, label)]
    if isinstance(data, np.ndarray):
        return [_objects.read_array(data, label)]
    if isinstance(data, list | tuple):
        return [_objects.read_objects(data, label)]
    if _tensors.is_tensor(data):
        return [_read_tensor(data, label)]
    if is_instance(data, get_pandas(), "Categorical"):
        return [_read_categorical(data, label)]
    require_version(get_polars() if is_instance(data, get_polars(), "Series") else get_pyarrow())
    return [read_chunk(chunk, label) for chunk in chunks_of(data, label)]


def is_categorical(data: Foreign) -> bool:
    data = to_native(data)
    if (arrow := as_arrow(data)) is None:
        return is_instance(as_pandas_array(data), get_pandas(), "Categorical")
    if is_instance(arrow, get_polars(), "Series"):
        return is_instance(arrow.dtype, get_polars(), "Categorical", "Enum")
    return get_pyarrow().types.is_dictionary(arrow.type)


def ordered_categories(data: Foreign) -> list[tuple[Foreign, Array]] | None:
    """Returns the categories and the codes of each chunk, if it is an ordered categorical."""
    if not is_categorical(data):
        return None
    data = _simplified(data)
    if is_instance(data, get_pandas(), "Categorical"):
        codes = Array(data.codes, if_any(data.codes < 0))
        return [(data.categories, codes)] if data.ordered else None
    if is_instance(data, get_polars(), "Series"):
        if not isinstance(data.dtype, get_polars().Enum):
            return None
        return [(data.dtype.categories, Array.concatenate(read_chunks(data.to_physical(), "")))]
    if not data.type.ordered:
        return None
    return [(chunk.dictionary, read_chunks(chunk.indices, "")[0]) for chunk in data.chunks]


def holds_numbers(data: Foreign) -> bool:
    """Whether it is of numbers or times, judging by its dtype or else by its first value."""
    data = _simplified(data)
    if _tensors.is_tensor(data) or isinstance(data, tf.TypeSpec):
        dtype = getattr(data, "dtype", tf.variant)
        return dtype.is_floating or dtype.is_integer or dtype.is_bool
    if isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.dtype == object):
        value = _objects.first_value(data)
        return value is None or _objects.is_number_or_time(value)
    if is_categorical(data):
        return False
    try:
        return not read_chunks(head(data, 1), "")[0].is_text
    except TypeError:
        return False


def head(data: Foreign, count: int) -> Foreign:
    data = _simplified(data)
    return data if getattr(data, "shape", None) == () else data[:count]


def _simplified(data: Foreign) -> Foreign:
    """Brings the many kinds of column down to those that `read_chunks` tells apart."""
    is_plain = isinstance(data, np.ndarray | list | tuple | Array | tf.TypeSpec)
    if is_plain or _tensors.is_tensor(data):
        return data
    data = to_native(data)
    if (arrow := as_arrow(data)) is not None:
        return arrow
    if (array := as_pandas_array(data)) is not None:
        return array if isinstance(array, get_pandas().Categorical) else _from_pandas(array)
    if is_instance(data, get_polars(), "Series"):
        return data.to_list()
    if nw.dependencies.is_into_series(data):
        return _simplified(nw.from_native(data, series_only=True).to_pandas())
    if isinstance(data, collections.deque):
        return list(data)
    return np.asarray(data, object if isinstance(data, str | bytes) else None)


def _from_pandas(array: Foreign) -> np.ndarray:
    dtype = array.dtype
    if getattr(dtype, "tz", None) is not None:
        return array.tz_convert(None).to_numpy()
    arrays = get_pandas().arrays
    if isinstance(array, arrays.IntegerArray | arrays.FloatingArray | arrays.BooleanArray):
        return np.ma.MaskedArray(array._data, array._mask)  # Every public way copies.
    return np.asarray(array)


def _read_categorical(categorical: Foreign, label: str) -> Array:
    values, codes = categorical.categories, categorical.codes
    missing = if_any(codes < 0)
    if len(values) > len(codes):  # A batch must cost no more than its rows.
        used = np.unique(codes[codes >= 0])
        values, codes = values.take(used), np.searchsorted(used, codes)
    try:
        categories = Array.concatenate(read_chunks(values, label))
    except TypeError:  # They are intervals, say, or of several kinds.
        categories = Array(Text.of(np.array(list(map(label_of, values)), object)))
    return categories.take(codes, missing)


def label_of(category: object) -> str | bytes:
    """A whole float reads as the integer that it was before its column had gaps."""
    if isinstance(category, float) and category.is_integer():
        category = int(category)
    return category if isinstance(category, str | bytes) else str(category)


def _read_tensor(column: _tensors.AnyTensor, label: str) -> Array:
    values, *splits = _tensors.to_plain(column)
    if values.dtype == tf.string:
        array = Array(Text.of(values))
    else:
        array = _objects.read_array(view_of(values), label)
    return Array(array.values, None, view_of(splits[0])) if splits else array


def _read_no_rows(spec: tf.TypeSpec, label: str) -> Array:
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        raise TypeError(f"{label} must be a tensor, got {spec}")
    shape = [0, *(size or 0 for size in _tensors.value_shape(spec))]
    return _read_tensor(tf.zeros(shape, spec.dtype), label)
