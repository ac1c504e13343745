// A scorer turns a node's sums of gradients and hessians into the weights that
// minimize the penalized loss, and a score for how much they gain: twice the
// fall of the loss, in the second-order model.

#ifndef TFCO_CC_CORE_TRAINING_SCORER_H_
#define TFCO_CC_CORE_TRAINING_SCORER_H_

#include <array>
#include <optional>
#include <vector>

#include "cc/core/training/solver.h"
#include "cc/core/training/split.h"

namespace tfco {

// For one logit.
class ScalarScorer {
 public:
  using Sums = std::array<float, 2>;

  ScalarScorer(float l1, float l2) : l1_(l1), l2_(l2) {}

  Sums Zeros() const { return {}; }

  float Weight(const Sums& sums) const { return Fit(sums).weight; }
  std::vector<float> Weights(const Sums& sums) const { return {Weight(sums)}; }
  float Score(const Sums& sums) const { return Fit(sums).score; }

 private:
  struct Result {
    float weight = 0;
    float score = 0;
  };

  Result Fit(const Sums& sums) const {
    auto [g, h] = sums;
    if (l1_ > 0) {
      if (!(g > l1_ || g < -l1_)) return {};
      g -= g > 0 ? l1_ : -l1_;
    }
    if (h + l2_ <= kTolerance) return {};
    const float weight = -g / (h + l2_);
    return {weight, -g * weight};
  }

  float l1_;
  float l2_;
};

// For several logits, with a diagonal hessian or a full one.
class VectorScorer {
 public:
  using Sums = std::vector<float>;

  // `hessians` is `logits` or its square.
  VectorScorer(size_t logits, size_t hessians, float l2)
      : hessians_(hessians), l2_(l2), weights_(logits) {}

  Sums Zeros() const { return Sums(weights_.size() + hessians_); }

  const std::vector<float>& Weights(const Sums& sums);
  float Score(const Sums& sums);

 private:
  size_t hessians_;
  float l2_;
  std::vector<float> weights_;
  std::optional<Solver> solver_;  // Most diagonal hessians need none.
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TRAINING_SCORER_H_
