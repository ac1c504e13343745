#include "cc/kernels/groups/aggregate_attributes.h"

#include <optional>
#include <utility>

#include "cc/kernels/groups/text_components.h"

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

bool HasRowsOf(size_t width, const tf::TensorShape& shape) {
  if (shape.dims() < 2) return false;
  // By division: a tensor without elements may claim any number of rows.
  const size_t rows = shape.dim_size(0);
  return rows == 0 || shape.num_elements() / rows == width;
}

absl::Status CheckShape(const AggregatePlan::Input& column,
                        const tf::TensorShape& shape) {
  if (column.width ? HasRowsOf(*column.width, shape) : shape.dims() <= 1) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "column '", column.name, "' must ",
      column.width ? absl::StrCat("have ", *column.width, " elements in a row")
                   : "be a scalar or a vector",
      ", got shape ", shape.DebugString());
}

// Makes one column of a batch from the tensors of an element.
class ColumnReader {
 public:
  ColumnReader(const AggregatePlan::Input& input, const Tensors& element,
               Tensors* viewed)
      : input_(input), element_(element), viewed_(*viewed) {}

  absl::Status ReadValues(size_t place, std::string_view layout,
                          size_t buffers) {
    if (layout.empty()) {
      TF_RETURN_IF_ERROR(Take(place, ToDataType(input_.type)));
      column_.elements = ViewColumn(element_[place], input_.type);
      shape_ = element_[place].shape();
      return absl::OkStatus();
    }
    const bool has_views = layout == "views";
    for (size_t i = 0; i <= (has_views ? buffers : 1); ++i) {
      TF_RETURN_IF_ERROR(Take(place + i));
    }
    const tf::Tensor* const first = &element_[place];
    TF_RETURN_IF_ERROR(UseText(
        has_views ? ToViewText(*first, {first + 1, buffers}, &column_.owner)
                  : ToOffsetText(first[0], first[1], &column_.owner)));
    shape_ = {static_cast<int64_t>(column_.owner->size())};
    return absl::OkStatus();
  }

  // The values that were read become the dictionary.
  absl::Status ReadCodes(size_t place) {
    TF_RETURN_IF_ERROR(Take(place));
    const size_t entries = shape_.num_elements();
    shape_ = element_[place].shape();
    return UseText(ToCodedText(element_[place],
                               {column_.elements, entries, column_.owner},
                               &column_.owner));
  }

  // A negative place stands for none.
  absl::Status Finish(int64_t splits, int64_t missing, BatchColumn* column) {
    TF_RETURN_IF_ERROR(CheckShape(input_, shape_));
    *column = std::move(column_);
    column->size = shape_.dims() == 0 ? 1 : shape_.dim_size(0);
    if (splits >= 0) {
      TF_RETURN_IF_ERROR(Take(splits, tf::DT_INT64));
      column->splits = Elements<int64_t>(element_[splits]);
      if (column->splits.empty()) {
        return InvalidArgument("the row splits of '", input_.name,
                               "' are empty");
      }
    }
    if (missing < 0) return absl::OkStatus();
    TF_RETURN_IF_ERROR(Take(missing, tf::DT_BOOL));
    if (element_[missing].shape() != shape_) {
      return InvalidArgument("the nulls of column '", input_.name,
                             "' must have shape ", shape_.DebugString(),
                             ", got ", element_[missing].shape().DebugString());
    }
    column->elements.missing = Elements<bool>(element_[missing]).data();
    return absl::OkStatus();
  }

 private:
  absl::Status Take(size_t place, std::optional<tf::DataType> dtype = {}) {
    if (place >= element_.size()) {
      return InvalidArgument("column '", input_.name, "' needs component ",
                             place, ", but an element has ", element_.size());
    }
    if (dtype && element_[place].dtype() != dtype) {
      return InvalidArgument("column '", input_.name, "' needs component ",
                             place, " to have type ",
                             tf::DataTypeString(*dtype), ", got ",
                             tf::DataTypeString(element_[place].dtype()));
    }
    viewed_.push_back(element_[place]);
    return absl::OkStatus();
  }

  // `made` is the outcome of setting the column's owner.
  absl::Status UseText(const absl::Status& made) {
    if (input_.type != ColumnType::kString) {
      return InvalidArgument("column '", input_.name, "' has type ",
                             Name(input_.type),
                             ", so it takes neither a text layout nor codes");
    }
    if (!made.ok()) {
      return InvalidArgument("column '", input_.name, "': ", made.message());
    }
    column_.elements = column_.owner->AsColumn();
    return absl::OkStatus();
  }

  const AggregatePlan::Input& input_;
  const Tensors& element_;
  Tensors& viewed_;
  BatchColumn column_ = {};
  tf::TensorShape shape_;
};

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
  FillIfEmpty(statistics.size(), &partner_columns);
  TF_RETURN_IF_ERROR(CheckOneForEach("column_widths", column_widths.size(),
                                     column_names.size(), "columns"));
  const int64_t last = column_names.size() - 1;
  for (const auto& [name, list] : {std::pair("value_columns", &value_columns),
                                   {"weight_columns", &weight_columns},
                                   {"order_columns", &order_columns},
                                   {"partner_columns", &partner_columns}}) {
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
                                UnlessNegative(order_columns[i]),
                                UnlessNegative(partner_columns[i])});
  }
  return absl::OkStatus();
}

absl::Status ComponentAttributes::Read(tf::OpKernelConstruction* context) {
  TF_RETURN_IF_ERROR(ReadEach(context, *this));
  const size_t count = components.size();
  FillIfEmpty(count, &split_components);
  FillIfEmpty(count, &missing_components);
  text_layouts.resize(count);
  buffer_counts.resize(count);
  code_components.resize(count, -1);
  TF_RETURN_IF_ERROR(CheckOneForEach(
      "split_components", split_components.size(), count, "columns"));
  return CheckOneForEach("missing_components", missing_components.size(), count,
                         "columns");
}

absl::Status ComponentAttributes::ReadText(tf::OpKernelConstruction* context) {
  const auto read = [&](const char* name, auto* list) {
    std::decay_t<decltype(*list)> given;
    TF_RETURN_IF_ERROR(context->GetAttr(name, &given));
    if (!given.empty()) *list = std::move(given);
    return CheckOneForEach(name, list->size(), components.size(), "columns");
  };
  TF_RETURN_IF_ERROR(read("text_layouts", &text_layouts));
  TF_RETURN_IF_ERROR(read("buffer_counts", &buffer_counts));
  TF_RETURN_IF_ERROR(read("code_components", &code_components));
  for (size_t i = 0; i < components.size(); ++i) {
    const std::string& layout = text_layouts[i];
    if (layout == "views") {
      TF_RETURN_IF_ERROR(CheckRange("buffer_counts", buffer_counts[i], 0,
                                    context->num_inputs()));
    } else if (!layout.empty() && layout != "offsets") {
      return InvalidArgument(
          "text_layouts takes '', 'offsets' and 'views', got '", layout, "'");
    }
  }
  return absl::OkStatus();
}

absl::Status ComponentAttributes::ToBatch(const AggregatePlan& plan,
                                          const Tensors& element, Batch* batch,
                                          Tensors* viewed) const {
  TF_RETURN_IF_ERROR(CheckOneForEach("components", components.size(),
                                     plan.columns.size(), "columns"));
  batch->columns.reserve(components.size());
  viewed->reserve(components.size());
  for (size_t i = 0; i < components.size(); ++i) {
    ColumnReader reader(plan.columns[i], element, viewed);
    TF_RETURN_IF_ERROR(
        reader.ReadValues(components[i], text_layouts[i], buffer_counts[i]));
    if (code_components[i] >= 0) {
      TF_RETURN_IF_ERROR(reader.ReadCodes(code_components[i]));
    }
    TF_RETURN_IF_ERROR(reader.Finish(split_components[i], missing_components[i],
                                     &batch->columns.emplace_back()));
  }
  return absl::OkStatus();
}

}  // namespace tfco
