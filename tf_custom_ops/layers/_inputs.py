"""Reads a layer's inputs, and refuses those in another unit of time or too coarse a dtype.

`InputTypes` records these facts of a layout in `adapt`. The name None stands for data that is no
table.

- "times": a [name, smallest, largest] for each column of times, of the magnitudes other than 0.
- "no_dates": the columns that held neither dates nor their microseconds.
- "too_coarse": for each dtype, the columns whose values it cannot tell apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import backends
from tf_custom_ops._base import Json, tf_private
from tf_custom_ops._tables import WHOLE, AnyTensor, Column, Name, Shape
from tf_custom_ops.layers import _keys
from tf_custom_ops.layers._state import Layout, plain_name

Inputs: TypeAlias = AnyTensor | Mapping[Name, AnyTensor]
Shapes: TypeAlias = Shape | Mapping[Name, Shape]
Reader = Callable[[Column], AnyTensor]

# For each dtype: the bits of its fraction, its smallest normal number, its largest number, and how
# many of its steps the middle half of a column must span. Users of 16 bits expect less precision.
_FLOATS = {
    "float32": (23, 2.0**-126, 3.4e38, 100),
    "bfloat16": (7, 2.0**-126, 3.38e38, 8),
    "float16": (10, 2.0**-14, 65504.0, 8),
}
_DAY = 86_400e6  # In microseconds.
# The ops that Keras applies to an input before a layer gets it.
_KEEPS_VALUES = {"Cast", "Identity", "EnsureShape"}
_KEEPS_VALUES |= {"Reshape", "ExpandDims", "Squeeze", "StridedSlice"}


def is_symbolic(inputs: object) -> bool:
    """Whether a Functional model is being built with these inputs."""
    parts = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    return any(isinstance(part, keras.KerasTensor) for part in parts)


def shapes_of(inputs: Inputs) -> Shapes:
    if isinstance(inputs, Mapping):
        return {name: part.shape for name, part in inputs.items()}
    return inputs.shape


def read_table(
    inputs: object, readers: Mapping[Name, Reader], layer_name: str, facts: Json
) -> dict[Name, AnyTensor]:
    """Returns the columns that have a reader. A tensor stays the same object, with its mask."""
    given = inputs if isinstance(inputs, Mapping) else {WHOLE: inputs}
    tensors = {name: given[name] for name in readers if backends.is_any_tensor(given.get(name))}
    if len(tensors) == len(readers):
        return tensors
    columns = _tables.read_columns(inputs, "inputs")
    _tables.require(columns, readers, layer_name)
    return {
        name: tensors[name]
        if name in tensors
        else mark_times(read(columns[name]), columns[name], name, facts, layer_name)
        for name, read in readers.items()
    }


class InputTypes:
    """Accumulates the columns' dtypes and ranges of times. It can be resumed from `facts`."""

    def __init__(self, facts: Json | None = None) -> None:
        facts = facts or {}
        coarse = [name for names in facts.get("too_coarse", {}).values() for name in names]
        self._dtypes = {_from_json(name): {"float64"} for name in coarse}
        self._times = {_from_json(name): (low, high) for name, low, high in facts.get("times", ())}
        self._no_dates = set(map(_from_json, facts.get("no_dates", ())))

    def update(self, batch: _tables.Batch, names: Iterable[Name]) -> None:
        for name in names:
            column, is_new = batch.columns[name], name not in self._dtypes
            dtypes = self._dtypes.setdefault(name, set())
            if column.tensor is not None:
                dtypes.add(column.tensor.dtype.name)
                continue
            dtypes.add(column.array.values.dtype.name)
            if column.array.is_time:
                sizes = np.abs(np.asarray(column.read(_tables.conversions.as_numbers).values))
                if (sizes := sizes[sizes > 0]).size:
                    self._add_times(name, float(sizes.min()), float(sizes.max()))
            elif is_new and not _may_be_dates(column.array):
                self._no_dates.add(name)

    def merge(self, other: InputTypes) -> None:
        for name, dtypes in other._dtypes.items():
            self._dtypes.setdefault(name, set()).update(dtypes)
        for name, sizes in other._times.items():
            self._add_times(name, *sizes)
        self._no_dates |= other._no_dates

    def facts(self) -> dict[str, object]:
        no_dates = sorted(self._no_dates - set(self._times), key=repr)
        return {
            "times": [[_to_json(name), *sizes] for name, sizes in self._times.items()],
            "no_dates": list(map(_to_json, no_dates)),
        }

    def too_coarse(
        self, layout: Layout, ranges: np.ndarray, weights: np.ndarray
    ) -> dict[str, list[object]]:
        """Returns for each dtype the columns in which it is too coarse for a tenth of the weight.

        Args:
          ranges: The three arrays that `is_too_coarse` takes, of the shape [3, lists, groups].
          weights: Of the shape [lists, groups].
        """
        owners = [name for name, size in layout.sizes.items() for _ in range(size)]
        dtypes = [self._dtypes.get(name, set()) for name in owners]
        is_integer = np.array([all("int" in each for each in own) for own in dtypes])[:, None]
        found: dict[str, list[object]] = {}
        for dtype, (bits, *_) in _FLOATS.items():
            exact = {dtype, "float16", "bfloat16"} if dtype == "float32" else {dtype}
            fails = is_too_coarse(dtype, *ranges) & ~(is_integer & (ranges[2] <= 2 ** (bits + 1)))
            lists = np.flatnonzero((weights * fails).sum(1) > weights.sum(1) / 10)
            if names := dict.fromkeys(owners[i] for i in lists if not dtypes[i] <= exact):
                found[dtype] = list(map(_to_json, names))
        return found

    def _add_times(self, name: Name, smallest: float, largest: float) -> None:
        low, high = self._times.get(name, (smallest, largest))
        self._times[name] = min(low, smallest), max(high, largest)


def is_too_coarse(
    dtype: str, size: np.ndarray, spread: np.ndarray, largest: np.ndarray
) -> np.ndarray:
    """Whether `dtype` merges or overflows a column's values.

    `size` and `spread` are the magnitude and the range of their middle half, and `largest` is the
    largest magnitude of all.
    """
    bits, tiny, limit, steps = _FLOATS[dtype]
    step = np.ldexp(1.0, np.frexp(np.maximum(size, tiny))[1] - 1 - bits)
    return ((spread > 0) & (spread < steps * step)) | ((largest > limit) & np.isfinite(largest))


def mark_times(
    tensor: AnyTensor, column: _tables.Column, name: Name, facts: Json, layer_name: str
) -> AnyTensor:
    """Marks a tensor that was read from times, so that `check_times` need not guess its unit."""
    if column.tensor is None and column.chunks[0].is_time:
        holds_dates = column.chunks[0].values.dtype.kind == "M"
        if holds_dates and _to_json(name) in facts.get("no_dates", ()):
            raise TypeError(
                f"{column.label} holds dates, but {layer_name} learned it as text, or as numbers "
                "other than microseconds: give it in that form, or adapt the layer to dates"
            )
        tensor._is_of_times = True
    return tensor


def check_times(layout: Layout, columns: Mapping[Name, AnyTensor], layer_name: str) -> None:
    """Refuses text, or numbers in another unit than microseconds, where times were learned.

    Units are at least 1,000 times apart, so it compares magnitudes with the learned ones. A small
    number passes if it is whole days, as a date near 1970 is.
    """
    for name, smallest, largest in layout.facts.get("times", ()):
        for label, column in _columns_for(name, layout, columns):
            if hasattr(column, "_is_of_times"):
                continue
            values = numbers = _tables.stored_values(column)[0]
            message = (
                f"{layer_name} learned {label} as times, so it takes times or their microseconds "
                "(since 1970), and neither text nor another unit, but got"
            )
            if values.dtype == tf.string:
                is_missing = tf.equal(values, _keys.MISSING) | tf.equal(values, "")
                text = tf.where(is_missing, "0", values)
                is_number = tf.strings.regex_full_match(text, r"-?\d+")
                numbers = tf.strings.to_number(tf.where(is_number, text, "1e300"), tf.float64)
            sizes = tf.abs(tf.cast(numbers, tf.float64))
            is_small = (sizes < smallest / 100) & (sizes % _DAY > 0)
            refuse(is_small | ((sizes > largest * 300) & (sizes < np.inf)), values, message)


def check_precision(
    layout: Layout, columns: Mapping[Name, AnyTensor], layer_name: str, rounded_to: str | None
) -> None:
    """Refuses too coarse a dtype. Eager inputs may have been cast to `rounded_to` and back."""
    for dtype, names in layout.facts.get("too_coarse", {}).items():
        for label, column in (each for n in names for each in _columns_for(n, layout, columns)):
            values = _tables.stored_values(column)[0]
            is_rounded = narrowest_dtype(values) == dtype
            if dtype == rounded_to and tf.executing_eagerly() and not is_rounded:
                back = tf.cast(tf.cast(values, dtype), values.dtype).numpy()
                is_rounded = np.array_equal(back, values.numpy(), equal_nan=True)
            if is_rounded:
                raise TypeError(too_coarse_message(layer_name, label, dtype))


def too_coarse_message(layer_name: str, label: str, dtype: str) -> str:
    return (
        f"{label} reaches {layer_name} through {dtype}, which is too coarse for the values that it "
        "learned. Begin the model with a keras.Input of the data's dtype, or give a subclassed "
        "model autocast=False. fit and predict round arrays of float64, so give them a dataset"
    )


def earlier_forms(tensor: tf.Tensor) -> Iterator[tf.Tensor]:
    """Yields `tensor` and, in a graph, those that Keras has cast or reshaped into it."""
    yield tensor
    while tf.is_symbolic_tensor(tensor) and tensor.op.type in _KEEPS_VALUES:
        yield (tensor := tensor.op.inputs[0])


def narrowest_dtype(tensor: tf.Tensor) -> str:
    """Returns its dtype or, in a graph, the narrowest float that Keras has cast it from."""
    floats = [each.dtype for each in earlier_forms(tensor) if each.dtype.is_floating]
    return min(floats, key=lambda dtype: dtype.size, default=tensor.dtype).name


def rounding_of_first_call() -> str | None:
    """While a layer is being built, returns a dtype that Keras casts its next inputs through.

    A Sequential without an Input casts the data of its first call to its own dtype, builds itself,
    and casts the data again to the layer's. Nothing but Keras's name scopes shows that.
    """
    models = (x for x in tf_private.layers_in_their_first_call() if isinstance(x, keras.Sequential))
    return next((model.compute_dtype for model in reversed(list(models)) if model.autocast), None)


def as_rounded(keys: AnyTensor) -> AnyTensor:
    """Undoes a cast from a narrower float, so that keys which it may have merged are refused."""
    is_cast = tf.is_symbolic_tensor(keys) and keys.dtype.is_floating
    return tf.cast(keys, narrowest_dtype(keys)) if is_cast else keys


def refuse(is_bad: tf.Tensor, values: tf.Tensor, message: str) -> None:
    """Raises if any value is bad: at once, or when the graph runs."""
    bad = tf.boolean_mask(tf.reshape(values, [-1]), tf.reshape(is_bad, [-1]))
    if not tf.executing_eagerly():
        tf.debugging.Assert(tf.equal(tf.size(bad), 0), [message, bad])
    elif len(bad):
        raise ValueError(f"{message} {bad.numpy()[0]}")


def _columns_for(
    stored: object, layout: Layout, columns: Mapping[Name, AnyTensor]
) -> Iterator[tuple[str, AnyTensor]]:
    """Yields the label and the tensor of each input that the learned column `stored` applies to."""
    name = _from_json(stored)
    names: Sequence[Name] = [name] if name in columns else list(columns) if name is WHOLE else []
    yield from ((_tables.describe("inputs", each), columns[each]) for each in names)
    if not names and WHOLE in columns and name in layout.widths:
        matrix, first = columns[WHOLE], layout.first_lists[layout.sorted_places[name]]
        if len(layout.widths) > 1:
            matrix = matrix[..., first : first + layout.sizes[name]]
        yield f"the column {name!r} of inputs", matrix


def _may_be_dates(array: _tables.Array) -> bool:
    """Whether its first values are missing or 0, or could be microseconds since 1970."""
    if not isinstance(array.values, np.ndarray):
        return False
    sizes = np.abs(array.values.flat[:8].astype(np.float64))
    return not np.any((sizes > 0) & ((sizes < 1e10) | (sizes > 3e17)))


def _from_json(stored: object) -> Name:
    return WHOLE if stored is None else stored


def _to_json(name: Name) -> object:
    return None if name is WHOLE else plain_name(name)
