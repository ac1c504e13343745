#ifndef TFCO_CC_CORE_AGGREGATE_PLAN_H_
#define TFCO_CC_CORE_AGGREGATE_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "cc/core/aggregate/column.h"
#include "cc/core/status.h"

namespace tfco {

inline constexpr size_t kMaxColumnWidth = 1 << 24;

// What an aggregation computes. Columns are named by their place in `columns`.
struct AggregatePlan {
  struct Input {
    std::string name;
    ColumnType type;
    // Set if each value is a vector. Its elements are aggregated apart.
    std::optional<size_t> width = {};
  };

  struct Statistic {
    std::string name;              // That of a StatisticKind.
    std::optional<size_t> values;  // None to count rows.
    std::optional<size_t> weights = {};
    std::vector<double> parameters = {};
    std::optional<size_t> order = {};
    std::optional<size_t> partner = {};  // Pairs a number with each value.
  };

  // The number of results that a group has of `statistic`, side by side.
  size_t WidthOf(const Statistic& statistic) const {
    return statistic.values ? columns[*statistic.values].width.value_or(1) : 1;
  }

  // If the column needs exactly one element for each row, what it serves as,
  // for messages. Otherwise null.
  const char* RoleInRows(size_t column) const;

  // Whether each column suits its use. MakeAccumulator checks the statistics.
  Status Check() const;

  // As "by 'carrier' string; mean of 'delay' float weighted by 'miles' int32".
  // A stored state is read only where this is the same, so the wording can
  // never change.
  std::string Signature() const;

  std::vector<Input> columns;
  std::vector<size_t> keys;
  std::vector<Statistic> statistics;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_PLAN_H_
