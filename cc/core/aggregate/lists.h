#ifndef TFCO_CC_CORE_AGGREGATE_LISTS_H_
#define TFCO_CC_CORE_AGGREGATE_LISTS_H_

#include <memory>
#include <optional>

#include "cc/core/aggregate/accumulator.h"

namespace tfco {

inline constexpr size_t kWholeList = size_t{1} << 62;

// The `last` values of each cell, as they came or stably sorted by their rows'
// `order`, whose gaps sort last. A cell holds at most 2 * last + 8 values.
std::unique_ptr<Accumulator> MakeLists(ColumnType values,
                                       std::optional<ColumnType> order,
                                       size_t last);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_LISTS_H_
