"""Recognizes the frames and series of pandas, Polars and Arrow, without importing any of them."""

import functools
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from types import ModuleType
from typing import TypeGuard, cast

import narwhals
import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from tf_custom_ops._base import Foreign, Frame

EXTENSION_NAME, EXTENSION_METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
# requirements/oldest.txt tests these.
_OLDEST = {"polars": (1, 34), "pyarrow": (16, 1)}
_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def as_frame(data: object, label: str) -> Frame | None:
    """Returns `data` if it is a frame in memory."""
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


def require_version(library: Foreign) -> None:
    name, found = library.__name__, library.__version__
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < _OLDEST[name]:
        oldest = ".".join(map(str, _OLDEST[name]))
        raise ImportError(
            f"tf_custom_ops reads the data of {name} {oldest} or later, but this is {name} "
            f'{found}: run pip install "{name}>={oldest}"'
        )


def is_arrow_table(data: object) -> TypeGuard[Foreign]:
    return is_instance(data, get_pyarrow(), "Table", "RecordBatch")


def arrow_columns(table: Foreign, label: str) -> dict[Hashable, object]:
    """Narwhals would take longer over a batch than most uses of it do."""
    _refuse_repeated(names := table.schema.names, label)
    return dict(zip(names, map(_with_extension, table.schema, table.columns), strict=True))


def frame_column(frame: Frame, name: str) -> Foreign:
    """A series of narwhals is slow to make."""
    native = frame.to_native()
    if is_arrow_table(native):
        return _with_extension(native.schema.field(name), native[name])
    return native[name]


def _with_extension(field: Foreign, column: Foreign) -> Foreign:
    """pyarrow leaves the name of an extension type that it does not know in the schema alone."""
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


def can_take_rows(frame: Frame | None, names: list[str]) -> bool:
    """Arrow cannot take rows of every layout, nor join every dictionary."""
    if frame is None or frame.implementation.is_polars():
        return frame is not None
    for column in (as_arrow(frame.to_native()[name]) for name in names):
        try:
            if column is not None:
                column.take([0][: len(column)] or get_pyarrow().nulls(0, "int8"))
        except get_pyarrow().ArrowException:
            return False
    return True


def as_float_matrix(frame: Frame, names: Sequence[Hashable]) -> np.ndarray | None:
    """Returns columns side by side without a call for each, if their floats hold them all.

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
    pandas = get_pandas()
    if is_instance(data, pandas, "Series", "Index"):
        return data.array
    return data if is_instance(data, pandas and pandas.api.extensions, "ExtensionArray") else None


def is_instance(data: object, module: ModuleType | None, *classes: str) -> TypeGuard[Foreign]:
    """`module` is None if nobody has imported it."""
    return module is not None and isinstance(data, tuple(getattr(module, c) for c in classes))
