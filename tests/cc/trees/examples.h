// Ensembles and rows for the tests of serving and of training.

#ifndef TFCO_TESTS_CC_TREES_EXAMPLES_H_
#define TFCO_TESTS_CC_TREES_EXAMPLES_H_

#include <algorithm>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cc/core/trees/ensemble.h"
#include "cc/core/trees/predict.h"
#include "tests/cc/testing.h"

namespace tfco::testing {

using Nodes = std::vector<proto::Node>;

inline proto::Node LeafNode(std::vector<float> value) {
  return {{}, proto::Leaf{{}, proto::Vector{{}, std::move(value)}}, {}};
}

struct SplitFields {
  int32_t feature, dimension, operand, left, right;
};

inline proto::Node SplitNode(NodeKind kind, const SplitFields& fields) {
  const proto::Split split = {{}, fields.feature, fields.left, fields.right};
  proto::Node node;
  if (kind == NodeKind::kCategorical) {
    node.node =
        proto::CategoricalSplit{split, fields.operand, fields.dimension};
  } else {
    node.node = proto::BucketizedSplit{split, fields.operand, fields.dimension};
  }
  return node;
}

// Every tree has the weight 0.1.
inline std::string Encode(const std::vector<Nodes>& trees) {
  std::vector<std::string> encoded;
  for (const Nodes& nodes : trees) {
    encoded.push_back(wire::Encoded(proto::Tree{{}, nodes}));
  }
  proto::TreeEnsemble message;
  message.trees.assign(encoded.begin(), encoded.end());
  message.tree_metadata.resize(trees.size());
  message.tree_weights.assign(trees.size(), 0.1f);
  return wire::Encoded(message);
}

inline Ensemble Parsed(std::string_view bytes) {
  Ensemble ensemble;
  REQUIRE_OK(ensemble.Parse(bytes));
  return ensemble;
}

// Random trees and rows over two features, of widths 1 and 3.
class Generator {
 public:
  static constexpr size_t kRows = 2 * kBlockRows + 13;

  Generator(int seed, size_t dimension) : random_(seed), dimension_(dimension) {
    for (int32_t& value : values_) value = Operand();
  }

  Span<const Feature> features() const { return features_; }
  size_t Below(size_t limit) { return random_() % limit; }

  std::vector<float> Value() {
    std::vector<float> value(dimension_);
    for (float& x : value) x = std::normal_distribution<float>()(random_);
    return value;
  }

  SplitFields Question() {
    const int32_t feature = Below(2);
    const int32_t dimension = Below(features_[feature].width);
    return {feature, dimension, Operand(), 0, 0};
  }

  // Splits leaves at random until there are `leaves`.
  Nodes Tree(int leaves) {
    Nodes nodes(2 * leaves - 1);
    std::vector<int32_t> open = {0};
    for (int32_t next = 1; next < 2 * leaves - 1; next += 2) {
      int32_t& id = open[Below(open.size())];
      SplitFields fields = Question();
      fields.left = next;
      fields.right = next + 1;
      nodes[id] = SplitNode(
          Below(4) ? NodeKind::kBucketized : NodeKind::kCategorical, fields);
      id = next;
      open.push_back(next + 1);
    }
    for (const int32_t id : open) nodes[id] = LeafNode(Value());
    return nodes;
  }

  // Predicts all rows, `batch` at a time.
  std::vector<float> Logits(const Ensemble& ensemble,
                            size_t batch = kRows) const {
    std::vector<float> logits(kRows * dimension_, -1);
    for (size_t row = 0; row < kRows; row += batch) {
      REQUIRE_OK(Predict(ensemble.forest(), features_, row,
                         std::min(row + batch, kRows), dimension_,
                         &logits[row * dimension_]));
    }
    return logits;
  }

 private:
  // Close to an edge of a byte column or of int32.
  int32_t Operand() {
    constexpr uint32_t kEdges[] = {
        0, 128, 255, 510, -255u, 1u << 31, (1u << 31) + 128};
    return kEdges[Below(std::size(kEdges))] + Below(5) - 2;
  }

  std::mt19937 random_;
  const size_t dimension_;
  std::vector<int32_t> values_ = std::vector<int32_t>(4 * kRows);
  const std::vector<Feature> features_ = {{&values_[0], 1},
                                          {&values_[kRows], 3}};
};

}  // namespace tfco::testing

#endif  // TFCO_TESTS_CC_TREES_EXAMPLES_H_
