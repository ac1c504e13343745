// What the functions of a reducer take and give: a tensor, or a single number
// that needs none.

#ifndef TFCO_CC_KERNELS_REDUCER_VALUE_H_
#define TFCO_CC_KERNELS_REDUCER_VALUE_H_

#include <optional>
#include <utility>
#include <vector>

#include "cc/core/scalar_ops.h"
#include "cc/kernels/groups/columns.h"
#include "cc/kernels/reducer/row_device.h"

namespace tfco {

// Who else holds a value while a function works on it.
enum class Holder : uint8_t {
  kNobody,  // Unless its tensor's reference count says otherwise.
  kCaller,
  kState,  // The group's state, which the function's results will replace.
};

// Whether a scalar of this type fits in a Scalar and has ScalarOps.
inline bool IsPlainNumber(tf::DataType dtype) {
  return dtype == tf::DT_FLOAT || dtype == tf::DT_DOUBLE ||
         dtype == tf::DT_BOOL || tf::DataTypeIsInteger(dtype);
}

// An axis or an index, if the type is one that TensorFlow gives those.
inline std::optional<int64_t> ToIndex(tf::DataType dtype, Scalar number) {
  if (dtype == tf::DT_INT32) return number.As<int32_t>();
  if (dtype == tf::DT_INT64) return number.As<int64_t>();
  return std::nullopt;
}

struct Value {
  Value() = default;
  explicit Value(tf::Tensor source)
      : dtype(source.dtype()),
        is_scalar(source.dims() == 0 && IsPlainNumber(dtype)) {
    if (is_scalar) {
      scalar = Scalar::Load(source.data(), tf::DataTypeSize(dtype));
    }
    tensor = std::move(source);
  }

  void SetScalar(tf::DataType type, Scalar number) {
    dtype = type;
    is_scalar = true;
    holder = Holder::kNobody;
    scalar = number;
    tensor.reset();
  }

  // Gives a scalar its tensor, if it has none. Throws std::bad_alloc.
  tf::Tensor& AsTensor() {
    if (!tensor) tensor = ToTensor();
    return *tensor;
  }

  // The same for an op's input. A holder has the number but not the tensor that
  // is made for it here, so `held` keeps that in its place.
  tf::Tensor& AsInput(Tensors* held) {
    if (!tensor && holder != Holder::kNobody) held->push_back(AsTensor());
    return AsTensor();
  }

  // Throws std::bad_alloc.
  tf::Tensor ToTensor() const {
    if (tensor) return *tensor;
    tf::Tensor made = NewRowTensor(dtype, tf::TensorShape());
    scalar.Store(made.data(), tf::DataTypeSize(dtype));
    return made;
  }

  std::optional<int64_t> AsIndex() const {
    return is_scalar ? ToIndex(dtype, scalar) : std::nullopt;
  }

  int64_t size() const { return is_scalar ? 1 : tensor->NumElements(); }
  const void* data() const { return is_scalar ? &scalar.bits : tensor->data(); }

  tf::DataType dtype = tf::DT_INVALID;
  bool is_scalar = false;  // Whether `scalar` is set. `tensor` may be, too.
  Holder holder = Holder::kNobody;
  Scalar scalar;
  std::optional<tf::Tensor> tensor;
};

// Copies a scalar without its tensor, whose reference count is slow to change.
inline void Share(const Value& source, Holder holder, Value* target) {
  target->dtype = source.dtype;
  target->is_scalar = source.is_scalar;
  target->holder = holder;
  target->scalar = source.scalar;
  if (source.is_scalar) {
    target->tensor.reset();
  } else {
    target->tensor = source.tensor;
  }
}

using Values = std::vector<Value>;

inline Values ToValues(Tensors tensors) {
  Values values;
  values.reserve(tensors.size());
  for (tf::Tensor& tensor : tensors) values.emplace_back(std::move(tensor));
  return values;
}

inline void AppendTensors(Span<const Value> values, Tensors* tensors) {
  for (const Value& value : values) tensors->push_back(value.ToTensor());
}

inline Tensors ToTensors(Span<const Value> values) {
  Tensors tensors;
  AppendTensors(values, &tensors);
  return tensors;
}

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_VALUE_H_
