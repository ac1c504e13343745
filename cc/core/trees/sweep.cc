#include "cc/core/trees/sweep.h"

#include <algorithm>
#include <limits>

#include "cc/core/bytes.h"

namespace tfco {
namespace {

// Keeps a thread's blocks near 4 MiB.
constexpr size_t kMaxColumns = 1 << 14;

constexpr int32_t kLowest = std::numeric_limits<int32_t>::min();

uint32_t FourTimes(uint8_t byte) { return byte * 0x01010101u; }

// The column in which `split` sends a row right if its byte is above
// `operand - base`.
ByteColumn ColumnOf(const Node& split) {
  return (split.is_categorical() ? WrappingColumn : ThresholdColumn)(
      split.feature, split.dimension, split.operand);
}

// A child that two splits share would be planned twice, so it rules the tree
// out: the plan must not outgrow the tree.
bool CanSweep(const Tree& tree) {
  std::vector<const Node*> reached = {&tree.root()};
  for (size_t i = 0; i < reached.size(); ++i) {
    if (reached.size() >= 2 * kMaxSweptLeaves) return false;
    const Node& node = *reached[i];
    if (node.is_leaf()) continue;
    reached.push_back(&node.left());
    reached.push_back(&node.right());
  }
  std::sort(reached.begin(), reached.end());
  return std::adjacent_find(reached.begin(), reached.end()) == reached.end();
}

}  // namespace

ByteColumn ThresholdColumn(uint32_t feature, uint32_t dimension,
                           int32_t operand) {
  int64_t above_base = operand % kThresholdsPerColumn;
  if (above_base < 0) above_base += kThresholdsPerColumn;
  const int32_t base = std::max<int64_t>(operand - above_base, kLowest);
  return {feature, dimension, base, base};
}

ByteColumn WrappingColumn(uint32_t feature, uint32_t dimension, int32_t base) {
  return {feature, dimension, kLowest, base};
}

void AppendLeafTables(Span<const float> leaves,
                      std::vector<LeafTables>* tables) {
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (i % 16 == 0) tables->emplace_back();
    const uint32_t before = i < 16 ? 0 : BitCast<uint32_t>(leaves[i - 16]);
    const uint32_t bits = BitCast<uint32_t>(leaves[i]) ^ before;
    for (size_t k = 0; k < 4; ++k) tables->back()[k][i % 16] = bits >> 8 * k;
  }
}

SweepStep ThresholdStep(uint32_t column, uint8_t threshold, uint8_t from_leaf,
                        uint8_t to_leaf) {
  return {column, FourTimes(threshold - 128), FourTimes(from_leaf),
          FourTimes(to_leaf)};
}

SweepStep SetStep(uint32_t column, uint32_t set, uint8_t from_leaf,
                  uint8_t to_leaf) {
  return {column + SweepStep::kIsSet, set, FourTimes(from_leaf),
          FourTimes(to_leaf)};
}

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
  swept->steps.push_back(ThresholdStep(PositionOf(column),
                                       node.operand - column.base,
                                       swept->leaf_ids.size(), 0));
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
