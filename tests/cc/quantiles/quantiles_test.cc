#include <cmath>
#include <cstring>
#include <random>

#include "cc/core/quantiles/counting.h"
#include "cc/core/quantiles/packed_rows.h"
#include "cc/core/quantiles/sketch.h"
#include "cc/core/quantiles/stock_stream.h"
#include "tests/cc/testing.h"

namespace tfco {
namespace {

bool SameBits(const StockSummary& a, const StockSummary& b) {
  return a.size() == b.size() &&
         std::memcmp(a.data(), b.data(), a.size() * sizeof a[0]) == 0;
}

StockSummary Make(const std::vector<float>& values,
                  const std::vector<float>& weights, float epsilon) {
  StockSummary summary;
  REQUIRE_OK(MakeStockSummary(values, weights, epsilon, &summary));
  return summary;
}

// The sizes that 2.8.4's summaries are thinned to decide their bits.
TEST_CASE("Stock block sizes") {
  REQUIRE(StockThinning(0.01f, 4).target_rows == 2);
  REQUIRE(StockThinning(0.01f, 65537).target_rows == 602);
  REQUIRE(StockThinning(0.0001f, int64_t{1} << 40).target_rows == 220002);
  REQUIRE(StockThinning(1e-20f, 1000).target_rows == 1000);
  REQUIRE(StockThinning(3e-16f, int64_t{1} << 62).target_rows > 1e15);
}

TEST_CASE("Stock summary of a small batch") {
  const StockSummary expected = {
      {0, 1, 0, 1}, {3, 3, 3, 6}, {5, 1, 7, 8}, {7, 1, 9, 10}, {9, 1, 11, 12}};
  REQUIRE(
      SameBits(Make({5, 1, 3, 3, 2, 8, 7, 3, 9, 4, 6, 0}, {1}, 0.5), expected));
}

TEST_CASE("Stock summaries do not depend on the instruction set") {
  std::mt19937 rng(1);
  for (const uint32_t distinct : {5, 500, 5'000'000}) {
    std::vector<float> values, weights;
    for (int i = 0; i < 20'000; ++i) {
      values.push_back(rng() % 100 ? rng() % distinct : NAN);
      weights.push_back(rng() % 50 / 7.0f);
    }
    for (const std::vector<float>& given : {weights, {0.1f}}) {
      const auto make = [&] { return Make(values, given, 0.02); };
      REQUIRE(SameBits(make(), testing::Portably(make)));
    }
  }
}

TEST_CASE("Stock flush survives ranks that contradict each other") {
  std::mt19937 rng(2);
  const Thinning thinning = StockThinning(0.3f, 100);
  const float ranks[] = {0, 0, 1, 7, 1e-30, 1e30, 1e38};
  for (int trial = 0; trial < 200; ++trial) {
    StockStream stream;
    for (int batch = 0; batch < 5; ++batch) {
      StockSummary rows(1 + rng() % 30);
      float value = 0;
      for (StockRow& row : rows) {
        row = {value += rng() % 3, ranks[rng() % 7], ranks[rng() % 7],
               ranks[rng() % 7]};
      }
      if (stream.CheckInsertable(thinning, rows).ok()) {
        stream.Insert(thinning, rows);
      }
    }
    const StockSummary summary = stream.FinalSummary();
    const std::vector<float> boundaries = StockBoundaries(summary, 4);
    REQUIRE(boundaries.size() <= 4);
    REQUIRE(boundaries.back() == summary.back().value);
    REQUIRE(StockQuantiles(summary, 4).size() == 4);
  }
}

template <typename Value>
std::string Bytes(const QuantileSketch<Value>& sketch) {
  std::string bytes;
  ByteWriter writer(&bytes);
  sketch.Write(&writer);
  return bytes;
}

Status Read(std::string_view bytes, QuantileSketch<double>* sketch) {
  ByteReader reader(bytes);
  return sketch->Read(&reader);
}

// Holds each of 0 to size - 1 once, merged from shards in a random tree.
template <typename Value>
QuantileSketch<Value> MergedSketch(int size, double epsilon) {
  std::mt19937 rng(3);
  std::vector<QuantileSketch<Value>> shards(9, QuantileSketch<Value>(epsilon));
  for (int i = 0; i < size; ++i) shards[rng() % (1 + rng() % 9)].Add(i, 1);
  for (; shards.size() > 1; shards.pop_back()) {
    shards[rng() % (shards.size() - 1)].Merge(shards.back());
  }
  return shards[0];
}

template <typename Value>
void ExpectTheBound() {
  constexpr int kSize = 50'000, kBins = 500;
  const auto build = [] { return MergedSketch<Value>(kSize, 0.02); };
  const QuantileSketch<Value> sketch = build();
  REQUIRE(Bytes(sketch) == Bytes(testing::Portably(build)));
  REQUIRE(sketch.total_weight() == kSize);
  std::vector<Value> boundaries(kBins - 1);
  sketch.Boundaries(boundaries);
  for (int i = 1; i < kBins; ++i) {
    REQUIRE(std::abs(boundaries[i - 1] - i * kSize / kBins) <= 0.02 * kSize);
  }
}

TEST_CASE("Sketch keeps its bound through merges") {
  ExpectTheBound<float>();
  ExpectTheBound<double>();
  ExpectTheBound<int64_t>();
}

template <typename Value>
void RequireCountingLikeSorting() {
  std::mt19937 rng(4);
  std::vector<Value> values(1000);
  for (Value& value : values) value = static_cast<int>(rng() % 400) - 100;
  values[0] = 0, values[1] = -500, values[2] = 500;
  Summary<Value, double> counted, sorted;
  for (const Value odd : {Value(501), Value(-1e18), Value(1e18),
                          Value(sizeof(Value) == 4 ? 0.5 : -501)}) {
    values[3] = odd;
    REQUIRE_FALSE(TrySummarizingByCounting<Value>(values, &counted));
  }
  values[3] = 7;
  REQUIRE(TrySummarizingByCounting<Value>(values, &counted));
  Summarize<Value, double>(values, nullptr, 1, &sorted);
  const auto same = [](const auto& a, const auto& b) {
    return a.value == b.value && a.weight == b.weight &&
           a.min_rank == b.min_rank && a.max_rank == b.max_rank;
  };
  REQUIRE(std::equal(counted.begin(), counted.end(), sorted.begin(),
                     sorted.end(), same));
}

TEST_CASE("Counting whole numbers gives the summary of sorting them") {
  RequireCountingLikeSorting<float>();
  RequireCountingLikeSorting<double>();
  RequireCountingLikeSorting<int64_t>();
}

TEST_CASE("Sketch refuses every truncation") {
  const std::string bytes = Bytes(MergedSketch<double>(1030, 0.5));
  QuantileSketch<double> sketch(0.5);
  for (size_t size = 0; size < bytes.size(); ++size) {
    REQUIRE_FAILS(Read(bytes.substr(0, size), &sketch), "cut short");
  }
  REQUIRE(sketch.total_weight() == 0);
  REQUIRE_OK(Read(bytes, &sketch));
  REQUIRE(Bytes(sketch) == bytes);
}

TEST_CASE("Sketch refuses state that breaks its bounds") {
  const std::string good = Bytes(MergedSketch<double>(1025, 0.5));
  const auto with = [&](size_t offset, auto field) {
    std::string bytes = good;
    std::memcpy(&bytes[offset], &field, sizeof field);
    QuantileSketch<double> sketch(0.5);
    return Read(bytes, &sketch);
  };
  REQUIRE_FAILS(with(0, uint64_t{5}), "totals");
  REQUIRE_FAILS(with(8, ~uint64_t{0}), "totals");
  REQUIRE_FAILS(with(24, std::nan("")), "buffered");

  // Two counts, one buffered value, no weights, and two more counts come first.
  constexpr size_t kUnit = 16 + 16 + 8 + 2, kFirstValue = kUnit + 8;
  REQUIRE_OK(with(kUnit, 1.0));
  REQUIRE_FAILS(with(kUnit, std::nan("")), "level 0");
  REQUIRE_FAILS(with(kUnit, -1.0), "level 0");
  REQUIRE_FAILS(with(kFirstValue, 1e6), "level 0");  // Out of order.

  std::string wide_gap = good.substr(0, kUnit - 1);
  ByteWriter writer(&wide_gap);
  WritePackedRows<double>({{0, 1, 0, 1}, {9, 1, 1023, 1024}}, 0.5, &writer);
  QuantileSketch<double> sketch(0.5);
  REQUIRE_FAILS(Read(wide_gap, &sketch), "level 0");
}

}  // namespace
}  // namespace tfco
