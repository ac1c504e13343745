#include "cc/core/stock_math.h"

#include <cmath>
#include <cstdint>
#include <cstring>

namespace tfco {
namespace {

// Half of one of stock's blocks: a register on every processor.
using Floats = float __attribute__((vector_size(16)));
using Integers = int32_t __attribute__((vector_size(16)));
constexpr size_t kLanes = 4, kBlock = 8;

Floats ToFloats(Integers n) { return __builtin_convertvector(n, Floats); }

Floats PowerOfTwo(Integers n) { return (Floats)((n + 127) << 23); }

// Cephes' method: exp(x) = 2^n * exp(r), with n the integer nearest x / ln 2.
// The order of every operation shows in the result.
Floats Polynomial(Floats input) {
  constexpr float kLimit = 88.723f;
  Floats x = input < kLimit ? input : kLimit;
  x = x > -kLimit ? x : -kLimit;

  const Floats rounded_up = x * 1.44269504088896341f + 0.5f;
  Integers n = __builtin_convertvector(rounded_up, Integers);
  n += ToFloats(n) > rounded_up;  // True is -1, so this is the floor.
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats r =
      (x - ToFloats(n) * 0.693359375f) + ToFloats(n) * 2.12194440e-4f;

  const Floats square = r * r;
  const Floats high =
      (1.9875691500e-4f * r + 1.3981999507e-3f) * r + 8.3334519073e-3f;
  const Floats low =
      (4.1665795894e-2f * r + 1.6666665459e-1f) * r + 5.0000001201e-1f;
  const Floats exp_r = (high * (square * r) + low) * square + (r + 1.0f);

  // 2^n itself may be out of range.
  const Floats result = exp_r * PowerOfTwo(n >> 1) * PowerOfTwo(n - (n >> 1));
  return input == input ? result : input;
}

}  // namespace

void ExpLikeStock(Span<const float> values, float* results) {
  const size_t in_blocks = values.size() / kBlock * kBlock;
  for (size_t i = 0; i < in_blocks; i += kLanes) {
    Floats lanes;
    std::memcpy(&lanes, &values[i], sizeof lanes);
    lanes = Polynomial(lanes);
    std::memcpy(results + i, &lanes, sizeof lanes);
  }
  for (size_t i = in_blocks; i < values.size(); ++i) {
    results[i] = std::exp(values[i]);
  }
}

void ReciprocalLikeStock(Span<const float> values, float* results) {
  for (size_t i = 0; i < values.size(); ++i) results[i] = 1.0f / values[i];
}

}  // namespace tfco
