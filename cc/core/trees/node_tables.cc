#include "cc/core/trees/node_tables.h"

#include <algorithm>
#include <limits>

namespace tfco {
namespace {

// For each tree and node id, the node's place in the tables, if it has one.
std::vector<std::vector<int32_t>> NumberNodes(const Forest& forest,
                                              int32_t* count) {
  std::vector<std::vector<int32_t>> numbers(forest.size());
  for (const bool leaves : {true, false}) {
    for (size_t index = 0; index < forest.size(); ++index) {
      const Tree& tree = forest[index];
      numbers[index].resize(tree.nodes().size());
      for (const Node& node : tree.nodes()) {
        if (!node.is_reached || node.is_leaf() != leaves) continue;
        numbers[index][tree.id(node)] = (*count)++;
      }
    }
  }
  return numbers;
}

}  // namespace

Status BuildNodeTables(const Forest& forest, size_t leaf_size,
                       NodeTables* tables) {
  int32_t count = 0;
  const std::vector<std::vector<int32_t>> numbers = NumberNodes(forest, &count);
  for (auto* table :
       {&tables->features, &tables->dimensions, &tables->lowest_left,
        &tables->highest_left, &tables->left, &tables->right}) {
    table->resize(count);
  }
  for (size_t index = 0; index < forest.size(); ++index) {
    const Tree& tree = forest[index];
    const auto number = [&](const Node& node) {
      return numbers[index][tree.id(node)];
    };
    tables->depth = std::max<int32_t>(tables->depth, tree.depth());
    tables->roots.push_back(number(tree.root()));
    for (const Node& node : tree.nodes()) {
      if (!node.is_reached) continue;
      const int32_t i = number(node);
      tables->features[i] = node.is_leaf() ? -1 : node.feature;
      tables->dimensions[i] = node.dimension;
      tables->lowest_left[i] = node.is_categorical()
                                   ? node.operand
                                   : std::numeric_limits<int32_t>::min();
      tables->highest_left[i] = node.operand;
      tables->left[i] = number(node.left());
      tables->right[i] = number(node.right());
      if (!node.is_leaf()) continue;
      if (node.value_size != leaf_size) {
        return Status::Invalid("logits_dimension is ", leaf_size,
                               ", but the ensemble has a leaf of size ",
                               node.value_size);
      }
      for (const float x : tree.weighted_value(node)) {
        tables->leaf_values.push_back(x);
      }
    }
  }
  return {};
}

}  // namespace tfco
