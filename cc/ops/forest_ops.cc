// Ops on a forest in the format of cc/core/forests/model.h.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

// `inputs` are vectors and matrices, which side by side have a column for each
// feature. The result has a column for each output, in the type of the forest's
// scores, or with "leaf" an int32 column for each tree.
//
// A forest is parsed when its tensor is first seen, so pass the same tensor.
REGISTER_OP("Tfco>ForestPredict")
    .Input("forest: string")
    .Input("inputs: input_types")
    .Output("predictions: dtype")
    .Attr("input_types: list({float, double}) >= 1")
    .Attr("dtype: {float, double, int32}")
    .Attr("output: {'value', 'raw', 'leaf'}")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(InputsHaveRank(c, 0, 1, 0));
      DimensionHandle rows = c->UnknownDim();
      for (int i = 1; i < c->num_inputs(); ++i) {
        ShapeHandle shape;
        TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(i), 1, &shape));
        TF_RETURN_IF_ERROR(c->WithRankAtMost(shape, 2, &shape));
        TF_RETURN_IF_ERROR(c->Merge(rows, c->Dim(shape, 0), &rows));
      }
      c->set_output(0, c->Matrix(rows, c->UnknownDim()));
      return absl::OkStatus();
    });

// Fails unless `forest` is one.
REGISTER_OP("Tfco>ForestCheck")
    .Input("forest: string")
    .SetIsStateful()
    .SetShapeFn(AllInputsAndOutputsAreScalars);

}  // namespace
}  // namespace tfco
