// Order statistics of a few thousand values, none of them NaN.

#ifndef TFCO_CC_CORE_AGGREGATE_SELECT_H_
#define TFCO_CC_CORE_AGGREGATE_SELECT_H_

#include <algorithm>
#include <utility>

#include "cc/core/buffer.h"
#include "cc/core/plain_zero.h"
#include "cc/core/sort/sort.h"

namespace tfco {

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

// Says which values sorting would put at given ranks, with zeros made plain.
template <typename Value>
class RankFinder {
 public:
  // Turns to `values`, which it may reorder, for about `ranks` questions.
  void Reset(Span<Value> values, size_t ranks) {
    values_ = values;
    sorted_ = ranks > kMaxSelections;
    if (sorted_) Sort<Value, double>(values, nullptr);
    if (scratch_.size() < 3 * values.size()) scratch_.resize(3 * values.size());
  }

  Value At(size_t rank) {
    return WithPlainZero(sorted_
                             ? values_[rank]
                             : SelectBySample(values_, rank, scratch_.data()));
  }

  // The values at `rank` and at the next, which must exist.
  std::pair<Value, Value> PairAt(size_t rank) {
    const Value high = At(rank + 1);
    if (sorted_) return {At(rank), high};
    // The other is the greatest that is less, unless it is equal.
    size_t count = 0;
    Value* const less = scratch_.data();
    for (const Value value : values_) {
      less[count] = value;
      count += value < high;
    }
    if (count <= rank) return {high, high};
    Value low = less[0];
    for (const Value value : Span(less, count)) low = std::max(low, value);
    return {WithPlainZero(low), high};
  }

 private:
  // Past this many ranks, one sort is faster than a selection for each.
  static constexpr size_t kMaxSelections = 3;

  Span<const Value> values_;
  bool sorted_ = false;
  Buffer<Value> scratch_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_SELECT_H_
