#ifndef TFCO_CC_KERNELS_GROUPS_AGGREGATOR_RESOURCE_H_
#define TFCO_CC_KERNELS_GROUPS_AGGREGATOR_RESOURCE_H_

#include <mutex>
#include <string>

#include "cc/kernels/groups/tensor_aggregator.h"
#include "cc/kernels/resource.h"

namespace tfco {

// The groups behind `tfco.aggregate`, Beam and the layers.
struct AggregatorResource : tf::ResourceBase {
  std::string DebugString() const override { return "Aggregator"; }

  std::mutex mutex;
  AggregatePlan plan;
  TensorAggregator aggregator;
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_AGGREGATOR_RESOURCE_H_
