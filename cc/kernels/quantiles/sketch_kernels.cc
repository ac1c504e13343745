#include <mutex>
#include <type_traits>
#include <vector>

#include "cc/core/quantiles/column_sketches.h"
#include "cc/kernels/quantiles/summary_tensors.h"
#include "cc/kernels/shared_resource.h"

namespace tfco {
namespace {

constexpr int64_t kNanosecondsPerValue = 8;
constexpr int64_t kNanosecondsPerQuery = 50'000;

struct SketchResource : SharedResource {
  explicit SketchResource(const SketchOptions& options)
      : SharedResource("QuantileSketch", "sketch"), sketches(options) {}

  std::mutex mutex;
  ColumnSketches sketches;
};

using SketchKernel = LockingKernel<SketchResource>;

tf::DataType ToDataType(ValueType type) {
  return type == ValueType::kFloat32   ? tf::DT_FLOAT
         : type == ValueType::kFloat64 ? tf::DT_DOUBLE
                                       : tf::DT_INT64;
}

// The shape of a result: the column axis, if there is one, then `rest`.
std::vector<int64_t> ResultShape(const ColumnSketches& sketches,
                                 absl::Span<const int64_t> rest) {
  std::vector<int64_t> shape(rest.begin(), rest.end());
  if (sketches.options().num_columns > 0) {
    shape.insert(shape.begin(), sketches.size());
  }
  return shape;
}

class CreateKernel : public Kernel {
 public:
  explicit CreateKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    tf::DataType dtype;
    OP_REQUIRES_OK(context, context->GetAttr("dtype", &dtype));
    for (const ValueType type :
         {ValueType::kFloat32, ValueType::kFloat64, ValueType::kInt64}) {
      if (ToDataType(type) == dtype) type_ = type;
    }
    if (context->HasAttr("shared_name")) {
      OP_REQUIRES_OK(context, context->GetAttr("shared_name", &shared_name_));
    }
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    SketchOptions options = {type_, 0, 0};
    TF_RETURN_IF_ERROR(ReadScalar(context, "epsilon", &options.epsilon));
    TF_RETURN_IF_ERROR(
        ReadScalar(context, "num_columns", &options.num_columns));
    TF_RETURN_IF_ERROR(FromCore(options.Check()));
    const bool needs_name = shared_name_.empty() && IsRootOfSavedGraph(context);
    return OutputHandle<SketchResource>(
        context, needs_name ? name() : shared_name_, options);
  }

  // A SavedModel of format 1 has a SketchCreate where later ones have a
  // SketchShared. A node that a Session took from a function has the call's
  // name and a slash before its own.
  bool IsRootOfSavedGraph(tf::OpKernelContext* context) const {
    return context->session_state() != nullptr &&
           name().find('/') == std::string::npos;
  }

  ValueType type_{};
  std::string shared_name_;
};

// Weights cover leading axes of the values, as [n] and [n, 1] do for [n, k].
bool CoversLeadingAxes(const tf::Tensor& weights, const tf::Tensor& values) {
  int rank = weights.dims();
  while (rank > 0 && weights.dim_size(rank - 1) == 1) --rank;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis >= values.dims() ||
        weights.dim_size(axis) != values.dim_size(axis)) {
      return false;
    }
  }
  return true;
}

absl::Status ReadValues(const tf::Tensor& values,
                        const ColumnSketches& sketches,
                        SketchValues* elements) {
  const int64_t num_columns = sketches.options().num_columns;
  if (num_columns > 0 && (values.dims() == 0 ||
                          values.dim_size(values.dims() - 1) != num_columns)) {
    return InvalidArgument("the last axis of values must hold ", num_columns,
                           " columns, got shape ",
                           values.shape().DebugString());
  }
  if (values.dtype() == tf::DT_FLOAT) *elements = Elements<float>(values);
  if (values.dtype() == tf::DT_DOUBLE) *elements = Elements<double>(values);
  if (values.dtype() == tf::DT_INT64) *elements = Elements<int64_t>(values);
  return absl::OkStatus();
}

class UpdateKernel : public SketchKernel {
 public:
  using SketchKernel::SketchKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    ColumnSketches& sketches = resource.sketches;
    const tf::Tensor& values = context->input(1);
    const double one = 1;
    SketchBatch batch = {{}, {&one, 1}};
    TF_RETURN_IF_ERROR(ReadValues(values, sketches, &batch.values));
    TF_RETURN_IF_ERROR(
        CheckRange("num_weights", context->num_inputs() - 2, 0, 1));
    absl::InlinedVector<int64_t, 4> weights_shape;
    if (context->num_inputs() > 2) {
      const tf::Tensor& weights = context->input(2);
      if (!CoversLeadingAxes(weights, values)) {
        return InvalidArgument(
            "weights of shape ", weights.shape().DebugString(),
            " do not fit values of shape ", values.shape().DebugString(),
            ": give one weight, one for each row or one for each value");
      }
      batch.weights = Elements<double>(weights);
      weights_shape = weights.shape().dim_sizes();
      batch.weights_shape = weights_shape;
    }
    TF_RETURN_IF_ERROR(FromCore(sketches.CheckBatch(batch)));
    ColumnSketches::Update update(batch, &sketches);
    const int64_t nanoseconds = values.NumElements() * kNanosecondsPerValue;
    TF_RETURN_IF_ERROR(
        ParallelFor(context, sketches.size(), nanoseconds, [&](int64_t column) {
          update.Prepare(column);
          return absl::OkStatus();
        }));
    return ParallelFor(context, sketches.size(), values.NumElements(),
                       [&](int64_t column) {
                         update.Commit(column);
                         return absl::OkStatus();
                       });
  }
};

class MergeKernel : public Kernel {
 public:
  explicit MergeKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("as_float64", &as_float64_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    tf::core::RefCountPtr<SketchResource> resource, other;
    TF_RETURN_IF_ERROR(FindResource(context, 0, &resource));
    TF_RETURN_IF_ERROR(FindResource(context, 1, &other));
    // With a copy only one lock is held at a time, so any two merges can
    // overlap and a sketch can merge itself.
    ColumnSketches copy = [&] {
      const std::lock_guard lock(other->mutex);
      return other->sketches;
    }();
    if (as_float64_) TF_RETURN_IF_ERROR(FromCore(copy.WidenToFloat64()));
    const std::lock_guard lock(resource->mutex);
    return FromCore(resource->sketches.Merge(copy));
  }

  bool as_float64_ = false;
};

class CompactKernel : public SketchKernel {
 public:
  explicit CompactKernel(tf::OpKernelConstruction* context)
      : SketchKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("keep_exact", &keep_exact_));
  }

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    const size_t columns = resource.sketches.size();
    return ParallelFor(context, columns, columns * kNanosecondsPerQuery,
                       [&](int64_t column) {
                         resource.sketches.Compact(column, keep_exact_);
                         return absl::OkStatus();
                       });
  }

  bool keep_exact_ = false;
};

absl::Status CheckOutputType(tf::OpKernelContext* context,
                             const ColumnSketches& sketches) {
  const tf::DataType dtype = ToDataType(sketches.options().type);
  if (context->expected_output_dtype(0) != dtype) {
    return InvalidArgument(
        "dtype is ", tf::DataTypeString(context->expected_output_dtype(0)),
        ", but the sketch holds ", tf::DataTypeString(dtype));
  }
  return absl::OkStatus();
}

// Fills output 0 by calling `query(sketch, out)` for each column.
template <typename Query>
absl::Status QueryColumns(tf::OpKernelContext* context,
                          const ColumnSketches& sketches,
                          const tf::TensorShape& shape_of_a_column,
                          const Query& query) {
  TF_RETURN_IF_ERROR(CheckOutputType(context, sketches));
  const int64_t count = shape_of_a_column.num_elements();
  TF_RETURN_IF_ERROR(FromCore(CheckQuerySize(count, sketches.size())));
  return sketches.Visit([&](const auto& columns) {
    using Value = typename std::decay_t<decltype(columns[0])>::value_type;
    Span<Value> output;
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 0, ResultShape(sketches, shape_of_a_column.dim_sizes()),
        &output));
    return ParallelFor(
        context, columns.size(), columns.size() * kNanosecondsPerQuery,
        [&](int64_t i) {
          if (std::is_integral_v<Value> && columns[i].total_weight() == 0) {
            return absl::FailedPreconditionError(absl::StrCat(
                columns.size() > 1 ? absl::StrCat("in column ", i, ", ") : "",
                "the sketch is empty, and int64 has no NaN to say so"));
          }
          query(columns[i], output.subspan(i * count, count));
          return absl::OkStatus();
        });
  });
}

class QuantilesKernel : public SketchKernel {
 public:
  using SketchKernel::SketchKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    const Span<const double> fractions = Elements<double>(context->input(1));
    const tf::TensorShape& shape = context->input(1).shape();
    TF_RETURN_IF_ERROR(FromCore(CheckFractions(fractions, shape.dim_sizes())));
    return QueryColumns(context, resource.sketches, shape,
                        [&](const auto& sketch, auto out) {
                          sketch.Quantiles(fractions, out);
                        });
  }
};

class BoundariesKernel : public SketchKernel {
 public:
  using SketchKernel::SketchKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    int64_t num_bins;
    TF_RETURN_IF_ERROR(ReadScalar(context, "num_bins", &num_bins));
    TF_RETURN_IF_ERROR(CheckRange("num_bins", num_bins, 1, kMaxBins));
    return QueryColumns(
        context, resource.sketches, tf::TensorShape({num_bins - 1}),
        [](const auto& sketch, auto out) { sketch.Boundaries(out); });
  }
};

class RanksKernel : public SketchKernel {
 public:
  using SketchKernel::SketchKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    const ColumnSketches& sketches = resource.sketches;
    SketchValues values;
    TF_RETURN_IF_ERROR(ReadValues(context->input(1), sketches, &values));
    Span<double> ranks;
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 0, context->input(1).shape().dim_sizes(), &ranks));
    const int64_t nanoseconds = sketches.size() * kNanosecondsPerQuery +
                                ranks.size() * kNanosecondsPerValue;
    return ParallelFor(context, sketches.size(), nanoseconds,
                       [&](int64_t column) {
                         sketches.Ranks(column, values, ranks);
                         return absl::OkStatus();
                       });
  }
};

class SummariesKernel : public SketchKernel {
 public:
  using SketchKernel::SketchKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    TF_RETURN_IF_ERROR(CheckOutputType(context, resource.sketches));
    return resource.sketches.Visit([&](const auto& columns) {
      std::vector<decltype(columns[0].FinalSummary())> summaries(
          columns.size());
      TF_RETURN_IF_ERROR(ParallelFor(context, columns.size(),
                                     columns.size() * kNanosecondsPerQuery,
                                     [&](int64_t i) {
                                       summaries[i] = columns[i].FinalSummary();
                                       return absl::OkStatus();
                                     }));
      return WriteSummaries(context, summaries);
    });
  }
};

class TotalsKernel : public SketchKernel {
 public:
  using SketchKernel::SketchKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    const std::vector<int64_t> shape = ResultShape(resource.sketches, {});
    Span<double> weights;
    Span<int64_t> missing;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, shape, &weights));
    TF_RETURN_IF_ERROR(AllocateOutput(context, 1, shape, &missing));
    resource.sketches.Visit([&](const auto& columns) {
      for (size_t i = 0; i < columns.size(); ++i) {
        weights[i] = columns[i].total_weight();
        missing[i] = columns[i].missing_count();
      }
    });
    return absl::OkStatus();
  }
};

class SerializeKernel : public SketchKernel {
 public:
  using SketchKernel::SketchKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    return WriteScalar(context, 0, tf::tstring(resource.sketches.Serialize()));
  }
};

class RestoreKernel : public SketchKernel {
 public:
  using SketchKernel::SketchKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         SketchResource& resource) override {
    tf::tstring bytes;
    TF_RETURN_IF_ERROR(ReadScalar(context, "serialized", &bytes));
    return FromCore(resource.sketches.Restore({bytes.data(), bytes.size()}));
  }
};

class OptionsKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    tf::tstring bytes;
    TF_RETURN_IF_ERROR(ReadScalar(context, "serialized", &bytes));
    SketchOptions options;
    TF_RETURN_IF_ERROR(FromCore(
        ColumnSketches::ReadOptions({bytes.data(), bytes.size()}, &options)));
    TF_RETURN_IF_ERROR(WriteScalar(context, 0, options.epsilon));
    TF_RETURN_IF_ERROR(
        WriteScalar<int32_t>(context, 1, ToDataType(options.type)));
    return WriteScalar(context, 2, options.num_columns);
  }
};

TFCO_REGISTER_KERNEL("SketchCreate", CreateKernel);
TFCO_REGISTER_KERNEL("SketchShared", CreateKernel);
TFCO_REGISTER_KERNEL("SketchUnshare", UnshareKernel<SketchResource>);
TFCO_REGISTER_KERNEL("SketchUpdate", UpdateKernel);
TFCO_REGISTER_KERNEL("SketchMerge", MergeKernel);
TFCO_REGISTER_KERNEL("SketchCompact", CompactKernel);
TFCO_REGISTER_KERNEL("SketchRanks", RanksKernel);
TFCO_REGISTER_KERNEL("SketchQuantiles", QuantilesKernel);
TFCO_REGISTER_KERNEL("SketchBoundaries", BoundariesKernel);
TFCO_REGISTER_KERNEL("SketchSummaries", SummariesKernel);
TFCO_REGISTER_KERNEL("SketchTotals", TotalsKernel);
TFCO_REGISTER_KERNEL("SketchSerialize", SerializeKernel);
TFCO_REGISTER_KERNEL("SketchRestore", RestoreKernel);
TFCO_REGISTER_KERNEL("SketchOptions", OptionsKernel);

}  // namespace
}  // namespace tfco
