// Finds the leaves of many rows at once, with no lookup that depends on a row.
//
// Number a tree's leaves from left to right, and let each row hold, in one
// byte, the leftmost leaf that it can still reach. Visit the splits, parents
// first. The rows that have come to a split are those that hold its leftmost
// leaf, and the ones that go right take the leftmost leaf of the right child.
//
//   tree       a ? (c ? 3 : 2) : (b ? 1 : 0)
//   steps      a: 0 -> 2    b: 0 -> 1    c: 2 -> 3
//   a row with a and b, but not c, holds 0, then 2, 2 and 2
//
// That is two comparisons and a blend a split for a whole vector of rows,
// whatever the shape of the tree. It visits every split, yet beats a walk up to
// the 256 leaves that a byte can tell apart.

#ifndef TFCO_CC_CORE_TREES_SWEEP_H_
#define TFCO_CC_CORE_TREES_SWEEP_H_

#include <array>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "cc/core/trees/shared_list.h"
#include "cc/core/trees/tree.h"

namespace tfco {

// Rows are processed this many at a time.
inline constexpr size_t kBlockRows = 256;
inline constexpr size_t kMaxSweptLeaves = 256;
// The bytes 0 to 255 decide this many consecutive thresholds.
inline constexpr int64_t kThresholdsPerColumn = 255;

// What the columns of bytes are stored in.
struct alignas(64) CacheLine {
  int8_t bytes[64];
};

// One dimension of a feature, narrowed to a byte that decides some splits:
// x becomes min(max(x, floor) - base, 255) - 128, with an unsigned difference.
// The 128 is there because AVX2 compares with signs.
struct ByteColumn {
  uint32_t feature;
  uint32_t dimension;
  int32_t floor;
  int32_t base;
};

// The column that decides x > operand. For x > 300, the base is 255, and the
// byte must be above 45, leaving aside the 128.
ByteColumn ThresholdColumn(uint32_t feature, uint32_t dimension,
                           int32_t operand);

// A column in which any x below `base` wraps around to 255. So x != base if the
// byte is above 0.
ByteColumn WrappingColumn(uint32_t feature, uint32_t dimension, int32_t base);

// A bit for each of the 128 values from a wrapping column's base on, lowest bit
// first. One shuffle of bytes looks it up for a whole vector of rows.
using SweepSet = std::array<uint8_t, 16>;

// Sixteen float leaves, with a table for each of their four bytes, so that
// shuffles of bytes look them up too. They are stored XOR the sixteen before.
using LeafTables = std::array<std::array<uint8_t, 16>, 4>;

void AppendLeafTables(Span<const float> leaves,
                      std::vector<LeafTables>* tables);

// A split. Each byte is stored four times, so that a plain load broadcasts it.
struct SweepStep {
  static constexpr uint32_t kIsSet = 1u << 31;

  uint32_t column;     // Plus kIsSet, for a set.
  uint32_t threshold;  // Less 128. For a set, its index.
  uint32_t from_leaf;
  uint32_t to_leaf;
};

// Rows whose byte is above `threshold` go right.
SweepStep ThresholdStep(uint32_t column, uint8_t threshold, uint8_t from_leaf,
                        uint8_t to_leaf);

// Rows in the set go right. It reads `column` and the next, both prepared for
// sets. A split on a wider range of values takes several such steps.
SweepStep SetStep(uint32_t column, uint32_t set, uint8_t from_leaf,
                  uint8_t to_leaf);

struct SweptTree {
  std::vector<SweepStep> steps;    // Empty if the tree is left to the walk.
  std::vector<float> leaf_values;  // Weighted.
  std::vector<uint32_t> leaf_ids;
};

// Plans trees one at a time. They share one list of columns, which only grows.
class SweepPlanner {
 public:
  SweptTree Plan(const Tree& tree);

  const AppendOnlyList<ByteColumn>& columns() const { return columns_; }

 private:
  void Append(const Tree& tree, const Node& node, SweptTree* swept);
  uint32_t PositionOf(const ByteColumn& column);

  AppendOnlyList<ByteColumn> columns_;
  std::map<std::tuple<uint32_t, uint32_t, int32_t, int32_t>, uint32_t>
      positions_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_SWEEP_H_
