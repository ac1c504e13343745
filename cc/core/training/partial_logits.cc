#include "cc/core/training/partial_logits.h"

#include <algorithm>

#include "cc/core/specialize.h"
#include "cc/core/trees/block.h"

namespace tfco {
namespace {

// The first tree that `row` enters at the root.
size_t FirstWholeTree(const CachedBatch& batch, size_t row) {
  return batch.cached_tree_ids[row] + size_t{batch.cached_node_ids[row] >= 0};
}

// A tree in which rows are cached.
class CachedTree {
 public:
  // The tree must have metadata.
  CachedTree(const Ensemble& ensemble, size_t index)
      : tree_(ensemble.forest()[index]) {
    const proto::TreeMetadata& metadata = ensemble.tree_metadata(index);
    if (metadata.is_finalized) moves_ = metadata.post_pruned_nodes_meta;
  }

  // Sets the outputs of `row` to what the rest of this tree gives it.
  template <typename Size>
  Status Finish(const CachedBatch& batch, Size dimension, size_t row) const {
    size_t id = batch.cached_node_ids[row];
    const float* change = nullptr;  // What pruning has added.
    if (!moves_.empty()) {
      if (id >= moves_.size() || moves_[id].logit_change.size() != dimension) {
        return NoSuchNode(batch, row);
      }
      change = moves_[id].logit_change.data();
      id = moves_[id].new_node_id;
    }
    if (id >= tree_.nodes().size()) return NoSuchNode(batch, row);
    const Node* node = &tree_.nodes()[id];
    const Span<const float> cached = tree_.value(*node);
    if (!cached.empty() && cached.size() != dimension) {
      return tree_.WrongSize(*node, dimension, row);
    }
    TFCO_RETURN_IF_ERROR(
        tree_.WalkToLeaf(batch.features, row, dimension, &node));
    const Span<const float> leaf = tree_.value(*node);
    for (size_t j = 0; j < dimension; ++j) {
      float p = change ? change[j] : 0.0f;
      if (!cached.empty()) p -= cached[j];
      batch.partial_logits[row * dimension + j] =
          0.0f + tree_.weight() * (p + leaf[j]);
    }
    batch.node_ids[row] = tree_.id(*node);
    return {};
  }

 private:
  [[gnu::noinline]] Status NoSuchNode(const CachedBatch& batch,
                                      size_t row) const {
    const size_t id = batch.cached_node_ids[row];
    const auto invalid = [&](const auto&... parts) {
      return Status::Invalid("cached_node_ids[", row, "] is ", id,
                             ", but tree ", tree_.index(), parts...);
    };
    if (moves_.empty()) return invalid(" has ", tree_.nodes().size(), " nodes");
    if (id >= moves_.size()) {
      return invalid(" had ", moves_.size(), " nodes before it was pruned");
    }
    return invalid(", of ", tree_.nodes().size(),
                   " nodes, gives it the new_node_id ", moves_[id].new_node_id,
                   " and a logit_change of size ",
                   moves_[id].logit_change.size(), ", and logits_dimension is ",
                   batch.dimension);
  }

  const Tree& tree_;
  Span<const proto::PostPruneNodeUpdate> moves_;  // Empty unless it was pruned.
};

// Checks the cached positions of the rows in [begin, end), and takes those with
// a node through the rest of its tree. Neighbours are mostly in the same tree.
[[gnu::flatten]] Status FinishCachedTrees(const Ensemble& ensemble,
                                          const CachedBatch batch, size_t begin,
                                          size_t end) {
  return WithConstantSize<1, 1>(batch.dimension, [&](auto dimension) -> Status {
    for (size_t row = begin; row < end;) {
      const int32_t id = batch.cached_tree_ids[row];
      const size_t index = id;
      if (index >= ensemble.forest().size()) {
        return Status::Invalid("cached_tree_ids[", row, "] is ", id,
                               ", but the ensemble has ",
                               ensemble.forest().size(), " trees");
      }
      if (batch.cached_node_ids[row] < 0) {
        ++row;
        continue;
      }
      if (!ensemble.has_tree_metadata(index)) {
        return ensemble.CheckTreeMetadata();
      }
      const CachedTree tree(ensemble, index);
      do {
        TFCO_RETURN_IF_ERROR(tree.Finish(batch, dimension, row));
      } while (++row < end && batch.cached_tree_ids[row] == id &&
               batch.cached_node_ids[row] >= 0);
    }
    return {};
  });
}

// For a tree that `row` entered at the root.
template <typename Size>
void AddLeaf(const Tree& tree, const Node& leaf, const CachedBatch& batch,
             Size dimension, size_t row) {
  const Span<const float> value = tree.value(leaf);
  for (size_t j = 0; j < dimension; ++j) {
    batch.partial_logits[row * dimension + j] +=
        tree.weight() * (0.0f + value[j]);
  }
  batch.node_ids[row] = tree.id(leaf);
}

Status PredictRow(const Ensemble& ensemble, const CachedBatch& batch,
                  size_t row) {
  const Forest& forest = ensemble.forest();
  TFCO_RETURN_IF_ERROR(FinishCachedTrees(ensemble, batch, row, row + 1));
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
    AddLeaf(tree, *leaf, batch, batch.dimension, row);
  }
  return {};
}

// For rows that the forest fits.
Status PredictBlock(const Ensemble& ensemble, const CachedBatch& batch,
                    size_t first, size_t rows) {
  const Forest& forest = ensemble.forest();
  float* const logits = batch.partial_logits + first * batch.dimension;
  std::fill_n(logits, rows * batch.dimension, 0.0f);
  TFCO_RETURN_IF_ERROR(FinishCachedTrees(ensemble, batch, first, first + rows));
  size_t earliest = forest.size(), latest = 0;
  for (size_t row = first; row < first + rows; ++row) {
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
    WithConstantSize<1, 1>(batch.dimension, [&](auto dimension) {
      for (size_t i = 0; i < rows; ++i) {
        if (index < FirstWholeTree(batch, first + i)) continue;
        AddLeaf(tree, tree.nodes()[leaves[i]], batch, dimension, first + i);
      }
    });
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
  for (; row < end; ++row) {
    TFCO_RETURN_IF_ERROR(PredictRow(ensemble, batch, row));
  }
  return {};
}

}  // namespace tfco
