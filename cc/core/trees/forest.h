// The serving form of an ensemble's trees.

#ifndef TFCO_CC_CORE_TREES_FOREST_H_
#define TFCO_CC_CORE_TREES_FOREST_H_

#include <cstdint>
#include <limits>
#include <memory>

#include "cc/core/span.h"
#include "cc/core/trees/shared_list.h"
#include "cc/core/trees/sweep.h"
#include "cc/core/trees/tree.h"

namespace tfco {

// What a walk needs of a tree. These lie side by side, which saves a single row
// two cache lines for each tree.
struct TreeEntrance {
  const Node* root;
  const float* weighted_values;
  uint32_t depth;
};

// Copies are cheap and share their trees, under the rules of shared_list.h.
class Forest {
 public:
  bool empty() const { return trees_.empty(); }
  size_t size() const { return trees_.size(); }
  const Tree& operator[](size_t i) const { return trees_[i].forms->walked; }

  const SweptTree& swept(size_t i) const { return trees_[i].forms->swept; }
  const TreeEntrance& entrance(size_t i) const { return trees_[i].entrance; }
  Span<const ByteColumn> columns() const { return columns_; }

  // Replaces the tree at `tree.index()`, or appends it. For the last tree, the
  // time does not depend on the others. `tree` must be finished.
  void Set(Tree tree);

  // If true, no row that starts at a root can meet a split that reads past
  // `features`, or a leaf of another size. Where one can, only a row that does
  // is a mistake. Trees that were replaced still count.
  bool Fits(Span<const Feature> features, size_t leaf_size) const;

 private:
  struct Forms {
    Tree walked;
    SweptTree swept;
  };
  struct Entry {
    TreeEntrance entrance;
    std::shared_ptr<const Forms> forms;
  };
  struct NeededWidth {
    uint32_t feature;
    uint32_t width;
  };
  struct Catalog;

  SharedList<Entry> trees_;
  size_t smallest_leaf_ = std::numeric_limits<size_t>::max();
  size_t largest_leaf_ = 0;

  // What the catalog held when this forest last changed. Readers use these.
  AppendOnlyList<NeededWidth> needed_widths_;
  AppendOnlyList<ByteColumn> columns_;
  std::shared_ptr<Catalog> catalog_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_FOREST_H_
