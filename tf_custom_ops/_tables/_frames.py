"""Recognizes and writes the frames of pandas, Polars and Arrow, without importing any of them."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from types import ModuleType
from typing import TypeGuard, cast

import narwhals
import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from tf_custom_ops._base import Foreign, Frame
from tf_custom_ops._tables._array import Array, Text
from tf_custom_ops._tables.conversions import largest_integer

EXTENSION_NAME, EXTENSION_METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
# The oldest supported versions, which requirements/oldest.txt tests.
_OLDEST = {"polars": (1, 34), "pyarrow": (16, 1)}
_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


# Recognizing and reading.


def as_frame(data: object, label: str) -> Frame | None:
    """Returns a frame in memory as a narwhals frame, and None for any other data."""
    if isinstance(data, nw.DataFrame):
        return data
    if not hasattr(type(data), "columns"):
        return None
    data = to_native(data)
    if is_instance(data, get_pandas(), "DataFrame"):
        _refuse_repeated(list(data.columns), label)
    elif is_arrow_table(data):
        _refuse_repeated(data.schema.names, label)
        if is_instance(data, get_pyarrow(), "RecordBatch"):
            data = get_pyarrow().Table.from_batches([data])
    frame = nw.from_native(data, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def to_native(data: object) -> object:
    """Unwraps a frame or a series of any version of narwhals' API."""
    is_wrapped = isinstance(data, (narwhals.DataFrame, narwhals.LazyFrame, narwhals.Series))
    return cast(Foreign, data).to_native() if is_wrapped else data


@functools.cache
def require_version(name: str, found: str) -> None:
    """Raises ImportError if this version of Polars or pyarrow is too old."""
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < _OLDEST[name]:
        oldest = ".".join(map(str, _OLDEST[name]))
        raise ImportError(
            f"tf_custom_ops reads the data of {name} {oldest} or later, but this is {name} "
            f'{found}: run pip install "{name}>={oldest}"'
        )


def is_arrow_table(data: object) -> TypeGuard[Foreign]:
    return is_instance(data, get_pyarrow(), "Table", "RecordBatch")


def arrow_columns(table: Foreign, label: str) -> dict[Hashable, object]:
    """Returns the columns by name. Wrapping a small batch in narwhals would cost more."""
    _refuse_repeated(names := table.schema.names, label)
    return dict(zip(names, map(_with_extension, table.schema, table.columns), strict=True))


def frame_column(frame: Frame, name: str) -> Foreign:
    """Returns the library's own column, since a narwhals series is slow to make."""
    native = frame.to_native()
    if is_arrow_table(native):
        return _with_extension(native.schema.field(name), native[name])
    return native[name]


def _with_extension(field: Foreign, column: Foreign) -> Foreign:
    """Moves an extension type that pyarrow does not know from the schema onto the column."""
    if EXTENSION_NAME not in (metadata := field.metadata or {}):
        return column
    if isinstance(field.type, get_pyarrow().BaseExtensionType):
        return column
    kind = _extension_class(metadata[EXTENSION_NAME], metadata.get(EXTENSION_METADATA, b""))
    return kind(field.type).wrap_array(column)


@functools.lru_cache
def _extension_class(name: bytes, metadata: bytes) -> type:
    import pyarrow

    class Extension(pyarrow.ExtensionType):
        def __init__(self, storage: Foreign) -> None:
            super().__init__(storage, name.decode())

        def __arrow_ext_serialize__(self) -> bytes:
            return metadata

        @classmethod
        def __arrow_ext_deserialize__(cls, storage: Foreign, serialized: bytes) -> Foreign:
            return cls(storage)

    return Extension


def can_take_rows(frame: Frame, names: list[str]) -> bool:
    """Whether rows of these columns can be picked by index. Arrow cannot for every layout."""
    if frame.implementation.is_polars():
        return True
    for column in (as_arrow(frame.to_native()[name]) for name in names):
        try:
            if column is not None:
                column.take([0][: len(column)] or get_pyarrow().nulls(0, "int8"))
        except get_pyarrow().ArrowException:
            return False
    return True


def as_float_matrix(frame: Frame, names: Sequence[Hashable]) -> np.ndarray | None:
    """Returns the columns as one matrix in a single call, or None if that might change a value.

    They must be floats of one dtype, or float64 beside integers that it does not round.
    """
    if not names or not (frame.implementation.is_pandas() or frame.implementation.is_polars()):
        return None
    part = frame.to_native()[list(names)]
    dtypes = {str(dtype) for dtype in set(part.dtypes)}
    if frame.implementation.is_polars():  # In pandas, a capital letter marks a masked dtype.
        dtypes = {dtype.lower() for dtype in dtypes}
    if dtypes in ({"float32"}, {"float64"}):
        return part.to_numpy()
    if dtypes - _INTEGERS != {"float64"}:
        return None
    matrix = part.to_numpy()
    return None if np.any(np.abs(matrix) >= 2**53) else matrix


def refuse_lazy(data: object, label: str) -> None:
    if hasattr(type(data), "columns") or hasattr(type(data), "to_batches"):
        raise TypeError(f"{label} is a lazy {type(data).__name__}: collect it, or pass its batches")


def _refuse_repeated(names: list[Hashable], label: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{label} has {count} columns named {name!r}")


def is_series(data: object) -> bool:
    return (
        nw.dependencies.is_into_series(data)
        or as_arrow(data) is not None
        or as_pandas_array(data) is not None
    )


def as_arrow(data: object) -> Foreign | None:
    """Returns a column that has Arrow's layout as a Polars series or a chunked array."""
    pandas, pyarrow = get_pandas(), get_pyarrow()
    if is_instance(data, get_polars(), "Series"):
        return None if data.dtype.is_object() else data
    if is_instance(data, pandas, "Series", "Index"):
        data = data.array
    if is_instance(data, pandas and pandas.arrays, "ArrowExtensionArray"):
        data = data.__arrow_array__()
    if is_instance(data, pyarrow, "Array"):
        return pyarrow.chunked_array([data])
    if is_instance(data, pyarrow, "ChunkedArray"):
        return data if data.num_chunks else pyarrow.chunked_array([pyarrow.nulls(0, data.type)])
    return None


def as_pandas_array(data: object) -> Foreign | None:
    """Returns the array of a pandas column, and None for any other data."""
    pandas = get_pandas()
    if is_instance(data, pandas, "Series", "Index"):
        return data.array
    return data if is_instance(data, pandas and pandas.api.extensions, "ExtensionArray") else None


def is_instance(data: object, module: ModuleType | None, *classes: str) -> TypeGuard[Foreign]:
    """Checks for a library's classes by name. `module` is None if it was never imported."""
    return module is not None and isinstance(data, tuple(getattr(module, c) for c in classes))


# Writing results.


def to_numpy(column: Array) -> np.ndarray:
    """Returns a NumPy array, in which lists are an array of arrays.

    A null is NaT among times, NaN among integers that floats hold, and else None.
    """
    values, missing = column.values, column.missing
    if column.row_splits is not None:
        items = to_numpy(Array(values, missing))
        bounds = itertools.pairwise(column.row_splits.tolist())
        return _object_array([items[start:end] for start, end in bounds])
    array = values.to_objects(missing) if isinstance(values, Text) else values
    if missing is None:
        return array
    if column.is_time:
        return np.where(missing, np.array("NaT", array.dtype), array)
    if array.dtype.kind in "iu" and largest_integer(column) <= 2**53:
        return np.where(missing, np.nan, array)
    return _with_none(array, missing)


def to_python(column: Array) -> list[object]:
    """Returns a Python value for each row, with None for a null."""
    array = to_numpy(column.with_values(column.values, None))
    if column.row_splits is not None:
        return [row.tolist() for row in array]
    if column.missing is None:
        return array.tolist()
    return _with_none(array, column.missing).tolist()


def to_frame(columns: Mapping[str, Array], like: Frame) -> Frame:
    """Returns a frame of the same library as `like`."""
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
    """Takes each key from `rows` of the frame if Arrow can, and else casts it from `keys`."""
    parts = []
    for name, column in keys.items():
        if can_take_rows(frame, [name]):
            parts.append(nw.maybe_reset_index(frame[[name]][rows]))
            continue
        key = _cast(_to_arrow(column), cast(Foreign, as_arrow(frame.to_native()[name])).type)
        if not frame.implementation.is_pyarrow():
            key = get_pandas().Series(get_pandas().arrays.ArrowExtensionArray(key))
        parts.append(nw.from_dict({name: key}, backend=frame.implementation))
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
    # Polars makes lists quickly only by grouping. Empty lists form no group, and are added after.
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
    """Casts an Arrow array, also to the encoded types that Arrow's own cast lacks."""
    pyarrow = get_pyarrow()
    if pyarrow.types.is_run_end_encoded(kind):
        ends = pyarrow.array(np.arange(1, len(array) + 1), kind.run_end_type)
        children = [ends, _cast(array, kind.value_type)]
        return pyarrow.Array.from_buffers(kind, len(array), [None], children=children)
    if kind in (pyarrow.string_view(), pyarrow.binary_view()):  # No cast before pyarrow 18.
        return pyarrow.array(array.to_pylist(), kind)
    if pyarrow.types.is_dictionary(kind):
        encoded = array.dictionary_encode()
        # The index type may have been wide enough for each batch's dictionary, but not for all.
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
