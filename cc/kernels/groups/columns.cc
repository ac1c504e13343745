#include "cc/kernels/groups/columns.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_join.h"
#include "cc/kernels/strings.h"

namespace tfco {
namespace {

// In the order of ColumnType.
constexpr tf::DataType kDataTypes[] = {
    tf::DT_BOOL,   tf::DT_INT8,  tf::DT_INT16,  tf::DT_INT32,
    tf::DT_INT64,  tf::DT_UINT8, tf::DT_UINT16, tf::DT_UINT32,
    tf::DT_UINT64, tf::DT_FLOAT, tf::DT_DOUBLE, tf::DT_STRING};

// A small tstring has its bytes inside itself, with room for more than a
// window.
bool TryFingerprints(const void* data, Selection selection, Fingerprint* out) {
  static_assert(TF_TString_SmallCapacity >= Fingerprint::kMaxWhole);
  const auto window_of = [data](size_t index) -> StringWindow {
    const tf::tstring& text = static_cast<const tf::tstring*>(data)[index];
    PrefetchNextChunk(&text);
    if (text.type() != tf::tstring::SMALL) return kNoWindow;
    return {text.data(), text.size()};
  };
  return TryFingerprintsOf(window_of, selection, out);
}

}  // namespace

Column ViewColumn(const tf::Tensor& tensor, ColumnType type) {
  return {type, tensor.data(), nullptr, &ViewStringsOf<tf::tstring>,
          &TryFingerprints};
}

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

void StoreString(std::string_view text, tf::tstring* out) {
  text.copy(AllocateString(text.size(), out), text.size());
}

void StoreKeyPart(const KeyPart& part, ColumnType type, tf::Tensor* tensor,
                  size_t index) {
  if (const auto* text = std::get_if<std::string_view>(&part)) {
    StoreString(*text, static_cast<tf::tstring*>(tensor->data()) + index);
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
