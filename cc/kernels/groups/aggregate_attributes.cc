#include "cc/kernels/groups/aggregate_attributes.h"

#include <optional>

namespace tfco {
namespace {

template <typename Attributes>
absl::Status ReadEach(tf::OpKernelConstruction* context,
                      Attributes& attributes) {
  absl::Status status;
  Attributes::ForEach(attributes, [&](const char* name, auto& value) {
    status.Update(context->GetAttr(name, &value));
  });
  return status;
}

// A list that older graphs lack stands for one of -1s.
bool HasSizeOrDefault(Integers& list, size_t size) {
  if (list.empty()) list.resize(size, -1);
  return list.size() == size;
}

std::optional<size_t> UnlessNegative(int64_t number) {
  return number < 0 ? std::nullopt : std::optional<size_t>(number);
}

absl::Status CheckShape(const AggregatePlan::Input& column,
                        const tf::Tensor& values) {
  if (column.width
          ? values.dims() > 1 && static_cast<size_t>(values.NumElements()) ==
                                     values.dim_size(0) * *column.width
          : values.dims() <= 1) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "column '", column.name, "' must ",
      column.width ? absl::StrCat("have ", *column.width, " elements in a row")
                   : "be a scalar or a vector",
      ", got shape ", values.shape().DebugString());
}

}  // namespace

absl::Status CheckEach(const char* name, const Integers& list, int64_t low,
                       int64_t high) {
  for (const int64_t entry : list) {
    TF_RETURN_IF_ERROR(CheckRange(name, entry, low, high));
  }
  return absl::OkStatus();
}

absl::Status PlanAttributes::Read(tf::OpKernelConstruction* context) {
  TF_RETURN_IF_ERROR(ReadEach(context, *this));
  const size_t count = statistics.size();
  if (!HasSizeOrDefault(column_widths, column_names.size()) ||
      !HasSizeOrDefault(order_columns, count) ||
      value_columns.size() != count || weight_columns.size() != count) {
    return InvalidArgument("the lists must have one entry for each of ",
                           column_names.size(), " columns or ", count,
                           " statistics");
  }
  const int64_t last = column_names.size() - 1;
  TF_RETURN_IF_ERROR(CheckEach("key_columns", key_columns, 0, last));
  TF_RETURN_IF_ERROR(CheckEach("value_columns", value_columns, -1, last));
  TF_RETURN_IF_ERROR(CheckEach("order_columns", order_columns, -1, last));
  return CheckEach("weight_columns", weight_columns, -1, last);
}

absl::Status PlanAttributes::ToPlan(const tf::DataTypeVector& column_types,
                                    const Tensors& parameters,
                                    AggregatePlan* plan) const {
  if (column_types.size() != column_names.size() ||
      parameters.size() != statistics.size()) {
    return InvalidArgument("there must be one entry for each of ",
                           column_names.size(), " columns and ",
                           statistics.size(), " statistics, got ",
                           column_types.size(), " and ", parameters.size());
  }
  for (size_t i = 0; i < column_names.size(); ++i) {
    ColumnType type;
    TF_RETURN_IF_ERROR(ToColumnType(column_types[i], &type));
    plan->columns.push_back(
        {column_names[i], type, UnlessNegative(column_widths[i])});
  }
  plan->keys.assign(key_columns.begin(), key_columns.end());
  for (size_t i = 0; i < statistics.size(); ++i) {
    if (statistics[i] == "key") continue;
    const Span<const double> numbers = Elements<double>(parameters[i]);
    plan->statistics.push_back({statistics[i],
                                UnlessNegative(value_columns[i]),
                                UnlessNegative(weight_columns[i]),
                                {numbers.begin(), numbers.end()},
                                UnlessNegative(order_columns[i])});
  }
  return absl::OkStatus();
}

absl::Status ComponentAttributes::Read(tf::OpKernelConstruction* context) {
  TF_RETURN_IF_ERROR(ReadEach(context, *this));
  if (HasSizeOrDefault(split_components, components.size()) &&
      HasSizeOrDefault(missing_components, components.size())) {
    return absl::OkStatus();
  }
  return InvalidArgument("the lists must have one entry for each of ",
                         components.size(), " columns");
}

absl::Status ComponentAttributes::ToBatch(const AggregatePlan& plan,
                                          const Tensors& element, Batch* batch,
                                          Tensors* viewed) const {
  if (components.size() != plan.columns.size()) {
    return InvalidArgument("components must have one entry for each of ",
                           plan.columns.size(), " columns");
  }
  batch->reserve(components.size());
  viewed->reserve(components.size());
  for (size_t i = 0; i < components.size(); ++i) {
    const AggregatePlan::Input& input = plan.columns[i];
    const auto take = [&](size_t component, tf::DataType dtype) {
      if (component >= element.size() || element[component].dtype() != dtype) {
        return InvalidArgument("column '", input.name, "' needs component ",
                               component, " to have type ",
                               tf::DataTypeString(dtype));
      }
      viewed->push_back(element[component]);
      return absl::OkStatus();
    };
    TF_RETURN_IF_ERROR(take(components[i], ToDataType(input.type)));
    const tf::Tensor& values = element[components[i]];
    TF_RETURN_IF_ERROR(CheckShape(input, values));
    const size_t size = values.dims() == 0 ? 1 : values.dim_size(0);
    batch->push_back({ViewColumn(values, input.type), size});
    if (split_components[i] >= 0) {
      TF_RETURN_IF_ERROR(take(split_components[i], tf::DT_INT64));
      batch->back().splits = Elements<int64_t>(viewed->back());
    }
    if (missing_components[i] >= 0) {
      TF_RETURN_IF_ERROR(take(missing_components[i], tf::DT_BOOL));
      if (!viewed->back().IsSameSize(values)) {
        return InvalidArgument("the gaps of column '", input.name,
                               "' must have the shape of its values");
      }
      batch->back().elements.missing = Elements<bool>(viewed->back()).data();
    }
  }
  return absl::OkStatus();
}

}  // namespace tfco
