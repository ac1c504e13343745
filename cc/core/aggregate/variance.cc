// The variance, by the pairwise update of Chan, Golub and LeVeque. A row is a
// set of one value.

#include <utility>

#include "cc/core/aggregate/per_cell.h"
#include "cc/core/aggregate/running_mean.h"

namespace tfco::statistics {
namespace {

template <typename Sum>
struct Moments {
  double weight;
  RunningMean mean;
  Sum squared_deviations;
};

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

Status MakeVariance(const StatisticOptions& options,
                    std::unique_ptr<Accumulator>* made) {
  const double ddof = options.parameters[0];
  if (ddof >= 0) return MakePerCell<Variance>(made, ddof);
  return Status::Invalid("ddof must be at least 0, got ", ddof);
}

}  // namespace

// The parameter is ddof. A double, which is NaN up to a weight of ddof.
const StatisticKind kVariance = {"variance", StatisticKind::kNumbers,
                                 StatisticKind::kWeights, /*parameters=*/{1},
                                 MakeVariance};

}  // namespace tfco::statistics
