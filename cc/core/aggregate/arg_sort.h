// Sorting the ids of keys by an integer that each has.

#ifndef TFCO_CC_CORE_AGGREGATE_ARG_SORT_H_
#define TFCO_CC_CORE_AGGREGATE_ARG_SORT_H_

#include <cstdint>
#include <vector>

#include "cc/core/span.h"

namespace tfco {

struct Ranked {
  Ranked() {}  // So that an array of them is not cleared first.
  Ranked(int64_t value, uint32_t id) : value(value), id(id) {}

  int64_t value;
  uint32_t id;
};

// Takes linear time. `scratch` has room for as many entries.
void SortByValue(Span<Ranked> entries, Ranked* scratch);

std::vector<uint32_t> Ids(Span<const Ranked> entries);

// The positions of `values` in ascending order of value.
std::vector<uint32_t> ArgSort(Span<const int64_t> values);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_ARG_SORT_H_
