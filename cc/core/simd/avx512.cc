// The routines for AVX-512. vector-inl.h gives the contract of each definition.

#if defined(__x86_64__)
#include <immintrin.h>

#include "cc/core/simd/target.h"

TFCO_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,popcnt")

namespace tfco {
constexpr size_t kVectorBytes = 64;
constexpr size_t kRegisters = 32;
constexpr size_t kPermuteBytes = 128;
constexpr size_t kMaxLookupBytes = 1024;
}  // namespace tfco

#include "cc/core/simd/vector-inl.h"

namespace tfco {
namespace {

// The forms without a mask make GCC 12 warn of a variable of its own.
constexpr __mmask16 kAll16 = 0xFFFF;
constexpr __mmask8 kAll8 = 0xFF;

template <typename T>
Vector<T> LoadFirst(const T* source, size_t count) {
  const size_t words = count * sizeof(T) / 4;
  return Vector<T>(_mm512_maskz_loadu_epi32((1u << words) - 1, source));
}

template <size_t kSize, typename T>
Vector<T> Permute(const T* table, Indices<T> indices) {
  const __m512i first = __m512i(Load(table)), at = __m512i(indices);
  if constexpr (kSize <= kLanes<T>) {
    return Vector<T>(sizeof(T) == 4
                         ? _mm512_maskz_permutexvar_epi32(kAll16, at, first)
                         : _mm512_maskz_permutexvar_epi64(kAll8, at, first));
  } else {
    const __m512i second = __m512i(Load(table + kLanes<T>));
    return Vector<T>(sizeof(T) == 4
                         ? _mm512_permutex2var_epi32(first, at, second)
                         : _mm512_permutex2var_epi64(first, at, second));
  }
}

template <typename T>
uint32_t LessBits(Vector<T> a, Vector<T> b) {
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
  } else if constexpr (std::is_same_v<T, double>) {
    return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ);
  } else if constexpr (sizeof(T) == 4) {
    return _mm512_cmplt_epi32_mask(__m512i(a), __m512i(b));
  } else {
    return _mm512_cmplt_epi64_mask(__m512i(a), __m512i(b));
  }
}

template <typename T>
uint32_t CountLess(const Sixteen<T>& a, const Sixteen<T>& b) {
  uint32_t bits = LessBits<T>(a.vectors[0], b.vectors[0]);
  if constexpr (sizeof(T) == 8) {
    bits = _mm512_kunpackb(LessBits<T>(a.vectors[1], b.vectors[1]), bits);
  }
  return __builtin_popcount(bits);
}

// The maximum is a ^ b ^ minimum: one instruction, for units that would idle.
template <typename T>
void Order(Vector<T>& low, Vector<T>& high) {
  constexpr int kXorOfThree = 0x96;
  const Vector<T> a = low, b = high;
  if constexpr (std::is_same_v<T, float>) {
    low = _mm512_maskz_min_ps(kAll16, a, b);
  } else if constexpr (std::is_same_v<T, double>) {
    low = _mm512_maskz_min_pd(kAll8, a, b);
  } else {
    low = Vector<T>(_mm512_maskz_min_epi64(kAll8, __m512i(a), __m512i(b)));
  }
  high = Vector<T>(_mm512_ternarylogic_epi32(__m512i(a), __m512i(b),
                                             __m512i(low), kXorOfThree));
}

Bytes ReplaceIfGreater(Bytes a, Bytes b, Bytes held, Bytes from, Bytes to) {
  const __mmask64 greater = _mm512_cmpgt_epi8_mask(__m512i(a), __m512i(b));
  const __mmask64 replace =
      _mm512_mask_cmpeq_epi8_mask(greater, __m512i(held), __m512i(from));
  return Bytes(_mm512_mask_mov_epi8(__m512i(held), replace, __m512i(to)));
}

Bytes ReplaceIfEqual(Bytes a, Bytes b, Bytes held, Bytes from, Bytes to) {
  const __mmask64 equal = _mm512_cmpeq_epi8_mask(__m512i(a), __m512i(b));
  const __mmask64 replace =
      _mm512_mask_cmpeq_epi8_mask(equal, __m512i(held), __m512i(from));
  return Bytes(_mm512_mask_mov_epi8(__m512i(held), replace, __m512i(to)));
}

Bytes PickBytes(const uint8_t* table, Bytes indices) {
  const __m512i four_times = _mm512_maskz_broadcast_i32x4(
      kAll16, _mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
  return Bytes(_mm512_shuffle_epi8(four_times, __m512i(indices)));
}

Vector<int32_t> SetBitPositions(uint32_t bits) {
  const __m512i lanes =
      _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  return Vector<int32_t>(_mm512_mask_compress_epi32(lanes, bits, lanes));
}

}  // namespace
}  // namespace tfco

#include "cc/core/simd/routines-inl.h"

TFCO_END_TARGET

namespace tfco {
extern constexpr Routines kAvx512Routines = kRoutines;
}  // namespace tfco

#endif  // defined(__x86_64__)
