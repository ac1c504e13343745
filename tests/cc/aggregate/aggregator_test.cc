#include "cc/core/aggregate/aggregator.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/cc/testing.h"

namespace tfco {
namespace {


enum { kKey, kValue, kWeight };

const AggregatePlan kPlan = {{{"key", ColumnType::kInt32},
                              {"value", ColumnType::kDouble},
                              {"weight", ColumnType::kInt64}},
                             {kKey},
                             {{"count", kValue, kWeight, {}},
                              {"sum", kValue, kWeight, {}},
                              {"mean", kValue, kWeight, {}},
                              {"variance", kValue, kWeight, {1}},
                              {"quantiles", kValue, kWeight, {0.001, 0.5}},
                              {"min", kValue, {}, {}},
                              {"max", kValue, {}, {}},
                              {"sum", kWeight, {}, {}},
                              {"count", kValue, {}, {}}}};

struct Rows {
  explicit Rows(size_t count) {
    std::mt19937 random(4);
    for (size_t row = 0; row < count; ++row) {
      keys.push_back(row % 3);
      values.push_back(row % 11 == 5 ? NAN : random() % 999 / 8.0 - 50);
      weights.push_back(random() % 4);
    }
  }

  Status AddTo(Aggregator& aggregator, size_t start, size_t count) const {
    const Column columns[] = {{ColumnType::kInt32, &keys[start]},
                              {ColumnType::kDouble, &values[start]},
                              {ColumnType::kInt64, &weights[start]}};
    return aggregator.Add({columns, 3}, count);
  }

  std::vector<int32_t> keys;
  std::vector<double> values;
  std::vector<int64_t> weights;
};

std::unique_ptr<Aggregator> Empty() {
  std::unique_ptr<Aggregator> aggregator;
  REQUIRE_OK(Aggregator::Create(kPlan, &aggregator));
  return aggregator;
}

template <typename T>
T Result(const Aggregator& aggregator, size_t statistic, GroupId group) {
  T result;
  REQUIRE_OK(aggregator.accumulator(statistic).Result(group, &result));
  return result;
}

std::string Bytes(const Aggregator& aggregator) {
  std::string bytes;
  ByteWriter writer(&bytes);
  for (GroupId group = 0; group < aggregator.table().size(); ++group) {
    aggregator.WriteGroup(group, &writer);
  }
  return bytes;
}

Status ReadAll(std::string_view bytes, Aggregator& aggregator) {
  for (ByteReader reader(bytes); reader.remaining() > 0;) {
    TFCO_RETURN_IF_ERROR(aggregator.ReadGroup(&reader));
  }
  return {};
}

TEST_CASE("Aggregator treats a weight as copies of its row") {
  const Rows rows(5000);
  const auto aggregator = Empty();
  REQUIRE_OK(rows.AddTo(*aggregator, 0, 5000));
  for (GroupId group = 0; group < 3; ++group) {
    std::vector<double> present, copies;
    int64_t weight = 0;
    for (size_t row = group; row < 5000; row += 3) {
      weight += rows.weights[row];
      if (std::isnan(rows.values[row])) continue;
      present.push_back(rows.values[row]);
      copies.insert(copies.end(), rows.weights[row], rows.values[row]);
    }
    std::sort(present.begin(), present.end());
    std::sort(copies.begin(), copies.end());
    const double count = copies.size();
    double sum = 0, squares = 0;
    for (const double value : copies) sum += value;
    for (const double value : copies)
      squares += std::pow(value - sum / count, 2);

    const auto result = [&](size_t statistic) {
      return Result<double>(*aggregator, statistic, group);
    };
    REQUIRE(result(0) == count);
REQUIRE(result(1) == sum);
REQUIRE(result(2) == sum / count);
    REQUIRE(std::abs(result(3) * (count - 1) / squares - 1) < 1e-12);
    REQUIRE(result(4) == copies[(copies.size() - 1) / 2]);
    REQUIRE(result(5) == present.front());
REQUIRE(result(6) == present.back());
    REQUIRE(Result<int64_t>(*aggregator, 7, group) == weight);
    REQUIRE(Result<uint64_t>(*aggregator, 8, group) == present.size());
  }
}

TEST_CASE("Aggregator resumes from its bytes") {
  const Rows rows(5000);
  const auto whole = Empty(), first = Empty(), second = Empty();
  REQUIRE_OK(rows.AddTo(*whole, 0, 5000));
  REQUIRE_OK(rows.AddTo(*first, 0, 1234));
  REQUIRE_OK(ReadAll(Bytes(*first), *second));
  REQUIRE_OK(rows.AddTo(*second, 1234, 5000 - 1234));
  REQUIRE(Bytes(*second) == Bytes(*whole));
}

TEST_CASE("Aggregator is unchanged by a batch with a bad weight") {
  Rows rows(3000);
  rows.weights.back() = -1;
  const auto aggregator = Empty();
  REQUIRE_FAILS(rows.AddTo(*aggregator, 0, 3000), "column 'weight'");
  REQUIRE(aggregator->table().size() == 0);
}

// The sanitizers judge what follows a change that goes unnoticed.
TEST_CASE("Aggregator refuses truncated bytes and survives changed ones") {
  Rows rows(8);
  std::fill(rows.keys.begin(), rows.keys.end(), 0);
  const auto aggregator = Empty();
  REQUIRE_OK(rows.AddTo(*aggregator, 0, 8));
  const std::string bytes = Bytes(*aggregator);
  for (size_t place = 1; place < bytes.size(); ++place) {
    REQUIRE(!ReadAll(bytes.substr(0, place), *Empty()).ok());
    for (const char byte : {'\x7f', '\xff'}) {
      std::string changed = bytes;
      changed[place] = byte;
      const auto forged = Empty();
      if (!ReadAll(changed, *forged).ok()) continue;
      REQUIRE_OK(rows.AddTo(*forged, 0, 8));
      for (size_t i = 0; i < kPlan.statistics.size(); ++i) {
        uint64_t result;
        (void)forged->accumulator(i).Result(0, &result);
      }
    }
  }
}

}  // namespace
}  // namespace tfco
