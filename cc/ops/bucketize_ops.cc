// The op behind tfco.bucketize.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

// `boundaries` is a vector, or a matrix with a row for each index of the last
// axis of `values`, or one row for all. NaN at the end of such a row stands for
// no boundary. `nan_bucket` is empty, for the last bucket, or one number.
REGISTER_OP("Tfco>SearchBuckets")
    .Input("values: T")
    .Input("boundaries: Tboundaries")
    .Output("buckets: out_type")
    .Attr("T: {float, double, int64}")
    .Attr("Tboundaries: {double, int64}")
    .Attr("side: {'left', 'right'}")
    .Attr("nan_bucket: list(int) = []")
    .Attr("out_type: {int32, int64} = DT_INT32")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(0));
      ShapeHandle unused;
      TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(1), 1, &unused));
      return c->WithRankAtMost(c->input(1), 2, &unused);
    });

}  // namespace
}  // namespace tfco
