"""Quantiles and bins: the sketch, its summaries, and the search for buckets."""

# ruff: noqa: F401

from tf_custom_ops._quantiles._bucketize import bucketize, search_kernel
from tf_custom_ops._quantiles._quantiles import SketchedColumn, quantiles
from tf_custom_ops._quantiles._search import (
    count_passed,
    count_passed_in_rows,
    narrow_boundaries,
    take,
)
from tf_custom_ops._quantiles._sketch import (
    MAX_BINS,
    QuantileSketch,
    check_dtype,
    check_fractions,
    compact_unless_exact,
)
from tf_custom_ops._quantiles._summaries import Lists, Summaries
