#include "cc/core/training/partial_logits.h"

#include <algorithm>

#include "cc/core/trees/block.h"

namespace tfco {
namespace {

// The first tree that `row` enters at the root.
size_t FirstWholeTree(const CachedBatch& batch, size_t row) {
  return batch.cached_tree_ids[row] + size_t{batch.cached_node_ids[row] >= 0};
}

Status CheckCachedTree(const Forest& forest, const CachedBatch& batch,
                       size_t row) {
  const int32_t id = batch.cached_tree_ids[row];
  if (static_cast<size_t>(id) < forest.size()) return {};
  return Status::Invalid("cached_tree_ids[", row, "] is ", id,
                         ", but the ensemble has ", forest.size(), " trees");
}

// Finds the node that a cached id means today, and what pruning has added to
// the rows there. `*change` stays null for a tree that was not pruned.
Status FindCachedNode(const Ensemble& ensemble, const Tree& tree,
                      const CachedBatch& batch, size_t row, const Node** node,
                      const float** change) {
  if (tree.index() >= ensemble.tree_metadata().size()) {
    return ensemble.CheckTreeMetadata();
  }
  const auto invalid = [&](const auto&... parts) {
    return Status::Invalid("cached_node_ids[", row, "] is ",
                           batch.cached_node_ids[row], ", but tree ",
                           tree.index(), parts...);
  };
  const proto::TreeMetadata& metadata = ensemble.tree_metadata()[tree.index()];
  const auto& moves = metadata.post_pruned_nodes_meta;
  size_t id = batch.cached_node_ids[row];
  if (metadata.is_finalized && !moves.empty()) {
    if (id >= moves.size()) {
      return invalid(" had ", moves.size(), " nodes before it was pruned");
    }
    const proto::PostPruneNodeUpdate& move = moves[id];
    id = move.new_node_id;
    if (id >= tree.nodes().size()) {
      return invalid(" has ", tree.nodes().size(),
                     " nodes and gives it the new_node_id ", move.new_node_id);
    }
    if (move.logit_change.size() != batch.dimension) {
      return invalid(" gives it a logit_change of size ",
                     move.logit_change.size(), ", and logits_dimension is ",
                     batch.dimension);
    }
    *change = move.logit_change.data();
  }
  if (id >= tree.nodes().size()) {
    return invalid(" has ", tree.nodes().size(), " nodes");
  }
  *node = &tree.nodes()[id];
  return {};
}

// Sets the outputs of a row with a cached node to what the rest of that node's
// tree gives.
Status FinishCachedTree(const Ensemble& ensemble, const CachedBatch& batch,
                        size_t row) {
  const Tree& tree = ensemble.forest()[batch.cached_tree_ids[row]];
  const size_t dimension = batch.dimension;
  const Node* node = nullptr;
  const float* change = nullptr;
  TFCO_RETURN_IF_ERROR(
      FindCachedNode(ensemble, tree, batch, row, &node, &change));
  const Span<const float> cached = tree.value(*node);
  if (!cached.empty() && cached.size() != dimension) {
    return tree.WrongSize(*node, dimension, row);
  }
  TFCO_RETURN_IF_ERROR(tree.WalkToLeaf(batch.features, row, dimension, &node));
  const Span<const float> leaf = tree.value(*node);
  float* const logits = batch.partial_logits + row * dimension;
  for (size_t j = 0; j < dimension; ++j) {
    float p = change ? change[j] : 0.0f;
    if (!cached.empty()) p -= cached[j];
    logits[j] = 0.0f + tree.weight() * (p + leaf[j]);
  }
  batch.node_ids[row] = tree.id(*node);
  return {};
}

// For a tree that `row` entered at the root.
void AddLeaf(const Tree& tree, const Node& leaf, const CachedBatch& batch,
             size_t row) {
  float* logit = batch.partial_logits + row * batch.dimension;
  for (const float x : tree.value(leaf)) *logit++ += tree.weight() * (0.0f + x);
  batch.node_ids[row] = tree.id(leaf);
}

Status PredictRow(const Ensemble& ensemble, const CachedBatch& batch,
                  size_t row) {
  const Forest& forest = ensemble.forest();
  TFCO_RETURN_IF_ERROR(CheckCachedTree(forest, batch, row));
  if (batch.cached_node_ids[row] >= 0) {
    TFCO_RETURN_IF_ERROR(FinishCachedTree(ensemble, batch, row));
  }
  for (size_t index = FirstWholeTree(batch, row); index < forest.size();
       ++index) {
    const Tree& tree = forest[index];
    const Node* leaf = &tree.root();
    TFCO_RETURN_IF_ERROR(
        tree.WalkToLeaf(batch.features, row, batch.dimension, &leaf));
    // Cleared only now, so that a wrong and huge dimension touches no memory.
    if (index == static_cast<size_t>(batch.cached_tree_ids[row])) {
      std::fill_n(batch.partial_logits + row * batch.dimension, batch.dimension,
                  0.0f);
    }
    AddLeaf(tree, *leaf, batch, row);
  }
  return {};
}

// For rows that the forest fits.
Status PredictBlock(const Ensemble& ensemble, const CachedBatch& batch,
                    size_t first, size_t rows) {
  const Forest& forest = ensemble.forest();
  float* const logits = batch.partial_logits + first * batch.dimension;
  std::fill_n(logits, rows * batch.dimension, 0.0f);
  size_t earliest = forest.size(), latest = 0;
  for (size_t row = first; row < first + rows; ++row) {
    TFCO_RETURN_IF_ERROR(CheckCachedTree(forest, batch, row));
    if (batch.cached_node_ids[row] >= 0) {
      TFCO_RETURN_IF_ERROR(FinishCachedTree(ensemble, batch, row));
    }
    earliest = std::min(earliest, FirstWholeTree(batch, row));
    latest = std::max(latest, FirstWholeTree(batch, row));
  }
  Block block(forest, batch.features, first, rows, batch.dimension);
  for (size_t index = earliest; index < forest.size(); ++index) {
    const Tree& tree = forest[index];
    // Most trees add to every row just what they add in Predict.
    if (index >= latest && index + 1 < forest.size() &&
        !tree.has_negative_zero()) {
      block.AddTree(index, logits);
      continue;
    }
    uint32_t leaves[kBlockRows];
    block.FindLeaves(index, leaves);
    for (size_t i = 0; i < rows; ++i) {
      if (index < FirstWholeTree(batch, first + i)) continue;
      AddLeaf(tree, tree.nodes()[leaves[i]], batch, first + i);
    }
  }
  return {};
}

}  // namespace

Status PredictSinceCache(const Ensemble& ensemble, const CachedBatch& batch,
                         size_t begin, size_t end) {
  const Forest& forest = ensemble.forest();
  if (forest.empty()) {
    std::fill(batch.partial_logits + begin * batch.dimension,
              batch.partial_logits + end * batch.dimension, 0.0f);
    std::copy(batch.cached_tree_ids + begin, batch.cached_tree_ids + end,
              batch.tree_ids + begin);
    std::fill(batch.node_ids + begin, batch.node_ids + end, 0);
    return {};
  }
  std::fill(batch.tree_ids + begin, batch.tree_ids + end, forest.size() - 1);
  const bool fits = forest.Fits(batch.features, batch.dimension);
  size_t row = begin;
  while (fits && end - row >= kMinBlockRows) {
    const size_t rows = std::min(kBlockRows, end - row);
    TFCO_RETURN_IF_ERROR(PredictBlock(ensemble, batch, row, rows));
    row += rows;
  }
  for (; row < end; ++row)
    TFCO_RETURN_IF_ERROR(PredictRow(ensemble, batch, row));
  return {};
}

}  // namespace tfco
