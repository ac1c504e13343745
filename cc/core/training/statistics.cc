#include "cc/core/training/statistics.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "cc/core/simd/vectorized.h"
#include "cc/core/specialize.h"

namespace tfco {
namespace {

// Rows whose cells are located together, in a loop that vectorizes.
constexpr size_t kRowsAtOnce = 512;

// Writes where each row's cell starts among the sums of one dimension, whose
// shape is [range.size(), cells, width]. Returns false if a value has no
// bucket.
template <typename Stride>
bool LocateCells(Span<const int32_t> node_ids, NodeRange range,
                 const int32_t* values, Stride stride, uint32_t width,
                 const DenseStatistics& shape, uint32_t* __restrict starts) {
  const uint32_t shift = shape.has_missing, cells = shape.buckets + shift;
  uint32_t greatest = 0;
  for (size_t i = 0; i < node_ids.size(); ++i) {
    // Unsigned, the missing value -1 is the greatest of all, so `min` sends it
    // to the last cell. Adding `shift` wraps it to 0, which passes the check.
    const uint32_t value = values[i * stride];
    greatest = std::max(greatest, value + shift);
    const uint32_t node = node_ids[i] - range.begin;
    starts[i] = (node * cells + std::min(value, cells - 1)) * width;
  }
  return greatest < cells + shift;
}

template <typename Gradients, typename Hessians>
void AddToCells(const TrainingRows& rows, size_t first, Gradients gradients,
                Hessians hessians, Span<const uint32_t> starts, double* sums) {
  const float* g = rows.gradients.row(first);
  const float* h = rows.hessians.row(first);
#pragma GCC unroll 4
  for (const uint32_t start : starts) {
    double* const cell = sums + start;
    for (size_t j = 0; j < gradients; ++j) cell[j] += g[j];
    for (size_t j = 0; j < hessians; ++j) cell[gradients + j] += h[j];
    g += rows.gradients.stride;
    h += rows.hessians.stride;
  }
}

// Estimators give L gradients and L * L hessians.
void AddToCells(const TrainingRows& rows, size_t first,
                Span<const uint32_t> starts, double* sums) {
  const size_t hessians = rows.hessians.width;
  WithConstantSize<1, 5>(rows.gradients.width, [&](auto gradients) {
    if constexpr (!std::is_integral_v<decltype(gradients)>) {
      const Constant<gradients() * gradients()> full;
      if (hessians == full) {
        return AddToCells(rows, first, gradients, full, starts, sums);
      }
    }
    AddToCells(rows, first, size_t{gradients}, hessians, starts, sums);
  });
}

// Adds to `sums`, of shape [dimensions, range.size(), cells, width]. Returns
// the first row of a chunk in which a value has no bucket, or else rows.size().
size_t AddRows(const TrainingRows& rows, NodeRange range, Feature feature,
               size_t dimensions, const DenseStatistics& shape,
               Span<double> sums) {
  uint32_t starts[kRowsAtOnce];
  for (size_t first = 0; first < rows.size(); first += kRowsAtOnce) {
    const size_t count = std::min(kRowsAtOnce, rows.size() - first);
    for (size_t d = 0; d < dimensions; ++d) {
      const bool ok = WithConstantSize<1, 1>(feature.width, [&](auto stride) {
        return LocateCells(rows.node_ids.subspan(first, count), range,
                           &feature.values[first * stride + d], stride,
                           rows.width(), shape, starts);
      });
      if (!ok) return first;
      AddToCells(rows, first, {starts, count},
                 &sums[sums.size() / dimensions * d]);
    }
  }
  return rows.size();
}

// The failure for the first value, from `row` on, that has no bucket.
Status NoBucket(Feature feature, std::string_view name, size_t row,
                const DenseStatistics& statistics) {
  const int32_t low = -int32_t{statistics.has_missing};
  const int32_t high = statistics.buckets - !statistics.has_missing;
  size_t i = row * feature.width;
  while (low <= feature.values[i] && feature.values[i] <= high) ++i;
  return Status::Invalid(name, " must be between ", low, " and ", high,
                         " when num_buckets is ", statistics.buckets, ", got ",
                         feature.values[i], " in row ", i / feature.width,
                         ", column ", i % feature.width);
}

}  // namespace

Status FindNodeRange(Span<const int32_t> node_ids, int64_t max_splits,
                     NodeRange* range) {
  *range = {};
  if (node_ids.empty()) return {};
  const auto [low, high] = Vectorized([node_ids] {
    int32_t low = node_ids[0], high = low;
    for (const int32_t id : node_ids) {
      low = std::min(low, id);
      high = std::max(high, id);
    }
    return std::pair(low, high);
  });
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
  const size_t per_node =
      (statistics.buckets + statistics.has_missing) * rows.width();
  const size_t dimensions = end - begin;
  std::vector<double> sums(dimensions * range.size() * per_node);
  const size_t row = Vectorized([&] {
    return AddRows(rows, range, {feature.values + begin, feature.width},
                   dimensions, statistics, sums);
  });
  if (row < rows.size()) return NoBucket(feature, name, row, statistics);

  const double* sum = sums.data();
  for (size_t d = begin; d < end; ++d) {
    for (size_t node = 0; node < statistics.nodes; ++node) {
      float* const output =
          statistics.values + (node * feature.width + d) * per_node;
      if (node - range.begin < range.size()) {
        std::copy_n(sum, per_node, output);
        sum += per_node;
      } else {
        std::fill_n(output, per_node, 0.0f);
      }
    }
  }
  return {};
}

}  // namespace tfco
