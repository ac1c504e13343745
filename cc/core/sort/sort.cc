// Introsort, making the same moves as libstdc++'s std::sort: partition around a
// median of three until a range is a leaf, and heapsort a range that is still
// longer after 2 log2(n) partitions.
//
// Invariant: no key of a range exceeds a key of a range to its right. So
// sorting each leaf stably gives what std::sort's last insertion sort does, and
// a range whose equal keys cannot be told apart may be sorted in any way.

#include "cc/core/sort/sort.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <utility>

#include "cc/core/buffer.h"
#include "cc/core/simd/routines.h"

namespace tfco {
namespace {

// Keys and their weights, from some offset on.
template <typename K, typename W>
struct WeightedKeys {
  using Key = K;
  using Weight = W;
  using Routines = SortRoutines<Key, Weight>;

  struct Element {
    Key key;
    Weight weight;
  };

  Element Get(size_t i) const { return {keys[i], weights ? weights[i] : 0}; }
  void Set(size_t i, Element element) const {
    keys[i] = element.key;
    if (weights) weights[i] = element.weight;
  }
  void Swap(size_t i, size_t j) const {
    std::swap(keys[i], keys[j]);
    if (weights) std::swap(weights[i], weights[j]);
  }
  WeightedKeys From(size_t offset) const {
    return {keys + offset, weights ? weights + offset : nullptr};
  }

  Key* keys;
  Weight* weights;
};

template <typename Range>
Stops FindStops(Range range, size_t size, typename Range::Key pivot,
                Stops stops) {
  if (const typename Range::Routines* vector = ActiveRoutines()) {
    return vector->find_stops({range.keys, size}, pivot, stops);
  }
  for (uint32_t i = 0; i < size; ++i) {
    *stops.not_below = *stops.not_above = i;
    stops.not_below += range.keys[i] >= pivot;
    stops.not_above += range.keys[i] <= pivot;
  }
  return stops;
}

template <typename Range>
void SortLeaf(Range range, size_t size) {
  if (const typename Range::Routines* vector = ActiveRoutines()) {
    return vector->sort_leaf({range.keys, size}, range.weights);
  }
  for (size_t i = 1; i < size; ++i) {
    const auto element = range.Get(i);
    size_t slot = i;
    for (; slot > 0 && element.key < range.keys[slot - 1]; --slot) {
      range.Set(slot, range.Get(slot - 1));
    }
    range.Set(slot, element);
  }
}

template <typename Range>
bool TryNetwork(Range range, size_t size) {
  const typename Range::Routines* const vector = ActiveRoutines();
  return vector && vector->try_network({range.keys, size}, range.weights);
}

// Sinks the vacancy at `top` to a leaf, then lets `element` rise from there.
template <typename Range>
void PlaceInHeap(Range heap, size_t size, size_t top,
                 typename Range::Element element) {
  size_t vacancy = top;
  for (size_t child; (child = 2 * vacancy + 1) < size; vacancy = child) {
    if (child + 1 < size) child += heap.keys[child + 1] >= heap.keys[child];
    heap.Set(vacancy, heap.Get(child));
  }
  while (vacancy > top && heap.keys[(vacancy - 1) / 2] < element.key) {
    heap.Set(vacancy, heap.Get((vacancy - 1) / 2));
    vacancy = (vacancy - 1) / 2;
  }
  heap.Set(vacancy, element);
}

template <typename Range>
void HeapSort(Range range, size_t size) {
  for (size_t parent = size / 2; parent-- > 0;) {
    PlaceInHeap(range, size, parent, range.Get(parent));
  }
  while (--size > 0) {
    const auto displaced = range.Get(size);
    range.Set(size, range.Get(0));
    PlaceInHeap(range, size, 0, displaced);
  }
}

template <typename Key>
size_t PivotOffset(const Key* keys, size_t size) {
  const size_t offsets[] = {1, size / 2, size - 1};
  const Key a = keys[1], b = keys[size / 2], c = keys[size - 1];
  // Which of the three it is, for each outcome of the comparisons.
  static constexpr uint8_t kMedian[2][2][2] = {{{1, 2}, {0, 0}},
                                               {{0, 1}, {2, 1}}};
  return offsets[kMedian[a < b][a < c][b < c]];
}

// Hoare's partition without its unpredictable branches. It lists where each of
// the two scans would stop, and then swaps the k-th stop from the left with the
// k-th from the right until they cross. With the pivot 4:
//
//   keys       5 1 4 7 2 6
//   not below  0   2 3   5
//   not above    1 2   4      swaps 0 and 4; then both scans are at 2
//
// The right part starts where the left scan stops last: at its next stop, or at
// the last key that was swapped into its way. Returns the size of the left
// part, which holds the pivot.
template <typename Range>
size_t Partition(Range range, size_t size, Stops scratch) {
  range.Swap(0, PivotOffset(range.keys, size));
  const Range rest = range.From(1);
  const Stops ends = FindStops(rest, size - 1, *range.keys, scratch);
  // The pivot is a median of three, so each scan stops at least once.
  const uint32_t* left = scratch.not_below;
  const uint32_t* right = ends.not_above;
  *ends.not_below = size;
  uint32_t last_swapped = size;
  while (right > scratch.not_above && *left < right[-1]) {
    last_swapped = *--right;
    rest.Swap(*left++, last_swapped);
  }
  return 1 + std::min(*left, last_swapped);
}

template <typename Range>
void Introsort(Range range, size_t size, int depth_left, Stops scratch) {
  while (size > kLeafSize) {
    if (!range.weights && TryNetwork(range, size)) return;
    if (depth_left-- == 0) return HeapSort(range, size);
    const size_t left_size = Partition(range, size, scratch);
    Introsort(range.From(left_size), size - left_size, depth_left, scratch);
    size = left_size;
  }
  SortLeaf(range, size);
}

}  // namespace

template <typename Key, typename Weight>
void Sort(Span<Key> keys, Weight* weights) {
  const size_t size = keys.size();
  const WeightedKeys<Key, Weight> range = {keys.data(), weights};
  if (size <= kLeafSize) return SortLeaf(range, size);
  if (TryNetwork(range, size)) return;
  if (size > std::numeric_limits<uint32_t>::max()) {
    throw std::length_error("too many keys to sort");
  }
  const size_t room = size + kListSlack;
  Buffer<uint32_t> offsets(2 * room);
  const int floor_log2 = 63 - __builtin_clzll(size);
  Introsort(range, size, 2 * floor_log2, {&offsets[0], &offsets[room]});
}

template <typename Key>
Buffer<uint32_t> FindRuns(Span<const Key> sorted) {
  Buffer<uint32_t> starts(sorted.size() + 1 + kListSlack);
  uint32_t* end = starts.data();
  *end++ = 0;
  if (const SortRoutines<Key, double>* vector = ActiveRoutines()) {
    end = vector->find_rises(sorted, end);
  } else {
    for (uint32_t i = 1; i < sorted.size(); ++i) {
      *end = i;
      end += sorted[i - 1] < sorted[i];
    }
  }
  *end++ = sorted.size();
  starts.resize(end - starts.data());
  return starts;
}

template Buffer<uint32_t> FindRuns(Span<const float>);
template Buffer<uint32_t> FindRuns(Span<const double>);
template Buffer<uint32_t> FindRuns(Span<const int64_t>);
template void Sort(Span<float>, float*);
template void Sort(Span<float>, double*);
template void Sort(Span<double>, double*);
template void Sort(Span<int64_t>, double*);

}  // namespace tfco
