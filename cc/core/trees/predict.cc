#include "cc/core/trees/predict.h"

#include <algorithm>

#include "cc/core/trees/block.h"

namespace tfco {
namespace {

// For a batch that the forest does not fit, which implies that it has a tree.
Status PredictWithChecks(const Forest& forest, Span<const Feature> features,
                         size_t row, Span<float> logits) {
  for (size_t index = 0; index < forest.size(); ++index) {
    const Tree& tree = forest[index];
    const Node* leaf = &tree.root();
    TFCO_RETURN_IF_ERROR(tree.WalkToLeaf(features, row, logits.size(), &leaf));
    // Cleared only now, so that a wrong and huge dimension touches no memory.
    if (index == 0) std::fill(logits.begin(), logits.end(), 0.0f);
    float* logit = logits.data();
    for (const float x : tree.weighted_value(*leaf)) *logit++ += x;
  }
  return {};
}

void PredictBlock(const Forest& forest, Span<const Feature> features,
                  size_t first, size_t rows, size_t dimension, float* logits) {
  std::fill_n(logits, rows * dimension, 0.0f);
  if (rows < kMinBlockRows) {
    for (size_t i = 0; i < rows; ++i) {
      AddTreesToRow(forest, features, first + i,
                    {logits + i * dimension, dimension});
    }
    return;
  }
  Block block(forest, features, first, rows, dimension);
  for (size_t tree = 0; tree < forest.size(); ++tree) {
    block.AddTree(tree, logits);
  }
}

}  // namespace

Status Predict(const Forest& forest, Span<const Feature> features, size_t begin,
               size_t end, size_t dimension, float* logits) {
  if (!forest.Fits(features, dimension)) {
    for (size_t row = begin; row < end; ++row, logits += dimension) {
      TFCO_RETURN_IF_ERROR(
          PredictWithChecks(forest, features, row, {logits, dimension}));
    }
    return {};
  }
  for (size_t first = begin; first < end; first += kBlockRows) {
    const size_t rows = std::min(kBlockRows, end - first);
    PredictBlock(forest, features, first, rows, dimension, logits);
    logits += rows * dimension;
  }
  return {};
}

}  // namespace tfco
