// Quantiles that lie between the values, as NumPy's and scikit-learn's do.

#ifndef TFCO_CC_CORE_QUANTILES_INTERPOLATION_H_
#define TFCO_CC_CORE_QUANTILES_INTERPOLATION_H_

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "cc/core/quantiles/summary.h"

namespace tfco {

// The point `part` of the way from `low` up to `high`.
inline double Between(double low, double high, double part) {
  if (std::isfinite(high - low)) {
    return std::min(low + part * (high - low), high);
  }
  if (std::isfinite(low) && std::isfinite(high)) {
    return (1 - part) * low + part * high;
  }
  // Beside an infinite value there is no line, so the nearer one stands.
  return part < 0.5 ? low : high;
}

// Sorted, n rows of data stand at the positions 0 to n - 1, and fraction f is
// read off the line through them at f (n - 1). A weight of w counts as w rows;
// where a value weighs less than 1, the lightest counts as one row.
//
// Questions must come in ascending order.
template <typename Value>
class QuantileLine {
 public:
  // `rows` is not empty, and must outlive this object.
  explicit QuantileLine(const Summary<Value, double>& rows) : rows_(rows) {
    for (const auto& row : rows) {
      // Compaction rounds a weight to 0 only if it is tiny beside the total.
      const double tiny = std::max(rows.back().max_rank * 0x1p-32,
                                   std::numeric_limits<double>::min());
      unit_ = std::min(unit_, row.weight > 0 ? row.weight : tiny);
    }
  }

  double row_count() const { return rows_.back().max_rank / unit_; }
  // Positions are in weight, from 0 to this.
  double length() const { return rows_.back().max_rank - unit_; }

  double AtPosition(double position) {
    while (i_ + 1 < rows_.size() && First(i_ + 1) <= position) ++i_;
    if (i_ + 1 == rows_.size() || position <= Last(i_)) return rows_[i_].value;
    return Between(rows_[i_].value, rows_[i_ + 1].value,
                   (position - Last(i_)) / (First(i_ + 1) - Last(i_)));
  }

  double AtFraction(double fraction) {
    if (fraction == 0) return rows_.front().value;
    return fraction == 1 ? rows_.back().value : AtPosition(fraction * length());
  }

 private:
  // The first and last position of a value, with its uncertain weight halved.
  double First(size_t i) const {
    return rows_[i].min_rank / 2 + rows_[i].MaxWeightBelow() / 2;
  }
  double Last(size_t i) const { return First(i) + rows_[i].weight - unit_; }

  const Summary<Value, double>& rows_;
  double unit_ = 1;  // The weight of one row of data.
  size_t i_ = 0;     // The last of `rows_` that the questions have reached.
};

// Quantiles at evenly spaced fractions from 0 to 1: one for each row of the
// data, but at least `fewest` (2 or more) and at most `most`. None for no rows.
template <typename Value>
std::vector<double> InterpolatedQuantiles(const Summary<Value, double>& rows,
                                          size_t fewest, size_t most) {
  if (rows.empty()) return {};
  QuantileLine<Value> line(rows);
  std::vector<double> quantiles(
      std::clamp<double>(std::round(line.row_count()), fewest, most));
  const double step = line.length() / (quantiles.size() - 1);
  quantiles.front() = rows.front().value;
  quantiles.back() = rows.back().value;
  for (size_t q = 1; q + 1 < quantiles.size(); ++q) {
    quantiles[q] = line.AtPosition(q * step);
  }
  return quantiles;
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_INTERPOLATION_H_
