// Summaries without sorting, for the whole numbers that fill most real tables.

#ifndef TFCO_CC_CORE_QUANTILES_COUNTING_H_
#define TFCO_CC_CORE_QUANTILES_COUNTING_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/quantiles/summary.h"

namespace tfco {

// Gives what Summarize does for weights of 1, if all values are whole and lie
// within half their number of the first. Otherwise returns false, mostly after
// looking at a few. Takes fewer than 2^32 values, and no NaN or -0.
template <typename Value>
bool TrySummarizingByCounting(Span<const Value> values,
                              Summary<Value, double>* summary) {
  constexpr size_t kProbes = 32;
  // Every whole number up to twice this is exact in Value.
  constexpr Value kLargest = 1 << (sizeof(Value) == 4 ? 22 : 30);
  if (values.size() < kProbes ||
      !(values[0] > -kLargest && values[0] < kLargest)) {
    return false;
  }
  const int64_t reach = std::min<int64_t>(values.size() / 2, kLargest);
  const int64_t start = static_cast<int64_t>(values[0]) - reach;
  const Value low = start, high = start + 2 * reach;
  const auto fits = [=](Value value) {
    return value >= low && value <= high &&
           static_cast<Value>(static_cast<int64_t>(value)) == value;
  };
  for (size_t i = 1; i <= kProbes; ++i) {
    if (!fits(values[i * (values.size() - 1) / kProbes])) return false;
  }

  std::vector<uint32_t> counts(2 * reach + 1);
  for (const Value value : values) {
    if (!fits(value)) return false;
    ++counts[static_cast<int64_t>(value) - start];
  }
  summary->clear();
  double rank = 0;
  for (int64_t i = 0; rank < values.size(); ++i) {
    if (counts[i] == 0) continue;
    const double weight = counts[i];
    summary->push_back(
        {static_cast<Value>(start + i), weight, rank, rank + weight});
    rank += weight;
  }
  return true;
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_COUNTING_H_
