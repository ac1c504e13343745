// The ops of TensorFlow 2.8.4 that store an ensemble or predict with it, with
// their stock signatures, and the op through which Python reads an ensemble.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

// Of a scalar handle, followed by inputs of shape [n] or [n, d].
absl::Status BatchSize(InferenceContext* c, DimensionHandle* rows) {
  TF_RETURN_IF_ERROR(InputsHaveRank(c, 0, 1, 0));
  *rows = c->UnknownDim();
  for (int i = 1; i < c->num_inputs(); ++i) {
    ShapeHandle feature;
    TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(i), 1, &feature));
    TF_RETURN_IF_ERROR(c->WithRankAtMost(feature, 2, &feature));
    TF_RETURN_IF_ERROR(c->Merge(*rows, c->Dim(feature, 0), rows));
  }
  return absl::OkStatus();
}

// The outputs are logits, then any number of vectors with an id for each row.
absl::Status LogitsAndIds(InferenceContext* c) {
  DimensionHandle rows;
  TF_RETURN_IF_ERROR(BatchSize(c, &rows));
  int64_t dimension;
  TF_RETURN_IF_ERROR(c->GetAttr("logits_dimension", &dimension));
  // The kernel refuses a negative one.
  c->set_output(0, c->Matrix(rows, dimension < 0 ? c->UnknownDim()
                                                 : c->MakeDim(dimension)));
  for (int i = 1; i < c->num_outputs(); ++i) c->set_output(i, c->Vector(rows));
  return absl::OkStatus();
}

REGISTER_OP("Tfco>BoostedTreesEnsembleResourceHandleOp")
    .Output("resource: resource")
    .Attr("container: string = ''")
    .Attr("shared_name: string = ''")
    .SetIsStateful()
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>IsBoostedTreesEnsembleInitialized")
    .Input("tree_ensemble_handle: resource")
    .Output("is_initialized: bool")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>BoostedTreesCreateEnsemble")
    .Input("tree_ensemble_handle: resource")
    .Input("stamp_token: int64")
    .Input("tree_ensemble_serialized: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>BoostedTreesDeserializeEnsemble")
    .Input("tree_ensemble_handle: resource")
    .Input("stamp_token: int64")
    .Input("tree_ensemble_serialized: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>BoostedTreesSerializeEnsemble")
    .Input("tree_ensemble_handle: resource")
    .Output("stamp_token: int64")
    .Output("tree_ensemble_serialized: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>BoostedTreesGetEnsembleStates")
    .Input("tree_ensemble_handle: resource")
    .Output("stamp_token: int64")
    .Output("num_trees: int32")
    .Output("num_finalized_trees: int32")
    .Output("num_attempted_layers: int32")
    .Output("last_layer_nodes_range: int32")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(AllInputsAndOutputsAreScalars(c));
      c->set_output(4, c->Vector(2));
      return absl::OkStatus();
    });

REGISTER_OP("Tfco>BoostedTreesPredict")
    .Input("tree_ensemble_handle: resource")
    .Input("bucketized_features: num_bucketized_features * int32")
    .Output("logits: float")
    .Attr("num_bucketized_features: int >= 1")
    .Attr("logits_dimension: int")
    .SetShapeFn(LogitsAndIds);

REGISTER_OP("Tfco>BoostedTreesTrainingPredict")
    .Input("tree_ensemble_handle: resource")
    .Input("cached_tree_ids: int32")
    .Input("cached_node_ids: int32")
    .Input("bucketized_features: num_bucketized_features * int32")
    .Output("partial_logits: float")
    .Output("tree_ids: int32")
    .Output("node_ids: int32")
    .Attr("num_bucketized_features: int >= 1")
    .Attr("logits_dimension: int")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(InputsHaveRank(c, 1, 3, 1));
      return LogitsAndIds(c);
    });

REGISTER_OP("Tfco>BoostedTreesExampleDebugOutputs")
    .Input("tree_ensemble_handle: resource")
    .Input("bucketized_features: num_bucketized_features * int32")
    .Output("examples_debug_outputs_serialized: string")
    .Attr("num_bucketized_features: int >= 1")
    .Attr("logits_dimension: int")
    .SetShapeFn([](InferenceContext* c) {
      DimensionHandle rows;
      TF_RETURN_IF_ERROR(BatchSize(c, &rows));
      c->set_output(0, c->Vector(rows));
      return absl::OkStatus();
    });

// The nodes that a root reaches, as tables; see cc/core/trees/node_tables.h.
REGISTER_OP("Tfco>EnsembleNodeTables")
    .Input("tree_ensemble_serialized: string")
    .Output("depth: int32")
    .Output("roots: int32")
    .Output("features: int32")
    .Output("dimensions: int32")
    .Output("lowest_left: int32")
    .Output("highest_left: int32")
    .Output("left: int32")
    .Output("right: int32")
    .Output("leaf_values: float")
    .Attr("logits_dimension: int >= 0")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(AllOutputsAreVectors(c));
      c->set_output(0, c->Scalar());
      return InputsHaveRank(c, 0, 1, 0);
    });

}  // namespace
}  // namespace tfco
