// The routines for AVX2. vector-inl.h gives the contract of each definition.

#if defined(__x86_64__)
#include <immintrin.h>

#include "cc/core/simd/target.h"

TFCO_BEGIN_TARGET("avx2,popcnt")

namespace tfco {
constexpr size_t kVectorBytes = 32;
constexpr size_t kRegisters = 16;
constexpr size_t kPermuteBytes = 32;
constexpr size_t kMaxLookupBytes = 64;
}  // namespace tfco

#include "cc/core/simd/vector-inl.h"

namespace tfco {
namespace {

template <typename T>
Vector<T> LoadFirst(const T* source, size_t count) {
  const int32_t words = count * sizeof(T) / 4;
  const auto wanted = Vector<int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < words;
  return Vector<T>(_mm256_maskload_epi32(reinterpret_cast<const int*>(source),
                                         __m256i(wanted)));
}

// Shuffles within each half of a register are cheaper than those across.
template <size_t kSize, typename T>
Vector<T> Permute(const T* table, Indices<T> indices) {
  const __m256i all = __m256i(Load(table));
  const __m256i twice =
      _mm256_broadcastsi128_si256(_mm256_castsi256_si128(all));
  if constexpr (sizeof(T) == 4 && kSize <= 4) {
    return Vector<T>(_mm256_permutevar_ps(__m256(twice), __m256i(indices)));
  } else if constexpr (sizeof(T) == 4) {
    return Vector<T>(_mm256_permutevar8x32_epi32(all, __m256i(indices)));
  } else if constexpr (kSize <= 2) {
    return Vector<T>(
        _mm256_permutevar_pd(__m256d(twice), __m256i(indices + indices)));
  } else {
    const __m256i words =
        _mm256_shuffle_epi32(__m256i(indices + indices), 0b10'10'00'00) |
        _mm256_set1_epi64x(int64_t{1} << 32);
    return Vector<T>(_mm256_permutevar8x32_epi32(all, words));
  }
}

template <typename T>
uint32_t LessBits(Vector<T> a, Vector<T> b) {
  return sizeof(T) == 4 ? _mm256_movemask_ps(__m256(a < b))
                        : _mm256_movemask_pd(__m256d(a < b));
}

template <typename T>
uint32_t CountLess(const Sixteen<T>& a, const Sixteen<T>& b) {
  __m256i less[Sixteen<T>::kVectors];
  for (size_t v = 0; v < Sixteen<T>::kVectors; ++v) {
    less[v] = __m256i(a.vectors[v] < b.vectors[v]);
  }
  __m256i two_bytes_each = _mm256_packs_epi32(less[0], less[1]);
  if constexpr (sizeof(T) == 8) {
    two_bytes_each = _mm256_packs_epi32(two_bytes_each,
                                        _mm256_packs_epi32(less[2], less[3]));
  }
  return __builtin_popcount(_mm256_movemask_epi8(two_bytes_each)) / 2u;
}

template <typename T>
void Order(Vector<T>& low, Vector<T>& high) {
  const Vector<T> a = low, b = high;
  if constexpr (std::is_same_v<T, float>) {
    low = _mm256_min_ps(a, b);
    high = _mm256_max_ps(a, b);
  } else if constexpr (std::is_same_v<T, double>) {
    low = _mm256_min_pd(a, b);
    high = _mm256_max_pd(a, b);
  } else {
    const Vector<T> swap = (b < a) & (a ^ b);
    low ^= swap;
    high ^= swap;
  }
}

Bytes ReplaceIfGreater(Bytes a, Bytes b, Bytes held, Bytes from, Bytes to) {
  const __m256i replace = __m256i((a > b) & (held == from));
  return Bytes(_mm256_blendv_epi8(__m256i(held), __m256i(to), replace));
}

Bytes ReplaceIfEqual(Bytes a, Bytes b, Bytes held, Bytes from, Bytes to) {
  const __m256i replace = __m256i((a == b) & (held == from));
  return Bytes(_mm256_blendv_epi8(__m256i(held), __m256i(to), replace));
}

Bytes PickBytes(const uint8_t* table, Bytes indices) {
  const __m256i twice = _mm256_broadcastsi128_si256(
      _mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return Bytes(_mm256_shuffle_epi8(twice, __m256i(indices)));
}

Vector<int32_t> SetBitPositions(uint32_t bits) {
  return Vector<int32_t>(
      _mm256_cvtepu8_epi32(_mm_loadu_si64(kSetBitPositions[bits].data())));
}

}  // namespace
}  // namespace tfco

#include "cc/core/simd/routines-inl.h"

TFCO_END_TARGET

namespace tfco {
extern constexpr Routines kAvx2Routines = kRoutines;
}  // namespace tfco

#endif  // defined(__x86_64__)
