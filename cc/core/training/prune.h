#ifndef TFCO_CC_CORE_TRAINING_PRUNE_H_
#define TFCO_CC_CORE_TRAINING_PRUNE_H_

#include <vector>

#include "cc/core/status.h"
#include "cc/core/trees/schema.h"

namespace tfco {

// Each removed node sums its own way up, in an order that no other can share,
// so the time is that of nodes times depth.
inline constexpr size_t kMaxPrunedDepth = 4096;

// From the leaves up, turns each split of negative gain whose children are
// leaves back into its original leaf. If that removes any node, renumbers the
// rest in order, and appends to `moves` where each old id went and what that
// adds to the `logits` values of a row there.
//
// What the root reaches must be valid, as Tree::Finish demands. Fails if splits
// share a child, or a leaf has the wrong size.
Status Prune(size_t logits, std::vector<proto::Node>* nodes,
             std::vector<proto::PostPruneNodeUpdate>* moves);

}  // namespace tfco

#endif  // TFCO_CC_CORE_TRAINING_PRUNE_H_
