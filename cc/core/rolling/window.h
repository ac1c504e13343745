// Which events a row sees. One that asks at t sees those with
//
//   t - lag - length <= time < t - lag
//
// The bounds of an integer t are exact, and never overflow. Those of a float t
// are what float64 arithmetic gives, as in SQL.

#ifndef TFCO_CC_CORE_ROLLING_WINDOW_H_
#define TFCO_CC_CORE_ROLLING_WINDOW_H_

#include <cstdint>
#include <limits>

#include "cc/core/aggregate/column.h"
#include "cc/core/status.h"

namespace tfco {

// A number of ticks, as the sum of two doubles. That holds every double, and
// every integer up to 2^104.
struct Time {
  // Whether `nearest` is the sum, rounded. Comparisons rely on that.
  bool is_valid() const {
    return nearest + rest == nearest && rest - rest == 0;
  }

  friend bool operator<(const Time& a, const Time& b) {
    return a.nearest < b.nearest || (a.nearest == b.nearest && a.rest < b.rest);
  }
  friend bool operator==(const Time& a, const Time& b) {
    return a.nearest == b.nearest && a.rest == b.rest;
  }

  double nearest;
  double rest = 0;
};

inline constexpr Time kForever = {std::numeric_limits<double>::infinity()};
inline constexpr Time kEarliest = {-kForever.nearest};

// How the numbers of one column count time.
struct Clock {
  Status Check() const;
  // `word` is as in column.h, and not that of a NaN.
  Time TimeOf(int64_t word) const;

  ColumnType type;
  int64_t scale = 1;  // The ticks in the column's unit.
};

struct Interval {
  Time begin, end;  // The end is not part of it.
};

struct Window {
  Status Check() const;
  bool is_all_the_past() const { return length == kForever; }
  Interval SeenAt(const Clock& clock, int64_t word) const;

  Time length;
  Time lag = {0};
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_ROLLING_WINDOW_H_
