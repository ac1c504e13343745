"""A pass over a dataset that stays in C++, with no copy and no call from Python for a batch."""

from collections.abc import Hashable, Sequence

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._library import ops
from tf_custom_ops._tf_private import UnaryDataset
from tf_custom_ops.data import _columns
from tf_custom_ops.data._plan import Use


def can_feed(table: _tables.Table, uses: Sequence[Use]) -> bool:
    """Whether `table` is a dataset whose tensors the kernel can take as they are."""
    if table.dataset is None or table.is_weighted or not uses:
        return False
    if len({table.columns[use.input.name].is_scalar for use in uses}) > 1:
        return False  # Each element is one row, which needs an axis.
    for use in uses:
        spec = table.columns[use.input.name].spec
        if not _columns.is_plain(spec) or not spec.shape[1:].is_fully_defined():
            return False
        if use.input.is_key and spec.dtype.is_floating:
            return False
        _columns.check_use(use, spec)
    return True


def feed(table: _tables.Table, names: Sequence[Hashable], handle: tf.Tensor, verbose: bool) -> None:
    """Adds the named columns of a dataset to the aggregator `handle`."""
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
