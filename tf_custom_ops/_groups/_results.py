"""Results as the kernel gives them, and in the forms that the caller's data had."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from tf_custom_ops import _tables
from tf_custom_ops.data._plan import Plan


class KeyResult(NamedTuple):
    """Strings are bytes. Where `missing` is true, `values` holds 0 or the empty string."""

    values: np.ndarray
    missing: np.ndarray


class ListResult(NamedTuple):
    values: np.ndarray
    row_splits: np.ndarray


class SummaryResult(NamedTuple):
    """`ranks` has the weight, the least rank and the greatest rank of each value."""

    values: np.ndarray
    ranks: np.ndarray
    row_splits: np.ndarray


# For each key and list, the NumPy dtype of its bytes or times. Others are left out.
Forms = Mapping[str, str]


def forms_of(table: _tables.Table, plan: Plan) -> dict[str, str]:
    lists = {name: s._column for name, s in plan.results.items() if s._name == "list"}
    columns = {key: key for key in plan.keys} | lists
    forms = {name: table.columns[column].form for name, column in columns.items()}
    return {name: form for name, form in forms.items() if form is not None}


def key_column(key: KeyResult, form: str | None) -> np.ndarray:
    """A missing key is NaT among times, NaN among integers that floats hold, and else None."""
    values = _in_form(key.values, form)
    if not key.missing.any():
        return values
    if values.dtype.kind in "mM":
        return np.where(key.missing, np.array("NaT", values.dtype), values)
    fits = values.dtype.kind in "iu" and max(int(values.max()), -int(values.min())) <= 2**53
    return np.where(key.missing, np.nan, values) if fits else _with_none(values, key.missing)


def statistic_column(result: np.ndarray | ListResult, form: str | None) -> np.ndarray:
    """Lists become an array of arrays."""
    if not isinstance(result, ListResult):
        return result
    values = _in_form(result.values, form)
    bounds = itertools.pairwise(result.row_splits.tolist())
    return _objects([values[start:end] for start, end in bounds])


def as_python(result: Any, form: str | None) -> list[Any]:
    """Returns a key or a statistic as plain values, with None for a missing key."""
    if isinstance(result, KeyResult):
        return _with_none(_in_form(result.values, form), result.missing).tolist()
    column = statistic_column(result, form)
    return [row.tolist() for row in column] if isinstance(result, ListResult) else column.tolist()


def as_series(name: str, result: Any, form: str | None, backend: Any) -> Any:
    """Returns a statistic as a column of a frame."""
    is_list = isinstance(result, ListResult)
    if not is_list and result.ndim == 1:
        return nw.new_series(name, result, backend=backend)
    if backend.is_pandas_like():
        rows = statistic_column(result, form) if is_list else _objects(list(result))
        return nw.new_series(name, rows, backend=backend)
    sample = _in_form(result.values[:0], form) if is_list else result.ravel()[:0]
    inner: nw.dtypes.DType
    if sample.dtype == object:
        inner = nw.Binary() if form == "bytes" else nw.String()
    else:
        inner = nw.new_series(name, sample, backend=backend).dtype
    dtype = nw.List(inner) if is_list else nw.Array(inner, result.shape[1:])
    return nw.new_series(name, as_python(result, form), dtype, backend=backend)


def _in_form(values: np.ndarray, form: str | None) -> np.ndarray:
    if values.dtype != object:
        is_time = form is not None and np.dtype(form).kind in "mM"
        return values.astype(np.int64).astype(form) if is_time else values
    if form == "bytes":
        return values
    return _objects([value.decode(errors="surrogateescape") for value in values])


def _with_none(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    values = values.astype(object)
    values[missing] = None
    return values


def _objects(cells: list[Any]) -> np.ndarray:
    return np.fromiter(cells, object, len(cells))
