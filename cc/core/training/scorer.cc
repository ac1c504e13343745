#include "cc/core/training/scorer.h"

#include <algorithm>

#include "cc/core/training/lanes.h"

namespace tfco {

const std::vector<float>& VectorScorer::Weights(const Sums& sums) {
  const size_t size = weights_.size();
  const float* const g = sums.data();
  const float* const h = g + size;
  const bool is_diagonal = hessians_ == size;
  if (is_diagonal &&
      std::none_of(h, h + size, [&](float x) { return x + l2_ == 0; })) {
    for (size_t i = 0; i < size; ++i) weights_[i] = -(1 / (h[i] + l2_)) * g[i];
    return weights_;
  }
  if (!solver_) solver_.emplace(size);
  float* const matrix = solver_->matrix();
  for (size_t i = 0; i < size * size; ++i) {
    matrix[i] = is_diagonal ? 0.0f : h[i] + 0.0f;
  }
  for (size_t i = 0; i < size; ++i) {
    const size_t position = i * size + i;
    matrix[position] = h[is_diagonal ? i : position] + l2_;
  }
  solver_->Solve(g, weights_.data());
  for (size_t i = 0; i < size; ++i) {
    weights_[i] = lanes::Negated(weights_[i], i, size);
  }
  return weights_;
}

float VectorScorer::Score(const Sums& sums) {
  const std::vector<float>& weights = Weights(sums);
  return lanes::Sum(weights.size(), [&](size_t i) {
    return lanes::Negated(sums[i], i, weights.size()) * weights[i];
  });
}

}  // namespace tfco
