// DirectTable::LookUp on vectors. Only the cells are fetched one by one, by
// plain loads, which beat AVX2's gathers.

#ifndef TFCO_CC_CORE_BUCKETIZE_TABLE_INL_H_
#define TFCO_CC_CORE_BUCKETIZE_TABLE_INL_H_

#include "cc/core/simd/vector-inl.h"

namespace tfco {
namespace {

// With fewer boundaries the tree is faster: it has no layer, and none of its
// levels takes more than two permutations.
template <typename T>
constexpr size_t kMinTableBoundaries =
    2 * std::min(kMaxLookupBytes, 2 * kPermuteBytes) / sizeof(T);

// A number of four bytes for each lane of a Vector<T>.
template <typename Number, typename T>
using ForEachLane = Vector<Number, kLanes<T> * sizeof(Number)>;

// Rounds as a cast does, which AVX2 has no instruction for. Each half of an
// integer becomes the low bits of a double, and only their sum is rounded.
TFCO_INLINE Vector<double> ToDoubles(Vector<int64_t> integers) {
  const auto bits = Vector<uint64_t>(integers);
  const auto low = Vector<double>((bits & 0xFFFFFFFF) | 0x4330000000000000);
  const auto high = Vector<double>((bits >> 32) ^ 0x4530000080000000);
  return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

// CellMap::Cell.
template <typename T>
TFCO_INLINE ForEachLane<int32_t, T> CellsOf(const CellMap<T>& map,
                                            Vector<T> values) {
  using Floats = ForEachLane<float, T>;
  using Signed = ForEachLane<int32_t, T>;
  using Unsigned = ForEachLane<uint32_t, T>;
  Floats offsets;
  if constexpr (std::is_integral_v<T>) {
    offsets = __builtin_convertvector(ToDoubles(values) - map.center, Floats);
  } else {
    offsets = __builtin_convertvector(values - map.center, Floats);
  }
  const Floats distances = Floats(Unsigned(offsets) & 0x7FFFFFFF);
  const Unsigned steps = Unsigned(distances + map.scale) - map.Bits(map.scale);
  Signed cells = (Signed(steps) ^ (offsets < 0)) >> map.shift;
  const Signed first = Signed{} + map.first, last = Signed{} + map.last;
  cells = cells < first ? first : cells;
  cells = cells > last ? last : cells;
  return cells - first;
}

// Two vectors hold the cells of one vector of values. Shuffles are cheapest
// within 16 bytes, so the two take turns: for eight floats they hold the cells
// 0 1 4 5 and 2 3 6 7.
template <size_t kTurn, typename Cell, size_t... kWord>
TFCO_INLINE Vector<double> Fetch(const Cell* cells, const uint32_t* homes,
                                 std::index_sequence<kWord...>) {
  const auto word = [&](size_t w) {
    const size_t offset = (w / 2 * 2 + kTurn) * 16 + w % 2 * 8;
    const Cell* const cell = cells + homes[offset / sizeof(Cell)];
    double bits;
    std::memcpy(&bits,
                reinterpret_cast<const char*>(cell) + offset % sizeof(Cell), 8);
    return bits;
  };
  return Vector<double>{word(kWord)...};
}

// Where, in those two vectors, a lane finds a member of its cell.
template <typename T, size_t kMember>
constexpr size_t FetchedLane(size_t lane) {
  constexpr size_t kRun = 16 / sizeof(T);
  const size_t place = 2 * (lane % kRun) + kMember;
  return place / kRun * kLanes<T> + lane / kRun * kRun + place % kRun;
}

template <Side kSide, typename T>
size_t LookUpCellsOnSide(const DirectTable<T>& table, int32_t nan_bucket,
                         const T* values, int32_t* __restrict buckets,
                         OpenBits& open) {
  using Cell = typename DirectTable<T>::Cell;
  using Integer = IntegerLike<T>;
  using Unsigned = Vector<decltype(Cell::buckets)>;
  constexpr auto kWords = std::make_index_sequence<kLanes<double>>();
  const CellMap<T> map = table.map;
  const Cell* const cells = table.cells.data();

  alignas(kVectorBytes) uint32_t homes[kTableBlockSize];
  for (size_t i = 0; i < kTableBlockSize; i += kLanes<T>) {
    Store(homes + i, CellsOf<T>(map, Load(values + i)));
  }

  // An integer, since there may be no such block.
  const auto next_block = reinterpret_cast<uintptr_t>(values + kTableBlockSize);
  size_t num_open = 0;
  for (size_t word = 0; word < open.size(); ++word) {
    uint64_t bits = 0;
#pragma GCC unroll 16
    for (size_t bit = 0; bit < 64; bit += kLanes<T>) {
      const size_t i = 64 * word + bit;
      if (bit * sizeof(T) % 64 == 0) {  // Once for each cache line.
        __builtin_prefetch(
            reinterpret_cast<const void*>(next_block + i * sizeof(T)));
      }
      const auto a = Vector<T>(Fetch<0>(cells, homes + i, kWords));
      const auto b = Vector<T>(Fetch<1>(cells, homes + i, kWords));
      const Vector<T> thresholds = Shuffle<T, FetchedLane<T, 0>>(a, b);
      const auto both = Unsigned(Shuffle<T, FetchedLane<T, 1>>(a, b));
      const Vector<T> group = Load(values + i);
      const auto passes =
          kSide == Side::kLeft ? thresholds < group : thresholds <= group;
      const auto found = Indices<T>(passes ? both >> 16 : both & 0xFFFF);
      Store(buckets + i,
            __builtin_convertvector(
                group == group ? found : Broadcast<Integer>(nan_bucket),
                ForEachLane<int32_t, T>));
      const uint64_t is_open =
          LessBits<Integer>(Broadcast<Integer>(table.kOpen - 1), found);
      bits |= is_open << bit;
    }
    open[word] = bits;
    num_open += __builtin_popcountll(bits);
  }
  return num_open;
}

template <typename T>
size_t LookUpCells(const DirectTable<T>& table, Side side, int32_t nan_bucket,
                   const T* values, int32_t* buckets, OpenBits& open) {
  const auto look_up = side == Side::kLeft ? LookUpCellsOnSide<Side::kLeft, T>
                                           : LookUpCellsOnSide<Side::kRight, T>;
  return look_up(table, nan_bucket, values, buckets, open);
}

}  // namespace
}  // namespace tfco

#endif  // TFCO_CC_CORE_BUCKETIZE_TABLE_INL_H_
