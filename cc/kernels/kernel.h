// What every kernel shares: error handling, argument checks, sharding and
// registration.

#ifndef TFCO_CC_KERNELS_KERNEL_H_
#define TFCO_CC_KERNELS_KERNEL_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <new>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "cc/core/huge_pages.h"
#include "cc/core/span.h"
#include "cc/core/status.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tfco {

namespace tf = ::tensorflow;

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(Status::Invalid(parts...).message());
}

// A failure of the core becomes InvalidArgument, with `context` in front.
template <typename... Parts>
absl::Status FromCore(const Status& status, const Parts&... context) {
  return status.ok() ? absl::OkStatus()
                     : InvalidArgument(context..., status.message());
}

inline absl::Status CheckRange(const char* name, int64_t value, int64_t low,
                               int64_t high) {
  if (low <= value && value <= high) return absl::OkStatus();
  return InvalidArgument(name, " must be between ", low, " and ", high,
                         ", got ", value);
}

absl::Status OutOfMemory();

// Calls `body`. Running out of memory becomes a status, not an abort.
template <typename Body>
absl::Status CatchOutOfMemory(const Body& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
  } catch (const std::length_error&) {
  }
  return OutOfMemory();
}

// A kernel that returns its status. The op's name is put before any message.
class Kernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  void Compute(tf::OpKernelContext* context) final;

 private:
  virtual absl::Status Run(tf::OpKernelContext* context) = 0;
};

// The elements of a tensor in row-major order. Unlike Tensor::flat, these
// accept a buffer of any alignment.
template <typename T>
Span<const T> Elements(const tf::Tensor& tensor) {
  return {static_cast<const T*>(tensor.data()),
          static_cast<size_t>(tensor.NumElements())};
}
template <typename T>
Span<T> MutableElements(tf::Tensor* tensor) {
  return {static_cast<T*>(tensor->data()),
          static_cast<size_t>(tensor->NumElements())};
}

// Reads the input called `name`, which must have rank 0.
template <typename T>
absl::Status ReadScalar(tf::OpKernelContext* context, std::string_view name,
                        T* value) {
  const tf::Tensor* tensor;
  TF_RETURN_IF_ERROR(context->input(name, &tensor));
  if (tensor->dims() != 0) {
    return InvalidArgument(name, " must be a scalar, got shape ",
                           tensor->shape().DebugString());
  }
  *value = Elements<T>(*tensor)[0];
  return absl::OkStatus();
}

// Allocates output `index` and gives its elements.
template <typename T>
absl::Status AllocateOutput(tf::OpKernelContext* context, int index,
                            absl::Span<const int64_t> dimensions,
                            Span<T>* elements) {
  tf::TensorShape shape;
  TF_RETURN_IF_ERROR(tf::TensorShape::BuildTensorShape(dimensions, &shape));
  tf::Tensor* tensor;
  TF_RETURN_IF_ERROR(context->allocate_output(index, shape, &tensor));
  *elements = MutableElements<T>(tensor);
  // Faulting in a large output by small pages takes longer than most kernels.
  AdviseHugePages(elements->data(), elements->size() * sizeof(T));
  return absl::OkStatus();
}

template <typename T>
absl::Status WriteScalar(tf::OpKernelContext* context, int index, T value) {
  Span<T> output;
  TF_RETURN_IF_ERROR(AllocateOutput(context, index, {}, &output));
  output[0] = std::move(value);
  return absl::OkStatus();
}

template <typename T>
absl::Status WriteVector(tf::OpKernelContext* context, int index,
                         const std::vector<T>& elements) {
  Span<T> output;
  TF_RETURN_IF_ERROR(AllocateOutput(
      context, index, {static_cast<int64_t>(elements.size())}, &output));
  std::copy(elements.begin(), elements.end(), output.begin());
  return absl::OkStatus();
}

// Calls `task(i)` for each i in [0, count), on the calling thread and, where
// the work repays waking them, on the intra-op pool. `nanoseconds` estimates
// all tasks together. Every task treats subnormals as the caller does.
// Returns the failure with the lowest index, and fails only if a task does.
absl::Status ParallelFor(tf::OpKernelContext* context, int64_t count,
                         int64_t nanoseconds,
                         const std::function<absl::Status(int64_t)>& task);

#define TFCO_REGISTER_KERNEL(name, ...)                              \
  REGISTER_KERNEL_BUILDER(Name("Tfco>" name).Device(tf::DEVICE_CPU), \
                          __VA_ARGS__)

// For an op that TensorFlow defines but has no kernel for: serves our op and
// TensorFlow's.
#define TFCO_REGISTER_REVIVED_KERNEL(name, ...) \
  TFCO_REGISTER_KERNEL(name, __VA_ARGS__);      \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), __VA_ARGS__)

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_KERNEL_H_
