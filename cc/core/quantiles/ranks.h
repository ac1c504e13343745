// The share of a summary's weight at or below a value.

#ifndef TFCO_CC_CORE_QUANTILES_RANKS_H_
#define TFCO_CC_CORE_QUANTILES_RANKS_H_

#include <algorithm>
#include <limits>
#include <type_traits>
#include <vector>

#include "cc/core/plain_zero.h"
#include "cc/core/quantiles/summary.h"

namespace tfco {

// A value from one row up to the next gets the middle of the gap between them,
// so it is off by at most half a gap. Shares never descend. They are exactly 0
// below the minimum and 1 from the maximum on.
template <typename Value>
class RankTable {
 public:
  explicit RankTable(const Summary<Value, double>& rows) : shares_{0} {
    for (size_t i = 0; i < rows.size(); ++i) {
      const double share =
          i + 1 == rows.size()
              ? 1
              : MiddleOfGap(rows[i], rows[i + 1]) / rows.back().max_rank;
      values_.push_back(rows[i].value);
      shares_.push_back(std::clamp(share, shares_.back(), 1.0));
    }
  }

  // Input is float, double or int64_t, and is compared exactly. NaN, or a
  // summary without rows, gives NaN.
  template <typename Input>
  double ShareThrough(Input input) const {
    if (input != input || values_.empty()) {
      return std::numeric_limits<double>::quiet_NaN();
    }
    static_assert(std::numeric_limits<long double>::digits >= 64);
    using Exact =
        std::conditional_t<std::is_integral_v<Value> ==
                               std::is_integral_v<Input>,
                           std::common_type_t<Value, Input>, long double>;
    const Exact value = WithPlainZero(input);
    // std::upper_bound, without a branch that cannot be predicted.
    size_t first = 0;
    for (size_t size = values_.size(); size > 1; size -= size / 2) {
      first += (values_[first + size / 2] <= value) * (size / 2);
    }
    return shares_[first + (values_[first] <= value)];
  }

 private:
  std::vector<Value> values_;
  std::vector<double> shares_;  // By the number of `values_` that are passed.
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_RANKS_H_
