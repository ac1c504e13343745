// Updates when memory runs out, and from several threads.

#include <algorithm>
#include <mutex>
#include <random>

#include "cc/core/parallel.h"
#include "cc/core/quantiles/column_sketches.h"
#include "cc/core/quantiles/stock_stream.h"
#include "tests/cc/failing_allocations.h"
#include "tests/cc/testing.h"
#include "tests/cc/threads.h"

namespace tfco {
namespace {

using testing::RunsOutOfMemory;

constexpr size_t kChunk = 1024;  // At this epsilon.
constexpr double kEpsilon = 0.1;

std::vector<double> RandomNumbers(size_t size) {
  std::mt19937 rng(size);
  std::vector<double> numbers(size);
  for (double& number : numbers) number = rng() % 10'000 / 7.0;
  return numbers;
}

void Add(const SketchBatch& batch, ColumnSketches* sketches, int helpers = 0) {
  testing::Threads threads;
  ColumnSketches::Update update(batch, sketches);
  RunTasks(sketches->size(), helpers, std::ref(threads),
           [&](int64_t i) { update.Prepare(i); });
  RunTasks(sketches->size(), helpers, std::ref(threads),
           [&](int64_t i) { update.Commit(i); });
}

ColumnSketches Filled(int64_t columns, size_t rows, double weight,
                      int helpers = 0) {
  ColumnSketches sketches({ValueType::kFloat64, kEpsilon, columns});
  const std::vector<double> values = RandomNumbers(rows * columns);
  Add({Span<const double>(values), {&weight, 1}}, &sketches, helpers);
  return sketches;
}

void RequireAllOrNothing(const ColumnSketches& start,
                         const std::function<void(ColumnSketches*)>& change) {
  ColumnSketches expected = start;
  change(&expected);
  for (int successes = 0;; ++successes) {
    CAPTURE(successes);
    ColumnSketches sketches = start;
    const bool failed = RunsOutOfMemory(successes, [&] { change(&sketches); });
    REQUIRE((sketches.Serialize() == (failed ? start : expected).Serialize()));
    if (failed) continue;
    REQUIRE(successes > 0);
    return;
  }
}

TEST_CASE("A sketch's update or merge is all or nothing") {
  for (const int64_t columns : {1, 2}) {
    for (const size_t rows : {size_t{5}, 2 * kChunk + 30}) {
      for (const double weight : {1.0, 0.5}) {
        const ColumnSketches start = Filled(columns, 2 * kChunk - 20, 1);
        const ColumnSketches other = Filled(columns, rows, weight);
        const std::vector<double> values = RandomNumbers(rows * columns);
        RequireAllOrNothing(start, [&](ColumnSketches* sketches) {
          Add({Span<const double>(values), {&weight, 1}}, sketches);
        });
        RequireAllOrNothing(start, [&](ColumnSketches* sketches) {
          static_cast<void>(sketches->Merge(other));
        });
      }
    }
  }
}

TEST_CASE("A single sketch stays valid when memory runs out") {
  const std::vector<double> values = RandomNumbers(2 * kChunk + 9);
  QuantileSketch<double> sketch(kEpsilon);
  sketch.Add(1, 1);
  int successes = 0;
  for (; RunsOutOfMemory(successes, [&] { sketch.Add(values, values); });
       ++successes) {
    std::string bytes;
    ByteWriter writer(&bytes);
    sketch.Write(&writer);
    ByteReader reader(bytes);
    REQUIRE_OK(QuantileSketch<double>(kEpsilon).Read(&reader));
  }
  REQUIRE(successes > 5);
}

TEST_CASE("A stock stream's insert is all or nothing") {
  const Thinning thinning = StockThinning(0.5, 100);
  StockStream stream;
  for (float i = 0; i < 8; ++i) {
    StockSummary rows;
    for (float rank = 0; rank < 20; ++rank)
      rows.push_back({rank + i / 8, 1, rank, rank + 1});
    const auto insert = [&] { stream.Insert(thinning, rows); };
    for (int successes = 0; RunsOutOfMemory(successes, insert); ++successes) {
      const StockSummary held = stream.FinalSummary();
      REQUIRE((held.empty() ? 0 : held.back().max_rank) == 20 * i);
    }
  }
}

TEST_CASE("Columns get the same bytes on any number of threads") {
  REQUIRE((Filled(7, 3 * kChunk, 0.5, 3).Serialize() ==
           Filled(7, 3 * kChunk, 0.5).Serialize()));
}

// As the kernels do it: copy under one lock, then merge under the other.
TEST_CASE("Copies that share levels are merged both ways by many threads") {
  ColumnSketches pair[] = {Filled(2, 3 * kChunk, 1), Filled(2, 3 * kChunk, 1)};
  std::mutex mutexes[2];
  testing::Threads threads;
  RunTasks(16, 3, std::ref(threads), [&](int64_t i) {
    const ColumnSketches copy = [&] {
      const std::lock_guard lock(mutexes[i % 2]);
      return pair[i % 2];
    }();
    const std::lock_guard lock(mutexes[1 - i % 2]);
    CHECK(pair[1 - i % 2].Merge(copy).ok());
  });
  REQUIRE_OK(pair[0].Restore(pair[1].Serialize()));
}

}  // namespace
}  // namespace tfco
