// Finds the leaves that a block of rows reaches.

#ifndef TFCO_CC_CORE_FORESTS_BLOCK_H_
#define TFCO_CC_CORE_FORESTS_BLOCK_H_

#include <cstdint>
#include <variant>

#include "cc/core/buffer.h"
#include "cc/core/forests/layout.h"

namespace tfco::forests {

// The values of one column, for all rows of a batch.
struct ColumnValues {
  std::variant<const float*, const double*> first;
  size_t stride;
};

class Block {
 public:
  explicit Block(const Layout& forest) : forest_(forest) {}

  // Puts 1 to kBlockRows rows in their buckets, in place of the earlier ones.
  void Read(Span<const ColumnValues> batch, size_t first, size_t rows);

  // Writes the number of each row's leaf. The rest may be overwritten.
  void FindLeaves(const Tree& tree, uint32_t (&leaves)[kBlockRows]);

  // The same for one row and up to kBlockRows trees.
  void FindLeavesOfRow(size_t row, Span<const Tree> trees,
                       uint32_t (&leaves)[kBlockRows]) const;

  // Adds the leaves of all `trees` to the sums of a forest with one output, if
  // the sweep can do that by itself.
  bool TryAddingTrees(Span<const Tree> trees, float* sums);

  size_t rows() const { return rows_; }

 private:
  // Only for a vector path.
  const int8_t* Bytes();
  Span<const SweepStep> Steps(const Tree& tree) const {
    return {forest_.steps.data() + tree.first_step, tree.steps};
  }

  // Writes each row's exit from the tree's top, if there is a vector path.
  bool Sweep(const Tree& tree, uint32_t* exits);

  // Turns each of `nodes` into the number of the leaf below it that the row
  // `row_of(i)` reaches.
  template <typename RowOf>
  void Walk(Span<uint32_t> nodes, RowOf row_of) const;

  const Layout& forest_;
  size_t rows_ = 0;
  Buffer<int32_t> buckets_;  // List after list.
  Buffer<CacheLine> bytes_;  // Filled by the first sweep.
};

}  // namespace tfco::forests

#endif  // TFCO_CC_CORE_FORESTS_BLOCK_H_
