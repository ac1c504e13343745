// The quantile ops of TensorFlow 2.8.4, with their stock signatures.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

void OutputsAreSummaries(InferenceContext* c) {
  for (int i = 0; i < c->num_outputs(); ++i) {
    c->set_output(i, c->Matrix(c->UnknownDim(), 4));
  }
}

// A scalar handle, then a list of tensors of rank `kRank`.
template <int kRank>
absl::Status HandleThenList(InferenceContext* c) {
  TF_RETURN_IF_ERROR(InputsHaveRank(c, 0, 1, 0));
  return InputsHaveRank(c, 1, c->num_inputs(), kRank);
}

REGISTER_OP("Tfco>BoostedTreesQuantileStreamResourceHandleOp")
    .Output("resource: resource")
    .Attr("container: string = ''")
    .Attr("shared_name: string = ''")
    .SetIsStateful()
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>IsBoostedTreesQuantileStreamResourceInitialized")
    .Input("quantile_stream_resource_handle: resource")
    .Output("is_initialized: bool")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>BoostedTreesCreateQuantileStreamResource")
    .Input("quantile_stream_resource_handle: resource")
    .Input("epsilon: float")
    .Input("num_streams: int64")
    .Attr("max_elements: int = 1099511627776")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>BoostedTreesMakeQuantileSummaries")
    .Input("float_values: num_features * float")
    .Input("example_weights: float")
    .Input("epsilon: float")
    .Output("summaries: num_features * float")
    .Attr("num_features: int >= 0")
    .SetShapeFn([](InferenceContext* c) {
      const int epsilon = c->num_inputs() - 1;
      OutputsAreSummaries(c);
      TF_RETURN_IF_ERROR(InputsHaveRank(c, 0, epsilon, 1));
      return InputsHaveRank(c, epsilon, epsilon + 1, 0);
    });

REGISTER_OP("Tfco>BoostedTreesQuantileStreamResourceAddSummaries")
    .Input("quantile_stream_resource_handle: resource")
    .Input("summaries: num_features * float")
    .Attr("num_features: int >= 0")
    .SetShapeFn(HandleThenList<2>);

REGISTER_OP("Tfco>BoostedTreesFlushQuantileSummaries")
    .Input("quantile_stream_resource_handle: resource")
    .Output("summaries: num_features * float")
    .Attr("num_features: int >= 0")
    .SetShapeFn([](InferenceContext* c) {
      OutputsAreSummaries(c);
      return InputsHaveRank(c, 0, 1, 0);
    });

REGISTER_OP("Tfco>BoostedTreesQuantileStreamResourceFlush")
    .Input("quantile_stream_resource_handle: resource")
    .Input("num_buckets: int64")
    .Attr("generate_quantiles: bool = false")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>BoostedTreesQuantileStreamResourceGetBucketBoundaries")
    .Input("quantile_stream_resource_handle: resource")
    .Output("bucket_boundaries: num_features * float")
    .Attr("num_features: int >= 0")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(AllOutputsAreVectors(c));
      return InputsHaveRank(c, 0, 1, 0);
    });

// The stock shape function demands a scalar for the first list, which no kernel
// accepts.
REGISTER_OP("Tfco>BoostedTreesQuantileStreamResourceDeserialize")
    .Input("quantile_stream_resource_handle: resource")
    .Input("bucket_boundaries: num_streams * float")
    .Attr("num_streams: int >= 1")
    .SetShapeFn(HandleThenList<1>);

REGISTER_OP("Tfco>BoostedTreesBucketize")
    .Input("float_values: num_features * float")
    .Input("bucket_boundaries: num_features * float")
    .Output("buckets: num_features * int32")
    .Attr("num_features: int >= 0")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle batch = c->Vector(c->UnknownDim());
      for (int i = 0; i < c->num_outputs(); ++i) {
        TF_RETURN_IF_ERROR(c->Merge(batch, c->input(i), &batch));
      }
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, batch);
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tfco
