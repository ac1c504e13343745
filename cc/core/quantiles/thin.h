// Drops rows of a summary, at a known cost in error.

#ifndef TFCO_CC_CORE_QUANTILES_THIN_H_
#define TFCO_CC_CORE_QUANTILES_THIN_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "cc/core/buffer.h"
#include "cc/core/quantiles/summary.h"
#include "cc/core/sort/sort.h"
#include "cc/core/span.h"
#include "cc/core/specialize.h"

namespace tfco {
namespace internal {

// The rows that Summarize gives for values that weigh 1, made when asked for.
template <typename Value, typename Rank>
class CountedRows {
 public:
  // Up to here, every rank is exact.
  static constexpr size_t kMaxValues = size_t{1}
                                       << std::numeric_limits<float>::digits;

  explicit CountedRows(Span<const Value> sorted)
      : sorted_(sorted), starts_(FindRuns(sorted)) {}

  size_t size() const { return starts_.size() - 1; }
  SummaryRow<Value, Rank> operator[](size_t i) const {
    const Rank below = int32_t(starts_[i]), through = int32_t(starts_[i + 1]);
    return {sorted_[starts_[i]], through - below, below, through};
  }
  Rank ValuesBetween(size_t i, size_t j) const {
    return int32_t(starts_[j] - starts_[i + 1]);
  }

 private:
  Span<const Value> sorted_;
  Buffer<uint32_t> starts_;
};

// Compares with every Rank as `limit` does, without their conversion.
template <typename Rank>
Rank RoundedDown(double limit) {
  const Rank nearest = limit;
  return nearest > limit ? std::nextafter(nearest, Rank{0}) : nearest;
}

// The widest gap from row i to one of the next `count`.
template <typename Value, typename Rank, typename Count>
Rank WidestGap(Span<SummaryRow<Value, Rank>> rows, int64_t i, Count count) {
  Rank highest = rows[i + 1].MaxWeightBelow();
  for (size_t j = 2; j <= count; ++j) {
    highest = std::max(highest, rows[i + j].MaxWeightBelow());
  }
  return highest - rows[i].MinWeightThrough();
}
template <typename Value, typename Rank>
Rank WidestGap(const CountedRows<Value, Rank>& rows, int64_t i, size_t count) {
  return rows.ValuesBetween(i, i + count);
}

// Copies the rows that Thin keeps to `kept`, which may be where they are, and
// returns their number. There must be more than `target_rows`.
//
// The rows are picked as Bresenham picks the steps of a line. Each move to the
// next row adds target_rows to a balance. When that reaches the number of rows,
// the row is kept and the number is paid back. Thinning 10 rows to 4:
//
//   row       0   1   2   3    4   5    6   7   8    9
//   balance   0   4   8   12   6   10   4   8   12   6
//   kept      *           *        *            *    *    (the last always is)
//
// A row that is kept early, because the next would open too wide a gap, leaves
// a debt, which longer strides then repay. So once a row is paid for, the
// balance is below target_rows. Without a debt, the next stride then has one of
// two lengths, here 2 or 3, and is taken at once if the longer one would fit.
template <typename Rows, typename Row>
size_t KeepEvenly(const Rows& rows, int64_t target_rows, double tolerance,
                  Row* kept) {
  const int64_t size = rows.size(), last = size - 1;
  const auto max_gap = RoundedDown<decltype(kept->weight)>(
      rows[last].max_rank * std::max(1.0 / target_rows, tolerance));
  const int64_t remainder = size % target_rows;
  const auto keep = [=, &rows](auto long_stride) {
    const int64_t short_stride = long_stride - 1;
    // Where gaps are tight, attempts at whole strides cost more than they save.
    int64_t attempts = 2 + target_rows / 32;
    Row* next = kept;
    *next++ = rows[0];
    for (int64_t i = 0, balance = 0; i != last;) {
      if (balance >= 0 && attempts-- > 0) {
        while (i + short_stride + 1 < last &&
               WidestGap(rows, i, long_stride) <= max_gap) {
          i += short_stride;
          balance -= remainder;
          // The outcomes form a pattern, so a branch beats arithmetic.
          if (__builtin_expect(balance < 0, 0)) ++i, balance += target_rows;
          *next++ = rows[i];
        }
      }
      const Row left = rows[i++];
      const auto fits = [&](int64_t j) {
        return Gap(left, rows[j]) <= max_gap;
      };
      if (fits(i)) {
        while ((balance += target_rows) < size && i != last && fits(i + 1)) ++i;
      }
      *next++ = rows[i];
      balance -= size;
    }
    return next - kept;
  };
  return WithConstantSize<2, 3>(size / target_rows + 1, keep);
}

}  // namespace internal

// Drops rows evenly, aiming at `target_rows` (at least 2), but opens no gap
// above max(1 / target_rows, tolerance) of the total weight.
template <typename Value, typename Rank>
void Thin(int64_t target_rows, double tolerance,
          Summary<Value, Rank>* summary) {
  if (static_cast<int64_t>(summary->size()) <= target_rows) return;
  summary->resize(internal::KeepEvenly(Span(summary->data(), summary->size()),
                                       target_rows, tolerance,
                                       summary->data()));
}

// Summarize and then Thin. Where all weights are 1, it never makes the rows
// that would be dropped.
template <typename Value, typename Rank>
void SummarizeThinly(Span<Value> values, Rank* weights, Rank common_weight,
                     int64_t target_rows, double tolerance,
                     Summary<Value, Rank>* summary) {
  using CountedRows = internal::CountedRows<Value, Rank>;
  if (weights || common_weight != 1 ||
      static_cast<int64_t>(values.size()) <= target_rows ||
      values.size() > CountedRows::kMaxValues) {
    Summarize(values, weights, common_weight, summary);
    return Thin(target_rows, tolerance, summary);
  }
  Sort<Value, Rank>(values, nullptr);
  const CountedRows rows(values);
  summary->resize(rows.size());
  if (static_cast<int64_t>(rows.size()) <= target_rows) {
    for (size_t i = 0; i < rows.size(); ++i) (*summary)[i] = rows[i];
  } else {
    summary->resize(
        internal::KeepEvenly(rows, target_rows, tolerance, summary->data()));
  }
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_THIN_H_
