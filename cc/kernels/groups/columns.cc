#include "cc/kernels/groups/columns.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_join.h"

namespace tfco {
namespace {

// In the order of ColumnType.
constexpr tf::DataType kDataTypes[] = {
    tf::DT_BOOL,   tf::DT_INT8,  tf::DT_INT16,  tf::DT_INT32,
    tf::DT_INT64,  tf::DT_UINT8, tf::DT_UINT16, tf::DT_UINT32,
    tf::DT_UINT64, tf::DT_FLOAT, tf::DT_DOUBLE, tf::DT_STRING};

}  // namespace

absl::Status ToColumnType(tf::DataType dtype, ColumnType* type) {
  const auto found = std::find(kDataTypes, std::end(kDataTypes), dtype);
  if (found == std::end(kDataTypes)) {
    return InvalidArgument("a column cannot have type ",
                           tf::DataTypeString(dtype));
  }
  *type = static_cast<ColumnType>(found - kDataTypes);
  return absl::OkStatus();
}

tf::DataType ToDataType(ColumnType type) {
  return kDataTypes[static_cast<size_t>(type)];
}

void StoreKeyPart(const KeyPart& part, ColumnType type, tf::Tensor* tensor,
                  size_t index) {
  if (const auto* text = std::get_if<std::string_view>(&part)) {
    static_cast<tf::tstring*>(tensor->data())[index] = *text;
  } else if (const auto* word = std::get_if<int64_t>(&part)) {
    FromWorkingForm(*word, type, tensor->data(), index);
  } else {
    StoreNothing(type, tensor->data(), index);
  }
}

std::string TypeNames(tf::DataTypeSlice types) {
  return absl::StrJoin(types, ", ", [](std::string* out, tf::DataType type) {
    out->append(tf::DataTypeString(type));
  });
}

}  // namespace tfco
