// Random events, and a state of every kind of statistic, for tests and fuzzing.

#ifndef TFCO_TESTS_CC_ROLLING_EVENTS_H_
#define TFCO_TESTS_CC_ROLLING_EVENTS_H_

#include <cmath>
#include <random>
#include <string_view>
#include <vector>

#include "cc/core/rolling/rolling_state.h"

namespace tfco::testing {

inline const AggregatePlan kRollingPlan = {{{"key", ColumnType::kInt64},
                                            {"x", ColumnType::kDouble},
                                            {"w", ColumnType::kDouble},
                                            {"word", ColumnType::kString},
                                            {"time", ColumnType::kInt64}},
                                           {0},
                                           {{"count", {}},
                                            {"sum", 1},
                                            {"max", 1},
                                            {"mean", 1, 2},
                                            {"variance", 1, {}, {1}},
                                            {"list", 1, {}, {3}},
                                            {"list", 3, {}, {2}}}};

inline RollingState EmptyState(Time window) {
  return RollingState({kRollingPlan, {window, {1}}, "a test"});
}

// Values are whole numbers or NaN, so their sums have no rounding error.
struct Events {
  Events(size_t size, int64_t num_keys, int64_t num_times, uint64_t seed) {
    constexpr std::string_view kWords[] = {"tea", "a word that is allocated"};
    std::mt19937_64 random(seed);
    for (size_t i = 0; i < size; ++i) {
      keys.push_back(random() % num_keys);
      times.push_back(random() % num_times);
      values.push_back(random() % 8 == 0 ? NAN : double(random() % 1000));
      weights.push_back(random() % 3);
      words.push_back(kWords[random() % 2]);
    }
    const void* const data[] = {keys.data(), values.data(), weights.data(),
                                words.data(), times.data()};
    for (size_t i = 0; i < std::size(data); ++i) {
      batch.columns.push_back({{kRollingPlan.columns[i].type, data[i]}, size});
    }
  }
  Events(const Events&) = delete;

  TimedRows rows() const { return {kRollingPlan, batch}; }

  std::vector<int64_t> keys, times;
  std::vector<double> values, weights;
  std::vector<std::string_view> words;
  Batch batch;
};

// The results of a lookup. Those of the count are the bits of int64s.
struct Found {
  Found(const RollingState& state, const Events& asking)
      : numbers(kRollingPlan.statistics.size(),
                std::vector<double>(asking.keys.size())) {
    for (auto& each : numbers) answers.push_back({each.data()});
    status = state.Lookup(asking.rows(), answers);
  }

  std::vector<std::vector<double>> numbers;
  std::vector<Answers> answers;
  Status status;
};

}  // namespace tfco::testing

#endif  // TFCO_TESTS_CC_ROLLING_EVENTS_H_
