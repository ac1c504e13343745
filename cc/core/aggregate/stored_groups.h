// An aggregator's state as bytes that travel between processes. Inside the
// envelope are the plan's signature and what Aggregator::WriteGroups writes.

#ifndef TFCO_CC_CORE_AGGREGATE_STORED_GROUPS_H_
#define TFCO_CC_CORE_AGGREGATE_STORED_GROUPS_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cc/core/aggregate/aggregator.h"

namespace tfco {

// Splits the groups into `parts` states. A key goes to the same part in every
// process. A part without groups is the empty string. `reader` is as for
// WriteGroups.
std::vector<std::string> SerializeGroups(const Aggregator& aggregator,
                                         const AggregatePlan& reader,
                                         size_t parts);

// Adds the groups of one such part, which is untrusted. Bytes that are damaged
// or of another plan change nothing.
Status MergeSerializedGroups(std::string_view bytes,
                             std::unique_ptr<Aggregator>* aggregator);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_STORED_GROUPS_H_
