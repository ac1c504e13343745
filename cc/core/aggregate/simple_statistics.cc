#include "cc/core/aggregate/simple_statistics.h"

namespace tfco::statistics {
namespace {

template <const StatisticKind& kKind>
Status Make(const StatisticOptions& options,
            std::unique_ptr<Accumulator>* made) {
  return WithSimpleStatistic(kKind.name, options, [&](auto statistic) {
    return MakePerCell<decltype(statistic)>(made, statistic);
  });
}

}  // namespace

// Of the values or, without any, of the rows: int64, or double if weighted.
const StatisticKind kCount = {"count", StatisticKind::kAnyValuesOrNone,
                              StatisticKind::kWeights, /*parameters=*/{},
                              Make<kCount>};

// An exact int64 or uint64 for unweighted integers, else a double.
const StatisticKind kSum = {"sum", StatisticKind::kNumbers,
                            StatisticKind::kWeights, /*parameters=*/{},
                            Make<kSum>};

// A double.
const StatisticKind kMean = {"mean", StatisticKind::kNumbers,
                             StatisticKind::kWeights, /*parameters=*/{},
                             Make<kMean>};

// The parameter is ddof. A double, which is NaN up to a weight of ddof.
const StatisticKind kVariance = {"variance", StatisticKind::kNumbers,
                                 StatisticKind::kWeights, /*parameters=*/{1},
                                 Make<kVariance>};

const StatisticKind kMin = {"min", StatisticKind::kNumbers,
                            StatisticKind::kNothingElse, /*parameters=*/{},
                            Make<kMin>};

const StatisticKind kMax = {"max", StatisticKind::kNumbers,
                            StatisticKind::kNothingElse, /*parameters=*/{},
                            Make<kMax>};

}  // namespace tfco::statistics
