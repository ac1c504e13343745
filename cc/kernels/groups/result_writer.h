// The outputs of AggregatorResults, which cc/ops/group_ops.cc describes.

#ifndef TFCO_CC_KERNELS_GROUPS_RESULT_WRITER_H_
#define TFCO_CC_KERNELS_GROUPS_RESULT_WRITER_H_

#include "cc/kernels/groups/tensor_aggregator.h"

namespace tfco {

absl::Status WriteResults(tf::OpKernelContext* context,
                          const TensorAggregator& aggregator, bool with_keys);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_RESULT_WRITER_H_
