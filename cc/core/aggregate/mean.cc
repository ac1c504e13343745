// The mean, from a sum and a count.

#include "cc/core/aggregate/per_cell.h"
#include "cc/core/aggregate/sums.h"

namespace tfco::statistics {
namespace {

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

Status MakeMean(const StatisticOptions& options,
                std::unique_ptr<Accumulator>* made) {
  if (options.weighted) return MakePerCell<WeightedMean>(made);
  return IsInteger(*options.values) ? MakePerCell<MeanOfIntegers>(made)
                                    : MakePerCell<Mean>(made);
}

}  // namespace

// A double.
const StatisticKind kMean = {"mean", StatisticKind::kNumbers,
                             StatisticKind::kWeights, /*parameters=*/{},
                             MakeMean};

}  // namespace tfco::statistics
