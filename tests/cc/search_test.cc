#include "cc/core/bucketize/search.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <random>

#include "cc/core/bucketize/columns.h"
#include "cc/core/bucketize/table.h"
#include "tests/cc/testing.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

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
std::vector<int32_t> StandardBounds(const std::vector<T>& boundaries, Side side,
                                    const std::vector<T>& values) {
  const T *begin = boundaries.data(), *end = begin + boundaries.size();
  std::vector<int32_t> buckets;
  for (const T value : values) {
    const T* const bound = side == Side::kLeft
                               ? std::lower_bound(begin, end, value)
                               : std::upper_bound(begin, end, value);
    buckets.push_back(std::isnan(value) ? -1 : bound - begin);
  }
  return buckets;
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
      for (const Side side : {Side::kLeft, Side::kRight}) {
        std::vector<int32_t> buckets(size);
        SearchBuckets<T>(sorted, side, -1, values, buckets.data());
        REQUIRE(buckets == StandardBounds(sorted, side, values));
      }
    }
  }
}

TEST_CASE("Search finds lower and upper bounds") {
  ExpectStandardBounds<float>();
  ExpectStandardBounds<double>();
  ExpectStandardBounds<int64_t>();
}

void ExpectStockBisection(const std::vector<float>& boundaries,
                          const std::vector<float>& values) {
  std::vector<int32_t> buckets(values.size());
  SearchBucketsLikeStock(boundaries, values, buckets.data());
  for (size_t i = 0; i < values.size(); ++i) {
    int low = 0, high = boundaries.size();
    while (low < high) {
      const int probe = (low + high) / 2;
      boundaries[probe] < values[i] ? low = probe + 1 : high = probe;
    }
    REQUIRE(buckets[i] ==
            std::max(0, std::min<int>(low, boundaries.size() - 1)));
  }
}

TEST_CASE("Search like stock bisects unsorted boundaries") {
  std::mt19937 rng(2);
  for (const size_t num_boundaries : BoundaryCounts()) {
    const auto boundaries = RandomNumbers<float>(num_boundaries, true, rng);
    const auto values =
        RandomNumbers<float>(ManyValues(num_boundaries), true, rng);
    ExpectStockBisection(boundaries, values);
  }
}

// Calls `body` with subnormals counted as zero, as in TensorFlow's kernels.
void FlushingToZero(const std::function<void()>& body) {
  struct Mode {
#if defined(__x86_64__)
    Mode() { _mm_setcsr(saved | 0x8040); }
    ~Mode() { _mm_setcsr(saved); }
    const uint32_t saved = _mm_getcsr();
#elif defined(__aarch64__)
    Mode() {
      asm volatile("mrs %0, fpcr" : "=r"(saved));
      asm volatile("msr fpcr, %0" : : "r"(saved | 1 << 24) : "memory");
    }
    ~Mode() { asm volatile("msr fpcr, %0" : : "r"(saved) : "memory"); }
    uint64_t saved;
#endif
  };
  [[maybe_unused]] const Mode mode;
  body();
}

template <typename T>
T Beside(T number, bool above) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    const T end = above ? Limits::max() : Limits::min();
    return number == end ? end : number + (above ? 1 : -1);
  } else {
    return std::nextafter(number, (above ? 1 : -1) * Limits::infinity());
  }
}

template <typename T>
std::vector<T> OddNumbers() {
  using Limits = std::numeric_limits<T>;
  return {Limits::max(),
          Limits::lowest(),
          Limits::infinity(),
          -Limits::infinity(),
          Limits::min(),
          Limits::denorm_min(),
          -Limits::denorm_min(),
          T{0},
          -T{0}};
}

// The quantiles of distributions that need different maps.
template <typename T>
std::vector<std::vector<T>> Quantiles(size_t count) {
  const std::function<double(double)> shapes[] = {
      [](double p) { return 1e6 * p; },
      [](double p) { return 1e6 * std::log(p / (1 - p)); },
      [](double p) { return 1e6 * std::tan(3.14 * (p - 0.5)); },
      [](double p) { return -std::exp(10 + 30 * p); },
      [](double p) { return std::floor(20 * p * p) - 3; },
      [](double p) { return p < 0.5 ? 0 : 1e6 * (p - 0.5); },
      [](double p) { return sizeof(T) == 4 ? 1e7 + 1e5 * p : 2e18 + 1e7 * p; },
      [](double p) {
        return (std::is_integral_v<T> ? 18e18 : 2e38) * (p - 0.5);
      },
      [](double p) {
        return (std::is_integral_v<T> ? 1e4 : 1e-33) * (p - 0.5);
      }};
  std::vector<std::vector<T>> lists;
  for (const auto& shape : shapes) {
    std::vector<T>& list = lists.emplace_back();
    for (size_t i = 0; i < count; ++i) list.push_back(shape((i + 0.5) / count));
  }
  return lists;
}

// Boundaries, the numbers beside them, odd numbers and random bits.
template <typename T>
std::vector<T> ValuesAround(const std::vector<T>& boundaries, size_t size,
                            std::mt19937_64& rng) {
  std::vector<T> odd = OddNumbers<T>(), values(size);
  odd.push_back(std::numeric_limits<T>::quiet_NaN());
  odd.push_back(-odd.back());
  for (T& value : values) {
    const uint64_t kind = rng() % 32, bits = rng();
    value = boundaries[bits % boundaries.size()];
    if (kind == 0) value = odd[bits % odd.size()];
    if (kind == 1) std::memcpy(&value, &bits, sizeof value);
    if (kind >= 12) value = Beside(value, kind % 2);
  }
  return values;
}

template <typename T>
void ExpectExactTables() {
  std::mt19937_64 rng(4);
  size_t all_open = 0;
  for (const size_t count : {300, 2000}) {
    for (std::vector<T>& boundaries : Quantiles<T>(count)) {
      // These crowd a few cells. Beside a tie they would crowd most values.
      if (std::adjacent_find(boundaries.begin(), boundaries.end()) ==
          boundaries.end()) {
        for (const T odd : OddNumbers<T>()) {
          if (rng() % 2) boundaries.push_back(odd);
        }
        boundaries.push_back(Beside(boundaries[count / 4], true));
      }
      std::sort(boundaries.begin(), boundaries.end());
      INFO("boundaries: ", boundaries);
      const auto table = DirectTable<T>::Build(boundaries, 1 << 20);
      REQUIRE(table.has_value());
      for (const Side side : {Side::kLeft, Side::kRight}) {
        const auto values = ValuesAround(boundaries, kTableBlockSize, rng);
        std::vector<int32_t> found(values.size()), portable(values.size());
        OpenBits open, portable_open;
        const size_t num_open =
            table->LookUp(side, -1, values.data(), found.data(), open);
        REQUIRE(num_open == testing::Portably([&] {
                  return table->LookUp(side, -1, values.data(), portable.data(),
                                       portable_open);
                }));
        REQUIRE(found == portable);
        REQUIRE(open == portable_open);
        REQUIRE(num_open <= kMaxOpenShare * kTableBlockSize);
        const auto expected = StandardBounds(boundaries, side, values);
        for (size_t i = 0; i < values.size(); ++i) {
          if (open[i / 64] >> i % 64 & 1) found[i] = expected[i];
        }
        REQUIRE(found == expected);
        all_open += num_open;
      }
    }
  }
  REQUIRE(all_open > 0);
}

TEST_CASE("A direct table gives the bound of each value or leaves it open") {
  const auto check = [] {
    ExpectExactTables<float>();
    ExpectExactTables<double>();
  };
  check();
  FlushingToZero(check);
  ExpectExactTables<int64_t>();
}

TEST_CASE("No direct table is built for boundaries that it cannot tell apart") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> pairs, too_many;
  for (int i = 1; i <= 100; ++i) {
    pairs.insert(pairs.end(), {1.37f * i, Beside(1.37f * i, true)});
  }
  for (int i = 0; i < DirectTable<float>::kOpen; ++i) too_many.push_back(i);
  for (const std::vector<float>& boundaries :
       {{}, {1, 1, 1}, {-kInfinity, 0, kInfinity}, pairs, too_many}) {
    REQUIRE_FALSE(DirectTable<float>::Build(boundaries, 1 << 24).has_value());
  }
  too_many.pop_back();
  REQUIRE(DirectTable<float>::Build(too_many, 1 << 24).has_value());
}

template <typename T>
void ExpectBoundsOfCrowdingValues(Side side) {
  constexpr size_t kSize = 40'001;
  std::mt19937_64 rng(5);
  std::vector<T> boundaries = Quantiles<T>(200)[1];
  const T crowded = boundaries[51] = Beside(boundaries[50], true);
  REQUIRE(TablePays<T>(boundaries.size(), kSize));
  REQUIRE(DirectTable<T>::Build(boundaries, kSize).has_value());
  // At first some are left open. Then all are, for a while or to the end.
  std::vector<T> values = ValuesAround(boundaries, kSize, rng);
  for (size_t i = 0; i < kSize; i += 16) values[i] = crowded;
  std::fill_n(&values[12'345], side == Side::kLeft ? 7000 : kSize - 12'345,
              crowded);
  std::vector<int32_t> buckets(kSize);
  SearchBuckets<T>(boundaries, side, -1, values, buckets.data());
  REQUIRE(buckets == StandardBounds(boundaries, side, values));
}

TEST_CASE("Search leaves the direct table where values crowd, and returns") {
  for (const Side side : {Side::kLeft, Side::kRight}) {
    ExpectBoundsOfCrowdingValues<float>(side);
    ExpectBoundsOfCrowdingValues<double>(side);
    ExpectBoundsOfCrowdingValues<int64_t>(side);
  }
}

TEST_CASE("Search like stock takes unsorted boundaries to the direct table") {
  std::mt19937_64 rng(6);
  std::vector<float> boundaries = Quantiles<float>(300)[1];
  const auto values = ValuesAround(boundaries, 20'000, rng);
  for (size_t i = 3; i < 290; i += 20)
    std::swap(boundaries[i], boundaries[i + 4]);
  boundaries[200] = std::nanf("");
  REQUIRE(TablePays<float>(boundaries.size(), values.size()));
  ExpectStockBisection(boundaries, values);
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
