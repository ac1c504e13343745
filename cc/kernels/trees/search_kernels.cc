// The kernels that find each node's best split in a summary of statistics.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "cc/core/training/search.h"
#include "cc/kernels/trees/arguments.h"

namespace tfco {
namespace {

constexpr int64_t kNanosecondsPerBucket = 5;  // With one logit.

absl::Status ReadRangeAndPenalties(tf::OpKernelContext* context,
                                   NodeRange* range, Penalties* penalties) {
  Span<const int32_t> ends;
  TF_RETURN_IF_ERROR(ReadArray(context, "node_id_range", {2}, &ends));
  *range = {ends[0], ends[1]};
  TF_RETURN_IF_ERROR(ReadScalar(context, "l1", &penalties->l1));
  TF_RETURN_IF_ERROR(ReadScalar(context, "l2", &penalties->l2));
  TF_RETURN_IF_ERROR(
      ReadScalar(context, "tree_complexity", &penalties->tree_complexity));
  return ReadScalar(context, "min_node_weight", &penalties->min_node_weight);
}

// The summary must have numbers for each node in the range.
absl::Status CheckCovers(const char* name, const tf::Tensor& summary,
                         NodeRange range) {
  if (range.size() == 0 ||
      (range.begin >= 0 && range.end <= summary.dim_size(0) &&
       summary.NumElements() > 0)) {
    return absl::OkStatus();
  }
  return InvalidArgument("node_id_range is [", range.begin, ", ", range.end,
                         "), but ", name, " has shape ",
                         summary.shape().DebugString());
}

// Turns found splits into outputs, one field at a time.
class SplitWriter {
 public:
  // The outputs written are `first`, `first + stride` and so on.
  SplitWriter(tf::OpKernelContext* context,
              const std::vector<FoundSplit>& splits, int first = 0,
              int stride = 1)
      : context_(context), splits_(splits), next_(first), stride_(stride) {}

  template <typename T>
  absl::Status Write(T Split::* field) {
    Span<T> output;
    TF_RETURN_IF_ERROR(Allocate({size()}, &output));
    for (int64_t i = 0; i < size(); ++i) output[i] = splits_[i].*field;
    return absl::OkStatus();
  }

  absl::Status WriteWeights(int64_t logits) {
    for (const auto side : {&FoundSplit::left, &FoundSplit::right}) {
      Span<float> output;
      TF_RETURN_IF_ERROR(Allocate({size(), logits}, &output));
      for (int64_t i = 0; i < size(); ++i) {
        std::copy_n((splits_[i].*side).begin(), logits, &output[i * logits]);
      }
    }
    return absl::OkStatus();
  }

  // All outputs of the ops that report dimensions and kinds.
  absl::Status WriteAll(int64_t logits, bool with_features) {
    TF_RETURN_IF_ERROR(Write(&Split::node));
    TF_RETURN_IF_ERROR(Write(&Split::gain));
    if (with_features) TF_RETURN_IF_ERROR(Write(&Split::feature));
    TF_RETURN_IF_ERROR(Write(&Split::dimension));
    TF_RETURN_IF_ERROR(Write(&Split::threshold));
    TF_RETURN_IF_ERROR(WriteWeights(logits));
    Span<tf::tstring> kinds;
    TF_RETURN_IF_ERROR(Allocate({size()}, &kinds));
    for (int64_t i = 0; i < size(); ++i) {
      const std::string_view name =
          kSplitKindNames[static_cast<int>(splits_[i].kind)];
      kinds[i].assign(name.data(), name.size());
    }
    return absl::OkStatus();
  }

 private:
  int64_t size() const { return splits_.size(); }

  template <typename T>
  absl::Status Allocate(absl::Span<const int64_t> shape, Span<T>* output) {
    return AllocateOutput(context_, std::exchange(next_, next_ + stride_),
                          shape, output);
  }

  tf::OpKernelContext* const context_;
  const std::vector<FoundSplit>& splits_;
  int next_;
  const int stride_;
};

class GainsPerFeatureKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    constexpr char kName[] = "stats_summary_list";
    NodeRange range;
    Penalties penalties;
    TF_RETURN_IF_ERROR(ReadRangeAndPenalties(context, &range, &penalties));
    const tf::Tensor* first = nullptr;
    TF_RETURN_IF_ERROR(
        ReadTensor(context, {kName, 0}, {kAnySize, kAnySize, 2}, &first));
    TF_RETURN_IF_ERROR(CheckCovers(kName, *first, range));
    const int count = context->num_inputs() - 5;
    std::vector<Span<const float>> summaries(count);
    for (int i = 0; i < count; ++i) {
      TF_RETURN_IF_ERROR(ReadArray(context, {kName, i},
                                   first->shape().dim_sizes(), &summaries[i]));
    }

    const size_t buckets = first->dim_size(1);
    std::vector<std::vector<FoundSplit>> found(count);
    TF_RETURN_IF_ERROR(ParallelFor(
        context, count, kNanosecondsPerBucket * count * range.size() * buckets,
        [&](int64_t i) {
          for (int32_t node = range.begin; node < range.end; ++node) {
            const auto cells =
                summaries[i].subspan(node * buckets * 2, buckets * 2);
            if (auto split = SearchOneFeature(node, cells, penalties)) {
              found[i].push_back(std::move(*split));
            }
          }
          return absl::OkStatus();
        }));
    for (int i = 0; i < count; ++i) {
      SplitWriter writer(context, found[i], i, count);
      TF_RETURN_IF_ERROR(writer.Write(&Split::node));
      TF_RETURN_IF_ERROR(writer.Write(&Split::gain));
      TF_RETURN_IF_ERROR(writer.Write(&Split::threshold));
      TF_RETURN_IF_ERROR(writer.WriteWeights(1));
    }
    return absl::OkStatus();
  }
};

absl::Status CheckDenseSearch(const char* name, const DenseSearch& search,
                              int64_t width) {
  const int64_t logits = search.logits;
  const Penalties& penalties = search.penalties;
  if (width != 2 * logits && width != logits + logits * logits) {
    return InvalidArgument("the last size of ", name,
                           " must be L + L or L + L * L, where L is ",
                           "the logits_dimension ", logits, ", got ", width);
  }
  if (!(penalties.l1 >= 0 && penalties.l2 >= 0)) {
    return InvalidArgument("l1 and l2 must be 0 or more, got ", penalties.l1,
                           " and ", penalties.l2);
  }
  if (logits > 1 && penalties.l1 != 0) {
    return InvalidArgument("l1 must be 0 when logits_dimension is ", logits,
                           ", got ", penalties.l1);
  }
  return absl::OkStatus();
}

// A task is a node, or where nodes are few, a run of features in one node.
absl::Status SearchNodes(tf::OpKernelContext* context,
                         const DenseSearch& search, NodeRange range,
                         std::vector<FoundSplit>* found) {
  constexpr size_t kTasks = 16;
  const size_t nodes = range.size(), features = search.summaries.size();
  if (nodes == 0) return absl::OkStatus();
  const size_t runs = std::clamp<size_t>(kTasks / nodes, 1, features);
  std::vector<std::optional<FoundSplit>> best(nodes * runs);
  const double nanoseconds = 1.0 * kNanosecondsPerBucket * nodes * features *
                             search.dimensions * search.buckets *
                             search.logits * search.hessians;
  TF_RETURN_IF_ERROR(ParallelFor(
      context, best.size(), std::min(nanoseconds, 1e15), [&](int64_t task) {
        const size_t run = task % runs;
        best[task] =
            SearchDense(search, range.begin + task / runs,
                        features * run / runs, features * (run + 1) / runs);
        return absl::OkStatus();
      }));
  for (size_t task = 0; task < best.size(); task += runs) {
    for (size_t run = 1; run < runs; ++run) {
      KeepBetter(std::move(best[task + run]), &best[task]);
    }
    if (best[task]) found->push_back(std::move(*best[task]));
  }
  return absl::OkStatus();
}

// Searches the input `name`. `summaries` has an entry for each of its tensors,
// complete but for the values. Only an op that takes a list reports features.
absl::Status RunDenseSearch(tf::OpKernelContext* context, const char* name,
                            bool is_list, std::vector<DenseSummary> summaries,
                            int64_t logits) {
  TF_RETURN_IF_ERROR(CheckRange("logits_dimension", logits, 1, kMaxLogits));
  const auto argument = [&](int i) { return Argument(name, is_list ? i : -1); };
  NodeRange range;
  DenseSearch search;
  TF_RETURN_IF_ERROR(ReadRangeAndPenalties(context, &range, &search.penalties));
  const tf::Tensor* first = nullptr;
  TF_RETURN_IF_ERROR(ReadTensor(
      context, argument(0), {kAnySize, kAnySize, kAnySize, kAnySize}, &first));
  const auto shape = first->shape().dim_sizes();
  for (size_t i = 0; i < summaries.size(); ++i) {
    Span<const float> values;
    TF_RETURN_IF_ERROR(ReadArray(context, argument(i), shape, &values));
    summaries[i].values = values.data();
  }
  search.summaries = summaries;
  search.dimensions = shape[1];
  search.buckets = shape[2] - 1;
  search.logits = logits;
  search.hessians = shape[3] - logits;
  TF_RETURN_IF_ERROR(CheckDenseSearch(name, search, shape[3]));
  TF_RETURN_IF_ERROR(CheckCovers(name, *first, range));
  std::vector<FoundSplit> found;
  TF_RETURN_IF_ERROR(SearchNodes(context, search, range, &found));
  return SplitWriter(context, found).WriteAll(logits, is_list);
}

class BestSplitKernel : public LogitsKernel {
 public:
  explicit BestSplitKernel(tf::OpKernelConstruction* context)
      : LogitsKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("split_type", &split_type_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    return RunDenseSearch(context, "stats_summary", /*is_list=*/false,
                          {{nullptr, 0, split_type_ == "equality"}},
                          dimension_);
  }

  std::string split_type_;
};

class BestSplitV2Kernel : public LogitsKernel {
 public:
  using LogitsKernel::LogitsKernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    const int count = context->num_inputs() - 7;
    Span<const tf::tstring> types;
    Span<const int32_t> ids;
    TF_RETURN_IF_ERROR(ReadArray(context, "split_types", {count}, &types));
    TF_RETURN_IF_ERROR(
        ReadArray(context, "candidate_feature_ids", {count}, &ids));
    std::vector<DenseSummary> summaries;
    for (int i = 0; i < count; ++i) {
      if (types[i] != "equality" && types[i] != "inequality") {
        return InvalidArgument("split_types[", i,
                               "] must be \"inequality\" or \"equality\", got ",
                               Quoted(types[i]));
      }
      summaries.push_back({nullptr, ids[i], types[i] == "equality"});
    }
    return RunDenseSearch(context, "stats_summaries_list", /*is_list=*/true,
                          std::move(summaries), dimension_);
  }
};

// As in 2.8.4, it searches one logit whatever `logits_dimension` says.
class SparseBestSplitKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    NodeRange range;
    Penalties penalties;
    TF_RETURN_IF_ERROR(ReadRangeAndPenalties(context, &range, &penalties));
    Span<const float> values;
    Span<const int32_t> indices, shape;
    TF_RETURN_IF_ERROR(
        ReadArray(context, "stats_summary_values", {kAnySize}, &values));
    TF_RETURN_IF_ERROR(ReadArray(context, "stats_summary_indices",
                                 {static_cast<int64_t>(values.size()), 4},
                                 &indices));
    TF_RETURN_IF_ERROR(ReadArray(context, "stats_summary_shape", {4}, &shape));
    if (shape[2] < 1 || shape[3] < 2) {
      return InvalidArgument(
          "stats_summary_shape must have a bucket and two statistics, got (",
          absl::StrJoin(shape.begin(), shape.end(), ", "), ")");
    }
    std::vector<FoundSplit> found;
    TF_RETURN_IF_ERROR(
        FromCore(SearchSparse({indices.data(), values, shape[2] - 1, shape[3]},
                              range, penalties, &found)));
    return SplitWriter(context, found).WriteAll(1, /*with_features=*/false);
  }
};

TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesCalculateBestGainsPerFeature",
                             GainsPerFeatureKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesCalculateBestFeatureSplit",
                             BestSplitKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesCalculateBestFeatureSplitV2",
                             BestSplitV2Kernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesSparseCalculateBestFeatureSplit",
                             SparseBestSplitKernel);

}  // namespace
}  // namespace tfco
