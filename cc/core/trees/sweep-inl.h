// A vector of bytes holds four vectors of rows: byte k of 32-bit lane i is row
// k * lanes + i. So narrowing and widening take shifts, and no shuffle.

#ifndef TFCO_CC_CORE_TREES_SWEEP_INL_H_
#define TFCO_CC_CORE_TREES_SWEEP_INL_H_

#include "cc/core/simd/vector-inl.h"

namespace tfco {
namespace {

using Words = Vector<uint32_t>;
constexpr size_t kWords = kLanes<uint32_t>;

// A power of two of vectors, so that Sweep needs few variants.
size_t ColumnBytes(size_t rows) {
  size_t bytes = kVectorBytes;
  while (bytes < rows) bytes *= 2;
  return bytes;
}

TFCO_INLINE Words NarrowToLowByte(Vector<int32_t> x, const ByteColumn& column) {
  const Vector<int32_t> floor = Broadcast(column.floor);
  const Words above = Words(x < floor ? floor : x) - uint32_t(column.base);
  const Words greatest = Broadcast<uint32_t>(255);
  return above < greatest ? above : greatest;
}

TFCO_INLINE void NarrowColumn(const ByteColumn column, const int32_t* values,
                              size_t rows, size_t size, int8_t* bytes) {
  for (size_t first = 0; first < size; first += kVectorBytes) {
    Words packed = {};
    if (first + kVectorBytes <= rows) {
      for (size_t k = 0; k < 4; ++k) {
        const Vector<int32_t> x = Load(values + first + k * kWords);
        packed |= NarrowToLowByte(x, column) << 8 * k;
      }
    } else {
      for (size_t row = first, k = 0; row < rows; row += kWords, ++k) {
        const auto x = LoadFirst(values + row, std::min(kWords, rows - row));
        packed |= NarrowToLowByte(x, column) << 8 * k;
      }
    }
    Store(bytes + first, packed ^ 0x80808080);  // Each byte less 128.
  }
}

void Narrow(Span<const ByteColumn> columns, Span<const Feature> features,
            size_t first, size_t rows, int8_t* bytes) {
  const size_t size = ColumnBytes(rows);
  int32_t gathered[kBlockRows];
  for (const ByteColumn& column : columns) {
    const Feature feature = features[column.feature];
    const int32_t* values = feature.values + first;
    if (feature.width > 1) {
      for (size_t i = 0; i < rows; ++i) {
        gathered[i] = feature.at(first + i, column.dimension);
      }
      values = gathered;
    }
    NarrowColumn(column, values, rows, size, bytes);
    bytes += size;
  }
}

// The first column of a pair gets the place of a value's byte in a set, or a
// negative one if it has none. The second gets its bit in that byte.
void PrepareForSets(Span<const uint32_t> columns, size_t rows, int8_t* bytes) {
  constexpr SweepSet kBits = {1, 2, 4, 8, 16, 32, 64, 128};
  const size_t size = ColumnBytes(rows);
  for (const uint32_t column : columns) {
    int8_t* const places = bytes + column * size;
    for (size_t i = 0; i < size; i += kVectorBytes) {
      const Bytes x = Load(places + i);
      Store(places + i, (Bytes(Words(x) >> 3) & 15) | (~x & -128));
      Store(places + size + i, PickBytes(kBits.data(), x & 7));
    }
  }
}

template <bool kHasSets, size_t kVectors>
TFCO_INLINE void TakeSteps(Span<const SweepStep> steps, const SweepSet* sets,
                           const int8_t* bytes, Bytes (&held)[kVectors]) {
  constexpr size_t kColumnBytes = kVectors * kVectorBytes;
  for (const SweepStep& step : steps) {
    const Bytes from = Bytes(Broadcast(step.from_leaf));
    const Bytes to = Bytes(Broadcast(step.to_leaf));
    if (kHasSets && step.column >= step.kIsSet) {
      const int8_t* const places =
          bytes + (step.column - step.kIsSet) * kColumnBytes;
      const uint8_t* const set = sets[step.threshold].data();
#pragma GCC unroll 16
      for (size_t v = 0; v < kVectors; ++v) {
        const Bytes byte = PickBytes(set, Load(places + v * kVectorBytes));
        const Bytes bit = Load(places + kColumnBytes + v * kVectorBytes);
        held[v] = ReplaceIfEqual(byte & bit, bit, held[v], from, to);
      }
      continue;
    }
    const int8_t* const column = bytes + step.column * kColumnBytes;
    const Bytes threshold = Bytes(Broadcast(step.threshold));
#pragma GCC unroll 16
    for (size_t v = 0; v < kVectors; ++v) {
      const Bytes x = Load(column + v * kVectorBytes);
      held[v] = ReplaceIfGreater(x, threshold, held[v], from, to);
    }
  }
}

template <bool kHasSets, size_t kVectors = kBlockRows / kVectorBytes>
void SweepColumns(Span<const SweepStep> steps, const SweepSet* sets,
                  const int8_t* bytes, size_t rows, uint32_t* leaves) {
  constexpr size_t kColumnBytes = kVectors * kVectorBytes;
  if constexpr (kVectors > 1) {
    if (rows <= kColumnBytes / 2) {
      return SweepColumns<kHasSets, kVectors / 2>(steps, sets, bytes, rows,
                                                  leaves);
    }
  }
  Bytes held[kVectors] = {};
  TakeSteps<kHasSets>(steps, sets, bytes, held);
#pragma GCC unroll 16
  for (size_t v = 0; v < kVectors; ++v) {
    for (size_t k = 0; k < 4; ++k) {
      Store(leaves + (4 * v + k) * kWords, Words(held[v]) >> 8 * k & 255);
    }
  }
}

void Sweep(Span<const SweepStep> steps, Span<const SweepSet> sets,
           const int8_t* bytes, size_t rows, uint32_t* leaves) {
  const auto sweep = sets.empty() ? SweepColumns<false> : SweepColumns<true>;
  sweep(steps, sets.data(), bytes, rows, leaves);
}

// Adds the leaves of one vector of rows.
TFCO_INLINE void AddFromTables(Bytes numbers, Span<const LeafTables> leaves,
                               float* sums) {
  using Halves = Vector<uint16_t>;
  Halves bytes[4] = {};
  // The tables up to a leaf's own cancel, and the later ones give 0.
  for (const LeafTables& tables : leaves) {
    const Bytes indices = numbers & int8_t(0x8F);
    for (size_t k = 0; k < 4; ++k) {
      bytes[k] ^= Halves(PickBytes(tables[k].data(), indices));
    }
    numbers -= 16;
  }
  // Transposes 4 by 4 bytes in each 32-bit lane.
  const Words low[2] = {Words((bytes[0] & 255) | bytes[1] << 8),
                        Words(bytes[0] >> 8 | (bytes[1] & 0xFF00))};
  const Words high[2] = {Words((bytes[2] & 255) | bytes[3] << 8),
                         Words(bytes[2] >> 8 | (bytes[3] & 0xFF00))};
  for (size_t k = 0; k < 4; ++k, sums += kWords) {
    const Words bits = k < 2 ? (low[k % 2] & 0xFFFF) | high[k % 2] << 16
                             : low[k % 2] >> 16 | (high[k % 2] & 0xFFFF0000);
    Store(sums, Load(sums) + Vector<float>(bits));
  }
}

void SweepAndAdd(Span<const SweepStep> steps, Span<const SweepSet> sets,
                 const int8_t* bytes, Span<const LeafTables> leaves,
                 float* sums) {
  constexpr size_t kVectors = kBlockRows / kVectorBytes;
  Bytes held[kVectors] = {};
  if (sets.empty()) {
    TakeSteps<false>(steps, nullptr, bytes, held);
  } else {
    TakeSteps<true>(steps, sets.data(), bytes, held);
  }
#pragma GCC unroll 16
  for (size_t v = 0; v < kVectors; ++v) {
    AddFromTables(held[v], leaves, sums + v * kVectorBytes);
  }
}

template <typename T, size_t kLeaves = kPermuteBytes / sizeof(T)>
bool TryAddingLeaves(Span<const T> values, const uint32_t* leaves,
                     Span<T> sums) {
  if constexpr (kLeaves * sizeof(T) > kMaxLookupBytes) {
    return false;
  } else {
    if (values.size() > kLeaves) {
      return TryAddingLeaves<T, 2 * kLeaves>(values, leaves, sums);
    }
    alignas(kVectorBytes) T table[kLeaves];
#pragma GCC unroll 16
    for (size_t i = 0; i < kLeaves; i += kLanes<T>) {
      const size_t start = std::min(i, values.size());
      const size_t count = std::min(kLanes<T>, values.size() - start);
      Store(table + i, LoadFirst(values.data() + start, count));
    }
    size_t i = 0;
    for (; i + kLanes<T> <= sums.size(); i += kLanes<T>) {
      Vector<uint32_t, kLanes<T> * sizeof(uint32_t)> numbers;
      std::memcpy(&numbers, leaves + i, sizeof numbers);
      const auto indices = __builtin_convertvector(numbers, Indices<T>);
      Store(&sums[i], Load(&sums[i]) + LookUp<kLeaves>(table, indices));
    }
    for (; i < sums.size(); ++i) sums[i] += values[leaves[i]];
    return true;
  }
}

}  // namespace
}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_SWEEP_INL_H_
