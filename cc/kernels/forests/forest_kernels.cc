#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "cc/core/forests/predict.h"
#include "cc/kernels/kernel.h"
#include "tensorflow/core/platform/denormal.h"

namespace tfco::forests {
namespace {

absl::Status CheckScalar(const tf::Tensor& forest) {
  if (forest.dims() == 0) return absl::OkStatus();
  return InvalidArgument("forest must be a scalar, got shape ",
                         forest.shape().DebugString());
}

absl::Status Parse(const tf::Tensor& forest, Model* model) {
  return FromCore(model->Parse(Elements<tf::tstring>(forest)[0]));
}

// The layouts of the forests in use, by the address of their tensors' memory.
// So a forest needs no resource that a graph would have to initialize.
//
// An entry holds its tensor. Memory that is shared is neither changed nor
// reused, so the address stands for the bytes. An entry whose tensor has no
// other owner is dropped when a forest is added or a kernel ends.
class LayoutCache {
 public:
  static LayoutCache& Global() {
    static auto* const cache = new LayoutCache;
    return *cache;
  }

  // The layout lasts as long as the caller holds `forest`.
  absl::Status Find(const tf::Tensor& forest, const Layout** layout) {
    Entry& entry = EntryOf(forest);
    const std::lock_guard lock(entry.mutex);
    if (!entry.layout) {
      Model model;
      TF_RETURN_IF_ERROR(Parse(forest, &model));
      entry.layout = std::make_unique<Layout>(std::move(model));
    }
    *layout = entry.layout.get();
    return absl::OkStatus();
  }

  void DropUnused() {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const bool is_unused = entry->second.tensor.RefCountIsOne();
      entry = is_unused ? entries_.erase(entry) : std::next(entry);
    }
  }

 private:
  struct Entry {
    explicit Entry(const tf::Tensor& forest) : tensor(forest) {}

    const tf::Tensor tensor;
    std::mutex mutex;  // Only callers of the same forest wait for its layout.
    std::unique_ptr<const Layout> layout;
  };

  Entry& EntryOf(const tf::Tensor& forest) {
    std::unique_lock lock(mutex_);
    const auto [entry, is_new] = entries_.try_emplace(forest.data(), forest);
    Entry& found = entry->second;
    lock.unlock();
    if (is_new) DropUnused();
    return found;
  }

  std::mutex mutex_;
  std::unordered_map<const void*, Entry> entries_;
};

absl::Status ReadInputs(tf::OpKernelContext* context, const Layout& forest,
                        std::vector<Matrix>* matrices, int64_t* rows) {
  size_t features = 0;
  for (int i = 0; i + 1 < context->num_inputs(); ++i) {
    const tf::Tensor& tensor = context->input(i + 1);
    if (tensor.dims() != 1 && tensor.dims() != 2) {
      return InvalidArgument("inputs[", i,
                             "] must have rank 1 or 2, got shape ",
                             tensor.shape().DebugString());
    }
    if (i == 0) *rows = tensor.dim_size(0);
    if (tensor.dim_size(0) != *rows) {
      return InvalidArgument("inputs[", i, "] has ", tensor.dim_size(0),
                             " rows, but the first has ", *rows);
    }
    Matrix& matrix = matrices->emplace_back();
    matrix.width = tensor.dims() == 1 ? 1 : tensor.dim_size(1);
    if (tensor.dtype() == tf::DT_FLOAT) {
      matrix.values = Elements<float>(tensor).data();
    } else {
      matrix.values = Elements<double>(tensor).data();
    }
    features += matrix.width;
  }
  if (features == forest.features) return absl::OkStatus();
  return InvalidArgument("inputs must have ", forest.features,
                         " columns, one for each feature, got ", features);
}

class PredictKernel : public Kernel {
 public:
  explicit PredictKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("output", &output_));
  }
  ~PredictKernel() override { LayoutCache::Global().DropUnused(); }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    // TensorFlow's threads flush subnormals, and the other libraries' do not.
    const tsl::port::ScopedDontFlushDenormal keep_subnormals;
    // A copy, so that the cache sees an owner whatever the executor does.
    const tf::Tensor bytes = context->input(0);
    TF_RETURN_IF_ERROR(CheckScalar(bytes));
    const Layout* forest;
    TF_RETURN_IF_ERROR(LayoutCache::Global().Find(bytes, &forest));
    const tf::DataType dtype = output_ == "leaf"               ? tf::DT_INT32
                               : forest->head.score_bytes == 4 ? tf::DT_FLOAT
                                                               : tf::DT_DOUBLE;
    if (output_type(0) != dtype) {
      return InvalidArgument("dtype must be ", tf::DataTypeString(dtype),
                             " for this forest's ", output_, ", got ",
                             tf::DataTypeString(output_type(0)));
    }
    if (dtype == tf::DT_INT32) {
      return Fill<int32_t>(context, *forest, forest->trees.size(),
                           PredictLeaves);
    }
    return dtype == tf::DT_FLOAT ? FillScores<float>(context, *forest)
                                 : FillScores<double>(context, *forest);
  }

  template <typename Score>
  absl::Status FillScores(tf::OpKernelContext* context, const Layout& forest) {
    const size_t outputs = forest.head.outputs();
    return Fill<Score>(context, forest, outputs,
                       [&](const Layout&, Span<const ColumnValues> batch,
                           size_t begin, size_t end, Score* scores) {
                         PredictRaw(forest, batch, begin, end, scores);
                         if (output_ == "raw") return;
                         ApplyLink<Score>(forest.head,
                                          {scores, (end - begin) * outputs});
                       });
  }

  template <typename T, typename Predict>
  static absl::Status Fill(tf::OpKernelContext* context, const Layout& forest,
                           int64_t width, const Predict& predict) {
    std::vector<Matrix> matrices;
    int64_t rows = 0;
    TF_RETURN_IF_ERROR(ReadInputs(context, forest, &matrices, &rows));
    Span<T> results;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {rows, width}, &results));
    if (results.empty()) return absl::OkStatus();
    const std::vector<ColumnValues> batch = FindColumns(forest, matrices);

    // Long tasks use the caches better, and several for each thread even out.
    const int64_t threads =
        context->device()->tensorflow_cpu_worker_threads()->num_threads;
    const int64_t blocks = rows / kBlockRows / (threads > 1 ? 2 * threads : 1);
    const int64_t task_rows =
        kBlockRows * std::clamp<int64_t>(blocks, 1, kMaxBlocksTogether);
    const double nanoseconds_per_row = 2.0 * forest.columns.size() +
                                       forest.trees.size() +
                                       0.1 * forest.exits.size();
    return ParallelFor(
        context, (rows + task_rows - 1) / task_rows,
        std::min(rows * nanoseconds_per_row, 1e15), [&](int64_t task) {
          const int64_t begin = task * task_rows;
          predict(forest, batch, begin, std::min(rows, begin + task_rows),
                  &results[begin * width]);
          return absl::OkStatus();
        });
  }

  std::string output_;
};

class CheckKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    const tsl::port::ScopedDontFlushDenormal keep_subnormals;
    TF_RETURN_IF_ERROR(CheckScalar(context->input(0)));
    Model model;
    return Parse(context->input(0), &model);
  }
};

TFCO_REGISTER_KERNEL("ForestPredict", PredictKernel);
TFCO_REGISTER_KERNEL("ForestCheck", CheckKernel);

}  // namespace
}  // namespace tfco::forests
