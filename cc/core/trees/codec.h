// Decodes and encodes plain structs as proto3 messages, and loses nothing.
//
// A message derives from wire::Message and lists its members by rising number:
//
//   struct Point : wire::Message {
//     int32_t x = 0;
//     static auto Fields() { return std::tuple(Numbered(1, &Point::x)); }
//   };
//
// A member is an integer, an enum, a bool or a float; a std::optional of a
// message; a std::variant of std::monostate and messages, for a oneof whose
// numbers are consecutive; or a std::vector of int32_t, float, messages or
// std::string_view. The last holds messages that stay encoded.

#ifndef TFCO_CC_CORE_TREES_CODEC_H_
#define TFCO_CC_CORE_TREES_CODEC_H_

#include <cmath>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "cc/core/bytes.h"
#include "cc/core/trees/wire.h"

namespace tfco::wire {

struct Message {
  std::string unknown_fields;  // Encoded, in the order in which they came.
};

template <typename Pointer>
struct Numbered {
  Numbered(uint32_t number, Pointer member) : number(number), member(member) {}

  uint32_t number;
  Pointer member;
};

// Merges untrusted bytes into `message`, and returns false if they are
// malformed. Protobuf's rules apply: the last scalar wins, a submessage that
// comes twice merges, and a oneof keeps its last member.
template <typename M>
[[nodiscard]] bool Decode(std::string_view bytes, M* message);

// Appends the bytes that TensorFlow 2.8.4 gives: fields by rising number, then
// the unknown ones. Repeated numbers are packed. A single number is left out if
// it is 0, as are -0 and subnormals, but an empty submessage stays.
template <typename M>
void Encode(const M& message, std::string* output);

template <typename M>
std::string Encoded(const M& message) {
  std::string bytes;
  Encode(message, &bytes);
  return bytes;
}

// Appends `message` as the field `number` of another.
template <typename M>
void EncodeField(uint32_t number, const M& message, std::string* output) {
  AppendVarint(Bytes(number), output);
  const size_t start = output->size();
  Encode(message, output);
  std::string size;
  AppendVarint(output->size() - start, &size);
  output->insert(start, size);
}

namespace internal {

// What a member makes of a field.
enum Outcome { kNotMine, kRead, kMalformed };

inline Outcome ReadIf(bool well_formed) {
  return well_formed ? kRead : kMalformed;
}

template <typename T>
Outcome Read(const Field& field, uint32_t number, T* scalar) {
  if constexpr (std::is_same_v<T, float>) {
    if (field.tag != Fixed32(number)) return kNotMine;
    return ReadIf(ByteReader(field.bytes).Read(scalar));
  } else {
    if (field.tag != Varint(number)) return kNotMine;
    *scalar = static_cast<T>(field.integer);
    return kRead;
  }
}

template <typename M>
Outcome Read(const Field& field, uint32_t number, std::optional<M>* message) {
  if (field.tag != Bytes(number)) return kNotMine;
  if (!*message) message->emplace();
  return ReadIf(Decode(field.bytes, &**message));
}

template <size_t kIndex = 1, typename... Ms>
Outcome Read(const Field& field, uint32_t number, std::variant<Ms...>* oneof) {
  if constexpr (kIndex == sizeof...(Ms)) {
    return kNotMine;
  } else if (field.tag != Bytes(number)) {
    return Read<kIndex + 1>(field, number + 1, oneof);
  } else {
    if (oneof->index() != kIndex) oneof->template emplace<kIndex>();
    return ReadIf(Decode(field.bytes, &std::get<kIndex>(*oneof)));
  }
}

inline bool Unpack(std::string_view bytes, std::vector<float>* values) {
  ByteReader reader(bytes);
  for (float value; reader.Read(&value);) values->push_back(value);
  return reader.remaining() == 0;
}

inline bool Unpack(std::string_view bytes, std::vector<int32_t>* values) {
  for (uint64_t value; !bytes.empty(); values->push_back(value)) {
    if (!TakeVarint(&bytes, &value)) return false;
  }
  return true;
}

template <typename T>
Outcome Read(const Field& field, uint32_t number, std::vector<T>* list) {
  if constexpr (std::is_arithmetic_v<T>) {
    if (field.tag == Bytes(number)) return ReadIf(Unpack(field.bytes, list));
    T value{};
    const Outcome outcome = Read(field, number, &value);
    if (outcome == kRead) list->push_back(value);
    return outcome;
  } else if (field.tag != Bytes(number)) {
    return kNotMine;
  } else if constexpr (std::is_same_v<T, std::string_view>) {
    list->push_back(field.bytes);
    return kRead;
  } else {
    return ReadIf(Decode(field.bytes, &list->emplace_back()));
  }
}

template <typename T>
void Write(uint32_t number, T scalar, std::string* output) {
  if constexpr (std::is_same_v<T, float>) {
    if (std::isfinite(scalar) && !std::isnormal(scalar)) return;
    AppendVarint(Fixed32(number), output);
    ByteWriter(output).Write(scalar);
  } else if (scalar != T{}) {
    AppendVarint(Varint(number), output);
    AppendVarint(static_cast<int64_t>(scalar), output);
  }
}

template <typename M>
void Write(uint32_t number, const std::optional<M>& message,
           std::string* output) {
  if (message) EncodeField(number, *message, output);
}

template <typename... Ms>
void Write(uint32_t number, const std::variant<std::monostate, Ms...>& oneof,
           std::string* output) {
  number += oneof.index() - 1;
  ((std::holds_alternative<Ms>(oneof)
        ? EncodeField(number, std::get<Ms>(oneof), output)
        : void()),
   ...);
}

template <typename T>
void Write(uint32_t number, const std::vector<T>& list, std::string* output) {
  if (list.empty()) return;
  if constexpr (std::is_same_v<T, float>) {
    const auto* bytes = reinterpret_cast<const char*>(list.data());
    AppendBytesField(number, {bytes, list.size() * sizeof(T)}, output);
  } else if constexpr (std::is_same_v<T, int32_t>) {
    std::string packed;
    for (const int64_t value : list) AppendVarint(value, &packed);
    AppendBytesField(number, packed, output);
  } else if constexpr (std::is_same_v<T, std::string_view>) {
    for (const T bytes : list) AppendBytesField(number, bytes, output);
  } else {
    for (const T& message : list) EncodeField(number, message, output);
  }
}

}  // namespace internal

template <typename M>
bool Decode(std::string_view bytes, M* message) {
  return ForEachField(bytes, [&](const Field& field) {
    internal::Outcome outcome = internal::kNotMine;
    const auto offer = [&](auto known) {
      if (outcome != internal::kNotMine) return;
      outcome = internal::Read(field, known.number, &(message->*known.member));
    };
    std::apply([&](auto... known) { (offer(known), ...); }, M::Fields());
    if (outcome == internal::kNotMine) {
      AppendField(field, &message->unknown_fields);
    }
    return outcome != internal::kMalformed;
  });
}

template <typename M>
void Encode(const M& message, std::string* output) {
  std::apply(
      [&](auto... known) {
        (internal::Write(known.number, message.*known.member, output), ...);
      },
      M::Fields());
  output->append(message.unknown_fields);
}

}  // namespace tfco::wire

#endif  // TFCO_CC_CORE_TREES_CODEC_H_
