// A plan with every kind of state, and rows for it. The fuzzers use it too, so
// a change here outdates their seeds.

#ifndef TFCO_TESTS_CC_AGGREGATE_EVERY_STATISTIC_H_
#define TFCO_TESTS_CC_AGGREGATE_EVERY_STATISTIC_H_

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "cc/core/aggregate/aggregator.h"

namespace tfco::testing {

enum { kKey, kValue, kWeight, kText, kPair, kRagged };

inline const AggregatePlan kEveryStatistic = {
    {{"key", ColumnType::kInt64},
     {"value", ColumnType::kDouble},
     {"weight", ColumnType::kInt64},
     {"text", ColumnType::kString},
     {"pair", ColumnType::kFloat, 2},
     {"ragged", ColumnType::kInt64}},
    {kKey},
    {{"count", kValue, kWeight},
     {"sum", kValue, kWeight},
     {"mean", kValue, kWeight},
     {"variance", kValue, kWeight, {1}},
     {"quantiles", kValue, kWeight, {0.001, 0.5}},
     {"min", kValue},
     {"max", kValue},
     {"sum", kWeight},
     {"count", kValue},
     {"count", {}},
     {"mean", kPair},
     {"sum", kPair},
     {"quantiles", kPair, {}, {0.1, 0.3}},
     {"max", kRagged},
     {"sum", kRagged},
     {"quantiles", kRagged, {}, {0.1, 0, 0.5, 1}},
     {"summary", kRagged, kWeight, {0.1}},
     {"count_distinct", kRagged},
     {"count_distinct", kText},
     {"list", kRagged, {}, {3}, kWeight},
     {"list", kValue, {}, {2}, kText},
     {"list", kText},
     {"list", kRagged, {}, {9}, kValue},
     {"first_row", {}},
     {"correlation", kValue, {}, {}, {}, kWeight},
     {"correlation", kKey, kWeight, {}, {}, kValue},
     {"interpolated_quantiles", kValue, kWeight, {0.1, 0.7, 0.2}},
     {"interpolated_quantiles", kPair, {}, {0.1, 0.5}},
     {"interpolated_quantiles", kRagged, {}, {0.1, 0, 0.3, 0.6, 1}},
     {"mean", kRagged}}};

// Half of the rows have key 0. All sums of the values are exact.
struct Rows {
  Rows(size_t count, size_t key_count) {
    static constexpr std::string_view kWords[] = {"", "b", "a longer word"};
    std::mt19937 random(4);
    const auto number = [&] { return random() % 999 / 8.0 - 50; };
    for (size_t row = 0; row < count; ++row) {
      keys.push_back(row % 2 ? 0 : random() % key_count * 1'000'003);
      values.push_back(row % 11 == 5 ? NAN : number());
      weights.push_back(random() % 4);
      texts.push_back(kWords[random() % 3]);
      for (int i = 0; i < 2; ++i) pairs.push_back(number());
      for (size_t i = row % 3; i > 0; --i) ragged.push_back(8 * number());
      splits.push_back(ragged.size());
    }
  }

  // The core reads only the splits of the rows that it is given.
  Batch Slice(size_t start, size_t count) const {
    return {{{{ColumnType::kInt64, &keys[start]}, count},
             {{ColumnType::kDouble, &values[start]}, count},
             {{ColumnType::kInt64, &weights[start]}, count},
             {{ColumnType::kString, &texts[start]}, count},
             {{ColumnType::kFloat, &pairs[2 * start]}, count},
             {{ColumnType::kInt64, ragged.data()},
              ragged.size(),
              {&splits[start], count + 1}}},
            start};
  }

  Status AddTo(Aggregator& aggregator, size_t start, size_t count,
               const Workers& workers = {}) const {
    const Batch batch = Slice(start, count);
    return aggregator.Add({&batch, 1}, workers);
  }

  std::vector<int64_t> keys, weights, ragged, splits = {0};
  std::vector<double> values;
  std::vector<std::string_view> texts;
  std::vector<float> pairs;
};

// The bytes of one statistic's results, in order of key, or what went wrong.
inline std::string ResultBytes(const Aggregator& aggregator, size_t statistic) {
  const std::vector<GroupId> groups = aggregator.table().Sorted();
  size_t size = 0;
  for (const GroupId group : groups) {
    size += aggregator.ResultSize(statistic, group);
  }
  std::string bytes;
  if (aggregator.KindOf(statistic).type == ColumnType::kString) {
    std::vector<std::string_view> texts(size);
    if (!aggregator.Results(statistic, groups, texts.data()).ok()) return "";
    for (const std::string_view text : texts) bytes.append(text).append("/");
    return bytes;
  }
  std::vector<uint64_t> words(size + 1);
  const Status status = aggregator.Results(statistic, groups, words.data());
  if (!status.ok()) return status.message();
  return {reinterpret_cast<const char*>(words.data()), 8 * size};
}

}  // namespace tfco::testing

#endif  // TFCO_TESTS_CC_AGGREGATE_EVERY_STATISTIC_H_
