#include "cc/core/aggregate/aggregator.h"

#include <algorithm>
#include <cmath>

#include "cc/core/aggregate/stored_groups.h"
#include "cc/core/envelope.h"
#include "cc/core/quantiles/sketch.h"
#include "tests/cc/aggregate/every_statistic.h"
#include "tests/cc/failing_allocations.h"
#include "tests/cc/testing.h"
#include "tests/cc/threads.h"

namespace tfco {
namespace {

using namespace testing;

std::unique_ptr<Aggregator> Empty(const AggregatePlan& plan = kEveryStatistic) {
  std::unique_ptr<Aggregator> aggregator;
  REQUIRE_OK(Aggregator::Create(plan, &aggregator));
  return aggregator;
}

std::unique_ptr<Aggregator> Of(const Rows& rows, size_t start, size_t count) {
  std::unique_ptr<Aggregator> aggregator = Empty();
  REQUIRE_OK(rows.AddTo(*aggregator, start, count));
  return aggregator;
}

template <typename T>
T Result(const Aggregator& aggregator, size_t statistic, GroupId group) {
  T result;
  REQUIRE_OK(aggregator.Results(statistic, {&group, 1}, &result));
  return result;
}

std::string Bytes(const Aggregator& aggregator) {
  return SerializeGroups(aggregator, aggregator.plan(), 1)[0];
}

// `skipped` names statistics that may differ.
void RequireSameResults(const Aggregator& a, const Aggregator& b,
                        std::string_view skipped = "") {
  for (size_t i = 0; i < a.plan().statistics.size(); ++i) {
    const std::string& name = a.plan().statistics[i].name;
    if (skipped.find(name) != skipped.npos) continue;
    INFO(i, ": ", name);
    REQUIRE((ResultBytes(a, i) == ResultBytes(b, i)));
  }
}

TEST_CASE("Aggregator treats a weight as copies of its row") {
  const Rows rows(5000, 3);
  const auto aggregator = Empty();
  REQUIRE_OK(rows.AddTo(*aggregator, 0, 5000));
  for (GroupId group = 0; group < 3; ++group) {
    const int64_t key = std::get<int64_t>(aggregator->table().Key(group, 0));
    std::vector<double> present, copies;
    int64_t weight = 0;
    for (size_t row = 0; row < 5000; ++row) {
      if (rows.keys[row] != key) continue;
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

TEST_CASE("Aggregator gives the quantiles of a sketch for groups of any size") {
  std::mt19937 random(6);
  for (const std::vector<double>& parameters : {std::vector{0.1, 0.5},
                                                {0.1, 0, 1},
                                                {0.01, 0.0001, 0.3, 0.999},
                                                {0.01, 0, 0.1, 0.5, 1}}) {
    const AggregatePlan plan = {
        {{"x", ColumnType::kFloat}}, {}, {{"quantiles", 0, {}, parameters}}};
    const Span<const double> fractions(&parameters[1], parameters.size() - 1);
    const auto aggregator = Empty(plan);
    QuantileSketch<float> sketch(parameters[0]);
    for (size_t count = 1; count < 3000; count += count / 8 + 1) {
      std::vector<float> values(count);
      for (float& value : values) {
        value = random() % 4 ? random() % 5000 - 900.0 : -0.0;
        sketch.Add(value, 1);
      }
      const Batch batch = {{{{ColumnType::kFloat, values.data()}, count}}};
      REQUIRE_OK(aggregator->Add({&batch, 1}));
      std::vector<float> ours(fractions.size()), expected = ours;
      sketch.Quantiles(fractions, expected);
      REQUIRE_OK(aggregator->Results(0, std::vector<GroupId>{0}, ours.data()));
      REQUIRE(ours == expected);
    }
  }
}

TEST_CASE("Aggregator keeps the last of a stable sort") {
  const Rows rows(5000, 4);
  const auto lists_of = [&](size_t order, std::vector<double> last) {
    const AggregatePlan plan = {
        kEveryStatistic.columns, {}, {{"list", kRagged, {}, last, order}}};
    const auto aggregator = Empty(plan);
    REQUIRE_OK(rows.AddTo(*aggregator, 0, 5000));
    return ResultBytes(*aggregator, 0);
  };
  for (const size_t order : {kKey, kValue, kWeight, kText}) {
    const std::string whole = lists_of(order, {});
    for (const double last : {1, 2, 8, 9, 600}) {
      REQUIRE(
          (lists_of(order, {last}) == whole.substr(whole.size() - 8 * last)));
    }
  }
}

TEST_CASE(
    "Aggregator gives the same bits for new keys on any number of threads") {
  constexpr size_t kRows = 270000;
  const AggregatePlan plan = {
      {{"a", ColumnType::kInt32}, {"b", ColumnType::kInt32}},
      {0, 1},
      {{"first_row", {}}, {"sum", 1}}};
  std::vector<int32_t> a, b;
  for (size_t row = 0; row < kRows; ++row) {
    a.push_back(row % 70000 / 300);
    b.push_back(row % 70000 % 2100);
  }
  const Batch batch = {{{{ColumnType::kInt32, a.data()}, kRows},
                        {{ColumnType::kInt32, b.data()}, kRows}}};
  Threads pool;
  const auto alone = Empty(plan), shared = Empty(plan);
  REQUIRE_OK(alone->Add({&batch, 1}));
  REQUIRE_OK(shared->Add({&batch, 1}, {3, std::ref(pool)}));
  REQUIRE(shared->table().size() == 70000);
  RequireSameResults(*alone, *shared);
}

TEST_CASE("Aggregator gives the same bits on any number of threads") {
  for (const size_t keys : {3, 2000}) {
    const Rows rows(80000, keys);
    const auto expected = Of(rows, 0, 80000);
    for (const size_t threads : {2, 50}) {
      Threads pool;
      const Workers workers = {threads, std::ref(pool)};
      const auto aggregator = Of(rows, 0, 100);
      const Batch batches[] = {rows.Slice(100, 5000), rows.Slice(5100, 0),
                               rows.Slice(5100, 6900)};
      REQUIRE_OK(aggregator->Add({batches, 3}, workers));
      REQUIRE_OK(rows.AddTo(*aggregator, 12000, 68000, workers));
      RequireSameResults(*aggregator, *expected);
    }
  }
}

TEST_CASE("Aggregator resumes from its bytes") {
  const Rows rows(9000, 50);
  auto resumed = Empty();
  REQUIRE_OK(MergeSerializedGroups(Bytes(*Of(rows, 0, 4321)), &resumed));
  REQUIRE_OK(rows.AddTo(*resumed, 4321, 9000 - 4321));
  RequireSameResults(*resumed, *Of(rows, 0, 9000));
}

TEST_CASE("Aggregator splits by key and merges") {
  for (const size_t count : {600, 9000}) {
    const Rows rows(count, 50);
    const auto parts_of = [&](size_t start) {
      return SerializeGroups(*Of(rows, start, count / 2), kEveryStatistic, 4);
    };
    const auto first = parts_of(0), second = parts_of(count / 2);
    auto all = Empty();
    size_t groups = 0;
    for (size_t i = 0; i < 4; ++i) {
      auto part = Empty();
      REQUIRE_OK(MergeSerializedGroups(first[i], &part));
      REQUIRE_OK(MergeSerializedGroups(second[i], &part));
      REQUIRE(part->table().size() > 0);
      groups += part->table().size();
      REQUIRE_OK(MergeSerializedGroups(Bytes(*part), &all));
    }
    const auto whole = Of(rows, 0, count);
    REQUIRE(groups == whole->table().size());
    RequireSameResults(
        *all, *whole,
        count == 600 ? "variance correlation"
                     : "variance correlation interpolated_quantiles summary");
    REQUIRE(
        Result<double>(*all, 3, all->table().Sorted()[0]) ==
        doctest::Approx(Result<double>(*whole, 3, whole->table().Sorted()[0]))
            .epsilon(1e-12));
  }
}

TEST_CASE("Aggregator writes numbers as the doubles that they equal") {
  const Rows rows(9000, 50);
  AggregatePlan plan = kEveryStatistic;
  for (const size_t column : {kRagged, kWeight, kPair}) {
    plan.columns[column].type = ColumnType::kDouble;
  }
  auto widened = Empty(plan);
  REQUIRE_OK(MergeSerializedGroups(
      SerializeGroups(*Of(rows, 0, 9000), plan, 1)[0], &widened));

  const std::vector<double> ragged(rows.ragged.begin(), rows.ragged.end());
  const std::vector<double> weights(rows.weights.begin(), rows.weights.end());
  const std::vector<double> pairs(rows.pairs.begin(), rows.pairs.end());
  Batch batch = rows.Slice(0, 9000);
  batch.columns[kPair].elements = {ColumnType::kDouble, pairs.data()};
  batch.columns[kRagged].elements = {ColumnType::kDouble, ragged.data()};
  batch.columns[kWeight].elements = {ColumnType::kDouble, weights.data()};
  const auto expected = Empty(plan);
  REQUIRE_OK(expected->Add({&batch, 1}));
  RequireSameResults(*widened, *expected);
}

TEST_CASE("An order that held only nulls may turn into any type") {
  const int64_t values[] = {1, 2}, integers[] = {5, 4};
  const double doubles[] = {5, 4};
  const std::string_view texts[] = {"b", "a"};
  const bool missing[] = {true, true};
  const Column orders[] = {{ColumnType::kInt64, integers},
                           {ColumnType::kDouble, doubles},
                           {ColumnType::kString, texts}};
  const auto plan_for = [](Column order) -> AggregatePlan {
    return {{{"x", ColumnType::kInt64}, {"order", order.type}},
            {},
            {{"list", 0, {}, {}, 1}}};
  };
  const auto add = [&](Column order, Aggregator& aggregator) {
    const Batch batch = {{{{ColumnType::kInt64, values}, 2}, {order, 2}}};
    REQUIRE_OK(aggregator.Add({&batch, 1}));
  };
  for (const Column& before : orders) {
    for (const Column& after : orders) {
      const AggregatePlan old_plan = plan_for(before), plan = plan_for(after);
      const auto nulls = Empty(old_plan);
      add({before.type, before.data, missing}, *nulls);
      auto all = Empty(plan);
      REQUIRE_OK(
          MergeSerializedGroups(SerializeGroups(*nulls, plan, 1)[0], &all));
      add(after, *all);
      std::vector<int64_t> list(all->ResultSize(0, 0));
      REQUIRE_OK(all->Results(0, std::vector<GroupId>{0}, list.data()));
      REQUIRE(list == std::vector<int64_t>{2, 1, 1, 2});
    }
  }
}

TEST_CASE(
    "A batch's bad weight is named by its row, unless its value is a null") {
  Rows rows(3000, 3);
  const AggregatePlan plan = {
      kEveryStatistic.columns, {kKey}, {{"mean", kValue, kWeight}}};
  rows.weights[5] = -2;
  REQUIRE_OK(CheckBatch(plan, rows.Slice(0, 3000)));
  rows.weights[1999] = -1;
  REQUIRE_FAILS(CheckBatch(plan, {rows.Slice(0, 3000).columns, 10000}),
                "row 11999 has -1");
  rows.splits[7] = 1 << 20;
  REQUIRE_FAILS(CheckBatch(plan, rows.Slice(0, 3000)), "splits of 'ragged'");
}

TEST_CASE("Aggregator is unchanged or refuses to go on if memory runs out") {
  const Rows rows(60, 4);
  const std::string first = Bytes(*Of(rows, 0, 20));
  const std::string second = Bytes(*Of(rows, 20, 40));
  for (const bool merges : {false, true}) {
    std::unique_ptr<Aggregator> aggregator = Of(rows, 0, 20);
    const auto update = [&] {
      (void)(merges ? MergeSerializedGroups(second, &aggregator)
                    : rows.AddTo(*aggregator, 20, 40));
    };
    for (int n = 0; RunsOutOfMemory(n, update); ++n) {
      if (aggregator->CheckWhole().ok()) {
        REQUIRE((Bytes(*aggregator) == first));
      } else {
        REQUIRE_FAILS(rows.AddTo(*aggregator, 0, 1), "the groups are lost");
        REQUIRE_FAILS(MergeSerializedGroups(first, &aggregator), "lost");
      }
      aggregator = Of(rows, 0, 20);
    }
    RequireSameResults(*aggregator, *Of(rows, 0, 60), "variance correlation");
  }
}

TEST_CASE("Aggregator is unchanged by bytes that are cut short") {
  auto aggregator = Of(Rows(4, 2), 0, 4);
  const std::string bytes = Bytes(*aggregator);
  for (size_t size = 1; size + 4 < bytes.size(); ++size) {
    std::string cut = bytes.substr(0, size);
    Envelope::Seal(&cut);
    REQUIRE(!MergeSerializedGroups(cut, &aggregator).ok());
  }
  REQUIRE((Bytes(*aggregator) == bytes));
}

}  // namespace
}  // namespace tfco
