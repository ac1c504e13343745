// What the writers and readers of a stored group share.

#ifndef TFCO_CC_CORE_AGGREGATE_LAYOUT_H_
#define TFCO_CC_CORE_AGGREGATE_LAYOUT_H_

#include "cc/core/status.h"

namespace tfco {

// How a group's key and statistics are laid out in bytes. Only the latest is
// written. A change needs a new one, and a new version of both envelopes.
enum class Layout {
  kFirst,  // In version 1 of checkpoints.
  kLatest,
};

// Which of a statistic's integer columns are written as if they held doubles.
// That lets a stream go on whose integers turn into floats at the first gap.
// The numbers must convert exactly, and must not be uint64.
struct AsDoubles {
  bool values = false;
  bool order = false;
};

inline Status GroupCutShort() {
  return Status::Invalid("a group is cut short");
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_LAYOUT_H_
