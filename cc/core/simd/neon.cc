// The routines for NEON, which every 64-bit Arm CPU has. vector-inl.h gives the
// contract of each definition.

#if defined(__AARCH64EL__)
#include <arm_neon.h>

#include "cc/core/simd/target.h"

namespace tfco {
constexpr size_t kVectorBytes = 16;
constexpr size_t kRegisters = 32;
constexpr size_t kPermuteBytes = 64;
constexpr size_t kMaxLookupBytes = 64;
}  // namespace tfco

#include "cc/core/simd/vector-inl.h"

namespace tfco {
namespace {

template <typename T>
Vector<T> LoadFirst(const T* source, size_t count) {
  if (count == kLanes<T>) return Load(source);
  Vector<T> vector = {};
  for (size_t i = 0; i < count; ++i) vector[i] = source[i];
  return vector;
}

// The instructions pick bytes, so each index becomes those of its bytes.
template <size_t kSize, typename T>
Vector<T> Permute(const T* table, Indices<T> indices) {
  const uint8x16_t lanes = {0, 1, 2,  3,  4,  5,  6,  7,
                            8, 9, 10, 11, 12, 13, 14, 15};
  const uint8x16_t within = lanes % uint8_t{sizeof(T)};
  const uint8x16_t spread = vqtbl1q_u8(uint8x16_t(indices), lanes - within);
  const uint8x16_t picks =
      (spread * uint8_t{sizeof(T)} + within) % uint8_t{kPermuteBytes};
  const auto* const bytes = reinterpret_cast<const uint8_t*>(table);
  if constexpr (kSize <= kLanes<T>) {
    return Vector<T>(vqtbl1q_u8(vld1q_u8(bytes), picks));
  } else {
    return Vector<T>(vqtbl4q_u8(vld1q_u8_x4(bytes), picks));
  }
}

template <typename T>
uint32_t LessBits(Vector<T> a, Vector<T> b) {
  const uint32x4_t bits =
      sizeof(T) == 4 ? uint32x4_t{1, 2, 4, 8} : uint32x4_t{1, 0, 2, 0};
  return vaddvq_u32(uint32x4_t(a < b) & bits);
}

template <typename T>
uint32_t CountLess(const Sixteen<T>& a, const Sixteen<T>& b) {
  Indices<T> counts = {};
  for (size_t v = 0; v < Sixteen<T>::kVectors; ++v) {
    counts -= a.vectors[v] < b.vectors[v];
  }
  return vaddvq_u32(uint32x4_t(counts));
}

template <typename T>
void Order(Vector<T>& low, Vector<T>& high) {
  const Vector<T> a = low, b = high;
  if constexpr (std::is_same_v<T, float>) {
    low = vminq_f32(a, b);
    high = vmaxq_f32(a, b);
  } else if constexpr (std::is_same_v<T, double>) {
    low = vminq_f64(a, b);
    high = vmaxq_f64(a, b);
  } else {
    low = b < a ? b : a;
    high = b < a ? a : b;
  }
}

Bytes ReplaceIfGreater(Bytes a, Bytes b, Bytes held, Bytes from, Bytes to) {
  return ((a > b) & (held == from)) ? to : held;
}

Bytes ReplaceIfEqual(Bytes a, Bytes b, Bytes held, Bytes from, Bytes to) {
  return ((a == b) & (held == from)) ? to : held;
}

Bytes PickBytes(const uint8_t* table, Bytes indices) {
  return Bytes(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(indices)));
}

Vector<int32_t> SetBitPositions(uint32_t bits) {
  const uint16x8_t positions = vmovl_u8(vld1_u8(kSetBitPositions[bits].data()));
  return Vector<int32_t>(vmovl_u16(vget_low_u16(positions)));
}

}  // namespace
}  // namespace tfco

#include "cc/core/simd/routines-inl.h"

namespace tfco {
extern constexpr Routines kNeonRoutines = kRoutines;
}  // namespace tfco

#endif  // defined(__AARCH64EL__)
