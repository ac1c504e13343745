// Quantiles that lie between the values, as NumPy's and scikit-learn's do.

#ifndef TFCO_CC_CORE_QUANTILES_INTERPOLATION_H_
#define TFCO_CC_CORE_QUANTILES_INTERPOLATION_H_

#include <algorithm>
#include <cmath>
#include <vector>

#include "cc/core/quantiles/summary.h"

namespace tfco {

// Quantiles at evenly spaced fractions from 0 to 1: one for each row of the
// data, but at least `fewest` (2 or more) and at most `most`. None for no rows.
//
// Sorted, n rows of data stand at the positions 0 to n - 1, and fraction f is
// read off the line through them at f (n - 1). A weight of w counts as w rows;
// where a value weighs less than 1, the lightest counts as one row.
template <typename Value>
std::vector<double> InterpolatedQuantiles(const Summary<Value, double>& rows,
                                          size_t fewest, size_t most) {
  if (rows.empty()) return {};
  double unit = 1;
  for (const auto& row : rows) {
    if (row.weight > 0) unit = std::min(unit, row.weight);
  }
  const double total = rows.back().max_rank;
  std::vector<double> quantiles(
      std::clamp<double>(std::round(total / unit), fewest, most));

  // The first and last position of a value, with its uncertain weight halved.
  const auto first = [&](size_t i) {
    return rows[i].min_rank / 2 + rows[i].MaxWeightBelow() / 2;
  };
  const auto last = [&](size_t i) { return first(i) + rows[i].weight - unit; };
  const double step = (total - unit) / (quantiles.size() - 1);
  quantiles.front() = rows.front().value;
  quantiles.back() = rows.back().value;
  for (size_t q = 1, i = 0; q + 1 < quantiles.size(); ++q) {
    const double position = q * step;
    while (i + 1 < rows.size() && first(i + 1) <= position) ++i;
    const double low = quantiles[q] = rows[i].value;
    if (i + 1 == rows.size() || position <= last(i)) continue;
    const double high = rows[i + 1].value;
    const double part = (position - last(i)) / (first(i + 1) - last(i));
    // Beside an infinite value there is no line, so the nearer one stands.
    quantiles[q] = std::isfinite(high - low)
                       ? std::min(low + part * (high - low), high)
                   : part < 0.5 ? low
                                : high;
  }
  return quantiles;
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_INTERPOLATION_H_
