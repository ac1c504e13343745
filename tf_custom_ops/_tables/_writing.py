"""Gives `Array` back as NumPy arrays, as Python values or as the columns of a frame."""

import itertools
from collections.abc import Mapping
from typing import cast

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from tf_custom_ops._base import Foreign, Frame
from tf_custom_ops._tables._array import Array
from tf_custom_ops._tables._frames import as_arrow, can_take_rows
from tf_custom_ops._tables._text import Text
from tf_custom_ops._tables.conversions import largest_integer


def to_numpy(column: Array) -> np.ndarray:
    """Lists become an array of arrays.

    A gap is NaT among times, NaN among integers that floats hold, and else None.
    """
    values, missing = column.values, column.missing
    if column.row_splits is not None:
        items = to_numpy(Array(values, missing))
        bounds = itertools.pairwise(column.row_splits.tolist())
        return _object_array([items[start:end] for start, end in bounds])
    array = values.to_objects() if isinstance(values, Text) else values
    if missing is None:
        return array
    if column.is_time:
        return np.where(missing, np.array("NaT", array.dtype), array)
    if array.dtype.kind in "iu" and largest_integer(column) <= 2**53:
        return np.where(missing, np.nan, array)
    return _with_none(array, missing)


def to_python(column: Array) -> list[object]:
    """A gap is None."""
    array = to_numpy(column.with_values(column.values, None))
    if column.row_splits is not None:
        return [row.tolist() for row in array]
    if column.missing is None:
        return array.tolist()
    return _with_none(array, column.missing).tolist()


def to_frame(columns: Mapping[str, Array], like: Frame) -> Frame:
    """Returns a frame of the same library."""
    backend = like.implementation
    write = _to_polars if backend.is_polars() else _to_arrow if backend.is_pyarrow() else _to_pandas
    return nw.from_dict({name: write(column) for name, column in columns.items()}, backend=backend)


def keys_to_frame(keys: Mapping[str, Array], like: Frame) -> Frame:
    """Returns keys in the dtypes that they have in a Polars frame or an Arrow table."""
    schema = like.to_native().schema
    if like.implementation.is_polars():
        columns = {name: _to_polars(column).cast(schema[name]) for name, column in keys.items()}
    else:
        types = dict(zip(schema.names, schema.types, strict=True))
        columns = {name: _cast(_to_arrow(column), types[name]) for name, column in keys.items()}
    return nw.from_dict(columns, backend=like.implementation)


def take_keys(frame: Frame, keys: Mapping[str, Array], rows: np.ndarray) -> Frame:
    """Returns keys as they are in `rows` of the frame, where Arrow cannot take rows of them all."""
    parts = []
    for name, column in keys.items():
        if can_take_rows(frame, [name]):
            parts.append(nw.maybe_reset_index(frame[[name]][rows]))
            continue
        column = _cast(_to_arrow(column), cast(Foreign, as_arrow(frame.to_native()[name])).type)
        if not frame.implementation.is_pyarrow():
            column = get_pandas().Series(get_pandas().arrays.ArrowExtensionArray(column))
        parts.append(nw.from_dict({name: column}, backend=frame.implementation))
    return nw.concat(parts, how="horizontal")


def _to_pandas(column: Array) -> Foreign:
    array = to_numpy(column)
    return get_pandas().Series(array if array.ndim == 1 else _object_array(list(array)), copy=False)


def _to_polars(column: Array) -> Foreign:
    polars, values = get_polars(), column.values
    if isinstance(values, Text):
        series = polars.Series(values.to_bytes(), dtype=polars.Binary)
        series = series if values.is_bytes else series.cast(polars.String)
    else:
        series = polars.Series(values if column.missing is None else values.ravel())
    if column.missing is not None:
        series = series.scatter(np.flatnonzero(column.missing), None).reshape(values.shape)
    if column.row_splits is None:
        return series
    # Polars makes lists quickly only by grouping. An empty one is no group, and is put in after.
    is_filled = column.lengths > 0
    rows = polars.Series(np.repeat(np.arange(len(column)), column.lengths)).set_sorted()
    lists = polars.DataFrame({"row": rows, "items": series}).group_by("row", maintain_order=True)
    filled = lists.agg("items")["items"]
    if is_filled.all():
        return filled
    places = np.where(is_filled, np.cumsum(is_filled), 0)
    return polars.Series([[]], dtype=filled.dtype).append(filled).gather(places)


def _to_arrow(column: Array) -> Foreign:
    pyarrow, values = get_pyarrow(), column.values
    if isinstance(values, Text):
        assert values.layout == "offsets" and values.codes is None
        present = (
            None if column.missing is None else np.packbits(~column.missing, bitorder="little")
        )
        buffers = [
            part if part is None else pyarrow.py_buffer(part) for part in (present, *values.parts)
        ]
        array = pyarrow.Array.from_buffers(pyarrow.large_binary(), values.size, buffers)
        size = "large_" * (len(values.parts[1]) >= 2**31)
        array = array.cast(size + ("binary" if values.is_bytes else "string"))
    else:
        mask = None if column.missing is None else column.missing.ravel()
        array = pyarrow.array(values.ravel(), mask=mask)
        for axis in reversed(range(1, values.ndim)):
            kind = pyarrow.list_(array.type, values.shape[axis])
            count = np.prod(values.shape[:axis])
            array = pyarrow.Array.from_buffers(kind, count, [None], children=[array])
    if column.row_splits is None:
        return array
    lists = pyarrow.ListArray if len(array) < 2**31 else pyarrow.LargeListArray
    return lists.from_arrays(column.row_splits, array)


def _cast(array: Foreign, kind: Foreign) -> Foreign:
    """Arrow's own cast knows no encoded type."""
    pyarrow = get_pyarrow()
    if pyarrow.types.is_run_end_encoded(kind):
        ends = pyarrow.array(np.arange(1, len(array) + 1), kind.run_end_type)
        children = [ends, _cast(array, kind.value_type)]
        return pyarrow.Array.from_buffers(kind, len(array), [None], children=children)
    if kind in (pyarrow.string_view(), pyarrow.binary_view()):  # It has a cast since version 18.
        return pyarrow.array(array.to_pylist(), kind)
    if pyarrow.types.is_dictionary(kind):
        encoded = array.dictionary_encode()
        # The codes may have been wide enough only for the dictionary of each batch.
        fits = len(encoded.dictionary) <= np.iinfo(kind.index_type.to_pandas_dtype()).max
        codes = encoded.indices.cast(kind.index_type) if fits else encoded.indices
        return pyarrow.DictionaryArray.from_arrays(
            codes, _cast(encoded.dictionary, kind.value_type)
        )
    if isinstance(kind, pyarrow.BaseExtensionType):
        return kind.wrap_array(_cast(array, kind.storage_type))
    if pyarrow.types.is_null(kind):
        return pyarrow.nulls(len(array))
    if pyarrow.types.is_decimal(kind) and pyarrow.types.is_integer(array.type):
        array = array.cast(pyarrow.decimal128(19))
    return array.cast(kind)


def _with_none(array: np.ndarray, missing: np.ndarray) -> np.ndarray:
    array = array.astype(object)
    array[missing] = None
    return array


def _object_array(column: list[np.ndarray]) -> np.ndarray:
    return np.fromiter(column, object, len(column))
