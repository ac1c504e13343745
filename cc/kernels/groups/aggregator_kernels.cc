// The ops on an AggregatorResource.

#include <algorithm>
#include <numeric>

#include "cc/core/aggregate/stored_groups.h"
#include "cc/kernels/groups/aggregator_resource.h"

namespace tfco {
namespace {

constexpr int64_t kMaxParts = 1 << 20;

Tensors InputsFrom(tf::OpKernelContext* context, int first) {
  Tensors tensors;
  for (int i = first; i < context->num_inputs(); ++i) {
    tensors.push_back(context->input(i));
  }
  return tensors;
}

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
  }

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     TensorAggregator& aggregator) override {
    int64_t first_row;
    TF_RETURN_IF_ERROR(ReadScalar(context, "first_row", &first_row));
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
    std::copy(states.begin(), states.end(), out.begin());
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

// Writes whole columns, a slice of the sorted groups at a time.
class ResultWriter {
 public:
  ResultWriter(tf::OpKernelContext* context, const TensorAggregator& aggregator)
      : context_(context),
        aggregator_(aggregator),
        core_(aggregator.core()),
        groups_(core_.table().Sorted()) {}

  absl::Status WriteKey(size_t part) {
    const ColumnType type = core_.plan().columns[core_.plan().keys[part]].type;
    tf::Tensor *values, *missing;
    TF_RETURN_IF_ERROR(Allocate(ToDataType(type), groups_.size(), &values));
    TF_RETURN_IF_ERROR(Allocate(tf::DT_BOOL, groups_.size(), &missing));
    const Span<bool> is_missing = MutableElements<bool>(missing);
    return ForEachSlice(kNanosecondsPerKey, [&](size_t start, size_t end) {
      std::vector<KeyPart> keys;
      while (start < end) {
        keys.resize(std::min(kChunkRows, end - start));
        core_.table().Keys({&groups_[start], keys.size()}, part, keys.data());
        for (const KeyPart& key : keys) {
          StoreKeyPart(key, type, values, start);
          is_missing[start++] = std::holds_alternative<Missing>(key);
        }
      }
      return absl::OkStatus();
    });
  }

  absl::Status WriteStatistic(size_t statistic) {
    const ResultKind kind = core_.KindOf(statistic);
    std::vector<int64_t> splits(kind.size ? 0 : groups_.size() + 1);
    if (!kind.size) TF_RETURN_IF_ERROR(FindSplits(statistic, splits));
    const auto offset = [&](size_t i) {
      return kind.size ? i * *kind.size : splits[i];
    };
    tf::Tensor *values, *row_splits;
    TF_RETURN_IF_ERROR(
        Allocate(ToDataType(kind.type), offset(groups_.size()), &values));
    TF_RETURN_IF_ERROR(Allocate(tf::DT_INT64, splits.size(), &row_splits));
    std::copy(splits.begin(), splits.end(),
              MutableElements<int64_t>(row_splits).begin());
    return ForEachSlice(kNanosecondsPerResult, [&](size_t start, size_t end) {
      return aggregator_.StoreResults(statistic, {&groups_[start], end - start},
                                      values, offset(start));
    });
  }

 private:
  static constexpr int64_t kNanosecondsPerKey = 20;
  static constexpr int64_t kNanosecondsPerResult = 1000;  // Of a quantile.
  static constexpr size_t kSlices = 64;

  absl::Status Allocate(tf::DataType dtype, int64_t size, tf::Tensor** out) {
    const int index = outputs_++;
    if (context_->expected_output_dtype(index) != dtype) {
      return InvalidArgument(
          "output ", index, " must have type ", tf::DataTypeString(dtype),
          ", got ", tf::DataTypeString(context_->expected_output_dtype(index)));
    }
    return context_->allocate_output(index, {size}, out);
  }

  absl::Status FindSplits(size_t statistic, Span<int64_t> splits) const {
    TF_RETURN_IF_ERROR(
        ForEachSlice(kNanosecondsPerResult, [&](size_t start, size_t end) {
          for (size_t i = start; i < end; ++i) {
            splits[i + 1] = core_.ResultSize(statistic, groups_[i]);
          }
          return absl::OkStatus();
        }));
    std::partial_sum(splits.begin(), splits.end(), splits.begin());
    return absl::OkStatus();
  }

  template <typename Write>
  absl::Status ForEachSlice(int64_t nanoseconds, const Write& write) const {
    const size_t size = groups_.size(), slices = std::min(size, kSlices);
    return ParallelFor(context_, slices, size * nanoseconds, [&](int64_t i) {
      return write(size * i / slices, size * (i + 1) / slices);
    });
  }

  tf::OpKernelContext* const context_;
  const TensorAggregator& aggregator_;
  const Aggregator& core_;
  const std::vector<GroupId> groups_;
  int outputs_ = 0;
};

class ResultsKernel : public AggregatorKernel {
 public:
  using AggregatorKernel::AggregatorKernel;

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     TensorAggregator& aggregator) override {
    const AggregatePlan& plan = aggregator.core()->plan();
    const int64_t outputs = 2 * (plan.keys.size() + plan.statistics.size());
    TF_RETURN_IF_ERROR(CheckOneForEach("output_types", context->num_outputs(),
                                       outputs, "outputs"));
    ResultWriter writer(context, aggregator);
    for (size_t part = 0; part < plan.keys.size(); ++part) {
      TF_RETURN_IF_ERROR(writer.WriteKey(part));
    }
    for (size_t i = 0; i < plan.statistics.size(); ++i) {
      TF_RETURN_IF_ERROR(writer.WriteStatistic(i));
    }
    return absl::OkStatus();
  }
};

TFCO_REGISTER_KERNEL("AggregatorCreate", CreateKernel);
TFCO_REGISTER_KERNEL("AggregatorUpdate", UpdateKernel);
TFCO_REGISTER_KERNEL("AggregatorSerialize", SerializeKernel);
TFCO_REGISTER_KERNEL("AggregatorMerge", MergeKernel);
TFCO_REGISTER_KERNEL("AggregatorResults", ResultsKernel);

}  // namespace
}  // namespace tfco
