#ifndef TFCO_CC_CORE_AGGREGATE_GROUP_QUANTILES_H_
#define TFCO_CC_CORE_AGGREGATE_GROUP_QUANTILES_H_

#include <memory>

#include "cc/core/aggregate/cell_sketches.h"

namespace tfco {

// What a QuantileSketch of each cell's values gives at `fractions`.
std::unique_ptr<Accumulator> MakeQuantiles(const CellSketchOptions& options,
                                           Span<const double> fractions);

// The rows of that sketch's final summary, each as four 64-bit words: the value
// (an int64, or the bits of a double), then the bits of its weight and ranks.
std::unique_ptr<Accumulator> MakeSummaries(const CellSketchOptions& options);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_GROUP_QUANTILES_H_
