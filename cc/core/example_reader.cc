#include "cc/core/example_reader.h"

#include <cstring>

#include "cc/core/trees/wire.h"

namespace tfco {
namespace {

enum FeatureField { kBytesList = 1, kFloatList = 2, kInt64List = 3 };

// TensorFlow's parser knows a tag only as one byte.
bool Take(std::string_view* input, uint32_t number, std::string_view* content) {
  wire::Field field;
  if (input->empty() || uint8_t(input->front()) != wire::Bytes(number) ||
      !wire::TakeField(input, &field)) {
    return false;
  }
  *content = field.bytes;
  return true;
}

// Replaces a message by the content of its only field.
bool Unwrap(std::string_view* message, uint32_t number) {
  std::string_view rest = *message;
  return Take(&rest, number, message) && rest.empty();
}

}  // namespace

bool OpenExample(std::string_view* example) { return Unwrap(example, 1); }

bool TakeFeature(std::string_view* entries, std::string_view* name,
                 std::string_view* feature) {
  return Take(entries, 1, feature) && Take(feature, 1, name) &&
         Unwrap(feature, 2);
}

bool ReadSingle(std::string_view feature, std::string_view* value) {
  *value = feature;
  return Unwrap(value, kBytesList) && Unwrap(value, 1);
}

bool ReadSingle(std::string_view feature, float* value) {
  if (!Unwrap(&feature, kFloatList) || !Unwrap(&feature, 1) ||
      feature.size() != sizeof *value) {
    return false;
  }
  std::memcpy(value, feature.data(), sizeof *value);
  return true;
}

bool ReadSingle(std::string_view feature, int64_t* value) {
  uint64_t bits;
  if (!Unwrap(&feature, kInt64List) || !Unwrap(&feature, 1) ||
      !wire::TakeVarint(&feature, &bits) || !feature.empty()) {
    return false;
  }
  *value = static_cast<int64_t>(bits);
  return true;
}

}  // namespace tfco
