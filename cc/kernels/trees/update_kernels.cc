// The kernels that change an ensemble. Each reads all of its arguments and
// allocates its outputs first, so that a failure changes nothing.

#include <algorithm>
#include <iterator>
#include <vector>

#include "cc/core/training/scorer.h"
#include "cc/core/training/update.h"
#include "cc/kernels/trees/arguments.h"
#include "cc/kernels/trees/ensemble_resource.h"

namespace tfco {
namespace {

template <typename Change>
absl::Status UpdateEnsemble(tf::OpKernelContext* context,
                            const Change& change) {
  tf::core::RefCountPtr<EnsembleResource> resource;
  TF_RETURN_IF_ERROR(FindResource(context, 0, &resource));
  return FromCore(resource->Update(change));
}

// Sets one field of each candidate from an input of as many elements.
template <typename T>
absl::Status ReadField(tf::OpKernelContext* context, Argument argument,
                       T Split::* field, Span<Candidate> candidates) {
  Span<const T> values;
  TF_RETURN_IF_ERROR(ReadArray(
      context, argument, {static_cast<int64_t>(candidates.size())}, &values));
  for (size_t i = 0; i < values.size(); ++i) candidates[i].*field = values[i];
  return absl::OkStatus();
}

// Appends the candidates of list `list`, with the fields that both versions of
// the op have, and gives them as `added`.
absl::Status ReadCandidates(tf::OpKernelContext* context, int list,
                            int64_t logits, std::vector<Candidate>* candidates,
                            Span<Candidate>* added) {
  Span<const int32_t> nodes;
  TF_RETURN_IF_ERROR(
      ReadArray(context, {"node_ids", list}, {kAnySize}, &nodes));
  const int64_t count = nodes.size();
  Span<const float> left, right;
  TF_RETURN_IF_ERROR(
      ReadArray(context, {"left_node_contribs", list}, {count, logits}, &left));
  TF_RETURN_IF_ERROR(ReadArray(context, {"right_node_contribs", list},
                               {count, logits}, &right));
  for (int64_t i = 0; i < count; ++i) {
    candidates->push_back({{nodes[i]}, &left[i * logits], &right[i * logits]});
  }
  *added =
      Span<Candidate>(*candidates).subspan(candidates->size() - count, count);
  TF_RETURN_IF_ERROR(ReadField(context, {"gains", list}, &Split::gain, *added));
  return ReadField(context, {"thresholds", list}, &Split::threshold, *added);
}

absl::Status ReadKinds(tf::OpKernelContext* context, Argument argument,
                       Span<Candidate> candidates) {
  Span<const tf::tstring> names;
  TF_RETURN_IF_ERROR(ReadArray(
      context, argument, {static_cast<int64_t>(candidates.size())}, &names));
  for (size_t i = 0; i < names.size(); ++i) {
    const auto* const known =
        std::find(std::begin(kSplitKindNames), std::end(kSplitKindNames),
                  std::string_view(names[i].data(), names[i].size()));
    if (known == std::end(kSplitKindNames)) {
      return InvalidArgument(argument.ToString(), "[", i, "] must be ",
                             kSplitKindNames[0], ", ", kSplitKindNames[1],
                             " or ", kSplitKindNames[2], ", got ",
                             Quoted(names[i]));
    }
    candidates[i].kind = static_cast<SplitKind>(known - kSplitKindNames);
  }
  return absl::OkStatus();
}

absl::Status Grow(tf::OpKernelContext* context,
                  Span<const Candidate> candidates, size_t logits,
                  int32_t pruning_mode) {
  GrowthOptions options;
  options.logits = logits;
  options.pruning = static_cast<Pruning>(pruning_mode);
  TF_RETURN_IF_ERROR(ReadScalar(context, "max_depth", &options.max_depth));
  TF_RETURN_IF_ERROR(
      ReadScalar(context, "learning_rate", &options.learning_rate));
  return UpdateEnsemble(context, [&](Ensemble* ensemble) {
    return GrowLayer(candidates, options, ensemble);
  });
}

class UpdateKernel : public Kernel {
 public:
  explicit UpdateKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("num_features", &lists_));
    OP_REQUIRES_OK(context, context->GetAttr("pruning_mode", &pruning_mode_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    Span<const int32_t> features;
    TF_RETURN_IF_ERROR(ReadArray(context, "feature_ids", {lists_}, &features));
    std::vector<Candidate> candidates;
    for (int list = 0; list < lists_; ++list) {
      Span<Candidate> added;
      TF_RETURN_IF_ERROR(ReadCandidates(context, list, 1, &candidates, &added));
      for (Candidate& candidate : added) candidate.feature = features[list];
    }
    return Grow(context, candidates, 1, pruning_mode_);
  }

  int32_t lists_ = 0;
  int32_t pruning_mode_ = 0;
};

class UpdateV2Kernel : public LogitsKernel {
 public:
  explicit UpdateV2Kernel(tf::OpKernelConstruction* context)
      : LogitsKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("num_features", &lists_));
    OP_REQUIRES_OK(context, context->GetAttr("num_groups", &groups_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    TF_RETURN_IF_ERROR(
        CheckRange("logits_dimension", dimension_, 1, kMaxLogits));
    if (groups_ != lists_) {
      return InvalidArgument("feature_ids holds ", groups_,
                             " tensors, but node_ids holds ", lists_);
    }
    std::vector<Candidate> candidates;
    for (int list = 0; list < lists_; ++list) {
      Span<Candidate> added;
      TF_RETURN_IF_ERROR(
          ReadCandidates(context, list, dimension_, &candidates, &added));
      TF_RETURN_IF_ERROR(
          ReadField(context, {"feature_ids", list}, &Split::feature, added));
      TF_RETURN_IF_ERROR(ReadField(context, {"dimension_ids", list},
                                   &Split::dimension, added));
      TF_RETURN_IF_ERROR(ReadKinds(context, {"split_types", list}, added));
    }
    int32_t pruning_mode = 0;
    TF_RETURN_IF_ERROR(ReadScalar(context, "pruning_mode", &pruning_mode));
    return Grow(context, candidates, dimension_, pruning_mode);
  }

  int32_t lists_ = 0;
  int32_t groups_ = 0;
};

class CenterBiasKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    Span<const float> gradient, hessian;
    TF_RETURN_IF_ERROR(ReadArray(context, "mean_gradients", {1, 1}, &gradient));
    TF_RETURN_IF_ERROR(ReadArray(context, "mean_hessians", {1, 1}, &hessian));
    float l1 = 0, l2 = 0;
    TF_RETURN_IF_ERROR(ReadScalar(context, "l1", &l1));
    TF_RETURN_IF_ERROR(ReadScalar(context, "l2", &l2));
    const float step = ScalarScorer(l1, l2).Weight({gradient[0], hessian[0]});
    Span<bool> moved;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {}, &moved));
    return UpdateEnsemble(context, [&](Ensemble* ensemble) {
      return CenterBias(step, ensemble, moved.data());
    });
  }
};

TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesUpdateEnsemble", UpdateKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesUpdateEnsembleV2", UpdateV2Kernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesCenterBias", CenterBiasKernel);

}  // namespace
}  // namespace tfco
