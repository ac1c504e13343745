#include "cc/core/trees/sweep.h"

#include <algorithm>
#include <limits>

namespace tfco {
namespace {

constexpr size_t kMaxLeaves = 256;
// Keeps a thread's blocks near 4 MiB.
constexpr size_t kMaxColumns = 1 << 14;

// The bytes 0 to 255 decide this many consecutive thresholds.
constexpr int64_t kThresholdsPerColumn = 255;

uint32_t FourTimes(uint8_t byte) { return byte * 0x01010101u; }

// The column in which `split` sends a row right if its byte is above
// `operand - base`, leaving aside the 128 that both lose.
//
// For x > 300, the base is 255 and the byte must be above 45. For x != 7, the
// base is 7 and the byte must be above 0: a smaller x wraps around to 255.
ByteColumn ColumnOf(const Node& split) {
  constexpr int32_t kLowest = std::numeric_limits<int32_t>::min();
  if (split.is_categorical()) {
    return {split.feature, split.dimension, kLowest, split.operand};
  }
  int64_t above_base = split.operand % kThresholdsPerColumn;
  if (above_base < 0) above_base += kThresholdsPerColumn;
  const int32_t base = std::max<int64_t>(split.operand - above_base, kLowest);
  return {split.feature, split.dimension, base, base};
}

// A child that two splits share would be planned twice, so it rules the tree
// out: the plan must not outgrow the tree.
bool CanSweep(const Tree& tree) {
  std::vector<const Node*> reached = {&tree.root()};
  for (size_t i = 0; i < reached.size(); ++i) {
    if (reached.size() >= 2 * kMaxLeaves) return false;
    const Node& node = *reached[i];
    if (node.is_leaf()) continue;
    reached.push_back(&node.left());
    reached.push_back(&node.right());
  }
  std::sort(reached.begin(), reached.end());
  return std::adjacent_find(reached.begin(), reached.end()) == reached.end();
}

}  // namespace

SweptTree SweepPlanner::Plan(const Tree& tree) {
  SweptTree swept;
  if (tree.depth() > 0 && columns_.size() < kMaxColumns && CanSweep(tree)) {
    Append(tree, tree.root(), &swept);
  }
  return swept;
}

void SweepPlanner::Append(const Tree& tree, const Node& node,
                          SweptTree* swept) {
  if (node.is_leaf()) {
    for (const float x : tree.weighted_value(node)) {
      swept->leaf_values.push_back(x);
    }
    swept->leaf_ids.push_back(tree.id(node));
    return;
  }
  const ByteColumn column = ColumnOf(node);
  const size_t step = swept->steps.size();
  swept->steps.push_back({PositionOf(column),
                          FourTimes(node.operand - column.base - 128),
                          FourTimes(swept->leaf_ids.size()), 0});
  Append(tree, node.left(), swept);
  swept->steps[step].to_leaf = FourTimes(swept->leaf_ids.size());
  Append(tree, node.right(), swept);
}

uint32_t SweepPlanner::PositionOf(const ByteColumn& column) {
  const std::tuple key(column.feature, column.dimension, column.floor,
                       column.base);
  if (const auto known = positions_.find(key); known != positions_.end()) {
    return known->second;
  }
  // In this order, a failed allocation leaves no position without its column.
  columns_.push_back(column);
  return positions_[key] = columns_.size() - 1;
}

}  // namespace tfco
