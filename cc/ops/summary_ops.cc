// What the layers learn from quantile summaries, be they of columns or groups.
//
// Summaries lie end to end: summary i is the rows from row_splits[i] up to
// row_splits[i + 1] of `values` and of `ranks`, whose three columns are the
// weight, min_rank and max_rank of cc/core/quantiles/summary.h. The results lie
// end to end in the same way.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

#define TFCO_REGISTER_SUMMARY_OP(name)   \
  REGISTER_OP(name)                      \
      .Input("values: T")                \
      .Input("ranks: double")            \
      .Input("row_splits: int64")        \
      .Attr("T: {float, double, int64}") \
      .SetShapeFn(AllOutputsAreVectors)

// The boundaries of cc/core/quantiles/bins.h, fewer than `num_bins` for each.
TFCO_REGISTER_SUMMARY_OP("Tfco>SummaryBins")
    .Input("num_bins: int64")
    .Output("for_floats: double")
    .Output("for_integers: int64")
    .Output("result_splits: int64");

// Evenly spaced quantiles as cc/core/quantiles/interpolation.h has them.
TFCO_REGISTER_SUMMARY_OP("Tfco>SummaryInterpolate")
    .Input("fewest: int64")
    .Input("most: int64")
    .Output("quantiles: double")
    .Output("result_splits: int64");

}  // namespace
}  // namespace tfco
