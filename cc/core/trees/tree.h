// One tree, validated and laid out for walking.

#ifndef TFCO_CC_CORE_TREES_TREE_H_
#define TFCO_CC_CORE_TREES_TREE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cc/core/span.h"
#include "cc/core/status.h"

namespace tfco {
namespace proto {
struct Node;
}

// One bucketized feature of a batch: `width` values a row, row by row.
struct Feature {
  const int32_t* values;
  size_t width;

  int32_t at(size_t row, uint32_t dimension) const {
    return values[row * width + dimension];
  }
};

enum class NodeKind : uint8_t {
  kNone,
  kLeaf,
  kBucketized,
  kCategorical,
  kDense
};

// A leaf is its own child, and reads the feature that the root reads, so a walk
// that goes on past its leaf stays there.
struct Node {
  NodeKind kind;
  bool is_reached;  // By a path from the root.
  uint32_t feature;
  uint32_t dimension;
  int32_t operand;
  int32_t steps[2];  // The ids of the children, left first, less this one's.
  uint32_t value_start;  // In the tree's values.
  uint32_t value_size;

  bool is_leaf() const { return kind == NodeKind::kLeaf; }
  bool is_categorical() const { return kind == NodeKind::kCategorical; }

  const Node& left() const { return this[steps[0]]; }
  const Node& right() const { return this[steps[1]]; }

  // The child that `x` enters. Free of branches, which real data would defeat.
  const Node* Next(int32_t x) const {
    return this + steps[(x > operand) | ((x < operand) & is_categorical())];
  }
};

// Every path from the root ends in a leaf. Splits may share a child. A node
// that no path reaches may be anything, and only Walk may start from one.
class Tree {
 public:
  // `index` is the tree's position in its ensemble, for messages.
  Tree(size_t index, float weight) : weight_(weight), index_(index) {}

  // Add every node, then call Finish, which validates them. Both take linear
  // time. The weight is applied under the caller's mode for subnormals.
  void Add(const proto::Node& node);
  Status Finish();

  size_t index() const { return index_; }
  float weight() const { return weight_; }
  uint32_t depth() const { return depth_; }  // Splits on the longest path.

  Span<const Node> nodes() const { return nodes_; }
  const Node& root() const { return nodes_[0]; }
  uint32_t id(const Node& node) const { return &node - nodes_.data(); }

  Span<const float> value(const Node& node) const {
    return {values_.data() + node.value_start, node.value_size};
  }
  Span<const float> weighted_values() const { return weighted_values_; }
  Span<const float> weighted_value(const Node& node) const {
    return {weighted_values_.data() + node.value_start, node.value_size};
  }

  // Whether adding a value to +0 can change its sign.
  bool has_negative_zero() const { return has_negative_zero_; }

  // Takes `row` from `*node` to its leaf, which it leaves in `*node`, and calls
  // `enter(split, child)` for each step. Checks all that it reads.
  template <typename Enter>
  Status Walk(Span<const Feature> features, size_t row, const Node** node,
              const Enter& enter) const {
    for (size_t steps = 0; !(*node)->is_leaf(); ++steps) {
      const Node& split = **node;
      if (!split.is_reached) {
        TFCO_RETURN_IF_ERROR(CheckUnreached(split, steps, row));
      }
      if (split.feature >= features.size() ||
          split.dimension >= features[split.feature].width) {
        return ReadsPastFeatures(split, features, row);
      }
      *node = split.Next(features[split.feature].at(row, split.dimension));
      enter(split, **node);
    }
    return {};
  }

  // The same, for a leaf that must have `size` values.
  Status WalkToLeaf(Span<const Feature> features, size_t row, size_t size,
                    const Node** node) const {
    TFCO_RETURN_IF_ERROR(
        Walk(features, row, node, [](const Node&, const Node&) {}));
    return (*node)->value_size == size ? Status()
                                       : WrongSize(**node, size, row);
  }

  // The failure for a node whose value `row` needs with `size` elements.
  Status WrongSize(const Node& node, size_t size, size_t row) const;

  // "node 3 of tree 0"
  std::string Describe(const Node& node) const;

 private:
  uint32_t child_id(const Node& split, int side) const {
    return id(split) + split.steps[side];
  }
  Status CheckSplit(const Node& node) const;
  Status CheckUnreached(const Node& node, size_t steps, size_t row) const;
  Status ReadsPastFeatures(const Node& split, Span<const Feature> features,
                           size_t row) const;

  std::vector<Node> nodes_;
  std::vector<float> weighted_values_;
  uint32_t depth_ = 0;
  float weight_;
  std::vector<float> values_;
  size_t index_;
  bool has_negative_zero_ = false;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_TREE_H_
