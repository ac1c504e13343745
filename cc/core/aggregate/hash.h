// Hashes that are salted afresh in every process, so that no input can be
// prepared to collide. No result depends on them.

#ifndef TFCO_CC_CORE_AGGREGATE_HASH_H_
#define TFCO_CC_CORE_AGGREGATE_HASH_H_

#include <array>
#include <cstdint>
#include <random>

namespace tfco {

using SaltArray = std::array<uint64_t, 3>;

inline const SaltArray& Salts() {
  static const auto salts = [] {
    std::random_device device;
    std::uniform_int_distribution<uint64_t> any;
    return std::array{any(device), any(device), any(device)};
  }();
  return salts;
}

// Both halves of the full product, so that every bit reaches every other.
inline uint64_t Mix(uint64_t a, uint64_t b) {
  const __uint128_t product = static_cast<__uint128_t>(a) * b;
  return static_cast<uint64_t>(product >> 64 ^ product);
}

// Use the top bits. One product leaves patterns in evenly spaced words; two do
// not. `more` is any further bits of the key.
inline uint64_t HashWord(int64_t word, uint64_t salt, uint32_t more = 0) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return Mix(word ^ salt, kGoldenRatio + more) * kGoldenRatio;
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_HASH_H_
