// Summaries to and from the three tensors that cc/ops/summary_ops.cc describes.

#ifndef TFCO_CC_KERNELS_QUANTILES_SUMMARY_TENSORS_H_
#define TFCO_CC_KERNELS_QUANTILES_SUMMARY_TENSORS_H_

#include <algorithm>
#include <vector>

#include "cc/core/quantiles/checks.h"
#include "cc/core/quantiles/summary.h"
#include "cc/kernels/kernel.h"

namespace tfco {

// Writes outputs 0 to 2.
template <typename Value>
absl::Status WriteSummaries(
    tf::OpKernelContext* context,
    const std::vector<Summary<Value, double>>& summaries) {
  std::vector<int64_t> splits = {0};
  for (const auto& rows : summaries) {
    splits.push_back(splits.back() + rows.size());
  }
  Span<Value> values;
  Span<double> ranks;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {splits.back()}, &values));
  TF_RETURN_IF_ERROR(AllocateOutput(context, 1, {splits.back(), 3}, &ranks));
  size_t i = 0;
  for (const auto& rows : summaries) {
    for (const auto& row : rows) {
      ranks[3 * i] = row.weight;
      ranks[3 * i + 1] = row.min_rank;
      ranks[3 * i + 2] = row.max_rank;
      values[i++] = row.value;
    }
  }
  return WriteVector(context, 2, splits);
}

// Calls `visit` with each summary of inputs 0 to 2, and writes to the last
// output the splits of its results. `visit` returns how many it made.
template <typename Value, typename Visit>
absl::Status ForEachSummary(tf::OpKernelContext* context, const Visit& visit) {
  const Span<const Value> values = Elements<Value>(context->input(0));
  const Span<const double> ranks = Elements<double>(context->input(1));
  const Span<const int64_t> splits = Elements<int64_t>(context->input(2));
  if (ranks.size() != 3 * values.size() || splits.empty() ||
      splits.front() != 0 ||
      splits.back() != static_cast<int64_t>(values.size()) ||
      !std::is_sorted(splits.begin(), splits.end())) {
    return InvalidArgument(ranks.size(), " ranks and ", splits.size(),
                           " row_splits do not fit ", values.size(), " values");
  }
  std::vector<int64_t> result_splits = {0};
  Summary<Value, double> rows;
  for (size_t summary = 0; summary + 1 < splits.size(); ++summary) {
    rows.clear();
    for (int64_t i = splits[summary]; i < splits[summary + 1]; ++i) {
      rows.push_back(
          {values[i], ranks[3 * i], ranks[3 * i + 1], ranks[3 * i + 2]});
    }
    TF_RETURN_IF_ERROR(FromCore(CheckSummary(rows), "summary ", summary, ": "));
    result_splits.push_back(result_splits.back() + visit(rows));
    TF_RETURN_IF_ERROR(FromCore(CheckQuerySize(result_splits.back(), 1)));
  }
  return WriteVector(context, context->num_outputs() - 1, result_splits);
}

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_QUANTILES_SUMMARY_TENSORS_H_
