"""Some rows of a table, as tensors."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_custom_ops._tables._keys import Keys
from tf_custom_ops._tables._names import Name, describe
from tf_custom_ops._tables._numbers import as_numbers


@dataclasses.dataclass
class Batch:
    """`numbers` are dense, ragged or sparse. `first_row` counts from the start of the data."""

    label: str
    numbers: dict[Name, Any]
    keys: dict[Name, Keys]
    weights: Any = None
    weights_label: str = "weights"
    first_row: int = 0
    is_from_dataset: bool = False  # Then it may be many elements, joined end to end.

    def weighted_values(self, name: Name) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns a column's stored values as our kernels take them, and float64 weights.

        The weights are valid and cover leading axes of the values. That of a gap is ignored.
        """
        label = describe(self.label, name)
        values, rows = stored_values(self.numbers[name])
        values = as_numbers(values, label)
        if self.weights is None:
            return values, None
        weights, weight_rows = stored_values(self.weights)
        weights = tf.cast(weights, tf.float64)
        if not tf.executing_eagerly():  # The kernel checks them.
            by_row = rows is not None and weight_rows is None and weights.shape.rank != 0
            return values, tf.gather(weights, rows) if by_row else weights
        if weight_rows is None and weights.shape.num_elements() != 1:
            self._check_shape(self.numbers[name], label)
            if rows is not None:
                weights, weight_rows = tf.gather(weights, rows), rows
        return values, self._valid(weights, values, weight_rows)

    def _check_shape(self, column: Any, label: str) -> None:
        shape = self.weights.shape.as_list()
        while shape[-1:] == [1] and len(shape) > 1:
            shape.pop()
        if shape != column.shape.as_list()[: len(shape)]:
            raise invalid_argument(
                f"{self.weights_label} of shape {self.weights.shape} do not fit {label} of shape "
                f"{column.shape}: give one weight, one for each row or one for each value"
            )

    def _valid(self, weights: tf.Tensor, values: tf.Tensor, rows: tf.Tensor | None) -> tf.Tensor:
        numbers = np.asarray(memoryview(weights)) if weights.shape.num_elements() else np.zeros(0)
        if numbers.min(initial=0) >= 0 and numbers.max(initial=0) < np.inf:
            return weights
        is_bad = ~((numbers >= 0) & (numbers < np.inf))
        is_gap = np.isnan(values.numpy()).reshape(numbers.size, -1).all(axis=1)
        at_fault = np.argwhere(np.atleast_1d(is_bad & ~is_gap.reshape(numbers.shape)))
        if not len(at_fault):
            return tf.where(is_bad, np.float64(0), weights)
        row, *inner = index = tuple(at_fault[0])
        place = [self.first_row + (row if rows is None else int(rows[row])), *inner]
        raise invalid_argument(
            f"weights must be finite and not negative, but {self.weights_label}"
            f"[{', '.join(map(str, place))}] is {np.atleast_1d(numbers)[index]:g}"
        )


def stored_values(column: Any) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Returns a column's values and, if it is ragged or sparse, the row of each."""
    if isinstance(column, tf.SparseTensor):
        return column.values, column.indices[:, 0]
    if not isinstance(column, tf.RaggedTensor):
        return column, None
    values, inner_rows = stored_values(column.values)
    rows = tf.cast(column.value_rowids(), tf.int64)
    return values, rows if inner_rows is None else tf.gather(rows, inner_rows)


def dense_shape(column: Any) -> tuple[int | None, ...]:
    """Returns the shape of a column or a spec. Any but a dense one of known rank is a vector."""
    is_dense = isinstance(column, tf.Tensor | tf.TensorSpec) and column.shape.rank is not None
    return tuple(column.shape) if is_dense else (None,)


def with_stored_values(column: Any, values: tf.Tensor) -> Any:
    """Returns `values` in the structure of `column`."""
    if isinstance(column, tf.SparseTensor):
        return column.with_values(values)
    return column.with_flat_values(values) if isinstance(column, tf.RaggedTensor) else values


@contextlib.contextmanager
def naming(label: str) -> Iterator[None]:
    """Puts a column's label before the message of an op that refuses it."""
    try:
        yield
    except (tf.errors.InvalidArgumentError, tf.errors.FailedPreconditionError) as error:
        raise type(error)(error.node_def, error.op, f"{label}: {error.message}") from None


def invalid_argument(message: str) -> tf.errors.InvalidArgumentError:
    """The error that a kernel gives for bad weights."""
    return tf.errors.InvalidArgumentError(None, None, message)
