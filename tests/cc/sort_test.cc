#include "cc/core/sort/sort.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "tests/cc/testing.h"

namespace tfco {
namespace {

// Random, tied, sorted and organ-pipe keys; the last reach the heapsort.
template <typename Key>
std::vector<std::vector<Key>> Inputs() {
  std::mt19937_64 rng(1);
  std::vector<size_t> sizes(70);
  std::iota(sizes.begin(), sizes.end(), 0);
  sizes.insert(sizes.end(), {127, 128, 129, 255, 257, 1000, 2048, 5000});
  sizes.push_back(70000);  // Only its parts fit the network.
  std::vector<std::vector<Key>> inputs;
  for (const size_t size : sizes) {
    std::vector<Key> random, tied, sorted, organ_pipe;
    for (size_t i = 0; i < size; ++i) {
      random.push_back(i != 9 ? static_cast<int64_t>(rng())
                              : std::numeric_limits<Key>::max());
      tied.push_back(static_cast<Key>(rng() % 3) * (rng() % 2 ? 1 : -1));
      sorted.push_back(i / 2);
      organ_pipe.push_back(std::min(i, size - i));
    }
    inputs.insert(inputs.end(), {random, tied, sorted, organ_pipe});
  }
  return inputs;
}

// Two keys with the same bits may come in either order.
template <typename Key, typename Weight>
std::vector<Weight> WithPairsOrdered(const std::vector<Key>& keys,
                                     std::vector<Weight> origins) {
  for (size_t start = 0, end = 0; start < origins.size(); start = end) {
    const Key key = keys[origins[start]];
    while (end < origins.size() && keys[origins[end]] == key) ++end;
    if (end - start == 2 &&
        std::signbit(key) == std::signbit(keys[origins[start + 1]])) {
      std::sort(&origins[start], &origins[start] + 2);
    }
  }
  return origins;
}

template <typename Key, typename Weight>
void ExpectTheOrderOfThePortablePath() {
  for (const std::vector<Key>& input : Inputs<Key>()) {
    const auto permutation = [&] {
      std::vector<Key> keys = input;
      std::vector<Weight> origins(keys.size());
      std::iota(origins.begin(), origins.end(), 0);
      Sort<Key>(keys, origins.data());
      for (size_t i = 0; i < keys.size(); ++i) {
        REQUIRE(keys[i] == input[origins[i]]);
      }
      return origins;
    };
    const std::vector<Weight> origins = testing::Portably(permutation);
    REQUIRE(WithPairsOrdered(input, permutation()) ==
            WithPairsOrdered(input, origins));
#ifdef __GLIBCXX__
    std::vector<Weight> expected(input.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::sort(expected.begin(), expected.end(),
              [&](size_t i, size_t j) { return input[i] < input[j]; });
    REQUIRE(origins == expected);
#endif

    // Without weights the keys end up the same, down to the sign of zero.
    std::vector<Key> keys = input;
    Sort<Key, Weight>(keys, nullptr);
    REQUIRE(std::is_sorted(keys.begin(), keys.end()));
    for (size_t i = 0; i < keys.size(); ++i) {
      REQUIRE(std::memcmp(&keys[i], &input[origins[i]], sizeof(Key)) == 0);
    }
  }
}

TEST_CASE("Sort orders ties as stock does") {
  ExpectTheOrderOfThePortablePath<float, float>();
  ExpectTheOrderOfThePortablePath<float, double>();
  ExpectTheOrderOfThePortablePath<double, double>();
  ExpectTheOrderOfThePortablePath<int64_t, double>();
}

template <typename Key>
void ExpectEveryRun() {
  for (std::vector<Key> keys : Inputs<Key>()) {
    if (keys.empty()) continue;
    std::sort(keys.begin(), keys.end());
    Buffer<uint32_t> starts;
    for (size_t i = 0; i <= keys.size(); ++i) {
      if (i % keys.size() == 0 || keys[i - 1] < keys[i]) starts.push_back(i);
    }
    REQUIRE(FindRuns<Key>(keys) == starts);
  }
}

TEST_CASE("FindRuns lists where keys rise") {
  ExpectEveryRun<float>();
  ExpectEveryRun<double>();
  ExpectEveryRun<int64_t>();
}

}  // namespace
}  // namespace tfco
