#include "cc/core/quantiles/stock_stream.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

#include "cc/core/bytes.h"
#include "cc/core/simd/vectorized.h"

namespace tfco {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

// Even 2^64 summaries with ranks below this cannot overflow.
constexpr float kSafeRank = 0x1p60;

bool HasValidRanks(const StockRow& row) {
  const auto valid = [](float rank) { return rank >= 0 && rank <= kLargest; };
  return valid(row.weight) && valid(row.min_rank) && valid(row.max_rank);
}

// Whether the rows are sorted and their ranks in [0, kSafeRank]: the usual
// case, in one pass that vectorizes.
bool IsOrdinary(Span<const StockRow> rows) {
  int odd = 0;
  for (const StockRow& row : rows) {
    for (const float rank : {row.weight, row.min_rank, row.max_rank}) {
      odd |= BitCast<uint32_t>(rank) > BitCast<uint32_t>(kSafeRank);
    }
  }
  for (size_t i = 1; i < rows.size(); ++i) {
    odd |= !(rows[i - 1].value <= rows[i].value);
  }
  return !odd && (rows.empty() || !std::isnan(rows[0].value));
}

Status CheckNoOverflow(const StockSummary& summary) {
  int overflows = 0;
  for (const StockRow& row : summary) {
    for (const float rank : {row.weight, row.min_rank, row.max_rank}) {
      overflows |= !std::isfinite(rank);
    }
  }
  if (!overflows) return {};
  return Status::Invalid("the total weight overflows float32, whose limit is ",
                         kLargest);
}

// Copies all numbers, and returns whether each of them counts.
template <typename Counts>
bool CopyAndCheck(Span<const float> numbers, float* copy, Counts counts) {
  return Vectorized([=] {
    int skipped = 0;
    for (size_t i = 0; i < numbers.size(); ++i) {
      skipped |= counts(copy[i] = numbers[i]) ? 0 : -1;
    }
    return !skipped;
  });
}

// Copies the elements that count until `chunk` is full or the input ends.
// Advances `*next` past those it read, and returns the number copied.
size_t FillChunk(Span<const float> values, const float* weights, size_t* next,
                 Span<float> chunk, float* chunk_weights) {
  size_t size = 0;
  while (size < chunk.size() && *next < values.size()) {
    const size_t start = *next;
    const size_t count = std::min(chunk.size() - size, values.size() - start);
    *next += count;
    if (CopyAndCheck(values.subspan(start, count), &chunk[size],
                     [](float value) { return value == value; }) &&
        (!weights ||
         CopyAndCheck({weights + start, count}, chunk_weights + size,
                      [](float weight) { return weight > 0; }))) {
      size += count;
      continue;
    }
    for (size_t i = start; i < start + count; ++i) {
      chunk[size] = values[i];
      if (weights) chunk_weights[size] = weights[i];
      size += (values[i] == values[i]) & (!weights || weights[i] > 0);
    }
  }
  return size;
}

// Removes inner rows until `count` are left, each time the one whose neighbours
// have the smallest gap, the leftmost on a tie.
void RemoveClosestRows(size_t count, StockSummary* summary) {
  StockSummary& rows = *summary;
  if (rows.size() <= count) return;
  const size_t last = rows.size() - 1;
  std::vector<size_t> previous(rows.size()), next(rows.size());
  std::iota(previous.begin() + 1, previous.end(), 0);
  std::iota(next.begin(), next.end(), 1);
  const auto entry = [&](size_t i) {
    return std::pair(Gap(rows[previous[i]], rows[next[i]]), i);
  };
  std::set<std::pair<float, size_t>> by_gap;
  for (size_t i = 1; i < last; ++i) by_gap.insert(entry(i));

  while (by_gap.size() + 2 > count) {
    const size_t removed = by_gap.extract(by_gap.begin()).value().second;
    const size_t left = previous[removed], right = next[removed];
    if (left != 0) by_gap.erase(entry(left));
    if (right != last) by_gap.erase(entry(right));
    next[left] = right;
    previous[right] = left;
    if (left != 0) by_gap.insert(entry(left));
    if (right != last) by_gap.insert(entry(right));
  }
  for (size_t kept = 0, i = 0; kept < count; i = next[i]) {
    rows[kept++] = rows[i];
  }
  rows.resize(count);
}

}  // namespace

Thinning StockThinning(double epsilon, int64_t max_elements) {
  if (epsilon <= std::numeric_limits<double>::epsilon()) {
    return {std::max<int64_t>(max_elements, 2), epsilon};
  }
  int64_t block_size = 2;
  for (int level = 1; block_size <= (max_elements - 1) >> level; ++level) {
    block_size = static_cast<int64_t>(std::ceil(level / epsilon)) + 1;
  }
  return {block_size, epsilon};
}

Status CheckStockWeights(Span<const float> weights) {
  int invalid = 0;
  for (const float weight : weights) invalid |= !(weight <= kLargest);
  if (!invalid) return {};
  size_t i = 0;
  while (weights[i] <= kLargest) ++i;
  return Status::Invalid("example_weights[", i, "] is ", weights[i],
                         ", but weights must be finite");
}

Status MakeStockSummary(Span<const float> values, Span<const float> weights,
                        double epsilon, StockSummary* summary) {
  summary->clear();
  if (values.empty()) return {};
  const bool weight_is_common = weights.size() == 1;
  if (weight_is_common && weights[0] <= 0) return {};

  const Thinning thinning = StockThinning(epsilon, values.size() + 1);
  Buffer<float> chunk(
      std::min<size_t>(2 * thinning.target_rows, values.size()));
  Buffer<float> weight_buffer(weight_is_common ? 0 : chunk.size());
  float* const chunk_weights =
      weight_is_common ? nullptr : weight_buffer.data();
  Levels<float, float> levels;
  StockSummary scratch;
  for (size_t next = 0; next < values.size();) {
    const size_t size =
        FillChunk(values, weight_is_common ? nullptr : weights.data(), &next,
                  chunk, chunk_weights);
    thinning.Summarize(Span(chunk.data(), size), chunk_weights, weights[0],
                       summary);
    // Spares a small batch two copies.
    if (levels.empty() && next == values.size()) {
      return CheckNoOverflow(*summary);
    }
    Carry(thinning, 0, summary, &scratch, &levels);
  }
  *summary = MergeLevels(levels);
  return CheckNoOverflow(*summary);
}

Status StockStream::CheckInsertable(const Thinning& thinning,
                                    Span<const StockRow> rows) const {
  if (!has_huge_ranks_ && IsOrdinary(rows)) return {};
  for (size_t i = 0; i < rows.size(); ++i) {
    const StockRow& row = rows[i];
    if (std::isnan(row.value)) {
      return Status::Invalid("row ", i, " has the value NaN");
    }
    if (i > 0 && row.value < rows[i - 1].value) {
      return Status::Invalid("rows must be sorted by value, but row ", i,
                             " has ", row.value, " after ", rows[i - 1].value);
    }
    if (!HasValidRanks(row)) {
      return Status::Invalid(
          "weights and ranks must be finite and not negative, but row ", i,
          " has ", row.weight, ", ", row.min_rank, ", ", row.max_rank);
    }
  }
  // With huge ranks, only the arithmetic itself can tell.
  StockStream trial = *this;
  trial.Insert(thinning, rows);
  return CheckNoOverflow(trial.FinalSummary());
}

void StockStream::Insert(const Thinning& thinning, Span<const StockRow> rows) {
  StockSummary summary(rows.begin(), rows.end()), scratch;
  thinning.Apply(0, &summary);
  Carry(thinning, 0, &summary, &scratch, &levels_);
  has_huge_ranks_ |= !IsOrdinary(rows);
}

std::vector<float> StockBoundaries(StockSummary summary, int64_t count) {
  if (summary.empty()) return {};
  float error = 0;
  for (size_t i = 1; i < summary.size(); ++i) {
    const StockRow& row = summary[i];
    error = std::max({error, row.max_rank - row.min_rank - row.weight,
                      Gap(summary[i - 1], row)});
  }
  const float tolerance = double{error} / summary.back().max_rank + 1.0 / count;
  Thin(count, tolerance, &summary);
  RemoveClosestRows(count, &summary);

  std::vector<float> boundaries;
  for (const StockRow& row : summary) {
    if (boundaries.empty() || boundaries.back() != row.value) {
      boundaries.push_back(row.value);
    }
  }
  return boundaries;
}

std::vector<float> StockQuantiles(const StockSummary& summary, int64_t count) {
  if (count == 2) return {summary.front().value, summary.back().value};
  std::vector<float> quantiles(count);
  const StockRow *row = summary.data(), *const last = &summary.back();
  for (int64_t i = 0; i < count; ++i) {
    const float twice_rank = 2 * (i * last->max_rank / (count - 1));
    while (row < last && twice_rank >= row[1].min_rank + row[1].max_rank) ++row;
    const bool stay = row == last || twice_rank < row->MinWeightThrough() +
                                                      row[1].MaxWeightBelow();
    quantiles[i] = row[stay ? 0 : 1].value;
  }
  return quantiles;
}

}  // namespace tfco
