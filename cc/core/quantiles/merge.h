// Merges two summaries. Each row gains what the other side knows about the
// weight below it and up to it, and rows of equal value become one.
//
// x and y are the next rows of the two sides. The smaller is written, while the
// other waits. The written row learns the weight below it from the row behind
// the waiting one, and the weight up to it from the waiting one itself.

#ifndef TFCO_CC_CORE_QUANTILES_MERGE_H_
#define TFCO_CC_CORE_QUANTILES_MERGE_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "cc/core/quantiles/summary.h"

namespace tfco {
namespace internal {

// Writes `row` with the other side's share of its ranks.
template <typename Row, typename Rank>
void EmitRow(const Row& row, Rank below, Rank up_to, Row** out) {
  Row& emitted = *(*out)++ = row;
  emitted.min_rank = row.min_rank + below;
  emitted.max_rank = row.max_rank + up_to;
}

// Without a branch, for a condition that cannot be predicted.
template <typename Row>
void SwapIf(bool condition, const Row** a, const Row** b) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(*a);
  const uintptr_t second = reinterpret_cast<uintptr_t>(*b);
  const uintptr_t change = (first ^ second) & -uintptr_t{condition};
  *a = reinterpret_cast<const Row*>(first ^ change);
  *b = reinterpret_cast<const Row*>(second ^ change);
}

// The rows of both sides within one range of values, and where they go.
template <typename Row>
struct MergeStretch {
  // How often Step can be called before either side may run out.
  ptrdiff_t SafeSteps() const { return std::min(x_stop - x, y_stop - y); }

  // The side that waits must have a row behind it. To save instructions, x and
  // y trade places whenever y is next. Untangle puts them back.
  void Step() {
    if (__builtin_expect(!std::islessgreater(x->value, y->value), 0)) {
      Untangle();
      EmitRow(Row{x->value, x->weight + y->weight, x->min_rank, x->max_rank},
              y->min_rank, y->max_rank, &out);
      ++x, ++y;
      return;
    }
    SwapIf(y->value < x->value, &x, &y);
    EmitRow(*x++, y[-1].MinWeightThrough(), y->MaxWeightBelow(), &out);
  }

  void Untangle() {
    const std::less<> is_before;
    SwapIf(is_before(x, y) != is_before(x_stop, y_stop), &x, &y);
  }

  void Finish(const Row* x_end, const Row* y_end) {
    while (ptrdiff_t steps = SafeSteps()) {
      while (steps-- > 0) Step();
      Untangle();
    }
    EmitAllBefore(y, y_end, x, x_stop);
    EmitAllBefore(x, x_end, y, y_stop);
  }

  // For rows that all come before `waiting`, on the side that ends at `end`.
  void EmitAllBefore(const Row* waiting, const Row* end, const Row* row,
                     const Row* stop) {
    for (; row < stop; ++row) {
      EmitRow(*row, waiting[-1].MinWeightThrough(),
              waiting < end ? waiting->MaxWeightBelow() : waiting[-1].max_rank,
              &out);
    }
  }

  const Row *x, *x_stop, *y, *y_stop;
  Row* out;
};

// Merges the rest of two sides that both have a row behind them, and returns
// the end of the output. Each step waits for the comparison of the one before,
// so the rows are cut into stretches that advance in turn.
template <typename Row>
Row* MergeInStretches(MergeStretch<Row> rest) {
  constexpr int kStretches = 4;
  const auto is_below = [](const Row& a, const Row& b) {
    return a.value < b.value;
  };
  MergeStretch<Row> stretches[kStretches];
  Row* starts[kStretches];
  for (int i = 0; i < kStretches; ++i) {
    MergeStretch<Row>& stretch = stretches[i] = rest;
    starts[i] = rest.out;
    if (i + 1 == kStretches || rest.SafeSteps() == 0) {
      rest.x = rest.x_stop, rest.y = rest.y_stop;
    } else {
      const Row& cut = rest.x[(rest.x_stop - rest.x) / (kStretches - i)];
      rest.x = std::lower_bound(rest.x, rest.x_stop, cut, is_below);
      rest.y = std::lower_bound(rest.y, rest.y_stop, cut, is_below);
    }
    stretch.x_stop = rest.x, stretch.y_stop = rest.y;
    rest.out += (rest.x - stretch.x) + (rest.y - stretch.y);
  }

  auto [a, b, c, d] = stretches;
  while (ptrdiff_t steps = std::min(
             {a.SafeSteps(), b.SafeSteps(), c.SafeSteps(), d.SafeSteps()})) {
    while (steps-- > 0) a.Step(), b.Step(), c.Step(), d.Step();
    a.Untangle(), b.Untangle(), c.Untangle(), d.Untangle();
  }

  // Each tie leaves a stretch one row shorter than its room.
  Row* end = starts[0];
  Row* const* start = starts;
  for (MergeStretch<Row> stretch : {a, b, c, d}) {
    stretch.Finish(rest.x_stop, rest.y_stop);
    end = end == *start ? stretch.out : std::copy(*start, stretch.out, end);
    ++start;
  }
  return end;
}

}  // namespace internal

// The summary of both inputs. Of two equal values, that of `first` stays.
template <typename Value, typename Rank>
void Merge(const Summary<Value, Rank>& first,
           const Summary<Value, Rank>& second, Summary<Value, Rank>* merged) {
  using Row = SummaryRow<Value, Rank>;
  if (first.empty() || second.empty()) {
    *merged = first.empty() ? second : first;
    return;
  }
  merged->resize(first.size() + second.size());
  internal::MergeStretch<Row> all = {
      first.data(), first.data() + first.size(), second.data(),
      second.data() + second.size(), merged->data()};

  // Rows below all of the other side come first. One more step then leaves both
  // sides with a row behind them, unless one is used up.
  const bool x_starts = all.x->value < all.y->value;
  const Row* const waiting = x_starts ? all.y : all.x;
  const Row* const stop = x_starts ? all.x_stop : all.y_stop;
  const Row*& row = x_starts ? all.x : all.y;
  for (; row < stop && row->value < waiting->value; ++row) {
    internal::EmitRow(*row, Rank{0}, waiting->MaxWeightBelow(), &all.out);
  }
  if (all.SafeSteps() > 0) all.Step(), all.Untangle();
  merged->resize(internal::MergeInStretches(all) - merged->data());
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_MERGE_H_
