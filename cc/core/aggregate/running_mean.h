// What the statistics of deviations from a mean share.

#ifndef TFCO_CC_CORE_AGGREGATE_RUNNING_MEAN_H_
#define TFCO_CC_CORE_AGGREGATE_RUNNING_MEAN_H_

#include <cmath>
#include <limits>
#include <utility>

#include "cc/core/aggregate/sums.h"
#include "cc/core/status.h"

namespace tfco {

// In two parts, which keep the digits of values such as 1e9 + 0.001 and
// 1e9 + 0.002 that lie close together but far from 0.
//
// When two sets join, move the mean of the heavier toward the lighter. From the
// other end, a light outlier would round away the digits of all later values.
struct RunningMean {
  static RunningMean Of(double value) { return {{value, 0}}; }

  double DistanceTo(double value) const {
    return value - parts.sum - parts.error;
  }
  double DistanceTo(const RunningMean& other) const {
    return (other.parts.sum - parts.sum) + (other.parts.error - parts.error);
  }

  // A distance of size * 2^power, since it may be more than a double holds.
  struct Distance {
    double size;
    int power;
  };

  // Goes `share` of the way, and returns the whole way.
  Distance MoveToward(RunningMean other, double share) {
    const RunningMean start = *this;
    double distance = DistanceTo(other);
    Move(distance * share);
    if (!std::isnan(parts.error)) return {distance, 0};
    *this = start.Times(0.25);
    distance = DistanceTo(other.Times(0.25));
    Move(distance * share);
    *this = Times(4);
    return {distance, 2};
  }

  // For the usual row, of weight 1. The step goes to the second part alone,
  // which so holds the small distance from the first values.
  void Nudge(double step) { parts.error += step; }

  bool is_finite() const { return std::isfinite(parts.sum + parts.error); }

  RunningMean Times(double factor) const {
    return {{parts.sum * factor, parts.error * factor}};
  }
  void Move(double step) { parts.Add(std::exchange(parts.error, 0) + step); }

  CompensatedSum parts;
};

inline Status CheckTotalWeight(double weight) {
  if (!std::isinf(weight)) return {};
  return Status::Invalid("the total weight is more than ",
                         std::numeric_limits<double>::max());
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_RUNNING_MEAN_H_
