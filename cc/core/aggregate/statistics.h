// The statistics whose state is a few numbers. Each has
//
//   Value                       the working form of the values (column.h)
//   State                       what a cell holds: 8-byte numbers, all zero
//                               when empty, whose every bit pattern is harmless
//   Add(state, value, weight)   for a value that is not NaN and a weight > 0
//   Merge(state, other)
//   Result(state, out, index)   stores one element of `type`
//   OfDoubles(state)            the state had the values been doubles
//   FirstState, Upgrade(first)  the state as Layout::kFirst has it
//
// and holds the parameters that all cells share.

#ifndef TFCO_CC_CORE_AGGREGATE_STATISTICS_H_
#define TFCO_CC_CORE_AGGREGATE_STATISTICS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "cc/core/aggregate/column.h"
#include "cc/core/aggregate/sums.h"
#include "cc/core/status.h"

namespace tfco::statistics {

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

template <typename T>
Status Store(T result, void* out, size_t index) {
  static_cast<T*>(out)[index] = result;
  return {};
}

// The defaults: doubles in, a double out, and a state that never changed.
template <typename Held, typename First = Held>
struct Basics {
  using Value = double;
  using State = Held;
  using FirstState = First;

  static State OfDoubles(const State& state) { return state; }
  static State Upgrade(const State& first) { return first; }

  static constexpr ColumnType type = ColumnType::kDouble;
};

struct Count : Basics<uint64_t> {
  static void Add(State& count, Value, double) { ++count; }
  static void Merge(State& count, State other) { count += other; }
  static Status Result(State count, void* out, size_t index) {
    return Store<int64_t>(count, out, index);
  }

  static constexpr ColumnType type = ColumnType::kInt64;
};

// The sum of the values or, without `kOfValues`, of the weights.
template <bool kOfValues>
struct FloatSum : Basics<CompensatedSum> {
  static void Add(State& sum, Value value, double weight) {
    sum.Add(kOfValues ? value : weight);
  }
  static void Merge(State& sum, const State& other) { sum.Merge(other); }
  static Status Result(const State& sum, void* out, size_t index) {
    return Store(sum.total(), out, index);
  }
};

struct WeightedSum : Basics<WideSum, CompensatedSum> {
  static void Add(State& sum, Value value, double weight) {
    sum.Add(value, weight);
  }
  static void Merge(State& sum, const State& other) { sum.Merge(other); }
  static Status Result(const State& sum, void* out, size_t index) {
    return Store(sum.total(), out, index);
  }
  static State Upgrade(const FirstState& sum) { return {sum, 0}; }
};

// 128 bits hold any sum of 2^63 values, so only the total can overflow. They
// are unsigned so that even a forged state wraps around and is not undefined.
template <typename Total>
struct IntegerSum : Basics<__uint128_t> {
  using Value = int64_t;
  static constexpr bool kSigned = std::is_signed_v<Total>;

  // The word of a uint64 is 2^63 less than the number.
  static void Add(State& sum, Value value, double) {
    sum += __int128_t{value} + (kSigned ? 0 : uint64_t{1} << 63);
  }
  static void Merge(State& sum, State other) { sum += other; }

  static Status Result(State sum, void* out, size_t index) {
    const auto exact = static_cast<__int128_t>(sum);
    const auto total = static_cast<Total>(exact);
    if (total == exact) return Store(total, out, index);
    return Status::Invalid("the sum, about ", static_cast<double>(exact),
                           ", overflows ", Name(type));
  }

  // Split at bit 52, so that each part is exact for sums below 2^105.
  static CompensatedSum OfDoubles(State sum) {
    const auto exact = static_cast<__int128_t>(sum);
    CompensatedSum parts = {static_cast<double>(exact >> 52) * 0x1p52, 0};
    parts.Add(static_cast<double>(sum % (uint64_t{1} << 52)));
    return parts;
  }

  static constexpr ColumnType type =
      kSigned ? ColumnType::kInt64 : ColumnType::kUint64;
};

struct SumAndCount {
  CompensatedSum sum;
  double count;
};

struct Mean : Basics<SumAndCount> {
  static void Add(State& state, Value value, double) {
    state.sum.Add(value);
    ++state.count;
  }
  static void Merge(State& state, const State& other) {
    state.sum.Merge(other.sum);
    state.count += other.count;
  }
  static Status Result(const State& state, void* out, size_t index) {
    return Store(state.count > 0 ? state.sum.total() / state.count : kNaN, out,
                 index);
  }
};

struct SumAndWeight {
  WideSum sum;
  WideSum weight;
};

struct WeightedMean : Basics<SumAndWeight, SumAndCount> {
  static void Add(State& state, Value value, double weight) {
    state.sum.Add(value, weight);
    state.weight.Add(weight);
  }
  static void Merge(State& state, const State& other) {
    state.sum.Merge(other.sum);
    state.weight.Merge(other.weight);
  }
  static Status Result(const State& state, void* out, size_t index) {
    const bool defined = state.weight.total() > 0;
    return Store(defined ? state.sum.DividedBy(state.weight) : kNaN, out,
                 index);
  }
  static State Upgrade(const FirstState& first) {
    return {{first.sum, 0}, {{first.count, 0}, 0}};
  }
};

template <typename Sum>
struct Moments {
  double weight;
  // In two parts, which keep the digits of values such as 1e9 + 0.001 and
  // 1e9 + 0.002 that lie close together but far from 0.
  CompensatedSum mean;
  Sum squared_deviations;
};

// The pairwise update of Chan, Golub and LeVeque; a row is a set of one value.
struct Variance : Basics<Moments<WideSum>, Moments<double>> {
  explicit Variance(double ddof) : ddof(ddof) {}

  static void Add(State& state, Value value, double weight) {
    if (weight != 1 || state.weight < 1) return Join(state, {value, 0}, weight);
    // Welford's update, for the usual row. The step goes to the mean's second
    // part alone, which so holds the small distance from the first values.
    const double deviation = value - state.mean.sum - state.mean.error;
    const double step = deviation / (state.weight + 1);
    state.squared_deviations.Add(deviation, state.weight++, step);
    state.mean.error += step;
  }

  static void Merge(State& state, const State& other) {
    if (other.weight == 0) return;
    Join(state, other.mean, other.weight);
    state.squared_deviations.Merge(other.squared_deviations);
  }

  Status Result(const State& state, void* out, size_t index) const {
    if (std::isinf(state.weight)) {
      return Status::Invalid("the total weight is more than ",
                             std::numeric_limits<double>::max());
    }
    const WideSum freedom = {{state.weight - ddof, 0}, 0};
    const bool defined =
        state.weight > ddof && std::isfinite(state.mean.sum + state.mean.error);
    return Store(defined ? state.squared_deviations.DividedBy(freedom) : kNaN,
                 out, index);
  }

  static State Upgrade(const FirstState& first) {
    return {first.weight, first.mean, {{first.squared_deviations, 0}, 0}};
  }

  // The mean moves from the heavier side toward the lighter. From the other
  // end, a light outlier would round away the digits of all later values.
  static void Join(State& state, CompensatedSum mean, double weight) {
    if (weight > state.weight) {
      std::swap(state.mean, mean);
      std::swap(state.weight, weight);
      if (weight == 0) return;
    }
    const double heavier = state.weight;
    state.weight += weight;
    const double deviation =
        (mean.sum - state.mean.sum) + (mean.error - state.mean.error);
    const double step = deviation * (weight / state.weight);
    state.squared_deviations.Add(deviation, heavier, step);
    state.mean.Add(std::exchange(state.mean.error, 0) + step);
  }

  double ddof;
};

template <typename Number>
struct Best {
  Number value;
  uint64_t found;
};

template <typename Number, bool kLargest>
struct Extreme : Basics<Best<Number>, Number> {
  using Value = Number;
  using State = Best<Number>;

  explicit Extreme(ColumnType type) : type(type) {}

  static void Add(State& best, Value value, double) {
    const Value held = best.found ? best.value : value;
    best = {kLargest ? std::max(held, value) : std::min(held, value), true};
  }

  static void Merge(State& best, const State& other) {
    if (other.found) Add(best, other.value, 1);
  }

  Status Result(const State& best, void* out, size_t index) const {
    best.found ? FromWorkingForm(best.value, type, out, index)
               : StoreNothing(type, out, index);
    return {};
  }

  static Best<double> OfDoubles(const State& best) {
    return {static_cast<double>(best.value), best.found};
  }
  static State Upgrade(Number first) { return {first, !std::isnan(first)}; }

  ColumnType type;
};

}  // namespace tfco::statistics

#endif  // TFCO_CC_CORE_AGGREGATE_STATISTICS_H_
