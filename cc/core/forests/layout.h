// A forest laid out for prediction.
//
// Every tree can be walked from its root. It also has a top, which a block of
// rows passes by the sweep of trees/sweep.h. The top of a small tree is all of
// it. From that of a large one, rows walk on.

#ifndef TFCO_CC_CORE_FORESTS_LAYOUT_H_
#define TFCO_CC_CORE_FORESTS_LAYOUT_H_

#include <cstdint>
#include <tuple>
#include <vector>

#include "cc/core/forests/model.h"
#include "cc/core/trees/sweep.h"

namespace tfco::forests {

// A batch has one or two lists of buckets for each column. In the second, NaN
// has the bucket -1, so that no split needs a rule for it.
struct Column {
  template <typename T>
  Span<const T> boundaries() const {
    return std::get<std::vector<T>>(by_type);
  }

  uint32_t feature;
  uint32_t first_list;
  bool has_second_list;
  std::tuple<std::vector<float>, std::vector<double>> by_type;
};

// A row goes to `left`, or to the node after it if its bucket is above
// `operand`. A leaf is a split that no bucket is above, and its own left child.
struct Node {
  static constexpr int32_t kFirstLeaf = 1 << 30;

  bool is_leaf() const { return operand >= kFirstLeaf; }
  uint32_t leaf() const { return operand - kFirstLeaf; }

  uint32_t left;
  uint32_t list;
  int32_t operand;  // If negative, ~operand is the offset of a set.
};

// Leaves are numbered from left to right in each tree, and so are the exits of
// its top. The fields are positions in the arrays of the Layout.
struct Tree {
  uint32_t index;  // In the model.
  uint32_t output;
  uint32_t root;
  uint32_t first_leaf, leaves;
  uint32_t first_step, steps;
  uint32_t first_exit;
  uint32_t first_tables, tables;  // None, unless its sweep can add its leaves.
  bool top_is_whole;  // Then the exits are the leaves, and are not listed.
};

// Immutable, so threads may share it.
struct Layout {
  // `model` has been parsed. The thread must not flush subnormals.
  explicit Layout(Model model);

  template <typename Score>
  const Score* values(const Tree& tree) const {
    return std::get<std::vector<Score>>(leaf_values).data() +
           size_t{tree.first_leaf} * head.leaf_width;
  }

  uint32_t features;
  Head head;
  std::vector<Column> columns;
  uint32_t lists = 0;

  // By output, and then in the model's order, so each sum keeps its order.
  std::vector<Tree> trees;
  std::vector<Node> nodes;
  std::vector<uint8_t> sets;
  std::vector<int32_t> leaf_ids;
  // Only that of the scores' type is filled.
  std::tuple<std::vector<float>, std::vector<double>> leaf_values;

  std::vector<SweepStep> steps;
  std::vector<SweepSet> step_sets;
  std::vector<uint32_t> exits;
  std::vector<LeafTables> leaf_tables;
  std::vector<ByteColumn> byte_columns;  // Their features are lists.
  std::vector<uint32_t> set_columns;     // The first of each pair.
};

}  // namespace tfco::forests

#endif  // TFCO_CC_CORE_FORESTS_LAYOUT_H_
