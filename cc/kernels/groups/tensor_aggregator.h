// An Aggregator that takes and gives tensors, on TensorFlow's intra-op pool.

#ifndef TFCO_CC_KERNELS_GROUPS_TENSOR_AGGREGATOR_H_
#define TFCO_CC_KERNELS_GROUPS_TENSOR_AGGREGATOR_H_

#include <memory>
#include <string>
#include <vector>

#include "cc/core/aggregate/aggregator.h"
#include "cc/core/aggregate/checkpoint.h"
#include "cc/kernels/groups/aggregate_attributes.h"

namespace tfco {

Tensors InputsFrom(tf::OpKernelContext* context, int first);

// The device's intra-op pool.
Workers WorkersOf(const tf::DeviceBase& device);

// Not thread-safe. Call it with subnormals flushed to zero.
class TensorAggregator {
 public:
  // `plan` and `device` must outlive this object.
  absl::Status Initialize(const AggregatePlan& plan,
                          const tf::DeviceBase& device);

  // A bad element fails at once and changes nothing but the count of rows. A
  // good one may be held until there are enough to share among the threads.
  absl::Status Add(const ComponentAttributes& components, Tensors element,
                   bool may_hold = true);

  // Adds the elements that are held. Call it before any method below.
  absl::Status Flush();

  std::unique_ptr<Aggregator>& core() { return core_; }
  const Aggregator& core() const { return *core_; }
  RowCount& row_count() { return row_count_; }

  // Stores the results of `groups` from element `start` of `out` on. A failure
  // names its group. Threads may call it together.
  absl::Status StoreResults(size_t statistic, Span<const GroupId> groups,
                            tf::Tensor* out, size_t start = 0) const;

  // Fails if one of the group's results is missing, which no tensor can say.
  absl::Status CheckNoneMissing(size_t statistic, GroupId group) const;

 private:
  absl::Status Check(const ComponentAttributes& components,
                     const Tensors& element, Batch* batch, Tensors* viewed);
  std::string DescribeResult(size_t statistic, GroupId group) const;
  std::string DescribeKey(GroupId group) const;

  std::unique_ptr<Aggregator> core_;
  Workers workers_;
  RowCount row_count_;
  std::vector<Batch> held_;
  Tensors held_tensors_;
  size_t held_bytes_ = 0;
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_TENSOR_AGGREGATOR_H_
