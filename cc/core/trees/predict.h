#ifndef TFCO_CC_CORE_TREES_PREDICT_H_
#define TFCO_CC_CORE_TREES_PREDICT_H_

#include "cc/core/span.h"
#include "cc/core/status.h"
#include "cc/core/trees/forest.h"

namespace tfco {

// Writes the logits of the rows in [begin, end), `dimension` for each, to
// `logits`, which starts at row `begin`. A logit is the float32 sum, from +0
// and in tree order, of the weighted leaves: the same bits on every path.
//
// Fails if a row meets a split that reads past `features`, or a leaf whose size
// is not `dimension`. Ranges that are multiples of kBlockRows run fastest.
Status Predict(const Forest& forest, Span<const Feature> features, size_t begin,
               size_t end, size_t dimension, float* logits);

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_PREDICT_H_
