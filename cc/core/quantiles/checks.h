// Checks of the arguments that the quantile ops share. Each names the argument
// and the value at fault.

#ifndef TFCO_CC_CORE_QUANTILES_CHECKS_H_
#define TFCO_CC_CORE_QUANTILES_CHECKS_H_

#include <cmath>
#include <cstdint>

#include "cc/core/quantiles/summary.h"
#include "cc/core/span.h"
#include "cc/core/status.h"

namespace tfco {

constexpr int64_t kMaxBins = 1 << 24;

Status CheckEpsilon(double epsilon);  // In (0, 1).

// Finite and not negative; in [0, 1]. Given the numbers' `shape`, a message has
// an index for each axis.
Status CheckWeights(Span<const double> weights, Span<const int64_t> shape = {});
Status CheckFractions(Span<const double> fractions,
                      Span<const int64_t> shape = {});

// At most 2^28 results in all.
Status CheckQuerySize(int64_t results_per_column, int64_t columns);

// Values ascend, and weights and ranks are finite and not negative.
template <typename Value>
Status CheckSummary(const Summary<Value, double>& rows) {
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto& [value, weight, min_rank, max_rank] = rows[i];
    if (std::isnan(value) || (i > 0 && value <= rows[i - 1].value)) {
      return Status::Invalid("values must ascend, but row ", i, " has ", value);
    }
    const double ranks[] = {weight, min_rank, max_rank};
    if (!CheckWeights({ranks, 3}).ok()) {
      return Status::Invalid("ranks must be finite and not negative, but row ",
                             i, " has ", weight, ", ", min_rank, ", ",
                             max_rank);
    }
  }
  return {};
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_CHECKS_H_
