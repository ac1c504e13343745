"""The two ways in which rows reach an aggregator."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import ops
from tf_custom_ops._base.tf_private import UnaryDataset
from tf_custom_ops._groups._plan import Use, is_plain
from tf_custom_ops._tables import Array, Text, conversions


def feed_arrays(handle: tf.Tensor, columns: Iterable[Array], first_row: int) -> None:
    """Lends the kernel the columns' own memory."""
    element: list[tf.Tensor] = []

    def place(array: np.ndarray | None) -> int:
        if array is None:
            return -1
        element.append(_tables.zero_copy_tensor(array))
        return len(element) - 1

    def describe(array: Array) -> dict[str, int | str]:
        values, start = array.values, len(element)
        layout, codes = "", None
        if not isinstance(values, Text):
            place(values)
        elif len(values.shape) > 1:  # Buffers have no shape.
            element.append(array.strings())
        else:
            layout, codes = values.layout, values.codes
            element.extend(values.kernel_inputs())
        return {
            "components": start,
            "text_layouts": layout,
            "buffer_counts": len(element) - start - 1 if layout == "views" else 0,
            "code_components": place(codes),
            "split_components": place(array.row_splits),
            "missing_components": place(array.missing),
        }

    described = list(map(describe, columns))
    attributes = {name: [column[name] for column in described] for name in described[0]}
    ops.tfco_aggregator_update(handle, first_row, element, **attributes)


def can_feed_dataset(table: _tables.Table, uses: Sequence[Use]) -> bool:
    """Whether `table` is a dataset whose tensors the kernel can take as they are."""
    if table.dataset is None or table.is_weighted or not uses:
        return False
    columns = [table.columns[use.input.name] for use in uses]
    if _tables.is_one_row(columns) and not all(column.is_scalar for column in columns):
        return False  # Its vectors need an axis of rows.
    for use, column in zip(uses, columns, strict=True):
        spec = column.declared_spec
        if spec is None or not is_plain(spec) or not spec.shape[1:].is_fully_defined():
            return False
        if use.input.conversion is conversions.as_keys and spec.dtype.is_floating:
            return False
        if len(spec.shape) > 1 and not use.input.takes_vectors:
            return False
    return True


def feed_dataset(
    handle: tf.Tensor, table: _tables.Table, names: Sequence[Hashable], verbose: bool
) -> None:
    """Stays in C++, with no copy and no call from Python for a batch."""
    feeding = _Feeding(table.dataset, handle, table.components(names))
    # Unless they were asked for, skip the default rewrites, which take as long as aggregating
    # millions of rows, and autotuning, which measures every string.
    asked, options = feeding.options(), tf.data.Options()
    rewrites = asked.experimental_optimization.apply_default_optimizations
    options.experimental_optimization.apply_default_optimizations = bool(rewrites)
    options.autotune.enabled = bool(asked.autotune.enabled)
    progress, done = table.progress(verbose), 0
    for done in map(int, feeding.with_options(options)):
        if verbose:
            progress.update(done, finalize=False)
    if verbose and done:
        progress.update(done, finalize=True)


class _Feeding(UnaryDataset):
    """Yields the number of elements so far, often enough for Ctrl-C to be heard."""

    element_spec = tf.TensorSpec([], tf.int64)

    def __init__(self, dataset: tf.data.Dataset, handle: tf.Tensor, components: list[int]) -> None:
        variant = ops.tfco_aggregator_feed_dataset(
            dataset._variant_tensor, handle, components=components, **self._flat_structure
        )
        super().__init__(dataset, variant)
