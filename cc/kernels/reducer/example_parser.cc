#include "cc/kernels/reducer/example_parser.h"

#include <algorithm>
#include <bitset>

#include "cc/core/example_reader.h"
#include "tensorflow/core/framework/node_def_util.h"

namespace tfco {
namespace {

constexpr size_t kMaxFeatures = 64;

enum Input { kRecord, kNames, kSparseKeys, kDenseKeys, kRaggedKeys, kDefaults };

template <typename T>
bool ReadNumber(std::string_view feature, Value* output) {
  T number;
  if (!ReadSingle(feature, &number)) return false;
  output->SetScalar(tf::DataTypeToEnum<T>::value, Scalar::Of(number));
  return true;
}

bool Read(std::string_view feature, tf::DataType dtype, Value* output) {
  if (dtype == tf::DT_FLOAT) return ReadNumber<float>(feature, output);
  if (dtype == tf::DT_INT64) return ReadNumber<int64_t>(feature, output);
  std::string_view text;
  if (!ReadSingle(feature, &text)) return false;
  tf::Tensor tensor = NewRowTensor(tf::DT_STRING, tf::TensorShape());
  StoreString(text, MutableElements<tf::tstring>(&tensor).data());
  *output = Value(std::move(tensor));
  return true;
}

}  // namespace

bool ParsesScalars(const tf::NodeDef& node) {
  if (node.op() != "ParseExampleV2") return false;
  Shapes shapes;
  int64_t sparse;
  tf::DataTypeVector ragged;
  const auto is_scalar = [](const auto& shape) { return shape.dims() == 0; };
  return tf::GetNodeAttr(node, "dense_shapes", &shapes).ok() &&
         tf::GetNodeAttr(node, "num_sparse", &sparse).ok() && sparse == 0 &&
         tf::GetNodeAttr(node, "ragged_value_types", &ragged).ok() &&
         ragged.empty() && shapes.size() <= kMaxFeatures &&
         std::all_of(shapes.begin(), shapes.end(), is_scalar);
}

bool ParseScalars(Span<Value* const> operands, tf::DataTypeSlice types,
                  Value* outputs) {
  const auto is_default = [](const Value* value) {
    return value->is_scalar || value->tensor->dims() == 0 || value->size() == 0;
  };
  const auto names = Elements<tf::tstring>(*operands[kDenseKeys]->tensor);
  if (operands[kRecord]->tensor->dims() != 0 || names.size() != types.size() ||
      operands[kNames]->size() != 0 || operands[kSparseKeys]->size() != 0 ||
      operands[kRaggedKeys]->size() != 0 ||
      !std::all_of(operands.begin() + kDefaults, operands.end(), is_default)) {
    return false;
  }
  std::string_view entries =
      Elements<tf::tstring>(*operands[kRecord]->tensor)[0];
  if (!OpenExample(&entries)) return false;
  std::bitset<kMaxFeatures> is_found;
  for (std::string_view name, feature; !entries.empty();) {
    if (!TakeFeature(&entries, &name, &feature)) return false;
    const auto is_named = [name](std::string_view each) {
      return each == name;
    };
    const size_t i =
        std::find_if(names.begin(), names.end(), is_named) - names.begin();
    if (i == names.size()) continue;
    if (is_found[i] || !Read(feature, types[i], &outputs[i])) return false;
    is_found[i] = true;
  }
  return is_found.count() == names.size();
}

}  // namespace tfco
