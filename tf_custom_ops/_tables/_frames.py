"""Recognizes the frames and series of pandas, Polars and Arrow, without importing any of them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from types import ModuleType
from typing import TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from tf_custom_ops._typing import Foreign, Frame

_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def as_frame(data: object, label: str) -> Frame | None:
    """Returns `data` if it is a frame in memory."""
    if isinstance(data, nw.DataFrame):
        return data
    if not hasattr(type(data), "columns"):
        return None
    if is_instance(data, get_pandas(), "DataFrame"):
        _refuse_repeated(list(data.columns), label)
    elif is_arrow_table(data):
        _refuse_repeated(data.schema.names, label)
        if is_instance(data, get_pyarrow(), "RecordBatch"):
            data = get_pyarrow().Table.from_batches([data])
    frame = nw.from_native(data, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def is_arrow_table(data: object) -> TypeGuard[Foreign]:
    return is_instance(data, get_pyarrow(), "Table", "RecordBatch")


def arrow_columns(table: Foreign, label: str) -> dict[Hashable, object]:
    """Narwhals would take longer over a batch than most uses of it do."""
    _refuse_repeated(names := table.schema.names, label)
    return dict(zip(names, table.columns, strict=True))


def can_take_rows(frame: Frame | None, names: list[str]) -> bool:
    """Arrow cannot take rows of every layout, nor join every dictionary."""
    if frame is None or not frame.implementation.is_pyarrow():
        return frame is not None
    try:
        frame.to_native().select(names).take([0][: len(frame)] or get_pyarrow().nulls(0, "int8"))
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
