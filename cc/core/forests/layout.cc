#include "cc/core/forests/layout.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <map>
#include <utility>

#include "cc/core/bucketize/search.h"

namespace tfco::forests {
namespace {

// In a large tree, the next level would cost more to sweep than to walk.
constexpr size_t kExitsOfLargeTree = 128;
// A set takes a step for each part that has a member. With more, it is walked.
constexpr size_t kMaxStepsOfSet = 32;

// With more, a load for each row is faster.
constexpr size_t kMaxLeavesInTables = 96;

// Numbers the leaves from left to right, in a tree whose nodes follow their
// parents. `left[i]` is 0 for a leaf, and the right child is after the left.
// Returns the number of the leftmost leaf under each node.
std::vector<uint32_t> LeftmostLeaves(const std::vector<uint32_t>& left) {
  std::vector<uint32_t> counts(left.size()), leftmost(left.size());
  for (size_t i = left.size(); i-- > 0;) {
    counts[i] = left[i] ? counts[left[i]] + counts[left[i] + 1] : 1;
  }
  for (size_t i = 0; i < left.size(); ++i) {
    if (!left[i]) continue;
    leftmost[left[i]] = leftmost[i];
    leftmost[left[i] + 1] = leftmost[i] + counts[left[i]];
  }
  return leftmost;
}

void AddColumns(const Model& model, Layout* layout) {
  std::vector<bool> missing_left(model.column_sizes.size());
  for (size_t i = 0; i < model.kinds.size(); ++i) {
    if (model.kinds[i] == Kind::kMissingLeft) {
      missing_left[model.columns[i]] = true;
    }
  }
  auto next = model.boundaries.begin();
  for (size_t i = 0; i < missing_left.size(); ++i) {
    const std::vector<double> boundaries(next, next + model.column_sizes[i]);
    next += boundaries.size();
    layout->columns.push_back(
        {model.column_features[i],
         layout->lists,
         missing_left[i],
         {NarrowBoundaries(boundaries, Side::kLeft), boundaries}});
    layout->lists += 1 + missing_left[i];
  }
}

// Fills in the nodes and the leaves of the tree at `root`.
template <typename Score>
void AddNodes(const Model& model, const Tree& tree, Layout* layout) {
  std::vector<uint32_t> left(model.tree_sizes[tree.index]);
  for (size_t i = 0, next = 1; i < left.size(); ++i) {
    if (model.kinds[tree.root + i] == Kind::kLeaf) continue;
    left[i] = next;
    next += 2;
  }
  const std::vector<uint32_t> leftmost = LeftmostLeaves(left);
  const size_t width = model.head.leaf_width;
  const double* stored = &model.leaf_values[tree.first_leaf * width];
  auto& values = std::get<std::vector<Score>>(layout->leaf_values);
  for (uint32_t i = 0, at = tree.root; i < left.size(); ++i, ++at) {
    const Kind kind = model.kinds[at];
    const int32_t operand = model.operands[at];
    if (kind == Kind::kLeaf) {
      const size_t leaf = tree.first_leaf + leftmost[i];
      layout->nodes[at] = {at, 0, Node::kFirstLeaf + int32_t(leftmost[i])};
      layout->leaf_ids[leaf] = operand;
      std::copy_n(stored, width, &values[leaf * width]);
      stored += width;
    } else {
      const uint32_t list = layout->columns[model.columns[at]].first_list;
      layout->nodes[at] = {tree.root + left[i],
                           list + (kind == Kind::kMissingLeft),
                           kind == Kind::kSet ? ~operand : operand};
    }
  }
}

template <typename Score>
void AddTrees(const Model& model, Layout* layout) {
  layout->nodes.resize(model.kinds.size());
  layout->leaf_ids.resize(model.leaf_values.size() / model.head.leaf_width);
  std::get<std::vector<Score>>(layout->leaf_values)
      .resize(model.leaf_values.size());
  Tree tree = {};
  for (const uint32_t size : model.tree_sizes) {
    tree.output = model.tree_outputs[tree.index];
    tree.leaves = size / 2 + 1;
    AddNodes<Score>(model, tree, layout);
    layout->trees.push_back(tree);
    ++tree.index;
    tree.root += size;
    tree.first_leaf += tree.leaves;
  }
  std::stable_sort(
      layout->trees.begin(), layout->trees.end(),
      [](const Tree& a, const Tree& b) { return a.output < b.output; });
}

void AddLeafTables(Tree& tree, Layout* layout) {
  const Head& head = layout->head;
  if (head.score_bytes != sizeof(float) || head.outputs() > 1 ||
      !tree.top_is_whole || tree.leaves > kMaxLeavesInTables) {
    return;
  }
  tree.first_tables = layout->leaf_tables.size();
  AppendLeafTables({layout->values<float>(tree), tree.leaves},
                   &layout->leaf_tables);
  tree.tables = layout->leaf_tables.size() - tree.first_tables;
}

// Plans the sweep of each tree's top.
class TopPlanner {
 public:
  TopPlanner(const Model& model, Layout* layout)
      : model_(model), layout_(*layout) {
    // Large trees can have so many thresholds that nearly each split of a top
    // would need a column of bytes to itself.
    const size_t columns = model.boundaries.size() / kThresholdsPerColumn;
    large_exits_ = columns <= 8 * layout->trees.size() ? kExitsOfLargeTree : 1;
  }

  void Plan(Tree& tree) {
    const size_t max_exits =
        tree.leaves <= kMaxSweptLeaves ? tree.leaves : large_exits_;
    // The top, breadth first.
    std::vector<uint32_t> nodes = {tree.root}, left;
    for (size_t i = 0; i < nodes.size(); ++i) {
      const Node& node = layout_.nodes[nodes[i]];
      const bool is_exit = node.is_leaf() ||
                           nodes.size() / 2 + 1 >= max_exits ||
                           SetParts(nodes[i]).size() > kMaxStepsOfSet;
      left.push_back(is_exit ? 0 : nodes.size());
      if (!is_exit) nodes.insert(nodes.end(), {node.left, node.left + 1});
    }
    const std::vector<uint32_t> leftmost = LeftmostLeaves(left);
    tree.first_step = layout_.steps.size();
    for (const uint32_t i : SplitsInRuns(nodes, left)) {
      AddSteps(nodes[i], leftmost[i], leftmost[left[i] + 1]);
    }
    tree.steps = layout_.steps.size() - tree.first_step;

    const size_t exits = nodes.size() / 2 + 1;
    tree.top_is_whole = exits == tree.leaves;
    if (tree.top_is_whole) return;
    tree.first_exit = layout_.exits.size();
    layout_.exits.resize(tree.first_exit + exits);
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (!left[i]) layout_.exits[tree.first_exit + leftmost[i]] = nodes[i];
    }
  }

 private:
  bool IsSet(uint32_t node) const { return model_.kinds[node] == Kind::kSet; }

  // Orders the splits of a top with parents first, and with few changes between
  // thresholds and sets, since the processor fails to predict those.
  std::vector<uint32_t> SplitsInRuns(const std::vector<uint32_t>& nodes,
                                     const std::vector<uint32_t>& left) const {
    std::vector<uint32_t> splits, runs(nodes.size());
    for (uint32_t i = 0; i < nodes.size(); ++i) {
      if (!left[i]) continue;
      splits.push_back(i);
      for (const uint32_t child : {left[i], left[i] + 1}) {
        runs[child] = runs[i] + (IsSet(nodes[child]) != IsSet(nodes[i]));
      }
    }
    std::stable_sort(splits.begin(), splits.end(),
                     [&](uint32_t a, uint32_t b) { return runs[a] < runs[b]; });
    return splits;
  }

  // The parts of a node's set that have a member, with their first buckets.
  std::vector<std::pair<int32_t, SweepSet>> SetParts(uint32_t node) const {
    std::vector<std::pair<int32_t, SweepSet>> parts;
    const size_t size = IsSet(node) ? model_.SetBytes(model_.columns[node]) : 0;
    for (size_t start = 0; start < size; start += sizeof(SweepSet)) {
      SweepSet part = {};
      std::memcpy(part.data(), &model_.sets[model_.operands[node] + start],
                  std::min(sizeof part, size - start));
      if (part != SweepSet{}) parts.emplace_back(8 * start, part);
    }
    return parts;
  }

  void AddSteps(uint32_t at, uint8_t from, uint8_t to) {
    const Node& node = layout_.nodes[at];
    if (!IsSet(at)) {
      const ByteColumn column = ThresholdColumn(node.list, 0, node.operand);
      layout_.steps.push_back(ThresholdStep(
          PositionOf(column, false), node.operand - column.base, from, to));
    }
    for (const auto& [base, part] : SetParts(at)) {
      const ByteColumn column = WrappingColumn(node.list, 0, base);
      layout_.steps.push_back(SetStep(PositionOf(column, true),
                                      layout_.step_sets.size(), from, to));
      layout_.step_sets.push_back(part);
    }
  }

  uint32_t PositionOf(const ByteColumn& column, bool is_for_sets) {
    std::vector<ByteColumn>& columns = layout_.byte_columns;
    const auto [entry, is_new] = positions_.try_emplace(
        {column.feature, column.base, is_for_sets}, columns.size());
    if (is_new) {
      if (is_for_sets) layout_.set_columns.push_back(columns.size());
      columns.insert(columns.end(), is_for_sets ? 2 : 1, column);
    }
    return entry->second;
  }

  const Model& model_;
  Layout& layout_;
  size_t large_exits_;
  std::map<std::tuple<uint32_t, int32_t, bool>, uint32_t> positions_;
};

}  // namespace

Layout::Layout(Model model) : features(model.features), head(model.head) {
  AddColumns(model, this);
  (head.score_bytes == 4 ? AddTrees<float> : AddTrees<double>)(model, this);
  TopPlanner planner(model, this);
  for (Tree& tree : trees) {
    planner.Plan(tree);
    AddLeafTables(tree, this);
  }
  sets = std::move(model.sets);
}

}  // namespace tfco::forests
