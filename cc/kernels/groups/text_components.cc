#include "cc/kernels/groups/text_components.h"

#include <utility>
#include <vector>

#include "cc/kernels/groups/columns.h"

namespace tfco {
namespace {

absl::Status Refuse(const char* demand, const tf::Tensor& tensor) {
  return InvalidArgument(demand, ", got ", tf::DataTypeString(tensor.dtype()),
                         tensor.shape().DebugString());
}

std::string_view BytesOf(const tf::Tensor& tensor) {
  const Span<const char> bytes = Elements<char>(tensor);
  return {bytes.data(), bytes.size()};
}

}  // namespace

absl::Status ToOffsetText(const tf::Tensor& offsets, const tf::Tensor& bytes,
                          std::shared_ptr<const Text>* text) {
  if (bytes.dtype() != tf::DT_UINT8) {
    return Refuse("the bytes must be uint8", bytes);
  }
  const auto make = [&](auto numbers) {
    return FromCore(MakeOffsetText(numbers, BytesOf(bytes), text));
  };
  if (offsets.dtype() == tf::DT_INT32) return make(Elements<int32_t>(offsets));
  if (offsets.dtype() == tf::DT_INT64) return make(Elements<int64_t>(offsets));
  return Refuse("the offsets must be int32 or int64", offsets);
}

absl::Status ToViewText(const tf::Tensor& views, Span<const tf::Tensor> buffers,
                        std::shared_ptr<const Text>* text) {
  if (views.dtype() != tf::DT_UINT8 || views.dims() != 2 ||
      views.dim_size(1) != kViewBytes) {
    return Refuse("the views must be uint8[n,16]", views);
  }
  std::vector<std::string_view> contents;
  for (const tf::Tensor& buffer : buffers) {
    if (buffer.dtype() != tf::DT_UINT8) {
      return Refuse("the buffers must be uint8", buffer);
    }
    contents.push_back(BytesOf(buffer));
  }
  *text = MakeViewText(BytesOf(views), std::move(contents));
  return absl::OkStatus();
}

absl::Status ToCodedText(const tf::Tensor& codes, CodedText::Entries entries,
                         std::shared_ptr<const Text>* text) {
  ColumnType type;
  if (!tf::DataTypeIsInteger(codes.dtype()) ||
      !ToColumnType(codes.dtype(), &type).ok()) {
    return Refuse("the codes must be integers", codes);
  }
  *text = std::make_shared<CodedText>(ViewColumn(codes, type),
                                      codes.NumElements(), std::move(entries));
  return absl::OkStatus();
}

}  // namespace tfco
