#include "cc/core/trees/wire.h"

namespace tfco::wire {
namespace {

enum WireType {
  kVarint = 0,
  kFixed64 = 1,
  kBytes = 2,
  kStartGroup = 3,
  kEndGroup = 4,
  kFixed32 = 5,
};

// Protobuf's own limit on nesting.
constexpr int kMaxGroupDepth = 100;

uint32_t EndOfGroup(uint32_t tag) { return tag - kStartGroup + kEndGroup; }

bool TakeBytes(std::string_view* input, uint64_t size,
               std::string_view* bytes) {
  if (size > input->size()) return false;
  *bytes = input->substr(0, size);
  input->remove_prefix(size);
  return true;
}

bool TakeTag(std::string_view* input, uint32_t* tag) {
  uint64_t value;
  if (!TakeVarint(input, &value)) return false;
  *tag = static_cast<uint32_t>(value);
  return *tag >> 3 != 0;
}

// Reads what follows the tag of `field`.
bool TakeContent(std::string_view* input, int depth, Field* field) {
  switch (field->tag & 7) {
    case kVarint:
      return TakeVarint(input, &field->integer);
    case kFixed64:
      return TakeBytes(input, 8, &field->bytes);
    case kBytes:
      return TakeVarint(input, &field->integer) &&
             TakeBytes(input, field->integer, &field->bytes);
    case kFixed32:
      return TakeBytes(input, 4, &field->bytes);
    case kStartGroup: {
      const char* const start = input->data();
      for (Field inner; depth < kMaxGroupDepth;) {
        field->bytes = std::string_view(start, input->data() - start);
        if (!TakeTag(input, &inner.tag)) break;
        if (inner.tag == EndOfGroup(field->tag)) return true;
        if (!TakeContent(input, depth + 1, &inner)) break;
      }
      return false;
    }
    default:
      return false;
  }
}

}  // namespace

bool TakeVarint(std::string_view* input, uint64_t* value) {
  *value = 0;
  for (int shift = 0; shift < 64 && !input->empty(); shift += 7) {
    const uint64_t byte = static_cast<uint8_t>(input->front());
    input->remove_prefix(1);
    *value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

bool TakeField(std::string_view* input, Field* field) {
  return TakeTag(input, &field->tag) && TakeContent(input, 0, field);
}

void AppendVarint(uint64_t value, std::string* output) {
  for (; value >= 0x80; value >>= 7) {
    output->push_back(static_cast<char>(value | 0x80));
  }
  output->push_back(static_cast<char>(value));
}

void AppendBytesField(uint32_t number, std::string_view bytes,
                      std::string* output) {
  AppendVarint(Bytes(number), output);
  AppendVarint(bytes.size(), output);
  output->append(bytes);
}

void AppendField(const Field& field, std::string* output) {
  AppendVarint(field.tag, output);
  switch (field.tag & 7) {
    case kVarint:
      return AppendVarint(field.integer, output);
    case kStartGroup: {
      std::string_view rest = field.bytes;
      for (Field inner; TakeField(&rest, &inner);) AppendField(inner, output);
      return AppendVarint(EndOfGroup(field.tag), output);
    }
    case kBytes:
      AppendVarint(field.bytes.size(), output);
  }
  output->append(field.bytes);
}

}  // namespace tfco::wire
