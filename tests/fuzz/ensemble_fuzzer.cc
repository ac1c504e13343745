// Parses an ensemble and updates it a few times. At each stage every path must
// give the logits of a plain walk, and the bytes must load again as they are.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "cc/core/bytes.h"
#include "cc/core/simd/isa.h"
#include "cc/core/training/partial_logits.h"
#include "cc/core/training/update.h"
#include "cc/core/trees/debug_output.h"
#include "cc/core/trees/ensemble_store.h"
#include "cc/core/trees/node_tables.h"
#include "cc/core/trees/predict.h"

namespace tfco {
namespace {

constexpr size_t kRows = 13, kWidths[] = {1, 3, 2, 1, 0}, kUpdates = 4;

using Random = std::minstd_rand;

void Require(bool condition) {
  if (!condition) std::abort();
}

// A NaN has no fixed bits.
bool Same(const std::vector<float>& a, const std::vector<float>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](float x, float y) {
                      return BitCast<uint32_t>(x) == BitCast<uint32_t>(y) ||
                             (std::isnan(x) && std::isnan(y));
                    });
}

const Node& AnyNode(const Forest& forest, Random& random) {
  const Span<const Node> nodes = forest[random() % forest.size()].nodes();
  return nodes[random() % nodes.size()];
}

// Values on and beside the operands of the splits.
std::vector<int32_t> InterestingValues(const Forest& forest, Random& random) {
  std::vector<int32_t> values(8 * kRows);
  if (forest.empty()) return values;
  for (int32_t& value : values) {
    value = AnyNode(forest, random).operand +
            static_cast<uint32_t>(random() % 3 - 1);
  }
  return values;
}

size_t LeafSize(const Forest& forest) {
  if (forest.empty()) return 1;
  const Node* node = &forest[0].root();
  while (!node->is_leaf()) node = &node->left();
  return node->value_size;
}

bool PlainWalk(const Forest& forest, Span<const Feature> features, size_t row,
               Span<float> logits) {
  for (size_t index = 0; index < forest.size(); ++index) {
    const Tree& tree = forest[index];
    const Node* leaf = &tree.root();
    if (!tree.WalkToLeaf(features, row, logits.size(), &leaf).ok())
      return false;
    const Span<const float> value = tree.weighted_value(*leaf);
    for (size_t j = 0; j < value.size(); ++j) logits[j] += value[j];
  }
  return true;
}

void CheckPredict(const Forest& forest, Span<const Feature> features) {
  const size_t size = LeafSize(forest);
  std::vector<float> expected(kRows * size);
  bool every_row_fits = true;
  for (size_t row = 0; row < kRows; ++row) {
    const Span<float> logits(expected.data() + row * size, size);
    every_row_fits &= PlainWalk(forest, features, row, logits);
  }
  std::vector<float> logits(expected.size());
  const bool ok =
      Predict(forest, features, 0, 1, size, logits.data()).ok() &&
      Predict(forest, features, 1, kRows, size, logits.data() + size).ok();
  Require(ok == every_row_fits && (!ok || Same(logits, expected)));

  NodeTables tables;
  Require(BuildNodeTables(forest, size, &tables).ok() ||
          !forest.Fits(features, size));
  std::string output;
  if (!forest.empty()) {
    Require(AppendDebugOutput(forest, features, 0, &output).ok() ==
            !output.empty());
  }
}

// A block of rows gives what its rows give one by one.
void CheckCachedRows(const Ensemble& ensemble, Span<const Feature> features,
                     Random& random) {
  const Forest& forest = ensemble.forest();
  const size_t size = LeafSize(forest);
  std::vector<int32_t> trees(kRows), nodes(kRows), last_trees(kRows);
  for (size_t row = 0; row < kRows && !forest.empty(); ++row) {
    trees[row] = random() % forest.size();
    nodes[row] = random() % (forest[trees[row]].nodes().size() + 1) - 1;
  }
  std::vector<float> logits[2];
  std::vector<int32_t> leaves[2];
  bool ok[2] = {true, true};
  for (const bool together : {false, true}) {
    logits[together].resize(kRows * size);
    leaves[together].resize(kRows);
    const CachedBatch batch = {features,
                               size,
                               trees.data(),
                               nodes.data(),
                               logits[together].data(),
                               last_trees.data(),
                               leaves[together].data()};
    const size_t step = together ? kRows : 1;
    for (size_t row = 0; row < kRows; row += step) {
      ok[together] &= PredictSinceCache(ensemble, batch, row, row + step).ok();
    }
  }
  Require(ok[0] == ok[1]);
  Require(!ok[0] || (Same(logits[0], logits[1]) && leaves[0] == leaves[1]));
}

void CheckServing(const Ensemble& ensemble, Random& random) {
  const auto values = InterestingValues(ensemble.forest(), random);
  std::vector<Feature> features;
  for (const size_t width : kWidths) {
    features.push_back({&values[features.size() * kRows], width});
  }
  for (const Isa& isa : Isas()) {
    LimitIsa(isa);
    CheckPredict(ensemble.forest(), features);
    CheckCachedRows(ensemble, features, random);
  }
}

// Encoding what was encoded changes nothing.
void CheckCanonical(const std::string& bytes) {
  Ensemble again;
  Require(again.Parse(bytes).ok());
  if (!again.forest().empty()) {
    Require(again.ReplaceTree(0, again.DecodeTree(0)).ok());
  }
  Require(again.Serialize() == bytes);
}

Status ChangeAtRandom(Random& random, Ensemble* ensemble) {
  const Forest& forest = ensemble->forest();
  if (bool moved; random() % 8 == 0) return CenterBias(0.5f, ensemble, &moved);
  const size_t nodes =
      forest.empty() ? 1 : forest[forest.size() - 1].nodes().size();
  GrowthOptions options;
  options.logits = random() % 8 ? std::max<size_t>(LeafSize(forest), 1) : 2;
  options.max_depth = random() % 4;
  options.pruning = static_cast<Pruning>(random() % 3);
  const std::vector<float> left(options.logits, -1), right(options.logits, 3);
  std::vector<Candidate> candidates(random() % 4,
                                    {{}, left.data(), right.data()});
  for (Candidate& candidate : candidates) {
    candidate.node = random() % 16 ? random() % nodes : nodes;
    candidate.feature = random() % 4;
    candidate.threshold = random() % 600 - 300;
    candidate.kind = static_cast<SplitKind>(random() % 3);
    candidate.gain = random() % 3 - 1.0f;
  }
  return GrowLayer(candidates, options, ensemble);
}

void Fuzz(std::string_view bytes) {
  const auto parsed = std::make_shared<StampedEnsemble>();
  if (!parsed->Parse(bytes).ok()) return;
  Random random(Crc32(bytes));
  EnsembleStore store(parsed);
  for (size_t i = 0; i < kUpdates; ++i) {
    const EnsembleStore::Snapshot before = store.Get();
    const std::string old_bytes = before->Serialize();
    const Status status = store.Update(
        [&](Ensemble* ensemble) { return ChangeAtRandom(random, ensemble); });
    Require(status.ok() == (store.Get() != before));
    if (status.ok()) CheckCanonical(store.Get()->Serialize());
    Require(before->Serialize() == old_bytes);
    CheckServing(*before, random);
  }
  Require(parsed->Serialize() == bytes);
}

}  // namespace
}  // namespace tfco

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tfco::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
