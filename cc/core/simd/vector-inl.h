// The compiler's vector types at the width of one instruction set, and the few
// operations on them that C++ has no operator for.
//
// To add an instruction set, give it a row in isa.cc and a file like avx2.cc,
// which defines these constants, includes this header, and defines the
// primitives that it declares:
//
//   kVectorBytes     The width of a register.
//   kRegisters       How many there are.
//   kPermuteBytes    The size of the table that Permute reads.
//   kMaxLookupBytes  The largest table in which LookUp beats a load per lane.

#ifndef TFCO_CC_CORE_SIMD_VECTOR_INL_H_
#define TFCO_CC_CORE_SIMD_VECTOR_INL_H_

namespace tfco {
namespace {

template <typename T, size_t kBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kBytes)));
};
template <typename T, size_t kBytes = kVectorBytes>
using Vector = typename VectorOf<T, kBytes>::Type;

using Bytes = Vector<int8_t>;

template <typename T>
constexpr size_t kLanes = kVectorBytes / sizeof(T);

// The integer that is as wide as T, which has 4 or 8 bytes.
template <typename T>
using IntegerLike = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <typename T>
using Indices = Vector<IntegerLike<T>>;

// Sixteen numbers, in as many registers as that takes.
template <typename T>
struct Sixteen {
  static constexpr size_t kVectors = 16 / kLanes<T>;
  Vector<T> vectors[kVectors];
};

// The primitives. T is float, double, int32_t or int64_t.

// Reads source[0, count), and fills up with zeros. count <= kLanes<T>.
template <typename T>
TFCO_INLINE Vector<T> LoadFirst(const T* source, size_t count);

// table[index % size] for each index, in a table of kPermuteBytes. If kSize is
// less than that size, the indices are below kSize and the rest may be unread.
template <size_t kSize, typename T>
TFCO_INLINE Vector<T> Permute(const T* table, Indices<T> indices);

// Bit i is set if a[i] < b[i].
template <typename T>
TFCO_INLINE uint32_t LessBits(Vector<T> a, Vector<T> b);

// In how many places a < b.
template <typename T>
TFCO_INLINE uint32_t CountLess(const Sixteen<T>& a, const Sixteen<T>& b);

// Swaps the lanes in which high < low. Equal lanes must have equal bits, and
// none may be NaN or subnormal.
template <typename T>
TFCO_INLINE void Order(Vector<T>& low, Vector<T>& high);

// (a > b && held == from) ? to : held, with the shortest wait for `held`.
TFCO_INLINE Bytes ReplaceIfGreater(Bytes a, Bytes b, Bytes held, Bytes from,
                                   Bytes to);

// The same for a == b.
TFCO_INLINE Bytes ReplaceIfEqual(Bytes a, Bytes b, Bytes held, Bytes from,
                                 Bytes to);

// table[index] for each index below 16, and 0 for a negative one.
TFCO_INLINE Bytes PickBytes(const uint8_t* table, Bytes indices);

// The positions of the set bits, ascending, and then anything.
// bits < 2^kLanes<int32_t>.
TFCO_INLINE Vector<int32_t> SetBitPositions(uint32_t bits);

// The rest is the same for every instruction set.

template <typename T>
TFCO_INLINE Vector<T> Load(const T* source) {
  Vector<T> vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <typename T, typename V>
TFCO_INLINE void Store(T* destination, V vector) {
  std::memcpy(destination, &vector, sizeof vector);
}

template <typename T, size_t... kLane>
TFCO_INLINE Vector<T> Broadcast(T number, std::index_sequence<kLane...>) {
  return Vector<T>{(static_cast<void>(kLane), number)...};
}
template <typename T>
TFCO_INLINE Vector<T> Broadcast(T number) {
  return Broadcast(number, std::make_index_sequence<kLanes<T>>());
}

// Lane i of the result is lane kSource(i) of `a` followed by `b`.
template <typename T, size_t (*kSource)(size_t), size_t... kLane>
TFCO_INLINE Vector<T> Shuffle(Vector<T> a, Vector<T> b,
                              std::index_sequence<kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kSource(kLane)...);
#else
  constexpr Indices<T> kSources = {kSource(kLane)...};
  return __builtin_shuffle(a, b, kSources);
#endif
}
template <typename T, size_t (*kSource)(size_t)>
TFCO_INLINE Vector<T> Shuffle(Vector<T> a, Vector<T> b = Vector<T>()) {
  return Shuffle<T, kSource>(a, b, std::make_index_sequence<kLanes<T>>());
}

// table[index] for each index below kSize, a power of two, with no load that
// depends on an index. The table has room for at least kPermuteBytes.
template <size_t kSize, typename T>
TFCO_INLINE Vector<T> LookUp(const T* table, Indices<T> indices) {
  if constexpr (kSize * sizeof(T) <= kPermuteBytes) {
    return Permute<kSize>(table, indices);
  } else {
    constexpr size_t kHalf = kSize / 2;
    constexpr int kShiftToSign = 8 * sizeof(T) - 1 - __builtin_ctzll(kHalf);
    using Unsigned = Vector<std::make_unsigned_t<IntegerLike<T>>>;
    const Vector<T> lower = LookUp<kHalf>(table, indices);
    const Vector<T> upper = LookUp<kHalf>(table + kHalf, indices);
    return Indices<T>(Unsigned(indices) << kShiftToSign) < 0 ? upper : lower;
  }
}

// What no number of type T exceeds.
template <typename T>
constexpr T kGreatest =
    std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity()
                                         : std::numeric_limits<T>::max();

}  // namespace
}  // namespace tfco

#endif  // TFCO_CC_CORE_SIMD_VECTOR_INL_H_
