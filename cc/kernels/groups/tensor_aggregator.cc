#include "cc/kernels/groups/tensor_aggregator.h"

#include <algorithm>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/strings/str_join.h"
#include "cc/kernels/borrowed.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"

namespace tfco {
namespace {

constexpr size_t kMaxHeldBytes = 8 << 20;
constexpr size_t kMaxHeldElements = 128;
constexpr size_t kMinBytesWorthHolding = 4 << 10;

// Strings are judged by the first, since reading all would cost a pass.
size_t RoughBytes(const tf::Tensor& tensor) {
  if (tensor.dtype() != tf::DT_STRING) return tensor.TotalBytes();
  const Span<const tf::tstring> strings = Elements<tf::tstring>(tensor);
  if (strings.empty()) return 0;
  return strings.size() * (sizeof(tf::tstring) + strings.front().size());
}

}  // namespace

Tensors InputsFrom(tf::OpKernelContext* context, int first) {
  Tensors tensors;
  for (int i = first; i < context->num_inputs(); ++i) {
    tensors.push_back(context->input(i));
  }
  return tensors;
}

Workers WorkersOf(const tf::DeviceBase& device) {
  Workers workers;
  const auto& pool = *device.tensorflow_cpu_worker_threads();
  workers.count = std::min(pool.num_threads, tf::GetPerThreadMaxParallelism());
  // The pool's threads flush subnormals, as our callers do.
  workers.schedule = [&pool](std::function<void()> work) {
    pool.workers->Schedule(std::move(work));
  };
  return workers;
}

absl::Status TensorAggregator::Initialize(const AggregatePlan& plan,
                                          const tf::DeviceBase& device) {
  workers_ = WorkersOf(device);
  return FromCore(Aggregator::Create(plan, &core_));
}

absl::Status TensorAggregator::Add(const ComponentAttributes& components,
                                   Tensors element, bool may_hold) {
  may_hold &= workers_.count > 1;
  ComponentAttributes::ForEach(components, [&](auto, const Integers& places) {
    for (const size_t place : places) {
      // A tensor that fills the room by itself is added before we return.
      // Strings are never borrowed, and their size would cost a pass.
      if (may_hold && place < element.size() &&
          element[place].dtype() != tf::DT_STRING &&
          element[place].TotalBytes() < kMaxHeldBytes) {
        CopyIfBorrowed(&element[place]);
      }
    }
  });
  Batch batch;
  Tensors viewed;
  TF_RETURN_IF_ERROR(Check(components, element, &batch, &viewed));
  size_t bytes = 0;
  for (const tf::Tensor& tensor : viewed) bytes += RoughBytes(tensor);
  may_hold &= bytes >= kMinBytesWorthHolding;
  if (!may_hold && held_.empty()) {
    return FromCore(core_->Add({&batch, 1}, workers_));
  }
  held_tensors_.insert(held_tensors_.end(), viewed.begin(), viewed.end());
  held_.push_back(std::move(batch));
  held_bytes_ += bytes;
  const bool has_room =
      held_bytes_ < kMaxHeldBytes && held_.size() < kMaxHeldElements;
  return may_hold && has_room ? absl::OkStatus() : Flush();
}

absl::Status TensorAggregator::Check(const ComponentAttributes& components,
                                     const Tensors& element, Batch* batch,
                                     Tensors* viewed) {
  const AggregatePlan& plan = core_->plan();
  absl::Status status = components.ToBatch(plan, element, batch, viewed);
  batch->first_row = row_count_.rows;
  if (!batch->columns.empty()) row_count_.rows += (*batch)[0].rows();
  if (status.ok()) status = FromCore(CheckBatch(plan, *batch, workers_));
  if (status.ok() || !row_count_.is_partial) return status;
  return InvalidArgument(status.message(),
                         " (rows count from the restored checkpoint)");
}

absl::Status TensorAggregator::Flush() {
  // Saving an iterator flushes too, on any thread.
  const tsl::port::ScopedFlushDenormal flush_subnormals;
  const Tensors tensors = std::exchange(held_tensors_, {});
  const std::vector<Batch> batches = std::exchange(held_, {});
  held_bytes_ = 0;
  return FromCore(core_->Add(batches, workers_));
}

absl::Status TensorAggregator::StoreResults(size_t statistic,
                                            Span<const GroupId> groups,
                                            tf::Tensor* out,
                                            size_t start) const {
  if (out->dtype() == tf::DT_STRING) {
    size_t size = 0;
    for (const GroupId group : groups) {
      size += core_->ResultSize(statistic, group);
    }
    std::vector<std::string_view> views(size);
    TF_RETURN_IF_ERROR(
        FromCore(core_->Results(statistic, groups, views.data())));
    const Span<tf::tstring> strings = MutableElements<tf::tstring>(out);
    for (size_t i = 0; i < size; ++i) {
      StoreString(views[i], &strings[start + i]);
    }
    return absl::OkStatus();
  }
  void* const numbers =
      static_cast<char*>(out->data()) + start * tf::DataTypeSize(out->dtype());
  if (core_->Results(statistic, groups, numbers).ok()) return absl::OkStatus();

  for (const GroupId& group : groups) {
    const Status status = core_->Results(statistic, {&group, 1}, numbers);
    if (status.ok()) continue;
    return FromCore(status, DescribeResult(statistic, group), ": ");
  }
  return absl::InternalError("a result failed only among others");
}

absl::Status TensorAggregator::CheckNoneMissing(size_t statistic,
                                                GroupId group) const {
  const ResultKind kind = core_->KindOf(statistic);
  if (!kind.may_be_missing) return absl::OkStatus();
  absl::FixedArray<bool> missing(*kind.size);
  if (!core_->FindMissing(statistic, {&group, 1}, missing.data())) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      DescribeResult(statistic, group), " has no values for its ",
      core_->plan().statistics[statistic].name, ", and ", Name(kind.type),
      " has no NaN: cast the column to floats, or use tfco.aggregate");
}

std::string TensorAggregator::DescribeResult(size_t statistic,
                                             GroupId group) const {
  const AggregatePlan& plan = core_->plan();
  const size_t column = plan.statistics[statistic].values.value_or(0);
  return absl::StrCat("column '", plan.columns[column].name, "'",
                      DescribeKey(group));
}

std::string TensorAggregator::DescribeKey(GroupId group) const {
  std::vector<std::string> parts;
  for (const size_t key : core_->plan().keys) {
    const AggregatePlan::Input& column = core_->plan().columns[key];
    const KeyPart part = core_->table().Key(group, parts.size());
    tf::Tensor scalar(ToDataType(column.type), tf::TensorShape());
    StoreKeyPart(part, column.type, &scalar);
    parts.push_back(absl::StrCat(column.name, "=",
                                 std::holds_alternative<Missing>(part)
                                     ? "missing"
                                     : scalar.SummarizeValue(1)));
  }
  return parts.empty() ? "" : " in the group " + absl::StrJoin(parts, ", ");
}

}  // namespace tfco
