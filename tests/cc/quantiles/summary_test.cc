// Merge and Thin against their definitions, written for clarity alone.

#include <random>

#include "cc/core/quantiles/merge.h"
#include "cc/core/quantiles/thin.h"
#include "tests/cc/testing.h"

namespace tfco {
namespace {

using Row = SummaryRow<float, float>;
using Rows = Summary<float, float>;

std::vector<float> Numbers(const Rows& rows) {
  std::vector<float> numbers;
  for (const Row& row : rows) {
    numbers.insert(numbers.end(),
                   {row.value, row.weight, row.min_rank, row.max_rank});
  }
  return numbers;
}

Rows MergeRowByRow(const Rows& first, const Rows& second) {
  if (first.empty() || second.empty()) return first.empty() ? second : first;
  const auto before = [](Row row, const Rows& other, size_t next) {
    row.min_rank += next > 0 ? other[next - 1].MinWeightThrough() : 0;
    row.max_rank += next < other.size() ? other[next].MaxWeightBelow()
                                        : other.back().max_rank;
    return row;
  };
  Rows merged;
  for (size_t i = 0, j = 0; i < first.size() || j < second.size();) {
    if (j == second.size() ||
        (i < first.size() && first[i].value < second[j].value)) {
      merged.push_back(before(first[i++], second, j));
    } else if (i == first.size() || second[j].value < first[i].value) {
      merged.push_back(before(second[j++], first, i));
    } else {
      const Row a = first[i++], b = second[j++];
      merged.push_back({a.value, a.weight + b.weight, a.min_rank + b.min_rank,
                        a.max_rank + b.max_rank});
    }
  }
  return merged;
}

// Values may repeat and ranks mean nothing, as in rows that a graph feeds.
Rows RandomRows(std::mt19937& rng) {
  Rows rows(rng() % (rng() % 2 ? 6 : 200));
  const uint32_t longest_step = rng() % 2 ? 3 : 40;
  float value = rng() % 2 ? 0 : rng() % 500;
  for (Row& row : rows) {
    row = {value += rng() % longest_step, rng() % 9 / 7.0f, rng() % 999 / 7.0f,
           rng() % 999 / 7.0f};
  }
  return rows;
}

TEST_CASE("Merge gives the bits of a merge row by row") {
  std::mt19937 rng(1);
  for (int trial = 0; trial < 500; ++trial) {
    const Rows first = RandomRows(rng), second = RandomRows(rng);
    Rows merged;
    Merge(first, second, &merged);
    REQUIRE(Numbers(merged) == Numbers(MergeRowByRow(first, second)));
  }
}

TEST_CASE("Thin keeps the rows of its worked example") {
  std::vector<float> values = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  Rows rows;
  Summarize<float, float>(values, nullptr, 1, &rows);
  Thin(4, 0, &rows);
  const Rows expected = {
      {0, 1, 0, 1}, {3, 1, 3, 4}, {5, 1, 5, 6}, {8, 1, 8, 9}, {9, 1, 9, 10}};
  REQUIRE(Numbers(rows) == Numbers(expected));
}

Rows ThinRowByRow(const Rows& rows, int64_t target_rows, double tolerance) {
  const int64_t size = rows.size();
  if (size <= target_rows) return rows;
  const double max_gap =
      rows.back().max_rank * std::max(1.0 / target_rows, tolerance);
  Rows kept = {rows[0]};
  for (int64_t i = 1, balance = 0; i < size; ++i) {
    const bool fits = Gap(kept.back(), rows[i]) <= max_gap;
    if (!fits || (balance += target_rows) >= size || i + 1 == size ||
        Gap(kept.back(), rows[i + 1]) > max_gap) {
      kept.push_back(rows[i]);
      balance -= size;
    }
  }
  return kept;
}

TEST_CASE("Thin keeps the rows of a walk row by row") {
  std::mt19937 rng(3);
  for (int trial = 0; trial < 1000; ++trial) {
    Rows rows = RandomRows(rng);
    const int64_t target_rows = 2 + rng() % 100;
    const double tolerance = rng() % 100 / 50.0;
    const Rows expected = ThinRowByRow(rows, target_rows, tolerance);
    Thin(target_rows, tolerance, &rows);
    REQUIRE(Numbers(rows) == Numbers(expected));
  }
}

TEST_CASE("SummarizeThinly gives the bits of Summarize and Thin") {
  std::mt19937 rng(2);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<float> values(1 + rng() % 600);
    const uint32_t distinct = 1 + rng() % (rng() % 2 ? 100 : 100'000);
    const uint32_t percent_tied = rng() % 2 ? 0 : rng() % 100;
    for (float& value : values) {
      value = rng() % 100 < percent_tied ? distinct / 3 : rng() % distinct;
    }
    const int64_t target_rows = 2 + rng() % 60;
    const double tolerance = rng() % 2 ? 0 : 0.1;
    Rows at_once, in_two_steps;
    SummarizeThinly<float, float>(values, nullptr, 1, target_rows, tolerance,
                                  &at_once);
    Summarize<float, float>(values, nullptr, 1, &in_two_steps);
    Thin(target_rows, tolerance, &in_two_steps);
    REQUIRE(Numbers(at_once) == Numbers(in_two_steps));
  }
}

}  // namespace
}  // namespace tfco
