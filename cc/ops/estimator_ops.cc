// What tfco.estimator needs beside the BoostedTrees ops.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

absl::Status SameShape(InferenceContext* c) {
  c->set_output(0, c->input(0));
  return absl::OkStatus();
}

REGISTER_OP("Tfco>ExpLikeStock")
    .Input("x: float")
    .Output("y: float")
    .SetShapeFn(SameShape);

REGISTER_OP("Tfco>ReciprocalLikeStock")
    .Input("x: float")
    .Output("y: float")
    .SetShapeFn(SameShape);

}  // namespace
}  // namespace tfco
