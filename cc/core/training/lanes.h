// Sums in the order that TensorFlow 2.8.4's AVX build takes them, a block of
// eight floats at a time. Softmax hessians are singular, so without l2 it is
// rounding that decides the weights, and any other order trains another model.

#ifndef TFCO_CC_CORE_TRAINING_LANES_H_
#define TFCO_CC_CORE_TRAINING_LANES_H_

#include <array>
#include <cmath>
#include <cstddef>

namespace tfco::lanes {

inline constexpr size_t kLanes = 8;
using Block = std::array<float, kLanes>;

// How many of `size` elements lie in whole blocks.
inline size_t InBlocks(size_t size) { return size - size % kLanes; }

inline float Fold4(float a, float b, float c, float d) {
  return (a + c) + (b + d);
}

inline float Fold(const Block& x) {
  return Fold4(x[0] + x[4], x[1] + x[5], x[2] + x[6], x[3] + x[7]);
}

// Adds up `term(i)` for i < size, which must not be 0. Even and odd blocks have
// a sum each, except that an unpaired last one joins when those two have met.
template <typename Term>
float Sum(size_t size, const Term& term) {
  const size_t whole = InBlocks(size), paired = size - size % (2 * kLanes);
  float sum = term(0);
  if (whole > 0) {
    Block block;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      float even = term(lane);
      if (paired > 0) {
        float odd = term(kLanes + lane);
        for (size_t i = 2 * kLanes + lane; i < paired; i += 2 * kLanes) {
          even += term(i);
          odd += term(i + kLanes);
        }
        even += odd;
        if (whole > paired) even += term(paired + lane);
      }
      block[lane] = even;
    }
    sum = Fold(block);
  }
  for (size_t i = whole > 0 ? whole : 1; i < size; ++i) sum += term(i);
  return sum;
}

inline float SquaredNorm(const float* x, size_t size) {
  return Sum(size, [x](size_t i) { return x[i] * x[i]; });
}

inline float Norm(const float* x, size_t size) {
  return std::sqrt(SquaredNorm(x, size));
}

// Element `i` of the negated vector. The two forms differ for +0.
inline float Negated(float x, size_t i, size_t size) {
  return i < InBlocks(size) ? 0.0f - x : -x;
}

// One element of a vector times a matrix: v times one of its columns. After the
// whole blocks, terms are added one by one, except that 2.8.4 takes half a
// block at once in the last column of a matrix of odd size.
inline float ColumnProduct(const float* v, const float* column, size_t size,
                           bool is_last_column) {
  const auto term = [&](size_t i) { return v[i] * column[i]; };
  size_t i = InBlocks(size);
  float sum = 0;
  if (i > 0) {
    Block block = {};
    for (size_t j = 0; j < i; j += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) {
        block[lane] += term(j + lane);
      }
    }
    sum = Fold(block);
  }
  if (is_last_column && size % 2 == 1 && size - i >= 4) {
    sum += Fold4(term(i), term(i + 1), term(i + 2), term(i + 3));
    i += 4;
  }
  for (; i < size; ++i) sum += term(i);
  return sum;
}

}  // namespace tfco::lanes

#endif  // TFCO_CC_CORE_TRAINING_LANES_H_
