// Pearson's correlation, by the updates of Variance in two dimensions.

#include <algorithm>
#include <utility>

#include "cc/core/aggregate/per_cell.h"
#include "cc/core/aggregate/running_mean.h"

namespace tfco::statistics {
namespace {

struct CoMoments {
  double weight;
  RunningMean x, y;
  WideSum xx, yy, xy;  // Sums of products of deviations.
};

struct Correlation : Basics<CoMoments> {
  using Distance = RunningMean::Distance;

  static void Add(State& state, double x, double y, double weight) {
    if (weight != 1 || state.weight < 1) {
      return Join(state, RunningMean::Of(x), RunningMean::Of(y), weight);
    }
    const double dx = state.x.DistanceTo(x), dy = state.y.DistanceTo(y);
    const double share = 1 / (state.weight + 1);
    const double factor = state.weight * share;
    if (!TryAddProducts(state, dx, dy, factor)) {
      if (std::isinf(dx) || std::isinf(dy)) {
        return Join(state, RunningMean::Of(x), RunningMean::Of(y), weight);
      }
      AddProducts(state, {dx, 0}, {dy, 0}, factor);
    }
    ++state.weight;
    state.x.Nudge(dx * share);
    state.y.Nudge(dy * share);
  }

  static void Merge(State& state, const State& other) {
    if (other.weight == 0) return;
    Join(state, other.x, other.y, other.weight);
    state.xx.Merge(other.xx);
    state.yy.Merge(other.yy);
    state.xy.Merge(other.xy);
  }

  static Status Result(const State& state, void* out, size_t index) {
    TFCO_RETURN_IF_ERROR(CheckTotalWeight(state.weight));
    const WideSum spread = WideSum::GeometricMean(state.xx, state.yy);
    const double ratio = state.xy.DividedBy(spread);
    const bool defined = state.x.is_finite() && state.y.is_finite() &&
                         spread.scaled.sum > 0 && std::isfinite(ratio);
    return Store(defined ? std::clamp(ratio, -1.0, 1.0) : kNaN, out, index);
  }

  [[gnu::noinline]] static void Join(State& state, RunningMean x, RunningMean y,
                                     double weight) {
    if (weight > state.weight) {
      std::swap(state.x, x);
      std::swap(state.y, y);
      std::swap(state.weight, weight);
      if (weight == 0) return;
    }
    const double heavier = state.weight;
    state.weight += weight;
    const Distance dx = state.x.MoveToward(x, weight / state.weight);
    const Distance dy = state.y.MoveToward(y, weight / state.weight);
    const double factor = weight * (heavier / state.weight);
    if (dx.power || dy.power ||
        !TryAddProducts(state, dx.size, dy.size, factor)) {
      AddProducts(state, dx, dy, factor);
    }
  }

  // Adds them only if they and their sums are of ordinary size.
  static bool TryAddProducts(State& state, double dx, double dy,
                             double factor) {
    // One test serves all three, as the third term lies between the others.
    const double xx = dx * dx * factor, yy = dy * dy * factor;
    if ((state.xx.exponent | state.yy.exponent | state.xy.exponent) == 0 &&
        std::min(xx, yy) > 1 / WideSum::kOrdinary &&
        xx + yy < WideSum::kOrdinary) {
      state.xx.scaled.Add(xx);
      state.yy.scaled.Add(yy);
      state.xy.scaled.Add(dx * dy * factor);
      return true;
    }
    return false;
  }

  [[gnu::noinline]] static void AddProducts(State& state, Distance dx,
                                            Distance dy, double factor) {
    state.xx.Add(dx.size, dx.size, factor, 2 * dx.power);
    state.yy.Add(dy.size, dy.size, factor, 2 * dy.power);
    if (dy.size == 0) return;
    state.xy.Add(dx.size, dy.size, factor, dx.power + dy.power);
  }
};

class Correlations : public CellStates<Correlation> {
 public:
  Correlations() : CellStates(Correlation()) {}

  Work work() const override { return Work::kCostly; }

  void Add(const Entries& entries, size_t) override {
    double scratch[2][kChunkRows];
    const double* const x =
        ToWorkingForm(entries.values, entries.elements, scratch[0]);
    const double* const y =
        ToWorkingForm(*entries.partner, entries.rows, scratch[1]);
    const bool* const missing = entries.partner->missing;
    const double* const weights = entries.weights;
    ForEachIndexed(states_, entries.cells, [&](State& state, size_t i) {
      if (std::isunordered(x[i], y[i])) return;
      if (missing && missing[entries.rows[i]]) return;
      const double weight = weights ? weights[i] : 1;
      if (weight != 0) Correlation::Add(state, x[i], y[i], weight);
    });
  }
};

Status MakeCorrelation(const StatisticOptions&,
                       std::unique_ptr<Accumulator>* made) {
  *made = std::make_unique<Correlations>();
  return {};
}

}  // namespace

// Of the values and their partners, over the rows that have both. A double from
// -1 to 1, or NaN if either has no spread.
const StatisticKind kCorrelation = {
    "correlation", StatisticKind::kNumbers,
    StatisticKind::kWeights | StatisticKind::kPartner, /*parameters=*/{},
    MakeCorrelation};

}  // namespace tfco::statistics
