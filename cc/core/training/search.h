// The searches for a node's best split, bit for bit as in TensorFlow 2.8.4.
//
// The merit of a candidate is the sum of its children's scores. Dimensions and
// thresholds are tried in rising order, and the first of equals wins. A node is
// left out if its hessian is below `min_node_weight`; children are not tested.

#ifndef TFCO_CC_CORE_TRAINING_SEARCH_H_
#define TFCO_CC_CORE_TRAINING_SEARCH_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "cc/core/span.h"
#include "cc/core/status.h"
#include "cc/core/training/split.h"
#include "cc/core/training/statistics.h"

namespace tfco {

struct Penalties {
  float l1 = 0;
  float l2 = 0;
  float tree_complexity = 0;
  float min_node_weight = 0;
};

// Its gain is the merit less the node's own score, less `tree_complexity`.
struct FoundSplit : Split {
  float merit = 0;
  std::vector<float> left;  // The children's weights.
  std::vector<float> right;
};

// Of two features' results the greater merit stays, or else the first. This may
// join the results of any two consecutive runs of features.
void KeepBetter(std::optional<FoundSplit> later,
                std::optional<FoundSplit>* best);

// `cells` holds a gradient and a hessian for each bucket, and none for missing
// values. If no candidate has a merit, the split has threshold and weights 0.
std::optional<FoundSplit> SearchOneFeature(int32_t node,
                                           Span<const float> cells,
                                           const Penalties& penalties);

struct DenseSummary {
  const float* values;  // [nodes, dimensions, buckets + 1, logits + hessians]
  int32_t feature;
  bool splits_by_equality;
};

struct DenseSearch {
  Span<const DenseSummary> summaries;  // The first gives each node's own sums.
  size_t dimensions;                   // At least 1.
  size_t buckets;
  size_t logits;    // If more than 1, l1 is not used.
  size_t hessians;  // `logits` or its square.
  Penalties penalties;
};

// Searches the summaries in [begin, end). Gives nothing for a node in which no
// candidate has a merit, as with NaN.
std::optional<FoundSplit> SearchDense(const DenseSearch& search, int32_t node,
                                      size_t begin, size_t end);

struct SparseSummary {
  const int32_t* indices;  // Node, dimension, bucket, place in the cell.
  Span<const float> values;
  int32_t buckets;  // Also the number of the missing one.
  int32_t width;    // Of a cell, whose first two numbers are used.
};

// Takes each run of entries with one node id as a node, which must lie in
// `range`. Only listed buckets are thresholds. A repeated index overwrites.
Status SearchSparse(const SparseSummary& summary, NodeRange range,
                    const Penalties& penalties, std::vector<FoundSplit>* found);

}  // namespace tfco

#endif  // TFCO_CC_CORE_TRAINING_SEARCH_H_
