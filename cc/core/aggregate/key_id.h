// An index numbers distinct keys 0, 1, 2, ... in order of arrival, and compares
// them exactly. Each has, for up to kChunkRows keys at a time,
//
//   Assign   gives the id of each key, adding those that are new
//   Find     the same, but gives kNoKey for a new key; threads may call it
//            together

#ifndef TFCO_CC_CORE_AGGREGATE_KEY_ID_H_
#define TFCO_CC_CORE_AGGREGATE_KEY_ID_H_

#include <cstdint>
#include <limits>

#include "cc/core/aggregate/column.h"
#include "cc/core/span.h"

namespace tfco {

using KeyId = uint32_t;
inline constexpr KeyId kNoKey = std::numeric_limits<KeyId>::max();

inline bool AllKnown(Span<const KeyId> ids) {
  KeyId unknown = 0;
  for (const KeyId id : ids) unknown |= id == kNoKey;
  return !unknown;
}

// Calls `visit(i)` for each id that is kNoKey. Which they are cannot be
// predicted, so they are listed first.
template <typename Visit>
void ForEachUnknown(Span<const KeyId> ids, const Visit& visit) {
  if (AllKnown(ids)) return;
  uint32_t unknown[kChunkRows];
  size_t count = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    unknown[count] = i;
    count += ids[i] == kNoKey;
  }
  for (const uint32_t i : Span(unknown, count)) visit(i);
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_KEY_ID_H_
