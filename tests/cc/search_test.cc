#include "cc/core/bucketize/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "tests/cc/testing.h"

namespace tfco {
namespace {

// Around the sizes at which the tree gains a layer.
constexpr size_t kBoundaryCounts[] = {0,   1,   2,   14,  15,   16,   17,
                                      100, 255, 256, 257, 4095, 4096, 4097};
constexpr size_t kValueCounts[] = {0, 7, 1029};

template <typename T>
std::vector<T> RandomNumbers(size_t size, bool with_nan, std::mt19937& rng) {
  using Limits = std::numeric_limits<T>;
  const T odd[] = {Limits::max(), Limits::lowest(), Limits::infinity(),
                   -Limits::infinity(), with_nan ? Limits::quiet_NaN() : 0};
  std::vector<T> numbers(size);
  for (T& number : numbers) {
    number = rng() % 20 ? static_cast<T>(rng() % 5000) - 2500 : odd[rng() % 5];
  }
  return numbers;
}

template <typename T>
void ExpectStandardBounds() {
  std::mt19937 rng(1);
  for (const size_t num_boundaries : kBoundaryCounts) {
    std::vector<T> sorted = RandomNumbers<T>(num_boundaries, false, rng);
    std::sort(sorted.begin(), sorted.end());
    for (const size_t size : kValueCounts) {
      const std::vector<T> values = RandomNumbers<T>(size, true, rng);
      std::vector<int32_t> left(size), right(size);
      SearchBuckets<T>(sorted, Side::kLeft, -1, values, left.data());
      SearchBuckets<T>(sorted, Side::kRight, -1, values, right.data());
      for (size_t i = 0; i < size; ++i) {
        const auto [low, high] =
            std::equal_range(sorted.begin(), sorted.end(), values[i]);
        REQUIRE(left[i] == (std::isnan(values[i]) ? -1 : low - sorted.begin()));
        REQUIRE(right[i] ==
               (std::isnan(values[i]) ? -1 : high - sorted.begin()));
      }
    }
  }
}

TEST_CASE("Search finds lower and upper bounds") {
  ExpectStandardBounds<float>();
  ExpectStandardBounds<double>();
  ExpectStandardBounds<int64_t>();
}

TEST_CASE("Search like stock bisects unsorted boundaries") {
  std::mt19937 rng(2);
  for (const size_t num_boundaries : kBoundaryCounts) {
    const auto boundaries = RandomNumbers<float>(num_boundaries, true, rng);
    const auto values = RandomNumbers<float>(1029, true, rng);
    std::vector<int32_t> buckets(values.size());
    SearchBucketsLikeStock(boundaries, values, buckets.data());
    for (size_t i = 0; i < values.size(); ++i) {
      int low = 0, high = num_boundaries;
      while (low < high) {
        const int probe = (low + high) / 2;
        boundaries[probe] < values[i] ? low = probe + 1 : high = probe;
      }
      REQUIRE(buckets[i] == std::max(0, std::min<int>(low, num_boundaries - 1)));
    }
  }
}

}  // namespace
}  // namespace tfco
