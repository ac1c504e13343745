// Shrinks a summary to a number of rows, for as little error as that takes.

#ifndef TFCO_CC_CORE_QUANTILES_COMPACTION_H_
#define TFCO_CC_CORE_QUANTILES_COMPACTION_H_

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "cc/core/quantiles/summary.h"

namespace tfco {

// A power of two near 2^-26 epsilon of `total`. Ranks that are multiples of it
// lose next to nothing, and their differences take about four bytes.
inline double RankUnit(double total, double epsilon) {
  using Limits = std::numeric_limits<double>;
  const int below_total = std::min(25 - std::ilogb(epsilon), Limits::digits);
  return std::ldexp(
      1, std::max(std::ilogb(total) - below_total, Limits::min_exponent - 1));
}

template <typename Value>
double WidestGap(const Summary<Value, double>& rows) {
  double widest = 0;
  for (size_t i = 1; i < rows.size(); ++i) {
    widest = std::max(widest, Gap(rows[i - 1], rows[i]));
  }
  return widest;
}

namespace internal {

// Drops each row whose loss opens no gap above `max_gap`, from left to right.
template <typename Value>
void KeepFewest(const Summary<Value, double>& rows, double max_gap,
                Summary<Value, double>* kept) {
  kept->assign(1, rows.front());
  for (size_t i = 1; i < rows.size(); ++i) {
    if (i + 1 == rows.size() || Gap(kept->back(), rows[i + 1]) > max_gap) {
      kept->push_back(rows[i]);
    }
  }
}

// Bisects for the narrowest gaps, up to `max_gap`, that leave `target_rows`.
template <typename Value>
void ThinToFit(size_t target_rows, double max_gap,
               Summary<Value, double>* rows) {
  constexpr int kBisections = 12;
  Summary<Value, double> kept;
  double too_narrow = 0, enough = max_gap;
  for (int i = 0; i < kBisections; ++i) {
    const double middle = too_narrow / 2 + enough / 2;
    KeepFewest(*rows, middle, &kept);
    (kept.size() > target_rows ? too_narrow : enough) = middle;
  }
  KeepFewest(*rows, enough, &kept);
  *rows = std::move(kept);
}

// If the rows hold all the weight, makes their ranks the running sum of it.
// That changes only how they were rounded.
template <typename Value>
bool TrySummingRanks(double total, Summary<Value, double>* rows) {
  constexpr double kRoundingShare = 0x1p-40;
  double known = 0;
  for (const auto& row : *rows) known += row.weight;
  if (std::abs(total - known) > total * kRoundingShare) return false;
  double rank = 0;
  for (auto& row : *rows) {
    row.min_rank = rank;
    row.max_rank = rank += row.weight;
  }
  return true;
}

// Every bound stays true, and a gap widens by less than four units.
template <typename Value>
void RoundOutward(double unit, double total, Summary<Value, double>* rows) {
  for (auto& row : *rows) {
    row.weight = std::floor(row.weight / unit) * unit;
    row.min_rank = std::floor(row.min_rank / unit) * unit;
    row.max_rank = std::min(std::ceil(row.max_rank / unit) * unit, total);
  }
}

}  // namespace internal

// Leaves at most `target_rows`, unless that would open a gap above `max_gap`,
// and gives them ranks that pack well. An exact summary of no more rows stays
// exact. `rows` is not empty and keeps its total weight.
template <typename Value>
void CompactSummary(size_t target_rows, double max_gap, double unit,
                    Summary<Value, double>* rows) {
  const double total = rows->back().max_rank;
  if (rows->size() > target_rows) {
    internal::ThinToFit(target_rows, max_gap - 4 * unit, rows);
  }
  Summary<Value, double> packable = *rows;
  if (!internal::TrySummingRanks(total, &packable)) {
    internal::RoundOutward(unit, total, &packable);
  }
  packable.back().max_rank = total;
  if (WidestGap(packable) <= max_gap) *rows = std::move(packable);
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_COMPACTION_H_
