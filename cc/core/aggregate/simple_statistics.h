// Counts, sums, means, variances and extremes, in the form that per_cell.h
// describes. Groups and rolling windows both compute with these.

#ifndef TFCO_CC_CORE_AGGREGATE_SIMPLE_STATISTICS_H_
#define TFCO_CC_CORE_AGGREGATE_SIMPLE_STATISTICS_H_

#include <algorithm>
#include <string_view>
#include <type_traits>
#include <utility>

#include "cc/core/aggregate/per_cell.h"
#include "cc/core/aggregate/running_mean.h"
#include "cc/core/aggregate/sums.h"

namespace tfco::statistics {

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
struct FloatSum : Basics<UnboundedSum> {
  static void Add(State& sum, Value value, double weight) {
    sum.Add(kOfValues ? value : weight);
  }
  static void Merge(State& sum, const State& other) { sum.Merge(other); }
  static Status Result(const State& sum, void* out, size_t index) {
    return Store(sum.DividedBy(1), out, index);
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
  UnboundedSum sum;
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
    return Store(state.count > 0 ? state.sum.DividedBy(state.count) : kNaN, out,
                 index);
  }
};

// The same bits, sooner: below 2^53 a sum of integers has no rounding error.
struct MeanOfIntegers : Mean {
  static void Add(State& state, Value value, double weight) {
    const double next = state.sum.parts.sum + value;
    if (!(std::abs(next) < 0x1p53)) return Mean::Add(state, value, weight);
    state.sum.parts.sum = next;
    ++state.count;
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
    return {{first.sum.parts, 0}, {{first.count, 0}, 0}};
  }
};

template <typename Sum>
struct Moments {
  double weight;
  RunningMean mean;
  Sum squared_deviations;
};

// By the pairwise update of Chan, Golub and LeVeque. A row is a set of one
// value.
struct Variance : Basics<Moments<WideSum>, Moments<double>> {
  explicit Variance(double ddof) : ddof(ddof) {}

  static void Add(State& state, Value value, double weight) {
    if (weight == 1 && state.weight >= 1) {
      // Welford's update.
      const double deviation = state.mean.DistanceTo(value);
      const double step = deviation / (state.weight + 1);
      if (state.squared_deviations.TryAdd(deviation, state.weight, step)) {
        ++state.weight;
        return state.mean.Nudge(step);
      }
    }
    Join(state, RunningMean::Of(value), weight);
  }

  static void Merge(State& state, const State& other) {
    if (other.weight == 0) return;
    Join(state, other.mean, other.weight);
    state.squared_deviations.Merge(other.squared_deviations);
  }

  Status Result(const State& state, void* out, size_t index) const {
    TFCO_RETURN_IF_ERROR(CheckTotalWeight(state.weight));
    const WideSum freedom = {{state.weight - ddof, 0}, 0};
    const bool defined = state.weight > ddof && state.mean.is_finite();
    return Store(defined ? state.squared_deviations.DividedBy(freedom) : kNaN,
                 out, index);
  }

  static State Upgrade(const FirstState& first) {
    return {first.weight, first.mean, {{first.squared_deviations, 0}, 0}};
  }

  static void Join(State& state, RunningMean mean, double weight) {
    if (weight > state.weight) {
      std::swap(state.mean, mean);
      std::swap(state.weight, weight);
      if (weight == 0) return;
    }
    const double heavier = state.weight;
    state.weight += weight;
    const double share = weight / state.weight;
    const auto [size, power] = state.mean.MoveToward(mean, share);
    state.squared_deviations.Add(size, heavier, size * share, 2 * power);
  }

  double ddof;
};

template <typename Number>
struct Best {
  Number value;
  uint64_t found;
};

// The least or the greatest value, which keeps its type.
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

  static bool IsMissing(const State& best) { return !best.found; }
  static Best<double> OfDoubles(const State& best) {
    return {static_cast<double>(best.value), best.found};
  }
  static State Upgrade(Number first) { return {first, !std::isnan(first)}; }

  ColumnType type;
  static constexpr bool may_be_missing = std::is_integral_v<Number>;
};

// Returns `visit(statistic)` for the one called `name`, whose StatisticKind the
// options must fit.
template <typename Visit>
Status WithSimpleStatistic(std::string_view name,
                           const StatisticOptions& options,
                           const Visit& visit) {
  const ColumnType type = options.values.value_or(ColumnType::kDouble);
  if (name == kCount.name) {
    return options.weighted ? visit(FloatSum<false>()) : visit(Count());
  }
  if (name == kSum.name) {
    if (options.weighted) return visit(WeightedSum());
    if (!IsInteger(type)) return visit(FloatSum<true>());
    return type == ColumnType::kUint64 ? visit(IntegerSum<uint64_t>())
                                       : visit(IntegerSum<int64_t>());
  }
  if (name == kMean.name) {
    if (options.weighted) return visit(WeightedMean());
    return IsInteger(type) ? visit(MeanOfIntegers()) : visit(Mean());
  }
  if (name == kVariance.name) {
    const double ddof = options.parameters[0];
    if (ddof >= 0) return visit(Variance(ddof));
    return Status::Invalid("ddof must be at least 0, got ", ddof);
  }
  if (name == kMin.name) {
    return IsInteger(type) ? visit(Extreme<int64_t, false>(type))
                           : visit(Extreme<double, false>(type));
  }
  if (name == kMax.name) {
    return IsInteger(type) ? visit(Extreme<int64_t, true>(type))
                           : visit(Extreme<double, true>(type));
  }
  return Status::Invalid(name, " is no count, sum, mean, variance or extreme");
}

}  // namespace tfco::statistics

#endif  // TFCO_CC_CORE_AGGREGATE_SIMPLE_STATISTICS_H_
