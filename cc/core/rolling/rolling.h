// Statistics of each key's recent past, for a whole table at once.
//
// Time and memory are linear in the rows, whatever the window. A row's results
// depend on the rows of its key alone, and not on the number of threads.

#ifndef TFCO_CC_CORE_ROLLING_ROLLING_H_
#define TFCO_CC_CORE_ROLLING_ROLLING_H_

#include <cstdint>

#include "cc/core/rolling/timed_rows.h"

namespace tfco {

// Where the results of one statistic go.
struct RollingOutput {
  // An element of the statistic's kind for each asking row. For a list, two
  // int64s: where the row's events begin in `events`, and their number.
  void* values;
  // One for each asking row, if the kind has `may_be_missing`.
  bool* missing = nullptr;
  // For a list, room for the number of each event.
  int64_t* events = nullptr;
};

// `asking` may be the same object as `events`, which saves sorting it. Both
// must have passed their checks, and so must the window.
Status Roll(const TimedRows& events, const TimedRows& asking,
            const Window& window, Span<const RollingOutput> outputs,
            const Workers& workers = {});

}  // namespace tfco

#endif  // TFCO_CC_CORE_ROLLING_ROLLING_H_
