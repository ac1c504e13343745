// Pieces of shape functions.

#ifndef TFCO_CC_OPS_SHAPES_H_
#define TFCO_CC_OPS_SHAPES_H_

#include "absl/status/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tfco {

using ::tensorflow::shape_inference::DimensionHandle;
using ::tensorflow::shape_inference::InferenceContext;
using ::tensorflow::shape_inference::ShapeHandle;
using ::tensorflow::shape_inference::UnchangedShape;

// Demands `rank` of the inputs in [begin, end).
inline absl::Status InputsHaveRank(InferenceContext* c, int begin, int end,
                                   int rank) {
  ShapeHandle unused;
  for (int i = begin; i < end; ++i) {
    TF_RETURN_IF_ERROR(c->WithRank(c->input(i), rank, &unused));
  }
  return absl::OkStatus();
}

inline absl::Status AllInputsAndOutputsAreScalars(InferenceContext* c) {
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Scalar());
  return InputsHaveRank(c, 0, c->num_inputs(), 0);
}

inline absl::Status AllOutputsAreVectors(InferenceContext* c) {
  for (int i = 0; i < c->num_outputs(); ++i) {
    c->set_output(i, c->Vector(c->UnknownDim()));
  }
  return absl::OkStatus();
}

}  // namespace tfco

#endif  // TFCO_CC_OPS_SHAPES_H_
