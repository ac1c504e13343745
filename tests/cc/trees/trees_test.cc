#include <string>
#include <vector>

#include "cc/core/trees/wire.h"
#include "tests/cc/trees/examples.h"

namespace tfco::testing {
namespace {

using namespace std::string_literals;

std::string Message(uint32_t number, std::string_view content) {
  std::string bytes;
  wire::AppendBytesField(number, content, &bytes);
  return bytes;
}

Status Parse(std::string_view bytes) { return Ensemble().Parse(bytes); }

TEST_CASE("Predict gives the same logits on every path") {
  for (size_t dimension = 1; dimension <= 9; ++dimension) {
    Generator generator(dimension, dimension);
    std::vector<Nodes> trees;
    // The sweep takes up to 256 leaves, and looks them up in powers of two.
    for (const int leaves :
         {2, 1, 8, 9, 16, 17, 32, 33, 64, 129, 256, 257, 600, 3}) {
      trees.push_back(generator.Tree(leaves));
    }
    const Ensemble ensemble = Parsed(Encode(trees));
    const std::vector<float> row_by_row = generator.Logits(ensemble, 1);
    for (const size_t batch : {5, 16, 17, 33, 65, 129, 1000}) {
      REQUIRE(generator.Logits(ensemble, batch) == row_by_row);
    }
  }
}

TEST_CASE("Predict takes more distinct questions than the sweep has columns") {
  std::vector<Nodes> stumps;
  for (int32_t value = 0; value < 17'000; ++value) {
    stumps.push_back({SplitNode(NodeKind::kCategorical, {0, 0, value, 1, 2}),
                      LeafNode({10.0f * value}), LeafNode({0})});
  }
  const Ensemble ensemble = Parsed(Encode(stumps));
  std::vector<int32_t> values(16, 16'999);
  values[0] = 3;
  const Feature feature = {values.data(), 1};
  float logits[16];
  REQUIRE_OK(Predict(ensemble.forest(), {&feature, 1}, 0, 16, 1, logits));
  REQUIRE(logits[0] == 3);
  REQUIRE(logits[15] == 16'999);
}

TEST_CASE("Predict reads no feature for a tree of one leaf") {
  const Ensemble ensemble = Parsed(Encode(
      {{LeafNode({10})},
       {SplitNode(NodeKind::kBucketized, {1, 0, 0, 1, 1}), LeafNode({20})}}));
  const int32_t values[kBlockRows] = {};
  const std::vector<Feature> features = {{nullptr, 0}, {values, 1}};
  for (const size_t rows : {size_t{1}, kBlockRows}) {
    std::vector<float> logits(rows);
    REQUIRE_OK(Predict(ensemble.forest(), features, 0, rows, 1, logits.data()));
    REQUIRE(logits == std::vector<float>(rows, 3));
  }
}

TEST_CASE("Ensemble with shared children is never expanded") {
  Nodes nodes;
  for (int32_t id = 1; id <= 20'000; ++id) {
    nodes.push_back(SplitNode(NodeKind::kBucketized, {0, 0, 0, id, id}));
  }
  nodes.push_back(LeafNode({1}));
  const Ensemble ensemble = Parsed(Encode({nodes}));
  REQUIRE(ensemble.forest()[0].depth() == 20'000);
  REQUIRE(Generator(0, 1).Logits(ensemble).back() == 0.1f);
}

TEST_CASE("Ensemble is refused wherever it is cut") {
  const std::string bytes = Encode({Generator(0, 2).Tree(5)});
  REQUIRE_OK(Parse(bytes));
  constexpr size_t kMetadataBytes = 2;  // Serving does without them.
  for (size_t size = 1; size < bytes.size() - kMetadataBytes; ++size) {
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
}  // namespace tfco::testing
