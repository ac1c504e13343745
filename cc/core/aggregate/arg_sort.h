// Sorting the ids of keys by the integers that each has, in linear time.

#ifndef TFCO_CC_CORE_AGGREGATE_ARG_SORT_H_
#define TFCO_CC_CORE_AGGREGATE_ARG_SORT_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "cc/core/span.h"

namespace tfco {

struct Ranked {
  Ranked() {}  // So that an array of them is not cleared first.
  Ranked(int64_t value, uint32_t id) : value(value), id(id) {}

  int64_t value;
  uint32_t id;
};

// The bits that `number` needs, which are none for 0.
inline int BitWidth(uint64_t number) {
  return number == 0 ? 0 : 64 - __builtin_clzll(number);
}

// Sorts stably. `scratch` has room for as many entries.
void SortByValue(Span<Ranked> entries, Ranked* scratch);

// The ids from 0 to `count` - 1 in ascending order of keys that are sequences
// of words, and all differ. `fill(entries, n)` sets the value of each entry to
// word n of its key. It is asked only about keys that tie in the words before.
std::vector<uint32_t> SortByWords(
    size_t count, const std::function<void(Span<Ranked>, size_t)>& fill);

// The positions of `values` in ascending order of value.
std::vector<uint32_t> ArgSort(Span<const int64_t> values);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_ARG_SORT_H_
