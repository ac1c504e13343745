#include "cc/core/quantiles/bins.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <random>

#include "cc/core/quantiles/interpolation.h"
#include "cc/core/quantiles/sketch.h"
#include "tests/cc/testing.h"

namespace tfco {
namespace {

using Weights = std::vector<double>;

template <typename Value>
Summary<Value, double> Exact(std::vector<Value> values, Weights weights = {}) {
  Summary<Value, double> rows;
  Summarize<Value, double>(values, weights.empty() ? nullptr : weights.data(),
                           1, &rows);
  return rows;
}

// The first value of each bin but the first, where value i has weights[i].
std::vector<int64_t> Starts(const Weights& weights, size_t num_bins) {
  std::vector<int64_t> values(weights.size()), starts;
  std::iota(values.begin(), values.end(), 0);
  for (const auto& boundary : BinBoundaries(Exact(values, weights), num_bins)) {
    starts.push_back(boundary.for_integers);
  }
  return starts;
}

TEST_CASE("Bins of small examples") {
  using List = std::vector<int64_t>;
  REQUIRE(Starts({}, 3) == List{});
  REQUIRE(Starts({17, 1, 1}, 9) == List{1, 2});
  REQUIRE(Starts({1, 1, 1, 1, 12, 4, 1, 1}, 5) == List{2, 4, 5, 6});
  REQUIRE(Starts({1, 30, 2, 30, 3, 30, 10}, 4) == List{3, 5, 6});
  REQUIRE(Starts({1e300, 1e-9, 1e-9, 1e-9, 1e-9}, 3) == List{1, 3});
}

TEST_CASE("Bins follow the rule for random weights") {
  std::mt19937 rng(1);
  for (int trial = 0; trial < 3000; ++trial) {
    CAPTURE(trial);
    Weights weights(1 + rng() % 40);
    for (double& weight : weights)
      weight = 1 + rng() % (trial % 2 && rng() % 6 == 0 ? 200 : 4);
    const size_t size = weights.size(), num_bins = 1 + rng() % 12;
    std::vector<int64_t> edges = Starts(weights, num_bins);
    edges.insert(edges.begin(), 0);
    edges.push_back(size);
    REQUIRE(edges.size() == std::min(num_bins, size) + 1);
    REQUIRE((std::adjacent_find(edges.begin(), edges.end(),
                                std::greater_equal()) == edges.end()));

    Weights below(size + 1);
    std::partial_sum(weights.begin(), weights.end(), below.begin() + 1);
    const double share = below.back() / num_bins;
    std::vector<int64_t> needed = {0,
                                   edges.back()};  // To isolate heavy values.
    for (size_t i = 0; i < size; ++i) {
      if (weights[i] > share)
        needed.insert(needed.end(), {int64_t(i), int64_t(i + 1)});
    }
    for (size_t bin = 1; needed.size() == 2 && bin < num_bins; ++bin) {
      for (const double other : below) {
        REQUIRE(std::abs(below[edges[bin]] - bin * share) <=
                std::abs(other - bin * share) + 1e-9);
      }
    }
    std::sort(needed.begin(), needed.end());
    needed.erase(std::unique(needed.begin(), needed.end()), needed.end());
    if (needed.size() <= num_bins + 1) {
      REQUIRE(std::includes(edges.begin(), edges.end(), needed.begin(),
                            needed.end()));
    }
  }
}

TEST_CASE("Cuts of a thinned summary are within epsilon of their shares") {
  constexpr int kSize = 60'000, kBins = 20;
  std::vector<int64_t> values(kSize);
  std::iota(values.begin(), values.end(), 0);
  std::shuffle(values.begin(), values.end(), std::mt19937(2));
  QuantileSketch<int64_t> sketch(0.02);
  for (const int64_t value : values) sketch.Add(value, value);
  const auto boundaries = BinBoundaries(sketch.FinalSummary(), kBins);
  for (int bin = 1; bin < kBins; ++bin) {
    const double below = std::pow(boundaries[bin - 1].for_floats / kSize, 2);
    REQUIRE(std::abs(below - 1.0 * bin / kBins) <= 0.02);
  }
}

TEST_CASE("Rounding to float32 takes no number across a boundary") {
  const std::vector<double> values = {
      -HUGE_VAL,   -1e300,      -FLT_MAX, -1,          -1e-38,
      -1e-300,     0,           1e-300,   1e-38,       FLT_MIN,
      0.1,         0.1 + 1e-12, 1,        1 + 0x1p-24, 1 + 0x1p-23,
      1 + 0x3p-24, 5,           FLT_MAX,  1e39,        HUGE_VAL};
  for (const double low : values) {
    for (const double high : values) {
      if (low >= high) continue;
      CAPTURE(low);
      CAPTURE(high);
      const double boundary =
          BinBoundaries(Exact<double>({low, high}), 2)[0].for_floats;
      REQUIRE(low < boundary);
      REQUIRE(boundary <= high);
      if (float(low) == float(high) || std::abs(boundary) <= FLT_MIN) continue;
      REQUIRE(float(boundary) >= boundary);
      REQUIRE(float(std::nextafter(boundary, -HUGE_VAL)) < boundary);
    }
  }
}

TEST_CASE("Large integers are cut exactly") {
  for (const int64_t low :
       {INT64_MIN, int64_t{1} << 53, (int64_t{1} << 60) + (int64_t{1} << 36),
        INT64_MAX - 1}) {
    const BinBoundary boundary =
        BinBoundaries(Exact<int64_t>({low, low + 1}), 2)[0];
    REQUIRE(boundary.for_integers == low + 1);
  }
}

TEST_CASE("Dropped values stay out of a heavy value's bin") {
  const Summary<double, double> rows = {
      {-1, 1, 0, 1}, {0, 90, 5, 95}, {1, 1, 99, 100}};
  const std::vector<BinBoundary> boundaries = BinBoundaries(rows, 3);
  REQUIRE(boundaries[0].for_floats > -FLT_MIN);
  REQUIRE(boundaries[1].for_floats < FLT_MIN);
}

TEST_CASE("Interpolated quantiles are those of NumPy") {
  REQUIRE(InterpolatedQuantiles(Exact<float>({1, 2, 3, 4}), 5, 5) ==
          Weights{1, 1.75, 2.5, 3.25, 4});
  REQUIRE(InterpolatedQuantiles(Exact<int64_t>({0, 8}, {3, 1}), 2, 99) ==
          Weights{0, 0, 0, 8});
  REQUIRE(InterpolatedQuantiles(Exact<double>({0, 8}, {0.1, 0.1}), 3, 99) ==
          Weights{0, 4, 8});
  REQUIRE(InterpolatedQuantiles(Exact<double>({7}), 2, 99) == Weights{7, 7});
}

}  // namespace
}  // namespace tfco
