#include "cc/core/training/update.h"

#include <atomic>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cc/core/training/partial_logits.h"
#include "cc/core/training/prune.h"
#include "cc/core/trees/ensemble_store.h"
#include "tests/cc/failing_allocations.h"
#include "tests/cc/threads.h"
#include "tests/cc/trees/examples.h"

namespace tfco::testing {
namespace {

constexpr size_t kRows = Generator::kRows;

// A change that splits each node of the newest layer at random.
auto RandomLayer(const Ensemble& ensemble, const GrowthOptions& options,
                 Generator* generator) {
  const proto::GrowingMetadata growing = ensemble.growing_metadata();
  const auto values = std::make_shared<std::vector<std::vector<float>>>();
  std::vector<Candidate> candidates;
  for (int32_t node = growing.last_layer_node_start;
       node < std::max(1, growing.last_layer_node_end); ++node) {
    const SplitFields question = generator->Question();
    const Split split = {node,
                         question.feature,
                         question.dimension,
                         question.operand,
                         static_cast<SplitKind>(generator->Below(3)),
                         generator->Below(3) - 1.5f};
    candidates.push_back({split,
                          values->emplace_back(generator->Value()).data(),
                          values->emplace_back(generator->Value()).data()});
  }
  return [candidates, options, values](Ensemble* changed) {
    return GrowLayer(candidates, options, changed);
  };
}

Status Center(Ensemble* ensemble) {
  bool moved;
  return CenterBias(1, ensemble, &moved);
}

// A change that adds a stump, which gives every row 1 more.
Status AddOne(int32_t threshold, Ensemble* ensemble) {
  const float one = 1;
  const Candidate candidate = {{0, 1, threshold % 3, threshold}, &one, &one};
  return GrowLayer({&candidate, 1}, {}, ensemble);
}

// Rows that start at the root, and keep their place from call to call.
struct Cache {
  explicit Cache(size_t dimension)
      : dimension(dimension), logits(kRows * dimension) {}

  Status Advance(const Ensemble& ensemble, Span<const Feature> features,
                 size_t begin, size_t end) {
    const std::vector<int32_t> old_trees = trees, old_nodes = nodes;
    std::vector<float> added(logits.size());
    TFCO_RETURN_IF_ERROR(PredictSinceCache(
        ensemble,
        {features, dimension, old_trees.data(), old_nodes.data(), added.data(),
         trees.data(), nodes.data()},
        begin, end));
    for (size_t i = 0; i < logits.size(); ++i) logits[i] += added[i];
    return {};
  }

  size_t dimension;
  std::vector<float> logits;
  std::vector<int32_t> trees = std::vector<int32_t>(kRows);
  std::vector<int32_t> nodes = std::vector<int32_t>(kRows, -1);
};

TEST_CASE("A grown ensemble serves as its bytes do, and its versions stay") {
  for (const size_t logits : {1, 3}) {
    for (const Pruning pruning :
         {Pruning::kNone, Pruning::kBefore, Pruning::kAfter}) {
      Generator generator(1, logits);
      EnsembleStore store(std::make_shared<StampedEnsemble>());
      std::vector<std::pair<EnsembleStore::Snapshot, std::string>> versions;
      for (int layer = 0; layer < 14; ++layer) {
        REQUIRE_OK(store.Update(
            RandomLayer(*store.Get(), {logits, 4, 0.5f, pruning}, &generator)));
        versions.emplace_back(store.Get(), store.Get()->Serialize());
      }
      REQUIRE(store.Get()->stamp == 14);
      for (const auto& [version, bytes] : versions) {
        REQUIRE(version->Serialize() == bytes);
        REQUIRE(generator.Logits(*version) ==
                generator.Logits(Parsed(bytes), 1));
      }
    }
  }
}

TEST_CASE(
    "Cached rows of any age catch up with Predict, in blocks or one by one") {
  for (const size_t logits : {1, 2}) {
    Generator generator(2, logits);
    Ensemble ensemble;
    Cache together(logits), singly(logits);
    for (int layer = 0; layer <= 16; ++layer) {
      const GrowthOptions options = {logits, 3, 0.5f, Pruning::kAfter};
      REQUIRE_OK(RandomLayer(ensemble, options, &generator)(&ensemble));
      const size_t begin = layer < 16 ? generator.Below(kRows) : 0;
      REQUIRE_OK(
          together.Advance(ensemble, generator.features(), begin, kRows));
      for (size_t row = begin; row < kRows; ++row) {
        REQUIRE_OK(
            singly.Advance(ensemble, generator.features(), row, row + 1));
      }
    }
    REQUIRE(together.logits == singly.logits);
    REQUIRE(together.nodes == singly.nodes);
    const std::vector<float> expected = generator.Logits(ensemble);
    for (size_t i = 0; i < expected.size(); ++i) {
      REQUIRE(together.logits[i] == doctest::Approx(expected[i]));
    }
  }
}

TEST_CASE("An update that runs out of memory changes nothing") {
  Generator generator(3, 1);
  const std::string start = Encode({generator.Tree(3), {LeafNode({0})}});
  const auto parsed = std::make_shared<StampedEnsemble>();
  REQUIRE_OK(parsed->Parse(start));
  EnsembleStore store(parsed);
  Ensemble untroubled = Parsed(start);
  const auto apply = [&](const auto& change) {
    const EnsembleStore::Snapshot before = store.Get();
    const std::string bytes = before->Serialize();
    const std::vector<float> logits = generator.Logits(*before);
    int failures = 0;
    while (RunsOutOfMemory(failures,
                           [&] { static_cast<void>(store.Update(change)); })) {
      REQUIRE(store.Get().get() == before.get());
      ++failures;
    }
    REQUIRE(failures > 0);
    REQUIRE(before->Serialize() == bytes);
    REQUIRE(generator.Logits(*before) == logits);
    // What the failures left in the shared lists does no harm later.
    REQUIRE_OK(change(&untroubled));
    REQUIRE(store.Get()->stamp == before->stamp + 1);
    REQUIRE(store.Get()->Serialize() == untroubled.Serialize());
    REQUIRE(generator.Logits(*store.Get()) == generator.Logits(untroubled, 1));
  };
  for (int layer = 0; layer < 6; ++layer) {
    apply(RandomLayer(untroubled, {1, 2, 0.5f, Pruning::kAfter}, &generator));
  }
}

TEST_CASE("CenterBias that runs out of memory changes nothing") {
  EnsembleStore store(std::make_shared<StampedEnsemble>());
  for (int step = 1; step <= 3; ++step) {
    const std::string bytes = store.Get()->Serialize();
    for (int n = 0;
         RunsOutOfMemory(n, [&] { static_cast<void>(store.Update(Center)); });
         ++n) {
      REQUIRE(store.Get()->Serialize() == bytes);
    }
    REQUIRE(store.Get()->DecodeTree(0).nodes[0].value()[0] == step);
    // The next step finds a first tree that is no longer the last.
    REQUIRE_OK(
        store.Update([](Ensemble* ensemble) { return AddOne(0, ensemble); }));
  }
}

TEST_CASE(
    "The thousandth tree takes the allocations of the tenth, and moves no "
    "other") {
  Ensemble ensemble;
  const auto allocations_at = [&](size_t trees) {
    while (ensemble.forest().size() < trees) REQUIRE_OK(AddOne(0, &ensemble));
    const Tree* const first = &ensemble.forest()[0];
    int count = 0;
    while (RunsOutOfMemory(count, [&] {
      Ensemble copy = ensemble;
      static_cast<void>(AddOne(0, &copy));
      ensemble = copy;
    })) {
      ++count;
    }
    REQUIRE(&ensemble.forest()[0] == first);
    return count;
  };
  const int tenth = allocations_at(10);
  REQUIRE(allocations_at(1000) == tenth);
}

TEST_CASE("Pruning is refused past its limit on depth") {
  for (const int32_t depth : {kMaxPrunedDepth, kMaxPrunedDepth + 1}) {
    Nodes nodes;
    for (int32_t id = 0; id < 2 * depth; id += 2) {
      nodes.push_back(
          SplitNode(NodeKind::kBucketized, {0, 0, 0, id + 1, id + 2}));
      nodes.push_back(LeafNode({0}));
    }
    nodes.push_back(LeafNode({0}));
    std::vector<proto::PostPruneNodeUpdate> moves;
    REQUIRE(Prune(1, &nodes, &moves).ok() == (depth == kMaxPrunedDepth));
  }
}

TEST_CASE("Readers on other threads see whole ensembles while two update") {
  constexpr int kUpdates = 60;
  const Generator generator(4, 1);
  EnsembleStore store(std::make_shared<StampedEnsemble>());
  std::atomic<int> writing = 2, faults = 0;
  const auto write = [&] {
    for (int i = 0; i < kUpdates; ++i) {
      // A new threshold needs a new column. Every other update fails late.
      for (const bool fails : {true, false}) {
        const Status status = store.Update([&](Ensemble* ensemble) {
          TFCO_RETURN_IF_ERROR(AddOne(300 * i + 100'000 * fails, ensemble));
          return fails ? Status::Invalid("late") : Status();
        });
        faults += status.ok() == fails;
      }
    }
    --writing;
  };
  const auto read = [&] {
    do {
      const EnsembleStore::Snapshot version = store.Get();
      const std::vector<float> expected(kRows, version->stamp);
      Cache cache(1);
      std::vector<float> logits(kRows);
      faults += !cache.Advance(*version, generator.features(), 0, kRows).ok() ||
                !Predict(version->forest(), generator.features(), 0, kRows, 1,
                         logits.data())
                     .ok() ||
                cache.logits != expected || logits != expected ||
                !Ensemble().Parse(version->Serialize()).ok();
    } while (writing > 0);
  };
  {
    Threads start;
    for (int i = 0; i < 2; ++i) {
      start(read);
      start(write);
    }
  }
  REQUIRE(faults == 0);
  REQUIRE(store.Get()->stamp == 2 * kUpdates);
}

}  // namespace
}  // namespace tfco::testing
