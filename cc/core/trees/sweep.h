// Finds the leaves of many rows at once, with no lookup that depends on a row.
//
// Number a tree's leaves from left to right, and let each row hold, in one
// byte, the leftmost leaf that it can still reach. Visit the splits, parents
// first. The rows that have come to a split are those that hold its leftmost
// leaf, and the ones that go right take the leftmost leaf of the right child.
// That is four vector instructions a split for 32 rows, whatever the shape of
// the tree. It visits every split, yet beats a walk up to the 256 leaves that a
// byte can tell apart.

#ifndef TFCO_CC_CORE_TREES_SWEEP_H_
#define TFCO_CC_CORE_TREES_SWEEP_H_

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "cc/core/isa.h"
#include "cc/core/trees/shared_list.h"
#include "cc/core/trees/tree.h"

namespace tfco {

// Rows are processed this many at a time.
inline constexpr size_t kBlockRows = 128;

// One dimension of a feature, narrowed to a byte that decides some splits:
// x becomes min(max(x, floor) - base, 255), with an unsigned difference.
struct ByteColumn {
  uint32_t feature;
  uint32_t dimension;
  int32_t floor;
  int32_t base;
};

// A column's bytes for one block of rows, less 128: AVX2 compares with signs.
struct alignas(32) ByteBlock {
  int8_t rows[kBlockRows];
};

// A split. Each byte is stored four times, so that a plain load broadcasts it.
struct SweepStep {
  uint32_t column;
  uint32_t threshold;  // Less 128. Rows above it go right.
  uint32_t from_leaf;
  uint32_t to_leaf;
};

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

#if TFCO_HAS_AVX2
// Fills one block for each column from `rows` <= kBlockRows rows at `first`.
TFCO_AVX2 void NarrowAvx2(Span<const ByteColumn> columns,
                          Span<const Feature> features, size_t first,
                          size_t rows, ByteBlock* blocks);

// Writes kBlockRows leaf numbers.
TFCO_AVX2 void SweepAvx2(Span<const SweepStep> steps, const ByteBlock* blocks,
                         uint8_t* leaves);
#endif

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_SWEEP_H_
