#include "cc/kernels/reducer/shortcuts.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "cc/kernels/reducer/example_parser.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/kernels/tensor_list.h"

namespace tfco {
namespace {

// Beyond this, the kernel's vector code is faster.
constexpr int64_t kMaxElements = 24;

// IEEE 754 fixes their results, so vector code gives those of scalar code.
// Eigen may approximate a square root, or negate by subtracting from zero.
constexpr std::string_view kExactOnVectors[] = {
    "Add",     "AddV2",     "Sub",     "Mul",          "RealDiv",
    "Square",  "Maximum",   "Minimum", "Equal",        "NotEqual",
    "Less",    "LessEqual", "Greater", "GreaterEqual", "SquaredDifference",
    "SelectV2"};

// The numbers of an operand. A scalar is broadcast.
class Numbers {
 public:
  explicit Numbers(const Value& value)
      : data_(static_cast<const char*>(value.data())),
        size_(tf::DataTypeSize(value.dtype)),
        stride_(value.is_scalar ? 0 : size_) {}

  Scalar operator[](int64_t i) const {
    return Scalar::Load(data_ + i * stride_, size_);
  }

 private:
  const char* const data_;
  const size_t size_;
  const size_t stride_;
};

bool IsVector(const Value* value) {
  return !value->is_scalar && value->tensor->dims() == 1;
}

// A tensor whose elements are `get(index)`.
template <typename Get>
Value Generate(tf::DataType dtype, const tf::TensorShape& shape, Get get) {
  tf::Tensor tensor = NewRowTensor(dtype, shape);
  char* const data = static_cast<char*>(tensor.data());
  const size_t size = tf::DataTypeSize(dtype);
  for (int64_t i = 0, count = shape.num_elements(); i < count; ++i) {
    get(i).Store(data + i * size, size);
  }
  return Value(std::move(tensor));
}

// For scalars and tensors of one shape.
bool Elementwise(const ShortcutCall& call, Value* output) {
  const Span<Value* const> operands = call.operands;
  const tf::TensorShape* shape = nullptr;
  for (const Value* operand : operands) {
    if (operand->is_scalar) continue;
    if (shape != nullptr && *shape != operand->tensor->shape()) return false;
    shape = &operand->tensor->shape();
  }
  if (call.scalar_op == nullptr || shape == nullptr ||
      shape->num_elements() > kMaxElements) {
    return false;
  }
  const Numbers a(*operands[0]), b(*operands[operands.size() / 2]),
      c(*operands.back());
  Scalar results[kMaxElements];
  for (int64_t i = 0, count = shape->num_elements(); i < count; ++i) {
    if (!call.scalar_op(a[i], b[i], c[i], &results[i])) return false;
  }
  *output = Generate(call.output_types[0], *shape,
                     [&](int64_t i) { return results[i]; });
  return true;
}

// Like the kernels, gives a view of the operand.
bool AddAxis(const ShortcutCall& call, int64_t axis, Value* output) {
  const tf::Tensor& tensor = call.operands[0]->AsInput(call.held);
  tf::TensorShape shape = tensor.shape();
  if (axis < 0) axis += shape.dims() + 1;
  tf::Tensor view;
  if (axis < 0 || axis > shape.dims() ||
      !shape.InsertDimWithStatus(axis, 1).ok() ||
      !view.CopyFrom(tensor, shape)) {
    return false;
  }
  *output = Value(std::move(view));
  return true;
}

bool ExpandDims(const ShortcutCall& call, Value* output) {
  const std::optional<int64_t> axis = call.operands[1]->AsIndex();
  return axis && AddAxis(call, *axis, output);
}

// Along the first axis: one tensor, or any number of scalars.
bool Pack(const ShortcutCall& call, Value* output) {
  const Span<Value* const> parts = call.operands;
  if (parts.size() == 1) return AddAxis(call, 0, output);
  const auto is_scalar = [](const Value* part) { return part->is_scalar; };
  if (!std::all_of(parts.begin(), parts.end(), is_scalar)) return false;
  *output = Generate(parts[0]->dtype, {int64_t(parts.size())},
                     [parts](int64_t i) { return parts[i]->scalar; });
  return true;
}

// `vector[i]` is StridedSlice(vector, [i], [i + 1], [1]), which shrinks the
// axis.
bool IsIndexing(const tf::NodeDef& node) {
  const auto mask = [&node](const char* name) {
    int64_t bits = 0;
    tf::TryGetNodeAttr(node, name, &bits);
    return bits;
  };
  return node.op() == "StridedSlice" && mask("shrink_axis_mask") == 1 &&
         !(mask("begin_mask") || mask("end_mask") || mask("ellipsis_mask") ||
           mask("new_axis_mask"));
}

bool Index(const ShortcutCall& call, Value* output) {
  const auto only_entry = [](const Value* value) {
    return ToIndex(value->dtype, Numbers(*value)[0]);
  };
  const Span<Value* const> operands = call.operands;
  const Value& vector = *operands[0];
  if (!IsPlainNumber(vector.dtype) ||
      !std::all_of(operands.begin(), operands.end(), IsVector) ||
      operands[1]->size() != 1 || operands[2]->size() != 1 ||
      operands[3]->size() != 1 || only_entry(operands[3]) != 1) {
    return false;
  }
  const std::optional<int64_t> index = only_entry(operands[1]);
  const int64_t size = vector.size();
  // Of a vector of one, the kernel gives a view.
  if (size == 1 || !index || *index < -size || *index >= size) return false;
  output->SetScalar(vector.dtype,
                    Numbers(vector)[*index < 0 ? *index + size : *index]);
  return true;
}

// Sorted, with equal values in the order of their indices. For k = 1 the kernel
// takes a maximum instead, which may turn -0 into 0.
template <typename T>
bool TopK(const ShortcutCall& call, Value* outputs) {
  const Value& vector = *call.operands[0];
  const int64_t k = call.operands[1]->AsIndex().value_or(0);
  if (!IsVector(&vector) || vector.size() > kMaxElements || k < 2 ||
      k > vector.size() || call.output_types[1] != tf::DT_INT32) {
    return false;
  }
  const Span<const T> values = Elements<T>(*vector.tensor);
  int32_t order[kMaxElements];
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) return false;
    size_t place = i;
    for (; place > 0 && values[order[place - 1]] < values[i]; --place) {
      order[place] = order[place - 1];
    }
    order[place] = i;
  }
  const tf::TensorShape shape({k});
  outputs[0] = Generate(vector.dtype, shape, [&](int64_t i) {
    return Scalar::Of(values[order[i]]);
  });
  outputs[1] = Generate(tf::DT_INT32, shape,
                        [&](int64_t i) { return Scalar::Of(order[i]); });
  return true;
}

Shortcut FindTopK(const tf::NodeDef& node) {
  bool is_sorted = false;
  tf::DataType dtype = tf::DT_INVALID;
  tf::TryGetNodeAttr(node, "sorted", &is_sorted);
  tf::TryGetNodeAttr(node, "T", &dtype);
  if (!is_sorted) return nullptr;
  if (dtype == tf::DT_FLOAT) return TopK<float>;
  if (dtype == tf::DT_DOUBLE) return TopK<double>;
  if (dtype == tf::DT_INT32) return TopK<int32_t>;
  return dtype == tf::DT_INT64 ? TopK<int64_t> : nullptr;
}

bool ListLength(const ShortcutCall& call, Value* output) {
  const tf::Tensor& tensor = *call.operands[0]->tensor;
  const auto* const list =
      tensor.dims() == 0
          ? Elements<tf::Variant>(tensor)[0].get<tf::TensorList>()
          : nullptr;
  if (list == nullptr) return false;
  output->SetScalar(tf::DT_INT32, Scalar::Of<int32_t>(list->tensors().size()));
  return true;
}

bool Parse(const ShortcutCall& call, Value* outputs) {
  return ParseScalars(call.operands, call.output_types, outputs);
}

}  // namespace

Shortcut FindShortcut(const tf::NodeDef& node) {
  const std::string& op = node.op();
  int64_t axis = 0;
  tf::TryGetNodeAttr(node, "axis", &axis);
  if (std::count(std::begin(kExactOnVectors), std::end(kExactOnVectors), op)) {
    return Elementwise;
  }
  if (op == "Pack" && axis == 0) return Pack;
  if (op == "ExpandDims") return ExpandDims;
  if (op == "TopKV2") return FindTopK(node);
  if (op == "TensorListLength") return ListLength;
  if (IsIndexing(node)) return Index;
  return ParsesScalars(node) ? Parse : nullptr;
}

}  // namespace tfco
