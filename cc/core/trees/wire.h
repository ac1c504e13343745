// The protocol buffer wire format. Generated code would tie the library to one
// protobuf release, and TensorFlow changes it from version to version.

#ifndef TFCO_CC_CORE_TREES_WIRE_H_
#define TFCO_CC_CORE_TREES_WIRE_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace tfco::wire {

// The tags of field `number`, one for each wire type that we interpret.
constexpr uint32_t Varint(uint32_t number) { return number << 3 | 0; }
constexpr uint32_t Bytes(uint32_t number) { return number << 3 | 2; }
constexpr uint32_t Fixed32(uint32_t number) { return number << 3 | 5; }

struct Field {
  uint32_t tag = 0;
  uint64_t integer = 0;    // Of a Varint field.
  std::string_view bytes;  // Of any but a Varint field.
};

// These read untrusted bytes from the front of `input`, and return false if
// they are malformed. A group is taken whole, with its fields as `bytes`.
[[nodiscard]] bool TakeVarint(std::string_view* input, uint64_t* value);
[[nodiscard]] bool TakeField(std::string_view* input, Field* field);

// Calls `visit(field)` for each field. Returns false if a call does, or if the
// message is malformed.
template <typename Visit>
[[nodiscard]] bool ForEachField(std::string_view message, const Visit& visit) {
  for (Field field; !message.empty();) {
    if (!TakeField(&message, &field) || !visit(field)) return false;
  }
  return true;
}

void AppendVarint(uint64_t value, std::string* output);
void AppendBytesField(uint32_t number, std::string_view bytes,
                      std::string* output);

// Appends a field that TakeField gave, with every varint in its shortest form.
void AppendField(const Field& field, std::string* output);

}  // namespace tfco::wire

#endif  // TFCO_CC_CORE_TREES_WIRE_H_
