"""Recognizes the frames and series of pandas, Polars and Arrow, without importing any of them."""

from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf
from narwhals.dependencies import get_pandas, get_pyarrow


def as_frame(data: Any, label: str) -> nw.DataFrame[Any] | None:
    if not hasattr(type(data), "columns"):
        return None
    names: list[Any] = []  # Polars allows no name twice.
    if _is_instance(data, get_pandas(), ("DataFrame",)):
        names = list(data.columns)
    elif _is_arrow(data, "Table", "RecordBatch"):
        names = data.schema.names
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{label} has {count} columns named {name!r}")
    if _is_arrow(data, "RecordBatch"):
        data = get_pyarrow().Table.from_batches([data])
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{label} is a lazy {type(data).__name__}: collect it, or pass its batches")
    return frame if isinstance(frame, nw.DataFrame) else None


def as_series(data: Any) -> nw.Series[Any] | None:
    if isinstance(data, nw.Series):
        return data
    if isinstance(data, np.ndarray | list | tf.Tensor):  # Asking narwhals takes longer.
        return None
    if _is_arrow(data, "Array"):
        data = get_pyarrow().chunked_array([data])
    elif (pandas := get_pandas()) and (
        isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray)
    ):
        data = pandas.Series(data)
    return nw.from_native(data, series_only=True) if nw.dependencies.is_into_series(data) else None


def is_arrow_backed(series: nw.Series[Any]) -> bool:
    storage = getattr(getattr(series.to_native(), "dtype", None), "storage", "")
    return series.implementation.is_pyarrow() or storage.startswith("pyarrow")


def is_numpy_backed(series: nw.Series[Any]) -> bool:
    return isinstance(getattr(series.to_native(), "dtype", None), np.dtype)


def is_gap(cell: Any) -> bool:
    """Whether one Python object is None, NA, NaN or NaT."""
    if cell is None or ((pandas := get_pandas()) and cell is pandas.NA):
        return True
    return not hasattr(cell, "__len__") and bool(cell != cell)


def _is_arrow(data: Any, *classes: str) -> bool:
    return _is_instance(data, get_pyarrow(), classes)


def _is_instance(data: Any, module: Any, classes: tuple[str, ...]) -> bool:
    return module is not None and isinstance(data, tuple(getattr(module, c) for c in classes))
