// tests/reference compares the bits with TensorFlow 2.8.4. These check that the
// answers make sense, under the sanitizers.

#include "cc/core/training/search.h"

#include <algorithm>
#include <random>
#include <vector>

#include "cc/core/training/solver.h"
#include "tests/cc/testing.h"

namespace tfco {
namespace {

TEST_CASE("Solver solves, and sets the unknowns past the rank to zero") {
  std::mt19937 random;
  for (size_t size = 2; size <= 35; ++size) {
    std::vector<float> a(size * size), b(size), x(size), expected(size);
    for (float& entry : a) entry = std::normal_distribution<float>()(random);
    const size_t blank = size % 2 ? size / 2 : size;  // A column of zeros.
    for (size_t j = 0; j < size; ++j) {
      a[j * size + (j + 1) % size] += 2 * size;
      if (j == blank) std::fill_n(&a[j * size], size, 0.0f);
      expected[j] = j == blank ? 0 : j + 1;
      for (size_t i = 0; i < size; ++i) b[i] += a[j * size + i] * expected[j];
    }
    Solver solver(size);
    std::copy(a.begin(), a.end(), solver.matrix());
    solver.Solve(b.data(), x.data());
    for (size_t j = 0; j < size; ++j) {
      REQUIRE(x[j] == doctest::Approx(expected[j]).epsilon(1e-4));
    }
  }
}

// The gradients of three buckets and of the missing one, each with a hessian of
// 1. The best split has the first two buckets on the left.
const std::vector<float> kCells = {2, 1, 2, 1, -3, 1, -3, 1};
constexpr Penalties kPenalties = {0, 0, /*tree_complexity=*/5, 0};

void RequireTheBestSplit(const FoundSplit& found) {
  REQUIRE(found.threshold == 1);
  REQUIRE(found.left == std::vector<float>{-2});
  REQUIRE(found.right == std::vector<float>{3});
  REQUIRE(found.gain == 4 * 4 / 2 + 6 * 6 / 2 - 2 * 2 / 4 - 5);
}

TEST_CASE("Every search finds the best split") {
  RequireTheBestSplit(SearchOneFeature(0, kCells, kPenalties).value());

  const std::vector<DenseSummary> summaries = {{kCells.data(), 7, true},
                                               {kCells.data(), 9, false},
                                               {kCells.data(), 8, false}};
  const auto dense = SearchDense({summaries, 1, 3, 1, 1, kPenalties}, 0, 0, 3);
  RequireTheBestSplit(dense.value());
  REQUIRE(dense->feature == 9);
  REQUIRE(dense->kind == SplitKind::kMissingRight);

  std::vector<int32_t> indices;
  for (int32_t i = 0; i < 8; ++i)
    indices.insert(indices.end(), {4, 0, i / 2, i % 2});
  std::vector<FoundSplit> sparse;
  REQUIRE_OK(SearchSparse({indices.data(), kCells, 3, 2}, {4, 5}, kPenalties,
                          &sparse));
  RequireTheBestSplit(sparse.at(0));
}

TEST_CASE("Diagonal hessians give the split that they give as full ones") {
  constexpr size_t kLogits = 11;
  std::vector<float> diagonal, full;
  for (size_t i = 0; i < kCells.size(); i += 2) {
    diagonal.insert(diagonal.end(), kLogits, kCells[i]);
    diagonal.insert(diagonal.end(), kLogits, 1);
    full.insert(full.end(), kLogits, kCells[i]);
    for (size_t j = 0; j < kLogits * kLogits; ++j)
      full.push_back(j % (kLogits + 1) == 0);
  }
  for (const std::vector<float>& cells : {diagonal, full}) {
    const DenseSummary summary = {cells.data(), 0, false};
    const auto found = SearchDense(
        {{&summary, 1}, 1, 3, kLogits, cells.size() / 4 - kLogits, {}}, 0, 0,
        1);
    REQUIRE(found.value().gain == kLogits * 25);
    REQUIRE(found->right == std::vector<float>(kLogits, 3));
  }
}

}  // namespace
}  // namespace tfco
