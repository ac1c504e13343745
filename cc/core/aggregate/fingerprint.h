// Twelve bytes that stand for a string. They hold a short one whole, so that
// comparing two is comparing the strings, and the hash of any other:
//
//   string          word                 tail
//   0 to 11 bytes   bytes 0-7, padded    bytes 8-10, padded, then 0xF0 + length
//   12 bytes        bytes 0-7            bytes 8-11
//   longer          a hash               0, 0, 0, 0xFF
//
// Twelve bytes that end in 0xF0 or more, as no UTF-8 does, count as longer.

#ifndef TFCO_CC_CORE_AGGREGATE_FINGERPRINT_H_
#define TFCO_CC_CORE_AGGREGATE_FINGERPRINT_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "cc/core/aggregate/hash.h"

namespace tfco {

// Reads a number at any alignment.
template <typename Number>
Number Load(const char* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

struct Fingerprint {
  static constexpr size_t kMaxWhole = 12;
  static constexpr uint32_t kFirstMark = 0xF0u << 24;
  static constexpr uint32_t kHashMark = 0xFFu << 24;

  // What is added to the tail of a string that is held whole.
  static constexpr uint32_t Mark(size_t size) {
    return size < kMaxWhole ? kFirstMark + (size << 24) : 0;
  }

  static Fingerprint Of(std::string_view text, const SaltArray& salts) {
    const char* const bytes = text.data();
    const size_t size = text.size();
    if (size < 8) return {Padded(bytes, size), Mark(size)};
    if (size <= kMaxWhole) {
      const uint64_t last = Load<uint32_t>(bytes + size - 4);
      const uint32_t tail = last >> 8 * (kMaxWhole - size);
      if (tail < kFirstMark) return {Load<uint64_t>(bytes), tail | Mark(size)};
    }
    return {Hash(bytes, size, salts), kHashMark};
  }

  bool is_hash() const { return tail == kHashMark; }

  uint64_t word;
  uint32_t tail;

 private:
  // Of fewer than 8 bytes. Overlapping loads avoid a loop: "abcde" is "abcd"
  // ORed with "bcde" one byte further up.
  static uint64_t Padded(const char* bytes, size_t size) {
    const auto at = [=](auto width, size_t place) {
      return uint64_t{Load<decltype(width)>(bytes + place)} << 8 * place;
    };
    if (size >= 4) return at(uint32_t{}, 0) | at(uint32_t{}, size - 4);
    if (size == 0) return 0;
    return at(uint8_t{}, 0) | at(uint8_t{}, size / 2) | at(uint8_t{}, size - 1);
  }

  // Of at least 8 bytes.
  static uint64_t Hash(const char* bytes, size_t size, const SaltArray& salts) {
    const char* const end = bytes + size;
    uint64_t hash = Mix(salts[0] ^ size, salts[1]);
    for (; end - bytes > 16; bytes += 16) {
      hash = Mix(Load<uint64_t>(bytes) ^ salts[2],
                 Load<uint64_t>(bytes + 8) ^ hash);
    }
    return Mix(Load<uint64_t>(std::min(bytes, end - 8)) ^ salts[2],
               Load<uint64_t>(end - 8) ^ hash);
  }
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_FINGERPRINT_H_
