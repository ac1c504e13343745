#include "cc/core/trees/tree.h"

#include <algorithm>
#include <cmath>

#include "cc/core/trees/schema.h"

namespace tfco {

void Tree::Add(const proto::Node& message) {
  const uint32_t id = nodes_.size();
  Node& node = nodes_.emplace_back();
  const auto set_split = [&](NodeKind kind, const auto& split,
                             int32_t operand) {
    node.kind = kind;
    node.feature = split.feature_id;
    node.dimension = split.dimension_id;
    node.operand = operand;
    node.steps[0] = split.left_id - id;
    node.steps[1] = split.right_id - id;
  };
  if (message.leaf()) {
    node.kind = NodeKind::kLeaf;
    node.feature = root().feature;
  } else if (auto* split = std::get_if<proto::BucketizedSplit>(&message.node)) {
    set_split(NodeKind::kBucketized, *split, split->threshold);
  } else if (auto* split =
                 std::get_if<proto::CategoricalSplit>(&message.node)) {
    set_split(NodeKind::kCategorical, *split, split->value);
  } else if (std::holds_alternative<proto::DenseSplit>(message.node)) {
    node.kind = NodeKind::kDense;
  }
  node.value_start = values_.size();
  node.value_size = message.value().size();
  for (const float x : message.value()) {
    values_.push_back(x);
    weighted_values_.push_back(weight_ * x);
    has_negative_zero_ |= std::signbit(x) && !std::isnormal(x);
  }
}

// Depth first, on a stack of its own: a tree may be one long chain. A split
// comes to the top twice. The first time it is marked kOnPath and its children
// are pushed; the second time they are done, and give its height. So the marked
// nodes are the path from the root, and a child among them closes a cycle.
Status Tree::Finish() {
  if (nodes_.empty()) return Status::Invalid("tree ", index_, " has no nodes");
  constexpr int kOnPath = -1;
  std::vector<int> heights(nodes_.size());
  for (std::vector<uint32_t> pending = {0}; !pending.empty();) {
    Node& node = nodes_[pending.back()];
    int& height = heights[pending.back()];
    const bool is_new = !node.is_reached;
    node.is_reached = true;
    if (is_new && !node.is_leaf()) {
      TFCO_RETURN_IF_ERROR(CheckSplit(node));
      height = kOnPath;
      for (const uint32_t child : {child_id(node, 0), child_id(node, 1)}) {
        if (heights[child] == kOnPath) {
          return Status::Invalid(Describe(node),
                                 " closes a cycle with the child id ", child);
        }
        pending.push_back(child);
      }
      continue;
    }
    pending.pop_back();
    if (height != kOnPath) continue;
    height = 1 + std::max(heights[id(node.left())], heights[id(node.right())]);
  }
  depth_ = heights[0];
  return {};
}

Status Tree::CheckSplit(const Node& node) const {
  const auto invalid = [&](const auto&... parts) {
    return Status::Invalid(Describe(node), parts...);
  };
  if (node.kind == NodeKind::kNone) {
    return invalid(" is neither a leaf nor a split");
  }
  if (node.kind == NodeKind::kDense) {
    return invalid(" is a dense split, which is not supported");
  }
  if (const int32_t id = node.feature; id < 0) {
    return invalid(" has the negative feature_id ", id);
  }
  if (const int32_t id = node.dimension; id < 0) {
    return invalid(" has the negative dimension_id ", id);
  }
  for (const uint32_t child : {child_id(node, 0), child_id(node, 1)}) {
    if (child < nodes_.size()) continue;
    return invalid(" has the child id ", static_cast<int32_t>(child),
                   ", but the tree has ", nodes_.size(), " nodes");
  }
  return {};
}

Status Tree::CheckUnreached(const Node& node, size_t steps, size_t row) const {
  const Status status =
      steps < nodes_.size()
          ? CheckSplit(node)
          : Status::Invalid(Describe(node), " lies on a cycle");
  return status.ok() ? status
                     : Status::Invalid(status.message(), " (row ", row, ")");
}

Status Tree::ReadsPastFeatures(const Node& split, Span<const Feature> features,
                               size_t row) const {
  if (split.feature >= features.size()) {
    return Status::Invalid(Describe(split), " has feature_id ", split.feature,
                           ", but bucketized_features holds ", features.size(),
                           " tensors (row ", row, ")");
  }
  return Status::Invalid(Describe(split), " has dimension_id ", split.dimension,
                         ", but bucketized_features[", split.feature,
                         "] has width ", features[split.feature].width,
                         " (row ", row, ")");
}

Status Tree::WrongSize(const Node& node, size_t size, size_t row) const {
  return Status::Invalid(
      "logits_dimension is ", size, ", but ", Describe(node),
      node.is_leaf() ? " is a leaf" : " has an original_leaf", " of size ",
      node.value_size, " (row ", row, ")");
}

std::string Tree::Describe(const Node& node) const {
  return "node " + std::to_string(id(node)) + " of tree " +
         std::to_string(index_);
}

}  // namespace tfco
