// The inner loops of sort.cc that compare many keys and collect the bits.

#ifndef TFCO_CC_CORE_SORT_SCANS_INL_H_
#define TFCO_CC_CORE_SORT_SCANS_INL_H_

#include "cc/core/simd/vector-inl.h"

namespace tfco {
namespace {

// kSize consecutive numbers in registers.
template <typename T, size_t kSize>
class Registers {
 public:
  TFCO_INLINE explicit Registers(const T* source) {
    for (size_t v = 0; v < kVectors; ++v) {
      vectors_[v] = Load(source + v * kLanes<T>);
    }
  }

  // Reads only the first `count`.
  TFCO_INLINE Registers(const T* source, size_t count) {
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t start = std::min(v * kLanes<T>, count);
      vectors_[v] =
          LoadFirst(source + start, std::min(count - start, kLanes<T>));
    }
  }

  TFCO_INLINE void CopyTo(T* destination) const {
    for (size_t v = 0; v < kVectors; ++v) {
      Store(destination + v * kLanes<T>, vectors_[v]);
    }
  }

  TFCO_INLINE static Registers Of(T number) {
    Registers held;
    for (Vector<T>& vector : held.vectors_) vector = Broadcast(number);
    return held;
  }

  // Bit i is set if number i is less than that of `other`.
  TFCO_INLINE uint32_t Below(const Registers& other) const {
    uint32_t bits = 0;
    for (size_t v = 0; v < kVectors; ++v) {
      bits |= LessBits<T>(vectors_[v], other.vectors_[v]) << v * kLanes<T>;
    }
    return bits;
  }

 private:
  Registers() = default;

  static constexpr size_t kVectors = kSize / kLanes<T>;
  Vector<T> vectors_[kVectors];
};

TFCO_INLINE uint32_t* AppendOffsets(uint32_t* list, Vector<uint32_t> first,
                                    uint32_t bits) {
  static_assert(kLanes<uint32_t> <= kListSlack);
  Store(list, first + Vector<uint32_t>(SetBitPositions(bits)));
  return list + __builtin_popcount(bits);
}

// A scan takes as many keys at a time as a vector has offsets.
constexpr uint32_t kScanStep = kLanes<uint32_t>;

template <typename Key>
TFCO_INLINE Stops AppendStops(const Registers<Key, kScanStep>& keys,
                              size_t count, Vector<uint32_t> first, Key pivot,
                              Stops stops) {
  const auto pivots = Registers<Key, kScanStep>::Of(pivot);
  const uint32_t valid = (1u << count) - 1;
  return {AppendOffsets(stops.not_below, first, ~keys.Below(pivots) & valid),
          AppendOffsets(stops.not_above, first, ~pivots.Below(keys) & valid)};
}

template <typename Key>
Stops FindStops(Span<const Key> keys, Key pivot, Stops stops) {
  using Keys = Registers<Key, kScanStep>;
  Vector<uint32_t> first = {};
  const Key* next = keys.begin();
  for (; keys.end() - next > kScanStep; next += kScanStep, first += kScanStep) {
    stops = AppendStops(Keys(next), kScanStep, first, pivot, stops);
  }
  const size_t rest = keys.end() - next;
  return AppendStops(Keys(next, rest), rest, first, pivot, stops);
}

template <typename Key>
uint32_t* FindRises(Span<const Key> keys, uint32_t* list) {
  using Keys = Registers<Key, kScanStep>;
  Vector<uint32_t> first = Broadcast(1u);
  const Key* next = keys.begin() + 1;
  for (; keys.end() - next > kScanStep; next += kScanStep, first += kScanStep) {
    list = AppendOffsets(list, first, Keys(next - 1).Below(Keys(next)));
  }
  const size_t rest = keys.end() - next;  // Both sides fill up with zeros.
  return AppendOffsets(list, first,
                       Keys(next - 1, rest).Below(Keys(next, rest)));
}

// A key's place is the number of smaller keys and of equal ones before it.
template <typename Key, typename Weight>
void SortLeaf(Span<Key> keys, Weight* weights) {
  using Keys = Registers<Key, kLeafSize>;
  if (keys.size() < 2) return;
  const Keys held(keys.data(), keys.size()), next(&keys[1], keys.size() - 1);
  const uint32_t valid = (1u << keys.size()) - 1;
  // Where ties abound, most leaves hold a single key many times.
  if ((next.Below(held) & valid >> 1) == 0) return;
  Key old_keys[kLeafSize];
  Weight old_weights[kLeafSize];
  held.CopyTo(old_keys);
  if (weights) {
    Registers<Weight, kLeafSize>(weights, keys.size()).CopyTo(old_weights);
  }
  for (uint32_t i = 0, earlier = 0; i < keys.size(); ++i) {
    const auto key = Keys::Of(old_keys[i]);
    const int place = __builtin_popcount((held.Below(key) & valid) |
                                         (~key.Below(held) & earlier));
    keys[place] = old_keys[i];
    if (weights) weights[place] = old_weights[i];
    earlier = 2 * earlier + 1;
  }
}

}  // namespace
}  // namespace tfco

#endif  // TFCO_CC_CORE_SORT_SCANS_INL_H_
