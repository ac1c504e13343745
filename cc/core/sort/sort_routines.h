// The steps of sort.cc that have a vector form, in scans-inl.h and
// network-inl.h.

#ifndef TFCO_CC_CORE_SORT_SORT_ROUTINES_H_
#define TFCO_CC_CORE_SORT_SORT_ROUTINES_H_

#include <cstdint>

#include "cc/core/span.h"

namespace tfco {

// A range of at most this many keys is not partitioned but sorted stably.
constexpr size_t kLeafSize = 16;

// A list of offsets needs room for this many more than there are keys.
constexpr size_t kListSlack = 16;

// The offsets, ascending, at which the two scans of a Hoare partition stop.
struct Stops {
  uint32_t* not_below;
  uint32_t* not_above;
};

template <typename Key, typename Weight>
struct SortRoutines {
  // Writes to both lists and returns their ends.
  Stops (*find_stops)(Span<const Key> keys, Key pivot, Stops stops);

  // Lists each i with keys[i - 1] < keys[i], and returns the end of the list.
  uint32_t* (*find_rises)(Span<const Key> keys, uint32_t* list);

  void (*sort_leaf)(Span<Key> keys, Weight* weights);

  // A sorting network is several times as fast as introsort, but orders equal
  // keys its own way. Returns false, changing nothing, where that could show or
  // where it would not pay.
  bool (*try_network)(Span<Key> keys, Weight* weights);
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_SORT_SORT_ROUTINES_H_
