#include <algorithm>
#include <cmath>
#include <deque>
#include <type_traits>
#include <vector>

#include "cc/core/bucketize/columns.h"
#include "cc/kernels/kernel.h"

namespace tfco {
namespace {

// Each slice builds its own tree or table, so it is long enough to repay that.
size_t MinSliceLength(size_t num_boundaries) {
  return std::max<size_t>(1 << 16, 64 * num_boundaries);
}

// Longer slices repay it better, as long as each thread still gets a few.
size_t SliceLength(tf::OpKernelContext* context, size_t num_boundaries,
                   size_t num_values) {
  const size_t threads =
      context->device()->tensorflow_cpu_worker_threads()->num_threads;
  return std::max(MinSliceLength(num_boundaries),
                  threads > 1 ? num_values / (4 * threads) + 1 : num_values);
}

// A part of one feature, for one thread to search.
struct Slice {
  Span<const float> boundaries;
  Span<const float> values;
  int32_t* buckets;
};

void AppendSlices(const Slice& feature, size_t length,
                  std::vector<Slice>* slices) {
  for (size_t start = 0; start < feature.values.size(); start += length) {
    const size_t size = std::min(length, feature.values.size() - start);
    slices->push_back({feature.boundaries, feature.values.subspan(start, size),
                       feature.buckets + start});
  }
}

absl::Status CheckBoundaryCount(const tf::Tensor& boundaries) {
  if (boundaries.NumElements() <= int64_t{kMaxBoundaries}) {
    return absl::OkStatus();
  }
  return InvalidArgument("there may be at most ", kMaxBoundaries,
                         " boundaries, got ", boundaries.NumElements());
}

bool HasOneValuePerRow(const tf::Tensor& feature) {
  for (int axis = 1; axis < feature.dims(); ++axis) {
    if (feature.dim_size(axis) != 1) return false;
  }
  return feature.dims() > 0;
}

class StockBucketizeKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    const int num_features = context->num_outputs();
    if (num_features == 0) {
      return InvalidArgument("float_values must hold a feature, got 0");
    }
    // 2.8.4 checks only the first list, and flattens the others.
    if (const tf::Tensor& first = context->input(num_features);
        first.dims() != 1) {
      return InvalidArgument(
          "bucket_boundaries[0] must be a vector, got shape ",
          first.shape().DebugString());
    }
    std::vector<Slice> slices;
    int64_t nanoseconds = 0;
    for (int i = 0; i < num_features; ++i) {
      const tf::Tensor& values = context->input(i);
      const tf::Tensor& boundaries = context->input(num_features + i);
      if (!HasOneValuePerRow(values)) {
        return InvalidArgument("float_values[", i,
                               "] must have shape [n] or [n, 1], got ",
                               values.shape().DebugString());
      }
      TF_RETURN_IF_ERROR(CheckBoundaryCount(boundaries));
      Span<int32_t> buckets;
      TF_RETURN_IF_ERROR(
          AllocateOutput(context, i, {values.dim_size(0)}, &buckets));
      AppendSlices({Elements<float>(boundaries), Elements<float>(values),
                    buckets.data()},
                   SliceLength(context, boundaries.NumElements(),
                               buckets.size() * num_features),
                   &slices);
      nanoseconds += buckets.size();
    }
    return ParallelFor(context, slices.size(), nanoseconds, [&](int64_t i) {
      SearchBucketsLikeStock(slices[i].boundaries, slices[i].values,
                             slices[i].buckets);
      return absl::OkStatus();
    });
  }
};

template <typename T>
Span<const T> WithoutTrailingNan(Span<const T> numbers) {
  size_t size = numbers.size();
  while (size > 0 && std::isnan(numbers[size - 1])) --size;
  return numbers.subspan(0, size);
}

// Boundaries come as the widest type of the values' kind.
template <typename T, typename Boundary, typename Bucket>
class SearchBucketsKernel : public Kernel {
 public:
  explicit SearchBucketsKernel(tf::OpKernelConstruction* context)
      : Kernel(context) {
    std::string side;
    OP_REQUIRES_OK(context, context->GetAttr("side", &side));
    side_ = side == "left" ? Side::kLeft : Side::kRight;
    OP_REQUIRES_OK(context, context->GetAttr("nan_bucket", &nan_bucket_));
    OP_REQUIRES_OK(context, CheckRange("the length of nan_bucket",
                                       nan_bucket_.size(), 0, 1));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    const tf::Tensor& values = context->input(0);
    const tf::Tensor& given = context->input(1);
    const bool is_matrix = given.dims() == 2;
    if (!is_matrix && given.dims() != 1) {
      return InvalidArgument(
          "boundaries must be a vector or a matrix, got shape ",
          given.shape().DebugString());
    }
    const int64_t num_lists = is_matrix ? given.dim_size(0) : 1;
    const int64_t last_axis =
        values.dims() ? values.dim_size(values.dims() - 1) : 1;
    if (num_lists != 1 && num_lists != last_axis) {
      return InvalidArgument(
          "boundaries has ", num_lists,
          " rows, one for each column, but values has shape ",
          values.shape().DebugString());
    }
    TF_RETURN_IF_ERROR(CheckBoundaryCount(given));
    Span<Bucket> buckets;
    TF_RETURN_IF_ERROR(
        AllocateOutput(context, 0, values.shape().dim_sizes(), &buckets));
    if (buckets.empty() && given.NumElements() == 0) return absl::OkStatus();

    const size_t width = given.dim_size(given.dims() - 1);
    std::deque<std::vector<T>> narrowed;
    std::vector<Span<const T>> lists;
    for (int64_t i = 0; i < num_lists; ++i) {
      auto list = Elements<Boundary>(given).subspan(i * width, width);
      if (is_matrix) list = WithoutTrailingNan(list);
      const Status status = CheckAscending(list);
      TF_RETURN_IF_ERROR(num_lists > 1
                             ? FromCore(status, "for column ", i, ", ")
                             : FromCore(status));
      if constexpr (std::is_same_v<T, Boundary>) {
        lists.push_back(list);
      } else {
        lists.push_back(narrowed.emplace_back(NarrowBoundaries(list, side_)));
      }
    }
    const int32_t nan_bucket = nan_bucket_.empty() ? width : nan_bucket_[0];
    const Span<const T> all = Elements<T>(values);
    // Columns and wide buckets go through copies, which should stay in cache.
    const size_t length = num_lists == 1 && sizeof(Bucket) == 4
                              ? SliceLength(context, width, all.size())
                              : MinSliceLength(width);
    // Whole rows, and enough of them to repay a search tree for each column.
    const size_t step =
        std::max(length / num_lists, 32 * width + 1) * num_lists;
    return ParallelFor(
        context, (all.size() + step - 1) / step, all.size(), [&](int64_t i) {
          const size_t start = i * step;
          SearchBucketsByColumn<T>(
              lists, side_, nan_bucket,
              all.subspan(start, std::min(step, all.size() - start)),
              &buckets[start]);
          return absl::OkStatus();
        });
  }

  Side side_;
  std::vector<int32_t> nan_bucket_;
};

TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesBucketize", StockBucketizeKernel);

#define TFCO_REGISTER_SEARCH(T, Boundary, Bucket)                      \
  REGISTER_KERNEL_BUILDER(Name("Tfco>SearchBuckets")                   \
                              .Device(tf::DEVICE_CPU)                  \
                              .TypeConstraint<T>("T")                  \
                              .TypeConstraint<Boundary>("Tboundaries") \
                              .TypeConstraint<Bucket>("out_type"),     \
                          SearchBucketsKernel<T, Boundary, Bucket>)
TFCO_REGISTER_SEARCH(float, double, int32_t);
TFCO_REGISTER_SEARCH(float, double, int64_t);
TFCO_REGISTER_SEARCH(double, double, int32_t);
TFCO_REGISTER_SEARCH(double, double, int64_t);
TFCO_REGISTER_SEARCH(int64_t, int64_t, int32_t);
TFCO_REGISTER_SEARCH(int64_t, int64_t, int64_t);

}  // namespace
}  // namespace tfco
