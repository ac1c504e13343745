#ifndef TFCO_CC_CORE_QUANTILES_LEVELS_H_
#define TFCO_CC_CORE_QUANTILES_LEVELS_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "cc/core/quantiles/merge.h"
#include "cc/core/quantiles/summary.h"
#include "cc/core/quantiles/thin.h"

namespace tfco {

// How a summary is thinned on its way into a level.
struct Thinning {
  int64_t target_rows;
  double tolerance;
  double extra_tolerance_per_level = 0;
  size_t top_level = SIZE_MAX;  // It carries into itself.

  double ToleranceAt(size_t level) const {
    return tolerance + level * extra_tolerance_per_level;
  }

  template <typename Value, typename Rank>
  void Apply(size_t level, Summary<Value, Rank>* summary) const {
    Thin(target_rows, ToleranceAt(level), summary);
  }

  // The summary of new values for level 0. The arguments are Summarize's.
  template <typename Value, typename Rank>
  void Summarize(Span<Value> values, Rank* weights, Rank common_weight,
                 Summary<Value, Rank>* summary) const {
    SummarizeThinly(values, weights, common_weight, target_rows, tolerance,
                    summary);
  }
};

// A stream of summaries. Levels carry like the digits of a binary counter, so a
// value is thinned at most once a level. An empty level is null. The others are
// replaced but never changed, so a copy to try an update on is cheap.
template <typename Value, typename Rank>
using Levels = std::vector<std::shared_ptr<const Summary<Value, Rank>>>;

// Adds `carry`, already thinned for `level`. It and `scratch` are overwritten;
// a caller that keeps them saves their allocation. If an allocation fails,
// `levels` is as it was.
template <typename Value, typename Rank>
void Carry(const Thinning& thinning, size_t level, Summary<Value, Rank>* carry,
           Summary<Value, Rank>* scratch, Levels<Value, Rank>* levels) {
  if (carry->empty()) return;
  const size_t first = level;
  for (; level < levels->size() && (*levels)[level]; ++level) {
    Merge(*carry, *(*levels)[level], scratch);
    std::swap(*carry, *scratch);
    if (static_cast<int64_t>(carry->size()) - 1 <= thinning.target_rows) break;
    thinning.Apply(std::min(level + 1, thinning.top_level), carry);
    if (level == thinning.top_level) break;
  }
  // A copy, so that a level does not inherit the scratch buffers' capacity.
  auto stored = std::make_shared<const Summary<Value, Rank>>(*carry);
  if (level >= levels->size()) levels->resize(level + 1);
  std::fill(levels->begin() + first, levels->begin() + level, nullptr);
  (*levels)[level] = std::move(stored);
}

// Merges `summary` with every level, from the lowest up.
template <typename Value, typename Rank>
Summary<Value, Rank> MergeLevels(const Levels<Value, Rank>& levels,
                                 Summary<Value, Rank> summary = {}) {
  Summary<Value, Rank> merged;
  for (const auto& level : levels) {
    if (!level) continue;
    Merge(summary, *level, &merged);
    std::swap(summary, merged);
  }
  return summary;
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_LEVELS_H_
