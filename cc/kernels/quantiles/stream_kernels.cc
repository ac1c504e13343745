// The summary and quantile stream ops of TensorFlow 2.8.4. A call validates
// and allocates everything before it changes the resource.

#include <algorithm>
#include <mutex>
#include <vector>

#include "cc/core/quantiles/checks.h"
#include "cc/core/quantiles/stock_stream.h"
#include "cc/kernels/resource.h"

namespace tfco {
namespace {

constexpr int64_t kMaxStreams = 1 << 20;
constexpr int64_t kMaxElements = int64_t{1} << 62;

constexpr int64_t kNanosecondsPerValue = 12;
constexpr int64_t kNanosecondsPerFlush = 20'000;

struct QuantileStreamResource : tf::ResourceBase {
  QuantileStreamResource(Thinning thinning, int64_t num_streams)
      : thinning(thinning), streams(num_streams), boundaries(num_streams) {}

  std::string DebugString() const override { return "QuantileStreamResource"; }

  absl::Status CheckOnePerStream(const char* name, size_t count) const {
    if (count == streams.size()) return absl::OkStatus();
    return InvalidArgument(name, " is ", count, ", but the resource has ",
                           streams.size(), " streams");
  }

  void EmptyStreams() {
    for (StockStream& stream : streams) stream = {};
  }

  const Thinning thinning;
  std::mutex mutex;
  std::vector<StockStream> streams;
  std::vector<std::vector<float>> boundaries;
};

absl::Status ReadEpsilon(tf::OpKernelContext* context, float* epsilon) {
  TF_RETURN_IF_ERROR(ReadScalar(context, "epsilon", epsilon));
  return FromCore(CheckEpsilon(*epsilon));
}

// Threads may write different outputs at once.
absl::Status WriteSummary(tf::OpKernelContext* context, int index,
                          const StockSummary& summary) {
  Span<float> output;
  TF_RETURN_IF_ERROR(AllocateOutput(
      context, index, {static_cast<int64_t>(summary.size()), 4}, &output));
  std::copy(summary.begin(), summary.end(),
            reinterpret_cast<StockRow*>(output.data()));
  return absl::OkStatus();
}

class MakeSummariesKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    const int num_features = context->num_outputs();
    if (num_features == 0) {
      return InvalidArgument("float_values must hold a feature, got 0");
    }
    float epsilon;
    TF_RETURN_IF_ERROR(ReadEpsilon(context, &epsilon));
    const size_t size = context->input(0).NumElements();
    for (int i = 1; i < num_features; ++i) {
      if (const size_t other = context->input(i).NumElements(); other != size) {
        return InvalidArgument("float_values[", i, "] has ", other,
                               " values, but float_values[0] has ", size);
      }
    }
    const Span<const float> weights =
        Elements<float>(context->input(num_features));
    if (weights.size() != 1 && weights.size() != size) {
      return InvalidArgument("example_weights must hold 1 or ", size,
                             " weights, got ", weights.size());
    }
    TF_RETURN_IF_ERROR(FromCore(CheckStockWeights(weights)));

    const int64_t nanoseconds = num_features * size * kNanosecondsPerValue;
    return ParallelFor(context, num_features, nanoseconds, [&](int64_t i) {
      StockSummary summary;
      TF_RETURN_IF_ERROR(
          FromCore(MakeStockSummary(Elements<float>(context->input(i)), weights,
                                    epsilon, &summary),
                   "example_weights: "));
      return WriteSummary(context, i, summary);
    });
  }
};

class CreateKernel : public Kernel {
 public:
  explicit CreateKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("max_elements", &max_elements_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    float epsilon;
    int64_t num_streams;
    TF_RETURN_IF_ERROR(ReadEpsilon(context, &epsilon));
    TF_RETURN_IF_ERROR(ReadScalar(context, "num_streams", &num_streams));
    TF_RETURN_IF_ERROR(CheckRange("num_streams", num_streams, 0, kMaxStreams));
    TF_RETURN_IF_ERROR(
        CheckRange("max_elements", max_elements_, 1, kMaxElements));
    return CreateResourceOnce(
        context, tf::core::RefCountPtr<QuantileStreamResource>(
                     new QuantileStreamResource(
                         StockThinning(epsilon, max_elements_), num_streams)));
  }

  int64_t max_elements_;
};

using StreamKernel = LockingKernel<QuantileStreamResource>;

class AddSummariesKernel : public StreamKernel {
 public:
  using StreamKernel::StreamKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         QuantileStreamResource& resource) override {
    std::vector<Span<const StockRow>> summaries(context->num_inputs() - 1);
    TF_RETURN_IF_ERROR(resource.CheckOnePerStream("the number of summaries",
                                                  summaries.size()));
    int64_t nanoseconds = 0;
    for (size_t i = 0; i < summaries.size(); ++i) {
      const tf::Tensor& tensor = context->input(i + 1);
      if (tensor.dims() != 2 || tensor.dim_size(1) != 4) {
        return InvalidArgument("summaries[", i,
                               "] must have shape [rows, 4], got ",
                               tensor.shape().DebugString());
      }
      summaries[i] =
          Span(static_cast<const StockRow*>(tensor.data()), tensor.dim_size(0));
      TF_RETURN_IF_ERROR(FromCore(
          resource.streams[i].CheckInsertable(resource.thinning, summaries[i]),
          "summaries[", i, "]: "));
      nanoseconds += summaries[i].size() * kNanosecondsPerValue;
    }
    std::vector<StockStream> streams = resource.streams;
    TF_RETURN_IF_ERROR(
        ParallelFor(context, streams.size(), nanoseconds, [&](int64_t i) {
          streams[i].Insert(resource.thinning, summaries[i]);
          return absl::OkStatus();
        }));
    resource.streams = std::move(streams);
    return absl::OkStatus();
  }
};

class FlushSummariesKernel : public StreamKernel {
 public:
  using StreamKernel::StreamKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         QuantileStreamResource& resource) override {
    const int64_t count = context->num_outputs();
    TF_RETURN_IF_ERROR(resource.CheckOnePerStream("num_features", count));
    TF_RETURN_IF_ERROR(ParallelFor(
        context, count, count * kNanosecondsPerFlush, [&](int64_t i) {
          return WriteSummary(context, i, resource.streams[i].FinalSummary());
        }));
    resource.EmptyStreams();
    return absl::OkStatus();
  }
};

class FlushKernel : public StreamKernel {
 public:
  explicit FlushKernel(tf::OpKernelConstruction* context)
      : StreamKernel(context) {
    OP_REQUIRES_OK(
        context, context->GetAttr("generate_quantiles", &generate_quantiles_));
  }

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         QuantileStreamResource& resource) override {
    int64_t num_buckets;
    TF_RETURN_IF_ERROR(ReadScalar(context, "num_buckets", &num_buckets));
    TF_RETURN_IF_ERROR(CheckRange("num_buckets", num_buckets, 2, kMaxBins));
    const int64_t count = resource.streams.size();
    if (generate_quantiles_) {
      TF_RETURN_IF_ERROR(FromCore(CheckQuerySize(num_buckets, count)));
    }
    std::vector<std::vector<float>> boundaries(count);
    TF_RETURN_IF_ERROR(ParallelFor(
        context, count, count * kNanosecondsPerFlush, [&](int64_t i) {
          StockSummary summary = resource.streams[i].FinalSummary();
          if (generate_quantiles_ && summary.empty()) {
            return absl::FailedPreconditionError(absl::StrCat(
                "generate_quantiles needs data, but stream ", i, " is empty"));
          }
          boundaries[i] =
              generate_quantiles_
                  ? StockQuantiles(summary, num_buckets)
                  : StockBoundaries(std::move(summary), num_buckets);
          return absl::OkStatus();
        }));
    resource.boundaries = std::move(boundaries);
    resource.EmptyStreams();
    return absl::OkStatus();
  }

  bool generate_quantiles_;
};

class GetBoundariesKernel : public StreamKernel {
 public:
  using StreamKernel::StreamKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         QuantileStreamResource& resource) override {
    TF_RETURN_IF_ERROR(
        resource.CheckOnePerStream("num_features", context->num_outputs()));
    for (int i = 0; i < context->num_outputs(); ++i) {
      TF_RETURN_IF_ERROR(WriteVector(context, i, resource.boundaries[i]));
    }
    return absl::OkStatus();
  }
};

class DeserializeKernel : public StreamKernel {
 public:
  using StreamKernel::StreamKernel;

 private:
  absl::Status RunLocked(tf::OpKernelContext* context,
                         QuantileStreamResource& resource) override {
    std::vector<std::vector<float>> boundaries(context->num_inputs() - 1);
    TF_RETURN_IF_ERROR(resource.CheckOnePerStream(
        "the number of bucket_boundaries", boundaries.size()));
    for (size_t i = 0; i < boundaries.size(); ++i) {
      const tf::Tensor& tensor = context->input(i + 1);
      if (tensor.dims() != 1) {
        return InvalidArgument("bucket_boundaries[", i,
                               "] must be a vector, got shape ",
                               tensor.shape().DebugString());
      }
      const Span<const float> list = Elements<float>(tensor);
      boundaries[i].assign(list.begin(), list.end());
    }
    resource.boundaries = std::move(boundaries);
    return absl::OkStatus();
  }
};

TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesMakeQuantileSummaries",
                             MakeSummariesKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesQuantileStreamResourceHandleOp",
                             tf::ResourceHandleOp<QuantileStreamResource>);
TFCO_REGISTER_REVIVED_KERNEL("IsBoostedTreesQuantileStreamResourceInitialized",
                             IsInitializedKernel<QuantileStreamResource>);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesCreateQuantileStreamResource",
                             CreateKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesQuantileStreamResourceAddSummaries",
                             AddSummariesKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesFlushQuantileSummaries",
                             FlushSummariesKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesQuantileStreamResourceFlush",
                             FlushKernel);
TFCO_REGISTER_REVIVED_KERNEL(
    "BoostedTreesQuantileStreamResourceGetBucketBoundaries",
    GetBoundariesKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesQuantileStreamResourceDeserialize",
                             DeserializeKernel);

}  // namespace
}  // namespace tfco
