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
#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "cc/core/aggregate/column.h"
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

  // Returns false if the string must be hashed.
  static bool TryWhole(std::string_view text, Fingerprint* out) {
    const char* const bytes = text.data();
    const size_t size = text.size();
    if (size < 8) {
      *out = {Padded(bytes, size), Mark(size)};
      return true;
    }
    if (size > kMaxWhole) return false;
    const uint64_t last = Load<uint32_t>(bytes + size - 4);
    const uint32_t tail = last >> 8 * (kMaxWhole - size);
    *out = {Load<uint64_t>(bytes), tail | Mark(size)};
    return tail < kFirstMark;
  }

  static Fingerprint Hashed(std::string_view text, const SaltArray& salts) {
    return {Hash(text.data(), text.size(), salts), kHashMark};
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

// 12 bytes that can be read. If `length` is at most 12, they begin with a
// string of that length.
struct StringWindow {
  const char* bytes;
  size_t length;
};
inline constexpr StringWindow kNoWindow = {"twelve bytes",
                                           Fingerprint::kMaxWhole + 1};

// Makes fingerprints from `window_of(index)` without a branch on the length.
// Returns false if any string is not held whole.
template <typename WindowOf>
bool TryFingerprintsOf(WindowOf window_of, Selection selection,
                       Fingerprint* out) {
  constexpr size_t kMaxWhole = Fingerprint::kMaxWhole;
  struct Masks {
    uint64_t word;
    uint32_t tail;
    uint32_t mark;
  };
  // By length. Those past 12 are there only to make any 4 bits a safe index.
  static constexpr auto kMasks = [] {
    std::array<Masks, 16> masks = {};
    for (size_t size = 0; size <= kMaxWhole; ++size) {
      const __uint128_t ones = (__uint128_t{1} << 8 * size) - 1;
      masks[size] = {static_cast<uint64_t>(ones),
                     static_cast<uint32_t>(ones >> 64),
                     Fingerprint::Mark(size)};
    }
    return masks;
  }();

  // Where the first string is long, trying is likely to be wasted.
  if (selection.size > 0 && window_of(selection[0]).length > kMaxWhole) {
    return false;
  }
  size_t longest = 0;
  uint32_t highest_tail = 0;
  ForEachSelected(selection, [&](size_t i, size_t index) {
    const auto [bytes, length] = window_of(index);
    const Masks& masks = kMasks[length % kMasks.size()];
    const uint32_t tail = Load<uint32_t>(bytes + 8) & masks.tail;
    out[i] = {Load<uint64_t>(bytes) & masks.word, tail | masks.mark};
    longest = std::max(longest, length);
    highest_tail = std::max(highest_tail, tail);
  });
  return longest <= kMaxWhole && highest_tail < Fingerprint::kFirstMark;
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_FINGERPRINT_H_
