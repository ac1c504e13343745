// Weighted quantile summaries (Chen and Guestrin, "XGBoost", 2016, appendix A),
// for the compatible ops with float ranks and for the sketch with double ranks.
//
// With float ranks every operation gives the bits of TensorFlow 2.8.4, so the
// order of the arithmetic here is part of the contract.

#ifndef TFCO_CC_CORE_QUANTILES_SUMMARY_H_
#define TFCO_CC_CORE_QUANTILES_SUMMARY_H_

#include <algorithm>
#include <cstdint>

#include "cc/core/buffer.h"
#include "cc/core/sort/sort.h"
#include "cc/core/span.h"

namespace tfco {

template <typename Value, typename Rank>
struct SummaryRow {
  Value value;
  Rank weight;    // Known to sit on `value`.
  Rank min_rank;  // At least this much weight lies below `value`.
  Rank max_rank;  // At most this much lies at or below it.

  Rank MaxWeightBelow() const { return max_rank - weight; }
  Rank MinWeightThrough() const { return min_rank + weight; }
};

// Rows in ascending order of value. The first and the last are the true
// minimum and maximum, and the last one's max_rank is the total weight.
template <typename Value, typename Rank>
using Summary = Buffer<SummaryRow<Value, Rank>>;

// The most weight that can lie strictly between two rows. The largest gap of
// neighbours is a summary's error; merging adds the errors of the two sides.
template <typename Value, typename Rank>
Rank Gap(const SummaryRow<Value, Rank>& left,
         const SummaryRow<Value, Rank>& right) {
  return right.MaxWeightBelow() - left.MinWeightThrough();
}

template <typename Value, typename Rank>
Rank MiddleOfGap(const SummaryRow<Value, Rank>& left,
                 const SummaryRow<Value, Rank>& right) {
  return left.MinWeightThrough() + Gap(left, right) / 2;
}

// The exact summary of `values`, which it sorts. Each has its entry of
// `weights`, or `common_weight` if that is null.
template <typename Value, typename Rank>
void Summarize(Span<Value> values, Rank* weights, Rank common_weight,
               Summary<Value, Rank>* summary) {
  Sort(values, weights);
  summary->resize(values.size());
  SummaryRow<Value, Rank>* row = summary->data();
  Rank rank = 0;
  for (size_t i = 0; i < values.size();) {
    const Value value = values[i];
    Rank weight = weights ? weights[i] : common_weight;
    while (++i < values.size() && !(value < values[i])) {
      weight += weights ? weights[i] : common_weight;
    }
    *row++ = {value, weight, rank, rank + weight};
    rank += weight;
  }
  summary->resize(row - summary->data());
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_SUMMARY_H_
