// What model.h says of a forest, read plainly, for the tests and the fuzzer.

#ifndef TFCO_TESTS_CC_FORESTS_PLAIN_WALK_H_
#define TFCO_TESTS_CC_FORESTS_PLAIN_WALK_H_

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "cc/core/forests/predict.h"

namespace tfco::forests {

template <typename Score>
struct Results {
  // All NaNs count as equal, since an addition may keep either's bits.
  bool operator==(const Results& other) const {
    const auto same = [](Score a, Score b) {
      return std::isnan(a) ? std::isnan(b) : !std::memcmp(&a, &b, sizeof a);
    };
    return ids == other.ids &&
           std::equal(raw.begin(), raw.end(), other.raw.begin(),
                      other.raw.end(), same);
  }

  std::vector<Score> raw;
  std::vector<int32_t> ids;
};

// `matrix` has a column for each of the model's columns.
template <typename Score, typename T>
Results<Score> WalkPlainly(const Model& model, const std::vector<T>& matrix,
                           size_t rows) {
  std::vector<size_t> ranks;  // Among all leaves, or among all splits.
  size_t counts[2] = {};
  for (const Kind kind : model.kinds)
    ranks.push_back(counts[kind == Kind::kLeaf]++);

  Results<Score> results;
  const T* value = matrix.data();
  for (size_t row = 0; row < rows; ++row) {
    std::vector<size_t> buckets;
    auto first = model.boundaries.begin();
    for (const size_t size : model.column_sizes) {
      const double x = *value++;
      buckets.push_back(std::isnan(x)
                            ? size + 1
                            : std::lower_bound(first, first + size, x) - first);
      first += size;
    }
    std::vector<Score> sums(model.head.base.begin(), model.head.base.end());
    for (size_t tree = 0, root = 0; tree < model.tree_sizes.size(); ++tree) {
      size_t i = root;
      while (model.kinds[i] != Kind::kLeaf) {
        const size_t bucket = buckets[model.columns[i]],
                     operand = model.operands[i];
        bool right = bucket > operand;
        if (model.kinds[i] == Kind::kSet) {
          right = model.sets[operand + bucket / 8] >> bucket % 8 & 1;
        } else if (bucket > model.column_sizes[model.columns[i]]) {
          right = model.kinds[i] == Kind::kMissingRight;
        }
        i = root + 2 * (ranks[i] - ranks[root]) + 1 + right;
      }
      results.ids.push_back(model.operands[i]);
      for (size_t j = 0, width = model.head.leaf_width; j < width; ++j) {
        sums[model.tree_outputs[tree] + j] +=
            Score(model.leaf_values[ranks[i] * width + j]);
      }
      root += model.tree_sizes[tree];
    }
    for (const Score sum : sums)
      results.raw.push_back(sum / Score(model.head.divisor));
  }
  return results;
}

// The same through the engine, `batch_rows` at a time.
template <typename Score, typename T>
Results<Score> PredictInBatches(const Layout& forest,
                                const std::vector<T>& matrix, size_t rows,
                                size_t batch_rows) {
  std::vector<ColumnValues> batch;
  for (size_t i = 0; i < forest.columns.size(); ++i) {
    batch.push_back({&matrix[i], forest.columns.size()});
  }
  const size_t outputs = forest.head.outputs(), trees = forest.trees.size();
  Results<Score> results = {std::vector<Score>(rows * outputs),
                            std::vector<int32_t>(rows * trees)};
  for (size_t begin = 0; begin < rows; begin += batch_rows) {
    const size_t end = std::min(rows, begin + batch_rows);
    PredictRaw(forest, batch, begin, end, &results.raw[begin * outputs]);
    PredictLeaves(forest, batch, begin, end,
                  results.ids.data() + begin * trees);
  }
  return results;
}

}  // namespace tfco::forests

#endif  // TFCO_TESTS_CC_FORESTS_PLAIN_WALK_H_
