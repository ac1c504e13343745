"""Bins of equal weight."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base import Data, Names
from tf_custom_ops._features import _encodings
from tf_custom_ops._features._layout import Layout, check_names, plain_name
from tf_custom_ops._features._lookup import Lookup, RowLookup
from tf_custom_ops._features._measures import SummaryOf
from tf_custom_ops._features._recipe import Recipe
from tf_custom_ops._quantiles import Lists, Summaries, narrow_boundaries, search_kernel
from tf_custom_ops._tables import AnyTensor, Shape


@dataclass
class Bins(Recipe[Summaries]):
    """Values get the bins 0 to `num_bins - 1`, and a gap the bin `num_bins`."""

    num_bins: int
    epsilon: float
    output_mode: str

    # Neither dtype holds all values of the other, so each kind of input has its own table.
    BLANKS: ClassVar = {
        "float_boundaries": np.float64(np.inf),
        "integer_boundaries": np.int64(tf.int64.max),
    }
    NOTES: ClassVar = ("shares_below",)

    def __post_init__(self) -> None:
        self.max_length = self.num_bins - 1

    def measure(self, column: str) -> SummaryOf:
        return SummaryOf(column, min(self.epsilon, 1 / self.num_bins))

    def learn(self, measured: Summaries) -> dict[str, Lists]:
        floats, integers = measured.bins(self.num_bins)
        shares = measured.shares_below(floats if measured.values.dtype.kind == "f" else integers)
        return {
            "float_boundaries": floats,
            "integer_boundaries": integers,
            "shares_below": Lists(shares, floats.splits),
        }

    def tables_of(self, matrices: list[np.ndarray]) -> Arrays:
        """Rounds given boundaries up, so that a value reaches the result where it reaches them."""
        exact = np.full([sum(map(len, matrices)), self.max_length], np.nan, np.longdouble)
        starts = _tables.splits_of(np.array(list(map(len, matrices))))
        for start, rows in zip(starts, matrices, strict=False):
            exact[start : start + len(rows), : rows.shape[1]] = rows
        floats = exact.astype(np.float64)
        integers = np.clip(np.ceil(np.nan_to_num(exact, nan=np.inf)), tf.int64.min, tf.int64.max)
        return {
            "float_boundaries": np.where(floats < exact, np.nextafter(floats, np.inf), floats),
            "integer_boundaries": integers.astype(np.int64),
        }

    def map(self, values: tf.Tensor, lookup: Lookup) -> tf.Tensor:
        if isinstance(lookup, RowLookup) and tf.executing_eagerly():
            return self._search_by_kernel(values, lookup)
        if not values.dtype.is_floating:
            return tf.cast(
                lookup.count_passed(values, lookup.table("integer_boundaries")), tf.int32
            )
        table = lookup.table("float_boundaries")
        if lookup.float_dtype(values) == tf.float32:
            table = narrow_boundaries(table)
        bins = tf.cast(lookup.count_passed(tf.cast(values, table.dtype), table), tf.int32)
        return tf.where(tf.math.is_nan(values), self.num_bins, bins)

    def _search_by_kernel(self, values: tf.Tensor, lookup: RowLookup) -> tf.Tensor:
        """Eagerly nothing is being exported, so our own op may do."""
        if len(lookup.rows.shape) > 1:  # The kernel's columns are on the last axis alone.
            flat = tf.reshape(values, [-1, np.size(lookup.rows)])
        else:
            flat = values
        if values.dtype.is_floating:
            boundaries, gap = lookup.matrix("float_boundaries"), self.num_bins
        else:
            boundaries, gap = lookup.matrix("integer_boundaries"), None
        dtype = tf.int64 if self.output_mode == "int" else tf.int32  # As `encode` needs them.
        bins = search_kernel(flat, boundaries, "right", gap, dtype)
        bins = bins if flat is values else tf.reshape(bins, values.shape)
        # The largest integer passes the filler too.
        return (
            bins if values.dtype.is_floating else tf.minimum(bins, tf.cast(lookup.lengths, dtype))
        )

    def describe(self, tables: Mapping[str, Lists]) -> tuple[np.ndarray, Arrays]:
        boundaries, splits = cuts = tables["float_boundaries"]
        shares = tables["shares_below"].values if "shares_below" in tables else boundaries * np.nan
        lists = np.repeat(np.arange(len(cuts.lengths)), cuts.lengths + 1)
        return lists, {
            "bin": _tables.runs(np.zeros_like(cuts.lengths), cuts.lengths + 1),
            "lower": np.insert(boundaries, splits[:-1], -np.inf),
            "upper": np.insert(boundaries, splits[1:], np.inf),
            "share": np.insert(shares, splits[1:], 1) - np.insert(shares, splits[:-1], 0),
        }

    def encode(self, mapped: AnyTensor, shape: Shape, dtype: str, in_table: bool) -> AnyTensor:
        keeps_last = _encodings.keeps_last_axis(shape, self.output_mode, in_table)
        return _encodings.encode(mapped, self.output_mode, self.num_bins + 1, dtype, keeps_last)

    def encoded_shape(self, shape: Shape, in_table: bool) -> Shape:
        if self.output_mode == "int":
            return shape
        keeps_last = _encodings.keeps_last_axis(shape, self.output_mode, in_table)
        return (*(shape if keeps_last else shape[:-1]), self.num_bins + 1)

    @property
    def keeps_structure(self) -> bool:
        return self.output_mode in ("int", "one_hot")


def read_boundaries(boundaries: Data, columns: Names | None) -> tuple[Layout, list[np.ndarray]]:
    """Returns a matrix for each column, with a row for each of its lists."""
    given = _tables.read_columns(boundaries, "bin_boundaries")
    if columns is not None and _tables.is_table(boundaries):
        names = check_names(columns, "columns")
        _tables.require(given, names, "columns")
        given = {name: given[name] for name in names}
    widths, matrices = {}, []
    for name, column in given.items():
        array = _tables.as_numbers(column.numbers(), column.label).numpy()
        if array.ndim > 2 or (array.ndim == 2 and not len(array)):
            raise ValueError(
                f"{column.label} must be a vector or a matrix, got shape {array.shape}"
            )
        rows = np.atleast_2d(array)
        if np.isnan(rows).any() or (rows[:, 1:] < rows[:, :-1]).any():
            raise ValueError(f"{column.label} must ascend and hold no NaN, got {array}")
        widths[plain_name(name)] = len(rows) if len(rows) > 1 else None
        matrices.append(rows)
    if not matrices:
        raise ValueError("bin_boundaries must have a column, got none")
    return Layout(widths, {"is_given": True}), matrices
