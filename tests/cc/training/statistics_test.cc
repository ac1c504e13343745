#include "cc/core/training/statistics.h"

#include <array>
#include <map>
#include <random>
#include <vector>

#include "tests/cc/testing.h"

namespace tfco {
namespace {

constexpr size_t kRows = 1100, kNodes = 6, kBuckets = 4;

// Rows in nodes 2 to 4, with values from -1 to kBuckets.
struct Batch {
  Batch(size_t logits, size_t hessian_width, size_t dimensions)
      : gradients(kRows * logits),
        hessians(kRows * hessian_width),
        values(kRows * dimensions),
        rows{node_ids,
             {gradients.data(), logits, logits},
             {hessians.data(), hessian_width, hessian_width}} {
    std::mt19937 random;
    for (int32_t& id : node_ids) id = 2 + random() % 3;
    for (int32_t& value : values) value = random() % (kBuckets + 2) - 1;
    for (float& x : gradients) x = std::cauchy_distribution<float>()(random);
    for (float& x : hessians) x = std::cauchy_distribution<float>()(random);
  }

  float Statistic(size_t row, size_t j) const {
    const size_t logits = rows.gradients.width;
    return j < logits ? rows.gradients.row(row)[j]
                      : rows.hessians.row(row)[j - logits];
  }

  std::vector<int32_t> node_ids = std::vector<int32_t>(kRows);
  std::vector<float> gradients, hessians;
  std::vector<int32_t> values;
  TrainingRows rows;
};

TEST_CASE(
    "SumDense equals a plain loop, however the dimensions are shared out") {
  for (size_t logits = 1; logits <= 6; ++logits) {
    for (const size_t hessians : {logits, logits * logits}) {
      for (const size_t dimensions : {1, 3}) {
        const Batch batch(logits, hessians, dimensions);
        const size_t width = logits + hessians;
        std::vector<double> sums(kNodes * dimensions * (kBuckets + 1) * width);
        for (size_t i = 0; i < batch.values.size(); ++i) {
          const size_t row = i / dimensions;
          const size_t cell =
              (batch.node_ids[row] * dimensions + i % dimensions) *
                  (kBuckets + 1) +
              (batch.values[i] < 0 ? kBuckets : batch.values[i]);
          for (size_t j = 0; j < width; ++j) {
            sums[cell * width + j] += batch.Statistic(row, j);
          }
        }
        NodeRange range;
        REQUIRE_OK(FindNodeRange(batch.node_ids, kNodes, &range));
        std::vector<float> actual(sums.size(), -1);
        for (size_t d = 0; d < dimensions; d += 2) {
          REQUIRE_OK(SumDense(batch.rows, range,
                              {batch.values.data(), dimensions}, "x", d,
                              std::min(d + 2, dimensions),
                              {actual.data(), kNodes, kBuckets, true}));
        }
        REQUIRE(actual == std::vector<float>(sums.begin(), sums.end()));
      }
    }
  }
}

TEST_CASE("SumDense names the first value without a bucket") {
  for (const int32_t value : {-2, 5, INT32_MIN, INT32_MAX}) {
    Batch batch(1, 1, 3);
    batch.values[3 * 1001 + 2] = batch.values[3 * 1002 + 1] = value;
    std::vector<float> sums(kNodes * 3 * (kBuckets + 1) * 2);
    REQUIRE_FAILS(SumDense(batch.rows, {2, 5}, {batch.values.data(), 3}, "x", 1,
                           3, {sums.data(), kNodes, kBuckets, true}),
                  std::to_string(value) + " in row 1001, column 2");
  }
}

TEST_CASE("SumSparse equals a plain loop") {
  constexpr int32_t kDimensions = 5, kNeverListed = 2;
  const Batch batch(2, 1, kDimensions);
  std::vector<int32_t> indices, values;
  std::map<std::array<int32_t, 4>, float> sums;
  for (size_t i = 0; i < batch.values.size(); ++i) {
    const int32_t row = i / kDimensions, dimension = i % kDimensions;
    const bool is_listed = dimension != kNeverListed && batch.values[i] != 0;
    if (is_listed) {
      indices.insert(indices.end(), {row, dimension});
      values.push_back(batch.values[i]);
    }
    const int32_t bucket = is_listed ? batch.values[i] : kBuckets;
    for (const int32_t j : {0, 1, 2}) {
      sums[{batch.node_ids[row], dimension, bucket, j}] +=
          batch.Statistic(row, j);
    }
  }
  SparseStatistics expected, actual;
  for (const auto& [index, sum] : sums) {
    expected.indices.insert(expected.indices.end(), index.begin(), index.end());
    expected.values.push_back(sum);
  }
  REQUIRE_OK(SumSparse(batch.rows, {indices.data(), values, kDimensions},
                       kBuckets, &actual));
  REQUIRE(actual.indices == expected.indices);
  REQUIRE(actual.values == expected.values);
}

}  // namespace
}  // namespace tfco
