// The ops on an AggregatorResource.

#include "cc/core/aggregate/stored_groups.h"
#include "cc/kernels/groups/aggregator_resource.h"
#include "cc/kernels/groups/result_writer.h"

namespace tfco {
namespace {

constexpr int64_t kMaxParts = 1 << 20;
// Leaves room for the rows of any batch.
constexpr int64_t kMaxFirstRow = int64_t{1} << 62;

// Also gives the type of each statistic's result, so that Python needs no table
// of its own.
class CreateKernel : public Kernel {
 public:
  explicit CreateKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, attributes_.Read(context));
    OP_REQUIRES_OK(context, context->GetAttr("column_types", &column_types_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    tf::core::RefCountPtr<AggregatorResource> made(new AggregatorResource);
    TF_RETURN_IF_ERROR(
        attributes_.ToPlan(column_types_, InputsFrom(context, 0), &made->plan));
    TF_RETURN_IF_ERROR(
        made->aggregator.Initialize(made->plan, *context->device()));
    std::vector<int32_t> result_types;
    for (size_t i = 0; i < made->plan.statistics.size(); ++i) {
      result_types.push_back(
          ToDataType(made->aggregator.core()->KindOf(i).type));
    }
    TF_RETURN_IF_ERROR(WriteVector(context, 1, result_types));
    return WriteScalar(context, 0,
                       tf::ResourceHandle::MakeRefCountingHandle(
                           made.release(), context->device()->name()));
  }

  PlanAttributes attributes_;
  tf::DataTypeVector column_types_;
};

// Runs once the elements that the aggregator holds have been added.
class AggregatorKernel : public LockingKernel<AggregatorResource> {
 public:
  using LockingKernel::LockingKernel;

 private:
  virtual absl::Status RunOn(tf::OpKernelContext* context,
                             TensorAggregator& aggregator) = 0;

  absl::Status RunLocked(tf::OpKernelContext* context,
                         AggregatorResource& resource) final {
    TF_RETURN_IF_ERROR(resource.aggregator.Flush());
    return RunOn(context, resource.aggregator);
  }
};

class UpdateKernel : public AggregatorKernel {
 public:
  explicit UpdateKernel(tf::OpKernelConstruction* context)
      : AggregatorKernel(context) {
    OP_REQUIRES_OK(context, components_.Read(context));
    OP_REQUIRES_OK(context, components_.ReadText(context));
  }

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     TensorAggregator& aggregator) override {
    int64_t first_row;
    TF_RETURN_IF_ERROR(ReadScalar(context, "first_row", &first_row));
    TF_RETURN_IF_ERROR(CheckRange("first_row", first_row, 0, kMaxFirstRow));
    aggregator.row_count().rows = first_row;
    return aggregator.Add(components_, InputsFrom(context, 2),
                          /*may_hold=*/false);
  }

  ComponentAttributes components_;
};

class SerializeKernel : public AggregatorKernel {
 public:
  explicit SerializeKernel(tf::OpKernelConstruction* context)
      : AggregatorKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("column_types", &column_types_));
  }

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     TensorAggregator& aggregator) override {
    int64_t parts;
    TF_RETURN_IF_ERROR(ReadScalar(context, "parts", &parts));
    TF_RETURN_IF_ERROR(CheckRange("parts", parts, 1, kMaxParts));
    AggregatePlan reader = aggregator.core()->plan();
    TF_RETURN_IF_ERROR(CheckOneForEach("column_types", column_types_.size(),
                                       reader.columns.size(), "columns"));
    for (size_t i = 0; i < column_types_.size(); ++i) {
      TF_RETURN_IF_ERROR(
          ToColumnType(column_types_[i], &reader.columns[i].type));
    }
    Span<tf::tstring> out;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {parts}, &out));
    const auto states = SerializeGroups(*aggregator.core(), reader, parts);
    for (int64_t i = 0; i < parts; ++i) StoreString(states[i], &out[i]);
    return absl::OkStatus();
  }

  tf::DataTypeVector column_types_;
};

class MergeKernel : public AggregatorKernel {
 public:
  using AggregatorKernel::AggregatorKernel;

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     TensorAggregator& aggregator) override {
    tf::tstring state;
    TF_RETURN_IF_ERROR(ReadScalar(context, "state", &state));
    return FromCore(MergeSerializedGroups(state, &aggregator.core()));
  }
};

class CompactKernel : public AggregatorKernel {
 public:
  explicit CompactKernel(tf::OpKernelConstruction* context)
      : AggregatorKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("keep_exact", &keep_exact_));
  }

 private:
  absl::Status RunOn(tf::OpKernelContext*,
                     TensorAggregator& aggregator) override {
    return FromCore(aggregator.core()->Compact(keep_exact_));
  }

  bool keep_exact_ = false;
};

class ResultsKernel : public AggregatorKernel {
 public:
  explicit ResultsKernel(tf::OpKernelConstruction* context)
      : AggregatorKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("with_keys", &with_keys_));
  }

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     TensorAggregator& aggregator) override {
    return WriteResults(context, aggregator, with_keys_);
  }

  bool with_keys_ = true;
};

TFCO_REGISTER_KERNEL("AggregatorCreate", CreateKernel);
TFCO_REGISTER_KERNEL("AggregatorUpdate", UpdateKernel);
TFCO_REGISTER_KERNEL("AggregatorSerialize", SerializeKernel);
TFCO_REGISTER_KERNEL("AggregatorMerge", MergeKernel);
TFCO_REGISTER_KERNEL("AggregatorCompact", CompactKernel);
TFCO_REGISTER_KERNEL("AggregatorResults", ResultsKernel);

}  // namespace
}  // namespace tfco
