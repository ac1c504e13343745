#include "cc/kernels/groups/aggregate_attributes.h"

#include <optional>
#include <utility>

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
void FillIfEmpty(size_t size, Integers* list) {
  if (list->empty()) list->resize(size, -1);
}

std::optional<size_t> UnlessNegative(int64_t number) {
  return number < 0 ? std::nullopt : std::optional<size_t>(number);
}

bool HasRowsOf(size_t width, const tf::Tensor& values) {
  if (values.dims() < 2) return false;
  // By division: a tensor without elements may claim any number of rows.
  const size_t rows = values.dim_size(0);
  return rows == 0 || values.NumElements() / rows == width;
}

absl::Status CheckShape(const AggregatePlan::Input& column,
                        const tf::Tensor& values) {
  if (column.width ? HasRowsOf(*column.width, values) : values.dims() <= 1) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "column '", column.name, "' must ",
      column.width ? absl::StrCat("have ", *column.width, " elements in a row")
                   : "be a scalar or a vector",
      ", got shape ", values.shape().DebugString());
}

}  // namespace

absl::Status CheckOneForEach(const char* name, size_t size, size_t count,
                             const char* things) {
  if (size == count) return absl::OkStatus();
  return InvalidArgument(name, " must have one entry for each of ", count, " ",
                         things, ", got ", size);
}

absl::Status CheckEach(const char* name, const Integers& list, int64_t low,
                       int64_t high) {
  for (const int64_t entry : list) {
    TF_RETURN_IF_ERROR(CheckRange(name, entry, low, high));
  }
  return absl::OkStatus();
}

absl::Status PlanAttributes::Read(tf::OpKernelConstruction* context) {
  TF_RETURN_IF_ERROR(ReadEach(context, *this));
  FillIfEmpty(column_names.size(), &column_widths);
  FillIfEmpty(statistics.size(), &order_columns);
  TF_RETURN_IF_ERROR(CheckOneForEach("column_widths", column_widths.size(),
                                     column_names.size(), "columns"));
  const int64_t last = column_names.size() - 1;
  for (const auto& [name, list] : {std::pair("value_columns", &value_columns),
                                   {"weight_columns", &weight_columns},
                                   {"order_columns", &order_columns}}) {
    TF_RETURN_IF_ERROR(
        CheckOneForEach(name, list->size(), statistics.size(), "statistics"));
    TF_RETURN_IF_ERROR(CheckEach(name, *list, -1, last));
  }
  return CheckEach("key_columns", key_columns, 0, last);
}

absl::Status PlanAttributes::ToPlan(const tf::DataTypeVector& column_types,
                                    const Tensors& parameters,
                                    AggregatePlan* plan) const {
  TF_RETURN_IF_ERROR(CheckOneForEach("column_types or components",
                                     column_types.size(), column_names.size(),
                                     "columns"));
  TF_RETURN_IF_ERROR(CheckOneForEach("parameters", parameters.size(),
                                     statistics.size(), "statistics"));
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
  const size_t count = components.size();
  FillIfEmpty(count, &split_components);
  FillIfEmpty(count, &missing_components);
  TF_RETURN_IF_ERROR(CheckOneForEach(
      "split_components", split_components.size(), count, "columns"));
  return CheckOneForEach("missing_components", missing_components.size(), count,
                         "columns");
}

absl::Status ComponentAttributes::ToBatch(const AggregatePlan& plan,
                                          const Tensors& element, Batch* batch,
                                          Tensors* viewed) const {
  TF_RETURN_IF_ERROR(CheckOneForEach("components", components.size(),
                                     plan.columns.size(), "columns"));
  batch->reserve(components.size());
  viewed->reserve(components.size());
  for (size_t i = 0; i < components.size(); ++i) {
    const AggregatePlan::Input& input = plan.columns[i];
    const auto take = [&](size_t component, tf::DataType dtype) {
      if (component >= element.size()) {
        return InvalidArgument("column '", input.name, "' needs component ",
                               component, ", but an element has ",
                               element.size());
      }
      if (element[component].dtype() != dtype) {
        return InvalidArgument("column '", input.name, "' needs component ",
                               component, " to have type ",
                               tf::DataTypeString(dtype), ", got ",
                               tf::DataTypeString(element[component].dtype()));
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
      if (batch->back().splits.empty()) {
        return InvalidArgument("the row splits of '", input.name,
                               "' are empty");
      }
    }
    if (missing_components[i] >= 0) {
      TF_RETURN_IF_ERROR(take(missing_components[i], tf::DT_BOOL));
      if (!viewed->back().IsSameSize(values)) {
        return InvalidArgument("the gaps of column '", input.name,
                               "' must have shape ",
                               values.shape().DebugString(), ", got ",
                               viewed->back().shape().DebugString());
      }
      batch->back().elements.missing = Elements<bool>(viewed->back()).data();
    }
  }
  return absl::OkStatus();
}

}  // namespace tfco
