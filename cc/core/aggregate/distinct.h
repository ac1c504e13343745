#ifndef TFCO_CC_CORE_AGGREGATE_DISTINCT_H_
#define TFCO_CC_CORE_AGGREGATE_DISTINCT_H_

#include <memory>

#include "cc/core/aggregate/accumulator.h"

namespace tfco {

// The exact number of distinct values in each cell. Memory grows with that
// number, and counts as exhausted at 2^31 distinct strings in all.
std::unique_ptr<Accumulator> MakeCountDistinct(ColumnType type);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_DISTINCT_H_
