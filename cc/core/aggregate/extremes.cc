// The least and the greatest value, which keep their type.

#include <algorithm>
#include <type_traits>

#include "cc/core/aggregate/per_cell.h"

namespace tfco::statistics {
namespace {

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

  static bool IsMissing(const State& best) { return !best.found; }
  static Best<double> OfDoubles(const State& best) {
    return {static_cast<double>(best.value), best.found};
  }
  static State Upgrade(Number first) { return {first, !std::isnan(first)}; }

  ColumnType type;
  static constexpr bool may_be_missing = std::is_integral_v<Number>;
};

template <bool kLargest>
Status MakeExtreme(const StatisticOptions& options,
                   std::unique_ptr<Accumulator>* made) {
  const ColumnType type = *options.values;
  return IsInteger(type) ? MakePerCell<Extreme<int64_t, kLargest>>(made, type)
                         : MakePerCell<Extreme<double, kLargest>>(made, type);
}

}  // namespace

const StatisticKind kMin = {"min", StatisticKind::kNumbers,
                            StatisticKind::kNothingElse, /*parameters=*/{},
                            MakeExtreme<false>};

const StatisticKind kMax = {"max", StatisticKind::kNumbers,
                            StatisticKind::kNothingElse, /*parameters=*/{},
                            MakeExtreme<true>};

}  // namespace tfco::statistics
