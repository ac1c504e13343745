#include "cc/kernels/groups/result_writer.h"

#include <algorithm>
#include <numeric>

#include "cc/core/aggregate/large_vector.h"

namespace tfco {
namespace {

constexpr int64_t kNanosecondsPerKey = 20;
constexpr int64_t kNanosecondsPerResult = 1000;  // Of a quantile.
constexpr size_t kSlices = 64;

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
    const bool is_text = type == ColumnType::kString;
    const size_t size = groups_.size();
    texts_.resize(is_text ? size : 0);
    tf::Tensor *numbers = nullptr, *missing;
    if (!is_text) {
      TF_RETURN_IF_ERROR(Allocate(0, ToDataType(type), size, &numbers));
    }
    const int values = is_text ? 2 : 1;
    TF_RETURN_IF_ERROR(Allocate(values, tf::DT_BOOL, size, &missing));
    const Span<bool> is_missing = MutableElements<bool>(missing);
    const auto write = [&](size_t start, size_t end) {
      std::vector<KeyPart> keys;
      while (start < end) {
        keys.resize(std::min(kChunkRows, end - start));
        core_.table().Keys({&groups_[start], keys.size()}, part, keys.data());
        for (const KeyPart& key : keys) {
          if (is_text) {
            const auto* text = std::get_if<std::string_view>(&key);
            texts_[start] = text ? *text : "";
          } else {
            StoreKeyPart(key, type, numbers, start);
          }
          is_missing[start++] = std::holds_alternative<Missing>(key);
        }
      }
      return absl::OkStatus();
    };
    TF_RETURN_IF_ERROR(ForEachSlice(size, kNanosecondsPerKey, write));
    if (is_text) TF_RETURN_IF_ERROR(WriteTexts());
    first_output_ += values + 1;
    return absl::OkStatus();
  }

  absl::Status WriteStatistic(size_t statistic) {
    const ResultKind kind = core_.KindOf(statistic);
    const bool is_text = kind.type == ColumnType::kString;
    const size_t size = groups_.size();
    const int values = is_text ? 2 : 1;
    tf::Tensor *numbers = nullptr, *missing, *row_splits;
    TF_RETURN_IF_ERROR(Allocate(values + 1, tf::DT_INT64,
                                kind.size ? 0 : size + 1, &row_splits));
    const Span<int64_t> splits = MutableElements<int64_t>(row_splits);
    if (!kind.size) TF_RETURN_IF_ERROR(FindSplits(statistic, splits));
    const auto offset = [&](size_t i) {
      return kind.size ? i * *kind.size : splits[i];
    };
    TF_RETURN_IF_ERROR(Allocate(
        values, tf::DT_BOOL, kind.may_be_missing ? offset(size) : 0, &missing));
    texts_.resize(is_text ? offset(size) : 0);
    if (!is_text) {
      TF_RETURN_IF_ERROR(
          Allocate(0, ToDataType(kind.type), offset(size), &numbers));
    }
    const auto write = [&](size_t start, size_t end) {
      const Span<const GroupId> groups(&groups_[start], end - start);
      if (kind.may_be_missing) {
        core_.FindMissing(
            statistic, groups,
            MutableElements<bool>(missing).data() + offset(start));
      }
      return is_text ? FromCore(core_.Results(statistic, groups,
                                              texts_.data() + offset(start)))
                     : aggregator_.StoreResults(statistic, groups, numbers,
                                                offset(start));
    };
    TF_RETURN_IF_ERROR(ForEachSlice(size, kNanosecondsPerResult, write));
    if (is_text) TF_RETURN_IF_ERROR(WriteTexts());
    first_output_ += values + 2;
    return absl::OkStatus();
  }

 private:
  // `place` counts among the outputs of the column that is being written.
  absl::Status Allocate(int place, tf::DataType dtype, int64_t size,
                        tf::Tensor** out) {
    const int index = first_output_ + place;
    if (context_->expected_output_dtype(index) != dtype) {
      return InvalidArgument(
          "output ", index, " must have type ", tf::DataTypeString(dtype),
          ", got ", tf::DataTypeString(context_->expected_output_dtype(index)));
    }
    return context_->allocate_output(index, {size}, out);
  }

  absl::Status WriteTexts() {
    const size_t size = texts_.size();
    tf::Tensor *values, *ends;
    TF_RETURN_IF_ERROR(Allocate(1, tf::DT_INT64, size + 1, &ends));
    const Span<int64_t> offsets = MutableElements<int64_t>(ends);
    offsets[0] = 0;
    for (size_t i = 0; i < size; ++i) {
      offsets[i + 1] = offsets[i] + texts_[i].size();
    }
    TF_RETURN_IF_ERROR(Allocate(0, tf::DT_UINT8, offsets.back(), &values));
    char* const bytes = MutableElements<char>(values).data();
    return ForEachSlice(size, kNanosecondsPerKey, [&](size_t i, size_t end) {
      for (; i < end; ++i) {
        std::copy(texts_[i].begin(), texts_[i].end(), bytes + offsets[i]);
      }
      return absl::OkStatus();
    });
  }

  absl::Status FindSplits(size_t statistic, Span<int64_t> splits) const {
    const auto measure = [&](size_t start, size_t end) {
      for (size_t i = start; i < end; ++i) {
        splits[i + 1] = core_.ResultSize(statistic, groups_[i]);
      }
      return absl::OkStatus();
    };
    TF_RETURN_IF_ERROR(
        ForEachSlice(groups_.size(), kNanosecondsPerResult, measure));
    splits[0] = 0;
    std::partial_sum(splits.begin(), splits.end(), splits.begin());
    return absl::OkStatus();
  }

  template <typename Write>
  absl::Status ForEachSlice(size_t size, int64_t nanoseconds,
                            const Write& write) const {
    const size_t slices = std::min(size, kSlices);
    return ParallelFor(context_, slices, size * nanoseconds, [&](int64_t i) {
      return write(size * i / slices, size * (i + 1) / slices);
    });
  }

  tf::OpKernelContext* const context_;
  const TensorAggregator& aggregator_;
  const Aggregator& core_;
  const std::vector<GroupId> groups_;
  // Of the column that is being written.
  int first_output_ = 0;
  LargeVector<std::string_view> texts_;
};

}  // namespace

absl::Status WriteResults(tf::OpKernelContext* context,
                          const TensorAggregator& aggregator, bool with_keys) {
  const Aggregator& core = aggregator.core();
  const AggregatePlan& plan = core.plan();
  const size_t keys = with_keys ? plan.keys.size() : 0;
  size_t outputs = 0;
  for (size_t i = 0; i < keys; ++i) {
    outputs += 2 + (plan.columns[plan.keys[i]].type == ColumnType::kString);
  }
  for (size_t i = 0; i < plan.statistics.size(); ++i) {
    outputs += 3 + (core.KindOf(i).type == ColumnType::kString);
  }
  TF_RETURN_IF_ERROR(CheckOneForEach("output_types", context->num_outputs(),
                                     outputs, "outputs"));
  ResultWriter writer(context, aggregator);
  for (size_t i = 0; i < keys; ++i) TF_RETURN_IF_ERROR(writer.WriteKey(i));
  for (size_t i = 0; i < plan.statistics.size(); ++i) {
    TF_RETURN_IF_ERROR(writer.WriteStatistic(i));
  }
  return absl::OkStatus();
}

}  // namespace tfco
