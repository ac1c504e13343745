"""`tfco.bucketize`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Data, check_integer, ops, tf_private
from tf_custom_ops._quantiles._search import Side, count_passed
from tf_custom_ops._tables import AnyTensor


@tf.autograph.experimental.do_not_convert
def bucketize(
    values: Data, boundaries: Data, *, side: Side = "right", nan_bin: int | None = None
) -> Any:
    """Returns each value's bin, as `np.searchsorted(boundaries, values, side)` does.

    A missing value gets a bin of its own. A function that calls this exports with TensorFlow's own
    ops alone, so it serves without this package.

    >>> tfco.bucketize([0, 1, 5, None], [1, 2]).numpy().tolist()
    [0, 1, 2, 3]

    Args:
      values: Numbers of any shape, ragged or sparse too, or a table. One that is not in memory, or
        an iterable of batches, is binned batch by batch.
      boundaries: An ascending vector without NaN; duplicates are fine. Or one for each column, as
        `tfco.quantiles` gives them: a matrix for the last axis of `values`, or a dict for a table.
      side: Which bin gets a value that equals a boundary: the one on its right or on its left.
      nan_bin: The bin of a missing value. By default `len(boundaries) + 1`, which no number gets.

    Returns:
      int32 bins of the shape of `values`. They are in a dict if `values` or `boundaries` is one.
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', got {side!r}")
    if nan_bin is not None:
        nan_bin = check_integer(nan_bin, "nan_bin", tf.int32.min, tf.int32.max)
    _tables.refuse_paths(values, "values")
    if _tables.is_read_in_batches(values):
        return _bin_batches(values, boundaries, side, nan_bin)

    if _tables.is_table(boundaries):
        lists = _tables.read_columns(boundaries, "boundaries")
        columns = _tables.read_columns(values, "values")
        _tables.require(columns, lists, "boundaries")
    elif _tables.is_table(values) and _tables.as_frame(values, "values") is None:
        columns = _tables.read_columns(values, "values")
        common = _tables.Column(boundaries, "boundaries", ragged=False)
        lists = dict.fromkeys(_tables.pick_numbers(columns, None), common)
        if tf.executing_eagerly():
            _tables.SkippedColumns(columns, lists).check(columns)
    else:
        return _bin_column(values, boundaries, side, nan_bin)
    bins = {}
    for name, column in lists.items():
        with _tables.prefix_errors(columns[name].label):
            bins[name] = _bin_column(
                columns[name].numbers(), column.numbers(), side, nan_bin, columns[name].label
            )
    return _tables.nest(bins)


bucketize.__module__ = "tf_custom_ops"


def _bin_batches(
    batches: Data, boundaries: Data, side: Side, nan_bin: int | None
) -> Iterable[object]:
    @tf.autograph.experimental.do_not_convert
    def bin_batch(features: Data, *labels_and_weights: object) -> object:
        bins = bucketize(features, boundaries, side=side, nan_bin=nan_bin)
        return (bins, *labels_and_weights) if labels_and_weights else bins

    if isinstance(batches, tf.data.Dataset):
        return batches.map(bin_batch)
    if (stream := _tables.open_stream(batches)) is not None:
        in_use = boundaries if _tables.is_table(boundaries) else stream.empty()
        return map(bin_batch, stream.batches(list(_tables.read_columns(in_use, "values"))))
    binned = (
        bin_batch(*each) if isinstance(each, tuple) else bin_batch(each)
        for each in _tables.iterate(batches)
    )
    return list(binned) if isinstance(batches, list) else binned


def _bin_column(
    column: AnyTensor,
    boundaries: AnyTensor,
    side: Side,
    nan_bin: int | None,
    label: str | None = None,
) -> AnyTensor:
    """Bins a tensor. A table's column has a `label`; its boundaries may be scalar or end in NaN."""
    values = _tables.as_numbers(_tables.stored_values(column)[0], label or "values")
    if isinstance(boundaries, tf.RaggedTensor):
        parts = enumerate(tf.unstack(values, boundaries.shape[0], axis=-1))
        bins = [_bin_column(part, boundaries[i], side, nan_bin) for i, part in parts]
        return _tables.with_stored_values(column, tf.stack(bins, axis=-1))
    boundaries = _tables.as_numbers(boundaries, "boundaries")
    if values.dtype.is_floating or boundaries.dtype.is_floating:
        boundaries = tf.cast(boundaries, tf.float64)
        values = values if values.dtype.is_floating else tf.cast(values, tf.float64)
    if label is not None and boundaries.shape.rank in (0, 1):
        boundaries = tf.reshape(boundaries, [1, -1])
    elif boundaries.shape.rank == 2 and not values.shape[-1:].is_compatible_with(
        boundaries.shape[:1]
    ):
        raise ValueError(
            f"boundaries has {boundaries.shape[0]} rows, one for each column, "
            f"but {label or 'values'} has shape {values.shape}"
        )
    width = boundaries.shape[-1:].num_elements()
    if nan_bin is None and width is not None:
        nan_bin = width + 1
    # Any other graph may be exported or compiled, even long after it was traced.
    may_use_kernel = tf.executing_eagerly() or tf_private.is_in_input_pipeline()
    if may_use_kernel and nan_bin is not None:
        return _tables.with_stored_values(column, search_kernel(values, boundaries, side, nan_bin))
    return _tables.with_stored_values(column, _search_in_graph(values, boundaries, side, nan_bin))


def search_kernel(
    values: tf.Tensor,
    boundaries: tf.Tensor,
    side: Side,
    nan_bin: int | None,
    dtype: tf.DType = tf.int32,
) -> tf.Tensor:
    """Bins with our own op. Without `nan_bin`, NaN goes in the last bin, as in NumPy."""
    nan_bucket = [] if nan_bin is None else [nan_bin]
    return ops.tfco_search_buckets(
        values, boundaries, side=side, nan_bucket=nan_bucket, out_type=dtype
    )


def _search_in_graph(
    values: tf.Tensor, boundaries: tf.Tensor, side: Side, nan_bin: int | None
) -> tf.Tensor:
    """Bins with TensorFlow's own ops. XLA cannot raise, so there bad boundaries give bin -1."""
    if boundaries.shape.rank not in (None, 1, 2):
        raise ValueError(f"boundaries must be a vector or a matrix, got shape {boundaries.shape}")
    if (known := tf.get_static_value(boundaries)) is not None:
        with tf_private.eager_mode():  # The kernel checks constant boundaries now.
            search_kernel(np.zeros([0, *known.shape[:-1]], known.dtype), known, side, None)
    is_number = tf.equal(boundaries, boundaries)
    width = tf.shape(boundaries)[-1]
    table = tf.concat([tf.reshape(boundaries, [-1]), tf.zeros([1], boundaries.dtype)], 0)
    lengths = tf.reduce_sum(tf.cast(is_number, tf.int32), axis=-1)
    if lengths.shape == [1]:
        lengths = lengths[0]
    starts = tf.reshape(tf.range(tf.size(lengths)) * width, tf.shape(lengths))
    wide = tf.cast(values, boundaries.dtype)
    max_length = 2**30 if boundaries.shape[-1] is None else boundaries.shape[-1]
    bins = count_passed(wide, table, starts, lengths, max_length, side)
    bins = tf.where(tf.equal(wide, wide), bins, width + 1 if nan_bin is None else nan_bin)

    # Only the rows of a matrix may end in NaN.
    is_valid = (
        tf.reduce_all((boundaries[..., :-1] <= boundaries[..., 1:]) | ~is_number[..., 1:])
        & (tf.reduce_all(is_number) | tf.equal(tf.rank(boundaries), 2))
        & tf.equal(tf.size(bins, tf.int64), tf.size(values, tf.int64))
    )
    if not tf_private.is_compiled_by_xla():
        demand = "boundaries must ascend, hold no NaN and fit the columns of the values, got"
        check = tf.raw_ops.Assert(condition=is_valid, data=[demand, boundaries], summarize=20)
        with tf.control_dependencies([check]):
            is_valid = tf.identity(is_valid)
    return tf.where(is_valid, bins, -1)
