#include "cc/core/trees/block.h"

#include <algorithm>
#include <numeric>

#include "cc/core/simd/routines.h"
#include "cc/core/specialize.h"

namespace tfco {
namespace {

// Calls `add(dimension)`, with a Constant for the usual few logits.
template <typename Add>
void WithDimension(size_t dimension, const Add& add) {
  WithConstantSize<1, 4>(dimension, add);
}

// Adds the values at `leaf_of(i, dimension)` to the logits of each row i.
template <typename LeafOf>
void AddLeaves(size_t rows, size_t any_dimension, float* all_logits,
               const LeafOf& leaf_of) {
  WithDimension(any_dimension, [&](auto dimension) {
    float* __restrict logits = all_logits;
    for (size_t i = 0; i < rows; ++i, logits += dimension) {
      const float* leaf = leaf_of(i, dimension);
      for (size_t j = 0; j < dimension; ++j) logits[j] += leaf[j];
    }
  });
}

// Takes the walks whose numbers are in `walking` to their leaves, at most
// `depth` levels down. The walk at `nodes[i]` is that of the row `row_of(i)`.
// All go one level at a time, so that their loads overlap. Those that have
// arrived drop out every few levels: a deep branch costs only the walks that
// enter it.
template <typename RowOf>
void WalkInStep(Span<const Feature> features, uint32_t depth,
                Span<uint32_t> walking, const Node** nodes, RowOf row_of) {
  constexpr uint32_t kLevelsBetweenDrops = 4;
  for (uint32_t level = 1; level <= depth && !walking.empty(); ++level) {
    for (const uint32_t i : walking) {
      const Node& node = *nodes[i];
      nodes[i] =
          node.Next(features[node.feature].at(row_of(i), node.dimension));
    }
    if (level % kLevelsBetweenDrops != 0) continue;
    const uint32_t* const end =
        std::remove_if(walking.begin(), walking.end(),
                       [&](uint32_t i) { return nodes[i]->is_leaf(); });
    walking = walking.subspan(0, end - walking.begin());
  }
}

}  // namespace

void Block::AddTree(size_t index, float* logits) {
  const SweptTree& swept = forest_.swept(index);
  if (alignas(64) uint32_t leaves[kBlockRows]; Sweep(swept, leaves)) {
    const LeafRoutines<float>& vector = *ActiveRoutines();
    if (dimension_ == 1 &&
        vector.try_adding_leaves(swept.leaf_values, leaves, {logits, rows_})) {
      return;
    }
    const float* const values = swept.leaf_values.data();
    return AddLeaves(rows_, dimension_, logits, [&](size_t i, size_t size) {
      return values + leaves[i] * size;
    });
  }
  const Tree& tree = forest_[index];
  const Node* leaves[kBlockRows];
  Walk(tree, leaves);
  AddLeaves(rows_, dimension_, logits, [&](size_t i, size_t) {
    return tree.weighted_value(*leaves[i]).data();
  });
}

void Block::FindLeaves(size_t index, uint32_t (&ids)[kBlockRows]) {
  const SweptTree& swept = forest_.swept(index);
  if (Sweep(swept, ids)) {
    for (size_t i = 0; i < rows_; ++i) ids[i] = swept.leaf_ids[ids[i]];
    return;
  }
  const Tree& tree = forest_[index];
  const Node* leaves[kBlockRows];
  Walk(tree, leaves);
  for (size_t i = 0; i < rows_; ++i) ids[i] = tree.id(*leaves[i]);
}

bool Block::Sweep(const SweptTree& tree, uint32_t* leaves) {
  const SweepRoutines* const vector = ActiveRoutines();
  if (!vector || tree.steps.empty()) return false;
  if (bytes_.empty()) {
    const size_t size = forest_.columns().size() * vector->column_bytes(rows_);
    bytes_.resize(size / sizeof(CacheLine) + 1);
    vector->narrow(forest_.columns(), features_, first_, rows_,
                   reinterpret_cast<int8_t*>(bytes_.data()));
  }
  vector->sweep(tree.steps, {}, reinterpret_cast<int8_t*>(bytes_.data()), rows_,
                leaves);
  return true;
}

// The rows of a block walk one tree together.
void Block::Walk(const Tree& tree, const Node** leaves) const {
  uint32_t walking[kBlockRows];
  std::iota(walking, walking + rows_, 0);
  std::fill_n(leaves, rows_, &tree.root());
  WalkInStep(features_, tree.depth(), {walking, rows_}, leaves,
             [first = first_](uint32_t i) { return first + i; });
}

// One row walks many trees together.
void AddTreesToRow(const Forest& forest, Span<const Feature> features,
                   size_t row, Span<float> logits) {
  for (size_t first = 0; first < forest.size(); first += kBlockRows) {
    const size_t count = std::min(kBlockRows, forest.size() - first);
    const float* values[kBlockRows];
    const Node* leaves[kBlockRows];
    uint32_t walking[kBlockRows], walks = 0, depth = 0;
    for (size_t i = 0; i < count; ++i) {
      const TreeEntrance& tree = forest.entrance(first + i);
      values[i] = tree.weighted_values;
      leaves[i] = tree.root;
      // A lone leaf has no feature that it could read.
      if (tree.depth > 0) walking[walks++] = i;
      depth = std::max(depth, tree.depth);
    }
    WalkInStep(features, depth, {walking, walks}, leaves,
               [row](uint32_t) { return row; });
    WithDimension(logits.size(), [&](auto dimension) {
      float* __restrict sums = logits.data();
      for (size_t i = 0; i < count; ++i) {
        const float* const leaf = values[i] + leaves[i]->value_start;
        for (size_t j = 0; j < dimension; ++j) sums[j] += leaf[j];
      }
    });
  }
}

}  // namespace tfco
