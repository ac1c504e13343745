// The outputs of AggregatorResults, which cc/ops/group_ops.cc describes.

#ifndef TFCO_CC_KERNELS_GROUPS_RESULT_WRITER_H_
#define TFCO_CC_KERNELS_GROUPS_RESULT_WRITER_H_

#include "cc/kernels/groups/tensor_aggregator.h"

namespace tfco {

struct ResultOptions {
  bool with_keys;
  bool packed_text;
};

absl::Status WriteResults(tf::OpKernelContext* context,
                          const TensorAggregator& aggregator,
                          ResultOptions options);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_RESULT_WRITER_H_
