// TrainingPredict: what an ensemble has added since a row's cached position.

#ifndef TFCO_CC_CORE_TRAINING_PARTIAL_LOGITS_H_
#define TFCO_CC_CORE_TRAINING_PARTIAL_LOGITS_H_

#include <cstdint>

#include "cc/core/span.h"
#include "cc/core/status.h"
#include "cc/core/trees/ensemble.h"

namespace tfco {

// Every array covers the whole batch.
struct CachedBatch {
  Span<const Feature> features;
  size_t dimension;
  // A negative node id stands for the root, with no value to take back. In a
  // pruned tree, ids are those from before the pruning.
  const int32_t* cached_tree_ids;
  const int32_t* cached_node_ids;

  // The outputs: `dimension` logits for each row, and its leaf in the last
  // tree.
  float* partial_logits;
  int32_t* tree_ids;
  int32_t* node_ids;
};

// Writes the outputs of the rows in [begin, end). A row goes from its cached
// node to a leaf, and then through each later tree. Each leaf adds
// weight * (p + leaf), where p takes back the value of the cached node in the
// first tree and is +0 in the others.
//
// Fails as Predict does, and for a position that the ensemble does not have.
Status PredictSinceCache(const Ensemble& ensemble, const CachedBatch& batch,
                         size_t begin, size_t end);

}  // namespace tfco

#endif  // TFCO_CC_CORE_TRAINING_PARTIAL_LOGITS_H_
