"""Some rows of a table."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tf_custom_ops._tables import conversions
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._dense import as_numbers
from tf_custom_ops._tables._errors import invalid_argument
from tf_custom_ops._tables._memory import view_of
from tf_custom_ops._tables._names import Name
from tf_custom_ops._tables._tensors import AnyTensor, stored_values


@dataclasses.dataclass(frozen=True)
class Batch:
    """`first_row` counts from the start of the data."""

    columns: dict[Name, Column]
    weights: Column | None = None
    first_row: int = 0
    is_from_dataset: bool = False  # Then it may be many elements, joined end to end.

    @property
    def num_rows(self) -> int:
        lengths = (column.num_rows for column in self.columns.values())
        return max((length for length in lengths if length is not None), default=1)

    def require_equal_lengths(self, names: Iterable[Name]) -> None:
        lengths = {self.columns[name].label: self.columns[name].num_rows for name in names}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"columns must have equal lengths, got {lengths}")

    def row_weights(self) -> np.ndarray:
        """Returns a weight for each row, unchecked. Eager only."""
        if self.weights is None:
            return np.ones(self.num_rows)
        array = self.weights.read(conversions.as_numbers)
        weights = np.asarray(array.values)
        if array.row_splits is not None or weights.size not in (1, self.num_rows):
            raise ValueError(f"{self.weights.label} must be one for each row, got {weights.shape}")
        return np.broadcast_to(weights.ravel(), [self.num_rows])

    def weighted_values(self, name: Name) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns a column's stored values as our kernels take them, and float64 weights.

        The weights are valid and cover leading axes of the values. That of a gap is ignored.
        """
        column, label = self.columns[name].numbers(), self.columns[name].label
        values, rows = stored_values(column)
        values = as_numbers(values, label)
        if self.weights is None:
            return values, None
        weights, weight_rows = stored_values(self.weights.numbers())
        weights = tf.cast(weights, tf.float64)
        if not tf.executing_eagerly():  # The kernel checks them.
            by_row = rows is not None and weight_rows is None and weights.shape.rank != 0
            return values, tf.gather(weights, rows) if by_row else weights
        if weight_rows is None and weights.shape.num_elements() != 1:
            _check_fit(weights.shape, self.weights.label, column, label)
            if rows is not None:
                weights, weight_rows = tf.gather(weights, rows), rows
        return values, self._valid(weights, self.weights.label, values, weight_rows)

    def _valid(
        self, weights: tf.Tensor, label: str, values: tf.Tensor, rows: tf.Tensor | None
    ) -> tf.Tensor:
        numbers = view_of(weights)
        if numbers.min(initial=0) >= 0 and numbers.max(initial=0) < np.inf:
            return weights
        is_bad = ~((numbers >= 0) & (numbers < np.inf))
        is_null = np.isnan(values.numpy()).reshape(numbers.size, -1).all(axis=1)
        at_fault = np.argwhere(np.atleast_1d(is_bad & ~is_null.reshape(numbers.shape)))
        if not len(at_fault):
            return tf.where(is_bad, np.float64(0), weights)
        row, *inner = index = tuple(at_fault[0])
        place = [self.first_row + (row if rows is None else int(rows[row])), *inner]
        raise invalid_argument(
            f"weights must be finite and not negative, but {label}"
            f"[{', '.join(map(str, place))}] is {np.atleast_1d(numbers)[index]:g}"
        )


def _check_fit(shape: tf.TensorShape, label: str, column: AnyTensor, column_label: str) -> None:
    leading = shape.as_list()
    while leading[-1:] == [1] and len(leading) > 1:
        leading.pop()
    if leading != column.shape.as_list()[: len(leading)]:
        raise invalid_argument(
            f"{label} of shape {shape} do not fit {column_label} of shape {column.shape}: "
            "give one weight, one for each row or one for each value"
        )
