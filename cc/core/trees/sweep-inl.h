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

template <size_t kVectors = kBlockRows / kVectorBytes>
void Sweep(Span<const SweepStep> steps, const int8_t* bytes, size_t rows,
           uint32_t* leaves) {
  constexpr size_t kColumnBytes = kVectors * kVectorBytes;
  if constexpr (kVectors > 1) {
    if (rows <= kColumnBytes / 2) {
      return Sweep<kVectors / 2>(steps, bytes, rows, leaves);
    }
  }
  Bytes held[kVectors] = {};
  for (const SweepStep& step : steps) {
    const int8_t* const column = bytes + step.column * kColumnBytes;
    const Bytes threshold = Bytes(Broadcast(step.threshold));
    const Bytes from = Bytes(Broadcast(step.from_leaf));
    const Bytes to = Bytes(Broadcast(step.to_leaf));
#pragma GCC unroll 16
    for (size_t v = 0; v < kVectors; ++v) {
      const Bytes x = Load(column + v * kVectorBytes);
      held[v] = ReplaceIfGreater(x, threshold, held[v], from, to);
    }
  }
#pragma GCC unroll 16
  for (size_t v = 0; v < kVectors; ++v) {
    for (size_t k = 0; k < 4; ++k) {
      Store(leaves + (4 * v + k) * kWords, Words(held[v]) >> 8 * k & 255);
    }
  }
}

template <size_t kLeaves = kPermuteBytes / sizeof(float)>
bool TryAddingLeaves(const SweptTree& tree, const uint32_t* leaves,
                     Span<float> logits) {
  if constexpr (kLeaves * sizeof(float) > kMaxLookupBytes) {
    return false;
  } else {
    const Span<const float> values = tree.leaf_values;
    if (values.size() > kLeaves) {
      return TryAddingLeaves<2 * kLeaves>(tree, leaves, logits);
    }
    alignas(kVectorBytes) float table[kLeaves];
#pragma GCC unroll 16
    for (size_t i = 0; i < kLeaves; i += kWords) {
      const size_t start = std::min(i, values.size());
      const size_t count = std::min(kWords, values.size() - start);
      Store(table + i, LoadFirst(values.data() + start, count));
    }
    size_t i = 0;
    for (; i + kWords <= logits.size(); i += kWords) {
      const auto indices = Indices<float>(Load(leaves + i));
      Store(&logits[i], Load(&logits[i]) + LookUp<kLeaves>(table, indices));
    }
    for (; i < logits.size(); ++i) logits[i] += values[leaves[i]];
    return true;
  }
}

}  // namespace
}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_SWEEP_INL_H_
