#include "cc/core/training/update.h"

#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "cc/core/training/prune.h"

namespace tfco {
namespace {

// Counters come from the caller's bytes, so they may stand at their maximum.
template <typename T>
void Increment(T* counter) {
  *counter = static_cast<std::make_unsigned_t<T>>(*counter) + 1;
}

proto::Leaf LeafOf(std::vector<float> value) {
  proto::Leaf leaf;
  if (value.size() == 1) {
    leaf.scalar = value[0];
  } else {
    leaf.leaf.emplace<proto::Vector>().value = std::move(value);
  }
  return leaf;
}

// The candidates that split, by rising node id.
std::vector<const Candidate*> Choose(Span<const Candidate> candidates,
                                     Pruning pruning) {
  std::map<int32_t, const Candidate*> best;
  for (const Candidate& candidate : candidates) {
    const Candidate*& holder = best[candidate.node];
    if (!holder || Beats(candidate.gain, holder->gain) ||
        (std::abs(candidate.gain - holder->gain) < kTolerance &&
         candidate.feature < holder->feature)) {
      holder = &candidate;
    }
  }
  std::vector<const Candidate*> chosen;
  for (const auto& [node, candidate] : best) {
    if (pruning == Pruning::kBefore && candidate->gain < 0) continue;
    chosen.push_back(candidate);
  }
  return chosen;
}

bool StartsATree(const Ensemble& ensemble) {
  const size_t trees = ensemble.forest().size();
  return trees == 0 ||
         (ensemble.forest()[trees - 1].nodes().size() == 1 &&
          (trees == 1 || ensemble.tree_metadata(trees - 2).is_finalized));
}

// Records the gain and the old leaf in `node`, and gives the value that its
// children start from. As in 2.8.4, that is 0 for a leaf in the wrong form,
// scalar or vector, and mostly for a node that is already split.
Status RetireLeaf(const Candidate& candidate, size_t logits, proto::Node* node,
                  std::vector<float>* value) {
  const proto::Leaf leaf = node->leaf() ? *node->leaf() : proto::Leaf();
  proto::NodeMetadata& metadata =
      node->metadata ? *node->metadata : node->metadata.emplace();
  metadata.gain = candidate.gain;
  if (candidate.node != 0 || leaf.vector() ||
      (logits == 1 && leaf.scalar != 0)) {
    metadata.original_leaf = leaf;
  }
  value->assign(logits, 0);
  if (logits == 1) {
    if (metadata.original_leaf) (*value)[0] = metadata.original_leaf->scalar;
  } else if (leaf.vector()) {
    if (leaf.value().size() < logits) {
      return Status::Invalid(
          "logits_dimension is ", logits, ", but node ", candidate.node,
          " of the last tree is a leaf of size ", leaf.value().size());
    }
    value->assign(leaf.value().begin(), leaf.value().begin() + logits);
  }
  return {};
}

void MakeSplit(const Candidate& candidate, int32_t left_id, proto::Node* node) {
  // A split of the same kind is overwritten, so its unknown fields stay.
  const auto fill = [&](auto blank) -> auto& {
    using Kind = decltype(blank);
    if (!std::holds_alternative<Kind>(node->node)) node->node = blank;
    Kind& split = std::get<Kind>(node->node);
    split.feature_id = candidate.feature;
    split.dimension_id = candidate.dimension;
    split.left_id = left_id;
    split.right_id = left_id + 1;
    return split;
  };
  if (candidate.kind == SplitKind::kEquality) {
    fill(proto::CategoricalSplit()).value = candidate.threshold;
    return;
  }
  proto::BucketizedSplit& split = fill(proto::BucketizedSplit());
  split.threshold = candidate.threshold;
  split.default_direction = candidate.kind == SplitKind::kMissingRight
                                ? proto::DefaultDirection::kRight
                                : proto::DefaultDirection::kLeft;
}

Status SplitNode(const Candidate& candidate, const GrowthOptions& options,
                 std::vector<proto::Node>* nodes) {
  if (static_cast<size_t>(candidate.node) >= nodes->size()) {
    return Status::Invalid("node_ids holds ", candidate.node,
                           ", but the last tree has ", nodes->size(), " nodes");
  }
  if (candidate.feature < 0 || candidate.dimension < 0) {
    return Status::Invalid(
        "feature_ids and dimension_ids must not be negative, got ",
        candidate.feature, " and ", candidate.dimension, " for node ",
        candidate.node);
  }
  proto::Node& node = (*nodes)[candidate.node];
  std::vector<float> value;
  TFCO_RETURN_IF_ERROR(RetireLeaf(candidate, options.logits, &node, &value));
  MakeSplit(candidate, nodes->size(), &node);
  for (const float* contribution : {candidate.left, candidate.right}) {
    std::vector<float> child = value;
    for (float& x : child) x += options.learning_rate * *contribution++;
    nodes->emplace_back().node = LeafOf(std::move(child));
  }
  return {};
}

Status AppendFreshTree(size_t logits, Ensemble* ensemble) {
  return ensemble->AppendTree(LeafOf(std::vector<float>(logits)));
}

Status SplitLastTree(Span<const Candidate* const> chosen,
                     const GrowthOptions& options, Ensemble* ensemble,
                     proto::GrowingMetadata* growing) {
  const size_t index = ensemble->forest().size() - 1;
  proto::Tree tree = ensemble->DecodeTree(index);
  growing->last_layer_node_start = tree.nodes.size();
  tree.nodes.reserve(tree.nodes.size() + 2 * chosen.size());
  for (const Candidate* candidate : chosen) {
    TFCO_RETURN_IF_ERROR(SplitNode(*candidate, options, &tree.nodes));
  }
  growing->last_layer_node_end = tree.nodes.size();

  proto::TreeMetadata metadata = ensemble->tree_metadata(index);
  Increment(&metadata.num_layers_grown);
  const bool is_full = metadata.num_layers_grown >= options.max_depth;
  metadata.is_finalized |= is_full;
  if (is_full && options.pruning == Pruning::kAfter) {
    TFCO_RETURN_IF_ERROR(
        Prune(options.logits, &tree.nodes, &metadata.post_pruned_nodes_meta));
  }
  TFCO_RETURN_IF_ERROR(ensemble->ReplaceTree(index, tree));
  ensemble->SetTreeMetadata(index, std::move(metadata));
  if (!is_full) return {};
  growing->last_layer_node_start = 0;
  growing->last_layer_node_end = 1;
  return AppendFreshTree(options.logits, ensemble);
}

}  // namespace

Status GrowLayer(Span<const Candidate> candidates, const GrowthOptions& options,
                 Ensemble* ensemble) {
  TFCO_RETURN_IF_ERROR(ensemble->CheckTreeMetadata());
  proto::GrowingMetadata growing = ensemble->growing_metadata();
  Increment(&growing.num_layers_attempted);
  if (StartsATree(*ensemble)) Increment(&growing.num_trees_attempted);
  if (ensemble->forest().empty()) {
    TFCO_RETURN_IF_ERROR(AppendFreshTree(options.logits, ensemble));
  }
  const auto chosen = Choose(candidates, options.pruning);
  if (!chosen.empty()) {
    TFCO_RETURN_IF_ERROR(SplitLastTree(chosen, options, ensemble, &growing));
  }
  ensemble->SetGrowingMetadata(std::move(growing));
  return {};
}

Status CenterBias(float step, Ensemble* ensemble, bool* moved) {
  if (ensemble->forest().empty()) {
    *moved = true;
    return ensemble->AppendTree(LeafOf({step}));
  }
  const Tree& first = ensemble->forest()[0];
  const Span<const float> bias = first.value(first.root());
  if (bias.size() != 1) {
    return Status::Invalid(
        "the bias must be one number, but ", first.Describe(first.root()),
        " has ", bias.size(),
        first.root().is_leaf() ? " in its leaf" : " in its original_leaf");
  }
  *moved = std::abs(step / bias[0]) > 0.01f;
  proto::Tree tree = ensemble->DecodeTree(0);
  proto::Node& root = tree.nodes[0];
  // As in 2.8.4, a root that was split becomes a leaf again.
  if (!root.leaf()) root.node = proto::Leaf();
  std::get<proto::Leaf>(root.node).scalar = bias[0] + step;
  return ensemble->ReplaceTree(0, tree);
}

}  // namespace tfco
