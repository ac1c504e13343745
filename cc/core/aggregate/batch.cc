#include "cc/core/aggregate/batch.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "cc/core/quantiles/checks.h"

namespace tfco {
namespace {

// Rows without elements take time but no memory, so a batch can claim any
// number of them.
constexpr size_t kMaxEmptyRows = size_t{1} << 31;

Status CheckShape(const AggregatePlan& plan, const Batch& batch, size_t index) {
  const std::string& name = plan.columns[index].name;
  const BatchColumn& column = batch[index];
  if (column.rows() != batch[0].rows()) {
    return Status::Invalid("columns must have equal lengths, but '",
                           plan.columns[0].name, "' has ", batch[0].rows(),
                           " rows and '", name, "' has ", column.rows());
  }
  if (plan.columns[index].width == 0 && column.rows() > kMaxEmptyRows) {
    return Status::Invalid("'", name, "' has ", column.rows(),
                           " empty rows, but the limit is ", kMaxEmptyRows);
  }
  const Span<const int64_t> splits = column.splits;
  if (splits.empty()) return {};
  if (plan.DescribesRows(index)) {
    return Status::Invalid("'", name, "' is ragged, so it cannot be a key, a ",
                           "weight or an order");
  }
  if (splits.front() != 0 || !std::is_sorted(splits.begin(), splits.end()) ||
      static_cast<uint64_t>(splits.back()) != column.size) {
    return Status::Invalid("the row splits of '", name,
                           "' must ascend from 0 to ", column.size);
  }
  return {};
}

struct BadWeight {
  size_t row;
  double weight;
};

// The first among the selected rows.
std::optional<BadWeight> FindBadWeight(
    const AggregatePlan& plan, const AggregatePlan::Statistic& statistic,
    const Batch& batch, Selection rows) {
  const Column& column = batch[*statistic.weights].elements;
  double scratch[kChunkRows];
  if (!column.missing &&
      CheckWeights({ToWorkingForm(column, rows, scratch), rows.size}).ok()) {
    return std::nullopt;
  }
  static constexpr GroupId kAnyGroups[kChunkRows] = {};
  std::optional<BadWeight> found;
  ForEachChunk(plan, statistic, batch, rows, kAnyGroups, [&](Entries entries) {
    bool gaps[kChunkRows];
    FindGaps(entries.values, entries.elements, gaps);
    for (size_t i = 0; !found && i < entries.cells.size(); ++i) {
      const size_t row = entries.rows[i];
      const double weight = column.missing && column.missing[row]
                                ? std::numeric_limits<double>::quiet_NaN()
                                : entries.weights[i];
      if (!gaps[i] && !CheckWeights({&weight, 1}).ok()) found = {row, weight};
    }
  });
  return found;
}

}  // namespace

Status CheckBatch(const AggregatePlan& plan, const Batch& batch,
                  uint64_t first_row) {
  for (size_t i = 0; i < batch.size(); ++i) {
    const Status status = CheckShape(plan, batch, i);
    if (status.ok()) continue;
    return Status::Invalid(status.message(), ", in the batch from row ",
                           first_row);
  }
  const size_t size = batch[0].rows();
  for (const AggregatePlan::Statistic& statistic : plan.statistics) {
    for (size_t row = 0; statistic.weights && row < size; row += kChunkRows) {
      const auto rows = Selection::Run(row, std::min(kChunkRows, size - row));
      if (const auto bad = FindBadWeight(plan, statistic, batch, rows)) {
        return Status::Invalid(
            "column '", plan.columns[*statistic.weights].name,
            "': weights must be finite and not negative, but row ",
            first_row + bad->row, " has ", bad->weight);
      }
    }
  }
  return {};
}

}  // namespace tfco
