#ifndef TFCO_CC_KERNELS_GROUPS_GROUPING_ITERATOR_H_
#define TFCO_CC_KERNELS_GROUPS_GROUPING_ITERATOR_H_

#include <memory>
#include <string>

#include "cc/kernels/groups/grouping_dataset.h"

namespace tfco {

// The loop that drives a Grouper: it pulls the input, heeds cancellation, saves
// and restores, and drops all groups if memory runs out.
std::unique_ptr<tf::data::IteratorBase> MakeGroupingIterator(
    const GroupingDataset* dataset, const std::string& prefix);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_GROUPING_ITERATOR_H_
