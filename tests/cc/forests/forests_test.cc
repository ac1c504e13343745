#include <functional>
#include <random>
#include <vector>

#include "tests/cc/forests/plain_walk.h"
#include "tests/cc/testing.h"

namespace tfco::forests {
namespace {

// Column i has the boundaries 0, 1, ..., column_sizes[i] - 1.
class Generator {
 public:
  Generator(const std::vector<uint32_t>& column_sizes, size_t outputs,
            uint32_t leaf_width) {
    model.head.base.assign(outputs, 0.1);
    model.head.leaf_width = leaf_width;
    model.column_sizes = column_sizes;
    for (const uint32_t size : column_sizes) {
      model.column_features.push_back(model.features++);
      for (uint32_t i = 0; i < size; ++i) model.boundaries.push_back(i);
    }
  }

  // `set_percent` of the splits are sets. A chain has one split on each level.
  void AddTree(size_t leaves, size_t set_percent, bool is_chain = false) {
    const Head& head = model.head;
    model.tree_sizes.push_back(2 * leaves - 1);
    model.tree_outputs.push_back(Below(head.outputs() / head.leaf_width));
    for (size_t waiting = 1, splits = leaves - 1; waiting > 0; --waiting) {
      if (splits > 0 && (waiting == 1 || (!is_chain && Below(4) > 0))) {
        AddSplit(Below(100) < set_percent);
        --splits;
        waiting += 2;
        continue;
      }
      AddNode(Kind::kLeaf, 0, Below(1'000'000));
      for (size_t j = 0; j < head.leaf_width; ++j) {
        model.leaf_values.push_back(Below(2001) / 999.0 - 1);
      }
    }
  }

  template <typename Score, typename T>
  void Check(size_t rows, const std::vector<size_t>& batch_sizes) {
    model.head.score_bytes = sizeof(Score);
    Model parsed;
    REQUIRE_OK(parsed.Parse(model.Serialize()));
    const Layout forest(parsed);
    std::vector<T> matrix;
    for (size_t row = 0; row < rows; ++row) {
      for (const uint32_t size : model.column_sizes) {
        matrix.push_back(Below(10) == 0 ? NAN : Below(2 * size + 3) / 2.0 - 1);
      }
    }
    const Results<Score> expected = WalkPlainly<Score>(model, matrix, rows);
    for (const size_t size : batch_sizes) {
      CAPTURE(size);
      REQUIRE(PredictInBatches<Score>(forest, matrix, rows, size) == expected);
    }
  }

  Model model;

 private:
  size_t Below(size_t limit) { return random_() % limit; }

  void AddNode(Kind kind, uint32_t column, uint32_t operand) {
    model.kinds.push_back(kind);
    model.columns.push_back(column);
    model.operands.push_back(operand);
  }

  void AddSplit(bool is_set) {
    const size_t column = Below(model.features);
    if (!is_set) {
      // The first column gets no second list.
      const bool left = column > 0 && Below(2);
      return AddNode(left ? Kind::kMissingLeft : Kind::kMissingRight, column,
                     Below(model.column_sizes[column]));
    }
    AddNode(Kind::kSet, column, model.sets.size());
    const size_t sparseness = Below(2) ? 1 : 20;
    for (size_t i = 0; i < model.SetBytes(column); ++i) {
      model.sets.push_back(Below(sparseness) == 0 ? Below(256) : 0);
    }
  }

  std::mt19937 random_;
};

TEST_CASE("A forest gives the plain walk's leaves and bits, in any batches") {
  const std::pair<size_t, uint32_t> heads[] = {{1, 1}, {3, 1}, {2, 2}, {5, 5}};
  for (const auto& [outputs, leaf_width] : heads) {
    for (const size_t set_percent : {0, 40}) {
      // Around the 255 thresholds of a column of bytes, and a set's 128 bits.
      Generator generator({1, 126, 127, 254, 255, 256, 700}, outputs,
                          leaf_width);
      for (const size_t leaves :
           {2, 1, 4, 8, 9, 16, 17, 33, 129, 256, 257, 900, 3}) {
        generator.AddTree(leaves, set_percent);
      }
      generator.AddTree(300, set_percent, true);
      generator.model.head.divisor = outputs;
      generator.Check<float, double>(300, {1, 17, 65, 300});
      generator.Check<double, float>(300, {3, 33, 129});
    }
  }
}

TEST_CASE("The sweep adds the float leaves of small trees") {
  for (const size_t set_percent : {0, 40}) {
    Generator generator({40, 300}, 1, 1);
    for (const size_t leaves : {1, 2, 16, 17, 32, 49, 64, 96, 5}) {
      generator.AddTree(leaves, set_percent);
    }
    REQUIRE(Layout(generator.model).trees[7].tables == 6);
    generator.Check<float, float>(600, {600});
  }
}

TEST_CASE("A forest takes more trees and rows than go together") {
  Generator generator({40, 300}, 1, 1);
  for (int i = 0; i < 300; ++i) generator.AddTree(i == 7 ? 5000 : 3, 10);
  generator.Check<float, float>(20, {2});
  Generator large({40, 300}, 1, 1);
  for (const size_t leaves : {3, 5000, 300}) large.AddTree(leaves, 10);
  constexpr size_t kRows = (kMaxBlocksTogether + 1) * kBlockRows + 9;
  large.Check<double, double>(kRows, {kRows});
}

TEST_CASE("Splits that the sweep would be slow for are walked") {
  Generator generator({3, 20'000}, 1, 1);
  for (const size_t leaves : {2, 30, 30, 400}) generator.AddTree(leaves, 30);
  const Layout forest(generator.model);
  REQUIRE(!forest.trees[1].top_is_whole);
  REQUIRE(forest.trees[3].steps == 0);
  generator.Check<float, float>(300, {1, 300});
}

TEST_CASE("A forest needs no split and no tree") {
  Generator generator({}, 2, 1);
  generator.Check<float, float>(40, {1, 40});
  generator.AddTree(1, 0);
  generator.Check<float, float>(40, {1, 40});
}

TEST_CASE("Columns are found in matrices that lie side by side") {
  Generator generator({1, 1, 1}, 1, 1);
  generator.model.features = 7;
  generator.model.column_features = {1, 4, 6};
  const float floats[4] = {};
  const double doubles[3] = {};
  const std::vector<Matrix> matrices = {
      {floats, 2}, {floats, 0}, {floats, 2}, {doubles, 3}};
  const auto columns = FindColumns(Layout(generator.model), matrices);
  REQUIRE(std::get<const float*>(columns[0].first) == floats + 1);
  REQUIRE(std::get<const double*>(columns[1].first) == doubles + 0);
  REQUIRE(std::get<const double*>(columns[2].first) == doubles + 2);
  REQUIRE(columns[2].stride == 3);
}

TEST_CASE("A forest whose parts do not agree is refused") {
  Generator generator({4, 4}, 2, 1);
  generator.AddTree(2, 0);
  generator.AddTree(2, 100);
  const std::pair<const char*, std::function<void(Model&)>> faults[] = {
      {"a score has 2 bytes", [](Model& m) { m.head.score_bytes = 2; }},
      {"no link 8", [](Model& m) { m.head.link = Link{8}; }},
      {"no output", [](Model& m) { m.head.base.clear(); }},
      {"a leaf has 0 values", [](Model& m) { m.head.leaf_width = 0; }},
      {"reads feature 1", [](Model& m) { m.features = 1; }},
      {"reads feature 0", [](Model& m) { m.column_features[1] = 0; }},
      {"column_sizes has 1", [](Model& m) { m.column_sizes.pop_back(); }},
      {"boundaries has 7", [](Model& m) { m.boundaries.pop_back(); }},
      {"NaN", [](Model& m) { m.boundaries[5] = NAN; }},
      {"must be sorted", [](Model& m) { m.boundaries[1] = 9; }},
      {"tree_outputs has 1", [](Model& m) { m.tree_outputs.pop_back(); }},
      {"adds to output 2", [](Model& m) { m.tree_outputs[1] = 2; }},
      {"kinds has 6", [](Model& m) { m.tree_sizes[1] = ~0u; }},
      {"not a tree", [](Model& m) { m.tree_sizes = {0, 6}; }},
      {"not a tree", [](Model& m) { m.kinds[0] = Kind::kLeaf; }},
      {"not a tree", [](Model& m) { m.kinds[5] = Kind::kMissingLeft; }},
      {"columns has 5", [](Model& m) { m.columns.pop_back(); }},
      {"operands has 5", [](Model& m) { m.operands.pop_back(); }},
      {"kind 4", [](Model& m) { m.kinds[0] = Kind{4}; }},
      {"column 2", [](Model& m) { m.columns[0] = 2; }},
      {"operand 4", [](Model& m) { m.operands[0] = 4; }},
      {"operand 1", [](Model& m) { m.operands[3] = 1; }},
      {"operand 4294967295", [](Model& m) { m.operands[1] = ~0u; }},
      {"sets has 0", [](Model& m) { m.sets.clear(); }},
      {"leaf_values has 3", [](Model& m) { m.leaf_values.pop_back(); }},
  };
  for (const auto& [words, damage] : faults) {
    Model model = generator.model;
    damage(model);
    REQUIRE_FAILS(Model().Parse(model.Serialize()), words);
  }
}

}  // namespace
}  // namespace tfco::forests
