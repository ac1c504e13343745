#include "cc/core/training/statistics.h"

#include <algorithm>
#include <limits>
#include <type_traits>

namespace tfco {
namespace {

template <size_t kValue>
using Constant = std::integral_constant<size_t, kValue>;

// Adds to `sums`, of shape [range.size(), dimensions, cells, width], and
// returns the first row that has no bucket, or else rows.size(). A size that
// is a Constant takes its loop away.
template <typename Dimensions, typename Width>
size_t AddRows(const TrainingRows rows, NodeRange range, const Feature feature,
               Dimensions dimensions, Width gradients, Width hessians,
               const DenseStatistics& shape, double* sums) {
  const size_t cells = shape.buckets + shape.has_missing;
  const size_t width = gradients + hessians;
  // As unsigned numbers, -1 is the greatest value, and the one before 0.
  const uint32_t shift = shape.has_missing, values = cells + shift;
  const uint32_t last = cells - 1;
  for (size_t row = 0; row < rows.size(); ++row) {
    const size_t node = rows.node_ids[row] - range.begin;
    const float* const g = rows.gradients.row(row);
    const float* const h = rows.hessians.row(row);
    for (size_t d = 0; d < dimensions; ++d) {
      const uint32_t value = feature.at(row, d);
      if (value + shift >= values) return row;
      double* const cell =
          sums +
          ((node * dimensions + d) * cells + std::min(value, last)) * width;
      for (size_t j = 0; j < gradients; ++j) cell[j] += g[j];
      for (size_t j = 0; j < hessians; ++j) cell[gradients + j] += h[j];
    }
  }
  return rows.size();
}

Status NoBucket(Feature feature, std::string_view name, size_t row,
                size_t dimension, const DenseStatistics& statistics) {
  const int32_t low = -int32_t{statistics.has_missing};
  const int32_t high = statistics.buckets - !statistics.has_missing;
  while (low <= feature.at(row, dimension) &&
         feature.at(row, dimension) <= high) {
    ++dimension;
  }
  return Status::Invalid(name, " must be between ", low, " and ", high,
                         " when num_buckets is ", statistics.buckets, ", got ",
                         feature.at(row, dimension), " in row ", row,
                         ", column ", dimension);
}

}  // namespace

Status FindNodeRange(Span<const int32_t> node_ids, int64_t max_splits,
                     NodeRange* range) {
  *range = {};
  if (node_ids.empty()) return {};
  int32_t low = node_ids[0], high = low;
  for (const int32_t id : node_ids) {
    low = std::min(low, id);
    high = std::max(high, id);
  }
  const int64_t limit =
      std::min<int64_t>(max_splits, std::numeric_limits<int32_t>::max());
  if (low >= 0 && high < limit) {
    *range = {low, high + 1};
    return {};
  }
  const int32_t* const id =
      std::find_if(node_ids.begin(), node_ids.end(),
                   [&](int32_t id) { return id < 0 || id >= limit; });
  return Status::Invalid("node_ids must be between 0 and ", limit - 1,
                         " when max_splits is ", max_splits, ", got ", *id,
                         " in row ", id - node_ids.begin());
}

Status SumDense(const TrainingRows& rows, NodeRange range, Feature feature,
                std::string_view name, size_t begin, size_t end,
                const DenseStatistics& statistics) {
  const size_t per_dimension =
      (statistics.buckets + statistics.has_missing) * rows.width();
  const size_t dimensions = end - begin, per_node = dimensions * per_dimension;
  std::vector<double> sums(range.size() * per_node);
  const auto add = [&](auto dimensions, auto gradients, auto hessians) {
    return AddRows(rows, range, {feature.values + begin, feature.width},
                   dimensions, gradients, hessians, statistics, sums.data());
  };
  size_t row = 0;
  if (rows.gradients.width != 1 || rows.hessians.width != 1) {
    row = add(dimensions, rows.gradients.width, rows.hessians.width);
  } else if (dimensions != 1) {
    row = add(dimensions, Constant<1>(), Constant<1>());
  } else {
    row = add(Constant<1>(), Constant<1>(), Constant<1>());
  }
  if (row < rows.size()) return NoBucket(feature, name, row, begin, statistics);

  for (size_t node = 0; node < statistics.nodes; ++node) {
    float* const output =
        statistics.values + (node * feature.width + begin) * per_dimension;
    if (const size_t i = node - range.begin; i < range.size()) {
      std::copy_n(sums.data() + i * per_node, per_node, output);
    } else {
      std::fill_n(output, per_node, 0.0f);
    }
  }
  return {};
}

}  // namespace tfco
