"""Reads keys: integers, bools and text, and which of them are missing."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import tensorflow as tf

from tf_custom_ops._library import ops
from tf_custom_ops._tables._frames import as_series, is_arrow_backed, is_gap
from tf_custom_ops._tables._numbers import holds_symbolic_tensors, to_array


class Keys(NamedTuple):
    """Where `missing` is true, the entry of `values` means nothing. None means that none is."""

    values: tf.Tensor
    missing: tf.Tensor | None = None


class KeyColumn(NamedTuple):
    """Keys that become tensors a part at a time. With a `dictionary`, `values` indexes it."""

    values: Any
    missing: Any = None
    dictionary: tf.Tensor | None = None

    def read(self, rows: slice | None) -> Keys:
        values, missing = (_take(part, rows) for part in (self.values, self.missing))
        return Keys(
            values if self.dictionary is None else tf.gather(self.dictionary, values), missing
        )


class _ArrowStrings:
    """Slices of an Arrow array become tensors without a Python string for any value."""

    def __init__(self, array: Any) -> None:
        self._array = array.cast("large_string")
        self.shape = (len(array),)

    def missing(self) -> np.ndarray | None:
        if not self._array.null_count:
            return None
        return _in_one_piece(self._array.is_null()).to_numpy(zero_copy_only=False)

    def __getitem__(self, rows: slice) -> tf.Tensor:
        part = _in_one_piece(self._array[rows])
        if not len(part):
            return tf.constant([], tf.string)
        _, offsets, text = part.buffers()
        offsets = np.frombuffer(offsets, np.int64, len(part) + 1, 8 * part.offset)
        text = np.frombuffer(text or b"", np.uint8)[offsets[0] : offsets[-1]]
        return ops.tfco_unpack_strings(text, offsets)


def _in_one_piece(array: Any) -> Any:
    return array.combine_chunks() if hasattr(array, "chunks") else array


def read_keys(data: Any, label: str) -> KeyColumn:
    if isinstance(data, tf.RaggedTensor | tf.SparseTensor):
        return KeyColumn(data)
    if tf.is_tensor(data) or holds_symbolic_tensors(data):
        return _from_tensor(tf.convert_to_tensor(data), label)
    if (series := as_series(data)) is not None:
        if series.dtype == nw.String and is_arrow_backed(series):
            strings = _ArrowStrings(series.to_arrow())
            return KeyColumn(strings, strings.missing())
        if series.dtype in (nw.String, nw.Categorical, nw.Enum):
            return _encoded(series)
        if (series.dtype.is_integer() or series.dtype == nw.Boolean) and series.null_count():
            zero = False if series.dtype == nw.Boolean else 0
            return KeyColumn(series.fill_null(zero).to_numpy(), series.is_null().to_numpy())
        data = series.to_numpy()
    if np.ma.is_masked(data):
        data = np.where(np.ma.getmaskarray(data), None, data.data.astype(object))
    # As objects, since NumPy would turn a NaN among strings into "nan".
    array = np.array(data, object) if isinstance(data, list | tuple) else np.asarray(data)
    if array.dtype.kind in "OT":
        return _from_objects(array.astype(object, copy=False), label)
    return KeyColumn(array) if array.dtype.kind in "SU" else _from_numbers(array, label)


def read_ragged_keys(rows: Any, label: str) -> KeyColumn:
    """Reads a sequence of keys for each row. A gap in place of a row is an empty one."""
    rows = [[] if is_gap(row) else row for row in rows]
    flat = read_keys([key for row in rows for key in row], label).read(None)
    lengths = [len(row) for row in rows]
    return KeyColumn(
        *(
            None if part is None else tf.RaggedTensor.from_row_lengths(part, lengths)
            for part in flat
        )
    )


def _take(part: Any, rows: slice | None) -> Any:
    if isinstance(part, _ArrowStrings) or (part is not None and rows is not None):
        part = part[rows or slice(None)]
    is_ready = part is None or isinstance(part, tf.RaggedTensor | tf.SparseTensor)
    return part if is_ready else tf.convert_to_tensor(part)


def _encoded(series: nw.Series[Any]) -> KeyColumn:
    """Numbers the distinct keys, so that only those become Python strings."""
    if series.implementation.is_pandas_like():
        codes, distinct = series.to_native().factorize()  # A gap gets -1.
        codes += 1
        distinct = distinct.tolist()
    else:
        series = series.cast(nw.String)
        distinct = series.drop_nulls().unique().to_list()
        codes = np.zeros(len(series), np.int32)
        if distinct:
            numbers = list(range(1, len(distinct) + 1))
            coded = series.replace_strict(distinct, numbers, default=0, return_dtype=nw.Int32)
            codes = coded.to_numpy()
    texts = list(map(_as_text, distinct))
    return KeyColumn(codes, None if codes.all() else codes == 0, tf.constant(["", *texts]))


def _as_text(category: Any) -> str | bytes:
    """A whole float reads as the integer that it was before its column had gaps."""
    if isinstance(category, float) and category.is_integer():
        category = int(category)
    return category if isinstance(category, str | bytes) else str(category)


def _from_objects(cells: np.ndarray, label: str) -> KeyColumn:
    if cells.size and set(map(type, cells.flat)) <= {str, bytes}:
        return KeyColumn(cells)
    gaps = np.reshape([is_gap(cell) for cell in cells.flat], cells.shape).astype(bool)
    present = cells[~gaps]
    is_text = [isinstance(cell, str | bytes) for cell in present]
    if any(is_text) and not all(is_text):
        raise TypeError(f"{label} mixes text with {present[is_text.index(False)]!r:.80}")
    if any(is_text):
        return KeyColumn(np.where(gaps, "", cells), gaps if gaps.any() else None)
    numbers = _from_numbers(to_array(present.tolist(), label), label).values
    if numbers.shape != present.shape:
        raise TypeError(f"{label} must have one key in each row, got {present[0]!r:.80}")
    values = np.zeros(cells.shape, numbers.dtype)
    values[~gaps] = numbers
    return KeyColumn(values, gaps if gaps.any() else None)


def _from_numbers(array: np.ndarray, label: str) -> KeyColumn:
    """Floats stand for integers, as in a column that has gaps or holds times."""
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] == "ns":
        finer = array[(array.astype(np.int64) % 1000 != 0) & ~np.isnat(array)]
        if finer.size:  # Floats would round it to another key.
            raise TypeError(f"{label} is a key, so it must hold whole microseconds, got {finer[0]}")
    array = to_array(array, label)
    if array.dtype.kind != "f":
        return KeyColumn(array)
    gaps = np.isnan(array)
    values = np.where(gaps, 0, array)
    limit = 2.0 ** (np.finfo(array.dtype).nmant + 1)
    unfit = values[(values != np.trunc(values)) | (np.abs(values) > limit)]
    if unfit.size:
        raise TypeError(f"{_whole_numbers(label, array.dtype.name, limit)} {unfit[0]}")
    return KeyColumn(values.astype(np.int64), gaps if gaps.any() else None)


def _from_tensor(tensor: tf.Tensor, label: str) -> KeyColumn:
    if tensor.dtype.is_integer or tensor.dtype in (tf.bool, tf.string):
        return KeyColumn(tensor)
    if tf.executing_eagerly():
        return _from_numbers(tensor.numpy(), label)
    limit = 2.0 ** {tf.float64: 53, tf.float32: 24, tf.float16: 11}.get(tensor.dtype, 8)
    gaps = tf.math.is_nan(tensor)
    values = tf.where(gaps, tf.zeros_like(tensor), tensor)
    unfit = tf.boolean_mask(values, (values != tf.floor(values)) | (tf.abs(values) > limit))
    message = _whole_numbers(label, tensor.dtype.name, limit)
    with tf.control_dependencies([tf.debugging.Assert(tf.size(unfit) == 0, [message, unfit])]):
        return KeyColumn(tf.cast(values, tf.int64), gaps)


def _whole_numbers(label: str, dtype: str, limit: float) -> str:
    return f"{label} is a key, so as {dtype} it must hold whole numbers up to {limit:.0f}, got"
