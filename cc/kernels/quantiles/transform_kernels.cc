// BucketizeWithInputBoundaries: how many boundaries, cast to the input's type,
// are at most each value. NaN passes them all.

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <vector>

#include "cc/core/bucketize/search.h"
#include "cc/kernels/kernel.h"

namespace tfco {
namespace {

// Integers truncate, and saturate where a plain cast is undefined.
template <typename T>
T CastBoundary(float boundary) {
  if constexpr (std::is_integral_v<T>) {
    constexpr float kLowest = std::numeric_limits<T>::lowest();
    if (boundary >= -kLowest) return std::numeric_limits<T>::max();
    return static_cast<T>(std::max(boundary, kLowest));
  } else {
    return boundary;
  }
}

template <typename T>
absl::Status Bucketize(Span<const T> values, Span<const float> given,
                       int32_t* buckets) {
  // The search has one integer type.
  using Key = std::conditional_t<std::is_integral_v<T>, int64_t, T>;
  std::vector<Key> boundaries(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (std::isnan(given[i])) {
      return InvalidArgument("boundaries[", i, "] is NaN");
    }
    boundaries[i] = CastBoundary<T>(given[i]);
    if (i > 0 && boundaries[i] < boundaries[i - 1]) {
      return InvalidArgument("boundaries must ascend, but ", given[i],
                             " follows ", given[i - 1]);
    }
  }
  const auto search = [&](Span<const Key> keys) {
    SearchBuckets<Key>(boundaries, Side::kRight, boundaries.size(), keys,
                       buckets);
  };
  if constexpr (std::is_same_v<T, Key>) {
    search(values);
  } else {
    const std::vector<Key> widened(values.begin(), values.end());
    search(widened);
  }
  return absl::OkStatus();
}

class InputBoundariesKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    const tf::Tensor& input = context->input(0);
    // Of any shape: Transform passes [1, n].
    const Span<const float> boundaries = Elements<float>(context->input(1));
    TF_RETURN_IF_ERROR(CheckRange("the number of boundaries", boundaries.size(),
                                  0, kMaxBoundaries));
    Span<int32_t> buckets;
    TF_RETURN_IF_ERROR(
        AllocateOutput(context, 0, input.shape().dim_sizes(), &buckets));
    switch (input.dtype()) {
      case tf::DT_INT32:
        return Bucketize(Elements<int32_t>(input), boundaries, buckets.data());
      case tf::DT_INT64:
        return Bucketize(Elements<int64_t>(input), boundaries, buckets.data());
      case tf::DT_FLOAT:
        return Bucketize(Elements<float>(input), boundaries, buckets.data());
      default:  // The op's definition allows one more type.
        return Bucketize(Elements<double>(input), boundaries, buckets.data());
    }
  }
};

TFCO_REGISTER_REVIVED_KERNEL("BucketizeWithInputBoundaries",
                             InputBoundariesKernel);

}  // namespace
}  // namespace tfco
