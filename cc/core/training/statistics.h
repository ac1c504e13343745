// Sums of gradients and hessians by node, feature and bucket. Every sum starts
// at +0 and takes its rows in order, so only features can be shared out.

#ifndef TFCO_CC_CORE_TRAINING_STATISTICS_H_
#define TFCO_CC_CORE_TRAINING_STATISTICS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "cc/core/span.h"
#include "cc/core/status.h"
#include "cc/core/trees/tree.h"

namespace tfco {

inline constexpr int64_t kMaxStatisticsBuckets = int64_t{1} << 24;
inline constexpr int64_t kMaxStatistics = int64_t{1} << 31;  // In one summary.

// The first `width` columns of a matrix that has `stride` of them.
struct Derivatives {
  const float* values;
  size_t stride;
  size_t width;

  const float* row(size_t i) const { return values + i * stride; }
};

struct TrainingRows {
  Span<const int32_t> node_ids;
  Derivatives gradients;
  Derivatives hessians;

  size_t size() const { return node_ids.size(); }
  // Of a cell, which holds the gradients and then the hessians.
  size_t width() const { return gradients.width + hessians.width; }
};

struct NodeRange {
  int32_t begin = 0;
  int32_t end = 0;

  size_t size() const { return begin < end ? int64_t{end} - begin : 0; }
};

// Gives the smallest range that holds all ids. Fails unless it lies within
// [0, max_splits).
Status FindNodeRange(Span<const int32_t> node_ids, int64_t max_splits,
                     NodeRange* range);

// An array of shape [nodes, feature.width, buckets + has_missing,
// rows.width()].
struct DenseStatistics {
  float* values;
  size_t nodes;
  size_t buckets;
  // Whether a last bucket follows, which takes the values -1 and `buckets`.
  bool has_missing;
};

// Fills the part of `statistics` that belongs to the dimensions in
// [begin, end) of `feature`. Sums are float64, rounded once. `range` must come
// from FindNodeRange. Fails for a value that has no bucket, and then calls the
// feature `name`.
Status SumDense(const TrainingRows& rows, NodeRange range, Feature feature,
                std::string_view name, size_t begin, size_t end,
                const DenseStatistics& statistics);

// Entries of a matrix, which must ascend strictly by (row, dimension).
struct SparseFeature {
  const int32_t* indices;  // A row and a dimension for each value.
  Span<const int32_t> values;
  int32_t dimensions;
};

struct SparseStatistics {
  std::vector<int32_t> indices;  // Node, dimension, bucket, place in the cell.
  std::vector<float> values;
};

// Lists, in ascending order, the cells that receive a row. Sums are float32.
// The bucket `buckets` also takes the absent entries, and -1 is a bucket like
// any other. The node ids must have passed FindNodeRange.
Status SumSparse(const TrainingRows& rows, const SparseFeature& feature,
                 int32_t buckets, SparseStatistics* statistics);

}  // namespace tfco

#endif  // TFCO_CC_CORE_TRAINING_STATISTICS_H_
