// What the fuzzers of stored groups share.

#ifndef TFCO_TESTS_FUZZ_GROUPS_H_
#define TFCO_TESTS_FUZZ_GROUPS_H_

#include <cstdlib>
#include <memory>

#include "cc/core/aggregate/stored_groups.h"
#include "tests/cc/aggregate/every_statistic.h"

namespace tfco::testing {

inline std::unique_ptr<Aggregator> EmptyAggregator(const AggregatePlan& plan) {
  std::unique_ptr<Aggregator> aggregator;
  if (!Aggregator::Create(plan, &aggregator).ok()) std::abort();
  return aggregator;
}

// Merges groups that were read with themselves, and asks for every result.
inline void Exercise(std::unique_ptr<Aggregator> aggregator) {
  const AggregatePlan& plan = aggregator->plan();
  const std::string bytes = SerializeGroups(*aggregator, plan, 1)[0];
  if (!MergeSerializedGroups(bytes, &aggregator).ok()) return;
  static const Rows rows(6, 2);
  if (&plan == &kEveryStatistic && !rows.AddTo(*aggregator, 0, 6).ok()) {
    std::abort();
  }
  for (size_t i = 0; i < plan.statistics.size(); ++i) {
    ResultBytes(*aggregator, i);
  }
}

}  // namespace tfco::testing

#endif  // TFCO_TESTS_FUZZ_GROUPS_H_
