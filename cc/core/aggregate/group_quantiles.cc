// What a QuantileSketch of each cell's values gives.

#include <algorithm>
#include <cmath>
#include <vector>

#include "cc/core/aggregate/cell_sketches.h"
#include "cc/core/aggregate/select.h"

namespace tfco::statistics {
namespace {

template <typename Value>
class GroupQuantiles : public CellSketches<Value> {
 public:
  GroupQuantiles(const CellSketchOptions& options, Span<const double> fractions)
      : CellSketches<Value>(
            options, {options.type, fractions.size(), IsInteger(options.type)}),
        fractions_(fractions.begin(), fractions.end()) {}

  Status Results(Span<const Cell> cells, void* out) const override {
    const ColumnType type = this->options_.type;
    QuantileSketch<Value> sketch(this->options_.epsilon);
    Buffer<Value> values, quantiles(fractions_.size());
    RankFinder<Value> finder;
    size_t index = 0;
    for (const Cell cell : cells) {
      bool is_empty;
      if (this->TryValues(cell, &values)) {
        is_empty = values.empty();
        if (!is_empty) ExactQuantiles(values, finder, quantiles);
      } else {
        TFCO_RETURN_IF_ERROR(this->Sketch(cell, &sketch));
        is_empty = sketch.total_weight() == 0;
        sketch.Quantiles(fractions_, quantiles);
      }
      for (const Value& quantile : quantiles) {
        is_empty ? StoreNothing(type, out, index++)
                 : FromWorkingForm(quantile, type, out, index++);
      }
    }
    return {};
  }

 private:
  // As a sketch would answer, without making one.
  void ExactQuantiles(Span<Value> values, RankFinder<Value>& finder,
                      Span<Value> out) const {
    finder.Reset(values, fractions_.size());
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = finder.At(
          std::max(std::ceil(fractions_[i] * values.size()), 1.0) - 1);
    }
  }

  const std::vector<double> fractions_;
};

template <typename Value>
class GroupSummaries : public CellSketches<Value> {
 public:
  explicit GroupSummaries(const CellSketchOptions& options)
      : CellSketches<Value>(options, {ColumnType::kInt64, std::nullopt}) {}

  size_t ResultSize(Cell cell) const override {
    Summary<Value, double> rows;
    return SummaryOf(cell, &rows).ok() ? kWordsPerRow * rows.size() : 0;
  }

  Status Results(Span<const Cell> cells, void* out) const override {
    using Wide = std::conditional_t<std::is_integral_v<Value>, int64_t, double>;
    auto* word = static_cast<int64_t*>(out);
    Summary<Value, double> rows;
    for (const Cell cell : cells) {
      TFCO_RETURN_IF_ERROR(SummaryOf(cell, &rows));
      for (const auto& row : rows) {
        *word++ = BitCast<int64_t, Wide>(row.value);
        for (const double rank : {row.weight, row.min_rank, row.max_rank}) {
          *word++ = BitCast<int64_t>(rank);
        }
      }
    }
    return {};
  }

 private:
  static constexpr size_t kWordsPerRow = 4;

  Status SummaryOf(Cell cell, Summary<Value, double>* rows) const {
    QuantileSketch<Value> sketch(this->options_.epsilon);
    TFCO_RETURN_IF_ERROR(this->Sketch(cell, &sketch));
    *rows = sketch.FinalSummary();
    return {};
  }
};

Status MakeSummary(const StatisticOptions& options,
                   std::unique_ptr<Accumulator>* made) {
  return MakeOnSketches<GroupSummaries>(options, made);
}

}  // namespace

// The parameters are epsilon and the fractions. One result for each fraction,
// of the values' type.
const StatisticKind kQuantiles = {"quantiles", StatisticKind::kNumbers,
                                  StatisticKind::kWeights,
                                  /*parameters=*/{1, StatisticKind::kAnyNumber},
                                  MakeAtFractions<GroupQuantiles>};

// The parameter is epsilon. The rows of the sketch's final summary, each as
// four int64: the value (a word, or the bits of a double), then the bits of its
// weight and ranks.
const StatisticKind kSummary = {"summary", StatisticKind::kNumbers,
                                StatisticKind::kWeights, /*parameters=*/{1},
                                MakeSummary};

}  // namespace tfco::statistics
