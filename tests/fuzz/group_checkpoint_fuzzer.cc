// The checkpoint of a grouping iterator, of any version, without its checksum.
// Its fields are read as those of `aggregate`, whose keys are also the only
// bytes that a reducer's fields have besides flags.

#include "cc/core/aggregate/checkpoint.h"
#include "cc/core/envelope.h"
#include "tests/fuzz/groups.h"

namespace tfco {
namespace {

// That of tests/fixtures/groups/aggregate_v1.iterator, which is a seed.
const AggregatePlan kPlan = {{{"größe", ColumnType::kString},
                              {"n", ColumnType::kInt64},
                              {"x", ColumnType::kInt64},
                              {"y", ColumnType::kFloat}},
                             {0, 1},
                             {{"count", 0},
                              {"sum", 2},
                              {"max", 3},
                              {"mean", 3, 2},
                              {"quantiles", 2, {}, {0.01, 0.5}},
                              {"min", 2},
                              {"quantiles", 3, 2, {0.01, 0.25, 0.75}},
                              {"sum", 3},
                              {"variance", 3, {}, {1}},
                              {"count", 0, 3}}};

void Fuzz(std::string bytes) {
  Envelope::Seal(&bytes);
  static const std::string signature = kPlan.Signature();
  Checkpoint checkpoint;
  if (!checkpoint.Open(bytes, signature).ok()) return;
  auto aggregator = testing::EmptyAggregator(kPlan);
  RowCount count;
  uint64_t groups;
  if (ReadAggregateFields(&checkpoint.fields, checkpoint.layout, &count,
                          aggregator.get(), &groups)
          .ok()) {
    testing::Exercise(std::move(aggregator));
  }
}

}  // namespace
}  // namespace tfco

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tfco::Fuzz(std::string(data, data + size));
  return 0;
}
