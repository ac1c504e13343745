#include "cc/core/trees/ensemble.h"

#include <utility>

namespace tfco {

// Makes both forms of one tree, node by node, and stores them.
class Ensemble::TreeBuilder {
 public:
  TreeBuilder(Ensemble* ensemble, size_t index)
      : ensemble_(*ensemble), tree_(index, ensemble->tree_weights_[index]) {}

  void Add(const proto::Node& node) {
    wire::EncodeField(proto::Tree::kNodes, node, &encoded_);
    tree_.Add(node);
  }

  Status Store(std::string_view unknown_fields) && {
    encoded_.append(unknown_fields);
    if (encoded_.size() > kMaxEnsembleBytes) {
      return Status::Invalid("tree ", tree_.index(), " takes ", encoded_.size(),
                             " bytes, but the limit is ", kMaxEnsembleBytes);
    }
    TFCO_RETURN_IF_ERROR(tree_.Finish());
    encoded_.shrink_to_fit();
    ensemble_.trees_.Set(tree_.index(),
                         std::make_shared<std::string>(std::move(encoded_)));
    ensemble_.forest_.Set(std::move(tree_));
    ensemble_.parsed_bytes_.reset();
    return {};
  }

 private:
  Ensemble& ensemble_;
  std::string encoded_;
  Tree tree_;
};

Status Ensemble::Parse(std::string_view serialized) {
  if (serialized.size() > kMaxEnsembleBytes) {
    return Status::Invalid(serialized.size(), " bytes exceed the limit of ",
                           kMaxEnsembleBytes);
  }
  proto::TreeEnsemble message;
  if (!wire::Decode(serialized, &message)) {
    return Status::Invalid("the ", serialized.size(),
                           " bytes do not parse as a TreeEnsemble");
  }
  if (message.tree_weights.size() < message.trees.size()) {
    return Status::Invalid("there are ", message.trees.size(), " trees but ",
                           message.tree_weights.size(), " tree_weights");
  }
  for (const float weight : message.tree_weights) {
    tree_weights_.push_back(weight);
  }
  for (const std::string_view tree : message.trees) {
    TFCO_RETURN_IF_ERROR(ParseTree(tree));
  }
  for (proto::TreeMetadata& metadata : message.tree_metadata) {
    SetTreeMetadata(tree_metadata_.size(), std::move(metadata));
  }
  growing_metadata_ = std::move(message.growing_metadata);
  unknown_fields_ =
      std::make_shared<std::string>(std::move(message.unknown_fields));
  parsed_bytes_ = std::make_shared<std::string>(serialized);
  return {};
}

Status Ensemble::ParseTree(std::string_view bytes) {
  const size_t index = trees_.size();
  proto::TreeOfEncodedNodes tree;
  if (!wire::Decode(bytes, &tree)) {
    return Status::Invalid("tree ", index, " does not parse");
  }
  TreeBuilder builder(this, index);
  for (size_t id = 0; id < tree.nodes.size(); ++id) {
    proto::Node node;
    if (!wire::Decode(tree.nodes[id], &node)) {
      return Status::Invalid("node ", id, " of tree ", index,
                             " does not parse");
    }
    builder.Add(node);
  }
  return std::move(builder).Store(tree.unknown_fields);
}

std::string Ensemble::Serialize() const {
  if (parsed_bytes_) return *parsed_bytes_;
  proto::TreeEnsemble message;
  for (size_t i = 0; i < trees_.size(); ++i) {
    message.trees.push_back(*trees_[i]);
  }
  message.tree_weights.assign(tree_weights_.begin(), tree_weights_.end());
  for (size_t i = 0; i < tree_metadata_.size(); ++i) {
    message.tree_metadata.push_back(tree_metadata(i));
  }
  message.growing_metadata = growing_metadata_;
  if (unknown_fields_) message.unknown_fields = *unknown_fields_;
  return wire::Encoded(message);
}

Status Ensemble::CheckTreeMetadata() const {
  if (tree_metadata_.size() >= trees_.size()) return {};
  return Status::Invalid("the ensemble has ", trees_.size(), " trees but ",
                         tree_metadata_.size(), " tree_metadata");
}

proto::Tree Ensemble::DecodeTree(size_t index) const {
  proto::Tree tree;
  tree.nodes.reserve(forest_[index].nodes().size());
  // Cannot fail: TreeBuilder wrote these bytes.
  static_cast<void>(wire::Decode(*trees_[index], &tree));
  return tree;
}

Status Ensemble::ReplaceTree(size_t index, const proto::Tree& tree) {
  TreeBuilder builder(this, index);
  for (const proto::Node& node : tree.nodes) builder.Add(node);
  return std::move(builder).Store(tree.unknown_fields);
}

Status Ensemble::AppendTree(const proto::Leaf& leaf) {
  tree_weights_.push_back(1);
  SetTreeMetadata(tree_metadata_.size(), {});
  proto::Tree tree;
  tree.nodes.emplace_back().node = leaf;
  return ReplaceTree(trees_.size(), tree);
}

void Ensemble::SetTreeMetadata(size_t index, proto::TreeMetadata metadata) {
  tree_metadata_.Set(
      index, std::make_shared<proto::TreeMetadata>(std::move(metadata)));
  parsed_bytes_.reset();
}

void Ensemble::SetGrowingMetadata(proto::GrowingMetadata metadata) {
  growing_metadata_ = std::move(metadata);
  parsed_bytes_.reset();
}

}  // namespace tfco
