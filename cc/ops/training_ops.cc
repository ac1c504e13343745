// The ops of TensorFlow 2.8.4 that train an ensemble, with their stock
// signatures. The shape functions check ranks and leave most sizes to the
// kernels.

#include <initializer_list>
#include <utility>
#include <vector>

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

// Demands a rank of each input, or of each tensor in a list, in their order.
// A run is a number of tensors and their rank.
absl::Status InputsHaveRanks(InferenceContext* c,
                             std::initializer_list<std::pair<int, int>> runs) {
  int begin = 0;
  for (const auto& [count, rank] : runs) {
    TF_RETURN_IF_ERROR(InputsHaveRank(c, begin, begin + count, rank));
    begin += count;
  }
  return absl::OkStatus();
}

struct SummarySizes {
  int64_t nodes = 0;
  int64_t buckets = 0;
};

// The first `inputs` inputs have a row for each example.
absl::Status CheckRows(InferenceContext* c, int inputs, SummarySizes* sizes) {
  DimensionHandle rows = c->UnknownDim();
  for (int i = 0; i < inputs; ++i) {
    TF_RETURN_IF_ERROR(c->Merge(rows, c->Dim(c->input(i), 0), &rows));
  }
  TF_RETURN_IF_ERROR(c->GetAttr("max_splits", &sizes->nodes));
  return c->GetAttr("num_buckets", &sizes->buckets);
}

// The outputs are vectors of one length, but for two runs of `lists` matrices
// from `first_weights` on. Each list has a length of its own.
absl::Status SetSplitOutputs(InferenceContext* c, int first_weights,
                             int64_t logits, int lists = 1) {
  for (int list = 0; list < lists; ++list) {
    const DimensionHandle splits = c->UnknownDim();
    for (int field = 0; field < c->num_outputs() / lists; ++field) {
      const bool is_weights =
          field == first_weights || field == first_weights + 1;
      c->set_output(field * lists + list,
                    is_weights ? c->Matrix(splits, logits) : c->Vector(splits));
    }
  }
  return absl::OkStatus();
}

absl::Status SetDenseSplitOutputs(InferenceContext* c) {
  int64_t logits;
  TF_RETURN_IF_ERROR(c->GetAttr("logits_dimension", &logits));
  return SetSplitOutputs(c, c->num_outputs() - 3, logits);
}

REGISTER_OP("Tfco>BoostedTreesMakeStatsSummary")
    .Input("node_ids: int32")
    .Input("gradients: float")
    .Input("hessians: float")
    .Input("bucketized_features_list: num_features * int32")
    .Output("stats_summary: float")
    .Attr("max_splits: int >= 1")
    .Attr("num_buckets: int >= 1")
    .Attr("num_features: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      const int features = c->num_inputs() - 3;
      TF_RETURN_IF_ERROR(InputsHaveRanks(c, {{1, 1}, {2, 2}, {features, 1}}));
      SummarySizes sizes;
      TF_RETURN_IF_ERROR(CheckRows(c, c->num_inputs(), &sizes));
      c->set_output(0, c->MakeShape({features, sizes.nodes, sizes.buckets, 2}));
      return absl::OkStatus();
    });

REGISTER_OP("Tfco>BoostedTreesAggregateStats")
    .Input("node_ids: int32")
    .Input("gradients: float")
    .Input("hessians: float")
    .Input("feature: int32")
    .Output("stats_summary: float")
    .Attr("max_splits: int >= 1")
    .Attr("num_buckets: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(InputsHaveRanks(c, {{1, 1}, {3, 2}}));
      SummarySizes sizes;
      TF_RETURN_IF_ERROR(CheckRows(c, 4, &sizes));
      DimensionHandle cells, width;
      TF_RETURN_IF_ERROR(c->Add(c->MakeDim(sizes.buckets), 1, &cells));
      TF_RETURN_IF_ERROR(
          c->Add(c->Dim(c->input(1), 1), c->Dim(c->input(2), 1), &width));
      c->set_output(
          0, c->MakeShape({sizes.nodes, c->Dim(c->input(3), 1), cells, width}));
      return absl::OkStatus();
    });

REGISTER_OP("Tfco>BoostedTreesSparseAggregateStats")
    .Input("node_ids: int32")
    .Input("gradients: float")
    .Input("hessians: float")
    .Input("feature_indices: int32")
    .Input("feature_values: int32")
    .Input("feature_shape: int32")
    .Output("stats_summary_indices: int32")
    .Output("stats_summary_values: float")
    .Output("stats_summary_shape: int32")
    .Attr("max_splits: int >= 1")
    .Attr("num_buckets: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(InputsHaveRanks(c, {{1, 1}, {3, 2}, {2, 1}}));
      const DimensionHandle entries = c->UnknownDim();
      c->set_output(0, c->Matrix(entries, 4));
      c->set_output(1, c->Vector(entries));
      c->set_output(2, c->Vector(4));
      SummarySizes unused;
      return CheckRows(c, 3, &unused);
    });

REGISTER_OP("Tfco>BoostedTreesCalculateBestGainsPerFeature")
    .Input("node_id_range: int32")
    .Input("stats_summary_list: num_features * float")
    .Input("l1: float")
    .Input("l2: float")
    .Input("tree_complexity: float")
    .Input("min_node_weight: float")
    .Output("node_ids_list: num_features * int32")
    .Output("gains_list: num_features * float")
    .Output("thresholds_list: num_features * int32")
    .Output("left_node_contribs_list: num_features * float")
    .Output("right_node_contribs_list: num_features * float")
    .Attr("max_splits: int >= 1")
    .Attr("num_features: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      const int features = c->num_inputs() - 5;
      TF_RETURN_IF_ERROR(InputsHaveRanks(c, {{1, 1}, {features, 3}, {4, 0}}));
      return SetSplitOutputs(c, 3, 1, features);
    });

REGISTER_OP("Tfco>BoostedTreesCalculateBestFeatureSplit")
    .Input("node_id_range: int32")
    .Input("stats_summary: float")
    .Input("l1: float")
    .Input("l2: float")
    .Input("tree_complexity: float")
    .Input("min_node_weight: float")
    .Output("node_ids: int32")
    .Output("gains: float")
    .Output("feature_dimensions: int32")
    .Output("thresholds: int32")
    .Output("left_node_contribs: float")
    .Output("right_node_contribs: float")
    .Output("split_with_default_directions: string")
    .Attr("logits_dimension: int >= 1")
    .Attr("split_type: {'inequality', 'equality'} = 'inequality'")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(InputsHaveRanks(c, {{1, 1}, {1, 4}, {4, 0}}));
      return SetDenseSplitOutputs(c);
    });

REGISTER_OP("Tfco>BoostedTreesCalculateBestFeatureSplitV2")
    .Input("node_id_range: int32")
    .Input("stats_summaries_list: num_features * float")
    .Input("split_types: string")
    .Input("candidate_feature_ids: int32")
    .Input("l1: float")
    .Input("l2: float")
    .Input("tree_complexity: float")
    .Input("min_node_weight: float")
    .Output("node_ids: int32")
    .Output("gains: float")
    .Output("feature_ids: int32")
    .Output("feature_dimensions: int32")
    .Output("thresholds: int32")
    .Output("left_node_contribs: float")
    .Output("right_node_contribs: float")
    .Output("split_with_default_directions: string")
    .Attr("num_features: int >= 1")
    .Attr("logits_dimension: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      const int features = c->num_inputs() - 7;
      TF_RETURN_IF_ERROR(
          InputsHaveRanks(c, {{1, 1}, {features, 4}, {2, 1}, {4, 0}}));
      return SetDenseSplitOutputs(c);
    });

REGISTER_OP("Tfco>BoostedTreesSparseCalculateBestFeatureSplit")
    .Input("node_id_range: int32")
    .Input("stats_summary_indices: int32")
    .Input("stats_summary_values: float")
    .Input("stats_summary_shape: int32")
    .Input("l1: float")
    .Input("l2: float")
    .Input("tree_complexity: float")
    .Input("min_node_weight: float")
    .Output("node_ids: int32")
    .Output("gains: float")
    .Output("feature_dimensions: int32")
    .Output("thresholds: int32")
    .Output("left_node_contribs: float")
    .Output("right_node_contribs: float")
    .Output("split_with_default_directions: string")
    .Attr("logits_dimension: int >= 1")
    .Attr("split_type: {'inequality'} = 'inequality'")
    .SetShapeFn([](InferenceContext* c) {
      TF_RETURN_IF_ERROR(InputsHaveRanks(c, {{1, 1}, {1, 2}, {2, 1}, {4, 0}}));
      return SetSplitOutputs(c, 4, 1);
    });

REGISTER_OP("Tfco>BoostedTreesUpdateEnsemble")
    .Input("tree_ensemble_handle: resource")
    .Input("feature_ids: int32")
    .Input("node_ids: num_features * int32")
    .Input("gains: num_features * float")
    .Input("thresholds: num_features * int32")
    .Input("left_node_contribs: num_features * float")
    .Input("right_node_contribs: num_features * float")
    .Input("max_depth: int32")
    .Input("learning_rate: float")
    .Attr("pruning_mode: int >= 0")
    .Attr("num_features: int >= 0")
    .SetShapeFn([](InferenceContext* c) {
      int lists;
      TF_RETURN_IF_ERROR(c->GetAttr("num_features", &lists));
      return InputsHaveRanks(
          c, {{1, 0}, {1 + 3 * lists, 1}, {2 * lists, 2}, {2, 0}});
    });

REGISTER_OP("Tfco>BoostedTreesUpdateEnsembleV2")
    .Input("tree_ensemble_handle: resource")
    .Input("feature_ids: num_groups * int32")
    .Input("dimension_ids: num_features * int32")
    .Input("node_ids: num_features * int32")
    .Input("gains: num_features * float")
    .Input("thresholds: num_features * int32")
    .Input("left_node_contribs: num_features * float")
    .Input("right_node_contribs: num_features * float")
    .Input("split_types: num_features * string")
    .Input("max_depth: int32")
    .Input("learning_rate: float")
    .Input("pruning_mode: int32")
    .Attr("num_features: int >= 0")
    .Attr("logits_dimension: int = 1")
    .Attr("num_groups: int >= 1 = 1")
    .SetShapeFn([](InferenceContext* c) {
      int lists, groups;
      TF_RETURN_IF_ERROR(c->GetAttr("num_features", &lists));
      TF_RETURN_IF_ERROR(c->GetAttr("num_groups", &groups));
      return InputsHaveRanks(c, {{1, 0},
                                 {groups + 4 * lists, 1},
                                 {2 * lists, 2},
                                 {lists, 1},
                                 {3, 0}});
    });

REGISTER_OP("Tfco>BoostedTreesCenterBias")
    .Input("tree_ensemble_handle: resource")
    .Input("mean_gradients: float")
    .Input("mean_hessians: float")
    .Input("l1: float")
    .Input("l2: float")
    .Output("continue_centering: bool")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->Scalar());
      return InputsHaveRanks(c, {{1, 0}, {2, 2}, {2, 0}});
    });

}  // namespace
}  // namespace tfco
