// Counts and sums.

#include <type_traits>

#include "cc/core/aggregate/per_cell.h"
#include "cc/core/aggregate/sums.h"

namespace tfco::statistics {
namespace {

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

Status MakeCount(const StatisticOptions& options,
                 std::unique_ptr<Accumulator>* made) {
  return options.weighted ? MakePerCell<FloatSum<false>>(made)
                          : MakePerCell<Count>(made);
}

Status MakeSum(const StatisticOptions& options,
               std::unique_ptr<Accumulator>* made) {
  if (options.weighted) return MakePerCell<WeightedSum>(made);
  if (!IsInteger(*options.values)) return MakePerCell<FloatSum<true>>(made);
  return options.values == ColumnType::kUint64
             ? MakePerCell<IntegerSum<uint64_t>>(made)
             : MakePerCell<IntegerSum<int64_t>>(made);
}

}  // namespace

// Of the values or, without any, of the rows: int64, or double if weighted.
const StatisticKind kCount = {"count", StatisticKind::kAnyValuesOrNone,
                              StatisticKind::kWeights, /*parameters=*/{},
                              MakeCount};

// An exact int64 or uint64 for unweighted integers, else a double.
const StatisticKind kSum = {"sum", StatisticKind::kNumbers,
                            StatisticKind::kWeights, /*parameters=*/{},
                            MakeSum};

}  // namespace tfco::statistics
