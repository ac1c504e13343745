// The changes that training makes to an ensemble, byte for byte as in 2.8.4.
// One that fails may be half made: call them through EnsembleStore::Update.

#ifndef TFCO_CC_CORE_TRAINING_UPDATE_H_
#define TFCO_CC_CORE_TRAINING_UPDATE_H_

#include <cstdint>

#include "cc/core/span.h"
#include "cc/core/status.h"
#include "cc/core/training/split.h"
#include "cc/core/trees/ensemble.h"

namespace tfco {

struct Candidate : Split {
  // What each child adds to the node's value, before the learning rate.
  const float* left = nullptr;
  const float* right = nullptr;
};

// Any other number means none.
enum class Pruning : int32_t { kNone = 0, kBefore = 1, kAfter = 2 };

struct GrowthOptions {
  size_t logits = 1;  // At least 1, and the size of `left` and `right`.
  int32_t max_depth = 1;
  float learning_rate = 1;
  Pruning pruning = Pruning::kNone;
};

// Splits nodes of the last tree, each by its best candidate: that of the
// greatest gain, then of the smallest feature, then the first. A tree that
// reaches `max_depth` is finalized and followed by a fresh one. The attempt is
// counted even if nothing splits.
//
// The time depends on the last tree and the candidates alone.
Status GrowLayer(Span<const Candidate> candidates, const GrowthOptions& options,
                 Ensemble* ensemble);

// Adds `step` to the root of the first tree, which it creates if there is none.
// `*moved` tells whether the step was more than 1% of the old value.
Status CenterBias(float step, Ensemble* ensemble, bool* moved);

}  // namespace tfco

#endif  // TFCO_CC_CORE_TRAINING_UPDATE_H_
