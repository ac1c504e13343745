#include "cc/core/bucketize/search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cc/core/bucketize/table.h"
#include "cc/core/simd/routines.h"

namespace tfco {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Takes all values through each step together, since one alone would wait for
// every load.
template <Side kSide, typename T>
void Bisect(Span<const T> boundaries, int32_t nan_bucket, Span<const T> values,
            int32_t* buckets) {
  std::fill_n(buckets, values.size(), 0);
  for (size_t candidates = boundaries.size() + 1; candidates > 1;) {
    const int32_t step = candidates / 2;
    const T* const probes = &boundaries[step - 1];
    for (size_t i = 0; i < values.size(); ++i) {
      const T probe = probes[buckets[i]];
      buckets[i] += step * (kSide == Side::kLeft ? probe < values[i]
                                                 : probe <= values[i]);
    }
    candidates -= step;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    buckets[i] = values[i] != values[i] ? nan_bucket : buckets[i];
  }
}

// SearchBuckets in a time that does not depend on the values.
template <typename T>
void SearchByComparing(Span<const T> boundaries, Side side, int32_t nan_bucket,
                       Span<const T> values, int32_t* buckets) {
  const SearchRoutines<T>* const vector = ActiveRoutines();
  const bool tree_pays = values.size() >= 16 + boundaries.size() / 4;
  if (vector && tree_pays) {
    return vector->search_by_tree(boundaries, side, nan_bucket, values,
                                  buckets);
  }
  const auto bisect =
      side == Side::kLeft ? Bisect<Side::kLeft, T> : Bisect<Side::kRight, T>;
  constexpr size_t kBlockSize = 512;  // Stays in the L1 cache.
  for (size_t start = 0; start < values.size(); start += kBlockSize) {
    const size_t size = std::min(kBlockSize, values.size() - start);
    bisect(boundaries, nan_bucket, values.subspan(start, size),
           buckets + start);
  }
}

// Values that the table leaves open are collected and searched together. After
// a block with too many, a stretch of values goes without the table. Stretches
// double while that keeps happening, so that few blocks are searched twice.
template <typename T>
void SearchByTable(const DirectTable<T>& table, Span<const T> boundaries,
                   Side side, int32_t nan_bucket, Span<const T> values,
                   int32_t* buckets) {
  const auto compare = [&](Span<const T> some, int32_t* found) {
    SearchByComparing(boundaries, side, nan_bucket, some, found);
  };
  // Enough values to repay a tree.
  const size_t batch_size = kTableBlockSize + boundaries.size();
  Buffer<T> waiting(batch_size + kTableBlockSize);
  Buffer<size_t> places(waiting.size());
  Buffer<int32_t> found(waiting.size());
  size_t num_waiting = 0;
  const auto put_off = [&](size_t place) {
    places[num_waiting] = place;
    waiting[num_waiting++] = values[place];
  };
  const auto search_waiting = [&] {
    compare({waiting.data(), num_waiting}, found.data());
    for (size_t i = 0; i < num_waiting; ++i) buckets[places[i]] = found[i];
    num_waiting = 0;
  };

  const size_t min_stretch = 8 * batch_size, max_stretch = 256 * batch_size;
  size_t start = 0, stretch = min_stretch;
  while (values.size() - start >= kTableBlockSize) {
    OpenBits open;
    const size_t num_open =
        table.LookUp(side, nan_bucket, &values[start], buckets + start, open);
    if (num_open > kMaxOpenShare * kTableBlockSize) {
      const size_t size = std::min(stretch, values.size() - start);
      compare(values.subspan(start, size), buckets + start);
      start += size;
      stretch = std::min(2 * stretch, max_stretch);
      continue;
    }
    for (size_t word = 0; word < open.size(); ++word) {
      for (uint64_t bits = open[word]; bits != 0; bits &= bits - 1) {
        put_off(start + 64 * word + __builtin_ctzll(bits));
      }
    }
    if (num_waiting >= batch_size) search_waiting();
    start += kTableBlockSize;
    stretch = std::max(stretch - stretch / 8, min_stretch);
  }
  for (; start < values.size(); ++start) put_off(start);
  search_waiting();
}

// A bisection is monotonic in the value even on unsorted boundaries, so sorted
// ones exist that give the same buckets: each probe, clamped to the range
// (low, high] of the values that reach it.
void SortPreservingBisection(Span<float> boundaries, float low, float high) {
  if (boundaries.empty()) return;
  const size_t half = boundaries.size() / 2;
  float& probe = boundaries[half];
  probe = std::isnan(probe) ? high : std::clamp(probe, low, high);
  SortPreservingBisection(boundaries.subspan(0, half), low, probe);
  SortPreservingBisection(
      boundaries.subspan(half + 1, boundaries.size() - half - 1), probe, high);
}

// False for NaN too. It has no early exit, so that it vectorizes.
template <typename T>
bool Ascends(Span<const T> numbers) {
  int descends = !numbers.empty() && std::isnan(numbers[0]);
  for (size_t i = 1; i < numbers.size(); ++i) {
    descends |= numbers[i - 1] <= numbers[i] ? 0 : 1;
  }
  return !descends;
}

}  // namespace

template <typename T>
Status CheckAscending(Span<const T> boundaries) {
  if (Ascends(boundaries)) return {};
  size_t i = std::isnan(boundaries[0]) ? 0 : 1;
  while (i > 0 && boundaries[i - 1] <= boundaries[i]) ++i;
  if (std::isnan(boundaries[i])) {
    return Status::Invalid("boundaries[", i, "] is NaN");
  }
  return Status::Invalid("boundaries must be sorted, but boundaries[", i,
                         "] = ", boundaries[i], " follows ", boundaries[i - 1]);
}

std::vector<float> NarrowBoundaries(Span<const double> boundaries, Side side) {
  const float toward = side == Side::kLeft ? -kInfinity : kInfinity;
  std::vector<float> narrowed;
  narrowed.reserve(boundaries.size());
  for (const double boundary : boundaries) {
    float rounded = boundary;
    if (side == Side::kLeft ? rounded > boundary : rounded < boundary) {
      rounded = std::nextafter(rounded, toward);
      // Where subnormals count as zero, the step has to clear them.
      if (side == Side::kLeft ? rounded > boundary : rounded < boundary) {
        rounded = std::copysign(std::numeric_limits<float>::min(), toward);
      }
    }
    narrowed.push_back(rounded);
  }
  return narrowed;
}

template <typename T>
void SearchBuckets(Span<const T> boundaries, Side side, int32_t nan_bucket,
                   Span<const T> values, int32_t* buckets) {
  if (TablePays<T>(boundaries.size(), values.size())) {
    if (const auto table = DirectTable<T>::Build(boundaries, values.size())) {
      return SearchByTable(*table, boundaries, side, nan_bucket, values,
                           buckets);
    }
  }
  SearchByComparing(boundaries, side, nan_bucket, values, buckets);
}

void SearchBucketsLikeStock(Span<const float> boundaries,
                            Span<const float> values, int32_t* buckets) {
  const int32_t last = std::max<int32_t>(boundaries.size(), 1) - 1;
  std::vector<float> sorted;
  if (!Ascends(boundaries)) {
    sorted.assign(boundaries.begin(), boundaries.end());
    SortPreservingBisection(sorted, -kInfinity, kInfinity);
    boundaries = sorted;
  }
  SearchBuckets(boundaries.subspan(0, last), Side::kLeft, 0, values, buckets);
}

template Status CheckAscending(Span<const double>);
template Status CheckAscending(Span<const int64_t>);
template void SearchBuckets(Span<const float>, Side, int32_t, Span<const float>,
                            int32_t*);
template void SearchBuckets(Span<const double>, Side, int32_t,
                            Span<const double>, int32_t*);
template void SearchBuckets(Span<const int64_t>, Side, int32_t,
                            Span<const int64_t>, int32_t*);

}  // namespace tfco
