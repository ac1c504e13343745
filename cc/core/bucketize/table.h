// A direct table, which finds most buckets with one load and one comparison.
//
// A map takes a value to a cell. Equal numbers get the same cell, and a greater
// number never gets an earlier one. So a value has passed the boundaries of all
// earlier cells and none of a later cell, however the map rounds. A cell holds
// its first boundary and the buckets on the two sides of it. If it has further
// boundaries that differ, it is crowded, and the values that pass the first are
// left to another search.
//
//   boundaries      |  1   |      | 5  5 | 6  7 |
//   threshold       |  1   | any  |  5   |  6   |
//   below, above    | 0, 1 | 1, 1 | 1, 3 | 3, ? |

#ifndef TFCO_CC_CORE_BUCKETIZE_TABLE_H_
#define TFCO_CC_CORE_BUCKETIZE_TABLE_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

#include "cc/core/bucketize/search.h"
#include "cc/core/buffer.h"

namespace tfco {

// Cells are equally wide within `scale` of `center`, and beyond that they widen
// in proportion to the distance. A large scale thus gives a linear map, and a
// small one a logarithmic map for each sign. table-inl.h repeats the arithmetic
// on vectors, and must get the same bits.
template <typename T>
struct CellMap {
  using Real = std::conditional_t<std::is_same_v<T, float>, float, double>;

  static uint32_t Bits(float number) {
    uint32_t bits;
    std::memcpy(&bits, &number, sizeof bits);
    return bits;
  }

  // How many floats lie between scale and scale + distance, with a sign.
  int32_t Key(T value) const {
    const float offset = static_cast<Real>(value) - center;
    return (Bits(std::abs(offset) + scale) - Bits(scale)) ^ -(offset < 0);
  }

  // NaN gets some cell too.
  int32_t Cell(T value) const {
    return std::clamp(Key(value) >> shift, first, last) - first;
  }

  Real center;  // Finite.
  float scale;  // Positive and normal.
  int32_t shift = 0;
  int32_t first = 0, last = 0;  // The shifted keys of the two outermost cells.
};

// Values are looked up in blocks that stay in the L1 cache.
constexpr size_t kTableBlockSize = 512;

// A bit for each value of a block, set if a crowded cell left it open.
using OpenBits = std::array<uint64_t, kTableBlockSize / 64>;

template <typename T>
struct DirectTable {
  // In place of the upper bucket of a crowded cell.
  static constexpr int32_t kOpen = 0xFFFF;

  struct Cell {
    T threshold;
    // below | above << 16, as wide as the threshold.
    std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t> buckets;
  };

  // Chooses the map that searches `num_values` fastest, if they are spread as
  // the boundaries are. Gives nothing if every map leaves too many open, or
  // there are kOpen boundaries or more. Boundaries ascend.
  static std::optional<DirectTable> Build(Span<const T> boundaries,
                                          size_t num_values);

  // As SearchBuckets for kTableBlockSize values, except for those that it
  // marks in `open`. Returns how many those are.
  size_t LookUp(Side side, int32_t nan_bucket, const T* values,
                int32_t* buckets, OpenBits& open) const;

  CellMap<T> map;
  Buffer<Cell> cells;
};

// Whether there are enough boundaries for a table to beat comparing, and enough
// values to repay building it.
template <typename T>
bool TablePays(size_t num_boundaries, size_t num_values);

// With a greater share of open values, the table costs more than it saves.
constexpr float kMaxOpenShare = 1.0f / 8;

}  // namespace tfco

#endif  // TFCO_CC_CORE_BUCKETIZE_TABLE_H_
