#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cc/core/quantiles/packed_rows.h"
#include "cc/core/quantiles/ranks.h"
#include "cc/core/quantiles/sketch.h"
#include "tests/cc/testing.h"

namespace tfco {
namespace {

using Rows = Summary<float, double>;

std::string Bytes(const QuantileSketch<float>& sketch) {
  std::string bytes;
  ByteWriter writer(&bytes);
  sketch.Write(&writer);
  return bytes;
}

// A sketch beside the true weight of each of its values.
struct Checked {
  explicit Checked(double epsilon) : epsilon(epsilon), sketch(epsilon) {}

  void Add(float value, double weight) {
    sketch.Add(value, weight);
    weights[value] += weight;
  }

  void Merge(const Checked& other) {
    sketch.Merge(other.sketch);
    for (const auto& [value, weight] : other.weights) weights[value] += weight;
  }

  // Reading checks each level's gaps. The bounds and ranks are checked here.
  void RequireTheInvariant() const {
    const std::string bytes = Bytes(sketch);
    ByteReader reader(bytes);
    QuantileSketch<float> read(epsilon);
    REQUIRE_OK(read.Read(&reader));
    REQUIRE(Bytes(read) == bytes);
    const Rows rows = read.FinalSummary();
    const double total = sketch.total_weight(), rounding = total * 1e-12;
    REQUIRE(WidestGap(rows) <= 15.0 / 8 * epsilon * total + rounding);
    const RankTable table(rows);
    auto row = rows.begin();
    double through = 0, worst_error = 0, worst_breach = 0;
    for (const auto& [value, weight] : weights) {
      const double below = std::exchange(through, through + weight);
      worst_error = std::max(
          worst_error, std::abs(table.ShareThrough(value) - through / total));
      if (row == rows.end() || row->value != value) continue;
      worst_breach = std::max({worst_breach, row->min_rank - below,
                               row->weight - weight, through - row->max_rank});
      ++row;
    }
    REQUIRE(row == rows.end());
    REQUIRE(rows.front().value == weights.begin()->first);
    REQUIRE(rows.back().value == weights.rbegin()->first);
    REQUIRE(worst_breach <= rounding);
    REQUIRE(worst_error <= epsilon);
  }

  double epsilon;
  QuantileSketch<float> sketch;
  std::map<float, double> weights;
};

TEST_CASE("Compaction keeps the invariant among updates and merges") {
  for (int seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    std::mt19937 rng(seed);
    const auto uniform = [&] { return rng() * 0x1p-32; };
    std::vector<Checked> pool(3, Checked(seed % 2 ? 0.4 : 0.08));
    for (Checked& each : pool) each.Add(0, 1);
    for (int step = 0; step < 30; ++step) {
      Checked& chosen = pool[rng() % 3];
      if (rng() % 3 == 0) {
        chosen.Merge(Checked(pool[rng() % 3]));
      } else {
        const double center = uniform() * step, width = uniform();
        const double scale = std::exp(uniform() * step);
        for (int count = rng() % (rng() % 4 ? 200 : 1500); count > 0; --count) {
          chosen.Add(center + width * uniform(),
                     seed < 2 ? 1 : scale / (uniform() + 1e-6));
        }
      }
      if (rng() % 3 > 0) {
        const double total = chosen.sketch.total_weight();
        const size_t size = Bytes(chosen.sketch).size();
        chosen.sketch.Compact();
        REQUIRE(chosen.sketch.total_weight() == total);
        REQUIRE(Bytes(chosen.sketch).size() <= size);
      }
      if (step % 5 == 4) chosen.RequireTheInvariant();
    }
  }
}

// A sketch whose one summary is at the top level, where only a long history of
// compactions would otherwise put it.
Checked AtTheTopLevel(const Checked& checked) {
  std::string bytes;
  ByteWriter writer(&bytes);
  writer.Write<uint64_t>(checked.weights.size());
  for (int field = 0; field < 3; ++field) writer.Write<uint64_t>(0);
  writer.Write<uint8_t>(kMaxSketchLevels);
  for (size_t i = 1; i < kMaxSketchLevels; ++i) writer.Write<uint8_t>(0);
  WritePackedRows(checked.sketch.FinalSummary(), checked.epsilon, &writer);
  ByteReader reader(bytes);
  Checked raised = checked;
  REQUIRE_OK(raised.sketch.Read(&reader));
  return raised;
}

TEST_CASE("Compaction keeps the invariant when no error is left to spend") {
  std::mt19937 rng(0);
  std::vector<Checked> shards;
  while (shards.size() < 32) {
    Checked shard(0.2);
    for (int i = 0; i < 100; ++i) shard.Add(rng(), 0.1 + rng() % 10);
    shards.push_back(AtTheTopLevel(shard));
  }
  for (size_t half = 16; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) {
      shards[i].Merge(shards[i + half]);
      shards[i].RequireTheInvariant();
      if (i % 2 == 0) shards[i].sketch.Compact();
    }
  }
  shards[0].RequireTheInvariant();
}

// Rows that know their ranks only roughly leave nothing to drop.
TEST_CASE("Compaction keeps more rows before it opens too wide a gap") {
  Rows rows;
  for (int i = 0; i < 100; ++i) {
    rows.push_back(
        {float(i), 1, std::max(i - 5.0, 0.0), std::min(i + 6.0, 100.0)});
  }
  CompactSummary(10, 11, 0x1p-20, &rows);
  REQUIRE(rows.size() > 10);
  REQUIRE(WidestGap(rows) <= 11);
}

TEST_CASE("Packed rows come back bit for bit") {
  std::mt19937 rng(1);
  const double ranks[] = {0, 1, 2, 0.1, 127, 128, 1e-300, 0x1p53, 1e17, 1e308};
  for (int trial = 0; trial < 300; ++trial) {
    const auto rank = [&] { return ranks[rng() % (2 + trial % 9)]; };
    Rows rows(rng() % 20), read;
    for (auto& row : rows) row = {float(rng()), rank(), rank(), 1 + rank()};
    std::string bytes;
    ByteWriter writer(&bytes);
    WritePackedRows(rows, 0.01, &writer);
    REQUIRE(bytes.size() <= 9 + 28 * rows.size());
    ByteReader reader(bytes);
    REQUIRE(ReadPackedRows(&reader, &read));
    REQUIRE(reader.remaining() == 0);
    const auto same = [](const auto& a, const auto& b) {
      return a.value == b.value && a.weight == b.weight &&
             a.min_rank == b.min_rank && a.max_rank == b.max_rank;
    };
    REQUIRE(
        std::equal(rows.begin(), rows.end(), read.begin(), read.end(), same));
  }
}

}  // namespace
}  // namespace tfco
