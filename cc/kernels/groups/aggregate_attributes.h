// The attributes of the aggregating ops, as cc/ops/group_ops.cc describes them.

#ifndef TFCO_CC_KERNELS_GROUPS_AGGREGATE_ATTRIBUTES_H_
#define TFCO_CC_KERNELS_GROUPS_AGGREGATE_ATTRIBUTES_H_

#include <string>
#include <vector>

#include "cc/core/aggregate/batch.h"
#include "cc/core/aggregate/plan.h"
#include "cc/kernels/groups/columns.h"

namespace tfco {

using Integers = std::vector<int64_t>;

// What to compute.
struct PlanAttributes {
  absl::Status Read(tf::OpKernelConstruction* context);

  // Calls `visit(name, value)` on each attribute.
  template <typename Self, typename Visit>
  static void ForEach(Self& self, const Visit& visit) {
    visit("column_names", self.column_names);
    visit("column_widths", self.column_widths);
    visit("key_columns", self.key_columns);
    visit("statistics", self.statistics);
    visit("value_columns", self.value_columns);
    visit("weight_columns", self.weight_columns);
    visit("order_columns", self.order_columns);
    visit("partner_columns", self.partner_columns);
  }

  // Leaves out the statistics called "key".
  absl::Status ToPlan(const tf::DataTypeVector& column_types,
                      const Tensors& parameters, AggregatePlan* plan) const;

  std::vector<std::string> column_names;
  Integers column_widths;
  Integers key_columns;
  std::vector<std::string> statistics;
  Integers value_columns;
  Integers weight_columns;
  Integers order_columns;
  Integers partner_columns;
};

// Where each column is among the tensors of an element.
struct ComponentAttributes {
  absl::Status Read(tf::OpKernelConstruction* context);
  // Then reads those that only AggregatorUpdate has, which ForEach leaves out.
  absl::Status ReadText(tf::OpKernelConstruction* context);

  template <typename Self, typename Visit>
  static void ForEach(Self& self, const Visit& visit) {
    visit("components", self.components);
    visit("split_components", self.split_components);
    visit("missing_components", self.missing_components);
  }

  // Checks types and shapes. `viewed` gets the tensors that `batch` is a view
  // of, so that the others can go.
  absl::Status ToBatch(const AggregatePlan& plan, const Tensors& element,
                       Batch* batch, Tensors* viewed) const;

  Integers components;
  Integers split_components;
  Integers missing_components;
  std::vector<std::string> text_layouts;
  Integers buffer_counts;
  Integers code_components;
};

// Demands that the list `name`, of `size` entries, has one for each of `count`
// things.
absl::Status CheckOneForEach(const char* name, size_t size, size_t count,
                             const char* things);

// Demands that every entry lies in [low, high].
absl::Status CheckEach(const char* name, const Integers& list, int64_t low,
                       int64_t high);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_AGGREGATE_ATTRIBUTES_H_
