#include "cc/core/bucketize/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "cc/core/bucketize/columns.h"
#include "tests/cc/testing.h"

namespace tfco {
namespace {

// Around the sizes at which a tree gains a level or a layer, on any vectors.
std::vector<size_t> BoundaryCounts() {
  std::vector<size_t> counts = {0, 100};
  for (const size_t layers : {1, 17, 17 * 17}) {
    for (size_t buckets = 2 * layers; buckets < 10'000; buckets *= 2) {
      counts.insert(counts.end(), {buckets - 1, buckets});
    }
  }
  return counts;
}

// More values than this make a tree pay.
size_t ManyValues(size_t num_boundaries) { return 517 + num_boundaries / 4; }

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
  for (const size_t num_boundaries : BoundaryCounts()) {
    std::vector<T> sorted = RandomNumbers<T>(num_boundaries, false, rng);
    std::sort(sorted.begin(), sorted.end());
    for (const size_t size :
         {size_t{0}, size_t{7}, ManyValues(num_boundaries)}) {
      const std::vector<T> values = RandomNumbers<T>(size, true, rng);
      std::vector<int32_t> left(size), right(size);
      SearchBuckets<T>(sorted, Side::kLeft, -1, values, left.data());
      SearchBuckets<T>(sorted, Side::kRight, -1, values, right.data());
      std::vector<int32_t> lower, upper;
      for (const T value : values) {
        const auto [low, high] =
            std::equal_range(sorted.begin(), sorted.end(), value);
        lower.push_back(std::isnan(value) ? -1 : low - sorted.begin());
        upper.push_back(std::isnan(value) ? -1 : high - sorted.begin());
      }
      REQUIRE(left == lower);
      REQUIRE(right == upper);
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
  for (const size_t num_boundaries : BoundaryCounts()) {
    const auto boundaries = RandomNumbers<float>(num_boundaries, true, rng);
    const auto values =
        RandomNumbers<float>(ManyValues(num_boundaries), true, rng);
    std::vector<int32_t> buckets(values.size());
    SearchBucketsLikeStock(boundaries, values, buckets.data());
    for (size_t i = 0; i < values.size(); ++i) {
      int low = 0, high = num_boundaries;
      while (low < high) {
        const int probe = (low + high) / 2;
        boundaries[probe] < values[i] ? low = probe + 1 : high = probe;
      }
      REQUIRE(buckets[i] ==
              std::max(0, std::min<int>(low, num_boundaries - 1)));
    }
  }
}

TEST_CASE(
    "search: each column has its own boundaries, across bands and tiles") {
  std::mt19937 rng(3);
  for (const size_t width : {1, 2, 16, 17, 35}) {
    std::vector<std::vector<float>> lists;
    for (size_t c = 0; c < width; ++c) {
      lists.push_back(RandomNumbers<float>(c + 3, false, rng));
      std::sort(lists[c].begin(), lists[c].end());
    }
    const std::vector<Span<const float>> spans(lists.begin(), lists.end());
    for (const size_t rows : {0, 1, 64, 131}) {
      const auto values = RandomNumbers<float>(rows * width, false, rng);
      std::vector<int64_t> buckets(values.size()), expected;
      SearchBucketsByColumn<float>(spans, Side::kRight, -1, values,
                                   buckets.data());
      for (size_t i = 0; i < values.size(); ++i) {
        const std::vector<float>& list = lists[i % width];
        expected.push_back(
            std::upper_bound(list.begin(), list.end(), values[i]) -
            list.begin());
      }
      REQUIRE(buckets == expected);
    }
  }
}

}  // namespace
}  // namespace tfco
