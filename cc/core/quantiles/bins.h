// The rule for bins of equal weight.
//
// 1. A cut lies between two distinct values, so equal values share a bin.
// 2. With no more distinct values than bins, they get bins 0, 1, 2 and so on.
//    With more, no bin is empty.
// 3. If no value is heavier than a bin's share, each cut is the one nearest to
//    its share of the weight.
// 4. A heavier value has a bin to itself where the bins allow, and the other
//    values share the rest evenly.
// 5. Rounding a number to float32 never takes it across a boundary, unless
//    float32 cannot tell the values beside that cut apart.
//
// The values are those of a summary, and weights are as exact as its ranks.

#ifndef TFCO_CC_CORE_QUANTILES_BINS_H_
#define TFCO_CC_CORE_QUANTILES_BINS_H_

#include <cstdint>
#include <vector>

#include "cc/core/quantiles/summary.h"

namespace tfco {

// The least number of each kind that lies above a cut. Neither type holds all
// values of the other.
struct BinBoundary {
  double for_floats;
  int64_t for_integers;
};

// Gives min(num_bins, rows.size()) - 1 boundaries, in ascending order, and none
// for no rows. Value is float, double or int64_t.
template <typename Value>
std::vector<BinBoundary> BinBoundaries(const Summary<Value, double>& rows,
                                       size_t num_bins);

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_BINS_H_
