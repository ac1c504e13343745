// The kernels that take rows through an ensemble.

#include <algorithm>
#include <string>
#include <vector>

#include "cc/core/training/partial_logits.h"
#include "cc/core/trees/debug_output.h"
#include "cc/core/trees/predict.h"
#include "cc/kernels/trees/arguments.h"
#include "cc/kernels/trees/ensemble_resource.h"

namespace tfco {
namespace {

struct FeatureBatch {
  std::vector<Feature> features;
  int64_t rows = 0;
};

// The features are the inputs from `first` on.
absl::Status ReadBatch(tf::OpKernelContext* context, int first,
                       FeatureBatch* batch) {
  const int count = context->num_inputs() - first;
  batch->features.reserve(count);
  for (int i = 0; i < count; ++i) {
    const tf::Tensor& tensor = context->input(first + i);
    if (tensor.dims() != 1 && tensor.dims() != 2) {
      return InvalidArgument("bucketized_features[", i,
                             "] must have rank 1 or 2, got shape ",
                             tensor.shape().DebugString());
    }
    // Unlike dim_size, NumElements is inline, which counts with many features.
    const bool is_vector = tensor.dims() == 1;
    const int64_t rows = is_vector ? tensor.NumElements() : tensor.dim_size(0);
    if (i == 0) batch->rows = rows;
    if (rows != batch->rows) {
      return InvalidArgument("bucketized_features[", i, "] has ", rows,
                             " rows, but the first has ", batch->rows);
    }
    const size_t width = is_vector ? 1 : tensor.dim_size(1);
    batch->features.push_back({Elements<int32_t>(tensor).data(), width});
  }
  return absl::OkStatus();
}

// Calls `task(begin, end)` for blocks of rows, on as many threads as pay.
template <typename Task>
absl::Status ForEachBlock(tf::OpKernelContext* context, int64_t rows,
                          double nanoseconds_per_row, const Task& task) {
  constexpr int64_t kRows = kBlockRows;
  const int64_t blocks = rows / kRows + (rows % kRows != 0);
  const double nanoseconds = std::min(rows * nanoseconds_per_row, 1e15);
  return ParallelFor(context, blocks, nanoseconds, [&](int64_t block) {
    const int64_t begin = block * kRows;
    return FromCore(task(begin, begin + std::min(kRows, rows - begin)));
  });
}

absl::Status CheckNotNegative(int32_t dimension) {
  if (dimension >= 0) return absl::OkStatus();
  return InvalidArgument("logits_dimension must not be negative, got ",
                         dimension);
}

constexpr double kNanosecondsPerTree = 1.5;

class PredictKernel : public LogitsKernel {
 public:
  using LogitsKernel::LogitsKernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    TF_RETURN_IF_ERROR(CheckNotNegative(dimension_));
    Snapshot ensemble;
    TF_RETURN_IF_ERROR(FindEnsemble(context, &ensemble));
    FeatureBatch batch;
    TF_RETURN_IF_ERROR(ReadBatch(context, 1, &batch));
    Span<float> logits;
    TF_RETURN_IF_ERROR(
        AllocateOutput(context, 0, {batch.rows, dimension_}, &logits));
    const size_t trees = ensemble->forest().size();
    // Features of width 0 hold any number of rows in no memory at all. Without
    // logits as well, the first row says all there is to say.
    const bool rows_are_alike =
        logits.empty() &&
        std::all_of(batch.features.begin(), batch.features.end(),
                    [](const Feature& feature) { return feature.width == 0; });
    return ForEachBlock(
        context, rows_are_alike ? std::min<int64_t>(batch.rows, 1) : batch.rows,
        kNanosecondsPerTree * trees, [&](size_t begin, size_t end) {
          return Predict(ensemble->forest(), batch.features, begin, end,
                         dimension_, logits.data() + begin * dimension_);
        });
  }
};

class TrainingPredictKernel : public LogitsKernel {
 public:
  using LogitsKernel::LogitsKernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    TF_RETURN_IF_ERROR(CheckNotNegative(dimension_));
    Snapshot ensemble;
    TF_RETURN_IF_ERROR(FindEnsemble(context, &ensemble));
    FeatureBatch batch;
    TF_RETURN_IF_ERROR(ReadBatch(context, 3, &batch));
    Span<const int32_t> cached_trees, cached_nodes;
    TF_RETURN_IF_ERROR(
        ReadArray(context, "cached_tree_ids", {batch.rows}, &cached_trees));
    TF_RETURN_IF_ERROR(
        ReadArray(context, "cached_node_ids", {batch.rows}, &cached_nodes));
    Span<float> logits;
    Span<int32_t> tree_ids, node_ids;
    TF_RETURN_IF_ERROR(
        AllocateOutput(context, 0, {batch.rows, dimension_}, &logits));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {batch.rows}, &tree_ids));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 2, {batch.rows}, &node_ids));
    if (batch.rows == 0) return absl::OkStatus();

    const CachedBatch cached = {
        batch.features,      static_cast<size_t>(dimension_),
        cached_trees.data(), cached_nodes.data(),
        logits.data(),       tree_ids.data(),
        node_ids.data()};
    // Rows are usually cached in one tree, so the first stands for all.
    const double trees_left =
        std::max<double>(0, 1.0 * ensemble->forest().size() - cached_trees[0]);
    return ForEachBlock(context, batch.rows,
                        kNanosecondsPerRow + kNanosecondsPerTree * trees_left,
                        [&](size_t begin, size_t end) {
                          return PredictSinceCache(*ensemble, cached, begin,
                                                   end);
                        });
  }

  static constexpr double kNanosecondsPerRow = 10;
};

class DebugOutputsKernel : public LogitsKernel {
 public:
  using LogitsKernel::LogitsKernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    if (dimension_ != 1) {
      return InvalidArgument("logits_dimension must be 1, got ", dimension_);
    }
    Snapshot ensemble;
    TF_RETURN_IF_ERROR(FindEnsemble(context, &ensemble));
    const Forest& forest = ensemble->forest();
    FeatureBatch batch;
    TF_RETURN_IF_ERROR(ReadBatch(context, 1, &batch));
    if (forest.empty() && batch.rows > 0) {
      return InvalidArgument(
          "the ensemble in tree_ensemble_handle has no trees");
    }
    Span<tf::tstring> outputs;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {batch.rows}, &outputs));
    return ForEachBlock(context, batch.rows,
                        kNanosecondsPerPath * forest.size(),
                        [&](size_t begin, size_t end) {
                          for (size_t row = begin; row < end; ++row) {
                            std::string output;
                            TFCO_RETURN_IF_ERROR(AppendDebugOutput(
                                forest, batch.features, row, &output));
                            outputs[row] = output;
                          }
                          return Status();
                        });
  }

  static constexpr double kNanosecondsPerPath = 80;
};

TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesPredict", PredictKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesExampleDebugOutputs",
                             DebugOutputsKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesTrainingPredict",
                             TrainingPredictKernel);

}  // namespace
}  // namespace tfco
