#include "cc/core/training/prune.h"

#include <utility>

namespace tfco {
namespace {

struct Fate {
  int32_t parent = -1;
  size_t depth = 0;
  bool is_removed = false;
  int32_t new_id = 0;         // If it stays.
  std::vector<float> change;  // If not: its parent's value less its own.
};

class Pruner {
 public:
  Pruner(size_t logits, std::vector<proto::Node>* nodes)
      : logits_(logits), nodes_(*nodes), fates_(nodes->size()) {}

  Status Run(std::vector<proto::PostPruneNodeUpdate>* moves) {
    std::vector<int32_t> splits;
    TFCO_RETURN_IF_ERROR(ListSplits(&splits));
    bool removed_any = false;
    for (auto id = splits.rbegin(); id != splits.rend(); ++id) {
      if (!IsWorthless(nodes_[*id])) continue;
      TFCO_RETURN_IF_ERROR(Collapse(*id));
      removed_any = true;
    }
    if (!removed_any) return {};
    Renumber();
    for (size_t id = 0; id < fates_.size(); ++id) moves->push_back(MoveOf(id));
    return {};
  }

 private:
  // Those that the root reaches, parents first.
  Status ListSplits(std::vector<int32_t>* splits) {
    if (nodes_[0].split()) splits->push_back(0);
    for (size_t i = 0; i < splits->size(); ++i) {
      const int32_t id = (*splits)[i];
      if (fates_[id].depth == kMaxPrunedDepth) {
        return Status::Invalid(
            "pruning_mode is 2, but the last tree is deeper "
            "than the limit of ",
            kMaxPrunedDepth);
      }
      const proto::Split& split = *nodes_[id].split();
      for (const int32_t child : {split.left_id, split.right_id}) {
        if (fates_[child].parent >= 0) {
          return Status::Invalid("pruning_mode is 2, but node ", child,
                                 " of the last tree has two parents");
        }
        fates_[child].parent = id;
        fates_[child].depth = fates_[id].depth + 1;
        if (nodes_[child].split()) splits->push_back(child);
      }
    }
    return {};
  }

  bool IsWorthless(proto::Node& node) const {
    return node.metadata && node.metadata->gain < 0 &&
           nodes_[node.split()->left_id].leaf() &&
           nodes_[node.split()->right_id].leaf();
  }

  Status Collapse(int32_t id) {
    proto::Node& node = nodes_[id];
    const int32_t children[] = {node.split()->left_id, node.split()->right_id};
    node.node = node.metadata->original_leaf.value_or(proto::Leaf());
    node.metadata.reset();
    const Span<const float> value = node.value();
    for (const int32_t child : children) {
      const Span<const float> old = nodes_[child].value();
      // 2.8.4 leaves the rest of a change at 0 where the parent is too short.
      if (value.size() > logits_ || value.size() > old.size()) {
        return Status::Invalid("logits_dimension is ", logits_, ", but nodes ",
                               id, " and ", child,
                               " of the last tree have values of sizes ",
                               value.size(), " and ", old.size());
      }
      Fate& fate = fates_[child];
      fate.is_removed = true;
      fate.change.resize(logits_);
      for (size_t j = 0; j < value.size(); ++j) {
        fate.change[j] = value[j] - old[j];
      }
    }
    return {};
  }

  void Renumber() {
    std::vector<proto::Node> kept;
    for (size_t id = 0; id < nodes_.size(); ++id) {
      if (fates_[id].is_removed) continue;
      fates_[id].new_id = kept.size();
      kept.push_back(std::move(nodes_[id]));
    }
    for (proto::Node& node : kept) {
      if (!node.split()) continue;
      for (int32_t* id : {&node.split()->left_id, &node.split()->right_id}) {
        // A split that no path reaches may have any child.
        *id = static_cast<size_t>(*id) < fates_.size() ? fates_[*id].new_id : 0;
      }
    }
    nodes_ = std::move(kept);
  }

  proto::PostPruneNodeUpdate MoveOf(size_t id) const {
    proto::PostPruneNodeUpdate move;
    move.logit_change.resize(logits_);
    for (; fates_[id].is_removed; id = fates_[id].parent) {
      for (size_t j = 0; j < logits_; ++j) {
        move.logit_change[j] += fates_[id].change[j];
      }
    }
    move.new_node_id = fates_[id].new_id;
    return move;
  }

  const size_t logits_;
  std::vector<proto::Node>& nodes_;
  std::vector<Fate> fates_;  // By old id.
};

}  // namespace

Status Prune(size_t logits, std::vector<proto::Node>* nodes,
             std::vector<proto::PostPruneNodeUpdate>* moves) {
  return Pruner(logits, nodes).Run(moves);
}

}  // namespace tfco
