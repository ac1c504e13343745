#include <random>
#include <string>
#include <vector>

#include "cc/core/trees/predict.h"
#include "cc/core/trees/wire.h"
#include "tests/cc/testing.h"

namespace tfco {
namespace {

using namespace std::string_literals;
using Nodes = std::vector<std::string>;

std::string Message(uint32_t number, std::string_view content) {
  std::string bytes;
  wire::AppendBytesField(number, content, &bytes);
  return bytes;
}

std::string Floats(uint32_t number, const std::vector<float>& values) {
  std::string packed;
  for (const float value : values) ByteWriter(&packed).Write(value);
  return Message(number, packed);
}

std::string Leaf(const std::vector<float>& value) {
  return Message(1, Message(1, Floats(1, value)));
}

std::string Split(NodeKind kind, const SplitMessage& split) {
  std::string fields;
  uint32_t number = 0;
  for (const int64_t value : {split.feature_id, split.operand, split.left_id,
                              split.right_id, split.dimension_id}) {
    wire::AppendVarint(wire::Varint(++number), &fields);
    wire::AppendVarint(value, &fields);
  }
  return Message(static_cast<uint32_t>(kind), fields);
}

std::string Encode(const std::vector<Nodes>& trees) {
  std::string bytes;
  for (const Nodes& nodes : trees) {
    std::string tree;
    for (const std::string& node : nodes) tree += Message(1, node);
    bytes += Message(1, tree);
  }
  return bytes + Floats(2, std::vector(trees.size(), 0.1f));
}

Status Parse(std::string_view bytes) {
  Ensemble ensemble;
  return ParseEnsemble(bytes, &ensemble);
}

Ensemble Parsed(const std::vector<Nodes>& trees) {
  Ensemble ensemble;
  REQUIRE_OK(ParseEnsemble(Encode(trees), &ensemble));
  return ensemble;
}

// Random trees and rows over two features, of widths 1 and 3.
class Generator {
 public:
  static constexpr size_t kRows = 2 * kBlockRows + 13;

  Generator(int seed, size_t dimension) : random_(seed), dimension_(dimension) {
    for (int32_t& value : values_) value = Operand();
  }

  // Splits leaves at random until there are `leaves`.
  Nodes Tree(int leaves) {
    Nodes nodes(2 * leaves - 1);
    std::vector<int32_t> open = {0};
    for (int32_t next = 1; next < 2 * leaves - 1; next += 2) {
      int32_t& id = open[random_() % open.size()];
      const int32_t feature = random_() % 2;
      const int32_t dimension = random_() % features_[feature].width;
      const NodeKind kind =
          random_() % 4 ? NodeKind::kBucketized : NodeKind::kCategorical;
      nodes[id] = Split(kind, {feature, dimension, Operand(), next, next + 1});
      id = next;
      open.push_back(next + 1);
    }
    std::vector<float> value(dimension_);
    for (const int32_t id : open) {
      for (float& x : value) x = std::normal_distribution<float>()(random_);
      nodes[id] = Leaf(value);
    }
    return nodes;
  }

  // Predicts all rows, `batch` at a time.
  std::vector<float> Logits(const Ensemble& ensemble, size_t batch) const {
    std::vector<float> logits(kRows * dimension_, -1);
    for (size_t row = 0; row < kRows; row += batch) {
      REQUIRE_OK(Predict(ensemble, features_, row, std::min(row + batch, kRows),
                     dimension_, &logits[row * dimension_])
                 );
    }
    return logits;
  }

 private:
  // Close to an edge of a byte column or of int32.
  int32_t Operand() {
    constexpr uint32_t kEdges[] = {
        0, 128, 255, 510, -255u, 1u << 31, (1u << 31) + 128};
    return kEdges[random_() % std::size(kEdges)] + random_() % 5 - 2;
  }

  std::mt19937 random_;
  const size_t dimension_;
  std::vector<int32_t> values_ = std::vector<int32_t>(4 * kRows);
  const std::vector<Feature> features_ = {{&values_[0], 1},
                                          {&values_[kRows], 3}};
};

TEST_CASE("Predict gives the same logits on every path") {
  for (size_t dimension = 1; dimension <= 9; ++dimension) {
    Generator generator(dimension, dimension);
    std::vector<Nodes> trees;
    for (const int leaves : {2, 1, 7, 64, 129, 256, 257, 600, 3}) {
      trees.push_back(generator.Tree(leaves));
    }
    const Ensemble ensemble = Parsed(trees);
    REQUIRE(ensemble.sweep.trees[5].steps.size() == 255);
    REQUIRE(ensemble.sweep.trees[6].steps.empty());
    const std::vector<float> row_by_row = generator.Logits(ensemble, 1);
    for (const size_t batch : {5, 33, 1000}) {
      REQUIRE(generator.Logits(ensemble, batch) == row_by_row);
    }
  }
}

TEST_CASE("Predict walks the trees that would need too many columns") {
  std::vector<Nodes> stumps;
  for (int32_t value = 0; value < 17'000; ++value) {
    stumps.push_back({Split(NodeKind::kCategorical, {0, 0, value, 1, 2}),
                      Leaf({10.0f * value}), Leaf({0})});
  }
  const Ensemble ensemble = Parsed(stumps);
  REQUIRE(ensemble.sweep.columns.size() == 1 << 14);
  std::vector<int32_t> values(16, 16'999);
  values[0] = 3;
  const Feature feature = {values.data(), 1};
  float logits[16];
  REQUIRE_OK(Predict(ensemble, {&feature, 1}, 0, 16, 1, logits));
  REQUIRE(logits[0] == 3);
REQUIRE(logits[15] == 16'999);
}

TEST_CASE("Ensemble with shared children is never expanded") {
  Nodes nodes;
  for (int32_t id = 1; id <= 100; ++id) {
    nodes.push_back(Split(NodeKind::kBucketized, {0, 0, 0, id, id}));
  }
  nodes.push_back(Leaf({1}));
  const Ensemble ensemble = Parsed({nodes});
  REQUIRE(ensemble.forest.trees[0].depth == 100);
  REQUIRE(ensemble.sweep.trees[0].steps.empty());
}

TEST_CASE("Ensemble is refused wherever it is cut") {
  const std::string bytes = Encode({Generator(0, 2).Tree(5)});
  REQUIRE_OK(Parse(bytes));
  for (size_t size = 1; size < bytes.size(); ++size) {
    REQUIRE(!Parse(bytes.substr(0, size)).ok());
  }
}

TEST_CASE("Ensemble with malformed fields is refused") {
  for (const std::string& bytes : {
           "\x00\x00"s,                               // Field number 0.
           "\x0e"s,                                   // Wire type 6.
           "\x4c"s,                                   // A group's end alone.
           "\x4b\x54"s,                               // Another group's end.
           "\x48"s + std::string(10, '\x80') + '\1',  // An 11-byte varint.
           "\x0a"s + std::string(9, '\xff') + '\1',   // 2^64 - 1 bytes follow.
           Message(2, "abc"),                         // A part of a float.
           Message(3, Message(4, Message(2, "a"))),   // Even where unused.
       }) {
    REQUIRE_FAILS(Parse(bytes), "do not parse");
  }
}

TEST_CASE("Ensemble groups nest one hundred deep") {
  const auto nested = [](size_t depth) {
    return std::string(depth, '\x4b') + std::string(depth, '\x4c');
  };
  REQUIRE_OK(Parse(nested(100)));
  REQUIRE_FAILS(Parse(nested(101)), "do not parse");
}

TEST_CASE("Ensemble past the size limit is refused unread") {
  const std::string one_byte = "x";
  REQUIRE_FAILS(Parse({one_byte.data(), kMaxEnsembleBytes + 1}),
                   "2147483648 bytes exceed the limit");
}

}  // namespace
}  // namespace tfco
