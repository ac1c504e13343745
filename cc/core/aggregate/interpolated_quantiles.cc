// Quantiles that lie between the values, as interpolation.h defines them.

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "cc/core/aggregate/cell_sketches.h"
#include "cc/core/aggregate/select.h"
#include "cc/core/quantiles/interpolation.h"

namespace tfco::statistics {
namespace {

template <typename Value>
class GroupInterpolations : public CellSketches<Value> {
 public:
  GroupInterpolations(const CellSketchOptions& options,
                      Span<const double> fractions)
      : CellSketches<Value>(options, {ColumnType::kDouble, fractions.size()}),
        fractions_(fractions.begin(), fractions.end()),
        ascending_(fractions.size()) {
    std::iota(ascending_.begin(), ascending_.end(), 0);
    std::sort(ascending_.begin(), ascending_.end(),
              [&](size_t a, size_t b) { return fractions[a] < fractions[b]; });
  }

  Status Results(Span<const Cell> cells, void* out) const override {
    QuantileSketch<Value> sketch(this->options_.epsilon);
    Buffer<Value> values;
    RankFinder<Value> finder;
    auto* quantiles = static_cast<double*>(out);
    for (const Cell cell : cells) {
      std::fill_n(quantiles, fractions_.size(),
                  std::numeric_limits<double>::quiet_NaN());
      if (this->TryValues(cell, &values)) {
        if (!values.empty()) FromValues(values, finder, quantiles);
      } else {
        TFCO_RETURN_IF_ERROR(this->Sketch(cell, &sketch));
        if (sketch.total_weight() > 0) {
          FromSummary(sketch.FinalSummary(), quantiles);
        }
      }
      quantiles += fractions_.size();
    }
    return {};
  }

 private:
  double AsDouble(Value value) const {
    if constexpr (std::is_integral_v<Value>) {
      if (this->options_.type == ColumnType::kUint64) {
        uint64_t number;
        FromWorkingForm(value, ColumnType::kUint64, &number);
        return number;
      }
    }
    return value;
  }

  // As their summary would answer, without making one.
  void FromValues(Span<Value> values, RankFinder<Value>& finder,
                  double* out) const {
    finder.Reset(values, fractions_.size());
    for (const double fraction : fractions_) {
      const double position = fraction * (values.size() - 1);
      const size_t rank = position;
      if (rank == position) {
        *out++ = AsDouble(finder.At(rank));
      } else {
        const auto [low, high] = finder.PairAt(rank);
        *out++ = Between(AsDouble(low), AsDouble(high), position - rank);
      }
    }
  }

  void FromSummary(const Summary<Value, double>& summary, double* out) const {
    Summary<double, double> rows;
    rows.reserve(summary.size());
    for (const auto& [value, weight, min_rank, max_rank] : summary) {
      rows.push_back({AsDouble(value), weight, min_rank, max_rank});
    }
    QuantileLine<double> line(rows);
    for (const size_t i : ascending_) out[i] = line.AtFraction(fractions_[i]);
  }

  const std::vector<double> fractions_;
  std::vector<size_t> ascending_;  // Their places, in order of size.
};

}  // namespace

// The parameters are epsilon and the fractions. A double for each fraction.
const StatisticKind kInterpolatedQuantiles = {
    "interpolated_quantiles", StatisticKind::kNumbers, StatisticKind::kWeights,
    /*parameters=*/{1, StatisticKind::kAnyNumber},
    MakeAtFractions<GroupInterpolations>};

}  // namespace tfco::statistics
