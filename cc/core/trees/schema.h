// The messages of tf_custom_ops/boosted_trees.proto, which says what each field
// means. codec.h decodes and encodes them.

#ifndef TFCO_CC_CORE_TREES_SCHEMA_H_
#define TFCO_CC_CORE_TREES_SCHEMA_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "cc/core/span.h"
#include "cc/core/trees/codec.h"

namespace tfco::proto {

using wire::Numbered;

struct Vector : wire::Message {
  std::vector<float> value;

  static auto Fields() { return std::tuple(Numbered(1, &Vector::value)); }
};

struct SparseVector : wire::Message {
  std::vector<int32_t> index;
  std::vector<float> value;

  static auto Fields() {
    return std::tuple(Numbered(1, &SparseVector::index),
                      Numbered(2, &SparseVector::value));
  }
};

struct Leaf : wire::Message {
  std::variant<std::monostate, Vector, SparseVector> leaf;
  float scalar = 0;

  static auto Fields() {
    return std::tuple(Numbered(1, &Leaf::leaf), Numbered(3, &Leaf::scalar));
  }

  const Vector* vector() const { return std::get_if<Vector>(&leaf); }

  Span<const float> value() const {
    return vector() ? Span<const float>(vector()->value) : Span(&scalar, 1);
  }
};

enum class DefaultDirection : int32_t { kLeft = 0, kRight = 1 };

// What the kinds of split have in common.
struct Split : wire::Message {
  int32_t feature_id = 0;
  int32_t left_id = 0;
  int32_t right_id = 0;
};

struct BucketizedSplit : Split {
  int32_t threshold = 0;
  int32_t dimension_id = 0;
  DefaultDirection default_direction = DefaultDirection::kLeft;

  static auto Fields() {
    using M = BucketizedSplit;
    return std::tuple(Numbered(1, &M::feature_id), Numbered(2, &M::threshold),
                      Numbered(3, &M::left_id), Numbered(4, &M::right_id),
                      Numbered(5, &M::dimension_id),
                      Numbered(6, &M::default_direction));
  }
};

struct CategoricalSplit : Split {
  int32_t value = 0;
  int32_t dimension_id = 0;

  static auto Fields() {
    using M = CategoricalSplit;
    return std::tuple(Numbered(1, &M::feature_id), Numbered(2, &M::value),
                      Numbered(3, &M::left_id), Numbered(4, &M::right_id),
                      Numbered(5, &M::dimension_id));
  }
};

struct DenseSplit : Split {
  float threshold = 0;

  static auto Fields() {
    using M = DenseSplit;
    return std::tuple(Numbered(1, &M::feature_id), Numbered(2, &M::threshold),
                      Numbered(3, &M::left_id), Numbered(4, &M::right_id));
  }
};

struct NodeMetadata : wire::Message {
  float gain = 0;
  std::optional<Leaf> original_leaf;

  static auto Fields() {
    return std::tuple(Numbered(1, &NodeMetadata::gain),
                      Numbered(2, &NodeMetadata::original_leaf));
  }
};

struct Node : wire::Message {
  std::variant<std::monostate, Leaf, BucketizedSplit, CategoricalSplit,
               DenseSplit>
      node;
  std::optional<NodeMetadata> metadata;

  static auto Fields() {
    return std::tuple(Numbered(1, &Node::node), Numbered(777, &Node::metadata));
  }

  // These are null for a node of another kind.
  const Leaf* leaf() const { return std::get_if<Leaf>(&node); }
  Split* split() {
    if (auto* split = std::get_if<BucketizedSplit>(&node)) return split;
    if (auto* split = std::get_if<CategoricalSplit>(&node)) return split;
    return std::get_if<DenseSplit>(&node);
  }

  // A split has the value that it had as a leaf, if that was recorded.
  Span<const float> value() const {
    if (leaf()) return leaf()->value();
    if (!metadata || !metadata->original_leaf) return {};
    return metadata->original_leaf->value();
  }
};

template <typename NodeForm>
struct BasicTree : wire::Message {
  std::vector<NodeForm> nodes;

  static constexpr uint32_t kNodes = 1;
  static auto Fields() {
    return std::tuple(Numbered(kNodes, &BasicTree::nodes));
  }
};
using Tree = BasicTree<Node>;
// A decoded node takes some 350 bytes, so loading decodes one at a time.
using TreeOfEncodedNodes = BasicTree<std::string_view>;

struct PostPruneNodeUpdate : wire::Message {
  int32_t new_node_id = 0;
  std::vector<float> logit_change;

  static auto Fields() {
    return std::tuple(Numbered(1, &PostPruneNodeUpdate::new_node_id),
                      Numbered(2, &PostPruneNodeUpdate::logit_change));
  }
};

struct TreeMetadata : wire::Message {
  int32_t num_layers_grown = 0;
  bool is_finalized = false;
  std::vector<PostPruneNodeUpdate> post_pruned_nodes_meta;

  static auto Fields() {
    return std::tuple(Numbered(2, &TreeMetadata::num_layers_grown),
                      Numbered(3, &TreeMetadata::is_finalized),
                      Numbered(4, &TreeMetadata::post_pruned_nodes_meta));
  }
};

struct GrowingMetadata : wire::Message {
  int64_t num_trees_attempted = 0;
  int64_t num_layers_attempted = 0;
  int32_t last_layer_node_start = 0;
  int32_t last_layer_node_end = 0;

  static auto Fields() {
    return std::tuple(Numbered(1, &GrowingMetadata::num_trees_attempted),
                      Numbered(2, &GrowingMetadata::num_layers_attempted),
                      Numbered(3, &GrowingMetadata::last_layer_node_start),
                      Numbered(4, &GrowingMetadata::last_layer_node_end));
  }
};

struct TreeEnsemble : wire::Message {
  std::vector<std::string_view> trees;
  std::vector<float> tree_weights;
  std::vector<TreeMetadata> tree_metadata;
  std::optional<GrowingMetadata> growing_metadata;

  static auto Fields() {
    return std::tuple(Numbered(1, &TreeEnsemble::trees),
                      Numbered(2, &TreeEnsemble::tree_weights),
                      Numbered(3, &TreeEnsemble::tree_metadata),
                      Numbered(4, &TreeEnsemble::growing_metadata));
  }
};

struct DebugOutput : wire::Message {
  std::vector<int32_t> feature_ids;
  std::vector<float> logits_path;
  std::vector<int32_t> leaf_node_ids;

  static auto Fields() {
    return std::tuple(Numbered(1, &DebugOutput::feature_ids),
                      Numbered(2, &DebugOutput::logits_path),
                      Numbered(3, &DebugOutput::leaf_node_ids));
  }
};

}  // namespace tfco::proto

#endif  // TFCO_CC_CORE_TREES_SCHEMA_H_
