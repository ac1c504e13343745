// How a statistic describes itself. A new one is a file that defines its
// StatisticKind, and a line in TFCO_FOR_EACH_STATISTIC. If its state is a few
// numbers, per_cell.h has the rest; if it asks about ranks, cell_sketches.h.
//
// For a cell without values, counts and sums are 0, and other results are NaN.
// Integers have no NaN, so they are marked: see Accumulator::IsMissing.

#ifndef TFCO_CC_CORE_AGGREGATE_STATISTIC_H_
#define TFCO_CC_CORE_AGGREGATE_STATISTIC_H_

#include <limits>
#include <memory>
#include <optional>
#include <string_view>

#include "cc/core/aggregate/accumulator.h"
#include "cc/core/aggregate/plan.h"

namespace tfco {

// One use of a statistic, which fits its StatisticKind.
struct StatisticOptions {
  std::optional<ColumnType> values;
  std::optional<ColumnType> order;
  bool weighted;
  Span<const double> parameters;
};

struct StatisticKind {
  enum Values { kNoValues, kAnyValuesOrNone, kAnyValues, kNumbers };
  // Flags for the further columns. Only a partner cannot be left out.
  enum Columns { kNothingElse = 0, kWeights = 1, kOrder = 2, kPartner = 4 };
  struct Parameters {
    size_t fewest = 0, most = fewest;
  };
  static constexpr size_t kAnyNumber = std::numeric_limits<size_t>::max();

  std::string_view name;  // Stored signatures hold it.
  Values values;
  int columns;
  Parameters parameters;
  // Fails if a parameter has a bad value.
  Status (*make)(const StatisticOptions&, std::unique_ptr<Accumulator>*);
};

// clang-format off
#define TFCO_FOR_EACH_STATISTIC(visit) \
  visit(kCorrelation)                  \
  visit(kCount)                        \
  visit(kCountDistinct)                \
  visit(kFirstRow)                     \
  visit(kInterpolatedQuantiles)        \
  visit(kList)                         \
  visit(kMax)                          \
  visit(kMean)                         \
  visit(kMin)                          \
  visit(kQuantiles)                    \
  visit(kSum)                          \
  visit(kSummary)                      \
  visit(kVariance)
// clang-format on

namespace statistics {
#define TFCO_DECLARE_STATISTIC(kind) extern const StatisticKind kind;
TFCO_FOR_EACH_STATISTIC(TFCO_DECLARE_STATISTIC)
#undef TFCO_DECLARE_STATISTIC
}  // namespace statistics

StatisticOptions OptionsOf(const AggregatePlan& plan,
                           const AggregatePlan::Statistic& statistic);

// Finds the statistic's kind by name, and demands that it fits.
Status MakeAccumulator(const AggregatePlan& plan,
                       const AggregatePlan::Statistic& statistic,
                       std::unique_ptr<Accumulator>* accumulator);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_STATISTIC_H_
