// The kernels that sum gradients and hessians by node and bucket.

#include <algorithm>
#include <vector>

#include "cc/core/training/statistics.h"
#include "cc/kernels/trees/arguments.h"

namespace tfco {
namespace {

absl::Status ReadDerivatives(tf::OpKernelContext* context, const char* name,
                             int64_t rows, Derivatives* derivatives) {
  const tf::Tensor* tensor = nullptr;
  TF_RETURN_IF_ERROR(ReadTensor(context, name, {rows, kAnySize}, &tensor));
  const size_t width = tensor->dim_size(1);
  *derivatives = {Elements<float>(*tensor).data(), width, width};
  return absl::OkStatus();
}

// Reads what the three ops share, and leaves the features to each.
class StatisticsKernel : public Kernel {
 public:
  explicit StatisticsKernel(tf::OpKernelConstruction* context)
      : Kernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("max_splits", &max_splits_));
    OP_REQUIRES_OK(context, context->GetAttr("num_buckets", &buckets_));
  }

 protected:
  absl::Status AllocateSummary(tf::OpKernelContext* context,
                               absl::Span<const int64_t> shape,
                               Span<float>* summary) const {
    double numbers = 1;
    for (const int64_t size : shape) numbers *= size;
    if (numbers <= kMaxStatistics) {
      return AllocateOutput(context, 0, shape, summary);
    }
    return InvalidArgument("max_splits ", max_splits_, " and num_buckets ",
                           buckets_, " give a summary of shape [",
                           absl::StrJoin(shape, ","), "], but the limit is ",
                           kMaxStatistics, " numbers");
  }

  static int64_t Nanoseconds(const TrainingRows& rows, size_t columns) {
    return rows.size() * columns * rows.width();
  }

  int64_t max_splits_ = 0;
  int64_t buckets_ = 0;

 private:
  virtual absl::Status Sum(tf::OpKernelContext* context, TrainingRows rows,
                           NodeRange range) = 0;

  absl::Status Run(tf::OpKernelContext* context) final {
    TF_RETURN_IF_ERROR(
        CheckRange("max_splits", max_splits_, 1, kMaxStatistics - 1));
    TF_RETURN_IF_ERROR(
        CheckRange("num_buckets", buckets_, 1, kMaxStatisticsBuckets));
    TrainingRows rows;
    TF_RETURN_IF_ERROR(
        ReadArray(context, "node_ids", {kAnySize}, &rows.node_ids));
    TF_RETURN_IF_ERROR(
        ReadDerivatives(context, "gradients", rows.size(), &rows.gradients));
    TF_RETURN_IF_ERROR(
        ReadDerivatives(context, "hessians", rows.size(), &rows.hessians));
    TF_RETURN_IF_ERROR(CheckRange("the columns of gradients and hessians",
                                  rows.width(), 1, kMaxStatistics - 1));
    NodeRange range;
    TF_RETURN_IF_ERROR(
        FromCore(FindNodeRange(rows.node_ids, max_splits_, &range)));
    return Sum(context, rows, range);
  }
};

class MakeSummaryKernel : public StatisticsKernel {
 public:
  using StatisticsKernel::StatisticsKernel;

 private:
  absl::Status Sum(tf::OpKernelContext* context, TrainingRows rows,
                   NodeRange range) override {
    constexpr char kName[] = "bucketized_features_list";
    if (rows.gradients.width == 0 || rows.hessians.width == 0) {
      return InvalidArgument("gradients and hessians need a column each, got ",
                             rows.gradients.width, " and ",
                             rows.hessians.width);
    }
    rows.gradients.width = rows.hessians.width = 1;
    const int count = context->num_inputs() - 3;
    std::vector<Span<const int32_t>> features(count);
    for (int i = 0; i < count; ++i) {
      TF_RETURN_IF_ERROR(ReadArray(context, {kName, i},
                                   {static_cast<int64_t>(rows.size())},
                                   &features[i]));
    }
    Span<float> summary;
    TF_RETURN_IF_ERROR(
        AllocateSummary(context, {count, max_splits_, buckets_, 2}, &summary));
    return ParallelFor(
        context, count, Nanoseconds(rows, count), [&](int64_t i) {
          const DenseStatistics statistics = {
              &summary[summary.size() / count * i],
              static_cast<size_t>(max_splits_), static_cast<size_t>(buckets_),
              /*has_missing=*/false};
          return FromCore(SumDense(rows, range, {features[i].data(), 1},
                                   Argument(kName, i).ToString(), 0, 1,
                                   statistics));
        });
  }
};

class AggregateKernel : public StatisticsKernel {
 public:
  using StatisticsKernel::StatisticsKernel;

 private:
  absl::Status Sum(tf::OpKernelContext* context, TrainingRows rows,
                   NodeRange range) override {
    const tf::Tensor* tensor = nullptr;
    TF_RETURN_IF_ERROR(ReadTensor(context, "feature",
                                  {static_cast<int64_t>(rows.size()), kAnySize},
                                  &tensor));
    const int64_t dimensions = tensor->dim_size(1), width = rows.width();
    Span<float> summary;
    TF_RETURN_IF_ERROR(AllocateSummary(
        context, {max_splits_, dimensions, buckets_ + 1, width}, &summary));
    const Feature feature = {Elements<int32_t>(*tensor).data(),
                             static_cast<size_t>(dimensions)};
    const DenseStatistics statistics = {
        summary.data(), static_cast<size_t>(max_splits_),
        static_cast<size_t>(buckets_), /*has_missing=*/true};
    const int64_t tasks = (dimensions + kPerTask - 1) / kPerTask;
    return ParallelFor(
        context, tasks, Nanoseconds(rows, dimensions), [&](int64_t i) {
          return FromCore(
              SumDense(rows, range, feature, "feature", i * kPerTask,
                       std::min(dimensions, (i + 1) * kPerTask), statistics));
        });
  }

  // Dimensions that share one pass over the rows, and one cache.
  static constexpr int64_t kPerTask = 4;
};

class SparseAggregateKernel : public StatisticsKernel {
 public:
  using StatisticsKernel::StatisticsKernel;

 private:
  absl::Status Sum(tf::OpKernelContext* context, TrainingRows rows,
                   NodeRange) override {
    Span<const int32_t> values, indices, shape;
    TF_RETURN_IF_ERROR(
        ReadArray(context, "feature_values", {kAnySize}, &values));
    TF_RETURN_IF_ERROR(ReadArray(context, "feature_indices",
                                 {static_cast<int64_t>(values.size()), 2},
                                 &indices));
    TF_RETURN_IF_ERROR(ReadArray(context, "feature_shape", {2}, &shape));
    if (rows.size() == 0) return InvalidArgument("node_ids must not be empty");
    if (static_cast<size_t>(shape[0]) != rows.size() || shape[1] < 0) {
      return InvalidArgument("feature_shape must be (", rows.size(),
                             ", dimensions), got (", shape[0], ", ", shape[1],
                             ")");
    }
    SparseStatistics statistics;
    TF_RETURN_IF_ERROR(FromCore(SumSparse(
        rows, {indices.data(), values, shape[1]}, buckets_, &statistics)));
    Span<int32_t> output;
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 0, {static_cast<int64_t>(statistics.values.size()), 4},
        &output));
    std::copy(statistics.indices.begin(), statistics.indices.end(),
              output.begin());
    TF_RETURN_IF_ERROR(WriteVector(context, 1, statistics.values));
    return WriteVector<int32_t>(context, 2,
                                {static_cast<int32_t>(max_splits_), shape[1],
                                 static_cast<int32_t>(buckets_ + 1),
                                 static_cast<int32_t>(rows.width())});
  }
};

TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesMakeStatsSummary", MakeSummaryKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesAggregateStats", AggregateKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesSparseAggregateStats",
                             SparseAggregateKernel);

}  // namespace
}  // namespace tfco
