// EncodeExamples, which cc/ops/example_ops.cc describes.

#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "cc/core/examples.h"
#include "cc/kernels/kernel.h"
#include "cc/kernels/strings.h"

namespace tfco {
namespace {

template <typename... Parts>
absl::Status WrongShape(std::string_view key, const char* part,
                        const tf::Tensor& tensor, const Parts&... expected) {
  return InvalidArgument("the ", part, " of '", key, "' must have ",
                         expected..., ", got shape ",
                         tensor.shape().DebugString());
}

// The columns of one call, and what they view besides the input tensors.
class Columns {
 public:
  absl::Status AddDense(std::string_view key, const tf::Tensor& values) {
    if (values.dims() == 0) {
      return WrongShape(key, "values", values, "an axis of rows");
    }
    ExampleColumn& column = columns_.emplace_back();
    column.key = key;
    column.num_items = values.dim_size(0);
    column.width =
        column.num_items ? values.NumElements() / column.num_items : 0;
    num_bytes_ += values.TotalBytes();
    switch (values.dtype()) {
      case tf::DT_INT64:
        column.values = Elements<int64_t>(values);
        break;
      case tf::DT_FLOAT:
        column.values = Elements<float>(values);
        break;
      case tf::DT_STRING: {
        const auto strings = Elements<tf::tstring>(values);
        column.values = Span<const std::string_view>(
            views_.emplace_back(strings.begin(), strings.end()));
        break;
      }
      default:
        return InvalidArgument("'", key, "' must be float, int64 or string");
    }
    return absl::OkStatus();
  }

  absl::Status AddRagged(std::string_view key, const tf::Tensor& values,
                         const tf::Tensor& splits, const tf::Tensor& missing) {
    if (splits.dims() != 1 || splits.NumElements() == 0) {
      return WrongShape(key, "row splits", splits, "the shape [rows + 1]");
    }
    TF_RETURN_IF_ERROR(AddDense(key, values));
    columns_.back().row_splits = Elements<int64_t>(splits);
    columns_.back().missing = Elements<bool>(missing);
    return absl::OkStatus();
  }

  absl::Status AddSparse(std::string_view key, const tf::Tensor& values,
                         const tf::Tensor& indices, const tf::Tensor& shape) {
    if (values.dims() != 1) return WrongShape(key, "values", values, "rank 1");
    const int64_t count = values.NumElements();
    if (indices.dims() != 2 || indices.dim_size(0) != count ||
        indices.dim_size(1) != 2) {
      return WrongShape(key, "indices", indices, "the shape [", count, ",2]");
    }
    if (shape.dims() != 1 || shape.NumElements() != 2) {
      return WrongShape(key, "dense shape", shape, "the shape [2]");
    }
    const Span<const int64_t> sizes = Elements<int64_t>(shape);
    std::vector<int64_t>& splits = splits_.emplace_back();
    TF_RETURN_IF_ERROR(FromCore(RowSplitsOfSparse(Elements<int64_t>(indices),
                                                  sizes[0], sizes[1], &splits),
                                "the sparse feature '", key, "' "));
    TF_RETURN_IF_ERROR(AddDense(key, values));
    columns_.back().row_splits = splits;
    return absl::OkStatus();
  }

  absl::Status Encode(tf::OpKernelContext* context) {
    constexpr int64_t kNanosecondsPerFeature = 15, kNanosecondsPerTask = 50'000;
    TF_RETURN_IF_ERROR(FromCore(PrepareExampleColumns(&columns_)));
    const int64_t rows = columns_[0].num_rows();
    Span<tf::tstring> serialized;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {rows}, &serialized));
    if (rows == 0) return absl::OkStatus();
    const int64_t nanoseconds =
        rows * columns_.size() * kNanosecondsPerFeature + num_bytes_ / 4;
    const int64_t step = rows / (nanoseconds / kNanosecondsPerTask + 1) + 1;
    const std::function<char*(size_t, size_t)> allocate = [&](size_t row,
                                                              size_t size) {
      return AllocateString(size, &serialized[row]);
    };
    const auto encode = [&](int64_t task) {
      const int64_t end = std::min(rows, (task + 1) * step);
      return FromCore(EncodeExamples(columns_, task * step, end, allocate));
    };
    return ParallelFor(context, (rows + step - 1) / step, nanoseconds, encode);
  }

 private:
  std::vector<ExampleColumn> columns_;
  std::deque<std::vector<std::string_view>> views_;
  std::deque<std::vector<int64_t>> splits_;
  size_t num_bytes_ = 0;
};

// Gets the input list called `name`, which must have a tensor for each key.
absl::Status ReadList(tf::OpKernelContext* context, const char* name,
                      const std::vector<std::string>& keys,
                      tf::OpInputList* list) {
  TF_RETURN_IF_ERROR(context->input_list(name, list));
  if (static_cast<size_t>(list->size()) == keys.size()) return absl::OkStatus();
  return InvalidArgument(name, " must have a tensor for each of ", keys.size(),
                         " keys, got ", list->size());
}

class EncodeExamplesKernel : public Kernel {
 public:
  explicit EncodeExamplesKernel(tf::OpKernelConstruction* context)
      : Kernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("dense_keys", &dense_));
    OP_REQUIRES_OK(context, context->GetAttr("ragged_keys", &ragged_));
    OP_REQUIRES_OK(context, context->GetAttr("sparse_keys", &sparse_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    Columns columns;
    tf::OpInputList values, splits, missing, indices, shapes;
    TF_RETURN_IF_ERROR(ReadList(context, "dense_values", dense_, &values));
    for (int i = 0; i < values.size(); ++i) {
      TF_RETURN_IF_ERROR(columns.AddDense(dense_[i], values[i]));
    }
    TF_RETURN_IF_ERROR(ReadList(context, "ragged_values", ragged_, &values));
    TF_RETURN_IF_ERROR(
        ReadList(context, "ragged_row_splits", ragged_, &splits));
    TF_RETURN_IF_ERROR(ReadList(context, "ragged_missing", ragged_, &missing));
    for (int i = 0; i < values.size(); ++i) {
      TF_RETURN_IF_ERROR(
          columns.AddRagged(ragged_[i], values[i], splits[i], missing[i]));
    }
    TF_RETURN_IF_ERROR(ReadList(context, "sparse_values", sparse_, &values));
    TF_RETURN_IF_ERROR(ReadList(context, "sparse_indices", sparse_, &indices));
    TF_RETURN_IF_ERROR(ReadList(context, "sparse_shapes", sparse_, &shapes));
    for (int i = 0; i < values.size(); ++i) {
      TF_RETURN_IF_ERROR(
          columns.AddSparse(sparse_[i], values[i], indices[i], shapes[i]));
    }
    return columns.Encode(context);
  }

  std::vector<std::string> dense_, ragged_, sparse_;  // The keys.
};

TFCO_REGISTER_KERNEL("EncodeExamples", EncodeExamplesKernel);

}  // namespace
}  // namespace tfco
