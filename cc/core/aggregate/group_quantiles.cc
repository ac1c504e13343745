#include "cc/core/aggregate/group_quantiles.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "cc/core/plain_zero.h"
#include "cc/core/sort/sort.h"

namespace tfco {
namespace {

// Past this many ranks, one sort is faster than a selection for each.
constexpr size_t kMaxSelections = 3;

// The value that sorting would put at `rank`. `scratch` has room for twice the
// values. Each round keeps one side of a pivot, with no branch on a value.
template <typename Value>
Value Select(Span<const Value> values, size_t rank, Value* scratch) {
  Value* const below = scratch;
  Value* const above = scratch + values.size();
  for (int rounds_left = 64; rounds_left > 0; --rounds_left) {
    const Value a = values.front(), b = values[values.size() / 2];
    const Value pivot =
        std::clamp(values.back(), std::min(a, b), std::max(a, b));
    size_t below_count = 0, above_count = 0;
    for (const Value value : values) {
      below[below_count] = above[above_count] = value;
      below_count += value < pivot;
      above_count += pivot < value;
    }
    const size_t not_above = values.size() - above_count;
    if (rank < below_count) {
      values = {below, below_count};
    } else if (rank < not_above) {
      return pivot;
    } else {
      values = {above, above_count};
      rank -= not_above;
    }
  }
  // So that no order of values takes quadratic time.
  Value* const rest = values.data() == below ? below : above;
  std::nth_element(rest, rest + rank, rest + values.size());
  return rest[rank];
}

// The same, after one pass that keeps only the values between two bounds. They
// come from a sample, and nearly always have the answer between them (Floyd and
// Rivest). `scratch` has room for three times the values.
template <typename Value>
Value SelectBySample(Span<const Value> values, size_t rank, Value* scratch) {
  constexpr size_t kSample = 128, kMargin = 13;  // Over two standard errors.
  if (values.size() < 8 * kSample) return Select(values, rank, scratch);
  const size_t step = values.size() / kSample;
  for (size_t i = 0; i < kSample; ++i) scratch[i] = values[i * step];
  Sort<Value, double>({scratch, kSample}, nullptr);
  const size_t place = rank * kSample / values.size();
  const Value low = scratch[place - std::min(place, kMargin)];
  const Value high = scratch[std::min(place + kMargin, kSample - 1)];
  size_t below = 0, kept = 0;
  for (const Value value : values) {
    scratch[kept] = value;
    below += value < low;
    kept += (value >= low) & (value <= high);
  }
  if (rank < below || rank >= below + kept) {
    return Select(values, rank, scratch);
  }
  return Select<Value>({scratch, kept}, rank - below, scratch + kept);
}

template <typename Value>
class GroupQuantiles : public CellSketches<Value> {
 public:
  GroupQuantiles(const CellSketchOptions& options, Span<const double> fractions)
      : CellSketches<Value>(options, {options.type, fractions.size()}),
        fractions_(fractions.begin(), fractions.end()) {}

  Status Results(Span<const Cell> cells, void* out) const override {
    const ColumnType type = this->options_.type;
    QuantileSketch<Value> sketch(this->options_.epsilon);
    Buffer<Value> values, scratch, quantiles(fractions_.size());
    size_t index = 0;
    for (const Cell cell : cells) {
      bool is_empty;
      if (this->TryValues(cell, &values)) {
        is_empty = values.empty();
        if (!is_empty) ExactQuantiles(values, scratch, quantiles);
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
  void ExactQuantiles(Span<Value> values, Buffer<Value>& scratch,
                      Span<Value> out) const {
    const bool sorted = fractions_.size() > kMaxSelections;
    if (sorted) Sort<Value, double>(values, nullptr);
    if (scratch.size() < 3 * values.size()) scratch.resize(3 * values.size());
    for (size_t i = 0; i < out.size(); ++i) {
      const size_t rank =
          std::max(std::ceil(fractions_[i] * values.size()), 1.0) - 1;
      out[i] = sorted ? values[rank]
                      : SelectBySample<Value>(values, rank, scratch.data());
      out[i] = WithPlainZero(out[i]);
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

}  // namespace

std::unique_ptr<Accumulator> MakeQuantiles(const CellSketchOptions& options,
                                           Span<const double> fractions) {
  return MakeOnSketches<GroupQuantiles>(options, fractions);
}

std::unique_ptr<Accumulator> MakeSummaries(const CellSketchOptions& options) {
  return MakeOnSketches<GroupSummaries>(options);
}

}  // namespace tfco
